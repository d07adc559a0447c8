//! The rows of a snapshot that silver lacks, kept as they pass. The feed needs them later, and decoding
//! scattered rows from Parquet means decoding every page.

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::{concat_batches, take_record_batch},
};
use headwater_rows::{StoredHashes, parquet::HeldRows, preprocess::PreparedTable};

/// Where more than one row in this many has changed, decoding them wastes little.
const MIN_ROWS_PER_CHANGE: usize = 8;

/// Any row may be left out: it is then read from its file.
#[derive(Default)]
pub struct ChangedRows {
    rows: Vec<u32>,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl ChangedRows {
    pub fn pick(&mut self, piece: &PreparedTable, stored: &StoredHashes, first_row: usize) {
        let strangers = stored.strangers(&piece.fingerprints.hashes, piece.batch.num_rows() / MIN_ROWS_PER_CHANGE);
        if let Some(rows) = strangers.filter(|rows| !rows.is_empty()).map(UInt32Array::from)
            && let Ok(batch) = take_record_batch(&piece.batch, &rows)
        {
            let bytes = batch.get_array_memory_size();
            self.extend(Self { rows: rows.values().to_vec(), batches: vec![batch], bytes }, first_row, usize::MAX);
        }
    }

    pub fn extend(&mut self, more: Self, first_row: usize, most_bytes: usize) {
        let is_alike = self.batches.first().zip(more.batches.first()).is_none_or(|(a, b)| a.schema() == b.schema());
        if is_alike && self.bytes + more.bytes <= most_bytes {
            self.rows.extend(more.rows.iter().map(|row| row + first_row as u32));
            self.batches.extend(more.batches);
            self.bytes += more.bytes;
        }
    }

    pub fn finish(self) -> Option<HeldRows> {
        let values = concat_batches(self.batches.first()?.schema_ref(), &self.batches).ok()?;
        Some(HeldRows { rows: self.rows, values })
    }
}
