//! What a pass has made of its chunks: each by itself, and all of them in order.

use std::{collections::BTreeMap, sync::Arc};

use headwater_formats::TableInfo;
use headwater_lake::{
    Attempt, Key, Zone,
    writer::{Appender, KeySet},
};
use headwater_rows::{
    Prints, StoredHashes,
    parquet::{Group, GroupEncoder},
    preprocess::{Fingerprints, Prepared, Record},
    profile::Profiler,
};
use headwater_spec::{Error, Result};

use super::{bronze::Provenance, changed::ChangedRows, quality::Profilers};

/// The rows of one table, without their values.
#[derive(Default)]
pub struct Tally<P = Prints> {
    pub rows: usize,
    pub prints: P,
}

/// The rows that were set aside.
#[derive(Default)]
pub struct Rejects {
    pub count: u64,
    pub first: Option<Error>,
    pub keys: KeySet,
    /// Some could not be parsed, so their keys are not known.
    pub has_unknown_keys: bool,
}

/// Rows from `row` on lie on consecutive lines, starting with `line`.
#[derive(Clone, Copy)]
pub struct LineRun {
    pub row: usize,
    pub file: usize,
    pub line: u64,
}

/// One chunk, or those of several small files, encoded.
pub struct EncodedChunk<'a> {
    file: usize,
    provenance: Provenance<'a>,
    /// The file's name is then no constant.
    has_several_files: bool,
    /// Encrypts rejected records, if the entity has private fields.
    key: Option<&'a Key>,
    profilers: Option<Arc<Profilers>>,
    tables: BTreeMap<usize, (Arc<TableInfo>, Tally<Fingerprints>, Groups)>,
    quarantine: Groups,
    rejects: Rejects,
    lines: Vec<LineRun>,
    changed: ChangedRows,
}

#[derive(Default)]
struct Groups {
    encoder: GroupEncoder,
    done: Vec<Group>,
    profiler: Option<Arc<Profiler>>,
}

impl Groups {
    fn write(&mut self, rows: &arrow::array::RecordBatch) -> Result<()> {
        self.encoder.write(rows)?;
        if self.encoder.is_full() { self.finish() } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<()> {
        self.done.extend(self.encoder.finish_profiling(self.profiler.as_deref())?);
        Ok(())
    }
}

impl<'a> EncodedChunk<'a> {
    pub fn new(has_several_files: bool, key: Option<&'a Key>, profilers: Option<Arc<Profilers>>) -> Self {
        Self {
            file: 0,
            provenance: Provenance::default(),
            has_several_files,
            key,
            profilers,
            tables: BTreeMap::new(),
            quarantine: Groups::default(),
            rejects: Rejects::default(),
            lines: Vec::new(),
            changed: ChangedRows::default(),
        }
    }

    pub fn start_file(&mut self, file: usize, provenance: Provenance<'a>) {
        (self.file, self.provenance) = (file, provenance);
    }

    fn rows_of(&self, table: usize) -> usize {
        self.tables.get(&table).map_or(0, |(_, tally, _)| tally.rows)
    }

    pub fn add(&mut self, piece: Prepared, stored: Option<&StoredHashes>) -> Result<()> {
        if let Some((stored, own)) = stored.zip(piece.tables.first()) {
            self.changed.pick(own, stored, self.rows_of(0));
        }
        for (row, line) in (self.rows_of(0)..).zip(piece.lines) {
            if self.lines.last().is_none_or(|run| run.file != self.file || run.line + (row - run.row) as u64 != line) {
                self.lines.push(LineRun { row, file: self.file, line });
            }
        }
        // Children first, while their parents' counts are those before this piece.
        for part in piece.tables.into_iter().rev() {
            let first_parent = part.table.parent.as_ref().map_or(0, |parent| self.rows_of(parent.id));
            let (_, tally, groups) = self.tables.entry(part.table.id).or_insert_with(|| {
                let profiler = self.profilers.as_ref().map(|all| all.of(part.table.id));
                (part.table.clone(), Tally::default(), Groups { profiler, ..Groups::default() })
            });
            tally.rows += part.batch.num_rows();
            tally.prints.extend(&part.fingerprints, first_parent);
            let rows = self.provenance.with_checksums(part.batch, &part.fingerprints.hashes)?;
            groups.write(&if self.has_several_files { self.provenance.with_file_name(&rows)? } else { rows })?;
        }
        if let Some(first) = piece.rejected.first() {
            self.rejects.first.get_or_insert_with(|| first.error.clone().in_file(self.provenance.file));
            self.rejects.count += piece.rejected.len() as u64;
            self.rejects.keys.extend(piece.rejected_keys);
            self.rejects.has_unknown_keys |= piece.rejected.iter().any(|row| matches!(row.record, Record::Unparsed(_)));
            self.quarantine.write(&self.provenance.quarantine_rows(&piece.rejected, self.key)?)?;
        }
        Ok(())
    }

    /// Ends the row groups, and gives them bronze's own columns.
    pub fn finish(mut self) -> Result<Self> {
        for (_, _, groups) in self.tables.values_mut() {
            groups.finish()?;
            groups.done.iter_mut().try_for_each(|group| self.provenance.add_constants(group))?;
        }
        self.quarantine.finish()?;
        Ok(self)
    }
}

/// A batch so far: its rows in bronze's new files, and what the diff needs to know of them.
pub struct EncodedBatch<'a> {
    attempt: &'a Attempt<'a>,
    /// Bronze; or the landing zone, if only the changed rows are to go on.
    zone: Zone,
    /// By the id of their table in the layout.
    pub tables: BTreeMap<usize, (Tally, Appender<'a>)>,
    pub quarantine: Appender<'a>,
    pub rejects: Rejects,
    pub lines: Vec<LineRun>,
    pub changed: ChangedRows,
    pub profilers: Option<Arc<Profilers>>,
    /// Each delivered file gets files of its own, so that bronze can stand in for it.
    keeps_files_apart: bool,
    last_file: usize,
}

impl<'a> EncodedBatch<'a> {
    pub fn new(attempt: &'a Attempt, zone: Zone, keeps_files_apart: bool, profilers: Option<Arc<Profilers>>) -> Self {
        let quarantine = Appender::new(attempt, Zone::Quarantine, &attempt.home.entity);
        Self {
            attempt,
            zone,
            tables: BTreeMap::new(),
            quarantine,
            rejects: Rejects::default(),
            lines: Vec::new(),
            changed: ChangedRows::default(),
            keeps_files_apart,
            profilers,
            last_file: 0,
        }
    }

    pub fn rows_of(&self, table: usize) -> usize {
        self.tables.get(&table).map_or(0, |(tally, _)| tally.rows)
    }

    /// `expected_chunks` is a guess at how many the batch has, which spares growing the hashes step by step.
    pub fn add(&mut self, chunk: EncodedChunk, expected_chunks: usize) -> Result<()> {
        let first_row = self.rows_of(0);
        self.lines.extend(chunk.lines.iter().map(|run| LineRun { row: run.row + first_row, ..*run }));
        self.changed.extend(chunk.changed, first_row, self.attempt.home.lake.hash_bytes());
        let starts_file = std::mem::replace(&mut self.last_file, chunk.file) != chunk.file;
        for (id, (table, more, groups)) in chunk.tables.into_iter().rev() {
            let first_parent = table.parent.as_ref().map_or(0, |parent| self.rows_of(parent.id));
            let (tally, bronze) = self.tables.entry(id).or_insert_with(|| {
                let mut tally = Tally { rows: 0, prints: Prints::within(self.attempt.home.lake.hash_bytes()) };
                tally.prints.expect(more.prints.keys.len() * expected_chunks * 9 / 8);
                (tally, Appender::new(self.attempt, self.zone, &self.attempt.home.table_name(&table.suffix)))
            });
            tally.rows += more.rows;
            tally.prints.extend(&more.prints, first_parent)?;
            if starts_file && self.keeps_files_apart {
                bronze.end_file()?;
            }
            groups.done.into_iter().try_for_each(|group| bronze.append(group))?;
        }
        self.rejects.count += chunk.rejects.count;
        self.rejects.first = self.rejects.first.take().or(chunk.rejects.first);
        self.rejects.keys.extend(chunk.rejects.keys);
        self.rejects.has_unknown_keys |= chunk.rejects.has_unknown_keys;
        chunk.quarantine.done.into_iter().try_for_each(|group| self.quarantine.append(group))
    }
}
