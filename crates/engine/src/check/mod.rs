//! Checks, measured on a result's batches as they pass to the sink.

pub(crate) mod contract;
mod repeats;
mod rules;

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::SchemaRef,
    util::display::array_value_to_string,
};
use datafusion::physical_expr::PhysicalExpr;
use headwater_spec::{Check, Error, Result, Severity};
use serde::Serialize;

use self::{
    repeats::Repeats,
    rules::{Measure, Plan},
};
use crate::{
    Frame, Planner,
    session::{compile, failed},
};

#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub passed: bool,
    pub message: String,
    pub severity: Severity,
    pub failed_rows: u64,
}

impl CheckResult {
    pub fn stops_the_write(&self) -> bool {
        !self.passed && self.severity == Severity::Error
    }
}

pub struct Checks {
    running: Vec<Running>,
    rows: u64,
    shows_values: bool,
}

struct Running {
    check: Check,
    counters: Vec<Counter>,
    /// What fails it whatever the rows are, such as a missing column.
    problems: Vec<String>,
}

struct Counter {
    /// What is said of the rows that it counts.
    fault: String,
    /// The columns that an example shows.
    columns: Vec<usize>,
    tally: Tally,
    example: Option<String>,
}

enum Tally {
    Rows(Arc<dyn PhysicalExpr>, u64),
    Repeats(Box<Repeats>),
}

fn describe(error: &Error) -> String {
    error.remedy.as_ref().map_or(error.message.clone(), |remedy| format!("{}; {remedy}", error.message))
}

impl Checks {
    /// A check that cannot be planned fails.
    pub fn new(checks: &[Check], schema: &SchemaRef, planner: &mut Planner) -> Result<Self> {
        let frame = planner.empty(schema.fields())?;
        let start = |check: &Check| {
            let planned = Plan::of(&check.rule, &frame, planner).and_then(|plan| {
                let counters = plan.measures.into_iter().map(|measure| Counter::new(measure, &frame, planner));
                Ok((counters.collect::<Result<_>>()?, plan.problems))
            });
            let (counters, problems) = planned.unwrap_or_else(|error| (Vec::new(), vec![describe(&error)]));
            Running { check: check.clone(), counters, problems }
        };
        Ok(Self { running: checks.iter().map(start).collect(), rows: 0, shows_values: !planner.is_private })
    }

    pub fn add(&mut self, batch: &RecordBatch) {
        for running in &mut self.running {
            let added = running.counters.iter_mut().try_for_each(|counter| counter.add(batch, self.shows_values));
            if let Err(error) = added {
                running.counters.clear();
                running.problems.push(describe(&error));
            }
        }
        self.rows += batch.num_rows() as u64;
    }

    pub fn finish(self) -> Result<Vec<CheckResult>> {
        self.running.into_iter().map(|running| running.finish(self.rows)).collect()
    }
}

impl Running {
    fn finish(mut self, rows: u64) -> Result<CheckResult> {
        self.problems.extend(rules::row_count_problem(&self.check.rule, rows));
        let (mut findings, mut failed_rows) = (self.problems.clone(), 0);
        for Counter { fault, tally, example, .. } in self.counters {
            let count = match tally {
                Tally::Rows(_, count) => count,
                Tally::Repeats(repeats) => repeats.count()?,
            };
            let example = example.map_or(String::new(), |example| format!(", such as {example}"));
            findings.extend((count > 0).then(|| format!("{fault} in {count} of {rows} rows{example}")));
            failed_rows = failed_rows.max(count);
        }
        let passed = self.problems.is_empty() && failed_rows <= self.check.tolerated(rows);
        let message = match findings.join("; ") {
            _ if findings.is_empty() => format!("all {rows} rows pass"),
            found if passed => format!("{found}, which is tolerated"),
            found => found,
        };
        Ok(CheckResult { kind: self.check.rule.kind(), passed, message, severity: self.check.severity, failed_rows })
    }
}

impl Counter {
    fn new((fault, measure): (String, Measure), frame: &Frame, planner: &Planner) -> Result<Self> {
        let positions = |is_used: &dyn Fn(&str) -> bool| {
            (0..frame.columns.len()).filter(|&at| is_used(&frame.columns[at].id)).collect()
        };
        let (columns, tally) = match measure {
            Measure::Rows(fails) => (
                positions(&|id| fails.column_refs().iter().any(|column| column.name == id)),
                Tally::Rows(compile(&planner.state, fails, frame.plan.schema()).map_err(failed)?, 0),
            ),
            Measure::Repeats(key) => (
                positions(&|id| key.iter().any(|column| column.id == id)),
                Tally::Repeats(Box::new(Repeats::new(planner.memory.pool_bytes() / 8))),
            ),
        };
        Ok(Self { fault, columns, tally, example: None })
    }

    fn add(&mut self, batch: &RecordBatch, shows_values: bool) -> Result<()> {
        let arrays: Vec<ArrayRef> = self.columns.iter().map(|&column| batch.column(column).clone()).collect();
        let first = match &mut self.tally {
            Tally::Rows(fails, count) => {
                let fails =
                    fails.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).map_err(failed)?;
                let fails = fails.as_boolean();
                *count += fails.true_count() as u64;
                fails.values().set_indices().find(|&row| fails.is_valid(row))
            }
            Tally::Repeats(repeats) => repeats.add(&arrays)?,
        };
        let has_value =
            |row: &usize| arrays.iter().any(|array| array.logical_nulls().is_none_or(|nulls| nulls.is_valid(*row)));
        if let Some(row) = first.filter(has_value).filter(|_| shows_values && self.example.is_none()) {
            let shown = |(&column, array): (&usize, &ArrayRef)| {
                let text = array_value_to_string(array, row).ok().filter(|_| array.is_valid(row));
                let text = text.map_or("null".to_owned(), |text| headwater_formats::quoted(text.as_bytes()));
                format!("{} = {text}", batch.schema_ref().field(column).name())
            };
            self.example = Some(self.columns.iter().zip(&arrays).take(8).map(shown).collect::<Vec<_>>().join(", "));
        }
        Ok(())
    }
}
