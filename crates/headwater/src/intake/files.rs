//! A slot of a source of files.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::PathBuf,
};

use headwater_connectors::files::{self, Folder, SourceFile};
use headwater_rows::concurrent_map;
use headwater_spec::{Error, OutputFormat, Result, SourceKind};
use headwater_store as store;

use super::{
    Intake,
    selection::{self, NextBatch, Selector},
    uploads::Uploads,
};
use crate::load::Delivered;

/// The files of several batches are downloaded together, up to about this much.
const AHEAD_BYTES: u64 = 256 << 20;
const AHEAD_BATCHES: usize = 256;

impl Intake<'_> {
    pub(super) fn files(&mut self) -> Result<()> {
        if self.entity.kind == SourceKind::Manual {
            return self.uploads();
        }
        let folder = files::open(self.connection())?;
        let listing = files::list(&folder, self.entity, self.loader.project.timezone, &self.real_lake.folders())?;
        let listed = if self.entity.config.delete && self.consumes() { listing.files.clone() } else { Vec::new() };
        self.deliver(listing.files, true)?;
        // A marker that stayed would release the next delivery before it is whole.
        if let Some(marker) = listing.ready_file.filter(|_| !listed.is_empty() && self.report.errors.is_empty()) {
            delete(&*folder, &marker, &marker.name)?;
        }
        self.delete(&*folder, &listed)?;
        self.report.reason = listing.why_empty.or(self.report.reason.take());
        Ok(())
    }

    /// Each upload is a delivery of its own.
    fn uploads(&mut self) -> Result<()> {
        let uploads = Uploads::new(self.loader.project, &self.loader.home);
        let waiting = uploads.waiting()?;
        self.report.reason = waiting.is_empty().then(|| "nothing has been uploaded".to_owned());
        for (position, upload) in waiting.iter().enumerate() {
            let errors = self.report.errors.len();
            self.deliver(uploads.files(upload)?, position + 1 == waiting.len())?;
            match self.consumes() {
                true if self.report.errors.len() > errors => uploads.mark_rejected(upload)?,
                true => uploads.remove(upload)?,
                false => {}
            }
        }
        Ok(())
    }

    fn deliver(&mut self, mut files: Vec<SourceFile>, finishes_slot: bool) -> Result<()> {
        if self.entity.config.delete || self.entity.kind == SourceKind::Manual {
            // What a killed run loaded and left must not be taken for a snapshot, or for a part of the next.
            files.retain(|file| self.known_batch(file).is_none());
        }
        let deleted = &self.deleted()?;
        let mut selector =
            Selector { entity: self.entity, ledger: self.ledger, deleted, restamped: false, warnings: Vec::new() };
        let mut batches = selector.select(files)?;
        self.report.warn(selector.warnings);
        if selector.restamped {
            self.loader.home.save_summary(self.ledger)?;
        }
        let archived = batches.iter().filter(|batch| batch.archive_only).count();
        self.report.reason = (archived == batches.len() && self.report.batches == 0).then(|| match archived {
            0 => "every file has been loaded".to_owned(),
            _ => format!("files archived without loading: {archived}"),
        });
        if let Some(rows) = self.entity.config.stop_at_row() {
            batches.truncate(if self.is_binary() { rows } else { archived + 1 });
        }
        while !batches.is_empty() {
            let sizes = batches.iter().take(AHEAD_BATCHES).scan(0, |bytes, batch| {
                let before =
                    std::mem::replace(bytes, *bytes + batch.files.iter().map(|(file, _)| file.size()).sum::<u64>());
                (before < AHEAD_BYTES).then_some(())
            });
            let next: Vec<NextBatch> = batches.drain(..sizes.count()).collect();
            if !self.entity.kind.is_local() {
                SourceFile::fetch_all(&Vec::from_iter(
                    next.iter().flat_map(|batch| &batch.files).map(|(file, _)| file),
                ))?;
            }
            let count = next.len();
            for (position, batch) in next.into_iter().enumerate() {
                self.load_files(batch, finishes_slot && batches.is_empty() && position + 1 == count)?;
            }
        }
        Ok(())
    }

    fn load_files(&mut self, batch: NextBatch, is_last: bool) -> Result<()> {
        self.report.warn(batch.warning);
        let mut request = self.request(
            batch.files.into_iter().map(|(file, resume_at)| Delivered::from_source(file, resume_at)).collect(),
        );
        if let [file] = &request.files[..]
            && self.loader.takes_files_one_by_one()
        {
            let has_order = self.entity.kind != SourceKind::Manual;
            request.overtaken_by.extend(selection::went_ahead(
                &file.record,
                has_order,
                &self.loader.home,
                self.ledger,
            )?);
        }
        request.archive_only = batch.archive_only;
        request.finishes_slot &= is_last && !batch.archive_only;
        self.load(&request).map(drop)
    }

    fn is_binary(&self) -> bool {
        self.entity.config.output_format == Some(OutputFormat::Binary)
    }

    /// The batch that took this very file. One of no known format is still to be loaded, once that is set.
    fn known_batch(&self, file: &SourceFile) -> Option<u64> {
        let known = self.ledger.files.get(&file.path)?;
        (known.record.stamp == file.entry.stamp && known.only_archived == self.is_binary()).then_some(known.batch)
    }

    /// Removes from the source those files that the archive holds.
    fn delete(&self, folder: &dyn Folder, listed: &[SourceFile]) -> Result<()> {
        let (mut is_archived, mut settled) = (HashMap::new(), Vec::new());
        for (file, number) in listed.iter().filter_map(|file| Some((file, self.known_batch(file)?))) {
            let is_safe = match is_archived.entry(number) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(unknown) => {
                    *unknown.insert(crate::load::Replay::is_archived(&self.loader.home.batch(number)?))
                }
            };
            settled.extend(is_safe.then_some((file, number)));
        }
        let are_gone = concurrent_map(&settled, |(file, _)| delete(folder, &file.entry, &file.path))?;
        if !are_gone.contains(&true) {
            return Ok(());
        }
        let gone = settled.into_iter().zip(are_gone).filter(|(_, is_gone)| *is_gone);
        let mut deleted = self.deleted()?;
        deleted.extend(gone.map(|((file, batch), _)| (file.path.clone(), batch)));
        store::write_json(&self.deleted_path(), &deleted)
    }

    fn deleted_path(&self) -> PathBuf {
        self.loader.home.folder().join("deleted.json")
    }

    /// The paths that runs have deleted, each with the batch that had taken the file.
    fn deleted(&self) -> Result<HashMap<String, u64>> {
        let stored = self.entity.config.delete.then(|| store::read_json(&self.deleted_path())).transpose()?;
        Ok(stored.flatten().unwrap_or_default())
    }
}

fn delete(folder: &dyn Folder, file: &files::Entry, shown: &str) -> Result<bool> {
    store::failure_point("delete");
    folder.delete(file).map_err(|error| {
        let message = format!("the file is loaded, but could not be deleted: {}", error.message);
        Error::system(message).in_file(shown).remedy("allow it, or remove `delete`; the next run tries again")
    })
}
