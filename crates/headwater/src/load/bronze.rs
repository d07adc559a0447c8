//! The columns that Headwater adds in bronze, and those of the quarantine.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray},
    datatypes::FieldRef,
};
use chrono::{DateTime, Utc};
use headwater_lake::Key;
use headwater_rows::{
    batch,
    preprocess::{Record, Rejected},
};
use headwater_spec::Result;

pub const FILE_NAME: &str = "__sdp_file_name";

/// Where and when rows were loaded.
#[derive(Clone, Copy, Default)]
pub struct Provenance<'a> {
    pub file: &'a str,
    pub batch: u64,
    pub loaded_at: DateTime<Utc>,
}

fn fields(batch: Result<RecordBatch>) -> Result<Vec<FieldRef>> {
    Ok(batch?.schema().fields().to_vec())
}

impl Provenance<'_> {
    fn timestamps(self, rows: usize) -> ArrayRef {
        Arc::new(TimestampMicrosecondArray::from_value(self.loaded_at.timestamp_micros(), rows).with_timezone("UTC"))
    }

    /// Bronze's own columns, as one row.
    pub fn bronze_row(self) -> Result<RecordBatch> {
        let columns: [(_, ArrayRef); 3] = [
            (FILE_NAME, Arc::new(StringArray::from(vec![self.file]))),
            ("__sdp_ingest_timestamp", self.timestamps(1)),
            ("__sdp_ingest_unix_timestamp", Arc::new(Int64Array::from(vec![self.loaded_at.timestamp()]))),
        ];
        batch(1, columns)
    }

    pub fn bronze_fields() -> Result<Vec<FieldRef>> {
        fields(Self::default().bronze_row())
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
            ("rejected_at", self.timestamps(rejected.len())),
        ];
        batch(rejected.len(), columns)
    }

    pub fn quarantine_fields() -> Result<Vec<FieldRef>> {
        fields(Self::default().quarantine_rows(&[], None))
    }
}
