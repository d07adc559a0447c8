//! A batch's checks, profile and signals.

use std::{collections::BTreeMap, sync::Arc};

use headwater_engine::{Catalog, CheckResult, Circumstances, Stored, check_stored};
use headwater_lake::{Ledger, Zone, manifest::Extent};
use headwater_quality::{
    batches::{BatchRecord, StoredColumn},
    signals::Arrival,
};
use headwater_rows::{preprocess::TableShape, profile::Profiler};
use headwater_spec::{Error, Family, Result};
use parking_lot::Mutex;

use super::{Loader, Request, tables::Changes};
use crate::EntityReport;

/// Those of one pass, by the id of their table.
#[derive(Default)]
pub struct Profilers(Mutex<BTreeMap<usize, Arc<Profiler>>>);

impl Profilers {
    pub fn of(&self, table: usize) -> Arc<Profiler> {
        self.0.lock().entry(table).or_default().clone()
    }
}

/// A batch that is ready to commit.
pub struct Candidate<'a> {
    pub loader: &'a Loader<'a>,
    pub request: &'a Request,
    pub ledger: &'a Ledger,
    pub shapes: &'a [TableShape],
    /// The number of rows in each of `shapes`.
    pub rows: &'a [usize],
    pub profilers: Option<&'a Profilers>,
    pub schema_changes: &'a [String],
}

impl Candidate<'_> {
    /// Fails if a check does, and otherwise stores the profile.
    pub fn assess(&self, changes: &mut Changes, report: &mut EntityReport) -> Result<()> {
        let (home, request) = (&self.loader.home, self.request);
        let BatchRecord { mut history, columns, .. } = BatchRecord::latest(home, self.ledger)?;
        report.add_checks(self.check(changes, &history.volumes)?)?;

        let named = || self.shapes.iter().map(|shape| (home.table_name(&shape.suffix), shape));
        let profile = |(table, (name, shape)): (usize, (String, &TableShape))| {
            Some(self.profilers?.of(table).finish(name, self.rows[table] as u64, &shape.fields))
        };
        let profiles = named().enumerate().filter_map(profile).collect::<Result<Vec<_>>>()?;
        let lacking = named().take(usize::from(self.rows.first() > Some(&0)));
        let mut missing: Vec<String> =
            lacking.flat_map(|(name, shape)| shape.missing.iter().map(move |own| format!("{name}.{own}"))).collect();
        missing.sort();
        let is_odd = match request.extent {
            Extent::Everything => self.loader.entity.is_partial(),
            extent => matches!(extent, Extent::Trial(_) | Extent::Delta) || !request.overtaken_by.is_empty(),
        };
        let arrival = Arrival {
            slot: request.slot,
            counts: changes.counts.get(&home.entity).copied().unwrap_or_default(),
            has_changes: changes.counts.values().any(|counts| counts.inserted + counts.updated + counts.deleted > 0),
            is_whole: request.is_whole(),
            is_comparable: !is_odd && request.entity.kind.family() != Family::Queue,
            profiles: &profiles,
            schema_changes: self.schema_changes,
            missing: &missing,
        };
        let (signals, untold) = arrival.compare(&mut history);
        if request.replay.is_none() {
            report.warn(signals[..untold].iter().map(|signal| Error::data(&signal.message)));
            report.checks.extend(signals.iter().cloned());
        }
        let own = named().map(|(name, shape)| (name, shape.fields.iter().map(StoredColumn::of).collect()));
        let (batch, columns) = (self.ledger.batches + 1, columns.into_iter().chain(own).collect());
        BatchRecord { batch, slot: request.slot, loaded_at: request.loaded_at, profiles, columns, signals, history }
            .save(home)
    }

    /// The checks see silver as the batch would leave it. A replay's batches have passed theirs.
    fn check(&self, changes: &mut Changes, volumes: &[u64]) -> Result<Vec<CheckResult>> {
        let Self { loader, request, .. } = *self;
        let Some((shape, delivered)) = self.shapes.first().zip(changes.checked_rows.take()) else {
            return Ok(Vec::new());
        };
        let rows = loader.home.rows_after(Zone::Silver, &loader.home.entity, &changes.commits)?;
        let table = Stored { rows, fields: shape.fields.clone(), closed_at: crate::quality::closed_at(loader.entity) };
        let stands_alone = !request.is_whole() && shape.missing.is_empty();
        let batch = stands_alone.then(|| Stored { rows: delivered, fields: shape.fields.clone(), closed_at: None });
        let circumstances = Circumstances {
            table: Some((Zone::Silver, loader.home.entity.clone())),
            now: request.slot,
            loaded_at: request.slot,
            history: volumes.to_vec(),
            volume: changes.counts.get(&loader.home.entity).map(|counts| counts.read),
            ..Circumstances::new(Some(Catalog { project: loader.project, lake: loader.lake }), loader.memory)
        };
        check_stored(&loader.entity.checks, table, batch, &circumstances)
    }
}
