use headwater_spec::Result;

use crate::{parallel_map, threads};

const EMPTY: u32 = 0;
const SIEVED_KEYS: usize = 400_000;
/// Slots are fetched this many at a time, so that their cache misses overlap.
const LOOK_AHEAD: usize = 32;

/// Finds rows by key hash. It holds row numbers only, in one shard per thread.
pub struct KeyTable<'a> {
    keys: &'a [u128],
    shards: Vec<Vec<u32>>,
    /// A slot holds a row number plus one in these bits, and bits of the key in the others.
    row_mask: u32,
    /// For few keys: a bit for each, which turns most others away before they can mispredict a search.
    sieve: Vec<u64>,
    /// Each later row of a repeated key, as (first row, later row), sorted.
    pub repeats: Vec<(u32, u32)>,
}

/// Scales 32 bits of a hash to `0..length`.
#[inline(always)]
fn scale(bits: u32, length: usize) -> usize {
    ((u64::from(bits) * length as u64) >> 32) as usize
}

impl<'a> KeyTable<'a> {
    /// Indexes the rows that `include` accepts. There must be fewer than `u32::MAX`.
    pub fn build(keys: &'a [u128], include: impl Fn(usize) -> bool + Sync) -> Result<Self> {
        let row_mask = u32::MAX >> (keys.len() as u32 | 1).leading_zeros();
        let mut table = Self { keys, shards: Vec::new(), row_mask, sieve: Vec::new(), repeats: Vec::new() };
        if keys.len() <= SIEVED_KEYS {
            table.sieve = vec![0; keys.len() / 3 + 1];
            for &key in keys {
                let bit = table.sieve_bit(key);
                table.sieve[bit / 64] |= 1 << (bit % 64);
            }
        }
        let count = if keys.len() < 100_000 { 1 } else { (threads() - 1).min(8) };
        let built = parallel_map(&Vec::from_iter(0..count), |&shard| {
            let own = |key: u128| scale((key >> 64) as u32, count) == shard;
            // Repeats of one key can crowd a shard, but they take no slot.
            let mut slots = vec![EMPTY; keys.len() * 2 / count + 64];
            let mut repeats = Vec::new();
            let mut rows = [0; 2 * LOOK_AHEAD];
            for (block, keys) in keys.chunks(rows.len()).enumerate() {
                let mut length = 0;
                for (row, &key) in (block * rows.len()..).zip(keys) {
                    rows[length] = row;
                    length += usize::from(own(key) & include(row));
                }
                touch(&slots, rows[..length].iter().map(|&row| table.keys[row]));
                for &row in &rows[..length] {
                    let key = table.keys[row];
                    match table.search(&slots, key) {
                        Ok(first) => repeats.push((first, row as u32)),
                        Err(free) => slots[free] = table.tag(key) | (row as u32 + 1),
                    }
                }
            }
            Ok((slots, repeats))
        })?;
        for (slots, repeats) in built {
            table.shards.push(slots);
            table.repeats.extend(repeats);
        }
        table.repeats.sort_unstable();
        Ok(table)
    }

    #[inline(always)]
    fn sieve_bit(&self, key: u128) -> usize {
        scale((key >> 32) as u32, self.sieve.len() * 64)
    }

    #[inline(always)]
    fn tag(&self, key: u128) -> u32 {
        (key >> 32) as u32 & !self.row_mask
    }

    /// The key's first row, or else the free slot where it belongs.
    #[inline(always)]
    fn search(&self, slots: &[u32], key: u128) -> Result<u32, usize> {
        let tag = self.tag(key);
        let mut index = scale(key as u32, slots.len());
        loop {
            let slot = slots[index];
            if slot == EMPTY {
                return Err(index);
            }
            let row = (slot & self.row_mask) - 1;
            if slot & !self.row_mask == tag && self.keys[row as usize] == key {
                return Ok(row);
            }
            index = if index + 1 == slots.len() { 0 } else { index + 1 };
        }
    }

    #[inline(always)]
    fn shard(&self, key: u128) -> &[u32] {
        &self.shards[scale((key >> 64) as u32, self.shards.len())]
    }

    /// Calls `found` with the position of each of `keys` that is in the table, and the first row that has it.
    /// `is_unique` must accept only rows that were indexed and whose key is not repeated.
    pub fn probe(&self, keys: &[u128], is_unique: impl Fn(usize) -> bool, mut found: impl FnMut(usize, u32)) {
        // Snapshots mostly keep their order, so the row after the last match is tried first.
        let mut expected = 0;
        let mut misses = 0;
        for (block, keys) in keys.chunks(LOOK_AHEAD).enumerate() {
            if std::mem::take(&mut misses) > LOOK_AHEAD / 2 && self.keys.len() > 100_000 {
                let slots =
                    keys.iter().map(|&key| self.shard(key)[scale(key as u32, self.shard(key).len())] & self.row_mask);
                std::hint::black_box(slots.fold(0, |all, row| all ^ self.keys[row.saturating_sub(1) as usize] as u32));
            }
            for (position, &key) in (block * LOOK_AHEAD..).zip(keys) {
                let row = if self.keys.get(expected) == Some(&key) && is_unique(expected) {
                    expected as u32
                } else {
                    let bit = self.sieve_bit(key);
                    if self.sieve.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 == 0) {
                        continue;
                    }
                    misses += 1;
                    let Ok(row) = self.search(self.shard(key), key) else { continue };
                    row
                };
                found(position, row);
                expected = row as usize + 1;
            }
        }
    }
}

#[inline(always)]
fn touch(slots: &[u32], keys: impl Iterator<Item = u128>) {
    std::hint::black_box(keys.fold(0, |all, key| all ^ slots[scale(key as u32, slots.len())]));
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn agrees_with_a_hash_map() {
        let mut random = fastrand::Rng::with_seed(1);
        for (rows, distinct) in [(0, 1), (1, 1), (1000, 300), (150_000, 3), (150_000, 400_000)] {
            let pool: Vec<u128> = (0..distinct).map(|_| random.u128(..)).collect();
            let keys: Vec<u128> = (0..rows).map(|_| pool[random.usize(..distinct)]).collect();
            let table = KeyTable::build(&keys, |row| row % 7 != 3).unwrap();
            let (mut firsts, mut repeats) = (HashMap::new(), Vec::new());
            for row in (0..rows as u32).filter(|row| row % 7 != 3) {
                let first = *firsts.entry(keys[row as usize]).or_insert(row);
                repeats.extend((first != row).then_some((first, row)));
            }
            repeats.sort();
            assert_eq!(table.repeats, repeats);
            let mut found = HashMap::new();
            table.probe(&pool, |_| false, |position, row| found.extend([(pool[position], row)]));
            assert_eq!(found, firsts);
        }
    }
}
