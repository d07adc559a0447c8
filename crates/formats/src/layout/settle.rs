//! What a finished pass concludes: the final columns and types, or that another pass is needed.

use std::{collections::BTreeSet, sync::Arc};

use arrow::array::new_empty_array;
use headwater_spec::{
    DataType, Error, Result, SchemaChange, SilverType,
    names::{self, SEPARATOR, is_within},
};

use super::{
    Layout, Memory, State, UNNAMED,
    memory::{ColumnMemory, TableMemory},
    table::{Column, Table},
};
use crate::{
    ColumnInfo, Piece, TablePiece,
    typing::{Evidence, Guess, Spelling, Trust, arrow_type},
};

/// The outcome of reading a batch.
pub struct Settled {
    /// A piece with no rows, and every table and column in its final order and type.
    pub shape: Piece,
    /// The stored columns that the batch did not deliver, by their table's id and their path.
    pub missing: Vec<(usize, String)>,
    /// New columns and widened types, in words.
    pub changes: Vec<String>,
    pub notices: Vec<Error>,
    pub memory: Memory,
}

impl Layout {
    /// Ends a pass. `None` means that the batch must be read again, after [`Layout::restart`].
    pub fn settle(&self, rows: usize) -> Result<Option<Settled>> {
        let mut again = self.is_stale();
        let mut state = self.state.lock();
        for table in &mut state.tables {
            if let Some(rebound) = table.rebound(&self.rules)? {
                *table = rebound;
                again = true;
            }
        }
        if again {
            return Ok(None);
        }
        for column in state.tables.iter_mut().flat_map(|table| &mut table.columns).filter(|column| !column.is_unread) {
            again |= resolve_doubt(column)?;
        }
        if again { Ok(None) } else { self.conclude(&state, rows).map(Some) }
    }

    /// The columns of the first table with their types, as far as the rows so far tell.
    pub fn columns_so_far(&self) -> Vec<(Arc<ColumnInfo>, Option<DataType>)> {
        let state = self.state.lock();
        ordered_columns(&state.tables[0], &state)
            .iter()
            .map(|column| (column.info.clone(), data_type(column)))
            .collect()
    }

    /// Whether a column's values so far could mean something else, which more rows might show.
    pub fn has_doubts(&self) -> bool {
        let is_unsure = |(guess, conventions): &(Guess, Arc<_>)| guess.doubt(conventions).is_some() || is_blank(guess);
        self.state.lock().columns().any(|column| !column.is_unread && column.guess.as_ref().is_some_and(is_unsure))
    }

    fn conclude(&self, state: &State, rows: usize) -> Result<Settled> {
        let columns = || state.columns();
        let delivered = columns().filter(|column| column.first_seen.is_some());
        let paths: BTreeSet<&str> = delivered
            .map(|column| column.info.path.as_str())
            .chain(state.branches.iter().map(String::as_str))
            .collect();
        let nulls: BTreeSet<&str> = columns()
            .filter(|column| column.first_seen.is_some() && data_type(column).is_none())
            .map(|column| column.info.path.as_str())
            .collect();
        let memory = Memory { tables: Vec::new(), lists: state.lists.clone(), row_element: state.row_element.clone() };
        let mut settled = Settled {
            shape: Piece::default(),
            missing: Vec::new(),
            changes: Vec::new(),
            notices: state.notices.clone(),
            memory,
        };
        let mut added = Vec::new();
        let mut missing = Vec::new();
        // A message is a whole row, whichever others share its batch.
        let is_queue = self.read.has_parse_errors;
        for table in &state.tables {
            let kept = ordered_columns(table, state);
            for column in &kept {
                let name = super::join(&table.info.suffix, &column.info.name);
                // `address: null` delivers `address__city` too.
                let under_null = || {
                    column.info.path.match_indices(SEPARATOR).any(|(end, _)| nulls.contains(&column.info.path[..end]))
                };
                match (&column.stored, data_type(column)) {
                    (None, _) => added.push((name, table.is_new)),
                    (Some(_), _) if !column.kept || (column.first_seen.is_none() && !under_null() && !is_queue) => {
                        settled.missing.push((table.info.id, column.info.path.clone()));
                        missing.extend((rows > 0 && (table.info.id == 0 || table.seen)).then_some(name));
                    }
                    (Some(ColumnMemory { data_type: Some(old), .. }), Some(new)) if *old != new => {
                        settled.changes.push(format!("column {name} widens from {old} to {new}"));
                    }
                    _ => {}
                }
            }
            settled
                .notices
                .extend(kept.iter().filter_map(|column| column.notice.clone().filter(|_| !column.is_unread)));
            settled.notices.extend(kept.iter().filter_map(|column| changed_decimal_mark(column)));
            check_masked_parts(&kept)?;
            settled.add(table, &kept);
        }

        let is_first = self.memory.tables.is_empty();
        let is_delivered = |path: &str| {
            paths.range(path..).take_while(|each| each.starts_with(path)).any(|each| is_within(each, path))
                || is_within_any(path, &nulls)
        };
        if rows > 0 && !added.is_empty() {
            self.check_masked_fields(is_delivered)?;
        }
        let added: Vec<String> = added.into_iter().filter(|_| !is_first).map(|(name, _)| name).collect();
        if self.rules.settings.schema_change == SchemaChange::Freeze {
            check_frozen(&added, &missing, &settled.changes)?;
        }
        settled.changes.extend(added.iter().map(|name| format!("column {name} is new")));
        if !missing.is_empty() {
            let keeps = self.rules.settings.silver_type() == SilverType::Upsert;
            let effect = if keeps { "keep their stored values" } else { "are null in its rows" };
            settled.notices.push(Error::data(format!(
                "these columns are missing from the batch and {effect}: {}",
                missing.join(", ")
            )));
        }
        if rows > 0 && (is_first || !added.is_empty()) {
            self.check_named_fields(is_delivered, &paths, &mut settled.notices)?;
        }
        Ok(settled)
    }

    fn check_masked_fields(&self, is_delivered: impl Fn(&str) -> bool) -> Result<()> {
        let missing = self.rules.masked_paths().find(|path| !is_delivered(path) && self.rules.keeps_part_of(path));
        missing.map_or(Ok(()), |path| Err(maybe_renamed(path)))
    }

    fn check_named_fields(
        &self,
        is_delivered: impl Fn(&str) -> bool,
        paths: &BTreeSet<&str>,
        notices: &mut Vec<Error>,
    ) -> Result<()> {
        for (setting, name) in self.rules.named_fields() {
            let path = self.rules.source_path(name);
            if is_delivered(&path) {
                continue;
            }
            let mut problem = Error::data(format!("`{name}` is in `{setting}`, but the batch has no such field"));
            if let Some(close) = names::closest(&path, paths.iter().copied()) {
                problem = problem.remedy(format!("did you mean `{close}`?"));
            }
            let required = setting == "fields" && self.rules.field(&path).is_some_and(|field| field.required);
            if (required || matches!(setting, "select" | "split_on")) && self.memory.tables.is_empty() {
                return Err(problem);
            }
            notices.push(problem);
        }
        Ok(())
    }
}

fn maybe_renamed(path: &str) -> Error {
    // The new names are not quoted: in a file that has lost its header, they are values.
    Error::data(format!("the masked field `{path}` is missing and there is a new column, so it may have been renamed"))
        .remedy("put the mask on the name that the file uses, or `exclude` the old name if the field is gone")
}

/// One file of a batch may rename a masked field that the others still deliver.
fn check_masked_parts(columns: &[&Column]) -> Result<()> {
    let is_masked = |column: &&&Column| column.info.mask.is_some() && !column.claimed_by.is_empty();
    let added = || columns.iter().filter(|column| column.stored.is_none() && column.info.mask.is_none());
    let is_replaced = |masked: &&&Column| added().any(|column| column.claimed_by.is_disjoint(&masked.claimed_by));
    columns.iter().filter(is_masked).find(is_replaced).map_or(Ok(()), |masked| Err(maybe_renamed(&masked.info.path)))
}

fn changed_decimal_mark(column: &Column) -> Option<Error> {
    let marks = (column.stored.as_ref()?.spelling?, column.guess.as_ref()?.0.proven_spelling()?);
    let mark = match marks {
        (Spelling::DecimalComma, Spelling::DecimalPoint) => "point",
        (Spelling::DecimalPoint, Spelling::DecimalComma) => "comma",
        _ => return None,
    };
    let notice = Error::data(format!("its decimal mark is now the {mark}, which later batches are taken to use too"));
    Some(notice.in_column(&column.info.name).remedy("set `decimal_separator` under `read` to hold files to one mark"))
}

fn is_within_any(path: &str, ancestors: &BTreeSet<&str>) -> bool {
    path.match_indices(SEPARATOR).any(|(end, _)| ancestors.contains(&path[..end]))
}

impl Settled {
    fn add(&mut self, table: &Table, columns: &[&Column]) {
        let info = &table.info;
        let empty = |column: &&Column| {
            (column.info.clone(), data_type(column).map(|known| new_empty_array(&arrow_type(known))))
        };
        self.shape
            .tables
            .push(TablePiece { columns: columns.iter().map(empty).collect(), ..TablePiece::new(info.clone()) });
        self.memory.tables.push(TableMemory {
            path: info.path.clone(),
            suffix: info.suffix.clone(),
            parent: info.parent.as_ref().map(|parent| parent.id),
            is_list: info.is_list,
            columns: columns.iter().map(|column| remember(column)).collect(),
        });
    }
}

pub(super) fn data_type(column: &Column) -> Option<DataType> {
    let guessed = column.guess.as_ref().filter(|_| column.kept).and_then(|(guess, _)| guess.reading().data_type);
    guessed.or(column.stored.as_ref().and_then(|stored| stored.data_type))
}

/// Only `""` has been seen, which is the empty text.
fn is_blank(guess: &Guess) -> bool {
    let reading = guess.reading();
    let typed = reading.data_type.is_some_and(|known| known != DataType::String);
    reading.trust == Trust::Inferred && typed && !guess.evidence.has(Evidence::VALUE)
}

/// Makes an unsure column text, and says whether it did. A column whose type is fixed has no such way out.
fn resolve_doubt(column: &mut Column) -> Result<bool> {
    let Some((guess, conventions)) = &mut column.guess else { return Ok(false) };
    let reading = guess.reading();
    if let Some(doubt) = guess.doubt(conventions) {
        let (why, remedy) = doubt.describe();
        if reading.trust != Trust::Inferred {
            return Err(Error::data(why).in_column(&column.info.name).remedy(remedy));
        }
        column.notice = Some(Error::data(format!("stays text: {why}")).in_column(&column.info.name).remedy(remedy));
    } else if !is_blank(guess) {
        return Ok(false);
    }
    *guess = Guess::text(conventions);
    Ok(true)
}

/// Stored columns in their order, then new ones in the order of the files.
fn ordered_columns<'a>(table: &'a Table, state: &State) -> Vec<&'a Column> {
    // A null where other records, or earlier batches, have an object or a list is not a column.
    let stored = state.columns().filter(|column| column.stored.is_some()).map(|column| column.info.path.as_str());
    let ancestors = stored.flat_map(|path| path.match_indices(SEPARATOR).map(|(end, _)| &path[..end]));
    let stored_branches: BTreeSet<&str> =
        ancestors.chain(state.tables.iter().map(|table| table.info.path.as_str())).collect();
    let is_branch = |path: &String| state.branches.contains(path) || stored_branches.contains(path.as_str());
    let is_placeholder = |column: &Column| {
        let unnamed = column.origin.last().is_some_and(|key| key.ends_with(UNNAMED));
        data_type(column).is_none() && (unnamed || is_branch(&column.info.path))
    };
    let is_kept = |column: &&Column| {
        column.stored.is_some() || (column.kept && column.first_seen.is_some() && !is_placeholder(column))
    };
    let mut columns: Vec<&Column> = table.columns.iter().filter(is_kept).collect();
    columns.sort_by_key(|column| column.first_seen.filter(|_| column.stored.is_none()));
    columns
}

fn remember(column: &Column) -> ColumnMemory {
    let guess = column.guess.as_ref().map(|(guess, _)| guess);
    let stored = column.stored.as_ref();
    ColumnMemory {
        origin: column.origin.clone(),
        source_name: column.source_name.clone(),
        name: column.info.name.clone(),
        data_type: data_type(column),
        spelling: guess.and_then(Guess::proven_spelling).or(stored.and_then(|stored| stored.spelling)),
        digits: guess.map_or(0, |guess| guess.evidence.digits).max(stored.map_or(0, |stored| stored.digits)),
        mask: stored.map_or(column.info.mask, |stored| stored.mask),
        alias: stored.map_or(column.info.field.alias.clone(), |stored| stored.alias.clone()),
    }
}

fn check_frozen(added: &[String], missing: &[String], widened: &[String]) -> Result<()> {
    let lists = [("new columns", added), ("missing columns", missing), ("wider types", widened)];
    let changes: Vec<String> = lists
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(what, names)| format!("{what}: {}", names.join(", ")))
        .collect();
    if changes.is_empty() {
        return Ok(());
    }
    Err(Error::data(format!("the schema is frozen, but the batch has {}", changes.join("; ")))
        .remedy("fix the file, `exclude` a new column, or set `schema_change: evolve`"))
}
