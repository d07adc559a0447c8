//! From a batch's encoded rows to the changes of its tables.

use std::collections::BTreeMap;

use arrow::datatypes::FieldRef;
use headwater_formats::data_type_of;
use headwater_lake::{
    Attempt, Ledger, Table, Zone,
    manifest::{CdcMark, Counts, Extent, Spared, TableChange},
    writer::{Appended, Appender, Delivery, Diff, Gone, KeySet, Policy, Target},
};
use headwater_rows::{
    hash,
    parquet::{Group, RowSet},
    preprocess::TableShape,
};
use headwater_spec::{Error, Place, Result, SilverType};

use super::{
    Loader, Replay, Request,
    bronze::Provenance,
    delta::Delta,
    encoded::{EncodedBatch, LineRun, Rejects, Tally},
};

/// Smaller tables are not guarded by `max_delete_percent`.
const GUARDED_ROWS: usize = 100;

/// The commits that a batch is to make.
#[derive(Default)]
pub struct Changes {
    pub commits: Vec<(Table, TableChange)>,
    pub counts: BTreeMap<String, Counts>,
    pub warnings: Vec<Error>,
    /// The batch's rows in the entity's own bronze table.
    pub bronze: BronzeRows,
    pub spared: Option<Spared>,
    /// The batch's rows in the entity's own table, if there are checks to run.
    pub checked_rows: Option<RowSet>,
}

#[derive(Default)]
pub struct BronzeRows {
    pub rows: RowSet,
    pub fields: Vec<FieldRef>,
    /// For a delta, what the rows of each file are.
    pub marks: Vec<CdcMark>,
}

pub struct Tables<'a> {
    pub loader: &'a Loader<'a>,
    pub request: &'a Request,
    pub attempt: &'a Attempt<'a>,
    pub ledger: &'a Ledger,
    pub shapes: &'a [TableShape],
}

/// Which of a table's new rows play no part, and which of its stored rows may go.
struct Scope {
    skipped: Vec<bool>,
    gone: Gone,
}

fn key_columns(shape: &TableShape) -> Vec<String> {
    shape.key.iter().map(|field| format!("{} {}", field.name(), data_type_of(field.data_type()))).collect()
}

impl Tables<'_> {
    pub fn change(&self, mut batch: EncodedBatch) -> Result<Changes> {
        let mut changes = Changes::default();
        let (mut tallies, mut files) = (Vec::new(), Vec::new());
        for (table, shape) in self.shapes.iter().enumerate() {
            let empty = || {
                (
                    Tally::default(),
                    Appender::new(self.attempt, Zone::Bronze, &self.attempt.home.table_name(&shape.suffix)),
                )
            };
            let (tally, bronze) = batch.tables.remove(&table).unwrap_or_else(empty);
            tallies.push(tally);
            files.push(bronze.finish()?);
        }
        let why_untouched = self.why_silver_is_untouched();
        changes.warnings.extend(why_untouched.map(|why| Error::data(why).in_file(self.request.name_of(0))));

        // For each table: which rows of it were skipped, and what its children may lose.
        let mut scopes: Vec<Option<Scope>> = Vec::new();
        for (table, (shape, appended)) in self.shapes.iter().zip(files).enumerate() {
            let rows = RowSet { held: std::mem::take(&mut batch.changed).finish(), ..appended.rows()? };
            if table == 0
                && why_untouched.is_none()
                && self.request.replay.is_none()
                && !self.loader.entity.checks.is_empty()
            {
                changes.checked_rows = Some(appended.rows()?);
            }
            let prints = &tallies[table].prints;
            let place = |row| self.place(table, row, &tallies, &batch.lines);
            let delivery = Delivery { shape, rows: &rows, prints, place: &place };
            let scope = match shape.parent.and_then(|parent| scopes[parent].as_ref()) {
                _ if why_untouched.is_some() || self.loader.recipe.only_appends() => None,
                Some(parent) => Some(Scope {
                    skipped: prints.parent_rows().iter().map(|&row| parent.skipped[row as usize]).collect(),
                    gone: parent.gone.clone(),
                }),
                None => Some(self.own_scope(&delivery, &mut batch.rejects, &batch.lines, &mut changes)?),
            };
            let rejected = if table == 0 { batch.rejects.count } else { 0 };
            scopes.push(self.change_table(table, &delivery, appended, scope, rejected, &mut changes)?);
        }
        if self.shapes.is_empty() && batch.rejects.count > 0 {
            let (read, rejected) = (batch.rejects.count, batch.rejects.count);
            changes.counts.insert(self.attempt.home.entity.clone(), Counts { read, rejected, ..Counts::default() });
        }
        self.quarantine(batch, &mut changes)?;
        Ok(changes)
    }

    fn open(&self, zone: Zone, table: usize, fields: Vec<FieldRef>) -> Result<Target<'_>> {
        let description = self.loader.entity.description.as_deref().filter(|_| table == 0);
        Target::open(
            self.attempt,
            zone,
            &self.attempt.home.table_name(&self.shapes[table].suffix),
            fields,
            description,
            self.ledger,
        )
    }

    /// Changes one table in bronze and silver. Without a scope there is no diff. The result is the scope of its children.
    fn change_table(
        &self,
        table: usize,
        delivery: &Delivery,
        mut appended: Appended,
        scope: Option<Scope>,
        rejected: u64,
        changes: &mut Changes,
    ) -> Result<Option<Scope>> {
        let (shape, rows, settings) = (delivery.shape, delivery.rows, &self.loader.entity.settings);
        let policy = Policy {
            silver_type: settings.silver_type(),
            sort_order: settings.sort_order,
            last_wins: self.request.last_wins,
            slot: self.request.slot,
            zone: self.loader.project.timezone,
            trusts_stored_keys: (self.ledger.identity.as_ref())
                .is_some_and(|(silver_type, keys)| *silver_type == settings.silver_type() && *keys == settings.keys),
        };
        let provenance = self.loader.provenance(self.request, 0, self.ledger);
        let has_marks = self.request.makes_delta() || self.request.extent == Extent::Delta;
        let fields = [
            shape.fields.clone(),
            Provenance { cdc: has_marks.then_some(CdcMark::Change), ..provenance }.bronze_fields()?,
        ]
        .concat();
        let mut bronze = self.open(Zone::Bronze, table, fields.clone())?;
        bronze.check_types()?;
        let mut silver = self.open(Zone::Silver, table, Target::silver_fields(shape, policy.silver_type))?;
        let mut counts = Counts { read: rows.rows() as u64 + rejected, rejected, ..Counts::default() };
        let (mut below, mut marks) = (None, Vec::new());
        if let Some(Scope { skipped, gone }) = scope {
            let mut diff = silver.diff(delivery, policy, skipped, &gone)?;
            if table == 0 {
                self.guard_deletes(&diff, counts.read, silver.exists())?;
            }
            if table == 0 && matches!(&gone, Gone::Except(keys) if !keys.is_empty()) {
                let hashes = silver.retained_keys(&diff, shape)?.iter().map(|key| format!("{key:x}")).collect();
                changes.spared = Some(Spared::Keys { columns: key_columns(shape), hashes });
            }
            counts = Counts { rejected, ..diff.counts(counts.read) };
            if self.request.makes_delta() {
                let delta = Delta { attempt: self.attempt, provenance, data: &shape.fields, fields: &fields };
                (appended, marks) =
                    delta.write(&diff, rows, silver.stored_rows(), self.loader.entity.config.cdc_equal)?;
            }
            let gone = self
                .shapes
                .iter()
                .any(|other| other.parent == Some(table))
                .then(|| silver.gone_below(&diff, delivery, &gone))
                .transpose()?;
            changes.commits.extend(silver.apply(&mut diff, delivery, policy)?);
            below = gone.map(|gone| Scope { skipped: diff.skipped, gone });
        } else {
            let added = self.why_silver_is_untouched().is_none().then_some(rows);
            counts.inserted = added.map_or(0, |rows| rows.rows() as u64);
            changes.commits.extend(silver.append_rows(added)?);
        }
        changes.commits.extend(bronze.append_files(&appended)?);
        changes.counts.insert(self.attempt.home.table_name(&shape.suffix), counts);
        if table == 0 && self.loader.exports_processed_rows() {
            changes.bronze = BronzeRows { rows: appended.rows()?, fields, marks };
        }
        Ok(below)
    }

    fn quarantine(&self, mut batch: EncodedBatch, changes: &mut Changes) -> Result<()> {
        let fields = Provenance::quarantine_fields()?;
        let carried = RowSet::open(self.request.replay.as_ref().map_or(&[][..], |replay| &replay.quarantined))?;
        for group in &carried.groups {
            batch.quarantine.append(Group { rows: group.rows.len(), chunks: carried.chunks(group, &fields)? })?;
        }
        let (files, home) = (batch.quarantine.finish()?, self.attempt.home);
        if !files.is_empty() {
            changes.commits.extend(
                Target::open(self.attempt, Zone::Quarantine, &home.entity, fields, None, self.ledger)?
                    .append_files(&files)?,
            );
        }
        if let Some(first) = batch.rejects.first {
            let more =
                if batch.rejects.count > 1 { format!(" and {} more", batch.rejects.count - 1) } else { String::new() };
            changes.warnings.push(Error {
                message: format!("{}; this row{more} went to quarantine.{}", first.message, home.entity),
                ..first
            });
        }
        Ok(())
    }

    fn why_silver_is_untouched(&self) -> Option<&'static str> {
        let request = self.request;
        let is_trial = matches!(request.extent, Extent::Trial(_));
        match () {
            _ if request.is_whole() && !request.overtaken_by.is_empty() => {
                Some("silver already holds a later snapshot, so this one went to raw and bronze only")
            }
            _ if is_trial && request.entity.config.cdc => {
                Some("silver is what `cdc` compares with, so the trial went to raw and bronze only")
            }
            _ if is_trial && self.loader.recipe.only_appends() => {
                Some("the real load would append these rows again, so the trial went to raw and bronze only")
            }
            _ => None,
        }
    }

    /// The scope of the entity's own table. A rejected row never deletes its key.
    fn own_scope(
        &self,
        delivery: &Delivery,
        rejects: &mut Rejects,
        lines: &[LineRun],
        changes: &mut Changes,
    ) -> Result<Scope> {
        let (request, prints) = (self.request, delivery.prints);
        let newer = self.newer_keys(delivery.shape)?;
        let mut skipped = vec![false; prints.rows()];
        if !newer.is_empty() {
            prints.each_key(|row, key| skipped[row] = newer.contains(&key))?;
        }
        if !request.is_whole() {
            let mut deleted = KeySet::default();
            let ends = lines.iter().skip(1).map(|run| run.row).chain([prints.rows()]);
            let is_deleted = |run: &LineRun| {
                request.files.get(run.file).is_some_and(|file| file.record.cdc == Some(CdcMark::Delete))
            };
            for (run, end) in lines.iter().zip(ends).filter(|(run, _)| is_deleted(run)) {
                skipped[run.row..end].fill(true);
                deleted.extend(&*prints.read(run.row..end)?.0);
            }
            return Ok(Scope { skipped, gone: Gone::Under(deleted) });
        }
        let mut has_unknown_keys = rejects.has_unknown_keys;
        match request.replay.as_ref().and_then(Replay::spared) {
            Some(Spared::Keys { columns, hashes }) if *columns == key_columns(delivery.shape) => {
                rejects.keys.extend(hashes.iter().filter_map(|hash| u128::from_str_radix(hash, 16).ok()));
            }
            other => has_unknown_keys |= other.is_some(),
        }
        if has_unknown_keys && !self.loader.entity.settings.keys.is_empty() {
            changes.spared = Some(Spared::All);
            changes.warnings.push(Error::data(
                "nothing is deleted in this batch, because the keys of some of its rejected rows are unknown",
            ));
            return Ok(Scope { skipped, gone: Gone::Under(KeySet::default()) });
        }
        Ok(Scope { skipped, gone: Gone::Except(std::mem::take(&mut rejects.keys)) })
    }

    /// The keys that newer batches have delivered, which this one must leave alone.
    fn newer_keys(&self, shape: &TableShape) -> Result<KeySet> {
        let home = self.attempt.home;
        let mut keys = KeySet::default();
        for &number in self.request.overtaken_by.iter().filter(|&&number| number <= self.ledger.batches) {
            let rows = RowSet::open(&home.delivered_files(&home.batch(number)?, Zone::Bronze))?;
            for group in &rows.groups {
                let parts = rows.read_group(group, &shape.key, None)?;
                keys.extend(hash::keys(&parts.columns().iter().map(Some).collect::<Vec<_>>(), parts.num_rows()));
            }
        }
        Ok(keys)
    }

    fn guard_deletes(&self, diff: &Diff, rows_read: u64, silver_exists: bool) -> Result<()> {
        let settings = &self.loader.entity.settings;
        let stored = diff.current_rows;
        // Without keys, a changed row is a delete and an insert.
        let replaced = if matches!(settings.silver_type(), SilverType::Replace | SilverType::Append) {
            diff.inserts.len()
        } else {
            0
        };
        let lost = diff.deletes.len().saturating_sub(replaced);
        let percent = 100.0 * lost as f64 / stored.max(1) as f64;
        let limit = settings.max_delete_percent();
        let problem = match () {
            _ if self.request.allow_deletes || !self.request.is_whole() => return Ok(()),
            // A database has confirmed that its table is empty; an empty file may be a failed export.
            _ if rows_read == 0 && !silver_exists && !self.request.reads_database() => {
                "the snapshot is empty: it holds no records".to_owned()
            }
            _ if diff.skipped.is_empty() && lost == stored && stored > 0 => {
                format!("the snapshot is empty, and would delete all {stored} rows")
            }
            _ if stored >= GUARDED_ROWS && percent > limit => {
                format!(
                    "the snapshot would delete {lost} of {stored} rows ({percent:.1}%), over the `max_delete_percent` of {limit}"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::data(problem)
            .in_file(self.request.name_of(0))
            .remedy("check the delivery; if it is right, run again with --allow-deletes"))
    }

    fn place(&self, table: usize, row: u32, tallies: &[Tally], lines: &[LineRun]) -> Place {
        if let Some(parent) = self.shapes[table].parent {
            return self.place(parent, tallies[table].prints.parent_rows()[row as usize], tallies, lines);
        }
        let run = lines[lines.partition_point(|run| run.row <= row as usize) - 1];
        Place {
            file: Some(self.request.name_of(run.file).to_owned()),
            line: Some(run.line + u64::from(row) - run.row as u64),
            column: None,
        }
    }
}
