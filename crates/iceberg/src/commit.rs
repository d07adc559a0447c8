//! Adds a snapshot.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow::{
    array::RecordBatch,
    datatypes::{FieldRef, Schema},
};
use headwater_spec::{Context, Error, Result};
use headwater_store as store;
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use serde_json::{Value, json};

use crate::{
    Column, DataFile, Snapshot, Table,
    catalog::TIDIES,
    location_of,
    manifest::{self, ADDED, DELETED, Entry},
    metadata::NAME_MAPPING,
    path_of,
    schema::are_same,
};

const WRITE: &str = "write an Iceberg data file";
const GROUP_BYTES: usize = 64 << 20;

/// What becomes of the files that the table has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    All,
    /// Those that are among the commit's.
    Listed,
}

pub struct Commit<'a> {
    /// From [`Table::columns_for`], or the table's own.
    pub columns: &'a [Column],
    pub files: Vec<DataFile>,
    pub kept: Kept,
    /// For the snapshot's summary.
    pub notes: BTreeMap<String, String>,
    /// The snapshots to give up. Each must have been committed with [`Kept::Listed`], and so shares no manifest.
    pub expired: Vec<Snapshot>,
}

fn schema(id: i64, columns: &[Column]) -> Value {
    json!({"type": "struct", "schema-id": id, "fields": columns})
}

impl Table {
    /// The columns that `fields` would be. One that the table has by name keeps its id.
    pub fn columns_for(&self, fields: &[FieldRef]) -> Vec<Column> {
        let (known, mut last) =
            (self.columns().unwrap_or_default(), self.metadata.as_ref().map_or(0, |own| own.last_column_id));
        let column = |field: &FieldRef| {
            let id = known.iter().find(|own| own.name == *field.name()).map(|own| own.id);
            last += i64::from(id.is_none());
            Column::new(id.unwrap_or(last), field)
        };
        fields.iter().map(column).collect()
    }

    pub fn check_writable(&self) -> Result<()> {
        let is_partitioned = |own: &crate::Metadata| own.partition_specs.iter().any(|spec| !spec.fields.is_empty());
        match &self.metadata {
            Some(own) if own.format_version < 2 || is_partitioned(own) => {
                let error =
                    Error::definition("Headwater writes only Iceberg tables of format version 2 without partitions");
                Err(error.in_file(&self.catalog).remedy("write to another table"))
            }
            _ => Ok(()),
        }
    }

    /// Makes the table if it does not exist, and gives the folder that its files go in.
    pub fn create(&mut self, columns: &[Column], place: Option<&Path>, properties: &[(&str, &str)]) -> Result<PathBuf> {
        let properties = || Value::from_iter(properties.iter().copied().chain([(TIDIES, "true")]));
        let metadata =
            self.metadata.take().map_or_else(|| self.catalog.create(schema(0, columns), place, properties()), Ok)?;
        let folder = self.catalog.place(self.metadata.insert(metadata));
        self.check_writable().map(|()| folder)
    }

    /// Makes sure that every reader sees the current snapshot.
    pub fn finish_commit(&self) -> Result<()> {
        self.metadata.iter().try_for_each(|metadata| self.catalog.point_to(metadata.version))
    }

    /// The table must have been [created](Self::create). `place` is where its metadata is to lie.
    pub fn commit(&self, place: &Path, Commit { columns, files, kept, notes, expired }: Commit) -> Result<()> {
        let base = self.metadata.as_ref().ok_or_else(|| Error::system("the Iceberg table has not been created"))?;
        let (location, mut updates) = (location_of(place)?, Vec::new());
        if path_of(&base.location) != path_of(&location) {
            updates.push(json!({"action": "set-location", "location": location}));
        }
        let known = base.schemas.iter().find(|own| are_same(&own.fields, columns)).map(|own| own.schema_id);
        let schema_id = known.unwrap_or(base.schemas.iter().map(|own| own.schema_id + 1).max().unwrap_or(0));
        if known.is_none() {
            let last = columns.iter().map(|own| own.id).fold(base.last_column_id, i64::max);
            updates.push(json!({"action": "add-schema", "schema": schema(schema_id, columns), "last-column-id": last}));
        }
        updates.extend(
            (schema_id != base.current_schema_id)
                .then(|| json!({"action": "set-current-schema", "schema-id": schema_id})),
        );
        if base.properties.contains_key(NAME_MAPPING) {
            let mut mapping = base.mapping();
            mapping.extend(columns.iter().map(|own| (own.name.clone(), own.id)));
            let mut names = BTreeMap::<i64, Vec<String>>::new();
            mapping.into_iter().for_each(|(name, id)| names.entry(id).or_default().push(name));
            let entries = Value::from_iter(names.iter().map(|(id, names)| json!({"field-id": id, "names": names})));
            let is_flat = columns.iter().all(|own| own.field().is_some());
            updates.extend(
                is_flat.then(|| json!({"action": "set-properties", "updates": {NAME_MAPPING: entries.to_string()}})),
            );
        }

        let parent = base.current().filter(|parent| expired.iter().all(|own| own.snapshot_id != parent.snapshot_id));
        let id = (uuid::Uuid::new_v4().as_u64_pair().1 >> 1) as i64;
        let (entries, carried) = match parent {
            Some(parent) if kept == Kept::All => (changes(Vec::new(), files, id), manifest::manifests(parent)?),
            _ => (changes(parent.map(manifest::live_entries).transpose()?.unwrap_or_default(), files, id), Vec::new()),
        };
        let only_adds = entries.iter().all(|entry| entry.status != DELETED);
        let operation = ("operation".to_owned(), if only_adds { "append" } else { "overwrite" }.to_owned());
        let snapshot = Snapshot {
            snapshot_id: id,
            parent_snapshot_id: parent.map(|own| own.snapshot_id),
            sequence_number: base.last_sequence_number + 1,
            timestamp_ms: chrono::Utc::now().timestamp_millis(),
            manifest_list: format!("{location}/metadata/snap-{id}-list.avro"),
            summary: notes.into_iter().chain([operation]).collect(),
            schema_id: Some(schema_id),
        };
        manifest::write_snapshot(&snapshot, &schema(schema_id, columns), base.default_spec_id, &entries, carried)?;
        updates.push(json!({"action": "add-snapshot", "snapshot": snapshot}));
        updates.push(json!({"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": id}));
        updates
            .extend(expired.iter().map(|own| json!({"action": "remove-snapshots", "snapshot-ids": [own.snapshot_id]})));
        self.catalog.commit(base, &updates).or_else(|error| {
            // An answer may be lost although the commit was made, and the rows must not then be added again.
            let made = self.catalog.load()?.filter(|now| now.snapshots.iter().any(|own| own.snapshot_id == id));
            self.catalog.point_to(made.ok_or(error)?.version)
        })?;
        let ours = expired.iter().filter(|own| own.manifest_list.starts_with(&format!("{location}/")));
        ours.flat_map(|own| [own.manifest_list.clone(), manifest::own_manifest(own)])
            .try_for_each(|file| store::remove(&path_of(&file)))
    }
}

/// The entries that take a table from the files that it has to `files`.
fn changes(mut entries: Vec<Entry>, files: Vec<DataFile>, snapshot: i64) -> Vec<Entry> {
    let had: HashSet<String> = entries.iter().map(|entry| entry.data_file.file_path.clone()).collect();
    let wanted: HashSet<&String> = files.iter().map(|file| &file.file_path).collect();
    entries.retain(|entry| entry.data_file.content == 0);
    for entry in entries.iter_mut().filter(|entry| !wanted.contains(&entry.data_file.file_path)) {
        (entry.status, entry.snapshot_id) = (DELETED, Some(snapshot));
    }
    let added = files.into_iter().filter(|file| !had.contains(&file.file_path));
    let entry = |data_file| Entry {
        status: ADDED,
        snapshot_id: Some(snapshot),
        sequence_number: None,
        file_sequence_number: None,
        data_file,
    };
    entries.into_iter().chain(added.map(entry)).collect()
}

/// A Parquet file whose columns have their ids, so that they can be renamed.
pub struct DataWriter {
    writer: ArrowWriter<File>,
    schema: Arc<Schema>,
    draft: PathBuf,
}

impl DataWriter {
    /// `fields` are from [`Column::field`].
    pub fn new(draft: PathBuf, fields: &[FieldRef]) -> Result<Self> {
        let (schema, file) = (Arc::new(Schema::new(fields.to_vec())), File::create(&draft).context(WRITE)?);
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self { writer: ArrowWriter::try_new(file, schema.clone(), Some(properties)).context(WRITE)?, schema, draft })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer
            .write(&RecordBatch::try_new(self.schema.clone(), batch.columns().to_vec()).context(WRITE)?)
            .context(WRITE)?;
        if self.writer.memory_size() > GROUP_BYTES { self.writer.flush().context(WRITE) } else { Ok(()) }
    }

    /// Moves it into a table's folder.
    pub fn finish(mut self, folder: &Path) -> Result<DataFile> {
        let rows = self.writer.finish().context(WRITE)?.file_metadata().num_rows() as u64;
        let path = folder.join(format!("data/{}.parquet", uuid::Uuid::new_v4().simple()));
        let size = self.writer.inner().metadata().context(WRITE)?.len();
        let mut copy = store::NewFile::create(&path)?;
        File::open(&self.draft).and_then(|mut draft| std::io::copy(&mut draft, &mut copy)).context(WRITE)?;
        copy.sync()?;
        store::sync_folder(&folder.join("data")).context(WRITE)?;
        DataFile::parquet(&path, rows, size)
    }
}
