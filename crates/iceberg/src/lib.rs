//! Iceberg tables of format version 2, in a folder or a REST catalogue.
//!
//! It reads any table that has no delete files, and writes those that have no partitions.

mod catalog;
mod commit;
mod manifest;
mod metadata;
mod schema;

use std::{collections::HashMap, path::PathBuf};

use headwater_spec::{Error, Result};

use crate::metadata::Metadata;
pub use crate::{
    catalog::{Catalog, is_table},
    commit::{Commit, DataWriter, Kept},
    manifest::DataFile,
    metadata::Snapshot,
    schema::Column,
};

/// A table as it stands, or the place for one.
pub struct Table {
    catalog: Catalog,
    metadata: Option<Metadata>,
}

/// What a snapshot holds.
pub struct Scan {
    pub columns: Vec<Column>,
    pub files: Vec<PathBuf>,
    /// The ids of columns by name, for files that have none.
    pub mapping: HashMap<String, i64>,
    /// The columns whose values a file may leave to its partition.
    pub partitioned_by: Vec<i64>,
}

/// A location as the store takes it.
fn path_of(location: &str) -> PathBuf {
    location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location).into()
}

fn location_of(path: &std::path::Path) -> Result<String> {
    if headwater_store::is_remote(path) {
        return Ok(path.display().to_string());
    }
    Ok(format!("file://{}", std::path::absolute(path).map_err(Error::system)?.display()))
}

impl Table {
    pub fn open(catalog: Catalog) -> Result<Self> {
        Ok(Self { metadata: catalog.load()?, catalog })
    }

    /// `None` if the table does not exist yet.
    pub fn location(&self) -> Option<PathBuf> {
        self.metadata.as_ref().map(|metadata| path_of(&metadata.location))
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata.as_ref()?.properties.get(name).map(String::as_str)
    }

    /// `None` if the table does not exist yet.
    pub fn columns(&self) -> Option<Vec<Column>> {
        self.metadata.as_ref().map(|metadata| metadata.columns(None))
    }

    pub fn snapshots(&self) -> &[Snapshot] {
        self.metadata.as_ref().map_or(&[], |metadata| &metadata.snapshots)
    }

    pub fn current(&self) -> Option<&Snapshot> {
        self.metadata.as_ref()?.current()
    }

    /// Of the current snapshot, or of the one with this id.
    pub fn scan(&self, id: Option<&str>) -> Result<Scan> {
        let metadata = self
            .metadata
            .as_ref()
            .ok_or_else(|| Error::data("there is no such Iceberg table").in_file(&self.catalog))?;
        let find = |id: &str| {
            let found = metadata.snapshots.iter().find(|own| own.snapshot_id.to_string() == id);
            found.ok_or_else(|| Error::data(format!("the table has no snapshot {id}")).in_file(&self.catalog))
        };
        let chosen = id.map(find).transpose()?;
        let entries = chosen.or(metadata.current()).map(manifest::live_entries).transpose()?.unwrap_or_default();
        let is_plain = |file: &DataFile| file.content == 0 && file.file_format.eq_ignore_ascii_case("parquet");
        if !entries.iter().all(|entry| is_plain(&entry.data_file)) {
            let error = Error::data("the table has delete files, or data that is not Parquet").in_file(&self.catalog);
            return Err(error.remedy("compact it into Parquet first, with rewrite_data_files for instance"));
        }
        Ok(Scan {
            columns: metadata.columns(chosen.and_then(|snapshot| snapshot.schema_id)),
            files: entries.iter().map(|entry| path_of(&entry.data_file.file_path)).collect(),
            mapping: metadata.mapping(),
            partitioned_by: metadata
                .partition_specs
                .iter()
                .flat_map(|spec| &spec.fields)
                .map(|own| own.source_id)
                .collect(),
        })
    }

    /// Takes the table out of its catalogue, and leaves its files.
    pub fn unregister(self) -> Result<()> {
        self.metadata.map_or(Ok(()), |_| self.catalog.unregister())
    }
}
