//! Tells, in little memory, which keys of a large batch need no closer look.
//!
//! Keys are dealt into buckets. Each new row adds its hash to its bucket and each stored row takes its own away, so
//! a bucket that ends at zero has the same rows on both sides, in whatever order.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use headwater_rows::hash;

/// Buckets are fetched this many at a time, so that their cache misses overlap.
const LOOK_AHEAD: usize = 64;

pub struct Balance(Vec<AtomicU64>);

/// A bit for each bucket that did not end at zero.
pub struct Unsettled(Vec<u64>);

#[inline(always)]
fn bucket(key: u128, buckets: usize) -> usize {
    ((u128::from(key as u64) * buckets as u128) >> 64) as usize
}

impl Balance {
    pub fn within(bytes: usize) -> Self {
        Self((0..(bytes / size_of::<u64>()).next_multiple_of(64).max(64)).map(|_| 0.into()).collect())
    }

    /// `weight` is 1 for a new row and -1 for a stored one. A row that weighs far more can never be balanced.
    pub fn add(&self, keys: &[u128], hashes: &[u64], weight: impl Fn(usize) -> i64) {
        let sum = |key: u128| &self.0[bucket(key, self.0.len())];
        for (block, keys) in keys.chunks(LOOK_AHEAD).enumerate() {
            std::hint::black_box(keys.iter().fold(0, |all, &key| all ^ sum(key).load(Relaxed)));
            for (at, &key) in (block * LOOK_AHEAD..).zip(keys) {
                let mixed = hash::combine(key, hashes[at].into()) as u64;
                sum(key).fetch_add(mixed.wrapping_mul(weight(at) as u64), Relaxed);
            }
        }
    }

    pub fn unsettled(self) -> Unsettled {
        let bits =
            |sums: &[AtomicU64]| sums.iter().rev().fold(0, |bits, sum| bits << 1 | u64::from(sum.load(Relaxed) != 0));
        Unsettled(self.0.chunks(64).map(bits).collect())
    }
}

impl Unsettled {
    pub fn everything() -> Self {
        Self(vec![u64::MAX])
    }

    #[inline(always)]
    pub fn holds(&self, key: u128) -> bool {
        let bucket = bucket(key, self.0.len() * 64);
        self.0[bucket / 64] >> (bucket % 64) & 1 == 1
    }

    /// About how many of so many rows it holds.
    pub fn share_of(&self, rows: usize) -> usize {
        rows * self.0.iter().map(|bits| bits.count_ones() as usize).sum::<usize>() / (self.0.len() * 64)
    }
}
