//! The lake: zones, the raw archive, manifests, Delta tables and recovery.

pub mod archive;
mod attempt;
mod delta;
pub mod disk;
mod feed;
mod home;
mod key;
mod ledger;
pub mod manifest;
mod store;
pub mod writer;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

pub use attempt::Attempt;
pub use delta::{NewData, Table};
pub use feed::{CHANGE_TYPE, Commit, FeedRows};
use headwater_spec::{Error, Project, Result, Zones};
pub use home::{Home, Lock};
pub use key::Key;
pub use ledger::{KnownFile, Ledger};
use serde::{Deserialize, Serialize};

/// The layout of the lake that this build writes.
const FORMAT: u32 = 1;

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
}

#[derive(Serialize, Deserialize)]
struct Format {
    format: u32,
}

impl Lake {
    /// Writes nothing: the folders appear with the first load.
    pub fn open(project: &Project) -> Result<Self> {
        let root = std::path::absolute(&project.lake).map_err(Error::system)?;
        let lake = Self { root, zones: project.zones.clone() };
        match disk::read_json(&lake.format_path())? {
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
        Self { root, zones: self.zones.clone() }
    }

    pub fn zone(&self, zone: Zone) -> PathBuf {
        self.root.join(self.zones.folders()[zone as usize].1)
    }

    pub fn table(&self, zone: Zone, name: &str) -> Result<Table> {
        Table::open(self.zone(zone).join(name))
    }

    /// The names of a zone's tables, sorted.
    pub fn table_names(&self, zone: Zone) -> Result<Vec<String>> {
        let folders = disk::list(&self.zone(zone))?.into_iter().filter(|folder| folder.join("_delta_log").is_dir());
        Ok(folders.filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned())).collect())
    }

    fn format_path(&self) -> PathBuf {
        self.zone(Zone::System).join("format.json")
    }

    fn mark_format(&self) -> Result<()> {
        let path = self.format_path();
        if path.exists() { Ok(()) } else { disk::create_json(&path, &Format { format: FORMAT }).map(drop) }
    }
}

/// Runs one of the Delta or SQL libraries' futures from ordinary code.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.enable_all().build().expect("the system has threads to spare")
    });
    RUNTIME.block_on(future)
}
