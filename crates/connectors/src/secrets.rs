//! The stores behind `${secret:path}`.

use std::{env, path::Path};

use headwater_spec::{Error, Result, SecretProvider, Secrets};
use serde_json::json;

use crate::{
    aws,
    http::{Client, Request, below, header_value, private_url},
};

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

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

fn from_aws(store: &Secrets, path: &str) -> Result<Option<String>> {
    let region = store.region_name.clone().or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let region =
        region.ok_or_else(|| Error::definition("no region is set").remedy("set `region_name` under `secrets`"))?;
    let endpoint =
        store.endpoint_url.clone().or_else(|| variable(&["AWS_ENDPOINT_URL_SECRETS_MANAGER", "AWS_ENDPOINT_URL"]));
    let url = private_url(&endpoint.unwrap_or(format!("https://secretsmanager.{region}.amazonaws.com/")))?;
    let credentials = aws::credentials(store.profile_name.clone(), &region, &variable)?;
    let client = Client::new(url, TIMEOUT)?.with_auth(aws::Signer { service: "secretsmanager", region, credentials });
    let body = json!({"SecretId": path});
    let answer =
        client.send(&aws::call(&client, "application/x-amz-json-1.1", "secretsmanager.GetSecretValue", &body)?)?;
    if !answer.status.is_success() && String::from_utf8_lossy(&answer.body).contains("ResourceNotFoundException") {
        return Ok(None);
    }
    client.success(answer)?.json()?["SecretString"]
        .as_str()
        .map(|text| Some(text.to_owned()))
        .ok_or_else(|| Error::data("it is not text"))
}

fn from_azure(store: &Secrets, path: &str) -> Result<Option<String>> {
    let vault = store.vault_url.as_ref().ok_or_else(|| Error::definition("`secrets` has no `vault_url`"))?;
    let url = private_url(vault)?;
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
    let fields: Vec<_> = grant.into_iter().chain(proof).map(|(name, value)| (name.to_owned(), value)).collect();
    let client = Client::new(url, TIMEOUT)?;
    let token = client.json(&Request::post(token_url).form(&fields))?;

    // A secret's name cannot hold a slash, so a path's become hyphens.
    let mut request =
        Request::get(below(&client.base, ["secrets", &path.replace('/', "-")])).param("api-version", "7.4");
    request
        .headers
        .insert("authorization", header_value(&format!("Bearer {}", token["access_token"].as_str().unwrap_or("")))?);
    request.follows_redirects = false;
    Ok(client.json_if_found(&request)?.and_then(|answer| answer["value"].as_str().map(str::to_owned)))
}
