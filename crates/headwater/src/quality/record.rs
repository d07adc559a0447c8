//! Enters runs in the journal.

use headwater_engine::Catalog;
use headwater_lake::{Home, manifest::Counts};
use headwater_quality::{
    Item, Journal, RunRecord,
    batches::{BatchRecord, remember},
    signals::{self, SIGNAL},
};
use headwater_spec::{Entity, Model, Project, Result, pipeline::Pipeline};
use serde_json::json;

use crate::{
    EntityReport, ModelReport, Outcome, RunReport,
    pipeline::{PipelineReport, Status},
};

fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

pub fn of_report(item: Item, command: &str, report: &EntityReport) -> RunRecord {
    RunRecord {
        subject: item.subject(),
        table: item.table(),
        command: command.to_owned(),
        status: word(report.status),
        slot: report.slot,
        started_at: report.started_at,
        seconds: report.seconds_so_far(),
        rows: report.rows,
        version: report.version,
        score: None,
        checks: report.checks.clone(),
        reason: report.reason.clone(),
        warnings: report.warnings.clone(),
        errors: report.errors.clone(),
    }
}

pub fn of_pipeline(pipeline: &Pipeline, report: &PipelineReport) -> RunRecord {
    let results = report.check_results.iter().flat_map(|checks| &checks.results);
    RunRecord {
        subject: Item::Pipeline(pipeline).subject(),
        table: Item::Pipeline(pipeline).table(),
        command: "run".to_owned(),
        status: word(report.status),
        started_at: report.timing.start_time,
        seconds: report.timing.duration_ms / 1000.0,
        rows: Counts { read: report.rows_processed, inserted: report.rows_written, ..Counts::default() },
        checks: results.chain(&report.signals).cloned().collect(),
        reason: report.reason.clone(),
        warnings: report.warnings.clone(),
        errors: report.errors.clone(),
        ..RunRecord::default()
    }
}

/// Those of the items that ran.
pub fn all(project: &Project, report: &RunReport) -> Vec<RunRecord> {
    let has_run = |status| !matches!(status, Outcome::Skipped | Outcome::AlreadyLoaded);
    let of_item = |item: Item| match item {
        Item::Entity(entity) => {
            let own = report.entities.iter().find(|own| {
                own.name == entity.name && has_run(own.status) && (own.slot.is_some() || own.status == Outcome::Failed)
            });
            Some(of_report(item, "run", own?))
        }
        Item::Model(model) => {
            let own = report.models.iter().find(|own| own.run.name == model.name && has_run(own.run.status));
            Some(of_report(item, "run", &own?.run))
        }
        Item::Pipeline(pipeline) => {
            let own =
                report.pipelines.iter().find(|own| own.pipeline_name == pipeline.name && own.status != Status::Skipped);
            Some(of_pipeline(pipeline, own?))
        }
    };
    Item::all(project).into_iter().filter_map(of_item).collect()
}

/// The entity's lock must be held.
pub fn entity(project: &Project, entity: &Entity, home: &Home, command: &str, report: &mut EntityReport) -> Result<()> {
    let (catalog, item) = (Catalog { project, lake: &home.lake }, Item::Entity(entity));
    let mut overdue = None;
    let recorded = Journal::record(catalog, item, of_report(item, command, report), |standing| {
        let ledger = home.ledger()?;
        let batch = BatchRecord::latest(home, &ledger)?;
        standing.checks = report.published_checks.clone().unwrap_or(std::mem::take(&mut standing.checks));
        (standing.signals, standing.columns) = (batch.signals, batch.columns);
        (standing.changes, standing.volumes) = (batch.history.changes, batch.history.volumes);
        (standing.loaded_at, standing.rows) =
            (ledger.last_loaded_at, ledger.last_loaded_at.map(|_| ledger.rows.current));
        standing.loaded_slot = ledger.slots.values().max().copied();
        standing.last_slot = standing.last_slot.max(report.slot).max(standing.loaded_slot);
        overdue = report.slot.and_then(|slot| signals::overdue(entity, standing, slot, project.timezone));
        Ok(())
    });
    report.warn(overdue.filter(|_| report.errors.is_empty()).map(|signal| headwater_spec::Error::data(signal.message)));
    // A disk that has already failed the run need not be reported twice.
    if report.errors.is_empty() { recorded.map(drop) } else { Ok(()) }
}

pub fn model(catalog: Catalog, model: &Model, home: &Home, command: &str, report: &ModelReport) -> Result<()> {
    let (item, run, unresolved) = (Item::Model(model), &report.run, signals::unresolved(&report.unresolved));
    let mut record = of_report(item, command, run);
    record.checks.extend(unresolved.iter().cloned());
    let recorded = Journal::record(catalog, item, record, |standing| {
        let ledger = home.ledger()?;
        (standing.loaded_at, standing.rows) =
            (ledger.last_loaded_at, ledger.last_loaded_at.map(|_| ledger.rows.current));
        if run.status != Outcome::Failed {
            standing.signals = unresolved;
        }
        if run.status == Outcome::Loaded {
            standing.checks = run.checks.clone();
            remember(&mut standing.volumes, ledger.rows.current);
        }
        Ok(())
    });
    if run.errors.is_empty() { recorded.map(drop) } else { Ok(()) }
}

pub fn pipeline(catalog: Catalog, pipeline: &Pipeline, report: &PipelineReport) -> Result<()> {
    let record = of_pipeline(pipeline, report);
    let (signals, checks) = record.checks.iter().cloned().partition(|result| result.kind == SIGNAL);
    let recorded = Journal::record(catalog, Item::Pipeline(pipeline), record, |standing| {
        if report.status == Status::Success {
            (standing.checks, standing.signals) = (checks, signals);
            (standing.loaded_at, standing.rows) = (Some(report.timing.end_time), Some(report.rows_written));
            standing.origins =
                report.columns.iter().map(|(column, origins)| (column.name.clone(), origins.clone())).collect();
            standing.columns =
                [(String::new(), report.columns.iter().map(|(column, _)| column.clone()).collect())].into();
            remember(&mut standing.volumes, report.rows_written);
        }
        Ok(())
    });
    if report.errors.is_empty() { recorded.map(drop) } else { Ok(()) }
}
