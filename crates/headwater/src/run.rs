//! Runs a project's entities.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use chrono::{DateTime, SubsecRound, Utc};
use headwater_connectors::folder;
use headwater_lake::{Home, Lake, Ledger, manifest::LastRun};
use headwater_spec::{Context, Entity, Error, ErrorKind, Project, Result};
use parking_lot::Mutex;

use crate::{
    EntityReport, Observer, Outcome, RunReport,
    load::{Delivered, Loader, Request},
    selection::{self, NextBatch, Selector},
};

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// The entities to run. Empty means all.
    pub only: Vec<String>,
    /// The slot. Default: now.
    pub at: Option<DateTime<Utc>>,
    pub dry_run: bool,
    pub allow_deletes: bool,
}

/// Loads what is new for each entity. One entity's failure is in its report and stops no other.
pub fn run(project: &Project, options: &RunOptions, observer: &dyn Observer) -> Result<RunReport> {
    let only: Vec<&str> =
        options.only.iter().map(|name| Ok(project.entity(name)?.name.as_str())).collect::<Result<_>>()?;
    let entities: Vec<&Entity> =
        project.entities.iter().filter(|entity| only.is_empty() || only.contains(&entity.name.as_str())).collect();
    let lake = Lake::open(project)?;
    let reports = Mutex::new(Vec::new());
    let next = AtomicUsize::new(0);
    let work = || loop {
        let position = next.fetch_add(1, Relaxed);
        let Some(entity) = entities.get(position) else { break };
        let report = timed(entity, observer, |report| run_entity(project, entity, &lake, options, observer, report));
        reports.lock().push((position, report));
    };
    let workers = project.max_workers.unwrap_or((headwater_rows::threads() - 1).min(4));
    std::thread::scope(|scope| {
        (1..workers.min(entities.len())).for_each(|_| drop(scope.spawn(work)));
        work();
    });
    let mut reports = reports.into_inner();
    reports.sort_by_key(|(position, _)| *position);
    Ok(RunReport {
        project: project.name.clone(),
        dry_run: options.dry_run,
        entities: reports.into_iter().map(|(_, report)| report).collect(),
    })
}

/// Does one entity's work, and reports how it ended.
pub(crate) fn timed(
    entity: &Entity,
    observer: &dyn Observer,
    work: impl FnOnce(&mut EntityReport) -> Result<()>,
) -> EntityReport {
    let started = Instant::now();
    let mut report = EntityReport::new(&entity.name);
    if let Err(error) = work(&mut report) {
        report.fail(error);
    }
    report.seconds = (started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
    observer.finished(&report);
    report
}

fn run_entity(
    project: &Project,
    entity: &Entity,
    lake: &Lake,
    options: &RunOptions,
    observer: &dyn Observer,
    report: &mut EntityReport,
) -> Result<()> {
    let home = lake.home(&entity.name)?;
    if options.dry_run {
        // A real run, in a scratch lake that links to the real one: the counts cannot differ.
        let scratch = tempfile::tempdir().context("make a folder for the dry run")?;
        let loader = Loader::new(project, entity, lake, home.overlay(scratch.path())?, observer)?;
        return load_new_files(&loader.without_archive(), options, report);
    }
    let _lock = home.lock(|| observer.waiting(&entity.name))?;
    let outcome = Loader::new(project, entity, lake, home.clone(), observer)
        .and_then(|loader| load_new_files(&loader, options, report));
    if let Err(error) = outcome {
        report.fail(error);
    }
    record_run(&home, report)
}

pub(crate) fn record_run(home: &Home, report: &EntityReport) -> Result<()> {
    let recorded = home.record_run(&LastRun { ended_at: Utc::now(), errors: report.errors.clone() });
    // A disk that has already failed the run need not be reported twice.
    if report.errors.is_empty() { recorded } else { Ok(()) }
}

fn load_new_files(loader: &Loader, options: &RunOptions, report: &mut EntityReport) -> Result<()> {
    let mut ledger = loader.home.recover()?;
    // Taken under the lock, so that a run which had to wait is not older than the one it waited for.
    let slot = options.at.unwrap_or_else(Utc::now).trunc_subsecs(6);
    report.slot = Some(slot);
    if ledger.finished_slots.contains(&slot) {
        report.status = Outcome::AlreadyLoaded;
        return Ok(());
    }
    loader.check_settings(&ledger)?;
    let listing = folder::list(loader.entity, &loader.project.root)?;
    let mut selector = Selector { entity: loader.entity, ledger: &mut ledger, restamped: false };
    let batches = selector.select(listing.files)?;
    if selector.restamped {
        loader.home.save_summary(&ledger)?;
    }
    let count = batches.len();
    if count == 0 {
        report.reason = Some(listing.why_empty.unwrap_or_else(|| "every file has been loaded".to_owned()));
    }
    for (position, batch) in batches.into_iter().enumerate() {
        let finishes_slot = position + 1 == count && report.errors.is_empty() && !batch.archive_only;
        report.warn(batch.warning.clone());
        let request = request(loader, batch, &ledger, slot, finishes_slot, options)?;
        match loader.load(&request, &mut ledger, report) {
            // Later files go ahead of one that is rejected.
            Err(error) if error.kind == ErrorKind::Data => {
                report.fail(error.clone());
                loader.reject(&request, error, &ledger)?;
            }
            other => other?,
        }
    }
    Ok(())
}

fn request(
    loader: &Loader,
    batch: NextBatch,
    ledger: &Ledger,
    slot: DateTime<Utc>,
    finishes_slot: bool,
    options: &RunOptions,
) -> Result<Request, Error> {
    let files: Vec<Delivered> =
        batch.files.into_iter().map(|(file, resume_at)| Delivered::from_source(file, resume_at)).collect();
    let mut overtaken_by: Vec<u64> =
        ledger.slots.iter().filter(|(_, other)| **other > slot).map(|(number, _)| *number).collect();
    if let [file] = &files[..]
        && loader.takes_files_one_by_one()
    {
        overtaken_by.extend(selection::went_ahead(&file.record, &loader.home, ledger)?);
    }
    Ok(Request {
        slot,
        loaded_at: Utc::now().trunc_subsecs(6),
        finishes_slot,
        overtaken_by,
        files,
        archive_only: batch.archive_only,
        allow_deletes: options.allow_deletes,
        from_bronze: None,
    })
}
