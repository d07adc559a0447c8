//! How far a watermark may move.
//!
//! The highest value is looked up first, then the open transactions, and only then are the rows read.
//! Whatever can still commit a lower value is among those transactions. So the value is safe once a read
//! has started after all of them ended. Where they cannot be seen, the next read overlaps instead.

use std::time::{Duration, Instant};

use headwater_spec::{Error, Lookback, Result, Watermark};

use super::{
    Session,
    select::{Condition, Select},
};
use crate::mark::Mark;

/// Short transactions are waited for, so that a busy database does not hold the watermark back by a run.
const PATIENCE: Duration = Duration::from_millis(600);
const POLL: Duration = Duration::from_millis(120);
pub(super) const IS_NULL: &str = "{} IS NULL";

/// Where a read starts: a condition, with `{}` for the column.
pub(super) struct Start(String);

impl Start {
    pub fn of(session: &dyn Session, stored: &Watermark, lookback: Option<Lookback>) -> Result<Option<Self>> {
        let Some(mark) = stored.value.as_deref().and_then(Mark::parse) else { return Ok(None) };
        let default = if stored.unguarded { mark.default_lookback() } else { Lookback::Amount(0) };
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
            ..stored.clone()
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
        state: None,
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
