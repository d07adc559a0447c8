//! A slot of a queue.
//!
//! A run that is killed between its commit and its acknowledgement gets the same messages again. So their ids are noted
//! before the commit, and the note is removed after the acknowledgement.

use std::{collections::HashSet, path::PathBuf};

use chrono::{DateTime, TimeDelta, Utc};
use headwater_connectors::{
    files::SourceFile,
    queue::{Drain, Messages, Sink},
};
use headwater_spec::{ErrorKind, Result};
use headwater_store as store;

use super::Intake;
use crate::load::Delivered;

/// The longest that SQS keeps a message.
const NOTE_LIFE: TimeDelta = TimeDelta::days(14);

struct Loading<'i, 'a> {
    intake: &'i mut Intake<'a>,
    /// That of the latest batch.
    note: PathBuf,
}

impl Intake<'_> {
    pub(super) fn queue(&mut self) -> Result<()> {
        let consumer = format!("headwater:{}:{}", self.loader.project.name, self.loader.home.entity);
        let drain = Drain {
            connection: self.connection(),
            consumer: &consumer,
            consumes: self.consumes(),
            loaded: &self.unacknowledged()?,
        };
        drain.run(&mut Loading { intake: self, note: PathBuf::new() })?;
        self.report.reason = (self.report.batches == 0).then(|| "the queue is empty".to_owned());
        Ok(())
    }

    fn notes(&self) -> PathBuf {
        self.loader.home.folder().join("unacknowledged")
    }

    fn unacknowledged(&self) -> Result<HashSet<u128>> {
        let mut ids = HashSet::new();
        for path in store::list(&self.notes())? {
            let parts = path.file_name().and_then(|name| name.to_str()?.split_once('-'));
            let named = parts
                .and_then(|(batch, time)| batch.parse().ok().zip(DateTime::from_timestamp_micros(time.parse().ok()?)));
            match named.filter(|(batch, time)| *batch <= self.ledger.batches && Utc::now() - time < NOTE_LIFE) {
                Some((batch, time)) if self.loader.home.batch(batch)?.loaded_at == time => {
                    ids.extend(
                        store::read(&path)?.unwrap_or_default().as_chunks().0.iter().copied().map(u128::from_le_bytes),
                    );
                }
                _ => store::remove(&path)?,
            }
        }
        Ok(ids)
    }
}

impl Sink for Loading<'_, '_> {
    fn load(&mut self, messages: Messages) -> Result<()> {
        let intake = &mut *self.intake;
        let mut request = intake.request(Vec::new());
        let (stem, extension) = request.extract_name.rsplit_once('.').unwrap_or_default();
        let stem = format!("{stem}_batch{:06}", messages.number);
        request.extract_name = format!("{stem}.{extension}");
        request.files.push(Delivered::from_source(SourceFile::made(format!("{stem}.txt"), messages.content), 0));
        (request.entity.config.suffix, request.last_wins) = (None, true);
        request.finishes_slot &= messages.is_last;
        self.note =
            intake.notes().join(format!("{}-{}", intake.ledger.batches + 1, request.loaded_at.timestamp_micros()));
        if intake.consumes() {
            store::write(&self.note, messages.ids.into_iter().flat_map(u128::to_le_bytes).collect::<Vec<u8>>())?;
        }
        intake.loader.load(&request, intake.ledger, intake.report).or_else(|error| {
            // The messages go back to the queue, so no copy of them is kept.
            request.files.clear();
            if error.kind == ErrorKind::Data {
                intake.loader.reject(&request, error.clone(), intake.ledger)?;
            }
            Err(error)
        })
    }

    fn acknowledged(&mut self) -> Result<()> {
        store::remove(&self.note)
    }
}
