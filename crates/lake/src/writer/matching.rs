//! Pairs the rows of a batch with the stored rows that have their keys. A batch whose hashes are not in memory is
//! matched a part of the keys at a time.

use std::{
    cmp::Ordering,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arrow::{
    array::{ArrayRef, AsArray, Decimal128Array, RecordBatch, UInt32Array, UInt64Array},
    datatypes::{UInt32Type, UInt64Type},
};
use headwater_rows::{KeyTable, Partitions, batch, hash, keys_of, parallel_map};
use headwater_spec::{Result, SortOrder};

use super::{
    Delivery, Gone,
    balance::{Balance, Unsettled},
    diff::{comparator, position, sorted},
    index::{FileIndex, Stored},
};

const UNMATCHED: u32 = u32::MAX;
const PART_ROWS: usize = 512 << 10;
const MAX_PARTS: usize = 1024;
/// Odd, and more than any number of rows.
const UNBALANCED: i64 = 1 << 40 | 1;

/// Row numbers are those of the batch (new) or the table (old).
#[derive(Default)]
pub struct Matches {
    /// Pairs of an old and a new row that may differ.
    pub updates: Vec<(u32, u32)>,
    /// The old rows that the batch lacks, less those that are sure to stay.
    pub absent: Vec<u32>,
    pub closed_versions: Vec<(u32, u32)>,
    pub current_rows: usize,
    /// New rows that lost to another of their key.
    pub losers: Vec<u32>,
    pub earlier_versions: Vec<(u32, Vec<u32>)>,
    /// Pairs of new rows that have one key and that nothing chooses between.
    pub clashes: Vec<(u32, u32)>,
}

impl Matches {
    fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::default(), |mut all, part| {
            all.updates.extend(part.updates);
            all.absent.extend(part.absent);
            all.closed_versions.extend(part.closed_versions);
            all.current_rows += part.current_rows;
            all.losers.extend(part.losers);
            all.earlier_versions.extend(part.earlier_versions);
            all.clashes.extend(part.clashes);
            all
        })
    }
}

/// Some rows of one side, in ascending order.
#[derive(Clone, Copy)]
struct Side<'a> {
    keys: &'a [u128],
    hashes: &'a [u64],
    /// The number of each, or else they follow each other from `first_row`.
    rows: Option<&'a [u32]>,
    first_row: u32,
}

impl<'a> Side<'a> {
    fn of_file(index: &'a FileIndex) -> Self {
        Self { keys: &index.keys, hashes: &index.hashes, rows: None, first_row: index.first_row }
    }

    #[inline(always)]
    fn row(&self, at: usize) -> u32 {
        self.rows.map_or(self.first_row + at as u32, |rows| rows[at])
    }

    /// Its unsettled rows. `on_settled` is given the numbers of the others.
    fn to_batch(self, unsettled: &Unsettled, mut on_settled: impl FnMut(u32)) -> Result<RecordBatch> {
        let is_kept = |&at: &usize| {
            let is_kept = unsettled.holds(self.keys[at]);
            if !is_kept {
                on_settled(self.row(at));
            }
            is_kept
        };
        let kept: Vec<usize> = (0..self.keys.len()).filter(is_kept).collect();
        let columns: [ArrayRef; 3] = [
            Arc::new(UInt32Array::from_iter_values(kept.iter().map(|&at| self.row(at)))),
            Arc::new(UInt64Array::from_iter_values(kept.iter().map(|&at| self.hashes[at]))),
            Arc::new(Decimal128Array::from_iter_values(kept.iter().map(|&at| self.keys[at] as i128))),
        ];
        batch(kept.len(), columns.map(|column| ("", column)))
    }
}

/// One side's rows in a partition.
#[derive(Default)]
struct Gathered(Vec<u128>, Vec<u64>, Vec<u32>);

impl Gathered {
    fn new(mut batches: Vec<RecordBatch>) -> Self {
        batches.sort_by_key(|batch| batch.column(0).as_primitive::<UInt32Type>().value(0));
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let mut all = Self(Vec::with_capacity(rows), Vec::with_capacity(rows), Vec::with_capacity(rows));
        for batch in batches {
            all.0.extend_from_slice(bytemuck::cast_slice(keys_of(&batch)));
            all.1.extend_from_slice(batch.column(1).as_primitive::<UInt64Type>().values());
            all.2.extend_from_slice(batch.column(0).as_primitive::<UInt32Type>().values());
        }
        all
    }

    fn side(&self) -> Side<'_> {
        Side { keys: &self.0, hashes: &self.1, rows: Some(&self.2), first_row: 0 }
    }
}

pub struct Matcher<'a> {
    pub stored: &'a Stored<'a>,
    pub new: &'a Delivery<'a>,
    pub sort_order: SortOrder,
    pub last_wins: bool,
    pub skipped: &'a [bool],
    pub gone: &'a Gone,
    /// Rows with equal hashes may differ all the same.
    pub doubts_hashes: bool,
    pub trusts_stored_keys: bool,
    /// For each new row, whether a stored one stands for it.
    pub claimed: Vec<AtomicBool>,
}

/// Some of the batch's rows, to be found by key. Rows are known by their position in `new`.
struct Lookup<'a> {
    new: Side<'a>,
    table: KeyTable<'a>,
    is_unique: Vec<bool>,
    /// For the first row of a repeated key: the rows that stored rows can match, last to be taken first.
    stand_ins: HashMap<u32, Vec<u32>>,
}

/// A stored row whose key the batch repeats: its number, its hash, and the first new row of the key.
type Contested = (u32, u64, u32);

impl Matcher<'_> {
    pub fn run(&self) -> Result<Matches> {
        let prints = self.new.prints;
        if !prints.is_spilled() {
            let (keys, hashes) = prints.read(0..prints.rows())?;
            let probe = |lookup: &Lookup| self.each_stored(|old| Ok(self.probe(lookup, old)));
            return self.match_part(Side { keys: &keys, hashes: &hashes, rows: None, first_row: 0 }, probe);
        }
        let (unsettled, room) = (self.unsettled()?, self.stored.target.attempt.home.lake.hash_bytes);
        let partitions =
            Partitions::new(unsettled.share_of(prints.rows()).div_ceil(PART_ROWS).clamp(1, MAX_PARTS), room)?;
        self.each_new(|new| {
            partitions.add(0, &new.to_batch(&unsettled, |row| self.claimed[row as usize].store(true, Relaxed))?)
        })?;
        let settled = self.each_stored(|old| {
            let mut current_rows = 0;
            partitions.add(1, &old.to_batch(&unsettled, |_| current_rows += 1)?)?;
            Ok(Matches { current_rows, ..Matches::default() })
        })?;
        let parts = parallel_map(&Vec::from_iter(0..partitions.count()), |&partition| {
            let sides: Vec<Gathered> = partitions.take(partition, 2)?.into_iter().map(Gathered::new).collect();
            self.match_part(sides[0].side(), |lookup| Ok(vec![self.probe(lookup, sides[1].side())]))
        });
        Ok(Matches::join(parts?.into_iter().chain(settled)))
    }

    fn each_new(&self, visit: impl Fn(Side) -> Result<()> + Sync) -> Result<()> {
        let visited = parallel_map(&self.new.prints.blocks(), |rows| {
            let (keys, hashes) = self.new.prints.read(rows.clone())?;
            visit(Side { keys: &keys, hashes: &hashes, rows: None, first_row: rows.start as u32 })
        });
        visited.map(drop)
    }

    fn each_stored<R: Send>(&self, visit: impl Fn(Side) -> Result<R> + Sync) -> Result<Vec<R>> {
        parallel_map(&Vec::from_iter(0..self.stored.files()), |&file| visit(Side::of_file(&*self.stored.index(file)?)))
    }

    /// A key that the batch repeats cannot be balanced, unless the table repeats it too.
    fn unsettled(&self) -> Result<Unsettled> {
        if self.doubts_hashes || !self.trusts_stored_keys {
            return Ok(Unsettled::everything());
        }
        let balance = Balance::within(self.stored.target.attempt.home.lake.hash_bytes);
        self.each_new(|new| {
            balance.add(new.keys, new.hashes, |at| if self.skipped[new.row(at) as usize] { UNBALANCED } else { 1 });
            Ok(())
        })?;
        self.each_stored(|old| {
            balance.add(old.keys, old.hashes, |_| -1);
            Ok(())
        })?;
        Ok(balance.unsettled())
    }

    fn match_part(
        &self,
        new: Side,
        probe: impl FnOnce(&Lookup) -> Result<Vec<(Matches, Vec<Contested>)>>,
    ) -> Result<Matches> {
        let mut is_unique: Vec<bool> = (0..new.keys.len()).map(|at| !self.skipped[new.row(at) as usize]).collect();
        let table = KeyTable::build(new.keys, |at| is_unique[at])?;
        table
            .repeats
            .iter()
            .for_each(|&(first, later)| (is_unique[first as usize], is_unique[later as usize]) = (false, false));
        let rows_of = |repeats: &[(u32, u32)]| {
            (repeats[0].0, repeats.iter().rev().map(|(_, later)| *later).chain([repeats[0].0]).collect())
        };
        let stand_ins = table.repeats.chunk_by(|a, b| a.0 == b.0).map(rows_of).collect();
        let (mut lookup, mut own) = (Lookup { new, table, is_unique, stand_ins }, Matches::default());
        if !self.new.shape.key.is_empty() {
            self.choose_winners(&mut lookup, &mut own)?;
        }
        let (parts, contested): (Vec<_>, Vec<_>) = probe(&lookup)?.into_iter().unzip();
        for (old_row, old_hash, first) in contested.into_iter().flatten() {
            let rows = lookup.stand_ins.entry(first).or_default();
            let is_free =
                |at: &&u32| old_hash == hash::CLOSED || !self.claimed[new.row(**at as usize) as usize].load(Relaxed);
            let found = rows.iter().rev().find(is_free).copied().unwrap_or(UNMATCHED);
            rows.truncate((rows.len() - 1).max(1));
            self.judge((old_row, new.keys[first as usize], old_hash), found, &new, &mut own);
        }
        Ok(Matches::join(parts.into_iter().chain([own])))
    }

    fn probe(&self, lookup: &Lookup, old: Side) -> (Matches, Vec<Contested>) {
        let (mut found, mut matches, mut contested) = (vec![UNMATCHED; old.keys.len()], Matches::default(), Vec::new());
        lookup.table.probe(old.keys, |at| lookup.is_unique[at], |position, at| found[position] = at);
        for (position, ((&key, &hash), at)) in old.keys.iter().zip(old.hashes).zip(found).enumerate() {
            if at != UNMATCHED && !lookup.is_unique[at as usize] {
                contested.push((old.row(position), hash, at));
            } else {
                self.judge((old.row(position), key, hash), at, &lookup.new, &mut matches);
            }
        }
        (matches, contested)
    }

    /// Notes what becomes of a stored row, given the position of the new one that it matches.
    #[inline(always)]
    fn judge(&self, (old_row, key, hash): (u32, u128, u64), at: u32, new: &Side, out: &mut Matches) {
        let row = (at != UNMATCHED).then(|| new.row(at as usize));
        if hash == hash::CLOSED {
            return out.closed_versions.extend(row.map(|row| (old_row, row)));
        }
        out.current_rows += 1;
        match (row.filter(|&row| !self.claimed[row as usize].swap(true, Relaxed)), self.gone) {
            (Some(row), _) if self.doubts_hashes || hash != new.hashes[at as usize] => out.updates.push((old_row, row)),
            (Some(_), _) => {}
            (None, Gone::Under(keys))
                if keys.is_empty() || (self.new.shape.parent.is_none() && !keys.contains(&key)) => {}
            (None, _) => out.absent.push(old_row),
        }
    }

    /// Leaves one row for each repeated key: the latest by `valid_from`, and then the last or any of identical rows.
    fn choose_winners(&self, Lookup { new, stand_ins, .. }: &mut Lookup, out: &mut Matches) -> Result<()> {
        let (row, identities) = (|at: u32| new.row(at as usize), self.new.prints.identities());
        let identity = |at: u32| identities.get(row(at) as usize).unwrap_or(&new.hashes[at as usize]);
        let rows = sorted(stand_ins.values().flatten().map(|&at| row(at)));
        let times = self
            .new
            .shape
            .valid_from
            .as_ref()
            .map(|field| self.new.rows.read(std::slice::from_ref(field), &rows))
            .transpose()?;
        let compare = times.map(|times| comparator(times.column(0), times.column(0), self.sort_order)).transpose()?;
        let compare = |a: u32, b: u32| {
            compare
                .as_ref()
                .map_or(Ordering::Equal, |compare| compare(position(&rows, row(a)), position(&rows, row(b))))
        };
        for versions in stand_ins.values_mut() {
            versions.sort_by(|&a, &b| compare(a, b).then(if self.last_wins { a.cmp(&b) } else { b.cmp(&a) }));
            let Some(winner) = versions.pop() else { continue };
            let mut tied = versions.iter().rev().take_while(|&&at| !self.last_wins && compare(at, winner).is_eq());
            out.clashes.extend(tied.find(|&&at| identity(at) != identity(winner)).map(|&at| (row(winner), row(at))));
            out.losers.extend(versions.iter().map(|&at| row(at)));
            versions.retain(|&at| compare(at, winner).is_lt());
            versions.dedup_by(|a, b| compare(*a, *b).is_eq());
            let earlier: Vec<u32> = std::mem::replace(versions, vec![winner]).into_iter().map(row).collect();
            out.earlier_versions.extend((!earlier.is_empty()).then_some((row(winner), earlier)));
        }
        Ok(())
    }
}
