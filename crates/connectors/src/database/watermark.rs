//! How far a watermark may move.
//!
//! The highest value is looked up first, then the open transactions, and only then are the rows read.
//! Whatever can still commit a lower value is among those transactions. So the value is safe once a read
//! has started after all of them ended. Where they cannot be seen, the next read overlaps instead.

use std::time::{Duration, Instant};

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use headwater_spec::{Error, Lookback, Result, Watermark};

use super::{
    Session,
    select::{Condition, Select},
};

/// Short transactions are waited for, so that a busy database does not hold the watermark back by a run.
const PATIENCE: Duration = Duration::from_millis(600);
const POLL: Duration = Duration::from_millis(120);
pub(super) const IS_NULL: &str = "{} IS NULL";
const DEFAULT_AMOUNT: u64 = 1000;
const DEFAULT_TIME: TimeDelta = TimeDelta::hours(1);

/// A watermark's value.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Mark {
    Number(String),
    Date(NaiveDate),
    Local(NaiveDateTime),
    Instant(DateTime<Utc>),
}

impl Mark {
    /// Only what parses goes into a query, so a value in the data cannot become SQL.
    fn parse(text: &str) -> Option<Self> {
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

    fn earlier_by(self, lookback: Lookback) -> Result<Option<Self>> {
        let time = match (&self, lookback) {
            (_, Lookback::Amount(0)) => return Ok(Some(self)),
            (Self::Number(number), Lookback::Amount(amount)) => {
                return Ok(Some(Self::Number(
                    number
                        .parse::<i128>()
                        .map_or(format!("{number} - {amount}"), |whole| (whole - i128::from(amount)).to_string()),
                )));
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

/// Where a read starts: a condition, with `{}` for the column.
pub(super) struct Start(String);

impl Start {
    pub fn of(session: &dyn Session, stored: &Watermark, lookback: Option<Lookback>) -> Result<Option<Self>> {
        let Some(mark) = stored.value.as_deref().and_then(Mark::parse) else { return Ok(None) };
        let default = match mark {
            _ if !stored.unguarded => Lookback::Amount(0),
            Mark::Number(_) => Lookback::Amount(DEFAULT_AMOUNT),
            _ => Lookback::Time(DEFAULT_TIME),
        };
        let Some(mark) = mark.earlier_by(lookback.unwrap_or(default))? else { return Ok(None) };
        let (column, literal, unordered) = match mark {
            Mark::Number(literal) => ("{}".to_owned(), literal, IS_NULL),
            time => (session.comparable_times("{}")[0].clone(), session.time_literal(&time), session.unordered_times()),
        };
        // Ties and nulls are read again each time; the diff drops the repeats.
        Ok(Some(Self(format!("({column} >= {literal} OR {})", unordered.replace("{}", &column)))))
    }

    pub fn condition(&self, column: &str) -> String {
        self.0.replace("{}", column)
    }
}

/// The watermark that holds once the read which follows has been committed.
pub(super) fn advance(
    session: &mut dyn Session,
    select: &Select,
    since: Option<Condition>,
    stored: &Watermark,
    notices: &mut Vec<Error>,
) -> Result<Watermark> {
    let highest = highest(session, select, since)?;
    if highest.is_none() && since.is_some() {
        let notice = Error::data("no row reaches the watermark any more, and rows below it are not read");
        notices.push(notice.remedy("if the table was emptied, restored or renumbered, run with --full"));
    }
    let Some(mut open) = session.open_transactions()? else {
        return Ok(Watermark {
            value: highest.or(stored.value.clone()),
            unguarded: true,
            candidate: None,
            scope: stored.scope.clone(),
        });
    };
    let started = Instant::now();
    while !open.is_empty() && highest.is_some() && started.elapsed() < PATIENCE {
        std::thread::sleep(POLL);
        let still_open = session.open_transactions()?;
        open.retain(|name| still_open.as_ref().is_none_or(|still_open| still_open.contains(name)));
    }
    let adopt = |value: &String, candidate| Watermark {
        scope: stored.scope.clone(),
        value: Some(value.clone()),
        unguarded: false,
        candidate,
    };
    Ok(match (highest, &stored.candidate) {
        (Some(highest), _) if open.is_empty() => adopt(&highest, None),
        (_, Some((_, waited_for))) if waited_for.iter().any(|name| open.contains(name)) => stored.clone(),
        (highest, Some((value, _))) => adopt(value, highest.map(|highest| (highest, open))),
        (highest, None) => Watermark { candidate: highest.map(|highest| (highest, open)), ..stored.clone() },
    })
}

/// The highest value among the rows to be read. Times in the future do not count: one mistyped year would hide every later change.
fn highest(session: &mut dyn Session, select: &Select, since: Option<Condition>) -> Result<Option<String>> {
    let Some(column) = &select.watermark else { return Ok(None) };
    let any = format!("SELECT {column} FROM {}", select.rows(since, Some(&format!("{column} IS NOT NULL")))?);
    let Some(any) = session.text(&session.dialect().first_row.replace("{}", &any["SELECT ".len()..]))? else {
        return Ok(None);
    };
    let declared =
        select.columns.iter().find(|each| session.dialect().name(&each.name) == *column).and_then(|each| each.declared);
    let sql = match (Mark::parse(&any), declared) {
        (Some(Mark::Number(_)), Some(headwater_spec::DataType::String))
        | (
            None,
            None
            | Some(
                headwater_spec::DataType::String | headwater_spec::DataType::Binary | headwater_spec::DataType::Boolean,
            ),
        ) => {
            return Err(Error::definition(format!("the watermark {column} is not a number, a date or a timestamp"))
                .remedy("choose another column, or cast it in a view or a `query`"));
        }
        (Some(Mark::Number(_)), _) => format!("SELECT MAX({column}) FROM {}", select.rows(since, None)?),
        _ => {
            let [time, now] = session.comparable_times(column);
            format!("SELECT MAX({time}) FROM {}", select.rows(since, Some(&format!("{time} <= {now}")))?)
        }
    };
    Ok(session.text(&sql)?.filter(|text| Mark::parse(text).is_some()))
}
