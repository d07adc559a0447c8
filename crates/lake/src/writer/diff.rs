//! Which rows of a batch are inserts and updates, and which stored rows have gone.

use std::{cmp::Ordering, collections::HashMap, sync::atomic::Ordering::Relaxed};

use arrow::{
    array::{Array, ArrayRef, make_comparator},
    compute::SortOptions,
    datatypes::FieldRef,
    util::display::array_value_to_string,
};
use headwater_rows::{hash, parquet::RowSet};
use headwater_spec::{Context, Error, Result, SilverType, SortOrder};

use super::{
    Delivery, Policy,
    index::Stored,
    matching::{Matcher, Matches},
};
use crate::manifest::Counts;

pub type KeySet = foldhash::HashSet<u128>;

/// Which of the stored rows that a batch lacks are deleted. The keys are those of a row's parent, or
/// in the entity's own table those of the row itself.
#[derive(Clone)]
pub enum Gone {
    Except(KeySet),
    Under(KeySet),
}

/// Row numbers are those of the batch (new) or the table (old). Every list is sorted.
#[derive(Default)]
pub struct Diff {
    pub inserts: Vec<u32>,
    /// Pairs of an old and a new row.
    pub updates: Vec<(u32, u32)>,
    pub deletes: Vec<u32>,
    /// The new rows that have no effect, and whose children have none either.
    pub skipped: Vec<bool>,
    /// The current rows before the batch.
    pub current_rows: usize,
    /// Old rows that stay although the batch does not hold them as they are. Listed only under [`Gone::Except`].
    pub(super) retained: Vec<u32>,
    /// For a new row: the rows of its key that lost to it by `valid_from`, oldest first.
    pub(super) earlier_versions: HashMap<u32, Vec<u32>>,
    /// Pairs of a closed old version and the new row of its key.
    pub(super) closed_versions: Vec<(u32, u32)>,
}

/// Orders `valid_from` values so that the current one is the greatest. Null loses to any value.
pub fn comparator(
    left: &ArrayRef,
    right: &ArrayRef,
    order: SortOrder,
) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
    make_comparator(left, right, SortOptions { descending: order == SortOrder::Ascending, nulls_first: true })
        .context("compare `valid_from`")
}

/// The sorted, distinct rows of `rows`.
pub fn sorted(rows: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut rows: Vec<u32> = rows.into_iter().collect();
    rows.sort_unstable();
    rows.dedup();
    rows
}

/// Where `row` is in `rows`, which holds it.
pub fn position(rows: &[u32], row: u32) -> usize {
    rows.partition_point(|&other| other < row)
}

impl Diff {
    pub(super) fn new(
        stored: &Stored,
        new: &Delivery,
        policy: Policy,
        mut skipped: Vec<bool>,
        gone: &Gone,
    ) -> Result<Self> {
        let keeps_missing =
            policy.silver_type == SilverType::Upsert && new.shape.parent.is_none() && !new.shape.missing.is_empty();
        let claimed = skipped.iter().map(|_| false.into()).collect();
        let matcher = Matcher {
            stored,
            new,
            sort_order: policy.sort_order,
            last_wins: policy.last_wins && new.shape.parent.is_none(),
            skipped: &skipped,
            gone,
            doubts_hashes: keeps_missing,
            trusts_stored_keys: policy.trusts_stored_keys,
            claimed,
        };
        let (
            Matches { mut updates, mut absent, mut closed_versions, current_rows, losers, earlier_versions, clashes },
            claimed,
        ) = (matcher.run()?, matcher.claimed);
        if let Some(&clash) = clashes.iter().min() {
            return Err(repeated_key(clash, clashes.len(), new)?);
        }
        losers.into_iter().for_each(|row| skipped[row as usize] = true);
        updates.sort_unstable();
        absent.sort_unstable();
        closed_versions.sort_unstable();
        let free = || {
            (0..)
                .zip(claimed.iter().zip(&skipped))
                .filter(|(_, (claimed, skipped))| !claimed.load(Relaxed) && !**skipped)
        };
        let mut inserts = Vec::with_capacity(free().count());
        inserts.extend(free().map(|(row, _)| row));
        let (old, earlier_versions) = (stored.rows(), earlier_versions.into_iter().collect());
        let mut diff =
            Self { inserts, updates, skipped, current_rows, earlier_versions, closed_versions, ..Self::default() };
        diff.drop_older_updates(old, new, policy.sort_order)?;
        if keeps_missing {
            diff.drop_unchanged_updates(old, new)?;
        }
        diff.sort_out(absent, stored, new, gone)?;
        diff.retained.sort_unstable();
        Ok(diff)
    }

    pub fn counts(&self, read: u64) -> Counts {
        let [inserted, updated, deleted] =
            [self.inserts.len(), self.updates.len(), self.deletes.len()].map(|rows| rows as u64);
        Counts { read, inserted, updated, deleted, rejected: 0 }
    }

    fn drop_older_updates(&mut self, old: &RowSet, new: &Delivery, order: SortOrder) -> Result<()> {
        let Some(field) = new.shape.valid_from.as_ref().map(std::slice::from_ref) else { return Ok(()) };
        let (old_rows, new_rows) = self.updated_rows();
        let compare =
            comparator(old.read(field, &old_rows)?.column(0), new.rows.read(field, &new_rows)?.column(0), order)?;
        for (pair, (old_row, new_row)) in std::mem::take(&mut self.updates).into_iter().enumerate() {
            if compare(pair, position(&new_rows, new_row)).is_gt() {
                self.skipped[new_row as usize] = true;
                self.retained.push(old_row);
            } else {
                self.updates.push((old_row, new_row));
            }
        }
        Ok(())
    }

    /// Stored hashes cover columns that the batch lacks, so the delivered columns are compared afresh.
    fn drop_unchanged_updates(&mut self, old: &RowSet, new: &Delivery) -> Result<()> {
        let delivered: Vec<FieldRef> =
            new.shape.tracked.iter().filter(|field| !new.shape.missing.contains(field.name())).cloned().collect();
        let hashes = |set: &RowSet, rows: &[u32]| {
            set.map(&delivered, rows, |batch| Ok(new.shape.fingerprint(&batch).1)).map(|parts| parts.concat())
        };
        let (old_rows, new_rows) = self.updated_rows();
        let (mut before, after) = (hashes(old, &old_rows)?.into_iter(), hashes(new.rows, &new_rows)?);
        self.updates.retain(|&(_, row)| before.next() != Some(after[position(&new_rows, row)]));
        Ok(())
    }

    /// The old and the new rows of the updates, each sorted.
    pub(super) fn updated_rows(&self) -> (Vec<u32>, Vec<u32>) {
        (self.updates.iter().map(|(old, _)| *old).collect(), sorted(self.updates.iter().map(|(_, new)| *new)))
    }

    /// Divides the stored rows that the batch lacks into those that go and those that stay.
    fn sort_out(&mut self, absent: Vec<u32>, stored: &Stored, new: &Delivery, gone: &Gone) -> Result<()> {
        let (Gone::Except(keys) | Gone::Under(keys), listed_go) = (gone, matches!(gone, Gone::Under(_)));
        let goes = |owners: Vec<u128>| owners.iter().map(|owner| keys.contains(owner) == listed_go).collect::<Vec<_>>();
        let going = match new.shape.parent {
            _ if keys.is_empty() || (listed_go && new.shape.parent.is_none()) => {
                self.deletes = absent;
                return Ok(());
            }
            None => goes(stored.keys(&absent)?),
            Some(_) => {
                let of_parents = |batch: arrow::array::RecordBatch| {
                    Ok(goes(hash::keys(&batch.columns().iter().map(Some).collect::<Vec<_>>(), batch.num_rows())))
                };
                stored
                    .rows()
                    .map(&new.shape.key[..new.shape.parent_key_length.min(new.shape.key.len())], &absent, of_parents)?
                    .concat()
            }
        };
        for (row, goes) in absent.into_iter().zip(going) {
            if goes {
                self.deletes.push(row);
            } else if !listed_go {
                self.retained.push(row);
            }
        }
        Ok(())
    }
}

fn repeated_key((first, later): (u32, u32), count: usize, new: &Delivery) -> Result<Error> {
    let key = new.rows.read(&new.shape.key, &[first])?;
    let part = |(field, values): (&FieldRef, &ArrayRef)| match array_value_to_string(values, 0) {
        _ if field.metadata().contains_key("headwater.sensitive") => format!("{} (private)", field.name()),
        Ok(text) if values.is_valid(0) => format!("{} = {}", field.name(), text.escape_debug()),
        _ => format!("{} = null", field.name()),
    };
    let key: Vec<String> = new.shape.key.iter().zip(key.columns()).map(part).collect();
    let (first, later) = ((new.place)(first), (new.place)(later));
    let file =
        first.file.filter(|file| Some(file) != later.file.as_ref()).map_or(String::new(), |file| format!(" of {file}"));
    let others = if count > 1 { format!(" ({count} keys repeat)") } else { String::new() };
    let (tie, remedy) = match &new.shape.valid_from {
        Some(field) => (format!(" the same {} but", field.name()), "correct the rows, or add a column to `keys`"),
        None => {
            (String::new(), "add a column to `keys`, or set `valid_from` to the column that says which row is current")
        }
    };
    let message = format!(
        "the key {} is repeated: line {}{file} has it too, with{tie} other values{others}",
        key.join(", "),
        first.line.unwrap_or(0)
    );
    Ok(Error { place: Box::new(later), ..Error::data(message).remedy(remedy) })
}
