//! OAuth 2 access tokens.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::Utc;
use headwater_spec::{Context, Error, Oauth2, Result};
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::{Authorize, Client, Request, Vendor, auth::basic, header_value, parse_url, sealed::Sealed};
use crate::Connection;

#[derive(Clone, Serialize, Deserialize)]
struct Token {
    access: String,
    /// In seconds since 1970.
    expires: Option<i64>,
    refresh: Option<String>,
    instance: Option<String>,
}

enum Grant {
    /// The fields of the request, and the client's id and secret.
    Form(Vec<(String, String)>, (String, Option<String>)),
    /// Claims, and the key that signs them.
    Assertion(Value, RsaKeyPair),
}

pub(super) struct Tokens {
    /// Its base is the token endpoint.
    server: Client,
    grant: Grant,
    /// A server may replace a refresh token each time that it is used, so the latest must outlive the run.
    kept: Option<Sealed>,
    current: Mutex<Option<Token>>,
}

fn server(base: Url, secrets: Vec<String>, api: &Client) -> Client {
    let (inner, retries) = (api.inner.clone(), api.retries);
    Client { inner, base, headers: HeaderMap::new(), auth: None, retries, secrets, is_private: false }
}

impl Tokens {
    pub fn oauth2(oauth: &Oauth2, connection: Connection, api: &Client, vendor: Vendor) -> Result<Self> {
        let of_tenant =
            oauth.tenant_id.as_ref().map(|id| format!("https://login.microsoftonline.com/{id}/oauth2/v2.0/token"));
        let url = oauth.token_url.as_deref().or(of_tenant.as_deref()).or(vendor.token_url);
        let url = url
            .and_then(|url| api.base.join(url).ok())
            .ok_or_else(|| Error::definition("`auth` has no valid `token_url`"))?;
        let [secret, refresh, password] = [&oauth.client_secret, &oauth.refresh_token, &oauth.password]
            .map(|own| own.as_ref().map(|own| own.expose().to_owned()));
        let grant = match (&refresh, &oauth.username) {
            (Some(_), _) => "refresh_token",
            (None, Some(_)) => "password",
            (None, None) => "client_credentials",
        };
        // A refresh token has the scope that it was given with.
        let scope = (!oauth.scope.is_empty()).then(|| oauth.scope.join(" "));
        let scope = scope.or(vendor.scope.filter(|_| refresh.is_none()).map(str::to_owned));
        let fields = [
            ("grant_type", Some(grant.to_owned())),
            ("refresh_token", refresh.clone()),
            ("username", oauth.username.clone()),
            ("password", password.clone()),
            ("scope", scope),
        ];
        let mut fields: indexmap::IndexMap<String, String> =
            fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        fields.extend(oauth.params.clone());
        let kept = refresh
            .as_ref()
            .zip(connection.tokens)
            .map(|(first, folder)| Sealed::new(folder, &format!("{url} {first}")));
        let secrets = [secret.clone(), refresh, password].into_iter().flatten().collect();
        let grant = Grant::Form(fields.into_iter().collect(), (oauth.client_id.clone(), secret));
        Ok(Self { server: server(url, secrets, api), grant, kept, current: Mutex::default() })
    }

    pub fn service_account(json: &str, scope: Option<&str>, subject: Option<&str>, api: &Client) -> Result<Self> {
        let account: Value = serde_json::from_str(json).unwrap_or_default();
        let der = account["private_key"].as_str().and_then(|pem| PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok());
        let key = der.and_then(|der| RsaKeyPair::from_pkcs8(der.secret_der()).ok()).ok_or_else(|| {
            Error::definition("`key` under `auth` is not a service account's key")
                .remedy("give the JSON file that Google made")
        })?;
        let url = parse_url(account["token_uri"].as_str().or(Vendor::google("").token_url).unwrap_or(""))?;
        let mut claims = json!({"iss": account["client_email"], "scope": scope, "aud": url.as_str()});
        subject.into_iter().for_each(|subject| claims["sub"] = subject.into());
        let grant = Grant::Assertion(claims, key);
        Ok(Self { server: server(url, Vec::new(), api), grant, kept: None, current: Mutex::default() })
    }

    /// One that has not expired, and is not the one that was just refused.
    fn token(&self, refused: Option<&str>) -> Result<Token> {
        let is_good = |token: &Token| {
            Some(&*token.access) != refused && token.expires.is_none_or(|time| Utc::now().timestamp() < time)
        };
        let mut current = self.current.lock();
        if let Some(token) = current.clone().filter(is_good) {
            return Ok(token);
        }
        let token = match &self.kept {
            None => self.exchange(current.take().and_then(|old| old.refresh))?,
            Some(kept) => kept.update(|stored: Option<Token>| match stored {
                Some(token) if is_good(&token) => Ok(token),
                stored => self.exchange(stored.and_then(|old| old.refresh)),
            })?,
        };
        Ok(current.insert(token).clone())
    }

    fn exchange(&self, refresh: Option<String>) -> Result<Token> {
        let post = |fields: &[(String, String)]| Request::post(self.server.base.clone()).form(fields);
        let response = match &self.grant {
            Grant::Assertion(claims, key) => self.server.send(&post(&assertion(claims.clone(), key)?))?,
            Grant::Form(fields, (id, secret)) => {
                let mut fields = fields.clone();
                let given = fields.iter_mut().find(|(name, _)| name == "refresh_token");
                given.zip(refresh.clone()).into_iter().for_each(|((_, first), latest)| *first = latest);
                let client = [("client_id", Some(id)), ("client_secret", secret.as_ref())];
                let client = client.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.clone())));
                let response = self.server.send(&post(&fields.iter().cloned().chain(client).collect::<Vec<_>>()))?;
                // Servers differ in where they want the client's secret, and do not say.
                match secret.as_ref().filter(|_| matches!(response.status.as_u16(), 400 | 401 | 403)) {
                    None => response,
                    Some(secret) => {
                        let mut request = post(&fields);
                        request.headers.insert(AUTHORIZATION, header_value(&basic(id, secret))?);
                        Some(self.server.send(&request)?)
                            .filter(|second| second.status.is_success())
                            .unwrap_or(response)
                    }
                }
            }
        };
        let refused = |error: Error| {
            let message = crate::blotted(&error.message, refresh.as_slice());
            Error::system(format!("cannot get a token: {message}")).remedy("check the settings under `auth`")
        };
        let answer = self.server.success(response).and_then(|response| response.json()).map_err(refused)?;
        let text = |key: &str| answer[key].as_str().map(str::to_owned);
        let lifetime = answer["expires_in"].as_i64().or_else(|| text("expires_in")?.parse().ok());
        Ok(Token {
            access: text("access_token").ok_or_else(|| refused(Error::system("the answer has no `access_token`")))?,
            expires: lifetime
                .filter(|seconds| *seconds > 0)
                .map(|seconds| Utc::now().timestamp().saturating_add(seconds - seconds / 10)),
            refresh: text("refresh_token").or(refresh.clone()),
            instance: text("instance_url"),
        })
    }
}

/// The fields that offer a signed JSON web token.
fn assertion(mut claims: Value, key: &RsaKeyPair) -> Result<[(String, String); 2]> {
    let now = Utc::now().timestamp();
    (claims["iat"], claims["exp"]) = (now.into(), (now + 3600).into());
    let signed = [json!({"alg": "RS256", "typ": "JWT"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .context("sign with the key")?;
    Ok([
        ("grant_type".to_owned(), "urn:ietf:params:oauth:grant-type:jwt-bearer".to_owned()),
        ("assertion".to_owned(), format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))),
    ])
}

impl Authorize for Tokens {
    fn apply(&self, request: &mut Request) -> Result<()> {
        request.headers.insert(AUTHORIZATION, header_value(&format!("Bearer {}", self.token(None)?.access))?);
        Ok(())
    }

    fn refresh(&self, request: &Request) -> Result<bool> {
        let sent = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        self.token(sent).map(|_| true)
    }

    fn secrets(&self) -> Vec<String> {
        self.current.lock().iter().map(|token| token.access.clone()).collect()
    }

    fn instance(&self) -> Result<Option<String>> {
        Ok(self.token(None)?.instance)
    }
}
