//! The `lineage` command.

use std::collections::{HashMap, HashSet};

use headwater::{
    Project, Result,
    lineage::{Coverage, Direction, Governance, Lineage, Place},
};
use serde_json::json;

use crate::{
    arguments::{Arguments, LineageArguments, LineageFormat},
    display::{aligned, printable},
};

pub fn lineage(project: &Project, given: &LineageArguments, arguments: &Arguments) -> Result<()> {
    let whole = headwater::lineage(project)?;
    let found = given.name.as_ref().map(|name| whole.find(name)).transpose()?;
    let narrowed = found.map(|(table, column)| whole.around(table, column));
    let shown = narrowed.as_ref().unwrap_or(&whole);
    let (json, text) = if given.coverage {
        let mut all = whole.coverage(project);
        all.retain(|own| found.is_none_or(|(table, _)| table.name == own.place.table));
        (json!({"coverage": all}), coverage(&all))
    } else if given.governance {
        let report = shown.governance();
        (json!(report), governance(&report))
    } else {
        let text = match found {
            _ if given.format == LineageFormat::Mermaid => mermaid(shown, found.is_some()),
            Some((table, column)) => {
                columns(shown, table.places().filter(|place| column.is_none_or(|column| column.name == place.column)))
            }
            None => tables(shown),
        };
        (json!(shown), text)
    };
    if given.format == LineageFormat::Json {
        crate::print_json(&json)
    } else {
        arguments.show(json, printable(&text))
    }
    Ok(())
}

/// `below` gives a node's children, each with its label. A node that has been drawn is not opened again.
fn branches<T: Clone + Eq + std::hash::Hash>(
    node: &T,
    indent: &str,
    below: &dyn Fn(&T) -> Vec<(T, String)>,
    seen: &mut HashSet<T>,
) -> String {
    let (children, mut text) = (below(node), String::new());
    for (position, (child, label)) in children.iter().enumerate() {
        let (branch, inside) = if position + 1 == children.len() { ("└─", "   ") } else { ("├─", "│  ") };
        let is_new = seen.insert(child.clone());
        text += &format!("{indent}{branch} {label}{}\n", if is_new || below(child).is_empty() { "" } else { " …" });
        if is_new {
            text += &branches(child, &format!("{indent}{inside}"), below, seen);
        }
    }
    text
}

fn tables(lineage: &Lineage) -> String {
    let readers = |name: &String| {
        let readers = lineage.tables.iter().filter(|table| table.inputs.contains(name));
        readers.map(|table| (table.name.clone(), table.name.clone())).collect()
    };
    let (roots, mut seen) = (lineage.tables.iter().filter(|table| table.inputs.is_empty()), HashSet::new());
    roots.map(|root| format!("{}\n{}", root.name, branches(&root.name, "", &readers, &mut seen))).collect()
}

fn columns(lineage: &Lineage, starts: impl Iterator<Item = Place>) -> String {
    let label = |place: &Place| {
        let column = lineage.column(&place.table, &place.column).filter(|column| column.sensitive);
        format!(
            "{place}{}",
            column.map_or("", |column| if column.mask.is_some() { " [masked]" } else { " [sensitive]" })
        )
    };
    let sides = [("from", Direction::Upstream), ("to", Direction::Downstream)]
        .map(|(word, direction)| (word, lineage.links(direction)));
    let tree = |start: Place| {
        let below = |(place, side): &(Place, Option<usize>)| {
            let sides = sides.iter().enumerate().filter(|(own, _)| side.is_none_or(|side| side == *own));
            let next =
                sides.flat_map(|(side, (word, links))| links.from(place).iter().map(move |link| (side, word, link)));
            let via = |via: &str| if via.is_empty() { String::new() } else { format!("  ({via})") };
            next.map(|(side, word, (far, edge))| {
                (((*far).clone(), Some(side)), format!("{word} {}{}", label(far), via(&edge.via)))
            })
            .collect()
        };
        format!("{}\n{}", label(&start), branches(&(start, None), "", &below, &mut HashSet::new()))
    };
    starts.map(tree).collect()
}

fn mermaid(lineage: &Lineage, shows_columns: bool) -> String {
    let quoted = |text: &str| {
        let escaped = text
            .chars()
            .map(|c| if c.is_alphanumeric() || "._/ -".contains(c) { c.into() } else { format!("#{};", u32::from(c)) });
        format!("[\"{}\"]", escaped.collect::<String>())
    };
    let (mut text, mut ids) = ("flowchart LR\n".to_owned(), HashMap::new());
    for (number, table) in lineage.tables.iter().enumerate() {
        text += &format!("  {}t{number}{}\n", if shows_columns { "subgraph " } else { "" }, quoted(&table.name));
        for (position, place) in table.places().enumerate().filter(|_| shows_columns) {
            text += &format!("    t{number}c{position}{}\n", quoted(&place.column));
            ids.insert(place, format!("t{number}c{position}"));
        }
        text += if shows_columns { "  end\n" } else { "" };
    }
    for (number, table) in lineage.tables.iter().enumerate().filter(|_| !shows_columns) {
        let inputs = lineage.tables.iter().enumerate().filter(|(_, own)| table.inputs.contains(&own.name));
        text.extend(inputs.map(|(input, _)| format!("  t{input} --> t{number}\n")));
    }
    text.extend(
        lineage
            .edges
            .iter()
            .filter_map(|edge| Some(format!("  {} --> {}\n", ids.get(&edge.from)?, ids.get(&edge.to)?))),
    );
    text
}

fn coverage(all: &[Coverage]) -> String {
    let line = |own: &[Coverage]| {
        let open: Vec<&str> = own.iter().filter(|own| !own.is_mapped).map(|own| own.place.column.as_str()).collect();
        let what = if own[0].direction == "source" { "fields reach a model" } else { "attributes have a source" };
        let rest = if open.is_empty() { String::new() } else { format!("not: {}", open.join(", ")) };
        vec![own[0].place.table.clone(), format!("{} of {} {what}", own.len() - open.len(), own.len()), rest]
    };
    aligned(&all.chunk_by(|a, b| a.place.table == b.place.table).map(line).collect::<Vec<_>>())
}

fn governance(report: &Governance) -> String {
    let domains = report.domains.iter().map(|(domain, fields)| format!("domain {domain}: {}\n", fields.join(", ")));
    let sensitive = report.sensitive.iter().map(|(field, reaches)| {
        let lines = reaches.iter().map(|own| {
            vec![
                format!("  {}", own.place),
                own.mask.map_or("in clear".to_owned(), |mask| format!("masked: {mask:?}").to_lowercase()),
                own.via.clone(),
            ]
        });
        format!("sensitive {field}\n{}", aligned(&lines.collect::<Vec<_>>()))
    });
    Some(domains.chain(sensitive).collect::<String>())
        .filter(|text| !text.is_empty())
        .unwrap_or("No field has a domain, or is sensitive.\n".to_owned())
}
