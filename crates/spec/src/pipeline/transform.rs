//! The steps of a pipeline. The engine has a file for each.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Input;
use crate::settings::keywords;

/// Declares [`Transform`], with a variant for each step's own type.
macro_rules! transforms {
    ($($step:ident $op:literal),* $(,)?) => {
        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        #[serde(tag = "op")]
        pub enum Transform {
            $(#[serde(rename = $op)] $step($step)),*
        }

        impl Transform {
            pub fn op(&self) -> &'static str {
                match self {
                    $(Self::$step(_) => $op),*
                }
            }
        }

        $(impl From<$step> for Transform {
            fn from(step: $step) -> Self {
                Self::$step(step)
            }
        })*
    };
}

transforms!(
    Select "select", Rename "rename", Filter "filter", DeriveColumn "derive_column", Cast "cast", FillNull "fill_null",
    Dedup "dedup", Sort "sort", Limit "limit", Join "join", Union "union", Aggregate "aggregate", Window "window",
    Pivot "pivot", Unpivot "unpivot", HashKey "hash_key", Coalesce "coalesce", Sql "sql",
);

/// Keeps these columns, in this order.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Select {
    #[schemars(length(min = 1))]
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Rename {
    /// From old names to new.
    #[schemars(extend("x-aliases" = ["columns"]))]
    pub mapping: IndexMap<String, String>,
}

/// Keeps the rows for which a condition is true.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Filter {
    #[schemars(extend("x-aliases" = ["expr", "expression"]))]
    pub predicate: String,
}

/// Adds a column, or replaces the one of that name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct DeriveColumn {
    pub name: String,
    #[schemars(extend("x-aliases" = ["expression"]))]
    pub expr: String,
}

/// Changes types. A value that does not fit fails the run.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Cast {
    pub columns: IndexMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct FillNull {
    /// The value that each column's nulls get.
    pub columns: IndexMap<String, String>,
}

/// Keeps one whole row of those that are alike.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Dedup {
    /// Default: all.
    pub columns: Vec<String>,
    pub keep: Keep,
    /// What first and last go by. Default: the order of the rows.
    pub order_by: Vec<SortKey>,
}

keywords!(Keep: First, Last);

/// Nulls come last, and rows that tie keep their order.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Sort {
    #[schemars(length(min = 1), extend("x-aliases" = ["columns"]))]
    pub by: Vec<SortKey>,
    /// One for all columns, or one for each.
    #[serde(default)]
    pub descending: Vec<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum SortKey {
    /// A column, which `desc` may follow.
    Name(String),
    Directed {
        column: String,
        #[serde(default)]
        descending: bool,
    },
}

impl From<&str> for SortKey {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Limit {
    #[schemars(range(min = 1))]
    pub n: usize,
}

/// A right column whose name is taken gets `_right`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Join {
    pub right: Right,
    /// Columns that both sides have. Nulls do not match.
    #[schemars(length(min = 1))]
    pub on: Vec<String>,
    #[serde(default)]
    pub how: JoinKind,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Right {
    /// One of the `sources`.
    Name(String),
    Inline(Box<Input>),
}

keywords!(JoinKind:
    Inner,
    Left,
    Right,
    #[schemars(extend("x-aliases" = ["full"]))]
    Outer,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
);

/// Adds the rows of other sources, which must have the same columns.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Union {
    #[schemars(length(min = 1))]
    pub sources: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Aggregate {
    #[serde(default)]
    pub group_by: Vec<String>,
    /// Each new column's expression, like sum(amount).
    #[schemars(extend("x-aliases" = ["aggregations"]))]
    pub aggs: IndexMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Window {
    #[schemars(length(min = 1))]
    pub columns: Vec<WindowColumn>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct WindowColumn {
    pub name: String,
    pub func: WindowFunction,
    pub column: Option<String>,
    /// For lag and lead. Default: 1.
    pub offset: Option<u32>,
    #[serde(default)]
    pub partition_by: Vec<String>,
    #[serde(default)]
    pub order_by: Vec<SortKey>,
    /// For lag and lead, past the partition's end.
    pub default: Option<String>,
}

keywords!(WindowFunction:
    RowNumber, Rank, DenseRank, Lag, Lead,
    /// Running, as are avg, min and max.
    Sum,
    #[schemars(extend("x-aliases" = ["mean"]))]
    Avg,
    Min,
    Max,
    /// Of the whole partition, as are first and last.
    Count,
    First,
    Last,
);

/// Makes a column of each value of `columns`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Pivot {
    pub index: Vec<String>,
    pub columns: String,
    pub values: String,
    /// An aggregate function. Default: first.
    #[serde(default)]
    pub aggfunc: Vec<String>,
}

/// Makes a row of each of `value_vars`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Unpivot {
    pub id_vars: Vec<String>,
    #[schemars(length(min = 1))]
    pub value_vars: Vec<String>,
    /// Default: variable.
    pub var_name: Option<String>,
    /// Default: value.
    pub value_name: Option<String>,
}

/// Adds a hash of some columns, in hexadecimal. It is never null, and different keys never give the same text to hash.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct HashKey {
    pub name: String,
    #[schemars(length(min = 1))]
    pub columns: Vec<String>,
    #[serde(default)]
    pub algorithm: Algorithm,
    /// Default: |.
    pub separator: Option<String>,
}

keywords!(Algorithm: Md5, Sha1, Sha256);

/// Adds the first value that is not null.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Coalesce {
    pub name: String,
    #[schemars(length(min = 1))]
    pub columns: Vec<String>,
    pub default: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Sql {
    /// It reads the rows so far as `input`, the sources by name, and the lake's tables as `headwater sql` does.
    #[schemars(extend("x-aliases" = ["sql"]))]
    pub query: String,
}
