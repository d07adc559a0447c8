//! What the lake records about each batch. These types are its stored format.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use deltalake_core::kernel::Action;
use headwater_formats::Memory;
use headwater_spec::{DataType, Error, Mask, OutputFormat, SilverType, Substitution, Watermark};
use serde::{Deserialize, Serialize};

use crate::Zone;

/// An accepted batch. Creating this record is what commits it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// From 1, without gaps.
    pub number: u64,
    /// The start of the names of the files that it wrote.
    pub attempt: String,
    pub slot: DateTime<Utc>,
    pub finishes_slot: bool,
    pub loaded_at: DateTime<Utc>,
    /// The files that were delivered. A database delivers none.
    pub files: Vec<FileRecord>,
    /// What the archive holds in their place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extract: Option<Extract>,
    pub extent: Extent,
    /// Where the source's next read starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Watermark>,
    /// Batches with newer rows that were loaded before this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overtaken_by: Vec<u64>,
    /// A rebuild up to an earlier slot passed it over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
    /// Absent if it was left out, or its files were only archived.
    pub load: Option<Load>,
    /// A model's batch has this in place of a load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    /// And a batch that read no source has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upkeep: Option<Upkeep>,
}

/// A compaction or a restore.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upkeep {
    /// The batch after which the tables were as they are now. Absent for a compaction.
    pub restores: Option<u64>,
    /// By table name.
    pub counts: BTreeMap<String, Counts>,
    pub changes: Vec<TableChange>,
}

/// What a run of a model did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub basis: Basis,
    /// By `zone.table`.
    pub counts: BTreeMap<String, Counts>,
    pub changes: Vec<TableChange>,
}

/// What a model's tables were made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// A hash of all in the model's definition that its rows depend on.
    pub definition: String,
    /// A hash of the descriptions and flags of its columns.
    pub notes: String,
    /// By mapping.
    pub feeds: BTreeMap<String, FeedPosition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeedPosition {
    pub entity: String,
    /// Delta's id of the silver table, which a rebuild changes.
    pub table: String,
    /// The types of the columns that the mapping reads.
    pub columns: String,
    /// The last version that was read.
    pub version: u64,
}

/// How much of the source a batch holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    /// All that was delivered. The silver type says whether what it lacks has gone.
    Delivery,
    /// Some of the rows, so nothing has gone.
    Part,
    /// Every current row, so what it lacks has gone.
    Everything,
    /// The differences from the batch before, with deleted rows in files of their own.
    Delta,
    /// The first rows only. It consumes no file.
    Trial(usize),
}

/// The steps between delivered values and stored ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Steps {
    pub substitutions: Vec<Substitution>,
    pub masks: BTreeMap<String, Mask>,
    pub memory: Memory,
}

/// Rows that Headwater wrote to the archive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extract {
    pub files: Vec<FileRecord>,
    pub format: OutputFormat,
    pub delimiter: char,
    pub types: BTreeMap<String, DataType>,
    /// Absent if the rows are as the source gave them.
    pub steps: Option<Steps>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CdcMark {
    Change,
    Delete,
    Equal,
}

impl CdcMark {
    pub const ALL: [Self; 3] = [Self::Change, Self::Delete, Self::Equal];

    pub fn name(self) -> &'static str {
        ["change", "delete", "equal"][self as usize]
    }
}

impl Batch {
    /// One of now, with no load, build or upkeep yet.
    pub fn blank(number: u64, attempt: &str) -> Self {
        let now = Utc::now();
        Self {
            number,
            attempt: attempt.to_owned(),
            slot: now,
            finishes_slot: false,
            loaded_at: now,
            files: Vec::new(),
            extract: None,
            extent: Extent::Delta,
            watermark: None,
            overtaken_by: Vec::new(),
            left_out: false,
            load: None,
            build: None,
            upkeep: None,
        }
    }

    pub fn changes(&self) -> &[TableChange] {
        let (build, upkeep) = (self.build.as_ref(), self.upkeep.as_ref());
        let other = build.map(|build| &build.changes).or(upkeep.map(|upkeep| &upkeep.changes));
        self.load.as_ref().map(|load| &load.changes).or(other).map_or(&[], Vec::as_slice)
    }

    /// The delivered files and the extract's.
    pub fn all_files(&self) -> impl Iterator<Item = &FileRecord> {
        self.files.iter().chain(self.extract.iter().flat_map(|extract| &extract.files))
    }
}

/// What a batch did to the tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    pub silver_type: SilverType,
    pub keys: Vec<String>,
    /// What bronze's values have been through.
    pub steps: Steps,
    /// By table name; the entity's own table sorts first.
    pub counts: BTreeMap<String, Counts>,
    pub changes: Vec<TableChange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spared: Option<Spared>,
}

/// The stored rows that a snapshot did not delete because of its rejected rows, which a replay may not have.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spared {
    All,
    /// The hashes of their keys, in hexadecimal, and the columns and types that those were made from.
    Keys {
        columns: Vec<String>,
        hashes: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub rejected: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.rejected += other.rejected;
    }
}

/// One Delta commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableChange {
    pub zone: Zone,
    pub table: String,
    /// The version that it makes.
    pub version: u64,
    /// The table's batch before this one, or 0.
    pub follows: u64,
    pub actions: Vec<Action>,
    /// The files that hold the batch's own rows, as opposed to older rows written again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delivered: Vec<String>,
}

impl TableChange {
    /// How many data files it adds, and how many it removes.
    pub fn file_counts(&self) -> (usize, usize) {
        let count = |is_it: fn(&&Action) -> bool| self.actions.iter().filter(is_it).count();
        (count(|action| matches!(action, Action::Add(_))), count(|action| matches!(action, Action::Remove(_))))
    }

    pub(crate) fn has_files(&self) -> bool {
        self.actions.iter().any(|action| !matches!(action, Action::Metadata(_) | Action::Protocol(_)))
    }
}

/// A delivered file, or one of an extract.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    /// Relative to the project, if it lies in it.
    pub path: String,
    pub size: u64,
    /// BLAKE3 of the bytes as delivered.
    pub checksum: String,
    /// Changes whenever the file does. It only spares reading the file again. Empty if a connector made the file.
    pub stamp: String,
    /// For CSV and JSON: the length of the text, and the offset before which it had been loaded earlier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_length: Option<u64>,
    #[serde(default)]
    pub resume_at: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archived: Option<Archived>,
    /// In a delta, what all of the file's rows are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cdc: Option<CdcMark>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archived {
    /// Relative to the raw zone. An encrypted copy has `.age` after it.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packing: Option<Packing>,
    /// Present if rows have been erased from the copy, which then differs from what was delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased: Option<Erased>,
}

/// What stands for a [`FileRecord`]'s own fields in reading the copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Erased {
    pub checksum: String,
    pub resume_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Packing {
    Gzip,
    Zstd,
}

/// Files that failed to load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    pub slot: DateTime<Utc>,
    pub rejected_at: DateTime<Utc>,
    /// The entity's latest batch when they first failed.
    pub after_batch: u64,
    pub files: Vec<FileRecord>,
    /// Absent after a purge, since it may quote a value.
    pub error: Option<Error>,
}
