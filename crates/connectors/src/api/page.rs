//! One answer of an API: its records, and what it says around them.

use headwater_spec::{Error, Result, names};
use serde_json::value::RawValue;

use super::document::{Members, inside, items, text};
use crate::http::{Client, Response};

const USUAL_LISTS: &str = "data results items records value values entries rows elements result";
/// The objects in which APIs describe a page.
const ENVELOPES: &str = "meta metadata pagination paging pageinfo page links responsemetadata info additionaldata";
const TOTALS: &str =
    "totalcount totalsize totalresults totalrecords totalitems totalelements total odatacount nbhits count";
const SAYS_MORE: &str = "hasmore hasnext hasnextpage morerecords moreitemsincollection";
const SAYS_LAST: &str = "islast islastpage";
/// Besides the names that start with `next`, these lead on if they hold a text or an object.
const CURSORS: &str = "offset continue cursor after endcursor lastevaluatedkey";

pub struct Page<'a> {
    pub response: &'a Response,
    whole: Option<&'a RawValue>,
    members: Members<'a>,
    /// The values around the records, by their names in lower case without punctuation.
    notes: Vec<(String, &'a RawValue)>,
    pub records: Vec<&'a RawValue>,
    /// One for each record, if they are the values of an object.
    keys: Vec<String>,
}

fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|own| own == name)
}

fn is_blank(value: &RawValue) -> bool {
    matches!(value.get(), "null" | "false" | "[]" | "{}" | "\"\"" | "0" | "\"0\"")
}

fn is_record(members: &Members) -> bool {
    ["id", "uuid", "key"].iter().any(|key| members.get(key).is_some())
}

/// What an answer says went wrong although its status is a success, as GraphQL does.
fn complaint<'a>(whole: &'a RawValue, members: &Members<'a>) -> Option<&'a RawValue> {
    let said = members.iter().find(|(key, value)| matches!(*key, "error" | "errors") && !is_blank(value));
    let has_failed = members.iter().any(|(key, value)| {
        matches!((key, value.get()), ("success" | "ok", "false") | ("timed_out", "true") | ("status", "\"error\""))
    });
    said.map(|(_, value)| value).or(has_failed.then_some(whole))
}

fn add_notes<'a>(members: &Members<'a>, depth: usize, notes: &mut Vec<(String, &'a RawValue)>) {
    notes.extend(members.iter().map(|(key, value)| (plain(key), value)));
    for (_, envelope) in members.iter().filter(|(key, _)| depth > 0 && is_among(&plain(key), ENVELOPES)) {
        add_notes(&Members::of(envelope), depth - 1, notes);
    }
}

impl<'a> Page<'a> {
    /// `own_name` is what the API may call its records.
    pub fn new(client: &Client, response: &'a Response, path: Option<&str>, own_name: &str) -> Result<Self> {
        let body = response.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&response.body);
        let documents = serde_json::Deserializer::from_slice(body).into_iter().collect::<Result<Vec<&RawValue>, _>>();
        let documents = documents.map_err(|cause| response.not_json(&cause))?;
        let (members, notes, records, keys) = Default::default();
        let mut page = Self { response, whole: None, members, notes, records, keys };
        let has_lines =
            response.header("content-type").is_some_and(|kind| kind.contains("ndjson") || kind.contains("jsonl"));
        let whole = match documents[..] {
            [] if !has_lines && response.status != 204 => return Err(response.not_json(&"it is empty")),
            [whole] if !has_lines => whole,
            _ => return Ok(Self { records: documents, ..page }),
        };
        (page.whole, page.members) = (Some(whole), Members::of(whole));
        let found = match path {
            Some("." | "$" | "") => Ok(whole),
            Some(path) => page.at(path),
            None => page.usual_list(own_name).map(|list| list.unwrap_or(whole)),
        };
        let is_itself = found.as_ref().is_ok_and(|list| std::ptr::eq(*list, whole));
        if let Some(said) = complaint(whole, &page.members).filter(|_| !(is_itself && is_record(&page.members))) {
            let said = client.quote(said.get().as_bytes());
            return Err(Error::system(format!("{} answered with an error{said}", response.shown())));
        }
        let list = found?;
        let members = if is_itself { Members::default() } else { Members::of(list) };
        if list.get().starts_with('{') && !is_itself && members.iter().all(|(_, value)| value.get().starts_with('{')) {
            (page.keys, page.records) = members.iter().map(|(key, value)| (key.to_owned(), value)).unzip();
        } else {
            page.records = items(list).unwrap_or_else(|| Vec::from_iter((list.get() != "null").then_some(list)));
        }
        if !is_itself {
            let path = path.unwrap_or("");
            add_notes(&page.members, 2, &mut page.notes);
            for around in path.match_indices('.').filter_map(|(end, _)| page.members.get(&path[..end])) {
                add_notes(&Members::of(around), 2, &mut page.notes);
            }
        }
        Ok(page)
    }

    fn at(&self, path: &str) -> Result<&'a RawValue> {
        let problem = |what| {
            Error::system(format!("`records` is `{path}`, but the answer of {} has {what}", self.response.shown()))
        };
        let known = || names::suggest(path, self.members.iter().map(|(key, _)| key));
        let found = self.members.get(path).ok_or_else(|| problem("nothing there").remedy(known()))?;
        let inner = Members::of(found);
        match inner.iter().find(|(key, value)| is_among(&plain(key), USUAL_LISTS) && value.get().starts_with('[')) {
            Some((key, _)) if !is_record(&inner) => {
                Err(problem("an object there, around a list").remedy(format!("set `records: {path}.{key}`")))
            }
            _ => Ok(found),
        }
    }

    /// `None` if the answer is itself the record or the list.
    fn usual_list(&self, own_name: &str) -> Result<Option<&'a RawValue>> {
        let lists = || self.members.iter().filter(|(_, value)| value.get().starts_with('['));
        let is_usual = |key: &str| is_among(&plain(key), USUAL_LISTS) || plain(key) == plain(own_name);
        match lists().filter(|(key, _)| is_usual(key)).collect::<Vec<_>>()[..] {
            [(_, list)] if !is_record(&self.members) => Ok(Some(list)),
            _ if self.whole.is_some_and(|whole| whole.get().starts_with('[')) => Ok(None),
            [] if is_record(&self.members) => Ok(None),
            _ => {
                let keys: Vec<&str> = self.members.iter().map(|(key, _)| key).take(20).collect();
                Err(Error::system(format!(
                    "it is not clear where the records are in the answer of {}, which has: {}",
                    self.response.shown(),
                    if keys.is_empty() { "nothing".to_owned() } else { keys.join(", ") }
                ))
                .remedy("set `records` to the path of their list, or to \".\" if the answer is one record"))
            }
        }
    }

    /// If the records are the values of an object, each with its key as the field `__key`.
    pub fn keyed_records(&self) -> Result<Option<Vec<Box<RawValue>>>> {
        let keyed = |(key, record): (&String, &&RawValue)| {
            let fields = record.get()[1..record.get().len() - 1].trim();
            let (comma, key) = (if fields.is_empty() { "" } else { "," }, serde_json::Value::from(key.as_str()));
            RawValue::from_string(format!("{{{fields}{comma}\"__key\":{key}}}")).map_err(Error::system)
        };
        (!self.keys.is_empty()).then(|| self.keys.iter().zip(&self.records).map(keyed).collect()).transpose()
    }

    fn value(&self, path: &str) -> Option<&'a RawValue> {
        self.members.get(path).or_else(|| inside(self.whole.filter(|_| self.members.0.is_empty())?, path))
    }

    /// The outer `None` means that there is no such path, and the inner one that it holds no text.
    pub fn lookup(&self, path: &str) -> Option<Option<String>> {
        let found = match path.strip_prefix("header:") {
            Some(name) => Some(self.response.header(name.trim())?.to_owned()),
            None => text(self.value(path)?),
        };
        Some(found.filter(|text| !text.is_empty()))
    }

    /// An object or a list that is not empty.
    pub fn structure(&self, path: &str) -> Option<&'a RawValue> {
        self.value(path).filter(|value| value.get().starts_with(['{', '[']) && !is_blank(value))
    }

    /// The first of some names, which spaces set apart, that the answer has.
    pub fn note(&self, names: &str) -> Option<&'a RawValue> {
        names.split(' ').find_map(|name| self.notes.iter().find(|(own, _)| own == name)).map(|(_, value)| *value)
    }

    fn count(&self, notes: &str, headers: &str) -> Option<u64> {
        let of_note = |name| self.note(name).and_then(|note| text(note).or_else(|| text(inside(note, "value")?)));
        let of_headers = headers.split(' ').filter_map(|name| Some(self.response.header(name)?.trim().to_owned()));
        notes.split(' ').filter_map(of_note).chain(of_headers).find_map(|count| count.parse().ok())
    }

    pub fn usual_total(&self) -> Option<u64> {
        self.count(TOTALS, "x-total-count x-total x-wp-total")
    }

    pub fn usual_page_count(&self) -> Option<u64> {
        self.count("totalpages nbpages pagecount lastpage", "x-total-pages x-wp-totalpages")
    }

    pub fn usual_has_more(&self) -> Option<bool> {
        let flag = |names| self.note(names).and_then(text).map(|flag| is_set(&flag));
        flag(SAYS_MORE).or(flag(SAYS_LAST).map(|is_last| !is_last))
    }

    /// Something in the answer that usually leads to another page.
    pub fn sign_of_more(&self) -> Option<&str> {
        let leads_on = |(name, value): &&(String, &RawValue)| {
            let is_link = name.starts_with("next") || name.ends_with("nextlink") || name.starts_with("continuation");
            let is_cursor = is_among(name, CURSORS) && value.get().starts_with(['"', '{']);
            (is_link || is_cursor) && !name.contains("sync") && !is_blank(value)
        };
        let in_header = || self.lookup("header:x-next-page").flatten().map(|_| "X-Next-Page");
        let in_body = self.notes.iter().find(leads_on).map(|(name, _)| name.as_str());
        in_body.or(self.response.next_link().map(|_| "Link")).or_else(in_header)
    }
}

pub fn is_set(flag: &str) -> bool {
    !matches!(&*flag.to_lowercase(), "false" | "0")
}
