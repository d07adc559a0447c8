//! DuckDB, through the ADBC driver that its library has.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use adbc_core::{Database, Statement};
use adbc_driver_manager::{ManagedDatabase, ManagedDriver};
use arrow::array::AsArray;
use headwater_spec::{Error, Result};
use parking_lot::Mutex;

use super::{Adbc, failed, load, open};
use crate::database::{Dialect, Session};

static DIALECT: Dialect = Dialect {
    objects: "SELECT table_schema, table_name, CASE table_type WHEN 'VIEW' THEN 'view' ELSE 'table' END
              FROM information_schema.tables WHERE lower(table_name) = {} ORDER BY table_schema <> current_schema()",
    tables: "SELECT c.schema_name, c.table_name, c.column_name, c.data_type, list_position(k.constraint_column_names, c.column_name)
             FROM duckdb_tables() t JOIN duckdb_columns() c ON c.table_oid = t.table_oid
             LEFT JOIN duckdb_constraints() k ON k.table_oid = t.table_oid AND k.constraint_type = 'PRIMARY KEY'
             ORDER BY 1, 2, c.column_index",
    ..super::STANDARD
};
/// Nothing is fetched from the internet.
const SETTINGS: [(&str, &str); 1] = [("autoinstall_known_extensions", "false")];

/// A file's lock is the whole process's, so each file is opened once. With it: whether it may be written, and its users.
static OPEN: Mutex<BTreeMap<PathBuf, (ManagedDatabase, bool, usize)>> = Mutex::new(BTreeMap::new());

pub(super) struct Shared(PathBuf);

impl Drop for Shared {
    fn drop(&mut self) {
        OPEN.lock().retain(|path, (.., users)| {
            *users -= usize::from(*path == self.0);
            *users > 0
        });
    }
}

/// `given`, or else HEADWATER_DUCKDB, or else the system's.
fn library(given: Option<&str>, root: &Path) -> Result<ManagedDriver> {
    let name = given.map(str::to_owned).or(std::env::var("HEADWATER_DUCKDB").ok()).filter(|name| !name.is_empty());
    let loaded = load(name.as_deref().unwrap_or("duckdb"), Some(b"duckdb_adbc_init"), root);
    loaded.map_err(|error| error.remedy("install libduckdb, and set HEADWATER_DUCKDB to its path"))
}

impl Adbc {
    pub(crate) fn duckdb(file: &Path, writes: bool, driver: Option<&str>, root: &Path) -> Result<Self> {
        let folder = Path::new(".").join(file.parent().unwrap_or(file)).canonicalize().map_err(Error::system)?;
        let path = file.canonicalize().unwrap_or(folder.join(file.file_name().unwrap_or_default()));
        let mut all = OPEN.lock();
        while all.get(&path).is_some_and(|(_, may_write, _)| writes && !may_write) {
            headwater_store::check_interrupt()?;
            parking_lot::MutexGuard::unlocked(&mut all, || std::thread::sleep(Duration::from_millis(20)));
        }
        let known = match all.remove(&path) {
            Some(known) => known,
            None => {
                let own = [
                    ("path", &*path.to_string_lossy()),
                    ("access_mode", if writes { "READ_WRITE" } else { "READ_ONLY" }),
                ];
                (open(library(driver, root)?, own.into_iter().chain(SETTINGS))?, writes, 0)
            }
        };
        let database = known.0.clone();
        all.insert(path.clone(), (known.0, known.1, known.2 + 1));
        drop(all);
        Self::in_utc(&database, Some(Shared(path)))
    }

    /// The query, with those of DuckDB's types as text that Arrow would get in part, or as their inner bytes.
    pub(super) fn readable(&mut self, sql: &str) -> Result<String> {
        if !std::ptr::eq(self.dialect, &DIALECT) {
            return Ok(sql.to_owned());
        }
        let found = format!(
            "SELECT column_name FROM (DESCRIBE SELECT * FROM ({sql}\n) q)
             WHERE regexp_matches(column_type, '\\b(TIME WITH TIME ZONE|BIT|VARINT|BIGNUM|UHUGEINT)\\b')"
        );
        let mut casts = Vec::new();
        self.query(&found, |result| {
            for batch in result {
                let batch = batch.map_err(crate::database::failed)?;
                let names = batch.column(0).as_string::<i32>().iter().flatten().map(|name| DIALECT.name(name));
                casts.extend(names.map(|name| format!("CAST({name} AS VARCHAR) AS {name}")));
            }
            Ok(())
        })?;
        Ok(if casts.is_empty() {
            sql.to_owned()
        } else {
            format!("SELECT * REPLACE ({}) FROM ({sql}\n) q", casts.join(", "))
        })
    }

    fn in_utc(database: &ManagedDatabase, file: Option<Shared>) -> Result<Self> {
        let mut session =
            Self { connection: database.new_connection().map_err(failed)?, dialect: &DIALECT, _file: file };
        // A library that cannot do this knows no other zone.
        _ = session.execute("SET TimeZone = 'UTC'");
        Ok(session)
    }
}

/// A database in memory, as an engine.
pub struct Duckdb(Adbc);

impl Duckdb {
    /// Past `memory_bytes`, it spills to `folder`.
    pub fn start(library_path: Option<&str>, root: &Path, memory_bytes: usize, folder: &Path) -> Result<Self> {
        let own = [("memory_limit", &*format!("{memory_bytes}B")), ("temp_directory", &*folder.to_string_lossy())];
        let database = open(library(library_path, root)?, own.into_iter().chain(SETTINGS))?;
        Adbc::in_utc(&database, None).map(Self)
    }

    pub fn version(&mut self) -> Result<String> {
        Ok(self.0.text("SELECT version()")?.unwrap_or_default())
    }

    /// An interrupt cancels it.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        let mut statement = self.0.statement(sql)?;
        let cancel = statement.get_cancel_handle();
        crate::cancelling(|| statement.execute_update().map(drop).map_err(failed), || _ = cancel.try_cancel())
    }
}
