//! Stores of files. Each is a [`Folder`]; which of its files an entity reads is decided once, in [`list`].

mod bucket;
mod google_drive;
mod listing;
mod local;
mod sftp;
pub(crate) mod sharepoint;
mod window;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use chrono::{DateTime, Utc};
use headwater_rows::concurrent_map;
use headwater_spec::{Context, Error, Result, SourceKind};

pub use self::listing::{Listing, list, name_order};
pub(crate) use self::{google_drive::id_in, listing::is_passed_over};
use crate::{Connection, Content, Spool};

const MAX_DEPTH: usize = 64;

/// A file or a folder.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Its path below the folder that was listed.
    pub name: String,
    /// What its store knows it by.
    pub id: PathBuf,
    pub is_folder: bool,
    pub size: u64,
    pub modified: DateTime<Utc>,
    /// Changes whenever the file is written to or replaced.
    pub stamp: String,
}

impl Entry {
    fn key(&self) -> &str {
        self.id.to_str().unwrap_or("")
    }
}

/// Where the bytes of files come from.
pub trait Download: Send + Sync {
    /// One whole version of the file: the one that was listed, or else a later one with another stamp.
    fn download(&self, file: &Entry, spool: &dyn Fn() -> Result<Spool>) -> Result<Content>;

    /// For a file that is read in place, whether it is still as it was listed.
    fn is_unchanged(&self, _file: &Entry) -> bool {
        true
    }
}

/// A store of files. A failure must never pass for an empty folder.
pub trait Folder: Download {
    /// How the lake and messages name a path.
    fn show(&self, path: &Path) -> String;

    fn find(&self, path: &Path) -> Result<Option<Entry>>;

    /// Where a path is, in the form that a lake's place has.
    fn address(&self, path: &Path) -> PathBuf {
        self.show(path).into()
    }

    fn children(&self, folder: &Entry) -> Result<Vec<Entry>>;

    /// What lies up to `depth` levels below a folder, in any order. Folders may be left out.
    fn below(&self, folder: &Entry, depth: usize) -> Result<Vec<Entry>> {
        let (mut found, mut open) = (Vec::new(), vec![Entry { name: String::new(), ..folder.clone() }]);
        for level in 0..depth {
            if open.is_empty() {
                break;
            } else if level == MAX_DEPTH {
                return Err(Error::system(format!("folders are nested deeper than the limit of {MAX_DEPTH}"))
                    .in_file(&open[0].name));
            }
            headwater_store::check_interrupt()?;
            let listed = concurrent_map(&open, |parent| {
                let children = self.children(parent)?.into_iter().filter(|child| !is_passed_over(&child.name));
                let prefix = if level == 0 { String::new() } else { format!("{}/", parent.name) };
                // A name becomes a path in the archive, so it must stay one name.
                Ok(Vec::from_iter(
                    children.map(|child| Entry { name: prefix.clone() + &child.name.replace('/', "_"), ..child }),
                ))
            })?;
            let listed = listed.concat();
            open = listed.iter().filter(|entry| entry.is_folder).cloned().collect();
            found.extend(listed);
        }
        Ok(found)
    }

    /// Removes the file if it is still as it was listed, and says whether it did. One that has gone is no failure.
    fn delete(&self, file: &Entry) -> Result<bool>;

    /// Makes a file appear at `to` whole or not at all.
    fn upload(&self, _from: &Path, to: &Path) -> Result<()> {
        Err(Error::definition(format!("{} cannot be written to", self.show(to))))
    }
}

pub fn open(connection: Connection) -> Result<Arc<dyn Folder>> {
    Ok(match connection.kind {
        SourceKind::S3 | SourceKind::Azure => Arc::new(bucket::Objects::connect(connection)?),
        SourceKind::Sftp => Arc::new(sftp::Sftp::connect(connection)?),
        SourceKind::Sharepoint => Arc::new(sharepoint::Drive::connect(connection)?),
        SourceKind::GoogleDrive => Arc::new(google_drive::Drive::connect(connection)?),
        _ => Arc::new(local::Local::new(connection.root)),
    })
}

/// A store that the lake's library has connected, with the same credentials.
pub fn of_connected(url: &str) -> Result<Arc<dyn Folder>> {
    Ok(Arc::new(bucket::Objects { bucket: headwater_store::Bucket::connected(url)?, url: url.to_owned() }))
}

fn changed() -> Error {
    Error::system("the file changed while it was being read")
        .remedy("run again once it is complete; `ready_file` or `settle_seconds` makes runs wait for that")
}

/// A file of a batch. One in a store is downloaded when it is first needed.
#[derive(Clone)]
pub struct SourceFile {
    /// How the lake and messages name it.
    pub path: String,
    pub entry: Entry,
    /// Absent if a connector made the file.
    folder: Option<Arc<dyn Download>>,
    content: OnceLock<Content>,
}

impl SourceFile {
    pub fn new(path: String, entry: Entry, folder: Arc<dyn Download>) -> Self {
        Self { path, entry, folder: Some(folder), content: OnceLock::new() }
    }

    pub fn made(name: String, content: Content) -> Self {
        let entry = Entry { name: name.clone(), size: content.spooled_size().unwrap_or(0), ..Entry::default() };
        Self { path: name, entry, folder: None, content: content.into() }
    }

    fn content(&self, spool: &dyn Fn() -> Result<Spool>) -> Result<&Content> {
        if let Some(folder) = self.folder.as_ref().filter(|_| self.content.get().is_none()) {
            headwater_store::check_interrupt()?;
            _ = self.content.set(folder.download(&self.entry, spool).map_err(|error| error.in_file(&self.path))?);
        }
        Ok(self.content.wait())
    }

    /// Downloads several at once.
    pub fn fetch_all(files: &[&Self]) -> Result<()> {
        let spool = OnceLock::new();
        concurrent_map(files, |file| file.content(&|| spool.get_or_init(Spool::new).clone()).map(drop)).map(drop)
    }

    /// Once it has been downloaded, the size that it proved to have.
    pub fn size(&self) -> u64 {
        self.content.get().and_then(Content::spooled_size).unwrap_or(self.entry.size)
    }

    pub fn open(&self) -> Result<Box<dyn Read + Send>> {
        self.content(&Spool::new)?.open().context(format_args!("open {}", self.path))
    }

    pub fn seekable(&self) -> Result<Option<File>> {
        self.content(&Spool::new)?.seekable().context(format_args!("open {}", self.path))
    }

    /// Fails if the file is no longer the one that was listed.
    pub fn check_unchanged(&self) -> Result<()> {
        let is_unchanged = self.folder.as_ref().is_none_or(|folder| folder.is_unchanged(&self.entry));
        if is_unchanged { Ok(()) } else { Err(changed().in_file(&self.path)) }
    }
}
