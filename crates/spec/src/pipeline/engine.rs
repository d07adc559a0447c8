//! What runs a pipeline.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Error, Secret};

/// How the engines are reached.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Engines {
    pub spark: SparkSettings,
    pub duckdb: DuckdbSettings,
    /// The engine was named on the command line, so no other may stand in for it.
    #[serde(skip)]
    pub is_forced: bool,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SparkSettings {
    /// Of Spark Connect, like sc://host:15002/;use_ssl=true. Default: SPARK_REMOTE.
    pub url: Option<Secret>,
    pub token: Option<Secret>,
    /// A folder or URL that both Headwater and the executors can write. Default: in the lake's landing zone.
    pub staging: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DuckdbSettings {
    /// The path of libduckdb. Default: HEADWATER_DUCKDB, else the system's.
    pub library: Option<String>,
}

/// The built-in engine, DataFusion, stands in for those that are absent, except Spark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Datafusion,
    Duckdb,
    Polars,
    Pandas,
    Spark,
    Bigquery,
    Snowflake,
    Trino,
    Postgres,
    Mysql,
    Clickhouse,
    Sqlite,
}

impl Engine {
    pub const BUILT_IN: Self = Self::Datafusion;
}

impl std::fmt::Display for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl std::str::FromStr for Engine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        serde_json::from_value(text.to_lowercase().into()).map_err(Error::definition)
    }
}
