//! A batch's files as one sequence of chunks, checksummed and archived as they are read.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use headwater_connectors::files::SourceFile;
use headwater_formats::{Chunk, Input, Reader, file_type};
use headwater_lake::{
    archive::{self, Shelf, Tee},
    manifest::FileRecord,
};
use headwater_spec::{Context, Error, FileType, Result};
use parking_lot::Mutex;

use super::{
    Loader,
    pass::{Chunks, Pass, Receipt},
};

/// A file of a batch.
pub struct Delivered {
    /// Complete for a file that is being replayed; otherwise its checksum is still to be found.
    pub record: FileRecord,
    pub origin: Origin,
}

pub enum Origin {
    Source(Box<SourceFile>),
    Archive,
    /// One of bronze's files, standing in for a file that was not archived.
    Bronze(PathBuf),
}

impl Delivered {
    pub fn from_source(file: SourceFile, resume_at: u64) -> Self {
        let record = FileRecord {
            path: file.path.clone(),
            size: file.size(),
            stamp: file.entry.stamp.clone(),
            resume_at,
            ..FileRecord::default()
        };
        Self { record, origin: Origin::Source(file.into()) }
    }

    /// Its bytes through a tee, and the file itself if it holds just those bytes.
    pub fn open(&self, loader: &Loader, shelf: Option<&Shelf>, suffix: Option<&str>) -> Result<(Tee, Option<File>)> {
        let (bytes, file): (Box<dyn Read + Send>, _) = match (&self.origin, &self.record.archived) {
            (Origin::Source(file), _) => {
                let is_parquet = file_type(&file.path, &loader.entity.config.read) == Some(FileType::Parquet);
                (file.open()?, is_parquet.then(|| file.seekable()).transpose()?.flatten())
            }
            (Origin::Archive, Some(archived)) => archive::open(loader.lake, archived, loader.key.as_ref())?,
            (Origin::Archive, None) => {
                return Err(Error::system("the file was not archived").in_file(&self.record.path));
            }
            (Origin::Bronze(path), _) => {
                let failed = format!("open {}", path.display());
                match headwater_store::is_remote(path) {
                    true => (headwater_store::open(path).context(failed)?, None),
                    false => (Box::new(io::empty()), Some(File::open(path).context(failed)?)),
                }
            }
        };
        let copy = match (&self.origin, shelf) {
            (Origin::Source(file), Some(shelf)) => Some(shelf.copy(&with_suffix(&file.entry.name, suffix))?),
            _ => None,
        };
        Ok((Tee::new(bytes, &self.record.path, copy), file))
    }

    /// Reads the rest of the file, and completes its record. An archived file must match its checksum.
    pub fn finish(&self, tee: Tee, text_length: Option<u64>) -> Result<FileRecord> {
        let passed = tee.finish()?;
        match (&self.origin, &self.record.archived) {
            (Origin::Source(_), _) => Ok(FileRecord {
                size: passed.size,
                checksum: passed.checksum,
                text_length,
                archived: passed.archived,
                ..self.record.clone()
            }),
            (Origin::Archive, Some(archived))
                if passed.checksum
                    != *archived.erased.as_ref().map_or(&self.record.checksum, |erased| &erased.checksum) =>
            {
                Err(Error::system("the archived file does not match the checksum in its manifest")
                    .in_file(&archived.path)
                    .remedy("restore it from a backup; the tables are as they were"))
            }
            _ => Ok(self.record.clone()),
        }
    }

    pub fn resume_at(&self) -> u64 {
        let erased = self.record.archived.as_ref().and_then(|archived| archived.erased.as_ref());
        erased.map_or(self.record.resume_at, |erased| erased.resume_at)
    }

    pub fn check_unchanged(&self) -> Result<()> {
        if let Origin::Source(file) = &self.origin { file.check_unchanged() } else { Ok(()) }
    }
}

/// `name` with `_suffix` before its extensions.
pub fn with_suffix(name: &str, suffix: Option<&str>) -> String {
    let start = name.rfind('/').map_or(0, |slash| slash + 1);
    let (stem, extensions) = name.split_at(name[start..].find('.').map_or(name.len(), |dot| start + dot));
    suffix.map_or(name.to_owned(), |suffix| format!("{stem}_{}{extensions}", suffix.replace(['/', '\\'], "_")))
}

/// Lends a tee to a reader, which may stop before the end.
struct Lent<'a> {
    tee: Arc<Mutex<Option<Tee>>>,
    bytes_read: &'a AtomicU64,
}

impl Read for Lent<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.tee.lock().as_mut().map_or(Ok(0), |tee| tee.read(buffer))?;
        self.bytes_read.fetch_add(length as u64, Relaxed);
        Ok(length)
    }
}

pub struct FileChunks<'a> {
    pass: &'a Pass<'a>,
    shelf: Option<&'a Shelf<'a>>,
    chunk_bytes: usize,
    bytes_read: &'a AtomicU64,
    current: Option<(Reader<'a>, Arc<Mutex<Option<Tee>>>)>,
    /// The files that have been read to their end.
    records: Vec<FileRecord>,
}

impl<'a> FileChunks<'a> {
    pub fn new(pass: &'a Pass, shelf: Option<&'a Shelf>, chunk_bytes: usize, bytes_read: &'a AtomicU64) -> Self {
        Self { pass, shelf, chunk_bytes, bytes_read, current: None, records: Vec::new() }
    }
}

impl Chunks for FileChunks<'_> {
    fn finish(mut self: Box<Self>) -> Result<Receipt> {
        // A trial stops reading early, but the file that it stopped in is archived whole.
        if let Some(tee) = self.current.and_then(|(_, tee)| tee.lock().take()) {
            self.records.push(self.pass.request.files[self.records.len()].finish(tee, None)?);
        }
        Ok(Receipt { files: self.records, ..Receipt::default() })
    }

    fn next(&mut self) -> Result<Option<(usize, Chunk)>> {
        let Pass { loader, request, layout, .. } = *self.pass;
        while let Some(file) = request.files.get(self.records.len()) {
            let index = self.records.len();
            let (reader, tee) = match &mut self.current {
                Some(current) => current,
                unopened => {
                    let (tee, seekable) = file.open(loader, self.shelf, request.entity.config.suffix.as_deref())?;
                    let tee = Arc::new(Mutex::new(Some(tee)));
                    let input = Input {
                        name: file.record.path.clone(),
                        bytes: Box::new(Lent { tee: tee.clone(), bytes_read: self.bytes_read }),
                        size: file.record.size,
                        file: seekable,
                        resume_at: file.resume_at(),
                        chunk_bytes: self.chunk_bytes,
                    };
                    unopened.insert((Reader::open(input, index, layout)?, tee))
                }
            };
            if let Some(chunk) = reader.next_chunk(layout)? {
                return Ok(Some((index, chunk)));
            }
            let record = tee.lock().take().map(|tee| file.finish(tee, reader.text_length())).transpose()?;
            self.records.extend(record);
            self.current = None;
        }
        Ok(None)
    }
}
