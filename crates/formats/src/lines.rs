//! Rows as lines of CSV or JSON.

use std::sync::LazyLock;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StringBuilder},
    buffer::NullBuffer,
    datatypes::{DataType, Date32Type, FieldRef, TimeUnit, TimestampMicrosecondType},
    error::ArrowError,
    json::writer::{EncoderOptions, NullableEncoder, make_encoder},
    util::display::{ArrayFormatter, FormatOptions, array_value_to_string},
};
use chrono::{Datelike, NaiveDate};
use headwater_spec::{Context, Result};

use crate::write_json_string;

const WRITE: &str = "write rows as text";
const MICROS_PER_DAY: i64 = 86_400_000_000;

static JSON: LazyLock<EncoderOptions> = LazyLock::new(|| EncoderOptions::default().with_explicit_nulls(true));

#[derive(Clone, Copy, Debug)]
pub struct Lines {
    /// Absent for JSON.
    pub delimiter: Option<u8>,
    pub end: &'static str,
    /// CSV timestamps are `2026-08-13 02:05:09+00`, as databases print them, and not `2026-08-13T02:05:09Z`.
    pub has_sql_times: bool,
}

/// Writes a column's values as text.
pub struct Speller<'a> {
    values: Values<'a>,
    nulls: Option<NullBuffer>,
    scratch: String,
}

enum Values<'a> {
    Texts(&'a StringArray),
    Dates(&'a [i32], ArrayFormatter<'a>),
    /// With the text of their offset.
    SqlTimes(&'a [i64], &'static str, ArrayFormatter<'a>),
    Nested(NullableEncoder<'a>),
    Other(ArrayFormatter<'a>),
}

fn write_digits<const N: usize>(mut number: u32, out: &mut Vec<u8>) {
    let mut digits = [0; N];
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    out.extend(digits);
}

/// False for a year that does not have four digits. The library's way is several times slower.
fn write_date(day: i64, out: &mut Vec<u8>) -> bool {
    let date = i32::try_from(day).ok().and_then(NaiveDate::from_epoch_days);
    let Some(date) = date.filter(|date| (1..=9999).contains(&date.year())) else { return false };
    write_digits::<4>(date.year() as u32, out);
    for part in [date.month(), date.day()] {
        out.push(b'-');
        write_digits::<2>(part, out);
    }
    true
}

fn write_sql_time(micros: i64, offset: &str, out: &mut Vec<u8>) -> bool {
    if !write_date(micros.div_euclid(MICROS_PER_DAY), out) {
        return false;
    }
    let (seconds, fraction) = ((micros.rem_euclid(MICROS_PER_DAY) / 1_000_000) as u32, micros.rem_euclid(1_000_000));
    for (mark, part) in [(b' ', seconds / 3600), (b':', seconds / 60 % 60), (b':', seconds % 60)] {
        out.push(mark);
        write_digits::<2>(part, out);
    }
    if fraction > 0 {
        out.push(b'.');
        write_digits::<6>(fraction as u32, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
    out.extend(offset.as_bytes());
    true
}

impl<'a> Speller<'a> {
    /// Lists and objects become JSON.
    pub fn new(field: &'a FieldRef, array: &'a ArrayRef, has_sql_times: bool) -> Result<Self> {
        let formatter =
            || ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false)).context(WRITE);
        let values = match array.data_type() {
            DataType::Utf8 => Values::Texts(array.as_string()),
            DataType::Date32 => Values::Dates(array.as_primitive::<Date32Type>().values(), formatter()?),
            DataType::Timestamp(TimeUnit::Microsecond, zone) if has_sql_times => {
                let offset = if zone.is_some() { "+00" } else { "" };
                Values::SqlTimes(array.as_primitive::<TimestampMicrosecondType>().values(), offset, formatter()?)
            }
            nested if nested.is_nested() => Values::Nested(make_encoder(field, array, &JSON).context(WRITE)?),
            _ => Values::Other(formatter()?),
        };
        Ok(Self { values, nulls: array.logical_nulls(), scratch: String::new() })
    }

    /// False for a null, of which nothing is written.
    #[inline]
    pub fn write(&mut self, row: usize, out: &mut Vec<u8>) -> Result<bool> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(false);
        }
        match &mut self.values {
            Values::Texts(texts) => out.extend_from_slice(texts.value(row).as_bytes()),
            Values::Nested(encoder) => encoder.encode(row, out),
            Values::Dates(days, _) if write_date(days[row].into(), out) => {}
            Values::SqlTimes(micros, offset, _) if write_sql_time(micros[row], offset, out) => {}
            Values::Dates(_, formatter) | Values::SqlTimes(.., formatter) | Values::Other(formatter) => {
                self.scratch.clear();
                formatter.value(row).write(&mut self.scratch).context(WRITE)?;
                out.extend_from_slice(self.scratch.as_bytes());
            }
        }
        Ok(true)
    }
}

/// A column's values as text.
pub fn spell(array: &ArrayRef, has_sql_times: bool) -> Result<StringArray> {
    let field = arrow::datatypes::Field::new("", array.data_type().clone(), true).into();
    let mut speller = Speller::new(&field, array, has_sql_times)?;
    let (mut texts, mut bytes) = (StringBuilder::new(), Vec::new());
    for row in 0..array.len() {
        bytes.clear();
        let has_value = speller.write(row, &mut bytes)?;
        texts.append_option(has_value.then(|| String::from_utf8_lossy(&bytes)));
    }
    Ok(texts.finish())
}

impl Lines {
    pub fn header(self, fields: &[FieldRef]) -> Vec<u8> {
        let mut out = Vec::new();
        let Some(delimiter) = self.delimiter else { return out };
        for (position, field) in fields.iter().enumerate() {
            out.extend((position > 0).then_some(delimiter));
            let start = out.len();
            out.extend(field.name().as_bytes());
            quote_from(start, delimiter, &mut out);
        }
        out.extend(self.end.as_bytes());
        out
    }

    /// Readers of files pass over an empty line, so a null that is alone on its line is an empty pair of quotes.
    pub fn write(self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.write_rows(batch, batch.num_columns() == 1, out)
    }

    pub fn write_for_database(self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.write_rows(batch, false, out)
    }

    fn write_rows(self, batch: &RecordBatch, quotes_nulls: bool, out: &mut Vec<u8>) -> Result<()> {
        let Some(delimiter) = self.delimiter else { return json_lines(batch, self.end, out).context(WRITE) };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let mut spellers: Vec<Speller> =
            columns.map(|(field, array)| Speller::new(field, array, self.has_sql_times)).collect::<Result<_>>()?;
        for row in 0..batch.num_rows() {
            for (position, speller) in spellers.iter_mut().enumerate() {
                out.extend((position > 0).then_some(delimiter));
                let start = out.len();
                if speller.write(row, out)? || quotes_nulls {
                    quote_from(start, delimiter, out);
                }
            }
            out.extend(self.end.as_bytes());
        }
        Ok(())
    }
}

/// Quotes the field at the end of `out` if it needs it. Blank text does, since an empty field is null, and so does
/// PostgreSQL's mark for the end of data.
#[inline]
fn quote_from(start: usize, delimiter: u8, out: &mut Vec<u8>) {
    let text = &out[start..];
    let is_special = |byte: u8| (byte == delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
    if text.iter().fold(false, |any, &byte| any | is_special(byte))
        || crate::cell::trim(text).is_empty()
        || text == b"\\."
    {
        let text = out.split_off(start);
        out.push(b'"');
        for part in text.split_inclusive(|&byte| byte == b'"') {
            out.extend_from_slice(part);
            out.extend(part.last().filter(|&&byte| byte == b'"'));
        }
        out.push(b'"');
    }
}

fn json_lines(batch: &RecordBatch, end: &str, out: &mut Vec<u8>) -> Result<(), ArrowError> {
    let mut members = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut key = if members.is_empty() { Vec::new() } else { vec![b','] };
        write_json_string(field.name().as_bytes(), &mut key);
        key.push(b':');
        members.push((key, array, make_encoder(field, array, &JSON)?));
    }
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (key, array, encoder) in &mut members {
            out.extend_from_slice(key);
            let start = out.len();
            if encoder.is_null(row) {
                out.extend(b"null");
                continue;
            }
            encoder.encode(row, out);
            // JSON has no NaN or infinity, and the library would write null for them.
            if array.data_type().is_floating() && out[start..] == *b"null" {
                out.truncate(start);
                write_json_string(array_value_to_string(array, row)?.as_bytes(), out);
            }
        }
        out.push(b'}');
        out.extend(end.as_bytes());
    }
    Ok(())
}
