//! What the profile zone keeps of each batch of an entity.

use std::{collections::BTreeMap, path::PathBuf};

use arrow::datatypes::FieldRef;
use chrono::{DateTime, Utc};
use headwater_engine::CheckResult;
use headwater_lake::{Home, Ledger};
use headwater_rows::{concurrent_map, profile::TableProfile};
use headwater_spec::Result;
use headwater_store as store;
use serde::{Deserialize, Serialize};

/// How many batches a new one is compared with.
const REMEMBERED: usize = 12;

/// It is written before its batch commits, so it counts only once the ledger has that batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BatchRecord {
    pub batch: u64,
    pub slot: DateTime<Utc>,
    pub loaded_at: DateTime<Utc>,
    pub profiles: Vec<TableProfile>,
    /// By the name of their table.
    pub columns: BTreeMap<String, Vec<StoredColumn>>,
    pub signals: Vec<CheckResult>,
    /// With this batch in it.
    pub history: History,
}

/// Of the latest batches, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub volumes: Vec<u64>,
    /// By `table.column`.
    pub null_rates: BTreeMap<String, Vec<f32>>,
    /// The slots in which silver changed.
    pub changes: Vec<DateTime<Utc>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoredColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivered_as: Option<String>,
}

impl StoredColumn {
    pub fn of(field: &FieldRef) -> Self {
        Self {
            name: field.name().clone(),
            data_type: headwater_formats::type_name(field.data_type()),
            delivered_as: field.metadata().get("headwater.delivered_as").cloned(),
        }
    }
}

pub fn remember<T>(latest: &mut Vec<T>, value: T) {
    latest.push(value);
    latest.drain(..latest.len().saturating_sub(REMEMBERED));
}

fn path(home: &Home, batch: u64) -> PathBuf {
    home.profiles().join(format!("{batch:010}.json"))
}

/// Records are derived, so one that is damaged or lost is none.
fn read(home: &Home, batch: u64) -> Result<Option<BatchRecord>> {
    Ok(store::read(&path(home, batch))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

impl BatchRecord {
    pub fn save(&self, home: &Home) -> Result<()> {
        store::note_json(&path(home, self.batch), self)
    }

    pub fn latest(home: &Home, ledger: &Ledger) -> Result<Self> {
        let latest = ledger.slots.keys().next_back().map(|&batch| read(home, batch));
        Ok(latest.transpose()?.flatten().unwrap_or_default())
    }

    /// Up to `most` of the latest, oldest first.
    pub fn recent(home: &Home, most: usize) -> Result<Vec<Self>> {
        let batches: Vec<u64> = home.ledger()?.slots.into_keys().collect();
        let records = concurrent_map(&batches[batches.len().saturating_sub(most)..], |&batch| read(home, batch))?;
        Ok(records.into_iter().flatten().collect())
    }
}

impl BatchRecord {
    /// A field may have been marked sensitive since its batch was profiled.
    pub fn hide_private(&mut self, lineage: &crate::lineage::Lineage) {
        for profile in &mut self.profiles {
            let table = format!("silver.{}", profile.table);
            profile.hide(|column| lineage.is_private(&table, column));
        }
    }
}
