//! The cheapest way to carry out a diff.

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::take_record_batch,
    datatypes::FieldRef,
};
use headwater_rows::parquet::RowSet;
use headwater_spec::{Context, Result, SilverType};

use super::{
    Delivery, Diff, Policy,
    diff::{position, sorted},
};

/// Updates are made in place up to this many values, which are all in memory at once.
const MAX_PATCH_VALUES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Insert,
    Before,
    After,
    Delete,
}

impl Change {
    pub fn name(self) -> &'static str {
        ["insert", "update_preimage", "update_postimage", "delete"][self as usize]
    }
}

/// Rows for the change feed, sorted, each with its kind of change.
#[derive(Default)]
pub struct Feed {
    pub rows: Vec<u32>,
    pub changes: Vec<Change>,
}

impl Feed {
    pub fn new(parts: &[(&[u32], Change)]) -> Self {
        let mut all: Vec<(u32, Change)> =
            parts.iter().flat_map(|(rows, change)| rows.iter().map(|row| (*row, *change))).collect();
        all.sort();
        let (rows, changes) = all.into_iter().unzip();
        Self { rows, changes }
    }
}

/// What to do with the rows of a table (old) and of a batch (new). Every list is sorted.
#[derive(Default)]
pub struct Edit {
    /// Every old file goes.
    pub replaces_all: bool,
    pub removed: Vec<u32>,
    /// New values, for some of the columns, of exactly the old rows that the feed has as [`Change::Before`].
    pub patch: Option<RecordBatch>,
    pub patched: Vec<u32>,
    pub added: Vec<u32>,
    /// Further columns for the added rows.
    pub extra: Option<RecordBatch>,
    pub old_feed: Feed,
    pub new_feed: Feed,
}

impl Edit {
    pub fn new(diff: &mut Diff, old: &RowSet, new: &Delivery, policy: Policy) -> Result<Self> {
        let (before, after) = diff.updated_rows();
        let old_feed = Feed::new(&[(&before, Change::Before), (&diff.deletes, Change::Delete)]);
        if old_feed.rows.is_empty() {
            return Ok(Self { added: std::mem::take(&mut diff.inserts), ..Self::default() });
        }
        let shape = new.shape;
        let kept_columns = Some(&shape.missing).filter(|missing| {
            !missing.is_empty() && policy.silver_type == SilverType::Upsert && shape.parent.is_none()
        });
        let new_feed = |after| Feed::new(&[(after, Change::After), (&diff.inserts, Change::Insert)]);

        // If the batch is exactly what the table is to become, its encoded rows can be copied as they are.
        let accepted = || (0..).zip(&diff.skipped).filter(|(_, skipped)| !**skipped).map(|(row, _)| row);
        let becomes_batch = diff.current_rows + diff.inserts.len() - diff.deletes.len() == accepted().count()
            && shape.tracked.len() == shape.fields.len()
            && kept_columns.is_none();
        let touched_files = sorted(
            old.groups.iter().filter(|group| !group.within(&old_feed.rows).is_empty()).map(|group| group.file as u32),
        );
        let touched_rows: usize =
            touched_files.iter().flat_map(|&file| old.groups_of(file as usize)).map(|group| group.rows.len()).sum();
        if becomes_batch && touched_rows * 4 > old.rows() {
            let mut added = Vec::with_capacity(diff.skipped.len());
            added.extend(accepted());
            return Ok(Self { replaces_all: true, added, new_feed: new_feed(&after), old_feed, ..Self::default() });
        }

        if kept_columns.is_none() && after.len() * shape.fields.len() > MAX_PATCH_VALUES {
            let new_feed = new_feed(&after);
            return Ok(Self {
                removed: old_feed.rows.clone(),
                added: new_feed.rows.clone(),
                old_feed,
                new_feed,
                ..Self::default()
            });
        }
        let delivered: Vec<FieldRef> = shape
            .fields
            .iter()
            .filter(|field| kept_columns.is_none_or(|kept| !kept.contains(field.name())))
            .cloned()
            .collect();
        let order = UInt32Array::from_iter_values(diff.updates.iter().map(|(_, row)| position(&after, *row) as u32));
        let patch = take_record_batch(&new.rows.read(&delivered, &after)?, &order).context("gather the updates")?;
        Ok(Self {
            removed: diff.deletes.clone(),
            patch: Some(patch),
            patched: before,
            added: diff.inserts.clone(),
            new_feed: new_feed(&[]),
            old_feed,
            ..Self::default()
        })
    }
}
