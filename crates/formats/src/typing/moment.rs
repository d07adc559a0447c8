//! Dates, times and timestamps in their usual spellings.

use chrono::{
    NaiveTime, TimeZone, Timelike,
    format::{Parsed, StrftimeItems},
};

use super::{
    Conventions, Evidence, Spelling, Trust,
    number::{digit_pairs, eight_digits},
};
use crate::cell::Kind;

const MICROS_PER_DAY: i64 = 86_400_000_000;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Clone, Copy)]
pub struct MomentReader<'a> {
    pub spelling: Spelling,
    pub trust: Trust,
    pub conventions: &'a Conventions,
}

struct Moment {
    /// Days since 1970.
    day: i32,
    /// Microseconds since midnight.
    time: Option<i64>,
    /// Seconds east of UTC.
    offset: Option<i32>,
}

impl Moment {
    fn wall_clock(&self) -> i64 {
        i64::from(self.day) * MICROS_PER_DAY + self.time.unwrap_or(0)
    }
}

impl MomentReader<'_> {
    /// As [`date`](Self::date), for the ISO spelling. The text is the start of `block`.
    #[inline(always)]
    pub fn iso_date(self, block: &[u8; 16], length: usize) -> Option<i32> {
        if length == 10 && self.conventions.formats.is_empty() { iso_day(block) } else { None }
    }

    pub fn date(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<i32> {
        let moment = self.moment(kind, text, evidence)?;
        let midnight = moment.time == Some(0) && moment.offset.is_none() && self.trust != Trust::Inferred;
        (moment.time.is_none() || midnight).then_some(moment.day)
    }

    pub fn wall_clock(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<i64> {
        self.moment(kind, text, evidence).filter(|moment| moment.offset.is_none()).map(|moment| moment.wall_clock())
    }

    pub fn instant(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<i64> {
        let moment = self.moment(kind, text, evidence)?;
        match moment.offset {
            Some(offset) => Some(moment.wall_clock() - i64::from(offset) * 1_000_000),
            None if self.trust == Trust::Pinned => {
                let local = chrono::DateTime::from_timestamp_micros(moment.wall_clock())?.naive_utc();
                // An hour that the clocks skip or repeat names no single instant.
                Some(self.conventions.zone.from_local_datetime(&local).single()?.timestamp_micros())
            }
            // A bare date is midnight UTC, as it becomes when a date column widens.
            None => moment.time.is_none().then(|| moment.wall_clock()),
        }
    }

    fn moment(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<Moment> {
        if !self.conventions.formats.is_empty() && (kind != Kind::Literal || !text.contains(&b'-')) {
            let by_format = |format: &String| formatted(std::str::from_utf8(text).ok()?, format);
            if let Some(moment) = self.conventions.formats.iter().find_map(by_format) {
                return Some(moment);
            }
        }
        let mut cursor = Cursor(text);
        let (day, flags) = match iso_day(text) {
            Some(day) => {
                cursor.0 = &text[10..];
                (day, 0)
            }
            None => cursor.date(self.spelling)?,
        };
        let mut moment = Moment { day, time: None, offset: None };
        if !cursor.0.is_empty() {
            cursor.eat(b",");
            (cursor.eat(b"Tt") || cursor.spaces()).then_some(())?;
            moment.time = Some(cursor.time()?);
            cursor.spaces();
            if !cursor.0.is_empty() {
                moment.offset = Some(cursor.offset()?);
            }
        }
        evidence.flags |= flags;
        Some(moment)
    }
}

/// A time of day as `HH:MM:SS`, with microseconds if it has any.
pub fn time_of_day(text: &[u8]) -> Option<String> {
    let mut cursor = Cursor(text);
    let micros = cursor.time().filter(|_| cursor.0.is_empty())?;
    let time =
        NaiveTime::from_num_seconds_from_midnight_opt((micros / 1_000_000) as u32, (micros % 1_000_000) as u32 * 1000)?;
    Some(time.format(if time.nanosecond() == 0 { "%H:%M:%S" } else { "%H:%M:%S%.6f" }).to_string())
}

#[inline(always)]
fn iso_day(text: &[u8]) -> Option<i32> {
    let text: &[u8; 10] = text.first_chunk().filter(|text| (text[4] == b'-') & (text[7] == b'-'))?;
    let start = u64::from_le_bytes(*text.first_chunk()?);
    let pairs = digit_pairs(
        start & 0xffff_ffff | (start >> 8) & 0xffff << 32 | u64::from(u16::from_le_bytes([text[8], text[9]])) << 48,
    )?;
    let [century, year, month, day] = [0, 16, 32, 48].map(|shift| u32::from((pairs >> shift) as u8));
    epoch_day(century * 100 + year, month, day)
}

/// Days since 1970, if the date exists. It is worked out here because the library's way is not inlined.
#[inline(always)]
fn epoch_day(year: u32, month: u32, day: u32) -> Option<i32> {
    let length = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31].get(month as usize)?;
    let is_leap_day = || (month, day) == (2, 29) && year.is_multiple_of(if year.is_multiple_of(100) { 400 } else { 4 });
    if year == 0 || (day.wrapping_sub(1) >= *length && !is_leap_day()) {
        return None;
    }
    // Counting years from March puts the leap day last.
    let (year, month) = (year - u32::from(month < 3), if month < 3 { month + 9 } else { month - 3 });
    Some((365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day) as i32 - 719_469)
}

fn formatted(text: &str, format: &str) -> Option<Moment> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if parsed.timestamp().is_some() {
        parsed.set_offset(0).ok()?;
        let instant = parsed.to_datetime().ok()?;
        return Some(Moment {
            day: instant.date_naive().to_epoch_days(),
            time: Some(micros_of(instant.time())?),
            offset: Some(0),
        });
    }
    // `%Y` would read the 24 of 01/02/24 as the year 24.
    let date = parsed.to_naive_date().ok().filter(|date| (100..=9999).contains(&chrono::Datelike::year(date)))?;
    let time = if parsed.hour_mod_12().is_some() { Some(micros_of(parsed.to_naive_time().ok()?)?) } else { None };
    Some(Moment { day: date.to_epoch_days(), time, offset: parsed.offset() })
}

fn micros_of(time: NaiveTime) -> Option<i64> {
    let exact = time.nanosecond().is_multiple_of(1000) && time.nanosecond() < 1_000_000_000;
    exact.then(|| i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000))
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline(always)]
    fn eat(&mut self, any_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|byte| any_of.iter().any(|other| other == byte));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn spaces(&mut self) -> bool {
        let before = self.0.len();
        while self.eat(b" ") {}
        self.0.len() < before
    }

    /// A number whose count of digits is within `lengths`.
    #[inline]
    fn number(&mut self, lengths: std::ops::RangeInclusive<usize>) -> Option<u32> {
        let length = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        lengths.contains(&length).then_some(())?;
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        Some(digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
    }

    fn month_name(&mut self) -> Option<u32> {
        let (word, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let spells =
            |name: &&str| [name.len(), 3].iter().any(|&length| word.eq_ignore_ascii_case(&name.as_bytes()[..length]));
        let month = MONTHS.iter().position(spells).or(word.eq_ignore_ascii_case(b"sept").then_some(8))?;
        self.0 = rest;
        self.eat(b".");
        Some(month as u32 + 1)
    }

    /// A date with a four-digit year, and what it shows about the order of day and month.
    fn date(&mut self, order: Spelling) -> Option<(i32, u8)> {
        let mut flags = 0;
        let (year, month, day);
        if let Some(named) = self.month_name() {
            self.eat(b" -").then_some(())?;
            (month, day) = (named, self.number(1..=2)?);
            (self.eat(b",-") | self.spaces()).then_some(())?;
            year = self.number(4..=4)?;
        } else if let Some(leading) = self.number(4..=4) {
            let separator = *self.0.first().filter(|byte| b"-/.".contains(byte))?;
            // 2024.1.15 is more often a version than a date.
            let lengths = if separator == b'.' { 2..=2 } else { 1..=2 };
            let mut part = || self.eat(&[separator]).then(|| self.number(lengths.clone()))?;
            (year, month, day) = (leading, part()?, part()?);
        } else {
            let first = self.number(1..=2)?;
            let separator = *self.0.first()?;
            self.eat(b"-/. ").then_some(())?;
            if let Some(named) = self.month_name() {
                (self.eat(b",-/") | self.spaces()).then_some(())?;
                (month, day) = (named, first);
            } else {
                let second = self.number(1..=2).filter(|_| separator != b' ')?;
                self.eat(&[separator]).then_some(())?;
                (month, day) = if order == Spelling::MonthFirst { (first, second) } else { (second, first) };
                flags = if day > 12 { Evidence::DECISIVE } else { Evidence::AMBIGUOUS };
            }
            year = self.number(4..=4)?;
        }
        Some((epoch_day(year, month, day)?, flags))
    }

    /// Microseconds since midnight. Finer digits must be zeros.
    #[inline]
    fn time(&mut self) -> Option<i64> {
        let (mut hour, minute, second) = match *self.0 {
            [h0, h1, b':', m0, m1, b':', s0, s1, ref rest @ ..] => {
                let digits = eight_digits(u64::from_le_bytes([b'0', b'0', h0, h1, m0, m1, s0, s1]))? as u32;
                self.0 = rest;
                (digits / 10_000, digits / 100 % 100, digits % 100)
            }
            _ => (
                self.number(1..=2)?,
                self.eat(b":").then(|| self.number(2..=2))??,
                if self.eat(b":") { self.number(2..=2)? } else { 0 },
            ),
        };
        let mut micros = 0;
        if self.eat(b".,") {
            let before = self.0.len();
            let nanos = self.number(1..=9)? * 10u32.pow(9 - (before - self.0.len()) as u32);
            micros = nanos.is_multiple_of(1000).then_some(nanos / 1000)?;
        }
        if let [half @ (b'a' | b'A' | b'p' | b'P'), b'm' | b'M', rest @ ..] = self.0.trim_ascii_start() {
            hour =
                (1..=12).contains(&hour).then_some(hour % 12)? + if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
            self.0 = rest;
        }
        (hour < 24 && minute < 60 && second < 60)
            .then(|| i64::from(hour * 3600 + minute * 60 + second) * 1_000_000 + i64::from(micros))
    }

    /// The rest of the text as an offset from UTC, in seconds.
    fn offset(&mut self) -> Option<i32> {
        if matches!(self.0, b"Z" | b"z" | b"UTC" | b"GMT") {
            return Some(0);
        }
        let sign = if self.eat(b"-") { -1 } else { self.eat(b"+").then_some(1)? };
        let (hours, minutes) = match self.number(4..=4) {
            Some(both) => (both / 100, both % 100),
            None => (self.number(2..=2)?, if self.eat(b":") { self.number(2..=2)? } else { 0 }),
        };
        (self.0.is_empty() && hours < 24 && minutes < 60).then(|| sign * (hours * 3600 + minutes * 60) as i32)
    }
}
