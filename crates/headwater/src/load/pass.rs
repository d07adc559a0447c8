//! One pass over a batch. Threads take turns to read a chunk, each works on its own, and the results
//! are put together in file order.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use headwater_formats::{Chunk, Layout, is_packed};
use headwater_lake::{
    Attempt, Ledger, Zone,
    manifest::{Extent, Extract, FileRecord},
};
use headwater_rows::{
    StoredHashes,
    preprocess::{Preprocessor, truncate},
    threads,
};
use headwater_spec::{Error, Result, Watermark};
use parking_lot::{Condvar, Mutex};

use super::{
    Loader, Request,
    database::DatabaseChunks,
    encoded::{EncodedBatch, EncodedChunk},
    files::FileChunks,
    quality::Profilers,
};

const CHUNK_BYTES: std::ops::RangeInclusive<u64> = 4 << 20..=8 << 20;
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// A smaller batch is done before another thread would have started.
const PARALLEL_BYTES: u64 = 128 << 10;
/// A pass that turns stale this early is given up at once. Later, it reads on to learn all it can.
const EARLY_BYTES: u64 = 128 << 20;
const EARLY_RESTARTS: usize = 3;

/// A batch as it is read: files, or a database's rows.
pub trait Chunks: Send {
    /// The next chunk, and the position of its file.
    fn next(&mut self) -> Result<Option<(usize, Chunk)>>;

    fn finish(self: Box<Self>) -> Result<Receipt>;
}

/// What was read, apart from the rows.
#[derive(Default)]
pub struct Receipt {
    pub files: Vec<FileRecord>,
    pub extract: Option<Extract>,
    pub watermark: Option<Watermark>,
    pub notices: Vec<Error>,
}

pub struct Pass<'a> {
    pub loader: &'a Loader<'a>,
    pub request: &'a Request,
    pub layout: &'a Layout,
    pub preprocessor: &'a Preprocessor<'a>,
    pub ledger: &'a Ledger,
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
    pub fn run<'a>(&self, attempt: &'a Attempt) -> Result<(EncodedBatch<'a>, Receipt)> {
        let (loader, request, layout) = (self.loader, self.request, self.layout);
        let files = &request.files;
        let total: u64 = files.iter().map(|file| file.record.size).sum();
        let chunk_bytes = (total / (4 * threads() as u64)).clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
        let bytes_read = AtomicU64::new(0);
        let shelf = loader.shelf(attempt, request.slot, loader.encrypts()).filter(|_| !loader.exports_processed_rows());
        let chunks: Box<dyn Chunks> = match request.reads_database() {
            true => Box::new(DatabaseChunks::start(self, shelf.as_ref(), &bytes_read)?),
            false => Box::new(FileChunks::new(self, shelf.as_ref(), chunk_bytes as usize, &bytes_read)),
        };
        let source = Mutex::new((chunks, 0));
        // One thread takes a trial's rows, so that they are the first ones.
        let rows_left = if let Extent::Trial(rows) = request.extent { Some(AtomicUsize::new(rows)) } else { None };
        let is_small = !request.reads_database() && total < PARALLEL_BYTES;
        let workers = if is_small || rows_left.is_some() { 1 } else { threads() };
        let keeps_files_apart = !loader.keeps_archive() || request.extent == Extent::Delta;
        let profilers = (loader.entity.settings.profile != Some(false)).then(Arc::<Profilers>::default);
        let batch = EncodedBatch::new(
            attempt,
            if request.makes_delta() { Zone::Landing } else { Zone::Bronze },
            keeps_files_apart,
            profilers.clone(),
        );
        // Small files share a row group, since one for each would make a slow table.
        let small_size = |file: usize| {
            files
                .get(file)
                .map(|file| file.record.size)
                .filter(|size| *size < SMALL_FILE_BYTES && !keeps_files_apart && rows_left.is_none())
        };
        let next_run = |chunks: &mut Box<dyn Chunks>| {
            let (mut run, mut bytes) = (Vec::new(), 0);
            while let Some((file, chunk)) = headwater_store::check_interrupt().and_then(|()| chunks.next())? {
                run.push((file, chunk));
                bytes += small_size(file).map_or(chunk_bytes, |size| {
                    size.max(4 << 10) * if is_packed(request.name_of(file)) { 8 } else { 1 }
                });
                if bytes >= chunk_bytes || small_size(file + 1).is_none() {
                    break;
                }
            }
            Ok((!run.is_empty()).then_some(run))
        };
        let assembly = Mutex::new(Assembly { batch, next: 0, waiting: BTreeMap::new(), error: None });
        let (advanced, stopped) = (Condvar::new(), AtomicBool::new(false));

        let stored = OnceLock::new();

        let take = || {
            let (chunks, taken) = &mut *source.lock();
            let gives_up =
                layout.is_stale() && self.restarts < EARLY_RESTARTS && bytes_read.load(Relaxed) < EARLY_BYTES;
            let next: Result<_> = (!stopped.load(Relaxed) && !gives_up).then(|| next_run(chunks).transpose())??;
            stopped.fetch_or(next.is_err(), Relaxed);
            *taken += 1;
            Some((*taken - 1, next))
        };
        let work = || {
            while let Some((position, next)) = take() {
                let encoded =
                    next.and_then(|run| self.encode(run, rows_left.as_ref(), stored.get(), profilers.clone()));
                stopped.fetch_or(
                    encoded.is_err() || rows_left.as_ref().is_some_and(|rows| rows.load(Relaxed) == 0),
                    Relaxed,
                );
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
            (1..workers).for_each(|_| drop(scope.spawn(work)));
            if let Some(hashes) = (request.is_whole() && !is_small).then(|| loader.home.stored_hashes()).flatten() {
                stored.get_or_init(|| hashes);
            }
            work();
        });

        // A file that changed under the reader explains whatever else went wrong.
        files.iter().try_for_each(|file| file.check_unchanged())?;
        let Assembly { batch, error, .. } = assembly.into_inner();
        error.map_or(Ok(()), Err)?;
        Ok((batch, if layout.is_stale() { Receipt::default() } else { source.into_inner().0.finish()? }))
    }

    fn encode(
        &self,
        run: Vec<(usize, Chunk)>,
        rows_left: Option<&AtomicUsize>,
        stored: Option<&StoredHashes>,
        profilers: Option<Arc<Profilers>>,
    ) -> Result<EncodedChunk<'p>> {
        let (request, loader) = (self.request, self.loader);
        let mut encoded =
            EncodedChunk::new(run.len() > 1, loader.key.as_ref().filter(|_| loader.encrypts()), profilers);
        for (file, chunk) in run {
            encoded.start_file(file, loader.provenance(request, file, self.ledger));
            self.decode(chunk, request.name_of(file), &mut encoded, rows_left, stored)?;
        }
        encoded.finish()
    }

    fn decode(
        &self,
        chunk: Chunk,
        name: &str,
        encoded: &mut EncodedChunk,
        rows_left: Option<&AtomicUsize>,
        stored: Option<&StoredHashes>,
    ) -> Result<()> {
        let mut add = |mut piece| {
            if let Some(rows_left) = rows_left {
                rows_left.fetch_sub(truncate(&mut piece, rows_left.load(Relaxed))?, Relaxed);
            }
            if self.layout.is_stale() { Ok(()) } else { encoded.add(self.preprocessor.prepare(piece)?, stored) }
        };
        let decode = std::panic::AssertUnwindSafe(|| chunk.decode(self.layout, &mut add));
        // The other threads wait for this chunk, so even a library's panic on a damaged file must yield a result.
        std::panic::catch_unwind(decode).unwrap_or_else(|_| {
            Err(Error::data("the file could not be decoded").in_file(name).remedy("have it delivered again"))
        })
    }
}
