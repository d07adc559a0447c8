//! A column's values that are not null, in the form that Parquet stores them.

use std::ops::Range;

use arrow::{
    array::{Array, ArrayRef, AsArray, BooleanBufferBuilder},
    datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType},
};
use parquet::{
    data_type::{ByteArray, FixedLenByteArray},
    file::statistics::{Statistics, ValueStatistics},
    schema::types::ColumnDescriptor,
};

use super::{dictionary::Dictionary, packing};
use crate::hash::{SHORT_TEXT, short_text};

/// Longer texts are cut in the statistics.
const BOUND_BYTES: usize = 64;
const MAX_DICTIONARY_BYTES: usize = 2 << 20;

pub enum Values {
    /// Integers, dates, timestamps and decimals of up to 18 digits; `narrow` ones take 32 bits.
    Integers {
        values: Vec<i64>,
        narrow: bool,
    },
    Doubles(Vec<f64>),
    /// Longer decimals, which take `length` bytes.
    Decimals {
        values: Vec<i128>,
        length: usize,
    },
    Booleans(Vec<bool>),
    /// The values one after another. `starts` has one more for the end.
    Bytes {
        plain: Vec<u8>,
        starts: Vec<usize>,
        is_text: bool,
    },
}

fn gather<'a, T: Copy + 'a, U>(
    arrays: &'a [ArrayRef],
    of: impl Fn(&'a ArrayRef) -> &'a [T],
    convert: impl Fn(T) -> U,
) -> Vec<U> {
    let mut values = Vec::with_capacity(arrays.iter().map(|array| array.len() - array.null_count()).sum());
    for array in arrays {
        let all = of(array);
        match array.nulls() {
            Some(nulls) => values.extend(nulls.valid_indices().map(|row| convert(all[row]))),
            None => values.extend(all.iter().map(|&value| convert(value))),
        }
    }
    values
}

impl Values {
    pub fn gather(arrays: &[ArrayRef], data_type: &DataType, column: &ColumnDescriptor) -> Self {
        let narrow = column.physical_type() == parquet::basic::Type::INT32;
        let values = match data_type {
            DataType::Int64 => gather(arrays, |array| array.as_primitive::<Int64Type>().values(), |value| value),
            DataType::Timestamp(..) => {
                gather(arrays, |array| array.as_primitive::<TimestampMicrosecondType>().values(), |value| value)
            }
            DataType::Int32 => gather(arrays, |array| array.as_primitive::<Int32Type>().values(), i64::from),
            DataType::Date32 => gather(arrays, |array| array.as_primitive::<Date32Type>().values(), i64::from),
            DataType::Decimal128(..=18, _) => {
                gather(arrays, |array| array.as_primitive::<Decimal128Type>().values(), |value| value as i64)
            }
            DataType::Decimal128(..) => {
                let values = gather(arrays, |array| array.as_primitive::<Decimal128Type>().values(), |value| value);
                return Self::Decimals { values, length: column.type_length() as usize };
            }
            DataType::Float64 => {
                return Self::Doubles(gather(
                    arrays,
                    |array| array.as_primitive::<Float64Type>().values(),
                    |value| value,
                ));
            }
            DataType::Boolean => {
                return Self::Booleans(arrays.iter().flat_map(|array| array.as_boolean().iter().flatten()).collect());
            }
            _ => return Self::gather_bytes(arrays, *data_type == DataType::Utf8),
        };
        Self::Integers { values, narrow }
    }

    fn gather_bytes(arrays: &[ArrayRef], is_text: bool) -> Self {
        let parts = arrays.iter().map(|array| match array.as_string_opt::<i32>() {
            Some(texts) => (array, texts.value_offsets(), texts.value_data()),
            None => (array, array.as_binary::<i32>().value_offsets(), array.as_binary::<i32>().value_data()),
        });
        let count: usize = arrays.iter().map(|array| array.len() - array.null_count()).sum();
        let bytes: usize =
            parts.clone().map(|(_, offsets, _)| (offsets[offsets.len() - 1] - offsets[0]) as usize).sum();
        let (mut plain, mut starts) = (Vec::with_capacity(bytes), Vec::with_capacity(count + 1));
        starts.push(0);
        for (array, offsets, data) in parts {
            let (first, last, base) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize, plain.len());
            let end_of = |row: usize| base + offsets[row + 1] as usize - first;
            let has_hidden_text = array
                .nulls()
                .is_some_and(|nulls| (!nulls.inner()).set_indices().any(|row| offsets[row] != offsets[row + 1]));
            match array.nulls() {
                Some(nulls) if has_hidden_text => nulls.valid_indices().for_each(|row| {
                    plain.extend_from_slice(&data[offsets[row] as usize..offsets[row + 1] as usize]);
                    starts.push(plain.len());
                }),
                Some(nulls) => starts.extend(nulls.valid_indices().map(end_of)),
                None => starts.extend((0..array.len()).map(end_of)),
            }
            plain.extend_from_slice(if has_hidden_text { &[] } else { &data[first..last] });
        }
        Self::Bytes { plain, starts, is_text }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Integers { values, .. } => values.len(),
            Self::Doubles(values) => values.len(),
            Self::Decimals { values, .. } => values.len(),
            Self::Booleans(values) => values.len(),
            Self::Bytes { starts, .. } => starts.len() - 1,
        }
    }

    pub fn plain_bytes(&self, range: Range<usize>) -> usize {
        match self {
            Self::Bytes { starts, .. } => starts[range.end] - starts[range.start] + 4 * range.len(),
            _ => range.len() * 8,
        }
    }

    /// Appends some values in the PLAIN encoding.
    pub fn write_plain(&self, range: Range<usize>, out: &mut Vec<u8>) {
        match self {
            Self::Integers { values, narrow: true } => {
                out.extend(values[range].iter().flat_map(|&value| (value as i32).to_le_bytes()))
            }
            Self::Integers { values, .. } => out.extend(values[range].iter().flat_map(|value| value.to_le_bytes())),
            Self::Doubles(values) => out.extend(values[range].iter().flat_map(|value| value.to_le_bytes())),
            Self::Decimals { values, length } => {
                values[range].iter().for_each(|value| out.extend(&value.to_be_bytes()[16 - length..]))
            }
            Self::Booleans(values) => {
                let mut bits = BooleanBufferBuilder::new(range.len());
                bits.append_slice(&values[range]);
                out.extend(bits.as_slice());
            }
            Self::Bytes { plain, starts, .. } => starts[range.start..=range.end].windows(2).for_each(|ends| {
                out.extend(((ends[1] - ends[0]) as u32).to_le_bytes());
                out.extend_from_slice(&plain[ends[0]..ends[1]]);
            }),
        }
    }

    /// Appends some integers as DELTA_BINARY_PACKED, or some texts as DELTA_LENGTH_BYTE_ARRAY.
    pub fn write_delta(&self, range: Range<usize>, out: &mut Vec<u8>) {
        match self {
            Self::Integers { values, narrow } => packing::delta(&values[range], *narrow, out),
            Self::Bytes { plain, starts, .. } => {
                let lengths: Vec<i64> =
                    starts[range.start..=range.end].windows(2).map(|ends| (ends[1] - ends[0]) as i64).collect();
                packing::delta(&lengths, true, out);
                out.extend_from_slice(&plain[starts[range.start]..starts[range.end]]);
            }
            _ => unreachable!("only integers and texts have differences"),
        }
    }

    /// The values' dictionary, if they repeat enough for one.
    pub fn dictionary(&self) -> Option<Dictionary> {
        let mut dictionary = Dictionary::new(self.len());
        let complete = match self {
            Self::Integers { values, .. } => {
                values.iter().all(|&value| dictionary.push(u128::from(value as u64), |_| true))
            }
            Self::Doubles(values) => values.iter().all(|value| dictionary.push(value.to_bits().into(), |_| true)),
            Self::Decimals { values, .. } => values.iter().all(|&value| dictionary.push(value as u128, |_| true)),
            Self::Booleans(_) => false,
            Self::Bytes { plain, starts, .. } => starts.windows(2).all(|ends| {
                let text = &plain[ends[0]..ends[1]];
                match text.len() {
                    ..=SHORT_TEXT => dictionary.push(short_text(plain, ends[0], text.len()), |_| true),
                    _ => dictionary.push(u128::from(xxhash_rust::xxh3::xxh3_64(text)) | u128::MAX << 64, |first| {
                        plain[starts[first]..starts[first + 1]] == *text
                    }),
                }
            }),
        };
        let bytes = || {
            dictionary.firsts.iter().map(|&first| self.plain_bytes(first as usize..first as usize + 1)).sum::<usize>()
        };
        (complete && self.len() > 0 && bytes() <= MAX_DICTIONARY_BYTES).then_some(dictionary)
    }

    /// The lowest and highest of the values at `positions`, which must include every distinct one.
    pub fn statistics(&self, positions: impl Iterator<Item = usize> + Clone, nulls: u64) -> Statistics {
        fn of<T>(bounds: Option<(T, T)>, nulls: u64) -> ValueStatistics<T> {
            let (low, high) = bounds.unzip();
            ValueStatistics::new(low, high, None, Some(nulls), false)
        }
        fn bounds<T: Copy + PartialOrd>(mut values: impl Iterator<Item = T>) -> Option<(T, T)> {
            let first = values.next()?;
            Some(values.fold((first, first), |(low, high), value| {
                (if value < low { value } else { low }, if value > high { value } else { high })
            }))
        }
        match self {
            Self::Integers { values, narrow } => match bounds(positions.map(|at| values[at])) {
                found if *narrow => Statistics::Int32(of(found.map(|(low, high)| (low as i32, high as i32)), nulls)),
                found => Statistics::Int64(of(found, nulls)),
            },
            // Readers disagree on where NaN sorts, so a chunk that holds one has no bounds. Zero has both signs.
            Self::Doubles(values) => {
                let found = bounds(positions.clone().map(|at| values[at]))
                    .filter(|_| !positions.fold(false, |any, at| any | values[at].is_nan()));
                Statistics::Double(of(
                    found.map(|(low, high)| (if low == 0.0 { -0.0 } else { low }, high + 0.0)),
                    nulls,
                ))
            }
            Self::Decimals { values, length } => {
                let bytes = |value: i128| FixedLenByteArray::from(value.to_be_bytes()[16 - length..].to_vec());
                Statistics::FixedLenByteArray(of(
                    bounds(positions.map(|at| values[at])).map(|(low, high)| (bytes(low), bytes(high))),
                    nulls,
                ))
            }
            Self::Booleans(values) => Statistics::Boolean(of(bounds(positions.map(|at| values[at])), nulls)),
            Self::Bytes { plain, starts, is_text } => {
                // The leading bytes, as a number, settle nearly every comparison.
                let text = |at: usize| &plain[starts[at]..starts[at + 1]];
                let keyed = positions
                    .map(|at| ((short_text(plain, starts[at], text(at).len().min(8)) as u64).swap_bytes(), text(at)));
                let found = bounds(keyed).map(|((_, low), (_, high))| (low, high));
                let is_exact = |bound: Option<&[u8]>| bound.is_some_and(|bound| bound.len() <= BOUND_BYTES);
                let cut = found
                    .and_then(|(low, high)| Some((shorten(low, *is_text, false)?, shorten(high, *is_text, true)?)));
                let (low, high) = found.filter(|_| cut.is_some()).unzip();
                Statistics::ByteArray(of(cut, nulls).with_min_is_exact(is_exact(low)).with_max_is_exact(is_exact(high)))
            }
        }
    }
}

/// A short value that is no higher than `value`, or with `upward` no lower.
fn shorten(value: &[u8], is_text: bool, upward: bool) -> Option<ByteArray> {
    if value.len() <= BOUND_BYTES {
        return Some(value.to_vec().into());
    }
    let mut text = value[..BOUND_BYTES].utf8_chunks().next().filter(|_| is_text)?.valid().to_owned();
    if upward {
        let next = std::iter::from_fn(|| text.pop()).find_map(|last| char::from_u32(u32::from(last) + 1))?;
        text.push(next);
    }
    Some(text.into_bytes().into())
}
