//! An entity's part of the lake: its lock, its records, and the moves that replace its tables.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use headwater_spec::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    Lake, Ledger, Zone, disk,
    manifest::{Batch, LastRun, Rejection},
};

#[derive(Clone, Debug)]
pub struct Home {
    pub lake: Lake,
    pub entity: String,
    /// The zone of its main table: silver for an entity.
    zone: Zone,
}

/// The right to change an entity. The system releases it when the process ends, however it ends.
pub struct Lock {
    _file: File,
}

/// Puts rebuilt tables in place. Once it is stored, any later run finishes it. Paths are relative to the lake.
#[derive(Serialize, Deserialize)]
struct Swap {
    moves: Vec<(PathBuf, PathBuf)>,
    purge: bool,
}

const DRY_RUN: &str = "prepare the dry run";

fn link_to(target: &Path, link: &Path) -> Result<()> {
    fs::create_dir_all(link.parent().unwrap_or(link))
        .and_then(|()| std::os::unix::fs::symlink(target, link))
        .context(DRY_RUN)
}

impl Lake {
    /// The entity's home, under the letter case that it was first loaded with.
    pub fn home(&self, entity: &str) -> Result<Home> {
        self.home_in(Zone::Silver, entity)
    }

    /// The home of whatever makes a table of this zone.
    pub fn home_in(&self, zone: Zone, entity: &str) -> Result<Home> {
        let folder = if zone == Zone::Gold { self.zone(zone) } else { self.homes(zone) };
        let known = if folder.join(entity).exists() { Vec::new() } else { disk::list(&folder)? };
        let mut names = known.iter().filter_map(|path| path.file_name()?.to_str());
        let entity = names.find(|name| name.to_lowercase() == entity.to_lowercase()).unwrap_or(entity);
        Ok(Home { lake: self.clone(), entity: entity.to_owned(), zone })
    }

    /// Links into this lake each table and home of `other` that it lacks. They are only to be read.
    pub fn link_rest_of(&self, other: &Self) -> Result<()> {
        let folders = |lake: &Self| {
            let homes = [Zone::Silver, Zone::Core].map(|zone| lake.homes(zone));
            Zone::WITH_TABLES.map(|zone| lake.zone(zone)).into_iter().chain(homes).collect::<Vec<_>>()
        };
        for (own, theirs) in folders(self).into_iter().zip(folders(other)) {
            for path in disk::list(&theirs)? {
                let link = own.join(path.file_name().unwrap_or_default());
                if !link.exists() {
                    link_to(&path, &link)?;
                }
            }
        }
        Ok(())
    }

    fn homes(&self, zone: Zone) -> PathBuf {
        self.zone(Zone::System).join(if zone == Zone::Silver { "entities" } else { zone.name() })
    }
}

impl Home {
    /// A home under `root` for a table that is in no lake.
    pub fn scratch(root: &Path) -> Self {
        Self {
            lake: Lake { root: root.to_owned(), zones: Default::default() },
            entity: "table".to_owned(),
            zone: Zone::Gold,
        }
    }

    /// As commands take it.
    pub fn name(&self) -> String {
        if self.zone == Zone::Silver { self.entity.clone() } else { format!("{}.{}", self.zone.name(), self.entity) }
    }

    fn folder(&self) -> PathBuf {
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
        let path = self.folder().join("lock");
        let opened =
            disk::create_folder(&self.folder()).and_then(|()| File::options().create(true).append(true).open(&path));
        let file = opened.context(format_args!("write to the lake at {}", self.lake.root().display()))?;
        if let Err(cause) = file.try_lock() {
            if matches!(cause, TryLockError::WouldBlock) {
                on_wait();
            }
            file.lock().context(format_args!("lock {}", path.display()))?;
        }
        self.lake.mark_format()?;
        self.finish_swap()?;
        Ok(Lock { _file: file })
    }

    pub fn last_run(&self) -> Result<Option<LastRun>> {
        disk::read_json(&self.folder().join("last_run.json"))
    }

    pub fn record_run(&self, run: &LastRun) -> Result<()> {
        disk::write_json(&self.folder().join("last_run.json"), run)
    }

    pub fn rejections(&self) -> Result<Vec<Rejection>> {
        let paths = disk::list(&self.folder().join("rejected"))?;
        let records = paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        let mut rejections: Vec<Rejection> =
            records.filter_map(|path| disk::read_json(path).transpose()).collect::<Result<_>>()?;
        rejections.sort_by_key(|rejection| rejection.rejected_at);
        Ok(rejections)
    }

    /// Stores a rejection, in place of any earlier one of the same files.
    pub fn record_rejection(&self, rejection: &Rejection) -> Result<()> {
        let files: Vec<_> = rejection.files.iter().map(|file| format!("{} {}", file.checksum, file.path)).collect();
        let name = blake3::hash(files.join("\n").as_bytes()).to_hex();
        disk::write_json(&self.folder().join(format!("rejected/{}.json", &name[..32])), rejection)
    }

    fn table_folders(&self, ledger: &Ledger) -> Vec<PathBuf> {
        let of_zone = |zone| ledger.table_names(zone).map(move |name| self.lake.zone(zone).join(name));
        Zone::WITH_TABLES.into_iter().flat_map(of_zone).collect()
    }

    /// Makes a home under `root` whose files are links to this one's. Stored files are replaced but never
    /// written to, so a run in it reads what this one holds and changes none of it.
    pub fn overlay(&self, root: &Path) -> Result<()> {
        let mut folders = self.table_folders(&self.ledger()?);
        folders.extend([self.state(), self.folder().join("rejected")]);
        let files =
            folders.iter().flat_map(walkdir::WalkDir::new).flatten().filter(|entry| !entry.file_type().is_dir());
        for file in files {
            link_to(file.path(), &root.join(self.relative(file.path())))?;
        }
        fs::create_dir_all(root.join(self.relative(&self.folder()))).context(DRY_RUN)
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.lake.root()).unwrap_or(path).to_owned()
    }

    /// A home inside the landing zone, in which to rebuild the entity.
    pub fn draft(&self) -> Self {
        Self { lake: self.lake.at(self.landing().join("rebuild")), ..self.clone() }
    }

    /// Replaces the tables and state with those of the [draft](Self::draft). The old ones are kept
    /// until the next rebuild, or with `purge` removed.
    pub fn adopt_draft(&self, purge: bool) -> Result<()> {
        let draft = self.draft();
        let replaced = self.folder().join("replaced");
        disk::remove(&replaced)?;
        let new: Vec<PathBuf> = draft.table_folders(&draft.ledger()?).into_iter().chain([draft.state()]).collect();
        let mut old: Vec<PathBuf> =
            self.table_folders(&self.ledger()?).iter().map(|path| self.relative(path)).collect();
        old.extend(new.iter().map(|path| draft.relative(path)));
        old.sort();
        old.dedup();
        old.retain(|path| self.lake.root().join(path).exists());
        let set_aside = old.into_iter().map(|path| (path.clone(), self.relative(&replaced).join(path)));
        let moves = set_aside.chain(new.iter().map(|path| (self.relative(path), draft.relative(path)))).collect();
        disk::write_json(&self.swap_path(), &Swap { moves, purge })?;
        self.finish_swap()
    }

    /// Removes its tables and its records.
    pub fn remove(&self) -> Result<()> {
        let _lock = self.lock(|| {})?;
        let folders =
            self.table_folders(&self.ledger()?).into_iter().chain([self.folder().join("replaced"), self.state()]);
        folders.into_iter().try_for_each(|folder| disk::remove(&folder))
    }

    fn swap_path(&self) -> PathBuf {
        self.folder().join("swap.json")
    }

    fn finish_swap(&self) -> Result<()> {
        let Some(swap) = disk::read_json::<Swap>(&self.swap_path())? else { return Ok(()) };
        for (from, to) in &swap.moves {
            let (from, to) = (self.lake.root().join(from), self.lake.root().join(to));
            if from.exists() && !to.exists() {
                disk::rename(&from, &to)?;
            }
        }
        if swap.purge {
            disk::remove(&self.folder().join("replaced"))?;
            disk::remove(&self.folder().join("last_run.json"))?;
            for rejection in self.rejections()? {
                self.record_rejection(&Rejection { error: None, ..rejection })?;
            }
        }
        disk::remove(&self.swap_path())?;
        disk::sync_folder(&self.folder()).context("finish the rebuild")?;
        disk::remove(&self.landing())
    }
}
