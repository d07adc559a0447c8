//! An entity's part of a run: its slots, and the batches of each.

use std::time::Instant;

use chrono::{DateTime, SubsecRound, Utc};
use headwater_connectors::folder;
use headwater_lake::{
    Home, Lake, Ledger,
    manifest::{Extent, LastRun},
};
use headwater_spec::{Entity, Error, ErrorKind, OutputFormat, Project, Result, Schedule, Times};

use crate::{
    EntityReport, Observer, Outcome, RunOptions,
    graph::guarded,
    load::{Delivered, Loader, Request, extract_name},
    selection::{self, NextBatch, Selector},
};

/// Does one entity's work, and reports how it ended.
pub(crate) fn timed(
    name: &str,
    observer: &dyn Observer,
    work: impl FnOnce(&mut EntityReport) -> Result<()>,
) -> EntityReport {
    let started = Instant::now();
    let mut report = EntityReport::new(name);
    if let Err(error) = guarded(|| work(&mut report)) {
        report.fail(error);
    }
    report.seconds = (started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
    observer.finished(name);
    report
}

pub(crate) fn run_entity(
    project: &Project,
    entity: &Entity,
    lake: &Lake,
    options: &RunOptions,
    observer: &dyn Observer,
    report: &mut EntityReport,
) -> Result<()> {
    let home = lake.home(&entity.name)?;
    let _lock = home.lock(|| observer.waiting(&entity.name))?;
    if options.dry_run {
        return load_slots(&Loader::new(project, entity, lake, home, observer)?.without_archive(), options, report);
    }
    let outcome = Loader::new(project, entity, lake, home.clone(), observer)
        .and_then(|loader| load_slots(&loader, options, report));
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

fn load_slots(loader: &Loader, options: &RunOptions, report: &mut EntityReport) -> Result<()> {
    let mut ledger = loader.home.recover()?;
    // Taken under the lock, so that a run which had to wait is not older than the one it waited for.
    let time = options.at.unwrap_or_else(Utc::now).trunc_subsecs(6);
    let slots = match options.backfill {
        Some((from, to)) => slots_between(loader, from, to.min(time)),
        None if options.due => due_slots(loader, &ledger, time),
        None => vec![time],
    };
    let why_none =
        if loader.entity.schedule.is_some() { "its schedule has no such slot" } else { "it has no schedule" };
    report.reason = slots.is_empty().then(|| why_none.to_owned());
    for slot in slots {
        report.slot = Some(slot);
        if ledger.finished_slots.contains(&slot) {
            if report.status == Outcome::NothingNew {
                report.status = Outcome::AlreadyLoaded;
            }
        } else if report.errors.is_empty() {
            load_slot(loader, slot, options, &mut ledger, report)?;
        }
    }
    Ok(())
}

fn reads_periods(entity: &Entity) -> bool {
    entity.config.has_window() || entity.config.has_dated_location()
}

/// An entity that reads one period at a time has them all, daily if it has no schedule. Any other would read the same
/// rows in each, so it has only the last.
fn slots_between(loader: &Loader, from: DateTime<Utc>, to: DateTime<Utc>) -> Vec<DateTime<Utc>> {
    let (entity, zone) = (loader.entity, loader.project.timezone);
    let Some(schedule) = entity.schedule.as_ref().or(reads_periods(entity).then_some(&Schedule::DAILY)) else {
        return Vec::new();
    };
    let first = schedule.latest(if reads_periods(entity) { from } else { to }, zone).filter(|slot| *slot >= from);
    let slots = std::iter::successors(first.or_else(|| schedule.next(from, zone)), |slot| schedule.next(*slot, zone));
    slots.take_while(|slot| *slot <= to).collect()
}

/// The schedule's latest slot. An entity that reads one period at a time first needs those that it has missed.
fn due_slots(loader: &Loader, ledger: &Ledger, time: DateTime<Utc>) -> Vec<DateTime<Utc>> {
    let (entity, zone) = (loader.entity, loader.project.timezone);
    let Some(schedule) = &entity.schedule else { return Vec::new() };
    let Some(latest) = schedule.latest(time, zone) else { return Vec::new() };
    let last_finished = ledger.finished_slots.range(..latest).next_back().copied().filter(|_| reads_periods(entity));
    let missed = std::iter::successors(last_finished, |slot| schedule.next(*slot, zone))
        .skip(1)
        .take_while(|slot| *slot < latest);
    missed.chain([latest]).collect()
}

fn load_slot(
    loader: &Loader,
    slot: DateTime<Utc>,
    options: &RunOptions,
    ledger: &mut Ledger,
    report: &mut EntityReport,
) -> Result<()> {
    loader.check_settings(ledger)?;
    let last = ledger.finished_slots.range(..slot).next_back().copied();
    let entity =
        loader.entity.at(&Times { scheduled: slot, executed: Utc::now(), last, zone: loader.project.timezone })?;
    let mut batches = if entity.kind.is_database() {
        vec![NextBatch::of(Vec::new())]
    } else {
        find_files(loader, &entity, ledger, report)?
    };
    if let Some(rows) = entity.config.stop_at_row() {
        batches.truncate(if entity.config.output_format == Some(OutputFormat::Binary) {
            rows
        } else {
            batches.iter().take_while(|batch| batch.archive_only).count() + 1
        });
        report.warn([Error::data(format!(
            "`stop_at_row` makes this a trial of {rows} rows: it deletes nothing, and moves no watermark"
        ))]);
    }
    let count = batches.len();
    for (position, batch) in batches.into_iter().enumerate() {
        report.warn(batch.warning.clone());
        let mut request = request(loader, &entity, batch, ledger, slot, options)?;
        request.finishes_slot &= position + 1 == count && report.errors.is_empty();
        match loader.load(&request, ledger, report) {
            // Later files go ahead of one that is rejected.
            Err(error) if error.kind == ErrorKind::Data => {
                report.fail(error.clone());
                loader.reject(&request, error, ledger)?;
            }
            other => other?,
        }
    }
    Ok(())
}

fn find_files(
    loader: &Loader,
    entity: &Entity,
    ledger: &mut Ledger,
    report: &mut EntityReport,
) -> Result<Vec<NextBatch>> {
    let listing = folder::list(entity, &loader.project.root)?;
    let mut selector = Selector { entity, ledger, restamped: false };
    let batches = selector.select(listing.files)?;
    if selector.restamped {
        loader.home.save_summary(ledger)?;
    }
    let archived = batches.iter().filter(|batch| batch.archive_only).count();
    let nothing = if archived > 0 {
        format!("files archived without loading: {archived}")
    } else {
        "every file has been loaded".to_owned()
    };
    report.reason = (archived == batches.len()).then(|| listing.why_empty.unwrap_or(nothing));
    Ok(batches)
}

fn request(
    loader: &Loader,
    entity: &Entity,
    batch: NextBatch,
    ledger: &Ledger,
    slot: DateTime<Utc>,
    options: &RunOptions,
) -> Result<Request> {
    let config = &loader.entity.config;
    let files: Vec<Delivered> =
        batch.files.into_iter().map(|(file, resume_at)| Delivered::from_source(file, resume_at)).collect();
    // What a watermark finds is current, whatever slot it is read in.
    let later_slots = ledger.slots.iter().filter(|(_, other)| **other > slot && config.watermark.is_none());
    let mut overtaken_by: Vec<u64> = later_slots.map(|(number, _)| *number).collect();
    if let [file] = &files[..]
        && loader.takes_files_one_by_one()
    {
        overtaken_by.extend(selection::went_ahead(&file.record, &loader.home, ledger)?);
    }
    let extent = match config.stop_at_row() {
        Some(rows) => Extent::Trial(rows),
        None if config.watermark.is_some() && options.full && entity.mirrors_source => Extent::Everything,
        None if config.is_partial() => Extent::Part,
        None => Extent::Delivery,
    };
    Ok(Request {
        extract_name: extract_name(entity, slot.with_timezone(&loader.project.timezone)),
        entity: entity.clone(),
        slot,
        loaded_at: Utc::now().trunc_subsecs(6),
        finishes_slot: !batch.archive_only && !matches!(extent, Extent::Trial(_)),
        overtaken_by,
        files,
        extent,
        ignores_watermark: options.full,
        archive_only: batch.archive_only,
        allow_deletes: options.allow_deletes,
        replay: None,
    })
}
