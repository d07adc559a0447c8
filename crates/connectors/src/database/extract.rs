//! One read of a table or a query, on threads of its own.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread::JoinHandle,
};

use chrono_tz::Tz;
use headwater_spec::{Entity, Error, ErrorKind, Result, SilverType, SourceConfig, SourceKind, Watermark};

use super::{
    Database, RowChunk, Session,
    rows::Rows,
    select::{Condition, Select},
    watermark::{self, Start},
};

pub struct ReadRequest<'a> {
    pub kind: SourceKind,
    /// With its time tokens filled in.
    pub config: &'a SourceConfig,
    /// The entity that is read, as written. A pipeline has none.
    pub entity: Option<&'a Entity>,
    pub root: &'a Path,
    pub zone: Tz,
    /// Absent to read everything.
    pub watermark: Option<&'a Watermark>,
    /// Which columns may leave the database, if not all.
    pub keeps: Option<&'a dyn Fn(&str) -> bool>,
    /// The same pipeline writes to the database.
    pub is_also_written: bool,
}

/// A read in progress. Dropping it stops the read.
pub struct Extraction {
    database: Database,
    chunks: mpsc::Receiver<Result<RowChunk>>,
    readers: Vec<JoinHandle<()>>,
    /// To be stored with the rows.
    pub watermark: Option<Watermark>,
    pub notices: Vec<Error>,
}

impl Extraction {
    pub fn start(request: &ReadRequest) -> Result<Self> {
        let database = Database::new(request.kind, request.config, request.root, request.zone)?;
        // A DuckDB file that is open for reading cannot be opened for writing too.
        let database = Database { writes: request.is_also_written && request.kind == SourceKind::Duckdb, ..database };
        Self::open(database.clone(), request).map_err(|error| database.scrub(error))
    }

    fn open(database: Database, request: &ReadRequest) -> Result<Self> {
        let (config, mut session) = (request.config, database.connect()?);
        let is_private = request.entity.is_some_and(|entity| entity.settings.has_private_fields());
        let select = Select::plan(&mut *session, config, request.keeps)?;

        let scope = request.entity.map(|entity| scope(entity, &select)).unwrap_or_default();
        let stored = request.watermark.filter(|stored| stored.scope == scope).cloned();
        let changed = request.watermark.is_some() && stored.is_none() && select.watermark.is_some();
        let mut notices: Vec<Error> = changed
            .then(|| Error::data("the source's definition, columns, types or substitutions have changed, so all its rows are read again"))
            .into_iter()
            .collect();
        let stored = stored.unwrap_or(Watermark { scope, ..Watermark::default() });
        let start = Start::of(&*session, &stored, config.lookback)?;
        let condition = start.as_ref().map(|start| |column: &str| start.condition(column));
        let since = condition.as_ref().map(|condition| condition as Condition);
        let watermark = select
            .watermark
            .as_ref()
            .map(|_| watermark::advance(&mut *session, &select, since, &stored, &mut notices))
            .transpose()
            .map_err(|error| without_values(error, is_private))?;

        notices.extend(session.begin_snapshot()?);
        let connections =
            config.connections.unwrap_or(std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 4));
        // An index on the watermark finds a few rows faster than any division of the table.
        let divisible = select.table().filter(|_| connections > 1 && since.is_none() && config.stop_at_row().is_none());
        let mut statements = vec![select.sql(since, None)?];
        let mut sessions = Vec::new();
        if let Some((parts, join)) = divisible.map(|table| session.divide(table)).transpose()?.flatten() {
            statements = parts.iter().map(|part| select.sql(since, Some(part))).collect::<Result<_>>()?;
            // A server that allows no more connections is read over fewer.
            let joined = (1..connections.min(parts.len()))
                .map_while(|_| database.connect().and_then(|mut other| other.execute(&join).map(|()| other)).ok());
            sessions.extend(joined);
        }
        sessions.push(session);

        let (sender, chunks) = mpsc::sync_channel(1);
        let queue = Arc::new((statements, AtomicUsize::new(0)));
        let spawn = |session| {
            let (queue, sender) = (queue.clone(), sender.clone());
            std::thread::spawn(move || {
                drop(
                    read(session, &queue.0, &queue.1, &sender)
                        .map_err(|error| sender.send(Err(without_values(error, is_private)))),
                )
            })
        };
        Ok(Self { database, chunks, readers: sessions.into_iter().map(spawn).collect(), watermark, notices })
    }

    /// `None` only after every reader has finished its rows.
    pub fn next_chunk(&mut self) -> Result<Option<RowChunk>> {
        let Ok(chunk) = self.chunks.recv() else {
            let all_finished = self.readers.drain(..).all(|reader| reader.join().is_ok());
            return if all_finished { Ok(None) } else { Err(Error::system("the database driver failed")) };
        };
        let mut chunk = chunk.map_err(|error| self.database.scrub(error))?;
        self.notices.append(&mut chunk.notices);
        Ok(Some(chunk))
    }
}

/// A server quotes the value that it fails on, which may be that of a private field.
fn without_values(mut error: Error, is_private: bool) -> Error {
    if let Some(start) = error.message.find(['"', '\'']).filter(|_| is_private && error.kind == ErrorKind::System) {
        error.message.replace_range(start.., "… (the rest may hold private values, and is not shown)");
    }
    error
}

fn read(
    mut session: Box<dyn Session>,
    statements: &[String],
    next: &AtomicUsize,
    sender: &mpsc::SyncSender<Result<RowChunk>>,
) -> Result<()> {
    let mut send = |chunk| sender.send(Ok(chunk)).map_err(|_| Error::system("the read was given up"));
    let mut rows = Rows::new(&mut send);
    let mut has_read = false;
    while let Some(statement) = statements.get(next.fetch_add(1, Relaxed)) {
        session
            .read(statement, &mut rows)
            .map_err(|error| Error { message: format!("the read failed: {}", error.message), ..error })?;
        has_read = true;
    }
    if has_read { rows.finish() } else { Ok(()) }
}

/// Stands for which rows and columns the watermark has covered.
fn scope(entity: &Entity, select: &Select) -> String {
    let (config, settings) = (&entity.config, &entity.settings);
    let rows = (&entity.source, &config.table, &config.condition, &config.query, &select.watermark);
    let names: Vec<&String> = select.columns.iter().map(|column| &column.name).collect();
    // A pinned type may let in rows that were quarantined.
    let pins: Vec<_> = settings.fields.iter().filter_map(|(name, field)| Some((name, field.data_type?))).collect();
    let columns = (&config.columns, &settings.select, &settings.exclude, names, pins, &settings.substitutions);
    // An append would count a row that is read again in another form as a new one.
    let columns = (!settings.keys.is_empty() && settings.silver_type() != SilverType::Append).then_some(columns);
    crate::scope_of(&serde_json::json!([rows, columns]))
}
