//! The outside systems that Headwater reads and writes.

pub mod database;
pub mod folder;
mod http;
mod pattern;
pub mod secrets;

use headwater_spec::{Error, Result};
pub use pattern::PathPattern;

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

/// Drives an asynchronous client on the calling thread, so that rows cross no other.
fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)
}

/// Whether a host, or the path of a socket, is on this machine.
fn is_local(host: &str) -> bool {
    host == "localhost" || host.starts_with('/') || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
