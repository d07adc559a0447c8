//! Where the next page is, and whether the pages add up to everything.

use std::collections::HashSet;

use headwater_spec::{Error, Pagination, PagingKind, Result};
use serde_json::value::RawValue;
use url::Url;
use xxhash_rust::xxh3::Xxh3;

use super::document::{Members, inside, items, text};
use crate::http::Response;

const DEFAULT_MAX_PAGES: u32 = 1_000_000;
const USUAL_LISTS: [&str; 10] =
    ["data", "results", "items", "records", "value", "values", "entries", "rows", "elements", "result"];
/// The objects in which APIs describe a page.
const ENVELOPES: [&str; 9] =
    ["meta", "metadata", "pagination", "paging", "pageinfo", "page", "links", "responsemetadata", "info"];
const TOTALS: [&str; 9] = [
    "totalcount",
    "totalsize",
    "totalresults",
    "totalrecords",
    "totalitems",
    "totalelements",
    "total",
    "odatacount",
    "count",
];

pub struct Page<'a> {
    pub response: &'a Response,
    whole: Option<&'a RawValue>,
    members: Members<'a>,
    /// The values around the records, by their names in lower case without punctuation.
    notes: Vec<(String, &'a RawValue)>,
    pub records: Vec<&'a RawValue>,
}

fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

impl<'a> Page<'a> {
    /// `own_name` is what the API may call its records.
    pub fn new(response: &'a Response, path: Option<&str>, own_name: &str) -> Result<Self> {
        let body = response.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&response.body);
        let documents = serde_json::Deserializer::from_slice(body).into_iter().collect::<Result<Vec<&RawValue>, _>>();
        let documents = documents.map_err(|cause| response.not_json(&cause))?;
        let mut page =
            Self { response, whole: None, members: Members::default(), notes: Vec::new(), records: Vec::new() };
        let has_lines =
            response.header("content-type").is_some_and(|kind| kind.contains("ndjson") || kind.contains("jsonl"));
        let whole = match documents[..] {
            [] if !has_lines && response.status != 204 => return Err(response.not_json(&"it is empty")),
            [whole] if !has_lines => whole,
            _ => return Ok(Self { records: documents, ..page }),
        };
        (page.whole, page.members) = (Some(whole), Members::of(whole));
        let list = match path {
            Some("." | "$" | "") => whole,
            Some(path) => page.members.get(path).ok_or_else(|| {
                Error::system(format!(
                    "`records` is `{path}`, but the answer of {} has nothing there",
                    response.shown()
                ))
                .remedy(headwater_spec::names::suggest(path, page.members.iter().map(|(key, _)| key)))
            })?,
            None => page.usual_list(own_name)?.unwrap_or(whole),
        };
        page.records = items(list).unwrap_or_else(|| Vec::from_iter((list.get() != "null").then_some(list)));
        if !std::ptr::eq(list, whole) {
            let parent = path.and_then(|path| page.members.get(path.rsplit_once('.')?.0));
            let envelopes =
                page.members.iter().filter(|(key, _)| ENVELOPES.contains(&&*plain(key))).map(|(_, value)| value);
            let inner: Vec<Members> = envelopes.chain(parent).map(Members::of).collect();
            let members = [&page.members].into_iter().chain(&inner).flat_map(Members::iter);
            page.notes = members.map(|(key, value)| (plain(key), value)).collect();
        }
        Ok(page)
    }

    /// `None` if the answer is itself the record or the list.
    fn usual_list(&self, own_name: &str) -> Result<Option<&'a RawValue>> {
        let lists = || self.members.iter().filter(|(_, value)| value.get().starts_with('['));
        let is_usual = |key: &str| USUAL_LISTS.contains(&&*plain(key)) || plain(key) == plain(own_name);
        let usual: Vec<_> = lists().filter(|(key, _)| is_usual(key)).collect();
        let is_record = ["id", "uuid", "key"].iter().any(|key| self.members.get(key).is_some());
        match usual[..] {
            [(_, list)] if !is_record => Ok(Some(list)),
            _ if self.members.0.is_empty() && self.whole.is_some_and(|whole| whole.get().starts_with('[')) => Ok(None),
            [] if is_record => Ok(None),
            _ => {
                let keys: Vec<&str> = self.members.iter().map(|(key, _)| key).take(20).collect();
                Err(Error::system(format!(
                    "it is not clear where the records are in the answer of {}, which has: {}",
                    self.response.shown(),
                    keys.join(", ")
                ))
                .remedy("set `records` to the path of their list, or to \".\" if the answer is one record"))
            }
        }
    }

    /// The outer `None` means that there is no such path, and the inner one that it holds no text.
    fn lookup(&self, path: &str) -> Option<Option<String>> {
        let found = match path.strip_prefix("header:") {
            Some(name) => Some(self.response.header(name.trim())?.to_owned()),
            None => text(
                self.members.get(path).or_else(|| inside(self.whole.filter(|_| self.members.0.is_empty())?, path))?,
            ),
        };
        Some(found.filter(|text| !text.is_empty()))
    }

    fn note(&self, names: &[&str]) -> Option<&'a RawValue> {
        names.iter().find_map(|name| self.notes.iter().find(|(own, _)| own == name)).map(|(_, value)| *value)
    }

    /// What an answer says went wrong although its status is a success, as GraphQL does.
    pub fn complaint(&self) -> Option<&'a str> {
        let said = self.members.iter().find(|(key, value)| {
            matches!(*key, "error" | "errors") && !matches!(value.get(), "null" | "false" | "[]" | "{}" | "\"\"" | "0")
        });
        said.filter(|_| !self.notes.is_empty()).map(|(_, value)| value.get())
    }

    fn usual_total(&self) -> Option<u64> {
        let in_header = || self.response.header("x-total-count")?.trim().parse().ok();
        TOTALS.iter().find_map(|name| text(self.note(&[name])?)?.parse().ok()).or_else(in_header)
    }

    /// Something in the answer that usually leads to another page.
    fn sign_of_more(&self) -> Option<&str> {
        let leads_on = |(name, value): &&(String, &RawValue)| {
            let is_link = name.starts_with("next") || name.ends_with("nextlink") || name.starts_with("continuation");
            is_link && !name.contains("sync") && !matches!(value.get(), "null" | "false" | "\"\"" | "0" | "{}")
        };
        self.notes.iter().find(leads_on).map(|(name, _)| name.as_str()).or(self.response.next_link().map(|_| "Link"))
    }
}

pub enum Next {
    /// The value of the paging parameter, if any.
    At(Option<String>),
    Link(Url),
}

pub struct Paging<'a> {
    settings: &'a Pagination,
    pages: u32,
    /// Counts repeats too.
    received: u64,
    /// As the first page and the latest have reported it.
    totals: Option<(u64, u64)>,
    /// The hashes of the cursors and links so far.
    seen: HashSet<u128>,
    last_page: u128,
}

impl<'a> Paging<'a> {
    pub fn new(settings: &'a Pagination) -> Self {
        Self { settings, pages: 0, received: 0, totals: None, seen: HashSet::new(), last_page: 0 }
    }

    /// Whether pages are told by position, so that a change in the source moves records between them.
    pub fn can_shift(&self) -> bool {
        matches!(self.settings.kind, Some(PagingKind::Offset | PagingKind::Page))
    }

    fn position(&self) -> String {
        let is_offset = self.settings.kind == Some(PagingKind::Offset);
        let start = self.settings.start.as_ref().and_then(|start| start.parse().ok()).unwrap_or(u64::from(!is_offset));
        (start + if is_offset { self.received } else { self.pages.into() }).to_string()
    }

    pub fn first(&self) -> Next {
        Next::At(if self.can_shift() { Some(self.position()) } else { self.settings.start.clone() })
    }

    /// The parameters that ask for a page.
    pub fn parameters(&self, at: Option<String>) -> Vec<(&'a str, String)> {
        let Pagination { kind, param, size, size_param, .. } = self.settings;
        let (name, size_name, default_size) = match kind {
            Some(PagingKind::Offset) => ("offset", "limit", Some(100)),
            Some(PagingKind::Page) => ("page", "per_page", None),
            _ => ("cursor", "limit", None),
        };
        let size = size.or(default_size).map(|size| (size_param.as_deref().unwrap_or(size_name), size.to_string()));
        size.into_iter().chain(at.map(|at| (param.as_deref().unwrap_or(name), at))).collect()
    }

    /// Whether the page has the records of the one before. Some servers give their last page for any later one.
    pub fn is_past_end(&mut self, page: &Page) -> Result<bool> {
        let mut hash = Xxh3::new();
        page.records.iter().for_each(|record| hash.update(record.get().as_bytes()));
        let is_repeat = std::mem::replace(&mut self.last_page, hash.digest128()) == self.last_page;
        match is_repeat && self.can_shift() {
            true if self.pages > 1 && self.totals.is_some_and(|(_, total)| total == self.received) => Ok(true),
            true => Err(Error::system(format!("{} gave the same page twice", page.response.shown()))
                .remedy("check `param` and `start` under `pagination`, or set its `total`")),
            false => Ok(false),
        }
    }

    /// `None` after the last page. A short page is not taken for the last.
    pub fn after(&mut self, page: &Page) -> Result<Option<Next>> {
        let settings = self.settings;
        (self.pages, self.received) = (self.pages + 1, self.received + page.records.len() as u64);
        let is_first = self.pages == 1;
        let required = |setting: &str, path: &str| match page.lookup(path) {
            None if is_first => Err(Error::system(format!(
                "`{setting}` is `{path}`, but the answer of {} has nothing there",
                page.response.shown()
            ))
            .remedy("correct it under `pagination`")),
            found => Ok(found.flatten()),
        };
        let total = match settings.total.as_deref() {
            Some("none") => None,
            Some(path) => required("total", path)?.and_then(|total| total.parse().ok()),
            None => page.usual_total().filter(|_| settings.kind != Some(PagingKind::None)),
        };
        self.totals = total.map(|total| (self.totals.map_or(total, |(first, _)| first), total)).or(self.totals);
        let has_more = match &settings.has_more {
            Some(path) => required("has_more", path)?,
            None => page.note(&["hasmore", "hasnext", "hasnextpage"]).and_then(text),
        };
        let has_more = has_more.map(|flag| !matches!(&*flag.to_lowercase(), "false" | "0"));
        let path = settings.next.as_deref().unwrap_or(if settings.kind == Some(PagingKind::Cursor) {
            "next_cursor"
        } else {
            "next"
        });
        let next = match settings.kind {
            _ if has_more == Some(false) => return Ok(None),
            Some(PagingKind::None) => return Ok(None),
            None => None,
            Some(PagingKind::Offset | PagingKind::Page) => {
                // A total that was only guessed may count something else, so it ends nothing by itself.
                let is_complete = total.is_some_and(|total| {
                    let has_no_link = page.note(&["next"]).is_some_and(|link| link.get() == "null");
                    self.received >= total && (settings.total.is_some() || has_no_link)
                });
                let pages = page
                    .note(&["totalpages", "pagecount", "lastpage"])
                    .and_then(|pages| text(pages)?.parse::<u32>().ok());
                let is_last =
                    pages.is_some_and(|pages| self.pages >= pages && pages > 1) && page.sign_of_more().is_none();
                if has_more != Some(true) && (is_complete || is_last) {
                    return Ok(None);
                }
                (!page.records.is_empty()).then(|| Next::At(Some(self.position())))
            }
            Some(PagingKind::Cursor) => {
                page.lookup(path).flatten().filter(|cursor| cursor != "false").map(|cursor| Next::At(Some(cursor)))
            }
            Some(PagingKind::NextUrl) => {
                page.lookup(path).flatten().map(|link| page.response.link(&link)).transpose()?.map(Next::Link)
            }
            Some(PagingKind::LinkHeader) => {
                page.response.next_link().map(|link| page.response.link(link)).transpose()?.map(Next::Link)
            }
        };
        let Some(next) = next else {
            let is_doubtful =
                is_first && !page.records.is_empty() && (settings.next.is_none() || page.lookup(path).is_none());
            return match has_more.map(|_| "has_more").or(page.sign_of_more().filter(|_| is_doubtful)) {
                Some(sign) => Err(Error::system(format!(
                    "the answer of {} tells of more pages ({sign}), but `pagination` finds none",
                    page.response.shown()
                ))
                .remedy("set its `type` and `next`; `type: none` reads one page")),
                None => Ok(None),
            };
        };
        let place = match &next {
            Next::At(at) => at.as_deref().unwrap_or(""),
            Next::Link(url) => url.as_str(),
        };
        if !self.seen.insert(xxhash_rust::xxh3::xxh3_128(place.as_bytes())) {
            return Err(Error::system(format!(
                "page {} of {} repeats a cursor or a link, so the paging would never end",
                self.pages,
                page.response.shown()
            ))
            .remedy("check `param` under `pagination`; if the last page has a cursor too, set `has_more`"));
        }
        let limit = settings.max_pages.unwrap_or(DEFAULT_MAX_PAGES);
        if self.pages >= limit {
            return Err(Error::system(format!("there is more after {limit} pages"))
                .remedy("raise `max_pages` or `size` under `pagination`"));
        }
        Ok(Some(next))
    }

    /// `repeats` is how many records had the key of one on an earlier page.
    pub fn check_complete(&self, repeats: u64) -> Result<()> {
        let distinct = self.received - repeats;
        // Under a cursor, a record that is deleted meanwhile moves no other.
        match self.totals.map(|(first, last)| if self.can_shift() { first } else { first.min(last) }) {
            Some(total) if distinct < total => Err(Error::system(format!("the API reports {total} records, but gave {distinct} different ones"))
                .remedy("if they changed meanwhile, run again; else set `pagination`, with `total: none` if that number is not their count")),
            None if repeats > 0 => Err(Error::system(format!("{repeats} records came on two pages, so the order shifted and others may be missing"))
                .remedy("run again, or ask in `params` for an order that does not change, such as by id")),
            _ => Ok(()),
        }
    }
}
