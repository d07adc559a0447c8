//! Durable files, on disk or in an object store.
//!
//! A place is a path. One that starts with the URL of a store that has been [connected](connect) lies in that store,
//! where a folder is all that shares its prefix.

mod bucket;
mod cloud;
mod connection;
mod disk;
mod faults;
mod lock;
mod overlay;
mod read;
mod remote;
mod synced;
mod write;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub use bucket::Bucket;
use bytes::Bytes;
use chrono::{DateTime, Utc};
pub use cloud::{connect, is_connected};
pub use disk::{Draft, create_folder, lock_folder, prune, sync_files, sync_folder};
pub use faults::{check_interrupt, failure_point, interrupt};
use headwater_spec::{Context, Error, Result};
pub use lock::{Lock, check_lock, lock};
pub use overlay::Scratch;
pub use read::{SharedFile, open};
pub use remote::{block_on, is_remote};
use serde::{Serialize, de::DeserializeOwned};
pub use synced::object_store;
pub use write::NewFile;

use crate::{disk::if_found, remote::Object};

#[derive(Clone, Debug)]
pub struct Listed {
    pub path: PathBuf,
    pub size: u64,
    pub modified: DateTime<Utc>,
    /// In an object store, it changes whenever the file does.
    pub tag: Option<String>,
}

/// Makes `bytes` appear at `path` whole or not at all. Without `replace`, it fails if the file exists.
fn put(path: &Path, bytes: Bytes, replace: bool) -> io::Result<()> {
    faults::before_write("put", path)?;
    Object::at(path)?.map_or_else(|| disk::put(path, &bytes, replace), |object| object.put(bytes.clone(), replace))
}

fn to_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).context("write JSON")
}

pub fn write(path: &Path, bytes: impl Into<Bytes>) -> Result<()> {
    put(path, bytes.into(), true).context(format_args!("write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, to_json(value)?)
}

/// As [`write_json`], for what may be lost in a power cut.
pub fn note_json(path: &Path, value: &impl Serialize) -> Result<()> {
    if is_remote(path) {
        return write_json(path, value);
    }
    let bytes = to_json(value)?;
    faults::before_write("note", path)
        .and_then(|()| disk::note(path, &bytes))
        .context(format_args!("write {}", path.display()))
}

/// False if the file exists already.
pub fn create_json(path: &Path, value: &impl Serialize) -> Result<bool> {
    match put(path, to_json(value)?, false) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true).context(format_args!("write {}", path.display())),
    }
}

pub fn read(path: &Path) -> Result<Option<Bytes>> {
    let read = Object::at(path).and_then(|object| object.map_or_else(|| fs::read(path).map(Bytes::from), Object::get));
    if_found(read).context(format_args!("read {}", path.display()))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read(path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose().map_err(|cause| {
        Error::system(format!("the file is damaged: {cause}"))
            .in_file(path.display())
            .remedy("restore it from a backup")
    })
}

/// The size of a file, if it exists.
pub fn size(path: &Path) -> Result<Option<u64>> {
    let on_disk = || path.metadata().map(|file| file.len());
    let size = Object::at(path).and_then(|object| object.map_or_else(on_disk, |object| Ok(object.head()?.size)));
    if_found(size).context(format_args!("find {}", path.display()))
}

pub fn has_file(path: &Path) -> Result<bool> {
    Ok(size(path)?.is_some())
}

pub fn has_folder(path: &Path) -> Result<bool> {
    let on_disk = || Ok(if_found(path.metadata())?.is_some_and(|found| found.is_dir()));
    Object::at(path)
        .and_then(|object| object.map_or_else(on_disk, Object::has_any))
        .context(format_args!("find {}", path.display()))
}

/// The files and folders in a folder, sorted. A missing folder is empty.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let on_disk = || if_found(fs::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect();
    let listed = Object::at(folder).and_then(|object| object.map_or_else(on_disk, Object::children));
    let mut paths: Vec<PathBuf> = listed.context(format_args!("list {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

/// The files at any depth in a folder, sorted.
pub fn walk(folder: &Path) -> Result<Vec<Listed>> {
    let listed = Object::at(folder).and_then(|object| object.map_or_else(|| disk::walk(folder), Object::walk));
    let mut files = listed.context(format_args!("list {}", folder.display()))?;
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

/// Removes a file or a folder with all it holds, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    faults::before_step("remove", path);
    let on_disk = || if_found(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }).map(drop);
    Object::at(path)
        .and_then(|object| object.map_or_else(on_disk, Object::remove))
        .context(format_args!("remove {}", path.display()))
}

/// Copies a folder within an object store, the deepest files last. So a Delta log follows its data.
pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    let mut files: Vec<PathBuf> = walk(from)?.into_iter().map(|file| file.path).collect();
    files.sort_by_key(|file| file.components().count());
    files.chunk_by(|a, b| a.components().count() == b.components().count()).try_for_each(|level| {
        let pairs = level.iter().map(|file| (file.clone(), to.join(file.strip_prefix(from).unwrap_or(file))));
        faults::before_write("copy", to)
            .and_then(|()| remote::copy(pairs))
            .context(format_args!("copy {}", from.display()))
    })
}

/// Moves a file or a folder on disk, or a file from disk into an object store.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    let failed = format!("move {}", from.display());
    if !is_remote(to) {
        return faults::before_write("rename", to).and_then(|()| disk::rename(from, to)).context(failed);
    }
    let mut copy = NewFile::create(to)?;
    fs::File::open(from).and_then(|mut file| io::copy(&mut file, &mut copy)).context(&failed)?;
    copy.sync()?;
    fs::remove_file(from).context(failed)
}
