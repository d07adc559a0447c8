//! Changes single values in a YAML file, and leaves every other byte as it was.

use std::{collections::BTreeMap, ops::Range, path::PathBuf};

use serde_json::Value as Json;

use crate::{
    Error, Files, Result,
    pipeline::Origin,
    yaml::{self, Node, Value},
};

/// A value for a path of keys and list positions. Null removes it, along with the mappings that this leaves empty.
pub type Change = (Vec<String>, Json);

/// A YAML scalar that reads back as exactly `text`, and not as a variable.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(char::is_alphabetic)
        && text.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '-'));
    let is_keyword = ["null", "true", "false", "yes", "no", "on", "off"].contains(&text.to_lowercase().as_str());
    if is_plain && !is_keyword {
        text.to_owned()
    } else {
        serde_json::Value::from(text.replace("${", "$${")).to_string()
    }
}

impl Origin {
    /// What stands at a path, with variables as they were written.
    pub fn written(&self, path: &[&str]) -> Json {
        let node = self.node.as_deref().and_then(|node| path.iter().try_fold(node, |node, key| node.get(key)));
        node.map_or(Json::Null, as_json)
    }

    /// The file of an item of the top-level `list`, and its text with the changes made in that item.
    pub fn edit(&self, files: &Files, list: &str, changes: &[Change]) -> Result<(PathBuf, String)> {
        let node = self.node.as_deref().ok_or_else(|| Error::definition("it is not defined in a file"))?;
        let found = files.texts.iter().find(|(path, _)| path.display().to_string() == *node.file);
        let (path, text) = found.ok_or_else(|| node.error("the file is not one of the project's"))?;
        let document = yaml::parse(text, &node.file)?;
        let position = document.nearest(&[list]).items().iter().position(|item| item.start == node.start);
        let item = [list.to_owned(), position.ok_or_else(|| by_hand(node))?.to_string()];
        let change = |text: String, (path, value): &Change| set(&text, &node.file, &[&item[..], path].concat(), value);
        Ok((path.clone(), changes.iter().try_fold(text.clone(), change)?))
    }
}

fn as_json(node: &Node) -> Json {
    match &node.value {
        Value::Null => Json::Null,
        Value::Scalar(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(as_json).collect(),
        Value::Map(entries) => entries.iter().map(|(key, value)| (key.text(), as_json(value))).collect(),
    }
}

fn by_hand(node: &Node) -> Error {
    node.error("this cannot be changed alone, as it is written").remedy("edit the file: it may share an anchor")
}

fn set(text: &str, file: &str, path: &[String], value: &Json) -> Result<String> {
    let plain =
        Some(value).filter(|value| !value.is_null()).map(|own| own.as_str().map_or(own.to_string(), str::to_owned));
    if plain.as_ref().is_some_and(|plain| plain.contains("${")) {
        return Err(Error::definition("a value with `${` cannot be set from here").remedy("edit the file"));
    }
    let (before, spelt) = (yaml::parse(text, file)?, value.as_str().map_or(value.to_string(), scalar));
    let found = path.iter().scan(&before, |node, key| node.get(key).inspect(|&child| *node = child));
    let chain: Vec<&Node> = [&before].into_iter().chain(found).collect();
    let (depth, writer) = (chain.len() - 1, Writer { text });
    let entry = |level: usize| chain[level].entries().iter().position(|(key, _)| key.text() == path[level]);
    let splice = match &plain {
        None if depth < path.len() => return Ok(text.to_owned()),
        None => (0..depth)
            .rev()
            .find(|&level| chain[level].entries().len() != 1)
            .and_then(|level| Some(writer.remove(chain[level], entry(level)?))),
        Some(_) if depth < path.len() && matches!(chain[depth].value, Value::Map(_)) => {
            Some(writer.insert(chain[depth], &path[depth..], &spelt))
        }
        Some(_) => depth.checked_sub(1).and_then(|parent| {
            Some(writer.replace(&chain[parent].entries()[entry(parent)?], &in_braces(&path[depth..], &spelt)))
        }),
    };
    let edited =
        splice.and_then(|(range, new)| Some([text.get(..range.start)?, &new, text.get(range.end..)?].concat()));
    // Reading it back proves that this value changed, and no other.
    let mut expected = leaves(&before);
    expected.remove(path);
    expected.extend(plain.map(|plain| (path.to_vec(), plain)));
    let is_right = |edited: &String| yaml::parse(edited, file).is_ok_and(|after| leaves(&after) == expected);
    edited.filter(is_right).ok_or_else(|| by_hand(chain[depth]))
}

/// Each scalar by its path.
fn leaves(document: &Node) -> BTreeMap<Vec<String>, String> {
    let (mut all, mut open) = (BTreeMap::new(), vec![(Vec::new(), document)]);
    while let Some((path, node)) = open.pop() {
        let below = |key: String| [&path[..], &[key]].concat();
        match &node.value {
            Value::Null => {}
            Value::Scalar(text) => _ = all.insert(path, text.clone()),
            Value::List(items) => open.extend(items.iter().enumerate().map(|(at, item)| (below(at.to_string()), item))),
            Value::Map(entries) => open.extend(entries.iter().map(|(key, own)| (below(key.text().to_owned()), own))),
        }
    }
    all
}

fn in_braces(keys: &[String], value: &str) -> String {
    keys.iter().rev().fold(value.to_owned(), |inner, key| format!("{{{}: {inner}}}", scalar(key)))
}

/// The bytes that go, and what takes their place.
type Splice = (Range<usize>, String);

struct Writer<'a> {
    text: &'a str,
}

impl Writer<'_> {
    fn has_brackets(&self, node: &Node) -> bool {
        self.text[node.start..].starts_with(['{', '['])
    }

    /// Just after the last character of a value.
    fn end(&self, node: &Node) -> usize {
        let end = match &node.value {
            Value::Map(entries) if !self.has_brackets(node) => entries.iter().map(|own| self.entry_end(own)).max(),
            Value::List(items) if !self.has_brackets(node) => items.iter().map(|item| self.end(item)).max(),
            _ => None,
        };
        end.unwrap_or(self.text[..node.end].trim_end().len())
    }

    fn entry_end(&self, (key, value): &(Node, Node)) -> usize {
        let colon = self.text[key.end..].find(':').map_or(key.end, |at| key.end + at + 1);
        let is_empty =
            matches!(value.value, Value::Null) && !self.text[colon..].trim_start().starts_with(['~', 'n', 'N']);
        if is_empty || value.start == value.end { colon } else { self.end(value).max(colon) }
    }

    fn line_end(&self, position: usize) -> usize {
        self.text[position..].find(['\r', '\n']).map_or(self.text.len(), |at| position + at)
    }

    fn replace(&self, entry @ (key, old): &(Node, Node), value: &str) -> Splice {
        let end = self.entry_end(entry);
        match self.text.get(key.end..old.start).filter(|_| old.start < end) {
            Some(gap) if gap.contains('#') && !gap.contains(['|', '>']) => (old.start..end, value.to_owned()),
            _ => (key.end..end, format!(": {value}")),
        }
    }

    fn insert(&self, map: &Node, keys: &[String], value: &str) -> Splice {
        let last = map.entries().iter().map(|entry| self.entry_end(entry)).max();
        if self.has_brackets(map) {
            let (at, comma) = last.map_or((map.start + 1, ""), |end| (end, ", "));
            return (at..at, format!("{comma}{}: {}", scalar(&keys[0]), in_braces(&keys[1..], value)));
        }
        let (at, newline) =
            (self.line_end(last.unwrap_or(map.start)), if self.text.contains("\r\n") { "\r\n" } else { "\n" });
        let indent = map.entries().first().map_or(map.column, |(key, _)| key.column) - 1;
        let (lines, inline) = keys.split_at(keys.len().saturating_sub(1).max(1));
        let line =
            |(level, key): (usize, &String)| format!("{newline}{}{}:", " ".repeat(indent + 2 * level), scalar(key));
        (at..at, format!("{} {}", lines.iter().enumerate().map(line).collect::<String>(), in_braces(inline, value)))
    }

    fn remove(&self, map: &Node, position: usize) -> Splice {
        let (entries, start) = (map.entries(), map.entries()[position].0.start);
        let (end, above) = (self.entry_end(&entries[position]), self.text[..start].trim_end_matches(' '));
        let range = match (above.strip_suffix('\n').filter(|_| !self.has_brackets(map)), entries.get(position + 1)) {
            (Some(above), _) => above.trim_end_matches('\r').len()..self.line_end(end),
            (None, Some((next, _))) => start..next.start,
            (None, None) => position.checked_sub(1).map_or(start, |earlier| self.entry_end(&entries[earlier]))..end,
        };
        (range, String::new())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn edited(text: &str, path: &str, value: Json) -> Result<String> {
        set(text, "f", &Vec::from_iter(path.split('/').map(str::to_owned)), &value)
    }

    #[test]
    fn only_the_value_changes() {
        for (before, path, value, after) in [
            ("é: 1 # one\nb: 2 # two\n", "b", json!("x y"), "é: 1 # one\nb: \"x y\" # two\n"),
            ("a: 'it''s' # c\n", "a", json!(true), "a: true # c\n"),
            ("a: >\n  long\n  text\n\n# c\nb: 2\n", "a", json!("x"), "a: x\n\n# c\nb: 2\n"),
            ("a: # c\n  old\n", "a", json!("new"), "a: # c\n  new\n"),
            ("a: {b: 1} # c\n", "a/d/e", json!("x"), "a: {b: 1, d: {e: x}} # c\n"),
            ("a: {}\n", "a/b", json!("x"), "a: {b: x}\n"),
            ("a: # c\nname: 1\n", "a/b", json!("x"), "a: {b: x} # c\nname: 1\n"),
            ("- a: 1 # c\n\n# d\n- a: 2", "0/b/c/d", json!("x"), "- a: 1 # c\n  b:\n    c: {d: x}\n\n# d\n- a: 2"),
            ("a:\r\n  b: [1]\r\n", "a/c", json!("x"), "a:\r\n  b: [1]\r\n  c: x\r\n"),
            ("a: 1\n# c\nb:\n  c: {d: x} # own\ne: 2\n", "b/c/d", json!(null), "a: 1\n# c\ne: 2\n"),
            ("a: {b: 1, c: 2, d: 3}", "a/c", json!(null), "a: {b: 1, d: 3}"),
            ("{\"a\": 1, \"b\": 2}", "b", json!(null), "{\"a\": 1}"),
            ("- a: 1\n  b: 2\n", "0/a", json!(null), "- b: 2\n"),
            ("a: 1\n", "b/c", json!(null), "a: 1\n"),
            ("a: 1\n", "a", json!("x\nb: 2"), "a: \"x\\nb: 2\"\n"),
        ] {
            assert_eq!(edited(before, path, value).as_deref(), Ok(after), "{before}");
        }
    }

    #[test]
    fn what_would_reach_further_is_refused() {
        assert!(edited("a: &shared {b: 1}\nc: *shared\n", "a/b", json!("x")).unwrap_err().message.contains("alone"));
        assert!(edited("a: {b: 1}\n", "a", json!("x")).unwrap_err().message.contains("alone"));
        assert!(edited("a: 1\n", "a", json!("${secret:KEY}")).unwrap_err().message.contains("`${`"));
    }
}
