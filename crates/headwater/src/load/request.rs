use chrono::{DateTime, Utc};
use headwater_lake::{
    Attempt, Ledger,
    manifest::{Batch, Extent, Load},
};
use headwater_spec::{Entity, Family, Watermark};

use super::{Delivered, Replay, pass::Receipt};

/// A batch to load.
pub struct Request {
    /// With its time tokens filled in.
    pub entity: Entity,
    pub slot: DateTime<Utc>,
    pub loaded_at: DateTime<Utc>,
    pub finishes_slot: bool,
    pub overtaken_by: Vec<u64>,
    /// None are delivered by a database.
    pub files: Vec<Delivered>,
    pub extract_name: String,
    pub extent: Extent,
    /// Where the next read starts, if the source has been read already.
    pub watermark: Option<Watermark>,
    /// A later row of a key replaces an earlier one.
    pub last_wins: bool,
    pub ignores_watermark: bool,
    pub archive_only: bool,
    pub allow_deletes: bool,
    pub replay: Option<Replay>,
}

impl Request {
    pub(super) fn reads_database(&self) -> bool {
        self.entity.kind.is_database() && self.replay.is_none()
    }

    /// Whether stored rows that the batch lacks have gone.
    pub(super) fn is_whole(&self) -> bool {
        self.extent == Extent::Everything
            || (self.extent == Extent::Delivery && self.entity.settings.silver_type().is_whole())
    }

    /// Whether only the batch's differences from silver are to be kept.
    pub(super) fn makes_delta(&self) -> bool {
        self.entity.config.cdc && self.is_whole() && self.overtaken_by.is_empty() && self.replay.is_none()
    }

    pub(super) fn warns_of_empty_files(&self) -> bool {
        self.replay.is_none() && !matches!(self.extent, Extent::Trial(_)) && self.entity.kind.family() == Family::Files
    }

    /// How bronze and messages name where some rows came from.
    pub(super) fn name_of(&self, file: usize) -> &str {
        self.files.get(file).map_or(&self.extract_name, |file| &file.record.path)
    }

    /// The manifest. A replay keeps what the first load recorded about the source and the archive.
    pub(super) fn batch(&self, attempt: &Attempt, ledger: &Ledger, receipt: Receipt, load: Option<Load>) -> Batch {
        let (number, attempt, overtaken_by) = (ledger.batches + 1, attempt.id.clone(), self.overtaken_by.clone());
        match &self.replay {
            Some(replay) => Batch { number, attempt, overtaken_by, left_out: false, load, ..replay.batch.clone() },
            None => Batch {
                build: None,
                upkeep: None,
                number,
                attempt,
                slot: self.slot,
                finishes_slot: self.finishes_slot,
                loaded_at: self.loaded_at,
                files: receipt.files,
                extract: receipt.extract,
                extent: if self.makes_delta() { Extent::Delta } else { self.extent },
                watermark: receipt
                    .watermark
                    .or(self.watermark.clone())
                    .filter(|_| !matches!(self.extent, Extent::Trial(_))),
                overtaken_by,
                left_out: false,
                load,
            },
        }
    }
}
