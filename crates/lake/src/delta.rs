//! Delta tables. delta-rs reads and commits the log; the files and their actions are ours.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow::datatypes::{Field, FieldRef};
use chrono::Utc;
use deltalake_core::{
    DeltaTable, DeltaTableError,
    kernel::{
        Action, Add, Transaction,
        transaction::{CommitBuilder, CommitProperties, TableReference},
    },
    logstore::{StorageConfig, default_logstore},
    protocol::{DeltaOperation, SaveMode, checkpoints::create_checkpoint},
    table::state::DeltaTableState,
};
use headwater_formats::{arrow_type, data_type_of};
use headwater_rows::parquet::RowSet;
use headwater_spec::{Context, DataType, Error, Result};
use headwater_store::block_on;
use object_store::prefix::PrefixStore;
use serde_json::{Value, json};

use crate::manifest::TableChange;

/// The `txn` application whose version is the number of a table's latest batch.
const APPLICATION: &str = "headwater";
/// Where a commit says which batch it is.
pub(crate) const BATCH_NOTE: &str = "headwaterBatch";
const CHECKPOINT_INTERVAL: u64 = 20;

/// A table at one version, or the place for one.
pub struct Table {
    pub(crate) folder: PathBuf,
    pub(crate) delta: DeltaTable,
}

/// A data file, by its path in the table's folder.
pub struct NewData {
    pub path: PathBuf,
    pub partition_values: HashMap<String, Option<String>>,
    pub stats: String,
}

/// What new files take the place of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replaced {
    Nothing,
    /// Those that they are in.
    Partitions,
    All,
}

impl Table {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let failed = format!("open the table {}", folder.display());
        let (store, prefix, url) = headwater_store::object_store(&folder)?;
        let log =
            default_logstore(Arc::new(PrefixStore::new(store.clone(), prefix)), store, &url, &StorageConfig::default());
        let mut delta = DeltaTable::new(log);
        if headwater_store::has_folder(&folder.join("_delta_log"))? {
            match block_on(delta.load()) {
                Err(DeltaTableError::NotATable(_)) => {}
                other => other.context(&failed)?,
            }
        }
        Ok(Self { folder, delta })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// `None` if the table does not exist yet.
    pub fn version(&self) -> Option<u64> {
        self.delta.version()
    }

    pub fn into_delta(self) -> DeltaTable {
        self.delta
    }

    fn state(&self) -> Option<&DeltaTableState> {
        self.delta.snapshot().ok()
    }

    /// The number of rows, if every file's statistics give it.
    pub fn rows(&self) -> Option<u64> {
        self.state()?.log_data().into_iter().map(|file| file.num_records().map(|rows| rows as u64)).sum()
    }

    /// The live files with their sizes, in the order that they were written.
    pub(crate) fn files(&self) -> Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for file in self.state().into_iter().flat_map(DeltaTableState::log_data) {
            if file.deletion_vector_descriptor().is_some() || !file.partition_values_map().is_empty() {
                return Err(self.changed_by_another_writer("has deletion vectors or partitions"));
            }
            files.push((file.path().into_owned(), file.size() as u64));
        }
        files.sort();
        Ok(files)
    }

    /// Each live file's path, rows and size.
    pub fn data_files(&self) -> Result<Vec<(PathBuf, u64, u64)>> {
        let logged = self.state().into_iter().flat_map(DeltaTableState::log_data);
        let rows: HashMap<String, Option<usize>> =
            logged.map(|file| (file.path().into_owned(), file.num_records())).collect();
        let described = |(name, size): (String, u64)| {
            let rows = rows[&name].ok_or_else(|| self.changed_by_another_writer("has a file without statistics"))?;
            Ok((self.folder.join(name), rows as u64, size))
        };
        self.files()?.into_iter().map(described).collect()
    }

    pub(crate) fn live_paths(&self) -> impl Iterator<Item = String> {
        self.state().into_iter().flat_map(DeltaTableState::log_data).map(|file| file.path().into_owned())
    }

    /// Its columns, as the table writer knows them.
    pub fn fields(&self) -> Vec<FieldRef> {
        self.other_fields(&[])
    }

    /// Whether the table writer can take it: it has no partitions, and only the types that entities have.
    pub fn is_plain(&self) -> bool {
        let Some((fields, partitions)) = self.layout() else { return false };
        partitions.is_empty()
            && fields.iter().all(|field| arrow_type(data_type_of(field.data_type())) == *field.data_type())
    }

    pub fn row_set(&self) -> Result<RowSet> {
        RowSet::open(&self.files()?.iter().map(|(name, _)| self.folder.join(name)).collect::<Vec<_>>())
    }

    /// The rows that it will have once `change` is committed.
    pub(crate) fn row_set_after(&self, change: &TableChange) -> Result<RowSet> {
        let mut files: std::collections::BTreeSet<String> = self.files()?.into_iter().map(|(name, _)| name).collect();
        for action in &change.actions {
            match action {
                Action::Add(file) => _ = files.insert(file.path.clone()),
                Action::Remove(file) => _ = files.remove(&file.path),
                _ => {}
            }
        }
        RowSet::open(&files.iter().map(|name| self.folder.join(name)).collect::<Vec<_>>())
    }

    /// It stays the same until the table is made anew.
    pub fn id(&self) -> Option<&str> {
        Some(self.state()?.metadata().id())
    }

    /// The latest batch in the table, or 0.
    pub(crate) fn batch(&self) -> Result<u64> {
        Ok(self.transaction_version(APPLICATION)?.unwrap_or(0) as u64)
    }

    pub fn transaction_version(&self, application: &str) -> Result<Option<i64>> {
        let Some(state) = self.state() else { return Ok(None) };
        block_on(state.transaction_version(self.delta.log_store().as_ref(), application))
            .context(format_args!("read the log of {}", self.folder.display()))
    }

    fn schema(&self) -> Value {
        self.state().and_then(|state| serde_json::from_str(state.metadata().schema_string()).ok()).unwrap_or_default()
    }

    /// The table's columns that are not among `fields`.
    pub(crate) fn other_fields(&self, fields: &[FieldRef]) -> Vec<FieldRef> {
        let (schema, names) = (self.schema(), fields.iter().map(|field| field.name().as_str()).collect::<HashSet<_>>());
        let other = |column: &Value| {
            let name = column["name"].as_str().filter(|name| !names.contains(name))?;
            Some(Arc::new(Field::new(name, arrow_type(column["type"].as_str()?.parse().ok()?), true)))
        };
        schema["fields"].as_array().into_iter().flatten().filter_map(other).collect()
    }

    /// Those of `fields` that the table has under another type, each with that type.
    pub(crate) fn retyped<'a>(&self, fields: &'a [FieldRef]) -> Vec<(&'a FieldRef, Option<DataType>)> {
        let schema = self.schema();
        let columns = schema["fields"].as_array().into_iter().flatten();
        let types: std::collections::HashMap<_, _> =
            columns.map(|column| (column["name"].as_str(), &column["type"])).collect();
        let retyped = |field: &'a FieldRef| {
            let stored = types.get(&Some(field.name().as_str())).filter(|stored| ***stored != type_name(field))?;
            Some((field, stored.as_str().and_then(|name| name.parse().ok())))
        };
        fields.iter().filter_map(retyped).collect()
    }

    /// The actions that give the table `fields`, or create it. None if it has them already.
    pub(crate) fn schema_actions(
        &self,
        fields: &[FieldRef],
        partitions: &[String],
        has_feed: bool,
        description: Option<&str>,
    ) -> Result<Vec<Action>> {
        let column = |field: &FieldRef| {
            let metadata: std::collections::BTreeMap<_, _> = field.metadata().iter().collect();
            json!({"name": field.name(), "type": type_name(field), "nullable": true, "metadata": metadata})
        };
        let schema = json!({"type": "struct", "fields": fields.iter().map(column).collect::<Value>()});
        if schema == self.schema()
            && self.state().is_some_and(|state| state.metadata().partition_columns() == partitions)
        {
            return Ok(Vec::new());
        }
        let (mut metadata, protocol) = match self.state() {
            Some(state) => (json!(state.metadata()), json!(state.protocol())),
            None => (
                new_metadata(has_feed, description),
                json!({"minReaderVersion": 1, "minWriterVersion": if has_feed { 4 } else { 2 }}),
            ),
        };
        metadata["schemaString"] = schema.to_string().into();
        metadata["partitionColumns"] = partitions.into();
        let has_feed = has_feed || self.has_feed();
        let mut needed = protocol.clone();
        if fields.iter().any(|field| data_type_of(field.data_type()) == DataType::TimestampNtz) {
            add_feature(&mut needed, "timestampNtz", has_feed);
        }
        let protocol = (self.state().is_none() || needed != protocol).then(|| json!({"protocol": needed}));
        let actions = protocol.into_iter().chain([json!({"metaData": metadata})]).map(serde_json::from_value);
        actions.collect::<Result<_, _>>().context("describe the table")
    }

    /// Commits one batch's change. The table is out of date afterwards, so it is consumed.
    pub(crate) fn commit(self, change: &TableChange, batch: u64) -> Result<()> {
        let removed: Vec<&str> = change
            .actions
            .iter()
            .filter_map(|action| if let Action::Remove(file) = action { Some(&*file.path) } else { None })
            .collect();
        if !removed.is_empty() {
            let live: HashSet<String> = self.files()?.into_iter().map(|(path, _)| path).collect();
            if !removed.iter().all(|path| live.contains(*path)) {
                return Err(self.changed_by_another_writer("was rewritten while a batch was being committed"));
            }
        }
        let properties = CommitProperties::default()
            .with_application_transaction(Transaction::new(APPLICATION, batch as i64))
            .with_metadata([(BATCH_NOTE.to_owned(), batch.into())]);
        self.commit_actions(change.actions.clone(), properties)
    }

    /// The columns, and those of them that partition the table. `None` if it does not exist yet.
    pub fn layout(&self) -> Option<(Vec<FieldRef>, Vec<String>)> {
        let state = self.state()?;
        Some((state.snapshot().arrow_schema().fields().to_vec(), state.metadata().partition_columns().to_vec()))
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.state()?.metadata().configuration().get(key).map(String::as_str)
    }

    pub(crate) fn has_feed(&self) -> bool {
        self.setting("delta.enableChangeDataFeed") == Some("true")
    }

    /// Refuses a table with rules that Headwater would not keep.
    pub fn check_writable(&self) -> Result<()> {
        let Some(state) = self.state() else { return Ok(()) };
        let described = state
            .metadata()
            .configuration()
            .keys()
            .map(String::as_str)
            .chain([state.metadata().schema_string().as_str()])
            .collect::<String>();
        let marks = [
            "delta.constraints.",
            "delta.invariants",
            "delta.generationExpression",
            "delta.identity.",
            "delta.columnMapping.id",
        ];
        match marks.iter().any(|mark| described.contains(mark)) {
            true => Err(Error::definition(
                "the table has constraints, generated columns or column mapping, so Headwater does not write to it",
            )
            .remedy(format!("choose another place than {}", self.folder.display()))),
            false => Ok(()),
        }
    }

    /// Commits files that lie in the table's folder. `layout` gives it other columns and partitions.
    pub fn commit_files(
        self,
        files: Vec<NewData>,
        replaced: Replaced,
        layout: Option<(&[FieldRef], &[String])>,
        transaction: Option<&str>,
    ) -> Result<()> {
        let described = layout.map(|(fields, partitions)| self.schema_actions(fields, partitions, false, None));
        let mut actions = described.transpose()?.unwrap_or_default();
        let goes = |values: HashMap<String, Option<String>>| {
            replaced == Replaced::All || files.iter().any(|file| file.partition_values == values)
        };
        let live =
            self.state().filter(|_| replaced != Replaced::Nothing).into_iter().flat_map(DeltaTableState::log_data);
        actions.extend(
            live.filter(|file| goes(file.partition_values_map())).map(|file| Action::Remove(file.remove_action(true))),
        );
        for NewData { path, partition_values, stats } in files {
            let size = headwater_store::size(&self.folder.join(&path))?
                .ok_or("it has gone")
                .context(format_args!("find {}", path.display()))? as i64;
            let (path, modification_time) = (path.display().to_string(), Utc::now().timestamp_millis());
            actions.push(Action::Add(Add {
                path,
                partition_values,
                size,
                modification_time,
                data_change: true,
                stats: Some(stats),
                ..Add::default()
            }));
        }
        let transactions = Vec::from_iter(transaction.map(|application| Transaction::new(application, 1)));
        let properties = CommitProperties::default().with_application_transactions(transactions);
        if actions.is_empty() { Ok(()) } else { self.commit_actions(actions, properties) }
    }

    pub(crate) fn commit_actions(mut self, actions: Vec<Action>, properties: CommitProperties) -> Result<()> {
        let failed = format!("commit to {}", self.folder.display());
        let removes = actions.iter().any(|action| matches!(action, Action::Remove(_)));
        let mode = if removes { SaveMode::Overwrite } else { SaveMode::Append };
        let commit = CommitBuilder::from(properties.with_max_retries(0)).with_actions(actions).build(
            self.state().map(|state| state as &dyn TableReference),
            self.delta.log_store(),
            DeltaOperation::Write { mode, partition_by: None, predicate: None },
        );
        // Stopping before the library's last step spares reading the log again, and never expires it.
        let version =
            block_on(async { commit.into_prepared_commit_future().await?.await.map(|commit| commit.version) })
                .context(&failed)?;
        if version > 0 && version.is_multiple_of(CHECKPOINT_INTERVAL) {
            block_on(async { self.delta.load().await.and(create_checkpoint(&self.delta, None).await) })
                .context(&failed)?;
        }
        Ok(())
    }

    pub(crate) fn changed_by_another_writer(&self, what: &str) -> Error {
        Error::system(format!("the table {what}, which another writer must have done"))
            .in_file(self.folder.display())
            .remedy("run `headwater rebuild` for its entity")
    }
}

fn type_name(field: &FieldRef) -> String {
    match data_type_of(field.data_type()) {
        DataType::Integer => "long".to_owned(),
        other => other.to_string(),
    }
}

fn new_metadata(has_feed: bool, description: Option<&str>) -> Value {
    // Expiring the log would cut the feed and time travel short.
    let mut configuration = json!({"delta.enableExpiredLogCleanup": "false"});
    if has_feed {
        configuration["delta.enableChangeDataFeed"] = "true".into();
    }
    json!({
        "id": uuid::Uuid::new_v4().to_string(),
        "description": description,
        "format": {"provider": "parquet", "options": {}},
        "partitionColumns": [],
        "createdTime": Utc::now().timestamp_millis(),
        "configuration": configuration,
    })
}

fn add_feature(protocol: &mut Value, feature: &str, has_feed: bool) {
    if protocol["minWriterVersion"] != 7 {
        protocol["writerFeatures"] =
            ["appendOnly", "invariants"].into_iter().chain(has_feed.then_some("changeDataFeed")).collect();
    }
    (protocol["minReaderVersion"], protocol["minWriterVersion"]) = (3.into(), 7.into());
    for side in ["readerFeatures", "writerFeatures"] {
        let mut features = protocol[side].as_array().cloned().unwrap_or_default();
        features.extend((!features.contains(&feature.into())).then(|| feature.into()));
        protocol[side] = features.into();
    }
}
