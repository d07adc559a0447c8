//! One pass over a batch. Threads take turns to read a chunk, each works on its own, and the results
//! are put together in file order.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use headwater_formats::{Chunk, Layout};
use headwater_lake::{Attempt, archive::Shelf, manifest::FileRecord};
use headwater_rows::{preprocess::Preprocessor, threads};
use headwater_spec::{Error, Result};
use parking_lot::{Condvar, Mutex};

use super::{
    Loader, Request,
    bronze::Provenance,
    encoded::{EncodedBatch, EncodedChunk},
    files::Chunks,
};

const CHUNK_BYTES: std::ops::RangeInclusive<u64> = 4 << 20..=8 << 20;
/// A smaller batch is done before another thread would have started.
const PARALLEL_BYTES: u64 = 128 << 10;
/// A pass that turns stale this early is given up at once. Later, it reads on to learn all it can.
const EARLY_BYTES: u64 = 128 << 20;
const EARLY_RESTARTS: usize = 3;

pub struct Pass<'a> {
    pub loader: &'a Loader<'a>,
    pub request: &'a Request,
    pub layout: &'a Layout,
    pub preprocessor: &'a Preprocessor<'a>,
    pub batch: u64,
    /// How many passes went before this one.
    pub restarts: usize,
}

struct Assembly<'a, 'b> {
    batch: EncodedBatch<'a>,
    next: usize,
    waiting: BTreeMap<usize, Result<EncodedChunk<'b>>>,
    error: Option<Error>,
}

impl<'p> Pass<'p> {
    /// The result means nothing if the layout is stale afterwards.
    pub fn run<'a>(&self, attempt: &'a Attempt, shelf: Option<&Shelf>) -> Result<(EncodedBatch<'a>, Vec<FileRecord>)> {
        let (loader, files, layout) = (self.loader, &self.request.files[..], self.layout);
        let total: u64 = files.iter().map(|file| file.record.size).sum();
        let chunk_bytes = (total / (4 * threads() as u64)).clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
        let bytes_read = AtomicU64::new(0);
        let chunks = Chunks {
            loader,
            files,
            layout,
            shelf,
            chunk_bytes: chunk_bytes as usize,
            bytes_read: &bytes_read,
            current: None,
            records: Vec::new(),
        };
        let source = Mutex::new((chunks, 0));
        let batch = EncodedBatch::new(attempt, !loader.keeps_archive());
        let assembly = Mutex::new(Assembly { batch, next: 0, waiting: BTreeMap::new(), error: None });
        let (advanced, stopped) = (Condvar::new(), AtomicBool::new(false));

        let take = || {
            let (chunks, taken) = &mut *source.lock();
            let gives_up =
                layout.is_stale() && self.restarts < EARLY_RESTARTS && bytes_read.load(Relaxed) < EARLY_BYTES;
            let next = (!stopped.load(Relaxed) && !gives_up).then(|| chunks.next().transpose())??;
            stopped.fetch_or(next.is_err(), Relaxed);
            *taken += 1;
            Some((*taken - 1, next))
        };
        let work = || {
            while let Some((position, next)) = take() {
                let encoded = next.and_then(|(file, chunk)| self.encode(file, chunk));
                stopped.fetch_or(encoded.is_err(), Relaxed);
                let mut assembly = assembly.lock();
                assembly.waiting.insert(position, encoded);
                while let Some(encoded) = {
                    let next = assembly.next;
                    assembly.waiting.remove(&next)
                } {
                    assembly.next += 1;
                    if assembly.error.is_none() {
                        let add = |encoded| {
                            if layout.is_stale() {
                                Ok(())
                            } else {
                                assembly.batch.add(encoded, total.div_ceil(chunk_bytes) as usize)
                            }
                        };
                        assembly.error = encoded.and_then(add).err();
                        stopped.fetch_or(assembly.error.is_some(), Relaxed);
                    }
                }
                advanced.notify_all();
                // One slow chunk must not let the others pile up in memory.
                advanced.wait_while(&mut assembly, |assembly| assembly.waiting.len() > threads());
                loader.observer.progress(&loader.entity.name, bytes_read.load(Relaxed), total);
            }
        };
        std::thread::scope(|scope| {
            (1..if total < PARALLEL_BYTES { 1 } else { threads() }).for_each(|_| drop(scope.spawn(work)));
            work();
        });

        // A file that changed under the reader explains whatever else went wrong.
        files.iter().try_for_each(|file| file.check_unchanged())?;
        let Assembly { batch, error, .. } = assembly.into_inner();
        error.map_or(Ok((batch, source.into_inner().0.records)), Err)
    }

    fn encode(&self, file: usize, chunk: Chunk) -> Result<EncodedChunk<'p>> {
        let (request, loader) = (self.request, self.loader);
        let name = &request.files[file].record.path;
        let provenance = Provenance { file: name, batch: self.batch, loaded_at: request.loaded_at };
        let mut encoded = EncodedChunk::new(file, provenance, loader.key.as_ref().filter(|_| loader.encrypts()));
        let decode = std::panic::AssertUnwindSafe(|| {
            chunk.decode(self.layout, &mut |piece| {
                if self.layout.is_stale() { Ok(()) } else { encoded.add(self.preprocessor.prepare(piece)?) }
            })
        });
        // The other threads wait for this chunk, so even a library's panic on a damaged file must yield a result.
        std::panic::catch_unwind(decode).unwrap_or_else(|_| {
            Err(Error::data("the file could not be decoded").in_file(name).remedy("have it delivered again"))
        })?;
        encoded.finish()
    }
}
