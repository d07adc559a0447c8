//! An Iceberg table.

use std::path::Path;

use arrow::{array::RecordBatch, datatypes::FieldRef};
use headwater_iceberg::{Column, Commit, DataWriter, Kept, Table};
use headwater_rows::convert::{arrange, match_columns};
use headwater_spec::{Context, Error, Result, pipeline::Mode};
use tempfile::TempDir;

use super::Output;

const TRANSACTION: &str = "headwater.transaction";

/// Makes a table's location reachable.
type Connect = Box<dyn Fn(&Path) -> Result<()>>;

pub struct IcebergTable {
    table: Table,
    connect: Connect,
    mode: Mode,
    /// The table's columns after the write, as it and as Arrow has them, and the positions there of the rows' own.
    columns: Vec<Column>,
    fields: Vec<FieldRef>,
    positions: Vec<usize>,
    transaction: Option<String>,
    writer: DataWriter,
    _draft: TempDir,
}

impl IcebergTable {
    pub fn open(
        table: Table,
        connect: Connect,
        mode: Mode,
        own: &[FieldRef],
        transaction: Option<String>,
    ) -> Result<Self> {
        if table.property(crate::publish::PUBLISHED).is_some() {
            return Err(Error::definition("this table is an entity's `target_format`").remedy("write to another table"));
        }
        table.check_writable()?;
        let columns = table.columns().filter(|_| mode != Mode::Replace).unwrap_or_else(|| table.columns_for(own));
        let fields: Vec<FieldRef> = columns.iter().map(Column::field).collect::<Option<_>>().ok_or_else(|| {
            Error::definition("the table has nested, uuid or fixed columns, which cannot be written")
                .remedy("write to another table")
        })?;
        let positions = match_columns(own, &Vec::from_iter(fields.iter().map(|field| field.name().as_str())))?;
        let draft = tempfile::tempdir().context("make a temporary folder")?;
        let writer = DataWriter::new(draft.path().join("rows"), &fields)?;
        Ok(Self { table, connect, mode, columns, fields, positions, transaction, writer, _draft: draft })
    }

    /// Whether the table has a commit of this one's name.
    pub fn is_done(&self) -> bool {
        self.transaction.is_some()
            && self.table.snapshots().iter().any(|own| own.summary.get(TRANSACTION) == self.transaction.as_ref())
    }
}

impl Output for IcebergTable {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.writer.write(&arrange(&batch, &self.positions, &self.fields)?)
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        let is_new = self.table.location().is_none();
        let folder = self.table.create(&self.columns, None, &[])?;
        let ids = |columns: &[Column]| Vec::from_iter(columns.iter().map(|own| own.id));
        if is_new && ids(&self.table.columns().unwrap_or_default()) != ids(&self.columns) {
            return Err(Error::system("the catalogue has given the new table's columns other ids").remedy("run again"));
        }
        (self.connect)(&folder)?;
        let commit = Commit {
            columns: &self.columns,
            files: vec![self.writer.finish(&folder)?],
            kept: if self.mode == Mode::Append { Kept::All } else { Kept::Listed },
            notes: self.transaction.map(|name| (TRANSACTION.to_owned(), name)).into_iter().collect(),
            expired: Vec::new(),
        };
        self.table.commit(&folder, commit)
    }
}
