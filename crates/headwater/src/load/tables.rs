//! From a batch's encoded rows to the changes of its tables.

use std::collections::BTreeMap;

use headwater_lake::{
    Attempt, Ledger, Table, Zone,
    manifest::{Counts, TableChange},
    writer::{Appender, Delivery, Diff, Gone, KeySet, Policy, Target},
};
use headwater_rows::{hash, parquet::RowSet, preprocess::TableShape};
use headwater_spec::{Error, Place, Result, SilverType};

use super::{
    Loader, Request,
    bronze::Provenance,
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
}

pub struct Tables<'a> {
    pub loader: &'a Loader<'a>,
    pub request: &'a Request,
    pub attempt: &'a Attempt<'a>,
    pub ledger: &'a Ledger,
    pub shapes: &'a [TableShape],
}

/// What a table's diff means for its children.
struct Verdict {
    skipped: Vec<bool>,
    gone: Gone,
}

impl Tables<'_> {
    pub fn change(&self, mut batch: EncodedBatch) -> Result<Changes> {
        let (home, entity) = (self.attempt.home, self.loader.entity);
        let settings = &entity.settings;
        let policy =
            Policy { silver_type: settings.silver_type(), sort_order: settings.sort_order, slot: self.request.slot };
        let is_overtaken = policy.silver_type.is_whole() && !self.request.overtaken_by.is_empty();
        let mut changes = Changes::default();
        let (mut tallies, mut files) = (Vec::new(), Vec::new());
        for (table, shape) in self.shapes.iter().enumerate() {
            let empty =
                || (Tally::default(), Appender::new(self.attempt, Zone::Bronze, &home.table_name(&shape.suffix)));
            let (tally, bronze) = batch.tables.remove(&table).unwrap_or_else(empty);
            tallies.push(tally);
            files.push(bronze.finish()?);
        }

        let mut verdicts: Vec<Option<Verdict>> = Vec::new();
        for (table, (shape, appended)) in self.shapes.iter().zip(&files).enumerate() {
            let name = home.table_name(&shape.suffix);
            let open = |zone, fields| {
                Target::open(
                    self.attempt,
                    zone,
                    &name,
                    fields,
                    entity.description.as_deref().filter(|_| table == 0),
                    self.ledger,
                )
            };
            let bronze = open(Zone::Bronze, [shape.fields.clone(), Provenance::bronze_fields()?].concat())?;
            changes.commits.extend(bronze.append_files(appended)?);
            let mut silver = open(Zone::Silver, Target::silver_fields(shape, policy.silver_type))?;
            let rows = appended.rows()?;
            let rejected = if table == 0 { batch.rejects.count } else { 0 };
            let mut counts = Counts { read: rows.rows() as u64 + rejected, rejected, ..Counts::default() };
            let mut verdict = None;
            if is_overtaken || policy.silver_type == SilverType::Append {
                counts.inserted = if is_overtaken { 0 } else { rows.rows() as u64 };
                changes.commits.extend(silver.append_rows((!is_overtaken).then_some(&rows))?);
            } else {
                let fingerprints = &tallies[table].fingerprints;
                let place = |row| self.place(table, row, &tallies, &batch.lines);
                let delivery = Delivery { shape, rows: &rows, fingerprints, place: &place };
                let own_gone;
                let (skipped, gone) = match shape.parent.and_then(|parent| verdicts[parent].as_ref()) {
                    Some(parent) => (
                        fingerprints.parent_rows.iter().map(|&row| parent.skipped[row as usize]).collect(),
                        &parent.gone,
                    ),
                    None => {
                        own_gone = self.gone(&mut batch.rejects, &mut changes.warnings);
                        let newer = self.newer_keys(shape)?;
                        (
                            fingerprints.keys.iter().map(|key| !newer.is_empty() && newer.contains(key)).collect(),
                            &own_gone,
                        )
                    }
                };
                let diff = silver.diff(&delivery, policy, skipped, gone)?;
                if table == 0 {
                    self.guard_deletes(&diff, counts.read, silver.exists())?;
                }
                (counts.inserted, counts.updated, counts.deleted) =
                    (diff.inserts.len() as u64, diff.updates.len() as u64, diff.deletes.len() as u64);
                let below = self
                    .shapes
                    .iter()
                    .any(|other| other.parent == Some(table))
                    .then(|| silver.gone_below(&diff, &delivery, gone));
                changes.commits.extend(silver.apply(&diff, &delivery, policy)?);
                verdict = below.map(|gone| Verdict { skipped: diff.skipped, gone });
            }
            verdicts.push(verdict);
            changes.counts.insert(name, counts);
        }

        if is_overtaken {
            changes.warnings.push(
                Error::data("silver already holds a later snapshot, so this one went to raw and bronze only")
                    .in_file(&self.request.files[0].record.path),
            );
        }
        if let Some(first) = batch.rejects.first {
            let quarantine = Target::open(
                self.attempt,
                Zone::Quarantine,
                &home.entity,
                Provenance::quarantine_fields()?,
                None,
                self.ledger,
            )?;
            changes.commits.extend(quarantine.append_files(&batch.quarantine.finish()?)?);
            let more =
                if batch.rejects.count > 1 { format!(" and {} more", batch.rejects.count - 1) } else { String::new() };
            changes.warnings.push(Error {
                message: format!("{}; this row{more} went to quarantine.{}", first.message, home.entity),
                ..first
            });
        }
        Ok(changes)
    }

    /// Which stored rows of the entity's own table may be deleted. A rejected row never deletes its key.
    fn gone(&self, rejects: &mut Rejects, warnings: &mut Vec<Error>) -> Gone {
        let settings = &self.loader.entity.settings;
        if !settings.silver_type().is_whole() {
            return Gone::Under(KeySet::default());
        }
        if settings.keys.is_empty() {
            return Gone::Except(KeySet::default());
        }
        if rejects.has_unknown_keys {
            warnings.push(Error::data(
                "nothing is deleted in this batch, because the keys of rows that could not be parsed are unknown",
            ));
            return Gone::Under(KeySet::default());
        }
        Gone::Except(std::mem::take(&mut rejects.keys))
    }

    /// The keys that newer batches have delivered, which this one must leave alone.
    fn newer_keys(&self, shape: &TableShape) -> Result<KeySet> {
        let home = self.attempt.home;
        let mut keys = KeySet::default();
        for &number in self.request.overtaken_by.iter().filter(|&&number| number <= self.ledger.batches) {
            let rows = RowSet::open(&home.delivered_files(&home.batch(number)?))?;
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
        // Under `replace`, a changed row is a delete and an insert.
        let replaced = if settings.silver_type() == SilverType::Replace { diff.inserts.len() } else { 0 };
        let lost = diff.deletes.len().saturating_sub(replaced);
        let percent = 100.0 * lost as f64 / stored.max(1) as f64;
        let limit = settings.max_delete_percent();
        let problem = match () {
            _ if self.request.allow_deletes || !settings.silver_type().is_whole() => return Ok(()),
            _ if rows_read == 0 && !silver_exists => "the snapshot is empty: it holds no records".to_owned(),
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
            .in_file(&self.request.files[0].record.path)
            .remedy("check the delivery; if it is right, run again with --allow-deletes"))
    }

    fn place(&self, table: usize, row: u32, tallies: &[Tally], lines: &[LineRun]) -> Place {
        if let Some(parent) = self.shapes[table].parent {
            return self.place(parent, tallies[table].fingerprints.parent_rows[row as usize], tallies, lines);
        }
        let run = lines[lines.partition_point(|run| run.row <= row as usize) - 1];
        Place {
            file: Some(self.request.files[run.file].record.path.clone()),
            line: Some(run.line + u64::from(row) - run.row as u64),
            column: None,
        }
    }
}
