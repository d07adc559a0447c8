//! A pipeline's files at a URL. They pass through a temporary folder, so reading and writing them is done once.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use headwater_connectors::{
    Connection, PathPattern, Spool,
    files::{self, Entry, Folder},
};
use headwater_iceberg::{Catalog, Table};
use headwater_rows::concurrent_map;
use headwater_spec::{
    Context, Result, Secret, SourceConfig, SourceKind,
    pipeline::{IcebergTable, Origin},
};
use headwater_store::{self as store, Draft};
use indexmap::IndexMap;

pub struct Remote {
    pub folder: Arc<dyn Folder>,
    /// Below the store's root.
    pub path: PathBuf,
    /// The store is the library's too, so Delta tables and Parquet files can be read in place.
    pub is_connected: bool,
    draft: Draft,
}

impl Remote {
    /// `None` for a path on this machine.
    pub fn connect(url: &str, options: &IndexMap<String, Secret>, origin: &Origin) -> Result<Option<Self>> {
        let Some(kind) = SourceKind::of_path(url)? else { return Ok(None) };
        let (root, path) = url.split_at(url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at));
        let config = SourceConfig::of_store(kind, root, options)?;
        let connection = Connection {
            kind,
            config: &config,
            root: &origin.root,
            variables: &origin.variables,
            tokens: None,
            is_private: false,
        };
        let is_connected = kind != SourceKind::Sftp;
        // The lake's bucket keeps the lake's credentials.
        if is_connected && !store::is_connected(root) {
            store::connect(root, config.store_options(), &origin.variables)?;
        }
        let folder =
            if is_connected && options.is_empty() { files::of_connected(root)? } else { files::open(connection)? };
        let path = path.strip_prefix("/~/").unwrap_or(path).into();
        Ok(Some(Self { folder, path, is_connected, draft: Draft::near(&std::env::temp_dir())? }))
    }

    pub fn files(&self) -> Result<Vec<(PathBuf, Entry)>> {
        PathPattern::in_store(&self.path)?.files_in(&*self.folder)
    }

    /// Where a path of the store has its stand-in on this machine.
    pub fn local(&self, path: &Path) -> PathBuf {
        let names = path.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
        self.draft.path().join("files").join(names.collect::<PathBuf>())
    }

    pub fn download(&self, files: &[(PathBuf, Entry)]) -> Result<Vec<PathBuf>> {
        concurrent_map(files, |(path, entry)| {
            let (local, shown) = (self.local(path), self.folder.show(path));
            let content = self.folder.download(entry, &Spool::new).map_err(|error| error.in_file(&shown))?;
            let copy = || {
                fs::create_dir_all(local.parent().unwrap_or(&local))?;
                io::copy(&mut io::BufReader::with_capacity(1 << 20, content.open()?), &mut fs::File::create(&local)?)
            };
            copy().context(format_args!("download {shown}")).map(|_| local.clone())
        })
    }
}

/// Opens a table of a catalogue, and connects the store that holds it.
pub fn iceberg_table(place: &IcebergTable, origin: &Origin) -> Result<Table> {
    let table = Table::open(Catalog::rest(&place.catalog, &place.table, origin)?)?;
    table.location().map_or(Ok(()), |folder| connect_to(&folder, place, origin)).map(|()| table)
}

pub fn connect_to(folder: &Path, place: &IcebergTable, origin: &Origin) -> Result<()> {
    Remote::connect(&folder.to_string_lossy(), &place.storage_options, origin).map(drop)
}
