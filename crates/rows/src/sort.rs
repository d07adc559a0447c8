//! Sorts rows that fit in memory.

use arrow::row::Rows;

/// Rows are first sorted by those of their keys' leading bytes that differ between them.
const HEAD_BYTES: usize = 48;
const PACKED_BYTES: usize = 12;
const ROW_BITS: u32 = 20;

pub const MAX_BLOCK_ROWS: usize = 1 << ROW_BITS;
pub const MAX_BLOCKS: usize = 1 << (32 - ROW_BITS);

/// The order of some blocks' rows. Each entry holds a key's packed bytes and, below them, its place.
pub struct SortedRows(Vec<u128>);

fn head(key: &[u8]) -> [u8; HEAD_BYTES] {
    let mut head = [0; HEAD_BYTES];
    let length = key.len().min(HEAD_BYTES);
    head[..length].copy_from_slice(&key[..length]);
    head
}

fn place(entry: u128) -> (usize, usize) {
    (entry as u32 as usize >> ROW_BITS, entry as usize % MAX_BLOCK_ROWS)
}

impl SortedRows {
    /// Rows with equal keys keep their order.
    pub fn new(blocks: &[Rows]) -> Self {
        let keys = || blocks.iter().flat_map(|block| block.iter().map(|key| key.data()));
        let first = keys().next().map_or([0; HEAD_BYTES], head);
        let (mut differences, mut longest) = ([0; HEAD_BYTES], 0);
        for key in keys() {
            let own = head(key);
            (0..HEAD_BYTES).for_each(|at| differences[at] |= own[at] ^ first[at]);
            longest = longest.max(key.len());
        }
        let varying: Vec<usize> = (0..HEAD_BYTES).filter(|&at| differences[at] != 0).collect();
        let mut entries = Vec::with_capacity(blocks.iter().map(Rows::num_rows).sum());
        for (block, keys) in blocks.iter().enumerate() {
            entries.extend((block << ROW_BITS..).zip(keys).map(|(place, key)| {
                let byte = |&at: &usize| u128::from(key.data().get(at).copied().unwrap_or(0));
                varying.iter().take(PACKED_BYTES).map(byte).fold(0, |packed, byte| packed << 8 | byte) << 32
                    | place as u128
            }));
        }
        entries.sort_unstable();
        if varying.len() > PACKED_BYTES || longest > HEAD_BYTES {
            let key = |entry: &u128| blocks[place(*entry).0].row(place(*entry).1);
            entries.chunk_by_mut(|a, b| a >> 32 == b >> 32).for_each(|tied| tied.sort_by(|a, b| key(a).cmp(&key(b))));
        }
        Self(entries)
    }

    /// The block and the row of each, `rows` at a time.
    pub fn into_places(self, rows: usize) -> impl Iterator<Item = Vec<(usize, usize)>> {
        (0..self.0.len())
            .step_by(rows)
            .map(move |start| self.0[start..].iter().take(rows).map(|&entry| place(entry)).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::{
        array::{ArrayRef, Int64Array, StringArray},
        datatypes::DataType,
        row::{RowConverter, SortField},
    };

    use super::*;

    #[test]
    fn gives_the_order_of_a_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for (common, spread) in [(0, 3), (0, i64::MAX), (9, 300), (70, 3)] {
            let converter =
                RowConverter::new(vec![SortField::new(DataType::Utf8), SortField::new(DataType::Int64)]).unwrap();
            let mut block = |rows| {
                let mut text = || {
                    (random.u8(..9) > 0)
                        .then(|| "x".repeat(common) + &"\0ab"[random.usize(..3)..].repeat(random.usize(..4)))
                };
                let texts: ArrayRef = Arc::new((0..rows).map(|_| text()).collect::<StringArray>());
                let numbers = Arc::new(Int64Array::from_iter_values((0..rows).map(|_| random.i64(0..spread))));
                converter.convert_columns(&[texts, numbers]).unwrap()
            };
            let blocks = [block(700), block(0), block(900)];
            let mut expected: Vec<(usize, usize)> =
                (0..3).flat_map(|block| (0..blocks[block].num_rows()).map(move |row| (block, row))).collect();
            expected.sort_by_key(|&(block, row)| blocks[block].row(row));
            assert_eq!(SortedRows::new(&blocks).into_places(64).flatten().collect::<Vec<_>>(), expected);
        }
    }
}
