//! The columns that Headwater adds in bronze, and those of the quarantine.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray},
    datatypes::FieldRef,
};
use chrono::{DateTime, Utc};
use headwater_lake::{Key, manifest::CdcMark};
use headwater_rows::{
    batch, columns, hash,
    parquet::{Chunk, Group},
    preprocess::{Record, Rejected},
};
use headwater_spec::Result;

pub const FILE_NAME: &str = "__sdp_file_name";
pub const CDC: &str = "__cdc";
const CHECKSUM: &str = "__checksum";

/// Where and when rows were loaded.
#[derive(Clone, Copy, Default)]
pub struct Provenance<'a> {
    pub file: &'a str,
    pub batch: u64,
    pub loaded_at: DateTime<Utc>,
    /// For an extract, its slot.
    pub scheduled_at: Option<DateTime<Utc>>,
    pub service: Option<&'a str>,
    pub cdc: Option<CdcMark>,
    pub checksums: Checksums,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Checksums {
    #[default]
    None,
    Computed,
    /// The row hashes of the diff cover every column, so they serve.
    FromDiff,
}

fn fields(batch: Result<RecordBatch>) -> Result<Vec<FieldRef>> {
    Ok(batch?.schema().fields().to_vec())
}

fn timestamps(time: DateTime<Utc>, rows: usize) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_value(time.timestamp_micros(), rows).with_timezone("UTC"))
}

impl Provenance<'_> {
    /// The columns that are the same for every row, as one row.
    fn constants(self) -> Result<RecordBatch> {
        let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let columns = [
            (FILE_NAME, Some(text(self.file))),
            ("__sdp_ingest_timestamp", Some(timestamps(self.loaded_at, 1))),
            ("__sdp_ingest_unix_timestamp", Some(Arc::new(Int64Array::from(vec![self.loaded_at.timestamp()])))),
            ("__service", self.service.map(text)),
            ("__scheduledAt", self.scheduled_at.map(|slot| timestamps(slot, 1))),
            ("__exportedAt", self.scheduled_at.map(|_| timestamps(self.loaded_at, 1))),
            (CDC, self.cdc.map(|mark| text(mark.name()))),
        ];
        batch(1, columns.into_iter().filter_map(|(name, value)| Some((name, value?))))
    }

    /// Gives a group those of the constant columns that it lacks.
    pub fn add_constants(self, group: &mut Group) -> Result<()> {
        for (name, value) in columns(&self.constants()?) {
            if !group.chunks.iter().any(|chunk| chunk.field.name() == name) {
                group.chunks.push(Chunk::constant(name, &value, group.rows)?);
            }
        }
        Ok(())
    }

    pub fn with_file_name(self, rows: &RecordBatch) -> Result<RecordBatch> {
        let names: ArrayRef = Arc::new(StringArray::new_repeated(self.file, rows.num_rows()));
        batch(rows.num_rows(), columns(rows).chain([(FILE_NAME, names)]))
    }

    /// Adds `__checksum` to rows of data, if it applies. `row_hashes` are the diff's, where there are any.
    pub fn with_checksums(self, rows: RecordBatch, row_hashes: &[u64]) -> Result<RecordBatch> {
        let hashes = match self.checksums {
            Checksums::None => return Ok(rows),
            Checksums::FromDiff if row_hashes.len() == rows.num_rows() => row_hashes.to_vec(),
            _ => hash::rows(
                rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns()),
                rows.num_rows(),
            ),
        };
        let checksums: ArrayRef = Arc::new(Int64Array::from_iter_values(hashes.into_iter().map(u64::cast_signed)));
        batch(rows.num_rows(), columns(&rows).chain([(CHECKSUM, checksums)]))
    }

    /// The columns that follow the data in bronze.
    pub fn bronze_fields(self) -> Result<Vec<FieldRef>> {
        Ok([fields(self.constants())?, fields(self.with_checksums(batch::<&str>(0, [])?, &[]))?].concat())
    }

    /// Every column that bronze may have beside the data.
    pub fn all_fields() -> Result<Vec<FieldRef>> {
        let (scheduled_at, cdc) = (Some(DateTime::default()), Some(CdcMark::Change));
        Self { scheduled_at, service: Some(""), cdc, checksums: Checksums::Computed, ..Self::default() }.bronze_fields()
    }

    /// With a key, the records that could not be parsed are stored only encrypted: they may hold a private value.
    pub fn quarantine_rows(self, rejected: &[Rejected], key: Option<&Key>) -> Result<RecordBatch> {
        let texts = |text: &dyn Fn(&Rejected) -> Option<String>| {
            Arc::new(rejected.iter().map(text).collect::<StringArray>()) as ArrayRef
        };
        let in_clear = |row: &Rejected| match &row.record {
            Record::Fields(fields) => Some(fields.clone()),
            Record::Unparsed(bytes) => key.is_none().then(|| String::from_utf8_lossy(bytes).into_owned()),
        };
        let encrypted = |row: &Rejected| match (&row.record, key) {
            (Record::Unparsed(bytes), Some(key)) => key.encrypt(bytes).map(Some),
            _ => Ok(None),
        };
        let columns = [
            ("file", texts(&|_| Some(self.file.to_owned()))),
            (
                "line",
                Arc::new(
                    rejected.iter().map(|row| row.error.place.line.map(|line| line as i64)).collect::<Int64Array>(),
                ),
            ),
            ("column", texts(&|row| row.error.place.column.clone())),
            ("value", texts(&|row| row.value.clone())),
            ("reason", texts(&|row| Some(row.error.message.clone()))),
            ("record", texts(&in_clear)),
            ("encrypted_record", Arc::new(rejected.iter().map(encrypted).collect::<Result<BinaryArray>>()?)),
            ("batch", Arc::new(Int64Array::from_value(self.batch as i64, rejected.len()))),
            ("rejected_at", timestamps(self.loaded_at, rejected.len())),
        ];
        batch(rejected.len(), columns)
    }

    pub fn quarantine_fields() -> Result<Vec<FieldRef>> {
        fields(Self::default().quarantine_rows(&[], None))
    }
}
