//! Credentials and signed calls for the services of AWS that speak JSON.

use std::sync::Arc;

use headwater_spec::{Context, Error, Result};
use object_store::{
    StaticCredentialProvider,
    aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential, AwsCredentialProvider},
};
use serde_json::Value;

use crate::http::{Authorize, Client, Request, header_value};

/// Gives the first of some variables that is set.
pub type Lookup<'a> = &'a dyn Fn(&[&str]) -> Option<String>;

pub struct Signer {
    pub service: &'static str,
    pub region: String,
    pub credentials: AwsCredentialProvider,
}

impl Authorize for Signer {
    fn apply(&self, request: &mut Request) -> Result<()> {
        let credential =
            headwater_store::block_on(self.credentials.get_credential()).context("find AWS credentials")?;
        let copy = ::http::Request::post(request.url.as_str()).body(request.body.clone().unwrap_or_default().into());
        let mut copy = copy.map_err(Error::definition)?;
        *copy.headers_mut() = std::mem::take(&mut request.headers);
        AwsAuthorizer::new(&credential, self.service, &self.region).authorize(&mut copy, None);
        request.headers = copy.into_parts().0.headers;
        Ok(())
    }
}

pub fn call(client: &Client, content_type: &'static str, target: &str, body: &Value) -> Result<Request> {
    let mut request = Request::post(client.base.clone()).body(content_type, body.to_string());
    request.headers.insert("x-amz-target", header_value(target)?);
    Ok(request)
}

pub fn fixed(keys: AwsCredential) -> AwsCredentialProvider {
    Arc::new(StaticCredentialProvider::new(keys))
}

/// Those of a profile, or of the usual variables, or of the machine's role.
pub fn credentials(profile: Option<String>, region: &str, variable: Lookup) -> Result<AwsCredentialProvider> {
    let keys = variable(&["AWS_ACCESS_KEY_ID"]).zip(variable(&["AWS_SECRET_ACCESS_KEY"]));
    let keys =
        keys.map(|(key_id, secret_key)| AwsCredential { key_id, secret_key, token: variable(&["AWS_SESSION_TOKEN"]) });
    if let Some(name) = profile.or_else(|| variable(&["AWS_PROFILE"]).filter(|_| keys.is_none())) {
        let keys = profile_keys(&name, variable);
        return keys.map(fixed).ok_or_else(|| Error::definition(format!("the AWS profile `{name}` has no keys")));
    }
    if let Some(keys) = keys.or_else(|| profile_keys("default", variable)) {
        return Ok(fixed(keys));
    }
    // The library keeps its chain of web identity and roles behind a bucket.
    let chain = AmazonS3Builder::from_env().with_bucket_name("unused").with_region(region).build();
    Ok(chain.context("find AWS credentials")?.credentials().clone())
}

/// A profile's keys in the shared credentials file.
fn profile_keys(profile: &str, variable: Lookup) -> Option<AwsCredential> {
    let in_home = || Some(format!("{}/.aws/credentials", variable(&["HOME"])?));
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
