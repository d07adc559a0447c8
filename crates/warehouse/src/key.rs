//! A model's keys. They are stored and users join on them, so they must never change.

use std::{fmt::Write, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, Decimal128Array, StringArray},
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::{Field, FieldRef},
};
use headwater_formats::Speller;
use headwater_spec::{Context, Result};
use md5::{Digest, Md5};

const HEX_DIGITS: usize = 32;

/// What a namespace puts before the parts.
pub fn prefix(namespace: Option<&str>) -> String {
    namespace.map_or(String::new(), |namespace| format!("@{}:{namespace}", namespace.len()))
}

/// The MD5 of each row's parts, each written as `length:text` or, if it is null, as `-`. So no two keys spell alike,
/// and any SQL engine can compute them. It is null where all parts are.
pub fn keys(namespace: Option<&str>, parts: &[&ArrayRef]) -> Result<Decimal128Array> {
    let fields: Vec<FieldRef> =
        parts.iter().map(|part| Field::new("", part.data_type().clone(), true).into()).collect();
    let spellers = fields.iter().zip(parts).map(|(field, part)| Speller::new(field, part, true));
    let mut spellers: Vec<Speller> = spellers.collect::<Result<_>>()?;
    let (prefix, mut text, mut spelt, mut length) = (prefix(namespace), Vec::new(), Vec::new(), String::new());
    // A relationship's keys often repeat.
    let mut recent: Vec<(Vec<u8>, i128)> = vec![Default::default(); 1024];
    let key = |row: usize| {
        spelt.clear();
        spelt.extend(prefix.as_bytes());
        let mut has_value = false;
        for speller in &mut spellers {
            text.clear();
            length.clear();
            if speller.write(row, &mut text)? {
                has_value = true;
                write!(length, "{}:", text.len()).context("spell a key")?;
                spelt.extend(length.as_bytes());
                spelt.extend(&text);
            } else {
                spelt.push(b'-');
            }
        }
        let slot = std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), &spelt) as usize % 1024;
        let (known, key) = &mut recent[slot];
        if *known != spelt {
            *key = i128::from_be_bytes(Md5::digest(&spelt).into());
            std::mem::swap(known, &mut spelt);
        }
        Ok(has_value.then_some(*key))
    };
    (0..parts.first().map_or(0, |part| part.len())).map(key).collect()
}

/// Keys as tables hold them.
pub fn hex(keys: &[i128], nulls: Option<NullBuffer>) -> ArrayRef {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    let mut text = vec![0; keys.len() * HEX_DIGITS];
    for (digits, key) in text.as_chunks_mut::<HEX_DIGITS>().0.iter_mut().zip(keys) {
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(key.to_be_bytes()) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
    }
    Arc::new(StringArray::new(OffsetBuffer::from_repeated_length(HEX_DIGITS, keys.len()), text.into(), nulls))
}

pub fn digest(text: &str) -> String {
    format!("{:x}", Md5::digest(text))
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int64Array};

    use super::*;

    #[test]
    fn keys_keep_their_values_and_tell_parts_apart() {
        let left: ArrayRef = Arc::new(StringArray::from(vec![Some("a1"), Some("a"), None, Some(""), None]));
        let right: ArrayRef = Arc::new(Int64Array::from(vec![Some(2), Some(12), Some(1), Some(1), None]));
        for (namespace, start) in [(None, ""), (Some("erp"), "@3:erp")] {
            let keys = keys(namespace, &[&left, &right]).unwrap();
            let expected = ["2:a11:2", "1:a2:12", "-1:1", "0:1:1"].map(|text| Some(digest(&format!("{start}{text}"))));
            let found = hex(keys.values(), keys.nulls().cloned());
            let found = found.as_string::<i32>().iter().map(|key| key.map(str::to_owned));
            assert_eq!(found.collect::<Vec<_>>(), [&expected[..], &[None]].concat());
        }
    }
}
