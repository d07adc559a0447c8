//! Rows that need no diff, written straight into their table with its key index.

use headwater_rows::{
    parquet::Group,
    preprocess::{Fingerprints, TableShape},
};
use headwater_spec::Result;

use super::{
    Appended, Appender,
    index::{FileIndex, file_name, signature},
};
use crate::{Attempt, Zone};

/// A file's index is held until it ends, and a later change to one row copies the file.
const FILE_ROWS: usize = 1 << 20;

pub struct Indexed<'a> {
    attempt: &'a Attempt<'a>,
    table: String,
    files: Appender<'a>,
    signature: u64,
    /// Of the open file.
    index: FileIndex,
    indexed_files: usize,
}

impl<'a> Indexed<'a> {
    pub fn new(attempt: &'a Attempt, zone: Zone, table: &str, shape: &TableShape) -> Self {
        let (files, signature) = (Appender::new(attempt, zone, table), signature(shape, |_| true));
        Self { attempt, table: table.to_owned(), files, signature, index: FileIndex::default(), indexed_files: 0 }
    }

    /// The group has all of the table's columns. Without fingerprints, the table gets no index.
    pub fn append(&mut self, group: Group, fingerprints: Fingerprints) -> Result<()> {
        if self.index.keys.len() >= FILE_ROWS {
            self.files.end_file()?;
        }
        self.files.append(group)?;
        self.index_ended_file()?;
        self.index.keys.extend(fingerprints.keys);
        self.index.hashes.extend(fingerprints.hashes);
        Ok(())
    }

    fn index_ended_file(&mut self) -> Result<()> {
        let Some((name, _)) = self.files.done.files.get(self.indexed_files) else { return Ok(()) };
        self.indexed_files += 1;
        let (index, folder) = (std::mem::take(&mut self.index), self.attempt.home.index_folder(&self.table));
        if index.keys.is_empty() {
            Ok(())
        } else {
            index.write(self.attempt.create(&folder, &file_name(name))?, self.signature)
        }
    }

    pub fn finish(mut self) -> Result<Appended> {
        self.files.end_file()?;
        self.index_ended_file()?;
        self.files.finish()
    }
}
