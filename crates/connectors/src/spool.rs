//! What has been fetched waits in a temporary file that has no name, so that even a kill leaves nothing behind.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use headwater_spec::{Context, Result};

pub(crate) const SPOOL: &str = "write to the temporary folder";
const BLOCK_BYTES: usize = 1 << 20;

/// Any number of contents share it, and it goes with the last of them.
#[derive(Clone)]
pub struct Spool(Arc<(File, AtomicU64)>);

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new((tempfile::tempfile().context(SPOOL)?, 0.into()))))
    }

    pub fn writer(&self) -> Spooler {
        Spooler { spool: self.clone(), block: Vec::new(), extents: Vec::new() }
    }

    /// `what` completes "cannot …".
    pub fn copy(&self, mut from: impl Read, what: impl std::fmt::Display) -> Result<Content> {
        let mut writer = self.writer();
        while from.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut writer.block).context(&what)? > 0 {
            writer.flush().context(SPOOL)?;
        }
        writer.finish()
    }
}

pub struct Spooler {
    spool: Spool,
    block: Vec<u8>,
    extents: Vec<Range<u64>>,
}

impl Spooler {
    pub fn add(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).context(SPOOL)
    }

    pub fn finish(mut self) -> Result<Content> {
        self.flush().context(SPOOL)?;
        Ok(Content::Spooled(self.spool, self.extents))
    }
}

impl Write for Spooler {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() >= BLOCK_BYTES {
            self.flush()?;
        }
        self.block.write(&bytes[..bytes.len().min(BLOCK_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        headwater_store::check_interrupt().map_err(io::Error::other)?;
        let ((file, end), length) = (&*self.spool.0, self.block.len() as u64);
        let start = end.fetch_add(length, Relaxed);
        file.write_all_at(&self.block, start)?;
        self.extents.extend((length > 0).then_some(start..start + length));
        self.block.clear();
        Ok(())
    }
}

/// Bytes on this machine, which can be read any number of times.
#[derive(Clone)]
pub enum Content {
    Disk(PathBuf),
    Spooled(Spool, Vec<Range<u64>>),
}

impl Content {
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Disk(path) => Box::new(File::open(path)?),
            Self::Spooled(spool, extents) => Box::new(Extents(spool.clone(), extents.iter().rev().cloned().collect())),
        })
    }

    /// `None` for a file on disk.
    pub fn spooled_size(&self) -> Option<u64> {
        let Self::Spooled(_, extents) = self else { return None };
        Some(extents.iter().map(|extent| extent.end - extent.start).sum())
    }

    /// As a file of its own, unless it is small enough to be held in memory.
    pub fn seekable(&self) -> io::Result<Option<File>> {
        match self {
            Self::Disk(path) => File::open(path).map(Some),
            Self::Spooled(_, extents) if extents.len() < 16 => Ok(None),
            Self::Spooled(..) => {
                let mut file = tempfile::tempfile()?;
                io::copy(&mut io::BufReader::with_capacity(BLOCK_BYTES, self.open()?), &mut file)?;
                file.rewind().map(|()| Some(file))
            }
        }
    }
}

/// The last extent is read first.
struct Extents(Spool, Vec<Range<u64>>);

impl Read for Extents {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(extent) = self.1.last_mut() else { return Ok(0) };
        let length = buffer.len().min((extent.end - extent.start) as usize);
        self.0.0.0.read_exact_at(&mut buffer[..length], extent.start)?;
        extent.start += length as u64;
        self.1.pop_if(|extent| extent.is_empty());
        Ok(length)
    }
}
