use std::collections::BTreeSet;

use headwater_spec::{DataType, Mask};
use serde::{Deserialize, Serialize};

use crate::typing::Spelling;

/// What earlier batches settled about an entity's input. It is stored with each batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The entity's own table first, and parents before their children.
    pub tables: Vec<TableMemory>,
    /// The XML elements that have been seen to repeat.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub lists: BTreeSet<String>,
    /// The XML element that was found to hold one row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row_element: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableMemory {
    /// The list or object that the table comes from; empty for the entity's own table.
    pub path: String,
    pub suffix: String,
    pub parent: Option<usize>,
    pub is_list: bool,
    pub columns: Vec<ColumnMemory>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnMemory {
    /// The header, or the path of keys, as first delivered.
    pub origin: Vec<String>,
    pub source_name: String,
    pub name: String,
    /// Absent while the column has held no value.
    #[serde(rename = "type")]
    pub data_type: Option<DataType>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spelling: Option<Spelling>,
    /// The most whole digits so far, which decide what the column can widen to.
    #[serde(default)]
    pub digits: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<Mask>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
}
