//! The value of a watermark.

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use headwater_spec::{Error, Lookback, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Mark {
    Number(String),
    Date(NaiveDate),
    Local(NaiveDateTime),
    Instant(DateTime<Utc>),
}

impl Mark {
    /// Only what parses goes into a query, so a value in the data cannot become SQL.
    pub fn parse(text: &str) -> Option<Self> {
        let spelt = text.trim().replacen(' ', "T", 1);
        let number = spelt.parse::<f64>().is_ok_and(f64::is_finite).then(|| Self::Number(spelt.clone()));
        let instant = || spelt.parse::<DateTime<Utc>>().ok().map(Self::Instant);
        number
            .or_else(|| spelt.parse().ok().map(Self::Date))
            .or_else(|| spelt.parse().ok().map(Self::Local))
            .or_else(instant)
    }

    /// In UTC, if it is an instant.
    pub fn wall_clock(&self) -> NaiveDateTime {
        match self {
            Self::Number(_) => NaiveDateTime::default(),
            Self::Date(date) => (*date).into(),
            Self::Local(time) => *time,
            Self::Instant(time) => time.naive_utc(),
        }
    }

    /// How far to look back where open transactions cannot be seen.
    pub fn default_lookback(&self) -> Lookback {
        if matches!(self, Self::Number(_)) { Lookback::Amount(1000) } else { Lookback::Time(TimeDelta::hours(1)) }
    }

    pub fn spell(&self) -> String {
        match self {
            Self::Number(number) => number.clone(),
            Self::Date(date) => date.to_string(),
            Self::Local(time) => time.format("%Y-%m-%dT%H:%M:%S").to_string(),
            Self::Instant(time) => time.format("%Y-%m-%dT%H:%M:%SZ").to_string(),
        }
    }

    /// A number is not compared with the time.
    pub fn at_most(self, now: DateTime<Tz>) -> Self {
        match self {
            Self::Number(_) => self,
            Self::Date(date) => Self::Date(date.min(now.date_naive())),
            Self::Local(time) => Self::Local(time.min(now.naive_local())),
            Self::Instant(time) => Self::Instant(time.min(now.to_utc())),
        }
    }

    pub fn is_above(&self, other: &Self) -> bool {
        let size = |number: &str| (number.parse::<f64>().ok(), number.parse::<i128>().ok());
        match (self, other) {
            (Self::Number(own), Self::Number(other)) => size(own) > size(other),
            _ => self.wall_clock() > other.wall_clock(),
        }
    }

    pub fn earlier_by(self, lookback: Lookback) -> Result<Option<Self>> {
        let time = match (&self, lookback) {
            (_, Lookback::Amount(0)) => return Ok(Some(self)),
            (Self::Number(number), Lookback::Amount(amount)) => {
                return Ok(Some(Self::Number(match number.parse::<i128>() {
                    Ok(whole) => (whole - i128::from(amount)).to_string(),
                    Err(_) => (number.parse::<f64>().unwrap_or(0.0) - amount as f64).floor().to_string(),
                })));
            }
            (Self::Number(_), Lookback::Time(_)) => {
                return Err(Error::definition("`lookback` is a time, but the watermark is a number")
                    .remedy("give a number, in the watermark's unit"));
            }
            (_, Lookback::Amount(seconds)) => TimeDelta::seconds(seconds.min(1 << 40) as i64),
            (_, Lookback::Time(time)) => time,
        };
        // Before the year 1 there is nothing to leave out.
        let Some(earlier) =
            self.wall_clock().checked_sub_signed(time).filter(|earlier| chrono::Datelike::year(earlier) > 0)
        else {
            return Ok(None);
        };
        Ok(Some(match self {
            Self::Date(_) => Self::Date(earlier.date()),
            Self::Instant(_) => Self::Instant(earlier.and_utc()),
            _ => Self::Local(earlier),
        }))
    }
}
