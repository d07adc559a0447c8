//! Where an entity's rows come from, and how they are exported.

mod api;
mod kind;
mod link;
pub(crate) mod rules;

use std::{fmt, ops::Range, str::FromStr};

use chrono::TimeDelta;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    api::{Auth, KeyPlace, Method, Oauth2, Pagination, PagingKind, ParamPlace, Payload},
    kind::{Family, SourceKind},
    link::{DatabaseLink, IcebergCatalog},
};
use crate::{
    Error, FileType, ReadOptions, Result,
    checker::text_type,
    pipeline::DatabaseInput,
    project::Glob,
    read_options::Character,
    settings::keywords,
    tokens::{Times, TokenFormat, WATERMARK, has_time_token},
};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceConfig {
    /// A folder or a file, or what follows an API's `url`. An entity's path is relative to its source's.
    pub path: Option<String>,
    /// Files: a part of the name, or a glob if it has `*`. A glob with `/` looks into subfolders.
    pub file_name: Option<Glob>,
    /// Files: whether several are the parts of one snapshot or successive ones.
    pub batch: Option<Batching>,
    /// Files: nothing is loaded until a file of this name is in the folder.
    pub ready_file: Option<String>,
    /// Files: nothing is loaded until every file has been left alone for this long.
    pub settle_seconds: Option<u32>,
    /// Files: only those of this period are read. Talkdesk: the report's period.
    pub window: Option<Window>,
    /// Files: also looks in the folders below `path`.
    pub find_partitions: bool,
    /// Files: removes each from the source once it is in the lake.
    pub delete: bool,
    pub read: ReadOptions,
    /// Another spelling of `read`.
    #[schemars(extend("x-same-as" = "read"))]
    spark_read_options: Option<ReadOptions>,

    /// Where the source is, like postgres://user:password@host/database, s3://bucket/prefix or https://host/v1.
    pub url: Option<Secret>,
    /// ADBC: the driver's library, or the name that it is installed under. DuckDB: its library.
    pub driver: Option<String>,
    /// ADBC: the driver's own options.
    pub options: IndexMap<String, Secret>,
    /// Databases: a table, view, function or stored procedure, with any arguments in brackets.
    pub table: Option<String>,
    /// Databases: the names or SQL expressions to read from `table`. Default: all columns.
    pub columns: Vec<String>,
    /// Databases: a SQL condition on the rows of `table`.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// Databases: a whole query, in place of `table`.
    pub query: Option<String>,
    /// A number, date or timestamp column that rises when a row is added or changed.
    pub watermark: Option<String>,
    /// APIs: what [__WATERMARK__] stands for at first. Default: the parameter is left out.
    pub watermark_start: Option<String>,
    /// How far below the watermark to read again, as a number or like "15 minutes".
    pub lookback: Option<Lookback>,
    /// PostgreSQL: how many connections read a large table. Default: one for each core, from 2 to 4.
    #[schemars(range(min = 1, max = 32))]
    pub connections: Option<usize>,

    /// S3.
    pub bucket: Option<String>,
    /// Azure.
    pub container: Option<String>,
    /// S3, SQS and Azure: another server than the cloud's.
    pub endpoint_url: Option<Secret>,
    /// S3 and SQS. Default: AWS_REGION.
    pub region: Option<Secret>,
    /// S3 and SQS. Default: the usual variables of AWS, or the machine's role.
    pub access_key_id: Option<Secret>,
    pub secret_access_key: Option<Secret>,
    pub session_token: Option<Secret>,
    /// Azure. Default: the usual variables of Azure, or the machine's identity.
    pub account_name: Option<Secret>,
    pub account_key: Option<Secret>,
    pub sas_token: Option<Secret>,
    /// Azure and Service Bus.
    pub connection_string: Option<Secret>,
    /// S3 and Azure: any other option, as for the lake.
    pub storage_options: IndexMap<String, Secret>,

    /// SFTP.
    pub host: Option<String>,
    /// SFTP. Default: 22.
    pub port: Option<u16>,
    #[schemars(extend("x-aliases" = ["username"]))]
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// SFTP: the path of a private key, or the key itself.
    pub private_key: Option<Secret>,
    pub passphrase: Option<Secret>,
    /// SFTP: the server's public key, or its fingerprint like SHA256:….
    pub host_key: Option<String>,
    /// SFTP: a file that lists the server's key. Default: ~/.ssh/known_hosts.
    pub known_hosts: Option<String>,

    /// SharePoint and Teams: the site's address or id, for its first library.
    pub site: Option<String>,
    /// SharePoint and Teams: the id of a library.
    pub drive: Option<String>,
    /// Google Drive: the id or address of the folder that `path` starts in. Default: My Drive.
    pub folder: Option<String>,
    /// Google Sheets: its id or address.
    pub spreadsheet: Option<String>,
    /// Teams and Google Sheets. Default: the only one.
    pub sheet: Option<String>,
    /// Teams and Google Sheets: the cells to read, header included, like B3:F200.
    pub range: Option<String>,
    /// Talkdesk: the type of report, such as calls.
    pub report: Option<String>,

    pub auth: Option<Auth>,
    /// Sent with each request to the origin of `url`.
    pub headers: IndexMap<String, Secret>,
    /// Default: POST if there is a `body`, else GET.
    pub method: Option<Method>,
    /// The query string. A list repeats its parameter.
    pub params: IndexMap<String, Vec<String>>,
    /// Sent as JSON; or as it is, if it is one text.
    pub body: Payload,
    /// The dotted path to the records in an answer, or "." if it is one record. Default: a list with a usual name.
    pub records: Option<String>,
    pub pagination: Option<Pagination>,
    /// How long a server may be silent. Default: 60. For a command: how long it may run.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
    /// How often a request is tried again after throttling or a passing failure. Default: 5.
    #[schemars(range(max = 20))]
    pub retries: Option<u32>,

    /// The name of a queue or a Redis list. In Service Bus, also topic/subscriptions/name.
    pub queue: Option<String>,
    /// The end of a Redis list that has the oldest message: left after RPUSH, right after LPUSH.
    pub read_from: ListEnd,
    /// A Redis stream, or the Singer stream to load.
    pub stream: Option<String>,
    /// A Redis stream's consumer group. Default: headwater:<project>:<entity>.
    pub group: Option<String>,
    /// Queues: a batch closes at this size. Default: 31457280.
    #[schemars(range(min = 1))]
    pub max_batch_bytes: Option<u32>,
    /// Queues: a batch closes after this long. Default: 900.
    #[schemars(range(min = 1))]
    pub max_batch_seconds: Option<u32>,
    /// Queues: a run ends after this many batches. 0, the default, is no limit.
    pub max_batches_per_run: u32,

    /// A program and its arguments. No shell reads them.
    pub command: Vec<String>,
    /// The program gets them as a JSON file, after --config.
    pub properties: Payload,

    /// Fills the column `__service`.
    pub service: Option<String>,
    /// The format of extracts. Default: parquet; files are archived as they came.
    pub output_format: Option<OutputFormat>,
    /// Between the fields of a CSV extract. Default: a comma.
    pub column_delimiter: Option<Character>,
    /// After each line of a CSV or JSON extract: "\n" or "\r\n".
    pub line_delimiter: Option<LineEnd>,
    /// Added to the names of archived files. It may hold time tokens.
    pub suffix: Option<String>,
    /// An extract is split into files of about this size. Default: 2000.
    #[schemars(range(min = 1))]
    pub split_megabytes: Option<u32>,
    /// The format of time tokens that name none. Default: TIMESTAMP; for databases DATETIME, and for Salesforce ISO.
    pub datetime_format: Option<TokenFormat>,
    /// A trial of this many rows, which moves no watermark and deletes nothing. -1 is no limit.
    #[schemars(range(min = -1))]
    stop_at_row: Option<i32>,
    /// Only changed and deleted rows reach the archive and bronze.
    pub cdc: bool,
    /// With `cdc`, unchanged rows reach them too, marked `equal`.
    pub cdc_equal: bool,
}

impl SourceConfig {
    /// All rows of a table or a query.
    pub fn of_database(input: &DatabaseInput) -> Self {
        let table = input.table.clone().filter(|_| input.query.is_none());
        Self { query: input.query.clone(), table, ..input.link.config() }
    }

    /// The connection to a pipeline's store.
    pub fn of_store(kind: SourceKind, url: &str, options: &IndexMap<String, Secret>) -> Result<Self> {
        let url = Some(url.into());
        if kind != SourceKind::Sftp {
            return Ok(Self { url, storage_options: options.clone(), ..Self::default() });
        }
        let texts = options.iter().map(|(key, value)| (key, value.expose())).collect();
        let known = "for SFTP, use user, password, private_key, passphrase, host_key and known_hosts";
        let config = serde_json::from_value(texts)
            .map_err(|_| Error::definition("`storage_options` has an unknown key").remedy(known))?;
        Ok(Self { url, ..config })
    }

    pub fn stop_at_row(&self) -> Option<usize> {
        self.stop_at_row.and_then(|rows| rows.try_into().ok())
    }

    /// The texts that may choose some of the source's rows.
    fn narrowing_texts(&self) -> impl Iterator<Item = &str> {
        let plain = self.condition.iter().chain(&self.query).chain(self.params.values().flatten()).chain(&self.command);
        plain.map(String::as_str).chain(self.body.texts()).chain(self.properties.texts())
    }

    /// Whether a `window` or time tokens narrow the rows that are read.
    pub fn has_window(&self) -> bool {
        self.window.is_some() || self.narrowing_texts().any(has_time_token)
    }

    /// The options of S3 or Azure that are given.
    pub fn store_options(&self) -> impl Iterator<Item = (&str, &str)> {
        let named = [
            ("endpoint", &self.endpoint_url),
            ("region", &self.region),
            ("access_key_id", &self.access_key_id),
            ("secret_access_key", &self.secret_access_key),
            ("session_token", &self.session_token),
            ("connection_string", &self.connection_string),
            ("account_name", &self.account_name),
            ("account_key", &self.account_key),
            ("sas_token", &self.sas_token),
        ];
        let named = named.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        self.storage_options
            .iter()
            .map(|(key, value)| (key.as_str(), value))
            .chain(named)
            .map(|(key, value)| (key, value.expose()))
    }

    /// The bucket or container as a URL, with any prefix.
    pub fn store_url(&self, kind: SourceKind) -> Option<String> {
        let (scheme, name) = if kind == SourceKind::S3 { ("s3", &self.bucket) } else { ("az", &self.container) };
        name.as_ref().map(|name| format!("{scheme}://{name}")).or(self.url.as_ref().map(|url| url.expose().to_owned()))
    }

    /// Sets how to read what a connector that delivers no files makes of its rows.
    pub(crate) fn settle_format(&mut self, kind: SourceKind) {
        let read = &mut self.read;
        match (kind, kind.family()) {
            (_, Family::Files | Family::Database) => {}
            (SourceKind::Teams | SourceKind::GoogleSheets, _) => {
                self.sheet = self.sheet.take().or(read.sheet.take());
                (read.file_type, read.delimiter) = (Some(FileType::Csv), Some(Character(Some(b','))));
            }
            (SourceKind::Talkdesk, _) => {
                read.file_type = Some(FileType::Json);
                read.records = self.records.take().or(read.records.take()).or(Some("entries".to_owned()));
            }
            (SourceKind::Rest, _) if read.file_type.is_some_and(|own| own != FileType::Json) => {
                read.records = self.records.take().or(read.records.take());
            }
            (_, family) => {
                self.records = self.records.take().or(read.records.take_if(|_| family == Family::Api));
                (read.file_type, read.has_parse_errors) = (Some(FileType::Json), family == Family::Queue);
            }
        }
    }

    /// Whether a read gives only some of the current rows.
    pub fn is_partial(&self) -> bool {
        self.watermark.is_some() || self.has_window()
    }

    /// Whether time tokens choose the folder, file or table, which may then hold all rows or a part.
    pub fn has_dated_location(&self) -> bool {
        [self.path.as_ref(), self.file_name.as_ref().map(|glob| &glob.text), self.table.as_ref()]
            .into_iter()
            .flatten()
            .any(|text| has_time_token(text))
    }

    pub fn token_format(&self, kind: SourceKind) -> TokenFormat {
        self.datetime_format.clone().unwrap_or_else(|| TokenFormat::default_for(kind))
    }

    /// With its time tokens filled in. A failure comes with the key that it is in.
    pub fn at(&self, times: &Times, kind: SourceKind) -> Result<Self, (&'static str, Error)> {
        let (mut config, format) = (self.clone(), self.token_format(kind));
        let Self { path, ready_file, table, columns, condition, query, suffix, params, command, window, .. } =
            &mut config;
        let single = [
            ("path", path),
            ("ready_file", ready_file),
            ("table", table),
            ("where", condition),
            ("query", query),
            ("suffix", suffix),
        ];
        let texts = single.into_iter().filter_map(|(key, text)| Some((key, text.as_mut()?)));
        let lists = [("columns", columns), ("command", command)]
            .into_iter()
            .chain(params.values_mut().map(|values| ("params", values)));
        for (key, text) in texts.chain(lists.flat_map(|(key, list)| list.iter_mut().map(move |text| (key, text)))) {
            *text = times.render(text, &format).map_err(|error| (key, error))?;
        }
        for end in window.iter_mut().flat_map(|window| [&mut window.start, &mut window.end]).flatten() {
            *end = times.render(end, &TokenFormat::exact()).map_err(|error| ("window", error))?;
        }
        let mut render = |text: &str| {
            let rendered = times.render(text, &format)?;
            let is_number = text.starts_with("[__") && text.contains("_AS_EPOCH");
            Ok(Some(rendered.parse::<i64>().ok().filter(|_| is_number).map_or(rendered.into(), Into::into)))
        };
        config.body = self.body.map_texts(&mut render).map_err(|error| ("body", error))?;
        config.properties = self.properties.map_texts(&mut render).map_err(|error| ("properties", error))?;
        let file_name = self.file_name.as_ref().map(|glob| times.render(&glob.text, &format)?.parse());
        config.file_name = file_name.transpose().map_err(|error| ("file_name", error))?;
        Ok(config)
    }
}

/// Both ends are included, and may hold time tokens.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Window {
    /// Default: no limit.
    pub start: Option<String>,
    /// Default: no limit; for Talkdesk, the slot.
    pub end: Option<String>,
    /// Where a file's time is. Default: name if there is a `format`, else modified.
    pub from: Option<FileTime>,
    /// How the time in a name is spelt. Default: [YYYY][MM][DD].
    pub format: Option<String>,
}

keywords!(FileTime: Modified, Name);
keywords!(ListEnd: Left, Right);

/// The comparisons `column >= [__WATERMARK__]` in a query, each with its column as written.
pub fn watermark_comparisons(query: &str) -> Result<Vec<(Range<usize>, &str)>> {
    let comparison = |(start, _): (usize, &str)| {
        let (before, end) = (&query[..start], start + WATERMARK.len());
        let is_quoted = before.ends_with('\'') && query[end..].starts_with('\'');
        let before = before[..start - usize::from(is_quoted)].trim_end();
        let before =
            before.strip_suffix(">=").or(before.strip_suffix('>').filter(|rest| !rest.ends_with('<')))?.trim_end();
        let mut in_quotes = false;
        let rest = before.trim_end_matches(|c: char| {
            in_quotes ^= "\"`[]".contains(c);
            in_quotes || c.is_alphanumeric() || "_.$#\"`[]".contains(c)
        });
        let stands_alone = rest.trim_end().ends_with(|c: char| c.is_alphabetic() || c == '(')
            && !query[end + usize::from(is_quoted)..].trim_start().starts_with(['-', '+', ':', '*', '/']);
        (rest.len() < before.len() && stands_alone)
            .then(|| (rest.len()..end + usize::from(is_quoted), &before[rest.len()..]))
    };
    query.match_indices(WATERMARK).map(comparison).collect::<Option<_>>().ok_or_else(|| {
        Error::definition(format!("{WATERMARK} must be compared with a column"))
            .remedy(format!("write it like `updated_at >= {WATERMARK}`; `lookback` sets an overlap"))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Batching {
    /// The files are the parts of one batch.
    Together,
    /// Each new file is a batch, in name order.
    PerFile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputFormat {
    Parquet,
    /// One object on each line.
    Json,
    Csv,
    /// Files are archived untouched, and not loaded.
    Binary,
}

/// Text that must never be shown.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LineEnd(pub &'static str);

impl FromStr for LineEnd {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.replace("\\n", "\n").replace("\\r", "\r");
        let known = ["\n", "\r\n", "\r"].into_iter().find(|known| *known == text);
        known.map(Self).ok_or_else(|| {
            Error::definition("`line_delimiter` is not a line end").remedy("write \"\\n\" or \"\\r\\n\"")
        })
    }
}
text_type!(LineEnd, "line-end");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookback {
    /// In the watermark's own unit; for a time, seconds.
    Amount(u64),
    Time(TimeDelta),
}

impl FromStr for Lookback {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = unit.trim().to_lowercase();
        let units =
            [("seconds", 1), ("minutes", 60), ("mins", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
        let lookback = match (count.parse::<u64>(), units.iter().find(|(name, _)| name.starts_with(&unit))) {
            (Ok(count), _) if unit.is_empty() => Some(Self::Amount(count)),
            (Ok(count @ ..1_000_000_000), Some((_, seconds))) => {
                Some(Self::Time(TimeDelta::seconds(count as i64 * seconds)))
            }
            _ => None,
        };
        lookback.ok_or_else(|| {
            Error::definition(format!("`{text}` is not a lookback"))
                .remedy("write a whole number, or a time like 15m, 2 hours or 1 day")
        })
    }
}
text_type!(Lookback, "lookback");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention(pub TimeDelta);

impl FromStr for Retention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            // Nobody who writes 6m means minutes.
            Ok(Lookback::Time(time)) if !text.ends_with(['m', 'M']) => Ok(Self(time)),
            _ => Err(Error::definition(format!("`{text}` is not a retention"))
                .remedy("write it like 12 hours, 30 days or 8 weeks")),
        }
    }
}
text_type!(Retention, "retention");

/// How far a source has been read. It is stored with the batch that read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    /// A hash of what was being read. If that changes, everything is read again.
    pub scope: String,
    /// The next read starts here. Absent while everything must be read.
    pub value: Option<String>,
    /// Open transactions could not be seen when `value` was taken, so the next read overlaps it.
    #[serde(default)]
    pub unguarded: bool,
    /// A higher value, which can be adopted once the transactions that were open with it have ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidate: Option<(String, Vec<String>)>,
    /// A Singer tap's last state, as JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}
