//! A model: a business entity, and how the rows of silver tables map to it.

pub(crate) mod rules;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{DataType, names::SEPARATOR, pipeline::Origin, project::Name};

/// In a loaded project, every name in it is spelt as it was declared.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Model {
    /// The name of its tables in base and core.
    #[schemars(with = "Name")]
    pub name: String,
    pub description: Option<String>,
    /// The attributes that identify a row.
    #[schemars(length(min = 1), extend("x-aliases" = ["business_keys"]))]
    pub business_key: Vec<String>,
    pub attributes: IndexMap<String, Attribute>,
    /// Each gives the column `<name>_key`.
    #[serde(default)]
    pub relationships: IndexMap<String, Relationship>,
    /// An attribute takes the first value that is not null, in this order unless it has `prefer`.
    #[schemars(length(min = 1))]
    pub mappings: Vec<Mapping>,
    /// They are run on its table in core, which a run that fails one leaves as it was.
    #[serde(default)]
    pub checks: Vec<crate::Check>,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "AttributeEntry")]
pub struct Attribute {
    pub data_type: DataType,
    /// The names of mappings, and at the end perhaps [`LATEST`].
    pub prefer: Vec<String>,
    pub sensitive: bool,
    pub domain: Option<String>,
    pub description: Option<String>,
}

/// In `prefer`: the source whose row has the latest business time.
pub const LATEST: &str = "latest";

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum AttributeEntry {
    Type(DataType),
    Detailed {
        #[serde(rename = "type")]
        data_type: DataType,
        /// The mappings or entities that go first, or `latest` for the one whose row is the most recent.
        #[serde(default)]
        prefer: Vec<String>,
        /// Keeps its values out of messages.
        #[serde(default)]
        sensitive: bool,
        domain: Option<String>,
        description: Option<String>,
    },
}

impl From<AttributeEntry> for Attribute {
    fn from(entry: AttributeEntry) -> Self {
        match entry {
            AttributeEntry::Type(data_type) => {
                Self { data_type, prefer: Vec::new(), sensitive: false, domain: None, description: None }
            }
            AttributeEntry::Detailed { data_type, prefer, sensitive, domain, description } => {
                Self { data_type, prefer, sensitive, domain, description }
            }
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Relationship {
    /// The model that it refers to.
    pub model: String,
    /// The attributes that hold that model's business key, in its order.
    #[schemars(length(min = 1))]
    pub attributes: Vec<String>,
    /// The namespace of the keys that it refers to. Default: the mapping's own, if that model has it.
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Mapping {
    /// An entity, or one of its child tables.
    pub entity: String,
    /// Default: the entity's.
    #[serde(default)]
    #[schemars(with = "Option<Name>")]
    pub name: String,
    /// A SQL condition. A row that no longer meets it counts as deleted.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// A SQL expression for the time from which a row's values hold. Default: the batch's slot.
    pub valid_from: Option<String>,
    /// Keeps its keys apart from the equal keys of mappings that have another namespace, or none.
    pub namespace: Option<String>,
    /// For each relationship, the namespace of the keys that this source refers to.
    #[serde(default)]
    pub namespaces: IndexMap<String, String>,
    /// A SQL expression for each attribute that the source has.
    pub attributes: IndexMap<String, String>,
    /// The entity that `entity` is, or is a child table of.
    #[serde(skip)]
    pub owner: String,
}

/// The column that holds the keys of a model or a relationship.
pub fn key_column(name: &str) -> String {
    format!("{name}_key")
}

impl Model {
    /// A mapping's table in stage, and its history in base.
    pub fn source_table(&self, mapping: &Mapping) -> String {
        format!("{}{SEPARATOR}{}", self.name, mapping.name)
    }

    pub fn link_table(&self, relationship: &str) -> String {
        format!("{}{SEPARATOR}{relationship}_link", self.name)
    }

    pub fn history_table(&self) -> String {
        format!("{}_history", self.name)
    }

    /// Says which source each value came from. A model with one mapping has none.
    pub fn winners_table(&self) -> Option<String> {
        (self.mappings.len() > 1).then(|| format!("{}_sources", self.name))
    }

    /// Its tables in base, whose names include those in stage.
    pub fn base_tables(&self) -> Vec<String> {
        let sources = self.mappings.iter().map(|mapping| self.source_table(mapping));
        let links = self.relationships.keys().map(|name| self.link_table(name));
        [self.name.clone()].into_iter().chain(sources).chain(links).collect()
    }

    pub fn core_tables(&self) -> Vec<String> {
        [self.name.clone(), self.history_table()].into_iter().chain(self.winners_table()).collect()
    }

    pub fn has_namespaces(&self) -> bool {
        self.mappings.iter().any(|mapping| mapping.namespace.is_some())
    }
}

impl Mapping {
    pub fn maps(&self, relationship: &Relationship) -> bool {
        relationship.attributes.iter().all(|name| self.attributes.contains_key(name))
    }

    /// Each expression, with its path in the mapping.
    pub fn expressions(&self) -> impl Iterator<Item = (Vec<&str>, &str)> {
        let own = [("where", &self.filter), ("valid_from", &self.valid_from)];
        let own = own.into_iter().filter_map(|(key, sql)| Some((vec![key], sql.as_deref()?)));
        own.chain(self.attributes.iter().map(|(name, sql)| (vec!["attributes", name.as_str()], sql.as_str())))
    }
}
