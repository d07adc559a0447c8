//! Checks. Those that look at one row or one key at a time are measured together, as batches pass; the others are queries.

pub(crate) mod contract;
mod counter;
mod repeats;
mod rules;
mod stored;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::take_record_batch,
    datatypes::{FieldRef, SchemaRef},
};
use chrono::{DateTime, Utc};
use headwater_lake::Zone;
use headwater_spec::{Check, Context, Error, ErrorKind, Result, Severity};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::{
    counter::{Counter, Finding},
    rules::Plan,
    stored::Spool,
};
pub use self::{
    rules::spell_duration,
    stored::{Stored, check_stored},
};
use crate::{Catalog, Memory, Planner};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
    /// The check could not be made.
    Error,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub outcome: Verdict,
    pub passed: bool,
    pub message: String,
    pub severity: Severity,
    pub failed_rows: u64,
    /// A few of those rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sample: Vec<Value>,
}

impl CheckResult {
    pub fn stops_the_write(&self) -> bool {
        !self.passed && self.severity == Severity::Error
    }

    pub fn describe(&self) -> String {
        let verb = if self.outcome == Verdict::Error { "could not be made" } else { "failed" };
        let is_named = !self.name.starts_with(&self.kind);
        format!("the {} check {verb}: {}", if is_named { &self.name } else { &self.kind }, self.message)
    }
}

/// The warnings among some results, and the error if any stops the write.
pub fn judge(results: &[CheckResult], ignores_failures: bool) -> (Vec<Error>, Result<()>) {
    let failed = results.iter().filter(|result| !result.passed);
    let (fatal, tolerated): (Vec<_>, Vec<_>) = failed.partition(|result| result.stops_the_write() && !ignores_failures);
    let failures: Vec<String> = fatal.into_iter().map(CheckResult::describe).collect();
    let error = Error::data(failures.join("\n  "))
        .remedy("nothing was written. Correct the data, or give the check a `tolerance` or `severity: warn`");
    (
        tolerated.into_iter().map(|result| Error::data(result.describe())).collect(),
        if failures.is_empty() { Ok(()) } else { Err(error) },
    )
}

/// What checks need to know beside the rows.
#[derive(Clone)]
pub struct Circumstances<'a> {
    pub catalog: Option<Catalog<'a>>,
    pub memory: Memory,
    /// The table that the rows are, or are about to be. A query that names it sees them.
    pub table: Option<(Zone, String)>,
    pub now: DateTime<Utc>,
    /// When the table last got rows.
    pub loaded_at: DateTime<Utc>,
    /// How many rows each of the latest batches had, without this one.
    pub history: Vec<u64>,
    /// How many this one has, if they are not the rows that are checked.
    pub volume: Option<u64>,
}

impl<'a> Circumstances<'a> {
    pub fn new(catalog: Option<Catalog<'a>>, memory: Memory) -> Self {
        let now = Utc::now();
        Self { catalog, memory, table: None, now, loaded_at: now, history: Vec::new(), volume: None }
    }
}

pub struct Checks<'a> {
    circumstances: Circumstances<'a>,
    running: Vec<Running>,
    fields: Vec<FieldRef>,
    rows: AtomicU64,
    /// Some value may be private, and it is not known which.
    hides_values: bool,
    /// Keeps rows that only pass by, for the checks that are queries.
    spool: Mutex<Option<Spool>>,
}

struct Running {
    check: Check,
    counters: Vec<Counter>,
    plan: Result<Plan>,
}

impl<'a> Checks<'a> {
    /// For rows that pass by once. A check that cannot be planned has the outcome `error`.
    pub fn new(
        checks: &[Check],
        schema: &SchemaRef,
        planner: &mut Planner,
        circumstances: Circumstances<'a>,
    ) -> Result<Self> {
        let hides_values = planner.is_private;
        let mut checks = Self::plan(checks, schema.fields(), planner, circumstances)?;
        let has_queries =
            checks.running.iter().any(|running| running.plan.as_ref().is_ok_and(|plan| plan.query.is_some()));
        checks.spool = has_queries.then(|| Spool::new(&checks.fields)).transpose()?.into();
        Ok(Self { hides_values, ..checks })
    }

    fn plan(
        checks: &[Check],
        fields: &[FieldRef],
        planner: &mut Planner,
        circumstances: Circumstances<'a>,
    ) -> Result<Self> {
        let frame = planner.empty(fields)?;
        let start = |check: &Check| {
            let mut counters = Vec::new();
            let plan = Plan::of(&check.rule, &frame, planner).and_then(|mut plan| {
                let measures = plan.measures.drain(..).map(|measure| Counter::new(measure, &frame, planner));
                counters = measures.collect::<Result<_>>()?;
                Ok(plan)
            });
            Running { check: check.clone(), counters, plan }
        };
        let running = checks.iter().map(start).collect();
        Ok(Self {
            circumstances,
            running,
            fields: fields.to_vec(),
            rows: 0.into(),
            hides_values: false,
            spool: None.into(),
        })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.measure(batch, &|rows| take_record_batch(batch, &UInt32Array::from(rows.to_vec())).context("keep a row"));
        self.spool.get_mut().as_mut().map_or(Ok(()), |spool| spool.write(batch))
    }

    /// Of `batch`, only the columns that are [read](Counter::columns) need values. `whole` gives some of its rows with all.
    fn measure(&self, batch: &RecordBatch, whole: &dyn Fn(&[u32]) -> Result<RecordBatch>) {
        self.running.iter().flat_map(|running| &running.counters).for_each(|counter| counter.add(batch, whole));
        self.rows.fetch_add(batch.num_rows() as u64, Relaxed);
    }

    pub fn finish(mut self) -> Result<Vec<CheckResult>> {
        let spooled = self.spool.get_mut().take().map(Spool::finish).transpose()?;
        let rows = spooled.as_ref().map(|(rows, _file)| rows);
        self.conclude(rows.zip(rows))
    }

    /// `stored` are the rows that were measured, and the whole table.
    fn conclude(self, stored: Option<(&Arc<Stored>, &Arc<Stored>)>) -> Result<Vec<CheckResult>> {
        let (rows, circumstances) = (self.rows.into_inner(), &self.circumstances);
        let conclude = |Running { check, counters, plan }: Running| {
            let assessed = plan.and_then(|plan| {
                let (mut problems, mut findings, mut latest) = (plan.problems, Vec::new(), None);
                for counter in counters {
                    latest = counter.latest().or(latest);
                    findings.push(counter.finish(&self.fields)?);
                }
                for (query, stored) in plan.query.into_iter().zip(stored) {
                    findings.push(stored::run_query(query, stored, circumstances)?);
                }
                problems.extend(rules::table_problem(&check, rows, latest, circumstances));
                Ok((problems, findings))
            });
            match assessed {
                Err(error) if error.kind == ErrorKind::System => Err(error),
                assessed => Ok(result(&check, assessed, rows, self.hides_values)),
            }
        };
        self.running.into_iter().map(conclude).collect()
    }
}

/// `assessed` has what fails the check whatever its tolerance, and what was found of rows.
fn result(check: &Check, assessed: Result<(Vec<String>, Vec<Finding>)>, rows: u64, hides_values: bool) -> CheckResult {
    let is_error = assessed.is_err();
    let (problems, mut findings) = assessed.unwrap_or_else(|error| {
        let said = error.remedy.as_ref().map_or(error.message.clone(), |remedy| format!("{}; {remedy}", error.message));
        (vec![said], Vec::new())
    });
    findings.retain(|finding| finding.count > 0);
    findings
        .iter_mut()
        .filter(|_| hides_values)
        .for_each(|finding| (finding.example, finding.sample) = (None, Vec::new()));
    let failed_rows = findings.iter().map(|finding| finding.count).max().unwrap_or(0);
    let passed = problems.is_empty() && failed_rows <= check.tolerated(rows);
    let said = |Finding { fault, count, example, .. }: &Finding| {
        format!(
            "{fault} in {count} of {rows} rows{}",
            example.as_ref().map_or(String::new(), |own| format!(", such as {own}"))
        )
    };
    let message = match problems.into_iter().chain(findings.iter().map(said)).collect::<Vec<_>>().join("; ") {
        found if found.is_empty() => format!("all {rows} rows pass"),
        found if passed => format!("{found}, which is tolerated"),
        found => found,
    };
    let outcome = match check.severity {
        _ if is_error => Verdict::Error,
        _ if passed => Verdict::Pass,
        Severity::Warn => Verdict::Warn,
        Severity::Error => Verdict::Fail,
    };
    let sample = findings.into_iter().flat_map(|finding| finding.sample).take(counter::SAMPLE_ROWS).collect();
    let (name, kind) = (check.name(), check.rule.kind().to_owned());
    CheckResult { name, kind, outcome, passed, message, severity: check.severity, failed_rows, sample }
}
