//! Requests and their answers.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use headwater_spec::{Error, Result};
use reqwest::{
    Method, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use serde_json::Value;
use url::Url;

use crate::{Content, Spool};

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    pub follows_redirects: bool,
    /// Where the body of a success goes, if not in memory.
    pub(super) spool: Option<Spool>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: None, follows_redirects: true, spool: None }
    }

    pub fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn post(url: Url) -> Self {
        Self::new(Method::POST, url)
    }

    /// In place of any parameter of that name.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        let others =
            self.url.query().unwrap_or("").split('&').filter(|pair| {
                url::form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(other, _)| other != name)
            });
        let others = others.collect::<Vec<_>>().join("&");
        self.url.set_query(Some(&others));
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    pub fn body(mut self, content_type: &'static str, body: String) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { body: Some(body.into()), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn form(self, fields: &[(String, String)]) -> Self {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.body("application/x-www-form-urlencoded", body)
    }
}

pub struct Response {
    /// After any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub(super) content: Option<Content>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn shown(&self) -> String {
        shown(&self.url)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_slice(&self.body).map_err(|cause| self.not_json(&cause))
    }

    pub fn not_json(&self, cause: &dyn std::fmt::Display) -> Error {
        let kind = self.header("content-type").unwrap_or("of no stated type");
        Error::system(format!("the answer of {} ({kind}) is not JSON: {cause}", self.shown()))
            .remedy("check `url` and `path`; for CSV or XML from a rest source, set `file_type` under `read`")
    }

    /// A link in the answer, which may be relative.
    pub fn link(&self, text: &str) -> Result<Url> {
        let url = self.url.join(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| Error::system(format!("{} gave a link that is not an HTTP address", self.shown())))
    }

    /// The target of `rel="next"` in the Link header.
    pub fn next_link(&self) -> Option<&str> {
        let links = self.headers.get_all("link").into_iter().filter_map(|value| value.to_str().ok());
        let is_next = |parameter: &str| {
            let relations = parameter.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
            relations
                .is_some_and(|(_, names)| names.split(['"', '\'', ' ']).any(|name| name.eq_ignore_ascii_case("next")))
        };
        let mut links = links.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
        links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next)).map(|(target, _)| target)
    }

    /// Google, GitHub and AWS throttle with 403 and 400.
    pub(super) fn is_passing_failure(&self) -> bool {
        let says = |word| String::from_utf8_lossy(&self.body).contains(word);
        match self.status.as_u16() {
            408 | 429 | 500 | 502..=504 | 520..=524 => true,
            400 | 403 => self.retry_after().is_some() || says("ateLimitExceeded") || says("Throttl"),
            _ => false,
        }
    }

    /// By the server's own clock, where it is given.
    pub fn time_until(&self, date: &str) -> Option<Duration> {
        let parse = |text| DateTime::parse_from_rfc2822(text).ok().map(|time| time.to_utc());
        Some((parse(date)? - self.header("date").and_then(parse).unwrap_or_else(Utc::now)).to_std().unwrap_or_default())
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        let until_reset = || {
            let reset =
                self.header("x-ratelimit-reset").filter(|_| self.header("x-ratelimit-remaining") == Some("0"))?;
            let time = DateTime::from_timestamp(reset.parse().ok().filter(|seconds| *seconds > 1_000_000_000)?, 0)?;
            self.time_until(&time.to_rfc2822()).map(|time| time + Duration::from_secs(1))
        };
        let Some(text) = self.header("retry-after").map(str::trim) else { return until_reset() };
        text.parse()
            .ok()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .or_else(|| self.time_until(text))
    }
}

/// Without the user and the query, which may hold secrets.
pub(super) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Error::definition("a URL is not valid").remedy("write it like https://host/path"))
}

/// `url` with more segments, each escaped.
pub fn below<'a>(url: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

pub fn header_value(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim())
        .map_err(|_| Error::definition("a header or a credential holds a line end or another control character"))?;
    value.set_sensitive(true);
    Ok(value)
}
