//! Who may ask, and from where.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use blake3::Hash;
use headwater::{Error, Result, Variables};

use crate::{Server, api::Refusal, console};

const VARIABLES: [(Role, &str); 2] = [(Role::Writer, "HEADWATER_TOKEN"), (Role::Reader, "HEADWATER_READ_TOKEN")];
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Reader,
    Writer,
}

struct Token {
    role: Role,
    /// The cookie holds this, and not the token. Comparing two takes constant time.
    digest: Hash,
    /// Only one that was made up here is shown.
    shown: Option<String>,
}

pub struct Access {
    tokens: Vec<Token>,
    /// Browsers send a host's cookies to all its ports, so the name has the port in it.
    cookie: String,
}

fn digest(token: &str) -> Hash {
    blake3::derive_key("headwater console sign-in", token.trim().as_bytes()).into()
}

fn token_in(form: &str) -> Option<String> {
    url::form_urlencoded::parse(form.as_bytes()).find(|(key, _)| key == "token").map(|(_, token)| token.into_owned())
}

impl Access {
    /// With HEADWATER_TOKEN set, none is made up, so that none reaches a log.
    pub fn new(variables: &Variables, port: u16) -> Result<Self> {
        let given = VARIABLES.map(|(role, name)| (role, variables.get(name).filter(|token| !token.trim().is_empty())));
        let makes_up = given[0].1.is_none();
        let token = |(role, given): (Role, Option<String>)| {
            let shown = (makes_up && given.is_none()).then(|| uuid::Uuid::new_v4().simple().to_string());
            Some(Token { role, digest: digest(given.as_ref().or(shown.as_ref())?), shown })
        };
        match Vec::from_iter(given.into_iter().filter_map(token)) {
            tokens if tokens.windows(2).any(|pair| pair[0].digest == pair[1].digest) => {
                Err(Error::definition("HEADWATER_READ_TOKEN is the same as HEADWATER_TOKEN")
                    .remedy("give it another value"))
            }
            tokens => Ok(Self { tokens, cookie: format!("headwater-{port}") }),
        }
    }

    pub fn links(&self, place: &str) -> String {
        let line = |token: &Token| {
            let (label, variable) = if token.role == Role::Writer {
                ("Sign in:  ", VARIABLES[0].1)
            } else {
                ("Read only:", VARIABLES[1].1)
            };
            let way = token
                .shown
                .as_ref()
                .map_or(format!("with the token in {variable}"), |own| format!("http://{place}/?token={own}"));
            format!("  {label} {way}\n")
        };
        self.tokens.iter().map(line).collect()
    }

    fn role_of(&self, digest: Hash) -> Option<Role> {
        self.tokens.iter().find(|token| token.digest == digest).map(|token| token.role)
    }

    fn role(&self, headers: &HeaderMap) -> Option<Role> {
        if let Some((scheme, token)) = text(headers, header::AUTHORIZATION).and_then(|own| own.split_once(' '))
            && scheme.eq_ignore_ascii_case("bearer")
        {
            return self.role_of(digest(token));
        }
        let mut cookies = text(headers, header::COOKIE)?.split(';').filter_map(|cookie| cookie.trim().split_once('='));
        self.role_of(Hash::from_hex(cookies.find(|(name, _)| *name == self.cookie)?.1).ok()?)
    }

    fn with_cookie(&self, value: &str, headers: &HeaderMap, to: &str) -> Response {
        let secure =
            if text(headers, HeaderName::from_static("x-forwarded-proto")) == Some("https") { "; Secure" } else { "" };
        let age = if value.is_empty() { 0 } else { 30 * 24 * 3600 };
        let cookie = format!("{}={value}; Path=/; HttpOnly; SameSite=Lax; Max-Age={age}{secure}", self.cookie);
        ([(header::SET_COOKIE, cookie)], Redirect::to(to)).into_response()
    }

    fn sign_in(&self, token: &str, headers: &HeaderMap, to: &str) -> Response {
        match self.role_of(digest(token)) {
            Some(_) => self.with_cookie(&digest(token).to_hex(), headers, to),
            None => console::sign_in(true),
        }
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Another site can point a name of its own at this machine, but it cannot do that with an address.
fn check_place(headers: &HeaderMap, hosts: &[String]) -> Result<()> {
    let host = text(headers, header::HOST).unwrap_or("");
    let is_known = |name: &str| {
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || hosts.iter().map(String::as_str).chain(["localhost"]).any(|own| own.eq_ignore_ascii_case(name))
    };
    if !host.parse::<Authority>().is_ok_and(|authority| is_known(authority.host())) {
        return Err(Error::definition("the server does not go by that name").remedy("allow it with --host NAME"));
    }
    let is_own = |origin: &HeaderValue| {
        origin
            .to_str()
            .ok()
            .and_then(|own| own.split_once("://"))
            .is_some_and(|(_, own)| own.eq_ignore_ascii_case(host))
    };
    if headers.get(header::ORIGIN).is_none_or(is_own) {
        Ok(())
    } else {
        Err(Error::definition("requests from other sites are refused"))
    }
}

async fn admit(server: &Server, mut request: Request, next: Next) -> Response {
    let (path, headers) = (request.uri().path(), request.headers());
    if path == "/healthz" {
        return next.run(request).await;
    }
    if let Err(error) = check_place(headers, &server.options.hosts) {
        return Refusal::new(StatusCode::FORBIDDEN, error).into_response();
    }
    if let Some(token) = request.uri().query().filter(|_| path == "/").and_then(token_in) {
        return server.access.sign_in(&token, headers, "/");
    }
    match server.access.role(headers) {
        Some(role) => _ = request.extensions_mut().insert(role),
        None if path == "/sign-in" => {}
        None if path.starts_with("/api/") || path == "/metrics" => {
            let error = Error::definition("a token is needed").remedy("send it as `Authorization: Bearer TOKEN`");
            return ([(header::WWW_AUTHENTICATE, "Bearer")], Refusal::new(StatusCode::UNAUTHORIZED, error))
                .into_response();
        }
        None => return console::sign_in(false),
    }
    next.run(request).await
}

/// Every request passes through here.
pub async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let mut response = admit(&server, request, next).await;
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub fn router() -> Router<Arc<Server>> {
    type Shared = State<Arc<Server>>;
    let sign_in = async |State(server): Shared, headers: HeaderMap, form: String| {
        // The form stands at the address that was asked for, so that is where it leads.
        let asked = text(&headers, header::REFERER).and_then(|own| url::Url::parse(own).ok());
        let asked = asked.as_ref().map(|own| &own[url::Position::BeforePath..]);
        let to = asked.filter(|own| !own.starts_with("//") && !own.starts_with("/sign-in") && !own.contains("token="));
        server.access.sign_in(&token_in(&form).unwrap_or_default(), &headers, to.unwrap_or("/"))
    };
    let sign_out = async |State(server): Shared, _: Extension<Role>, headers: HeaderMap| {
        server.access.with_cookie("", &headers, "/")
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/sign-in", post(sign_in).get(async || Redirect::to("/")))
        .route("/sign-out", post(sign_out))
}
