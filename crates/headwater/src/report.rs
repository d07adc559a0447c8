//! What a run tells its caller.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use headwater_engine::{CheckResult, judge};
use headwater_lake::{
    Zone,
    manifest::{Batch, Counts},
};
use headwater_spec::{Error, Project, Result};
use serde::Serialize;

use crate::{ModelReport, pipeline::PipelineReport};

/// Hears how a run is going. Its methods are called from any thread.
pub trait Observer: Sync {
    /// `done` of `total` bytes have been read. For a database, `total` is 0.
    fn progress(&self, _entity: &str, _done: u64, _total: u64) {}

    /// Another run is loading the entity, and this one waits for it.
    fn waiting(&self, _entity: &str) {}

    /// A pipeline has given this many rows.
    fn rows(&self, _name: &str, _rows: u64) {}

    fn finished(&self, _name: &str) {}
}

impl Observer for () {}

#[derive(Debug, Serialize)]
pub struct RunReport {
    pub project: String,
    pub dry_run: bool,
    pub entities: Vec<EntityReport>,
    pub models: Vec<ModelReport>,
    pub pipelines: Vec<PipelineReport>,
    /// Those that concern no one item.
    pub warnings: Vec<Error>,
}

impl RunReport {
    pub(crate) fn new(project: &Project, dry_run: bool) -> Self {
        Self {
            project: project.name.clone(),
            dry_run,
            entities: Vec::new(),
            models: Vec::new(),
            pipelines: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn succeeded(&self) -> bool {
        self.entities
            .iter()
            .chain(self.models.iter().map(|model| &model.run))
            .all(|entity| entity.status != Outcome::Failed)
            && self.pipelines.iter().all(|pipeline| pipeline.errors.is_empty())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Loaded,
    #[default]
    NothingNew,
    /// The slot was finished by an earlier run.
    AlreadyLoaded,
    Restored,
    /// The rows of a key were erased. They are counted as deleted.
    Erased,
    /// What a model reads has failed or is not there.
    Skipped,
    /// At least one batch failed. Others may have loaded.
    Failed,
}

#[derive(Debug, Default, Serialize)]
pub struct EntityReport {
    pub name: String,
    pub status: Outcome,
    pub slot: Option<DateTime<Utc>>,
    pub batches: u64,
    #[serde(flatten)]
    pub rows: Counts,
    /// The counts of the child tables, by name.
    pub children: BTreeMap<String, Counts>,
    /// Silver's version, if the run changed it.
    pub version: Option<u64>,
    pub started_at: DateTime<Utc>,
    pub seconds: f64,
    /// Why nothing was loaded, or why a model was built afresh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub schema_changes: Vec<String>,
    /// The results of the last batch's checks, those that did not pass in earlier ones, and the signals.
    pub checks: Vec<CheckResult>,
    /// Those of the last batch that was accepted.
    #[serde(skip)]
    pub(crate) published_checks: Option<Vec<CheckResult>>,
    pub warnings: Vec<Error>,
    pub errors: Vec<Error>,
}

impl EntityReport {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), started_at: Utc::now(), ..Self::default() }
    }

    pub(crate) fn seconds_so_far(&self) -> f64 {
        if self.seconds > 0.0 {
            self.seconds
        } else {
            (Utc::now() - self.started_at).num_milliseconds().max(0) as f64 / 1000.0
        }
    }

    /// Fails if one of them stops the batch.
    pub(crate) fn add_checks(&mut self, results: Vec<CheckResult>) -> Result<()> {
        let (warnings, verdict) = judge(&results, false);
        self.warn(warnings);
        self.checks.retain(|earlier| !earlier.passed);
        self.checks.extend(results.iter().cloned());
        verdict.map(|()| self.published_checks = Some(results).filter(|results| !results.is_empty()))
    }

    pub(crate) fn add_batch(&mut self, batch: &Batch) {
        let Some(load) = &batch.load else { return };
        self.batches += 1;
        if self.status != Outcome::Failed {
            self.status = Outcome::Loaded;
        }
        for (position, (table, counts)) in load.counts.iter().enumerate() {
            if position == 0 {
                self.rows += *counts;
                let change = load.changes.iter().find(|change| change.zone == Zone::Silver && change.table == *table);
                self.version = change.map(|change| change.version).or(self.version);
            } else {
                *self.children.entry(table.clone()).or_default() += *counts;
            }
        }
    }

    pub(crate) fn warn(&mut self, warnings: impl IntoIterator<Item = Error>) {
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.status = Outcome::Failed;
        self.errors.push(error);
    }
}
