//! Checks on rows that lie in files: a table as it stands, or as a batch is about to leave it.

use std::{fs::File, sync::Arc};

use arrow::{
    array::{ArrayRef, NullArray, RecordBatch, UInt32Array},
    compute::{filter_record_batch, is_null, take_record_batch},
    datatypes::FieldRef,
};
use headwater_rows::{
    Encoding, RowWriter, parallel_map,
    parquet::{GroupPlace, RowSet},
};
use headwater_spec::{Check, Context, Error, Result};
use tempfile::NamedTempFile;

use super::{
    CheckResult, Checks, Circumstances,
    counter::{Finding, without_values},
    rules::RowQuery,
};
use crate::{Batches, Job, Jobs, Planner, Readable, Rows, Size, is_sensitive, query::Query};

const SPOOL: &str = "keep rows in the temporary folder";

pub struct Stored {
    pub rows: RowSet,
    pub fields: Vec<FieldRef>,
    /// In a table that keeps old versions, the column that is null in the current ones, which alone count.
    pub closed_at: Option<FieldRef>,
}

impl Stored {
    pub fn read(&self, group: &GroupPlace, fields: &[FieldRef]) -> Result<RecordBatch> {
        let rows = self.rows.read_group(group, fields, None)?;
        let Some(closed_at) = &self.closed_at else { return Ok(rows) };
        let ends = self.rows.read_group(group, std::slice::from_ref(closed_at), None)?;
        is_null(ends.column(0))
            .and_then(|is_current| filter_record_batch(&rows, &is_current))
            .context("find the current rows")
    }
}

impl Readable for Stored {
    fn fields(&self) -> Vec<FieldRef> {
        self.fields.clone()
    }

    fn size(&self) -> Size {
        Size { rows: self.rows.rows(), row_bytes: self.rows.files.first().map_or(0, |file| file.row_bytes()) }
    }

    fn open(self: Arc<Self>, fields: Vec<FieldRef>) -> Result<Jobs> {
        Ok(Box::new((0..self.rows.groups.len()).map(move |group| {
            let (source, fields) = (self.clone(), fields.clone());
            Ok(Box::new(move || {
                Ok(Box::new(std::iter::once(source.read(&source.rows.groups[group], &fields))) as Batches)
            }) as Job)
        })))
    }
}

pub(super) struct Spool {
    writer: RowWriter<File>,
    file: NamedTempFile,
    fields: Vec<FieldRef>,
}

impl Spool {
    pub fn new(fields: &[FieldRef]) -> Result<Self> {
        let file = NamedTempFile::new().context(SPOOL)?;
        let writer = RowWriter::new(file.reopen().context(SPOOL)?, fields.to_vec(), Encoding::PARQUET)?;
        Ok(Self { writer, file, fields: fields.to_vec() })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.write(batch.clone())
    }

    /// The rows, and what keeps them.
    pub fn finish(self) -> Result<(Arc<Stored>, NamedTempFile)> {
        self.writer.finish(|_| Ok(()))?;
        let rows = RowSet::open(&[self.file.path().to_owned()])?;
        Ok((Arc::new(Stored { rows, fields: self.fields, closed_at: None }), self.file))
    }
}

/// With a `batch`, the checks that judge a row by itself see only that, so their cost does not grow with the table.
pub fn check_stored(
    checks: &[Check],
    table: Stored,
    batch: Option<Stored>,
    circumstances: &Circumstances,
) -> Result<Vec<CheckResult>> {
    let (table, batch) = (Arc::new(table), batch.map(Arc::new));
    let is_of_batch = |check: &Check| batch.is_some() && check.rule.judges_rows_alone();
    let mut results = Vec::new();
    for (rows, wanted) in [(&table, false), (batch.as_ref().unwrap_or(&table), true)] {
        let own: Vec<Check> = checks.iter().filter(|check| is_of_batch(check) == wanted).cloned().collect();
        results.push(if own.is_empty() { Vec::new() } else { scan(&own, rows, &table, circumstances)? }.into_iter());
    }
    Ok(checks.iter().filter_map(|check| results[usize::from(is_of_batch(check))].next()).collect())
}

/// Reads each column that any check needs, once.
fn scan(
    checks: &[Check],
    rows: &Arc<Stored>,
    table: &Arc<Stored>,
    circumstances: &Circumstances,
) -> Result<Vec<CheckResult>> {
    let mut planner = Planner::new(circumstances.catalog, circumstances.memory)?;
    let checks = Checks::plan(checks, &rows.fields, &mut planner, circumstances.clone())?;
    let counters = checks.running.iter().flat_map(|running| &running.counters);
    let read: std::collections::BTreeSet<usize> =
        counters.flat_map(|counter| counter.columns.iter().copied()).collect();
    let fields: Vec<FieldRef> = read.iter().map(|&column| rows.fields[column].clone()).collect();
    parallel_map(&rows.rows.groups, |group| {
        headwater_store::check_interrupt()?;
        let some = rows.read(group, &fields)?;
        let unread: ArrayRef = Arc::new(NullArray::new(some.num_rows()));
        let mut columns = vec![unread; rows.fields.len()];
        read.iter().zip(some.columns()).for_each(|(&position, values)| columns[position] = values.clone());
        let batch = headwater_rows::batch(some.num_rows(), rows.fields.iter().map(|field| field.name()).zip(columns))?;
        let whole = |wanted: &[u32]| {
            take_record_batch(&rows.read(group, &rows.fields)?, &UInt32Array::from(wanted.to_vec()))
                .context("keep a row")
        };
        checks.measure(&batch, &whole);
        Ok(())
    })?;
    checks.conclude(Some((rows, table)))
}

/// The query knows the checked rows as `input`, and the whole table by its name.
pub(super) fn run_query(
    asked: RowQuery,
    (rows, table): (&Arc<Stored>, &Arc<Stored>),
    circumstances: &Circumstances,
) -> Result<Finding> {
    let Circumstances { catalog, memory, .. } = *circumstances;
    let (mut planner, mut query) = (Planner::new(catalog, memory)?, Query::new(catalog, memory)?);
    query.add_frame("input", planner.stream(rows.clone())?)?;
    if let Some((zone, name)) = &circumstances.table {
        query.stand_in(*zone, name, planner.stream(table.clone())?)?;
    }
    let (plan, names) = query.plan(&asked.sql)?;
    let is_private = query.is_private || rows.fields.iter().any(|field| is_sensitive(field));
    let (mut count, mut first) = (0, None);
    for batch in Rows::run(&query.state(), memory, &plan, &names, false)? {
        let batch: RecordBatch = batch.map_err(|error: Error| without_values(error, is_private))?;
        count += batch.num_rows() as u64;
        first = first.or(Some(batch).filter(|batch| batch.num_rows() > 0));
    }
    // Unless they are the rows themselves, any column may be made from a private one.
    let hides = |column: usize| if asked.key.is_empty() { is_private } else { is_sensitive(&rows.fields[column]) };
    let shown = (0..names.len())
        .filter(|&column| asked.key.is_empty() || asked.key.contains(&rows.fields[column].name().to_lowercase()));
    Ok(Finding::new(asked.fault.clone(), count, first.as_ref(), &shown.collect::<Vec<_>>(), &hides))
}
