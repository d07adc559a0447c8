//! Writes a pipeline's rows through an ADBC driver, in one transaction. The driver chooses the types of a new table.

use std::path::Path;

use adbc_core::{
    Connection, Optionable,
    options::{IngestMode, OptionConnection},
};
use arrow::{
    array::RecordBatch,
    datatypes::{Field, FieldRef, Schema},
};
use headwater_rows::{
    convert::{arrange, match_columns},
    size_of_rows,
};
use headwater_spec::{
    Error, Result, SourceKind,
    pipeline::{DatabaseSink, Mode},
};

use super::{Adbc, failed};
use crate::database::{Database, Session, catalog::parse_name};

const PAYLOAD_BYTES: usize = 64 << 20;

/// Dropping it before [`Ingest::commit`] leaves the table as it was.
pub struct Ingest {
    database: Database,
    session: Adbc,
    name: Vec<String>,
    /// How the next rows go in.
    mode: IngestMode,
    schema: Schema,
    pending: Vec<RecordBatch>,
}

/// A driver may send bytes for the table's type without looking at theirs, so the rows are converted here.
fn as_stored(own: &FieldRef, stored: &Field, is_sqlite: bool) -> Field {
    // SQLite's driver guesses types from the rows so far, and PostgreSQL's reads numerics as text.
    let is_guess = is_sqlite || (stored.data_type().is_string() && !stored.metadata().is_empty());
    Field::new(stored.name(), if is_guess { own.data_type() } else { stored.data_type() }.clone(), true)
}

impl Ingest {
    pub fn begin(sink: &DatabaseSink, mode: Mode, fields: &[FieldRef], root: &Path) -> Result<Self> {
        let database = Database::new(SourceKind::Adbc, &sink.link.config(), root, chrono_tz::UTC)?;
        let (mut session, name) =
            (Adbc::connect(&database.config, root).map_err(|error| database.scrub(error))?, parse_name(&sink.table).0);
        let part = |from_end: usize| name.iter().rev().nth(from_end).map(String::as_str);
        let stored = session.connection.get_table_schema(part(2), part(1), part(0).unwrap_or("")).ok();
        let is_sqlite = sink.link.driver.as_ref().is_some_and(|driver| driver.contains("sqlite"));
        let (ingest_mode, schema) = match &stored {
            None => (IngestMode::Create, Schema::new(fields.to_vec())),
            Some(_) if mode == Mode::Replace => (IngestMode::Replace, Schema::new(fields.to_vec())),
            Some(stored) => {
                let positions =
                    match_columns(fields, &Vec::from_iter(stored.fields().iter().map(|field| field.name().as_str())))?;
                let converted =
                    fields.iter().zip(positions).map(|(own, at)| as_stored(own, stored.field(at), is_sqlite));
                (IngestMode::Append, Schema::new(Vec::from_iter(converted)))
            }
        };
        let mut start = || {
            session.connection.set_option(OptionConnection::AutoCommit, "false".into()).map_err(failed)?;
            let table = session.dialect.path(&name);
            if mode == Mode::Truncate && stored.is_some() {
                session.execute(&format!("DELETE FROM {table} WHERE 1 = 1"))
            } else {
                Ok(())
            }
        };
        let started = start();
        let ingest = Self { database, session, name, mode: ingest_mode, schema, pending: Vec::new() };
        started.map_err(|error| ingest.explain(error)).map(|()| ingest)
    }

    fn explain(&self, error: Error) -> Error {
        self.database
            .scrub(Error { message: format!("cannot write to {}: {}", self.name.join("."), error.message), ..error })
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.pending.push(arrange(&batch, &Vec::from_iter(0..batch.num_columns()), self.schema.fields())?);
        if self.pending.iter().map(size_of_rows).sum::<usize>() < PAYLOAD_BYTES { Ok(()) } else { self.send() }
    }

    fn send(&mut self) -> Result<()> {
        let (mode, batches) =
            (std::mem::replace(&mut self.mode, IngestMode::Append), std::mem::take(&mut self.pending));
        self.session.ingest(&self.name, mode, &self.schema, batches, false).map_err(|error| self.explain(error))
    }

    pub fn commit(mut self) -> Result<()> {
        self.send()?;
        self.session.connection.commit().map_err(|cause| self.explain(failed(cause)))
    }
}

impl Drop for Ingest {
    fn drop(&mut self) {
        _ = self.session.connection.rollback();
    }
}
