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

/// The everyday form `-123.45`: its sign, digits as a number, and counts of digits before and after the mark.
#[inline(always)]
fn plain(text: &[u8], mark: u8) -> Option<(bool, u64, usize, usize)> {
    let negative = text.first() == Some(&b'-');
    let body = &text[usize::from(negative)..];
    let (value, whole) = match body.len() {
        1..=8 => short_digits(body, mark)?,
        9..=18 => long_digits(body, mark)?,
        _ => return None,
    };
    let well_formed = (whole == 1) | ((whole > 1) & (body[0] != b'0'));
    well_formed.then(|| (negative, value, whole, (body.len() - whole).saturating_sub(1)))
}

const EVERY_BYTE: u64 = 0x0101_0101_0101_0101;

/// Eight ASCII digits, the first in the lowest byte, as a number.
#[inline(always)]
pub fn eight_digits(word: u64) -> Option<u64> {
    let digits = word ^ (EVERY_BYTE * 0x30);
    if (digits | digits.wrapping_add(EVERY_BYTE * 0x06)) & (EVERY_BYTE * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff)
}

/// The digits of up to eight bytes as a number, and how many are before the mark. A loop over the
/// bytes would mispredict its end on most values.
#[inline(always)]
fn short_digits(body: &[u8], mark: u8) -> Option<(u64, usize)> {
    let length = body.len();
    let mut word = match (body.first_chunk::<4>(), body.last_chunk::<4>()) {
        (Some(first), Some(last)) => {
            u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (length - 4))
        }
        _ => [0, length / 2, length - 1].iter().fold(0, |word, &at| word | u64::from(body[at]) << (8 * at)),
    };
    let apart = word ^ (EVERY_BYTE * u64::from(mark));
    let whole =
        ((apart.wrapping_sub(EVERY_BYTE) & !apart & (EVERY_BYTE * 0x80)).trailing_zeros() as usize / 8).min(length);
    let mut count = length;
    if whole < length {
        let before = !(u64::MAX << (8 * whole));
        (word, count) = (word & before | word >> 8 & !before, length - 1);
        (whole < count).then_some(())?;
    }
    let padding = 8 * (8 - count);
    Some((eight_digits(word << padding | (EVERY_BYTE * 0x30) & !(u64::MAX << padding))?, whole))
}

fn long_digits(body: &[u8], mark: u8) -> Option<(u64, usize)> {
    let (mut value, mut whole) = (0u64, body.len());
    for (index, &byte) in body.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value * 10 + u64::from(digit),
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
        match plain(text, self.mark_for(kind)?) {
            Some((negative, value, whole, 0)) if !(negative && value == 0) => {
                evidence.digits = evidence.digits.max(whole as u8);
                Some(if negative { -(value as i64) } else { value as i64 })
            }
            _ => self.unusual_integer(kind, text, evidence),
        }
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
        match plain(text, mark) {
            Some((negative, value, whole, scale)) if whole + scale <= SAFE_DIGITS as usize => {
                if scale > 0 {
                    evidence.flags |= self.mark_evidence(kind, whole, text[usize::from(negative)] == b'0', scale);
                }
                // Both operands are exact, so the quotient is correctly rounded.
                let magnitude = value as i64 as f64 / POWERS_OF_TEN[scale];
                Some(if negative { -magnitude } else { magnitude })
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
        if let Some((negative, value, whole, written)) = plain(text, self.mark_for(kind)?)
            && written == usize::from(scale)
            && whole + written <= usize::from(precision)
        {
            let flags = if written > 0 {
                self.mark_evidence(kind, whole, text[usize::from(negative)] == b'0', written)
            } else {
                0
            };
            evidence.add(Evidence { flags, digits: whole as u8 });
            return Some(if negative { -i128::from(value) } else { value.into() });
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
