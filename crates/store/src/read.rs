//! Reading files that may be large.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use bytes::{Buf, Bytes};
use object_store::{GetOptions, ObjectStoreExt};

use crate::remote::{Object, Pending};

const PART_BYTES: u64 = 4 << 20;
const PARTS_AHEAD: usize = 4;

/// A file's bytes in order. If it is in a store and changes meanwhile, reading fails.
pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let Some(object) = Object::at(path)? else { return Ok(Box::new(File::open(path)?)) };
    let file = object.clone().head()?;
    Ok(Box::new(Download::new(object, file.size, file.e_tag)))
}

/// It asks for a part at a time, since one long request would outlast its timeout.
pub(crate) struct Download {
    object: Object,
    size: u64,
    tag: Option<String>,
    asked: u64,
    parts: VecDeque<Pending<Bytes>>,
    current: Bytes,
}

impl Download {
    pub fn new(object: Object, size: u64, tag: Option<String>) -> Self {
        Self { object, size, tag, asked: 0, parts: VecDeque::new(), current: Bytes::new() }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.parts.len() < PARTS_AHEAD && self.asked < self.size {
            let (own, end) = (self.object.clone(), self.size.min(self.asked + PART_BYTES));
            let range = Some((std::mem::replace(&mut self.asked, end)..end).into());
            let options = GetOptions { range, if_match: self.tag.clone(), ..GetOptions::default() };
            self.parts
                .push_back(Pending::start(async move { own.store.get_opts(&own.key, options).await?.bytes().await }));
        }
        if self.current.is_empty() {
            self.current = self.parts.pop_front().map(Pending::wait).transpose()?.unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}

/// A file that threads read at once, in any order.
#[derive(Clone)]
pub struct SharedFile {
    source: Source,
    length: u64,
    /// The parts that have been [fetched](Self::fetching), with their starts.
    fetched: Arc<[(u64, Bytes)]>,
}

#[derive(Clone)]
enum Source {
    Disk(Arc<File>),
    Store(Object),
}

impl SharedFile {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), source: Source::Disk(file.into()), fetched: [].into() })
    }

    /// `length` spares asking a store for it.
    pub fn open(path: &Path, length: Option<u64>) -> io::Result<Self> {
        let Some(object) = Object::at(path)? else { return File::open(path).and_then(Self::new) };
        let length = length.map_or_else(|| object.clone().head().map(|file| file.size), Ok)?;
        Ok(Self { source: Source::Store(object), length, fetched: [].into() })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Gets these parts from a store at once, so that reading within them takes no request.
    pub fn fetching(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> io::Result<Self> {
        let Source::Store(object) = &self.source else { return Ok(self.clone()) };
        let ranges: Vec<Range<u64>> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        let starts: Vec<u64> = ranges.iter().map(|range| range.start).collect();
        let parts = object.clone().request(async move |own| own.store.get_ranges(&own.key, &ranges).await)?;
        Ok(Self { fetched: starts.into_iter().zip(parts).collect(), ..self.clone() })
    }

    /// From `start` on: at least `least` bytes, and no more than `most`.
    pub fn bytes(&self, start: u64, least: usize, most: usize) -> io::Result<Bytes> {
        let left =
            self.length.checked_sub(start).filter(|left| *left >= least as u64).ok_or(io::ErrorKind::UnexpectedEof)?;
        let holds =
            |(first, part): &&(u64, Bytes)| *first <= start && start + least.max(1) as u64 <= first + part.len() as u64;
        if let Some((first, part)) = self.fetched.iter().find(holds) {
            let rest = part.slice((start - first) as usize..);
            return Ok(rest.slice(..most.min(rest.len())));
        }
        let range = start..start + left.min(most as u64);
        match &self.source {
            _ if range.is_empty() => Ok(Bytes::new()),
            Source::Store(object) => object.clone().request(async |own| own.store.get_range(&own.key, range).await),
            Source::Disk(file) => {
                let mut bytes = vec![0; (range.end - start) as usize];
                file.read_exact_at(&mut bytes, start).map(|()| bytes.into())
            }
        }
    }
}
