//! The loads that a project's pipeline has seen, which tell whether it is due.

use std::{collections::BTreeMap, path::PathBuf};

use chrono::{DateTime, Utc};
use headwater_lake::{Lake, Zone};
use headwater_spec::{Result, graph::Task, pipeline::Pipeline};
use headwater_store as store;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::order::Item;

/// When each entity behind a pipeline last loaded.
pub type Loads = BTreeMap<String, DateTime<Utc>>;

/// `tasks` are those of all `items`.
pub fn loads_behind(position: usize, items: &[Item], tasks: &[Task], lake: &Lake) -> Result<Loads> {
    let (mut loads, mut open, mut is_seen) = (Loads::new(), vec![position], vec![false; items.len()]);
    while let Some(next) = open.pop() {
        open.extend(tasks[next].needs.iter().filter(|&&need| !std::mem::replace(&mut is_seen[need], true)));
        if let Item::Entity(entity) = items[next] {
            loads.extend(lake.home(&entity.name)?.ledger()?.last_loaded_at.map(|time| (entity.name.clone(), time)));
        }
    }
    Ok(loads)
}

fn path(pipeline: &Pipeline, lake: &Lake) -> PathBuf {
    let name = utf8_percent_encode(&pipeline.name, NON_ALPHANUMERIC).to_string().replace('%', "_");
    lake.zone(Zone::System).join(format!("pipelines/{name}.json"))
}

/// Those of its last run that succeeded.
pub fn seen_by(pipeline: &Pipeline, lake: &Lake) -> Result<Loads> {
    // Losing the note only makes the pipeline due.
    Ok(store::read(&path(pipeline, lake))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
}

pub fn note_seen(pipeline: &Pipeline, lake: &Lake, loads: &Loads) -> Result<()> {
    if loads.is_empty() { Ok(()) } else { store::note_json(&path(pipeline, lake), loads) }
}
