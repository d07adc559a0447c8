//! Loads an entity's batches again, into another home.

use std::{collections::HashMap, path::PathBuf};

use headwater_lake::{
    Home, Key, Ledger, archive,
    manifest::{Archived, Batch, Upkeep},
};
use headwater_rows::parallel_map;
use headwater_spec::{Entity, Error, ErrorKind, Family, Project, Result};

use super::{RebuildOptions, holds_data};
use crate::{
    EntityReport, Observer,
    load::{Loader, Origin, Replay, Request, extract_name},
    restore::return_to,
};

pub(crate) struct Replayer<'a> {
    pub loader: Loader<'a>,
    pub batches: Vec<Batch>,
    /// What to read in place of some of bronze's files, if anything.
    pub stand_ins: HashMap<PathBuf, Option<PathBuf>>,
    home: &'a Home,
    /// Of the batches, and of what was rejected.
    pub copies: Vec<Archived>,
    /// The batches that an earlier rebuild left out stay out.
    keeps_left_out: bool,
}

impl<'a> Replayer<'a> {
    pub fn new(
        project: &'a Project,
        entity: &'a Entity,
        home: &'a Home,
        into: Home,
        ledger: &Ledger,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let mut batches = parallel_map(&Vec::from_iter(1..=ledger.batches), |&number| home.batch(number))?;
        let (mut loader, rejections) =
            (Loader::new(project, entity, &home.lake, into, observer)?.without_archive(), home.rejections()?);
        let files =
            batches.iter().flat_map(Batch::all_files).chain(rejections.iter().flat_map(|rejection| &rejection.files));
        let copies: Vec<Archived> = files.filter_map(|file| file.archived.clone()).collect();
        if loader.key.is_none()
            && parallel_map(&copies, |copy| archive::is_encrypted(&home.lake, copy))?.contains(&true)
        {
            loader.key = Some(Key::load(&project.variables, &home.lake)?);
        }
        for batch in &mut batches {
            batch.watermark = batch.watermark.take().map(|watermark| loader.sealed(watermark)).transpose()?;
        }
        Ok(Self { loader, batches, stand_ins: HashMap::new(), home, copies, keeps_left_out: false })
    }

    pub fn without_left_out(self) -> Self {
        Self { keeps_left_out: true, ..self }
    }

    pub fn run(&self, options: &RebuildOptions, report: &mut EntityReport) -> Result<()> {
        let mut ledger = Ledger::default();
        self.batches.iter().try_for_each(|batch| self.replay(batch, options, &mut ledger, report))
    }

    fn replay(
        &self,
        batch: &Batch,
        options: &RebuildOptions,
        ledger: &mut Ledger,
        report: &mut EntityReport,
    ) -> Result<()> {
        let (loader, restores) =
            (&self.loader, batch.upkeep.as_ref().and_then(|upkeep| upkeep.restores).filter(|_| !options.restart));
        let is_data = (holds_data(batch) || restores.is_some()) && !options.restart;
        let left_out =
            is_data && (options.to.is_some_and(|to| batch.slot > to) || (self.keeps_left_out && batch.left_out));
        if left_out || !is_data {
            let attempt = loader.home.begin(batch.number)?;
            let upkeep =
                batch.upkeep.as_ref().map(|_| Upkeep { restores, counts: Default::default(), changes: Vec::new() });
            let carried = Batch { attempt: attempt.id.clone(), left_out, load: None, upkeep, ..batch.clone() };
            return attempt.commit(&carried, Vec::new(), ledger);
        }
        if let Some(earlier) = restores {
            return return_to(&loader.home, ledger, earlier, None, batch.clone(), &mut EntityReport::default());
        }
        let (replay, mut files) = Replay::new(self.home, batch, options.purge)?;
        files.retain_mut(|file| match &mut file.origin {
            Origin::Bronze(path) => {
                self.stand_ins.get(path).is_none_or(|other| other.clone().map(|other| *path = other).is_some())
            }
            _ => true,
        });
        if replay.holds_rejected_rows() && options.purge {
            report.warn([Error::data(
            "rows that were quarantined are not in the archive, and may hold private values, so the purge removed them",
        )]);
        }
        let request = Request {
            entity: loader.entity.clone(),
            extract_name: extract_name(loader.entity, batch.slot.with_timezone(&loader.project.timezone)),
            slot: batch.slot,
            loaded_at: batch.loaded_at,
            finishes_slot: batch.finishes_slot,
            overtaken_by: batch
                .overtaken_by
                .iter()
                .copied()
                .filter(|number| ledger.slots.contains_key(number))
                .collect(),
            files,
            extent: batch.extent,
            watermark: None,
            last_wins: matches!(loader.entity.kind.family(), Family::Queue | Family::Command),
            ignores_watermark: false,
            archive_only: false,
            // Its deletes were accepted when it was first loaded.
            allow_deletes: true,
            replay: Some(replay),
        };
        loader.load(&request, ledger, report).or_else(|error| {
            // A damaged copy shows first as a bad row, but its checksum tells the real cause.
            for file in request.files.iter().filter(|_| error.kind == ErrorKind::Data) {
                file.finish(file.open(loader, None, None)?.0, None)?;
            }
            Err(Error {
                message: format!("{} (batch {}; the tables are as they were)", error.message, batch.number),
                ..error
            })
        })
    }
}
