//! What a database says about its own tables.

use std::path::Path;

use chrono_tz::Tz;
use headwater_spec::{Error, Result, Source};

use super::{Database, Session};

/// What `table` names.
pub(super) enum Object {
    /// Something to select from, as SQL. A `table` can also be divided.
    Relation { sql: String, is_table: bool },
    /// The statement that calls it.
    Procedure(String),
}

/// The parts of a dotted name, each of which may be in any database's quotes, and the arguments after it.
pub(super) fn parse_name(text: &str) -> (Vec<String>, Option<&str>) {
    let mut parts = vec![String::new()];
    let mut characters = text.trim().char_indices().peekable();
    let mut closing = None;
    while let Some((at, c)) = characters.next() {
        let last = parts.len() - 1;
        match (closing, c) {
            (Some(quote), _) if c == quote && characters.next_if(|(_, next)| *next == quote).is_none() => {
                closing = None
            }
            (Some(_), _) => parts[last].push(c),
            (None, '"' | '`' | '[') => closing = Some(if c == '[' { ']' } else { c }),
            (None, '.') => parts.push(String::new()),
            (None, '(') if text.trim().ends_with(')') => {
                parts[last] = parts[last].trim_end().to_owned();
                return (parts, text.trim()[at + 1..].strip_suffix(')'));
            }
            (None, _) => parts[last].push(c),
        }
    }
    (parts, None)
}

/// The parts of `table` as the catalogue spells them, found in any letter case, and its kind. A name that the
/// catalogue lacks, such as a synonym, is as written.
pub(super) fn resolve_name(session: &mut dyn Session, table: &str) -> Result<(Vec<String>, String)> {
    let dialect = session.dialect();
    let (mut parts, arguments) = parse_name(table);
    let (last, schema) = (parts.len() - 1, parts.len().checked_sub(2));
    let lookup = dialect.objects.replace("{}", &format!("lower({})", dialect.text(&parts[last])));
    let found = if lookup.is_empty() { Vec::new() } else { session.texts(&lookup)? };
    let found: Vec<[String; 3]> = found
        .into_iter()
        .map(|row| std::array::from_fn(|column| row.get(column).cloned().flatten().unwrap_or_default()))
        .collect();
    let in_schema = found.iter().filter(|[own, ..]| {
        parts.len() <= 2 && schema.is_none_or(|schema| own.to_lowercase() == parts[schema].to_lowercase())
    });
    let best = in_schema.min_by_key(|[own_schema, name, kind]| {
        (
            *name != parts[last],
            schema.is_some_and(|schema| *own_schema != parts[schema]),
            (kind == "table") == arguments.is_some(),
        )
    });
    let mut kind = if arguments.is_some() { "function" } else { "unknown" };
    if let Some([own_schema, name, own_kind]) = best {
        parts[last] = name.clone();
        schema.into_iter().for_each(|schema| parts[schema] = own_schema.clone());
        kind = own_kind;
    }
    Ok((parts, kind.to_owned()))
}

pub(super) fn resolve(session: &mut dyn Session, table: &str) -> Result<Object> {
    let ((parts, kind), dialect, arguments) = (resolve_name(session, table)?, session.dialect(), parse_name(table).1);
    let (name, kind) = (dialect.path(&parts), kind.as_str());
    let call = |form: &str| {
        form.split("{}").map(|part| part.replace("[]", arguments.unwrap_or(""))).collect::<Vec<_>>().join(&name)
    };
    match (kind, dialect.procedure) {
        ("procedure", Some(form)) => Ok(Object::Procedure(call(form))),
        ("procedure", None) => {
            Err(Error::definition(format!("{table} is a procedure, which this driver cannot take rows from"))
                .remedy("use a view or a table function"))
        }
        _ if kind == "function" || arguments.is_some() => {
            Ok(Object::Relation { sql: call(dialect.function), is_table: false })
        }
        _ => Ok(Object::Relation { sql: name, is_table: kind == "table" }),
    }
}

#[derive(Debug)]
pub struct TableDescription {
    pub schema: Option<String>,
    pub name: String,
    /// Each column's name, and its type as the database spells it.
    pub columns: Vec<(String, String)>,
    pub keys: Vec<String>,
}

impl TableDescription {
    /// As `table` spells it.
    pub fn reference(&self) -> String {
        let part = |name: &String| {
            if name.contains(['.', '"', '`', '[', '(']) || name.trim() != name {
                format!("\"{}\"", name.replace('"', "\"\""))
            } else {
                name.clone()
            }
        };
        self.schema.iter().chain([&self.name]).map(part).collect::<Vec<_>>().join(".")
    }

    /// A timestamp whose name says that it follows changes. One that only follows inserts would miss updates.
    pub fn likely_watermark(&self) -> Option<&str> {
        let is_time = |kind: &str| {
            ["time", "date"].iter().any(|word| kind.to_lowercase().contains(word)) || self.schema.is_none()
        };
        let follows_changes = |name: &str| {
            ["updat", "modif", "chang", "edit"].iter().any(|word| name.contains(word))
                && !name.ends_with("by")
                && !name.contains("credit")
        };
        self.columns
            .iter()
            .find(|(name, kind)| is_time(kind) && follows_changes(&name.to_lowercase()))
            .map(|(name, _)| name.as_str())
    }
}

/// Every table that the source's user can read.
pub fn discover(source: &Source, root: &Path, zone: Tz) -> Result<Vec<TableDescription>> {
    let database = Database::new(source.kind, &source.config, root, zone)?;
    if source.kind == headwater_spec::SourceKind::Adbc {
        database.connect().map_err(|error| database.scrub(error))?;
        return Err(Error::definition("the connection works, but tables are not listed over ADBC")
            .remedy("write the entities by hand"));
    }
    let rows = database
        .connect()
        .and_then(|mut session| session.texts(session.dialect().tables))
        .map_err(|error| database.scrub(error))?;
    let describe = |rows: &[Vec<Option<String>>]| {
        let text = |row: &[Option<String>], column: usize| row[column].clone().unwrap_or_default();
        let mut keys: Vec<(u32, String)> = rows
            .iter()
            .filter_map(|row| Some((row[4].as_ref()?.parse().ok().filter(|&position| position > 0)?, text(row, 2))))
            .collect();
        keys.sort();
        let columns = rows.iter().map(|row| (text(row, 2), text(row, 3))).collect();
        TableDescription {
            schema: rows[0][0].clone(),
            name: text(&rows[0], 1),
            columns,
            keys: keys.into_iter().map(|(_, key)| key).collect(),
        }
    };
    Ok(rows.chunk_by(|a, b| a[..2] == b[..2]).map(describe).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_take_any_quotes_and_arguments() {
        assert_eq!(
            parse_name(r#"[a.b]."c""d".`e`"#),
            (vec!["a.b".to_owned(), "c\"d".to_owned(), "e".to_owned()], None)
        );
        assert_eq!(
            parse_name("sales.Order Lines ('a.b', 2)"),
            (vec!["sales".to_owned(), "Order Lines".to_owned()], Some("'a.b', 2"))
        );
    }
}
