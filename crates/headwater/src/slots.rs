//! An entity's part of a run: its slots.

use chrono::{DateTime, SubsecRound, Utc};
use headwater_lake::{Lake, Ledger};
use headwater_spec::{Entity, Project, Result, Schedule, Times};

use crate::{
    EntityReport, Observer, Outcome, RunOptions, graph::guarded, intake::Intake, load::Loader, quality::record,
};

/// Does one entity's work, and reports how it ended.
pub(crate) fn timed(
    name: &str,
    observer: &dyn Observer,
    work: impl FnOnce(&mut EntityReport) -> Result<()>,
) -> EntityReport {
    let mut report = EntityReport::new(name);
    if let Err(error) = guarded(|| work(&mut report)) {
        report.fail(error);
    }
    report.seconds = report.seconds_so_far();
    observer.finished(name);
    report
}

pub(crate) fn run_entity(
    project: &Project,
    entity: &Entity,
    (lake, real_lake): (&Lake, &Lake),
    options: &RunOptions,
    observer: &dyn Observer,
    report: &mut EntityReport,
) -> Result<()> {
    let home = lake.home(&entity.name)?;
    let _lock = home.lock(|| observer.waiting(&entity.name))?;
    let loader = Loader::new(project, entity, lake, home.clone(), observer);
    let loader = loader.map(|loader| loader.within(options.memory));
    let loader = loader.map(|loader| if options.dry_run { loader.without_archive() } else { loader });
    if let Err(error) = loader.and_then(|loader| load_slots(&loader, options, real_lake, report)) {
        report.fail(project.variables.scrub(error));
    }
    if let Some(Err(error)) = (!options.dry_run).then(|| crate::publish::publish(project, entity, &home)) {
        report.fail(project.variables.scrub(error));
    }
    let has_run =
        report.status != Outcome::AlreadyLoaded && (report.slot.is_some() || report.status == Outcome::Failed);
    if has_run && !options.dry_run { record::entity(project, entity, &home, "run", report) } else { Ok(()) }
}

fn load_slots(loader: &Loader, options: &RunOptions, real_lake: &Lake, report: &mut EntityReport) -> Result<()> {
    let tokens = &crate::intake::tokens_folder(real_lake);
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
            loader.check_settings(&ledger)?;
            let last = ledger.finished_slots.range(..slot).next_back().copied();
            let entity = &loader.entity.at(&Times {
                scheduled: slot,
                executed: Utc::now(),
                last,
                zone: loader.project.timezone,
            })?;
            Intake { loader, entity, slot, options, real_lake, tokens, ledger: &mut ledger, report }.run()?;
        }
    }
    Ok(())
}

/// An entity that reads one period at a time has them all, daily if it has no schedule. Any other would read the same
/// rows in each, so it has only the last.
fn slots_between(loader: &Loader, from: DateTime<Utc>, to: DateTime<Utc>) -> Vec<DateTime<Utc>> {
    let (entity, zone) = (loader.entity, loader.project.timezone);
    let Some(schedule) = entity.schedule.as_ref().or(entity.reads_periods().then_some(&Schedule::DAILY)) else {
        return Vec::new();
    };
    let first = schedule.latest(if entity.reads_periods() { from } else { to }, zone).filter(|slot| *slot >= from);
    let slots = std::iter::successors(first.or_else(|| schedule.next(from, zone)), |slot| schedule.next(*slot, zone));
    slots.take_while(|slot| *slot <= to).collect()
}

/// The schedule's latest slot. An entity that reads one period at a time first needs those that it has missed.
fn due_slots(loader: &Loader, ledger: &Ledger, time: DateTime<Utc>) -> Vec<DateTime<Utc>> {
    let (entity, zone) = (loader.entity, loader.project.timezone);
    let Some(schedule) = &entity.schedule else { return Vec::new() };
    let Some(latest) = schedule.latest(time, zone) else { return Vec::new() };
    let period = ledger.finished_slots.range(latest..).take_while(|slot| schedule.latest(**slot, zone) == Some(latest));
    // A run by hand since then has read what this slot would.
    if let Some(covering) = period.last().filter(|_| !entity.reads_periods()) {
        return vec![*covering];
    }
    let last_finished = ledger.finished_slots.range(..latest).next_back().copied().filter(|_| entity.reads_periods());
    let missed = std::iter::successors(last_finished, |slot| schedule.next(*slot, zone))
        .skip(1)
        .take_while(|slot| *slot < latest);
    missed.chain([latest]).collect()
}
