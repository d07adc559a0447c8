//! The `rest` source.

use headwater_spec::{Error, FileType, Method, Pagination, PagingKind, ParamPlace, Result, WATERMARK};
use serde_json::{Value, json};

use super::{
    page::Page,
    paging::{Next, Paging, not_a_text},
    records::{Records, typed, with_watermark},
};
use crate::{
    Fetch, Fetched, Spool,
    http::{Client, Request, Vendor},
};

/// A request, less what says which page it is for.
pub struct Call {
    pub request: Request,
    pub body: Value,
}

impl Call {
    pub fn new(client: &Client, fetch: Fetch, path: &str, since: Option<&str>) -> Result<Self> {
        let config = fetch.connection.config;
        let mut url = client.url(path)?;
        for (name, values) in &config.params {
            for value in values.iter().filter_map(|value| with_watermark(value, since)) {
                url.query_pairs_mut().append_pair(name, &value);
            }
        }
        let body = config.body.map_texts(&mut |text| {
            let filled = with_watermark(text, since);
            Ok(if text == WATERMARK { filled.map(typed) } else { filled.map(Value::from) })
        })?;
        if body.0.is_null() && !config.body.0.is_null() {
            return Err(Error::definition("the `body` needs a watermark, and there is none yet")
                .remedy("set `watermark_start`"));
        }
        let is_post = config.method.map_or(!body.0.is_null(), |method| method == Method::Post);
        Ok(Self { request: if is_post { Request::post(url) } else { Request::get(url) }, body: body.0 })
    }

    fn page(&self, next: Next, paging: &Paging, settings: &Pagination) -> Result<Request> {
        let (mut request, mut body) = (self.request.clone(), self.body.clone());
        let is_in_body = settings.place.map_or(body.is_object(), |place| place == ParamPlace::Body)
            && (body.is_object() || body.is_null());
        let is_structure = matches!(next, Next::Structure(_));
        let parameters = match next {
            Next::At(at) => paging.parameters(at),
            Next::Structure(json) if is_in_body => paging.parameters(Some(json)),
            Next::Structure(_) => return Err(not_a_text(settings.next.as_deref().unwrap_or("next_cursor"))),
            Next::Link(url) => {
                // Like credentials, the body is not for another origin.
                if url.origin() != request.url.origin() {
                    return Ok(Request::get(url));
                }
                request.url = url;
                Vec::new()
            }
        };
        for (name, value) in parameters {
            if !is_in_body {
                request = request.param(name, &value);
                continue;
            }
            let is_cursor =
                settings.kind == Some(PagingKind::Cursor) && name == settings.param.as_deref().unwrap_or("cursor");
            let place = name.split('.').fold(&mut body, |parent, key| {
                *parent = if parent.is_object() { parent.take() } else { json!({}) };
                &mut parent[key]
            });
            *place = match is_cursor {
                true if is_structure => serde_json::from_str(&value).map_err(Error::system)?,
                true => value.into(),
                false => typed(value),
            };
        }
        Ok(match body {
            Value::Null => request,
            Value::String(text) => request.body("application/json", text),
            body => request.json(&body),
        })
    }
}

pub fn fetch(fetch: Fetch, settings: &Pagination) -> Result<Fetched> {
    let config = fetch.connection.config;
    let client = Client::of(fetch.connection, fetch.connection.url().unwrap_or(""), Vendor::default())?;
    let mut records = Records::new(fetch)?;
    let call = Call::new(&client, fetch, fetch.path, records.since()?.as_deref())?;
    if config.read.file_type != Some(FileType::Json) {
        let request = call.page(Next::At(None), &Paging::new(settings), settings)?;
        let (response, content) = client.fetch_into(request, &Spool::new()?)?;
        if response.next_link().is_some() && settings.kind.is_none() {
            return Err(Error::system(format!("the answer of {} tells of more pages (Link)", response.shown()))
                .remedy("only JSON is read in pages; `pagination: {type: none}` reads this one"));
        }
        return Ok(content.into());
    }
    read_pages(
        &client,
        &call,
        settings,
        config.records.as_deref(),
        &mut records,
        |page, records, can_shift| match page.keyed_records()? {
            Some(keyed) => records.add_page(&Vec::from_iter(keyed.iter().map(AsRef::as_ref)), can_shift),
            None => records.add_page(&page.records, can_shift),
        },
    )?;
    records.finish()
}

pub fn read_pages(
    client: &Client,
    call: &Call,
    settings: &Pagination,
    path: Option<&str>,
    records: &mut Records,
    mut add: impl FnMut(&Page, &mut Records, bool) -> Result<()>,
) -> Result<()> {
    let mut paging = Paging::new(settings);
    let own_name =
        call.request.url.path().trim_end_matches('/').rsplit('/').next().unwrap_or("").trim_end_matches(".json");
    let mut next = Some(paging.first());
    while let Some(place) = next {
        headwater_store::check_interrupt()?;
        let response = client.fetch(&call.page(place, &paging, settings)?)?;
        let page = Page::new(client, &response, path, own_name)?;
        if paging.is_past_end(&page)? {
            break;
        }
        add(&page, records, paging.can_shift())?;
        if records.is_full() {
            return Ok(());
        }
        next = paging.after(&page)?;
    }
    paging.check_complete(records.repeats)
}
