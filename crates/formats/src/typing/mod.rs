//! Text to typed values, without ever changing one.

mod convert;
mod guess;
mod moment;
mod number;
#[cfg(test)]
mod properties;

use arrow::{
    array::ArrayRef,
    datatypes::{DataType as Arrow, TimeUnit},
};
use chrono_tz::Tz;
use headwater_spec::{DataType, ReadOptions};
use serde::{Deserialize, Serialize};

pub use self::{convert::convert, guess::Guess};
use crate::cell::{Cells, Kind, Store};

/// Which of two conventions a column's values follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spelling {
    /// The type has only one.
    Plain,
    DecimalPoint,
    DecimalComma,
    DayFirst,
    MonthFirst,
}

/// How far a column's text is trusted to mean its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The type is being inferred: a value must look exactly like it.
    Inferred,
    /// The table has this type: `12.0` is an integer, but `0012` is not.
    Stored,
    /// The user chose this type: any spelling of a value will do.
    Pinned,
}

/// One way to read a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// `None` while the column has held no value.
    pub data_type: Option<DataType>,
    pub spelling: Spelling,
    pub trust: Trust,
}

/// What a column's values have shown about their spelling and size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    flags: u8,
    /// The most digits before the decimal mark.
    pub digits: u8,
}

impl Evidence {
    /// There is a value that is not blank.
    pub const VALUE: u8 = 1;
    /// A value means something else under the other convention: `01/02/2024`, `1,234`.
    const AMBIGUOUS: u8 = 2;
    /// A value may well be a code or a word: `100,200,300`, `12E3`, `Nan`.
    const WEAK: u8 = 4;
    /// A value can only follow this convention: `31/01/2024`, `12,5`.
    const DECISIVE: u8 = 8;

    pub fn of_values(digits: u8) -> Self {
        Self { flags: Self::VALUE, digits }
    }

    pub fn has(self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    fn add(&mut self, other: Self) {
        self.flags |= other.flags;
        self.digits = self.digits.max(other.digits);
    }
}

/// The options that say how a file spells its values.
#[derive(Clone, Debug)]
pub struct Conventions {
    null_values: Vec<String>,
    formats: Vec<String>,
    decimal_mark: Option<Spelling>,
    date_order: Option<Spelling>,
    zone: Tz,
    /// The CSV delimiter. Beside commas, or outside CSV, `1,2` may be a list, and beside semicolons `1.234` may be a thousand.
    delimiter: Option<u8>,
    pub trims: bool,
    /// Binary values that come as text are in hexadecimal, as Headwater writes them.
    pub has_hex_binary: bool,
}

impl Conventions {
    pub fn new(read: &ReadOptions, zone: Tz, delimiter: Option<u8>) -> Self {
        let formats: Vec<String> =
            [&read.timestamp_format, &read.date_format].into_iter().flatten().map(|format| format.0.clone()).collect();
        let date_order = formats.iter().find_map(|format| {
            let (day, month) = (format.find("%d")?, format.find("%m")?);
            let year_first = format.find("%Y").is_some_and(|year| year < day);
            (!year_first).then_some(if day < month { Spelling::DayFirst } else { Spelling::MonthFirst })
        });
        let decimal_mark = read.decimal_separator.map(|mark| match mark.0 {
            Some(b',') => Spelling::DecimalComma,
            _ => Spelling::DecimalPoint,
        });
        Self {
            null_values: read.null_values.clone(),
            formats,
            decimal_mark,
            date_order,
            zone,
            delimiter,
            trims: true,
            has_hex_binary: false,
        }
    }

    pub fn has_null_values(&self) -> bool {
        !self.null_values.is_empty()
    }

    #[inline(always)]
    fn means_null(&self, text: &[u8]) -> bool {
        self.null_values.iter().any(|null| null.as_bytes() == text)
    }
}

pub fn arrow_type(data_type: DataType) -> Arrow {
    match data_type {
        DataType::String | DataType::Time | DataType::Json => Arrow::Utf8,
        DataType::Integer => Arrow::Int64,
        DataType::Double => Arrow::Float64,
        DataType::Decimal { precision, scale } => Arrow::Decimal128(precision, scale as i8),
        DataType::Boolean => Arrow::Boolean,
        DataType::Date => Arrow::Date32,
        DataType::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::TimestampNtz => Arrow::Timestamp(TimeUnit::Microsecond, None),
        DataType::Binary => Arrow::Binary,
    }
}

/// The type that holds an Arrow type's values. What Delta has no type for is text.
pub fn data_type_of(arrow: &Arrow) -> DataType {
    match arrow {
        Arrow::UInt64 => DataType::Decimal { precision: 20, scale: 0 },
        _ if arrow.is_integer() => DataType::Integer,
        _ if arrow.is_floating() => DataType::Double,
        Arrow::Decimal32(precision, scale @ 0..)
        | Arrow::Decimal64(precision, scale @ 0..)
        | Arrow::Decimal128(precision, scale @ 0..)
        | Arrow::Decimal256(precision @ ..=DataType::MAX_PRECISION, scale @ 0..) => {
            DataType::Decimal { precision: *precision, scale: *scale as u8 }
        }
        Arrow::Boolean => DataType::Boolean,
        Arrow::Date32 | Arrow::Date64 => DataType::Date,
        Arrow::Timestamp(_, Some(_)) => DataType::Timestamp,
        Arrow::Timestamp(_, None) => DataType::TimestampNtz,
        Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => DataType::Binary,
        Arrow::Dictionary(_, values) => data_type_of(values),
        _ => DataType::String,
    }
}

/// An Arrow type as messages name it.
pub fn type_name(arrow: &Arrow) -> String {
    match data_type_of(arrow) {
        known if arrow_type(known) == *arrow || arrow.is_string() => known.to_string(),
        _ => arrow.to_string().to_lowercase(),
    }
}

/// Whether `to` holds every value of `from` that has at most `digits` digits before the decimal mark.
pub fn is_widening(from: DataType, to: DataType, digits: u8) -> bool {
    use DataType::*;
    match (from, to) {
        (Integer, Double) => digits <= 15,
        (Integer, Decimal { precision, scale }) => digits <= precision - scale,
        (Decimal { precision: old_precision, scale: old_scale }, Decimal { precision, scale }) => {
            scale >= old_scale && precision >= old_precision && digits <= precision - scale
        }
        (Date, Timestamp | TimestampNtz) => true,
        _ => false,
    }
}

/// `text` as an array of one value: of `data_type`, or else of the type that it looks like.
pub fn constant_from_text(text: &str, data_type: Option<DataType>, zone: Tz) -> Option<ArrayRef> {
    let conventions = Conventions::new(&ReadOptions::default(), zone, None);
    let mut store = Store::default();
    let cell = [store.put(Kind::Quoted, text.as_bytes())];
    let cells = Cells { store: &store, cells: &cell, stride: 1, rows: 1 };
    let mut guess =
        data_type.map_or_else(|| Guess::inferred(&conventions), |pinned| Guess::pinned(pinned, None, &conventions));
    loop {
        let converted = convert(cells, guess.reading(), &conventions).ok()?;
        if converted.refused.is_empty() {
            return converted.array;
        }
        if !guess.make_room_for(cells, 0, &conventions) {
            return None;
        }
    }
}
