//! Chooses a pipeline's engine, and reaches it.

use std::path::{Path, PathBuf};

use chrono::{TimeDelta, Utc};
use headwater_connectors::{database::Duckdb, spark::Spark};
use headwater_engine::{Dialect, Memory, Transport};
use headwater_spec::{
    Context, Error, Result,
    pipeline::{Engine, Origin, Pipeline},
};
use headwater_store as store;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::remote::Remote;

/// What a killed run has left in a staging folder is removed after this long.
const ABANDONED_AFTER: TimeDelta = TimeDelta::days(2);
const TIME: &str = "%Y%m%dT%H%M%S";

/// `None` for the built-in engine, also where it stands in for another.
pub(super) fn start(pipeline: &Pipeline, memory: Memory) -> Result<Option<Box<dyn Transport>>> {
    let origin = &pipeline.origin;
    Ok(match pipeline.engine {
        Some(Engine::Spark) => Some(Box::new(OnSpark::start(origin)?)),
        Some(Engine::Duckdb) => match OnDuckdb::start(origin.engines.duckdb.library.as_deref(), memory) {
            Err(_) if !origin.engines.is_forced && origin.engines.duckdb.library.is_none() => None,
            started => Some(Box::new(started?)),
        },
        _ => None,
    })
}

/// Each engine that could be used from here, with no project's settings.
pub fn available() -> Vec<String> {
    let duckdb = OnDuckdb::start(None, Memory::default()).and_then(|own| own.database.lock().version());
    let duckdb = duckdb.ok().map(|version| format!("{} {version}", Engine::Duckdb));
    [Engine::BUILT_IN.to_string()].into_iter().chain(duckdb).chain([Engine::Spark.to_string()]).collect()
}

struct OnDuckdb {
    database: Mutex<Duckdb>,
    folder: TempDir,
}

impl OnDuckdb {
    fn start(library: Option<&str>, memory: Memory) -> Result<Self> {
        let folder = tempfile::tempdir().context("make a temporary folder")?;
        let database = Duckdb::start(library, Path::new(""), memory.bytes / 4 * 3, &folder.path().join("spill"))?;
        Ok(Self { database: Mutex::new(database), folder })
    }
}

impl Transport for OnDuckdb {
    fn dialect(&self) -> Dialect {
        Dialect::Duckdb
    }

    fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// It would take these marks for a glob.
    fn reaches(&self, file: &Path) -> bool {
        !store::is_remote(file) && !file.to_string_lossy().contains(['*', '?', '['])
    }

    fn create_view(&self, name: &str, files: &[PathBuf], columns: &[(String, String)]) -> Result<()> {
        let list = |item: fn(&String, &String) -> String| {
            Vec::from_iter(columns.iter().map(|(name, kind)| item(name, kind))).join(", ")
        };
        let (values, nulls) =
            (list(|name, kind| format!("CAST({name} AS {kind})")), list(|name, _| format!("NULL AS {name}")));
        let files = Vec::from_iter(files.iter().map(|file| self.dialect().text(&file.to_string_lossy()))).join(", ");
        let rows = format!("FROM read_parquet([{files}], union_by_name = true, hive_partitioning = false)");
        self.database.lock().execute(&format!(
            "CREATE VIEW {name} AS SELECT {values} FROM ({rows} UNION ALL BY NAME SELECT {nulls} WHERE false)"
        ))
    }

    fn write(&self, sql: &str, folder: &Path) -> Result<()> {
        store::create_folder(folder).context("make a temporary folder")?;
        let file = self.dialect().text(&folder.join("rows.parquet").to_string_lossy());
        let written =
            self.database.lock().execute(&format!("COPY ({sql}) TO {file} (FORMAT parquet, COMPRESSION lz4_raw)"));
        store::check_interrupt()?;
        written
            .map_err(|error| Error::data(format!("DuckDB: {}", error.message.split("\n\nLINE").next().unwrap_or(""))))
    }
}

struct OnSpark {
    session: Spark,
    folder: PathBuf,
}

impl OnSpark {
    fn start(origin: &Origin) -> Result<Self> {
        let settings = &origin.engines.spark;
        let url = settings.url.as_ref().ok_or_else(|| Error::definition("Spark has no address"))?;
        let staging =
            settings.staging.clone().or(origin.variables.get("HEADWATER_SPARK_STAGING")).ok_or_else(|| {
                Error::definition("Spark needs a folder that both it and Headwater can write")
                    .remedy("set `engines.spark.staging` in a headwater.yaml, or HEADWATER_SPARK_STAGING")
            })?;
        Remote::connect(&staging, &Default::default(), origin)?;
        let named = |time: chrono::DateTime<Utc>| format!("headwater-{}", time.format(TIME));
        let (oldest, staging) = (named(Utc::now() - ABANDONED_AFTER), Path::new(&staging));
        let is_abandoned = |path: &PathBuf| {
            path.file_name()
                .and_then(|name| name.to_str())
                .is_some_and(|name| name.starts_with("headwater-2") && *name < *oldest)
        };
        store::list(staging)?.into_iter().filter(is_abandoned).try_for_each(|path| store::remove(&path))?;
        let folder = staging.join(format!("{}-{}", named(Utc::now()), uuid::Uuid::new_v4().simple()));
        Ok(Self { session: Spark::connect(url, settings.token.as_ref())?, folder })
    }
}

impl Drop for OnSpark {
    fn drop(&mut self) {
        _ = store::remove(&self.folder);
    }
}

impl Transport for OnSpark {
    fn dialect(&self) -> Dialect {
        Dialect::Spark
    }

    fn folder(&self) -> &Path {
        &self.folder
    }

    /// A cluster that shares a store need not share this machine's disk. Spark passes over names that look hidden.
    fn reaches(&self, file: &Path) -> bool {
        let is_hidden = file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['_', '.']));
        Spark::can_name(file) && !is_hidden && store::is_remote(file) == store::is_remote(&self.folder)
    }

    fn create_view(&self, name: &str, files: &[PathBuf], columns: &[(String, String)]) -> Result<()> {
        self.session.create_view(
            name,
            &Vec::from_iter(columns.iter().map(|(name, kind)| format!("{name} {kind}"))).join(", "),
            files,
        )
    }

    fn write(&self, sql: &str, folder: &Path) -> Result<()> {
        self.session.write(sql, folder)
    }
}
