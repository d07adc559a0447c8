//! Files on disk that survive a power cut. What is public does nothing for a folder in a store.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use headwater_spec::{Context, Result};

use crate::{Listed, is_remote, list, remove};

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    if is_remote(folder) { Ok(()) } else { File::open(Path::new(".").join(folder))?.sync_all() }
}

/// Makes files that have been written durable, with their names.
pub fn sync_files(paths: &[PathBuf]) -> io::Result<()> {
    let paths: Vec<&Path> = paths.iter().map(PathBuf::as_path).filter(|path| !is_remote(path)).collect();
    // It waits for other programs' writes too, but for the device only once.
    #[cfg(target_os = "linux")]
    if paths.len() > 32 {
        return Ok(rustix::fs::syncfs(File::open(paths[0])?)?);
    }
    let folders: std::collections::BTreeSet<&Path> = paths.iter().filter_map(|path| path.parent()).collect();
    paths.iter().chain(&folders).try_for_each(|path| File::open(path)?.sync_all())
}

/// Creates a folder and its parents, durably.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir() && !is_remote(folder)) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
        _ => sync_folder(parent),
    }
}

fn draft_in(folder: &Path) -> PathBuf {
    folder.join(format!(".{}.tmp", uuid::Uuid::new_v4().simple()))
}

/// Replaces a file at once, without waiting for the disk.
pub(crate) fn note(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let draft = draft_in(folder);
    let placed =
        fs::create_dir_all(folder).and_then(|()| fs::write(&draft, bytes)).and_then(|()| fs::rename(&draft, path));
    placed.inspect_err(|_| _ = fs::remove_file(&draft))
}

pub(crate) fn put(path: &Path, bytes: &[u8], replace: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let draft = draft_in(folder);
    let written = File::create_new(&draft).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
    let placed = written.and_then(|()| if replace { fs::rename(&draft, path) } else { fs::hard_link(&draft, path) });
    fs::remove_file(&draft).ok();
    placed.and_then(|()| sync_folder(folder))
}

pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn walk(folder: &Path) -> io::Result<Vec<Listed>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).min_depth(1) {
        let found = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path())));
        if let Some((file, path)) = if_found(found.map_err(io::Error::from))?.filter(|(file, _)| !file.is_dir()) {
            files.push(Listed { path, size: file.len(), modified: file.modified()?.into(), tag: None });
        }
    }
    Ok(files)
}

/// Removes `folder` and its parents below `top`, as far as they are empty.
pub fn prune(folder: &Path, top: &Path) {
    folder
        .ancestors()
        .take_while(|folder| *folder != top && !is_remote(top) && folder.starts_with(top))
        .all(|folder| fs::remove_dir(folder).is_ok());
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let (source, target) = (from.parent().unwrap_or(from), to.parent().unwrap_or(to));
    create_folder(target)?;
    fs::rename(from, to).and_then(|()| sync_folder(target)).and_then(|()| sync_folder(source))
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

    /// In `place` or the nearest folder above it, so that its files can be renamed there; for a store, in the temporary
    /// folder. The drafts of killed runs go.
    pub fn near(place: &Path) -> Result<Self> {
        let place = if is_remote(place) { std::env::temp_dir() } else { Path::new(".").join(place) };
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
