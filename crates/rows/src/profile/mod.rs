//! Profiles of columns, made from the values and dictionaries that the Parquet encoder has at hand anyway.

mod distinct;
mod histogram;
mod sketch;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch},
    compute::cast,
    datatypes::{DataType, Field, FieldRef},
};
use headwater_formats::{arrow_type, data_type_of, spell, type_name};
use headwater_spec::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::sketch::{Key, Sketch};
use crate::{
    convert::convert,
    parquet::{Chunk, Dictionary, Values},
};

const FREQUENT_VALUES: usize = 10;
const SHOWN_CHARACTERS: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableProfile {
    pub table: String,
    pub rows: u64,
    pub columns: Vec<ColumnProfile>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnProfile {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    pub nulls: u64,
    pub distinct: u64,
    /// `distinct` and `frequent` were counted, not estimated.
    pub is_exact: bool,
    /// It is masked or sensitive, so all that follows is left out.
    pub is_private: bool,
    pub min: Option<String>,
    pub max: Option<String>,
    pub mean: Option<f64>,
    pub min_length: Option<u64>,
    pub max_length: Option<u64>,
    pub mean_length: Option<f64>,
    /// The most frequent first.
    pub frequent: Vec<(String, u64)>,
    /// Where each bin starts, and its count. For text, of lengths.
    pub histogram: Vec<(String, u64)>,
}

/// Any number of threads may add to it.
#[derive(Default)]
pub struct Profiler(Mutex<foldhash::HashMap<String, Arc<Mutex<Sketch>>>>);

impl Profiler {
    fn sketch(&self, name: &str) -> Arc<Mutex<Sketch>> {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }

    pub(crate) fn observe(&self, name: &str, values: &Values, dictionary: Option<&Dictionary>) {
        self.sketch(name).lock().add(values, dictionary);
    }

    /// For rows that are not being encoded. The batches have the same columns.
    pub fn add(&self, batches: &[RecordBatch]) -> Result<()> {
        for (position, field) in batches.iter().take(1).flat_map(|batch| batch.schema_ref().fields()).enumerate() {
            let plain = Field::new(field.name(), arrow_type(data_type_of(field.data_type())), true);
            let arrays: Vec<ArrayRef> =
                batches.iter().map(|batch| nearest(batch.column(position), &plain)).collect::<Result<_>>()?;
            let values = Chunk::values(&plain, &arrays)?;
            let dictionary = (!matches!(values, Values::Integers { .. })).then(|| values.dictionary()).flatten();
            self.observe(field.name(), &values, dictionary.as_ref());
        }
        Ok(())
    }

    /// A column that was never added is all null. The metadata of `fields` says which are private or left out.
    pub fn finish(&self, table: String, rows: u64, fields: &[FieldRef]) -> Result<TableProfile> {
        let wanted = fields.iter().filter(|field| !field.metadata().contains_key("headwater.profile"));
        let columns =
            wanted.map(|field| describe(&self.sketch(field.name()).lock(), field, rows)).collect::<Result<_>>()?;
        Ok(TableProfile { table, rows, columns })
    }
}

/// Nanoseconds, for one, are profiled as microseconds.
fn nearest(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    convert(array, field).or_else(|_| cast(array, field.data_type()).context(format_args!("profile {}", field.name())))
}

impl TableProfile {
    /// Leaves just the counts of the columns that are private.
    pub fn hide(&mut self, is_private: impl Fn(&str) -> bool) {
        for column in self.columns.iter_mut().filter(|column| is_private(&column.name)) {
            let ColumnProfile { name, data_type, nulls, distinct, is_exact, .. } = std::mem::take(column);
            *column =
                ColumnProfile { name, data_type, nulls, distinct, is_exact, is_private: true, ..Default::default() };
        }
    }
}

fn describe(sketch: &Sketch, field: &Field, rows: u64) -> Result<ColumnProfile> {
    let mut profile = ColumnProfile {
        name: field.name().clone(),
        data_type: type_name(field.data_type()),
        nulls: rows.saturating_sub(sketch.count),
        distinct: sketch.distinct(),
        is_exact: sketch.is_exact(),
        is_private: ["headwater.sensitive", "headwater.mask"].iter().any(|key| field.metadata().contains_key(*key)),
        ..ColumnProfile::default()
    };
    let Some((low, high)) = sketch.bounds.as_ref().filter(|_| !profile.is_private) else { return Ok(profile) };
    let data_type = arrow_type(data_type_of(field.data_type()));
    let spelt = |key: &Key| spell_key(key, &data_type);
    (profile.min, profile.max) = (Some(spelt(low)?), Some(spelt(high)?));
    profile.frequent = sketch
        .frequent(FREQUENT_VALUES)
        .into_iter()
        .map(|(key, count)| Ok((spelt(key)?, count)))
        .collect::<Result<_>>()?;
    let (measures, is_text) = (&sketch.measures, matches!(low, Key::Bytes(_)));
    match data_type {
        _ if is_text => {
            (profile.min_length, profile.max_length) = (Some(measures.low as u64), Some(measures.high as u64));
            profile.mean_length = measures.mean();
        }
        DataType::Decimal128(_, scale) => profile.mean = measures.mean().map(|mean| mean / 10f64.powi(scale.into())),
        DataType::Int64 | DataType::Float64 => profile.mean = measures.mean(),
        _ => {}
    }
    let edge = |start: f64| match data_type {
        _ if is_text => Ok(start.to_string()),
        // A multiple of a power of ten, less the error of making it.
        DataType::Float64 => spelt(&Key::double(format!("{start:.11e}").parse().unwrap_or(start))),
        _ => spelt(&Key::Number(start.max(measures.low) as i128)),
    };
    profile.histogram =
        measures.bars().into_iter().map(|(start, count)| Ok((edge(start)?, count))).collect::<Result<_>>()?;
    Ok(profile)
}

fn spell_key(key: &Key, data_type: &DataType) -> Result<String> {
    let array: ArrayRef = match (key, data_type) {
        (Key::Bytes(bytes), DataType::Utf8) => {
            return Ok(String::from_utf8_lossy(bytes).chars().take(SHOWN_CHARACTERS).collect());
        }
        (Key::Bytes(bytes), _) => {
            return Ok(bytes.iter().take(SHOWN_CHARACTERS / 2).map(|byte| format!("{byte:02x}")).collect());
        }
        (Key::Number(_), DataType::Float64) => Arc::new(Float64Array::from(vec![key.as_double()])),
        (Key::Number(number), DataType::Decimal128(..)) => {
            Arc::new(Decimal128Array::from(vec![*number]).with_data_type(data_type.clone()))
        }
        (Key::Number(number), DataType::Boolean) => Arc::new(BooleanArray::from(vec![*number != 0])),
        (Key::Number(number), DataType::Date32) => Arc::new(Int32Array::from(vec![*number as i32])),
        (Key::Number(number), _) => Arc::new(Int64Array::from(vec![*number as i64])),
    };
    // A time that is too far off to be spelt must not fail a load.
    let spelt = spell(&cast(&array, data_type).context("spell a value")?, true);
    Ok(spelt.map_or(format!("{key:?}"), |texts| texts.value(0).to_owned()))
}
