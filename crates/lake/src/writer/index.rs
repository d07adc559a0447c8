//! The key index: for each data file of a silver table, the key hash and row hash of every row.
//!
//! Data files never change, so the index of a table version is the indexes of its files. It is a cache:
//! one that is missing, damaged or made under other settings is built again from its data file.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use arrow::array::Array;
use bytemuck::{cast_slice, cast_slice_mut};
use deltalake_core::kernel::Action;
use headwater_rows::{StoredHashes, hash, parallel_map, preprocess::TableShape};
use headwater_spec::{Context, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Target, history::VALID_TO};
use crate::{
    Home, Zone,
    disk::{self, NewFile},
    manifest::TableChange,
};

const ROW_BYTES: usize = size_of::<u128>() + size_of::<u64>();

#[derive(Default)]
pub struct FileIndex {
    /// The number in the table of the file's first row.
    pub first_row: u32,
    pub keys: Vec<u128>,
    pub hashes: Vec<u64>,
}

/// The key hash and row hash of one of the table's rows.
pub fn locate(index: &[FileIndex], row: u32) -> (u128, u64) {
    let file = &index[index.partition_point(|file| file.first_row <= row) - 1];
    let position = (row - file.first_row) as usize;
    (file.keys[position], file.hashes[position])
}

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
        let (mut file, mut checksum) = (File::open(path).ok()?, [0; 8]);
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
        let with_rows = |path: PathBuf| {
            let file = File::open(path).ok()?;
            Some((file.metadata().ok()?.len() as usize / ROW_BYTES, file))
        };
        let files: Vec<_> =
            disk::list(&self.index_folder(&self.entity)).ok()?.into_iter().filter_map(with_rows).collect();
        let mut hashes = vec![0; files.iter().map(|(rows, _)| rows).sum()];
        let mut rest = &mut hashes[..];
        for (rows, file) in &files {
            file.read_exact_at(cast_slice_mut(rest.split_off_mut(..*rows)?), (rows * size_of::<u128>()) as u64).ok()?;
        }
        (!files.is_empty()).then(|| StoredHashes::new(hashes))
    }

    pub fn forget_indexes(&self) -> Result<()> {
        disk::remove(&self.state().join("index"))
    }

    /// Removes the indexes of the files that a commit took out of its table.
    pub(crate) fn remove_stale_indexes(&self, change: &TableChange) -> Result<()> {
        for action in change.actions.iter().filter(|_| change.zone != Zone::Bronze) {
            if let Action::Remove(file) = action {
                disk::remove(&self.index_folder(&change.table).join(file_name(&file.path)))?;
            }
        }
        Ok(())
    }
}

impl Target<'_> {
    fn file_index(&self, file: usize, shape: &TableShape) -> Result<FileIndex> {
        let groups = self.rows.groups_of(file);
        let path = self.attempt.home.index_folder(&self.change.table).join(file_name(&self.files[file].0));
        let signature = signature(shape, |field| self.rows.files[file].has(field));
        if let Some(index) = FileIndex::read(path.clone(), groups.iter().map(|group| group.rows.len()).sum(), signature)
        {
            return Ok(index);
        }
        let mut index = FileIndex::default();
        for group in groups {
            let (keys, hashes) = fingerprint(shape, &self.rows.read_group(group, &self.fields, None)?);
            index.keys.extend(keys);
            index.hashes.extend(hashes);
        }
        disk::remove(&path)?;
        index.write(NewFile::create(&path)?, signature).map(|()| index)
    }

    /// The [stored rows](Self::stored_rows) for whose key hash `look_up` has something, and what it has.
    pub fn find<T: Send>(
        &mut self,
        shape: &TableShape,
        look_up: impl Fn(u128) -> Option<T> + Sync,
    ) -> Result<(Vec<u32>, Vec<T>)> {
        self.open_files()?;
        let found = parallel_map(&Vec::from_iter(0..self.files.len()), |&file| {
            let first_row = self.rows.groups_of(file).first().map_or(0, |group| group.rows.start);
            let keys = (first_row..).zip(self.file_index(file, shape)?.keys);
            Ok(keys.filter_map(|(row, key)| Some((row, look_up(key)?))).collect::<Vec<_>>())
        })?;
        Ok(found.into_iter().flatten().unzip())
    }

    pub(super) fn load_index(&self, shape: &TableShape) -> Result<Vec<FileIndex>> {
        let mut first_row = 0;
        let mut index = parallel_map(&Vec::from_iter(0..self.files.len()), |&file| self.file_index(file, shape))?;
        for file in &mut index {
            file.first_row = first_row;
            first_row += file.keys.len() as u32;
        }
        Ok(index)
    }
}
