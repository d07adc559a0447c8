//! The raw archive: each file as it was delivered.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use age::stream::StreamWriter;
use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use headwater_formats::packing_of;
use headwater_spec::{Compression, Context, Error, Result, pipeline::Codec};
use headwater_store::{self as store, NewFile};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Attempt, Home, Key, Lake, Zone,
    manifest::{Archived, Batch, Erased, FileRecord, Packing},
};

/// A step that fits the processor's cache is hashed and copied before it leaves it.
const STEP_BYTES: usize = 256 << 10;

/// Source, entity, year, month, day and attempt.
const ATTEMPT_DEPTH: usize = 6;

/// Where and how one batch's files are archived.
pub struct Shelf<'a> {
    attempt: &'a Attempt<'a>,
    /// Relative to the raw zone.
    day: PathBuf,
    slot: DateTime<Utc>,
    compression: Compression,
    key: Option<&'a Key>,
}

impl<'a> Shelf<'a> {
    /// With a key, the copies are encrypted.
    pub fn new(
        attempt: &'a Attempt,
        source: &str,
        slot: DateTime<Tz>,
        compression: Compression,
        key: Option<&'a Key>,
    ) -> Self {
        let day = Path::new(source).join(&attempt.home.entity).join(slot.format("%Y/%m/%d").to_string());
        Self { attempt, day, slot: slot.to_utc(), compression, key }
    }

    fn day_folder(&self) -> PathBuf {
        self.attempt.home.lake.zone(Zone::Raw).join(&self.day)
    }

    /// Starts the copy of a file. `name` is its path below the source's folder.
    pub fn copy(&self, name: &str) -> Result<Copy> {
        self.attempt.claim(&self.day_folder())?;
        let (packing, extension) = match self.compression {
            Compression::None => (None, ""),
            Compression::Gzip(_) => (Some(Packing::Gzip), ".gz"),
            Compression::Zstd => (Some(Packing::Zstd), ".zst"),
        };
        let archived = Archived {
            path: format!("{}/{}/{name}{extension}", self.day.display(), self.attempt.id),
            packing,
            erased: None,
        };
        let copy = Copy::create(&self.attempt.home.lake, archived, self.compression, self.key)?;
        Ok(Copy { unsynced: Some(self.attempt.unsynced.clone()), ..copy })
    }

    /// Writes the manifest beside the copies, so that the archive explains itself without the rest of the lake.
    pub fn finish<'f>(&self, files: impl Iterator<Item = &'f FileRecord>, batch: Option<&Batch>) -> Result<()> {
        let manifest = json!({
            "entity": self.attempt.home.entity,
            "status": if batch.is_some() { "accepted" } else { "rejected" },
            "batch": batch.map(|batch| batch.number),
            "extent": batch.map(|batch| batch.extent),
            "slot": self.slot,
            "files": files.map(described).collect::<Vec<_>>(),
        });
        let mut out = self.attempt.create(&self.day_folder(), &format!("{}.manifest.json", self.attempt.id))?;
        serde_json::to_writer_pretty(&mut out, &manifest).context("write a manifest")?;
        out.sync()
    }
}

fn described(file: &FileRecord) -> serde_json::Value {
    json!({"path": file.path, "size": file.size, "blake3": file.checksum, "archived": file.archived})
}

/// Brings the manifest beside a batch's copies up to date, after rows have been erased from them.
pub fn update_manifest(home: &Home, batch: &Batch) -> Result<()> {
    let Some(copy) = batch.all_files().filter_map(|file| file.archived.as_ref()).find(|copy| copy.erased.is_some())
    else {
        return Ok(());
    };
    let attempt: PathBuf = Path::new(&copy.path).components().take(ATTEMPT_DEPTH).collect();
    let path = home.lake.zone(Zone::Raw).join(attempt).with_added_extension("manifest.json");
    let Some(mut manifest) = store::read_json::<serde_json::Value>(&path)? else { return Ok(()) };
    manifest["files"] = batch.all_files().map(described).collect();
    store::write(&path, format!("{manifest:#}"))
}

/// Where a copy lies if it is in clear, and if it is encrypted.
pub fn paths(lake: &Lake, archived: &Archived) -> [PathBuf; 2] {
    let clear = lake.zone(Zone::Raw).join(&archived.path);
    [clear.clone(), encrypted(&clear)]
}

/// Writes a changed copy beside a file's own, stored in the same way. `change` sees the unpacked bytes, and gives the
/// offset in them from which the file was loaded.
pub fn rewrite(
    lake: &Lake,
    file: &FileRecord,
    key: Option<&Key>,
    change: impl FnOnce(&mut dyn Read, &mut (dyn Write + Send)) -> Result<u64>,
) -> Result<Archived> {
    const REWRITE: &str = "write a changed copy";
    let old = file.archived.as_ref().ok_or("the file was not archived").context(REWRITE)?;
    let (folder, name) = old.path.rsplit_once('/').unwrap_or_default();
    let name = name.split_once('-').filter(|_| old.erased.is_some()).map_or(name, |(_, name)| name);
    // Named after the old copy, so that it takes the place of whatever an erasure that was killed has left.
    let path = format!("{folder}/{}-{name}", &blake3::hash(old.path.as_bytes()).to_hex()[..8]);
    let compression = old.packing.map_or(Compression::None, |packing| {
        if packing == Packing::Gzip { Compression::Gzip(6) } else { Compression::Zstd }
    });
    let (new, key) = (Archived { path, ..old.clone() }, if is_encrypted(lake, old)? { key } else { None });
    paths(lake, &new).iter().try_for_each(|path| store::remove(path))?;
    let (mut input, mut output) =
        (open(lake, old, key)?.0, Recorder::new(&file.path, Some(Copy::create(lake, new.clone(), compression, key)?)));
    let resume_at = match packing_of(&file.path) {
        None => change(&mut input, &mut output)?,
        Some(Codec::Gzip) => {
            let mut packed = flate2::write::GzEncoder::new(&mut output, flate2::Compression::default());
            let offset = change(&mut flate2::read::MultiGzDecoder::new(input), &mut packed)?;
            packed.finish().map(|_| offset).context(REWRITE)?
        }
        Some(_) => {
            let mut packed = zstd::Encoder::new(&mut output, 0).context(REWRITE)?;
            let offset = change(&mut zstd::Decoder::new(input).context(REWRITE)?, &mut packed)?;
            packed.finish().map(|_| offset).context(REWRITE)?
        }
    };
    Ok(Archived { erased: Some(Erased { checksum: output.finish()?.checksum, resume_at }), ..new })
}

fn encrypted(path: &Path) -> PathBuf {
    path.with_added_extension("age")
}

/// A writer that must be told when it has everything.
trait Sink: Write + Send {
    fn finish(self: Box<Self>) -> Result<NewFile>;
}

impl Sink for NewFile {
    fn finish(self: Box<Self>) -> Result<NewFile> {
        Ok(*self)
    }
}

impl Sink for StreamWriter<NewFile> {
    fn finish(self: Box<Self>) -> Result<NewFile> {
        (*self).finish().context("encrypt")
    }
}

impl Sink for flate2::write::GzEncoder<Box<dyn Sink>> {
    fn finish(self: Box<Self>) -> Result<NewFile> {
        (*self).finish().context("compress")?.finish()
    }
}

impl Sink for zstd::Encoder<'static, Box<dyn Sink>> {
    fn finish(self: Box<Self>) -> Result<NewFile> {
        (*self).finish().context("compress")?.finish()
    }
}

/// An archive copy that is being written.
pub struct Copy {
    sink: Box<dyn Sink>,
    path: PathBuf,
    archived: Archived,
    /// Its attempt's list of files to sync before the commit, if it has one.
    unsynced: Option<Arc<Mutex<Vec<PathBuf>>>>,
}

impl Copy {
    fn create(lake: &Lake, archived: Archived, compression: Compression, key: Option<&Key>) -> Result<Self> {
        let [clear, sealed] = paths(lake, &archived);
        let path = if key.is_some() { sealed } else { clear };
        let file = NewFile::create(&path)?;
        let sink: Box<dyn Sink> = match key {
            Some(key) => Box::new(key.encrypting(file)?),
            None => Box::new(file),
        };
        let sink: Box<dyn Sink> = match compression {
            Compression::None => sink,
            Compression::Gzip(level) => Box::new(flate2::write::GzEncoder::new(sink, flate2::Compression::new(level))),
            Compression::Zstd => Box::new(zstd::Encoder::new(sink, 1).context("compress")?),
        };
        Ok(Self { sink, path, archived, unsynced: None })
    }
}

/// Checksums the bytes that are written to it, and archives them if it has a copy to write.
pub struct Recorder {
    name: String,
    hasher: blake3::Hasher,
    copy: Option<Copy>,
}

impl Recorder {
    pub fn new(name: &str, copy: Option<Copy>) -> Self {
        Self { name: name.to_owned(), hasher: blake3::Hasher::new(), copy }
    }

    pub fn size(&self) -> u64 {
        self.hasher.count()
    }

    pub fn record(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.copy
            .as_mut()
            .map_or(Ok(()), |copy| copy.sink.write_all(bytes))
            .context(format_args!("archive {}", self.name))
    }

    /// Ends the copy.
    pub fn finish(self) -> Result<FileRecord> {
        let mut record = FileRecord {
            size: self.size(),
            checksum: self.hasher.finalize().to_string(),
            path: self.name,
            ..FileRecord::default()
        };
        if let Some(Copy { sink, path, archived, unsynced }) = self.copy {
            sink.finish()?.close()?;
            match unsynced {
                Some(later) => later.lock().push(path),
                None => {
                    store::sync_files(std::slice::from_ref(&path)).context(format_args!("sync {}", path.display()))?
                }
            }
            record.archived = Some(archived);
        }
        Ok(record)
    }
}

impl Write for Recorder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.record(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Passes a file's bytes on while it records them, so what is archived is what was parsed.
pub struct Tee {
    source: Box<dyn Read + Send>,
    recorder: Recorder,
}

impl Tee {
    pub fn new(source: Box<dyn Read + Send>, name: &str, copy: Option<Copy>) -> Self {
        Self { source, recorder: Recorder::new(name, copy) }
    }

    /// Reads whatever is left, and ends the copy.
    pub fn finish(mut self) -> Result<FileRecord> {
        let mut buffer = vec![0; STEP_BYTES];
        while self.pass(&mut buffer)? > 0 {}
        self.recorder.finish()
    }

    fn pass(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let step = buffer.len().min(STEP_BYTES);
        let length = self.source.read(&mut buffer[..step]).context(format_args!("read {}", self.recorder.name))?;
        self.recorder.record(&buffer[..length]).map(|()| length)
    }
}

impl Read for Tee {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pass(buffer).map_err(io::Error::other)
    }
}

/// Whether the copy is stored encrypted.
pub fn is_encrypted(lake: &Lake, archived: &Archived) -> Result<bool> {
    store::has_file(&encrypted(&lake.zone(Zone::Raw).join(&archived.path)))
}

/// The bytes as they were delivered, and the file itself if it is stored just so.
pub fn open(lake: &Lake, archived: &Archived, key: Option<&Key>) -> Result<(Box<dyn Read + Send>, Option<File>)> {
    let clear = lake.zone(Zone::Raw).join(&archived.path);
    let key = if is_encrypted(lake, archived)? { key } else { None };
    let path = if key.is_some() { encrypted(&clear) } else { clear };
    let located = |error: Error| error.in_file(path.display()).remedy("restore the file from a backup");
    let open = || store::open(&path).context("open the archived file").map_err(located);
    let stored: Box<dyn Read + Send> = match key {
        Some(key) => Box::new(key.decrypting(open()?).map_err(located)?),
        None => open()?,
    };
    Ok(match archived.packing {
        Some(Packing::Gzip) => (Box::new(flate2::read::GzDecoder::new(stored)), None),
        Some(Packing::Zstd) => (Box::new(zstd::Decoder::new(stored).context("unpack")?), None),
        None => (stored, (key.is_none() && !store::is_remote(&path)).then(|| File::open(&path).ok()).flatten()),
    })
}

/// Replaces a copy in clear with an encrypted one. It can be repeated after a crash.
pub fn seal(lake: &Lake, archived: &Archived, key: &Key) -> Result<()> {
    let clear = lake.zone(Zone::Raw).join(&archived.path);
    if store::has_file(&clear)? && !is_encrypted(lake, archived)? {
        // In a store, a file appears only when it is whole.
        let draft = if store::is_remote(&clear) { encrypted(&clear) } else { clear.with_added_extension("sealing") };
        store::remove(&draft)?;
        let mut sink = Box::new(key.encrypting(NewFile::create(&draft)?)?);
        store::open(&clear)
            .and_then(|mut file| io::copy(&mut file, &mut sink))
            .context(format_args!("encrypt {}", clear.display()))?;
        Sink::finish(sink)?.sync()?;
        if draft != encrypted(&clear) {
            store::rename(&draft, &encrypted(&clear))?;
        }
    }
    store::remove(&clear)
}
