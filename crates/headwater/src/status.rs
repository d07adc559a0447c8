//! What the lake says about its entities. Nothing here takes a lock or writes.

use chrono::{DateTime, Utc};
use headwater_lake::{Lake, Zone, manifest::Counts};
use headwater_spec::{Entity, Error, Project, Result};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct EntityStatus {
    pub name: String,
    /// `ok`, `failed` or `never_run`.
    pub status: &'static str,
    pub last_run_at: Option<DateTime<Utc>>,
    pub last_loaded_at: Option<DateTime<Utc>>,
    pub last_slot: Option<DateTime<Utc>>,
    /// The schedule's next slot.
    pub next_slot: Option<DateTime<Utc>>,
    pub watermark: Option<String>,
    pub batches: usize,
    /// Silver's version and number of rows.
    pub version: Option<u64>,
    pub rows: Option<u64>,
    pub quarantined: u64,
    pub errors: Vec<Error>,
}

pub fn status(project: &Project) -> Result<Vec<EntityStatus>> {
    let lake = Lake::open(project)?;
    project.entities.iter().map(|entity| entity_status(entity, project, &lake)).collect()
}

fn entity_status(entity: &Entity, project: &Project, lake: &Lake) -> Result<EntityStatus> {
    let home = lake.home(&entity.name)?;
    let (ledger, last_run) = (home.ledger()?, home.last_run()?);
    let silver = lake.table(Zone::Silver, &home.entity)?;
    Ok(EntityStatus {
        name: entity.name.clone(),
        status: match &last_run {
            Some(run) if !run.errors.is_empty() => "failed",
            None if ledger.batches == 0 => "never_run",
            _ => "ok",
        },
        last_run_at: last_run.as_ref().map(|run| run.ended_at),
        last_loaded_at: ledger.last_loaded_at,
        last_slot: ledger.slots.values().max().copied(),
        next_slot: entity.schedule.as_ref().and_then(|schedule| schedule.next(Utc::now(), project.timezone)),
        watermark: ledger.watermark.and_then(|watermark| watermark.value),
        batches: ledger.slots.len(),
        version: silver.version(),
        rows: silver.rows(),
        quarantined: lake.table(Zone::Quarantine, &home.entity)?.rows().unwrap_or(0),
        errors: last_run.map(|run| run.errors).unwrap_or_default(),
    })
}

#[derive(Debug, Serialize)]
pub struct HistoryEntry {
    /// Absent for a rejected batch.
    pub batch: Option<u64>,
    /// `loaded`, `rejected`, `archived` (of no known format) or `left_out` (by a rebuild).
    pub status: &'static str,
    pub slot: DateTime<Utc>,
    pub time: DateTime<Utc>,
    /// The version of silver that it made, if it changed anything.
    pub version: Option<u64>,
    #[serde(flatten)]
    pub rows: Counts,
    pub files: Vec<String>,
    pub error: Option<Error>,
}

/// Every batch of an entity or of one of its child tables, oldest first.
pub fn history(project: &Project, name: &str) -> Result<Vec<HistoryEntry>> {
    let name = name.rsplit('.').next().unwrap_or(name);
    let mut parents = name.rmatch_indices("__").filter_map(|(end, _)| project.entity(&name[..end]).ok());
    let entity = project.entity(name).or_else(|error| parents.next().ok_or(error))?;
    let home = Lake::open(project)?.home(&entity.name)?;
    let ledger = home.ledger()?;
    let is_named = |table: &str| table.to_lowercase() == name.to_lowercase();
    if !is_named(&entity.name) && !ledger.table_names(Zone::Silver).any(is_named) {
        return Err(Error::definition(format!("there is no table `{name}`"))
            .remedy(headwater_spec::names::suggest(name, ledger.table_names(Zone::Silver))));
    }
    let mut entries = Vec::new();
    for number in 1..=ledger.batches {
        let batch = home.batch(number)?;
        let load = batch.load.as_ref();
        let mut changes = load.into_iter().flat_map(|load| &load.changes);
        entries.push(HistoryEntry {
            batch: Some(number),
            status: if load.is_some() {
                "loaded"
            } else if batch.left_out {
                "left_out"
            } else {
                "archived"
            },
            slot: batch.slot,
            time: batch.loaded_at,
            version: changes
                .find(|change| change.zone == Zone::Silver && is_named(&change.table))
                .map(|change| change.version),
            rows: load
                .and_then(|load| load.counts.iter().find(|(table, _)| is_named(table)))
                .map(|(_, counts)| *counts)
                .unwrap_or_default(),
            files: batch.all_files().map(|file| file.path.clone()).collect(),
            error: None,
        });
    }
    entries.extend(home.rejections()?.into_iter().map(|rejection| HistoryEntry {
        batch: None,
        status: "rejected",
        slot: rejection.slot,
        time: rejection.rejected_at,
        version: None,
        rows: Counts::default(),
        files: rejection.files.into_iter().map(|file| file.path).collect(),
        error: rejection.error,
    }));
    entries.sort_by_key(|entry| entry.time);
    Ok(entries)
}
