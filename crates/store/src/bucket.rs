//! A store that belongs to a source or a sink. It has its own credentials, even if the lake is in the same bucket.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use headwater_spec::{Context, Result, Variables};
use object_store::{ObjectStoreExt, path::Path as Key};

use crate::{
    Listed, NewFile,
    cloud::client,
    disk::if_found,
    read::Download,
    remote::{Object, split},
};

/// Its paths are whole URLs.
pub struct Bucket(Object);

impl Bucket {
    pub fn new<'a>(
        url: &str,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
        variables: &Variables,
    ) -> Result<Self> {
        let (root, store) = client(url, options, variables)?;
        Ok(Self(Object { store, root, key: Key::default() }))
    }

    pub fn connected(url: &str) -> Result<Self> {
        let object = Object::at(Path::new(url)).and_then(|object| object.ok_or(io::ErrorKind::InvalidInput.into()));
        object.map(Self).context(format_args!("use {url}"))
    }

    fn object(&self, path: &Path) -> io::Result<Object> {
        let key = Key::parse(split(path).map_or("", |(_, key)| key)).map_err(io::Error::other)?;
        Ok(Object { key, ..self.0.clone() })
    }

    pub fn file(&self, path: &Path) -> io::Result<Option<Listed>> {
        let object = self.object(path)?;
        let found = if object.key.is_root() { None } else { if_found(object.head())? };
        Ok(found.map(|file| self.0.listed(file)))
    }

    pub fn has_folder(&self, path: &Path) -> io::Result<bool> {
        let object = self.object(path)?;
        let is_root = object.key.is_root();
        Ok(object.has_any()? || is_root)
    }

    /// The files in a folder, and its folders.
    pub fn children(&self, folder: &Path) -> io::Result<(Vec<Listed>, Vec<PathBuf>)> {
        let listed = self.object(folder)?.request(async |own| own.store.list_with_delimiter(Some(&own.key)).await)?;
        let folders = listed.common_prefixes.iter().map(|key| self.0.path_of(key)).collect();
        Ok((listed.objects.into_iter().map(|file| self.0.listed(file)).collect(), folders))
    }

    pub fn walk(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        self.object(folder)?.walk()
    }

    /// Reading fails with [`io::ErrorKind::AlreadyExists`] once the file has another tag.
    pub fn open(&self, path: &Path, size: u64, tag: Option<String>) -> io::Result<impl Read + use<>> {
        Ok(Download::new(self.object(path)?, size, tag))
    }

    pub fn create(&self, path: &Path) -> io::Result<NewFile> {
        self.object(path).map(NewFile::of_object)
    }

    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        if_found(self.object(path)?.request(async |own| own.store.delete(&own.key).await)).map(drop)
    }
}
