//! The JSON API. Handlers are plain functions over the library, and each call has a thread.

mod actions;
mod body;
mod openapi;
mod routes;
mod views;

use std::{collections::HashMap, io::Read, str::FromStr, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{Query, RawPathParams, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use headwater::{Error, ErrorKind, Problems, Project};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use self::{
    body::Body,
    routes::{Method, ROUTES, Route},
};
use crate::{Server, access::Role};

const MAX_JSON_BYTES: u64 = 1 << 20;

pub struct Refusal(StatusCode, Problems);

impl Refusal {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self(status, vec![error])
    }

    fn not_found(error: Error) -> Self {
        if error.kind == ErrorKind::System { error.into() } else { Self::new(StatusCode::NOT_FOUND, error) }
    }
}

impl From<Problems> for Refusal {
    fn from(problems: Problems) -> Self {
        let is_ours = problems.iter().any(|problem| problem.kind == ErrorKind::System);
        Self(if is_ours { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::BAD_REQUEST }, problems)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        vec![error].into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"ok": false, "errors": self.1}))).into_response()
    }
}

type Reply = Result<Response, Refusal>;

fn reply(value: impl Serialize) -> Reply {
    Ok(Json(value).into_response())
}

fn reply_as(content_type: &'static str, body: impl IntoResponse) -> Reply {
    Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
}

struct Call {
    server: Arc<Server>,
    project: Arc<Project>,
    role: Role,
    /// The one part of the path that varies.
    name: String,
    parameters: HashMap<String, String>,
    body: Body,
}

impl Call {
    fn parameter<T: FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let parse =
            |text: &String| text.parse().map_err(|_| Error::definition(format!("`{text}` is not a value of `{name}`")));
        self.parameters.get(name).map(parse).transpose()
    }

    fn required<T: FromStr>(&self, name: &str) -> Result<T, Error> {
        self.parameter(name)?.ok_or_else(|| Error::definition(format!("the parameter `{name}` is missing")))
    }

    fn keyword<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        self.parameters.get(name).map(|word| serde_json::from_value(json!(word)).map_err(Error::definition)).transpose()
    }

    fn limit(&self, default: usize, most: usize) -> Result<usize, Error> {
        Ok(self.parameter("limit")?.unwrap_or(default).min(most))
    }

    /// No body is an empty object.
    fn json<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        let mut text = String::new();
        self.body.with_limit(MAX_JSON_BYTES, |body| body.read_to_string(&mut text).map_err(Error::definition))?;
        let parsed = serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text });
        Ok(parsed.map_err(|cause| Error::definition(format!("invalid request: {cause}")))?)
    }
}

async fn call(route: &'static Route, server: Arc<Server>, role: Role, name: String, request: Request) -> Reply {
    if route.method == Method::Change && role != Role::Writer {
        return Err(Refusal::new(StatusCode::FORBIDDEN, Error::definition("this token may only read")));
    }
    let Query(parameters) = Query::<HashMap<String, String>>::try_from_uri(request.uri()).map_err(Error::definition)?;
    // A misspelt `dry_run` must not make a real one.
    if let Some(unknown) = parameters.keys().find(|name| !route.parameters.iter().any(|(known, _)| known == name)) {
        return Err(Error::definition(format!("unknown parameter `{unknown}`")).into());
    }
    let call = Call { project: server.definition.project(), server, role, name, parameters, body: Body::of(request) };
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send((route.handle)(call)));
    answer.await.unwrap_or_else(|_| Err(Error::system("Headwater met an internal fault").into()))
}

pub fn router() -> Router<Arc<Server>> {
    ROUTES.iter().fold(Router::new(), |router, route| {
        let handle = move |State(server), Extension(role), path: RawPathParams, request| {
            call(route, server, role, path.iter().map(|(_, value)| value).collect(), request)
        };
        router.route(
            route.path,
            on(if route.method == Method::Get { MethodFilter::GET } else { MethodFilter::POST }, handle),
        )
    })
}
