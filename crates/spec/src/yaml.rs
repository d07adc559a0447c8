//! YAML as a tree in which every node knows where it was written.

use std::{collections::HashMap, sync::Arc};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::{Error, Result};

const MAX_DEPTH: usize = 64;
/// Aliases multiply nodes, so the limit counts them after expansion.
const MAX_NODES: usize = 2_000_000;

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    /// A scalar without quotes.
    pub is_plain: bool,
    pub file: Arc<str>,
    line: usize,
    pub column: usize,
    /// Its bytes in the file. A collection without brackets may take in the white space and the comments after it.
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// Scalars stay text until the schema says what they are, so `007` and `no` survive as written.
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn text(&self) -> &str {
        match &self.value {
            Value::Scalar(text) => text,
            _ => "",
        }
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// A mapping's value, or a list's item by its position.
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => self.entries().iter().find(|(name, _)| name.text() == key).map(|(_, value)| value),
        }
    }

    /// A mapping with other entries. Anything else stays as it is.
    fn with_entries(&self, entries: impl Iterator<Item = (Node, Node)>) -> Self {
        let Value::Map(_) = self.value else { return self.clone() };
        Self { value: Value::Map(entries.collect()), file: self.file.clone(), ..*self }
    }

    pub fn keeping(&self, keeps: impl Fn(&str) -> bool) -> Self {
        self.with_entries(self.entries().iter().filter(|(key, _)| keeps(key.text())).cloned())
    }

    pub fn map_values(&self, mut map: impl FnMut(&Self) -> Self) -> Self {
        self.with_entries(self.entries().iter().map(|(key, value)| (key.clone(), map(value))))
    }

    pub fn update(&mut self, key: &str, change: impl FnOnce(&Self) -> Self) {
        if let Value::Map(entries) = &mut self.value
            && let Some((_, value)) = entries.iter_mut().find(|(name, _)| name.text() == key)
        {
            *value = change(value);
        }
    }

    /// With those entries of `base` whose keys it lacks.
    pub fn over(&self, base: &Self) -> Self {
        let inherited = base.entries().iter().filter(|(key, _)| self.get(key.text()).is_none());
        self.with_entries(self.entries().iter().chain(inherited).cloned())
    }

    /// With the entries under `key` as its own.
    pub fn lifting(&self, key: &str) -> Self {
        self.get(key).map_or_else(|| self.clone(), |inner| self.keeping(|other| other != key).over(inner))
    }

    /// The items of a list. Anything else but null is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// The deepest node that exists along `path`.
    pub fn nearest(&self, path: &[&str]) -> &Node {
        match path.split_first().and_then(|(key, rest)| Some((self.get(key)?, rest))) {
            Some((child, rest)) => child.nearest(rest),
            None => self,
        }
    }

    pub fn locate(&self, error: Error) -> Error {
        error.in_file(&self.file).at_line(self.line as u64).in_column(self.column)
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        self.locate(Error::definition(message))
    }

    fn size(&self) -> usize {
        1 + match &self.value {
            Value::List(items) => items.iter().map(Node::size).sum(),
            Value::Map(entries) => entries.iter().map(|(_, value)| 1 + value.size()).sum(),
            _ => 0,
        }
    }
}

/// Parses the one document in `text`.
pub fn parse(text: &str, file: &str) -> Result<Node> {
    let file: Arc<str> = file.into();
    let mut open: Vec<(Node, usize, Vec<Node>)> = Vec::new();
    let mut anchors: HashMap<usize, Node> = HashMap::new();
    let mut document = None;
    let mut nodes = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|cause| {
            Error::definition(format!("invalid YAML: {}", cause.info()))
                .in_file(&file)
                .at_line(cause.marker().line() as u64)
                .in_column(cause.marker().col() + 1)
                .remedy("indent with spaces, and put quotes around values that hold : # [ ] { } or ,")
        })?;
        let here = |value| Node {
            value,
            is_plain: false,
            file: file.clone(),
            line: span.start.line(),
            column: span.start.col() + 1,
            start: span.start.byte_offset().unwrap_or(0),
            end: span.end.byte_offset().unwrap_or(0),
        };
        let (node, anchor) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let null = is_plain && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                (
                    Node { is_plain, ..here(if null { Value::Null } else { Value::Scalar(value.into_owned()) }) },
                    anchor_id,
                )
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if open.len() == MAX_DEPTH {
                    return Err(here(Value::Null).error(format!("nested deeper than {MAX_DEPTH} levels")));
                }
                open.push((here(Value::Null), anchor_id, Vec::new()));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some((mut node, anchor, children)) = open.pop() else { continue };
                node.end = span.end.byte_offset().unwrap_or(0);
                node.value = if matches!(event, Event::MappingEnd { .. }) {
                    mapping(children, open.is_empty())?
                } else {
                    Value::List(children)
                };
                (node, anchor)
            }
            Event::Alias { anchor_id, .. } => {
                let node =
                    anchors.get(&anchor_id).ok_or_else(|| here(Value::Null).error("an alias refers to itself"))?;
                nodes += node.size();
                (node.clone(), 0)
            }
            _ => continue,
        };
        nodes += 1;
        if nodes > MAX_NODES {
            return Err(node.error(format!("the file holds more than {MAX_NODES} values")));
        }
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some((_, _, siblings)) => siblings.push(node),
            None if matches!(node.value, Value::Null) => {}
            None if document.is_some() => {
                return Err(node.error("a second YAML document starts here").remedy("remove the `---` above it"));
            }
            None => document = Some(node),
        }
    }
    document.ok_or_else(|| {
        Error::definition("the file is empty").in_file(file).remedy("`headwater init` writes an example")
    })
}

/// Pairs keys with values, and applies `<<` merges.
fn mapping(children: Vec<Node>, is_top: bool) -> Result<Value> {
    let mut entries: Vec<(Node, Node)> = Vec::new();
    let mut first_lines = HashMap::new();
    let mut merged = Vec::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        if key.text() == "<<" {
            for item in value.items() {
                let Value::Map(more) = &item.value else { return Err(item.error("`<<` needs a mapping")) };
                merged.extend(more.iter().cloned());
            }
        } else if let Some((_, earlier)) = (is_top && matches!(key.text(), "entities" | "models"))
            .then(|| entries.iter_mut().find(|(name, _)| name.text() == key.text()))
            .flatten()
        {
            // What `discover` prints can be appended to a file that has some already.
            earlier.value = Value::List([earlier.items(), value.items()].concat());
        } else if let Some(line) = first_lines.insert(key.text().to_owned(), key.line) {
            return Err(key.error(format!("`{}` is already set on line {line}", key.text())).remedy("join the two"));
        } else {
            entries.push((key, value));
        }
    }
    entries.extend(merged.into_iter().filter(|(key, _)| first_lines.insert(key.text().to_owned(), key.line).is_none()));
    Ok(Value::Map(entries))
}
