//! The commit protocol: write and sync files, create the manifest, then commit each table.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use deltalake_core::kernel::transaction::CommitProperties;
use headwater_rows::parallel_map;
use headwater_spec::{Context, Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    Home, Ledger, Table, Zone,
    disk::{self, NewFile},
    manifest::{Batch, TableChange},
};

/// Tells a later run what an attempt that was killed may have left behind.
#[derive(Serialize, Deserialize)]
struct Marker {
    attempt: String,
    batch: u64,
}

/// One try at a batch. No reader sees its files until it commits, and dropping it removes them.
/// The entity's lock must be held.
pub struct Attempt<'a> {
    pub home: &'a Home,
    /// Starts with the batch number, so that files sort in the order of their batches.
    pub id: String,
    files: AtomicUsize,
    /// The folders that hold its files. They are also listed in the landing zone.
    folders: Mutex<BTreeSet<PathBuf>>,
    kept: bool,
}

impl Home {
    pub fn begin(&self, batch: u64) -> Result<Attempt<'_>> {
        let id = format!("{batch:06}-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        let attempt = Attempt { home: self, id, files: 0.into(), folders: Mutex::default(), kept: false };
        attempt.note(&serde_json::json!(Marker { attempt: attempt.id.clone(), batch }))?;
        Ok(attempt)
    }

    fn marker_path(&self) -> PathBuf {
        self.landing().join("attempt.jsonl")
    }

    /// Finishes the batch that a killed run committed, or removes the files of the one that it did not.
    pub fn recover(&self) -> Result<Ledger> {
        let ledger = self.ledger()?;
        if ledger.batches > 0 {
            let batch = self.batch(ledger.batches)?;
            parallel_map(batch.changes(), |change| {
                // The usual case, told without reading the log.
                let commit = self
                    .lake
                    .zone(change.zone)
                    .join(&change.table)
                    .join(format!("_delta_log/{:020}.json", change.version));
                if !self.marker_path().exists() && commit.exists() {
                    return Ok(());
                }
                let table = self.lake.table(change.zone, &change.table)?;
                let has_files = table.folder().exists();
                if has_files && table.batch()? == change.follows { table.commit(change, batch.number) } else { Ok(()) }
            })?;
        }
        self.discard_leftovers(&ledger)?;
        Ok(ledger)
    }

    /// Empties the landing zone, and removes the files of an attempt that can no longer commit.
    pub fn discard_leftovers(&self, ledger: &Ledger) -> Result<()> {
        let text = std::fs::read_to_string(self.marker_path()).unwrap_or_default();
        let mut lines = text.lines();
        if let Some(Marker { attempt, batch }) = lines.next().and_then(|line| serde_json::from_str(line).ok()) {
            let rejections = self.rejections()?;
            let mut copies =
                rejections.iter().flat_map(|rejection| &rejection.files).filter_map(|file| file.archived.as_ref());
            let committed = batch <= ledger.batches && self.batch(batch)?.attempt == attempt;
            if !committed && !copies.any(|copy| copy.path.contains(&attempt)) {
                let folders = lines.filter_map(|line| serde_json::from_str::<PathBuf>(line).ok());
                folders
                    .into_iter()
                    .try_for_each(|folder| self.remove_files_of(&attempt, &self.lake.root().join(folder)))?;
            }
        }
        disk::remove(&self.landing())
    }

    fn remove_files_of(&self, attempt: &str, folder: &Path) -> Result<()> {
        let is_its = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(attempt));
        disk::list(folder)?.into_iter().filter(is_its).try_for_each(|path| disk::remove(&path))?;
        let zone = folder.ancestors().find(|zone| zone.parent() == Some(self.lake.root()));
        disk::prune(folder, zone.unwrap_or(folder));
        Ok(())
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
    /// Adds a line to the marker. It is not synced: losing it would only leave unused files behind.
    fn note(&self, line: &serde_json::Value) -> Result<()> {
        use std::io::Write;
        let path = self.home.marker_path();
        let file = std::fs::create_dir_all(self.home.landing())
            .and_then(|()| std::fs::File::options().create(true).append(true).open(&path));
        file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
            .context(format_args!("write {}", path.display()))
    }

    /// Records that the attempt is about to put files, named after it, in `folder`.
    pub(crate) fn claim(&self, folder: &Path) -> Result<()> {
        if self.folders.lock().insert(folder.to_owned()) {
            self.note(&folder.strip_prefix(self.home.lake.root()).unwrap_or(folder).to_string_lossy().into())?;
        }
        Ok(())
    }

    /// A name for one of the attempt's files. Names sort in the order that they were asked for.
    pub(crate) fn next_name(&self) -> String {
        format!("{}-{:05}.parquet", self.id, self.files.fetch_add(1, Relaxed))
    }

    pub(crate) fn create(&self, folder: &Path, name: &str) -> Result<NewFile> {
        self.claim(folder)?;
        NewFile::create(&folder.join(name))
    }

    fn sync_folders(&self) -> Result<()> {
        self.folders
            .lock()
            .iter()
            .try_for_each(|folder| disk::sync_folder(folder).context(format_args!("sync {}", folder.display())))
    }

    /// Commits the batch. `tables` are those of its changes, in the same order, as they were read.
    pub fn commit(mut self, batch: &Batch, tables: Vec<Table>, ledger: &mut Ledger) -> Result<()> {
        self.sync_folders()?;
        // From here on only recovery, which can see whether the manifest exists, may remove the files.
        self.kept = true;
        self.home.create_manifest(batch, ledger)?;
        let commits: Vec<_> =
            batch.changes().iter().zip(tables).map(|(change, table)| (change, Mutex::new(Some(table)))).collect();
        parallel_map(&commits, |(change, table)| {
            table.lock().take().map_or(Ok(()), |table| table.commit(change, batch.number))?;
            self.home.remove_stale_indexes(change)
        })?;
        disk::remove(&self.home.landing())
    }

    /// Commits a change to one table, which needs no manifest.
    pub fn commit_alone(mut self, table: Table, change: &TableChange) -> Result<()> {
        self.sync_folders()?;
        self.kept = true;
        table.commit_actions(change.actions.clone(), CommitProperties::default())?;
        self.home.remove_stale_indexes(change)?;
        disk::remove(&self.home.landing())
    }

    /// Keeps the raw copies of a batch that failed.
    pub fn reject(mut self, rejection: &crate::manifest::Rejection) -> Result<()> {
        self.sync_folders()?;
        self.home.record_rejection(rejection)?;
        self.kept = true;
        disk::remove(&self.home.landing())
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        // If this fails, the marker stays and the next run tries again.
        if !self.kept && self.folders.get_mut().iter().all(|folder| self.home.remove_files_of(&self.id, folder).is_ok())
        {
            disk::remove(&self.home.landing()).ok();
        }
    }
}
