//! An attempt's new Parquet files.

use std::{collections::HashMap, path::PathBuf};

use arrow::{array::RecordBatch, datatypes::FieldRef};
use chrono::Utc;
use deltalake_core::kernel::{Action, Add, Remove};
use headwater_rows::parquet::{FileWriter, Group, GroupEncoder, RowSet, Written};
use headwater_spec::Result;
use headwater_store::NewFile;

use crate::{Attempt, Zone};

const APPENDED_FILE_BYTES: usize = 128 << 20;

pub(super) fn add_action(name: &str, written: &Written, data_change: bool) -> Action {
    Action::Add(Add {
        path: name.to_owned(),
        partition_values: HashMap::new(),
        size: written.bytes as i64,
        modification_time: Utc::now().timestamp_millis(),
        data_change,
        stats: Some(written.stats.clone()),
        ..Add::default()
    })
}

pub(super) fn remove_action((name, bytes): &(String, u64), data_change: bool) -> Action {
    Action::Remove(Remove {
        path: name.clone(),
        data_change,
        deletion_timestamp: Some(Utc::now().timestamp_millis()),
        extended_file_metadata: Some(true),
        partition_values: Some(HashMap::new()),
        size: Some(*bytes as i64),
        ..Remove::default()
    })
}

/// One file, created when its first rows arrive.
pub(super) struct Output<'a> {
    attempt: &'a Attempt<'a>,
    folder: PathBuf,
    name: String,
    fields: Vec<FieldRef>,
    writer: Option<FileWriter<NewFile>>,
    encoder: GroupEncoder,
}

impl<'a> Output<'a> {
    pub fn new(attempt: &'a Attempt, folder: PathBuf, name: String, fields: Vec<FieldRef>) -> Self {
        Self { attempt, folder, name, fields, writer: None, encoder: GroupEncoder::default() }
    }

    /// Adds rows to the row group that is being encoded.
    pub fn encode(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encoder.write(batch)?;
        if self.encoder.is_full() { self.flush() } else { Ok(()) }
    }

    pub fn append(&mut self, group: Group) -> Result<()> {
        self.flush()?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            unopened => {
                unopened.insert(FileWriter::new(self.attempt.create(&self.folder, &self.name)?, self.fields.clone())?)
            }
        };
        writer.append(group)
    }

    fn flush(&mut self) -> Result<()> {
        self.encoder.finish()?.map_or(Ok(()), |group| self.append(group))
    }

    /// `None` if no rows came.
    pub fn finish(mut self) -> Result<Option<(String, Written)>> {
        self.flush()?;
        self.writer.map(|writer| Ok((self.name, writer.finish(NewFile::sync)?))).transpose()
    }
}

/// Writes a batch's row groups, in order, as files of one table.
pub struct Appender<'a> {
    attempt: &'a Attempt<'a>,
    open: Option<Output<'a>>,
    pub(super) done: Appended,
}

/// Files in a table's folder that are not yet part of the table.
pub struct Appended {
    folder: PathBuf,
    pub(super) files: Vec<(String, Written)>,
}

impl<'a> Appender<'a> {
    pub fn new(attempt: &'a Attempt, zone: Zone, table: &str) -> Self {
        Self {
            attempt,
            open: None,
            done: Appended { folder: attempt.home.lake.zone(zone).join(table), files: Vec::new() },
        }
    }

    /// A group with a column that the open file lacks starts the next file.
    pub fn append(&mut self, group: Group) -> Result<()> {
        let writer = self.open.as_ref().and_then(|output| output.writer.as_ref());
        if writer.is_none_or(|writer| !writer.accepts(&group) || writer.bytes() >= APPENDED_FILE_BYTES) {
            let mut fields: Vec<FieldRef> = group.chunks.iter().map(|chunk| chunk.field.clone()).collect();
            let own: std::collections::HashSet<String> = fields.iter().map(|field| field.name().clone()).collect();
            fields.extend(
                writer.into_iter().flat_map(FileWriter::fields).filter(|field| !own.contains(field.name())).cloned(),
            );
            self.end_file()?;
            self.open = Some(Output::new(self.attempt, self.done.folder.clone(), self.attempt.next_name(), fields));
        }
        self.open.as_mut().map_or(Ok(()), |output| output.append(group))
    }

    /// Makes the next group start a new file.
    pub fn end_file(&mut self) -> Result<()> {
        self.done.files.extend(self.open.take().map(Output::finish).transpose()?.flatten());
        Ok(())
    }

    /// How many files have been ended.
    pub fn files(&self) -> usize {
        self.done.files.len()
    }

    pub fn finish(mut self) -> Result<Appended> {
        self.end_file()?;
        Ok(self.done)
    }
}

impl Appended {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn rows(&self) -> Result<RowSet> {
        RowSet::open(&self.files.iter().map(|(name, _)| self.folder.join(name)).collect::<Vec<_>>())
    }
}
