//! Keeps `published/` in step with silver, for `target_format`. All of it is derived, so any run can catch up.

use std::{collections::BTreeMap, io::BufWriter, path::Path};

use headwater_engine::{Format, write_rows};
use headwater_iceberg::{self as iceberg, Catalog, Commit, DataFile, Kept, Snapshot};
use headwater_lake::{Home, Table, Zone};
use headwater_spec::{Context, Entity, Error, Project, Result, TargetFormat};
use headwater_store::{self as store, NewFile};
use serde::{Deserialize, Serialize};

/// A table with this property is over silver's files, so nothing else may write to it.
pub(crate) const PUBLISHED: &str = "headwater.published";
const SOURCE: &str = "headwater.silver-table";
const VERSION: &str = "headwater.silver-version";
const KEPT_SNAPSHOTS: i64 = 100;
const PROPERTIES: [(&str, &str); 4] = [
    (PUBLISHED, "true"),
    // Silver's files have no field ids.
    ("schema.name-mapping.default", "[]"),
    // Otherwise other tools would remove silver's files along with old snapshots.
    ("gc.enabled", "false"),
    // Spark's vectorised reader lacks the delta encodings.
    ("read.parquet.vectorization.enabled", "false"),
];

/// It is written before what it names, so nothing is ever published that a later run cannot find and remove.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    format: TargetFormat,
    /// By table. For JSON, also the state of silver that its file has.
    tables: BTreeMap<String, String>,
}

/// The entity's lock must be held.
pub(crate) fn publish(project: &Project, entity: &Entity, home: &Home) -> Result<()> {
    let (path, format) = (home.folder().join("published.json"), entity.settings.target_format);
    let before: Record = store::read_json(&path)?.unwrap_or_default();
    let mut record = Record { format, tables: BTreeMap::new() };
    if format != TargetFormat::Delta {
        let known =
            |name: &str| before.tables.get(name).filter(|_| before.format == format).cloned().unwrap_or_default();
        record.tables = home.ledger()?.table_names(Zone::Silver).map(|name| (name.to_owned(), known(name))).collect();
    }
    let folder = |name: &str| home.lake.published().join(name);
    let open = |name: &str| {
        let rest = |catalog| Catalog::rest(catalog, &format!("{}.{name}", project.name), &entity.origin);
        iceberg::Table::open(project.iceberg_catalog.as_ref().map_or(Ok(Catalog::Folder(folder(name))), rest)?)
    };
    for name in before.tables.keys().filter(|name| before.format != format || !record.tables.contains_key(*name)) {
        let registered = (before.format == TargetFormat::Iceberg).then(|| open(name)).transpose()?;
        registered.filter(|table| table.property(PUBLISHED).is_some()).map_or(Ok(()), iceberg::Table::unregister)?;
        store::remove(&folder(name))?;
    }
    if record != before {
        store::write_json(&path, &record)?;
    }
    for (name, written) in record.tables.clone() {
        let silver = home.lake.table(Zone::Silver, &name)?;
        let Some((id, version)) = silver.id().zip(silver.version()) else { continue };
        let (state, file) = (format!("{id} {version}"), folder(&name).join(format!("{name}.json")));
        if format == TargetFormat::Iceberg {
            to_iceberg(&silver, open(&name)?, &folder(&name))?;
        } else if written != state || !store::has_file(&file)? {
            to_json(&silver, &file)?;
            record.tables.insert(name, state);
            store::write_json(&path, &record)?;
        }
    }
    Ok(())
}

/// A snapshot names silver's own files, so it copies no row, and what is erased from silver is gone here too.
fn to_iceberg(silver: &Table, mut table: iceberg::Table, folder: &Path) -> Result<()> {
    if table.location().is_some() && table.property(PUBLISHED).is_none() {
        let error = Error::definition("there is an Iceberg table of this name that Headwater did not publish");
        return Err(error.remedy("rename the entity or the project, or drop that table"));
    }
    let (source, version) =
        (format!("{} {}", silver.id().unwrap_or(""), silver.folder().display()), silver.version().unwrap_or(0));
    let version_in =
        |own: &Snapshot| own.summary.get(VERSION).filter(|_| own.summary.get(SOURCE) == Some(&source))?.parse().ok();
    let (horizon, latest) = (silver.horizon()?, table.current().map_or(0, |own| own.sequence_number));
    let is_lost = |own: &Snapshot| version_in(own).is_none_or(|version: u64| version < horizon);
    if table.current().and_then(version_in) == Some(version) && !table.snapshots().iter().any(is_lost) {
        return table.finish_commit();
    }
    let expired =
        table.snapshots().iter().filter(|own| is_lost(own) || own.sequence_number <= latest + 1 - KEPT_SNAPSHOTS);
    let expired = expired.cloned().collect();
    table.create(&table.columns_for(&silver.fields()), Some(folder), &PROPERTIES)?;
    let files = silver.data_files()?.into_iter().map(|(path, rows, size)| DataFile::parquet(&path, rows, size));
    let notes = [(SOURCE.to_owned(), source.clone()), (VERSION.to_owned(), version.to_string())].into();
    let columns = &table.columns_for(&silver.fields());
    table.commit(folder, Commit { columns, files: files.collect::<Result<_>>()?, kept: Kept::Listed, notes, expired })
}

fn to_json(silver: &Table, path: &Path) -> Result<()> {
    // An object appears whole anyway.
    let draft = if store::is_remote(path) { path.to_owned() } else { path.with_file_name(".draft") };
    (draft != path).then(|| store::remove(&draft)).transpose()?;
    let (rows, fields, mut file) = (silver.row_set()?, silver.fields(), BufWriter::new(NewFile::create(&draft)?));
    let batches = rows.groups.iter().map(|group| rows.read_group(group, &fields, None));
    write_rows(arrow::datatypes::Schema::new(fields.clone()).into(), batches, Format::Json, &mut file)?;
    file.into_inner().context(format_args!("write {}", path.display()))?.sync()?;
    if draft == path { Ok(()) } else { store::rename(&draft, path) }
}
