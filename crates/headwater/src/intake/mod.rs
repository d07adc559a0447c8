//! From a source to the batches of one slot.

mod files;
mod queue;
mod selection;
pub(crate) mod uploads;

use std::path::{Path, PathBuf};

use chrono::{DateTime, SubsecRound, Utc};
use headwater_connectors::{Connection, Fetch, api, command, files::SourceFile};
use headwater_lake::{Lake, Ledger, Zone, manifest::Extent};
use headwater_spec::{Entity, Error, ErrorKind, Family, Project, Result, SourceConfig, SourceKind};

use crate::{
    EntityReport, RunOptions,
    load::{Delivered, Loader, Request, extract_name},
};

/// Where the lake keeps the refresh tokens that servers have replaced.
pub(crate) fn tokens_folder(lake: &Lake) -> PathBuf {
    lake.zone(Zone::System).join("tokens")
}

pub(crate) fn connection<'a>(
    project: &'a Project,
    kind: SourceKind,
    config: &'a SourceConfig,
    tokens: &'a Path,
) -> Connection<'a> {
    Connection {
        kind,
        config,
        root: &project.root,
        variables: &project.variables,
        tokens: Some(tokens),
        is_private: false,
    }
}

pub(crate) struct Intake<'a> {
    pub loader: &'a Loader<'a>,
    /// With its time tokens filled in.
    pub entity: &'a Entity,
    pub slot: DateTime<Utc>,
    pub options: &'a RunOptions,
    /// Under a dry run too, which may use up a token.
    pub real_lake: &'a Lake,
    pub tokens: &'a Path,
    pub ledger: &'a mut Ledger,
    pub report: &'a mut EntityReport,
}

impl<'a> Intake<'a> {
    pub fn run(&mut self) -> Result<()> {
        self.report.warn(self.entity.config.stop_at_row().map(|rows| {
            Error::data(format!(
                "`stop_at_row` makes this a trial of {rows} rows: it deletes nothing, and moves no watermark"
            ))
        }));
        match self.entity.kind.family() {
            Family::Files => self.files(),
            Family::Database => self.load(&self.request(Vec::new())).map(drop),
            Family::Api => self.fetch(api::fetch),
            Family::Command => self.fetch(command::fetch),
            Family::Queue => self.queue(),
        }
    }

    fn connection(&self) -> Connection<'a> {
        let is_private = self.entity.settings.has_private_fields();
        Connection { is_private, ..connection(self.loader.project, self.entity.kind, &self.entity.config, self.tokens) }
    }

    /// Whether the source may be changed.
    fn consumes(&self) -> bool {
        !self.options.dry_run && self.entity.config.stop_at_row().is_none()
    }

    fn fetch(&mut self, fetch: fn(Fetch) -> Result<headwater_connectors::Fetched>) -> Result<()> {
        let stored = self.ledger.watermark.clone().filter(|_| !self.options.full);
        let stored = stored.map(|stored| self.loader.unsealed(stored)).transpose()?;
        let fetched = fetch(Fetch {
            connection: self.connection(),
            entity: self.loader.entity,
            path: &self.entity.path.to_string_lossy(),
            slot: self.slot.with_timezone(&self.loader.project.timezone),
            watermark: stored.as_ref(),
        })?;
        self.report.warn(fetched.notices);
        let format = self.entity.config.read.file_type.map(|format| format.to_string()).unwrap_or_default();
        let file = SourceFile::made(format!("{}.{format}", self.entity.name), fetched.content);
        if file.size() == 0 && self.ledger.slots.is_empty() && !self.loader.entity.is_partial() {
            self.report.reason = Some("the source has no records yet".to_owned());
            return Ok(());
        }
        let mut request = self.request(vec![Delivered::from_source(file, 0)]);
        request.watermark = fetched.watermark.map(|watermark| self.loader.sealed(watermark)).transpose()?;
        request.last_wins = fetched.is_ordered;
        if fetched.is_continued {
            request.overtaken_by.clear();
            request.extent = if request.extent == Extent::Delivery { Extent::Part } else { request.extent };
        }
        self.load(&request).map(drop)
    }

    fn request(&self, files: Vec<Delivered>) -> Request {
        let (entity, config, slot) = (self.entity, &self.loader.entity.config, self.slot);
        // What a watermark or a queue gives is current, whatever slot it is read in.
        let is_current = config.watermark.is_some() || entity.kind.family() == Family::Queue;
        let later_slots = self.ledger.slots.iter().filter(|(_, other)| **other > slot && !is_current);
        let extent = match config.stop_at_row() {
            Some(rows) => Extent::Trial(rows),
            None if config.watermark.is_some() && self.options.full && entity.mirrors_source => Extent::Everything,
            None if self.loader.entity.is_partial() => Extent::Part,
            None => Extent::Delivery,
        };
        Request {
            extract_name: extract_name(entity, slot.with_timezone(&self.loader.project.timezone)),
            entity: entity.clone(),
            slot,
            loaded_at: Utc::now().trunc_subsecs(6),
            finishes_slot: !matches!(extent, Extent::Trial(_)) && self.report.errors.is_empty(),
            overtaken_by: later_slots.map(|(number, _)| *number).collect(),
            files,
            extent,
            watermark: None,
            last_wins: false,
            ignores_watermark: self.options.full,
            archive_only: false,
            allow_deletes: self.options.allow_deletes,
            replay: None,
        }
    }

    /// False if the batch was rejected, which later ones may go ahead of.
    fn load(&mut self, request: &Request) -> Result<bool> {
        match self.loader.load(request, self.ledger, self.report) {
            Err(error) if error.kind == ErrorKind::Data => {
                self.report.fail(self.loader.project.variables.scrub(error.clone()));
                self.loader.reject(request, error, self.ledger).map(|()| false)
            }
            other => other.map(|()| true),
        }
    }
}
