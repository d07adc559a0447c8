//! The kinds of source, and the keys of `config` that each has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    /// Files in `staging/<entity>/`, beside the project file.
    Staging,
    /// Files in any folder of this machine.
    Local,
    /// Amazon S3, or a store that speaks its protocol.
    S3,
    /// Azure Blob Storage or Data Lake Gen2.
    Azure,
    Sftp,
    Sharepoint,
    GoogleDrive,
    /// Files that `headwater upload` delivers.
    Manual,
    Postgres,
    /// MySQL or MariaDB.
    Mysql,
    Sqlserver,
    Oracle,
    Sqlite,
    Duckdb,
    /// Any database that has an ADBC driver.
    Adbc,
    Rest,
    Heartpace,
    Salesforce,
    Talkdesk,
    /// A workbook in Teams or SharePoint.
    Teams,
    GoogleSheets,
    Sqs,
    ServiceBus,
    /// A list or a stream.
    Redis,
    /// A program that prints JSON lines or Singer messages.
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Files,
    Database,
    Api,
    Queue,
    Command,
}

const ANY: &str = "read spark_read_options service output_format column_delimiter line_delimiter suffix \
    split_megabytes datetime_format stop_at_row cdc cdc_equal";
const FILES: &str = "path file_name batch ready_file settle_seconds window find_partitions delete";
const DATABASE: &str = "url table columns where query watermark lookback connections";
const HTTP: &str = "url auth headers timeout_seconds retries";
const PAGES: &str = "path method params body records pagination watermark watermark_start lookback";
const AWS: &str = "url region endpoint_url access_key_id secret_access_key session_token";
const AZURE: &str = "url container endpoint_url account_name account_key sas_token connection_string";
const SSH: &str = "url host port user username password private_key passphrase host_key known_hosts timeout_seconds";
const BOUNDS: &str = "max_batch_bytes max_batch_seconds max_batches_per_run";

impl SourceKind {
    pub fn family(self) -> Family {
        use SourceKind::*;
        match self {
            Staging | Local | S3 | Azure | Sftp | Sharepoint | GoogleDrive | Manual => Family::Files,
            Postgres | Mysql | Sqlserver | Oracle | Sqlite | Duckdb | Adbc => Family::Database,
            Rest | Heartpace | Salesforce | Talkdesk | Teams | GoogleSheets => Family::Api,
            Sqs | ServiceBus | Redis => Family::Queue,
            Command => Family::Command,
        }
    }

    pub fn is_database(self) -> bool {
        self.family() == Family::Database
    }

    /// Whether its `path` is one on this machine.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Staging | Self::Local)
    }

    pub(crate) fn keys(self) -> impl Iterator<Item = &'static str> {
        use SourceKind::*;
        let own: &[&str] = match self {
            Staging | Local => &[FILES],
            S3 => &[FILES, AWS, "bucket storage_options"],
            Azure => &[FILES, AZURE, "storage_options"],
            Sftp => &[FILES, SSH],
            Sharepoint => &[FILES, HTTP, "site drive"],
            GoogleDrive => &[FILES, HTTP, "folder"],
            Manual => &["batch"],
            Postgres | Mysql | Sqlserver | Oracle | Sqlite => &[DATABASE],
            Duckdb => &[DATABASE, "driver"],
            Adbc => &[DATABASE, "driver options"],
            Rest | Heartpace => &[HTTP, PAGES],
            Salesforce => &[HTTP, "path params table columns where query watermark watermark_start lookback"],
            Talkdesk => &[HTTP, "path body records report window"],
            Teams => &[HTTP, "path site drive sheet range"],
            GoogleSheets => &[HTTP, "path spreadsheet sheet range"],
            Sqs => &[BOUNDS, AWS, "queue timeout_seconds retries"],
            ServiceBus => &[BOUNDS, HTTP, "queue connection_string"],
            Redis => &[BOUNDS, "url queue read_from stream group timeout_seconds"],
            Command => &["command properties stream timeout_seconds"],
        };
        own.iter().chain([&ANY]).flat_map(|keys| keys.split_whitespace())
    }
}

impl std::fmt::Display for SourceKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
