//! Upkeep of the lake: compaction, checkpoints and retention; and on request, verifying and erasing.

mod forget;
mod verify;

use std::collections::{BTreeMap, HashSet};

use chrono::Utc;
pub use forget::forget;
use headwater_lake::{
    Home, Lake, Ledger, Zone,
    manifest::{Batch, Upkeep},
    writer::Target,
};
use headwater_spec::{Error, Project, Result, Retention, names};
use headwater_store::Scratch;
use serde::Serialize;

use crate::{Memory, Observer, graph::guarded, load::Replay};

#[derive(Clone, Debug, Default)]
pub struct MaintainOptions {
    /// The entities, models and gold tables to work on. Empty means all.
    pub only: Vec<String>,
    /// In place of the project's.
    pub retention: Option<Retention>,
    /// Changes nothing, and instead reads everything and reconciles the zones.
    pub verify: bool,
    pub dry_run: bool,
    pub memory: Memory,
}

/// What was done for one entity, model or gold table.
#[derive(Debug, Default, Serialize)]
pub struct Maintained {
    pub name: String,
    /// Small files, and the files that they became.
    pub files_joined: usize,
    pub files_written: usize,
    pub files_removed: usize,
    pub bytes_removed: u64,
    /// By `zone.table`, the rows that were read and found right.
    pub verified: BTreeMap<String, u64>,
    pub warnings: Vec<Error>,
    pub errors: Vec<Error>,
}

pub fn maintain(project: &Project, options: &MaintainOptions, observer: &dyn Observer) -> Result<Vec<Maintained>> {
    let real = Lake::open(project)?.within(options.memory.pool_bytes());
    let scratch = options.dry_run.then(|| Scratch::over(real.root())).transpose()?;
    let lake = scratch.as_ref().map_or(real.clone(), |scratch| real.at(scratch.path().to_owned()));
    let mut homes = Vec::new();
    for zone in [Zone::Silver, Zone::Core, Zone::Gold] {
        homes.extend(lake.all_homes(zone)?);
    }
    if options.verify {
        for entity in &project.entities {
            let home = lake.home(&entity.name)?;
            if lake.has_table(Zone::Silver, &home.entity)? && homes.iter().all(|known| known.name() != home.name()) {
                homes.push(home);
            }
        }
        if homes.is_empty() {
            return Err(Error::data("the lake holds nothing to verify").in_file(real.root().display()));
        }
    }
    let is_named =
        |home: &Home, name: &String| [&home.entity, &home.name()].iter().any(|own| own.eq_ignore_ascii_case(name));
    if let Some(name) = options.only.iter().find(|name| !homes.iter().any(|home| is_named(home, name))) {
        let remedy = names::suggest(name, homes.iter().map(|home| home.entity.as_str()));
        return Err(Error::definition(format!("the lake has nothing named `{name}`")).remedy(remedy));
    }
    homes.retain(|home| options.only.is_empty() || options.only.iter().any(|name| is_named(home, name)));
    let work = |home: &Home| {
        let mut report = Maintained { name: home.name(), ..Maintained::default() };
        let outcome = guarded(|| {
            let _lock = home.lock(|| observer.waiting(&home.entity))?;
            let mut ledger = home.recover()?;
            if options.verify {
                return verify::verify(project, home, &ledger, observer, &mut report);
            }
            compact(home, &mut ledger, &mut report)?;
            // What is published must move on to the new files before the old ones go, and then forget those.
            let entity = project.entity(&home.entity).ok().filter(|_| home.zone == Zone::Silver && !options.dry_run);
            let publish = || entity.map_or(Ok(()), |entity| crate::publish::publish(project, entity, home));
            publish()?;
            expire(home, &ledger, options.retention.or(project.retention), &mut report)?;
            publish()
        });
        observer.finished(&home.entity);
        report.errors.extend(outcome.err());
        report
    };
    let cutoff =
        options.retention.or(project.retention).and_then(|Retention(time)| Utc::now().checked_sub_signed(time));
    cutoff
        .filter(|_| !options.verify && options.only.is_empty())
        .map_or(Ok(()), |time| headwater_quality::Journal::of(&lake).expire(time))?;
    Ok(homes.iter().map(work).collect())
}

fn tables_of(home: &Home, ledger: &Ledger) -> Result<Vec<(Zone, String)>> {
    if home.zone == Zone::Gold {
        return Ok(Vec::from_iter(
            home.lake.has_table(Zone::Gold, &home.entity)?.then(|| (Zone::Gold, home.entity.clone())),
        ));
    }
    Ok(Zone::WITH_TABLES
        .into_iter()
        .flat_map(|zone| ledger.table_names(zone).map(move |name| (zone, name.to_owned())))
        .collect())
}

fn compact(home: &Home, ledger: &mut Ledger, report: &mut Maintained) -> Result<()> {
    let (attempt, mut commits) = (home.begin(ledger.batches + 1)?, Vec::new());
    for (zone, name) in tables_of(home, ledger)? {
        let table = if zone == Zone::Gold { home.lake.table(zone, &name)? } else { home.table(zone, &name, ledger)? };
        if table.is_plain() {
            commits.extend(Target::as_it_is(&attempt, zone, table, ledger).compact(true)?);
        }
    }
    for (_, change) in &commits {
        let (added, removed) = change.file_counts();
        (report.files_written, report.files_joined) = (report.files_written + added, report.files_joined + removed);
    }
    match commits.pop_if(|_| home.zone == Zone::Gold) {
        Some((table, change)) => attempt.commit_alone(table, &change),
        None if commits.is_empty() => Ok(()),
        None => {
            let (tables, changes) = commits.into_iter().unzip();
            let upkeep = Some(Upkeep { restores: None, counts: BTreeMap::new(), changes });
            let batch = Batch { upkeep, ..Batch::blank(ledger.batches + 1, &attempt.id) };
            attempt.commit(&batch, tables, ledger)
        }
    }
}

/// Without a retention, only files that no version has ever had are removed.
fn expire(home: &Home, ledger: &Ledger, retention: Option<Retention>, report: &mut Maintained) -> Result<()> {
    let (pinned, read_up_to) = (pinned_files(home, ledger)?, versions_read(&home.lake)?);
    for (zone, name) in tables_of(home, ledger)? {
        let table = home.lake.table(zone, &name)?;
        table.checkpoint()?;
        let cutoff = retention.and_then(|Retention(time)| Utc::now().checked_sub_signed(time));
        let first = cutoff.map(|time| table.version_at(time)).transpose()?.flatten().unwrap_or(0);
        let unread =
            read_up_to.iter().filter(|(id, _)| Some(id.as_str()) == table.id()).map(|(_, version)| version + 1);
        let first = unread.fold(first, u64::min);
        let files = table.expired_files(first, &pinned)?;
        table.expire(first, &files)?;
        report.files_removed += files.len();
        report.bytes_removed += files.iter().map(|file| file.size).sum::<u64>();
    }
    Ok(())
}

/// The files that a rebuild or a late batch reads by name, whether or not their table still has them.
fn pinned_files(home: &Home, ledger: &Ledger) -> Result<HashSet<String>> {
    let mut pinned = HashSet::new();
    for number in 1..=ledger.batches {
        let batch = home.batch(number)?;
        let is_needed = |zone| match (zone, &batch.load) {
            (Zone::Bronze, Some(load)) => !Replay::is_archived(&batch) || !load.keys.is_empty(),
            _ => zone == Zone::Quarantine,
        };
        pinned.extend(
            batch.changes().iter().filter(|change| is_needed(change.zone)).flat_map(|change| change.delivered.clone()),
        );
    }
    Ok(pinned)
}

/// The id of each silver table that a model reads, and the last version that it has read.
fn versions_read(lake: &Lake) -> Result<Vec<(String, u64)>> {
    let ledgers: Vec<Ledger> = lake.all_homes(Zone::Core)?.iter().map(Home::ledger).collect::<Result<_>>()?;
    Ok(ledgers
        .into_iter()
        .flat_map(|ledger| ledger.basis.feeds.into_values())
        .map(|feed| (feed.table, feed.version))
        .collect())
}
