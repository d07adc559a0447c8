//! Erases the rows of one key from the archive, and then makes everything else anew from what is left.

use std::path::PathBuf;

use headwater_lake::{Home, Lake, Zone, archive, manifest::Batch};
use headwater_rows::parallel_map;
use headwater_spec::{Context, Entity, Error, Project, Result};
use headwater_store as store;

use crate::{
    EntityReport, Memory, Observer, Outcome, RebuildOptions, RunReport,
    intake::uploads::Uploads,
    load::{Delivered, Eraser, Erasure, Origin, Replay},
    quality::record,
    rebuild::{Replayer, rebuild_dependents},
    slots::timed,
};

/// `key` is `column=value` for each of some columns, or just the values of the entity's keys.
pub fn forget(
    project: &Project,
    entity: &str,
    key: &[String],
    memory: Memory,
    observer: &dyn Observer,
) -> Result<RunReport> {
    let (entity, lake) = (project.entity(entity)?, Lake::open(project)?.within(memory.pool_bytes()));
    let options = RebuildOptions { purge: true, memory, ..RebuildOptions::default() };
    let own = timed(&entity.name, observer, |report| {
        let home = lake.home(&entity.name)?;
        let _lock = home.lock(|| observer.waiting(&entity.name))?;
        erase(project, entity, &home, (key, &options), observer, report)
    });
    let mut report = RunReport { entities: vec![own], ..RunReport::new(project, false) };
    // An earlier attempt may have been stopped before it came to these.
    rebuild_dependents(project, entity, &lake, &options, observer, &mut report)?;
    Ok(report)
}

fn erase(
    project: &Project,
    entity: &Entity,
    home: &Home,
    (key, options): (&[String], &RebuildOptions),
    observer: &dyn Observer,
    report: &mut EntityReport,
) -> Result<()> {
    let ledger = home.recover()?;
    Uploads::new(project, home).refuse_waiting(|_| true)?;
    let mut replayer = Replayer::new(project, entity, home, home.draft(), &ledger, observer)?.without_left_out();
    let scratch = tempfile::tempdir().context("make a temporary folder")?;
    let bronze = home.table(Zone::Bronze, &home.entity, &ledger)?;
    let eraser = Eraser::new(&replayer.loader, &ledger, &bronze, key)?;
    let rows = count(&eraser, &bronze)?;
    let mut obsolete = Vec::new();
    for mut rejection in home.rejections()? {
        for record in rejection.files.iter_mut().filter(|record| record.archived.is_some()) {
            if eraser.may_hold(&Delivered { record: record.clone(), origin: Origin::Archive }) {
                record
                    .archived
                    .take()
                    .iter()
                    .flat_map(|copy| archive::paths(&home.lake, copy))
                    .try_for_each(|path| store::remove(&path))?;
            }
        }
        home.record_rejection(&rejection)?;
    }
    for batch in &mut replayer.batches {
        erase_from(batch, home, &eraser, &mut obsolete, report)?;
        for path in home.delivered_files(batch, Zone::Bronze).into_iter().filter(|_| !Replay::is_archived(batch)) {
            let kept = scratch.path().join(format!("{}.parquet", replayer.stand_ins.len()));
            replayer.stand_ins.insert(path.clone(), eraser.copy_bronze(&path, kept)?);
        }
    }
    for (age, mark) in replayer.batches.iter_mut().rev().filter_map(|batch| batch.watermark.as_mut()).enumerate() {
        let state = replayer.loader.unsealed(mark.clone())?.state;
        let in_state =
            state.is_some_and(|state| state.split(['"', ':', ',', '}', ' ']).any(|part| eraser.is_value(part)));
        let is_value = mark.value.as_ref().is_some_and(|value| eraser.is_value(value));
        if age > 0 {
            mark.value.take_if(|_| is_value);
            mark.state.take_if(|_| in_state);
        } else if is_value || in_state {
            report.warn([Error::data("the watermark is the key's value, and the next read needs it")
                .remedy("forget the key once more after a later load")]);
        }
    }
    if rows == 0 && obsolete.is_empty() {
        report.warn([Error::data("no row has that key, so nothing was erased")
            .remedy("give the value as bronze has it, after any substitution")]);
    }
    let mut replay = EntityReport::default();
    let checked = replayer.run(options, &mut replay).and_then(|()| {
        match count(&eraser, &home.draft().lake.table(Zone::Bronze, &home.entity)?)? {
            0 => Ok(()),
            left => Err(Error::data(format!(
                "{left} rows of the key could not be found in the archive; the tables are as they were"
            ))
            .remedy("run `headwater rebuild` first, so that the tables follow today's settings")),
        }
    });
    checked.or_else(|error| home.discard_leftovers(&ledger).and(Err(error)))?;
    home.adopt_draft(true, &obsolete)?;
    replayer.batches.iter().try_for_each(|batch| archive::update_manifest(home, batch))?;
    report.warn(replay.warnings);
    (report.status, report.rows.deleted) = (Outcome::Erased, rows);
    crate::publish::publish(project, entity, home)?;
    record::entity(project, entity, home, "forget", report)
}

fn count(eraser: &Eraser, table: &headwater_lake::Table) -> Result<u64> {
    let rows = table.row_set()?;
    let counts = parallel_map(&rows.groups, |group| {
        Ok(eraser.matches(&rows.read_group(group, &eraser.fields, None)?)?.true_count())
    })?;
    Ok(counts.into_iter().sum::<usize>() as u64)
}

/// Gives a batch copies without the key. Where a format allows no such copy, bronze stands in for the archive from now on.
fn erase_from(
    batch: &mut Batch,
    home: &Home,
    eraser: &Eraser,
    obsolete: &mut Vec<PathBuf>,
    report: &mut EntityReport,
) -> Result<()> {
    if batch.load.is_none() && !batch.left_out {
        let unknown = batch.files.iter().filter(|file| file.archived.is_some());
        report.warn(
            unknown.map(|file| {
                Error::data("it is archived but was not loaded, so it was not searched").in_file(&file.path)
            }),
        );
        return Ok(());
    }
    if !Replay::is_archived(batch) {
        return Ok(());
    }
    let (replay, files) = Replay::new(home, batch, true)?;
    let erasures: Vec<Erasure> = files.iter().map(|file| eraser.erase(file, &replay, report)).collect::<Result<_>>()?;
    let stubborn = erasures.iter().zip(&files).find(|(erasure, _)| matches!(erasure, Erasure::Impossible));
    if let Some((_, file)) = stubborn {
        if batch.load.as_ref().is_none_or(|load| load.steps.memory.tables.len() > 1) {
            return Err(Error::data("rows cannot be taken out of this file, and bronze cannot stand in for it")
                .in_file(&file.record.path)
                .remedy(
                    "give up the entity's history with `rebuild --restart --purge`, and remove its folder in raw",
                ));
        }
        report.warn([Error::data(
            "rows cannot be taken out of such a file, so its archived copy is gone and bronze stands in for it",
        )
        .in_file(&file.record.path)]);
    }
    let records = match &mut batch.extract {
        Some(extract) => &mut extract.files,
        None => &mut batch.files,
    };
    for (record, erasure) in records.iter_mut().zip(&erasures) {
        let new = if let Erasure::Copied(copy) = erasure { Some(copy.clone()) } else { None };
        let gone = match new {
            _ if stubborn.is_some() => vec![record.archived.take(), new],
            Some(copy) => vec![record.archived.replace(copy)],
            None => Vec::new(),
        };
        obsolete.extend(gone.iter().flatten().flat_map(|copy| archive::paths(&home.lake, copy)));
    }
    batch.extract.take_if(|_| stubborn.is_some());
    Ok(())
}
