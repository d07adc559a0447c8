//! Runs a project.

use chrono::{DateTime, Utc};
use headwater_engine::{Catalog, Memory};
use headwater_lake::Lake;
use headwater_spec::{Error, Project, Result, graph::subset, names, pipeline::Pipeline};
use headwater_store::Scratch;
use headwater_warehouse::BuildOptions;

use crate::{
    EntityReport, ModelReport, Observer, Outcome, RunReport,
    graph::{self, Ending},
    models::{conclude_models, run_model},
    order::{self, Flow, Item},
    pipeline::{PipelineOptions, PipelineReport, Run, Status, inputs},
    quality::telemetry,
    slots::{run_entity, timed},
    webhook,
};

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// The entities, models and pipelines to run. Empty means all.
    pub only: Vec<String>,
    /// The slot. Default: now.
    pub at: Option<DateTime<Utc>>,
    /// Runs only the entities with a schedule, each at its latest slot, and what reads the ones that loaded.
    pub due: bool,
    /// Runs each slot from the first time to the last that has not been loaded.
    pub backfill: Option<crate::Period>,
    /// Ignores watermarks once: reads everything, and deletes what has gone.
    pub full: bool,
    pub dry_run: bool,
    pub allow_deletes: bool,
    /// Pipelines write even if a check fails.
    pub ignores_failed_checks: bool,
    pub memory: Memory,
    /// How many items run at once. Default: the project's `max_workers`.
    pub workers: Option<usize>,
}

enum Report {
    Entity(Box<EntityReport>),
    Model(Box<ModelReport>),
    Pipeline(Box<PipelineReport>),
}

/// For each item, whether `only` names it or is empty.
pub fn chosen(items: &[Item], only: &[String]) -> Result<Vec<bool>> {
    if let Some(name) = only.iter().find(|name| !items.iter().any(|item| item.is_named(name))) {
        return Err(Error::definition(format!("the project has no entity, model or pipeline `{name}`"))
            .remedy(names::suggest(name, items.iter().map(|item| item.name()))));
    }
    Ok(items.iter().map(|item| only.is_empty() || only.iter().any(|name| item.is_named(name))).collect())
}

/// How many of its items run at once.
pub fn workers(project: &Project) -> usize {
    project.max_workers.unwrap_or(graph::default_workers())
}

/// Runs each entity, model and pipeline after what it reads. A failure is in its report, and skips only what depends on it.
pub fn run(project: &Project, options: &RunOptions, observer: &dyn Observer) -> Result<RunReport> {
    let (real, all) = (Lake::open(project)?, Item::all(project));
    let is_chosen = chosen(&all, &options.only)?;
    let items: Vec<Item> =
        all.iter().zip(&is_chosen).filter(|(_, is_chosen)| **is_chosen).map(|(item, _)| *item).collect();
    // A dry run is a real run whose changes go elsewhere, so its counts cannot differ.
    let scratch = options.dry_run.then(|| Scratch::over(real.root())).transpose()?;
    let rehearsal = scratch.as_ref().map(|folder| Project { lake: folder.path().to_owned(), ..project.clone() });
    let project = rehearsal.as_ref().unwrap_or(project);
    let workers = options.workers.unwrap_or(workers(project));
    let lake = Lake::open(project)?.within(options.memory.shared_by(workers.min(items.len())).pool_bytes());
    let catalog = Catalog { project, lake: &lake };
    let pipeline_options = PipelineOptions {
        dry_run: options.dry_run,
        ignores_failed_checks: options.ignores_failed_checks,
        memory: options
            .memory
            .shared_by(workers.min(items.iter().filter(|item| !matches!(item, Item::Entity(_))).count())),
        project: Some(project),
        slot: None,
        observer,
    };
    let tasks = order::tasks(catalog);
    let chosen: Vec<usize> = (0..all.len()).filter(|&position| is_chosen[position]).collect();
    let run_pipeline = |pipeline: &Pipeline, position: usize, has_changed: bool| {
        let loads = inputs::loads_behind(chosen[position], &all, &tasks, &lake)?;
        if options.due && !has_changed && loads == inputs::seen_by(pipeline, &lake)? {
            let reason = "nothing that it reads has changed".to_owned();
            return Ok(PipelineReport::skipped(pipeline, options.dry_run, reason));
        }
        // Entities have schedules of their own, so under them a pipeline's slot is that of the last load behind it.
        let slot = if options.due || options.backfill.is_some() { loads.values().max().copied() } else { options.at };
        let slot = slot.map(|time| time.to_rfc3339());
        let mut report = pipeline.run_with(&PipelineOptions { slot: slot.as_deref(), ..pipeline_options });
        if report.status != Status::Failed {
            report.warnings.extend(inputs::note_seen(pipeline, &lake, &loads).err());
        }
        Ok(report)
    };
    let failing = webhook::failing(project, &lake, &items)?;
    let reports = graph::run(&subset(&tasks, &is_chosen), workers, |position, upstream| {
        let item = items[position];
        let why_not = match upstream.failed {
            Some(failed) => Some(format!("{} did not succeed", items[failed].name())),
            None if !matches!(item, Item::Pipeline(_)) => None,
            None => item.lacking(catalog).map(|name| format!("{name} does not exist yet")),
        };
        let (report, has_failed, has_changed) = match item {
            Item::Entity(entity) => {
                let report = timed(&entity.name, observer, |report| {
                    run_entity(project, entity, (&lake, &real), options, observer, report)
                });
                let status = report.status;
                (Report::Entity(report.into()), status == Outcome::Failed, status == Outcome::Loaded)
            }
            Item::Model(model) => {
                let build = BuildOptions { memory: pipeline_options.memory, rebuilds: false, purges: options.dry_run };
                let mut report = match why_not {
                    Some(reason) => ModelReport::skipped(model, reason),
                    None => run_model(project, model, &lake, &build, observer),
                };
                report.steps.retain(|_| options.dry_run);
                let status = report.run.status;
                (Report::Model(report.into()), status == Outcome::Failed, status == Outcome::Loaded)
            }
            Item::Pipeline(pipeline) => {
                let report = match why_not {
                    Some(reason) => PipelineReport::skipped(pipeline, options.dry_run, reason),
                    None => run_pipeline(pipeline, position, upstream.has_changed)
                        .unwrap_or_else(|error| PipelineReport::failed(pipeline, options.dry_run, error)),
                };
                let status = report.status;
                (Report::Pipeline(report.into()), status == Status::Failed, status == Status::Success)
            }
        };
        let ending = if has_changed { Ending::Changed } else { Ending::Unchanged };
        (report, if has_failed || upstream.failed.is_some() { Ending::Failed } else { ending })
    });
    let mut report = RunReport::new(project, options.dry_run);
    for each in reports {
        match each {
            Report::Entity(entity) => report.entities.push(*entity),
            Report::Model(model) => report.models.push(*model),
            Report::Pipeline(pipeline) => report.pipelines.push(*pipeline),
        }
    }
    conclude_models(project, &lake, "run", &mut report.models);
    if !options.dry_run {
        report.warnings = telemetry::send(project, &report);
        report.warnings.extend(webhook::notify(project, &report, &failing).err());
    }
    Ok(report)
}
