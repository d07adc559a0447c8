//! Rows in the form that each database takes fastest.

use std::{fmt::Write, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, StringArray},
    compute::cast,
    datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit},
};
use headwater_formats::{Lines, spell};
use headwater_rows::columns;
use headwater_spec::{Context, Error, Result, SourceKind};

use crate::database::Dialect;

/// SQL Server takes no more rows in one statement.
const STATEMENT_ROWS: usize = 1000;
const STATEMENT_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Destination {
    pub(super) kind: SourceKind,
    pub(super) dialect: &'static Dialect,
    /// The table and its columns, as INSERT names them.
    pub into: String,
}

pub enum Payload {
    Csv(Vec<u8>),
    Statements(Vec<String>),
    /// Their columns hold only what [`Cell`] does.
    Rows(Vec<RecordBatch>),
}

pub enum Cell<'a> {
    Null,
    Integer(i64),
    Double(f64),
    Text(&'a str),
    Binary(&'a [u8]),
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn of(array: &'a ArrayRef, row: usize) -> Self {
        match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Int64 => Self::Integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().value(row)),
            DataType::Binary => Self::Binary(array.as_binary::<i32>().value(row)),
            _ => Self::Text(array.as_string::<i32>().value(row)),
        }
    }
}

impl Destination {
    pub(super) fn encode(&self, batches: &[RecordBatch]) -> Result<Payload> {
        let prepare = |batch: &RecordBatch| {
            let column = |(name, array)| Ok((name, self.column(&array).map_err(|error| error.in_column(name))?));
            headwater_rows::batch(batch.num_rows(), columns(batch).map(column).collect::<Result<Vec<_>>>()?)
        };
        let batches: Vec<RecordBatch> = batches.iter().map(prepare).collect::<Result<_>>()?;
        Ok(match self.kind {
            SourceKind::Postgres => {
                let (lines, mut text) = (Lines { delimiter: Some(b','), end: "\n", has_sql_times: true }, Vec::new());
                batches.iter().try_for_each(|batch| lines.write_for_database(batch, &mut text))?;
                Payload::Csv(text)
            }
            SourceKind::Mysql | SourceKind::Sqlserver => Payload::Statements(self.statements(&batches)),
            _ => Payload::Rows(batches),
        })
    }

    fn column(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let to = |target| cast(array, &target).context("convert a column");
        let refused = |what: &str| {
            Err(Error::data(format!("the database cannot hold {what}"))
                .remedy("cast the column, or replace such values"))
        };
        let is_sqlite = self.kind == SourceKind::Sqlite;
        match array.data_type() {
            DataType::Binary if self.kind == SourceKind::Postgres => Ok(Arc::new(
                spell(array, true)?.iter().map(|hex| Some(format!("\\x{}", hex?))).collect::<StringArray>(),
            )),
            _ if matches!(self.kind, SourceKind::Postgres | SourceKind::Duckdb) => Ok(array.clone()),
            DataType::Float64
                if array.as_primitive::<Float64Type>().iter().flatten().any(|number| !number.is_finite()) =>
            {
                refused("NaN or infinity")
            }
            DataType::Decimal128(..)
                if is_sqlite && array.as_primitive::<Decimal128Type>().iter().flatten().any(is_too_precise) =>
            {
                refused("a decimal of more than 15 digits")
            }
            DataType::Int64 | DataType::Float64 | DataType::Utf8 | DataType::Binary => Ok(array.clone()),
            whole if *whole == DataType::Boolean || (whole.is_integer() && *whole != DataType::UInt64) => {
                to(DataType::Int64)
            }
            DataType::Timestamp(_, Some(_)) if is_sqlite => Ok(Arc::new(spell(array, false)?)),
            // The session is in UTC.
            DataType::Timestamp(..) => {
                Ok(Arc::new(spell(&to(DataType::Timestamp(TimeUnit::Microsecond, None))?, true)?))
            }
            _ => Ok(Arc::new(spell(array, true)?)),
        }
    }

    fn statements(&self, batches: &[RecordBatch]) -> Vec<String> {
        let (mut statements, mut rows) = (Vec::<String>::new(), 0);
        for (batch, row) in batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row))) {
            let open = statements.pop_if(|sql| rows < STATEMENT_ROWS && sql.len() < STATEMENT_BYTES);
            rows = if open.is_some() { rows + 1 } else { 1 };
            let mut sql = open.map_or_else(|| format!("INSERT INTO {} VALUES ", self.into), |sql| sql + ",");
            for (position, array) in batch.columns().iter().enumerate() {
                sql.push(if position == 0 { '(' } else { ',' });
                _ = match Cell::of(array, row) {
                    Cell::Null => sql.write_str("NULL"),
                    Cell::Integer(number) => write!(sql, "{number}"),
                    Cell::Double(number) => write!(sql, "{number:e}"),
                    Cell::Text(text) => sql.write_str(&self.dialect.text(text)),
                    Cell::Binary([]) if self.kind == SourceKind::Mysql => sql.write_str("''"),
                    Cell::Binary(bytes) => {
                        sql.write_str("0x").and(bytes.iter().try_for_each(|byte| write!(sql, "{byte:02x}")))
                    }
                };
            }
            statements.push(sql + ")");
        }
        statements
    }
}

/// SQLite keeps a decimal as a double.
fn is_too_precise(unscaled: i128) -> bool {
    let digits =
        std::iter::successors(Some(unscaled.unsigned_abs()), |rest| (*rest > 0 && rest % 10 == 0).then_some(rest / 10));
    digits.last().is_some_and(|significant| significant >= 10u128.pow(15))
}
