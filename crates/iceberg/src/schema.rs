//! Columns, and their types in Arrow.

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use headwater_formats::{arrow_type, data_type_of};
use headwater_spec::DataType as Own;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: i64,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    kind: Value,
}

impl Column {
    /// What a lake's tables have no type for is text here too.
    pub(crate) fn new(id: i64, field: &Field) -> Self {
        let kind = match data_type_of(field.data_type()) {
            Own::Integer => "long".to_owned(),
            Own::Timestamp => "timestamptz".to_owned(),
            Own::TimestampNtz => "timestamp".to_owned(),
            Own::Decimal { precision, scale } => format!("decimal({precision}, {scale})"),
            other => other.to_string(),
        };
        Self { id, name: field.name().clone(), required: false, kind: kind.into() }
    }

    /// With its id. `None` for a struct, a list, a map, a uuid or a fixed.
    pub fn field(&self) -> Option<FieldRef> {
        let data_type = match self.kind.as_str()?.replace(' ', "").as_str() {
            "int" => DataType::Int32,
            "long" => DataType::Int64,
            "float" => DataType::Float32,
            "time" => DataType::Time64(TimeUnit::Microsecond),
            "timestamp" => arrow_type(Own::TimestampNtz),
            "timestamptz" => arrow_type(Own::Timestamp),
            other if other == "uuid" || other.starts_with("fixed") => return None,
            other => arrow_type(other.parse().ok()?),
        };
        let id = [(PARQUET_FIELD_ID_META_KEY.to_owned(), self.id.to_string())];
        Some(Field::new(&self.name, data_type, !self.required).with_metadata(id.into()).into())
    }

    /// That of a column of a Parquet file, if it has one.
    pub fn id_of(field: &Field) -> Option<i64> {
        field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
    }
}

/// Whether two lists describe the same columns, however their types are spaced.
pub(crate) fn are_same(a: &[Column], b: &[Column]) -> bool {
    a.iter().map(Column::field).eq(b.iter().map(Column::field))
}
