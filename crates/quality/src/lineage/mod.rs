//! Where each column comes from, from a source's field to gold.

mod build;
mod reports;

use std::collections::{HashMap, HashSet};

use headwater_spec::{Error, Mask, Result, names};
use serde::Serialize;

pub use self::reports::{Coverage, Governance, Reach};
use crate::Subject;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Lineage {
    pub tables: Vec<Table>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Table {
    /// As SQL names it. What lies outside the lake starts with `source.` or `sink.`.
    pub name: String,
    /// What makes it.
    pub owner: Option<Subject>,
    pub description: Option<String>,
    /// Other tables that hold the same values.
    pub copies: Vec<String>,
    /// The tables that it is made from, even if they only choose its rows.
    pub inputs: Vec<String>,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: Option<String>,
    pub is_key: bool,
    pub description: Option<String>,
    pub domain: Option<String>,
    /// It is declared so, or made from one that is.
    pub sensitive: bool,
    /// Set if all that is sensitive in it has been masked.
    pub mask: Option<Mask>,
}

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub table: String,
    pub column: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Edge {
    pub from: Place,
    pub to: Place,
    /// The mapping, the pipeline or the mask, or nothing for a plain load.
    pub via: String,
    /// The tables in between that hold the values too.
    pub through: Vec<String>,
}

impl Place {
    pub fn new(table: &str, column: &str) -> Self {
        Self { table: table.to_owned(), column: column.to_owned() }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.table, self.column)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Upstream,
    Downstream,
}

/// The edges at each column, for walking in one direction.
pub struct Links<'a>(HashMap<&'a Place, Vec<(&'a Place, &'a Edge)>>);

impl<'a> Links<'a> {
    /// The next columns, each with the edge to it.
    pub fn from(&self, place: &Place) -> &[(&'a Place, &'a Edge)] {
        self.0.get(place).map_or(&[], Vec::as_slice)
    }

    /// Every edge that can be reached, each with the column that it leads to.
    pub fn reach(&self, starts: impl IntoIterator<Item = Place>) -> Vec<(&'a Place, &'a Edge)> {
        let (mut reached, mut seen) =
            (Vec::from_iter(starts.into_iter().flat_map(|start| self.from(&start).to_vec())), HashSet::new());
        let mut position = 0;
        while let Some(&(place, _)) = reached.get(position) {
            reached.extend(if seen.insert(place) { self.from(place) } else { &[] });
            position += 1;
        }
        reached
    }
}

impl Table {
    pub fn zone(&self) -> &str {
        self.name.split('.').next().unwrap_or("")
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| names::reference(&column.name) == names::reference(name))
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.columns.iter().map(|column| Place::new(&self.name, &column.name))
    }
}

impl Lineage {
    pub fn links(&self, direction: Direction) -> Links<'_> {
        let mut links = HashMap::<_, Vec<_>>::new();
        for edge in &self.edges {
            let (near, far) =
                if direction == Direction::Downstream { (&edge.from, &edge.to) } else { (&edge.to, &edge.from) };
            links.entry(near).or_default().push((far, edge));
        }
        Links(links)
    }

    /// By its own name with or without the zone, or by that of a copy or of its pipeline.
    pub fn table(&self, name: &str) -> Option<&Table> {
        let is = |own: &str| own.chars().flat_map(char::to_lowercase).eq(name.chars().flat_map(char::to_lowercase));
        let in_lake = || self.tables.iter().filter(|table| table.zone() != "source");
        let exact = self.tables.iter().find(|table| is(&table.name) || table.copies.iter().any(|copy| is(copy)));
        let bare = || in_lake().find(|table| table.name.split_once('.').is_some_and(|(_, own)| is(own)));
        exact
            .or_else(bare)
            .or_else(|| in_lake().find(|table| table.owner.as_ref().is_some_and(|owner| is(&owner.name))))
    }

    /// The table, and any column, that `TABLE` or `TABLE.COLUMN` names.
    pub fn find(&self, name: &str) -> Result<(&Table, Option<&Column>)> {
        if let Some(table) = self.table(name) {
            return Ok((table, None));
        }
        let split = name.rmatch_indices('.').find_map(|(dot, _)| Some((self.table(&name[..dot])?, &name[dot + 1..])));
        let (table, column) = split.ok_or_else(|| {
            let known = self.tables.iter().filter(|table| table.zone() != "source").map(|table| table.name.as_str());
            Error::definition(format!("there is no table `{name}`")).remedy(names::suggest(name, known))
        })?;
        let unknown = || {
            Error::definition(format!("{} has no column `{column}`", table.name))
                .remedy(names::suggest(column, table.columns.iter().map(|own| own.name.as_str())))
        };
        Ok((table, Some(table.column(column).ok_or_else(unknown)?)))
    }

    /// Only what leads to a table or a column, or follows from it.
    pub fn around(&self, table: &Table, column: Option<&Column>) -> Self {
        let starts = || table.places().filter(|place| column.is_none_or(|column| column.name == place.column));
        let reached = [Direction::Upstream, Direction::Downstream]
            .map(|direction| self.links(direction).reach(starts()))
            .concat();
        let wanted: HashSet<*const Edge> = reached.iter().map(|(_, edge)| std::ptr::from_ref(*edge)).collect();
        let places: HashSet<Place> = reached.iter().map(|(place, _)| (*place).clone()).chain(starts()).collect();
        let narrowed = |own: &Table| {
            let columns = own.columns.iter().filter(|column| places.contains(&Place::new(&own.name, &column.name)));
            let columns: Vec<Column> = columns.cloned().collect();
            (!columns.is_empty() || own.name == table.name).then(|| Table { columns, ..own.clone() })
        };
        Self {
            tables: self.tables.iter().filter_map(narrowed).collect(),
            edges: self.edges.iter().filter(|edge| wanted.contains(&std::ptr::from_ref(*edge))).cloned().collect(),
        }
    }
}
