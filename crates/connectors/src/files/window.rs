//! Whether a file belongs to a `window`.

use chrono::{DateTime, Datelike, NaiveDate, SubsecRound, Timelike, Utc};
use chrono_tz::Tz;
use headwater_spec::{Error, FileTime, Result, Window, parse_time};
use regex::Regex;

use super::Entry;

const DEFAULT_FORMAT: &str = "[YYYY][MM][DD]";
/// From the coarsest, each with the values that it can have.
const PARTS: [(&str, &str); 7] = [
    ("YYYY", "(?:19|20)[0-9]{2}"),
    ("YY", "[0-9]{2}"),
    ("MM", "0[1-9]|1[0-2]"),
    ("DD", "0[1-9]|[12][0-9]|3[01]"),
    ("HH", "[01][0-9]|2[0-3]"),
    ("MI", "[0-5][0-9]"),
    ("SS", "[0-5][0-9]"),
];

pub struct Period {
    ends: [Option<DateTime<Utc>>; 2],
    zone: Tz,
    /// Absent to go by the modified time.
    in_name: Option<(Regex, String)>,
}

impl Period {
    pub fn new(window: &Window, zone: Tz) -> Result<Self> {
        let [start, end] =
            [&window.start, &window.end].map(|text| text.as_ref().map(|text| parse_time(text, zone)).transpose());
        let format = window.format.as_deref().unwrap_or(DEFAULT_FORMAT);
        let pattern = PARTS.iter().fold(regex::escape(format), |pattern, (part, values)| {
            let (token, written) = (format!(r"\[{part}\]"), format!("[{part}]"));
            // Between separators, as in month=8/, a number need not be padded.
            let stands_apart = !format.contains(&format!("]{written}")) && !format.contains(&format!("{written}["));
            let values = match *part {
                "MM" | "DD" if stands_apart => format!("{values}|[1-9]"),
                "HH" if stands_apart => format!("{values}|[0-9]"),
                _ => (*values).to_owned(),
            };
            pattern.replacen(&token, &format!("(?<{part}>{values})"), 1).replace(&token, &format!("(?:{values})"))
        });
        // A time does not start in the middle of a number.
        let pattern = if format.starts_with('[') { format!("(?:^|[^0-9]){pattern}") } else { pattern };
        let is_in_name = window.from.map_or(window.format.is_some(), |from| from == FileTime::Name);
        let regex = is_in_name.then(|| Regex::new(&format!("(?i){pattern}"))).transpose().map_err(Error::definition)?;
        Ok(Self { ends: [start?, end?], zone, in_name: regex.map(|regex| (regex, format.to_owned())) })
    }

    /// The year, month, day, hour, minute and second, as far as the name has them.
    fn time_in(regex: &Regex, name: &str) -> Option<Vec<u32>> {
        let of = |found: regex::Captures| {
            let part = |name| found.name(name)?.as_str().parse::<u32>().ok();
            let year = part("YYYY").or(part("YY").map(|year| 2000 + year))?;
            let time: Vec<u32> =
                [year].into_iter().chain(PARTS[2..].iter().map_while(|(name, _)| part(name))).collect();
            (time.len() < 3 || NaiveDate::from_ymd_opt(year as i32, time[1], time[2]).is_some()).then_some(time)
        };
        // The file's own name comes before those of its folders.
        [name.rsplit('/').next()?, name].into_iter().find_map(|text| regex.captures_iter(text).find_map(of))
    }

    /// A format that fits no name must not pass for a day without deliveries.
    pub fn check_names(&self, files: &[Entry]) -> Result<()> {
        match (&self.in_name, files.first()) {
            (Some((regex, format)), Some(first))
                if files.iter().all(|file| Self::time_in(regex, &file.name).is_none()) =>
            {
                Err(Error::definition(format!("no file has a time like {format} in its name; one is {}", first.name))
                    .remedy("correct `format` under `window`"))
            }
            _ => Ok(()),
        }
    }

    /// A name stands for a whole day, or whatever its finest part is, and any of that may be in the window.
    pub fn holds(&self, file: &Entry) -> bool {
        let parts = |time: DateTime<Utc>, zone: Tz| {
            let time = time.with_timezone(&zone);
            vec![time.year() as u32, time.month(), time.day(), time.hour(), time.minute(), time.second()]
        };
        let (time, zone) = match &self.in_name {
            Some((regex, _)) => (Self::time_in(regex, &file.name), self.zone),
            None => (Some(parts(file.modified.trunc_subsecs(0), Tz::UTC)), Tz::UTC),
        };
        let Some(time) = time else { return false };
        let [start, end] = self.ends.map(|end| end.map(|end| parts(end, zone)[..time.len()].to_vec()));
        start.is_none_or(|start| start <= time) && end.is_none_or(|end| time <= end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_in_the_window_if_any_of_its_period_is() {
        let cases = [
            (DEFAULT_FORMAT, "sales_20260812.csv", true),
            (DEFAULT_FORMAT, "sales_20260813235959.csv", true),
            (DEFAULT_FORMAT, "sales_20260811.csv", false),
            (DEFAULT_FORMAT, "store_120260813_20260101.csv", false),
            (DEFAULT_FORMAT, "20260230_20260813.csv", true),
            (DEFAULT_FORMAT, "20250101/20260813.csv", true),
            ("[DD].[MM].[YY]", "a 13.08.26.csv", true),
            ("year=[YYYY]/month=[MM]/day=[DD]", "year=2026/month=8/day=13/a.csv", true),
            ("year=[YYYY]/month=[MM]/day=[DD]", "year=2026/month=8/day=1/a.csv", false),
            ("[YYYY]/[MM]", "2026/08/a.csv", true),
            ("[YYYY]-[MM]-[DD]T[HH]", "2026-08-13T02.csv", true),
            ("[YYYY]-[MM]-[DD]T[HH]", "2026-08-13T03.csv", false),
            ("[YYYY]-[MM]-[DD]T[HH]", "2026-08-12T01.csv", false),
        ];
        for (format, name, expected) in cases {
            let (start, end) = (Some("2026-08-12T00:30Z".to_owned()), Some("2026-08-13T00:30Z".to_owned()));
            let window = Window { start, end, from: None, format: Some(format.to_owned()) };
            let period = Period::new(&window, chrono_tz::Europe::Stockholm).unwrap();
            assert_eq!(period.holds(&Entry { name: name.to_owned(), ..Entry::default() }), expected, "{name}");
        }
    }
}
