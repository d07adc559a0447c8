//! Replaying a batch. Delivered files are read as they were at first. An extract, or bronze where there is
//! no archive, has been substituted and masked already, so those steps are not taken again.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use arrow::{
    array::AsArray,
    datatypes::{DataType as Arrow, Field},
};
use headwater_formats::{ColumnMemory, Layout, Memory, Written};
use headwater_lake::{
    Home, Zone,
    manifest::{Batch, CdcMark, FileRecord, Spared, Steps},
};
use headwater_rows::{parquet::RowSet, preprocess::Recipe};
use headwater_spec::{
    Character, DataType, Error, FileType, Mask, OutputFormat, ReadOptions, Result, Substitution,
    names::{self, reference},
};

use super::{
    Delivered, Loader, Origin,
    bronze::{CDC, FILE_NAME, Provenance},
    recipe,
};

pub struct Replay {
    /// As it was first loaded.
    pub batch: Batch,
    /// How to read files that Headwater wrote, and their columns' types.
    written: Option<(ReadOptions, BTreeMap<String, DataType>)>,
    applied: Option<Applied>,
    /// Its rows in the old quarantine table, where they cannot be read from anywhere else.
    pub quarantined: Vec<PathBuf>,
}

/// The steps that the values have been through.
struct Applied(Steps);

impl Replay {
    pub fn is_archived(batch: &Batch) -> bool {
        batch.extract.is_some() || (!batch.files.is_empty() && batch.files.iter().all(|file| file.archived.is_some()))
    }

    /// The replay of `batch`, and the files to read for it.
    pub fn new(home: &Home, batch: &Batch, purge: bool) -> Result<(Self, Vec<Delivered>)> {
        let archived = |files: &[FileRecord]| {
            files.iter().map(|record| Delivered { record: record.clone(), origin: Origin::Archive }).collect()
        };
        let (written, steps, files) = match (&batch.extract, &batch.load) {
            (Some(extract), _) => (
                Some((read_options(extract.format, extract.delimiter), extract.types.clone())),
                extract.steps.clone(),
                archived(&extract.files),
            ),
            _ if Self::is_archived(batch) => (None, None, archived(&batch.files)),
            (None, Some(load)) if load.steps.memory.tables.len() <= 1 => {
                let files =
                    home.delivered_files(batch, Zone::Bronze).into_iter().map(bronze_file).collect::<Result<_>>()?;
                (Some((read_options(OutputFormat::Parquet, ','), BTreeMap::new())), Some(load.steps.clone()), files)
            }
            _ => {
                return Err(Error::system(format!(
                    "batch {} was not archived, and bronze cannot stand in for records with child tables",
                    batch.number
                ))
                .remedy("load the source again under a new entity name, with an archive"));
            }
        };
        let quarantined =
            if steps.is_some() && !purge { home.delivered_files(batch, Zone::Quarantine) } else { Vec::new() };
        Ok((Self { batch: batch.clone(), written, applied: steps.map(Applied), quarantined }, files))
    }

    /// Whether the batch had rejected rows that its files lack.
    pub fn holds_rejected_rows(&self) -> bool {
        self.applied.is_some()
            && self.batch.load.iter().flat_map(|load| load.counts.values()).any(|counts| counts.rejected > 0)
    }

    fn has_lost_rows(&self) -> bool {
        self.batch.all_files().any(|file| file.archived.as_ref().is_some_and(|copy| copy.erased.is_some()))
    }

    /// What the rejected rows kept from being deleted, if the files may lack those rows.
    pub(super) fn spared(&self) -> Option<&Spared> {
        self.batch.load.as_ref()?.spared.as_ref().filter(|_| self.applied.is_some() || self.has_lost_rows())
    }

    /// The layout and the steps for reading the files, given what the rebuild has settled so far.
    /// `None` if they are those of any other batch.
    pub(super) fn prepare(&self, loader: &Loader, memory: &Memory) -> Result<Option<(Layout, Recipe)>> {
        let Some((read, types)) = &self.written else {
            // The rows that were erased may have decided a type or a spelling, so those of the first load hold, unless
            // the settings have changed them since.
            let (entity, first) = (loader.entity, self.batch.load.as_ref().filter(|_| self.has_lost_rows()));
            let layout = first.and_then(|load| {
                Layout::new(&entity.settings, &entity.config.read, loader.project.timezone, &load.steps.memory).ok()
            });
            return layout.map(|layout| Ok((layout, recipe(entity, loader.project, loader.key.as_ref())?))).transpose();
        };
        let mut written =
            Written { origins: HashMap::new(), types: types.clone(), places: HashMap::new(), empty: Vec::new() };
        let (mut entity, mut memory) = (loader.entity.clone(), memory.clone());
        let mut already_masked = Vec::new();
        if let Some(applied) = &self.applied {
            already_masked = applied.leave_out_steps(&mut entity.settings)?;
            let columns = memory.tables.iter_mut().flat_map(|table| &mut table.columns);
            columns.filter(|column| applied.is_processed(column)).for_each(|column| column.data_type = None);
            written.origins.extend(applied.columns().map(|column| (column.name.clone(), Some(column.origin.clone()))));
            written.places.extend(applied.columns().map(|column| column.origin.clone()).zip(0..));
            let is_empty = |column: &&ColumnMemory| column.data_type.is_none() && !types.contains_key(&column.name);
            written.empty.extend(applied.columns().filter(is_empty).map(|column| column.origin.clone()));
            // A derived column goes with its substitution.
            let gone =
                applied.0.substitutions.iter().filter(|each| !loader.entity.settings.substitutions.contains(each));
            written.origins.extend(gone.filter_map(|each| Some((names::clean(each.alias.as_ref()?), None))));
            written.origins.extend(Provenance::all_fields()?.into_iter().map(|field| (field.name().clone(), None)));
        }
        let layout = Layout::new(&entity.settings, read, loader.project.timezone, &memory)?.reading_back(written);
        Ok(Some((layout, Recipe { already_masked, ..recipe(&entity, loader.project, loader.key.as_ref())? })))
    }

    /// What later deliveries need to know, given what reading the files has settled.
    pub(super) fn restore(&self, memory: Memory) -> Memory {
        match &self.applied {
            Some(applied) => applied.restore(memory),
            None => memory,
        }
    }
}

fn irreversible(column: &str, step: &str, setting: &str) -> Error {
    Error::definition(format!("`{column}` was {step} before it was stored, so its values cannot be had again")).remedy(
        format!(
            "keep its {setting} as before, or add --restart to give up the entity's history and load the source afresh"
        ),
    )
}

fn read_options(format: OutputFormat, delimiter: char) -> ReadOptions {
    let file_type = match format {
        OutputFormat::Csv => FileType::Csv,
        OutputFormat::Json => FileType::Json,
        OutputFormat::Parquet | OutputFormat::Binary => FileType::Parquet,
    };
    let delimiter = Some(Character(delimiter.try_into().ok()));
    ReadOptions {
        file_type: Some(file_type),
        delimiter,
        header: Some(true),
        skip_rows: Some(0),
        ..ReadOptions::default()
    }
}

/// One of bronze's files, under the name and the mark that all its rows have.
fn bronze_file(path: PathBuf) -> Result<Delivered> {
    let fields = [FILE_NAME, CDC].map(|name| Arc::new(Field::new(name, Arrow::Utf8, true)));
    let first = RowSet::open(std::slice::from_ref(&path))?.read(&fields, &[0])?;
    let [name, mark] = [0, 1].map(|column| first.column(column).as_string::<i32>().value(0));
    let (size, cdc) =
        (headwater_store::size(&path)?.unwrap_or(0), CdcMark::ALL.into_iter().find(|each| each.name() == mark));
    Ok(Delivered {
        record: FileRecord { path: name.to_owned(), size, cdc, ..FileRecord::default() },
        origin: Origin::Bronze(path),
    })
}

impl Applied {
    fn columns(&self) -> impl Iterator<Item = &ColumnMemory> {
        self.0.memory.tables.iter().flat_map(|table| &table.columns)
    }

    fn is_named(column: &ColumnMemory, name: &str) -> bool {
        [&column.name, &column.source_name].iter().any(|own| reference(own) == reference(name))
    }

    /// Whether the files hold something other than what was delivered in the column.
    fn is_processed(&self, column: &ColumnMemory) -> bool {
        column.mask.is_some()
            || self.0.substitutions.iter().any(|each| each.alias.is_none() && Self::is_named(column, &each.column))
    }

    /// Today's substitutions must be able to carry on from the values that the old ones left.
    fn check_substitutions(&self, current: &[Substitution]) -> Result<()> {
        let old = &self.0.substitutions;
        if let Some(gone) = old.iter().find(|each| each.alias.is_none() && !current.contains(each)) {
            return Err(irreversible(&gone.column, "substituted", "substitutions"));
        }
        for (position, added) in current.iter().enumerate().filter(|(_, each)| !old.contains(each)) {
            let ran_already = |later: &Substitution| {
                later.alias.is_none() && old.contains(later) && reference(&later.column) == reference(&added.column)
            };
            if current[position..].iter().any(ran_already) {
                return Err(irreversible(&added.column, "substituted", "substitutions"));
            }
            if self.columns().any(|column| column.mask.is_some() && Self::is_named(column, &added.column)) {
                return Err(irreversible(&added.column, "masked", "substitutions"));
            }
        }
        Ok(())
    }

    /// Takes what has been done out of `settings`, and gives the paths of the fields that are masked already.
    fn leave_out_steps(&self, settings: &mut headwater_spec::Settings) -> Result<Vec<String>> {
        self.check_substitutions(&settings.substitutions)?;
        settings.substitutions.retain(|each| !self.0.substitutions.contains(each));
        settings.split_on = None;
        for (name, field) in &mut settings.fields {
            let is_processed = self.columns().any(|column| Self::is_named(column, name) && self.is_processed(column));
            field.data_type = field.data_type.filter(|&pinned| pinned != DataType::Json && !is_processed);
        }
        let mut already_masked = Vec::new();
        for (path, old) in &self.0.masks {
            match settings.fields.iter().find(|(name, _)| reference(name) == *path).and_then(|(_, field)| field.mask) {
                Some(new) if new == *old => already_masked.push(path.clone()),
                Some(Mask::Redact | Mask::Nullify) => {}
                _ => return Err(irreversible(path, "masked", "mask")),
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
        Ok(already_masked)
    }

    /// The types as delivered, and none of the derived columns.
    fn restore(&self, mut memory: Memory) -> Memory {
        let is_derived = |column: &ColumnMemory| {
            self.0.substitutions.iter().flat_map(|each| &each.alias).any(|alias| Self::is_named(column, alias))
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
        Memory { lists: self.0.memory.lists.clone(), row_element: self.0.memory.row_element.clone(), ..memory }
    }
}
