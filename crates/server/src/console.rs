//! The console's files, which are part of the binary.

use std::sync::Arc;

use axum::{
    Router,
    http::{Method, StatusCode, Uri, header},
    response::{Html, IntoResponse, Response},
};
use headwater::Error;

use crate::{Server, api::Refusal};

macro_rules! assets {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets!(
    "console.css" "icon.svg" "api.js" "charts.js" "dom.js" "format.js" "main.js" "widgets.js"
    "pages/changes.js" "pages/editors.js" "pages/lineage.js" "pages/mappings.js" "pages/overview.js" "pages/profile.js"
    "pages/runs.js" "pages/sql.js" "pages/table.js" "pages/upload.js"
);

/// It stands alone, since nothing else is served without a token.
pub fn sign_in(was_refused: bool) -> Response {
    let page = include_str!("../console/sign-in.html");
    let policy =
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'";
    let page = if was_refused { page.replace(" hidden>", ">") } else { page.to_owned() };
    (StatusCode::UNAUTHORIZED, [(header::CONTENT_SECURITY_POLICY, policy)], Html(page)).into_response()
}

/// Every view has an address of its own, and the one page draws them all.
pub fn router() -> Router<Arc<Server>> {
    Router::new().fallback(async |method: Method, uri: Uri| {
        let path = uri.path();
        match ASSETS.iter().find(|(name, _)| path.strip_prefix("/assets/") == Some(name)) {
            Some((name, text)) => {
                let types = [(".js", "text/javascript; charset=utf-8"), (".css", "text/css; charset=utf-8")];
                let kind = types.iter().find(|(end, _)| name.ends_with(end)).map_or("image/svg+xml", |(_, kind)| kind);
                ([(header::CONTENT_TYPE, kind)], *text).into_response()
            }
            None if method == Method::GET && !path.starts_with("/api/") && !path.starts_with("/assets/") => {
                Html(include_str!("../console/index.html")).into_response()
            }
            None => {
                let error = Error::definition("there is nothing at this address").remedy("see /api/openapi.json");
                Refusal::new(StatusCode::NOT_FOUND, error).into_response()
            }
        }
    })
}
