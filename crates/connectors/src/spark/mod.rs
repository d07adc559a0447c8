//! A session on a Spark cluster, over Spark Connect. No row passes through it: Spark reads and writes files.

mod messages;

use std::{path::Path, time::Duration};

use headwater_spec::{Error, Result, Secret};
use headwater_store::block_on;
use http_body_util::BodyExt;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, TE};

use crate::{cancelling, decoded, failed, http::header_value, is_local};

/// For all but jobs.
const TIMEOUT: Duration = Duration::from_secs(60);
/// They give SQL one meaning, whatever the cluster's defaults are.
const SETTINGS: [(&str, &str); 8] = [
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.session.timeZone", "UTC"),
    ("spark.sql.variable.substitute", "false"),
    ("spark.sql.parser.escapedStringLiterals", "false"),
    ("spark.sql.decimalOperations.allowPrecisionLoss", "false"),
    ("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS"),
    ("spark.sql.files.ignoreMissingFiles", "false"),
    ("spark.sql.files.ignoreCorruptFiles", "false"),
];

pub struct Spark {
    client: reqwest::Client,
    base: String,
    session: Vec<u8>,
}

/// As Hadoop spells it.
fn url_of(path: &Path) -> Result<String> {
    match path.to_string_lossy().split_once("://") {
        None => Ok(format!("file://{}", std::path::absolute(path).map_err(failed)?.display())),
        Some(("s3" | "s3a", rest)) => Ok(format!("s3a://{rest}")),
        Some(("abfs" | "abfss", _)) => Ok(path.display().to_string()),
        Some((scheme, _)) => Err(Error::definition(format!("Spark knows no {scheme}://"))
            .remedy("set `engines.spark.staging` to a folder, or to a URL with s3:// or abfss://")),
    }
}

impl Spark {
    /// Whether Spark has a name for the place.
    pub fn can_name(path: &Path) -> bool {
        url_of(path).is_ok()
    }

    /// `url` is like `sc://host:port/;use_ssl=true;token=…`. Parameters that it does not know become headers.
    pub fn connect(url: &Secret, token: Option<&Secret>) -> Result<Self> {
        let invalid =
            || Error::definition("Spark's address is not valid").remedy("write it like sc://host:15002/;use_ssl=true");
        let parsed =
            url::Url::parse(url.expose().trim()).ok().filter(|own| own.scheme() == "sc").ok_or_else(invalid)?;
        let host = parsed.host_str().ok_or_else(invalid)?;
        let (mut headers, mut user, mut is_secure) = (HeaderMap::new(), "headwater".to_owned(), None);
        let given = parsed
            .path()
            .split(';')
            .skip(1)
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').ok_or_else(invalid));
        for pair in given.chain(token.map(|token| Ok(("token", token.expose())))) {
            match pair? {
                ("use_ssl", value) => is_secure = Some(value.to_lowercase().parse::<bool>().map_err(|_| invalid())?),
                ("user_id", value) => user = decoded(value),
                ("token", value) => {
                    _ = headers.insert(AUTHORIZATION, header_value(&format!("Bearer {}", decoded(value)))?)
                }
                (name, value) => {
                    _ = headers
                        .insert(name.parse::<HeaderName>().map_err(|_| invalid())?, header_value(&decoded(value))?)
                }
            }
        }
        // A token never leaves this machine in clear.
        let is_secure = is_secure == Some(true)
            || (headers.contains_key(AUTHORIZATION) && !is_local(host.trim_matches(['[', ']'])));
        headers.extend([
            (CONTENT_TYPE, HeaderValue::from_static("application/grpc")),
            (TE, HeaderValue::from_static("trailers")),
        ]);
        let client = reqwest::Client::builder().http2_prior_knowledge().no_proxy().default_headers(headers);
        let client = client.redirect(reqwest::redirect::Policy::none()).connect_timeout(TIMEOUT).tcp_keepalive(TIMEOUT);
        let spark = Self {
            client: client.build().map_err(failed)?,
            base: format!("http{}://{host}:{}", if is_secure { "s" } else { "" }, parsed.port().unwrap_or(15002)),
            session: messages::session(&uuid::Uuid::new_v4().to_string(), &user),
        };
        let started = spark.call("Config", &messages::set(&SETTINGS), Some(TIMEOUT));
        started
            .map(|()| spark)
            .map_err(|error| error.remedy("check `engines.spark.url` or SPARK_REMOTE, and the token"))
    }

    /// One gRPC call. It has succeeded only once the server has said so at its end.
    fn call(&self, method: &str, fields: &[u8], timeout: Option<Duration>) -> Result<()> {
        let length = ((self.session.len() + fields.len()) as u32).to_be_bytes();
        let request = self.client.post(format!("{}/spark.connect.SparkConnectService/{method}", self.base));
        let request = timeout
            .into_iter()
            .fold(request, |own, time| own.timeout(time))
            .body([&[0], &length[..], &self.session, fields].concat());
        let answer = block_on(async {
            let (head, mut body) = http::Response::from(request.send().await?).into_parts();
            let mut ending = head.headers;
            while let Some(frame) = body.frame().await {
                ending.extend(frame?.into_trailers().unwrap_or_default());
            }
            Ok::<_, reqwest::Error>((head.status, ending))
        });
        let (status, ending) = answer.map_err(|cause| {
            Error::system(format!("no answer from Spark at {}: {}", self.base, failed(cause).message))
        })?;
        let said = |name: &str| ending.get(name).and_then(|value| value.to_str().ok()).map(decoded);
        match said("grpc-status").as_deref() {
            Some("0") => Ok(()),
            code => {
                let message = said("grpc-message").unwrap_or(format!("HTTP status {status}"));
                let message = format!("Spark: {}", message.split("\n==").next().unwrap_or("").trim());
                // That code is for a job that has failed.
                Err(if code == Some("13") { Error::data(message) } else { Error::system(message) })
            }
        }
    }

    /// An interrupt cancels it.
    fn execute(&self, command: &[u8]) -> Result<()> {
        cancelling(
            || self.call("ExecutePlan", command, None),
            || _ = self.call("Interrupt", &messages::interrupt_all(), Some(TIMEOUT)),
        )
    }

    /// Makes Parquet files a view. `schema` lists the names and types of the columns to read.
    pub fn create_view(&self, name: &str, schema: &str, files: &[impl AsRef<Path>]) -> Result<()> {
        // Spark takes each path for a glob.
        let escaped = |url: String| {
            url.chars().flat_map(|c| "\\*?[]{}".contains(c).then_some('\\').into_iter().chain([c])).collect()
        };
        let paths = files.iter().map(|file| url_of(file.as_ref()).map(escaped)).collect::<Result<Vec<String>>>()?;
        self.execute(&messages::create_view(name, schema, &paths))
    }

    /// The executors write a query's rows to a new folder, as Parquet files whose names sort in its order.
    pub fn write(&self, sql: &str, folder: &Path) -> Result<()> {
        self.execute(&messages::write(sql, &url_of(folder)?))
    }
}

impl Drop for Spark {
    fn drop(&mut self) {
        _ = self.call("ReleaseSession", &[], Some(Duration::from_secs(2)));
    }
}
