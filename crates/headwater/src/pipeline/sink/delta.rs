//! A Delta table, in the gold zone or anywhere else.

use std::{fs::File, path::PathBuf};

use arrow::{
    array::RecordBatch,
    datatypes::{Field, FieldRef},
};
use headwater_formats::{arrow_type, data_type_of};
use headwater_lake::{
    Home, Ledger, NewData, Replaced, Table, Zone,
    writer::{Gone, KeySet, Staged, Target},
};
use headwater_rows::{
    Encoding,
    convert::{arrange, match_columns},
    parquet::RowSet,
    preprocess::TableShape,
};
use headwater_spec::{Context, Error, Result, names, pipeline::Mode};
use headwater_store::{self as store, Draft, Lock};

use super::{Output, parts::Parts};

pub struct DeltaTable {
    table: Table,
    /// A gold table's, which keeps its key index.
    home: Option<Home>,
    mode: Mode,
    /// The table's columns after the write, and the positions there of the rows' own.
    fields: Vec<FieldRef>,
    positions: Vec<usize>,
    keys: Vec<usize>,
    partition_by: Vec<String>,
    parts: Parts,
    name: String,
    draft: Draft,
    transaction: Option<String>,
    _locks: (Option<File>, Option<Lock>),
}

/// The columns as a lake's tables have them.
fn table_fields(own: &[FieldRef]) -> Vec<FieldRef> {
    let mut fields: Vec<FieldRef> = Vec::new();
    for field in own {
        let name = names::unique(&names::clean(field.name()), |name| {
            fields.iter().any(|taken| names::fold(taken.name()) == name)
        });
        fields.push(
            Field::new(name, arrow_type(data_type_of(field.data_type())), true)
                .with_metadata(field.metadata().clone())
                .into(),
        );
    }
    fields
}

impl DeltaTable {
    pub fn open(
        folder: PathBuf,
        home: Option<Home>,
        mode: Mode,
        own: &[FieldRef],
        keys: &[usize],
        partition_by: &[usize],
        held_bytes: usize,
    ) -> Result<Self> {
        let lock = home.as_ref().map(|home| home.lock(|| {})).transpose()?;
        let locks = ((lock.is_none() && folder.is_dir()).then(|| store::lock_folder(&folder)).transpose()?, lock);
        let table = Table::open(folder.clone())?;
        table.check_writable()?;
        let mut fields = table_fields(own);
        let mut positions: Vec<usize> = (0..own.len()).collect();
        let mut partition_by: Vec<String> = partition_by.iter().map(|&column| fields[column].name().clone()).collect();
        if let Some((stored, partitions)) = table.layout().filter(|_| mode != Mode::Replace) {
            let names: Vec<&str> = stored.iter().map(|field| field.name().as_str()).collect();
            positions = match_columns(&fields, &names).map_err(|error| error.in_file(folder.display()))?;
            let is_alike =
                partition_by.iter().map(|name| names::fold(name)).eq(partitions.iter().map(|name| names::fold(name)));
            if !(is_alike || partition_by.is_empty()) {
                return Err(Error::definition(format!("the table is partitioned by [{}]", partitions.join(", ")))
                    .remedy("remove `partition_by`, or overwrite the table"));
            }
            if mode == Mode::Upsert && !table.is_plain() {
                return Err(Error::definition(
                    "a table with partitions, nested columns or narrow numbers cannot be upserted",
                )
                .remedy("overwrite it, or append"));
            }
            (fields, partition_by) = (stored, partitions);
        }
        let keys = keys.iter().map(|&key| positions[key]).collect();
        let columns =
            partition_by.iter().filter_map(|name| fields.iter().position(|field| field.name() == name)).collect();
        let (draft, name) = (Draft::near(&folder)?, format!("{}.parquet", uuid::Uuid::new_v4().simple()));
        let parts = Parts::new(
            (draft.path().to_owned(), name.clone()),
            fields.clone(),
            columns,
            Encoding::PARQUET,
            held_bytes,
        )?;
        Ok(Self {
            table,
            home,
            mode,
            fields,
            positions,
            keys,
            partition_by,
            parts,
            name,
            draft,
            transaction: None,
            _locks: locks,
        })
    }

    /// Names the commit. False if the table has one of that name.
    pub fn claim(&mut self, transaction: String) -> Result<bool> {
        Ok(self.table.transaction_version(self.transaction.insert(transaction))?.is_none())
    }

    /// Changes only the files that hold a changed row, as an entity's upsert does.
    fn upsert(self, rows: &RowSet) -> Result<()> {
        let scratch = tempfile::tempdir().context("make a temporary folder")?;
        let home = self.home.clone().unwrap_or_else(|| Home::scratch(scratch.path()));
        let mut shape = TableShape::keyed(self.fields.clone(), &self.keys);
        let is_missing = |(position, _): &(usize, &FieldRef)| !self.positions.contains(position);
        shape.missing =
            self.fields.iter().enumerate().filter(is_missing).map(|(_, field)| field.name().clone()).collect();
        let attempt = home.begin(self.table.version().map_or(0, |version| version + 1))?;
        let mut staged = Staged::new(&attempt, shape);
        rows.groups.iter().try_for_each(|group| staged.write(rows.read_group(group, &self.fields, None)?))?;
        let target = Target::as_it_is(&attempt, Zone::Gold, self.table, &Ledger::default());
        let (_, change) = staged.merge_into(target, &Gone::Under(KeySet::default()))?;
        change.map_or(Ok(()), |(table, change)| attempt.commit_alone(table, &change))
    }
}

impl Output for DeltaTable {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.parts.write(
            arrange(&batch, &self.positions, &self.fields)
                .map_err(|error| error.in_file(self.table.folder().display()))?,
        )
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        let written = self.parts.finish()?;
        let drafted = |folder: &PathBuf| self.draft.path().join(folder).join(&self.name);
        if self.mode == Mode::Upsert && self.table.version().is_some() {
            let rows = RowSet::open(&written.iter().map(|part| drafted(&part.folder)).collect::<Vec<_>>())?;
            return self.upsert(&rows);
        }
        let mut files = Vec::new();
        for part in written {
            let path = part.folder.join(&self.name);
            store::rename(&drafted(&part.folder), &self.table.folder().join(&path))?;
            files.push(NewData { path, partition_values: part.values, stats: part.stats });
        }
        let replaces_layout = self.mode == Mode::Replace || self.table.version().is_none();
        if let Some(home) = self.home.as_ref().filter(|_| self.mode != Mode::Append) {
            home.forget_indexes()?;
        }
        let stored =
            self.table.layout().filter(|(_, partitions)| *partitions == self.partition_by && !partitions.is_empty());
        let replaced = match self.mode {
            Mode::Append => Replaced::Nothing,
            // As in a folder of files. The partitions that stay must still fit the table's columns.
            Mode::Replace
                if stored
                    .as_ref()
                    .is_some_and(|(fields, _)| fields.iter().all(|field| self.fields.contains(field))) =>
            {
                Replaced::Partitions
            }
            Mode::Replace if stored.is_some() => {
                return Err(Error::data(
                    "the partitioned table has columns that the result lacks, or has under another type",
                )
                .in_file(self.table.folder().display())
                .remedy("keep its columns, or remove the table to start it afresh"));
            }
            _ => Replaced::All,
        };
        let layout = replaces_layout.then_some((&*self.fields, &*self.partition_by));
        self.table.commit_files(files, replaced, layout, self.transaction.as_deref())?;
        // The rows are written, so a failure here must not make anyone append them again.
        _ = self.home.as_ref().filter(|_| self.mode == Mode::Append).map(compact);
        Ok(())
    }
}

fn compact(home: &Home) -> Result<()> {
    let (attempt, table) = (home.begin(0)?, home.lake.table(Zone::Gold, &home.entity)?);
    let target = table.is_plain().then(|| Target::as_it_is(&attempt, Zone::Gold, table, &Ledger::default()));
    let change = target.map(|target| target.compact(false)).transpose()?.flatten();
    change.map_or(Ok(()), |(table, change)| attempt.commit_alone(table, &change))
}
