//! Writes a pipeline's rows to a table. Readers see all of them or none.

mod rounding;
mod statements;
pub(super) mod values;

use std::path::{Path, PathBuf};

use arrow::{
    array::{Array, RecordBatch},
    datatypes::{Field, FieldRef},
};
use headwater_formats::arrow_type;
use headwater_rows::{
    Ordered,
    convert::{arrange, match_columns},
    size_of_rows,
};
use headwater_spec::{
    Context, DataType, Error, Result, SourceKind,
    pipeline::{DatabaseSink, Mode},
};

use self::{
    statements::Statements,
    values::{Destination, Payload},
};
use super::{Column, Database, Session, catalog};

const PAYLOAD_BYTES: usize = 2 << 20;

/// Dropping it before [`Load::commit`] leaves the table as it was.
pub struct Load {
    database: Database,
    session: Box<dyn Session>,
    statements: Statements,
    mode: Mode,
    /// The columns as the table names them, in the order of the rows.
    fields: Vec<FieldRef>,
    /// The same, of a table that exists already.
    stored: Vec<Column>,
    /// The positions of the upsert's keys, and whether each has been null.
    keys: Vec<(usize, bool)>,
    route: Route,
    destination: Destination,
    pending: Vec<RecordBatch>,
    jobs: Ordered<Payload>,
    /// A SQLite file that this load has made.
    new_file: Option<PathBuf>,
}

/// Where the rows go first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Direct,
    /// Into a new table, which then takes the name.
    NewTable {
        replaces: bool,
    },
    /// Into a temporary table, and from there into the real one.
    Staged,
}

/// The column as the table has it. A database would round a fraction or drop a time of day without a word.
fn as_stored(field: &FieldRef, stored: &Column) -> FieldRef {
    let checked = match stored.declared {
        Some(whole @ DataType::Integer) if !field.data_type().is_string() => arrow_type(whole),
        Some(day @ DataType::Date) if field.data_type().is_temporal() => arrow_type(day),
        _ => field.data_type().clone(),
    };
    Field::new(&stored.name, checked, true).into()
}

impl Load {
    /// `keys` are positions in `fields`. `is_also_read` says that the pipeline reads the same database.
    pub fn begin(
        sink: &DatabaseSink,
        mode: Mode,
        fields: &[FieldRef],
        keys: &[usize],
        root: &Path,
        is_also_read: bool,
    ) -> Result<Self> {
        let kind = sink.link.kind()?;
        let database = Database { writes: true, ..Database::new(kind, &sink.link.config(), root, chrono_tz::UTC)? };
        let is_file = matches!(kind, SourceKind::Sqlite | SourceKind::Duckdb);
        let new_file = Some(PathBuf::from(&database.address.database)).filter(|path| is_file && !path.exists());
        if let Some(folder) = new_file.as_deref().and_then(Path::parent) {
            std::fs::create_dir_all(folder).context(format_args!("create {}", folder.display()))?;
        }
        let mut session = database.connect()?;
        let (name, _) = catalog::resolve_name(&mut *session, &sink.table).map_err(|error| database.scrub(error))?;
        let mut statements = Statements::new(kind, session.dialect(), name);
        let stored = session.describe(&format!("SELECT * FROM {}", statements.table)).ok();
        let (mut fields, mut written) = (fields.to_vec(), Vec::new());
        let route = match stored.as_ref().filter(|_| mode != Mode::Replace) {
            None => Route::NewTable { replaces: stored.is_some() },
            Some(stored) => {
                let positions =
                    match_columns(&fields, &stored.iter().map(|column| column.name.as_str()).collect::<Vec<_>>())?;
                written = positions.into_iter().map(|position| stored[position].clone()).collect();
                fields = fields.iter().zip(&written).map(|(field, stored)| as_stored(field, stored)).collect();
                // In SQLite and SQL Server, a writer would wait for the pipeline's own reader.
                if mode == Mode::Upsert || is_also_read { Route::Staged } else { Route::Direct }
            }
        };
        let destination = statements.destination(&fields, route);
        let keys = keys.iter().map(|&key| (key, false)).collect();
        let (pending, jobs) = Default::default();
        let mut load = Self {
            database,
            session,
            statements,
            mode,
            fields,
            stored: written,
            keys,
            route,
            destination,
            pending,
            jobs,
            new_file,
        };
        let start = load.statements.start(route, mode, &load.fields, &load.keys);
        load.execute(&start).map(|()| load)
    }

    fn explain(&self, error: Error) -> Error {
        let message = format!("cannot write to {}: {}", self.statements.table, error.message);
        self.database.scrub(Error { message, ..error })
    }

    fn execute(&mut self, statements: &[String]) -> Result<()> {
        statements.iter().try_for_each(|sql| self.session.execute(sql)).map_err(|error| self.explain(error))
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let mut columns = batch.columns().iter().zip(&self.stored);
        columns.try_for_each(|(values, stored)| rounding::check(values, stored, self.destination.kind))?;
        self.keys.iter_mut().for_each(|(key, has_nulls)| *has_nulls |= batch.column(*key).logical_null_count() > 0);
        self.pending.push(batch);
        if self.pending.iter().map(size_of_rows).sum::<usize>() < PAYLOAD_BYTES {
            Ok(())
        } else {
            self.encode_pending()
        }
    }

    /// The next rows are encoded while the server takes the last.
    fn encode_pending(&mut self) -> Result<()> {
        let (batches, fields, destination) =
            (std::mem::take(&mut self.pending), self.fields.clone(), self.destination.clone());
        let ready = self.jobs.push(move || {
            let positions: Vec<usize> = (0..fields.len()).collect();
            destination
                .encode(&batches.iter().map(|batch| arrange(batch, &positions, &fields)).collect::<Result<Vec<_>>>()?)
        })?;
        ready.map_or(Ok(()), |payload| self.send(payload))
    }

    fn send(&mut self, payload: Payload) -> Result<()> {
        match payload {
            Payload::Statements(statements) => self.execute(&statements),
            bulk => self.session.bulk_insert(&self.destination, bulk).map_err(|error| self.explain(error)),
        }
    }

    pub fn commit(mut self) -> Result<()> {
        self.encode_pending()?;
        while let Some(payload) = self.jobs.pop()? {
            self.send(payload)?;
        }
        self.execute(&self.statements.end(self.route, self.mode, &self.fields, &self.keys))?;
        self.new_file = None;
        Ok(())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        for sql in self.statements.tidy(self.route) {
            self.session.execute(&sql).ok();
        }
        if let Some(path) = self.new_file.as_ref().filter(|path| path.metadata().is_ok_and(|file| file.len() == 0)) {
            std::fs::remove_file(path).ok();
        }
    }
}
