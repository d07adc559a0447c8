//! The one HTTP client.

use std::time::Duration;

use bytes::Bytes;
use headwater_spec::{Error, Result};
use reqwest::{Client, Request, StatusCode, redirect::Policy};

use crate::{failed, runtime};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Http {
    pub client: Client,
    pub runtime: tokio::runtime::Runtime,
}

impl Http {
    /// It follows no redirect, which could take credentials elsewhere.
    pub fn new() -> Result<Self> {
        let client = Client::builder().timeout(TIMEOUT).redirect(Policy::none()).build().map_err(failed)?;
        Ok(Self { client, runtime: runtime()? })
    }

    pub fn send(&self, request: reqwest::Result<Request>) -> Result<(StatusCode, Bytes)> {
        let answer = self.runtime.block_on(async {
            let response = self.client.execute(request?).await?;
            Ok((response.status(), response.bytes().await?))
        });
        answer.map_err(|cause: reqwest::Error| failed(cause.without_url()))
    }
}

/// A URL that credentials may be sent to: an encrypted one, or one on this machine.
pub fn private_url(text: &str) -> Result<url::Url> {
    let url = url::Url::parse(text).map_err(|cause| Error::definition(format!("`{text}` is not a URL: {cause}")))?;
    let is_local = url.host_str().is_some_and(|host| crate::is_local(host.trim_matches(['[', ']'])));
    match url.scheme() == "https" || is_local {
        true => Ok(url),
        false => Err(Error::definition(format!("{text} is not encrypted")).remedy("use https")),
    }
}
