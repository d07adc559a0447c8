//! The one HTTP client: credentials, redirects and retries.

mod auth;
mod message;
mod oauth;
mod poster;
mod sealed;

use std::{io::Read, time::Duration};

use headwater_spec::{Error, Result};
use headwater_store::block_on;
pub use reqwest::Method;
use reqwest::{
    StatusCode,
    header::{self, HeaderMap},
    redirect::Policy,
};
pub use url::Url;

pub use self::{
    auth::{Authorize, Vendor, sounds_secret},
    message::{Request, Response, below, header_value, parse_url},
    poster::Poster,
};
use crate::{Connection, Content, Spool, blotted, failed, wait};

const DEFAULT_RETRIES: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(400);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A server that asks for more is left to a later run.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
const MAX_REDIRECTS: usize = 10;
const MAX_PAGE_BYTES: usize = 1 << 30;
const QUOTED_CHARACTERS: usize = 300;

pub struct Client {
    inner: reqwest::Client,
    /// Only its origin is given credentials and `headers`.
    pub base: Url,
    headers: HeaderMap,
    auth: Option<Box<dyn Authorize>>,
    retries: u32,
    secrets: Vec<String>,
    is_private: bool,
}

impl Client {
    pub fn new(base: Url, timeout: Duration) -> Result<Self> {
        let builder =
            reqwest::Client::builder().connect_timeout(timeout).read_timeout(timeout).redirect(Policy::none());
        let builder = builder.user_agent(concat!("headwater/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            inner: builder.build().map_err(failed)?,
            base,
            headers: HeaderMap::new(),
            auth: None,
            retries: DEFAULT_RETRIES,
            secrets: Vec::new(),
            is_private: false,
        })
    }

    /// With the connection's `headers`, `auth` and limits.
    pub fn of(connection: Connection, base: &str, vendor: Vendor) -> Result<Self> {
        let config = connection.config;
        let mut client = Self::new(parse_url(base)?, connection.timeout())?;
        (client.retries, client.is_private) = (config.retries.unwrap_or(DEFAULT_RETRIES), connection.is_private);
        config.headers.iter().try_for_each(|(name, value)| client.add_header(name, value.expose()))?;
        let in_url: Vec<String> = client.base.query_pairs().map(|(_, value)| value.into_owned()).collect();
        let params =
            config.params.iter().filter(|(name, _)| auth::sounds_secret(name)).flat_map(|(_, values)| values.clone());
        client.secrets.extend(in_url.into_iter().chain(params));
        client.auth = auth::of(connection, &mut client, vendor)?;
        Ok(client)
    }

    fn add_header(&mut self, name: &str, value: &str) -> Result<()> {
        let own = name.parse::<header::HeaderName>();
        let own = own.map_err(|_| Error::definition(format!("`{}` cannot name a header", name.escape_debug())))?;
        self.headers.insert(own, header_value(value)?);
        self.secrets.extend(value.rsplit(' ').next().map(str::to_owned));
        Ok(())
    }

    pub fn with_auth(self, auth: impl Authorize + 'static) -> Self {
        Self { auth: Some(Box::new(auth)), ..self }
    }

    /// Moves to the server that the token is for, if it names one.
    pub fn move_to_instance(&mut self) -> Result<()> {
        let instance = self.auth.as_ref().map(|auth| auth.instance()).transpose()?.flatten();
        self.base = instance.as_deref().map_or(Ok(self.base.clone()), parse_url)?;
        Ok(())
    }

    /// `path` is a URL, or what follows the base, with any query.
    pub fn url(&self, path: &str) -> Result<Url> {
        if path.starts_with("http://") || path.starts_with("https://") {
            return parse_url(path);
        }
        let ((path, query), mut url) = (path.split_once('?').unwrap_or((path, "")), self.base.clone());
        if !path.is_empty() {
            url.set_path(&format!("{}/{}", self.base.path().trim_end_matches('/'), path.trim_start_matches('/')));
        }
        let queries: Vec<&str> = self.base.query().into_iter().chain([query]).filter(|own| !own.is_empty()).collect();
        url.set_query((!queries.is_empty()).then(|| queries.join("&")).as_deref());
        Ok(url)
    }

    /// The answer, if it is a success.
    pub fn fetch(&self, request: &Request) -> Result<Response> {
        self.success(self.send(request)?)
    }

    pub fn json(&self, request: &Request) -> Result<serde_json::Value> {
        self.fetch(request)?.json()
    }

    /// `None` if there is no such thing.
    pub fn json_if_found(&self, request: &Request) -> Result<Option<serde_json::Value>> {
        let response = self.send(request)?;
        (response.status != StatusCode::NOT_FOUND).then(|| self.success(response)?.json()).transpose()
    }

    pub fn download(&self, request: Request, spool: &Spool) -> Result<Content> {
        self.fetch_into(request, spool).map(|(_, content)| content)
    }

    /// The answer, with its body apart.
    pub fn fetch_into(&self, request: Request, spool: &Spool) -> Result<(Response, Content)> {
        let mut response = self.fetch(&Request { spool: Some(spool.clone()), ..request })?;
        let content = response.content.take().map_or_else(|| spool.writer().finish(), Ok)?;
        Ok((response, content))
    }

    pub fn success(&self, response: Response) -> Result<Response> {
        if response.status.is_success() {
            return Ok(response);
        }
        let error =
            Error::system(format!("{} answered {}{}", response.shown(), response.status, self.quote(&response.body)));
        Err(match response.status.as_u16() {
            401 | 403 if response.url.origin() != self.base.origin() => error.remedy(
                "credentials are sent only to the origin of `url`; if this is the API's real address, use it there",
            ),
            401 | 403 => error.remedy("check the credentials, and what they are allowed to do"),
            404 | 405 => error.remedy("check `url`, `path` and `method`"),
            429 | 500.. => error.remedy("run again later, or raise `retries`"),
            _ => error,
        })
    }

    /// The start of what a server said, after a colon.
    pub fn quote(&self, said: &[u8]) -> String {
        let secrets = [self.secrets.clone(), self.auth.iter().flat_map(|auth| auth.secrets()).collect()].concat();
        let text = blotted(&String::from_utf8_lossy(&said[..said.len().min(64 << 10)]), &secrets);
        let text: String =
            text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(QUOTED_CHARACTERS).collect();
        if text.is_empty() || self.is_private { String::new() } else { format!(": {text}") }
    }

    /// The last answer, of any status.
    pub fn send(&self, request: &Request) -> Result<Response> {
        let mut request = request.clone();
        for _ in 0..MAX_REDIRECTS {
            let response = self.persist(&request)?;
            let is_redirect = response.status.is_redirection() && request.follows_redirects;
            let Some(location) = response.header("location").filter(|_| is_redirect) else { return Ok(response) };
            let target = response.link(location)?;
            if response.status == StatusCode::SEE_OTHER {
                (request.method, request.body) = (Method::GET, None);
            }
            if request.body.is_some() && target.origin() != request.url.origin() {
                let message = format!(
                    "{} redirects to {}, which is not given the body",
                    response.shown(),
                    message::shown(&target)
                );
                return Err(Error::system(message).remedy("if that is the API's real address, use it as `url`"));
            }
            request.url = target;
        }
        Err(Error::system(format!("{} redirects more than {MAX_REDIRECTS} times", message::shown(&request.url))))
    }

    fn persist(&self, request: &Request) -> Result<Response> {
        let is_own = request.url.origin() == self.base.origin();
        let auth = self.auth.as_ref().filter(|_| is_own);
        let (mut tries, mut has_refreshed) = (0, false);
        loop {
            let mut signed = request.clone();
            signed.headers.extend(self.headers.clone().into_iter().filter(|_| is_own));
            auth.map_or(Ok(()), |auth| auth.apply(&mut signed))?;
            let answer = block_on(self.exchange(&signed))?;
            let asked = match &answer {
                Ok(response) if response.status == StatusCode::UNAUTHORIZED && !has_refreshed => {
                    has_refreshed = auth.map_or(Ok(false), |auth| auth.refresh(&signed))?;
                    if has_refreshed {
                        continue;
                    }
                    None
                }
                Ok(response) => response.is_passing_failure().then(|| response.retry_after()),
                Err(cause) => (!cause.message.contains("certificate")).then_some(None),
            };
            let backoff = (FIRST_BACKOFF * (1 << tries)).min(LONGEST_BACKOFF).mul_f64(0.75 + fastrand::f64() / 2.0);
            match asked.map(|asked| asked.unwrap_or(backoff)) {
                Some(time) if tries < self.retries && time <= LONGEST_WAIT => wait(time)?,
                _ => {
                    let unreached = |cause: Error| {
                        Error::system(format!(
                            "the request to {} failed: {}",
                            message::shown(&request.url),
                            cause.message
                        ))
                        .remedy(
                            "check `url` and the network; `timeout_seconds` and `retries` give a slow server more time",
                        )
                    };
                    return answer.map(|response| Response { url: request.url.clone(), ..response }).map_err(unreached);
                }
            }
            // A token may expire during the wait.
            (tries, has_refreshed) = (tries + 1, false);
        }
    }

    /// The inner error is the network's, and so worth another try.
    async fn exchange(&self, request: &Request) -> Result<Result<Response>> {
        let mut builder = self.inner.request(request.method.clone(), request.url.clone());
        if request.spool.is_none() {
            builder =
                builder.header(header::ACCEPT_ENCODING, "gzip").header(header::ACCEPT, "application/json, */*;q=0.5");
        }
        builder = builder.headers(request.headers.clone());
        builder = match &request.body {
            Some(body) => builder.body(body.clone()),
            None if request.method == Method::GET => builder,
            None => builder.header(header::CONTENT_LENGTH, 0),
        };
        let broken = |cause: reqwest::Error| Ok(Err(failed(cause.without_url())));
        let mut answer = match builder.send().await {
            Ok(answer) => answer,
            Err(cause) => return broken(cause),
        };
        let (status, headers) = (answer.status(), std::mem::take(answer.headers_mut()));
        let (mut spooler, mut body) =
            (request.spool.as_ref().filter(|_| status.is_success()).map(Spool::writer), Vec::new());
        while body.len() <= MAX_PAGE_BYTES {
            match (answer.chunk().await, &mut spooler) {
                (Ok(Some(bytes)), Some(spooler)) => spooler.add(&bytes)?,
                (Ok(Some(bytes)), None) => body.extend_from_slice(&bytes),
                (Ok(None), _) => break,
                (Err(cause), _) => return broken(cause),
            }
        }
        if !body.is_empty() && headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding == "gzip") {
            let packed = std::mem::take(&mut body);
            if let Err(cause) =
                flate2::read::MultiGzDecoder::new(&*packed).take(MAX_PAGE_BYTES as u64 + 1).read_to_end(&mut body)
            {
                return Ok(Err(failed(cause)));
            }
        }
        if body.len() > MAX_PAGE_BYTES {
            return Err(Error::system("an answer is larger than the limit of 1 GiB")
                .remedy("read it in pages, with `pagination`"));
        }
        let content = spooler.map(|spooler| spooler.finish()).transpose()?;
        Ok(Ok(Response { url: request.url.clone(), status, headers, body, content }))
    }
}

fn is_local(url: &Url) -> bool {
    url.host_str().is_some_and(|host| crate::is_local(host.trim_matches(['[', ']'])))
}

/// A URL that a store of secrets may be at: an encrypted one, or one on this machine.
pub fn private_url(text: &str) -> Result<Url> {
    let url = parse_url(text)?;
    match url.scheme() == "https" || is_local(&url) {
        true => Ok(url),
        false => Err(Error::definition(format!("{text} is not encrypted")).remedy("use https")),
    }
}
