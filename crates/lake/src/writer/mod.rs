//! The table writer. A batch's rows are encoded once, into bronze's files; silver is then changed by
//! comparing hashes, and by copying those encoded columns wherever it can.

mod balance;
mod compact;
mod diff;
mod edit;
mod history;
mod index;
mod indexed;
mod matching;
mod output;
mod rewrite;
mod staged;

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use chrono::{DateTime, Utc};
use headwater_formats::{data_type_of, is_widening};
use headwater_rows::{Prints, parquet::RowSet, preprocess::TableShape};
use headwater_spec::{Error, Place, Result, SilverType, SortOrder};

use self::{
    compact::Compaction,
    edit::Edit,
    index::{KeptIndex, Stored},
};
pub use self::{
    diff::{Diff, Gone, KeySet},
    indexed::Indexed,
    output::{Appended, Appender},
    staged::Staged,
};
use crate::{Attempt, Ledger, Table, Zone, manifest::TableChange};

/// How a batch changes silver.
#[derive(Clone, Copy)]
pub struct Policy {
    pub silver_type: SilverType,
    pub sort_order: SortOrder,
    /// The rows are events in order, so of those that have one key the last is current.
    pub last_wins: bool,
    pub slot: DateTime<Utc>,
    /// Of times that name none.
    pub zone: chrono_tz::Tz,
    /// Earlier batches have made sure that no two stored rows have one key.
    pub trusts_stored_keys: bool,
}

/// One table's part of a batch.
pub struct Delivery<'a> {
    pub shape: &'a TableShape,
    pub rows: &'a RowSet,
    pub prints: &'a Prints,
    /// Where a row came from.
    pub place: &'a (dyn Fn(u32) -> Place + Sync),
}

/// A table that an attempt is changing.
pub struct Target<'a> {
    attempt: &'a Attempt<'a>,
    table: Table,
    change: TableChange,
    fields: Vec<FieldRef>,
    /// The live files, once they are needed: their names and sizes, their rows, and their key index.
    files: Vec<(String, u64)>,
    rows: RowSet,
    index: KeptIndex,
    compaction: Compaction,
}

impl<'a> Target<'a> {
    /// Opens the table, which is to have `fields` after the batch.
    pub fn open(
        attempt: &'a Attempt,
        zone: Zone,
        name: &str,
        mut fields: Vec<FieldRef>,
        description: Option<&str>,
        ledger: &Ledger,
    ) -> Result<Self> {
        let table = attempt.home.table(zone, name, ledger)?;
        // Bronze's old rows keep the columns that an earlier export added. In silver, a column would turn null with no trace in the feed.
        let others = table.other_fields(&fields);
        if let Some(field) = others.first().filter(|_| zone == Zone::Silver) {
            return Err(Error::definition(format!(
                "the settings no longer make the column `{}` of {name}",
                field.name()
            ))
            .remedy(format!("run `headwater rebuild {}`", attempt.home.entity)));
        }
        fields.extend(others);
        let actions = table.schema_actions(&fields, &[], zone == Zone::Silver, description)?;
        let mut target = Self { fields, ..Self::as_it_is(attempt, zone, table, ledger) };
        target.change.actions = actions;
        Ok(target)
    }

    /// A [plain](Table::is_plain) table whose columns are to stay as they are.
    pub fn as_it_is(attempt: &'a Attempt, zone: Zone, table: Table, ledger: &Ledger) -> Self {
        let name = table.folder().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (version, follows) = (table.version().map_or(0, |version| version + 1), ledger.batch_of(zone, &name));
        let change = TableChange { zone, table: name, version, follows, actions: Vec::new(), delivered: Vec::new() };
        let (files, rows, index) = Default::default();
        Self { attempt, fields: table.fields(), table, change, files, rows, index, compaction: Compaction::Usual }
    }

    /// Silver's columns for a table of this shape.
    pub fn silver_fields(shape: &TableShape, silver_type: SilverType) -> Vec<FieldRef> {
        let period = (silver_type == SilverType::Scd2).then(history::period_fields);
        shape.fields.iter().cloned().chain(period.into_iter().flatten().map(Arc::new)).collect()
    }

    pub fn exists(&self) -> bool {
        self.table.version().is_some()
    }

    fn open_files(&mut self) -> Result<()> {
        self.files = self.table.files()?;
        self.rows = self.table.row_set()?;
        Ok(())
    }

    /// Opens the files if a column's type has changed, since they must then be written again.
    fn open_retyped_files(&mut self) -> Result<()> {
        if self.table.retyped(&self.fields).is_empty() { Ok(()) } else { self.open_files() }
    }

    /// Refuses a change of type that could lose values.
    pub fn check_types(&mut self) -> Result<()> {
        self.open_retyped_files()?;
        for (field, stored) in self.table.retyped(&self.fields) {
            let wanted = data_type_of(field.data_type());
            let has_values = self.rows.files.iter().any(|file| file.has(field));
            if has_values && !stored.is_some_and(|stored| is_widening(stored, wanted, 0)) {
                let stored = stored.map_or("another type".to_owned(), |stored| stored.to_string());
                return Err(Error::data(format!("the column is stored as {stored}, but would now be {wanted}"))
                    .in_column(field.name())
                    .remedy("set the field's `type`, or cast in its substitution, and run `headwater rebuild`"));
            }
        }
        Ok(())
    }

    /// Adds files that already lie in the table's folder. The types must have been [checked](Self::check_types).
    pub fn append_files(mut self, appended: &Appended) -> Result<Option<(Table, TableChange)>> {
        self.change.delivered = appended.files.iter().map(|(name, _)| name.clone()).collect();
        let added = appended.files.iter().map(|(name, written)| output::add_action(name, written, true));
        self.change.actions.extend(added);
        self.write(&Edit::default(), &RowSet::default(), None)
    }

    /// Makes such files the whole table.
    pub fn replace_files(mut self, appended: &Appended) -> Result<Option<(Table, TableChange)>> {
        self.change.actions.extend(self.table.files()?.iter().map(|file| output::remove_action(file, true)));
        self.compaction = Compaction::Off;
        self.append_files(appended)
    }

    /// Adds all of `rows`, or none, without looking at keys.
    pub fn append_rows(mut self, rows: Option<&RowSet>) -> Result<Option<(Table, TableChange)>> {
        self.open_retyped_files()?;
        let none = RowSet::default();
        let rows = rows.unwrap_or(&none);
        self.write(&Edit { added: (0..rows.rows() as u32).collect(), ..Edit::default() }, rows, None)
    }

    /// Works out what `delivery` changes. Rows that are `skipped` play no part.
    pub fn diff(&mut self, delivery: &Delivery, policy: Policy, skipped: Vec<bool>, gone: &Gone) -> Result<Diff> {
        self.open_files()?;
        self.keep_index_if_it_fits();
        Diff::new(&Stored { target: self, shape: delivery.shape }, delivery, policy, skipped, gone)
    }

    /// The rows that a diff's old row numbers refer to.
    pub fn stored_rows(&self) -> &RowSet {
        &self.rows
    }

    /// What the children of a table that was diffed under `gone` may lose.
    pub fn gone_below(&self, diff: &Diff, delivery: &Delivery, gone: &Gone) -> Result<Gone> {
        let stored = Stored { target: self, shape: delivery.shape };
        if let Gone::Except(_) = gone {
            return Ok(Gone::Except(stored.keys(&diff.retained)?.into_iter().collect()));
        }
        let mut keys: KeySet = stored.keys(&diff.deletes)?.into_iter().collect();
        delivery.prints.each_key(|row, key| keys.extend((!diff.skipped[row]).then_some(key)))?;
        Ok(Gone::Under(keys))
    }

    /// Writes the files that carry out `diff`, which loses its inserts. `None` if the table is to stay as it is.
    pub fn apply(self, diff: &mut Diff, delivery: &Delivery, policy: Policy) -> Result<Option<(Table, TableChange)>> {
        let edit = match policy.silver_type {
            SilverType::Scd2 => history::edit(diff, &self.rows, delivery, policy)?,
            _ => Edit::new(diff, &self.rows, delivery, policy)?,
        };
        self.write(&edit, delivery.rows, Some(delivery))
    }
}
