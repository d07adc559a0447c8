//! The lake: zones, the raw archive, manifests, Delta tables and recovery.

pub mod archive;
mod attempt;
mod delta;
mod feed;
mod home;
mod key;
mod ledger;
pub mod manifest;
mod retention;
mod swap;
pub mod writer;

use std::path::{Path, PathBuf};

pub use attempt::Attempt;
pub use delta::{NewData, Replaced, Table};
pub use feed::{CHANGE_TYPE, Commit, FeedRows};
use headwater_spec::{Error, Project, Result, Zones};
use headwater_store as store;
pub use home::Home;
pub use key::Key;
pub use ledger::{KnownFile, Ledger};
use serde::{Deserialize, Serialize};

/// The layout of the lake that this build writes.
const FORMAT: u32 = 1;
const DEFAULT_HASH_BYTES: usize = 400 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Zone {
    Landing,
    Raw,
    Bronze,
    Silver,
    Quarantine,
    System,
    Gold,
    Stage,
    Base,
    Core,
    Profile,
}

impl Zone {
    pub const WITH_TABLES: [Self; 7] =
        [Self::Bronze, Self::Silver, Self::Quarantine, Self::Stage, Self::Base, Self::Core, Self::Gold];

    pub fn name(self) -> &'static str {
        Zones::default().folders()[self as usize].0
    }
}

#[derive(Clone, Debug)]
pub struct Lake {
    root: PathBuf,
    zones: Zones,
    /// What the hashes of a batch, and those of its table, may each take.
    hash_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Format {
    format: u32,
}

impl Lake {
    /// Writes nothing: the folders appear with the first load.
    pub fn open(project: &Project) -> Result<Self> {
        let root =
            if store::is_remote(&project.lake) { Ok(project.lake.clone()) } else { std::path::absolute(&project.lake) };
        let lake =
            Self { root: root.map_err(Error::system)?, zones: project.zones.clone(), hash_bytes: DEFAULT_HASH_BYTES };
        if lake
            .root
            .as_os_str()
            .as_encoded_bytes()
            .windows(3)
            .any(|own| own[0] == b'%' && own[1..].iter().all(u8::is_ascii_hexdigit))
        {
            return Err(Error::definition(format!(
                "Delta readers take the % in {} for an escape",
                lake.root.display()
            ))
            .remedy("keep the lake under a path without it"));
        }
        let advised = |error: Error| match error.remedy.is_none() && store::is_remote(&lake.root) {
            true => error.remedy("check `lake`, and the keys, region and endpoint in `storage_options`"),
            false => error,
        };
        match store::read_json(&lake.format_path()).map_err(advised)? {
            Some(Format { format }) if format > FORMAT => {
                Err(Error::system(format!("the lake has format {format}, and this build knows formats up to {FORMAT}"))
                    .in_file(lake.root.display())
                    .remedy("upgrade Headwater"))
            }
            _ => Ok(lake),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A lake with the same zones in another folder.
    pub fn at(&self, root: PathBuf) -> Self {
        Self { root, ..self.clone() }
    }

    /// `pool_bytes` is the memory that one piece of work may hold.
    pub fn within(self, pool_bytes: usize) -> Self {
        Self { hash_bytes: pool_bytes / 5 * 2, ..self }
    }

    pub fn hash_bytes(&self) -> usize {
        self.hash_bytes
    }

    pub fn zone(&self, zone: Zone) -> PathBuf {
        self.root.join(self.zones.folders()[zone as usize].1)
    }

    /// Those of all its zones.
    pub fn folders(&self) -> Vec<PathBuf> {
        self.zones.folders().iter().map(|(_, folder)| self.root.join(folder)).chain([self.published()]).collect()
    }

    pub fn published(&self) -> PathBuf {
        self.root.join(Zones::PUBLISHED)
    }

    pub fn table(&self, zone: Zone, name: &str) -> Result<Table> {
        Table::open(self.zone(zone).join(name))
    }

    /// The names of a zone's folders, sorted. One that a first load has only begun is not yet a table.
    pub fn table_names(&self, zone: Zone) -> Result<Vec<String>> {
        names_in(&self.zone(zone))
    }

    pub fn has_table(&self, zone: Zone, name: &str) -> Result<bool> {
        store::has_folder(&self.zone(zone).join(name).join("_delta_log"))
    }

    /// Where the journal keeps what may quote values. Any purge empties it.
    pub fn details(&self) -> PathBuf {
        self.zone(Zone::System).join("details")
    }

    fn format_path(&self) -> PathBuf {
        self.zone(Zone::System).join("format.json")
    }

    fn mark_format(&self) -> Result<()> {
        let path = self.format_path();
        if store::has_file(&path)? { Ok(()) } else { store::create_json(&path, &Format { format: FORMAT }).map(drop) }
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let paths = store::list(folder)?;
    Ok(paths
        .iter()
        .filter_map(|path| path.file_name()?.to_str())
        .filter(|name| !name.starts_with('.'))
        .map(str::to_owned)
        .collect())
}
