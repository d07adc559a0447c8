use std::{fmt, str::FromStr};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DataType, Error, checker::text_type, names};

/// What becomes of an entity's rows.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The columns that identify a row.
    pub keys: Vec<String>,
    /// How a batch changes silver. Default: snapshot with keys, else replace; on a partial read, upsert or append.
    pub silver_type: Option<SilverType>,
    /// The column that says which of a key's rows is current.
    pub valid_from: Option<String>,
    /// Whether the highest or the lowest `valid_from` wins.
    pub sort_order: SortOrder,
    /// The columns to keep. Default: all.
    pub select: Vec<String>,
    /// The columns to drop. It wins over `select`.
    pub exclude: Vec<String>,
    /// Whether each batch is profiled. Default: true.
    pub profile: Option<bool>,
    /// Whether white space is taken off the ends of text. Default: for files, but not for databases.
    pub trim: Option<bool>,
    /// The type of columns that `fields` gives none.
    pub default_datatype: DefaultDatatype,
    /// Settings for single columns, by name.
    pub fields: IndexMap<String, Field>,
    /// Changes to values, applied in order after typing and before masking.
    pub substitutions: Vec<Substitution>,
    /// What becomes of nested lists and objects.
    pub normalization: Normalization,
    /// Keys for child tables, by the path of their list.
    pub children: IndexMap<String, ChildSettings>,
    /// The path of a list that gives one row for each of its items.
    pub split_on: Option<String>,
    /// XML elements that are lists even when they appear once.
    pub lists: Vec<String>,
    /// What a row that cannot be loaded does to its batch.
    pub on_bad_row: OnBadRow,
    /// Whether later batches may add, drop and widen columns.
    pub schema_change: SchemaChange,
    /// The largest share of a table of 100 rows or more that a snapshot may delete. Default: 50.
    #[schemars(range(min = 0, max = 100))]
    pub max_delete_percent: Option<f64>,
    /// Another form in which silver is kept, under `published/`.
    pub target_format: TargetFormat,
    /// How the raw archive stores files, or `none` for no archive.
    pub archive: Archive,
}

impl Settings {
    pub fn silver_type(&self) -> SilverType {
        self.silver_type.unwrap_or(if self.keys.is_empty() { SilverType::Replace } else { SilverType::Snapshot })
    }

    pub fn max_delete_percent(&self) -> f64 {
        self.max_delete_percent.unwrap_or(50.0)
    }

    /// Whether the original files hold something that must not be stored in clear.
    pub fn has_private_fields(&self) -> bool {
        self.fields.values().any(Field::is_private)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SilverType {
    /// Silver becomes the batch: keys that left are deleted.
    Snapshot,
    /// Rows are inserted and updated, never deleted.
    Upsert,
    /// Every row is added.
    Append,
    /// Silver becomes the batch; no keys are needed.
    Replace,
    /// As snapshot, keeping old versions with `__valid_from` and `__valid_to`.
    Scd2,
}

impl SilverType {
    /// Whether a batch holds all current rows, so that what it lacks has gone.
    pub fn is_whole(self) -> bool {
        !matches!(self, Self::Upsert | Self::Append)
    }
}

impl fmt::Display for SilverType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Declares a choice of keywords, of which the first is the default.
macro_rules! keywords {
    ($name:ident: $(#[$first_doc:meta])* $first:ident $(, $(#[$doc:meta])* $other:ident)* $(,)?) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $(#[$first_doc])*
            #[default]
            $first,
            $($(#[$doc])* $other),*
        }
    };
}
pub(crate) use keywords;

keywords!(SortOrder: Descending, Ascending);
keywords!(DefaultDatatype: Infer, String);
keywords!(OnBadRow: Fail, Quarantine);
keywords!(SchemaChange: Evolve, Freeze);
keywords!(TargetFormat:
    /// Only silver itself.
    Delta,
    /// Also an Iceberg table over silver's files.
    Iceberg,
    /// Also a file of JSON lines.
    Json,
);
keywords!(Normalization:
    /// Objects flatten to `a__b`, and lists stay JSON text.
    Single,
    /// Each list becomes a child table.
    Lists,
    /// Lists and objects become child tables.
    ListsObjects,
);
keywords!(SubstitutionKind:
    /// `replace` is a SQL expression over `value`, applied to values that are not null.
    Transform,
    /// `replace` is the value that nulls get.
    Null,
);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Field {
    /// string, integer, double, decimal(p,s), boolean, date, time, timestamp, timestamp_ntz, binary or json.
    #[serde(rename = "type")]
    pub data_type: Option<DataType>,
    /// The column's name in the tables.
    pub alias: Option<String>,
    /// Columns that have an order come first, lowest first.
    pub order: Option<i32>,
    /// Whether a null makes the row a bad row.
    pub required: bool,
    /// How the value is hidden before it reaches any table.
    pub mask: Option<Mask>,
    /// Keeps the value out of messages, and encrypts the archive.
    pub sensitive: bool,
    /// The business area that the field belongs to. Stored with the column.
    pub domain: Option<String>,
    /// Stored as the column's comment.
    pub description: Option<String>,
    /// If false, a change to this field alone is not an update. Default: true.
    pub track_changes: Option<bool>,
    /// If false, the column is left out of profiles. Default: true.
    pub profile: Option<bool>,
}

impl Field {
    pub fn is_private(&self) -> bool {
        self.mask.is_some() || self.sensitive
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mask {
    /// Eight asterisks.
    Redact,
    /// A keyed hash: equal values stay equal.
    Hash,
    /// Asterisks and the last four characters.
    Last4,
    /// Null.
    Nullify,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Substitution {
    /// The column whose values are read.
    pub column: String,
    /// A new column for the result. Default: the result replaces the values.
    pub alias: Option<String>,
    /// A SQL expression over `value`, or the default for nulls.
    pub replace: String,
    #[serde(rename = "type", default)]
    pub kind: SubstitutionKind,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChildSettings {
    /// The fields that identify an item within its parent. Default: its position.
    pub keys: Vec<String>,
    /// The field that says which of a key's items is current.
    pub valid_from: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Archive {
    Kept {
        /// none, gzip-1 to gzip-9, or zstd.
        #[serde(default)]
        #[schemars(skip_serializing_if = "Option::is_none")]
        compression: Option<Compression>,
        /// Encrypts in the age format under HEADWATER_KEY. Masked and sensitive fields imply it.
        #[serde(default)]
        encrypt: bool,
    },
    None(NoArchive),
}

impl Default for Archive {
    fn default() -> Self {
        Self::Kept { compression: None, encrypt: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NoArchive;

impl Archive {
    pub(crate) fn parse_none(text: &str) -> Result<NoArchive, Error> {
        text.eq_ignore_ascii_case("none").then_some(NoArchive).ok_or_else(|| {
            Error::definition(format!("`{text}` is not a value of `archive`"))
                .remedy("write `none`, or {compression: zstd, encrypt: false}")
        })
    }
}

impl FromStr for NoArchive {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Archive::parse_none(text)
    }
}
text_type!(NoArchive, "no-archive");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Gzip(u32),
    Zstd,
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_lowercase().as_bytes() {
            b"none" => Ok(Self::None),
            b"zstd" => Ok(Self::Zstd),
            b"gzip" => Ok(Self::Gzip(6)),
            [b'g', b'z', b'i', b'p', b'-', level @ b'1'..=b'9'] => Ok(Self::Gzip(u32::from(level - b'0'))),
            _ => Err(Error::definition(format!("unknown compression `{text}`"))
                .remedy(names::suggest(text, ["none", "zstd", "gzip-1", "gzip-6", "gzip-9"]))),
        }
    }
}
text_type!(Compression, "compression");
