//! Has a request sent again if its connection broke. MinIO drops one after each write that it refuses.
//!
//! The library would not repeat a conditional write. That is safe here, since every writer knows its own file when it
//! meets it.

use async_trait::async_trait;
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
        SpawnedReqwestConnector,
    },
};

use crate::remote::REQUESTS;

#[derive(Debug)]
pub(crate) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = SpawnedReqwestConnector::new(REQUESTS.handle().clone()).connect(options)?;
        Ok(HttpClient::new(Repeating(client)))
    }
}

#[derive(Debug)]
struct Repeating(HttpClient);

#[async_trait]
impl HttpService for Repeating {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.0.execute(request).await.map_err(|error| match error.kind() {
            HttpErrorKind::Interrupted | HttpErrorKind::Unknown => HttpError::new(
                HttpErrorKind::Request,
                std::io::Error::other(error.to_string().replace("HTTP error: ", "")),
            ),
            _ => error,
        })
    }
}
