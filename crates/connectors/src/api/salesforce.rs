//! The `salesforce` source: a SOQL query.

use headwater_spec::{Error, Pagination, PagingKind, Result};
use serde_json::value::RawValue;

use super::{
    document::{Members, items},
    records::{Records, with_watermark},
    rest::{Call, read_pages},
};
use crate::{
    Fetch, Fetched,
    http::{Client, Request, Vendor, below},
};

const QUERY: &str = "services/data/v62.0/query";
const LONG_AGO: &str = "1970-01-01T00:00:00Z";

pub fn fetch(fetch: Fetch) -> Result<Fetched> {
    let vendor = Vendor { token_url: Some("/services/oauth2/token"), scope: None };
    let mut client = Client::of(fetch.connection, fetch.connection.url().unwrap_or(""), vendor)?;
    client.move_to_instance()?;
    let mut records = Records::new(fetch)?;
    let since = records.since()?;
    let path = if fetch.path.is_empty() { QUERY } else { fetch.path };
    let mut call = Call::new(&client, fetch, path, since.as_deref().or(Some(LONG_AGO)))?;
    if let Some(query) = query(fetch, &client, &call.request, since.as_deref())? {
        call.request = call.request.param("q", &query);
    }
    let settings = Pagination {
        kind: Some(PagingKind::NextUrl),
        next: Some("nextRecordsUrl".to_owned()),
        total: Some("totalSize".to_owned()),
        ..Pagination::default()
    };
    read_pages(&client, &call, &settings, Some("records"), &mut records, |page, records, _| {
        let bare = |record: &&RawValue| {
            let mut text = String::new();
            write_bare(record, &mut text, 0)?;
            RawValue::from_string(text).map_err(Error::system)
        };
        let bare: Vec<Box<RawValue>> = page.records.iter().map(bare).collect::<Result<_>>()?;
        records.add_page(&bare.iter().map(AsRef::as_ref).collect::<Vec<_>>(), false)
    })?;
    records.finish()
}

fn query(fetch: Fetch, client: &Client, request: &Request, since: Option<&str>) -> Result<Option<String>> {
    let config = fetch.connection.config;
    let Some(table) = &config.table else {
        return Ok(config.query.as_ref().and_then(|query| with_watermark(query, since.or(Some(LONG_AGO)))));
    };
    let mut columns = config.columns.clone();
    if columns.is_empty() {
        let version = request.url.join(".").map_err(Error::definition)?;
        let described = client.json(&Request::get(below(&version, ["sobjects", table, "describe"])))?;
        // An address repeats other fields, and a file's content would cut the pages to one record.
        let fields = described["fields"].as_array().into_iter().flatten();
        let simple = fields.filter(|field| !matches!(field["type"].as_str(), Some("address" | "location" | "base64")));
        columns.extend(simple.filter_map(|field| Some(field["name"].as_str()?.to_owned())));
    }
    columns.retain(|name| !fetch.entity.settings.exclude.iter().any(|excluded| excluded.eq_ignore_ascii_case(name)));
    let recent =
        config.watermark.as_ref().zip(since).map(|(name, since)| format!("({name} >= {since} OR {name} = null)"));
    let conditions: Vec<String> = config.condition.iter().map(|own| format!("({own})")).chain(recent).collect();
    let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
    Ok(Some(format!("SELECT {} FROM {table}{filter}", columns.join(", "))))
}

/// Without the `attributes` of each record, and with a subquery's result as its list of records.
fn write_bare(value: &RawValue, out: &mut String, depth: usize) -> Result<()> {
    const MAX_LEVELS: usize = 20;
    let members = if depth < MAX_LEVELS { Members::of(value) } else { Members::default() };
    let member = |name: &str| members.iter().find(|(key, _)| *key == name).map(|(_, value)| value);
    let (brackets, parts): (_, Vec<(Option<&str>, &RawValue)>) =
        match (member("done"), member("records").and_then(items)) {
            (Some(done), Some(_)) if done.get() != "true" => {
                return Err(Error::system("a subquery has more records than Salesforce gives with their parent")
                    .remedy("read the child object as an entity of its own"));
            }
            (Some(_), Some(records)) => (['[', ']'], records.into_iter().map(|record| (None, record)).collect()),
            _ if member("attributes").is_some() => (
                ['{', '}'],
                members.iter().filter(|(key, _)| *key != "attributes").map(|(key, value)| (Some(key), value)).collect(),
            ),
            _ => {
                out.push_str(value.get());
                return Ok(());
            }
        };
    out.push(brackets[0]);
    for (position, (key, value)) in parts.into_iter().enumerate() {
        out.extend((position > 0).then_some(','));
        out.extend(key.map(|key| format!("{}:", serde_json::Value::from(key))));
        write_bare(value, out, depth + 1)?;
    }
    out.push(brackets[1]);
    Ok(())
}
