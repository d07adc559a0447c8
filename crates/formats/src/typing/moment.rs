//! Dates, times and timestamps in their usual spellings.

use chrono::{
    NaiveDate, NaiveTime, TimeZone, Timelike,
    format::{Parsed, StrftimeItems},
};

use super::{Conventions, Evidence, Spelling, Trust};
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
    date: NaiveDate,
    /// Microseconds since midnight.
    time: Option<i64>,
    /// Seconds east of UTC.
    offset: Option<i32>,
}

impl Moment {
    fn wall_clock(&self) -> i64 {
        i64::from(self.date.to_epoch_days()) * MICROS_PER_DAY + self.time.unwrap_or(0)
    }
}

impl MomentReader<'_> {
    #[inline(always)]
    pub fn date(self, kind: Kind, text: &[u8], evidence: &mut Evidence) -> Option<i32> {
        if text.len() == 10
            && self.conventions.formats.is_empty()
            && let Some(date) = iso_date(text)
        {
            return Some(date.to_epoch_days());
        }
        let moment = self.moment(kind, text, evidence)?;
        let midnight = moment.time == Some(0) && moment.offset.is_none() && self.trust != Trust::Inferred;
        (moment.time.is_none() || midnight).then(|| moment.date.to_epoch_days())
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
        if kind != Kind::Literal || !text.contains(&b'-') {
            let by_format = |format: &String| formatted(std::str::from_utf8(text).ok()?, format);
            if let Some(moment) = self.conventions.formats.iter().find_map(by_format) {
                return Some(moment);
            }
        }
        let mut cursor = Cursor(text);
        let (date, flags) = match iso_date(text) {
            Some(date) => {
                cursor.0 = &text[10..];
                (date, 0)
            }
            None => cursor.date(self.spelling)?,
        };
        let mut moment = Moment { date, time: None, offset: None };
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
fn iso_date(text: &[u8]) -> Option<NaiveDate> {
    let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, ..] = *text else { return None };
    let digits = [y0, y1, y2, y3, m0, m1, d0, d1].map(|byte| u32::from(byte.wrapping_sub(b'0')));
    let year = digits[0] * 1000 + digits[1] * 100 + digits[2] * 10 + digits[3];
    if year == 0 || digits.iter().fold(false, |any, &digit| any | (digit > 9)) {
        return None;
    }
    NaiveDate::from_ymd_opt(year as i32, digits[4] * 10 + digits[5], digits[6] * 10 + digits[7])
}

fn formatted(text: &str, format: &str) -> Option<Moment> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if parsed.timestamp().is_some() {
        parsed.set_offset(0).ok()?;
        let instant = parsed.to_datetime().ok()?;
        return Some(Moment { date: instant.date_naive(), time: Some(micros_of(instant.time())?), offset: Some(0) });
    }
    // `%Y` would read the 24 of 01/02/24 as the year 24.
    let date = parsed.to_naive_date().ok().filter(|date| (100..=9999).contains(&chrono::Datelike::year(date)))?;
    let time = if parsed.hour_mod_12().is_some() { Some(micros_of(parsed.to_naive_time().ok()?)?) } else { None };
    Some(Moment { date, time, offset: parsed.offset() })
}

fn micros_of(time: NaiveTime) -> Option<i64> {
    let exact = time.nanosecond().is_multiple_of(1000) && time.nanosecond() < 1_000_000_000;
    exact.then(|| i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000))
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn eat(&mut self, any_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|byte| any_of.contains(byte));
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
    fn date(&mut self, order: Spelling) -> Option<(NaiveDate, u8)> {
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
        NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0).map(|date| (date, flags))
    }

    /// Microseconds since midnight. Finer digits must be zeros.
    fn time(&mut self) -> Option<i64> {
        let mut hour = self.number(1..=2)?;
        let minute = self.eat(b":").then(|| self.number(2..=2))??;
        let second = if self.eat(b":") { self.number(2..=2)? } else { 0 };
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
