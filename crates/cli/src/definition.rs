//! `validate` and `run`, for each kind of file.

use std::{path::Path, process::ExitCode};

use headwater::{
    Error, FileKind, Invocation, Project, RunOptions, RunReport,
    pipeline::{Pipeline, PipelineOptions, PipelineReport, Run},
    workflow::LoadedWorkflow,
};
use serde_json::json;

use crate::{
    Failure,
    arguments::{Arguments, Command, RunArguments},
    display::{self, printable},
    exit_code,
    progress::Progress,
};

pub enum Definition {
    Project(Box<Project>),
    /// These two come with the project whose lake they use, if any.
    Pipeline(Box<Pipeline>, Option<Project>),
    Workflow(Box<LoadedWorkflow>, Option<Project>),
}

impl Definition {
    /// Without a `kind`, the file's keys tell.
    pub fn open(
        file: Option<&Path>,
        kind: Option<FileKind>,
        invocation: &Invocation,
        only: &[String],
    ) -> Result<Self, Failure> {
        let told = || file.filter(|file| !file.is_dir()).map_or(Ok(FileKind::Project), FileKind::of);
        Ok(match (kind.map_or_else(told, Ok)?, file) {
            (FileKind::Project, _) => Self::Project(headwater::open(file, invocation)?.into()),
            (_, None) => return Err(Error::definition("name the workflow file").into()),
            (FileKind::Pipeline, Some(file)) => {
                let pipeline = headwater::open_pipeline(file, invocation)?;
                let project = headwater::project_of(file, [&pipeline].into_iter(), invocation)?;
                Self::Pipeline(pipeline.into(), project)
            }
            (FileKind::Workflow, Some(file)) => {
                let (workflow, surroundings) = headwater::open_workflow(file, invocation)?;
                let loaded = LoadedWorkflow::new(workflow, &surroundings, only)?;
                let project =
                    headwater::project_of(file, loaded.steps.iter().map(|(_, pipeline)| pipeline), invocation)?;
                Self::Workflow(loaded.into(), project)
            }
        })
    }

    pub fn describe(&self, is_verbose: bool, arguments: &Arguments) {
        let (kind, name, counts, details) = match self {
            Self::Project(project) => {
                let counts = vec![
                    ("entities", project.entities.len()),
                    ("models", project.models.len()),
                    ("pipelines", project.pipelines.len()),
                ];
                ("project", &project.name, counts, project.pipelines.iter().map(display::outline).collect())
            }
            Self::Pipeline(pipeline, _) => {
                let counts = vec![
                    ("sources", pipeline.inputs().len()),
                    ("transforms", pipeline.transforms.len()),
                    ("checks", pipeline.checks.len()),
                ];
                ("pipeline", &pipeline.name, counts, display::outline(pipeline))
            }
            Self::Workflow(loaded, _) => {
                let counts = vec![("stages", loaded.workflow.stages.len()), ("pipelines", loaded.steps.len())];
                ("workflow", &loaded.workflow.name, counts, display::stages(&loaded.workflow))
            }
        };
        let mut json = json!({"ok": true, kind: name, "errors": []});
        counts.iter().for_each(|(what, count)| json[what] = json!(count));
        let shown = counts.iter().enumerate().filter(|(position, (_, count))| *position == 0 || *count > 0);
        let shown: Vec<String> = shown.map(|(_, (what, count))| display::count(*count as u64, what)).collect();
        let text = format!("{name} is valid: {}\n{}", shown.join(", "), if is_verbose { &details } else { "" });
        arguments.show(json, printable(&text));
    }

    pub fn run(&self, run: &RunArguments, only: Vec<String>, arguments: &Arguments) -> Result<ExitCode, Failure> {
        let (progress, workers) = (Progress::new(), run.workers.map(usize::from));
        let options = |project| PipelineOptions {
            dry_run: run.dry_run,
            ignores_failed_checks: run.no_fail_on_checks,
            memory: arguments.memory_limit,
            project: Option::as_ref(project),
            slot: None,
            observer: &progress,
        };
        let for_projects = [
            ("--at", run.at.is_some()),
            ("--due", run.due),
            ("backfill", matches!(arguments.command, Command::Backfill { .. })),
            ("--full", run.full),
            ("--allow-deletes", run.allow_deletes),
        ];
        let mut unused =
            for_projects.into_iter().chain([("--only", !only.is_empty() && matches!(self, Self::Pipeline(..)))]);
        if let Some((flag, _)) = unused.find(|(_, is_given)| *is_given && !matches!(self, Self::Project(_))) {
            return Err(Error::definition(format!("{flag} does not apply to this kind of file")).into());
        }
        let (json, text, reports) = match self {
            Self::Project(project) => {
                let options = RunOptions {
                    only,
                    at: run.at.as_ref().map(|text| headwater::parse_time(text, project.timezone)).transpose()?,
                    due: run.due,
                    backfill: backfill(arguments, project)?,
                    full: run.full,
                    dry_run: run.dry_run,
                    allow_deletes: run.allow_deletes,
                    ignores_failed_checks: run.no_fail_on_checks,
                    memory: arguments.memory_limit,
                    workers,
                };
                return Ok(conclude(&headwater::run(project, &options, &progress)?, run.verbose, arguments));
            }
            Self::Pipeline(pipeline, project) => {
                let report = pipeline.run_with(&options(project));
                (json!(report), display::pipeline(&report, run.verbose), vec![report])
            }
            Self::Workflow(workflow, project) => {
                let report = workflow.run(&options(project), workers);
                let (json, text) = (json!(report), display::workflow(&report, run.verbose));
                (json, text, report.stage_results.into_iter().flat_map(|stage| stage.pipeline_results).collect())
            }
        };
        Ok(finish(reports.iter().map(messages).collect(), json, text + display::dry_run_note(run.dry_run), arguments))
    }
}

/// None unless the command is `backfill`.
fn backfill(arguments: &Arguments, project: &Project) -> Result<Option<headwater::Period>, Error> {
    let Command::Backfill { from, to, run } = &arguments.command else { return Ok(None) };
    if run.at.is_some() || run.due {
        return Err(Error::definition("--at and --due do not apply to a backfill"));
    }
    headwater::parse_period(from, to.as_deref(), project.timezone).map(Some)
}

/// Whose they are, the warnings, and the errors.
pub type Messages<'a> = (&'a str, &'a [Error], &'a [Error]);

fn messages(report: &PipelineReport) -> Messages<'_> {
    (&report.pipeline_name, &report.warnings, &report.errors)
}

pub fn finish(messages: Vec<Messages>, mut json: serde_json::Value, text: String, arguments: &Arguments) -> ExitCode {
    for (name, warnings, errors) in &messages {
        let levelled = warnings.iter().map(|each| ("warning", each)).chain(errors.iter().map(|each| ("error", each)));
        levelled.for_each(|(level, message)| eprintln!("{level}: {}", printable(&format!("{name}: {message}"))));
    }
    let errors = || messages.iter().flat_map(|(.., errors)| *errors);
    json["ok"] = errors().next().is_none().into();
    arguments.show(json, text);
    exit_code(errors())
}

pub fn conclude(report: &RunReport, is_verbose: bool, arguments: &Arguments) -> ExitCode {
    let entities = report
        .entities
        .iter()
        .chain(report.models.iter().map(|model| &model.run))
        .map(|entity| (entity.name.as_str(), &entity.warnings[..], &entity.errors[..]));
    finish(
        entities
            .chain(report.pipelines.iter().map(messages))
            .chain([(report.project.as_str(), &report.warnings[..], &[][..])])
            .collect(),
        json!(report),
        display::run(report, is_verbose),
        arguments,
    )
}
