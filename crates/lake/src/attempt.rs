//! The commit protocol: write and sync files, create the manifest, then commit each table.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use deltalake_core::kernel::transaction::CommitProperties;
use headwater_rows::{parallel_map, parquet::RowSet};
use headwater_spec::{Context, Error, Result};
use headwater_store::{self as store, NewFile};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    Home, Ledger, Table, Zone,
    manifest::{Batch, TableChange},
};

/// Tells a later run what an attempt that was killed may have left behind.
#[derive(Serialize, Deserialize)]
struct Marker {
    attempt: String,
    batch: u64,
    /// Those that hold its files, relative to the lake.
    folders: BTreeSet<PathBuf>,
}

/// One try at a batch. No reader sees its files until it commits, and dropping it removes them.
/// The entity's lock must be held.
pub struct Attempt<'a> {
    pub home: &'a Home,
    /// Starts with the batch number, so that files sort in the order of their batches.
    pub id: String,
    files: AtomicUsize,
    batch: u64,
    /// Those that hold its files.
    folders: Mutex<BTreeSet<PathBuf>>,
    /// Its copies in the archive, which are synced together.
    pub(crate) unsynced: Arc<Mutex<Vec<PathBuf>>>,
    kept: bool,
}

impl Home {
    pub fn begin(&self, batch: u64) -> Result<Attempt<'_>> {
        let id = format!("{batch:06}-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        Ok(Attempt {
            home: self,
            id,
            files: 0.into(),
            batch,
            folders: Mutex::default(),
            unsynced: Arc::default(),
            kept: false,
        })
    }

    fn markers(&self) -> PathBuf {
        self.folder().join("attempts")
    }

    /// Whether no batch is under way, or has come since `ledger` was read.
    pub fn is_at_rest(&self, ledger: &Ledger) -> Result<bool> {
        Ok(store::list(&self.markers())?.is_empty() && self.ledger()?.batches == ledger.batches)
    }

    /// Finishes the batch that a killed run committed, or removes the files of the one that it did not.
    pub fn recover(&self) -> Result<Ledger> {
        let ledger = self.ledger()?;
        if ledger.batches > 0 {
            let (batch, was_killed) = (self.batch(ledger.batches)?, !store::list(&self.markers())?.is_empty());
            parallel_map(batch.changes(), |change| {
                // The usual case, told without reading the log.
                let folder = self.lake.zone(change.zone).join(&change.table);
                if !was_killed && store::has_file(&folder.join(format!("_delta_log/{:020}.json", change.version)))? {
                    return Ok(());
                }
                let table = self.lake.table(change.zone, &change.table)?;
                let is_removed = || Result::<_>::Ok(change.has_files() && !store::has_folder(&folder)?);
                if table.batch()? == change.follows && !is_removed()? {
                    table.commit(change, batch.number)?;
                }
                self.remove_stale_indexes(change)
            })?;
        }
        self.discard_leftovers(&ledger)?;
        Ok(ledger)
    }

    /// Empties the landing zone, and removes the files of attempts that can no longer commit.
    pub fn discard_leftovers(&self, ledger: &Ledger) -> Result<()> {
        self.check_lock()?;
        for path in store::list(&self.markers())? {
            if let Some(marker) = store::read(&path)?.and_then(|bytes| serde_json::from_slice::<Marker>(&bytes).ok()) {
                // A run that has lost its lease may yet wake and commit, until another has taken its number.
                if marker.batch > ledger.batches && store::is_remote(&path) {
                    continue;
                }
                let rejections = self.rejections()?;
                let mut copies =
                    rejections.iter().flat_map(|rejection| &rejection.files).filter_map(|file| file.archived.as_ref());
                let committed = marker.batch <= ledger.batches && self.batch(marker.batch)?.attempt == marker.attempt;
                if !committed && !copies.any(|copy| copy.path.contains(&marker.attempt)) {
                    self.remove_files_of(&marker.attempt, marker.folders.iter().map(|own| self.lake.root().join(own)))?;
                }
            }
            store::remove(&path)?;
        }
        store::remove(&self.landing())
    }

    fn remove_files_of(&self, attempt: &str, folders: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let is_its = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(attempt));
        for folder in folders {
            store::list(&folder)?.into_iter().filter(is_its).try_for_each(|path| store::remove(&path))?;
            let zone = folder.ancestors().find(|zone| zone.parent() == Some(self.lake.root()));
            store::prune(&folder, zone.unwrap_or(&folder));
        }
        Ok(())
    }

    /// The rows that a table will have once `commits` are made.
    pub fn rows_after(&self, zone: Zone, name: &str, commits: &[(Table, TableChange)]) -> Result<RowSet> {
        match commits.iter().find(|(_, change)| change.zone == zone && change.table == name) {
            Some((table, change)) => table.row_set_after(change),
            None => self.lake.table(zone, name)?.row_set(),
        }
    }

    /// Opens a table, and makes sure that it holds the batches that the ledger says it does.
    pub fn table(&self, zone: Zone, name: &str, ledger: &Ledger) -> Result<Table> {
        let table = self.lake.table(zone, name)?;
        let (expected, found) = (ledger.batch_of(zone, name), table.batch()?);
        let problem = match table.version() {
            Some(_) if expected == 0 => "a table exists here that Headwater's records do not know".to_owned(),
            _ if found == expected => return Ok(table),
            None => "the table is missing".to_owned(),
            Some(_) => format!("the table holds batches up to {found}, but should hold those up to {expected}"),
        };
        let remedy = if expected == 0 {
            "move it away, or choose another name".to_owned()
        } else {
            format!("run `headwater rebuild {}`", self.name())
        };
        Err(Error::system(problem).in_file(table.folder().display()).remedy(remedy))
    }
}

impl Attempt<'_> {
    fn marker_path(&self) -> PathBuf {
        self.home.markers().join(format!("{}.json", self.id))
    }

    /// Records that the attempt is about to put files, named after it, in `folder`. The record is not synced: losing it
    /// would only leave unused files behind.
    pub(crate) fn claim(&self, folder: &Path) -> Result<()> {
        let mut folders = self.folders.lock();
        // A table that keeps no ledger cannot tell whether an attempt committed. `maintain` removes its strays.
        if !folders.insert(folder.to_owned()) || self.home.zone == Zone::Gold {
            return Ok(());
        }
        let folders = folders.iter().filter_map(|own| Some(own.strip_prefix(self.home.lake.root()).ok()?.to_owned()));
        let marker = Marker { attempt: self.id.clone(), batch: self.batch, folders: folders.collect() };
        store::note_json(&self.marker_path(), &marker)
    }

    /// A name for one of the attempt's files. Names sort in the order that they were asked for.
    pub(crate) fn next_name(&self) -> String {
        format!("{}-{:05}.parquet", self.id, self.files.fetch_add(1, Relaxed))
    }

    pub(crate) fn create(&self, folder: &Path, name: &str) -> Result<NewFile> {
        self.claim(folder)?;
        NewFile::create(&folder.join(name))
    }

    /// The last step before a commit.
    fn make_durable(&self) -> Result<()> {
        store::sync_files(&self.unsynced.lock()).context("sync the archive")?;
        for folder in self.folders.lock().iter() {
            store::sync_folder(folder).context(format_args!("sync {}", folder.display()))?;
        }
        store::check_interrupt()?;
        self.home.check_lock()
    }

    fn clear_up(&self) -> Result<()> {
        store::remove(&self.marker_path())?;
        self.home.check_lock().map_or(Ok(()), |()| store::remove(&self.home.landing()))
    }

    /// Commits the batch. `tables` are those of its changes, in the same order, as they were read.
    pub fn commit(mut self, batch: &Batch, tables: Vec<Table>, ledger: &mut Ledger) -> Result<()> {
        self.make_durable()?;
        // From here on only recovery, which can see whether the manifest exists, may remove the files.
        self.kept = true;
        self.home.create_manifest(batch, ledger)?;
        let commits: Vec<_> =
            batch.changes().iter().zip(tables).map(|(change, table)| (change, Mutex::new(Some(table)))).collect();
        parallel_map(&commits, |(change, table)| {
            table.lock().take().map_or(Ok(()), |table| table.commit(change, batch.number))?;
            self.home.remove_stale_indexes(change)
        })?;
        self.clear_up()?;
        if store::is_remote(self.home.lake.root()) { self.home.discard_leftovers(ledger) } else { Ok(()) }
    }

    /// Commits a change to one table, which needs no manifest.
    pub fn commit_alone(mut self, table: Table, change: &TableChange) -> Result<()> {
        self.make_durable()?;
        self.kept = true;
        table.commit_actions(change.actions.clone(), CommitProperties::default())?;
        self.home.remove_stale_indexes(change)?;
        self.clear_up()
    }

    /// Keeps the raw copies of a batch that failed.
    pub fn reject(mut self, rejection: &crate::manifest::Rejection) -> Result<()> {
        self.make_durable()?;
        self.home.record_rejection(rejection)?;
        self.kept = true;
        self.clear_up()
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        // If this fails, the marker stays and the next run tries again.
        if !self.kept && self.home.remove_files_of(&self.id, std::mem::take(self.folders.get_mut())).is_ok() {
            self.clear_up().ok();
        }
    }
}
