//! Writing files that may be large.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::mpsc,
    thread::JoinHandle,
};

use headwater_spec::{Context, Result};
use object_store::{MultipartUpload, ObjectStoreExt};

use crate::{
    check_interrupt, create_folder, faults,
    remote::{Object, Pending},
};

const ALIGNMENT: usize = 4096;
const BLOCK_BYTES: usize = 2 << 20;
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 3;
/// A file may have 10,000 parts, so after each such number they grow.
const PARTS_OF_ONE_SIZE: usize = 1000;

/// A new file that is written in the background while the caller computes.
pub struct NewFile {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    Disk(OnDisk),
    Store(Upload),
}

impl NewFile {
    pub fn create(path: &Path) -> Result<Self> {
        check_interrupt()?;
        let create = || {
            faults::before_write("create", path)?;
            if let Some(object) = Object::at(path)? {
                return Ok(Sink::Store(Upload::new(object)));
            }
            let file = create_folder(path.parent().unwrap_or(path)).and_then(|()| File::create_new(path))?;
            io::Result::Ok(Sink::Disk(OnDisk { file, block: Block::new(), background: None }))
        };
        Ok(Self { path: path.to_owned(), sink: create().context(format_args!("create {}", path.display()))? })
    }

    /// One in a store that need not be connected.
    pub(crate) fn of_object(object: Object) -> Self {
        Self { path: object.path_of(&object.key), sink: Sink::Store(Upload::new(object)) }
    }

    /// Writes what is left, without waiting for it to be durable.
    pub fn close(&mut self) -> Result<()> {
        let closed = faults::before_write("close", &self.path).and_then(|()| match &mut self.sink {
            Sink::Disk(file) => file.close(),
            Sink::Store(upload) => upload.close(),
        });
        closed.context(format_args!("write {}", self.path.display()))
    }

    /// Writes what is left and syncs the file. Its folder is the caller's to sync.
    pub fn sync(&mut self) -> Result<()> {
        self.close()?;
        let Sink::Disk(OnDisk { file, .. }) = &self.sink else { return Ok(()) };
        file.sync_all().context(format_args!("write {}", self.path.display()))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_interrupt().map_err(io::Error::other)?;
        let written = match &mut self.sink {
            Sink::Disk(file) => file.write(bytes),
            Sink::Store(upload) => upload.write(bytes),
        };
        written.context(format_args!("write {}", self.path.display())).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file of one part takes one request.
struct Upload {
    object: Object,
    part: Vec<u8>,
    sent: usize,
    sending: VecDeque<Pending<()>>,
    upload: Option<Box<dyn MultipartUpload>>,
}

impl Upload {
    fn new(object: Object) -> Self {
        Self { object, part: Vec::new(), sent: 0, sending: VecDeque::new(), upload: None }
    }

    fn part_bytes(&self) -> usize {
        PART_BYTES << (self.sent / PARTS_OF_ONE_SIZE)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == self.part_bytes() {
            self.send_part()?;
        }
        let length = bytes.len().min(self.part_bytes() - self.part.len());
        self.part.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn send_part(&mut self) -> io::Result<()> {
        let upload = match &mut self.upload {
            Some(upload) => upload,
            unstarted => {
                unstarted.insert(self.object.clone().request(async |own| own.store.put_multipart(&own.key).await)?)
            }
        };
        self.sending.push_back(Pending::start(upload.put_part(std::mem::take(&mut self.part).into())));
        self.sent += 1;
        self.sending.drain(..self.sending.len().saturating_sub(PARTS_AT_ONCE)).try_for_each(Pending::wait)
    }

    fn close(&mut self) -> io::Result<()> {
        if self.upload.is_none() {
            return self.object.clone().put(std::mem::take(&mut self.part).into(), true);
        }
        self.send_part()?;
        self.sending.drain(..).try_for_each(Pending::wait)?;
        self.upload
            .take()
            .map_or(Ok(()), |mut upload| Pending::start(async move { upload.complete().await }).wait().map(drop))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            Pending::start(async move { upload.abort().await }).wait().ok();
        }
    }
}

/// All but its tail goes straight to the device. The file must be synced anyway, and copying it
/// through the page cache costs more processor time than parsing it did.
struct OnDisk {
    file: File,
    block: Block,
    background: Option<Background>,
}

struct Background {
    full: mpsc::SyncSender<Block>,
    empty: mpsc::Receiver<Block>,
    thread: JoinHandle<io::Result<()>>,
}

/// A buffer whose content starts at an aligned address, as direct I/O requires.
struct Block {
    bytes: Vec<u8>,
    start: usize,
}

impl Block {
    fn new() -> Self {
        let mut bytes = Vec::<u8>::with_capacity(BLOCK_BYTES + ALIGNMENT);
        let start = bytes.as_ptr().align_offset(ALIGNMENT);
        bytes.resize(start, 0);
        Self { bytes, start }
    }

    fn content(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

/// Where direct I/O is not to be had, writes stay buffered.
fn set_direct(file: &File, direct: bool) {
    #[cfg(target_os = "linux")]
    rustix::fs::fcntl_setfl(file, if direct { rustix::fs::OFlags::DIRECT } else { rustix::fs::OFlags::empty() }).ok();
}

impl OnDisk {
    fn send_block(&mut self) -> io::Result<()> {
        let background = match self.background.take() {
            Some(background) => background,
            None => Background::start(self.file.try_clone()?),
        };
        let spare = background.empty.try_recv().unwrap_or_else(|_| Block::new());
        if background.full.send(std::mem::replace(&mut self.block, spare)).is_err() {
            return background.finish();
        }
        self.background = Some(background);
        Ok(())
    }

    fn close(&mut self) -> io::Result<()> {
        self.background.take().map_or(Ok(()), Background::finish)?;
        self.file.write_all(self.block.content())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.content().len() == BLOCK_BYTES {
            self.send_block()?;
        }
        let length = bytes.len().min(BLOCK_BYTES - self.block.content().len());
        self.block.bytes.extend_from_slice(&bytes[..length]);
        Ok(length)
    }
}

impl Background {
    fn start(mut file: File) -> Self {
        let (full, to_write) = mpsc::sync_channel::<Block>(8);
        let (written, empty) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            set_direct(&file, true);
            for mut block in to_write {
                let done = match file.write(block.content()) {
                    Err(cause) if matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::Interrupted) => 0,
                    other => other?,
                };
                if done < BLOCK_BYTES {
                    set_direct(&file, false);
                    file.write_all(&block.content()[done..])?;
                }
                block.bytes.truncate(block.start);
                written.send(block).ok();
            }
            set_direct(&file, false);
            Ok(())
        });
        Self { full, empty, thread }
    }

    fn finish(self) -> io::Result<()> {
        drop(self.full);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{create_json, list, read_json};

    #[test]
    fn a_new_file_holds_its_bytes_whatever_their_length() {
        let folder = tempfile::tempdir().unwrap();
        for length in [0, 5, BLOCK_BYTES, BLOCK_BYTES + 1, 3 * BLOCK_BYTES + 4097] {
            let path = folder.path().join(format!("new/{length}"));
            let bytes: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let mut file = NewFile::create(&path).unwrap();
            bytes.chunks(700_001).for_each(|part| file.write_all(part).unwrap());
            file.sync().unwrap();
            assert!(fs::read(&path).unwrap() == bytes, "{length} bytes");
        }
    }

    #[test]
    fn only_the_first_of_two_creates_wins() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("commit.json");
        assert_eq!((create_json(&path, &1).unwrap(), create_json(&path, &2).unwrap()), (true, false));
        assert_eq!((read_json(&path).unwrap(), list(folder.path()).unwrap().len()), (Some(1), 1));
    }
}
