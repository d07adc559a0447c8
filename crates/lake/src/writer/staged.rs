//! Rows that come from a query and not from a delivery, made ready for the diff.

use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::Utc;
use headwater_rows::{
    Ordered, Prints,
    parquet::{Group, GroupEncoder},
    preprocess::{Fingerprints, TableShape},
    size_of_rows,
};
use headwater_spec::{Place, Result, SilverType, SortOrder};

use super::{Appender, Delivery, Gone, Policy, Target};
use crate::{
    Attempt, Table, Zone,
    manifest::{Counts, TableChange},
};

const GROUP_ROWS: usize = 64 << 10;
const GROUP_BYTES: usize = 12 << 20;

/// Encodes and hashes rows on all cores, into the landing zone.
pub struct Staged<'a> {
    shape: Arc<TableShape>,
    files: Appender<'a>,
    prints: Prints,
    pending: Vec<RecordBatch>,
    jobs: Ordered<(Option<Group>, Fingerprints)>,
}

impl<'a> Staged<'a> {
    pub fn new(attempt: &'a Attempt, shape: TableShape) -> Self {
        let (prints, (pending, jobs)) = (Prints::within(attempt.home.lake.hash_bytes / 2), Default::default());
        Self {
            shape: Arc::new(shape),
            files: Appender::new(attempt, Zone::Landing, &attempt.home.name()),
            prints,
            pending,
            jobs,
        }
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.pending.push(batch);
        let total = |size: fn(&RecordBatch) -> usize| self.pending.iter().map(size).sum::<usize>();
        if total(RecordBatch::num_rows) < GROUP_ROWS && total(size_of_rows) < GROUP_BYTES {
            Ok(())
        } else {
            self.encode_pending()
        }
    }

    fn encode_pending(&mut self) -> Result<()> {
        let (batches, shape) = (std::mem::take(&mut self.pending), self.shape.clone());
        let ready = self.jobs.push(move || {
            let (mut encoder, mut fingerprints) = (GroupEncoder::default(), Fingerprints::default());
            for batch in &batches {
                let (keys, hashes) = shape.fingerprint(batch);
                fingerprints.keys.extend(keys);
                fingerprints.hashes.extend(hashes);
                encoder.write(batch)?;
            }
            Ok((encoder.finish()?, fingerprints))
        })?;
        ready.map_or(Ok(()), |ready| self.add(ready))
    }

    /// Adds rows that are encoded already.
    pub fn add(&mut self, (group, more): (Option<Group>, Fingerprints)) -> Result<()> {
        self.prints.extend(&more, 0)?;
        group.map_or(Ok(()), |group| self.files.append(group))
    }

    /// Inserts and updates the rows in `target`, and deletes what `gone` says.
    pub fn merge_into(mut self, mut target: Target, gone: &Gone) -> Result<(Counts, Option<(Table, TableChange)>)> {
        self.encode_pending()?;
        while let Some(ready) = self.jobs.pop()? {
            self.add(ready)?;
        }
        let rows = self.files.finish()?.rows()?;
        let place = |row| Place { line: Some(u64::from(row) + 1), ..Place::default() };
        let delivery = Delivery { shape: &self.shape, rows: &rows, prints: &self.prints, place: &place };
        let policy = Policy {
            last_wins: false,
            silver_type: SilverType::Upsert,
            sort_order: SortOrder::Descending,
            slot: Utc::now(),
            zone: chrono_tz::UTC,
            trusts_stored_keys: false,
        };
        let mut diff = target.diff(&delivery, policy, vec![false; rows.rows()], gone)?;
        Ok((diff.counts(rows.rows() as u64), target.apply(&mut diff, &delivery, policy)?))
    }
}
