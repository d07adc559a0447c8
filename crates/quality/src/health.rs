//! How far each table can be trusted.

use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use headwater_engine::{Catalog, CheckResult};
use headwater_rows::concurrent_map;
use headwater_spec::{Model, Project, Result};
use serde::Serialize;

use crate::{
    Item, Journal, Kind, RunRecord, Standing, Subject,
    signals::{self, ROW_COUNT, UNRESOLVED},
};

const FAILURE_COST: usize = 40;
const WARNING_COST: usize = 10;

#[derive(Clone, Debug, Serialize)]
pub struct Health {
    #[serde(flatten)]
    pub subject: Subject,
    pub table: String,
    /// `ok`, `warning`, `failed` or `never_run`.
    pub status: &'static str,
    pub score: Option<u8>,
    /// The results of its checks, and then its signals.
    pub checks: Vec<CheckResult>,
    pub rows: Option<u64>,
    pub loaded_at: Option<DateTime<Utc>>,
    pub next_slot: Option<DateTime<Utc>>,
    pub last_run: Option<RunRecord>,
}

impl Health {
    pub(crate) fn assess(item: Item, standing: &Standing, now: DateTime<Utc>, zone: Tz) -> Self {
        let is_defined = |result: &&CheckResult| item.checks().iter().any(|check| check.name() == result.name);
        let mut checks: Vec<CheckResult> =
            standing.checks.iter().filter(is_defined).chain(&standing.signals).cloned().collect();
        let entity = if let Item::Entity(entity) = item { Some(entity) } else { None };
        match standing.last_run.as_ref().filter(|run| run.has_failed()) {
            Some(run) => checks.push(signals::failed_run(run.errors.first().map(|error| error.summary()))),
            None => checks.extend(entity.and_then(|entity| signals::overdue(entity, standing, now, zone))),
        }
        let mut health = Self {
            subject: item.subject(),
            table: item.table(),
            status: "never_run",
            score: None,
            checks,
            rows: standing.rows,
            loaded_at: standing.loaded_at,
            next_slot: entity.and_then(|entity| entity.schedule.as_ref()?.next(now, zone)),
            last_run: standing.last_run.clone(),
        };
        health.rate();
        health
    }

    fn has_failed_run(&self) -> bool {
        self.last_run.as_ref().is_some_and(RunRecord::has_failed)
    }

    fn rate(&mut self) {
        let failures =
            self.checks.iter().filter(|result| result.stops_the_write()).count() + usize::from(self.has_failed_run());
        let warnings = self.checks.iter().filter(|result| !result.passed).count() - failures;
        if self.loaded_at.is_some() || !self.checks.is_empty() {
            self.score = Some(100usize.saturating_sub(FAILURE_COST * failures + WARNING_COST * warnings) as u8);
            self.status = if failures > 0 {
                "failed"
            } else if warnings > 0 {
                "warning"
            } else {
                "ok"
            };
        }
    }

    /// Rows that others refer to may be missing from it.
    fn has_fallen_short(&self) -> bool {
        self.has_failed_run() || self.checks.iter().any(|own| own.kind == signals::SIGNAL && own.name == ROW_COUNT)
    }
}

/// That of each of the project's [items](Item::all), from the journal and what `refresh` adds to it.
pub fn health(
    catalog: Catalog,
    now: DateTime<Utc>,
    refresh: &(dyn Fn(Item, &mut Standing) -> Result<()> + Sync),
) -> Result<Vec<Health>> {
    let (project, journal) = (catalog.project, Journal::of(catalog.lake));
    let assess = |item: &Item| {
        let mut standing = journal.standing(&item.subject())?;
        refresh(*item, &mut standing).map(|()| Health::assess(*item, &standing, now, project.timezone))
    };
    let mut all = concurrent_map(&Item::all(project), assess)?;
    for (position, model) in (project.entities.len()..).zip(&project.models) {
        for (name, relationship) in &model.relationships {
            if project.model(&relationship.model).is_some_and(|target| has_fault_upstream(target, project, &all)) {
                all[position].checks.retain(|own| own.name != format!("{UNRESOLVED}({name})"));
                all[position].rate();
            }
        }
    }
    Ok(all)
}

/// Then a key that the model lacks is reported where it went missing.
fn has_fault_upstream(model: &Model, project: &Project, all: &[Health]) -> bool {
    let is_source = |own: &&Health| match own.subject.kind {
        Kind::Entity => model.mappings.iter().any(|mapping| mapping.owner == own.subject.name),
        _ => own.subject.name == model.name,
    };
    all[..project.entities.len() + project.models.len()].iter().filter(is_source).any(Health::has_fallen_short)
}

/// The mean of the scores, rounded down so that only a faultless project has 100.
pub fn project_score(all: &[Health]) -> Option<u8> {
    let scores: Vec<usize> = all.iter().filter_map(|own| own.score).map(usize::from).collect();
    scores.iter().sum::<usize>().checked_div(scores.len()).map(|mean| mean as u8)
}
