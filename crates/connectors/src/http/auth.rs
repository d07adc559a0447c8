//! The ways of proving who sends a request.

use base64::{Engine, prelude::BASE64_STANDARD};
use headwater_spec::{Auth, Error, KeyPlace, Result};
use reqwest::header::{AUTHORIZATION, HeaderName};

use super::{Client, Request, header_value, oauth::Tokens};
use crate::{Connection, decoded};

pub trait Authorize: Send + Sync {
    fn apply(&self, request: &mut Request) -> Result<()>;

    /// After a 401 to `request`: whether it is worth sending again.
    fn refresh(&self, _request: &Request) -> Result<bool> {
        Ok(false)
    }

    /// What messages must not repeat.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }

    /// The server that the credentials are for, if they say.
    fn instance(&self) -> Result<Option<String>> {
        Ok(None)
    }
}

/// What a vendor's OAuth needs, unless `auth` says otherwise.
#[derive(Clone, Copy, Default)]
pub struct Vendor {
    /// It may be relative to the source's `url`.
    pub token_url: Option<&'static str>,
    pub scope: Option<&'static str>,
}

impl Vendor {
    pub const GRAPH: Self = Self { token_url: None, scope: Some("https://graph.microsoft.com/.default") };

    pub const fn google(scope: &'static str) -> Self {
        Self { token_url: Some("https://oauth2.googleapis.com/token"), scope: Some(scope) }
    }
}

enum Fixed {
    Header(HeaderName, String),
    Parameter(String, String),
}

impl Authorize for Fixed {
    fn apply(&self, request: &mut Request) -> Result<()> {
        match self {
            Self::Header(name, value) => drop(request.headers.insert(name, header_value(value)?)),
            Self::Parameter(name, value) => *request = request.clone().param(name, value),
        }
        Ok(())
    }

    fn secrets(&self) -> Vec<String> {
        let (Self::Header(_, value) | Self::Parameter(_, value)) = self;
        value.trim().rsplit(' ').take(1).map(str::to_owned).collect()
    }
}

pub(super) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

pub fn sounds_secret(name: &str) -> bool {
    ["key", "token", "secret", "pass", "sig", "auth"].iter().any(|word| name.to_lowercase().contains(word))
}

/// A user in the client's URL is taken out of it, and is the default.
pub(super) fn of(connection: Connection, client: &mut Client, vendor: Vendor) -> Result<Option<Box<dyn Authorize>>> {
    let (user, password) = (decoded(client.base.username()), decoded(client.base.password().unwrap_or("")));
    _ = (client.base.set_username(""), client.base.set_password(None));
    let mut as_user = |user: &str, password: &str| {
        client.secrets.push(if password.is_empty() { user } else { password }.to_owned());
        Fixed::Header(AUTHORIZATION, basic(user, password))
    };
    let fixed = match &connection.config.auth {
        None if user.is_empty() => return Ok(None),
        None => as_user(&user, &password),
        Some(Auth::Basic { username, password }) => {
            as_user(username.expose(), password.as_ref().map_or("", |password| password.expose()))
        }
        Some(Auth::Bearer { token }) => Fixed::Header(AUTHORIZATION, format!("Bearer {}", token.expose())),
        Some(Auth::ApiKey { key, name, place: KeyPlace::Query }) => {
            Fixed::Parameter(name.clone().unwrap_or("api_key".to_owned()), key.expose().to_owned())
        }
        Some(Auth::ApiKey { key, name, .. }) => {
            let name = name.as_deref().unwrap_or("x-api-key").parse();
            Fixed::Header(
                name.map_err(|_| Error::definition("`name` under `auth` cannot name a header"))?,
                key.expose().to_owned(),
            )
        }
        Some(Auth::Oauth2(oauth)) => return Ok(Some(Box::new(Tokens::oauth2(oauth, connection, client, vendor)?))),
        Some(Auth::ServiceAccount { key, scope, subject }) => {
            let (key, scope) = (connection.key(key, "key")?, scope.as_deref().or(vendor.scope));
            return Ok(Some(Box::new(Tokens::service_account(&key, scope, subject.as_deref(), client)?)));
        }
    };
    Ok(Some(Box::new(fixed)))
}
