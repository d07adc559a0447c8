//! What the lake says about its entities and models. Nothing here takes a lock or writes.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use headwater_engine::Catalog;
use headwater_lake::{
    Home, Lake, Zone,
    manifest::{Batch, Counts},
};
use headwater_quality::{Health, project_score};
use headwater_spec::{Entity, Error, Model, Project, Result};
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
    pub score: Option<u8>,
    pub errors: Vec<Error>,
}

#[derive(Debug, Serialize)]
pub struct ModelStatus {
    /// The version and the rows are those of its table in core.
    #[serde(flatten)]
    pub state: EntityStatus,
    /// By relationship: the rows that refer to a key which is not there.
    pub unresolved: BTreeMap<String, u64>,
    /// The number of rows in each of its tables.
    pub tables: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize)]
pub struct Status {
    pub project: String,
    pub entities: Vec<EntityStatus>,
    pub models: Vec<ModelStatus>,
    /// The mean of the scores.
    pub score: Option<u8>,
    /// Of each entity, model and pipeline.
    pub quality: Vec<Health>,
}

pub fn status(project: &Project) -> Result<Status> {
    let lake = Lake::open(project)?;
    let quality = crate::quality::current_health(Catalog { project, lake: &lake })?;
    let of_entity = |(entity, health): (&Entity, &Health)| {
        let home = lake.home(&entity.name)?;
        Ok(EntityStatus {
            quarantined: lake.table(Zone::Quarantine, &home.entity)?.rows().unwrap_or(0),
            ..state(health, &home)?
        })
    };
    let of_model = |(model, health): (&Model, &Health)| {
        let home = lake.home_in(Zone::Core, &model.name)?;
        let (ledger, mut tables) = (home.ledger()?, BTreeMap::new());
        for zone in [Zone::Stage, Zone::Base, Zone::Core] {
            for name in ledger.table_names(zone) {
                tables.insert(format!("{}.{name}", zone.name()), lake.table(zone, name)?.rows().unwrap_or(0));
            }
        }
        let state = EntityStatus { batches: ledger.batches as usize, ..state(health, &home)? };
        Ok(ModelStatus { state, unresolved: headwater_warehouse::known_unresolved(&home), tables })
    };
    Ok(Status {
        project: project.name.clone(),
        entities: project.entities.iter().zip(&quality).map(of_entity).collect::<Result<_>>()?,
        models: project.models.iter().zip(&quality[project.entities.len()..]).map(of_model).collect::<Result<_>>()?,
        score: project_score(&quality),
        quality,
    })
}

fn state(health: &Health, home: &Home) -> Result<EntityStatus> {
    let (ledger, last_run) = (home.ledger()?, health.last_run.as_ref());
    let table = home.lake.table(home.zone, &home.entity)?;
    Ok(EntityStatus {
        name: health.subject.name.clone(),
        status: match last_run {
            Some(run) if run.has_failed() => "failed",
            None if ledger.batches == 0 => "never_run",
            _ => "ok",
        },
        last_run_at: last_run.map(|run| run.ended_at()),
        score: health.score,
        last_loaded_at: ledger.last_loaded_at,
        last_slot: ledger.slots.values().max().copied(),
        next_slot: health.next_slot,
        watermark: ledger.watermark.and_then(|watermark| watermark.value),
        batches: ledger.slots.len(),
        version: table.version(),
        rows: table.rows(),
        quarantined: 0,
        errors: last_run.map(|run| run.errors.clone()).unwrap_or_default(),
    })
}

#[derive(Debug, Serialize)]
pub struct HistoryEntry {
    /// Absent for a rejected batch.
    pub batch: Option<u64>,
    /// `loaded`, `rejected`, `archived` (of no known format), `left_out` (by a rebuild), `restored` or `compacted`.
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

fn status_of(batch: &Batch) -> &'static str {
    match &batch.upkeep {
        _ if batch.left_out => "left_out",
        Some(upkeep) if upkeep.restores.is_some() => "restored",
        Some(_) => "compacted",
        None if batch.load.is_some() || batch.build.is_some() => "loaded",
        None => "archived",
    }
}

/// The entity that a table is, or is a child table of.
pub(crate) fn owner<'a>(project: &'a Project, table: &str) -> Result<&'a Entity> {
    let mut parents = table.rmatch_indices("__").filter_map(|(end, _)| project.entity(&table[..end]).ok());
    project.entity(table).or_else(|error| parents.next().ok_or(error))
}

/// Every run of a model, with what it did to one of its tables.
fn model_history(project: &Project, model: &Model, name: &str, most: u64) -> Result<Vec<HistoryEntry>> {
    let home = Lake::open(project)?.home_in(Zone::Core, &model.name)?;
    let name = if name.contains('.') { name.to_lowercase() } else { format!("core.{}", name.to_lowercase()) };
    let entry = |number| {
        let batch = home.batch(number)?;
        let change = batch
            .changes()
            .iter()
            .find(|change| format!("{}.{}", change.zone.name(), change.table.to_lowercase()) == name);
        let counts = batch.build.iter().flat_map(|build| &build.counts).find(|(table, _)| table.to_lowercase() == name);
        let feeds = batch.build.iter().flat_map(|build| &build.basis.feeds);
        Ok(HistoryEntry {
            batch: Some(number),
            status: status_of(&batch),
            slot: batch.slot,
            time: batch.loaded_at,
            version: change.map(|change| change.version),
            rows: counts.map(|(_, counts)| *counts).unwrap_or_default(),
            files: feeds.map(|(mapping, feed)| format!("{mapping} version {}", feed.version)).collect(),
            error: None,
        })
    };
    latest(home.ledger()?.batches, most).map(entry).collect()
}

fn latest(batches: u64, most: u64) -> std::ops::RangeInclusive<u64> {
    batches.saturating_sub(most) + 1..=batches
}

/// The `most` latest batches of an entity, of one of its child tables, or of a model's table, oldest first. Rejected
/// ones come on top of those.
pub fn history(project: &Project, name: &str, most: u64) -> Result<Vec<HistoryEntry>> {
    if let Some(model) = project.model(name).filter(|_| project.entity(name).is_err()) {
        return model_history(project, model, name, most);
    }
    let name = name.rsplit('.').next().unwrap_or(name);
    let entity = owner(project, name)?;
    let home = Lake::open(project)?.home(&entity.name)?;
    let ledger = home.ledger()?;
    let is_named = |table: &str| table.to_lowercase() == name.to_lowercase();
    if !is_named(&entity.name) && !ledger.table_names(Zone::Silver).any(is_named) {
        return Err(Error::definition(format!("there is no table `{name}`"))
            .remedy(headwater_spec::names::suggest(name, ledger.table_names(Zone::Silver))));
    }
    let mut entries = Vec::new();
    for number in latest(ledger.batches, most) {
        let batch = home.batch(number)?;
        let load = batch.load.as_ref();
        let counts = load.map(|load| &load.counts).or(batch.upkeep.as_ref().map(|upkeep| &upkeep.counts));
        entries.push(HistoryEntry {
            batch: Some(number),
            status: status_of(&batch),
            slot: batch.slot,
            time: batch.loaded_at,
            version: batch
                .changes()
                .iter()
                .find(|change| change.zone == Zone::Silver && is_named(&change.table))
                .map(|change| change.version),
            rows: counts
                .and_then(|counts| counts.iter().find(|(table, _)| is_named(table)))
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
