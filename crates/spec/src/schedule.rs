//! The slots of a schedule.

use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, SubsecRound, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Error, Result, checker::text_type, time::instant_of};

/// How far a slot is looked for.
const SEARCHED_DAYS: usize = 40_000;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Schedule {
    Cycle(Cycle),
    Detailed {
        cycle: Option<Cycle>,
        /// Every how many hours, days or months. Default: 1.
        #[schemars(range(min = 1, max = 1000))]
        interval: Option<u32>,
        /// The time of a day's first slot, like "02:00". Default: midnight.
        not_before: Option<ClockTime>,
        /// A cron expression, in place of the other three.
        cron: Option<Cron>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cycle {
    Never,
    Hourly,
    Daily,
    Monthly,
}

#[derive(Clone, Copy, Debug)]
pub struct ClockTime(NaiveTime);

impl FromStr for ClockTime {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse()
            .map(Self)
            .map_err(|_| Error::definition(format!("`{text}` is not a time of day")).remedy("write it like \"02:00\""))
    }
}
text_type!(ClockTime, "clock-time");

#[derive(Clone, Debug)]
pub struct Cron(Box<croner::Cron>);

impl FromStr for Cron {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(|cron| Self(Box::new(cron))).map_err(|cause| {
            Error::definition(format!("`{text}` is not a cron expression: {cause}"))
                .remedy("write minute, hour, day, month and weekday, like \"30 2 * * 1-5\"")
        })
    }
}
text_type!(Cron, "cron");

impl Schedule {
    pub const DAILY: Self = Self::Cycle(Cycle::Daily);

    pub(crate) fn problem(&self) -> Option<&'static str> {
        match self {
            Self::Detailed { cycle: None, cron: None, .. } => Some("a schedule needs `cycle` or `cron`"),
            Self::Detailed { cron: Some(_), cycle, interval, not_before }
                if cycle.is_some() || interval.is_some() || not_before.is_some() =>
            {
                Some("`cron` stands alone, without `cycle`, `interval` or `not_before`")
            }
            Self::Detailed { cycle: Some(Cycle::Hourly), interval: Some(25..), .. } => {
                Some("an hourly interval is at most 24")
            }
            _ => None,
        }
    }

    /// The latest slot at or before `time`.
    pub fn latest(&self, time: DateTime<Utc>, zone: Tz) -> Option<DateTime<Utc>> {
        let local = time.trunc_subsecs(0).with_timezone(&zone);
        if let Self::Detailed { cron: Some(cron), .. } = self {
            return cron.0.find_previous_occurrence(&local, true).ok().map(|slot| slot.to_utc());
        }
        let days = std::iter::successors(Some(local.date_naive()), NaiveDate::pred_opt).take(SEARCHED_DAYS);
        days.into_iter().find_map(|day| self.slots_on(day, zone).into_iter().filter(|slot| *slot <= time).max())
    }

    /// The first slot after `time`.
    pub fn next(&self, time: DateTime<Utc>, zone: Tz) -> Option<DateTime<Utc>> {
        let local = time.trunc_subsecs(0).with_timezone(&zone);
        if let Self::Detailed { cron: Some(cron), .. } = self {
            return cron.0.find_next_occurrence(&local, false).ok().map(|slot| slot.to_utc());
        }
        local
            .date_naive()
            .iter_days()
            .take(SEARCHED_DAYS)
            .find_map(|day| self.slots_on(day, zone).into_iter().filter(|slot| *slot > time).min())
    }

    /// Intervals count from fixed points (the day's first slot, and 1970), so every machine finds the same slots.
    fn slots_on(&self, day: NaiveDate, zone: Tz) -> Vec<DateTime<Utc>> {
        let (cycle, interval, start) = match self {
            Self::Cycle(cycle) => (*cycle, 1, None),
            Self::Detailed { cycle, interval, not_before, .. } => {
                (cycle.unwrap_or(Cycle::Never), interval.unwrap_or(1) as i32, *not_before)
            }
        };
        let first = day.and_time(start.map_or(NaiveTime::MIN, |start| start.0));
        let count = match cycle {
            Cycle::Hourly => 24,
            Cycle::Daily => i32::from(day.to_epoch_days() % interval == 0),
            Cycle::Monthly => {
                i32::from(day.day() == 1 && ((day.year() - 1970) * 12 + day.month0() as i32) % interval == 0)
            }
            Cycle::Never => 0,
        };
        let times =
            (0..count).map(|step| first + TimeDelta::hours((step * interval).into())).filter(|time| time.date() == day);
        // An hour that the clocks repeat is two hours, so only an hourly schedule has both.
        let again = |time| zone.from_local_datetime(&time).latest().filter(|_| cycle == Cycle::Hourly && interval == 1);
        times.flat_map(|time| [instant_of(time, zone), again(time)]).flatten().map(|slot| slot.to_utc()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slots(schedule: serde_json::Value, after: &str, count: usize) -> String {
        let (schedule, zone): (Schedule, _) = (serde_json::from_value(schedule).unwrap(), chrono_tz::Europe::Stockholm);
        let all = std::iter::successors(crate::parse_time(after, zone).ok(), |time| schedule.next(*time, zone))
            .skip(1)
            .take(count);
        let shown = all.map(|slot| {
            assert_eq!(schedule.latest(slot + TimeDelta::milliseconds(1500), zone), Some(slot));
            slot.with_timezone(&zone).format("%m-%d %H:%M%:::z").to_string()
        });
        shown.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn cycles_intervals_and_cron() {
        let every_ten_hours = json!({"cycle": "hourly", "interval": 10, "not_before": "02:00"});
        assert_eq!(slots(every_ten_hours, "2026-01-01T03:00", 3), "01-01 12:00+01, 01-01 22:00+01, 01-02 02:00+01");
        assert_eq!(
            slots(json!({"cycle": "monthly", "interval": 3}), "2026-01-31", 2),
            "04-01 00:00+02, 07-01 00:00+02"
        );
        assert_eq!(slots(json!({"cron": "30 2 * * 1-5"}), "2026-01-02T03:00", 2), "01-05 02:30+01, 01-06 02:30+01");
        assert_eq!(slots(json!("never"), "2026-01-01", 1), "");
    }

    #[test]
    fn clock_changes_neither_drop_nor_double_a_day() {
        let daily = || json!({"cycle": "daily", "not_before": "02:30"});
        assert_eq!(slots(daily(), "2026-03-28T12:00", 2), "03-29 03:30+02, 03-30 02:30+02");
        assert_eq!(slots(daily(), "2026-10-24T12:00", 2), "10-25 02:30+02, 10-26 02:30+01");
        assert_eq!(slots(json!("hourly"), "2026-10-25T01:00", 3), "10-25 02:00+02, 10-25 02:00+01, 10-25 03:00+01");
    }
}
