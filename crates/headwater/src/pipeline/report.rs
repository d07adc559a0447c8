//! What a pipeline's run tells its caller. The names are those of QuickETL's JSON.

use std::time::Instant;

use chrono::{DateTime, Utc};
use headwater_engine::{CheckResult, Origins};
use headwater_quality::batches::StoredColumn;
use headwater_spec::{
    Error, Result,
    pipeline::{Engine, Origin, Pipeline},
};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Success,
    /// Some of a workflow's pipelines failed, and some succeeded.
    Partial,
    Failed,
    Skipped,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Timing {
    pub start_time: DateTime<Utc>,
    pub end_time: DateTime<Utc>,
    pub duration_ms: f64,
}

impl Timing {
    pub(crate) fn between(start_time: DateTime<Utc>, end_time: DateTime<Utc>) -> Self {
        Self {
            start_time,
            end_time,
            duration_ms: (end_time - start_time).num_microseconds().unwrap_or(0) as f64 / 1000.0,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct PipelineReport {
    pub pipeline_name: String,
    pub status: Status,
    #[serde(flatten)]
    pub timing: Timing,
    /// After the transforms.
    pub rows_processed: u64,
    pub rows_written: u64,
    pub steps_succeeded: usize,
    pub steps_failed: usize,
    /// Reads and transforms only plan, so the time of the work is in `write_sink`.
    pub step_results: Vec<StepReport>,
    pub check_results: Option<CheckResults>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signals: Vec<CheckResult>,
    /// Each with what it is made from.
    #[serde(skip)]
    pub(crate) columns: Vec<(StoredColumn, Origins)>,
    /// The first of `errors`, as one text.
    pub error: Option<String>,
    pub metadata: Metadata,
    /// Why it was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub warnings: Vec<Error>,
    pub errors: Vec<Error>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Metadata {
    /// The one that ran it.
    pub engine: String,
    /// The one that was asked for, if the built-in engine stood in for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_engine: Option<String>,
    pub dry_run: bool,
    pub run_id: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepReport {
    pub step_name: String,
    pub step_type: String,
    pub status: Status,
    pub duration_ms: f64,
    pub details: Value,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckResults {
    pub all_passed: bool,
    pub total: usize,
    pub passed: usize,
    pub failed: usize,
    pub results: Vec<CheckResult>,
}

fn millis_since(started: Instant) -> f64 {
    started.elapsed().as_micros() as f64 / 1000.0
}

impl StepReport {
    pub(super) fn new(step_name: String, kind: &str, started: Instant, error: Option<String>) -> Self {
        let status = if error.is_some() { Status::Failed } else { Status::Success };
        Self {
            step_name,
            step_type: kind.to_owned(),
            status,
            duration_ms: millis_since(started),
            details: json!({}),
            error,
        }
    }
}

impl CheckResults {
    pub(super) fn new(results: Vec<CheckResult>) -> Self {
        let (total, passed) = (results.len(), results.iter().filter(|result| result.passed).count());
        Self { all_passed: passed == total, total, passed, failed: total - passed, results }
    }
}

impl PipelineReport {
    pub(super) fn start(pipeline: &Pipeline, dry_run: bool) -> Self {
        let now = Utc::now();
        let requested_engine =
            pipeline.engine.filter(|engine| *engine != Engine::BUILT_IN).map(|engine| engine.to_string());
        let run_id = now.format("%Y%m%d_%H%M%S").to_string();
        Self {
            pipeline_name: pipeline.name.clone(),
            status: Status::Success,
            timing: Timing::between(now, now),
            rows_processed: 0,
            rows_written: 0,
            steps_succeeded: 0,
            steps_failed: 0,
            step_results: Vec::new(),
            check_results: None,
            signals: Vec::new(),
            columns: Vec::new(),
            error: None,
            metadata: Metadata { engine: Engine::BUILT_IN.to_string(), requested_engine, dry_run, run_id },
            reason: None,
            warnings: Vec::new(),
            errors: Vec::new(),
        }
    }

    pub(crate) fn skipped(pipeline: &Pipeline, dry_run: bool, reason: String) -> Self {
        Self { status: Status::Skipped, reason: Some(reason), ..Self::start(pipeline, dry_run) }
    }

    pub(crate) fn failed(pipeline: &Pipeline, dry_run: bool, error: Error) -> Self {
        Self::start(pipeline, dry_run).end(Err(error), &pipeline.origin)
    }

    /// Forgets all but the first `steps`.
    pub(super) fn restart(&mut self, steps: usize) {
        self.step_results.truncate(steps);
        self.warnings.clear();
        (self.rows_processed, self.check_results) = (0, None);
    }

    /// Completes the last step, which is the write that began at `started`.
    pub(super) fn written(&mut self, started: Instant) {
        self.rows_written = self.rows_processed;
        if let Some(step) = self.step_results.last_mut() {
            (step.duration_ms, step.details) = (millis_since(started), json!({"rows_written": self.rows_written}));
        }
    }

    pub(super) fn end(mut self, outcome: Result<()>, origin: &Origin) -> Self {
        if let Err(error) = outcome.map_err(|error| origin.scrub(error)) {
            // Rows are read, transformed and written together, so a failure among them belongs to no one step.
            if self.step_results.iter().all(|step| step.status != Status::Failed) {
                self.step_results.push(StepReport::new(
                    "execute".to_owned(),
                    "plan",
                    Instant::now(),
                    Some(error.summary()),
                ));
            }
            (self.status, self.error, self.errors) = (Status::Failed, Some(error.to_string()), vec![error]);
        }
        self.warnings = self.warnings.into_iter().map(|warning| origin.scrub(warning)).collect();
        for result in self.check_results.iter_mut().flat_map(|checks| &mut checks.results) {
            result.message = origin.scrub(Error::data(&result.message)).message;
        }
        self.steps_failed = self.step_results.iter().filter(|step| step.status == Status::Failed).count();
        self.steps_succeeded = self.step_results.len() - self.steps_failed;
        Self { timing: Timing::between(self.timing.start_time, Utc::now()), ..self }
    }

    /// The report, unless the run failed.
    pub fn into_result(mut self) -> Result<Self> {
        self.errors.pop().map_or(Ok(self), Err)
    }
}
