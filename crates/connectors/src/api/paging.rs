//! Where the next page is, and whether the pages add up to everything.

use std::collections::HashSet;

use headwater_spec::{Error, Pagination, PagingKind, Result};
use url::Url;
use xxhash_rust::xxh3::Xxh3;

use super::page::{Page, is_set};

const DEFAULT_MAX_PAGES: u32 = 1_000_000;

pub enum Next {
    /// The value of the paging parameter, if any.
    At(Option<String>),
    /// A cursor that is an object or a list, as JSON.
    Structure(String),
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
            Some(path) => required("has_more", path)?.map(|flag| is_set(&flag)),
            None => page.usual_has_more(),
        };
        let is_not_first = page.note("first").is_some_and(|flag| flag.get() == "false");
        if is_first && is_not_first && settings.kind == Some(PagingKind::Page) && settings.start.is_none() {
            return Err(Error::system(format!("{} says that page 1 is not its first", page.response.shown()))
                .remedy("set `start: 0` under `pagination`"));
        }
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
                    let has_no_link = page.note("next").is_some_and(|link| link.get() == "null");
                    self.received >= total && (settings.total.is_some() || has_no_link)
                });
                let is_last = page
                    .usual_page_count()
                    .is_some_and(|pages| u64::from(self.pages) >= pages && (pages > 1 || total == Some(self.received)))
                    && page.sign_of_more().is_none();
                if has_more != Some(true) && (is_complete || is_last) {
                    return Ok(None);
                }
                (!page.records.is_empty()).then(|| Next::At(Some(self.position())))
            }
            Some(PagingKind::Cursor) => {
                let cursor = page.lookup(path).flatten().filter(|cursor| is_set(cursor));
                let structure = page.structure(path).map(|cursor| Next::Structure(cursor.get().to_owned()));
                structure.or(cursor.map(|cursor| Next::At(Some(cursor))))
            }
            Some(PagingKind::NextUrl) if page.structure(path).is_some() => return Err(not_a_text(path)),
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
            Next::Structure(json) => json,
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
                .remedy("if they changed meanwhile, run again; else set `pagination`: `start: 0` if pages count from 0, or `total: none` if that number is not their count")),
            None if repeats > 0 => Err(Error::system(format!("{repeats} records came on two pages, so the order shifted and others may be missing"))
                .remedy("run again, or ask in `params` for an order that does not change, such as by id")),
            _ => Ok(()),
        }
    }
}

pub fn not_a_text(path: &str) -> Error {
    Error::system(format!("`next` is `{path}`, where the answer has an object or a list"))
        .remedy("give the path of the cursor or the link inside it; only a request's body can take it whole")
}
