//! Databases whose driver is a library that is loaded at run time: DuckDB, and any other that speaks ADBC.

pub mod duckdb;
mod ingest;

use std::{path::Path, sync::Arc};

use adbc_core::{
    Connection, Database, Driver, LOAD_FLAG_DEFAULT, Optionable, Statement,
    options::{AdbcVersion, IngestMode, OptionStatement},
};
use adbc_driver_manager::{ManagedConnection, ManagedDatabase, ManagedDriver, ManagedStatement};
use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchIterator, RecordBatchReader, StringArray},
    compute::{cast, kernels::zip::zip, nullif},
    datatypes::{DataType as Arrow, Decimal128Type, Field, Int64Type, Schema, TimeUnit},
};
use headwater_formats::{arrow_type, data_type_of, spell};
use headwater_rows::convert::convert;
use headwater_spec::{DataType, Error, Result, SourceConfig};

pub use self::ingest::Ingest;
use super::{
    Column, Dialect, Session,
    load::values::{Destination, Payload},
    rows::Rows,
};
use crate::mark::Mark;

/// Nothing is known of the database but that it takes standard SQL.
static STANDARD: Dialect = Dialect {
    quotes: ['"', '"'],
    text_prefix: "",
    escapes_backslash: false,
    first_row: "SELECT {} LIMIT 1",
    objects: "",
    tables: "",
    function: "{}([])",
    procedure: None,
};

pub struct Adbc {
    connection: ManagedConnection,
    dialect: &'static Dialect,
    /// It is let go of after the connection.
    _file: Option<duckdb::Shared>,
}

fn failed(cause: adbc_core::error::Error) -> Error {
    Error::system(cause.message.trim_end_matches('\0').trim())
}

/// A path is relative to `root`.
fn load(driver: &str, entry: Option<&[u8]>, root: &Path) -> Result<ManagedDriver> {
    let loaded = match driver.contains('/') {
        true => {
            ManagedDriver::load_dynamic_from_filename(Path::new(".").join(root).join(driver), entry, AdbcVersion::V110)
        }
        false => ManagedDriver::load_from_name(driver, entry, AdbcVersion::V110, LOAD_FLAG_DEFAULT, None),
    };
    let driver = loaded.map_err(|cause| Error::definition(format!("cannot load {driver}: {}", cause.message)))?;
    // A library may have threads of its own, so it is never unloaded.
    std::mem::forget(driver.clone());
    Ok(driver)
}

fn open<'a>(
    mut driver: ManagedDriver,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<ManagedDatabase> {
    driver.new_database_with_opts(options.into_iter().map(|(key, value)| (key.into(), value.into()))).map_err(failed)
}

fn columns(schema: &Schema) -> Vec<Column> {
    let declared = |field: &Field| (!field.data_type().is_null()).then(|| data_type_of(field.data_type()));
    let digits = |field: &Field| match field.data_type() {
        Arrow::Timestamp(TimeUnit::Second, _) => Some(0),
        Arrow::Timestamp(TimeUnit::Millisecond, _) => Some(3),
        _ => None,
    };
    let column = |field: &Field| Column { second_digits: digits(field), ..Column::new(field.name(), declared(field)) };
    schema.fields().iter().map(|field| column(field)).collect()
}

/// The column as text, if it holds an endless date or time, or more digits than its type has.
fn beyond_its_type(array: &ArrayRef) -> Result<Option<ArrayRef>> {
    let end = match array.data_type() {
        Arrow::Date32 => i64::from(i32::MAX),
        Arrow::Timestamp(..) => i64::MAX,
        Arrow::Decimal128(38, 0) => {
            let numbers = array.as_primitive::<Decimal128Type>();
            let texts = || StringArray::from_iter(numbers.iter().map(|number| number.map(|number| number.to_string())));
            return Ok(numbers.validate_decimal_precision(38).is_err().then(|| Arc::new(texts()) as _));
        }
        _ => return Ok(None),
    };
    let counts = cast(array, &Arrow::Int64).map_err(super::failed)?;
    let counts = counts.as_primitive::<Int64Type>();
    let endless = BooleanArray::from_unary(counts, |count| count >= end || count <= -end);
    if !endless.has_true() {
        return Ok(None);
    }
    let ends = StringArray::from_iter_values(
        counts.values().iter().map(|&count| if count > 0 { "infinity" } else { "-infinity" }),
    );
    let others = spell(&nullif(array, &endless).map_err(super::failed)?, true)?;
    zip(&endless, &ends, &others).map(Some).map_err(super::failed)
}

/// As the other drivers give it: nested values are JSON, and a single is the double that prints as it does.
fn plain(name: &str, array: ArrayRef) -> Result<ArrayRef> {
    let own = data_type_of(array.data_type());
    match array.data_type() {
        Arrow::Float32 => {
            cast(&array, &Arrow::Utf8).and_then(|text| cast(&text, &Arrow::Float64)).map_err(super::failed)
        }
        stored if own == DataType::String || matches!(stored, Arrow::Dictionary(..)) => {
            convert(&array, &Field::new(name, arrow_type(own), true))
        }
        _ => Ok(beyond_its_type(&array)?.unwrap_or(array)),
    }
}

impl Adbc {
    pub fn connect(config: &SourceConfig, root: &Path) -> Result<Self> {
        let remedy = "set `driver` to the path of its library, such as one from the wheel adbc-driver-snowflake";
        let name = config.driver.as_ref().ok_or_else(|| Error::definition("the source has no `driver`"));
        let driver = name.and_then(|name| load(name, None, root)).map_err(|error| error.remedy(remedy))?;
        let uri = config.url.iter().map(|url| ("uri", url.expose())).filter(|(_, url)| !url.is_empty());
        let database =
            open(driver, uri.chain(config.options.iter().map(|(key, value)| (key.as_str(), value.expose()))))?;
        Ok(Self { connection: database.new_connection().map_err(failed)?, dialect: &STANDARD, _file: None })
    }

    fn statement(&mut self, sql: &str) -> Result<ManagedStatement> {
        let mut statement = self.connection.new_statement().map_err(failed)?;
        statement.set_sql_query(sql).map(|()| statement).map_err(failed)
    }

    /// The statement must outlive its result.
    fn query<T>(&mut self, sql: &str, take: impl FnOnce(&mut dyn RecordBatchReader) -> Result<T>) -> Result<T> {
        let mut statement = self.statement(sql)?;
        take(&mut statement.execute().map_err(failed)?)
    }

    /// `name` ends with the table's own, after any schema and catalogue.
    fn ingest(
        &mut self,
        name: &[String],
        mode: IngestMode,
        schema: &Schema,
        batches: Vec<RecordBatch>,
        is_temporary: bool,
    ) -> Result<()> {
        let mut statement = self.connection.new_statement().map_err(failed)?;
        let keys = [OptionStatement::TargetTable, OptionStatement::TargetDbSchema, OptionStatement::TargetCatalog];
        let names = keys.into_iter().zip(name.iter().rev().map(|part| part.as_str().into()));
        let temporary = is_temporary.then(|| (OptionStatement::Temporary, "true".into()));
        for (key, value) in names.chain([(OptionStatement::IngestMode, mode.into())]).chain(temporary) {
            statement.set_option(key, value).map_err(failed)?;
        }
        let rows = RecordBatchIterator::new(batches.into_iter().map(Ok), schema.clone().into());
        statement.bind_stream(Box::new(rows)).and_then(|()| statement.execute_update()).map(drop).map_err(failed)
    }
}

impl Session for Adbc {
    fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        let sql = self.readable(sql)?;
        self.query(&format!("SELECT * FROM ({sql}\n) q WHERE 1 = 0"), |result| Ok(columns(&result.schema())))
    }

    fn read(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let sql = self.readable(sql)?;
        self.query(&sql, |result| {
            rows.start(columns(&result.schema()));
            result.map(|batch| batch.map_err(super::failed)).try_for_each(|batch| {
                let batch = batch?;
                let columns = headwater_rows::columns(&batch).map(|(name, array)| Ok((name, plain(name, array)?)));
                rows.push_batch(headwater_rows::batch(batch.num_rows(), columns.collect::<Result<Vec<_>>>()?)?)
            })
        })
    }

    /// One statement sees one state.
    fn begin_snapshot(&mut self) -> Result<Option<Error>> {
        Ok(None)
    }

    fn time_literal(&self, mark: &Mark) -> String {
        let offset = if matches!(mark, Mark::Instant(_)) { "+00:00" } else { "" };
        format!("'{}{offset}'", mark.wall_clock().format("%Y-%m-%d %H:%M:%S%.6f"))
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.statement(sql)?.execute_update().map(drop).map_err(failed)
    }

    fn bulk_insert(&mut self, destination: &Destination, payload: Payload) -> Result<()> {
        let Payload::Rows(batches) = payload else { return Ok(()) };
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
        // Ingesting matches columns by their place, so the rows go by way of a table of their own.
        self.ingest(&["headwater_rows".to_owned()], IngestMode::Create, &schema, batches, true)?;
        self.execute(&format!("INSERT INTO {} SELECT * FROM temp.headwater_rows", destination.into))?;
        self.execute("DROP TABLE temp.headwater_rows")
    }
}
