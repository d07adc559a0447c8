//! SQLite. A column's declared type is only a hint there, so each value goes by its own.

use headwater_spec::{DataType, Error, Result};
use rusqlite::{Connection, OpenFlags, Statement, params_from_iter, types::ValueRef};

use super::{
    CONNECT_TIMEOUT, Column, Dialect, Session, decimal_type, failed,
    load::values::{Cell, Destination, Payload},
    rows::{Rows, Value},
};
use crate::mark::Mark;

static DIALECT: Dialect = Dialect {
    // A misspelt name in double quotes would be taken for a text.
    quotes: ['`', '`'],
    text_prefix: "",
    escapes_backslash: false,
    first_row: "SELECT {} LIMIT 1",
    objects: "SELECT 'main', name, type FROM sqlite_master WHERE type IN ('table', 'view') AND lower(name) = {}",
    tables: "SELECT NULL, t.name, c.name, c.type, c.pk FROM sqlite_master t, pragma_table_xinfo(t.name) c
             WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite\\_%' ESCAPE '\\' AND c.hidden <> 1 ORDER BY t.name, c.cid",
    function: "{}([])",
    procedure: None,
};

pub struct Sqlite(Connection);

impl Sqlite {
    pub fn open(path: &str, writes: bool) -> Result<Self> {
        let access = if writes {
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE
        } else {
            OpenFlags::SQLITE_OPEN_READ_ONLY
        };
        let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX).map_err(failed)?;
        connection.busy_timeout(CONNECT_TIMEOUT).map_err(failed)?;
        Ok(Self(connection))
    }
}

/// By SQLite's own rules of affinity. Dates and what has no type are left to inference.
fn declared_type(name: &str) -> Option<DataType> {
    let name = name.to_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    match name.parse() {
        Ok(decimal @ DataType::Decimal { .. }) => Some(decimal),
        _ if has(&["int"]) => Some(DataType::Integer),
        _ if has(&["char", "clob", "text"]) => Some(DataType::String),
        _ if has(&["blob"]) => Some(DataType::Binary),
        _ if has(&["real", "floa", "doub"]) => Some(DataType::Double),
        _ => has(&["numeric", "decimal"]).then(|| decimal_type(None)),
    }
}

fn columns(statement: &Statement) -> Vec<Column> {
    statement.columns().map(|column| Column::new(column.name(), column.decl_type().and_then(declared_type))).collect()
}

impl Session for Sqlite {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        Ok(columns(&self.0.prepare(sql).map_err(failed)?))
    }

    fn read(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let mut statement = self.0.prepare(sql).map_err(failed)?;
        let width = statement.column_count();
        rows.start(columns(&statement));
        let mut results = statement.query([]).map_err(failed)?;
        while let Some(row) = results.next().map_err(failed)? {
            for column in 0..width {
                match row.get_ref(column).map_err(failed)? {
                    ValueRef::Null => rows.push(column, Value::Null),
                    ValueRef::Integer(number) => rows.push(column, Value::Integer(number)),
                    ValueRef::Real(number) => rows.push(column, Value::Double(number)),
                    ValueRef::Text(text) => rows.push(column, Value::Text(text)),
                    ValueRef::Blob(bytes) => rows.push(column, Value::Binary(bytes)),
                }?;
            }
            rows.end_row()?;
        }
        Ok(())
    }

    /// One statement sees one state.
    fn begin_snapshot(&mut self) -> Result<Option<Error>> {
        Ok(None)
    }

    fn time_literal(&self, mark: &Mark) -> String {
        format!("'{}'", mark.wall_clock().format("%Y-%m-%d %H:%M:%S"))
    }

    /// Times are text, in several spellings and zones. One that SQLite cannot read becomes null, and so is always read.
    fn comparable_times(&self, column: &str) -> [String; 2] {
        [format!("datetime({column})"), "datetime('now')".to_owned()]
    }

    fn bulk_insert(&mut self, destination: &Destination, payload: Payload) -> Result<()> {
        let Payload::Rows(batches) = payload else { return Ok(()) };
        for batch in batches {
            let sql = format!("INSERT INTO {} VALUES ({})", destination.into, vec!["?"; batch.num_columns()].join(","));
            let mut statement = self.0.prepare(&sql).map_err(failed)?;
            for row in 0..batch.num_rows() {
                let value = |array| match Cell::of(array, row) {
                    Cell::Null => ValueRef::Null,
                    Cell::Integer(number) => ValueRef::Integer(number),
                    Cell::Double(number) => ValueRef::Real(number),
                    Cell::Text(text) => ValueRef::Text(text.as_bytes()),
                    Cell::Binary(bytes) => ValueRef::Blob(bytes),
                };
                statement.execute(params_from_iter(batch.columns().iter().map(value))).map_err(failed)?;
            }
        }
        Ok(())
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.0.execute_batch(sql).map_err(failed)
    }
}
