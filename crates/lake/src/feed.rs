//! A table's change feed, as the files of each commit.

use chrono::{DateTime, Utc};
use deltalake_core::{kernel::Action, logstore::get_actions};
use headwater_rows::parquet::RowSet;
use headwater_spec::{Context, Error, Result};
use headwater_store::block_on;

use crate::{Table, delta::BATCH_NOTE};

pub const CHANGE_TYPE: &str = "_change_type";

pub struct Commit {
    pub version: u64,
    pub time: DateTime<Utc>,
    /// Absent if another writer made it.
    pub batch: Option<u64>,
    pub files: Vec<(FeedRows, RowSet)>,
}

/// What the rows of a commit's files are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FeedRows {
    /// Their [`CHANGE_TYPE`] tells.
    Marked,
    Inserted,
    Deleted,
}

impl Table {
    pub(crate) fn actions_at(&self, version: u64) -> Result<Vec<Action>> {
        let failed = format!("read version {version} of {}", self.folder().display());
        let entry = block_on(self.delta.log_store().read_commit_entry(version)).context(&failed)?;
        let entry = entry.ok_or_else(|| {
            Error::system(format!("version {version} is no longer in the table's log"))
                .in_file(self.folder().display())
                .remedy("run `headwater rebuild` for its entity")
        })?;
        get_actions(version, &entry).context(&failed)
    }

    pub fn commit_at(&self, version: u64) -> Result<Commit> {
        let mut commit = Commit { version, time: DateTime::UNIX_EPOCH, batch: None, files: Vec::new() };
        let mut files = Vec::new();
        for action in self.actions_at(version)? {
            match action {
                Action::CommitInfo(info) => {
                    commit.time = info.timestamp.and_then(DateTime::from_timestamp_millis).unwrap_or_default();
                    commit.batch = info.info.get(BATCH_NOTE).and_then(serde_json::Value::as_u64);
                }
                Action::Add(file) if file.deletion_vector.is_some() || !file.partition_values.is_empty() => {
                    return Err(self.changed_by_another_writer("has deletion vectors or partitions"));
                }
                Action::Cdc(file) => files.push((FeedRows::Marked, file.path)),
                Action::Add(file) if file.data_change => files.push((FeedRows::Inserted, file.path)),
                Action::Remove(file) if file.data_change => files.push((FeedRows::Deleted, file.path)),
                _ => {}
            }
        }
        let is_marked = files.iter().any(|(kind, _)| *kind == FeedRows::Marked);
        for kind in if is_marked { &[FeedRows::Marked][..] } else { &[FeedRows::Inserted, FeedRows::Deleted] } {
            let paths = files.iter().filter(|(own, _)| own == kind).map(|(_, path)| self.folder().join(path));
            commit.files.push((*kind, RowSet::open(&paths.collect::<Vec<_>>())?));
        }
        Ok(commit)
    }
}
