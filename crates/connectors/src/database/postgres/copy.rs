//! PostgreSQL's binary COPY format.

use std::fmt::Write;

use chrono::{DateTime, NaiveDate};
use headwater_spec::{DataType, Error, Result};
use tokio_postgres::types::{Kind, Type};

use crate::database::{
    decimal_type,
    rows::{DAYS, MICROS_PER_DAY, Rows, Value},
};

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// PostgreSQL counts days from 2000.
const EPOCH_DAY: i64 = 10_957;

/// How a column's values travel.
#[derive(Clone, Copy)]
pub enum Wire {
    Boolean,
    Integer,
    Single,
    Double,
    /// With its scale, if every finite value fits the declared type.
    Numeric(Option<u8>),
    Money,
    Date,
    Timestamp,
    Text,
    /// `char(n)`, whose padding PostgreSQL itself treats as no part of the value.
    Padded,
    Binary,
    /// The server spells it, by this expression over `{}`.
    Spelt(&'static str),
}

impl Wire {
    pub fn of(kind: &Type, modifier: i32) -> (Self, DataType) {
        match *kind {
            Type::BOOL => (Self::Boolean, DataType::Boolean),
            Type::INT2 | Type::INT4 | Type::INT8 => (Self::Integer, DataType::Integer),
            Type::FLOAT4 => (Self::Single, DataType::Double),
            Type::FLOAT8 => (Self::Double, DataType::Double),
            Type::NUMERIC => {
                // The scale is the low 11 bits, and may be negative.
                let size = (modifier >= 4).then(|| ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400));
                match decimal_type(size) {
                    declared @ DataType::Decimal { scale, .. } => (Self::Numeric(size.map(|_| scale)), declared),
                    declared => (Self::Numeric(None), declared),
                }
            }
            Type::MONEY => (Self::Money, decimal_type(None)),
            Type::DATE => (Self::Date, DataType::Date),
            Type::TIMESTAMP => (Self::Timestamp, DataType::TimestampNtz),
            Type::TIMESTAMPTZ => (Self::Timestamp, DataType::Timestamp),
            Type::TEXT | Type::VARCHAR | Type::NAME => (Self::Text, DataType::String),
            Type::BPCHAR => (Self::Padded, DataType::String),
            Type::BYTEA => (Self::Binary, DataType::Binary),
            Type::OID => (Self::Spelt("{}::text"), DataType::Integer),
            Type::INET => (Self::Spelt("abbrev({})"), DataType::String),
            _ if matches!(kind.kind(), Kind::Array(_) | Kind::Composite(_)) => {
                (Self::Spelt("to_json({})::text"), DataType::String)
            }
            _ => (Self::Spelt("{}::text"), DataType::String),
        }
    }

    pub fn expression(self, column: &str) -> String {
        match self {
            Self::Spelt(form) => form.replace("{}", column),
            Self::Money => format!("{column}::numeric"),
            _ => column.to_owned(),
        }
    }
}

pub struct CopyReader<'a> {
    wires: &'a [Wire],
    started: bool,
    ended: bool,
    spelt: String,
}

#[cold]
fn malformed() -> Error {
    Error::system("the server's COPY data is malformed or cut short")
}

impl<'a> CopyReader<'a> {
    pub fn new(wires: &'a [Wire]) -> Self {
        Self { wires, started: false, ended: false, spelt: String::new() }
    }

    /// Reads one message. The protocol puts whole rows in each.
    pub fn read(&mut self, mut bytes: &[u8], rows: &mut Rows) -> Result<()> {
        if !std::mem::replace(&mut self.started, true) {
            bytes = bytes.strip_prefix(SIGNATURE).ok_or_else(malformed)?;
        }
        while let Some((count, rest)) = bytes.split_first_chunk() {
            bytes = rest;
            match i16::from_be_bytes(*count) {
                -1 => self.ended = true,
                count if count as usize == self.wires.len() => bytes = self.row(bytes, rows)?,
                _ => return Err(malformed()),
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if self.ended { Ok(()) } else { Err(malformed()) }
    }

    #[inline]
    fn row<'b>(&mut self, mut bytes: &'b [u8], rows: &mut Rows) -> Result<&'b [u8]> {
        for (column, &wire) in self.wires.iter().enumerate() {
            let (length, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
            let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else {
                rows.push(column, Value::Null)?;
                bytes = rest;
                continue;
            };
            let field;
            (field, bytes) = rest.split_at_checked(length).ok_or_else(malformed)?;
            // A push in each arm lets the compiler drop the second match on the kind of value.
            match wire {
                Wire::Integer => rows.push(column, Value::Integer(integer(field)?)),
                Wire::Text | Wire::Spelt(_) => rows.push(column, Value::Text(field)),
                Wire::Padded => rows.push(
                    column,
                    Value::Text(&field[..field.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]),
                ),
                Wire::Binary => rows.push(column, Value::Binary(field)),
                Wire::Boolean => rows.push(column, Value::Boolean(field != [0])),
                Wire::Single => rows.push(column, Value::single(f32::from_bits(integer(field)? as u32))),
                Wire::Double => rows.push(column, Value::Double(f64::from_bits(integer(field)? as u64))),
                Wire::Date => match integer(field)? + EPOCH_DAY {
                    day if DAYS.contains(&day) => rows.push(column, Value::Date(day as i32)),
                    day => rows.push_text(column, far_date(day)),
                },
                Wire::Timestamp => match integer(field)?.saturating_add(EPOCH_DAY * MICROS_PER_DAY) {
                    micros if DAYS.contains(&micros.div_euclid(MICROS_PER_DAY)) => {
                        rows.push(column, Value::Timestamp(micros))
                    }
                    _ => rows.push_text(column, far_timestamp(integer(field)?)),
                },
                Wire::Numeric(_) | Wire::Money => {
                    let number = Numeric::new(field)?;
                    match if let Wire::Numeric(Some(scale)) = wire { number.scaled(scale) } else { None } {
                        Some(scaled) => rows.push(column, Value::Decimal(scaled)),
                        None => rows.push(column, Value::Text(number.spell(&mut self.spelt).as_bytes())),
                    }
                }
            }?;
        }
        rows.end_row()?;
        Ok(bytes)
    }
}

#[inline(always)]
fn integer(field: &[u8]) -> Result<i64> {
    match *field {
        [a, b, c, d] => Ok(i32::from_be_bytes([a, b, c, d]).into()),
        [a, b] => Ok(i16::from_be_bytes([a, b]).into()),
        _ => field.try_into().map(i64::from_be_bytes).map_err(|_| malformed()),
    }
}

#[cold]
fn far_date(day: i64) -> String {
    match i32::try_from(day - EPOCH_DAY) {
        Ok(i32::MAX) => "infinity".to_owned(),
        Ok(i32::MIN) => "-infinity".to_owned(),
        _ => i32::try_from(day)
            .ok()
            .and_then(NaiveDate::from_epoch_days)
            .map_or(format!("{day} days after 1970-01-01"), |date| date.to_string()),
    }
}

#[cold]
fn far_timestamp(micros_since_2000: i64) -> String {
    match micros_since_2000 {
        i64::MAX => "infinity".to_owned(),
        i64::MIN => "-infinity".to_owned(),
        micros => DateTime::from_timestamp_micros(micros.saturating_add(EPOCH_DAY * MICROS_PER_DAY))
            .map_or(format!("{micros} microseconds after 2000-01-01"), |time| format!("{:?}", time.naive_utc())),
    }
}

/// Digits in base 10,000, of which the first counts `10000^weight`.
struct Numeric<'a> {
    weight: i32,
    sign: u16,
    shown_scale: usize,
    digits: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    const NEGATIVE: u16 = 0x4000;

    #[inline(always)]
    fn new(field: &'a [u8]) -> Result<Self> {
        let [_, weight, sign, scale, digits @ ..] = field.as_chunks().0 else { return Err(malformed()) };
        Ok(Self {
            weight: i16::from_be_bytes(*weight).into(),
            sign: u16::from_be_bytes(*sign),
            shown_scale: u16::from_be_bytes(*scale).into(),
            digits,
        })
    }

    /// The digit that counts `10000^power`.
    #[inline(always)]
    fn digit(&self, power: i32) -> u16 {
        usize::try_from(self.weight - power)
            .ok()
            .and_then(|index| self.digits.get(index))
            .map_or(0, |digit| u16::from_be_bytes(*digit))
    }

    /// The value times `10^scale`. Its column's type ensures that this fits, and leaves no fraction.
    #[inline(always)]
    fn scaled(&self, scale: u8) -> Option<i128> {
        (self.sign & !Self::NEGATIVE == 0).then_some(())?;
        let whole_digits = -i32::from(scale / 4);
        let value = (whole_digits..=self.weight)
            .rev()
            .fold(0i128, |value, power| value.wrapping_mul(10_000).wrapping_add(self.digit(power).into()));
        let last = self.digit(whole_digits - 1);
        let (factor, rest) = [(1, 0), (10, last / 1000), (100, last / 100), (1000, last / 10)][usize::from(scale % 4)];
        let value = value.wrapping_mul(factor).wrapping_add(rest.into());
        Some(if self.sign == Self::NEGATIVE { -value } else { value })
    }

    fn spell<'t>(&self, text: &'t mut String) -> &'t str {
        match self.sign {
            0xc000 => return "NaN",
            0xd000 => return "Infinity",
            0xf000 => return "-Infinity",
            _ => text.clear(),
        }
        let top = self.weight.max(0);
        write!(text, "{}{}", if self.sign == Self::NEGATIVE { "-" } else { "" }, self.digit(top)).ok();
        for power in (-(self.shown_scale.div_ceil(4) as i32)..top).rev() {
            write!(text, "{}{:04}", if power == -1 { "." } else { "" }, self.digit(power)).ok();
        }
        &text[..text.len() - (self.shown_scale.next_multiple_of(4) - self.shown_scale)]
    }
}
