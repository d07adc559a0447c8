//! A table's past: finding it, and letting go of it.

use std::{collections::HashSet, path::PathBuf};

use chrono::{DateTime, TimeDelta, Utc};
use deltalake_core::{DeltaTable, kernel::Action, protocol::checkpoints::create_checkpoint};
use headwater_rows::parallel_map;
use headwater_spec::{Context, Error, Result};
use headwater_store::{self as store, Listed, block_on};

use crate::Table;

/// A file that no commit names may be one that another writer is about to commit.
const STRAY_AGE: TimeDelta = TimeDelta::days(1);

impl Table {
    fn horizon_path(&self) -> PathBuf {
        self.folder().join("_headwater_horizon.json")
    }

    /// The first version that retention has left whole.
    pub fn horizon(&self) -> Result<u64> {
        Ok(store::read_json(&self.horizon_path())?.unwrap_or(0))
    }

    pub fn check_kept(&self, version: u64) -> Result<()> {
        match self.horizon()? {
            first if version >= first => Ok(()),
            first => {
                Err(Error::data(format!("version {version} is past the retention; the oldest that is kept is {first}"))
                    .in_file(self.folder().display())
                    .remedy("choose a later one; in silver, `headwater rebuild` brings history back from the archive"))
            }
        }
    }

    /// The last version committed by `time`. The log's own times are used, since copying a lake changes those of its files.
    pub fn version_at(&self, time: DateTime<Utc>) -> Result<Option<u64>> {
        let first = self.horizon()?;
        let (mut low, mut high) = (first, self.version().map_or(0, |latest| latest + 1));
        while low < high {
            let middle = low.midpoint(high);
            let time_of = |action| if let Action::CommitInfo(info) = action { info.timestamp } else { None };
            let committed = self.actions_at(middle)?.into_iter().find_map(time_of);
            if committed.unwrap_or(0) <= time.timestamp_millis() { low = middle + 1 } else { high = middle }
        }
        Ok(low.checked_sub(1).filter(|version| *version >= first))
    }

    pub fn as_of(&self, version: u64) -> Result<Self> {
        let latest = self.version().unwrap_or(0);
        if version > latest {
            let name = self.folder().file_name().unwrap_or_default().display();
            return Err(Error::data(format!("{name} has no version {version}; its latest is {latest}"))
                .remedy(format!("see `headwater history {name}`")));
        }
        self.check_kept(version)?;
        let mut delta = DeltaTable::new(self.delta.log_store());
        block_on(delta.load_version(version)).context(format_args!("read {}", self.folder().display()))?;
        Ok(Self { folder: self.folder().to_owned(), delta })
    }

    pub fn checkpoint(&self) -> Result<()> {
        let written = self.folder().join(format!("_delta_log/{:020}.checkpoint.parquet", self.version().unwrap_or(0)));
        if self.version().is_none_or(|version| version == 0) || store::has_file(&written)? {
            return Ok(());
        }
        block_on(create_checkpoint(&self.delta, None))
            .context(format_args!("write a checkpoint of {}", self.folder().display()))
    }

    /// The data and feed files that commits name.
    fn named_in(&self, versions: std::ops::Range<u64>) -> Result<HashSet<String>> {
        let path = |action| match action {
            Action::Add(file) => Some(file.path),
            Action::Remove(file) => Some(file.path),
            Action::Cdc(file) => Some(file.path),
            _ => None,
        };
        let named = parallel_map(&Vec::from_iter(versions), |&version| self.actions_at(version))?;
        Ok(named.into_iter().flatten().filter_map(path).collect())
    }

    /// The files that no version from `first` on needs, apart from those that are `pinned`.
    pub fn expired_files(&self, first: u64, pinned: &HashSet<String>) -> Result<Vec<Listed>> {
        let (horizon, latest) = (self.horizon()?, self.version().unwrap_or(0));
        let first = first.clamp(horizon, latest);
        let (past, mut needed) = (self.named_in(horizon..first)?, self.named_in(first..latest + 1)?);
        needed.extend(self.as_of(first)?.live_paths());
        let files = store::walk(self.folder())?;
        let name =
            |file: &Listed| file.path.strip_prefix(self.folder()).unwrap_or(&file.path).to_string_lossy().into_owned();
        let log_version = |name: &str| name.strip_prefix("_delta_log/")?.get(..20)?.parse::<u64>().ok();
        let checkpoints = files.iter().map(name).filter(|name| name.ends_with(".checkpoint.parquet"));
        let log_start = checkpoints.filter_map(|name| log_version(&name)).filter(|version| *version <= first).max();
        let is_expired = |file: &&Listed| {
            let name = name(file);
            let is_stray = || {
                file.modified < Utc::now() - STRAY_AGE
                    && (name.ends_with(".parquet") || name.contains("/.") || name.starts_with('.'))
            };
            match log_version(&name) {
                Some(version) => Some(version) < log_start,
                None => !needed.contains(&name) && !pinned.contains(&name) && (past.contains(&name) || is_stray()),
            }
        };
        Ok(files.iter().filter(is_expired).cloned().collect())
    }

    /// Gives up the versions before `first`, and removes what [`expired_files`](Self::expired_files) found.
    pub fn expire(&self, first: u64, files: &[Listed]) -> Result<()> {
        let first = first.min(self.version().unwrap_or(0));
        if first > self.horizon()? {
            store::write_json(&self.horizon_path(), &first)?;
        }
        parallel_map(files, |file| store::remove(&file.path)).map(drop)
    }

    /// Makes an old version the latest, by committing its files again.
    pub fn restore_files(self, version: u64) -> Result<()> {
        let (old, failed) = (self.as_of(version)?, format!("restore {}", self.folder().display()));
        if old.live_paths().collect::<HashSet<_>>() == self.live_paths().collect() {
            return Ok(());
        }
        block_on(self.delta.restore().with_version_to_restore(version).into_future()).map(drop).context(failed)
    }
}
