use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, StringBuilder, new_null_array},
    compute::cast,
    datatypes::DataType,
};
use headwater_spec::{Context, Error, Mask, Result};

const STARS: &str = "********";

/// Hides a column's values. Nulls stay null. `key` is needed for [`Mask::Hash`].
pub fn apply(mask: Mask, values: &ArrayRef, key: Option<&[u8; 32]>) -> Result<ArrayRef> {
    if mask == Mask::Nullify {
        return Ok(new_null_array(values.data_type(), values.len()));
    }
    let text = if *values.data_type() == DataType::Binary {
        values.clone()
    } else {
        cast(values, &DataType::Utf8).context("mask a column")?
    };
    let bytes = cast(&text, &DataType::Binary).context("mask a column")?;
    let mut masked =
        StringBuilder::with_capacity(values.len(), values.len() * if mask == Mask::Hash { 64 } else { 12 });
    for value in bytes.as_binary::<i32>() {
        match (value, mask) {
            (None, _) => masked.append_null(),
            (Some(value), Mask::Hash) => {
                let key = key.ok_or_else(|| Error::definition("`mask: hash` needs HEADWATER_KEY"))?;
                masked.append_value(blake3::keyed_hash(key, value).to_hex());
            }
            (Some(value), Mask::Last4) => masked.append_value(last_four(value)),
            (Some(_), _) => masked.append_value(STARS),
        }
    }
    Ok(Arc::new(masked.finish()))
}

/// The stars do not give away the length, and a value of four characters or fewer shows none of them.
fn last_four(value: &[u8]) -> String {
    let text = std::str::from_utf8(value).unwrap_or("");
    match text.char_indices().nth_back(3) {
        Some((start @ 1.., _)) => format!("****{}", &text[start..]),
        _ => STARS.to_owned(),
    }
}
