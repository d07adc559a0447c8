//! The connections of pipelines and catalogues, in terms of a source's.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Auth, Secret, SourceConfig, SourceKind};
use crate::Result;

/// How a pipeline reaches a database.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct DatabaseLink {
    /// Like postgresql://user:password@host/database, or the path of a SQLite or DuckDB file.
    #[schemars(extend("x-aliases" = ["uri", "url"]))]
    pub connection: Secret,
    /// ADBC: the driver's library, or the name that it is installed under. DuckDB: its library.
    pub driver: Option<String>,
    /// ADBC: the driver's own options.
    #[serde(default)]
    pub options: IndexMap<String, Secret>,
}

impl DatabaseLink {
    pub fn to(connection: &str) -> Self {
        Self { connection: connection.into(), driver: None, options: IndexMap::new() }
    }

    pub fn kind(&self) -> Result<SourceKind> {
        let named = SourceKind::of_connection(&self.connection);
        if self.driver.is_some() && named != Ok(SourceKind::Duckdb) { Ok(SourceKind::Adbc) } else { named }
    }

    pub fn config(&self) -> SourceConfig {
        let Self { connection, driver, options } = self.clone();
        SourceConfig { url: Some(connection), driver, options, ..SourceConfig::default() }
    }
}

/// A REST catalogue of Iceberg tables.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct IcebergCatalog {
    /// Without `/v1`.
    #[schemars(extend("x-aliases" = ["uri"]))]
    pub url: Secret,
    pub warehouse: Option<String>,
    /// As for a REST source.
    pub auth: Option<Auth>,
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
}

impl IcebergCatalog {
    pub fn connection(&self) -> SourceConfig {
        SourceConfig {
            url: Some(self.url.clone()),
            auth: self.auth.clone(),
            headers: self.headers.clone(),
            ..SourceConfig::default()
        }
    }
}
