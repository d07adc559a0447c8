//! One measure of a check, as batches pass on any thread.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    compute::max,
    datatypes::{DataType, FieldRef, TimestampMicrosecondType},
    util::display::array_value_to_string,
};
use datafusion::{logical_expr::Expr, physical_expr::PhysicalExpr};
use headwater_spec::{Error, Result};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    repeats::{self, Repeats},
    rules::Measure,
};
use crate::{
    Frame, Planner, is_sensitive,
    session::{compile, failed},
};

pub const SAMPLE_ROWS: usize = 5;
const SAMPLE_CHARACTERS: usize = 200;
const PRIVATE: &str = "(private)";

pub struct Finding {
    /// What is said of the rows.
    pub fault: String,
    pub count: u64,
    pub example: Option<String>,
    pub sample: Vec<Value>,
}

pub struct Counter {
    fault: String,
    /// The positions of those that it reads.
    pub columns: Vec<usize>,
    reads_private: bool,
    kind: Kind,
    tally: Mutex<Tally>,
}

enum Kind {
    Rows(Arc<dyn PhysicalExpr>),
    Repeats(Mutex<Repeats>),
    Latest(Arc<dyn PhysicalExpr>),
}

#[derive(Default)]
struct Tally {
    count: u64,
    /// In microseconds, and whether it is on a wall clock.
    latest: Option<(i64, bool)>,
    sample: Option<RecordBatch>,
    error: Option<Error>,
}

impl Counter {
    pub fn new((fault, measure): (String, Measure), frame: &Frame, planner: &Planner) -> Result<Self> {
        let positions = |is_used: &dyn Fn(&str) -> bool| {
            (0..frame.columns.len()).filter(|&at| is_used(&frame.columns[at].id)).collect()
        };
        let planned = |value: Expr| {
            let columns = positions(&|id| value.column_refs().iter().any(|column| column.name == id));
            compile(&planner.state, value, frame.plan.schema()).map(|planned| (columns, planned)).map_err(failed)
        };
        let (columns, kind): (Vec<usize>, _) = match measure {
            Measure::Rows(fails) => planned(fails).map(|(columns, fails)| (columns, Kind::Rows(fails)))?,
            Measure::Latest(time) => planned(time).map(|(columns, time)| (columns, Kind::Latest(time)))?,
            Measure::Repeats(key) => (
                positions(&|id| key.iter().any(|column| column.id == id)),
                Kind::Repeats(Repeats::new(planner.memory.pool_bytes() / 8).into()),
            ),
        };
        Ok(Self { fault, columns, reads_private: planner.is_private, kind, tally: Mutex::default() })
    }

    pub fn add(&self, batch: &RecordBatch, whole: &dyn Fn(&[u32]) -> Result<RecordBatch>) {
        if let Err(error) = self.try_add(batch, whole) {
            self.tally.lock().error.get_or_insert(without_values(error, self.reads_private));
        }
    }

    fn try_add(&self, batch: &RecordBatch, whole: &dyn Fn(&[u32]) -> Result<RecordBatch>) -> Result<()> {
        let evaluate = |value: &Arc<dyn PhysicalExpr>| {
            value.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).map_err(failed)
        };
        let (count, rows): (usize, Vec<usize>) = match &self.kind {
            Kind::Rows(fails) => {
                let fails = evaluate(fails)?;
                let fails = fails.as_boolean();
                let count = fails.true_count();
                (
                    count,
                    fails
                        .values()
                        .set_indices()
                        .filter(|&row| fails.is_valid(row))
                        .take(SAMPLE_ROWS.min(count))
                        .collect(),
                )
            }
            Kind::Repeats(repeats) => {
                let key: Vec<ArrayRef> = self.columns.iter().map(|&column| batch.column(column).clone()).collect();
                let hashes = repeats::hashes(&key)?;
                (0, repeats.lock().add(&hashes)?.into_iter().collect())
            }
            Kind::Latest(time) => {
                let times = evaluate(time)?;
                let is_local = matches!(times.data_type(), DataType::Timestamp(_, None));
                let mut tally = self.tally.lock();
                tally.latest = tally
                    .latest
                    .max(max(times.as_primitive::<TimestampMicrosecondType>()).map(|time| (time, is_local)));
                return Ok(());
            }
        };
        let mut tally = self.tally.lock();
        tally.count += count as u64;
        if tally.sample.is_none() && !rows.is_empty() {
            tally.sample = Some(whole(&rows.into_iter().map(|row| row as u32).collect::<Vec<_>>())?);
        }
        Ok(())
    }

    pub fn latest(&self) -> Option<(i64, bool)> {
        self.tally.lock().latest
    }

    pub fn finish(self, fields: &[FieldRef]) -> Result<Finding> {
        let Tally { count, sample, error, .. } = self.tally.into_inner();
        error.map_or(Ok(()), Err)?;
        let count = if let Kind::Repeats(repeats) = self.kind { repeats.into_inner().count()? } else { count };
        let hides = |column: usize| is_sensitive(&fields[column]);
        Ok(Finding::new(self.fault, count, sample.as_ref(), &self.columns, &hides))
    }
}

/// The engine quotes the value that it fails on.
pub fn without_values(mut error: Error, is_private: bool) -> Error {
    if is_private && error.kind == headwater_spec::ErrorKind::Data {
        error.message = "it failed on a value, which may be private".to_owned();
    }
    error
}

impl Finding {
    /// The example is the first of `rows`, with the columns `shown`.
    pub fn new(
        fault: String,
        count: u64,
        rows: Option<&RecordBatch>,
        shown: &[usize],
        hides: &dyn Fn(usize) -> bool,
    ) -> Self {
        let Some(rows) = rows.filter(|rows| rows.num_rows() > 0) else {
            return Self { fault, count, example: None, sample: Vec::new() };
        };
        let name = |column: usize| rows.schema_ref().field(column).name();
        let text = |row: usize, column: usize| {
            let values = rows.column(column);
            let is_null = values.logical_nulls().is_some_and(|nulls| nulls.is_null(row));
            let text = array_value_to_string(values, row).ok().filter(|_| !is_null)?;
            Some(if hides(column) { PRIVATE.to_owned() } else { text.chars().take(SAMPLE_CHARACTERS).collect() })
        };
        let part = |&column: &usize| {
            format!(
                "{} = {}",
                name(column),
                text(0, column).map_or("null".to_owned(), |text| headwater_formats::quoted(text.as_bytes()))
            )
        };
        let has_value = shown.iter().any(|&column| text(0, column).is_some());
        let example = has_value.then(|| shown.iter().take(8).map(part).collect::<Vec<_>>().join(", "));
        let object =
            |row: usize| (0..rows.num_columns()).map(|column| (name(column), text(row, column))).collect::<Value>();
        Self { fault, count, example, sample: (0..rows.num_rows().min(SAMPLE_ROWS)).map(object).collect() }
    }
}
