//! Finds which element of an XML file is a row.

use headwater_spec::{Error, Result};
use indexmap::IndexMap;
use quick_xml::events::Event;

use crate::limits;

/// What the head of a file shows about the elements at one path.
#[derive(Default)]
struct Outline {
    children: IndexMap<String, Outline>,
    repeats: bool,
    has_attributes: bool,
    /// The appearance of its parent in which it was last seen, and its own latest appearance.
    seen_in: usize,
    appearance: usize,
}

impl Outline {
    fn of(head: &[u8]) -> Self {
        let mut document = Self { appearance: 1, ..Self::default() };
        let mut reader = quick_xml::Reader::from_reader(head);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<usize> = Vec::new();
        // The head may stop anywhere; a real syntax error is reported when the rows are read.
        for appearance in 2.. {
            match reader.read_event() {
                Ok(Event::Start(_)) if open.len() > limits::MAX_DEPTH => break,
                Ok(Event::Start(start)) => {
                    let parent = open.iter().fold(&mut document, |outline, &child| &mut outline.children[child]);
                    let entry = parent.children.entry(start.local_name().into_inner().to_owned());
                    open.push(entry.index());
                    let element = entry.or_default();
                    element.repeats |= element.seen_in == parent.appearance;
                    element.has_attributes |=
                        start.attributes().flatten().any(|attribute| super::is_data(attribute.key));
                    (element.seen_in, element.appearance) = (parent.appearance, appearance);
                }
                Ok(Event::End(_)) => drop(open.pop()),
                Ok(Event::Eof) | Err(_) => break,
                Ok(_) => {}
            }
        }
        document
    }

    fn is_complex(&self) -> bool {
        self.has_attributes || !self.children.is_empty()
    }

    /// Adds the paths of the outermost elements that repeat and hold fields.
    fn repeated(&self, path: &str, found: &mut Vec<String>) {
        for (name, child) in &self.children {
            let path = format!("{path}/{name}");
            if child.repeats && child.is_complex() { found.push(path) } else { child.repeated(&path, found) }
        }
    }
}

/// Whether `parent` is named as a list of `child`: items and item, categories and category, itemList and item.
pub fn is_plural(parent: &str, child: &str) -> bool {
    let (parent, child) = (parent.to_lowercase(), child.to_lowercase());
    let suffix = parent.strip_prefix(&child).map(|suffix| suffix.trim_start_matches(['_', '-']));
    matches!(suffix, Some("s" | "es" | "list" | "set"))
        || child.strip_suffix('y').is_some_and(|stem| parent == format!("{stem}ies"))
}

/// Whether anything in the head looks like rows.
pub fn has_rows(head: &[u8]) -> bool {
    let mut found = Vec::new();
    Outline::of(head).repeated("", &mut found);
    !found.is_empty()
}

/// The path of the row element, like `/catalog/book`. `None` if the root is empty.
pub fn find(head: &[u8]) -> Result<Option<String>> {
    let document = Outline::of(head);
    let Some((mut name, mut element)) = document.children.first() else { return Ok(None) };
    let mut path = format!("/{name}");
    let is_root = |path: &str| path.matches('/').count() == 1;
    // Wrappers hold one kind of element and nothing else.
    while let (1, Some((child_name, child))) = (element.children.len(), element.children.first()) {
        if !child.is_complex() && !child.repeats || (element.has_attributes && !is_root(&path)) {
            break;
        }
        path = format!("{path}/{child_name}");
        if child.repeats || is_plural(name, child_name) {
            return Ok(Some(path));
        }
        (name, element) = (child_name, child);
    }
    let mut candidates = Vec::new();
    element.repeated(&path, &mut candidates);
    if candidates.is_empty() {
        return Ok((element.is_complex() && (!element.children.is_empty() || !is_root(&path))).then_some(path));
    }
    let names: Vec<&str> = candidates.iter().filter_map(|path| path.rsplit('/').next()).collect();
    match &candidates[..] {
        [only] if is_plural(name, names[0]) => Ok(Some(only.clone())),
        _ => Err(Error::data(format!("a row could be the one <{name}> or each <{}>", names.join(">, or each <")))
            .remedy(format!("set `records` under `read` to the row element, such as `records: {}`", names[0]))),
    }
}
