//! Rows dealt out by key, so that each part can be worked on by itself. What does not fit in memory waits on disk.

use std::{
    fs::File,
    io::Cursor,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use arrow::{
    array::{AsArray, RecordBatch, UInt32Array},
    compute::take_record_batch,
    datatypes::Decimal128Type,
    error::ArrowError,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use headwater_spec::{Context, Result};
use parking_lot::Mutex;

const SPILL: &str = "keep rows in the temporary folder";

enum Piece {
    Held(RecordBatch),
    Spilled { file: usize, offset: u64, bytes: usize },
}

pub struct Partitions {
    /// Each piece has the number of the input that it came from.
    pieces: Vec<Mutex<Vec<(usize, Piece)>>>,
    memory_bytes: usize,
    held_bytes: AtomicUsize,
    /// Each with its length. Writers to one file would wait for each other.
    files: Vec<Mutex<(File, u64)>>,
}

/// The keys, which are a batch's last column.
pub fn keys_of(batch: &RecordBatch) -> &[i128] {
    batch.column(batch.num_columns() - 1).as_primitive::<Decimal128Type>().values()
}

impl Partitions {
    pub fn new(count: usize, memory_bytes: usize) -> Result<Self> {
        let files = (0..crate::threads()).map(|_| Ok(Mutex::new((tempfile::tempfile().context(SPILL)?, 0))));
        let pieces = (0..count).map(|_| Mutex::default()).collect();
        Ok(Self { pieces, memory_bytes, held_bytes: 0.into(), files: files.collect::<Result<_>>()? })
    }

    pub fn count(&self) -> usize {
        self.pieces.len()
    }

    pub fn add(&self, input: usize, batch: &RecordBatch) -> Result<()> {
        let mut rows: Vec<Vec<u32>> =
            (0..self.count()).map(|_| Vec::with_capacity(batch.num_rows() / self.count() * 9 / 8)).collect();
        for (row, key) in (0..).zip(keys_of(batch)) {
            rows[((u64::from((*key >> 96) as u32) * self.count() as u64) >> 32) as usize].push(row);
        }
        for (pieces, rows) in self.pieces.iter().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
            let part = take_record_batch(batch, &UInt32Array::from(rows)).context("deal out rows")?;
            let fits = self.held_bytes.fetch_add(part.get_array_memory_size(), Relaxed) < self.memory_bytes;
            let piece = if fits { Piece::Held(part) } else { self.spill(&part).context(SPILL)? };
            pieces.lock().push((input, piece));
        }
        Ok(())
    }

    fn spill(&self, batch: &RecordBatch) -> Result<Piece, ArrowError> {
        let room = Vec::with_capacity(batch.get_array_memory_size() + 4096);
        let mut writer = StreamWriter::try_new(room, batch.schema_ref())?;
        writer.write(batch)?;
        let bytes = writer.into_inner()?;
        let free = self.files.iter().enumerate().find_map(|(file, own)| Some((file, own.try_lock()?)));
        let (file, mut own) = free.unwrap_or_else(|| (0, self.files[0].lock()));
        let offset = own.1;
        own.0.write_all_at(&bytes, offset)?;
        own.1 += bytes.len() as u64;
        Ok(Piece::Spilled { file, offset, bytes: bytes.len() })
    }

    fn load(&self, piece: Piece) -> Result<Vec<RecordBatch>, ArrowError> {
        match piece {
            Piece::Held(batch) => Ok(vec![batch]),
            Piece::Spilled { file, offset, bytes } => {
                let mut bytes = vec![0; bytes];
                self.files[file].lock().0.read_exact_at(&mut bytes, offset)?;
                StreamReader::try_new(Cursor::new(bytes), None)?.collect()
            }
        }
    }

    /// A partition's batches, for each of the `inputs`. They can be taken once.
    pub fn take(&self, partition: usize, inputs: usize) -> Result<Vec<Vec<RecordBatch>>> {
        let mut batches = vec![Vec::new(); inputs];
        for (input, piece) in std::mem::take(&mut *self.pieces[partition].lock()) {
            batches[input].extend(self.load(piece).context(SPILL)?);
        }
        Ok(batches)
    }
}
