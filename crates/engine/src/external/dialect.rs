//! How each engine spells types, values and casts.

use arrow::{
    array::Array,
    datatypes::{DataType, TimeUnit},
};
use datafusion::common::ScalarValue;
use headwater_formats::type_name;
use headwater_spec::{Error, Result};

use crate::{rows::plain, session::failed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Duckdb,
    Spark,
}

impl std::fmt::Display for Dialect {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.either("DuckDB", "Spark"))
    }
}

impl Dialect {
    pub(super) fn either<T>(self, duckdb: T, spark: T) -> T {
        if self == Self::Duckdb { duckdb } else { spark }
    }

    pub(super) fn refuse<T>(self, what: impl std::fmt::Display) -> Result<T> {
        Err(Error::definition(format!("{what} cannot be run on {self} with the same result"))
            .remedy("write it another way, or use the engine datafusion"))
    }

    pub fn name(self, name: &str) -> String {
        let quote = self.either("\"", "`");
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub fn text(self, text: &str) -> String {
        format!("'{}'", self.either(text.replace('\'', "''"), text.replace('\\', r"\\").replace('\'', r"\'")))
    }

    /// An expression that fails the query.
    pub(super) fn error(self, message: &str) -> String {
        format!("{}({message})", self.either("error", "raise_error"))
    }

    pub(super) fn type_name(self, data_type: &DataType) -> Result<String> {
        Ok(match plain(data_type) {
            DataType::Boolean => "BOOLEAN",
            DataType::Int8 => "TINYINT",
            DataType::Int16 => "SMALLINT",
            DataType::Int32 => "INT",
            whole if whole.is_integer() => "BIGINT",
            DataType::Float32 => "FLOAT",
            DataType::Float64 => "DOUBLE",
            DataType::Decimal128(precision, scale @ 0..) => return Ok(format!("DECIMAL({precision},{scale})")),
            DataType::Utf8 | DataType::Null => "STRING",
            DataType::Binary => "BINARY",
            DataType::Date32 => "DATE",
            DataType::Timestamp(_, None) => self.either("TIMESTAMP", "TIMESTAMP_NTZ"),
            // DuckDB computes with zones only through an extension.
            DataType::Timestamp(_, Some(zone)) if matches!(&*zone, "UTC" | "+00:00") => {
                self.either("TIMESTAMP", "TIMESTAMP_LTZ")
            }
            other => return self.refuse(format_args!("a value of the type {}", type_name(&other))),
        }
        .to_owned())
    }

    pub(super) fn typed(self, sql: &str, data_type: &DataType) -> Result<String> {
        Ok(format!("CAST({sql} AS {})", self.type_name(data_type)?))
    }

    pub(super) fn list(self, items: &[String]) -> String {
        format!("{}({})", self.either("list_value", "array"), items.join(", "))
    }

    pub(super) fn literal(self, value: &ScalarValue) -> Result<String> {
        let data_type = value.data_type();
        let text = match value {
            _ if value.is_null() => return self.typed("NULL", &data_type),
            ScalarValue::List(list) => {
                let items = list.value(0);
                let item = |at| self.literal(&ScalarValue::try_from_array(&items, at).map_err(failed)?);
                return Ok(self.list(&(0..items.len()).map(item).collect::<Result<Vec<_>>>()?));
            }
            _ if data_type.is_string() => return Ok(self.text(&value.to_string())),
            ScalarValue::Float64(Some(number)) => format!("{number:e}"),
            _ if data_type.is_numeric() || data_type.is_temporal() || data_type == DataType::Boolean => {
                self.type_name(&data_type)?;
                value.cast_to(&DataType::Utf8).map_err(failed)?.to_string()
            }
            _ => return self.refuse(format_args!("a constant of the type {}", type_name(&data_type))),
        };
        self.typed(&self.text(&text), &data_type)
    }

    /// With `is_try`, a value that does not fit becomes null.
    pub(super) fn cast(self, sql: &str, from: &DataType, to: &DataType, is_try: bool) -> Result<String> {
        use DataType::{Boolean, Date32, Decimal128, Float64, Int64, Null, Timestamp, Utf8};
        let (from, to, target) = (plain(from), plain(to), self.type_name(to)?);
        let cast = |sql: &str| format!("{}CAST({sql} AS {target})", if is_try { "TRY_" } else { "" });
        let is_moment =
            |own: &DataType| matches!(own, Date32 | Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _));
        let refuse = || self.refuse(format_args!("a cast from {} to {}", type_name(&from), type_name(&to)));
        Ok(match (&from, &to) {
            _ if from == to => sql.to_owned(),
            (Null, _) => cast("NULL"),
            _ if to.is_unsigned_integer() && !(from.is_unsigned_integer() && to == DataType::UInt64) => {
                return refuse();
            }
            (Utf8, _) => {
                // The engines differ in which other spellings they take, and in what they make of them.
                let pattern = match to {
                    _ if to.is_integer() => "[+-]?[0-9]+",
                    _ if is_try => return refuse(),
                    Float64 => "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?",
                    Decimal128(..) => "[+-]?[0-9]+([.][0-9]+)?",
                    Boolean => "true|false|TRUE|FALSE|True|False|1|0",
                    Date32 => "[0-9]{4}-[0-9]{2}-[0-9]{2}",
                    Timestamp(..) if is_moment(&to) => {
                        "[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,6})?)?"
                    }
                    _ => return refuse(),
                };
                let fits = self.either(
                    format!("regexp_full_match({sql}, '{pattern}')"),
                    format!(r"{sql} RLIKE '\\A({pattern})\\z'"),
                );
                let error = self.error(&format!(
                    "'`' || {sql} || '` is not the plain spelling of a value of the type {}'",
                    type_name(&to)
                ));
                format!(
                    "CASE WHEN {sql} IS NULL OR {fits} THEN {} ELSE {} END",
                    cast(sql),
                    if is_try { "NULL" } else { &error }
                )
            }
            // DuckDB would leave out the zero before the point.
            (Decimal128(_, scale), Utf8) => cast(&format!("CAST({sql} AS DECIMAL(38,{scale}))")),
            (Boolean | Date32, Utf8) => cast(sql),
            (_, Utf8) if from.is_integer() => cast(sql),
            (Float64, Decimal128(precision, scale @ 1..)) if !is_try => {
                let unit = format!("CAST('0.{:0>1$}' AS DECIMAL({scale},{scale}))", 1, *scale as usize);
                cast(&format!("CAST(round({sql} * 1e{scale}) AS DECIMAL({},0)) * {unit}", self.either(38, *precision)))
            }
            (_, Decimal128(_, 1..)) if from.is_floating() => return refuse(),
            _ if to.is_integer() && (from.is_floating() || from.is_decimal()) => {
                cast(&self.either(format!("trunc({sql})"), sql.to_owned()))
            }
            _ if (from.is_numeric() || from == Boolean) && (to.is_numeric() || to == Boolean) => cast(sql),
            _ if is_moment(&from) && is_moment(&to) => cast(sql),
            (Timestamp(TimeUnit::Microsecond, _), Int64) => {
                self.either(format!("epoch_us({sql})"), format!("unix_micros(CAST({sql} AS TIMESTAMP_LTZ))"))
            }
            (Int64, Timestamp(TimeUnit::Microsecond, _)) => {
                cast(&format!("{}({sql})", self.either("make_timestamp", "timestamp_micros")))
            }
            _ => return refuse(),
        })
    }
}
