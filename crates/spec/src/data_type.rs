use std::{fmt, str::FromStr};

use crate::{Error, checker::text_type, names};

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DataType {
    String,
    Integer,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Boolean,
    Date,
    /// Stored as `HH:MM:SS[.ffffff]` text, since Delta has no time type.
    Time,
    /// An instant.
    Timestamp,
    /// A wall-clock time in no particular zone.
    TimestampNtz,
    Binary,
    /// A text cell that holds JSON, to be parsed and flattened.
    Json,
}

const NAMES: &[(DataType, &[&str])] = &[
    (DataType::String, &["string", "text", "varchar", "nvarchar", "char", "character varying", "str", "utf8"]),
    (DataType::Integer, &["integer", "int", "bigint", "long", "smallint", "tinyint", "int32", "int64", "int8", "int4"]),
    (DataType::Double, &["double", "float", "real", "double precision", "float32", "float64", "float8"]),
    (DataType::Boolean, &["boolean", "bool"]),
    (DataType::Date, &["date"]),
    (DataType::Time, &["time"]),
    (DataType::Timestamp, &["timestamp", "datetime", "timestamptz", "timestamp with time zone"]),
    (DataType::TimestampNtz, &["timestamp_ntz", "timestamp without time zone"]),
    (DataType::Binary, &["binary", "varbinary", "blob", "bytea", "bytes"]),
    (DataType::Json, &["json"]),
];

impl DataType {
    pub const MAX_PRECISION: u8 = 38;

    fn decimal(arguments: Option<&str>) -> Option<Self> {
        let arguments = arguments?;
        let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=Self::MAX_PRECISION).contains(&precision) && scale <= precision)
            .then_some(Self::Decimal { precision, scale })
    }
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_lowercase();
        let (name, arguments) = match lower.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
            Some((name, arguments)) => (name.trim(), Some(arguments)),
            None => (lower.as_str(), None),
        };
        if matches!(name, "decimal" | "numeric" | "number") {
            return Self::decimal(arguments).ok_or_else(|| {
                Error::definition(format!("`{text}` needs a precision of 1 to 38 and a scale no larger"))
                    .remedy("write it like \"decimal(12,2)\", in quotes if it stands inside { }")
            });
        }
        NAMES.iter().find(|(_, spellings)| spellings.contains(&name)).map(|(kind, _)| *kind).ok_or_else(|| {
            let known = NAMES.iter().map(|(_, spellings)| spellings[0]).chain(["decimal(p,s)"]);
            Error::definition(format!("unknown type `{text}`")).remedy(names::suggest(name, known))
        })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            _ => f.write_str(NAMES.iter().find(|(kind, _)| kind == self).map_or("", |(_, spellings)| spellings[0])),
        }
    }
}

impl serde::Serialize for DataType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

text_type!(DataType, "data-type");
