//! Types and constants as a pipeline's YAML spells them.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::{
    common::ScalarValue,
    logical_expr::{Expr, lit, type_coercion::binary::type_union_resolution},
};
use headwater_formats::{arrow_type, constant_from_text, type_name};
use headwater_spec::{Error, Result};

/// The names of Ibis and DuckDB, and those of entities. `timestamp` has no zone in those two.
pub fn parse_type(text: &str) -> Result<DataType> {
    let name = text.trim().to_lowercase();
    let item = name.strip_suffix("[]").or_else(|| name.strip_prefix("array<")?.strip_suffix('>'));
    if let Some(item) = item {
        return Ok(DataType::new_list(parse_type(item)?, true));
    }
    Ok(match name.as_str() {
        "int8" | "tinyint" => DataType::Int8,
        "int16" | "smallint" => DataType::Int16,
        "int32" => DataType::Int32,
        "uint8" => DataType::UInt8,
        "uint16" => DataType::UInt16,
        "uint32" => DataType::UInt32,
        "uint64" => DataType::UInt64,
        "float32" => DataType::Float32,
        "decimal" | "numeric" => DataType::Decimal128(18, 3),
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" | "datetime" => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => arrow_type(name.parse()?),
    })
}

/// A YAML scalar as a value for a column of this type. A fraction for an integer column is a double.
pub fn constant(text: &str, column: &str, data_type: &DataType) -> Result<Expr> {
    let read = |data_type| {
        let array = constant_from_text(text, data_type, chrono_tz::UTC)?;
        ScalarValue::try_from_array(&array, 0).ok().filter(|value| !value.is_null())
    };
    let value = match data_type {
        _ if data_type.is_string() => Some(text.into()),
        DataType::Null => read(None).or(Some(text.into())),
        DataType::Time32(_) | DataType::Time64(_) => ScalarValue::try_from_string(text.to_owned(), data_type).ok(),
        _ => {
            let own =
                read(Some(headwater_formats::data_type_of(data_type))).and_then(|value| value.cast_to(data_type).ok());
            own.or_else(|| read(Some(headwater_spec::DataType::Double)).filter(|_| data_type.is_numeric()))
        }
    };
    value.map(lit).ok_or_else(|| {
        Error::definition(format!("`{text}` is not a value for `{column}`, which is {}", type_name(data_type)))
            .remedy("correct the value, or cast the column first")
    })
}

/// The type that holds both, if they are the same kind of value.
pub fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    let kinds: [fn(&DataType) -> bool; 3] = [DataType::is_numeric, DataType::is_string, DataType::is_temporal];
    match (left, right) {
        (DataType::Null, other) | (other, DataType::Null) => Some(other.clone()),
        _ if left == right => Some(left.clone()),
        (DataType::Date32, moment @ DataType::Timestamp(..)) | (moment @ DataType::Timestamp(..), DataType::Date32) => {
            Some(moment.clone())
        }
        _ if kinds.iter().any(|is| is(left) && is(right)) || (left.is_nested() && right.is_nested()) => {
            type_union_resolution(&[left.clone(), right.clone()])
        }
        _ => None,
    }
}
