//! Where an entity's rows come from, and how they are exported.

use std::{fmt, ops::Range, str::FromStr};

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Error, ReadOptions, Result,
    checker::text_type,
    pipeline::DatabaseInput,
    project::Glob,
    read_options::Character,
    tokens::{Times, TokenFormat, WATERMARK, has_time_token},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    /// Files in `staging/<entity>/`, beside the project file.
    Staging,
    /// Files in any folder of this machine.
    Local,
    Postgres,
    /// MySQL or MariaDB.
    Mysql,
    Sqlserver,
    Oracle,
    Sqlite,
}

impl SourceKind {
    pub fn is_database(self) -> bool {
        !matches!(self, Self::Staging | Self::Local)
    }

    /// The keys of `config` that only the other kinds have.
    pub(crate) fn foreign_keys(self) -> &'static [&'static str] {
        match self.is_database() {
            true => &["path", "file_name", "batch", "ready_file", "settle_seconds"],
            false => &["url", "table", "columns", "where", "query", "watermark", "lookback", "connections"],
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceConfig {
    /// Files: a folder or a file. An entity's path is relative to its source's.
    pub path: Option<String>,
    /// Files: a part of the name, or a glob if it has `*`. A glob with `/` looks into subfolders.
    pub file_name: Option<Glob>,
    /// Files: whether several are the parts of one snapshot or successive ones.
    pub batch: Option<Batching>,
    /// Files: nothing is loaded until a file of this name is in the folder.
    pub ready_file: Option<String>,
    /// Files: nothing is loaded until every file has been left alone for this long.
    pub settle_seconds: Option<u32>,
    pub read: ReadOptions,
    /// Another spelling of `read`.
    #[schemars(extend("x-same-as" = "read"))]
    spark_read_options: Option<ReadOptions>,

    /// Databases: like postgres://user:password@host/database, or for SQLite the file's path.
    pub url: Option<Secret>,
    /// Databases: a table, view, function or stored procedure, with any arguments in brackets.
    pub table: Option<String>,
    /// Databases: the names or SQL expressions to read from `table`. Default: all columns.
    pub columns: Vec<String>,
    /// Databases: a SQL condition on the rows of `table`.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// Databases: a whole query, in place of `table`.
    pub query: Option<String>,
    /// Databases: a number, date or timestamp column that rises when a row is added or changed.
    pub watermark: Option<String>,
    /// Databases: how far below the watermark to read again, as a number or like "15 minutes".
    pub lookback: Option<Lookback>,
    /// PostgreSQL: how many connections read a large table. Default: one for each core, from 2 to 4.
    #[schemars(range(min = 1, max = 32))]
    pub connections: Option<usize>,

    /// Fills the column `__service`.
    pub service: Option<String>,
    /// The format of extracts. Default: parquet; files are archived as they came.
    pub output_format: Option<OutputFormat>,
    /// Between the fields of a CSV extract. Default: a comma.
    pub column_delimiter: Option<Character>,
    /// After each line of a CSV or JSON extract: "\n" or "\r\n".
    pub line_delimiter: Option<LineEnd>,
    /// Added to the names of archived files. It may hold time tokens.
    pub suffix: Option<String>,
    /// An extract is split into files of about this size. Default: 2000.
    #[schemars(range(min = 1))]
    pub split_megabytes: Option<u32>,
    /// The format of time tokens that name none. Default: TIMESTAMP, or for databases DATETIME.
    pub datetime_format: Option<TokenFormat>,
    /// A trial of this many rows, which moves no watermark and deletes nothing. -1 is no limit.
    #[schemars(range(min = -1))]
    stop_at_row: Option<i32>,
    /// Only changed and deleted rows reach the archive and bronze.
    pub cdc: bool,
    /// With `cdc`, unchanged rows reach them too, marked `equal`.
    pub cdc_equal: bool,
}

impl SourceConfig {
    /// All rows of a table or a query.
    pub fn of_database(input: &DatabaseInput) -> Self {
        let table = input.table.clone().filter(|_| input.query.is_none());
        Self { url: Some(input.connection.clone()), query: input.query.clone(), table, ..Self::default() }
    }

    pub fn stop_at_row(&self) -> Option<usize> {
        self.stop_at_row.and_then(|rows| rows.try_into().ok())
    }

    /// Whether time tokens narrow the rows that are read.
    pub fn has_window(&self) -> bool {
        [&self.condition, &self.query].into_iter().flatten().any(|text| has_time_token(text))
    }

    /// Whether a read gives only some of the current rows.
    pub fn is_partial(&self) -> bool {
        self.watermark.is_some() || self.has_window()
    }

    /// Whether time tokens choose the folder, file or table, which may then hold all rows or a part.
    pub fn has_dated_location(&self) -> bool {
        [self.path.as_ref(), self.file_name.as_ref().map(|glob| &glob.text), self.table.as_ref()]
            .into_iter()
            .flatten()
            .any(|text| has_time_token(text))
    }

    pub fn token_format(&self, kind: SourceKind) -> TokenFormat {
        self.datetime_format.clone().unwrap_or_else(|| TokenFormat::default_for(kind.is_database()))
    }

    /// With its time tokens filled in. A failure comes with the key that it is in.
    pub fn at(&self, times: &Times, kind: SourceKind) -> Result<Self, (&'static str, Error)> {
        let (mut config, format) = (self.clone(), self.token_format(kind));
        let Self { path, ready_file, table, columns, condition, query, suffix, .. } = &mut config;
        let single = [
            ("path", path),
            ("ready_file", ready_file),
            ("table", table),
            ("where", condition),
            ("query", query),
            ("suffix", suffix),
        ];
        let texts = single.into_iter().filter_map(|(key, text)| Some((key, text.as_mut()?)));
        for (key, text) in texts.chain(columns.iter_mut().map(|column| ("columns", column))) {
            *text = times.render(text, &format).map_err(|error| (key, error))?;
        }
        let file_name = self.file_name.as_ref().map(|glob| times.render(&glob.text, &format)?.parse());
        config.file_name = file_name.transpose().map_err(|error| ("file_name", error))?;
        Ok(config)
    }
}

/// The comparisons `column >= [__WATERMARK__]` in a query, each with its column as written.
pub fn watermark_comparisons(query: &str) -> Result<Vec<(Range<usize>, &str)>> {
    let comparison = |(start, _): (usize, &str)| {
        let (before, end) = (&query[..start], start + WATERMARK.len());
        let is_quoted = before.ends_with('\'') && query[end..].starts_with('\'');
        let before = before[..start - usize::from(is_quoted)].trim_end();
        let before =
            before.strip_suffix(">=").or(before.strip_suffix('>').filter(|rest| !rest.ends_with('<')))?.trim_end();
        let mut in_quotes = false;
        let rest = before.trim_end_matches(|c: char| {
            in_quotes ^= "\"`[]".contains(c);
            in_quotes || c.is_alphanumeric() || "_.$#\"`[]".contains(c)
        });
        let stands_alone = rest.trim_end().ends_with(|c: char| c.is_alphabetic() || c == '(')
            && !query[end + usize::from(is_quoted)..].trim_start().starts_with(['-', '+', ':', '*', '/']);
        (rest.len() < before.len() && stands_alone)
            .then(|| (rest.len()..end + usize::from(is_quoted), &before[rest.len()..]))
    };
    query.match_indices(WATERMARK).map(comparison).collect::<Option<_>>().ok_or_else(|| {
        Error::definition(format!("{WATERMARK} must be compared with a column"))
            .remedy(format!("write it like `updated_at >= {WATERMARK}`; `lookback` sets an overlap"))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Batching {
    /// The files are the parts of one batch.
    Together,
    /// Each new file is a batch, in name order.
    PerFile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputFormat {
    Parquet,
    /// One object on each line.
    Json,
    Csv,
    /// Files are archived untouched, and not loaded.
    Binary,
}

/// Text that must never be shown.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LineEnd(pub &'static str);

impl FromStr for LineEnd {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.replace("\\n", "\n").replace("\\r", "\r");
        let known = ["\n", "\r\n", "\r"].into_iter().find(|known| *known == text);
        known.map(Self).ok_or_else(|| {
            Error::definition("`line_delimiter` is not a line end").remedy("write \"\\n\" or \"\\r\\n\"")
        })
    }
}
text_type!(LineEnd, "line-end");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookback {
    /// In the watermark's own unit; for a time, seconds.
    Amount(u64),
    Time(TimeDelta),
}

impl FromStr for Lookback {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = unit.trim().to_lowercase();
        let units =
            [("seconds", 1), ("minutes", 60), ("mins", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
        let lookback = match (count.parse::<u64>(), units.iter().find(|(name, _)| name.starts_with(&unit))) {
            (Ok(count), _) if unit.is_empty() => Some(Self::Amount(count)),
            (Ok(count @ ..1_000_000_000), Some((_, seconds))) => {
                Some(Self::Time(TimeDelta::seconds(count as i64 * seconds)))
            }
            _ => None,
        };
        lookback.ok_or_else(|| {
            Error::definition(format!("`{text}` is not a lookback"))
                .remedy("write a whole number, or a time like 15m, 2 hours or 1 day")
        })
    }
}
text_type!(Lookback, "lookback");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention(pub TimeDelta);

impl FromStr for Retention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            // Nobody who writes 6m means minutes.
            Ok(Lookback::Time(time)) if !text.ends_with(['m', 'M']) => Ok(Self(time)),
            _ => Err(Error::definition(format!("`{text}` is not a retention"))
                .remedy("write it like 12 hours, 30 days or 8 weeks")),
        }
    }
}
text_type!(Retention, "retention");

/// How far a source has been read. It is stored with the batch that read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    /// A hash of what was being read. If that changes, everything is read again.
    pub scope: String,
    /// The next read starts here. Absent while everything must be read.
    pub value: Option<String>,
    /// Open transactions could not be seen when `value` was taken, so the next read overlaps it.
    #[serde(default)]
    pub unguarded: bool,
    /// A higher value, which can be adopted once the transactions that were open with it have ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidate: Option<(String, Vec<String>)>,
}
