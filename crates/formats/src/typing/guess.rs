//! The readings that a column could still have, best first.

use headwater_spec::DataType;

use super::{Conventions, Evidence, Reading, Spelling, Trust, convert, is_widening, number::NumberReader};
use crate::cell::Cells;

const WIDEST_DECIMAL: DataType = DataType::Decimal { precision: DataType::MAX_PRECISION, scale: 0 };

#[derive(Clone, Debug)]
pub struct Guess {
    /// Never empty. The first is in use.
    candidates: Vec<Reading>,
    /// What the values have shown under the first candidate.
    pub evidence: Evidence,
    /// A spelling that earlier batches proved.
    remembered: Option<Spelling>,
    /// The most whole digits in earlier batches.
    stored_digits: u8,
}

/// A question that the values alone cannot answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    DateOrder,
    DecimalMark,
    /// The values read as numbers, but look as much like codes.
    Codes,
}

impl Doubt {
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::DateOrder => {
                ("its dates could be day-first or month-first", "set `date_format` under `read`, such as dd/MM/yyyy")
            }
            Self::DecimalMark => {
                ("its commas or points could mark decimals or thousands", "set `decimal_separator` under `read`")
            }
            Self::Codes => ("its values could be numbers or codes", "set the field's `type`"),
        }
    }
}

impl Guess {
    fn new(types: &[Option<DataType>], trust: Trust, remembered: Option<Spelling>, conventions: &Conventions) -> Self {
        let mut candidates = Vec::new();
        // Every numeric type is tried with the likelier decimal mark before any is tried with the other.
        for alike in types.chunk_by(|a, b| is_numeric(*a) && is_numeric(*b)) {
            for spelling in spellings(alike[0], remembered, conventions) {
                candidates.extend(alike.iter().map(|&data_type| Reading { data_type, spelling, trust }));
            }
        }
        Self { candidates, evidence: Evidence::default(), remembered, stored_digits: 0 }
    }

    pub fn inferred(conventions: &Conventions) -> Self {
        use DataType::*;
        let (numbers, moments) = ([Integer, Double, WIDEST_DECIMAL], [Date, TimestampNtz, Timestamp]);
        // Under a format such as yyyyMMdd, 20240131 is a date.
        let ordered = if conventions.formats.is_empty() { [numbers, moments] } else { [moments, numbers] };
        let types: Vec<_> =
            [None, Some(Boolean)].into_iter().chain(ordered.concat().into_iter().chain([String]).map(Some)).collect();
        Self::new(&types, Trust::Inferred, None, conventions)
    }

    /// Text, once it holds a value.
    pub fn text(conventions: &Conventions) -> Self {
        Self::new(&[Some(DataType::String)], Trust::Inferred, None, conventions)
    }

    pub fn pinned(data_type: DataType, remembered: Option<Spelling>, conventions: &Conventions) -> Self {
        Self::new(&[Some(data_type)], Trust::Pinned, remembered, conventions)
    }

    /// The type of earlier batches, and what it can widen to.
    pub fn stored(
        data_type: DataType,
        remembered: Option<Spelling>,
        digits: u8,
        widen: bool,
        conventions: &Conventions,
    ) -> Self {
        let widest = match data_type {
            DataType::Decimal { scale, .. } => DataType::Decimal { precision: DataType::MAX_PRECISION, scale },
            _ => WIDEST_DECIMAL,
        };
        let wider = [DataType::Double, widest, DataType::TimestampNtz, DataType::Timestamp];
        let wider = wider.into_iter().filter(|&wider| widen && is_widening(data_type, wider, digits));
        let types: Vec<_> = [data_type].into_iter().chain(wider).map(Some).collect();
        Self { stored_digits: digits, ..Self::new(&types, Trust::Stored, remembered, conventions) }
    }

    /// The type that the source declares. Text remains, for values that the type cannot hold exactly.
    pub fn declared(data_type: DataType, conventions: &Conventions) -> Self {
        let mut guess = Self::stored(data_type, None, 0, true, conventions);
        guess.candidates.extend(Self::text(conventions).candidates);
        guess
    }

    pub fn reading(&self) -> Reading {
        self.candidates[0]
    }

    pub fn note(&mut self, evidence: Evidence) {
        self.evidence.add(evidence);
    }

    /// Moves on to the readings that hold the cell in `row`. If none does, nothing changes.
    pub fn make_room_for(&mut self, cells: Cells, row: usize, conventions: &Conventions) -> bool {
        let cell = Cells { cells: &cells.cells[row * cells.stride..], rows: 1, ..cells };
        let holds = |reading: &Reading| {
            convert(cell, *reading, conventions).ok().is_none_or(|converted| converted.refused.is_empty())
        };
        let last_decimal = |spelling| {
            self.candidates
                .iter()
                .rposition(|each| each.spelling == spelling && matches!(each.data_type, Some(DataType::Decimal { .. })))
        };
        let may_grow = |index: usize, reading: &Reading| {
            last_decimal(reading.spelling) == Some(index) && reading.trust != Trust::Pinned && self.widens()
        };
        let grown = self.candidates.iter().enumerate().map(|(index, reading)| match may_grow(index, reading) {
            true => self.with_scale_for(*reading, cell, conventions),
            false => *reading,
        });
        let remaining: Vec<Reading> = grown.filter(holds).collect();
        if remaining.is_empty() {
            return false;
        }
        self.candidates = remaining;
        self.evidence = Evidence::default();
        true
    }

    fn widens(&self) -> bool {
        let is_widest = |each: &Reading| {
            matches!(each.data_type, Some(DataType::Decimal { precision: DataType::MAX_PRECISION, .. }))
        };
        self.candidates.iter().any(is_widest)
    }

    fn with_scale_for(&self, reading: Reading, cell: Cells, conventions: &Conventions) -> Reading {
        let (kind, text) = cell.get(0);
        let number = NumberReader::new(reading.spelling, reading.trust, conventions).parse(kind, text);
        let (Some(DataType::Decimal { precision, scale }), Some(number)) = (reading.data_type, number) else {
            return reading;
        };
        let room = i32::from(precision) - number.whole_digits().max(self.stored_digits.into());
        if number.scale() <= scale.into() || number.scale() > room {
            return reading;
        }
        let scale = number.written_scale.clamp(number.scale(), room) as u8;
        Reading { data_type: Some(DataType::Decimal { precision, scale }), ..reading }
    }

    /// What is still unsure after every value has been read.
    pub fn doubt(&self, conventions: &Conventions) -> Option<Doubt> {
        let Reading { spelling, trust, .. } = self.reading();
        let given = [conventions.decimal_mark, conventions.date_order, self.remembered].contains(&Some(spelling));
        let unproven = !given && !self.evidence.has(Evidence::DECISIVE);
        let inferred = trust == Trust::Inferred;
        match spelling {
            Spelling::DayFirst | Spelling::MonthFirst if unproven && self.evidence.has(Evidence::AMBIGUOUS) => {
                Some(Doubt::DateOrder)
            }
            _ if unproven && self.evidence.has(Evidence::AMBIGUOUS) => Some(Doubt::DecimalMark),
            Spelling::DecimalComma if inferred && !given && matches!(conventions.delimiter, None | Some(b',')) => {
                Some(Doubt::DecimalMark)
            }
            _ if inferred && unproven && self.evidence.has(Evidence::WEAK) => Some(Doubt::Codes),
            _ => None,
        }
    }

    /// The spelling that later batches may rely on.
    pub fn proven_spelling(&self) -> Option<Spelling> {
        self.evidence.has(Evidence::DECISIVE).then_some(self.reading().spelling).or(self.remembered)
    }
}

fn is_numeric(data_type: Option<DataType>) -> bool {
    matches!(data_type, Some(DataType::Integer | DataType::Double | DataType::Decimal { .. }))
}

fn spellings(data_type: Option<DataType>, remembered: Option<Spelling>, conventions: &Conventions) -> Vec<Spelling> {
    use {DataType::*, Spelling::*};
    match data_type {
        _ if is_numeric(data_type) => match (conventions.decimal_mark, remembered) {
            (Some(given), _) => vec![given],
            (None, Some(DecimalComma)) => vec![DecimalComma, DecimalPoint],
            (None, _) => vec![DecimalPoint, DecimalComma],
        },
        // A proven order is kept: one stray 01/31/2024 must not flip the meaning of every other date.
        Some(Date | Timestamp | TimestampNtz) => match (conventions.date_order, remembered) {
            (Some(order), _) | (None, Some(order @ (DayFirst | MonthFirst))) => vec![order],
            (None, _) => vec![DayFirst, MonthFirst],
        },
        _ => vec![Plain],
    }
}
