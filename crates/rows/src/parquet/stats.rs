//! A Parquet footer's statistics in the form that Delta's log holds. Readers skip files by them, so a
//! bound that cannot be stated exactly is widened or left out.

use arrow::{
    array::{Array, ArrayRef, AsArray},
    compute::{SortOptions, sort_limit},
    datatypes::{DataType, FieldRef, Float64Type, Schema, TimestampMicrosecondType},
    util::display::array_value_to_string,
};
use chrono::{DateTime, Datelike};
use parquet::{arrow::arrow_reader::statistics::StatisticsConverter, file::metadata::ParquetMetaData};
use serde_json::{Map, Value, json};

/// Delta's default for `dataSkippingNumIndexedCols`.
const INDEXED_COLUMNS: usize = 32;

pub fn delta_stats(metadata: &ParquetMetaData, fields: Vec<FieldRef>) -> String {
    let schema = Schema::new(fields);
    let (mut lowest, mut highest, mut nulls) = (Map::new(), Map::new(), Map::new());
    for field in schema.fields().iter().take(INDEXED_COLUMNS) {
        if let Some((null_count, bounds)) = column_stats(metadata, &schema, field.name()) {
            nulls.insert(field.name().clone(), null_count.into());
            if let Some((low, high)) = bounds {
                lowest.insert(field.name().clone(), low);
                highest.insert(field.name().clone(), high);
            }
        }
    }
    json!({"numRecords": metadata.file_metadata().num_rows(), "minValues": lowest, "maxValues": highest, "nullCount": nulls}).to_string()
}

fn column_stats(metadata: &ParquetMetaData, schema: &Schema, name: &str) -> Option<(u64, Option<(Value, Value)>)> {
    let converter = StatisticsConverter::try_new(name, schema, metadata.file_metadata().schema_descr()).ok()?;
    let converter = converter.with_missing_null_counts_as_zero(false);
    let groups = metadata.row_groups();
    let nulls: Vec<u64> = converter.row_group_null_counts(groups).ok()?.iter().collect::<Option<_>>()?;
    let bound = |bounds: ArrayRef, descending| {
        let all_known = groups
            .iter()
            .enumerate()
            .all(|(index, group)| bounds.is_valid(index) || nulls[index] == group.num_rows() as u64);
        let extreme = sort_limit(&bounds, Some(SortOptions { descending, nulls_first: false }), Some(1)).ok()?;
        (all_known && !groups.is_empty()).then(|| to_json(&extreme, descending))?
    };
    let bounds =
        bound(converter.row_group_mins(groups).ok()?, false).zip(bound(converter.row_group_maxes(groups).ok()?, true));
    Some((nulls.iter().sum(), bounds))
}

fn to_json(value: &ArrayRef, round_up: bool) -> Option<Value> {
    let text = array_value_to_string(value, 0).ok().filter(|_| value.is_valid(0))?;
    match value.data_type() {
        // Readers take numbers through a double, which holds 15 digits.
        DataType::Decimal128(..) => text
            .parse()
            .ok()
            .filter(|_| text.trim_matches(['-', '0', '.']).len() <= 15 && text.len() <= 40)
            .and_then(|value: f64| Some(Value::from(value)).filter(|json| !json.to_string().contains('e'))),
        DataType::Int32 | DataType::Int64 | DataType::Boolean => serde_json::from_str(&text).ok(),
        DataType::Float64 => {
            Some(value.as_primitive::<Float64Type>().value(0)).filter(|value| value.is_finite()).map(Value::from)
        }
        DataType::Utf8 => Some(text.into()),
        DataType::Date32 => (text.len() == 10).then(|| text.into()),
        // The log keeps milliseconds.
        DataType::Timestamp(_, zone) => {
            let micros = value.as_primitive::<TimestampMicrosecondType>().value(0).checked_add(if round_up {
                999
            } else {
                0
            })?;
            let moment = DateTime::from_timestamp_millis(micros.div_euclid(1000))
                .filter(|moment| (1..=9999).contains(&moment.year()))?;
            Some(format!("{}{}", moment.format("%Y-%m-%dT%H:%M:%S%.3f"), if zone.is_some() { "Z" } else { "" }).into())
        }
        _ => None,
    }
}
