//! Runs a project.

use chrono::{DateTime, Utc};
use headwater_engine::{Catalog, Memory};
use headwater_lake::{Lake, Zone};
use headwater_spec::{Context, Error, Project, Result, graph::subset, names, pipeline::Pipeline};
use headwater_warehouse::BuildOptions;

use crate::{
    EntityReport, ModelReport, Observer, Outcome, RunReport,
    graph::{self, Ending},
    models::{count_relationships, run_model},
    order::{self, Item},
    pipeline::{PipelineOptions, PipelineReport, Run, Status},
    slots::{run_entity, timed},
};

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// The entities, models and pipelines to run. Empty means all.
    pub only: Vec<String>,
    /// The slot. Default: now.
    pub at: Option<DateTime<Utc>>,
    /// Runs only the entities with a schedule, each at its latest slot, and what reads the ones that loaded.
    pub due: bool,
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

/// Runs each entity, model and pipeline after what it reads. A failure is in its report, and skips only what depends on it.
pub fn run(project: &Project, options: &RunOptions, observer: &dyn Observer) -> Result<RunReport> {
    let (real, all) = (Lake::open(project)?, Item::all(project));
    if let Some(name) = options.only.iter().find(|name| !all.iter().any(|item| item.is_named(name))) {
        return Err(Error::definition(format!("the project has no entity, model or pipeline `{name}`"))
            .remedy(names::suggest(name, all.iter().map(|item| item.name()))));
    }
    let is_chosen: Vec<bool> =
        all.iter().map(|item| options.only.is_empty() || options.only.iter().any(|name| item.is_named(name))).collect();
    let items: Vec<Item> =
        all.iter().zip(&is_chosen).filter(|(_, is_chosen)| **is_chosen).map(|(item, _)| *item).collect();
    let scratch = options.dry_run.then(|| scratch_lake(&real, &items)).transpose()?;
    let rehearsal = scratch.as_ref().map(|folder| Project { lake: folder.path().to_owned(), ..project.clone() });
    let project = rehearsal.as_ref().unwrap_or(project);
    let lake = Lake::open(project)?;
    let catalog = Catalog { project, lake: &lake };
    let workers = options.workers.or(project.max_workers).unwrap_or(graph::default_workers());
    let pipeline_options = PipelineOptions {
        dry_run: options.dry_run,
        ignores_failed_checks: options.ignores_failed_checks,
        memory: options
            .memory
            .shared_by(workers.min(items.iter().filter(|item| !matches!(item, Item::Entity(_))).count())),
        project: Some(project),
        observer,
    };
    let run_pipeline = |pipeline: &Pipeline, why_not: Option<String>| match why_not {
        Some(reason) => PipelineReport::skipped(pipeline, options.dry_run, reason),
        None => pipeline.run_with(&pipeline_options),
    };
    let reports = graph::run(&subset(&order::tasks(catalog), &is_chosen), workers, |position, upstream| {
        let item = items[position];
        let why_not = match upstream.failed {
            Some(failed) => Some(format!("{} did not succeed", items[failed].name())),
            None if !matches!(item, Item::Pipeline(_)) => None,
            None if options.due && !upstream.has_changed => Some("nothing that it reads has changed".to_owned()),
            None => item.lacking(catalog).map(|name| format!("{name} does not exist yet")),
        };
        let (report, has_failed, has_changed) = match item {
            Item::Entity(entity) => {
                let report = timed(&entity.name, observer, |report| {
                    run_entity(project, entity, &real, lake.home(&entity.name)?, options, observer, report)
                });
                let status = report.status;
                (Report::Entity(report.into()), status == Outcome::Failed, status == Outcome::Loaded)
            }
            Item::Model(model) => {
                let build = BuildOptions { memory: pipeline_options.memory, ..BuildOptions::default() };
                let mut report = match why_not {
                    Some(reason) => ModelReport::skipped(model, reason),
                    None => run_model(project, model, &lake, &build, observer),
                };
                report.steps.retain(|_| options.dry_run);
                let status = report.run.status;
                (Report::Model(report.into()), status == Outcome::Failed, status == Outcome::Loaded)
            }
            Item::Pipeline(pipeline) => {
                let report = run_pipeline(pipeline, why_not);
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
    count_relationships(project, &lake, &mut report.models);
    Ok(report)
}

/// A dry run is a real run in a lake of links to the real one, so its counts cannot differ.
fn scratch_lake(lake: &Lake, items: &[Item]) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir().context("make a folder for the dry run")?;
    for item in items {
        match item {
            Item::Entity(entity) => lake.home(&entity.name)?.overlay(folder.path())?,
            Item::Model(model) => lake.home_in(Zone::Core, &model.name)?.overlay(folder.path())?,
            Item::Pipeline(_) => {}
        }
    }
    lake.at(folder.path().to_owned()).link_rest_of(lake).map(|()| folder)
}
