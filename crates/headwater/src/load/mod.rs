//! Loads one batch: the main job.

mod bronze;
mod changed;
mod database;
mod delta;
mod encoded;
mod erase;
mod extract;
mod files;
mod pass;
mod quality;
mod replay;
mod request;
mod state;
mod tables;

use chrono::{DateTime, Utc};
use headwater_engine::{Expression, Memory};
use headwater_formats::{Layout, Settled};
use headwater_lake::{
    Attempt, Home, Key, Lake, Ledger, Table,
    archive::Shelf,
    manifest::{Batch, FileRecord, Load, Rejection, Steps},
};
use headwater_rows::preprocess::{Preprocessor, Recipe, Step, Transform};
use headwater_spec::{
    Archive, Batching, Entity, Error, Family, Normalization, Project, Result, Settings, SilverType, SubstitutionKind,
    names::reference,
};

use self::{
    bronze::{Checksums, Provenance},
    encoded::EncodedBatch,
    pass::{Pass, Receipt},
    quality::Candidate,
    tables::Tables,
};
pub use self::{
    erase::{Eraser, Erasure},
    extract::extract_name,
    files::{Delivered, Origin},
    replay::Replay,
    request::Request,
};
use crate::{EntityReport, Observer};

/// Each pass rules out at least one reading of one column, and reading on rules out most at once.
const MAX_PASSES: usize = 100;

pub struct Loader<'a> {
    pub project: &'a Project,
    pub entity: &'a Entity,
    /// The lake with the archive and the key. A rebuild has its `home` elsewhere.
    pub lake: &'a Lake,
    pub home: Home,
    pub key: Option<Key>,
    observer: &'a dyn Observer,
    recipe: Recipe,
    writes_archive: bool,
    /// For checks.
    memory: Memory,
}

impl<'a> Loader<'a> {
    pub fn new(
        project: &'a Project,
        entity: &'a Entity,
        lake: &'a Lake,
        home: Home,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let key = encrypts(&entity.settings).then(|| Key::load(&project.variables, lake)).transpose()?;
        let recipe = recipe(entity, project, key.as_ref())?;
        Ok(Self { project, entity, lake, home, key, observer, recipe, writes_archive: true, memory: Memory::default() })
    }

    pub fn within(self, memory: Memory) -> Self {
        Self { memory, ..self }
    }

    pub fn without_archive(self) -> Self {
        Self { writes_archive: false, ..self }
    }

    pub fn encrypts(&self) -> bool {
        encrypts(&self.entity.settings)
    }

    fn keeps_archive(&self) -> bool {
        matches!(self.entity.settings.archive, Archive::Kept { .. })
    }

    /// Whether the archive is to get the rows as bronze has them. Records with child tables are archived as they came.
    fn exports_processed_rows(&self) -> bool {
        self.entity.makes_extracts() && self.entity.settings.normalization == Normalization::Single
    }

    fn provenance<'r>(&self, request: &'r Request, file: usize, ledger: &Ledger) -> Provenance<'r> {
        let (entity, settings) = (&request.entity, &request.entity.settings);
        let diff_covers_all = !settings.keys.is_empty()
            && settings.silver_type() != SilverType::Append
            && settings.fields.values().all(|field| field.track_changes != Some(false));
        Provenance {
            file: request.name_of(file),
            batch: ledger.batches + 1,
            loaded_at: request.loaded_at,
            scheduled_at: (entity.makes_extracts() || entity.kind.family() == Family::Queue).then_some(request.slot),
            service: entity.config.service.as_deref().filter(|service| !service.is_empty()),
            cdc: request.files.get(file).and_then(|file| file.record.cdc),
            checksums: match (entity.kind.is_database(), diff_covers_all) {
                (false, _) => Checksums::None,
                (true, false) => Checksums::Computed,
                (true, true) => Checksums::FromDiff,
            },
        }
    }

    pub fn takes_files_one_by_one(&self) -> bool {
        !self.entity.settings.silver_type().is_whole() || self.entity.config.batch == Some(Batching::PerFile)
    }

    /// Refuses settings under which the stored rows would mean something else.
    pub fn check_settings(&self, ledger: &Ledger) -> Result<()> {
        let settings = &self.entity.settings;
        Layout::new(settings, &self.entity.config.read, self.project.timezone, &ledger.memory)?;
        let Some((old_type, old_keys)) = &ledger.identity else { return Ok(()) };
        let new_type = settings.silver_type();
        let keys_changed =
            !old_keys.iter().map(|key| reference(key)).eq(settings.keys.iter().map(|key| reference(key)));
        // A snapshot of a single table leaves no old row behind, whatever it was keyed by.
        let replaces_all = matches!(new_type, SilverType::Snapshot | SilverType::Replace)
            && settings.normalization == Normalization::Single;
        let change = match (*old_type, new_type) {
            (old, new) if old != new && (old == SilverType::Scd2 || new == SilverType::Scd2) => {
                format!("`silver_type` has changed from {old} to {new}")
            }
            (SilverType::Append, SilverType::Upsert) => "`silver_type` has changed from append to upsert".to_owned(),
            _ if keys_changed && !replaces_all => "`keys` have changed".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::definition(format!("{change} since the entity was loaded"))
            .remedy(format!("run `headwater rebuild {}`", self.entity.name)))
    }

    fn shelf<'s>(&'s self, attempt: &'s Attempt, slot: DateTime<Utc>, encrypts: bool) -> Option<Shelf<'s>> {
        let Archive::Kept { compression, .. } = self.entity.settings.archive else { return None };
        let (slot, key) = (slot.with_timezone(&self.project.timezone), self.key.as_ref().filter(|_| encrypts));
        self.writes_archive
            .then(|| Shelf::new(attempt, &self.entity.source, slot, compression.unwrap_or_default(), key))
    }

    fn begin(&self, ledger: &Ledger) -> Result<Attempt<'_>> {
        self.key.iter().try_for_each(|key| key.register(&self.home.lake))?;
        self.home.begin(ledger.batches + 1)
    }

    /// Loads and commits a batch, or changes nothing.
    pub fn load(&self, request: &Request, ledger: &mut Ledger, report: &mut EntityReport) -> Result<()> {
        if request.archive_only {
            let attempt = self.begin(ledger)?;
            let batch = request.batch(
                &attempt,
                ledger,
                Receipt { files: self.archive(request, &attempt)?, ..Receipt::default() },
                None,
            );
            return self.commit(attempt, &batch, Vec::new(), ledger, report);
        }
        let replayed =
            request.replay.as_ref().map(|replay| replay.prepare(self, &ledger.memory)).transpose()?.flatten();
        let (layout, replay_recipe) = match replayed {
            Some((layout, recipe)) => (layout, Some(recipe)),
            None => (
                Layout::new(&self.entity.settings, &self.entity.config.read, self.project.timezone, &ledger.memory)?,
                None,
            ),
        };
        let in_file = |error: Error| {
            if request.files.len() <= 1 && error.kind == headwater_spec::ErrorKind::Data {
                error.in_file(request.name_of(0))
            } else {
                error
            }
        };
        for restarts in 0..MAX_PASSES {
            let attempt = self.begin(ledger)?;
            let preprocessor = Preprocessor::new(replay_recipe.as_ref().unwrap_or(&self.recipe), ledger.batches + 1);
            let pass = Pass { loader: self, request, layout: &layout, preprocessor: &preprocessor, ledger, restarts };
            let read = match pass.run(&attempt) {
                _ if layout.is_stale() => None,
                read => Some(read?),
            };
            let settled = layout.settle(read.as_ref().map_or(0, |(encoded, _)| encoded.rows_of(0))).map_err(in_file)?;
            let Some(((encoded, mut receipt), settled)) = read.zip(settled) else {
                layout.restart();
                continue;
            };
            let (load, tables) = self
                .change_tables(request, &attempt, (encoded, settled, &mut receipt), &preprocessor, ledger, report)
                .map_err(in_file)?;
            report.warn(std::mem::take(&mut receipt.notices));
            let batch = request.batch(&attempt, ledger, receipt, Some(load));
            return self.commit(attempt, &batch, tables, ledger, report);
        }
        Err(Error::data(format!("the columns' types were still changing after {MAX_PASSES} passes"))
            .remedy("set their `type`, or `default_datatype: string`"))
    }

    fn commit(
        &self,
        attempt: Attempt,
        batch: &Batch,
        tables: Vec<Table>,
        ledger: &mut Ledger,
        report: &mut EntityReport,
    ) -> Result<()> {
        self.shelf(&attempt, batch.slot, false).map_or(Ok(()), |shelf| shelf.finish(batch.all_files(), Some(batch)))?;
        attempt.commit(batch, tables, ledger)?;
        report.add_batch(batch);
        Ok(())
    }

    fn change_tables(
        &self,
        request: &Request,
        attempt: &Attempt,
        (encoded, mut settled, receipt): (EncodedBatch, Settled, &mut Receipt),
        preprocessor: &Preprocessor,
        ledger: &Ledger,
        report: &mut EntityReport,
    ) -> Result<(Load, Vec<Table>)> {
        let settings = &self.entity.settings;
        let has_columns = settled.shape.tables.iter().any(|table| !table.columns.is_empty());
        let no_records = || {
            Error::data("there are no records to load")
                .remedy("check the delivery, and `records`, `sheet` or `range` under `read`")
        };
        // A queue would give the same malformed messages for ever.
        let is_all_rejected = encoded.rejects.count > 0 && self.entity.kind.family() != Family::Queue;
        if !has_columns
            && ((request.is_whole() && request.replay.is_none()) || is_all_rejected || encoded.rows_of(0) > 0)
        {
            return Err(encoded.rejects.first.unwrap_or_else(no_records));
        }
        let files_with_rows: std::collections::HashSet<usize> = encoded.lines.iter().map(|run| run.file).collect();
        let empty_files = request.files.iter().enumerate().filter(|(position, file)| {
            !files_with_rows.contains(position) && file.record.resume_at == 0 && request.warns_of_empty_files()
        });
        if let [(_, first), others @ ..] = &empty_files.filter(|_| encoded.rejects.count == 0).collect::<Vec<_>>()[..] {
            let more = if others.is_empty() { String::new() } else { format!(", nor do {} more", others.len()) };
            settled.notices.push(Error::data(format!("the file holds no records{more}")).in_file(&first.record.path));
        }

        let shapes = if has_columns {
            preprocessor.shapes(settled.shape, &settled.missing, |table| encoded.rows_of(table))?
        } else {
            Vec::new()
        };
        let (profilers, rows) =
            (encoded.profilers.clone(), Vec::from_iter((0..shapes.len()).map(|table| encoded.rows_of(table))));
        let mut changes = Tables { loader: self, request, attempt, ledger, shapes: &shapes }.change(encoded)?;
        let (profilers, schema_changes) = (profilers.as_deref(), &settled.changes);
        Candidate { loader: self, request, ledger, shapes: &shapes, rows: &rows, profilers, schema_changes }
            .assess(&mut changes, report)?;
        report.warn(settled.notices.into_iter().chain(changes.warnings));
        report.schema_changes.extend(settled.changes);
        let (tables, commits) = changes.commits.into_iter().unzip();
        let masks = settings.fields.iter().filter_map(|(path, field)| Some((reference(path), field.mask?)));
        let memory = match &request.replay {
            _ if !has_columns => ledger.memory.clone(),
            Some(replay) => replay.restore(settled.memory),
            None => settled.memory,
        };
        let steps = Steps { substitutions: settings.substitutions.clone(), masks: masks.collect(), memory };
        // Masked values need no encryption, but those that are only marked sensitive do.
        let encrypts = settings.fields.values().any(|field| field.sensitive && field.mask.is_none())
            || matches!(settings.archive, Archive::Kept { encrypt: true, .. });
        if let Some(shelf) = self
            .shelf(attempt, request.slot, encrypts)
            .filter(|_| self.exports_processed_rows() && (has_columns || request.reads_database()))
        {
            receipt.extract = Some(extract::write(request, &shelf, &changes.bronze, steps.clone())?);
        }
        Ok((
            Load {
                silver_type: settings.silver_type(),
                keys: settings.keys.clone(),
                steps,
                counts: changes.counts,
                changes: commits,
                spared: changes.spared,
            },
            tables,
        ))
    }

    /// Copies a request's files to the archive without parsing them.
    fn archive(&self, request: &Request, attempt: &Attempt) -> Result<Vec<FileRecord>> {
        let (shelf, suffix) =
            (self.shelf(attempt, request.slot, self.encrypts()), request.entity.config.suffix.as_deref());
        request.files.iter().map(|file| file.finish(file.open(self, shelf.as_ref(), suffix)?.0, None)).collect()
    }

    /// Records that a batch failed. Its raw copy is kept once, however often it is tried.
    pub fn reject(&self, request: &Request, error: Error, ledger: &Ledger) -> Result<()> {
        let current: Vec<FileRecord> = request
            .files
            .iter()
            .map(|file| file.finish(file.open(self, None, None)?.0, None))
            .collect::<Result<_>>()?;
        let identities = |files: &[FileRecord]| {
            files.iter().map(|file| (file.path.clone(), file.checksum.clone())).collect::<Vec<_>>()
        };
        let earlier =
            self.home.rejections()?.into_iter().find(|earlier| identities(&earlier.files) == identities(&current));
        let attempt = self.begin(ledger)?;
        let loaded_since = |earlier: &Rejection| {
            current
                .iter()
                .any(|file| ledger.files.get(&file.path).is_some_and(|known| known.batch > earlier.after_batch))
        };
        let after_batch = earlier
            .as_ref()
            .filter(|earlier| !loaded_since(earlier))
            .map_or(ledger.batches, |earlier| earlier.after_batch);
        let is_new = earlier.is_none() && !current.is_empty();
        let files = earlier.map_or_else(|| self.archive(request, &attempt), |earlier| Ok(earlier.files))?;
        self.shelf(&attempt, request.slot, false)
            .filter(|_| is_new)
            .map_or(Ok(()), |shelf| shelf.finish(files.iter(), None))?;
        attempt.reject(&Rejection {
            slot: request.slot,
            rejected_at: Utc::now(),
            after_batch,
            files,
            error: Some(error),
        })
    }
}

pub fn encrypts(settings: &Settings) -> bool {
    settings.has_private_fields() || matches!(settings.archive, Archive::Kept { encrypt: true, .. })
}

fn recipe(entity: &Entity, project: &Project, key: Option<&Key>) -> Result<Recipe> {
    let settings = &entity.settings;
    let step = |definition: &headwater_spec::Substitution| {
        let compile =
            || Expression::new(&definition.replace).map(|expression| Box::new(expression) as Box<dyn Transform>);
        Ok(Step {
            definition: definition.clone(),
            transform: (definition.kind == SubstitutionKind::Transform).then(compile).transpose()?,
        })
    };
    Ok(Recipe {
        settings: settings.clone(),
        zone: project.timezone,
        steps: settings.substitutions.iter().map(step).collect::<Result<_>>()?,
        mask_key: key.map(Key::mask_key),
        already_masked: Vec::new(),
        drops_repeats: settings.silver_type() == SilverType::Append && entity.config.watermark.is_some(),
    })
}
