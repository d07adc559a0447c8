//! APIs. `rest` reads any; the vendors' sources are thin layers on it and on its client.

mod document;
mod page;
mod paging;
mod records;
mod rest;
mod salesforce;
mod sheets;
mod talkdesk;

use headwater_spec::{Pagination, PagingKind, Result, SourceKind};

use crate::{Fetch, Fetched};

/// Reads everything, or fails.
pub fn fetch(fetch: Fetch) -> Result<Fetched> {
    let mut pagination = fetch.connection.config.pagination.clone().unwrap_or_default();
    match fetch.connection.kind {
        SourceKind::Salesforce => salesforce::fetch(fetch),
        SourceKind::Talkdesk => talkdesk::fetch(fetch).map(Into::into),
        SourceKind::Teams => sheets::from_teams(fetch).map(Into::into),
        SourceKind::GoogleSheets => sheets::from_google(fetch).map(Into::into),
        SourceKind::Heartpace => {
            rest::fetch(fetch, &Pagination { kind: pagination.kind.take().or(Some(PagingKind::Offset)), ..pagination })
        }
        _ => rest::fetch(fetch, &pagination),
    }
}
