//! The key index: for each data file of a silver table, the key hash and row hash of every row.
//!
//! Data files never change, so the index of a table version is the indexes of its files. It is a cache:
//! one that is missing, damaged or made under other settings is built again from its data file.

use std::{
    io::{Read, Write},
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use arrow::array::Array;
use bytemuck::{cast_slice, cast_slice_mut};
use deltalake_core::kernel::Action;
use headwater_rows::{PRINT_BYTES, StoredHashes, hash, parallel_map, parquet::RowSet, preprocess::TableShape};
use headwater_spec::{Context, Result};
use headwater_store::{self as store, NewFile, SharedFile};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Diff, Target, history::VALID_TO};
use crate::{Home, Zone, manifest::TableChange};

#[derive(Default)]
pub struct FileIndex {
    /// The number in the table of the file's first row.
    pub first_row: u32,
    pub keys: Vec<u128>,
    pub hashes: Vec<u64>,
}

/// A table's rows and their index.
pub struct Stored<'a> {
    pub(super) target: &'a Target<'a>,
    pub(super) shape: &'a TableShape,
}

/// The index of each file, kept once it has been read. It is empty for a table that is too large for that.
pub type KeptIndex = Vec<OnceLock<Arc<FileIndex>>>;

/// The fingerprints of stored rows, with the versions that are no longer current marked.
pub fn fingerprint(shape: &TableShape, batch: &arrow::array::RecordBatch) -> (Vec<u128>, Vec<u64>) {
    let (keys, mut hashes) = shape.fingerprint(batch);
    // A table that is not scd2 may have such a column as one of its own.
    if let Some(ends) =
        batch.column_by_name(VALID_TO).filter(|_| shape.fields.iter().all(|field| field.name() != VALID_TO))
    {
        hashes.iter_mut().enumerate().filter(|(row, _)| ends.is_valid(*row)).for_each(|(_, hash)| *hash = hash::CLOSED);
    }
    (keys, hashes)
}

/// Stands for everything that a file's hashes depend on. `has` says which columns the file holds.
pub fn signature(shape: &TableShape, has: impl Fn(&arrow::datatypes::Field) -> bool) -> u64 {
    let describe = |field: &arrow::datatypes::FieldRef| {
        format!("{} {}", field.name(), headwater_formats::data_type_of(field.data_type()))
    };
    let mut tracked: Vec<String> = shape.tracked.iter().filter(|field| has(field)).map(describe).collect();
    tracked.sort();
    let key: Vec<String> = shape.key.iter().map(describe).collect();
    xxh3_64(format!("1\n{}\n\n{}", key.join("\n"), tracked.join("\n")).as_bytes())
}

impl FileIndex {
    fn checksum(&self, signature: u64) -> [u8; 8] {
        xxh3_64_with_seed(cast_slice(&self.hashes), xxh3_64_with_seed(cast_slice(&self.keys), signature)).to_le_bytes()
    }

    fn read(path: PathBuf, rows: usize, signature: u64) -> Option<Self> {
        let mut index = Self { first_row: 0, keys: vec![0; rows], hashes: vec![0; rows] };
        let (mut file, mut checksum) = (store::open(&path).ok()?, [0; 8]);
        for part in [cast_slice_mut(&mut index.keys), cast_slice_mut(&mut index.hashes), &mut checksum[..]] {
            file.read_exact(part).ok()?;
        }
        (checksum == index.checksum(signature)).then_some(index)
    }

    /// The checksum makes a sync unnecessary.
    pub fn write(&self, mut file: NewFile, signature: u64) -> Result<()> {
        let parts = [cast_slice(&self.keys), cast_slice(&self.hashes), &self.checksum(signature)[..]];
        parts.iter().try_for_each(|part| file.write_all(part)).context("write the key index")?;
        file.close()
    }
}

pub fn file_name(data_file: &str) -> String {
    format!("{}.index", data_file.replace('/', "_"))
}

impl Home {
    pub(super) fn index_folder(&self, table: &str) -> PathBuf {
        self.state().join("index").join(table)
    }

    /// The row hashes in the entity's own silver table. It is only a hint, so nothing about it is verified.
    pub fn stored_hashes(&self) -> Option<StoredHashes> {
        let files = store::walk(&self.index_folder(&self.entity)).ok()?;
        let rows = |file: &store::Listed| file.size as usize / PRINT_BYTES;
        let total = Some(files.iter().map(rows).sum::<usize>())
            .filter(|total| (1..=2 * self.lake.hash_bytes / StoredHashes::ROW_BYTES).contains(total))?;
        let mut hashes = StoredHashes::with_capacity(total);
        for file in &files {
            let (start, length) = (rows(file) * size_of::<u128>(), rows(file) * size_of::<u64>());
            let bytes = SharedFile::open(&file.path, Some(file.size))
                .and_then(|file| file.bytes(start as u64, length, length))
                .ok()?;
            hashes.extend(&bytes.as_chunks().0.iter().map(|hash| u64::from_le_bytes(*hash)).collect::<Vec<_>>());
        }
        Some(hashes)
    }

    pub fn forget_indexes(&self) -> Result<()> {
        store::remove(&self.state().join("index"))
    }

    /// Removes the indexes of the files that a commit took out of its table.
    pub(crate) fn remove_stale_indexes(&self, change: &TableChange) -> Result<()> {
        for action in change.actions.iter().filter(|_| change.zone != Zone::Bronze) {
            if let Action::Remove(file) = action {
                store::remove(&self.index_folder(&change.table).join(file_name(&file.path)))?;
            }
        }
        Ok(())
    }
}

impl Stored<'_> {
    pub fn rows(&self) -> &RowSet {
        &self.target.rows
    }

    pub fn files(&self) -> usize {
        self.target.files.len()
    }

    pub fn index(&self, file: usize) -> Result<Arc<FileIndex>> {
        let kept = self.target.index.get(file);
        if let Some(index) = kept.and_then(OnceLock::get) {
            return Ok(index.clone());
        }
        let first_row = self.rows().groups_of(file).first().map_or(0, |group| group.rows.start);
        let index = Arc::new(FileIndex { first_row, ..self.load(file)? });
        Ok(kept.map_or(index.clone(), |kept| kept.get_or_init(|| index).clone()))
    }

    fn load(&self, file: usize) -> Result<FileIndex> {
        let (Target { attempt, change, files, fields, rows, .. }, shape) = (self.target, self.shape);
        let groups = rows.groups_of(file);
        let path = attempt.home.index_folder(&change.table).join(file_name(&files[file].0));
        let signature = signature(shape, |field| rows.files[file].has(field));
        if let Some(index) = FileIndex::read(path.clone(), groups.iter().map(|group| group.rows.len()).sum(), signature)
        {
            return Ok(index);
        }
        let mut index = FileIndex::default();
        for group in groups {
            let (keys, hashes) = fingerprint(shape, &rows.read_group(group, fields, None)?);
            index.keys.extend(keys);
            index.hashes.extend(hashes);
        }
        store::remove(&path)?;
        index.write(NewFile::create(&path)?, signature).map(|()| index)
    }

    /// The key hashes of some rows, which are in ascending order.
    pub fn keys(&self, rows: &[u32]) -> Result<Vec<u128>> {
        let file_of =
            |row: &u32| self.rows().groups[self.rows().groups.partition_point(|group| group.rows.end <= *row)].file;
        let keys = parallel_map(&Vec::from_iter(rows.chunk_by(|a, b| file_of(a) == file_of(b))), |rows| {
            let index = self.index(file_of(&rows[0]))?;
            Ok(rows.iter().map(|row| index.keys[(row - index.first_row) as usize]).collect::<Vec<_>>())
        });
        keys.map(|keys| keys.concat())
    }
}

impl Target<'_> {
    pub(super) fn keep_index_if_it_fits(&mut self) {
        let fits = self.rows.rows() * PRINT_BYTES <= self.attempt.home.lake.hash_bytes;
        self.index = self.files.iter().filter(|_| fits).map(|_| OnceLock::new()).collect();
    }

    /// The key hashes of the rows that stay although a snapshot does not hold them.
    pub fn retained_keys(&self, diff: &Diff, shape: &TableShape) -> Result<Vec<u128>> {
        Stored { target: self, shape }.keys(&diff.retained)
    }

    /// The [stored rows](Self::stored_rows) for whose key hash `look_up` has something, and what it has.
    pub fn find<T: Send>(
        &mut self,
        shape: &TableShape,
        look_up: impl Fn(u128) -> Option<T> + Sync,
    ) -> Result<(Vec<u32>, Vec<T>)> {
        self.open_files()?;
        let stored = Stored { target: self, shape };
        let found = parallel_map(&Vec::from_iter(0..stored.files()), |&file| {
            let index = stored.index(file)?;
            let keys = (index.first_row..).zip(&index.keys);
            Ok(keys.filter_map(|(row, key)| Some((row, look_up(*key)?))).collect::<Vec<_>>())
        })?;
        Ok(found.into_iter().flatten().unzip())
    }
}
