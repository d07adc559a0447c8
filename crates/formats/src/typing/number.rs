//! Numbers, read exactly.

use super::{Conventions, Evidence, Spelling, Trust};
use crate::cell::Kind;

/// A double holds every decimal number of this many digits.
const SAFE_DIGITS: u32 = 15;
const POWERS_OF_TEN: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// How one column's numbers are read.
#[derive(Clone, Copy)]
pub struct NumberReader {
    mark: u8,
    trust: Trust,
    /// Whether `1.234` could be a thousand in this file.
    points_may_group: bool,
}

/// `significand × 10^exponent`, with no trailing zeros in the significand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Number {
    negative: bool,
    /// Meaningful only while `digits` is at most 38.
    significand: u128,
    digits: u32,
    exponent: i32,
    /// The decimals as written, trailing zeros included.
    pub written_scale: i32,
    /// It has neither a decimal mark nor an exponent.
    written_whole: bool,
    flags: u8,
}

impl Number {
    pub fn whole_digits(&self) -> i32 {
        (self.digits as i32 + self.exponent).max(0)
    }

    /// The decimals that the value needs.
    pub fn scale(&self) -> i32 {
        (-self.exponent).max(0)
    }

    fn scaled(&self, precision: u8, scale: u8) -> Option<i128> {
        let shift = u32::try_from(self.exponent + i32::from(scale)).ok()?;
        let magnitude =
            (self.digits + shift <= precision.into()).then(|| (self.significand * 10u128.pow(shift)) as i128)?;
        Some(if self.negative { -magnitude } else { magnitude })
    }

    fn note(&self, evidence: &mut Evidence) {
        evidence.add(Evidence { flags: self.flags, digits: self.whole_digits().min(255) as u8 });
    }

    /// Takes the leading digits of `text`, holding back zeros until a later digit needs them.
    fn take_digits<'t>(&mut self, text: &'t [u8], zeros: &mut i32) -> (usize, &'t [u8]) {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        for digit in text[..count].iter().map(|byte| byte - b'0') {
            if digit == 0 {
                *zeros += i32::from(self.digits > 0);
                continue;
            }
            let shift = std::mem::take(zeros) as u32 + 1;
            self.digits += shift;
            if self.digits <= 38 {
                self.significand =
                    self.significand * if shift == 1 { 10 } else { 10u128.pow(shift) } + u128::from(digit);
            }
        }
        (count, &text[count..])
    }
}

/// The everyday form `-123.45`.
#[derive(Clone, Copy)]
struct Plain {
    negative: bool,
    starts_with_zero: bool,
    /// Its digits as a number, and how many are before and after the mark.
    value: u64,
    whole: usize,
    scale: usize,
}

impl Plain {
    /// `length` and `first` are those of the text after the sign.
    #[inline(always)]
    fn new(negative: bool, first: u8, length: usize, (value, whole): (u64, usize)) -> Option<Self> {
        let (starts_with_zero, scale) = (first == b'0', (length - whole).saturating_sub(1));
        ((whole == 1) | ((whole > 1) & !starts_with_zero)).then_some(Self {
            negative,
            starts_with_zero,
            value,
            whole,
            scale,
        })
    }

    #[inline(always)]
    fn of_text(text: &[u8], mark: u8) -> Option<Self> {
        let negative = text.first() == Some(&b'-');
        let body = &text[usize::from(negative)..];
        Self::new(negative, *body.first()?, body.len(), digits(body, mark).filter(|_| body.len() <= 18)?)
    }

    /// For a short number at the start of `block`. With no `mark`, only a whole one.
    #[inline(always)]
    fn of_block(block: &[u8; 16], length: usize, mark: Option<u8>) -> Option<Self> {
        let negative = block[0] == b'-';
        let word = u64::from_le_bytes(*block[usize::from(negative)..].first_chunk()?);
        let length = Some(length.wrapping_sub(usize::from(negative))).filter(|length| (1..=8).contains(length))?;
        Self::new(negative, word as u8, length, short_digits(word, length, mark)?)
    }

    #[inline(always)]
    fn integer(self, evidence: &mut Evidence) -> Option<i64> {
        if self.scale > 0 || (self.negative & (self.value == 0)) {
            return None;
        }
        evidence.digits = evidence.digits.max(self.whole as u8);
        Some(if self.negative { -(self.value as i64) } else { self.value as i64 })
    }
}

const EVERY_BYTE: u64 = 0x0101_0101_0101_0101;

/// Eight ASCII digits, the first in the lowest byte, as four numbers of two digits in 16 bits each.
#[inline(always)]
pub fn digit_pairs(word: u64) -> Option<u64> {
    let digits = word ^ (EVERY_BYTE * 0x30);
    let are_digits = (digits | digits.wrapping_add(EVERY_BYTE * 0x06)) & (EVERY_BYTE * 0xf0) == 0;
    are_digits.then(|| (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff)
}

#[inline(always)]
pub fn eight_digits(word: u64) -> Option<u64> {
    let pairs = digit_pairs(word)?;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff)
}

/// The digits of up to eight bytes as a number, and how many are before the mark. A loop over the
/// bytes would mispredict its end on most values.
#[inline(always)]
fn short_digits(mut word: u64, length: usize, mark: Option<u8>) -> Option<(u64, usize)> {
    let whole = mark.map_or(length, |mark| {
        let apart = word ^ (EVERY_BYTE * u64::from(mark));
        ((apart.wrapping_sub(EVERY_BYTE) & !apart & (EVERY_BYTE * 0x80)).trailing_zeros() as usize / 8).min(length)
    });
    let mut count = length;
    if whole < length {
        let before = !(u64::MAX << (8 * whole));
        (word, count) = (word & before | word >> 8 & !before, length - 1);
        (whole < count).then_some(())?;
    }
    let padding = 8 * (8 - count);
    Some((eight_digits(word << padding | (EVERY_BYTE * 0x30) & !(u64::MAX << padding))?, whole))
}

fn digits(body: &[u8], mark: u8) -> Option<(u64, usize)> {
    let (mut value, mut whole) = (0u64, body.len());
    for (index, &byte) in body.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value.wrapping_mul(10).wrapping_add(u64::from(digit)),
            _ if byte == mark && whole == body.len() && index + 1 < body.len() => whole = index,
            _ => return None,
        }
    }
    Some((value, whole))
}

/// The double that prints as exactly `text`, as most long numbers do: a program printed them.
fn printed_double(text: &[u8]) -> Option<f64> {
    let value = simdutf8::basic::from_utf8(text).ok()?.parse().ok()?;
    (zmij::Buffer::new().format(value).as_bytes() == text).then_some(value)
}

impl NumberReader {
    pub fn new(spelling: Spelling, trust: Trust, conventions: &Conventions) -> Self {
        let mark = if spelling == Spelling::DecimalComma { b',' } else { b'.' };
        Self { mark, trust, points_may_group: conventions.delimiter == Some(b';') }
    }

    /// The decimal mark of a cell of this kind, if such a cell can be a number at all.
    #[inline(always)]
    fn mark_for(self, kind: Kind) -> Option<u8> {
        match kind {
            Kind::Literal => Some(b'.'),
            Kind::Text if self.trust == Trust::Inferred => None,
            _ => Some(self.mark),
        }
    }

    /// What a decimal mark proves, given the digits around it.
    #[inline(always)]
    fn mark_evidence(self, kind: Kind, whole: usize, starts_with_zero: bool, scale: usize) -> u8 {
        let could_group = scale == 3 && (1..=3).contains(&whole) && !starts_with_zero;
        match kind {
            Kind::Literal if self.mark == b',' => 0,
            Kind::Literal => Evidence::DECISIVE,
            _ if could_group && (self.mark == b',' || self.points_may_group) => Evidence::AMBIGUOUS,
            _ => Evidence::DECISIVE,
        }
    }

    #[inline(always)]
    pub fn integer(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<i64> {
        let plain = Plain::of_text(text, self.mark_for(kind)?).and_then(|plain| plain.integer(evidence));
        plain.or_else(|| self.unusual_integer(kind, text, evidence))
    }

    /// As [`integer`](Self::integer), for most short ones. The text is the start of `block`.
    #[inline(always)]
    pub fn short_integer(self, kind: Kind, block: &[u8; 16], length: usize, evidence: &mut Evidence) -> Option<i64> {
        self.mark_for(kind).and(Plain::of_block(block, length, None))?.integer(evidence)
    }

    #[inline(always)]
    pub fn short_double(self, kind: Kind, block: &[u8; 16], length: usize, evidence: &mut Evidence) -> Option<f64> {
        Some(self.plain_double(kind, Plain::of_block(block, length, Some(self.mark_for(kind)?))?, evidence))
    }

    #[inline(always)]
    pub fn short_decimal(
        self,
        kind: Kind,
        block: &[u8; 16],
        length: usize,
        size: (u8, u8),
        evidence: &mut Evidence,
    ) -> Option<i128> {
        self.plain_decimal(kind, Plain::of_block(block, length, Some(self.mark_for(kind)?))?, size, evidence)
    }

    #[inline(always)]
    fn note_mark(self, kind: Kind, plain: Plain, evidence: &mut Evidence) {
        if plain.scale > 0 {
            evidence.flags |= self.mark_evidence(kind, plain.whole, plain.starts_with_zero, plain.scale);
        }
    }

    /// It must have no more than the safe digits. Both operands are then exact, so the quotient is correctly rounded.
    #[inline(always)]
    fn plain_double(self, kind: Kind, plain: Plain, evidence: &mut Evidence) -> f64 {
        self.note_mark(kind, plain, evidence);
        let magnitude = plain.value as i64 as f64 / POWERS_OF_TEN[plain.scale % 16];
        if plain.negative { -magnitude } else { magnitude }
    }

    #[inline(always)]
    fn plain_decimal(
        self,
        kind: Kind,
        plain: Plain,
        (precision, scale): (u8, u8),
        evidence: &mut Evidence,
    ) -> Option<i128> {
        if plain.scale != usize::from(scale) || plain.whole + plain.scale > usize::from(precision) {
            return None;
        }
        self.note_mark(kind, plain, evidence);
        evidence.digits = evidence.digits.max(plain.whole as u8);
        Some(if plain.negative { -i128::from(plain.value) } else { plain.value.into() })
    }

    fn unusual_integer(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<i64> {
        let number = self.parse(kind, text)?;
        let looks_whole = number.written_whole && !(number.negative && number.digits == 0);
        let value =
            i64::try_from(number.scaled(19, 0)?).ok().filter(|_| looks_whole || self.trust != Trust::Inferred)?;
        number.note(evidence);
        Some(value)
    }

    #[inline(always)]
    pub fn double(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<f64> {
        let mark = self.mark_for(kind)?;
        if text.len() > SAFE_DIGITS as usize + 1
            && mark == b'.'
            && let Some(value) = printed_double(text)
        {
            evidence.flags |= self.mark_evidence(kind, 0, false, 0);
            return Some(value);
        }
        match Plain::of_text(text, mark) {
            Some(plain) if plain.whole + plain.scale <= SAFE_DIGITS as usize => {
                Some(self.plain_double(kind, plain, evidence))
            }
            _ => self.unusual_double(kind, text, evidence),
        }
    }

    fn unusual_double(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<f64> {
        let Some(number) = self.parse(kind, text) else {
            let special = std::str::from_utf8(text).ok().filter(|text| !text.contains(|c: char| c.is_ascii_digit()))?;
            let value = special.parse().ok()?;
            evidence.flags |= if kind == Kind::Literal { 0 } else { Evidence::WEAK };
            return Some(value);
        };
        let mark = self.mark_for(kind)?;
        let value: f64 = match std::str::from_utf8(text).ok().filter(|_| mark == b'.').map(str::parse) {
            Some(Ok(value)) => value,
            _ => {
                let kept =
                    text.iter().filter(|&&byte| byte == mark || matches!(byte, b'0'..=b'9' | b'-' | b'e' | b'E'));
                kept.map(|&byte| if byte == mark { '.' } else { char::from(byte) }).collect::<String>().parse().ok()?
            }
        };
        let in_range = value.is_finite() && (value != 0.0 || number.digits == 0);
        let accepted = in_range && (self.trust == Trust::Pinned || self.survives(&number, value));
        accepted.then(|| number.note(evidence))?;
        Some(value)
    }

    /// Whether printing `value` gives `number` back.
    fn survives(self, number: &Number, value: f64) -> bool {
        // A long whole number is more likely an identifier than a measurement.
        if number.written_whole && number.whole_digits() > SAFE_DIGITS as i32 && self.trust == Trust::Inferred {
            return false;
        }
        if number.digits <= SAFE_DIGITS && !value.is_subnormal() {
            return true;
        }
        let printed = self.parse(Kind::Literal, zmij::Buffer::new().format_finite(value).as_bytes());
        let value_of = |number: &Number| (number.significand, number.digits, number.exponent);
        printed.is_some_and(|printed| value_of(&printed) == value_of(number))
    }

    #[inline(always)]
    pub fn decimal(
        self,
        kind: Kind,
        text: &[u8],
        (precision, scale): (u8, u8),
        evidence: &mut Evidence,
    ) -> Option<i128> {
        let plain = Plain::of_text(text, self.mark_for(kind)?);
        if let Some(value) = plain.and_then(|plain| self.plain_decimal(kind, plain, (precision, scale), evidence)) {
            return Some(value);
        }
        let number = self.parse(kind, text)?;
        number.scaled(precision, scale).inspect(|_| number.note(evidence))
    }

    /// Any spelling: groups of thousands, exponents, and under a pinned type `+` and leading zeros.
    pub fn parse(self, kind: Kind, text: &[u8]) -> Option<Number> {
        let mark = self.mark_for(kind)?;
        let pinned = self.trust == Trust::Pinned;
        let mut number = Number { negative: text.first() == Some(&b'-'), written_whole: true, ..Number::default() };
        let body = &text[usize::from(number.negative || (pinned && text.first() == Some(&b'+')))..];
        let starts_with_zero = body.first() == Some(&b'0');
        let mut zeros = 0;
        let (whole, mut rest) = number.take_digits(body, &mut zeros);
        if starts_with_zero && whole > 1 && !pinned {
            return None;
        }

        let other_mark: &[u8] = if mark == b'.' { b"," } else { b"." };
        let separators = [other_mark, b" ", b"'", "\u{a0}".as_bytes(), "\u{202f}".as_bytes()];
        let may_group = (1..=3).contains(&whole) && !starts_with_zero && rest.first() != Some(&mark);
        let separator = separators.into_iter().find(|separator| may_group && rest.starts_with(separator));
        let mut groups = 0;
        while let Some(group) = separator.and_then(|separator| rest.strip_prefix(separator)) {
            let (3, tail) = number.take_digits(group, &mut zeros) else { return None };
            (groups, rest) = (groups + 1, tail);
        }

        let mut scale = 0;
        if let Some(fraction) = rest.strip_prefix(&[mark]) {
            (scale, rest) = number.take_digits(fraction, &mut zeros);
            (scale > 0 || pinned).then_some(())?;
            number.written_whole = false;
            number.flags = self.mark_evidence(kind, whole + 3 * groups, starts_with_zero, scale);
        } else if groups > 0 {
            number.flags =
                if groups == 1 && separator == Some(other_mark) { Evidence::AMBIGUOUS } else { Evidence::WEAK };
        }
        (whole + scale > 0).then_some(())?;

        let mut exponent = 0;
        if let [b'e' | b'E', power @ ..] = rest {
            exponent = i32::from(std::str::from_utf8(power).ok()?.parse::<i16>().ok()?);
            if number.written_whole && power[0].is_ascii_digit() && kind != Kind::Literal {
                number.flags |= Evidence::WEAK;
            } else if !number.written_whole && groups == 0 && number.flags == Evidence::AMBIGUOUS {
                number.flags = Evidence::DECISIVE;
            }
            (number.written_whole, rest) = (false, &[]);
        }
        number.written_scale = (scale as i32 - exponent).max(0);
        number.exponent = if number.digits == 0 { 0 } else { zeros - scale as i32 + exponent };
        rest.is_empty().then_some(number)
    }
}
