//! Files in a folder of this machine, which are read in place.

use std::{
    fs::{self, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use headwater_spec::{Context, Error, Result};

use super::{Download, Entry, Folder, is_passed_over};
use crate::{Content, Spool};

pub struct Local {
    /// The project's.
    root: PathBuf,
    /// So that a file has one name, however the path to it is spelt.
    absolute_root: PathBuf,
}

impl Local {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), absolute_root: Path::new(".").join(root).canonicalize().unwrap_or(root.into()) }
    }
}

/// The time of the last change is in it because a copy can keep the size and the modified time.
fn stamp(file: &Metadata) -> String {
    format!("{}-{}.{}-{}.{}", file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec())
}

fn entry(name: &Path, id: PathBuf, metadata: &Metadata) -> Entry {
    Entry {
        name: name.to_string_lossy().into_owned(),
        id,
        is_folder: metadata.is_dir(),
        size: metadata.len(),
        modified: metadata.modified().map(Into::into).unwrap_or_default(),
        stamp: stamp(metadata),
    }
}

impl Download for Local {
    fn download(&self, file: &Entry, _: &dyn Fn() -> Result<Spool>) -> Result<Content> {
        Ok(Content::Disk(file.id.clone()))
    }

    fn is_unchanged(&self, file: &Entry) -> bool {
        file.id.metadata().is_ok_and(|metadata| stamp(&metadata) == file.stamp)
    }
}

impl Folder for Local {
    fn show(&self, path: &Path) -> String {
        let path = path.strip_prefix(&self.absolute_root).or(path.strip_prefix(&self.root)).unwrap_or(path);
        path.components().filter(|part| part.as_os_str() != ".").collect::<PathBuf>().display().to_string()
    }

    fn find(&self, path: &Path) -> Result<Option<Entry>> {
        let id = Path::new(".").join(path);
        match id.metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            found => {
                let found = found.context(format_args!("find {}", self.show(path)))?;
                Ok(Some(entry(Path::new(path.file_name().unwrap_or_default()), id, &found)))
            }
        }
    }

    fn address(&self, path: &Path) -> PathBuf {
        Path::new(".").join(path).canonicalize().unwrap_or(path.to_owned())
    }

    fn children(&self, folder: &Entry) -> Result<Vec<Entry>> {
        self.below(folder, 1)
    }

    fn below(&self, folder: &Entry, depth: usize) -> Result<Vec<Entry>> {
        let walk = walkdir::WalkDir::new(&folder.id).min_depth(1).max_depth(depth).follow_links(true).into_iter();
        let mut entries = Vec::new();
        for found in walk.filter_entry(|found| !is_passed_over(&found.file_name().to_string_lossy())) {
            let found = found.and_then(|found| Ok((found.metadata()?, found.into_path()))).or_else(|cause| {
                // A broken link that can hide no files fails the run only if it is to be read.
                let link = cause.path().filter(|path| cause.depth() == depth && path.is_symlink());
                link.and_then(|link| Some((link.symlink_metadata().ok()?, link.to_owned()))).ok_or(cause)
            });
            let (metadata, path) = found.context(format_args!("list {}", self.show(&folder.id)))?;
            if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
                entries.push(entry(path.strip_prefix(&folder.id).unwrap_or(&path), path.clone(), &metadata));
            }
        }
        Ok(entries)
    }

    fn delete(&self, file: &Entry) -> Result<bool> {
        if self.is_unchanged(file) {
            fs::remove_file(&file.id).map(|()| true).map_err(Error::system)
        } else {
            Ok(false)
        }
    }
}
