//! Results as text for people.

use chrono::{DateTime, Utc};
use headwater::{Counts, EntityReport, EntityStatus, HistoryEntry, Outcome, Project, RunReport};

/// Escapes control characters but the line end, so that a file's text cannot command the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|c| if c.is_control() && c != '\n' { c.escape_default().collect() } else { vec![c] })
        .collect()
}

/// Lines of cells in aligned columns.
fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter(|row| column + 1 < row.len()).map(|row| row[column].chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    printable(&rows.iter().map(line).collect::<String>())
}

fn counts(rows: &Counts) -> String {
    let Counts { read, inserted, updated, deleted, rejected } = rows;
    format!("{read} read, {inserted} inserted, {updated} updated, {deleted} deleted, {rejected} rejected")
}

fn entity_lines(entity: &EntityReport) -> Vec<Vec<String>> {
    let batches = if entity.batches > 1 { format!(" in {} batches", entity.batches) } else { String::new() };
    let loaded = format!("{}{batches}, {:.2} s", counts(&entity.rows), entity.seconds);
    let summary = match entity.status {
        Outcome::Loaded => loaded,
        Outcome::Failed if entity.batches > 0 => format!("failed in part: {loaded}"),
        Outcome::Failed => "failed".to_owned(),
        Outcome::AlreadyLoaded => "nothing to do: this slot has been loaded".to_owned(),
        Outcome::NothingNew => {
            entity.reason.as_ref().map_or("nothing new".to_owned(), |reason| format!("nothing new: {reason}"))
        }
    };
    let children = entity.children.iter().map(|(name, rows)| vec![name.clone(), counts(rows)]);
    let changes = entity.schema_changes.iter().map(|change| vec![String::new(), change.clone()]);
    [vec![entity.name.clone(), summary]].into_iter().chain(children).chain(changes).collect()
}

pub fn run(report: &RunReport) -> String {
    let lines = aligned(&report.entities.iter().flat_map(entity_lines).collect::<Vec<_>>());
    if report.dry_run { lines + "Dry run: nothing was changed.\n" } else { lines }
}

fn time(time: DateTime<Utc>, project: &Project) -> String {
    time.with_timezone(&project.timezone).format("%Y-%m-%d %H:%M:%S").to_string()
}

fn age(time: DateTime<Utc>) -> String {
    match (Utc::now() - time).num_seconds().max(0) {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    aligned(&[header.map(str::to_owned)].into_iter().chain(rows).map(Vec::from).collect::<Vec<_>>())
}

pub fn status(entities: &[EntityStatus], project: &Project) -> String {
    let row = |entity: &EntityStatus| {
        [
            entity.name.clone(),
            entity.status.replace('_', " "),
            or_dash(entity.last_loaded_at.map(age)),
            or_dash(entity.last_slot.map(|slot| time(slot, project))),
            entity.batches.to_string(),
            or_dash(entity.version),
            or_dash(entity.rows),
            entity.quarantined.to_string(),
            or_dash(entity.watermark.as_ref()),
            or_dash(entity.next_slot.map(|slot| time(slot, project))),
        ]
    };
    let errors = entities
        .iter()
        .flat_map(|entity| entity.errors.iter().map(|error| printable(&format!("\n{}: {error}\n", entity.name))));
    table(
        ["entity", "last run", "loaded", "slot", "batches", "version", "rows", "quarantined", "watermark", "next slot"],
        entities.iter().map(row),
    ) + &errors.collect::<String>()
}

pub fn history(entries: &[HistoryEntry], project: &Project) -> String {
    let row = |entry: &HistoryEntry| {
        let Counts { read, inserted, updated, deleted, rejected } = entry.rows;
        let [read, inserted, updated, deleted, rejected] = [read, inserted, updated, deleted, rejected]
            .map(|count| or_dash((entry.status == "loaded").then_some(count)));
        let files = match (&entry.error, &entry.files[..]) {
            (Some(error), _) => error.summary(),
            (None, [first, _, ..]) => format!("{first} and {} more", entry.files.len() - 1),
            (None, files) => files.concat(),
        };
        [
            or_dash(entry.batch),
            entry.status.replace('_', " "),
            time(entry.slot, project),
            or_dash(entry.version),
            read,
            inserted,
            updated,
            deleted,
            rejected,
            files,
        ]
    };
    table(
        ["batch", "status", "slot", "version", "read", "inserted", "updated", "deleted", "rejected", "files"],
        entries.iter().map(row),
    )
}
