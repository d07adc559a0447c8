//! Which rows of a batch are inserts and updates, and which stored rows have gone.

use std::{cmp::Ordering, collections::HashMap};

use arrow::{
    array::{Array, ArrayRef, make_comparator},
    compute::SortOptions,
    datatypes::FieldRef,
    util::display::array_value_to_string,
};
use headwater_rows::{KeyTable, hash, parallel_map, parquet::RowSet};
use headwater_spec::{Context, Error, Result, SilverType, SortOrder};

use super::{
    Delivery, Policy,
    index::{FileIndex, locate},
};
use crate::manifest::Counts;

const UNMATCHED: u32 = u32::MAX;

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
fn comparator(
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
        old: &RowSet,
        index: &[FileIndex],
        new: &Delivery,
        policy: Policy,
        skipped: Vec<bool>,
        gone: &Gone,
    ) -> Result<Self> {
        let table = KeyTable::build(&new.fingerprints.keys, |row| !skipped[row])?;
        let mut is_unique: Vec<bool> = skipped.iter().map(|skipped| !skipped).collect();
        table
            .repeats
            .iter()
            .for_each(|&(first, later)| (is_unique[first as usize], is_unique[later as usize]) = (false, false));
        let mut diff = Self { skipped, ..Self::default() };
        // For the first row of a repeated key: the rows that stored rows can match, last to be taken first.
        let mut stand_ins: HashMap<u32, Vec<u32>> = HashMap::new();
        for repeats in table.repeats.chunk_by(|a, b| a.0 == b.0) {
            stand_ins
                .insert(repeats[0].0, repeats.iter().rev().map(|(_, later)| *later).chain([repeats[0].0]).collect());
        }
        if !new.shape.key.is_empty() {
            diff.choose_winners(&mut stand_ins, new, policy.sort_order)?;
        }

        let matches = parallel_map(index, |file| {
            let mut rows = vec![UNMATCHED; file.keys.len()];
            table.probe(&file.keys, |row| is_unique[row], |position, row| rows[position] = row);
            Ok(rows)
        })?;
        drop(table);
        let keeps_missing =
            policy.silver_type == SilverType::Upsert && new.shape.parent.is_none() && !new.shape.missing.is_empty();
        let mut claimed = diff.skipped.clone();
        let mut absent = Vec::new();
        for (file, matches) in index.iter().zip(matches) {
            for ((old_row, mut row), &old_hash) in (file.first_row..).zip(matches).zip(&file.hashes) {
                if row != UNMATCHED && !is_unique[row as usize] {
                    let mut free =
                        stand_ins[&row].iter().rev().filter(|&&row| old_hash == hash::CLOSED || !claimed[row as usize]);
                    let first = std::mem::replace(&mut row, free.next().copied().unwrap_or(UNMATCHED));
                    stand_ins.entry(first).and_modify(|rows| rows.truncate((rows.len() - 1).max(1)));
                }
                if old_hash == hash::CLOSED {
                    diff.closed_versions.extend((row != UNMATCHED).then_some((old_row, row)));
                    continue;
                }
                diff.current_rows += 1;
                if row == UNMATCHED || std::mem::replace(&mut claimed[row as usize], true) {
                    absent.push(old_row);
                } else if keeps_missing || old_hash != new.fingerprints.hashes[row as usize] {
                    diff.updates.push((old_row, row));
                }
            }
        }
        diff.inserts = (0..).zip(claimed).filter(|(_, claimed)| !claimed).map(|(row, _)| row).collect();
        diff.drop_older_updates(old, new, policy.sort_order)?;
        if keeps_missing {
            diff.drop_unchanged_updates(old, new)?;
        }
        diff.sort_out(absent, old, index, new, gone)?;
        Ok(diff)
    }

    pub fn counts(&self, read: u64) -> Counts {
        let [inserted, updated, deleted] =
            [self.inserts.len(), self.updates.len(), self.deletes.len()].map(|rows| rows as u64);
        Counts { read, inserted, updated, deleted, rejected: 0 }
    }

    /// Leaves one row for each repeated key: the latest by `valid_from`, or any of identical rows.
    fn choose_winners(
        &mut self,
        repeated: &mut HashMap<u32, Vec<u32>>,
        new: &Delivery,
        order: SortOrder,
    ) -> Result<()> {
        let prints = new.fingerprints;
        let identities = if prints.identities.is_empty() { &prints.hashes } else { &prints.identities };
        let rows = sorted(repeated.values().flatten().copied());
        let times =
            new.shape.valid_from.as_ref().map(|field| new.rows.read(std::slice::from_ref(field), &rows)).transpose()?;
        let compare = times.map(|times| comparator(times.column(0), times.column(0), order)).transpose()?;
        let compare = |a: u32, b: u32| {
            compare.as_ref().map_or(Ordering::Equal, |compare| compare(position(&rows, a), position(&rows, b)))
        };
        let mut clashes = Vec::new();
        for versions in repeated.values_mut() {
            versions.sort_by(|&a, &b| compare(a, b).then(b.cmp(&a)));
            let Some(winner) = versions.pop() else { continue };
            let mut tied = versions.iter().rev().take_while(|&&row| compare(row, winner).is_eq());
            clashes.extend(
                tied.find(|&&row| identities[row as usize] != identities[winner as usize]).map(|&row| (winner, row)),
            );
            versions.iter().for_each(|&row| self.skipped[row as usize] = true);
            versions.retain(|&row| compare(row, winner).is_lt());
            versions.dedup_by(|a, b| compare(*a, *b).is_eq());
            let earlier = std::mem::replace(versions, vec![winner]);
            self.earlier_versions.extend((!earlier.is_empty()).then_some((winner, earlier)));
        }
        clashes.iter().min().map_or(Ok(()), |&clash| Err(repeated_key(clash, clashes.len(), new)?))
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
    fn sort_out(
        &mut self,
        absent: Vec<u32>,
        old: &RowSet,
        index: &[FileIndex],
        new: &Delivery,
        gone: &Gone,
    ) -> Result<()> {
        let (Gone::Except(keys) | Gone::Under(keys)) = gone;
        let listed_go = matches!(gone, Gone::Under(_));
        if keys.is_empty() {
            self.deletes = if listed_go { Vec::new() } else { absent };
            return Ok(());
        }
        let owners: Vec<u128> = match new.shape.parent {
            None => absent.iter().map(|&row| locate(index, row).0).collect(),
            Some(_) => {
                let hash_parent = |batch: arrow::array::RecordBatch| {
                    Ok(hash::keys(&batch.columns().iter().map(Some).collect::<Vec<_>>(), batch.num_rows()))
                };
                old.map(&new.shape.key[..new.shape.parent_key_length.min(new.shape.key.len())], &absent, hash_parent)?
                    .concat()
            }
        };
        for (row, owner) in absent.into_iter().zip(owners) {
            if keys.contains(&owner) == listed_go {
                self.deletes.push(row);
            } else if !listed_go {
                self.retained.push(row);
            }
        }
        self.retained.sort_unstable();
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
