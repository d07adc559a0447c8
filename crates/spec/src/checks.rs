//! Quality checks.

use std::str::FromStr;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Error, Problems,
    checker::text_type,
    pipeline::{Origin, builder::texts},
    settings::keywords,
};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Check {
    #[serde(flatten)]
    pub rule: Rule,
    /// How results call it. Default: its type and what it is about.
    pub name: Option<String>,
    #[serde(default)]
    pub severity: Severity,
    /// How many rows may fail: a number, or a share like 0.5%.
    pub tolerance: Option<Tolerance>,
    /// The share of rows that must pass, from 0 to 1.
    #[schemars(range(min = 0, max = 1))]
    pub threshold: Option<f64>,
}

keywords!(Severity:
    /// A failure stops the write.
    Error,
    /// A failure is reported, and the write goes ahead.
    #[schemars(extend("x-aliases" = ["warning"]))]
    Warn,
);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Rule {
    NotNull {
        #[schemars(length(min = 1), extend("x-aliases" = ["column"]))]
        columns: Vec<String>,
    },
    /// No two rows are alike in all of `columns`. Nulls count as equal.
    Unique {
        #[schemars(length(min = 1), extend("x-aliases" = ["column"]))]
        columns: Vec<String>,
    },
    /// Both bounds are included.
    RowCount { min: Option<u64>, max: Option<u64> },
    /// Nulls pass.
    AcceptedValues { column: String, values: Vec<Option<String>> },
    /// A row fails if the condition is false. Null passes.
    Expression {
        #[schemars(extend("x-aliases" = ["expression"]))]
        expr: String,
    },
    Contract {
        #[schemars(extend("x-aliases" = ["schema"]))]
        contract_schema: Contract,
        /// Refuses columns that the contract lacks.
        #[serde(default)]
        strict: bool,
    },
    /// Both bounds are included. Nulls pass.
    Range { column: String, min: Option<String>, max: Option<String> },
    /// The whole value must match. Nulls pass.
    Pattern {
        column: String,
        #[schemars(extend("x-aliases" = ["pattern"]))]
        regex: String,
    },
    /// Each row's `columns` are those of some row of `table`. A row with a null in them passes.
    References {
        #[schemars(length(min = 1), extend("x-aliases" = ["column"]))]
        columns: Vec<String>,
        /// As SQL names it, like silver.customers or core.customer.
        table: String,
        /// That table's columns. Default: those of the same names.
        #[serde(default)]
        #[schemars(extend("x-aliases" = ["field"]))]
        to: Vec<String>,
    },
    /// The latest value of `column`, or else the last load, is no older than `max_age`.
    Freshness { column: Option<String>, max_age: Age },
    /// The number of rows is within `tolerance` of the median of the latest batches. Default: 30%.
    Volume {},
    /// Each row that the query gives is a failure. The checked rows are `input`.
    Sql {
        #[schemars(extend("x-aliases" = ["sql"]))]
        query: String,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Age(pub chrono::TimeDelta);

impl FromStr for Age {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.parse() {
            Ok(crate::Lookback::Time(time)) => Ok(Self(time)),
            _ => {
                Err(Error::definition(format!("`{text}` is not an age")).remedy("write it like 15m, 2 hours or 1 day"))
            }
        }
    }
}
text_type!(Age, "age");

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Contract {
    pub name: Option<String>,
    pub version: Option<String>,
    pub description: Option<String>,
    /// It wins over the check's `strict`.
    pub strict: Option<bool>,
    pub columns: IndexMap<String, ContractColumn>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ContractColumn {
    /// The type of a column that holds no nulls.
    Type(String),
    Detailed {
        /// Default: string.
        #[schemars(extend("x-aliases" = ["type"]))]
        dtype: Option<String>,
        /// Default: true.
        nullable: Option<bool>,
        #[serde(default)]
        unique: bool,
        /// ge, le, gt, lt, eq, ne, between, isin, str_matches or str_length, like ge(0).
        #[serde(default)]
        checks: Vec<String>,
        description: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    Rows(u64),
    Percent(f64),
}

impl FromStr for Tolerance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let tolerance = match text.trim().strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Rows),
        };
        tolerance.ok_or_else(|| {
            Error::definition(format!("`{text}` is not a tolerance"))
                .remedy("write a number of rows, or a share like 0.5%")
        })
    }
}
text_type!(Tolerance, "tolerance");

impl Check {
    pub fn name(&self) -> String {
        let about = match &self.rule {
            Rule::NotNull { columns } | Rule::Unique { columns } | Rule::References { columns, .. } => {
                columns.join(", ")
            }
            Rule::AcceptedValues { column, .. }
            | Rule::Range { column, .. }
            | Rule::Pattern { column, .. }
            | Rule::Freshness { column: Some(column), .. }
            | Rule::Expression { expr: column }
            | Rule::Sql { query: column } => column.split_whitespace().collect::<Vec<_>>().join(" "),
            _ => String::new(),
        };
        let (kind, cut) = (self.rule.kind(), about.floor_char_boundary(40));
        let more = if cut < about.len() { "…" } else { "" };
        self.name.clone().unwrap_or(if about.is_empty() {
            kind.to_owned()
        } else {
            format!("{kind}({}{more})", &about[..cut])
        })
    }

    /// How many of `rows` may fail.
    pub fn tolerated(&self, rows: u64) -> u64 {
        // The margin keeps 1 - 0.9, which is a little under 0.1, from losing a row.
        let share = |share: f64| (rows as f64 * share + 1e-6) as u64;
        match (self.tolerance, self.threshold) {
            (Some(Tolerance::Rows(rows)), _) => rows,
            (Some(Tolerance::Percent(percent)), _) => share(percent / 100.0),
            (None, threshold) => threshold.map_or(0, |threshold| share(1.0 - threshold)),
        }
    }
}

impl From<Rule> for Check {
    fn from(rule: Rule) -> Self {
        Self { rule, name: None, severity: Severity::Error, tolerance: None, threshold: None }
    }
}

impl Rule {
    /// Its `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NotNull { .. } => "not_null",
            Self::Unique { .. } => "unique",
            Self::RowCount { .. } => "row_count",
            Self::AcceptedValues { .. } => "accepted_values",
            Self::Expression { .. } => "expression",
            Self::Contract { .. } => "contract",
            Self::Range { .. } => "range",
            Self::Pattern { .. } => "pattern",
            Self::References { .. } => "references",
            Self::Freshness { .. } => "freshness",
            Self::Volume {} => "volume",
            Self::Sql { .. } => "sql",
        }
    }

    /// Whether a row passes or fails whatever the other rows of its table are.
    pub fn judges_rows_alone(&self) -> bool {
        use Rule::{AcceptedValues, Expression, NotNull, Pattern, Range, References};
        matches!(
            self,
            NotNull { .. }
                | AcceptedValues { .. }
                | Expression { .. }
                | Range { .. }
                | Pattern { .. }
                | References { .. }
        )
    }

    /// A query over the other tables that it reads.
    pub fn query(&self) -> Option<String> {
        match self {
            Self::References { table, .. } => Some(format!("from {table}")),
            Self::Sql { query } => Some(query.clone()),
            _ => None,
        }
    }

    pub fn not_null(columns: &[&str]) -> Self {
        Self::NotNull { columns: texts(columns) }
    }

    pub fn unique(columns: &[&str]) -> Self {
        Self::Unique { columns: texts(columns) }
    }

    pub fn accepted_values(column: &str, values: &[&str]) -> Self {
        Self::AcceptedValues { column: column.to_owned(), values: texts(values).into_iter().map(Some).collect() }
    }

    pub fn expression(condition: &str) -> Self {
        Self::Expression { expr: condition.to_owned() }
    }
}

/// The checks that could never fail, or never pass.
pub(crate) fn problems(checks: &[Check], origin: &Origin) -> Problems {
    let problem = |(position, check): (usize, &Check)| {
        let number = |end: &Option<String>| end.as_ref()?.parse::<f64>().ok();
        let problem = match &check.rule {
            Rule::RowCount { min: None, max: None } => Error::definition("row_count needs `min` or `max`"),
            Rule::RowCount { min: Some(min), max: Some(max) } if min > max => Error::definition("`min` is above `max`"),
            Rule::Range { min: None, max: None, .. } => Error::definition("range needs `min` or `max`"),
            Rule::Range { min, max, .. } if number(min).zip(number(max)).is_some_and(|(min, max)| min > max) => {
                Error::definition("`min` is above `max`")
            }
            Rule::References { columns, to, .. } if !to.is_empty() && to.len() != columns.len() => {
                Error::definition("`to` must name as many columns as `columns`")
            }
            _ if check.tolerance.is_some() && check.threshold.is_some() => {
                Error::definition("`tolerance` and `threshold` say the same thing").remedy("keep one")
            }
            _ => return None,
        };
        Some(origin.locate(&["checks", &position.to_string()], problem))
    };
    checks.iter().enumerate().filter_map(problem).collect()
}
