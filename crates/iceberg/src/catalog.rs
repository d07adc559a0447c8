//! Where a table's current metadata is found, and how it is replaced. A commit is a list of the REST protocol's
//! updates, which a folder applies by itself.

use std::path::{Path, PathBuf};

use chrono::Utc;
use headwater_connectors::{
    Connection,
    http::{Client, Method, Request, Url, below},
};
use headwater_spec::{Error, IcebergCatalog, Result, SourceKind, pipeline::Origin};
use headwater_store as store;
use serde_json::{Value, json};

use crate::{location_of, metadata::Metadata, path_of};

/// With this, only the latest metadata files of a folder are kept.
pub const TIDIES: &str = "write.metadata.delete-after-commit.enabled";
const KEPT_VERSIONS: u64 = 100;
const SUFFIX: &str = ".metadata.json";

pub enum Catalog {
    /// As Hadoop's catalogue lays a table out. For reading, it may also be one metadata file.
    Folder(PathBuf),
    Rest(Box<Rest>),
}

pub struct Rest {
    client: Client,
    namespaces: Url,
    namespace: Vec<String>,
    name: String,
}

/// Whether a path is an Iceberg table's folder or metadata file.
pub fn is_table(path: &Path) -> Result<bool> {
    let (is_metadata, folder) = (|path: &Path| path.to_string_lossy().ends_with(SUFFIX), path.join("metadata"));
    let may_be_folder =
        if store::is_remote(path) { !path.to_string_lossy().contains(['*', '?', '[', '{']) } else { folder.is_dir() };
    Ok(is_metadata(path) || (may_be_folder && store::list(&folder)?.iter().any(|file| is_metadata(file))))
}

fn version_path(folder: &Path, version: u64) -> PathBuf {
    folder.join(format!("metadata/v{version}{SUFFIX}"))
}

fn hint_path(folder: &Path) -> PathBuf {
    folder.join("metadata/version-hint.text")
}

impl Rest {
    fn url(&self, rest: &[&str]) -> Url {
        below(&self.namespaces, [self.namespace.join("\x1f").as_str()].into_iter().chain(rest.iter().copied()))
    }

    fn table(&self) -> Url {
        self.url(&["tables", &self.name])
    }
}

impl std::fmt::Display for Catalog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Rest(rest) => write!(f, "{}.{}", rest.namespace.join("."), rest.name),
        }
    }
}

impl Catalog {
    /// `table` is its namespace and its name, with dots between the parts.
    pub fn rest(settings: &IcebergCatalog, table: &str, origin: &Origin) -> Result<Self> {
        let (config, Origin { root, variables, .. }) = (&settings.connection(), origin);
        let connection =
            Connection { kind: SourceKind::Rest, config, root, variables, tokens: None, is_private: false };
        let client = Client::of(connection, settings.url.expose(), Default::default())?;
        let request = settings
            .warehouse
            .iter()
            .fold(Request::get(client.url("v1/config")?), |own, name| own.param("warehouse", name));
        let answer = client.json(&request)?;
        let prefix = ["overrides", "defaults"].iter().find_map(|part| answer[part]["prefix"].as_str());
        let namespaces =
            client.url(&format!("v1/{}namespaces", prefix.map(|own| format!("{own}/")).unwrap_or_default()))?;
        let mut namespace = Vec::from_iter(table.split('.').map(str::to_owned));
        let name = namespace.pop().unwrap_or_default();
        Ok(Self::Rest(Rest { client, namespaces, namespace, name }.into()))
    }

    pub(crate) fn load(&self) -> Result<Option<Metadata>> {
        let (json, version) = match self {
            Self::Rest(rest) => {
                (rest.client.json_if_found(&Request::get(rest.table()))?.map(|mut own| own["metadata"].take()), 0)
            }
            Self::Folder(file) if file.to_string_lossy().ends_with(SUFFIX) => (store::read_json(file)?, 0),
            Self::Folder(folder) => {
                let hint = store::read(&hint_path(folder))?;
                let mut version = hint.and_then(|hint| String::from_utf8_lossy(&hint).trim().parse().ok()).unwrap_or(0);
                // The hint is written after the commit, so it may be behind.
                while store::has_file(&version_path(folder, version + 1))? {
                    version += 1;
                }
                if version == 0 && is_table(folder)? {
                    let error = Error::data("only its catalogue knows which of the table's metadata files is current");
                    return Err(error.in_file(self).remedy("use `type: iceberg`, or give the path of that file"));
                }
                (store::read_json(&version_path(folder, version))?, version)
            }
        };
        json.map(|json| Metadata::parse(json, version).map_err(|error| error.in_file(self))).transpose()
    }

    /// A table with no snapshot. Without a `place`, the catalogue chooses one.
    pub(crate) fn create(&self, schema: Value, place: Option<&Path>, properties: Value) -> Result<Metadata> {
        match self {
            Self::Rest(rest) => {
                if rest.client.json_if_found(&Request::get(rest.url(&[])))?.is_none() {
                    let made = rest
                        .client
                        .fetch(&Request::post(rest.namespaces.clone()).json(&json!({"namespace": rest.namespace})));
                    // Another entity may have just made it.
                    rest.client.fetch(&Request::get(rest.url(&[]))).or(made)?;
                }
                let location = place.map(location_of).transpose()?;
                let body = json!({"name": rest.name, "schema": schema, "location": location, "properties": properties});
                Metadata::parse(
                    rest.client.json(&Request::post(rest.url(&["tables"])).json(&body))?["metadata"].take(),
                    0,
                )
            }
            Self::Folder(folder) => {
                let whole = json!({
                    "format-version": 2, "table-uuid": uuid::Uuid::new_v4().to_string(), "location": location_of(folder)?,
                    "last-sequence-number": 0, "last-updated-ms": Utc::now().timestamp_millis(),
                    "last-column-id": schema["fields"].as_array().map_or(0, Vec::len), "schemas": [schema], "current-schema-id": 0,
                    "partition-specs": [{"spec-id": 0, "fields": []}], "default-spec-id": 0, "last-partition-id": 999,
                    "sort-orders": [{"order-id": 0, "fields": []}], "default-sort-order-id": 0, "properties": properties,
                });
                // It is first written with its first snapshot.
                Metadata::parse(whole, 0)
            }
        }
    }

    /// It fails if the table has changed since `base`.
    pub(crate) fn commit(&self, base: &Metadata, updates: &[Value]) -> Result<()> {
        match self {
            Self::Rest(rest) => {
                let requirements = json!([
                    {"type": "assert-table-uuid", "uuid": base.table_uuid},
                    {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": base.current().map(|own| own.snapshot_id)},
                    {"type": "assert-current-schema-id", "current-schema-id": base.current_schema_id},
                    {"type": "assert-last-assigned-field-id", "last-assigned-field-id": base.last_column_id},
                ]);
                rest.client
                    .fetch(
                        &Request::post(rest.table()).json(&json!({"requirements": requirements, "updates": updates})),
                    )
                    .map(drop)
            }
            Self::Folder(folder) => {
                let (mut whole, version) = (base.whole.clone(), base.version + 1);
                whole["last-updated-ms"] = Utc::now().timestamp_millis().into();
                updates.iter().for_each(|update| apply(&mut whole, update));
                if !store::create_json(&version_path(folder, version), &whole)? {
                    return Err(Error::system("another writer has just changed the table")
                        .in_file(self)
                        .remedy("run again"));
                }
                let stale = version.checked_sub(KEPT_VERSIONS).filter(|_| whole["properties"][TIDIES] == "true");
                self.point_to(version)?;
                stale.map_or(Ok(()), |stale| store::remove(&version_path(folder, stale)))
            }
        }
    }

    /// Other readers go by the hint alone.
    pub(crate) fn point_to(&self, version: u64) -> Result<()> {
        let Self::Folder(folder) = self else { return Ok(()) };
        let is_right = store::read(&hint_path(folder))?.is_some_and(|hint| hint == version.to_string());
        if is_right { Ok(()) } else { store::write(&hint_path(folder), version.to_string()) }
    }

    /// Where new files go. A folder that has been copied must not write into the original.
    pub(crate) fn place(&self, metadata: &Metadata) -> PathBuf {
        if let Self::Folder(folder) = self { folder.clone() } else { path_of(&metadata.location) }
    }

    pub(crate) fn unregister(&self) -> Result<()> {
        let Self::Rest(rest) = self else { return Ok(()) };
        rest.client.fetch(&Request::new(Method::DELETE, rest.table())).map(drop)
    }
}

fn apply(table: &mut Value, update: &Value) {
    fn list<'a>(table: &'a mut Value, key: &str) -> &'a mut Vec<Value> {
        if !table[key].is_array() {
            table[key] = json!([]);
        }
        table[key].as_array_mut().expect("it was made a list above")
    }
    match update["action"].as_str().unwrap_or("") {
        "add-schema" => {
            list(table, "schemas").push(update["schema"].clone());
            table["last-column-id"] = update["last-column-id"].clone();
        }
        "set-current-schema" => table["current-schema-id"] = update["schema-id"].clone(),
        "set-location" => table["location"] = update["location"].clone(),
        "set-properties" => {
            update["updates"]
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, value)| table["properties"][key] = value.clone());
        }
        "add-snapshot" => {
            let snapshot = &update["snapshot"];
            list(table, "snapshots").push(snapshot.clone());
            list(table, "snapshot-log")
                .push(json!({"snapshot-id": snapshot["snapshot-id"], "timestamp-ms": snapshot["timestamp-ms"]}));
            table["last-sequence-number"] = snapshot["sequence-number"].clone();
        }
        "set-snapshot-ref" => {
            table["current-snapshot-id"] = update["snapshot-id"].clone();
            table["refs"]["main"] = json!({"snapshot-id": update["snapshot-id"], "type": "branch"});
        }
        "remove-snapshots" => {
            let stays =
                |own: &Value| !update["snapshot-ids"].as_array().is_some_and(|gone| gone.contains(&own["snapshot-id"]));
            ["snapshots", "snapshot-log"].into_iter().for_each(|key| list(table, key).retain(stays));
        }
        other => unreachable!("no commit has the update {other}"),
    }
}
