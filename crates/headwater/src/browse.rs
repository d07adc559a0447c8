//! What a console shows. It comes from the journal, so it is quick however large the lake is, and none of it writes.

use std::{io::Read, path::PathBuf};

use chrono::Utc;
use headwater_engine::{Catalog, Grid, Memory};
use headwater_lake::{Lake, Zone};
use headwater_quality::{Health, Journal, RunRecord, Subject, batches::BatchRecord};
use headwater_spec::{Project, Result};
use headwater_store::Scratch;
use serde::{Deserialize, Serialize};

use crate::{
    EntityReport, RunOptions, recorded_lineage,
    slots::{run_entity, timed},
    status::owner,
};

const PREVIEW_ROWS: usize = 100;

/// That of each entity, model and pipeline as its last run or check left it.
pub fn health(project: &Project) -> Result<Vec<Health>> {
    headwater_quality::health(Catalog { project, lake: &Lake::open(project)? }, Utc::now(), &|_, _| Ok(()))
}

/// Up to `most` runs whose ids are below `before`, the latest first.
pub fn runs(project: &Project, subject: Option<&Subject>, before: Option<&str>, most: usize) -> Result<Vec<RunRecord>> {
    Journal::of(&Lake::open(project)?).runs(subject, before, most)
}

/// The profiles of the latest batches of a table in silver, oldest first.
pub fn profiles(project: &Project, table: &str, most: usize) -> Result<Vec<BatchRecord>> {
    let (lake, lineage) = (Lake::open(project)?, recorded_lineage(project)?);
    let (_, name) = Catalog { project, lake: &lake }.split(table)?;
    let mut records = BatchRecord::recent(&lake.home(&owner(project, name)?.name)?, most)?;
    for record in &mut records {
        record.profiles.retain(|profile| profile.table.to_lowercase() == name.to_lowercase());
        record.hide_private(&lineage);
    }
    Ok(records)
}

/// A table's zone and its name as it is stored, if it exists.
fn stored(project: &Project, table: &str) -> Result<(Zone, String)> {
    let catalog = Catalog { project, lake: &Lake::open(project)? };
    let (zone, name) = catalog.split(table)?;
    Ok((zone, catalog.find(zone, name)?))
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The query for up to `most` of a table's rows.
pub fn rows_query(project: &Project, table: &str, most: usize) -> Result<String> {
    stored(project, table).map(|(zone, name)| format!("select * from {}.{} limit {most}", zone.name(), quoted(&name)))
}

#[derive(Clone, Copy, Debug, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Insert,
    Update,
    Delete,
}

/// The query for up to `most` rows of one version's feed. Updates come first, each as its old row and then its new.
pub fn changes_query(
    project: &Project,
    table: &str,
    version: u64,
    only: Option<Change>,
    most: usize,
) -> Result<String> {
    let ((zone, name), lineage) = (stored(project, table)?, recorded_lineage(project)?);
    let name = format!("{}.{name}", zone.name());
    let keys = lineage.table(&name).into_iter().flat_map(|table| &table.columns).filter(|column| column.is_key);
    let keys: String = keys.map(|key| quoted(&key.name) + ", ").collect();
    let filter = only.map(|only| format!("where _change_type like '{only:?}%'").to_lowercase()).unwrap_or_default();
    let feed = format!("select * from table_changes('{}', {version}, {version}) {filter}", name.replace('\'', "''"));
    let order = format!("order by _change_type like 'update%' desc, {keys}_change_type desc");
    // Sorting before the limit reads the whole version, which only pairs are worth.
    Ok(match version > 0 && matches!(only, None | Some(Change::Update)) {
        true => format!("{feed} {order} limit {most}"),
        false => format!("select * from ({feed} limit {most}) {order}"),
    })
}

#[derive(Debug, Serialize)]
pub struct Preview {
    #[serde(flatten)]
    pub report: EntityReport,
    /// The first rows of the feed that the load would give.
    pub changes: Grid,
}

/// What an upload would do. It is loaded into a view of the lake that is then thrown away, so masks and checks apply.
pub fn preview(project: &Project, entity: &str, file: (PathBuf, impl Read), memory: Memory) -> Result<Preview> {
    let (real, entity) = (Lake::open(project)?, project.entity(entity)?);
    let scratch = Scratch::over(real.root())?;
    let rehearsal = &Project { lake: scratch.path().to_owned(), ..project.clone() };
    crate::upload_from(rehearsal, &entity.name, vec![file], true)?;
    let (lake, options) = (
        Lake::open(rehearsal)?.within(memory.pool_bytes()),
        RunOptions { dry_run: true, memory, ..RunOptions::default() },
    );
    let report =
        timed(&entity.name, &(), |report| run_entity(rehearsal, entity, (&lake, &real), &options, &(), report));
    let changes = report.version.map(|version| {
        let query = changes_query(rehearsal, &format!("silver.{}", entity.name), version, None, PREVIEW_ROWS + 1)?;
        Grid::of(crate::sql(rehearsal, &query, memory)?, PREVIEW_ROWS)
    });
    Ok(Preview { report, changes: changes.transpose()?.unwrap_or_default() })
}
