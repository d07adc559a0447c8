//! A column of cells to an Arrow array, under one reading.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BinaryArray, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray},
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::{ArrowPrimitiveType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType},
};
use headwater_spec::{DataType, Error, Result};

use super::{
    Conventions, Evidence, Reading, Trust, arrow_type,
    moment::{MomentReader, time_of_day},
    number::NumberReader,
};
use crate::{
    cell::{Cells, Kind, SPARE_BYTES},
    limits,
};

pub struct Converted {
    /// Absent under the reading of a column that has held no value.
    pub array: Option<ArrayRef>,
    /// The rows that the reading cannot hold. They are null in the array.
    pub refused: Vec<usize>,
    pub evidence: Evidence,
}

pub fn convert(cells: Cells, reading: Reading, conventions: &Conventions) -> Result<Converted> {
    let mut column = Column { cells, conventions, refused: Vec::new(), evidence: Evidence::default() };
    let Some(data_type) = reading.data_type else {
        column.refused.extend((0..cells.rows).find(|&row| column.text(row).is_some()));
        return Ok(Converted { array: None, refused: column.refused, evidence: column.evidence });
    };
    let numbers = NumberReader::new(reading.spelling, reading.trust, conventions);
    let moments = MomentReader { spelling: reading.spelling, trust: reading.trust, conventions };
    let array = match data_type {
        DataType::Integer => column.primitive::<Int64Type>(
            data_type,
            |kind, block, length, seen| numbers.short_integer(kind, block, length, seen),
            |kind, text, seen| numbers.integer(kind, text, seen),
        ),
        DataType::Double => column.primitive::<Float64Type>(
            data_type,
            |kind, block, length, seen| numbers.short_double(kind, block, length, seen),
            |kind, text, seen| numbers.double(kind, text, seen),
        ),
        DataType::Decimal { precision, scale } => column.primitive::<Decimal128Type>(
            data_type,
            |kind, block, length, seen| numbers.short_decimal(kind, block, length, (precision, scale), seen),
            |kind, text, seen| numbers.decimal(kind, text, (precision, scale), seen),
        ),
        DataType::Date => column.primitive::<Date32Type>(
            data_type,
            |_, block, length, _| moments.iso_date(block, length),
            |kind, text, seen| moments.date(kind, text, seen),
        ),
        DataType::Timestamp => {
            column.primitive::<TimestampMicrosecondType>(data_type, no_shortcut, |kind, text, seen| {
                moments.instant(kind, text, seen)
            })
        }
        DataType::TimestampNtz => {
            column.primitive::<TimestampMicrosecondType>(data_type, no_shortcut, |kind, text, seen| {
                moments.wall_clock(kind, text, seen)
            })
        }
        DataType::Boolean => {
            let (values, nulls) = column.parse(no_shortcut, |kind, text, _| boolean(kind, text, reading.trust));
            Arc::new(BooleanArray::new(values.into(), nulls))
        }
        DataType::Time => {
            let (values, _) = column.parse(no_shortcut, |_, text, _| time_of_day(text).map(Some));
            Arc::new(StringArray::from(values))
        }
        DataType::Binary if conventions.has_hex_binary => {
            let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
            let decode =
                |text: &[u8]| text.chunks(2).map(byte).collect::<Option<Vec<u8>>>().unwrap_or_else(|| text.to_vec());
            Arc::new((0..cells.rows).map(|row| column.text(row).map(decode)).collect::<BinaryArray>())
        }
        DataType::Binary => Arc::new(column.bytes(|row, _| cells.untrimmed(row))?),
        DataType::String | DataType::Json => {
            let text = StringArray::try_from_binary(
                column.bytes(|row, trimmed| if conventions.trims { trimmed } else { cells.untrimmed(row) })?,
            );
            Arc::new(
                text.map_err(|_| Error::data("a value is not valid UTF-8").remedy("set the field's `type` to binary"))?,
            )
        }
    };
    Ok(Converted { array: Some(array), refused: column.refused, evidence: column.evidence })
}

#[inline(always)]
fn boolean(kind: Kind, text: &[u8], trust: Trust) -> Option<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    match trust {
        Trust::Inferred if kind == Kind::Text => None,
        _ if text.eq_ignore_ascii_case(b"true") => Some(true),
        _ if text.eq_ignore_ascii_case(b"false") => Some(false),
        Trust::Pinned if is_any(&["t", "yes", "y", "1"]) => Some(true),
        Trust::Pinned if is_any(&["f", "no", "n", "0"]) => Some(false),
        _ => None,
    }
}

fn no_shortcut<T>(_: Kind, _: &[u8; 16], _: usize, _: &mut Evidence) -> Option<T> {
    None
}

struct Column<'a> {
    cells: Cells<'a>,
    conventions: &'a Conventions,
    refused: Vec<usize>,
    evidence: Evidence,
}

impl<'a> Column<'a> {
    /// The row as text, unless it is null.
    #[inline(always)]
    fn text(&self, row: usize) -> Option<&'a [u8]> {
        let (kind, text) = self.cells.get(row);
        let null = (text.is_empty() && matches!(kind, Kind::Null | Kind::Bare)) || self.conventions.means_null(text);
        (!null).then_some(text)
    }

    /// `shortcut` reads the usual values in a loop of its own, and `parse` whichever it leaves.
    #[inline(never)]
    fn parse<T: Default + Clone>(
        &mut self,
        shortcut: impl Fn(Kind, &[u8; 16], usize, &mut Evidence) -> Option<T>,
        parse: impl Fn(Kind, &[u8], &mut Evidence) -> Option<T>,
    ) -> (Vec<T>, Option<NullBuffer>) {
        let Cells { store, cells, stride, rows } = self.cells;
        let mut values = vec![T::default(); rows];
        let (mut others, mut nulls) = (Vec::new(), Vec::new());
        let mut evidence = Evidence::default();
        let takes_shortcut = !self.conventions.has_null_values();
        for (row, slot) in values.iter_mut().enumerate() {
            let cell = cells[row * stride];
            match store
                .block(cell)
                .filter(|_| takes_shortcut)
                .and_then(|block| shortcut(cell.kind(), block, cell.len(), &mut evidence))
            {
                Some(value) => *slot = value,
                None if cell.len() == 0 => nulls.push(row),
                None => others.push(row),
            }
        }
        for row in others {
            let (kind, text) = self.cells.get(row);
            if text.is_empty() || self.conventions.means_null(text) {
                nulls.push(row);
            } else if let Some(value) = parse(kind, text, &mut evidence) {
                values[row] = value;
            } else {
                nulls.push(row);
                self.refused.push(row);
            }
        }
        self.evidence = evidence;
        (values, self.null_buffer(&nulls))
    }

    fn null_buffer(&mut self, null_rows: &[usize]) -> Option<NullBuffer> {
        if null_rows.len() < self.cells.rows {
            self.evidence.flags |= Evidence::VALUE;
        }
        let mut validity = NullBufferBuilder::new(self.cells.rows);
        validity.append_n_non_nulls(self.cells.rows);
        null_rows.iter().for_each(|&row| validity.set_bit(row, false));
        validity.finish()
    }

    #[inline(always)]
    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        data_type: DataType,
        shortcut: impl Fn(Kind, &[u8; 16], usize, &mut Evidence) -> Option<T::Native>,
        parse: impl Fn(Kind, &[u8], &mut Evidence) -> Option<T::Native>,
    ) -> ArrayRef {
        let (values, nulls) = self.parse(shortcut, parse);
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(arrow_type(data_type)))
    }

    #[inline(never)]
    fn bytes(&mut self, choose: impl Fn(usize, &'a [u8]) -> &'a [u8]) -> Result<BinaryArray> {
        let lengths = self.cells.cells.iter().step_by(self.cells.stride).take(self.cells.rows).map(|cell| cell.len());
        let total: usize = lengths.clone().sum();
        if total > limits::MAX_FIELD_BYTES
            && (total > i32::MAX as usize || lengths.max() > Some(limits::MAX_FIELD_BYTES))
        {
            return Err(limits::field_too_large());
        }
        let mut bytes = Vec::with_capacity(total + SPARE_BYTES);
        let mut offsets = Vec::with_capacity(self.cells.rows + 1);
        let mut nulls = Vec::new();
        offsets.push(0);
        for row in 0..self.cells.rows {
            match self.text(row) {
                Some(text) => self.cells.store.copy(choose(row, text), &mut bytes),
                None => nulls.push(row),
            }
            offsets.push(bytes.len() as i32);
        }
        Ok(BinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), self.null_buffer(&nulls)))
    }
}
