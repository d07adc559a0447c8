//! An entity's state: the sum of its manifests.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use chrono::{DateTime, Utc};
use headwater_formats::Memory;
use headwater_spec::{Error, Result, SilverType, Watermark};
use headwater_store as store;
use serde::{Deserialize, Serialize};

use crate::{
    Home, Zone,
    manifest::{Basis, Batch, Extent, FileRecord},
};

/// The summary is saved this often, so that opening reads no more manifests than this.
const SUMMARY_INTERVAL: u64 = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The number of the latest batch.
    pub batches: u64,
    pub finished_slots: BTreeSet<DateTime<Utc>>,
    /// The slot of each batch that was loaded, by number.
    pub slots: BTreeMap<u64, DateTime<Utc>>,
    /// The latest delivery of each path.
    pub files: BTreeMap<String, KnownFile>,
    /// The latest batch of each table.
    pub tables: BTreeMap<Zone, BTreeMap<String, u64>>,
    pub last_loaded_at: Option<DateTime<Utc>>,
    pub memory: Memory,
    pub watermark: Option<Watermark>,
    /// The silver type and the keys of the latest load.
    pub identity: Option<(SilverType, Vec<String>)>,
    /// For a model.
    #[serde(default)]
    pub basis: Basis,
    pub rows: Totals,
}

/// What the batches add up to, in the main table.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// In silver or core, without old versions.
    pub current: u64,
    accepted: u64,
    has_deltas: bool,
}

impl Totals {
    /// The rows of bronze, unless it has got only changes.
    pub fn read_in_full(self) -> Option<u64> {
        (!self.has_deltas).then_some(self.accepted)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownFile {
    pub batch: u64,
    /// It was of no known format.
    pub only_archived: bool,
    #[serde(flatten)]
    pub record: FileRecord,
}

impl Ledger {
    pub(crate) fn add(&mut self, batch: &Batch) {
        let is_trial = matches!(batch.extent, Extent::Trial(_));
        self.batches = batch.number;
        self.finished_slots.extend(batch.finishes_slot.then_some(batch.slot));
        for file in batch.files.iter().filter(|file| !is_trial && !file.stamp.is_empty()) {
            self.files.insert(
                file.path.clone(),
                KnownFile {
                    batch: batch.number,
                    only_archived: batch.load.is_none() && !batch.left_out,
                    record: FileRecord { archived: None, ..file.clone() },
                },
            );
        }
        for change in batch.changes() {
            self.tables.entry(change.zone).or_default().insert(change.table.clone(), batch.number);
        }
        self.add_rows(batch);
        if let Some(build) = &batch.build {
            (self.basis, self.last_loaded_at) = (build.basis.clone(), Some(batch.loaded_at));
        }
        let Some(load) = &batch.load else { return };
        self.slots.extend((!is_trial).then_some((batch.number, batch.slot)));
        self.watermark = batch.watermark.clone().or(self.watermark.take());
        self.last_loaded_at = Some(batch.loaded_at);
        self.memory = load.steps.memory.clone();
        self.identity = Some((load.silver_type, load.keys.clone()));
    }

    fn add_rows(&mut self, batch: &Batch) {
        // The main table's name is the start of the others', so it sorts first.
        let built = batch.build.iter().flat_map(|build| &build.counts).find(|(name, _)| name.starts_with("core."));
        let changed =
            batch.load.as_ref().map(|load| &load.counts).or(batch.upkeep.as_ref().map(|upkeep| &upkeep.counts));
        let own = self.table_names(Zone::Silver).next().and_then(|name| changed?.get(name));
        let Some(&counts) = built.map(|(_, counts)| counts).or(own) else { return };
        self.rows.current = (self.rows.current + counts.inserted).saturating_sub(counts.deleted);
        if batch.load.is_some() {
            self.rows.accepted += counts.read - counts.rejected;
            self.rows.has_deltas |= batch.extent == Extent::Delta;
        }
    }

    /// The latest batch that changed a table, or 0.
    pub fn batch_of(&self, zone: Zone, table: &str) -> u64 {
        self.tables.get(&zone).and_then(|tables| tables.get(table)).copied().unwrap_or(0)
    }

    pub fn table_names(&self, zone: Zone) -> impl Iterator<Item = &str> {
        self.tables.get(&zone).into_iter().flat_map(BTreeMap::keys).map(String::as_str)
    }
}

impl Home {
    fn manifest_path(&self, number: u64) -> PathBuf {
        self.state().join(format!("batches/{number:010}.json"))
    }

    fn summary_path(&self) -> PathBuf {
        self.state().join("summary.json")
    }

    pub fn ledger(&self) -> Result<Ledger> {
        // The summary is derived, so a damaged one is only a slower start.
        let summary: Option<Ledger> = store::read_json(&self.summary_path()).unwrap_or_default();
        let mut ledger = summary.unwrap_or_default();
        if ledger.batches > 0 && !store::has_file(&self.manifest_path(ledger.batches))? {
            ledger = Ledger::default();
        }
        while let Some(batch) = store::read_json(&self.manifest_path(ledger.batches + 1))? {
            ledger.add(&batch);
        }
        // Another run may have just added both.
        if store::has_file(&self.manifest_path(ledger.batches + 2))? {
            self.batch(ledger.batches + 1)?;
        }
        Ok(ledger)
    }

    pub fn save_summary(&self, ledger: &Ledger) -> Result<()> {
        store::note_json(&self.summary_path(), ledger)
    }

    pub fn batch(&self, number: u64) -> Result<Batch> {
        let path = self.manifest_path(number);
        store::read_json(&path)?.ok_or_else(|| {
            Error::system("a manifest is missing").in_file(path.display()).remedy("restore it from a backup")
        })
    }

    /// The commit point.
    pub(crate) fn create_manifest(&self, batch: &Batch, ledger: &mut Ledger) -> Result<()> {
        if !store::create_json(&self.manifest_path(batch.number), batch)? {
            return Err(
                Error::system(format!("another run has just loaded batch {}", batch.number)).remedy("run again")
            );
        }
        ledger.add(batch);
        if batch.number.is_multiple_of(SUMMARY_INTERVAL) { self.save_summary(ledger) } else { Ok(()) }
    }
}
