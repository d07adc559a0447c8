//! Hashes of keys and rows. They are stored in the key index and in `__row_id`, so they must never change.

use arrow::{
    array::{Array, ArrayRef, AsArray},
    datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType},
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

/// A column as the hashes see it.
enum Values<'a> {
    Narrow(&'a [i32]),
    Word(&'a [i64]),
    Double(&'a [f64]),
    Wide(&'a [i128]),
    Bit(&'a arrow::buffer::BooleanBuffer),
    Bytes(&'a [i32], &'a [u8]),
}

impl<'a> Values<'a> {
    fn of(array: &'a ArrayRef) -> Self {
        match array.data_type() {
            DataType::Date32 => Self::Narrow(array.as_primitive::<Date32Type>().values()),
            DataType::Int64 => Self::Word(array.as_primitive::<Int64Type>().values()),
            DataType::Timestamp(..) => Self::Word(array.as_primitive::<TimestampMicrosecondType>().values()),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(..) => Self::Wide(array.as_primitive::<Decimal128Type>().values()),
            DataType::Boolean => Self::Bit(array.as_boolean().values()),
            DataType::Utf8 => {
                Self::Bytes(array.as_string::<i32>().value_offsets(), array.as_string::<i32>().value_data())
            }
            DataType::Binary => {
                Self::Bytes(array.as_binary::<i32>().value_offsets(), array.as_binary::<i32>().value_data())
            }
            other => unreachable!("tables hold no {other} columns"),
        }
    }

    /// Calls `visit` with each row's slot in `out` and a hash of its value, null or not.
    #[inline(always)]
    fn hash<T>(&self, seed: u64, out: &mut [T], visit: impl Fn(usize, &mut T, u64)) {
        #[inline(always)]
        fn each<T>(out: &mut [T], hashes: impl Iterator<Item = u64>, visit: impl Fn(usize, &mut T, u64)) {
            out.iter_mut().zip(hashes).enumerate().for_each(|(row, (slot, hash))| visit(row, slot, hash));
        }
        match self {
            Self::Narrow(values) => each(out, values.iter().map(|&value| mix(value as u64 ^ seed)), visit),
            Self::Word(values) => each(out, values.iter().map(|&value| mix(value as u64 ^ seed)), visit),
            Self::Double(values) => each(out, values.iter().map(|&value| mix(double_bits(value) ^ seed)), visit),
            Self::Wide(values) => {
                each(out, values.iter().map(|value| xxh3_64_with_seed(&value.to_le_bytes(), seed)), visit)
            }
            Self::Bit(values) => each(out, values.iter().map(|value| mix(u64::from(value) ^ seed)), visit),
            Self::Bytes(offsets, bytes) => {
                let hash = |ends: &[i32]| match (ends[0] as usize, (ends[1] - ends[0]) as usize) {
                    (start, length @ ..=SHORT_TEXT) => {
                        let text = short_text(bytes, start, length);
                        mix(mix(text as u64 ^ seed) ^ (text >> 64) as u64)
                    }
                    (start, length) => mix(xxh3_64(&bytes[start..start + length]) ^ seed),
                };
                each(out, offsets.windows(2).map(hash), visit)
            }
        }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Narrow(values) => out.extend_from_slice(&values[row].to_le_bytes()),
            Self::Word(values) => out.extend_from_slice(&values[row].to_le_bytes()),
            // Adding zero makes -0.0 and 0.0 one key.
            Self::Double(values) => out.extend_from_slice(&double_bits(values[row] + 0.0).to_le_bytes()),
            Self::Wide(values) => out.extend_from_slice(&values[row].to_le_bytes()),
            Self::Bit(values) => out.push(values.value(row).into()),
            Self::Bytes(offsets, bytes) => {
                out.extend_from_slice(&(offsets[row + 1] - offsets[row]).to_le_bytes());
                out.extend_from_slice(&bytes[offsets[row] as usize..offsets[row + 1] as usize]);
            }
        }
    }
}

/// The longest text that [`short_text`] takes.
pub(crate) const SHORT_TEXT: usize = 15;

/// A short text and its length as one number. Reading past its end and masking spares a branch on the length.
#[inline(always)]
pub(crate) fn short_text(bytes: &[u8], start: usize, length: usize) -> u128 {
    let block = bytes[start..].first_chunk().copied().unwrap_or_else(|| {
        let mut block = [0; 16];
        block[..length].copy_from_slice(&bytes[start..start + length]);
        block
    });
    // Loading the mask is faster than shifting 128 bits.
    static MASKS: [[u8; 16]; 2] = [[u8::MAX; 16], [0; 16]];
    let mask = MASKS.as_flattened()[16 - length % 16..].first_chunk().copied().unwrap_or_default();
    u128::from_le_bytes(block) & u128::from_le_bytes(mask) | (length as u128) << 120
}

#[inline(always)]
fn double_bits(value: f64) -> u64 {
    if value.is_nan() { 0x7ff8_0000_0000_0000 } else { value.to_bits() }
}

/// A bijection in which every input bit affects every output bit.
#[inline(always)]
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// A hash of each row's key. Parts are marked null or present and texts carry their length, so no
/// two keys spell the same bytes. A missing column is all null.
pub fn keys(parts: &[Option<&ArrayRef>], rows: usize) -> Vec<u128> {
    let parts: Vec<_> = parts.iter().map(|part| part.map(|array| (Values::of(array), array.nulls()))).collect();
    // Spelling many keys before hashing any lets the stores finish before they are read back.
    let (mut bytes, mut ends) = (Vec::new(), Vec::new());
    let mut hashes = Vec::with_capacity(rows);
    for first in (0..rows).step_by(256) {
        for row in first..rows.min(first + 256) {
            for part in &parts {
                let present = part.as_ref().filter(|(_, nulls)| nulls.is_none_or(|nulls| nulls.is_valid(row)));
                bytes.push(present.is_some().into());
                if let Some((values, _)) = present {
                    values.write(row, &mut bytes);
                }
            }
            ends.push(bytes.len());
        }
        let mut start = 0;
        hashes.extend(ends.drain(..).map(|end| xxh3_128(&bytes[std::mem::replace(&mut start, end)..end])));
        bytes.clear();
    }
    hashes
}

/// A hash of each row's content: the sum of a hash of each value with its column's name. Nulls add
/// nothing, so column order and a new empty column leave it as it was. It is never [`CLOSED`].
pub fn rows<'a>(columns: impl IntoIterator<Item = (&'a str, &'a ArrayRef)>, rows: usize) -> Vec<u64> {
    let mut hashes = vec![0u64; rows];
    for (name, array) in columns {
        let (values, seed) = (Values::of(array), xxh3_64(name.as_bytes()));
        match array.nulls() {
            None => values.hash(seed, &mut hashes, |_, sum, hash| *sum = sum.wrapping_add(hash)),
            Some(nulls) => values.hash(seed, &mut hashes, |row, sum, hash| {
                *sum = sum.wrapping_add(hash * u64::from(nulls.is_valid(row)))
            }),
        }
    }
    hashes.iter_mut().for_each(|hash| *hash = (*hash).max(CLOSED + 1));
    hashes
}

/// Stands in the key index for the row hash of a version that is no longer current.
pub const CLOSED: u64 = 0;

/// As [`rows`] with 128 bits, for rows whose content is their only key.
pub fn contents<'a>(columns: impl IntoIterator<Item = (&'a str, &'a ArrayRef)>, rows: usize) -> Vec<u128> {
    let mut hashes = vec![0u128; rows];
    for (name, array) in columns {
        let (values, seed) = (Values::of(array), xxh3_128(name.as_bytes()));
        let (low, high) = (seed as u64, (seed >> 64) as u64);
        let nulls = array.nulls();
        let add = |row, sum: &mut u128, hash: u128| {
            *sum = sum.wrapping_add(if nulls.is_none_or(|nulls| nulls.is_valid(row)) { hash } else { 0 })
        };
        match values {
            Values::Bytes(offsets, bytes) => {
                for (row, (sum, ends)) in hashes.iter_mut().zip(offsets.windows(2)).enumerate() {
                    add(row, sum, combine(xxh3_128(&bytes[ends[0] as usize..ends[1] as usize]), seed));
                }
            }
            Values::Wide(values) => {
                (0..rows).for_each(|row| add(row, &mut hashes[row], combine(values[row] as u128, seed)))
            }
            // Up to 64 bits, the first hash loses nothing.
            _ => values.hash(low, &mut hashes, |row, sum, hash| {
                add(row, sum, u128::from(mix(hash ^ high)) << 64 | u128::from(hash))
            }),
        }
    }
    hashes
}

/// Mixes `salt` into `hash`.
#[inline]
pub fn combine(hash: u128, salt: u128) -> u128 {
    let both = hash ^ salt;
    let low = mix(both as u64);
    let high = mix((both >> 64) as u64 ^ low);
    u128::from(high) << 64 | u128::from(mix(low ^ high))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};

    use super::*;

    fn texts(values: &[Option<&str>]) -> ArrayRef {
        Arc::new(StringArray::from(values.to_vec()))
    }

    #[test]
    fn boundaries_and_nulls_tell_keys_and_rows_apart() {
        let left = texts(&[Some("a-"), Some("a"), None, Some(""), Some("x"), None]);
        let right = texts(&[Some("b"), Some("-b"), Some(""), None, None, Some("x")]);
        let named = || [("left", &left), ("right", &right)];
        let wide_rows = rows(named(), 6).into_iter().map(u128::from).collect();
        for mut hashes in [keys(&[Some(&left), Some(&right)], 6), wide_rows, contents(named(), 6)] {
            hashes.sort();
            hashes.dedup();
            assert_eq!(hashes.len(), 6);
        }
    }

    #[test]
    fn column_order_and_empty_columns_leave_a_row_hash_alone() {
        let (name, empty) = (texts(&[Some("a")]), texts(&[None]));
        let id: ArrayRef = Arc::new(Int64Array::from(vec![7]));
        assert_eq!(rows([("id", &id), ("name", &name)], 1), rows([("name", &name), ("new", &empty), ("id", &id)], 1));
        assert_eq!(keys(&[Some(&id), Some(&empty)], 1), keys(&[Some(&id), None], 1));
    }

    #[test]
    fn stored_hashes_keep_their_values() {
        let (id, name): (ArrayRef, _) = (Arc::new(Int64Array::from(vec![7])), texts(&[Some("a")]));
        let named = || [("id", &id), ("name", &name)];
        let hashes = (keys(&[Some(&id), Some(&name)], 1)[0], rows(named(), 1)[0], contents(named(), 1)[0]);
        assert_eq!(
            format!("{hashes:x?}"),
            "(a4c74b331c0822aea923a1ebae7dd1e0, 1c254c7a0ca45c71, ee41a087bc7cde69b05f40ce4a46577e)"
        );
    }
}
