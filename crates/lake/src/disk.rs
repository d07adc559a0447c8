//! Files that survive a power cut.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::mpsc,
    thread::JoinHandle,
};

use headwater_spec::{Context, Error, Result};
use serde::{Serialize, de::DeserializeOwned};

const ALIGNMENT: usize = 4096;
const BLOCK_BYTES: usize = 2 << 20;

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(Path::new(".").join(folder))?.sync_all()
}

/// Creates a folder and its parents, durably.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
        _ => sync_folder(parent),
    }
}

/// Makes `bytes` appear at `path` whole or not at all. Without `replace`, it fails if the file exists.
pub fn put(path: &Path, bytes: &[u8], replace: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let draft = folder.join(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
    let written = File::create_new(&draft).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
    let placed = written.and_then(|()| if replace { fs::rename(&draft, path) } else { fs::hard_link(&draft, path) });
    fs::remove_file(&draft).ok();
    placed.and_then(|()| sync_folder(folder))
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec_pretty(value).context("write JSON")
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    put(path, &to_json(value)?, true).context(format_args!("write {}", path.display()))
}

/// False if the file exists already.
pub fn create_json(path: &Path, value: &impl Serialize) -> Result<bool> {
    match put(path, &to_json(value)?, false) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true).context(format_args!("write {}", path.display())),
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = if_found(fs::read(path)).context(format_args!("read {}", path.display()))? else {
        return Ok(None);
    };
    serde_json::from_slice(&bytes).map_err(|cause| {
        Error::system(format!("the file is damaged: {cause}"))
            .in_file(path.display())
            .remedy("restore it from a backup")
    })
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// What a folder holds, sorted. A missing folder is empty.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = if_found(fs::read_dir(folder))
        .and_then(|entries| entries.into_iter().flatten().map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.context(format_args!("list {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

/// Removes a file or a folder with all it holds, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    if_found(removed).map(drop).context(format_args!("remove {}", path.display()))
}

/// Removes `folder` and its parents below `top`, as far as they are empty.
pub fn prune(folder: &Path, top: &Path) {
    folder
        .ancestors()
        .take_while(|folder| *folder != top && folder.starts_with(top))
        .all(|folder| fs::remove_dir(folder).is_ok());
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    let (source, target) = (from.parent().unwrap_or(from), to.parent().unwrap_or(to));
    let moved = create_folder(target).and_then(|()| fs::rename(from, to));
    moved
        .and_then(|()| sync_folder(target))
        .and_then(|()| sync_folder(source))
        .context(format_args!("move {}", from.display()))
}

/// Creates a folder if need be, and waits until no other process holds it.
pub fn lock_folder(folder: &Path) -> Result<File> {
    let file = create_folder(folder).and_then(|()| File::open(folder));
    file.and_then(|file| file.lock().map(|()| file)).context(format_args!("lock {}", folder.display()))
}

/// A hidden folder for files that are not yet in their place. Dropping it removes it.
pub struct Draft {
    path: PathBuf,
    _lock: File,
}

impl Draft {
    const PREFIX: &str = ".headwater-draft-";

    /// In `place` or the nearest folder above it, so that its files can be renamed there. The drafts of killed runs go.
    pub fn near(place: &Path) -> Result<Self> {
        let place = Path::new(".").join(place);
        let folder = place.ancestors().find(|folder| folder.is_dir()).unwrap_or(&place);
        let is_abandoned = |path: &PathBuf| {
            // One that has just been made may not be locked yet.
            let is_old = || {
                path.metadata()
                    .and_then(|draft| draft.modified())
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() >= 2))
            };
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(Self::PREFIX.as_bytes()))
                && is_old()
                && File::open(path).is_ok_and(|draft| draft.try_lock().is_ok())
        };
        list(folder).unwrap_or_default().into_iter().filter(is_abandoned).for_each(|path| _ = remove(&path));
        let path = folder.join(format!("{}{}", Self::PREFIX, uuid::Uuid::new_v4().simple()));
        fs::create_dir(&path).context(format_args!("write in {}", folder.display()))?;
        Ok(Self { _lock: lock_folder(&path)?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        remove(&self.path).ok();
    }
}

/// A new file that is written in the background while the caller computes.
///
/// All but its tail goes straight to the device. The file must be synced anyway, and copying it
/// through the page cache costs more processor time than parsing it did.
pub struct NewFile {
    path: PathBuf,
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

impl NewFile {
    pub fn create(path: &Path) -> Result<Self> {
        let file = create_folder(path.parent().unwrap_or(path)).and_then(|()| File::create_new(path));
        let file = file.context(format_args!("create {}", path.display()))?;
        Ok(Self { path: path.to_owned(), file, block: Block::new(), background: None })
    }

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

    /// Writes what is left, without waiting for it to be durable.
    pub fn close(&mut self) -> Result<()> {
        let drained = self.background.take().map_or(Ok(()), Background::finish);
        drained
            .and_then(|()| self.file.write_all(self.block.content()))
            .context(format_args!("write {}", self.path.display()))
    }

    /// Writes what is left and syncs the file. Its folder is the caller's to sync.
    pub fn sync(&mut self) -> Result<()> {
        self.close()?;
        self.file.sync_all().context(format_args!("write {}", self.path.display()))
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

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.content().len() == BLOCK_BYTES {
            self.send_block().context(format_args!("write {}", self.path.display())).map_err(io::Error::other)?;
        }
        let length = bytes.len().min(BLOCK_BYTES - self.block.content().len());
        self.block.bytes.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
