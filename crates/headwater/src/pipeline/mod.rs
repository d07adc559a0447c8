//! Pipelines: sources, transforms, checks and a sink.
//!
//! ```
//! use headwater::pipeline::{Input, Pipeline, Rule, Run, Sink};
//!
//! let folder = tempfile::tempdir()?;
//! let path = |name: &str| folder.path().join(name).display().to_string();
//! std::fs::write(path("sales.csv"), "region,amount\nnorth,5\nsouth,7\nnorth,1\n")?;
//!
//! let report = Pipeline::new("totals", Input::file(path("sales.csv")))
//!     .filter("amount > 1")
//!     .aggregate(&["region"], &[("total", "sum(amount)")])
//!     .sort(&["total desc"])
//!     .check(Rule::unique(&["region"]))
//!     .sink(Sink::file(path("totals.csv")))
//!     .run()
//!     .into_result()?;
//!
//! assert_eq!(report.rows_written, 2);
//! assert_eq!(std::fs::read_to_string(path("totals.csv"))?, "region,total\nsouth,7\nnorth,5\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod engines;
pub(crate) mod inputs;
mod remote;
mod report;
pub(crate) mod resource;
mod sink;
mod source;
mod trace;

use std::time::Instant;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use headwater_engine::{
    Catalog, CheckResult, Checks, Memory, Planner, Transport, check_pipeline, is_out_of_memory, judge,
};
use headwater_lake::Lake;
pub use headwater_spec::{Check, Contract, ContractColumn, Rule, Severity, Tolerance, pipeline::*};
use headwater_spec::{Error, ErrorKind, Project, Result};

pub use self::engines::available as available_engines;
pub use self::report::{CheckResults, Metadata, PipelineReport, Status, StepReport, Timing};
pub(crate) use self::trace::origins;
use self::{sink::Writer, source::Sources};
use crate::{Observer, graph::guarded, quality::record};

/// Each attempt has learnt more about the sources' types than the last.
const MAX_ATTEMPTS: usize = 100;

#[derive(Clone, Copy)]
pub struct PipelineOptions<'a> {
    /// Does everything but write.
    pub dry_run: bool,
    /// Writes even if a check fails.
    pub ignores_failed_checks: bool,
    pub memory: Memory,
    /// The project whose lake holds the tables that the pipeline names.
    pub project: Option<&'a Project>,
    /// Names the run. A Delta table is appended to only once under each name.
    pub slot: Option<&'a str>,
    pub observer: &'a dyn Observer,
}

impl Default for PipelineOptions<'_> {
    fn default() -> Self {
        Self {
            dry_run: false,
            ignores_failed_checks: false,
            memory: Memory::default(),
            project: None,
            slot: None,
            observer: &(),
        }
    }
}

/// Runs a [`Pipeline`].
pub trait Run {
    /// A failure is in the report, and leaves the sink as it was.
    fn run_with(&self, options: &PipelineOptions) -> PipelineReport;

    fn run(&self) -> PipelineReport {
        self.run_with(&PipelineOptions::default())
    }

    /// The checked rows, in memory and not in the sink.
    fn collect(&self, options: &PipelineOptions) -> Result<Vec<RecordBatch>>;
}

impl Run for Pipeline {
    fn run_with(&self, options: &PipelineOptions) -> PipelineReport {
        let mut report = Runner::run(self, options, None);
        if let Some(project) = options.project.filter(|_| !options.dry_run && report.status != Status::Skipped) {
            let recorded =
                Lake::open(project).and_then(|lake| record::pipeline(Catalog { project, lake: &lake }, self, &report));
            report.warnings.extend(recorded.err());
        }
        report
    }

    fn collect(&self, options: &PipelineOptions) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        consume(self, options, &mut batches).into_result().map(|_| batches)
    }
}

/// Takes a pipeline's rows in place of its sink.
pub(crate) trait Consumer {
    /// It is called again if the rows have to be made again.
    fn start(&mut self, schema: &SchemaRef);

    fn add(&mut self, batch: &RecordBatch) -> Result<()>;
}

impl Consumer for Vec<RecordBatch> {
    fn start(&mut self, _: &SchemaRef) {
        self.clear();
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.push(batch.clone());
        Ok(())
    }
}

pub(crate) fn consume(pipeline: &Pipeline, options: &PipelineOptions, consumer: &mut dyn Consumer) -> PipelineReport {
    Runner::run(pipeline, &PipelineOptions { dry_run: true, ..*options }, Some(consumer))
}

struct Runner<'a> {
    pipeline: &'a Pipeline,
    options: &'a PipelineOptions<'a>,
    report: PipelineReport,
    consumer: Option<&'a mut dyn Consumer>,
}

impl<'a> Runner<'a> {
    fn run(
        pipeline: &'a Pipeline,
        options: &'a PipelineOptions,
        consumer: Option<&'a mut dyn Consumer>,
    ) -> PipelineReport {
        let mut runner = Self { pipeline, options, report: PipelineReport::start(pipeline, options.dry_run), consumer };
        let outcome = guarded(|| runner.run_until_types_hold());
        options.observer.finished(&pipeline.name);
        runner.report.end(outcome, &pipeline.origin)
    }

    /// The plan is made on the types of the sources' first rows. If later rows prove them wrong, nothing has been
    /// written, and it is made again.
    fn run_until_types_hold(&mut self) -> Result<()> {
        let Self { pipeline, options, .. } = *self;
        check_pipeline(pipeline).into_iter().next().map_or(Ok(()), Err)?;
        if pipeline.sink.is_none() && !options.dry_run {
            let problem = Error::definition("the pipeline has no `sink`").remedy("add one, or try it with --dry-run");
            return Err(pipeline.origin.locate(&[], problem));
        }
        let lake = options.project.map(Lake::open).transpose()?;
        let catalog = options.project.zip(lake.as_ref()).map(|(project, lake)| Catalog { project, lake });
        let engine =
            engines::start(pipeline, options.memory).map_err(|error| pipeline.origin.locate(&["engine"], error))?;
        if let Some(name) = self.report.metadata.requested_engine.take_if(|_| engine.is_some()) {
            self.report.metadata.engine = name;
        }
        let mut sources = Sources::default();
        for (name, input) in pipeline.inputs() {
            let (step, path) = match name {
                "" => ("read_source".to_owned(), vec!["source"]),
                _ => (format!("read_source_{name}"), vec!["sources", name]),
            };
            self.step(step, input.kind(), &path, |_| sources.open(input, pipeline))?;
        }
        let (reads, mut memory) = (self.report.step_results.len(), options.memory);
        for _ in 0..MAX_ATTEMPTS {
            self.report.restart(reads);
            match self.attempt(&sources, catalog, memory, engine.as_deref()) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) if is_out_of_memory(&error) && !memory.is_frugal => {
                    memory = memory.frugal();
                    sources.restart();
                }
                Err(error) if error.kind == ErrorKind::System || self.report.check_results.is_some() => {
                    return Err(error);
                }
                Err(error) => sources
                    .learn(error.kind == ErrorKind::Definition, &mut self.report.warnings)?
                    .then_some(())
                    .ok_or(error)?,
            }
        }
        Err(Error::data(format!("the columns' types were still changing after {MAX_ATTEMPTS} attempts"))
            .remedy("set their `types` under `options`"))
    }

    fn step<T>(
        &mut self,
        name: String,
        kind: &str,
        path: &[&str],
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        let done = work(self).map_err(|error| self.pipeline.origin.locate(path, error));
        let error = done.as_ref().err().map(|error| self.pipeline.origin.scrub(error.clone()).summary());
        self.report.step_results.push(StepReport::new(name, kind, started, error));
        done
    }

    /// False if the sources' types have changed.
    fn attempt(
        &mut self,
        sources: &Sources,
        catalog: Option<Catalog>,
        memory: Memory,
        engine: Option<&dyn Transport>,
    ) -> Result<bool> {
        let Self { pipeline, options, .. } = *self;
        let mut planner = Planner::new(catalog, memory)?;
        planner.engine = engine;
        let mut frame =
            planner.start(pipeline, sources.opened()).map_err(|error| pipeline.origin.locate(&["source"], error))?;
        for (position, transform) in pipeline.transforms.iter().enumerate() {
            let (name, path) =
                (format!("transform_{position}_{}", transform.op()), ["transforms", &position.to_string()]);
            frame = self.step(name, transform.op(), &path, |_| planner.apply(frame, transform))?;
            self.report
                .warnings
                .extend(planner.warnings.drain(..).map(|warning| pipeline.origin.locate(&path, warning)));
        }
        let started = Instant::now();
        let origins = planner.origins(&frame);
        let mut rows = planner.run(frame).map_err(|error| pipeline.origin.locate(&["transforms"], error))?;
        // The checks run here, on the very rows that are written.
        planner.engine = None;
        let schema = trace::describe(pipeline, catalog, origins, rows.schema(), &mut self.report)?;
        let mut checks =
            Checks::new(&pipeline.checks, &schema, &mut planner, trace::circumstances(pipeline, catalog, memory)?)?;
        let mut writer = Writer::open(pipeline, options, &schema, &mut planner)
            .map_err(|error| pipeline.origin.locate(&["sink"], error))?;
        if writer.is_done {
            (self.report.status, self.report.reason) = (Status::Skipped, Some("this slot's rows are there".to_owned()));
            return Ok(true);
        }
        self.consumer.iter_mut().for_each(|consumer| consumer.start(&schema));
        rows.try_for_each(|batch| {
            let batch = batch?;
            checks.add(&batch)?;
            self.report.rows_processed += batch.num_rows() as u64;
            options.observer.rows(&pipeline.name, self.report.rows_processed);
            self.consumer.iter_mut().try_for_each(|consumer| consumer.add(&batch))?;
            writer.write(batch)
        })?;
        drop(rows);
        let Some(notices) = sources.confirm()? else { return Ok(false) };
        self.report.warnings.extend(notices.into_iter().chain(planner.warnings));
        if !pipeline.checks.is_empty() {
            self.step("quality_checks".to_owned(), "checks", &[], |runner| runner.judge(checks.finish()?))?;
        }
        let Some(sink) = pipeline.sink.as_ref().filter(|_| !options.dry_run) else {
            return writer.commit().map(|()| true);
        };
        self.step("write_sink".to_owned(), sink.kind(), &["sink"], |_| writer.commit())?;
        self.report.written(started);
        Ok(true)
    }

    fn judge(&mut self, results: Vec<CheckResult>) -> Result<()> {
        let (warnings, verdict) = judge(&results, self.options.ignores_failed_checks);
        self.report.warnings.extend(warnings);
        self.report.check_results = Some(CheckResults::new(results));
        verdict
    }
}
