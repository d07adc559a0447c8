//! The databases. Each driver is a [`Session`]; what is read, and how far, is decided once for all.

mod adbc;
mod address;
mod catalog;
mod extract;
mod load;
mod mysql;
mod oracle;
mod postgres;
mod rows;
mod select;
mod sqlite;
mod sqlserver;
mod watermark;

use std::path::Path;

use arrow::{array::Array, util::display::array_value_to_string};
use chrono_tz::Tz;
use headwater_spec::{DataType, Error, Result, SourceConfig, SourceKind};

pub use self::{
    adbc::{Ingest, duckdb::Duckdb},
    catalog::{TableDescription, discover},
    extract::{Extraction, ReadRequest},
    load::Load,
    rows::RowChunk,
};
use self::{
    address::{Address, Security},
    load::values::{Destination, Payload},
    rows::Rows,
};
use crate::mark::Mark;
use crate::{failed, runtime};

/// A column of a result.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// Absent where only the values can tell.
    pub declared: Option<DataType>,
    /// SQL that reads the column exactly, with `{}` for its name, where the driver cannot.
    exact_form: Option<&'static str>,
    /// How many decimals of a second a timestamp keeps, if the driver says.
    second_digits: Option<u8>,
}

impl Column {
    fn new(name: &str, declared: impl Into<Option<DataType>>) -> Self {
        Self { name: name.to_owned(), declared: declared.into(), exact_form: None, second_digits: None }
    }
}

/// The type for decimals of this size. One with no limit takes the scale of its values, and one past Delta's is text.
fn decimal_type(size: Option<(i32, i32)>) -> DataType {
    match size.map(|(precision, scale)| (precision.max(scale) - scale.min(0), scale.max(0))) {
        None => DataType::Decimal { precision: DataType::MAX_PRECISION, scale: 0 },
        Some((precision @ 1..=38, scale)) => DataType::Decimal { precision: precision as u8, scale: scale as u8 },
        Some(_) => DataType::String,
    }
}

/// How one database spells SQL.
struct Dialect {
    quotes: [char; 2],
    /// Before a text literal's opening quote.
    text_prefix: &'static str,
    /// Whether a backslash in a text literal is an escape.
    escapes_backslash: bool,
    /// The first row of the query `{}`.
    first_row: &'static str,
    /// Lists the schema, name and kind (`table`, `function` or `procedure`) of the objects whose lower-case name is `{}`.
    objects: &'static str,
    /// Lists each table's columns in order: schema, table, column, type, and position in the primary key.
    tables: &'static str,
    /// Reads from the function `{}`, and calls the procedure `{}`. `[]` stands for the arguments.
    function: &'static str,
    procedure: Option<&'static str>,
}

impl Dialect {
    fn name(&self, name: &str) -> String {
        let [open, close] = self.quotes;
        format!("{open}{}{close}", name.replace(close, &format!("{close}{close}")))
    }

    fn path(&self, parts: &[String]) -> String {
        parts.iter().map(|part| self.name(part)).collect::<Vec<_>>().join(".")
    }

    fn text(&self, text: &str) -> String {
        let text = if self.escapes_backslash { text.replace('\\', "\\\\") } else { text.to_owned() };
        format!("{}'{}'", self.text_prefix, text.replace('\'', "''"))
    }
}

/// A connection.
trait Session: Send {
    fn dialect(&self) -> &'static Dialect;

    /// A query's columns, without running it.
    fn describe(&mut self, sql: &str) -> Result<Vec<Column>>;

    /// Runs a query. It fails unless the database has confirmed the end of the result.
    fn read(&mut self, sql: &str, rows: &mut Rows) -> Result<()>;

    /// Makes the reads that follow see one state of the database. The result is a warning for the user.
    fn begin_snapshot(&mut self) -> Result<Option<Error>>;

    fn time_literal(&self, mark: &Mark) -> String;

    /// A date or timestamp column, and the current time, in forms that compare rightly.
    fn comparable_times(&self, column: &str) -> [String; 2] {
        [column.to_owned(), "CURRENT_TIMESTAMP".to_owned()]
    }

    /// The condition that the time `{}` says nothing of when its row changed.
    fn unordered_times(&self) -> &'static str {
        watermark::IS_NULL
    }

    /// The select list for every column of a table.
    fn all_columns(&mut self, _table: &str) -> Result<String> {
        Ok("*".to_owned())
    }

    /// Names for the transactions that could still commit rows, if they can be seen.
    fn open_transactions(&mut self) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// Conditions that divide a large table, and the SQL that lets another session share this one's snapshot.
    fn divide(&mut self, _table: &str) -> Result<Option<(Vec<String>, String)>> {
        Ok(None)
    }

    fn execute(&mut self, sql: &str) -> Result<()>;

    /// Takes what [`Destination::encode`] makes for this database, where that is not plain statements.
    fn bulk_insert(&mut self, _destination: &Destination, _payload: Payload) -> Result<()> {
        Err(Error::system("this database takes rows only as statements"))
    }

    /// A small result as text.
    fn texts(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let mut texts = Vec::new();
        let mut collect = |chunk: RowChunk| {
            for (batch, row) in
                chunk.batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)))
            {
                let text = |array: &arrow::array::ArrayRef| {
                    array
                        .logical_nulls()
                        .is_none_or(|nulls| nulls.is_valid(row))
                        .then(|| array_value_to_string(array, row).ok())
                        .flatten()
                };
                texts.push(batch.columns().iter().map(text).collect());
            }
            Ok(())
        };
        let mut rows = Rows::new(&mut collect);
        self.read(sql, &mut rows)?;
        rows.finish()?;
        Ok(texts)
    }

    fn text(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.texts(sql)?.into_iter().flatten().next().flatten())
    }
}

/// A database and how to reach it.
#[derive(Clone)]
struct Database {
    kind: SourceKind,
    address: Address,
    config: SourceConfig,
    root: std::path::PathBuf,
    zone: Tz,
    writes: bool,
}

impl Database {
    fn new(kind: SourceKind, config: &SourceConfig, root: &Path, zone: Tz) -> Result<Self> {
        let url = config.url.as_ref().map(|url| url.expose()).or((kind == SourceKind::Adbc).then_some(""));
        let address = Address::parse(url.ok_or_else(|| Error::definition("the source has no `url`"))?, kind, root)?;
        Ok(Self { kind, address, config: config.clone(), root: root.to_owned(), zone, writes: false })
    }

    /// Takes the secrets out of what a driver or a server has said.
    fn scrub(&self, error: Error) -> Error {
        let secrets =
            self.config.options.iter().filter(|(key, _)| crate::http::sounds_secret(key)).map(|(_, value)| value);
        let url = self.config.url.iter().filter(|_| self.kind == SourceKind::Adbc);
        let secrets = secrets.chain(url).map(|own| own.expose()).chain([self.address.password.as_str()]);
        let message =
            secrets.filter(|own| !own.is_empty()).fold(error.message, |message, own| message.replace(own, "****"));
        Error { message, ..error }
    }

    fn connect(&self) -> Result<Box<dyn Session>> {
        crate::choose_tls_provider();
        let Self { config, root, .. } = self;
        match self.kind {
            SourceKind::Adbc => return Ok(Box::new(adbc::Adbc::connect(config, root)?)),
            SourceKind::Duckdb => {
                let file = Path::new(&self.address.database);
                return Ok(Box::new(adbc::Adbc::duckdb(file, self.writes, config.driver.as_deref(), root)?));
            }
            _ => {}
        }
        let attempt = |security: Security| -> Result<Box<dyn Session>> {
            Ok(match self.kind {
                SourceKind::Postgres => Box::new(postgres::Postgres::connect(&self.address, security, self.zone)?),
                SourceKind::Mysql => Box::new(mysql::Mysql::connect(&self.address, security, self.zone)?),
                SourceKind::Sqlserver => Box::new(sqlserver::SqlServer::connect(&self.address, security)?),
                SourceKind::Oracle => Box::new(oracle::Oracle::connect(&self.address, security, self.zone)?),
                _ => Box::new(sqlite::Sqlite::open(&self.address.database, self.writes)?),
            })
        };
        let is_about_tls = |error: &Error| {
            ["ssl", "tls", "encrypt", "secure", "certificate"]
                .iter()
                .any(|word| error.message.to_lowercase().contains(word))
        };
        let (first, second) = self.address.security;
        let connected = attempt(first).or_else(|error| match second.filter(|_| is_about_tls(&error)) {
            Some(second) => attempt(second),
            None => Err(error),
        });
        connected.map_err(|error| {
            let remedy = match is_about_tls(&error) || (self.kind == SourceKind::Oracle && first != Security::Plain) {
                true => "add ?sslrootcert=FILE to the url for a private authority, ?sslmode=require to encrypt without checking the certificate, or ?sslmode=disable",
                false => "check the source's `url`; a special character in a password must be percent-encoded",
            };
            Error::system(format!("cannot connect to {}: {}", self.address, error.message)).remedy(remedy)
        })
    }
}

const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

async fn in_time<T, E: std::error::Error>(connecting: impl Future<Output = Result<T, E>>) -> Result<T> {
    tokio::time::timeout(CONNECT_TIMEOUT, connecting)
        .await
        .map_err(|_| Error::system("there was no answer in 30 seconds"))?
        .map_err(failed)
}

fn several_results() -> Error {
    Error::system("there is more than one result set, and only one can be loaded")
        .remedy("read from a query or a procedure that returns one")
}
