//! What is known of one column's values so far, in bounded memory.

use xxhash_rust::xxh3::xxh3_64;

use super::{distinct::Distinct, histogram::Histogram};
use crate::{
    hash::short_text,
    parquet::{Dictionary, Values},
};

/// A column with more values than this has its distinct ones estimated.
const COUNTED_VALUES: usize = 4096;
const COUNTED_TEXT_BYTES: usize = 256;
/// Integers that span less than this are counted in an array.
const DENSE_SPAN: u64 = 1 << 15;
const SAMPLE: usize = 256;
/// A value that the sample has this often is worth counting.
const SAMPLED_REPEATS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Number(i128),
    Bytes(Vec<u8>),
}

/// Turns a double's bits into an integer that sorts as it does, and back.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

impl Key {
    pub fn double(value: f64) -> Self {
        Double::new(value).key()
    }

    pub fn as_double(&self) -> f64 {
        if let Self::Number(number) = self { Double(*number as i64).measure() } else { f64::NAN }
    }
}

#[inline(always)]
pub fn hash_number(number: i128) -> u64 {
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    fold(
        fold(number as u64 ^ 0x243f_6a88_85a3_08d3, (number >> 64) as u64 ^ 0x9e37_79b9_7f4a_7c15),
        0xbf58_476d_1ce4_e5b9,
    )
}

trait Value: Copy + Ord {
    const IS_WHOLE: bool = true;

    fn key(self) -> Key;

    fn hash(self) -> u64;

    /// What the histogram is of.
    fn measure(self) -> f64;
}

macro_rules! whole_number {
    ($type:ty) => {
        impl Value for $type {
            fn key(self) -> Key {
                Key::Number(self.into())
            }

            #[inline(always)]
            fn hash(self) -> u64 {
                hash_number(self.into())
            }

            #[inline(always)]
            fn measure(self) -> f64 {
                self as f64
            }
        }
    };
}
whole_number!(i64);
whole_number!(i128);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Double(i64);

impl Double {
    /// There is one zero, and one NaN, which is above all numbers.
    #[inline(always)]
    fn new(value: f64) -> Self {
        Self(ordered(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits().cast_signed()))
    }
}

impl Value for Double {
    const IS_WHOLE: bool = false;

    fn key(self) -> Key {
        self.0.key()
    }

    #[inline(always)]
    fn hash(self) -> u64 {
        self.0.hash()
    }

    #[inline(always)]
    fn measure(self) -> f64 {
        f64::from_bits(ordered(self.0).cast_unsigned())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a> {
    /// Its first bytes, which settle nearly every comparison.
    head: u64,
    bytes: &'a [u8],
    has_wide_characters: bool,
}

impl Value for Text<'_> {
    fn key(self) -> Key {
        Key::Bytes(self.bytes.to_vec())
    }

    #[inline(always)]
    fn hash(self) -> u64 {
        xxh3_64(self.bytes)
    }

    #[inline(always)]
    fn measure(self) -> f64 {
        let characters = || self.bytes.iter().filter(|byte| byte.cast_signed() >= -0x40).count();
        f64::from(if self.has_wide_characters { characters() } else { self.bytes.len() } as u32)
    }
}

#[derive(Default)]
pub struct Sketch {
    /// Of the values that are not null.
    pub count: u64,
    pub bounds: Option<(Key, Key)>,
    pub measures: Histogram,
    /// Every value's count while there is no `estimate`; after that, lower bounds for the frequent ones.
    counts: foldhash::HashMap<Key, u64>,
    estimate: Option<Distinct>,
}

impl Sketch {
    pub fn add(&mut self, values: &Values, dictionary: Option<&Dictionary>) {
        let length = values.len();
        match values {
            Values::Integers { values, .. } if dictionary.is_none() => self.add_integers(values),
            Values::Integers { values, .. } => self.add_any(length, |at| values[at], dictionary),
            Values::Doubles(values) => self.add_any(length, |at| Double::new(values[at]), dictionary),
            Values::Decimals { values, .. } => self.add_any(length, |at| values[at], dictionary),
            Values::Booleans(values) => {
                self.add_integers(&Vec::from_iter(values.iter().map(|&value| i64::from(value))))
            }
            Values::Bytes { plain, starts, is_text } => {
                let has_wide_characters = *is_text && !plain.is_ascii();
                let text = |at: usize| {
                    let bytes = &plain[starts[at]..starts[at + 1]];
                    let head = (short_text(plain, starts[at], bytes.len().min(8)) as u64).swap_bytes();
                    Text { head, bytes, has_wide_characters }
                };
                self.add_any(length, text, dictionary);
            }
        }
        self.count += length as u64;
    }

    fn add_integers(&mut self, values: &[i64]) {
        let span = |values: &[i64]| {
            values.iter().fold((i64::MAX, i64::MIN), |(low, high), &value| (low.min(value), high.max(value)))
        };
        let is_dense = |(low, high): (i64, i64)| high.abs_diff(low) < DENSE_SPAN.min(4 * values.len() as u64);
        // A few values tell of most columns that they are too wide.
        let Some((low, high)) =
            is_dense(span(&values[..values.len().min(16)])).then(|| span(values)).filter(|span| is_dense(*span))
        else {
            return self.add_any(values.len(), |at| values[at], None);
        };
        let mut counts = vec![0u32; high.abs_diff(low) as usize + 1];
        values.iter().for_each(|&value| counts[(value - low) as usize] += 1);
        self.add_counted(&Vec::from_iter((low..=high).zip(counts).filter(|(_, count)| *count > 0)), values.len());
    }

    fn add_any<T: Value>(&mut self, length: usize, value: impl Fn(usize) -> T, dictionary: Option<&Dictionary>) {
        if let Some(dictionary) = dictionary {
            let mut counts = vec![0u32; dictionary.firsts.len()];
            dictionary.entries.iter().for_each(|&entry| counts[entry as usize] += 1);
            return self.add_counted(
                &Vec::from_iter(dictionary.firsts.iter().map(|&first| value(first as usize)).zip(counts)),
                length,
            );
        }
        let each = || (0..length).map(|at| (value(at), 1));
        if self.estimate.is_none() && each().all(|(value, count)| self.count_exactly(value, count)) {
            return self.measure(each());
        }
        // Counting stopped part of the way, so the sample's values start again from what is sure.
        let mut sample: Vec<T> = (0..length).step_by(length.div_ceil(SAMPLE).max(1) | 1).map(&value).collect();
        sample.sort_unstable();
        let was_estimating = self.estimate.is_some();
        self.start_estimating();
        for repeated in sample.chunk_by(|a, b| a == b).filter(|run| run.len() >= SAMPLED_REPEATS) {
            let (count, known) = (
                each().filter(|(own, _)| *own == repeated[0]).count() as u64,
                self.counts.entry(repeated[0].key()).or_default(),
            );
            *known = if was_estimating { *known + count } else { count.max(*known) };
        }
        self.measure(each());
    }

    /// `counted` has each value once.
    fn add_counted<T: Value>(&mut self, counted: &[(T, u32)], length: usize) {
        for &(value, count) in counted {
            if self.estimate.is_none() && self.count_exactly(value, count) {
                continue;
            }
            self.start_estimating();
            if count > 1 && count as usize * 1000 >= length {
                *self.counts.entry(value.key()).or_default() += u64::from(count);
            }
        }
        self.measure(counted.iter().copied());
    }

    /// False if the value could not be counted.
    fn count_exactly(&mut self, value: impl Value, count: u32) -> bool {
        let key = value.key();
        let fits = !matches!(&key, Key::Bytes(bytes) if bytes.len() > COUNTED_TEXT_BYTES)
            && self.counts.len() < COUNTED_VALUES;
        fits.then(|| *self.counts.entry(key).or_default() += u64::from(count)).is_some()
    }

    fn start_estimating(&mut self) {
        self.estimate.get_or_insert_with(|| {
            let mut estimate = Distinct::default();
            self.counts.keys().for_each(|key| match key {
                Key::Number(number) => estimate.add(hash_number(*number)),
                Key::Bytes(bytes) => estimate.add(xxh3_64(bytes)),
            });
            estimate
        });
        if self.counts.len() >= COUNTED_VALUES {
            let kept: Vec<Key> =
                self.most_counted(COUNTED_VALUES / 16).into_iter().map(|(key, _)| key.clone()).collect();
            self.counts = kept.iter().filter_map(|key| self.counts.remove_entry(key)).collect();
        }
    }

    #[inline(always)]
    fn measure<T: Value>(&mut self, values: impl Iterator<Item = (T, u32)> + Clone) {
        let Some((first, _)) = values.clone().next() else { return };
        let (mut low, mut high) = (first, first);
        let mut estimate = self.estimate.as_mut();
        for (value, _) in values.clone() {
            (low, high) = if value < low { (value, high) } else { (low, if value > high { value } else { high }) };
            if let Some(estimate) = &mut estimate {
                estimate.add(value.hash());
            }
        }
        self.measures.add(values.map(|(value, count)| (value.measure(), count)), T::IS_WHOLE);
        let (low, high) = (low.key(), high.key());
        self.bounds = Some(
            self.bounds.take().map_or((low.clone(), high.clone()), |(least, most)| (least.min(low), most.max(high))),
        );
    }

    pub fn is_exact(&self) -> bool {
        self.estimate.is_none()
    }

    pub fn distinct(&self) -> u64 {
        self.estimate.as_ref().map_or(self.counts.len() as u64, |estimate| estimate.estimate().min(self.count))
    }

    fn most_counted(&self, most: usize) -> Vec<(&Key, u64)> {
        let mut counted: Vec<(&Key, u64)> = self.counts.iter().map(|(key, count)| (key, *count)).collect();
        counted.sort_unstable_by_key(|&(key, count)| (std::cmp::Reverse(count), key));
        counted.truncate(most);
        counted
    }

    /// Among estimates, only a value that is one in a hundred is sure to have been counted well.
    pub fn frequent(&self, most: usize) -> Vec<(&Key, u64)> {
        let mut counted = self.most_counted(most);
        counted.retain(|(_, count)| self.is_exact() || count * 100 >= self.count);
        counted
    }
}
