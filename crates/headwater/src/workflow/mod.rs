//! Workflows: pipeline files in stages.

mod generate;

use chrono::Utc;
pub use headwater_spec::workflow::{Stage, StageEntry, Step, Workflow};
use headwater_spec::{Error, Problems, Surroundings, graph::Task, names, pipeline::Pipeline};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::generate::{GenerateOptions, Scheduler, generate};
use crate::{
    graph::{self, Ending},
    pipeline::{PipelineOptions, PipelineReport, Run, Status, Timing, resource::Resource},
};

/// A workflow with its pipelines, all read and checked before any runs.
pub struct LoadedWorkflow {
    pub workflow: Workflow,
    pub steps: Vec<(Step, Pipeline)>,
}

#[derive(Debug, Serialize)]
pub struct WorkflowReport {
    pub workflow_name: String,
    pub status: Status,
    #[serde(flatten)]
    pub timing: Timing,
    pub total_pipelines: usize,
    pub pipelines_succeeded: usize,
    pub pipelines_failed: usize,
    pub pipelines_skipped: usize,
    pub stage_results: Vec<StageReport>,
    pub error: Option<String>,
    pub metadata: Value,
}

#[derive(Debug, Serialize)]
pub struct StageReport {
    pub stage_name: String,
    pub status: Status,
    pub duration_ms: f64,
    pub pipelines_succeeded: usize,
    pub pipelines_failed: usize,
    pub pipeline_results: Vec<PipelineReport>,
    pub error: Option<String>,
}

/// How many succeeded and failed, what that comes to, and which failed.
fn tally<'a>(reports: impl Iterator<Item = &'a PipelineReport> + Clone) -> (usize, usize, Status, Option<String>) {
    let named = |status| {
        reports
            .clone()
            .filter(|report| report.status == status)
            .map(|report| report.pipeline_name.as_str())
            .collect::<Vec<_>>()
    };
    let (succeeded, failed) = (named(Status::Success), named(Status::Failed));
    let status = match (succeeded.is_empty(), failed.is_empty()) {
        (false, true) => Status::Success,
        (false, false) => Status::Partial,
        (true, false) => Status::Failed,
        (true, true) => Status::Skipped,
    };
    (succeeded.len(), failed.len(), status, (!failed.is_empty()).then(|| format!("failed: {}", failed.join(", "))))
}

impl LoadedWorkflow {
    /// `only` names the stages, pipelines or `stage/pipeline`s to run. Empty means all.
    pub fn new(workflow: Workflow, surroundings: &Surroundings, only: &[String]) -> Result<Self, Problems> {
        let steps = workflow.steps();
        let is_named = |step: &Step, name: &String| {
            [&step.id, &workflow.stages[step.stage].name, workflow.entry(step).name()].contains(&name.as_str())
        };
        let unknown = only.iter().filter(|name| !steps.iter().any(|step| is_named(step, name))).map(|name| {
            Error::definition(format!("the workflow has no stage or pipeline `{name}`"))
                .remedy(names::suggest(name, steps.iter().map(|step| step.id.as_str())))
        });
        let mut problems: Problems = unknown.collect();
        let is_chosen: Vec<bool> =
            steps.iter().map(|step| only.is_empty() || only.iter().any(|name| is_named(step, name))).collect();
        let tasks =
            headwater_spec::graph::subset(&steps.iter().map(|step| step.task.clone()).collect::<Vec<_>>(), &is_chosen);
        let chosen = steps.into_iter().zip(is_chosen).filter(|(_, is_chosen)| *is_chosen).zip(tasks);
        let load = |((step, _), task): ((Step, bool), Task)| {
            let pipeline = surroundings.load_step(&workflow, &step).map_err(|more| problems.extend(more)).ok()?;
            Some((Step { task, ..step }, pipeline))
        };
        let steps = chosen.filter_map(load).collect();
        problems.dedup();
        if problems.is_empty() { Ok(Self { workflow, steps }) } else { Err(problems) }
    }

    /// `workers` is how many pipelines of a parallel stage run at once.
    pub fn run(&self, options: &PipelineOptions, workers: Option<usize>) -> WorkflowReport {
        let (started, workers) = (Utc::now(), workers.unwrap_or(graph::default_workers().max(2)));
        let mut tasks: Vec<Task> = self.steps.iter().map(|(step, _)| step.task.clone()).collect();
        // Those that write to one place take turns, even in a parallel stage.
        let written: Vec<Option<Resource>> =
            self.steps.iter().map(|(_, pipeline)| Resource::written_by(pipeline)).collect();
        for (position, own) in written.iter().enumerate() {
            let is_same =
                |other: &usize| own.as_ref().zip(written[*other].as_ref()).is_some_and(|(own, other)| own.sees(other));
            tasks[position].after.extend((0..position).rfind(is_same));
        }
        let mut reports = graph::run(&tasks, workers, |position, upstream| {
            let (step, pipeline) = &self.steps[position];
            let stage = &self.workflow.stages[step.stage];
            let blocked = upstream.failed.map(|failed| format!("{} did not succeed", self.steps[failed].0.id));
            let mut report = match blocked.or_else(|| self.lacks_input(position).filter(|_| options.dry_run)) {
                Some(reason) => PipelineReport::skipped(pipeline, options.dry_run, reason),
                None => {
                    let at_once = if stage.parallel { workers.min(stage.pipelines.len()) } else { 1 };
                    pipeline.run_with(&PipelineOptions { memory: options.memory.shared_by(at_once), ..*options })
                }
            };
            report.pipeline_name = self.workflow.entry(step).name.clone().unwrap_or(report.pipeline_name);
            let has_failed = upstream.failed.is_some() || report.status == Status::Failed;
            (report, if has_failed { Ending::Failed } else { Ending::Changed })
        });
        let (pipelines_succeeded, pipelines_failed, status, error) = tally(reports.iter());
        let stage_report = |steps: &[(Step, Pipeline)]| {
            let pipeline_results: Vec<PipelineReport> = reports.drain(..steps.len()).collect();
            let (pipelines_succeeded, pipelines_failed, status, error) = tally(pipeline_results.iter());
            let times =
                || pipeline_results.iter().flat_map(|report| [report.timing.start_time, report.timing.end_time]);
            let duration_ms =
                Timing::between(times().min().unwrap_or(started), times().max().unwrap_or(started)).duration_ms;
            let stage_name = self.workflow.stages[steps[0].0.stage].name.clone();
            StageReport {
                stage_name,
                status,
                duration_ms,
                pipelines_succeeded,
                pipelines_failed,
                pipeline_results,
                error,
            }
        };
        WorkflowReport {
            workflow_name: self.workflow.name.clone(),
            status,
            timing: Timing::between(started, Utc::now()),
            total_pipelines: self.steps.len(),
            pipelines_succeeded,
            pipelines_failed,
            pipelines_skipped: self.steps.len() - pipelines_succeeded - pipelines_failed,
            stage_results: self.steps.chunk_by(|a, b| a.0.stage == b.0.stage).map(stage_report).collect(),
            error,
            metadata: json!({"dry_run": options.dry_run}),
        }
    }

    /// Why a dry run cannot try a step: it reads a file that an earlier one has yet to write.
    fn lacks_input(&self, position: usize) -> Option<String> {
        let reads = Resource::read_by(&self.steps[position].1, None);
        let written = self.steps[..position].iter().filter_map(|(_, earlier)| Resource::written_by(earlier));
        let missing = written
            .filter(|written| reads.iter().any(|read| read.sees(written)))
            .find_map(|written| written.missing(None));
        missing.map(|name| format!("{name} has not been written yet"))
    }
}
