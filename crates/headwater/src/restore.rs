//! Returns a table to an earlier version, as a new commit.

use std::collections::BTreeMap;

use arrow::datatypes::FieldRef;
use headwater_engine::Catalog;
use headwater_lake::{
    Attempt, Home, Lake, Ledger, Table, Zone,
    manifest::{Batch, Counts, TableChange, Upkeep},
    writer::{Gone, KeySet, Staged, Target},
};
use headwater_rows::{parquet::RowSet, preprocess::TableShape};
use headwater_spec::{Error, Project, Result, SilverType, names::reference};

use crate::{EntityReport, Memory, Observer, Outcome, RunReport, slots::timed, status::owner};

/// `name` is a table of silver, whose entity's other tables follow it, or of gold.
pub fn restore(
    project: &Project,
    name: &str,
    version: u64,
    memory: Memory,
    observer: &dyn Observer,
) -> Result<RunReport> {
    let lake = Lake::open(project)?.within(memory.pool_bytes());
    let catalog = Catalog { project, lake: &lake };
    let is_gold = !name.contains('.') && owner(project, name).is_err() && catalog.find(Zone::Gold, name).is_ok();
    let (zone, table) = if is_gold { (Zone::Gold, name) } else { catalog.split(name)? };
    if !matches!(zone, Zone::Silver | Zone::Gold)
        || (zone == Zone::Silver && owner(project, table).is_err() && project.model(table).is_some())
    {
        return Err(Error::definition(format!("{name} follows from its sources, so it cannot be restored by itself"))
            .remedy("restore the entity in silver, or use `rebuild --to`"));
    }
    let table = catalog.find(zone, table)?;
    let home = if zone == Zone::Gold { lake.home_in(zone, &table)? } else { lake.home(&owner(project, &table)?.name)? };
    let report = timed(&home.name(), observer, |report| {
        let _lock = home.lock(|| observer.waiting(&home.entity))?;
        if zone == Zone::Gold {
            lake.table(zone, &table)?.restore_files(version)?;
            (report.status, report.version) = (Outcome::Restored, lake.table(zone, &table)?.version());
            return Ok(());
        }
        let mut ledger = home.recover()?;
        lake.table(zone, &table)?.as_of(version)?;
        let mut batch = ledger.batches;
        while batch > 1 && silver_versions(&home.batch(batch)?).all(|(own, made)| own != table || made > version) {
            batch -= 1;
        }
        if ledger.identity.as_ref().is_some_and(|(silver_type, _)| silver_type.is_whole()) {
            report.warn([Error::data("the next run loads the source's snapshot again, whatever it then holds")
                .remedy("correct the source first")]);
        }
        let template = Batch::blank(ledger.batches + 1, "");
        return_to(&home, &mut ledger, batch, Some((&table, version)), template, report)?;
        crate::publish::publish(project, owner(project, &table)?, &home)?;
        crate::quality::record::entity(project, owner(project, &table)?, &home, "restore", report)
    });
    Ok(RunReport { entities: vec![report], ..RunReport::new(project, false) })
}

fn silver_versions(batch: &Batch) -> impl Iterator<Item = (String, u64)> {
    batch
        .changes()
        .iter()
        .filter(|change| change.zone == Zone::Silver)
        .map(|change| (change.table.clone(), change.version))
}

/// Commits `template` as a batch that gives each silver table the rows that it had after `batch`, or at the version that
/// is `chosen` for it.
pub(crate) fn return_to(
    home: &Home,
    ledger: &mut Ledger,
    batch: u64,
    chosen: Option<(&str, u64)>,
    template: Batch,
    report: &mut EntityReport,
) -> Result<()> {
    let names: Vec<String> = ledger.table_names(Zone::Silver).map(str::to_owned).collect();
    let mut versions: BTreeMap<String, u64> =
        chosen.map(|(table, version)| (table.to_owned(), version)).into_iter().collect();
    for number in (1..=batch).rev() {
        if versions.len() < names.len() {
            silver_versions(&home.batch(number)?)
                .for_each(|(table, version)| _ = versions.entry(table).or_insert(version));
        }
    }
    let attempt = home.begin(template.number)?;
    let (mut counts, mut commits) = (BTreeMap::new(), Vec::new());
    for name in names {
        let (own, commit) = restore_table(&attempt, ledger, &name, versions.get(&name).copied())?;
        commits.extend(commit);
        counts.insert(name, own);
    }
    let (tables, changes): (_, Vec<TableChange>) = commits.into_iter().unzip();
    let version = changes.iter().find(|change| change.table == home.entity).map(|change| change.version);
    let upkeep = Some(Upkeep { restores: Some(batch), counts: counts.clone(), changes });
    let batch = Batch { attempt: attempt.id.clone(), upkeep, left_out: false, ..template };
    attempt.commit(&batch, tables, ledger)?;
    (report.status, report.version) = (Outcome::Restored, version);
    (report.rows, report.children) = (counts.remove(&home.entity).unwrap_or_default(), counts);
    Ok(())
}

/// A table that had no version yet is emptied.
fn restore_table(
    attempt: &Attempt,
    ledger: &Ledger,
    name: &str,
    version: Option<u64>,
) -> Result<(Counts, Option<(Table, TableChange)>)> {
    let table = attempt.home.table(Zone::Silver, name, ledger)?;
    let old = version.map_or(Ok(RowSet::default()), |version| table.as_of(version)?.row_set())?;
    // A column that has never held a value stays out of the files, so that it can still take any type.
    let (mut fields, current): (Vec<FieldRef>, _) = (table.fields(), table.row_set()?);
    fields.retain(|field| old.files.iter().chain(&current.files).any(|file| file.has(field)));
    // Without keys, a changed row is a delete and an insert.
    let is_keyed = |(silver_type, _): &&(SilverType, _)| {
        matches!(silver_type, SilverType::Snapshot | SilverType::Upsert) && name == attempt.home.entity
    };
    let position = |key: &String| fields.iter().position(|field| reference(field.name()) == reference(key));
    let keys: Option<Vec<usize>> =
        ledger.identity.as_ref().filter(is_keyed).and_then(|(_, keys)| keys.iter().map(position).collect());
    let mut staged = Staged::new(attempt, TableShape::keyed(fields.clone(), &keys.unwrap_or_default()));
    old.groups.iter().try_for_each(|group| staged.write(old.read_group(group, &fields, None)?))?;
    staged.merge_into(Target::as_it_is(attempt, Zone::Silver, table, ledger), &Gone::Except(KeySet::default()))
}
