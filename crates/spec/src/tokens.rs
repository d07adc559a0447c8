//! Time tokens: `[__<TIME>[_MINUS_<N>_<UNIT>][_AS_<FORMAT>]__]`.

use std::str::FromStr;

use chrono::{DateTime, Days, NaiveDate, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;

use crate::{Error, Result, SourceKind, checker::text_type, names};

/// Stands for the watermark in a query or a request. The source fills it in.
pub const WATERMARK: &str = "[__WATERMARK__]";

const FORMATS: [(&str, &str); 16] = [
    ("TIMESTAMP", "%Y-%m-%dT%H:%M:%S"),
    ("DATETIME", "%Y-%m-%d %H:%M:%S"),
    ("DATE", "%Y-%m-%d"),
    ("DATECOMPACT", "%Y%m%d"),
    ("TIME", "%H:%M:%S"),
    ("ISO", "%Y-%m-%dT%H:%M:%S%:z"),
    ("EPOCH", "%s"),
    ("EPOCHMS", "%s%3f"),
    ("HIVE", "year=%Y/month=%-m/day=%-d"),
    ("HIVEYEAR", "year=%Y"),
    ("HIVEMONTH", "year=%Y/month=%-m"),
    ("HIVEHOUR", "year=%Y/month=%-m/day=%-d/hour=%-H"),
    ("HIVEPADDED", "year=%Y/month=%m/day=%d"),
    ("HIVEYEARPADDED", "year=%Y"),
    ("HIVEMONTHPADDED", "year=%Y/month=%m"),
    ("HIVEHOURPADDED", "year=%Y/month=%m/day=%d/hour=%H"),
];
const PARTS: [(&str, &str); 7] =
    [("[YYYY]", "%Y"), ("[YY]", "%y"), ("[MM]", "%m"), ("[DD]", "%d"), ("[HH]", "%H"), ("[MI]", "%M"), ("[SS]", "%S")];

/// How a token is spelt, held in strftime form.
#[derive(Clone, Debug)]
pub struct TokenFormat(String);

impl TokenFormat {
    pub fn default_for(kind: SourceKind) -> Self {
        if kind == SourceKind::Salesforce {
            Self::exact()
        } else {
            Self(FORMATS[usize::from(kind.is_database())].1.to_owned())
        }
    }

    /// With the offset, so that an hour which the clocks repeat is not in doubt.
    pub(crate) fn exact() -> Self {
        Self(FORMATS[5].1.to_owned())
    }

    pub fn spell(&self, time: DateTime<Tz>) -> String {
        time.format(&self.0).to_string()
    }

    fn parse(text: &str) -> Result<Self> {
        if let Some((_, format)) = FORMATS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text.replace('_', ""))) {
            return Ok(Self((*format).to_owned()));
        }
        let pattern =
            PARTS.iter().fold(text.replace('%', "%%"), |pattern, (part, directive)| pattern.replace(part, directive));
        if text.contains('[') && !pattern.contains('[') {
            return Ok(Self(pattern));
        }
        let known =
            FORMATS[..12].iter().map(|(name, _)| *name).chain(["a pattern of [YYYY] [YY] [MM] [DD] [HH] [MI] [SS]"]);
        Err(Error::definition(format!("unknown time format `{text}`")).remedy(names::suggest(text, known)))
    }
}

impl FromStr for TokenFormat {
    type Err = Error;

    /// The format of a source's tokens that name none.
    fn from_str(text: &str) -> Result<Self> {
        if text.to_uppercase().starts_with("HIVE") {
            return Err(Error::definition("a Hive path cannot be the format of every token")
                .remedy("write [__SCHEDULEDTIME_AS_HIVE__] in the path"));
        }
        Self::parse(text)
    }
}
text_type!(TokenFormat, "token-format");

/// The times that a run's tokens stand for.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub scheduled: DateTime<Utc>,
    pub executed: DateTime<Utc>,
    /// The latest finished slot before this one.
    pub last: Option<DateTime<Utc>>,
    pub zone: Tz,
}

pub fn has_time_token(text: &str) -> bool {
    text.replace(WATERMARK, "").contains("[__")
}

impl Times {
    /// Any time will do for checking how tokens are written.
    pub(crate) fn any() -> Self {
        Self { scheduled: Utc::now(), executed: Utc::now(), last: None, zone: Tz::UTC }
    }

    pub fn render(&self, text: &str, default: &TokenFormat) -> Result<String> {
        let mut rendered = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("[__") {
            let (token, tail) = after
                .split_once("__]")
                .ok_or_else(|| Error::definition("a time token is never closed").remedy("end it with __]"))?;
            rendered += before;
            rendered += &if token == "WATERMARK" { WATERMARK.to_owned() } else { self.token(token, default)? };
            rest = tail;
        }
        Ok(rendered + rest)
    }

    fn token(&self, token: &str, default: &TokenFormat) -> Result<String> {
        let (time, format) = token
            .split_once("_AS_")
            .map_or(Ok((token, default.clone())), |(time, format)| Ok((time, TokenFormat::parse(format)?)))?;
        let (name, offset) = time.split_once("_MINUS_").map_or((time, None), |(name, offset)| (name, Some(offset)));
        let long_ago = || {
            NaiveDate::from_ymd_opt(1900, 1, 1).and_then(|day| self.zone.from_local_datetime(&day.into()).earliest())
        };
        let time = match name {
            "SCHEDULEDTIME" => Some(self.scheduled.with_timezone(&self.zone)),
            "EXECUTIONTIME" => Some(self.executed.with_timezone(&self.zone)),
            "LASTEXECUTION" => self.last.map(|last| last.with_timezone(&self.zone)).or_else(long_ago),
            _ => {
                let remedy = names::suggest(name, ["SCHEDULEDTIME", "EXECUTIONTIME", "LASTEXECUTION"]);
                return Err(Error::definition(format!("unknown time token `{name}`")).remedy(remedy));
            }
        };
        let time =
            time.and_then(|time| offset.map_or(Some(time), |offset| earlier(time, offset))).ok_or_else(|| {
                Error::definition(format!("the offset in [__{token}__] is not valid"))
                    .remedy("write it like _MINUS_2_DAYS; the units are SECONDS, MINUTES, HOURS, DAYS and WEEKS")
            })?;
        Ok(format.spell(time))
    }
}

/// Days and weeks go by the wall clock, so that a daily window keeps its hour when the clocks change.
fn earlier(time: DateTime<Tz>, offset: &str) -> Option<DateTime<Tz>> {
    let (count, unit) = offset.split_once('_')?;
    let count: u32 = count.parse().ok()?;
    let by_days =
        |days: u64| crate::time::instant_of(time.naive_local().checked_sub_days(Days::new(days))?, time.timezone());
    let seconds = match unit.strip_suffix('S').unwrap_or(unit) {
        "SECOND" => 1,
        "MINUTE" => 60,
        "HOUR" => 3600,
        "DAY" => return by_days(count.into()),
        "WEEK" => return by_days(7 * u64::from(count)),
        _ => return None,
    };
    time.checked_sub_signed(TimeDelta::seconds(seconds * i64::from(count)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(token: &str, at: &str) -> Result<String> {
        let zone = chrono_tz::Europe::Stockholm;
        let scheduled = crate::parse_time(at, zone).unwrap();
        Times { scheduled, executed: scheduled + TimeDelta::minutes(5), last: None, zone }
            .render(&format!("[__{token}__]"), &TokenFormat::default_for(SourceKind::Local))
    }

    #[test]
    fn every_time_offset_and_format() {
        let cases = [
            ("SCHEDULEDTIME", "2026-08-13T02:05:09"),
            ("EXECUTIONTIME_AS_DATETIME", "2026-08-13 02:10:09"),
            ("LASTEXECUTION", "1900-01-01T00:00:00"),
            ("SCHEDULEDTIME_MINUS_2_WEEKS_AS_DATE", "2026-07-30"),
            ("SCHEDULEDTIME_MINUS_3_HOURS_AS_DATECOMPACT", "20260812"),
            ("SCHEDULEDTIME_MINUS_10_SECONDS_AS_TIME", "02:04:59"),
            ("SCHEDULEDTIME_MINUS_1_MINUTE_AS_ISO", "2026-08-13T02:04:09+02:00"),
            ("SCHEDULEDTIME_AS_EPOCH", "1786579509"),
            ("SCHEDULEDTIME_AS_EPOCHMS", "1786579509000"),
            ("SCHEDULEDTIME_AS_HIVE", "year=2026/month=8/day=13"),
            ("SCHEDULEDTIME_AS_HIVEYEAR", "year=2026"),
            ("SCHEDULEDTIME_AS_HIVEMONTH_PADDED", "year=2026/month=08"),
            ("SCHEDULEDTIME_AS_HIVEHOURPADDED", "year=2026/month=08/day=13/hour=02"),
            ("SCHEDULEDTIME_AS_[YY]%[MM]_[DD] [HH][MI][SS]", "26%08_13 020509"),
        ];
        for (token, expected) in cases {
            assert_eq!(render(token, "2026-08-13T02:05:09").unwrap(), expected);
        }
        for wrong in ["SCHEDULEDTIME_PLUS_1_DAYS", "SCHEDULEDTIME_MINUS_1_MONTHS", "SCHEDULEDTIME_AS_[YYY]", "NOW"] {
            assert!(render(wrong, "2026-08-13").is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_day_earlier_keeps_the_hour_across_a_clock_change() {
        assert_eq!(render("SCHEDULEDTIME_MINUS_1_DAYS", "2026-03-30T00:00").unwrap(), "2026-03-29T00:00:00");
        assert_eq!(render("SCHEDULEDTIME_MINUS_24_HOURS", "2026-03-30T00:00").unwrap(), "2026-03-28T23:00:00");
    }
}
