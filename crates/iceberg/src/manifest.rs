//! Manifests and their lists, which are Avro.

use std::path::Path;

use apache_avro::{Codec, Reader, Schema, Writer, types::Value as Avro};
use headwater_spec::{Context, Error, Result};
use headwater_store as store;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Snapshot, location_of, path_of};

pub const EXISTING: u8 = 0;
pub const ADDED: u8 = 1;
pub const DELETED: u8 = 2;

/// It has no statistics, so the metadata quotes no value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    /// 0 unless it is a delete file.
    #[serde(default)]
    pub(crate) content: u8,
    pub(crate) file_path: String,
    pub(crate) file_format: String,
    #[serde(skip_deserializing)]
    partition: serde_json::Map<String, Value>,
    pub(crate) record_count: u64,
    pub(crate) file_size_in_bytes: u64,
}

impl DataFile {
    pub fn parquet(path: &Path, record_count: u64, file_size_in_bytes: u64) -> Result<Self> {
        let (file_path, file_format) = (location_of(path)?, "PARQUET".to_owned());
        Ok(Self { content: 0, file_path, file_format, partition: Default::default(), record_count, file_size_in_bytes })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub status: u8,
    /// Each of these three is its manifest's where it is null.
    pub snapshot_id: Option<i64>,
    pub sequence_number: Option<i64>,
    pub file_sequence_number: Option<i64>,
    pub data_file: DataFile,
}

/// An item of a manifest list.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub manifest_path: String,
    manifest_length: u64,
    partition_spec_id: i64,
    content: u8,
    sequence_number: i64,
    min_sequence_number: i64,
    added_snapshot_id: Option<i64>,
    #[serde(alias = "added_data_files_count")]
    added_files_count: Option<u64>,
    #[serde(alias = "existing_data_files_count")]
    existing_files_count: Option<u64>,
    #[serde(alias = "deleted_data_files_count")]
    deleted_files_count: Option<u64>,
    added_rows_count: Option<u64>,
    existing_rows_count: Option<u64>,
    deleted_rows_count: Option<u64>,
}

/// Each field is a name, Iceberg's id for it, and a type.
fn record(name: &str, fields: &[(&str, u32, Value)]) -> Value {
    let field = |(name, id, kind): &(&str, u32, Value)| json!({"name": name, "type": kind, "field-id": id});
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields.iter().map(field))})
}

fn entry_schema() -> Value {
    let (long, optional) = (|| json!("long"), || json!(["null", "long"]));
    let file = [
        ("content", 134, json!("int")),
        ("file_path", 100, json!("string")),
        ("file_format", 101, json!("string")),
        ("partition", 102, record("r102", &[])),
        ("record_count", 103, long()),
        ("file_size_in_bytes", 104, long()),
    ];
    let fields = [
        ("status", 0, json!("int")),
        ("snapshot_id", 1, optional()),
        ("sequence_number", 3, optional()),
        ("file_sequence_number", 4, optional()),
        ("data_file", 2, record("r2", &file)),
    ];
    record("manifest_entry", &fields)
}

fn list_schema() -> Value {
    let fields = [
        ("manifest_path", 500, "string"),
        ("manifest_length", 501, "long"),
        ("partition_spec_id", 502, "int"),
        ("content", 517, "int"),
        ("sequence_number", 515, "long"),
        ("min_sequence_number", 516, "long"),
        ("added_snapshot_id", 503, "long"),
        ("added_files_count", 504, "int"),
        ("existing_files_count", 505, "int"),
        ("deleted_files_count", 506, "int"),
        ("added_rows_count", 512, "long"),
        ("existing_rows_count", 513, "long"),
        ("deleted_rows_count", 514, "long"),
    ];
    record("manifest_file", &fields.map(|(name, id, kind)| (name, id, json!(kind))))
}

/// Leaves out what is not read: partitions and statistics are large, and need not fit JSON.
fn without_extras(value: Avro) -> Avro {
    let Avro::Record(fields) = value else { return value };
    let is_read = |(name, _): &(String, Avro)| !name.starts_with("partition") || name.ends_with("_id");
    let is_small = |(name, _): &(String, Avro)| !["_bounds", "_counts", "_sizes"].iter().any(|end| name.ends_with(end));
    Avro::Record(
        fields.into_iter().filter(is_read).filter(is_small).map(|(name, own)| (name, without_extras(own))).collect(),
    )
}

fn read<T: DeserializeOwned>(location: &str) -> Result<Vec<T>> {
    let failed = format!("read {location}");
    let bytes = store::read(&path_of(location))?
        .ok_or_else(|| Error::system("an Iceberg manifest is missing").in_file(location))?;
    let item = |value: Result<Avro, _>| {
        serde_json::from_value(value.map(without_extras).and_then(Value::try_from).context(&failed)?).context(&failed)
    };
    Reader::new(&bytes[..]).context(&failed)?.map(item).collect()
}

/// Gives its length.
fn write(location: &str, schema: &Value, notes: &[(&str, String)], items: &[impl Serialize]) -> Result<u64> {
    let encode = || {
        let schema = Schema::parse(schema.clone())?;
        let mut writer = Writer::with_codec(&schema, Vec::new(), Codec::Deflate(Default::default()))?;
        for (key, value) in notes.iter().cloned().chain([("format-version", "2".to_owned())]) {
            writer.add_user_metadata(key.to_owned(), value)?;
        }
        for item in items {
            writer.append_value(Avro::try_from(json!(item))?.resolve(&schema)?)?;
        }
        writer.into_inner()
    };
    let bytes = encode().context(format_args!("write {location}"))?;
    let length = bytes.len() as u64;
    store::write(&path_of(location), bytes).map(|()| length)
}

pub fn manifests(snapshot: &Snapshot) -> Result<Vec<Manifest>> {
    read(&snapshot.manifest_list)
}

pub fn live_entries(snapshot: &Snapshot) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for manifest in manifests(snapshot)? {
        let live = read::<Entry>(&manifest.manifest_path)?.into_iter().filter(|entry| entry.status != DELETED);
        entries.extend(live.map(|entry| Entry {
            status: EXISTING,
            snapshot_id: entry.snapshot_id.or(manifest.added_snapshot_id),
            sequence_number: entry.sequence_number.or(Some(manifest.sequence_number)),
            file_sequence_number: entry.file_sequence_number.or(Some(manifest.sequence_number)),
            ..entry
        }));
    }
    Ok(entries)
}

/// The manifest that a snapshot adds lies beside its list.
pub fn own_manifest(snapshot: &Snapshot) -> String {
    snapshot.manifest_list.replace("-list.avro", "-m0.avro")
}

/// Writes a snapshot's manifest of `entries`, and its list, which also names those that are `carried` over.
pub fn write_snapshot(
    snapshot: &Snapshot,
    schema: &Value,
    spec: i64,
    entries: &[Entry],
    mut carried: Vec<Manifest>,
) -> Result<()> {
    let notes = [
        ("schema", schema.to_string()),
        ("partition-spec", "[]".to_owned()),
        ("partition-spec-id", spec.to_string()),
        ("content", "data".to_owned()),
    ];
    let having = |status| entries.iter().filter(move |entry| entry.status == status);
    let files = |status| Some(having(status).count() as u64);
    let rows = |status| Some(having(status).map(|entry| entry.data_file.record_count).sum());
    let (manifest_path, sequence_number) = (own_manifest(snapshot), snapshot.sequence_number);
    carried.push(Manifest {
        manifest_length: write(&manifest_path, &entry_schema(), &notes, entries)?,
        manifest_path,
        partition_spec_id: spec,
        content: 0,
        sequence_number,
        min_sequence_number: having(EXISTING)
            .filter_map(|entry| entry.sequence_number)
            .min()
            .unwrap_or(sequence_number),
        added_snapshot_id: Some(snapshot.snapshot_id),
        added_files_count: files(ADDED),
        existing_files_count: files(EXISTING),
        deleted_files_count: files(DELETED),
        added_rows_count: rows(ADDED),
        existing_rows_count: rows(EXISTING),
        deleted_rows_count: rows(DELETED),
    });
    let notes = [("snapshot-id", snapshot.snapshot_id.to_string()), ("sequence-number", sequence_number.to_string())];
    write(&snapshot.manifest_list, &list_schema(), &notes, &carried).map(drop)
}
