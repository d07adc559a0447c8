use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeZone, Utc};
use chrono_tz::Tz;

use crate::{Error, Result};

/// A time as a user types it. Without an offset, it is in `zone`.
pub fn parse_time(text: &str, zone: Tz) -> Result<DateTime<Utc>> {
    let spelt = text.trim().replacen(' ', "T", 1);
    let formats = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"];
    if let Some(time) = formats.iter().find_map(|format| DateTime::parse_from_str(&spelt, &format!("{format}%#z")).ok())
    {
        return Ok(time.to_utc());
    }
    let midnight = || spelt.parse::<NaiveDate>().ok().map(NaiveDateTime::from);
    let local = formats.iter().find_map(|format| NaiveDateTime::parse_from_str(&spelt, format).ok()).or_else(midnight);
    let local = local.ok_or_else(|| {
        Error::definition(format!("`{text}` is not a time"))
            .remedy("write it like 2026-08-13, 2026-08-13T02:00 or 2026-08-13T02:00:00Z")
    })?;
    zone.from_local_datetime(&local).single().map(|time| time.to_utc()).ok_or_else(|| {
        Error::definition(format!("the clocks in {zone} skip or repeat `{text}`"))
            .remedy("add an offset, such as +01:00")
    })
}

/// The first and the last time.
pub type Period = (DateTime<Utc>, DateTime<Utc>);

/// It ends now by default. A date as its end means all of that day.
pub fn parse_period(from: &str, to: Option<&str>, zone: Tz) -> Result<Period> {
    let end =
        |text: &str| parse_time(&if text.contains(':') { text.to_owned() } else { format!("{text} 23:59:59") }, zone);
    let (from, to) = (parse_time(from, zone)?, to.map(end).transpose()?.unwrap_or_else(Utc::now));
    if from > to { Err(Error::definition("the period ends before it starts")) } else { Ok((from, to)) }
}

/// The first time that the clocks show `local`. An hour that they skip counts as the one after it.
pub fn instant_of(local: NaiveDateTime, zone: Tz) -> Option<DateTime<Tz>> {
    [0, 1, 24].into_iter().find_map(|hours| {
        zone.from_local_datetime(&local.checked_add_signed(chrono::TimeDelta::hours(hours))?).earliest()
    })
}
