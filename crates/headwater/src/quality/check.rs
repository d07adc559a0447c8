//! Runs the checks on the lake as it stands.

use std::{collections::HashMap, sync::Arc};

use arrow::datatypes::{Field, FieldRef};
use chrono::{DateTime, Utc};
use headwater_engine::{Catalog, CheckResult, Circumstances, Memory, Stored, check_stored};
use headwater_lake::{Lake, Table};
use headwater_quality::{Health, Item, Journal, RunRecord, Standing, lineage::Lineage, project_score, signals};
use headwater_spec::{Check, ErrorKind, Project, Result};
use headwater_warehouse::count_unresolved;
use serde::Serialize;

use super::{closed_at, home_of};

#[derive(Clone, Debug, Default)]
pub struct CheckOptions {
    /// Empty means all entities, models and pipelines.
    pub only: Vec<String>,
    /// The time that freshness is judged at. Default: now.
    pub at: Option<DateTime<Utc>>,
    pub memory: Memory,
}

#[derive(Debug, Serialize)]
pub struct CheckReport {
    pub project: String,
    pub ok: bool,
    pub score: Option<u8>,
    pub tables: Vec<Health>,
}

/// The results are stored, unless the lake is read-only.
pub fn check(project: &Project, options: &CheckOptions) -> Result<CheckReport> {
    let (lake, now) = (Lake::open(project)?, options.at.unwrap_or_else(Utc::now));
    let (catalog, items) = (Catalog { project, lake: &lake }, Item::all(project));
    let (is_chosen, lineage) = (crate::run::chosen(&items, &options.only)?, super::recorded_lineage(project)?);
    let mut checked = HashMap::new();
    for (&item, _) in items.iter().zip(&is_chosen).filter(|(_, is_chosen)| **is_chosen) {
        let (started_at, mut standing) = (Utc::now(), Journal::of(&lake).standing(&item.subject())?);
        super::look_again(catalog, &lineage, item, &mut standing)?;
        if check_item(catalog, item, &lineage, (now, options.memory), &mut standing)? {
            let record = RunRecord {
                command: "check".to_owned(),
                status: if standing.checks.iter().any(CheckResult::stops_the_write) { "failed" } else { "passed" }
                    .to_owned(),
                slot: options.at,
                started_at,
                seconds: (Utc::now() - started_at).as_seconds_f64(),
                checks: [&standing.checks[..], &standing.signals].concat(),
                ..RunRecord::default()
            };
            // Whoever may only read the lake may still check it.
            _ = Journal::record(catalog, item, record, |stored| {
                (stored.checks, stored.signals) = (standing.checks.clone(), standing.signals.clone());
                Ok(())
            });
        }
        checked.insert(item.subject(), standing);
    }
    let mut tables = headwater_quality::health(catalog, now, &|item, standing| {
        checked.get(&item.subject()).into_iter().for_each(|own| *standing = own.clone());
        Ok(())
    })?;
    tables.retain(|table| checked.contains_key(&table.subject));
    let ok = !tables.iter().flat_map(|table| &table.checks).any(CheckResult::stops_the_write);
    Ok(CheckReport { project: project.name.clone(), ok, score: project_score(&tables), tables })
}

/// False if it has no table in the lake.
fn check_item(
    catalog: Catalog,
    item: Item,
    lineage: &Lineage,
    (now, memory): (DateTime<Utc>, Memory),
    standing: &mut Standing,
) -> Result<bool> {
    let name = item.table();
    let Ok((zone, own)) = catalog.split(&name) else { return Ok(false) };
    let stored = match catalog.find(zone, own) {
        Err(error) if error.kind == ErrorKind::Data && (standing.loaded_at.is_none() || item.checks().is_empty()) => {
            return Ok(false);
        }
        found => found?,
    };
    let (table, mut history) = (catalog.lake.table(zone, &stored)?, standing.volumes.clone());
    let circumstances = Circumstances {
        table: Some((zone, stored)),
        now,
        loaded_at: standing.loaded_slot.or(standing.loaded_at).unwrap_or(now),
        volume: history.pop(),
        history,
        ..Circumstances::new(Some(catalog), memory)
    };
    standing.checks =
        check_table(item, item.checks(), &table, &|column| lineage.is_private(&name, column), &circumstances)?;
    if let (Item::Model(model), Some(home)) = (item, home_of(item, catalog.lake)?) {
        count_unresolved(model, &home)
            .into_iter()
            .for_each(|counts| standing.set_signals(signals::UNRESOLVED, signals::unresolved(&counts)));
    }
    Ok(true)
}

pub(crate) fn check_table(
    item: Item,
    checks: &[Check],
    table: &Table,
    is_private: &dyn Fn(&str) -> bool,
    circumstances: &Circumstances,
) -> Result<Vec<CheckResult>> {
    let Some((fields, _)) = table.layout().filter(|_| !checks.is_empty()) else { return Ok(Vec::new()) };
    let marked = |field: FieldRef| {
        let mut notes = field.metadata().clone();
        notes.extend(is_private(field.name()).then(|| ("headwater.sensitive".to_owned(), "yes".to_owned())));
        Arc::new(Field::clone(&field).with_metadata(notes))
    };
    let closed_at = if let Item::Entity(entity) = item { closed_at(entity) } else { None };
    let fields = fields
        .into_iter()
        .filter(|field| closed_at.is_none() || !field.name().starts_with("__valid_"))
        .map(marked)
        .collect();
    check_stored(checks, Stored { rows: table.row_set()?, fields, closed_at }, None, circumstances)
}
