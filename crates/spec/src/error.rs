use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose problem an error is. It decides the exit code, and whether a batch counts as rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The YAML or the command line is wrong.
    Definition,
    /// The delivered data cannot be loaded as it is.
    Data,
    /// A disk, a table or a library failed.
    System,
}

/// A position in a file. Lines and columns count from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// A column's name in a data file, or a character position in a definition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
}

/// What went wrong, where, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    #[serde(flatten)]
    pub place: Box<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), place: Box::default(), remedy: None }
    }

    pub fn definition(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Definition, message)
    }

    pub fn data(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    pub fn system(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::System, message)
    }

    pub fn remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.remedy = Some(remedy.to_string());
        self
    }

    /// Names the file, unless one is named already.
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.place.file.get_or_insert_with(|| file.to_string());
        self
    }

    /// Names the line, unless one is named already.
    pub fn at_line(mut self, line: u64) -> Self {
        self.place.line.get_or_insert(line);
        self
    }

    pub fn in_column(mut self, column: impl fmt::Display) -> Self {
        self.place.column = Some(column.to_string());
        self
    }

    /// The place and the message, without the remedy.
    pub fn summary(&self) -> String {
        let Place { file, line, column } = &*self.place;
        let parts = match (self.kind, file) {
            // Editors and terminals turn `file:line:column` into a link.
            (ErrorKind::Definition, Some(_)) => [file.clone(), line.map(|line| line.to_string()), column.clone()],
            _ => [
                file.clone(),
                line.map(|line| format!("line {line}")),
                column.as_ref().map(|column| format!("column {column}")),
            ],
        };
        let separator = if self.kind == ErrorKind::Definition { ":" } else { ", " };
        let place = parts.into_iter().flatten().collect::<Vec<_>>().join(separator);
        if place.is_empty() { self.message.clone() } else { format!("{place}: {}", self.message) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        match &self.remedy {
            Some(remedy) => write!(f, "\n  fix: {remedy}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Turns a library's failure into a system error that says what was being done.
pub trait Context<T> {
    fn context(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn context(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::system(format!("cannot {action}: {cause}")))
    }
}
