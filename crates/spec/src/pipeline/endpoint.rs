//! What a pipeline reads and writes.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Character, DatabaseLink, Error, FileType, IcebergCatalog, ReadOptions, Result, Secret, SourceKind};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Input {
    File(Box<FileInput>),
    Database(DatabaseInput),
    /// A database, through the ADBC driver that `driver` names.
    Adbc(DatabaseInput),
    /// A table in a REST catalogue.
    Iceberg(Box<IcebergInput>),
    /// A table of the project's lake.
    Table(TableInput),
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct FileInput {
    /// A file, a folder or a glob; on this machine, or at s3://, az:// or sftp://.
    pub path: String,
    /// For a URL: the keys of an s3, azure or sftp source's connection. Default: the usual variables.
    #[serde(default)]
    pub storage_options: IndexMap<String, Secret>,
    /// Default: by the extension, else parquet.
    pub format: Option<FileFormat>,
    #[serde(default)]
    pub options: FileOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    Parquet,
    Csv,
    Json,
    Delta,
    /// A table in a folder, or for a source one of its metadata files.
    Iceberg,
    /// For sources only.
    Xml,
    /// For sources only.
    Xlsx,
}

impl From<FileType> for FileFormat {
    fn from(file_type: FileType) -> Self {
        match file_type {
            FileType::Csv => Self::Csv,
            FileType::Json => Self::Json,
            FileType::Xml => Self::Xml,
            FileType::Xlsx => Self::Xlsx,
            FileType::Parquet => Self::Parquet,
        }
    }
}

/// The read options of entities, and DuckDB's usual ones.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileOptions {
    #[serde(flatten)]
    pub read: ReadOptions,
    /// The types of some columns.
    #[schemars(extend("x-aliases" = ["dtypes", "column_types"]))]
    pub types: IndexMap<String, String>,
    /// The names and types of all columns, in order.
    pub columns: IndexMap<String, String>,
    /// CSV: the names of the columns, in order.
    #[schemars(extend("x-aliases" = ["column_names"]))]
    pub names: Vec<String>,
    /// Reads every column as text.
    pub all_varchar: bool,
    /// Leaves out rows that cannot be read, with a warning.
    pub ignore_errors: bool,
    /// Adds the column `filename`.
    pub filename: bool,
    /// Whether folders named `column=value` give columns. Default: true.
    pub hive_partitioning: Option<bool>,
    /// No effect: every value is checked.
    sample_size: Option<String>,
    /// No effect: what is not given is worked out.
    auto_detect: Option<bool>,
    /// No effect: files are always united by column name.
    union_by_name: Option<bool>,
    /// No effect: the extension tells.
    compression: Option<String>,
    /// No effect: JSON lines and arrays are told apart.
    format: Option<String>,
    /// No effect.
    parallel: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct DatabaseInput {
    #[serde(flatten)]
    pub link: DatabaseLink,
    /// It wins over `table`.
    pub query: Option<String>,
    pub table: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct IcebergTable {
    pub catalog: IcebergCatalog,
    /// Like sales.orders.
    pub table: String,
    /// For the store that holds its files. Default: the usual variables.
    #[serde(default)]
    pub storage_options: IndexMap<String, Secret>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct IcebergInput {
    #[serde(flatten)]
    pub place: IcebergTable,
    /// Default: the current one.
    pub snapshot_id: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct IcebergSink {
    #[serde(flatten)]
    pub place: IcebergTable,
    /// Default: overwrite. It cannot upsert.
    pub mode: Option<Mode>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct TableInput {
    /// Like silver.orders.
    pub table: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Sink {
    File(FileSink),
    Database(DatabaseSink),
    /// A database, through the ADBC driver that `driver` names.
    Adbc(DatabaseSink),
    /// A table in a REST catalogue.
    Iceberg(Box<IcebergSink>),
    /// A table in the gold zone of the project's lake.
    Table(TableSink),
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct FileSink {
    /// On this machine, or at s3://, az:// or sftp://.
    pub path: String,
    /// For a URL: the keys of an s3, azure or sftp source's connection. Default: the usual variables.
    #[serde(default)]
    pub storage_options: IndexMap<String, Secret>,
    /// Default: by the extension, else parquet.
    pub format: Option<FileFormat>,
    /// Makes `path` a folder, with a folder `column=value` for each value.
    #[serde(default)]
    pub partition_by: Vec<String>,
    /// Default: overwrite. Only Delta can upsert.
    pub mode: Option<Mode>,
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["merge_keys", "keys"]))]
    pub upsert_keys: Vec<String>,
    #[serde(default)]
    pub options: SinkOptions,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SinkOptions {
    /// CSV. Default: a comma.
    #[schemars(extend("x-aliases" = ["delim", "sep", "separator"]))]
    pub delimiter: Option<Character>,
    /// CSV. Default: true.
    pub header: Option<bool>,
    /// Default: zstd for Parquet, and by the extension for CSV and JSON, which take gzip and zstd.
    pub compression: Option<Codec>,
    /// Parquet: the most rows in a row group.
    #[schemars(range(min = 1))]
    pub row_group_size: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    Zstd,
    Snappy,
    Gzip,
    Lz4,
    None,
    Uncompressed,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct DatabaseSink {
    #[serde(flatten)]
    pub link: DatabaseLink,
    /// It is created if it is missing.
    pub table: String,
    /// Default: append.
    pub mode: Option<Mode>,
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["merge_keys", "keys"]))]
    pub upsert_keys: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct TableSink {
    /// Like gold.revenue.
    pub table: String,
    /// Default: overwrite.
    pub mode: Option<Mode>,
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["merge_keys", "keys"]))]
    pub upsert_keys: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Append,
    /// The rows and the columns become the result's.
    #[schemars(extend("x-aliases" = ["overwrite"]))]
    Replace,
    /// The rows become the result's. A database table keeps its definition.
    Truncate,
    /// Rows whose `upsert_keys` match are updated, and the others added.
    #[schemars(extend("x-aliases" = ["merge"]))]
    Upsert,
}

impl Sink {
    /// Its `mode`, and its `upsert_keys`.
    pub(crate) fn chosen(&self) -> (Option<Mode>, &[String]) {
        match self {
            Self::File(FileSink { mode, upsert_keys, .. })
            | Self::Database(DatabaseSink { mode, upsert_keys, .. })
            | Self::Adbc(DatabaseSink { mode, upsert_keys, .. })
            | Self::Table(TableSink { mode, upsert_keys, .. }) => (*mode, upsert_keys),
            Self::Iceberg(sink) => (sink.mode, &[]),
        }
    }

    pub fn mode(&self) -> Mode {
        self.chosen().0.unwrap_or(if matches!(self, Self::Database(_) | Self::Adbc(_)) {
            Mode::Append
        } else {
            Mode::Replace
        })
    }

    pub fn upsert_keys(&self) -> &[String] {
        self.chosen().1
    }

    /// Its `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Database(_) => "database",
            Self::Adbc(_) => "adbc",
            Self::Iceberg(_) => "iceberg",
            Self::Table(_) => "table",
        }
    }
}

impl Input {
    /// Its `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Database(_) => "database",
            Self::Adbc(_) => "adbc",
            Self::Iceberg(_) => "iceberg",
            Self::Table(_) => "table",
        }
    }
}

impl TableSink {
    /// The table's name without its zone.
    pub fn name(&self) -> &str {
        self.table.split_once('.').map_or(&self.table, |(_, name)| name)
    }
}

impl SourceKind {
    /// The store that a pipeline's `path` is in. `None` if it is on this machine.
    pub fn of_path(path: &str) -> Result<Option<Self>> {
        match path.split_once("://").map(|(scheme, _)| scheme) {
            None => Ok(None),
            Some("s3" | "s3a") => Ok(Some(Self::S3)),
            Some("az" | "abfs" | "abfss" | "azure") => Ok(Some(Self::Azure)),
            Some("sftp") => Ok(Some(Self::Sftp)),
            Some(other) => Err(Error::definition(format!("pipelines cannot use files at {other}://"))
                .remedy("use s3://, az:// or sftp://, or load the files as an entity and read its table")),
        }
    }

    /// The database that a pipeline's `connection` names.
    pub fn of_connection(connection: &Secret) -> Result<Self> {
        let text = connection.expose().trim().to_lowercase();
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.split('+').next().unwrap_or(scheme));
        match scheme {
            Some("duckdb") => Ok(Self::Duckdb),
            None if text.ends_with(".duckdb") || text.ends_with(".ddb") => Ok(Self::Duckdb),
            Some("postgres" | "postgresql") => Ok(Self::Postgres),
            Some("mysql" | "mariadb") => Ok(Self::Mysql),
            Some("sqlserver" | "mssql") => Ok(Self::Sqlserver),
            Some("oracle") => Ok(Self::Oracle),
            Some("sqlite") => Ok(Self::Sqlite),
            None if [".db", ".sqlite", ".sqlite3", ".db3"].iter().any(|end| text.ends_with(end)) => Ok(Self::Sqlite),
            _ => Err(Error::definition("`connection` names no database that Headwater knows")
                .remedy("start it with postgresql://, mysql://, sqlserver://, oracle://, sqlite:// or duckdb://; or use `type: adbc`")),
        }
    }
}
