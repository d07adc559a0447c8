//! The parts of a table's metadata that are read.

use std::collections::{BTreeMap, HashMap};

use headwater_spec::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Column;

pub const NAME_MAPPING: &str = "schema.name-mapping.default";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub format_version: u8,
    pub table_uuid: Option<String>,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_column_id: i64,
    pub schemas: Vec<Schema>,
    pub current_schema_id: i64,
    pub partition_specs: Vec<PartitionSpec>,
    pub default_spec_id: i64,
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub snapshots: Vec<Snapshot>,
    /// All of it, so that what is not read here is kept.
    #[serde(skip)]
    pub whole: Value,
    /// The number of its file, in a folder.
    #[serde(skip)]
    pub version: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Schema {
    pub schema_id: i64,
    pub fields: Vec<Column>,
}

#[derive(Deserialize)]
pub struct PartitionSpec {
    pub fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub source_id: i64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub(crate) timestamp_ms: i64,
    pub(crate) manifest_list: String,
    #[serde(default)]
    pub summary: BTreeMap<String, String>,
    pub(crate) schema_id: Option<i64>,
}

impl Metadata {
    pub fn parse(whole: Value, version: u64) -> Result<Self> {
        if whole["format-version"].as_u64() > Some(2) {
            return Err(Error::data(format!(
                "the Iceberg table has format version {}, and Headwater knows 1 and 2",
                whole["format-version"]
            )));
        }
        let read =
            Self::deserialize(&whole).map_err(|cause| Error::data(format!("this is not Iceberg metadata: {cause}")))?;
        Ok(Self { whole, version, ..read })
    }

    pub fn current(&self) -> Option<&Snapshot> {
        self.snapshots.iter().find(|own| Some(own.snapshot_id) == self.current_snapshot_id)
    }

    /// Those of a schema, or of the current one.
    pub fn columns(&self, schema: Option<i64>) -> Vec<Column> {
        let found = self.schemas.iter().find(|own| own.schema_id == schema.unwrap_or(self.current_schema_id));
        found.map(|schema| schema.fields.clone()).unwrap_or_default()
    }

    pub fn mapping(&self) -> HashMap<String, i64> {
        let entries: Vec<Value> =
            self.properties.get(NAME_MAPPING).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let names = entries
            .iter()
            .flat_map(|entry| entry["names"].as_array().into_iter().flatten().map(move |name| (name, entry)));
        names.filter_map(|(name, entry)| Some((name.as_str()?.to_owned(), entry["field-id"].as_i64()?))).collect()
    }
}
