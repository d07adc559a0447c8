//! The tables, columns and types of a batch, as all threads discover them.

mod memory;
mod rules;
mod settle;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arrow::array::new_null_array;
use chrono_tz::Tz;
use headwater_spec::{DataType, Error, ReadOptions, Result, Settings, names};
use parking_lot::Mutex;

use self::table::Table;
pub use self::{
    memory::{ColumnMemory, Memory},
    settle::Settled,
    table::{ColumnInfo, TableInfo},
};
pub(crate) use self::{
    rules::{Rules, join},
    table::{Origin, Position, TAG, UNNAMED, base_name},
};
use crate::{
    Piece,
    cell::Cells,
    limits,
    typing::{Conventions, Evidence, Reading, arrow_type},
};

pub struct Layout {
    pub(crate) rules: Rules,
    pub read: ReadOptions,
    pub(crate) zone: Tz,
    pub(crate) memory: Memory,
    written: Option<Written>,
    state: Mutex<State>,
    stale: AtomicBool,
}

/// What is known about the columns of files that Headwater wrote, by name.
pub struct Written {
    /// What each was delivered as, or `None` to leave it out.
    pub origins: HashMap<String, Option<Origin>>,
    /// Their types, which CSV and JSON do not keep.
    pub types: BTreeMap<String, DataType>,
    /// Where each stood among the delivered columns.
    pub places: HashMap<Origin, usize>,
    /// The delivered columns that the files lack because they have had no value yet.
    pub empty: Vec<Origin>,
}

#[derive(Default)]
struct State {
    tables: Vec<Table>,
    lists: BTreeSet<String>,
    /// An XML element proved to be a list after it had been read as a single value, so the columns found are wrong.
    reshaped: bool,
    row_element: Option<String>,
    /// The paths of objects and lists that were delivered, kept or not.
    branches: BTreeSet<String>,
    notices: Vec<Error>,
}

/// One file of the batch.
pub(crate) struct FileContext {
    pub index: usize,
    pub name: String,
    pub conventions: Arc<Conventions>,
}

/// A column that a reader fills.
#[derive(Clone)]
pub(crate) struct Slot {
    table: usize,
    column: usize,
    pub info: Arc<ColumnInfo>,
}

impl State {
    fn new(rules: &Rules, memory: &Memory) -> Self {
        let lists = memory.lists.iter().cloned().chain(rules.declared_lists()).collect();
        let mut state = State { lists, row_element: memory.row_element.clone(), ..State::default() };
        for (id, stored) in memory.tables.iter().enumerate() {
            let parent = stored.parent.and_then(|parent| state.tables.get(parent)).map(|table| table.info.clone());
            let info = TableInfo {
                id,
                path: stored.path.clone(),
                suffix: stored.suffix.clone(),
                parent,
                is_list: stored.is_list,
            };
            state.tables.push(Table::new(Arc::new(info), Some(&stored.columns), rules));
        }
        if state.tables.is_empty() {
            let root = TableInfo { id: 0, path: String::new(), suffix: String::new(), parent: None, is_list: false };
            state.tables.push(Table::new(Arc::new(root), None, rules));
        }
        state
    }

    fn columns(&self) -> impl Iterator<Item = &table::Column> {
        self.tables.iter().flat_map(|table| &table.columns)
    }
}

impl Memory {
    /// Whether `settings` mask a field that is stored in clear.
    pub fn needs_purge(&self, settings: &Settings) -> bool {
        let rules = Rules::new(settings);
        State::new(&rules, self).columns().any(|column| table::gains_mask(column, &rules))
    }
}

impl Layout {
    /// Fails if the settings have changed in a way that the stored columns cannot follow.
    pub fn new(settings: &Settings, read: &ReadOptions, zone: Tz, memory: &Memory) -> Result<Self> {
        let rules = Rules::new(settings);
        let state = State::new(&rules, memory);
        state.columns().try_for_each(|column| table::check_unchanged(column, &rules))?;
        let (read, memory, state) = (read.clone(), memory.clone(), Mutex::new(state));
        Ok(Self { rules, read, zone, memory, written: None, state, stale: false.into() })
    }

    /// For reading back files that Headwater wrote.
    pub fn reading_back(self, written: Written) -> Self {
        Self { written: Some(written), ..self }
    }

    /// Whether anything of a delivered column is kept. One that is not need not be read at all.
    pub fn keeps(&self, name: &str) -> bool {
        let path = names::reference(name);
        let is_kept = self.rules.keeps_part_of(&path);
        if !is_kept {
            self.saw_branch(&path);
        }
        is_kept
    }

    /// Has files that are opened from now on read only the known columns whose names `reads` accepts, and any new ones.
    pub fn read_only(&self, reads: impl Fn(&str) -> bool) {
        for column in self.state.lock().tables.iter_mut().flat_map(|table| &mut table.columns) {
            column.is_unread = !reads(&column.info.name);
        }
    }

    /// Whether rows of this pass were built on a guess that has since changed.
    pub fn is_stale(&self) -> bool {
        self.stale.load(Relaxed)
    }

    /// Starts another pass over the batch, keeping what was learnt.
    pub fn restart(&self) {
        self.stale.store(false, Relaxed);
        let state = &mut *self.state.lock();
        if std::mem::take(&mut state.reshaped) {
            state.tables = State::new(&self.rules, &self.memory).tables;
        }
        for table in &mut state.tables {
            table.emitted = false;
            table.columns.iter_mut().for_each(|column| column.built = false);
        }
    }

    /// Adds the watched columns that a piece has no cell of.
    pub(crate) fn complete(&self, piece: &mut Piece) {
        let tables = &mut self.state.lock().tables;
        for part in piece.tables.iter_mut().filter(|part| part.rows > 0) {
            let table = &mut tables[part.table.id];
            table.emitted = true;
            for column in table.columns.iter_mut().filter(|column| column.info.watched && column.kept) {
                if !part.columns.iter().any(|(info, _)| Arc::ptr_eq(info, &column.info)) {
                    let nulls = settle::data_type(column).map(|known| new_null_array(&arrow_type(known), part.rows));
                    part.columns.push((column.info.clone(), nulls));
                    column.built = true;
                }
            }
        }
    }

    pub(crate) fn root(&self) -> Arc<TableInfo> {
        self.state.lock().tables[0].info.clone()
    }

    pub(crate) fn file_context(&self, index: usize, name: &str, delimiter: Option<u8>) -> Arc<FileContext> {
        let mut conventions = Conventions::new(&self.read, self.zone, delimiter.filter(|_| self.written.is_none()));
        conventions.trims = self.rules.settings.trim != Some(false);
        conventions.has_hex_binary = self.written.is_some();
        let conventions = Arc::new(conventions);
        Arc::new(FileContext { index, name: name.to_owned(), conventions })
    }

    pub(crate) fn notice(&self, notice: Error) {
        let notices = &mut self.state.lock().notices;
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    /// The columns for some of a file's origins; `None` for those that are not kept.
    pub(crate) fn bind(
        &self,
        table: &TableInfo,
        file: &FileContext,
        origins: &[(Origin, Position)],
        declared: impl Fn(usize) -> Option<DataType>,
    ) -> Result<Vec<Option<Slot>>> {
        let Some(written) = self.written.as_ref().filter(|_| table.id == 0) else {
            return self.bind_origins(table, file, origins, declared);
        };
        let mut slots = vec![None; origins.len()];
        let original =
            |origin: &Origin| written.origins.get(&origin[0]).cloned().unwrap_or_else(|| Some(origin.clone()));
        let kept = origins
            .iter()
            .enumerate()
            .filter_map(|(index, (origin, position))| Some((index, (original(origin)?, *position))));
        let (indexes, mut originals): (Vec<usize>, Vec<_>) = kept.unzip();
        originals.extend(written.empty.iter().map(|origin| (origin.clone(), Position::default())));
        for (origin, position) in &mut originals {
            *position = written.places.get(origin).map_or(*position, |place| (0, *place));
            (1..origin.len()).for_each(|depth| self.saw_branch(&names::reference(&base_name(&origin[..depth]))));
        }
        let known_type = |index: usize| declared(index).or(written.types.get(&origins[index].0.concat()).copied());
        let bound = self.bind_origins(table, file, &originals, |position| known_type(*indexes.get(position)?))?;
        indexes.iter().zip(bound).for_each(|(&index, slot)| slots[index] = slot);
        Ok(slots)
    }

    fn bind_origins(
        &self,
        table: &TableInfo,
        file: &FileContext,
        origins: &[(Origin, Position)],
        declared: impl Fn(usize) -> Option<DataType>,
    ) -> Result<Vec<Option<Slot>>> {
        let table = &mut self.state.lock().tables[table.id];
        let known = table.columns.len();
        let indexes = table.bind_all(file.index, origins, &self.rules)?;
        let slots = indexes.into_iter().enumerate().map(|(position, index)| {
            let column = &mut table.columns[index];
            let before = settle::data_type(column);
            column.prepare(declared(position), &file.conventions, &self.rules);
            let was_missed = index >= known && column.info.watched && table.emitted;
            if was_missed || (column.built && settle::data_type(column) != before) {
                self.stale.store(true, Relaxed);
            }
            (column.kept && !column.is_unread).then(|| Slot {
                table: table.info.id,
                column: index,
                info: column.info.clone(),
            })
        });
        Ok(slots.collect())
    }

    /// The child table for the list or object at `origin` in `parent`.
    pub(crate) fn child_table(
        &self,
        parent: &Arc<TableInfo>,
        origin: &[String],
        is_list: bool,
    ) -> Result<Arc<TableInfo>> {
        let name = base_name(origin);
        let path = join(&parent.path, &names::reference(&name));
        let tables = &mut self.state.lock().tables;
        let is_same = |info: &TableInfo| {
            info.path == path && info.is_list == is_list && info.parent.as_ref().is_some_and(|own| own.id == parent.id)
        };
        let id = tables.iter().position(|table| is_same(&table.info)).unwrap_or(tables.len());
        if id == tables.len() {
            if id > limits::MAX_CHILD_TABLES {
                return Err(limits::too_many_tables());
            }
            // The name becomes a folder, so nothing of a key but its letters and digits may reach it.
            let safe: String = name.chars().take(60).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
            let suffix = names::unique(&join(&parent.suffix, &safe), |name| {
                tables.iter().any(|table| names::fold(&table.info.suffix) == name)
            });
            let info = TableInfo { id, path: path.clone(), suffix, parent: Some(parent.clone()), is_list };
            tables.push(Table::new(Arc::new(info), None, &self.rules));
        }
        tables[id].seen = true;
        Ok(tables[id].info.clone())
    }

    pub(crate) fn saw_branch(&self, path: &str) {
        self.state.lock().branches.insert(path.to_owned());
    }

    pub(crate) fn reading(&self, slot: &Slot) -> Reading {
        self.with_column(slot, |guess, _| guess.reading())
    }

    /// Records what values built under `reading` have shown.
    pub(crate) fn report(&self, slot: &Slot, reading: Reading, evidence: Evidence) {
        // The nulls of a column with no type yet suit any type, unless a substitution has filled them.
        let binds_type = reading.data_type.is_some() || slot.info.watched;
        self.with_column(slot, |guess, built| {
            if guess.reading() == reading {
                guess.note(evidence);
                *built |= binds_type;
            } else if binds_type {
                self.stale.store(true, Relaxed);
            }
        });
    }

    /// Finds another reading than `reading`, which refused the cell in `row`. False means that the value is bad.
    pub(crate) fn make_room(
        &self,
        slot: &Slot,
        reading: Reading,
        cells: Cells,
        row: usize,
        file: &FileContext,
    ) -> bool {
        self.with_column(slot, |guess, built| {
            if guess.reading() != reading {
                return true;
            }
            let changed = guess.make_room_for(cells, row, &file.conventions);
            if changed && std::mem::take(built) {
                self.stale.store(true, Relaxed);
            }
            changed
        })
    }

    /// Records why a column that looks typed is text.
    pub(crate) fn explain_text(&self, slot: &Slot, notice: Error) {
        self.state.lock().tables[slot.table].columns[slot.column].notice.get_or_insert(notice);
    }

    fn with_column<T>(&self, slot: &Slot, action: impl FnOnce(&mut crate::typing::Guess, &mut bool) -> T) -> T {
        let column = &mut self.state.lock().tables[slot.table].columns[slot.column];
        let (guess, _) = column.guess.as_mut().expect("a slot is made only for a prepared column");
        action(guess, &mut column.built)
    }

    /// Whether the XML element at `path` is a list. `repeats` says that it has just been seen to be one.
    pub(crate) fn is_list(&self, path: &str, repeats: bool, was_single: bool) -> Result<bool> {
        let State { lists, reshaped, .. } = &mut *self.state.lock();
        if !repeats && !lists.contains(path) {
            return Ok(false);
        }
        if !self.memory.lists.contains(path) && self.is_stored_as_single(path) {
            return Err(Error::data(format!(
                "the element `{path}` repeats, but it was loaded as a single value before"
            ))
            .remedy(format!("add `lists: [{path}]` to the entity's settings and run `headwater rebuild` for it")));
        }
        if lists.insert(path.to_owned()) && was_single {
            *reshaped = true;
            self.stale.store(true, Relaxed);
        }
        Ok(true)
    }

    fn is_stored_as_single(&self, path: &str) -> bool {
        self.memory.tables.iter().filter(|table| !(table.is_list && table.path == path)).any(|table| {
            let mut filled = table.columns.iter().filter(|column| column.data_type.is_some());
            filled.any(|column| names::is_within(&join(&table.path, &names::reference(&column.source_name)), path))
        })
    }

    pub(crate) fn row_element(&self) -> Option<String> {
        self.state.lock().row_element.clone()
    }

    pub(crate) fn remember_row_element(&self, element: &str) {
        self.state.lock().row_element = Some(element.to_owned());
    }

    /// Names, in reference form, that the entity's header is expected to hold.
    pub(crate) fn expected_names(&self) -> BTreeSet<String> {
        let settings = &self.rules.settings;
        let named = settings
            .keys
            .iter()
            .chain(&settings.select)
            .chain(settings.fields.keys())
            .map(|name| self.rules.source_path(name));
        let stored = self.memory.tables.iter().take(1).flat_map(|table| &table.columns);
        named.chain(stored.map(|column| names::reference(&column.source_name))).collect()
    }
}
