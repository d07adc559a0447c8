//! Counts the rows whose key an earlier row has, by 128-bit hashes that spill to disk.

use std::{fs::File, io::Write, os::unix::fs::FileExt};

use arrow::{
    array::ArrayRef,
    row::{RowConverter, SortField},
};
use bytemuck::{cast_slice, cast_slice_mut};
use headwater_formats::{arrow_type, data_type_of};
use headwater_rows::{KeyTable, hash, parallel_map};
use headwater_spec::{Context, Result};

const SPILL: &str = "spill keys to the temporary folder";
const BUCKETS: usize = 256;
/// A repeat among this many first rows is noticed at once, so that its values can be shown.
const WATCHED_ROWS: usize = 50_000;

pub struct Repeats {
    buckets: Vec<Bucket>,
    held: usize,
    most_held: usize,
    spill: Option<(File, u64)>,
    first_keys: foldhash::HashSet<u128>,
}

#[derive(Default)]
struct Bucket {
    keys: Vec<u128>,
    /// The offset and the number of each run of its keys in the spill file.
    spilt: Vec<(u64, usize)>,
}

pub fn hashes(columns: &[ArrayRef]) -> Result<Vec<u128>> {
    if columns.iter().all(|array| arrow_type(data_type_of(array.data_type())) == *array.data_type()) {
        return Ok(hash::keys(&columns.iter().map(Some).collect::<Vec<_>>(), columns[0].len()));
    }
    let converter = RowConverter::new(columns.iter().map(|array| SortField::new(array.data_type().clone())).collect());
    let rows = converter.and_then(|converter| converter.convert_columns(columns)).context("compare keys")?;
    Ok(rows.iter().map(|row| xxhash_rust::xxh3::xxh3_128(row.data())).collect())
}

impl Repeats {
    pub fn new(memory_bytes: usize) -> Self {
        let buckets = (0..BUCKETS).map(|_| Bucket::default()).collect();
        Self {
            buckets,
            held: 0,
            most_held: memory_bytes / size_of::<u128>(),
            spill: None,
            first_keys: Default::default(),
        }
    }

    /// Gives a row that is known to be a repeat, if there is one.
    pub fn add(&mut self, keys: &[u128]) -> Result<Option<usize>> {
        keys.iter().for_each(|&key| self.buckets[(key >> 96) as usize % BUCKETS].keys.push(key));
        self.held += keys.len();
        if self.held > self.most_held {
            self.write_out()?;
        }
        let room = WATCHED_ROWS.saturating_sub(self.first_keys.len());
        Ok(keys.iter().take(room).position(|&key| !self.first_keys.insert(key)))
    }

    fn write_out(&mut self) -> Result<()> {
        let (file, length) = match &mut self.spill {
            Some(spill) => spill,
            unopened => unopened.insert((tempfile::tempfile().context(SPILL)?, 0)),
        };
        for bucket in &mut self.buckets {
            file.write_all(cast_slice(&bucket.keys)).context(SPILL)?;
            bucket.spilt.push((*length, bucket.keys.len()));
            *length += size_of_val(&bucket.keys[..]) as u64;
            bucket.keys.clear();
        }
        self.held = 0;
        Ok(())
    }

    pub fn count(self) -> Result<u64> {
        let counts = parallel_map(&self.buckets, |bucket| {
            let mut keys = bucket.keys.clone();
            for (&(offset, count), (file, _)) in bucket.spilt.iter().zip(self.spill.iter().cycle()) {
                let start = keys.len();
                keys.resize(start + count, 0);
                file.read_exact_at(cast_slice_mut(&mut keys[start..]), offset).context(SPILL)?;
            }
            Ok(KeyTable::build(&keys, |_| true)?.repeats.len() as u64)
        })?;
        Ok(counts.iter().sum())
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, sync::Arc};

    use arrow::array::{Int32Array, Int64Array};

    use super::*;

    #[test]
    fn counts_what_a_set_counts_whether_or_not_it_spills() {
        let mut random = fastrand::Rng::with_seed(1);
        let values: Vec<Option<i32>> =
            (0..20_000).map(|_| Some(random.i32(..15_000) % 15_000).filter(|value| value % 97 != 0)).collect();
        let expected = (values.len() - values.iter().collect::<HashSet<_>>().len()) as u64;
        for (memory, is_wide) in [(1 << 20, true), (16_000, true), (16_000, false)] {
            let mut repeats = Repeats::new(memory);
            for part in values.chunks(700) {
                let wide =
                    || Arc::new(part.iter().map(|value| value.map(i64::from)).collect::<Int64Array>()) as ArrayRef;
                let column = if is_wide { wide() } else { Arc::new(Int32Array::from(part.to_vec())) };
                repeats.add(&hashes(&[column]).unwrap()).unwrap();
            }
            assert_eq!((repeats.spill.is_some(), repeats.count().unwrap()), (memory < 1 << 20, expected));
        }
    }
}
