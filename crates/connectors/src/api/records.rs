//! An API's records as JSON lines, and what they say of the watermark and of repeats.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use headwater_formats::write_on_one_line;
use headwater_spec::{Error, Lookback, Result, WATERMARK, Watermark};
use serde_json::{Value, json, value::RawValue};

use super::document::{Members, text};
use crate::{Fetch, Fetched, Spool, mark::Mark, scope_of, spool::Spooler};

pub struct Records<'a> {
    fetch: Fetch<'a>,
    out: Spooler,
    /// How many more a trial takes.
    left: usize,
    started: DateTime<Utc>,
    stored: Watermark,
    highest: Option<Mark>,
    /// The page on which each key first came.
    pages_of_keys: HashMap<u128, u32>,
    pages: u32,
    pub repeats: u64,
    notices: Vec<Error>,
}

impl<'a> Records<'a> {
    pub fn new(fetch: Fetch<'a>) -> Result<Self> {
        let (config, settings) = (&fetch.entity.config, &fetch.entity.settings);
        let params: Vec<_> = config.params.iter().filter(|(name, _)| !crate::http::sounds_secret(name)).collect();
        let request =
            json!([fetch.entity.source, config.path, params, config.body.0, config.records, config.watermark]);
        let query = json!([config.table, config.columns, config.condition, config.query, config.watermark_start]);
        let scope = scope_of(&json!([request, query, settings.select, settings.exclude]));
        let stored = fetch.watermark.filter(|stored| stored.scope == scope).cloned();
        let has_changed = fetch.watermark.is_some() && stored.is_none() && config.watermark.is_some();
        Ok(Self {
            fetch,
            out: Spool::new()?.writer(),
            left: config.stop_at_row().unwrap_or(usize::MAX),
            started: Utc::now(),
            highest: stored.as_ref().and_then(|stored| Mark::parse(stored.value.as_ref()?)),
            stored: stored.unwrap_or(Watermark { scope, ..Watermark::default() }),
            pages_of_keys: HashMap::new(),
            pages: 0,
            repeats: 0,
            notices: Vec::from_iter(
                has_changed.then(|| Error::data("the request has changed, so all its records are read again")),
            ),
        })
    }

    /// Where the read starts. An API does not show its open transactions, so it overlaps the last.
    pub fn since(&self) -> Result<Option<String>> {
        let config = self.fetch.connection.config;
        let Some(mark) = self.stored.value.as_deref().and_then(Mark::parse) else {
            return Ok(config.watermark_start.clone());
        };
        let is_negative = |mark: &Mark| matches!(mark, Mark::Number(number) if number.starts_with('-'));
        let lookback: Lookback = config.lookback.unwrap_or(mark.default_lookback());
        let earlier = mark.clone().earlier_by(lookback)?.filter(|earlier| is_negative(&mark) || !is_negative(earlier));
        let spelt = |mark: Mark| match (&mark, &config.datetime_format, self.fetch.slot.timezone()) {
            (Mark::Instant(time), Some(format), zone) => format.spell(time.with_timezone(&zone)),
            (Mark::Date(_) | Mark::Local(_), Some(format), _) => {
                format.spell(mark.wall_clock().and_utc().with_timezone(&chrono_tz::UTC))
            }
            _ => mark.spell(),
        };
        Ok(earlier.map(spelt).or(config.watermark_start.clone()))
    }

    pub fn is_full(&self) -> bool {
        self.left == 0
    }

    /// `may_repeat` has it count the keys that an earlier page had.
    pub fn add_page(&mut self, records: &[&RawValue], may_repeat: bool) -> Result<()> {
        let (entity, mut lines) = (self.fetch.entity, Vec::new());
        let identity: Vec<&String> = entity.settings.keys.iter().chain(&entity.settings.valid_from).collect();
        let counts_keys = may_repeat && !entity.settings.keys.is_empty();
        self.pages += 1;
        for record in records.iter().take(self.left) {
            self.left -= 1;
            match record.get().starts_with('{') {
                true => write_on_one_line(record.get().as_bytes(), &mut lines),
                false => write_on_one_line(format!("{{\"value\":{record}}}").as_bytes(), &mut lines),
            }
            if !counts_keys && entity.config.watermark.is_none() {
                continue;
            }
            let members = Members::of(record);
            let key = identity.iter().map(|name| members.get(name).map(RawValue::get).filter(|value| *value != "null"));
            if let Some(key) = key.collect::<Option<Vec<_>>>().filter(|_| counts_keys) {
                let hash = xxhash_rust::xxh3::xxh3_128(key.join(",").as_bytes());
                self.repeats += u64::from(*self.pages_of_keys.entry(hash).or_insert(self.pages) != self.pages);
            }
            if let Some((name, value)) =
                entity.config.watermark.as_ref().and_then(|name| Some((name, text(members.get(name)?)?)))
            {
                self.observe(name, &value)?;
            }
        }
        self.out.add(&lines)
    }

    fn observe(&mut self, name: &str, value: &str) -> Result<()> {
        let Some(mark) = Mark::parse(value) else {
            let problem = Error::definition(format!(
                "the watermark `{name}` has a value that is not a number, a date or a timestamp"
            ));
            return if value.is_empty() {
                Ok(())
            } else {
                Err(problem.remedy("choose another field, or use time tokens"))
            };
        };
        // A record may change after its page was read, so the watermark stays behind the start of the read.
        let mark = mark.at_most(self.started.with_timezone(&self.fetch.slot.timezone()));
        if self.highest.as_ref().is_none_or(|highest| mark.is_above(highest)) {
            self.highest = Some(mark);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Fetched> {
        let (name, content) = (self.fetch.entity.config.watermark.as_ref(), self.out.finish()?);
        if let Some(name) = name.filter(|_| self.highest.is_none() && content.spooled_size() > Some(0)) {
            self.notices.push(
                Error::data(format!("no record has the watermark `{name}`, so each run reads them all"))
                    .remedy("check its name"),
            );
        }
        let value = self.highest.map(|mark| mark.spell());
        let watermark = name.map(|_| Watermark { value, unguarded: true, ..self.stored });
        Ok(Fetched { watermark, notices: self.notices, ..content.into() })
    }
}

/// `None` if the text needs a watermark and there is none yet.
pub fn with_watermark(text: &str, since: Option<&str>) -> Option<String> {
    if text.contains(WATERMARK) { since.map(|since| text.replace(WATERMARK, since)) } else { Some(text.to_owned()) }
}

/// A whole number as a number, and anything else as text.
pub fn typed(text: String) -> Value {
    text.parse::<i64>().ok().filter(|number| number.to_string() == text).map_or(text.into(), Value::from)
}
