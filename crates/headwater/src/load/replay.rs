//! Replaying a batch from bronze, where there is no archive. Bronze's values have been substituted and
//! masked already, so those steps are not taken again.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::AsArray,
    datatypes::{DataType as Arrow, Field},
};
use headwater_formats::{ColumnMemory, Layout, Memory};
use headwater_lake::{
    Home,
    manifest::{Batch, FileRecord, Load},
};
use headwater_rows::{parquet::RowSet, preprocess::Recipe};
use headwater_spec::{
    DataType, Error, FileType, Mask, ReadOptions, Result,
    names::{self, reference},
};

use super::{
    Delivered, Loader, Origin,
    bronze::{FILE_NAME, Provenance},
    recipe,
};

pub struct FromBronze {
    /// The files as they were first delivered.
    pub files: Vec<FileRecord>,
    load: Load,
}

impl FromBronze {
    /// The replay of `batch`, with bronze's files in place of the delivered ones.
    pub fn new(home: &Home, batch: &Batch) -> Result<(Self, Vec<Delivered>)> {
        let Some(load) = batch.load.clone().filter(|load| load.memory.tables.len() <= 1) else {
            return Err(Error::system(format!(
                "batch {} was not archived, and bronze cannot stand in for records with child tables",
                batch.number
            ))
            .remedy("load the files again under a new entity name, with an archive"));
        };
        let stand_in = |path: std::path::PathBuf| {
            let name = RowSet::open(std::slice::from_ref(&path))?
                .read(&[Arc::new(Field::new(FILE_NAME, Arrow::Utf8, true))], &[0])?;
            let name = name.column(0).as_string::<i32>().value(0).to_owned();
            let size = path.metadata().map_or(0, |metadata| metadata.len());
            Ok(Delivered {
                record: FileRecord { path: name, size, resume_at: 0, ..batch.files[0].clone() },
                origin: Origin::Bronze(path),
            })
        };
        let files = home.delivered_files(batch).into_iter().map(stand_in).collect::<Result<_>>()?;
        Ok((Self { files: batch.files.clone(), load }, files))
    }

    fn columns(&self) -> impl Iterator<Item = &ColumnMemory> {
        self.load.memory.tables.iter().flat_map(|table| &table.columns)
    }

    fn is_named(column: &ColumnMemory, name: &str) -> bool {
        [&column.name, &column.source_name].iter().any(|own| reference(own) == reference(name))
    }

    /// Whether bronze holds something other than what was delivered in the column.
    fn is_processed(&self, column: &ColumnMemory) -> bool {
        column.mask.is_some()
            || self.load.substitutions.iter().any(|each| each.alias.is_none() && Self::is_named(column, &each.column))
    }

    /// The layout and the steps for reading bronze, given what the rebuild has settled so far.
    pub(super) fn prepare(&self, loader: &Loader, memory: &Memory) -> Result<(Layout, Recipe)> {
        let mut settings = loader.entity.settings.clone();
        settings.substitutions.retain(|each| !self.load.substitutions.contains(each));
        settings.split_on = None;
        for (name, field) in &mut settings.fields {
            let is_processed = self.columns().any(|column| Self::is_named(column, name) && self.is_processed(column));
            field.data_type = field.data_type.filter(|&pinned| pinned != DataType::Json && !is_processed);
        }
        let mut already_masked = Vec::new();
        for (path, old) in &self.load.masks {
            match settings.fields.iter().find(|(name, _)| reference(name) == *path).and_then(|(_, field)| field.mask) {
                Some(new) if new == *old => already_masked.push(path.clone()),
                Some(Mask::Redact | Mask::Nullify) => {}
                _ => {
                    return Err(Error::definition(format!(
                        "`{path}` was masked and not archived, so its values cannot be had again"
                    ))
                    .remedy("keep its mask as it was"));
                }
            }
        }
        let within = |column: &&ColumnMemory| {
            column.mask.is_some()
                && already_masked
                    .iter()
                    .any(|path| names::is_within(&reference(&column.source_name), path) || Self::is_named(column, path))
        };
        let nested: Vec<String> = self.columns().filter(within).map(|column| reference(&column.source_name)).collect();
        already_masked.extend(nested);

        let mut memory = memory.clone();
        for column in
            memory.tables.iter_mut().flat_map(|table| &mut table.columns).filter(|column| self.is_processed(column))
        {
            column.data_type = None;
        }
        let added = Provenance::bronze_fields()?.into_iter().map(|field| (field.name().clone(), None));
        let origins: HashMap<_, _> =
            self.columns().map(|column| (column.name.clone(), Some(column.origin.clone()))).chain(added).collect();
        let read = ReadOptions { file_type: Some(FileType::Parquet), ..ReadOptions::default() };
        let layout = Layout::new(&settings, &read, loader.project.timezone, &memory)?.with_origins(origins);
        Ok((layout, Recipe { already_masked, ..recipe(&settings, loader.project, loader.key.as_ref())? }))
    }

    /// What later deliveries need to know: the types as delivered, and none of the derived columns.
    pub(super) fn restore(&self, mut memory: Memory) -> Memory {
        let is_derived = |column: &ColumnMemory| {
            self.load.substitutions.iter().flat_map(|each| &each.alias).any(|alias| Self::is_named(column, alias))
        };
        for table in &mut memory.tables {
            table.columns.retain(|column| !is_derived(column));
            for column in &mut table.columns {
                if let Some(old) = self.columns().find(|old| old.origin == column.origin) {
                    column.spelling = column.spelling.or(old.spelling);
                    if self.is_processed(old) {
                        (column.data_type, column.digits) = (old.data_type, old.digits);
                    }
                }
            }
        }
        Memory { lists: self.load.memory.lists.clone(), row_element: self.load.memory.row_element.clone(), ..memory }
    }
}
