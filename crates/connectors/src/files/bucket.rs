//! The `s3` and `azure` sources.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use headwater_spec::{Context, Error, Result};
use headwater_store::{Bucket, Listed};

use super::{Download, Entry, Folder, changed, is_passed_over};
use crate::{Connection, Content, Spool};

pub struct Objects {
    pub bucket: Bucket,
    /// With any prefix.
    pub url: String,
}

impl Objects {
    pub fn connect(connection: Connection) -> Result<Self> {
        let url = connection.config.store_url(connection.kind).unwrap_or_default().trim_end_matches('/').to_owned();
        Ok(Self { bucket: Bucket::new(&url, connection.config.store_options(), connection.variables)?, url })
    }

    fn unreachable(&self, cause: io::Error) -> Error {
        Error::system(format!("cannot list {}: {cause}", self.url))
            .remedy("check its name, and the keys, region and endpoint")
    }
}

fn name_in(folder: &Path, path: &Path) -> String {
    path.strip_prefix(folder).unwrap_or(path).display().to_string()
}

/// A tag alone is the same for a file that is delivered again.
fn file_entry(folder: &Path, file: Listed) -> Entry {
    let stamp = format!("{} {}", file.modified.timestamp(), file.tag.as_deref().unwrap_or("").trim_matches('"'));
    Entry {
        name: name_in(folder, &file.path),
        id: file.path,
        is_folder: false,
        size: file.size,
        modified: file.modified,
        stamp,
    }
}

/// Consoles and Data Lake Gen2 keep an empty object for each folder.
fn marks_folder(file: &Listed) -> bool {
    file.size == 0 && file.path.extension().is_none()
}

impl Download for Objects {
    fn download(&self, file: &Entry, spool: &dyn Fn() -> Result<Spool>) -> Result<Content> {
        let tag = file
            .stamp
            .split_once(' ')
            .map(|(_, tag)| tag)
            .filter(|tag| !tag.is_empty())
            .map(|tag| format!("\"{tag}\""));
        spool()?
            .copy(Unchanged(self.bucket.open(&file.id, file.size, tag).map_err(Error::system)?), "download the file")
    }
}

impl Folder for Objects {
    fn show(&self, path: &Path) -> String {
        let parts = path.iter().filter_map(|part| part.to_str()).filter(|part| !matches!(*part, "/" | "."));
        parts.fold(self.url.clone(), |url, part| format!("{url}/{part}"))
    }

    fn find(&self, path: &Path) -> Result<Option<Entry>> {
        let id = PathBuf::from(self.show(path));
        let has_any = self.bucket.has_folder(&id).map_err(|cause| self.unreachable(cause))?;
        if has_any {
            return Ok(Some(Entry { id, is_folder: true, ..Entry::default() }));
        }
        let file = self.bucket.file(&id).map_err(|cause| self.unreachable(cause))?;
        Ok(file.map(|file| Entry { is_folder: marks_folder(&file), ..file_entry(id.parent().unwrap_or(&id), file) }))
    }

    fn children(&self, folder: &Entry) -> Result<Vec<Entry>> {
        let (files, folders) = self.bucket.children(&folder.id).map_err(|cause| self.unreachable(cause))?;
        let files = files
            .into_iter()
            .filter(|file| !marks_folder(file) && file.path != folder.id)
            .map(|file| file_entry(&folder.id, file));
        let of_folder = |id: PathBuf| Entry { name: name_in(&folder.id, &id), id, is_folder: true, ..Entry::default() };
        Ok(files.chain(folders.into_iter().map(of_folder)).collect())
    }

    fn below(&self, folder: &Entry, depth: usize) -> Result<Vec<Entry>> {
        let mut entries = if depth == 1 {
            self.children(folder)?
        } else {
            let files = self.bucket.walk(&folder.id).map_err(|cause| self.unreachable(cause))?;
            files.into_iter().filter(|file| !marks_folder(file)).map(|file| file_entry(&folder.id, file)).collect()
        };
        entries.retain(|entry| {
            let parts = || entry.name.split('/');
            !entry.name.is_empty() && parts().count() <= depth && !parts().any(is_passed_over)
        });
        Ok(entries)
    }

    fn delete(&self, file: &Entry) -> Result<bool> {
        let current = self.bucket.file(&file.id).map_err(Error::system)?.map(|now| file_entry(&file.id, now));
        let is_unchanged = current.is_some_and(|now| now.stamp == file.stamp);
        if is_unchanged { self.bucket.remove_file(&file.id).map(|()| true).map_err(Error::system) } else { Ok(false) }
    }

    fn upload(&self, from: &Path, to: &Path) -> Result<()> {
        let to = self.show(to);
        let mut object = self.bucket.create(Path::new(&to)).context(format_args!("write {to}"))?;
        File::open(from).and_then(|mut file| io::copy(&mut file, &mut object)).context(format_args!("write {to}"))?;
        object.close()
    }
}

/// Words the failure of a download's condition.
struct Unchanged<R>(R);

impl<R: Read> Read for Unchanged<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_replaced = |cause: &io::Error| cause.kind() == io::ErrorKind::AlreadyExists;
        self.0.read(buffer).map_err(|cause| if is_replaced(&cause) { io::Error::other(changed()) } else { cause })
    }
}
