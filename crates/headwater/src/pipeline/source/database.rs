//! A table or a query of a database.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use headwater_connectors::database::{Extraction, ReadRequest, RowChunk};
use headwater_formats::{ArrowReader, Layout, Memory};
use headwater_spec::{ReadOptions, Result, Settings, SourceConfig, SourceKind, pipeline::DatabaseInput};
use parking_lot::Mutex;

use super::{
    files::Files,
    typed::{Chunks, Delivery},
};

/// A result with fewer rows than this in its first chunk is taken to have ended there.
const FEW_ROWS: usize = 2000;

pub struct Query {
    kind: SourceKind,
    config: SourceConfig,
    root: PathBuf,
    is_also_written: bool,
    /// A query may be costly, so the read that showed its columns goes on. A table is read again, with fewer.
    started: Mutex<Option<(Option<RowChunk>, Extraction)>>,
    no_files: Files,
}

impl Query {
    pub fn new(input: &DatabaseInput, root: &Path, is_also_written: bool) -> Result<Self> {
        let (kind, config) = (input.link.kind()?, SourceConfig::of_database(input));
        Ok(Self {
            kind,
            config,
            root: root.to_owned(),
            is_also_written,
            started: Mutex::default(),
            no_files: Files::default(),
        })
    }

    fn start(&self, keeps: Option<&dyn Fn(&str) -> bool>) -> Result<Extraction> {
        let Self { kind, config, root, .. } = self;
        Extraction::start(&ReadRequest {
            kind: *kind,
            config,
            entity: None,
            root,
            zone: chrono_tz::UTC,
            watermark: None,
            keeps,
            is_also_written: self.is_also_written,
        })
    }

    fn typed(&self, rows: impl Iterator<Item = Result<RowChunk>> + Send + 'static, layout: &Arc<Layout>) -> Chunks {
        let (name, layout) = (self.config.table.clone().unwrap_or("the query".to_owned()), layout.clone());
        let mut reader: Option<ArrowReader> = None;
        Box::new(rows.map(move |rows| Ok((0, rows?.into_chunk(&mut reader, &name, &layout)?))))
    }
}

impl Delivery for Query {
    fn layout(&self) -> Result<Layout> {
        let settings = Settings { trim: Some(false), ..Settings::default() };
        Layout::new(&settings, &ReadOptions::default(), chrono_tz::UTC, &Memory::default())
    }

    fn head(&self, layout: &Arc<Layout>) -> Result<(Chunks, f64)> {
        let mut extraction = self.start(None)?;
        let first = extraction.next_chunk()?;
        let rows: usize = first.iter().flat_map(|chunk| &chunk.batches).map(|batch| batch.num_rows()).sum();
        *self.started.lock() = self.config.query.is_some().then(|| (first.clone(), extraction));
        Ok((self.typed(first.into_iter().map(Ok), layout), if rows < FEW_ROWS { 1.0 } else { 100.0 }))
    }

    fn chunks(&self, layout: &Arc<Layout>, wanted: Option<HashSet<String>>) -> Result<Chunks> {
        let keeps = wanted
            .filter(|_| self.config.table.is_some() && !self.config.table.iter().any(|table| table.ends_with(')')));
        let keeps = keeps.map(|wanted| move |name: &str| wanted.contains(name));
        let started = self.started.lock().take();
        let (first, mut rest) = match started {
            Some(started) => started,
            None => (None, self.start(keeps.as_ref().map(|keeps| keeps as _))?),
        };
        Ok(self
            .typed(first.into_iter().map(Ok).chain(std::iter::from_fn(move || rest.next_chunk().transpose())), layout))
    }

    fn files(&self) -> &Files {
        &self.no_files
    }

    /// Only SQLite leaves types to the values.
    fn may_hold_surprises(&self) -> bool {
        self.kind == SourceKind::Sqlite
    }

    fn close(&self) {
        self.started.lock().take();
    }
}
