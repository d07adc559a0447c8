//! Reads every live file, and checks that the archive, replayed, gives what bronze and silver hold.

use headwater_lake::{Home, Ledger, Table, Zone};
use headwater_rows::{hash, parallel_map};
use headwater_spec::{Context, Error, Project, Result};

use super::{Maintained, tables_of};
use crate::{
    EntityReport, Observer, RebuildOptions,
    load::{Delivered, Origin, Replay},
    rebuild::Replayer,
};

/// The number of rows, and a hash of them that does not depend on their order.
fn digest(table: &Table) -> Result<(u64, u128)> {
    let (rows, fields) = (table.row_set()?, table.fields());
    let sums = parallel_map(&rows.groups, |group| {
        let batch = rows.read_group(group, &fields, None)?;
        let named = fields.iter().map(|field| field.name().as_str()).zip(batch.columns());
        Ok(hash::contents(named, batch.num_rows())
            .into_iter()
            .fold(0u128, |sum, row| sum.wrapping_add(hash::combine(row, 0))))
    })?;
    if table.rows().is_some_and(|logged| logged != rows.rows() as u64) {
        return Err(
            Error::data("its files do not hold the number of rows that its log says").in_file(table.folder().display())
        );
    }
    Ok((rows.rows() as u64, sums.into_iter().fold(0, u128::wrapping_add)))
}

pub fn verify(
    project: &Project,
    home: &Home,
    ledger: &Ledger,
    observer: &dyn Observer,
    report: &mut Maintained,
) -> Result<()> {
    let remedy = format!("`headwater rebuild {}` makes the tables anew", home.name());
    if ledger.batches == 0 && home.zone != Zone::Gold {
        home.table(home.zone, &home.entity, ledger)?;
    }
    let scratch = tempfile::tempdir().context("make a temporary folder")?;
    let mut replayed = home.clone();
    replayed.lake = home.lake.at(scratch.path().to_owned());
    let has_replay = home.zone == Zone::Silver
        && replay(project, home, &replayed, ledger, observer, report).map_err(|error| report.errors.push(error))
            == Ok(true);
    for (zone, name) in tables_of(home, ledger)? {
        let mut check = || {
            let table =
                if zone == Zone::Gold { home.lake.table(zone, &name)? } else { home.table(zone, &name, ledger)? };
            if !table.is_plain() {
                return Ok(None);
            }
            let (rows, hash) =
                digest(&table).map_err(|error| if zone == Zone::Gold { error } else { error.remedy(&remedy) })?;
            let versions = Vec::from_iter(table.horizon()?..table.version().map_or(0, |latest| latest + 1));
            let is_foreign = parallel_map(&versions, |&version| Ok(table.commit_at(version)?.batch.is_none()))
                .map_err(|error| if zone == Zone::Gold { error } else { error.remedy(&remedy) })?;
            if home.zone == Zone::Core && is_foreign.contains(&true) {
                report.warnings.push(
                    Error::data(format!("another writer has committed to {}.{name}", zone.name())).remedy(&remedy),
                );
            }
            let is_compared = has_replay && matches!(zone, Zone::Bronze | Zone::Silver);
            let problem = match is_compared.then(|| digest(&replayed.lake.table(zone, &name)?)).transpose()? {
                Some((expected, _)) if expected != rows => {
                    format!("it has {rows} rows, but the archive gives {expected}")
                }
                // Bronze's own columns depend on the settings that each batch was loaded under.
                Some((_, expected)) if expected != hash && zone == Zone::Silver => {
                    "its values are not those that the archive gives".to_owned()
                }
                _ => return Ok(Some(rows)),
            };
            Err(Error::data(problem)
                .in_file(format!("{}.{name}", zone.name()))
                .remedy(format!("another writer or a change of settings may be the cause; {remedy}")))
        };
        match check() {
            Ok(rows) => report.verified.extend(rows.map(|rows| (format!("{}.{name}", zone.name()), rows))),
            Err(error) => report.errors.push(error),
        }
    }
    Ok(())
}

/// False if the entity cannot be replayed.
fn replay(
    project: &Project,
    home: &Home,
    into: &Home,
    ledger: &Ledger,
    observer: &dyn Observer,
    report: &mut Maintained,
) -> Result<bool> {
    let Ok(entity) = project.entity(&home.entity) else {
        report.warnings.push(Error::data("the project no longer has it, so its archive was not replayed"));
        return Ok(false);
    };
    let replayer = Replayer::new(project, entity, home, into.clone(), ledger, observer)?;
    let rejections = home.rejections()?;
    let unread = replayer.batches.iter().filter(|batch| batch.load.is_none()).flat_map(|batch| batch.all_files());
    for record in
        unread.chain(rejections.iter().flat_map(|rejection| &rejection.files)).filter(|file| file.archived.is_some())
    {
        let file = Delivered { record: record.clone(), origin: Origin::Archive };
        file.finish(file.open(&replayer.loader, None, None)?.0, None)?;
    }
    if ledger.memory.tables.len() > 1
        && replayer.batches.iter().any(|batch| batch.load.is_some() && !Replay::is_archived(batch))
    {
        report.warnings.push(Error::data("it has child tables and no archive, so its zones cannot be reconciled"));
        return Ok(false);
    }
    replayer.without_left_out().run(&RebuildOptions::default(), &mut EntityReport::default()).map(|()| true)
}
