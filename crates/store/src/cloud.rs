//! Connects to S3 and to Azure.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use headwater_spec::{Error, Result, Variables};
use object_store::{
    ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
};

use crate::{
    connection::Connector,
    remote::{STORES, split},
};

/// Each option, with the variables that stand in for it.
const S3: &[(&str, &[&str])] = &[
    ("access_key_id", &["AWS_ACCESS_KEY_ID"]),
    ("secret_access_key", &["AWS_SECRET_ACCESS_KEY"]),
    ("session_token", &["AWS_SESSION_TOKEN"]),
    ("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]),
    ("endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]),
];
const AZURE: &[(&str, &[&str])] = &[
    ("connection_string", &["AZURE_STORAGE_CONNECTION_STRING"]),
    ("account_name", &["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"]),
    ("account_key", &["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"]),
    ("sas_token", &["AZURE_STORAGE_SAS_TOKEN"]),
    ("endpoint", &["AZURE_STORAGE_ENDPOINT"]),
    ("tenant_id", &["AZURE_TENANT_ID"]),
    ("client_id", &["AZURE_CLIENT_ID"]),
    ("client_secret", &["AZURE_CLIENT_SECRET"]),
];
const CONNECTION_STRING: [(&str, &str); 4] = [
    ("AccountName", "account_name"),
    ("AccountKey", "account_key"),
    ("SharedAccessSignature", "sas_token"),
    ("BlobEndpoint", "endpoint"),
];
const CREDENTIALS: [&str; 7] = [
    "access_key_id",
    "secret_access_key",
    "session_token",
    "connection_string",
    "account_key",
    "sas_token",
    "client_secret",
];

type Options = Vec<(String, String)>;

/// Makes the store of `url` known, and gives the path for it. `options` win over the usual variables.
pub fn connect<'a>(
    url: &str,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
    variables: &Variables,
) -> Result<PathBuf> {
    let (root, store) = client(url, options, variables)?;
    STORES.write().insert(root, store);
    Ok(url.trim_end_matches('/').into())
}

pub fn is_connected(url: &str) -> bool {
    split(Path::new(url)).is_some_and(|(root, _)| STORES.read().contains_key(root))
}

/// The `scheme://host` of `url`, and its store.
pub(crate) fn client<'a>(
    url: &str,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
    variables: &Variables,
) -> Result<(String, Arc<dyn ObjectStore>)> {
    let unknown = || {
        Error::definition(format!("`{url}` is not the URL of a store"))
            .remedy("write s3://bucket/prefix or az://container/prefix")
    };
    let (root, _) = split(Path::new(url)).ok_or_else(unknown)?;
    let (usual, build): (_, fn(&str, Options) -> Result<_, object_store::Error>) = match root.split_once("://") {
        Some(("s3" | "s3a", bucket)) if !bucket.is_empty() => (S3, s3),
        Some(("az" | "abfs" | "abfss" | "azure", container)) if !container.is_empty() => (AZURE, azure),
        _ => return Err(unknown()),
    };
    let given = options
        .into_iter()
        .map(|(key, value)| (key.to_lowercase().replace("endpoint_url", "endpoint"), value.to_owned()));
    let given: Options = given.filter(|(_, value)| !value.is_empty()).flat_map(unpacked).collect();
    // Credentials of its own must not be mixed with those in the variables, which may be for another account.
    let is_credential = |key: &str| CREDENTIALS.iter().any(|name| key.ends_with(name));
    let has_credentials = given.iter().any(|(key, _)| is_credential(key));
    let from_variables = usual
        .iter()
        .filter(|(key, _)| !(has_credentials && is_credential(key)))
        .filter_map(|(key, names)| Some(((*key).to_owned(), names.iter().find_map(|name| variables.get(name))?)));
    let mut options: Options =
        from_variables.filter(|(_, value)| !value.is_empty()).flat_map(unpacked).chain(given).collect();
    if options.iter().any(|(key, value)| key.ends_with("endpoint") && value.starts_with("http://")) {
        options.push(("allow_http".to_owned(), "true".to_owned()));
    }
    let store = build(root, options).map_err(|cause| Error::definition(format!("cannot use {root}: {cause}")))?;
    Ok((root.to_owned(), store))
}

/// The options in a connection string, or else the option itself.
fn unpacked((key, value): (String, String)) -> Options {
    if key != "connection_string" {
        return vec![(key, value)];
    }
    let part = |(name, value): (&str, &str)| {
        CONNECTION_STRING
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name.trim()))
            .map(|(_, key)| ((*key).to_owned(), value.to_owned()))
    };
    value.split(';').filter_map(|setting| part(setting.split_once('=')?)).collect()
}

/// About a quarter of a minute in all. A later run makes up for a longer outage.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 8, retry_timeout: Duration::from_secs(15), ..RetryConfig::default() }
}

fn s3(root: &str, options: Options) -> Result<Arc<dyn ObjectStore>, object_store::Error> {
    // Keys of its own must not be mixed with the machine's session or role.
    let has_keys = options.iter().any(|(key, _)| key.ends_with("access_key_id"));
    let mut builder = if has_keys { AmazonS3Builder::new() } else { AmazonS3Builder::from_env() };
    for (key, value) in options {
        builder = builder.with_config(key.parse::<AmazonS3ConfigKey>()?, value);
    }
    Ok(Arc::new(builder.with_url(root).with_retry(retries()).with_http_connector(Connector).build()?))
}

fn azure(root: &str, options: Options) -> Result<Arc<dyn ObjectStore>, object_store::Error> {
    let has_keys = options.iter().any(|(key, _)| CREDENTIALS.iter().any(|name| key.ends_with(name)));
    let mut builder = if has_keys { MicrosoftAzureBuilder::new() } else { MicrosoftAzureBuilder::from_env() };
    for (key, value) in options {
        builder = builder.with_config(key.parse::<AzureConfigKey>()?, value);
    }
    Ok(Arc::new(builder.with_url(root).with_retry(retries()).with_http_connector(Connector).build()?))
}
