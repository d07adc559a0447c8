//! The final schema and keys of each table.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, RecordBatch},
    datatypes::{DataType, Field, FieldRef},
};
use headwater_formats::{ColumnInfo, Piece, TablePiece};
use headwater_spec::{
    Error, Result,
    names::{self, reference},
};

use super::{Preprocessor, Recipe, find, join};
use crate::hash;

/// A table as a batch leaves it.
#[derive(Clone, Debug)]
pub struct TableShape {
    /// What follows `<entity>__` in its name; empty for the entity's own table.
    pub suffix: String,
    pub parent: Option<usize>,
    /// The data columns. Those with no value so far are strings.
    pub fields: Vec<FieldRef>,
    /// Empty if a row's content is its key.
    pub key: Vec<FieldRef>,
    /// How many of the key's first columns are the parent's key.
    pub parent_key_length: usize,
    /// The columns in which a change is an update.
    pub tracked: Vec<FieldRef>,
    /// The columns that the batch did not deliver.
    pub missing: HashSet<String>,
    pub valid_from: Option<FieldRef>,
}

/// Key hashes and row hashes. Without a key, the content is the key and all row hashes are alike.
pub(super) fn fingerprint<'a, I: Iterator<Item = (&'a str, &'a ArrayRef)>>(
    key: &[Option<&ArrayRef>],
    tracked: impl Fn() -> I,
    rows: usize,
) -> (Vec<u128>, Vec<u64>) {
    match key {
        [] => (hash::contents(tracked(), rows), vec![hash::CLOSED + 1; rows]),
        _ => (hash::keys(key, rows), hash::rows(tracked(), rows)),
    }
}

impl TableShape {
    /// A table of its own, in which a change to any column is an update. `key` are positions in `fields`.
    pub fn keyed(fields: Vec<FieldRef>, key: &[usize]) -> Self {
        Self {
            suffix: String::new(),
            parent: None,
            key: key.iter().map(|&position| fields[position].clone()).collect(),
            parent_key_length: 0,
            tracked: fields.clone(),
            missing: HashSet::new(),
            valid_from: None,
            fields,
        }
    }

    /// The key hashes and row hashes of stored rows: the same that they had when they were delivered.
    pub fn fingerprint(&self, batch: &RecordBatch) -> (Vec<u128>, Vec<u64>) {
        let columns: HashMap<&str, &ArrayRef> =
            batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(batch.columns()).collect();
        let key: Vec<_> = self.key.iter().map(|field| columns.get(field.name().as_str()).copied()).collect();
        let tracked = || {
            self.tracked.iter().filter_map(|field| Some((field.name().as_str(), *columns.get(field.name().as_str())?)))
        };
        fingerprint(&key, tracked, batch.num_rows())
    }
}

pub(super) fn no_such_column(setting: &str, name: &str, table: &TablePiece, recipe: &Recipe) -> Error {
    let error = Error::data(format!("`{name}` is in `{setting}`, but is not among the columns delivered"));
    // In a file that has lost its header, the names are values.
    if recipe.settings.has_private_fields() {
        return error.remedy("check its spelling and the file's header");
    }
    let names = table.columns.iter().map(|(info, _)| info.name.as_str());
    if names.clone().any(|stored| reference(stored) == reference(name)) {
        return error.remedy("earlier batches had it; have this one delivered again with it");
    }
    error.remedy(names::suggest(name, names))
}

impl Preprocessor<'_> {
    /// Runs the same steps on a piece with no rows, to see what they make of its columns.
    /// `missing` are the tables and paths of the columns that were not delivered, and `rows` each table's count.
    pub fn shapes(
        &self,
        mut piece: Piece,
        missing: &[(usize, String)],
        rows: impl Fn(usize) -> usize,
    ) -> Result<Vec<TableShape>> {
        self.clean(&mut piece)?;
        let linked = self.link(&piece, &[])?;
        let mut shapes = Vec::new();
        for (table, (part, linked)) in piece.tables.iter().zip(linked).enumerate() {
            let fields: Vec<FieldRef> =
                linked.columns.iter().map(|(info, array)| field(info, array.as_ref())).collect();
            let (keys, valid_from) = self.recipe.keys_of(&part.table);
            let is_missing =
                |info: &ColumnInfo| missing.iter().any(|(id, path)| *id == part.table.id && *path == info.path);
            let locate = |setting, name: &String| {
                let position = find(part, &join(&part.table.path, &reference(name)));
                match position.filter(|&position| !is_missing(&part.columns[position].0)) {
                    None if rows(table) > 0 => Err(no_such_column(setting, name, part, self.recipe)),
                    _ => Ok(position.map(|position| position + linked.inherited)),
                }
            };
            keys.iter().try_for_each(|key| locate("keys", key).map(drop))?;
            let valid_from = valid_from.map(|name| locate("valid_from", name)).transpose()?.flatten();
            if let Some((info, Some(array))) = valid_from.map(|position| &linked.columns[position])
                && *array.data_type() == DataType::Utf8
                && info.field.data_type.is_none()
            {
                return Err(Error::data("`valid_from` is text, which may not sort as time does").in_column(&info.name).remedy(
                    "set `date_format` or `timestamp_format` under `read`, or set the field's `type` to string if text order is right",
                ));
            }
            let infos = || linked.columns.iter().map(|(info, _)| info).zip(&fields);
            let mut ordered: Vec<_> = infos().enumerate().collect();
            ordered.sort_by_key(|(position, (info, _))| {
                (
                    *position >= linked.inherited,
                    info.field.order.filter(|_| *position >= linked.inherited).map_or(i64::MAX, i64::from),
                )
            });
            let mut seen = HashSet::new();
            if let Some(twice) = fields.iter().find(|field| !seen.insert(names::fold(field.name()))) {
                return Err(Error::data(format!("two columns would be named `{}`", twice.name()))
                    .remedy("give one of them an `alias`"));
            }
            shapes.push(TableShape {
                suffix: part.table.suffix.clone(),
                parent: piece.parent_of(table),
                key: self
                    .recipe
                    .diff_key(&linked.key)
                    .iter()
                    .flatten()
                    .map(|&position| fields[position].clone())
                    .collect(),
                parent_key_length: linked.parent_key_length,
                tracked: infos().filter(|(info, _)| info.tracked).map(|(_, field)| field.clone()).collect(),
                missing: infos().filter(|(info, _)| is_missing(info)).map(|(info, _)| info.name.clone()).collect(),
                valid_from: valid_from.map(|position| fields[position].clone()),
                fields: ordered.into_iter().map(|(_, (_, field))| field.clone()).collect(),
            });
        }
        Ok(shapes)
    }
}

/// The column, with what the settings say about it as metadata for other tools.
fn field(info: &ColumnInfo, array: Option<&ArrayRef>) -> FieldRef {
    let notes = [
        ("comment", info.field.description.clone()),
        (
            "headwater.delivered_as",
            Some(info.delivered_as.clone()).filter(|name| !name.is_empty() && *name != info.name),
        ),
        ("headwater.domain", info.field.domain.clone()),
        ("headwater.mask", info.mask.map(|mask| format!("{mask:?}").to_lowercase())),
        ("headwater.sensitive", info.private.then(|| "yes".to_owned())),
        ("headwater.profile", (info.field.profile == Some(false)).then(|| "no".to_owned())),
    ];
    let metadata = notes.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    Arc::new(
        Field::new(&info.name, array.map_or(DataType::Utf8, |array| array.data_type().clone()), true)
            .with_metadata(metadata),
    )
}
