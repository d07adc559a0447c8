//! From typed rows to what the tables hold: substitute, check, mask, link children, hash.

mod mask;
mod reject;
mod shape;
mod substitute;

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray, UInt32Array},
    compute::take,
};
use chrono_tz::Tz;
use headwater_formats::{ColumnInfo, Fault, Piece, TableInfo, TablePiece};
use headwater_spec::{
    Context, Error, Normalization, OnBadRow, Result, Settings, SilverType,
    names::{self, SEPARATOR, reference},
};
use parking_lot::Mutex;

pub use self::{
    mask::apply as mask,
    reject::{Record, Rejected, truncate},
    shape::TableShape,
    substitute::{Step, Transform},
};
use crate::hash;

const ROW_ID: &str = "__row_id";
const INDEX: &str = "__index";

/// What is the same for every batch of an entity.
pub struct Recipe {
    pub settings: Settings,
    pub zone: Tz,
    pub steps: Vec<Step>,
    pub mask_key: Option<[u8; 32]>,
    /// The paths of fields whose values are already masked.
    pub already_masked: Vec<String>,
    /// Rows may be read again although the table only grows, so it is diffed by content.
    pub drops_repeats: bool,
}

/// One pass over one batch.
pub struct Preprocessor<'a> {
    recipe: &'a Recipe,
    /// Keeps the row ids of an append-only table apart between batches.
    salt: u64,
    /// How often each record without a key has been met.
    occurrences: Mutex<foldhash::HashMap<u128, u32>>,
}

/// A piece, ready to be stored.
pub struct Prepared {
    pub tables: Vec<PreparedTable>,
    pub lines: Vec<u64>,
    pub rejected: Vec<Rejected>,
    /// The keys of the rejected rows that have one.
    pub rejected_keys: Vec<u128>,
}

pub struct PreparedTable {
    pub table: Arc<TableInfo>,
    /// It lacks the columns that have no type yet.
    pub batch: RecordBatch,
    pub fingerprints: Fingerprints,
}

/// What the diff needs to know of each row. All but `parent_rows` are empty for an append-only table.
#[derive(Default)]
pub struct Fingerprints {
    pub keys: Vec<u128>,
    pub hashes: Vec<u64>,
    /// A hash of everything in the row and under it. Empty where `hashes` already is that.
    pub identities: Vec<u64>,
    pub parent_rows: Vec<u32>,
}

impl Fingerprints {
    /// Adds rows whose parents start at `first_parent`.
    pub fn extend(&mut self, more: &Self, first_parent: usize) {
        self.keys.extend(&more.keys);
        self.hashes.extend(&more.hashes);
        self.identities.extend(&more.identities);
        self.parent_rows.extend(more.parent_rows.iter().map(|row| row + first_parent as u32));
    }
}

/// A table's columns once it has those of its ancestors.
#[derive(Default)]
struct Linked {
    columns: Vec<(Arc<ColumnInfo>, Option<ArrayRef>)>,
    /// Positions in `columns`: the key, and what children take over.
    key: Vec<Option<usize>>,
    inherited: usize,
    parent_key_length: usize,
}

fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}{SEPARATOR}{name}") }
}

/// The column that a name in reference form stands for: by its name in the table, or else as delivered.
fn find(table: &TablePiece, name: &str) -> Option<usize> {
    let by = |matches: &dyn Fn(&ColumnInfo) -> bool| table.columns.iter().position(|(info, _)| matches(info));
    by(&|info| info.reference == name).or_else(|| by(&|info| info.path == name))
}

fn added_column(name: String) -> Arc<ColumnInfo> {
    Arc::new(ColumnInfo { name, tracked: true, ..ColumnInfo::default() })
}

fn named(
    columns: &[(Arc<ColumnInfo>, Option<ArrayRef>)],
    keep: fn(&ColumnInfo) -> bool,
) -> impl Iterator<Item = (&str, &ArrayRef)> {
    columns
        .iter()
        .filter(move |(info, _)| keep(info))
        .filter_map(|(info, array)| Some((info.name.as_str(), array.as_ref()?)))
}

impl Recipe {
    /// The names of a table's own keys and of its `valid_from`, as written.
    fn keys_of(&self, table: &TableInfo) -> (&[String], Option<&String>) {
        let settings = &self.settings;
        match settings.children.iter().find(|(path, _)| reference(path) == table.path) {
            _ if table.parent.is_none() => (&settings.keys, settings.valid_from.as_ref()),
            Some((_, child)) => (&child.keys, child.valid_from.as_ref()),
            None => (&[], None),
        }
    }

    fn own_keys(&self, table: &TablePiece) -> Vec<Option<usize>> {
        self.keys_of(&table.table).0.iter().map(|key| find(table, &join(&table.table.path, &reference(key)))).collect()
    }

    /// Whether every row is simply added to silver.
    pub fn only_appends(&self) -> bool {
        self.settings.silver_type() == SilverType::Append && !self.drops_repeats
    }

    /// The part of a table's key that the diff goes by.
    fn diff_key<'k>(&self, key: &'k [Option<usize>]) -> &'k [Option<usize>] {
        if self.drops_repeats { &[] } else { key }
    }

    fn has_children(&self) -> bool {
        self.settings.normalization != Normalization::Single
    }
}

impl<'a> Preprocessor<'a> {
    pub fn new(recipe: &'a Recipe, batch: u64) -> Self {
        let salt = if recipe.only_appends() { batch } else { 0 };
        Self { recipe, salt, occurrences: Mutex::default() }
    }

    /// Under `on_bad_row: fail`, the first bad row is the error.
    pub fn prepare(&self, mut piece: Piece) -> Result<Prepared> {
        let settings = &self.recipe.settings;
        self.clean(&mut piece)?;
        let (rejected, bad_rows) = reject::collect(&mut piece)?;
        if let Some(first) = rejected.first().filter(|_| settings.on_bad_row == OnBadRow::Fail) {
            let remedy = first.error.remedy.as_ref().map_or(String::new(), |remedy| format!("{remedy}. "));
            return Err(first.error.clone().remedy(format!("{remedy}`on_bad_row: quarantine` sets such rows aside")));
        }
        let mut rejected_keys = Vec::new();
        if !bad_rows.is_empty() {
            let root = &piece.tables[0];
            let keys = hash::keys(&key_arrays(&root.columns, &self.recipe.own_keys(root)), root.rows);
            rejected_keys.extend(bad_rows.iter().map(|&row| keys[row]));
            reject::remove(&mut piece, &bad_rows)?;
        }

        let is_diffed = !self.recipe.only_appends();
        let has_untracked = settings.fields.values().any(|field| field.track_changes == Some(false));
        let needs_contents =
            if self.recipe.has_children() { is_diffed || settings.keys.is_empty() } else { is_diffed && has_untracked };
        let contents = if needs_contents { contents(&piece) } else { vec![Vec::new(); piece.tables.len()] };
        let linked = self.link(&piece, &contents[0])?;
        let mut tables = Vec::new();
        for ((part, linked), contents) in piece.tables.into_iter().zip(linked).zip(contents) {
            let identities = contents.into_iter().filter(|_| is_diffed).map(|hash| hash as u64).collect();
            let mut fingerprints =
                Fingerprints { identities, parent_rows: part.parent_rows, ..Fingerprints::default() };
            if is_diffed {
                let tracked = || named(&linked.columns, |info| info.tracked);
                (fingerprints.keys, fingerprints.hashes) = shape::fingerprint(
                    &key_arrays(&linked.columns, self.recipe.diff_key(&linked.key)),
                    tracked,
                    part.rows,
                );
            }
            let batch =
                crate::batch(part.rows, named(&linked.columns, |_| true).map(|(name, array)| (name, array.clone())))?;
            tables.push(PreparedTable { table: part.table, batch, fingerprints });
        }
        Ok(Prepared { tables, lines: piece.lines, rejected, rejected_keys })
    }

    /// Substitutes, looks for bad rows, and masks.
    fn clean(&self, piece: &mut Piece) -> Result<()> {
        let recipe = self.recipe;
        for (table, step) in
            (0..piece.tables.len()).flat_map(|table| recipe.steps.iter().map(move |step| (table, step)))
        {
            let failures = step.apply(&mut piece.tables[table], &recipe.settings, recipe.zone)?;
            piece.faults.extend(failures.into_iter().map(|(row, error)| Fault { table, row, value: None, error }));
        }
        reject::check_required(piece);
        (0..piece.tables.len()).for_each(|table| self.check_keys(piece, table));
        for (info, array) in piece.tables.iter_mut().flat_map(|table| &mut table.columns) {
            if let (Some(mask), Some(values)) =
                (info.mask.filter(|_| !recipe.already_masked.contains(&info.path)), array)
            {
                *values = mask::apply(mask, values, recipe.mask_key.as_ref())?;
            }
        }
        Ok(())
    }

    /// Adds a fault for each row whose key is wholly null.
    fn check_keys(&self, piece: &mut Piece, table: usize) {
        let part = &piece.tables[table];
        let positions = self.recipe.own_keys(part);
        let arrays: Vec<&ArrayRef> = key_arrays(&part.columns, &positions).into_iter().flatten().collect();
        if positions.is_empty() || arrays.iter().any(|array| array.null_count() == 0) {
            return;
        }
        let keys = self.recipe.keys_of(&part.table).0;
        let error = match positions.iter().all(Option::is_none) {
            true => shape::no_such_column("keys", &keys[0], part, self.recipe),
            false => Error::data("the key is empty").in_column(keys.join(", ")).remedy("fill it in, or remove the row"),
        };
        let rows = (0..part.rows).filter(|&row| arrays.iter().all(|array| array.is_null(row)));
        piece.faults.extend(rows.map(|row| Fault { table, row, value: None, error: error.clone() }));
    }

    /// Gives each child table its ancestors' keys and positions, and works out every table's key.
    fn link(&self, piece: &Piece, root_contents: &[u128]) -> Result<Vec<Linked>> {
        let mut tables: Vec<Linked> = Vec::new();
        for (table, part) in piece.tables.iter().enumerate() {
            let mut linked = Linked::default();
            let own_keys = self.recipe.own_keys(part);
            if let Some(parent) = piece.parent_of(table) {
                linked = inherit(
                    &tables[parent],
                    &piece.tables[parent].table,
                    &UInt32Array::from(part.parent_rows.clone()),
                )?;
            }
            let position: Option<(&str, ArrayRef)> = match part.table.parent {
                None if own_keys.is_empty() && self.recipe.has_children() => {
                    Some((ROW_ID, self.row_ids(root_contents)))
                }
                Some(_) if part.table.is_list => Some((INDEX, Arc::new(Int64Array::from(part.indexes.clone())))),
                _ => None,
            };
            if let Some((name, array)) = position {
                linked.key.extend(own_keys.is_empty().then_some(Some(linked.columns.len())));
                linked.columns.push((added_column(name.to_owned()), Some(array)));
            }
            linked.inherited = linked.columns.len();
            linked.key.extend(own_keys.iter().map(|key| key.map(|position| position + linked.inherited)));
            linked.columns.extend(part.columns.iter().cloned());
            tables.push(linked);
        }
        Ok(tables)
    }

    /// An id from each record's content, so that it stays the same while the record does.
    fn row_ids(&self, contents: &[u128]) -> ArrayRef {
        let mut occurrences = self.occurrences.lock();
        let ids = contents.iter().map(|&content| {
            // Identical records are interchangeable, so the order in which threads count them does not matter.
            let count = *occurrences.entry(content).and_modify(|count| *count += 1).or_default();
            format!("{:032x}", hash::combine(content, u128::from(self.salt) << 64 | u128::from(count)))
        });
        Arc::new(StringArray::from_iter_values(ids))
    }
}

fn key_arrays<'a>(
    columns: &'a [(Arc<ColumnInfo>, Option<ArrayRef>)],
    key: &[Option<usize>],
) -> Vec<Option<&'a ArrayRef>> {
    key.iter().map(|position| columns[(*position)?].1.as_ref()).collect()
}

/// The parent's key and positions, repeated for each of its children.
fn inherit(parent: &Linked, parent_info: &TableInfo, parent_rows: &UInt32Array) -> Result<Linked> {
    let mut positions: Vec<usize> = (0..parent.inherited).chain(parent.key.iter().flatten().copied()).collect();
    positions.sort_unstable();
    positions.dedup();
    let key = parent.key.iter().map(|part| positions.binary_search(&(*part)?).ok()).collect();
    let mut linked = Linked { key, parent_key_length: parent.key.len(), ..Linked::default() };
    for position in positions {
        let (info, array) = &parent.columns[position];
        // A child table's own key and position get its name, to set them apart from those of deeper levels.
        let name = match info.name.as_str() {
            INDEX => format!("{}{INDEX}", parent_info.suffix),
            name if position >= parent.inherited => join(&parent_info.suffix, name),
            name => name.to_owned(),
        };
        let array =
            array.as_ref().map(|array| take(array, parent_rows, None)).transpose().context("link a child table")?;
        linked
            .columns
            .push((Arc::new(ColumnInfo { name, tracked: true, path: String::new(), ..(**info).clone() }), array));
    }
    Ok(linked)
}

/// For each table, a hash of each row with everything under it.
fn contents(piece: &Piece) -> Vec<Vec<u128>> {
    let mut all: Vec<Vec<u128>> =
        piece.tables.iter().map(|part| hash::contents(named(&part.columns, |_| true), part.rows)).collect();
    for (table, part) in piece.tables.iter().enumerate().rev() {
        let Some(parent) = piece.parent_of(table) else { continue };
        let seed = xxhash_rust::xxh3::xxh3_128(names::fold(&part.table.path).as_bytes());
        for row in 0..part.rows {
            let child = hash::combine(all[table][row], seed.wrapping_add(part.indexes[row] as u128));
            let sum = &mut all[parent][part.parent_rows[row] as usize];
            *sum = sum.wrapping_add(child);
        }
    }
    all
}
