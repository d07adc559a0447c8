//! JSON that is taken apart only as far as needed, so that records keep their digits.

use std::borrow::Cow;

use headwater_spec::names;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's members. Anything else has none.
#[derive(Default, Deserialize)]
pub struct Members<'a>(#[serde(borrow)] pub IndexMap<Key<'a>, &'a RawValue>);

impl<'a> Members<'a> {
    pub fn of(value: &'a RawValue) -> Self {
        value.get().starts_with('{').then(|| serde_json::from_str(value.get()).ok()).flatten().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a RawValue)> {
        self.0.iter().map(|(key, value)| (&*key.0, *value))
    }

    /// The value at a dotted path. A key may itself hold dots, and matches in any letter case.
    pub fn get(&self, path: &str) -> Option<&'a RawValue> {
        let path = path.trim_start_matches(['$', '.']).trim_end_matches("[*]");
        let exact = self.iter().find(|(key, _)| *key == path);
        exact.or_else(|| self.iter().find(|(key, _)| key.eq_ignore_ascii_case(path))).map(|(_, value)| value).or_else(
            || {
                let path = path.replace('[', ".").replace(']', "").replace(names::SEPARATOR, ".");
                self.iter().find_map(|(key, value)| {
                    let (first, rest) = path.split_at_checked(key.len())?;
                    inside(value, rest.strip_prefix('.').filter(|_| first.eq_ignore_ascii_case(key))?)
                })
            },
        )
    }
}

/// The value at a path that may start with the position of an item.
pub fn inside<'a>(value: &'a RawValue, path: &str) -> Option<&'a RawValue> {
    let Some(items) = items(value) else { return Members::of(value).get(path) };
    let (position, rest) = path.split_once('.').unwrap_or((path, ""));
    let position: isize = position.parse().ok()?;
    let item = items.get(if position < 0 { items.len().checked_add_signed(position)? } else { position as usize })?;
    if rest.is_empty() { Some(item) } else { inside(item, rest) }
}

pub fn items(value: &RawValue) -> Option<Vec<&RawValue>> {
    value.get().starts_with('[').then(|| serde_json::from_str(value.get()).ok()).flatten()
}

/// A string's text, or a number or a boolean as it is spelt.
pub fn text(value: &RawValue) -> Option<String> {
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str(value.get()).ok(),
        b'n' | b'{' | b'[' => None,
        _ => Some(value.get().to_owned()),
    }
}
