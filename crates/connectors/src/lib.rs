//! The outside systems that Headwater reads and writes.
//!
//! There are four shapes of connector. A store of files is a [`files::Folder`], a queue is a `queue::Queue`, a database
//! is a `database::Session`, and an API or a program is a function from a [`Fetch`] to what it [`Fetched`].

pub mod api;
mod aws;
pub mod command;
pub mod database;
pub mod files;
pub mod http;
mod mark;
mod pattern;
pub mod queue;
pub mod secrets;
pub mod spark;
mod spool;

use std::{path::Path, time::Duration};

pub use self::http::Poster;
use chrono_tz::Tz;
use headwater_spec::{Entity, Error, Result, Secret, SourceConfig, SourceKind, Variables, Watermark};
pub use pattern::PathPattern;
pub use spool::{Content, Spool};

/// What it takes to reach a source.
#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub kind: SourceKind,
    /// With its time tokens filled in.
    pub config: &'a SourceConfig,
    /// What its paths on this machine are relative to.
    pub root: &'a Path,
    pub variables: &'a Variables,
    /// The folder that keeps refresh tokens which a server has replaced.
    pub tokens: Option<&'a Path>,
    /// What the source says may quote a private value, so messages leave it out.
    pub is_private: bool,
}

impl Connection<'_> {
    fn url(&self) -> Option<&str> {
        self.config.url.as_ref().map(|url| url.expose().trim())
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.config.timeout_seconds.unwrap_or(60).into())
    }

    /// A key that is given as itself or as the path of its file.
    fn key(&self, given: &Secret, setting: &str) -> Result<String> {
        let given = given.expose().trim();
        if given.starts_with('{') || given.contains('\n') {
            return Ok(given.to_owned());
        }
        // It may be a key that lost its line ends, so it is not quoted.
        std::fs::read_to_string(self.local_path(given))
            .map_err(|cause| Error::definition(format!("cannot read the file that `{setting}` names: {cause}")))
    }

    fn local_path(&self, path: &str) -> std::path::PathBuf {
        path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or(self.root.join(path))
    }
}

/// One read of an API or a program.
#[derive(Clone, Copy)]
pub struct Fetch<'a> {
    pub connection: Connection<'a>,
    /// As written.
    pub entity: &'a Entity,
    /// The entity's path, with its time tokens filled in.
    pub path: &'a str,
    pub slot: chrono::DateTime<Tz>,
    /// Absent to read everything.
    pub watermark: Option<&'a Watermark>,
}

/// Every record of a read, in the format that the entity's `read` names.
pub struct Fetched {
    pub content: Content,
    /// To be stored with the rows.
    pub watermark: Option<Watermark>,
    /// The read went on from a stored state, so it lacks rows that are still there.
    pub is_continued: bool,
    /// A later record of a key replaces an earlier one.
    pub is_ordered: bool,
    pub notices: Vec<Error>,
}

impl From<Content> for Fetched {
    fn from(content: Content) -> Self {
        Self { content, watermark: None, is_continued: false, is_ordered: false, notices: Vec::new() }
    }
}

/// A hash of what a watermark has covered.
fn scope_of(definition: &serde_json::Value) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(definition.to_string().as_bytes()))
}

/// A library's error with its causes, which is where drivers keep what the server said.
fn failed(error: impl std::error::Error) -> Error {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    Error::system(message.strip_prefix("db error: ").unwrap_or(&message))
}

/// What a source said, without the secrets that it may repeat.
fn blotted(text: &str, secrets: &[String]) -> String {
    // A very short one would blot out parts of ordinary words.
    let mut secrets: Vec<&String> = secrets.iter().filter(|secret| secret.len() >= 4).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.into_iter().fold(text.to_owned(), |text, secret| {
        let encoded: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        text.replace(secret, "****").replace(&encoded, "****")
    })
}

/// Sleeps, unless the run is interrupted.
fn wait(time: Duration) -> Result<()> {
    let end = std::time::Instant::now() + time;
    while let Some(left) = end.checked_duration_since(std::time::Instant::now()) {
        headwater_store::check_interrupt()?;
        std::thread::sleep(left.min(Duration::from_millis(100)));
    }
    Ok(())
}

/// Two providers are linked in, so rustls will not pick one by itself.
fn choose_tls_provider() {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
}

/// Drives an asynchronous client on the calling thread, so that rows cross no other.
fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)
}

/// Whether a host, or the path of a socket, is on this machine.
fn is_local(host: &str) -> bool {
    host == "localhost" || host.starts_with('/') || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Does `work`, and calls `cancel` on another thread if the run is interrupted meanwhile.
fn cancelling<T>(work: impl FnOnce() -> Result<T>, cancel: impl FnOnce() + Send) -> Result<T> {
    let (running, ended) = std::sync::mpsc::channel::<()>();
    let done = std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(50)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                if headwater_store::check_interrupt().is_err() {
                    return cancel();
                }
            }
        });
        let _running = running;
        work()
    });
    headwater_store::check_interrupt().and(done)
}
