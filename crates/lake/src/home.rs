//! An entity's part of the lake: its lock and its records.

use std::path::{Path, PathBuf};

use headwater_spec::{Context, Result};
use headwater_store::{self as store, Lock};

use crate::{
    Lake, Ledger, Zone,
    manifest::{Batch, Rejection},
};

#[derive(Clone, Debug)]
pub struct Home {
    pub lake: Lake,
    pub entity: String,
    /// The zone of its main table: silver for an entity.
    pub zone: Zone,
}

impl Lake {
    /// The entity's home, under the letter case that it was first loaded with.
    pub fn home(&self, entity: &str) -> Result<Home> {
        self.home_in(Zone::Silver, entity)
    }

    /// The home of whatever makes a table of this zone.
    pub fn home_in(&self, zone: Zone, entity: &str) -> Result<Home> {
        let folder = if zone == Zone::Gold { self.zone(zone) } else { self.homes(zone) };
        let known = if store::has_folder(&folder.join(entity))? { Vec::new() } else { crate::names_in(&folder)? };
        let entity =
            known.iter().find(|name| name.to_lowercase() == entity.to_lowercase()).map_or(entity, String::as_str);
        Ok(Home { lake: self.clone(), entity: entity.to_owned(), zone })
    }

    /// The homes of all that has made tables of this zone, whether or not the project still has it.
    pub fn all_homes(&self, zone: Zone) -> Result<Vec<Home>> {
        let names = if zone == Zone::Gold { self.table_names(zone) } else { crate::names_in(&self.homes(zone)) };
        Ok(names?.into_iter().map(|entity| Home { lake: self.clone(), entity, zone }).collect())
    }

    fn homes(&self, zone: Zone) -> PathBuf {
        self.zone(Zone::System).join(if zone == Zone::Silver { "entities" } else { zone.name() })
    }
}

impl Home {
    /// A home under `root` for a table that is in no lake.
    pub fn scratch(root: &Path) -> Self {
        Self {
            lake: Lake { root: root.to_owned(), zones: Default::default(), hash_bytes: crate::DEFAULT_HASH_BYTES },
            entity: "table".to_owned(),
            zone: Zone::Gold,
        }
    }

    /// As commands take it.
    pub fn name(&self) -> String {
        if self.zone == Zone::Silver { self.entity.clone() } else { format!("{}.{}", self.zone.name(), self.entity) }
    }

    pub fn folder(&self) -> PathBuf {
        self.lake.homes(self.zone).join(&self.entity)
    }

    /// What a rebuild replaces along with the tables.
    pub fn state(&self) -> PathBuf {
        self.folder().join("state")
    }

    pub(crate) fn landing(&self) -> PathBuf {
        self.lake.zone(Zone::Landing).join(self.name())
    }

    /// The name of the entity's own table, or of the child table with this suffix.
    pub fn table_name(&self, suffix: &str) -> String {
        if suffix.is_empty() { self.entity.clone() } else { format!("{}__{suffix}", self.entity) }
    }

    /// The files that hold a batch's rows in the entity's own table of a zone.
    pub fn delivered_files(&self, batch: &Batch, zone: Zone) -> Vec<PathBuf> {
        let own = batch.changes().iter().filter(|change| change.zone == zone && change.table == self.entity);
        own.flat_map(|change| &change.delivered)
            .map(|name| self.lake.zone(zone).join(&self.entity).join(name))
            .collect()
    }

    /// Takes the lock, calling `on_wait` first if another run holds it.
    pub fn lock(&self, on_wait: impl FnOnce()) -> Result<Lock> {
        let lock = store::lock(&self.lock_path(), on_wait)
            .context(format_args!("write to the lake at {}", self.lake.root().display()))?;
        self.lake.mark_format()?;
        self.finish_swap()?;
        Ok(lock)
    }

    fn lock_path(&self) -> PathBuf {
        self.folder().join("lock")
    }

    /// To be called before whatever would harm a run that has taken the lock over.
    pub(crate) fn check_lock(&self) -> Result<()> {
        store::check_lock(&self.lock_path())
    }

    /// What the profile zone holds of the entity.
    pub fn profiles(&self) -> PathBuf {
        self.lake.zone(Zone::Profile).join(&self.entity)
    }

    pub fn rejections(&self) -> Result<Vec<Rejection>> {
        let paths = store::list(&self.folder().join("rejected"))?;
        let records = paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        let mut rejections: Vec<Rejection> =
            records.filter_map(|path| store::read_json(path).transpose()).collect::<Result<_>>()?;
        rejections.sort_by_key(|rejection| rejection.rejected_at);
        Ok(rejections)
    }

    /// Where a rejection is stored, in place of any earlier one of the same files.
    pub fn rejection_path(&self, rejection: &Rejection) -> PathBuf {
        let files: Vec<_> = rejection.files.iter().map(|file| format!("{} {}", file.checksum, file.path)).collect();
        let name = blake3::hash(files.join("\n").as_bytes()).to_hex();
        self.folder().join(format!("rejected/{}.json", &name[..32]))
    }

    pub fn record_rejection(&self, rejection: &Rejection) -> Result<()> {
        store::write_json(&self.rejection_path(rejection), rejection)
    }

    pub(crate) fn table_folders(&self, ledger: &Ledger) -> Vec<PathBuf> {
        let of_zone = |zone| ledger.table_names(zone).map(move |name| self.lake.zone(zone).join(name));
        Zone::WITH_TABLES.into_iter().flat_map(of_zone).collect()
    }
}
