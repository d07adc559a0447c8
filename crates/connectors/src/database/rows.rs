//! Gathers a driver's values into Arrow batches.

use std::sync::Arc;

use arrow::{
    array::*,
    buffer::OffsetBuffer,
    compute::{CastOptions, cast_with_options, concat},
    datatypes::{DataType as Arrow, Field, Schema},
    error::ArrowError,
};
use chrono::{Datelike, NaiveDate, NaiveDateTime};
use headwater_formats::{ArrowReader, Chunk, Layout};
use headwater_formats::{arrow_type, limits};
use headwater_spec::{DataType, Error, Result};

use super::Column;

const BATCH_VALUES: usize = 64 << 10;
const CHUNK_BYTES: usize = 8 << 20;
/// The days since 1970 of the years 1 to 9999, which every Delta reader can hold.
pub const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
pub const MICROS_PER_DAY: i64 = 86_400_000_000;

/// What a column's type cannot hold, such as an infinite date, is given as text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    /// Scaled as its column declares.
    Decimal(i128),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970, in UTC if its column is an instant.
    Timestamp(i64),
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

impl Value<'_> {
    /// The double that prints as the single does: 0.1, not 0.10000000149.
    pub fn single(value: f32) -> Self {
        Self::Double(value.to_string().parse().unwrap_or(value.into()))
    }
}

/// Some of a result's rows. A result has at least one chunk.
#[derive(Clone)]
pub struct RowChunk {
    pub columns: Arc<[Column]>,
    pub batches: Vec<RecordBatch>,
    pub notices: Vec<Error>,
}

impl RowChunk {
    /// The rows for the shared reader, which is made when a result's first chunk shows its columns.
    pub fn into_chunk(self, reader: &mut Option<ArrowReader>, name: &str, layout: &Layout) -> Result<Chunk> {
        if self.columns.is_empty() {
            return Err(Error::definition("the statement gives no result set")
                .remedy("read from a query or a procedure that returns rows"));
        }
        let columns = self.columns.iter().map(|column| (column.name.as_str(), column.declared));
        let made = reader.take().map_or_else(|| ArrowReader::new(name, columns, layout), Ok)?;
        Ok(reader.insert(made).chunk(self.batches))
    }
}

/// A run of values of one kind.
enum Run {
    Nulls,
    Booleans(Vec<bool>),
    Integers(Vec<i64>),
    Doubles(Vec<f64>),
    Decimals(Vec<i128>),
    Dates(Vec<i32>),
    Timestamps(Vec<i64>),
    Bytes { offsets: Vec<i32>, bytes: Vec<u8>, is_text: bool },
}

struct Builder {
    declared: Option<DataType>,
    run: Run,
    nulls: NullBufferBuilder,
    earlier: Vec<ArrayRef>,
}

impl Builder {
    #[inline(always)]
    fn push(&mut self, value: Value, capacity: usize) -> Result<(), ArrowError> {
        match (&mut self.run, value) {
            (Run::Integers(values), Value::Integer(value)) | (Run::Timestamps(values), Value::Timestamp(value)) => {
                values.push(value)
            }
            (Run::Doubles(values), Value::Double(value)) => values.push(value),
            (Run::Decimals(values), Value::Decimal(value)) => values.push(value),
            (Run::Dates(values), Value::Date(value)) => values.push(value),
            (Run::Booleans(values), Value::Boolean(value)) => values.push(value),
            (Run::Bytes { offsets, bytes, is_text: true }, Value::Text(value))
            | (Run::Bytes { offsets, bytes, is_text: false }, Value::Binary(value)) => {
                bytes.extend_from_slice(value);
                offsets.push(bytes.len() as i32);
            }
            // SQLite stores a whole number as an integer even among fractions.
            (Run::Doubles(values), Value::Integer(value)) if is_exact_double(value) => values.push(value as f64),
            (_, Value::Null) => {
                self.nulls.append_null();
                self.pad();
                return Ok(());
            }
            _ => return self.start_run(value, capacity),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    fn pad(&mut self) {
        let rows = self.nulls.len();
        match &mut self.run {
            Run::Nulls => {}
            Run::Booleans(values) => values.resize(rows, false),
            Run::Integers(values) | Run::Timestamps(values) => values.resize(rows, 0),
            Run::Doubles(values) => values.resize(rows, 0.0),
            Run::Decimals(values) => values.resize(rows, 0),
            Run::Dates(values) => values.resize(rows, 0),
            Run::Bytes { offsets, bytes, .. } => offsets.resize(rows + 1, bytes.len() as i32),
        }
    }

    #[cold]
    fn start_run(&mut self, value: Value, capacity: usize) -> Result<(), ArrowError> {
        if !matches!(self.run, Run::Nulls) {
            let finished = self.end_run()?;
            self.earlier.push(finished);
        }
        let capacity = if self.earlier.is_empty() { capacity } else { 0 };
        self.run = match value {
            Value::Null => Run::Nulls,
            Value::Boolean(_) => Run::Booleans(Vec::with_capacity(capacity)),
            Value::Integer(_) => Run::Integers(Vec::with_capacity(capacity)),
            Value::Double(_) => Run::Doubles(Vec::with_capacity(capacity)),
            Value::Decimal(_) => Run::Decimals(Vec::with_capacity(capacity)),
            Value::Date(_) => Run::Dates(Vec::with_capacity(capacity)),
            Value::Timestamp(_) => Run::Timestamps(Vec::with_capacity(capacity)),
            Value::Text(_) | Value::Binary(_) => Run::Bytes {
                offsets: Vec::with_capacity(capacity + 1),
                bytes: Vec::new(),
                is_text: matches!(value, Value::Text(_)),
            },
        };
        self.pad();
        self.push(value, capacity)
    }

    fn end_run(&mut self) -> Result<ArrayRef, ArrowError> {
        let (rows, nulls) = (self.nulls.len(), self.nulls.finish());
        let declared = self.declared.map_or(Arrow::Null, arrow_type);
        Ok(match std::mem::replace(&mut self.run, Run::Nulls) {
            Run::Nulls => new_null_array(&declared, rows),
            Run::Booleans(values) => Arc::new(BooleanArray::new(values.into(), nulls)),
            Run::Integers(values) => Arc::new(Int64Array::new(values.into(), nulls)),
            Run::Doubles(values) => Arc::new(Float64Array::new(values.into(), nulls)),
            Run::Decimals(values) => Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(declared)),
            Run::Dates(values) => Arc::new(Date32Array::new(values.into(), nulls)),
            Run::Timestamps(values) => Arc::new(
                TimestampMicrosecondArray::new(values.into(), nulls)
                    .with_timezone_opt((self.declared == Some(DataType::Timestamp)).then_some("UTC")),
            ),
            Run::Bytes { offsets, bytes, is_text } => {
                let binary = BinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls);
                // Text that is not UTF-8 goes on as bytes, and is then reported with its column.
                match is_text.then(|| StringArray::try_from_binary(binary.clone())) {
                    Some(Ok(text)) => Arc::new(text),
                    _ => Arc::new(binary),
                }
            }
        })
    }

    /// Runs of several kinds become doubles, text or bytes: the first that changes no value.
    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let last = self.end_run()?;
        if self.earlier.is_empty() {
            return Ok(last);
        }
        let runs: Vec<ArrayRef> = self.earlier.drain(..).chain([last]).collect();
        let is_number = |run: &ArrayRef| match run.as_primitive_opt::<arrow::datatypes::Int64Type>() {
            Some(integers) => integers.values().iter().all(|&value| is_exact_double(value)),
            None => *run.data_type() == Arrow::Float64,
        };
        let cast = |run: &ArrayRef, to: &Arrow| {
            cast_with_options(run, to, &CastOptions { safe: false, ..CastOptions::default() })
        };
        let is_binary = |run: &ArrayRef| *run.data_type() == Arrow::Binary;
        let (all_numbers, any_binary) = (runs.iter().all(is_number), runs.iter().any(is_binary));
        let unite = |run: &ArrayRef| match () {
            _ if all_numbers => cast(run, &Arrow::Float64),
            _ if is_binary(run) => Ok(run.clone()),
            _ => cast(&cast(run, &Arrow::Utf8)?, if any_binary { &Arrow::Binary } else { &Arrow::Utf8 }),
        };
        concat(&runs.iter().map(unite).collect::<Result<Vec<_>, _>>()?.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }
}

fn is_exact_double(value: i64) -> bool {
    value.unsigned_abs() < 1_000_000_000_000_000
}

/// Takes a result a value at a time, and hands it on in chunks.
pub struct Rows<'a> {
    emit: &'a mut dyn FnMut(RowChunk) -> Result<()>,
    chunk: RowChunk,
    builders: Vec<Builder>,
    batch_rows: usize,
    rows: usize,
    bytes: usize,
}

impl<'a> Rows<'a> {
    pub fn new(emit: &'a mut dyn FnMut(RowChunk) -> Result<()>) -> Self {
        let chunk = RowChunk { columns: Arc::new([]), batches: Vec::new(), notices: Vec::new() };
        Self { emit, chunk, builders: Vec::new(), batch_rows: 0, rows: 0, bytes: 0 }
    }

    /// Names the columns. Further results with the same columns may follow the first.
    pub fn start(&mut self, columns: Vec<Column>) {
        if self.builders.is_empty() {
            let builder = |column: &Column| Builder {
                declared: column.declared,
                run: Run::Nulls,
                nulls: NullBufferBuilder::new(0),
                earlier: Vec::new(),
            };
            self.builders = columns.iter().map(builder).collect();
            self.batch_rows = (BATCH_VALUES / columns.len().max(1)).clamp(256, 8192);
            self.chunk.columns = columns.into();
        }
    }

    #[inline(always)]
    pub fn push(&mut self, column: usize, value: Value) -> Result<()> {
        if let Value::Text(bytes) | Value::Binary(bytes) = value {
            if bytes.len() > limits::MAX_FIELD_BYTES {
                return Err(limits::field_too_large()
                    .in_column(&self.chunk.columns[column].name)
                    .remedy("`exclude` the column, or shorten it in `columns`"));
            }
            self.bytes += bytes.len();
        }
        self.builders[column].push(value, self.batch_rows).map_err(super::failed)
    }

    pub fn push_text(&mut self, column: usize, text: impl std::fmt::Display) -> Result<()> {
        self.push(column, Value::Text(text.to_string().as_bytes()))
    }

    /// A date or a timestamp, as its column declares. Digits past the microsecond are dropped, and that is said.
    pub fn push_moment(&mut self, column: usize, moment: NaiveDateTime) -> Result<()> {
        if !(1..=9999).contains(&moment.year()) {
            return self.push_text(column, moment);
        }
        let Column { name, declared, .. } = &self.chunk.columns[column];
        if *declared == Some(DataType::Date) {
            return self.push(column, Value::Date(NaiveDate::from(moment).to_epoch_days()));
        }
        let is_cut = !moment.and_utc().timestamp_subsec_nanos().is_multiple_of(1000);
        if is_cut && !self.chunk.notices.iter().any(|notice| notice.place.column.as_ref() == Some(name)) {
            let notice =
                Error::data("timestamps are cut to microseconds, which is all that Delta holds").in_column(name);
            self.chunk.notices.push(notice.remedy("to keep every digit, cast the column to text in `columns`"));
        }
        self.push(column, Value::Timestamp(moment.and_utc().timestamp_micros()))
    }

    #[inline]
    pub fn end_row(&mut self) -> Result<()> {
        self.rows += 1;
        self.bytes += 8 * self.builders.len();
        if self.bytes >= CHUNK_BYTES {
            return self.end_chunk();
        }
        if self.rows == self.batch_rows { self.end_batch() } else { Ok(()) }
    }

    /// For a driver that gives Arrow.
    pub fn push_batch(&mut self, batch: RecordBatch) -> Result<()> {
        self.bytes += headwater_rows::size_of_rows(&batch);
        self.chunk.batches.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        if self.bytes >= CHUNK_BYTES { self.end_chunk() } else { Ok(()) }
    }

    fn end_batch(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) > 0 {
            let arrays: Vec<ArrayRef> =
                self.builders.iter_mut().map(Builder::finish).collect::<Result<_, _>>().map_err(super::failed)?;
            let fields = self
                .chunk
                .columns
                .iter()
                .zip(&arrays)
                .map(|(column, array)| Field::new(&column.name, array.data_type().clone(), true));
            self.chunk.batches.push(
                RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), arrays)
                    .map_err(super::failed)?,
            );
        }
        Ok(())
    }

    fn end_chunk(&mut self) -> Result<()> {
        self.end_batch()?;
        self.bytes = 0;
        let next = RowChunk { columns: self.chunk.columns.clone(), batches: Vec::new(), notices: Vec::new() };
        (self.emit)(std::mem::replace(&mut self.chunk, next))
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_chunk()
    }
}

/// The text of the one value that `push` gives, and whether it came with a notice.
#[cfg(test)]
pub fn one_value(column: Column, push: impl FnOnce(&mut Rows) -> Result<()>) -> Result<(String, bool)> {
    let mut result = Default::default();
    let mut keep = |chunk: RowChunk| {
        result = (
            arrow::util::display::array_value_to_string(chunk.batches[0].column(0), 0).unwrap(),
            !chunk.notices.is_empty(),
        );
        Ok(())
    };
    let mut rows = Rows::new(&mut keep);
    rows.start(vec![column]);
    push(&mut rows).and_then(|()| rows.end_row()).and_then(|()| rows.finish())?;
    Ok(result)
}
