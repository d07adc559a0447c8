use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use headwater_spec::{Context, Result};
use indexmap::IndexMap;

use super::Chunk;
use crate::profile::Profiler;

/// Bronze's own columns.
const UNPROFILED: [&str; 2] = ["__sdp_file_name", "__checksum"];
const GROUP_ROWS: usize = 256 << 10;
const GROUP_BYTES: usize = 16 << 20;

/// A row group. A column that it lacks is all null.
pub struct Group {
    pub rows: usize,
    pub chunks: Vec<Chunk>,
}

/// Gathers batches for one row group. They need not all have the same columns.
#[derive(Default)]
pub struct GroupEncoder {
    rows: usize,
    bytes: usize,
    /// Each column's arrays, and how many rows they have together.
    columns: IndexMap<String, (Vec<ArrayRef>, usize), foldhash::fast::RandomState>,
}

impl GroupEncoder {
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (name, array) in crate::columns(batch).filter(|_| batch.num_rows() > 0) {
            if !self.columns.contains_key(name) {
                self.columns.insert(name.to_owned(), Default::default());
            }
            let (arrays, rows) = &mut self.columns[name];
            if arrays.first().is_some_and(|first| first.data_type() != array.data_type()) {
                return Err(format!("the column {name} changed its type")).context("encode Parquet");
            }
            arrays.extend((*rows < self.rows).then(|| new_null_array(array.data_type(), self.rows - *rows)));
            *rows = self.rows + array.len();
            self.bytes += array.get_buffer_memory_size();
            arrays.push(array);
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    /// The count of cells includes those of columns that few rows have, which are padded with nulls.
    pub fn is_full(&self) -> bool {
        self.rows >= GROUP_ROWS || self.bytes.max(self.rows * self.columns.len() * 4) >= GROUP_BYTES
    }

    /// Encodes the rows so far, if there are any, and starts afresh.
    pub fn finish(&mut self) -> Result<Option<Group>> {
        self.finish_profiling(None)
    }

    pub fn finish_profiling(&mut self, profiler: Option<&Profiler>) -> Result<Option<Group>> {
        let Self { rows, columns, .. } = std::mem::take(self);
        let chunks = columns.into_iter().map(|(name, (mut arrays, filled))| {
            let padding = (filled < rows).then(|| new_null_array(arrays[0].data_type(), rows - filled));
            arrays.extend(padding);
            Chunk::encode_profiling(&name, &arrays, profiler.filter(|_| !UNPROFILED.contains(&name.as_str())))
        });
        Ok(Some(Group { rows, chunks: chunks.collect::<Result<_>>()? }).filter(|_| rows > 0))
    }
}
