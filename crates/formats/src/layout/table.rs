//! Binds delivered headers and keys to a table's columns.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use headwater_spec::{
    DataType, DefaultDatatype, Error, Field, Mask, Result, SchemaChange,
    names::{SEPARATOR, clean, fold, is_within, reference, unique},
};

use super::{
    memory::ColumnMemory,
    rules::{Rules, join},
};
use crate::{
    limits,
    typing::{Conventions, Guess, is_widening},
};

/// Parts a key from a tag that tells it from others of the same name: a count, `@` or an XML prefix.
pub const TAG: char = '\u{1f}';
/// The tag of a column that has no header.
pub const UNNAMED: &str = "\u{1f}unnamed";

/// The keys that lead from a table's row to a value. Empty for the scalar items of a list.
pub type Origin = Vec<String>;

/// Where in a file something was first seen: the chunk, and a count within it.
pub type Position = (usize, usize);

pub fn base_name(origin: &[String]) -> String {
    let parts = origin.iter().map(|key| clean(key.split(TAG).next().unwrap_or("")));
    let parts: Vec<String> = parts.map(|part| if part.is_empty() { "column".to_owned() } else { part }).collect();
    if parts.is_empty() { "value".to_owned() } else { parts.join(SEPARATOR) }
}

/// The entity's own table, or a child table.
#[derive(Debug)]
pub struct TableInfo {
    pub id: usize,
    /// The list or object that it comes from, in reference form. Empty for the entity's own table.
    pub path: String,
    /// What follows `<entity>__` in the table's name.
    pub suffix: String,
    pub parent: Option<Arc<TableInfo>>,
    pub is_list: bool,
}

/// A delivered column and the settings that apply to it.
#[derive(Clone, Debug, Default)]
pub struct ColumnInfo {
    /// Its name in the table.
    pub name: String,
    /// Its table's path and its name, in reference form.
    pub reference: String,
    /// Its header or keys as delivered.
    pub delivered_as: String,
    /// Its path from the record, in reference form.
    pub path: String,
    pub field: Field,
    pub mask: Option<Mask>,
    /// Its values must stay out of messages.
    pub private: bool,
    pub tracked: bool,
    /// Its nulls matter too, so every piece has it, delivered or not.
    pub watched: bool,
}

pub struct Column {
    pub info: Arc<ColumnInfo>,
    pub origin: Origin,
    pub source_name: String,
    pub kept: bool,
    /// It is kept, but this pass has no use for its values.
    pub is_unread: bool,
    pub stored: Option<ColumnMemory>,
    /// Made when the first file that has the column is opened, under that file's conventions.
    pub guess: Option<(Guess, Arc<Conventions>)>,
    /// Values were built under the current reading in this pass.
    pub built: bool,
    pub first_seen: Option<(usize, Position)>,
    /// Why the column is text although it looks like something else.
    pub notice: Option<Error>,
    /// The files of the batch that have it.
    pub claimed_by: HashSet<usize>,
}

impl Column {
    /// Starts the guess if need be, and widens it to a type that the source declares.
    pub fn prepare(&mut self, declared: Option<DataType>, conventions: &Arc<Conventions>, rules: &Rules) {
        let settings = &rules.settings;
        let evolves = settings.schema_change == SchemaChange::Evolve;
        let stored_type = self.stored.as_ref().and_then(|stored| stored.data_type);
        let spelling = self.stored.as_ref().and_then(|stored| stored.spelling);
        let digits = self.stored.as_ref().map_or(0, |stored| stored.digits);
        let pinned = self.info.field.data_type.filter(|&pinned| pinned != DataType::Json);
        // A masked value is read as text, so that no guess about its type changes its hash.
        let as_text = settings.default_datatype == DefaultDatatype::String
            || (self.info.mask.is_some() && !rules.is_substituted(&self.info.path));
        let current = self.guess.as_ref().map(|(guess, _)| guess.reading().data_type);
        let guess = match (pinned, stored_type, declared) {
            _ if current.flatten().is_some() => return,
            (Some(pinned), ..) => Guess::pinned(pinned, spelling, conventions),
            (None, Some(stored), _) => {
                let wider = declared.filter(|&declared| evolves && is_widening(stored, declared, digits));
                Guess::stored(wider.unwrap_or(stored), spelling, digits, evolves, conventions)
            }
            (None, None, declared) if as_text && declared != Some(DataType::Binary) => Guess::text(conventions),
            (None, None, Some(declared)) => Guess::declared(declared, conventions),
            (None, None, None) => Guess::inferred(conventions),
        };
        self.guess = Some((guess, conventions.clone()));
    }
}

pub struct Table {
    pub info: Arc<TableInfo>,
    pub columns: Vec<Column>,
    /// Each file's origins, with the column that they were bound to and where they were first seen.
    sightings: HashMap<(usize, Origin), (usize, Position)>,
    by_origin: HashMap<Origin, usize>,
    by_base_name: HashMap<String, Vec<usize>>,
    source_names: HashSet<String>,
    names: HashSet<String>,
    pub is_new: bool,
    pub seen: bool,
    /// Rows of it were handed on in this pass.
    pub emitted: bool,
}

impl Table {
    pub fn new(info: Arc<TableInfo>, stored: Option<&[ColumnMemory]>, rules: &Rules) -> Self {
        let mut names: HashSet<String> = rules.reserved_names(info.parent.is_some()).collect();
        let ancestors = std::iter::successors(info.parent.as_ref(), |table| table.parent.as_ref());
        names.extend(ancestors.map(|table| fold(&join(&table.suffix, "index"))));
        let mut table = Self {
            info,
            columns: Vec::new(),
            sightings: HashMap::new(),
            by_origin: HashMap::new(),
            by_base_name: HashMap::new(),
            source_names: HashSet::new(),
            names,
            is_new: stored.is_none(),
            seen: false,
            emitted: false,
        };
        for column in stored.unwrap_or_default() {
            table.add(column.origin.clone(), Some(column.clone()), rules);
        }
        table
    }

    fn add(&mut self, origin: Origin, stored: Option<ColumnMemory>, rules: &Rules) -> usize {
        let base = base_name(&origin);
        let source_name = match &stored {
            Some(stored) => stored.source_name.clone(),
            None => unique(&base, |name| self.source_names.contains(name)),
        };
        let path = join(&self.info.path, &reference(&source_name));
        // `email_2` is masked or excluded along with `email`: it is the same header, twice.
        let paths = [&path, &join(&self.info.path, &reference(&base))];
        let field = rules.field(&path).or(rules.field(&self.info.path).filter(|_| origin.is_empty()));
        let field = field.cloned().unwrap_or_default();
        let kept = rules.is_selected(&path) && !paths.iter().any(|path| rules.is_excluded(path));
        let name = match (&stored, &field.alias) {
            (Some(stored), _) => stored.name.clone(),
            (None, Some(alias)) => unique(&clean(alias), |name| self.names.contains(name)),
            (None, None) => unique(&source_name, |name| {
                self.names.contains(name) || (self.info.parent.is_none() && rules.is_alias_of_other(name, &path))
            }),
        };
        if kept || stored.is_some() {
            self.names.insert(fold(&name));
        }
        let tracked = rules.covering(&path).all(|field| field.track_changes != Some(false));
        let info = ColumnInfo {
            reference: join(&self.info.path, &reference(&name)),
            name,
            delivered_as: origin.iter().filter_map(|key| key.split(TAG).next()).collect::<Vec<_>>().join("."),
            watched: field.required || rules.is_substituted(&path),
            field,
            mask: paths.iter().find_map(|path| rules.mask(path)),
            private: paths.iter().any(|path| rules.is_private(path)),
            tracked,
            path,
        };
        let index = self.columns.len();
        self.source_names.insert(fold(&source_name));
        self.by_origin.insert(origin.clone(), index);
        self.by_base_name.entry(fold(&base)).or_default().push(index);
        self.columns.push(Column {
            info: Arc::new(info),
            origin,
            source_name,
            kept,
            is_unread: false,
            stored,
            guess: None,
            built: false,
            first_seen: None,
            notice: None,
            claimed_by: HashSet::new(),
        });
        index
    }

    /// The column for one of a file's origins: the one first delivered under exactly that origin, or else
    /// one of the same name that the file has not used, or else a new one.
    pub fn bind(&mut self, file: usize, origin: &Origin, position: Position, rules: &Rules) -> Result<usize> {
        let key = (file, origin.clone());
        let index = match self.sightings.get(&key) {
            Some(&(index, _)) => index,
            None => {
                let alike = self.by_base_name.get(&fold(&base_name(origin))).into_iter().flatten();
                let mut known = self.by_origin.get(origin).into_iter().chain(alike);
                match known.find(|&&index| !self.columns[index].claimed_by.contains(&file)) {
                    Some(&index) => index,
                    None if self.columns.len() >= limits::MAX_COLUMNS => return Err(limits::too_many_columns()),
                    None => self.add(origin.clone(), None, rules),
                }
            }
        };
        let (_, first) = self.sightings.entry(key).or_insert((index, position));
        *first = position.min(*first);
        let column = &mut self.columns[index];
        column.claimed_by.insert(file);
        column.first_seen = Some(column.first_seen.unwrap_or((file, position)).min((file, position)));
        Ok(index)
    }

    /// Binds a file's origins, exact matches first, so that column order does not matter.
    pub fn bind_all(&mut self, file: usize, origins: &[(Origin, Position)], rules: &Rules) -> Result<Vec<usize>> {
        let mut order: Vec<usize> = (0..origins.len()).collect();
        order.sort_by_cached_key(|&index| (!self.by_origin.contains_key(&origins[index].0), origins[index].1));
        let mut columns = vec![0; origins.len()];
        for index in order {
            columns[index] = self.bind(file, &origins[index].0, origins[index].1, rules)?;
        }
        Ok(columns)
    }

    /// Threads meet keys in any order. This is the table that reading in file order gives, if its names differ.
    pub fn rebound(&self, rules: &Rules) -> Result<Option<Self>> {
        let stored: Vec<ColumnMemory> = self.columns.iter().filter_map(|column| column.stored.clone()).collect();
        let mut table = Self { is_new: self.is_new, ..Self::new(self.info.clone(), Some(&stored), rules) };
        let mut files = std::collections::BTreeMap::<usize, Vec<_>>::new();
        for ((file, origin), (_, position)) in &self.sightings {
            files.entry(*file).or_default().push((origin.clone(), *position));
        }
        for (file, origins) in &files {
            table.bind_all(*file, origins, rules)?;
        }
        let same = self.sightings.iter().all(|(key, (index, _))| {
            let (before, after) = (&self.columns[*index], &table.columns[table.sightings[key].0]);
            before.source_name == after.source_name && before.info.name == after.info.name
        });
        Ok((!same).then_some(table))
    }
}

/// Whether the settings now mask something of a column that is stored under no mask, or another.
pub fn gains_mask(column: &Column, rules: &Rules) -> bool {
    let Some(stored) = &column.stored else { return false };
    let holds_masked = || rules.masked_paths().any(|masked| is_within(masked, &column.info.path));
    match column.info.mask {
        Some(mask) => stored.mask != Some(mask),
        None => stored.data_type.is_some() && holds_masked(),
    }
}

/// Refuses settings that would leave a stored column half under the old rule and half under the new.
pub fn check_unchanged(column: &Column, rules: &Rules) -> Result<()> {
    let Some(stored) = &column.stored else { return Ok(()) };
    let changed = |what: String, command: &str| {
        Err(Error::definition(format!("{what} since `{}` was loaded", stored.name))
            .remedy(format!("run `headwater {command}` for this entity, to apply it to the rows in the lake")))
    };
    let info = &column.info;
    match (stored.data_type, info.field.data_type) {
        _ if gains_mask(column, rules) => changed("a mask was added or changed".into(), "rebuild --purge"),
        _ if info.mask != stored.mask && column.kept => changed("a mask was removed".into(), "rebuild"),
        _ if info.field.alias != stored.alias && column.kept => changed("the alias has changed".into(), "rebuild"),
        (Some(old), Some(new))
            if old != new
                && !is_widening(old, new, stored.digits)
                && (old, new) != (DataType::String, DataType::Json) =>
        {
            changed(format!("the type has changed from {old} to {new}"), "rebuild")
        }
        _ => Ok(()),
    }
}
