//! The stores behind `${secret:path}`.

use std::{env, path::Path};

use headwater_spec::{Context, Error, Result, SecretProvider, Secrets};
use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential};
use reqwest::StatusCode;
use serde_json::{Value, json};

use crate::http::{Http, private_url};

/// `None` if the store has no such secret.
pub fn fetch(store: &Secrets, path: &str) -> Result<Option<String>> {
    let fetched = match store.provider {
        SecretProvider::Aws => from_aws(store, path),
        SecretProvider::Azure => from_azure(store, path),
        _ => from_file(&store.path.clone().unwrap_or_default().join(path)),
    };
    fetched.map_err(|error| Error { message: format!("cannot read the secret {path}: {}", error.message), ..error })
}

fn from_file(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
        text => Ok(Some(text.map_err(Error::system)?.trim_end_matches(['\r', '\n']).to_owned())),
    }
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

/// The answer as JSON, or the service's own account of its refusal.
fn json_of((status, body): (StatusCode, bytes::Bytes)) -> Result<Value> {
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let reasons = [&answer["message"], &answer["Message"], &answer["error"]["message"], &answer["error_description"]];
    match status.is_success() {
        true => Ok(answer),
        false => {
            Err(Error::system(format!("{status} {}", reasons.iter().find_map(|text| text.as_str()).unwrap_or(""))))
        }
    }
}

/// A profile's keys in the shared credentials file.
fn profile_keys(profile: &str) -> Option<AwsCredential> {
    let in_home = || Some(format!("{}/.aws/credentials", env::var("HOME").ok()?));
    let text = std::fs::read_to_string(variable(&["AWS_SHARED_CREDENTIALS_FILE"]).or_else(in_home)?).ok()?;
    let section = text.lines().map(str::trim).skip_while(|line| *line != format!("[{profile}]")).skip(1);
    let pairs: Vec<_> =
        section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('=')).collect();
    let get = |key| pairs.iter().find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned());
    Some(AwsCredential {
        key_id: get("aws_access_key_id")?,
        secret_key: get("aws_secret_access_key")?,
        token: get("aws_session_token"),
    })
}

fn from_aws(store: &Secrets, path: &str) -> Result<Option<String>> {
    let region = store.region_name.clone().or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let region =
        region.ok_or_else(|| Error::definition("no region is set").remedy("set `region_name` under `secrets`"))?;
    let endpoint =
        store.endpoint_url.clone().or_else(|| variable(&["AWS_ENDPOINT_URL_SECRETS_MANAGER", "AWS_ENDPOINT_URL"]));
    let url = private_url(&endpoint.unwrap_or(format!("https://secretsmanager.{region}.amazonaws.com/")))?;
    let http = Http::new()?;
    let has_keys = variable(&["AWS_ACCESS_KEY_ID"]).is_some();
    let credential = match store.profile_name.clone().or_else(|| variable(&["AWS_PROFILE"]).filter(|_| !has_keys)) {
        Some(name) => profile_keys(&name)
            .ok_or_else(|| Error::definition(format!("the AWS profile `{name}` has no keys")))?
            .into(),
        None => match profile_keys("default").filter(|_| !has_keys) {
            Some(keys) => keys.into(),
            None => {
                // The library keeps its chain of variables, web identity and roles behind a bucket.
                let chain = AmazonS3Builder::from_env().with_bucket_name("unused").with_region(&region).build();
                let chain = chain.context("find AWS credentials")?;
                http.runtime.block_on(chain.credentials().get_credential()).context("find AWS credentials")?
            }
        },
    };
    let body = json!({"SecretId": path}).to_string();
    let request = ::http::Request::post(url.as_str())
        .header("content-type", "application/x-amz-json-1.1")
        .header("x-amz-target", "secretsmanager.GetSecretValue");
    let mut request = request.body(body.clone().into()).map_err(Error::definition)?;
    AwsAuthorizer::new(&credential, "secretsmanager", &region).authorize(&mut request, None);
    let answer = http.send(http.client.post(url).headers(request.headers().clone()).body(body).build())?;
    if !answer.0.is_success() && String::from_utf8_lossy(&answer.1).contains("ResourceNotFoundException") {
        return Ok(None);
    }
    json_of(answer)?["SecretString"]
        .as_str()
        .map(|text| Some(text.to_owned()))
        .ok_or_else(|| Error::data("it is not text"))
}

fn from_azure(store: &Secrets, path: &str) -> Result<Option<String>> {
    let vault = store.vault_url.as_ref().ok_or_else(|| Error::definition("`secrets` has no `vault_url`"))?;
    let mut url = private_url(vault)?;
    let proof = match (variable(&["AZURE_CLIENT_SECRET"]), variable(&["AZURE_FEDERATED_TOKEN_FILE"])) {
        (Some(secret), _) => vec![("client_secret", secret)],
        (None, Some(file)) => vec![
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned()),
            ("client_assertion", from_file(Path::new(&file))?.unwrap_or_default()),
        ],
        (None, None) => Vec::new(),
    };
    let (Some(tenant), Some(client), false) =
        (variable(&["AZURE_TENANT_ID"]), variable(&["AZURE_CLIENT_ID"]), proof.is_empty())
    else {
        return Err(Error::definition("there are no Azure credentials")
            .remedy("set AZURE_TENANT_ID, AZURE_CLIENT_ID, and AZURE_CLIENT_SECRET or AZURE_FEDERATED_TOKEN_FILE"));
    };
    let authority = variable(&["AZURE_AUTHORITY_HOST"]).unwrap_or("https://login.microsoftonline.com".to_owned());
    let token_url = private_url(&format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/')))?;
    let service = url.domain().and_then(|host| host.split_once('.')).map_or("vault.azure.net", |(_, service)| service);
    let grant = [
        ("grant_type", "client_credentials".to_owned()),
        ("client_id", client),
        ("scope", format!("https://{service}/.default")),
    ];
    let http = Http::new()?;
    let token = json_of(http.send(http.client.post(token_url).form(&[&grant[..], &proof].concat()).build())?)?;

    // A secret's name cannot hold a slash, so a path's become hyphens.
    url.path_segments_mut()
        .into_iter()
        .for_each(|mut parts| _ = parts.pop_if_empty().push("secrets").push(&path.replace('/', "-")));
    url.set_query(Some("api-version=7.4"));
    match http.send(http.client.get(url).bearer_auth(token["access_token"].as_str().unwrap_or("")).build())? {
        (StatusCode::NOT_FOUND, _) => Ok(None),
        answer => Ok(json_of(answer)?["value"].as_str().map(str::to_owned)),
    }
}
