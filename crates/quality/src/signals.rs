//! Warnings that need no configuration. Each is a [`CheckResult`] of the type `signal`, and quotes no value.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use headwater_engine::{Catalog, CheckResult, Origins, Verdict, spell_duration};
use headwater_lake::{Home, Ledger, Zone, manifest::Counts};
use headwater_rows::profile::TableProfile;
use headwater_spec::{Entity, Result, Severity, SilverType};

use crate::{
    Standing,
    batches::{History, remember},
    lineage::Lineage,
};

pub const SIGNAL: &str = "signal";
pub const ROW_COUNT: &str = "row_count";
pub const UNRESOLVED: &str = "unresolved";
pub const SENSITIVE: &str = "sensitive";
pub const RECONCILIATION: &str = "reconciliation";
/// Deliveries that come closer together are someone trying things out, and no rhythm.
const SHORTEST_RHYTHM: TimeDelta = TimeDelta::minutes(5);

fn signal(name: impl ToString, rows: u64, message: String) -> CheckResult {
    CheckResult {
        name: name.to_string(),
        kind: SIGNAL.to_owned(),
        outcome: Verdict::Warn,
        passed: false,
        message,
        severity: Severity::Warn,
        failed_rows: rows,
        sample: Vec::new(),
    }
}

/// A batch, as far as signals go.
pub struct Arrival<'a> {
    pub slot: DateTime<Utc>,
    pub counts: Counts,
    pub has_changes: bool,
    /// It holds all of the source's rows.
    pub is_whole: bool,
    /// Its size means something. That of a queue's batch, or of a full read among partial ones, does not.
    pub is_comparable: bool,
    pub profiles: &'a [TableProfile],
    pub schema_changes: &'a [String],
    /// The stored columns that it lacks, as `table.column`.
    pub missing: &'a [String],
}

impl Arrival<'_> {
    /// How the batch differs from those before it. The ones that no other message of a run tells come first, and the
    /// number says how many they are.
    pub fn compare(&self, history: &mut History) -> (Vec<CheckResult>, usize) {
        let mut signals = Vec::new();
        if self.is_comparable {
            signals.extend(self.row_count(&history.volumes).into_iter().chain(self.null_rates(history)));
            remember(&mut history.volumes, self.counts.read);
        }
        if self.has_changes && history.changes.last().is_none_or(|last| *last < self.slot) {
            remember(&mut history.changes, self.slot);
        }
        let untold = signals.len();
        let missing = self.missing.iter().map(|name| format!("column {name} is missing"));
        let drift: Vec<String> = self.schema_changes.iter().cloned().chain(missing).collect();
        signals.extend((!drift.is_empty()).then(|| signal("schema_drift", 0, drift.join("; "))));
        let Counts { rejected, read, .. } = self.counts;
        let message = format!("{rejected} of the batch's {read} rows went to quarantine");
        signals.extend((rejected > 0).then(|| signal("quarantine", rejected, message)));
        (signals, untold)
    }

    fn row_count(&self, before: &[u64]) -> Option<CheckResult> {
        let (rows, low, high) = (self.counts.read, *before.iter().min()?, *before.iter().max()?);
        let off = low.saturating_sub(rows).max(rows.saturating_sub(high));
        // The size of a partial read varies by chance, so it must have been steady, and now be off by more than that.
        let is_sure = self.is_whole || (before.len() >= 3 && high <= 2 * low && off * off > 9 * low);
        let usual = if low == high { low.to_string() } else { format!("{low} to {high}") };
        (is_sure && off >= 2 && (rows * 5 < low * 3 || rows > 2 * high))
            .then(|| signal(ROW_COUNT, 0, format!("the batch has {rows} rows, where earlier ones had {usual}")))
    }

    fn null_rates(&self, history: &mut History) -> Vec<CheckResult> {
        let (mut signals, rows_before) = (Vec::new(), history.volumes.iter().sum::<u64>().max(1));
        for table in self.profiles.iter().filter(|table| table.rows > 0) {
            for column in &table.columns {
                let (name, rate) =
                    (format!("{}.{}", table.table, column.name), column.nulls as f32 / table.rows as f32);
                let before = history.null_rates.entry(name.clone()).or_default();
                let chance = 1.5 / (table.rows.min(rows_before) as f32).sqrt();
                let is_unusual =
                    |usual: &f32| rate > usual + chance.max(0.2) || (rate - usual == 1.0 && table.rows > 1);
                let usual = before.iter().copied().reduce(f32::max).filter(is_unusual);
                if let Some(usual) = usual.filter(|_| !self.missing.contains(&name)) {
                    let (now, usual) = (100.0 * rate, 100.0 * usual);
                    let message =
                        format!("{name} is null in {now:.0}% of the batch, where it was in at most {usual:.0}%");
                    signals.push(signal(format!("null_rate({})", column.name), column.nulls, message));
                }
                remember(before, rate);
            }
        }
        signals
    }
}

/// An entity is late if its schedule's slot has not been run, and stale if it has been but brings no news.
pub fn overdue(entity: &Entity, standing: &Standing, now: DateTime<Utc>, zone: Tz) -> Option<CheckResult> {
    let (last_slot, changes) = (standing.last_slot?, &standing.changes);
    let next = |slot| entity.schedule.as_ref()?.next(slot, zone);
    let due = next(last_slot).and_then(|due| Some((due, next(due)? - due)));
    if let Some((due, _)) = due.filter(|(due, period)| now > *due + (*period / 2).max(SHORTEST_RHYTHM)) {
        return Some(signal("late", 0, format!("it was due {} ago, and has not run", spell_duration(now - due))));
    }
    let gaps: Vec<TimeDelta> = changes.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let (quiet, limit) = match gaps.iter().min().zip(gaps.iter().max()).filter(|_| gaps.len() >= 2) {
        // A weekend makes one gap three times the others.
        Some((&least, &most)) if least >= SHORTEST_RHYTHM && most <= least * 4 => (now - *changes.last()?, most * 2),
        Some(_) => return None,
        None => (now - standing.loaded_slot?, (due?.1 * 3).max(TimeDelta::days(3))),
    };
    let [for_long, usual] = [quiet, limit].map(spell_duration);
    (quiet > limit)
        .then(|| signal("stale", 0, format!("nothing new has come for {for_long}, and more than {usual} is unusual")))
}

pub fn unresolved(counts: &BTreeMap<String, u64>) -> Vec<CheckResult> {
    let orphans = counts.iter().filter(|(_, rows)| **rows > 0);
    let said = |name, rows| format!("{rows} row{} whose {name} is not there", if rows == 1 { "" } else { "s" });
    orphans.map(|(name, &rows)| signal(format!("{UNRESOLVED}({name})"), rows, said(name, rows))).collect()
}

pub fn failed_run(cause: Option<String>) -> CheckResult {
    let message = cause.map_or("the last run failed".to_owned(), |cause| format!("the last run failed: {cause}"));
    signal("failed_run", 0, message)
}

/// For a pipeline's columns. What gold passes on to gold has been reported where it came in.
pub fn sensitive(lineage: &Lineage, catalog: Catalog, columns: &[(String, Origins)]) -> Vec<CheckResult> {
    let of_column = |(name, origins): &(String, Origins)| {
        let origin = lineage.in_clear(catalog, origins).find(|place| !place.table.starts_with("gold."))?;
        Some(signal(
            format!("{SENSITIVE}({name})"),
            0,
            format!("the sensitive {origin} reaches the column {name} with no mask"),
        ))
    };
    columns.iter().filter_map(of_column).collect()
}

/// Compares the rows of the main tables with what the batches add up to.
pub fn reconcile(home: &Home, ledger: &Ledger) -> Result<Option<CheckResult>> {
    let keeps_versions = ledger.identity.as_ref().is_some_and(|(silver_type, _)| *silver_type == SilverType::Scd2);
    let expected = [
        (Zone::Bronze, ledger.rows.read_in_full()),
        (home.zone, Some(ledger.rows.current).filter(|_| !keeps_versions)),
    ];
    let mut differences = Vec::new();
    for (zone, expected) in expected.into_iter().filter(|(zone, _)| ledger.batch_of(*zone, &home.entity) > 0) {
        let table = home.lake.table(zone, &home.entity)?;
        let found = if table.version().is_some() { table.rows() } else { Some(0) };
        differences.extend(expected.zip(found).filter(|(expected, found)| expected != found).map(
            |(expected, found)| {
                format!("{}.{} has {found} rows, but its batches add up to {expected}", zone.name(), home.entity)
            },
        ));
    }
    // A run that commits meanwhile explains any difference.
    let is_sure = !differences.is_empty() && home.is_at_rest(ledger)?;
    Ok(is_sure.then(|| signal(RECONCILIATION, 0, differences.join("; "))))
}
