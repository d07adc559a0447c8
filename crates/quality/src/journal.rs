//! The journal of runs, and how each item stands after its latest.
//!
//! Messages and sample rows may quote values. So `system/runs` has each record without them, and `system/details` has it
//! whole, where a purge can remove it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use chrono::{DateTime, Utc};
use headwater_engine::{Catalog, CheckResult, Origins};
use headwater_lake::{Lake, Zone, manifest::Counts};
use headwater_rows::concurrent_map;
use headwater_spec::{Error, Result};
use headwater_store as store;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Health, Item, Subject, batches::StoredColumn, signals::SIGNAL};

const STANDING: &str = "standing.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunRecord {
    #[serde(flatten)]
    pub subject: Subject,
    pub table: String,
    /// `run`, `check`, `rebuild`, `restore` or `forget`.
    pub command: String,
    pub status: String,
    pub slot: Option<DateTime<Utc>>,
    pub started_at: DateTime<Utc>,
    pub seconds: f64,
    #[serde(flatten)]
    pub rows: Counts,
    pub version: Option<u64>,
    /// The item's, after the run.
    pub score: Option<u8>,
    /// The results of checks, and the signals.
    pub checks: Vec<CheckResult>,
    pub reason: Option<String>,
    pub warnings: Vec<Error>,
    pub errors: Vec<Error>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// A `check` is not a run.
    pub last_run: Option<RunRecord>,
    /// The latest results on the rows that are published.
    pub checks: Vec<CheckResult>,
    pub signals: Vec<CheckResult>,
    pub rows: Option<u64>,
    pub loaded_at: Option<DateTime<Utc>>,
    /// The latest slot that was run, and the latest that brought a batch.
    pub last_slot: Option<DateTime<Utc>>,
    pub loaded_slot: Option<DateTime<Utc>>,
    /// As in [`History`](crate::batches::History).
    pub changes: Vec<DateTime<Utc>>,
    pub volumes: Vec<u64>,
    /// By the name of their table.
    pub columns: BTreeMap<String, Vec<StoredColumn>>,
    /// For a pipeline, what each column was made from.
    pub origins: Vec<(String, Origins)>,
}

trait Quoting: Clone + Serialize + DeserializeOwned {
    /// Takes out whatever may quote a value, and says whether there was any.
    fn redact(&mut self) -> bool;
}

impl Quoting for Vec<CheckResult> {
    fn redact(&mut self) -> bool {
        let quoting =
            self.iter_mut().filter(|result| result.kind != SIGNAL && (!result.passed || result.failed_rows > 0));
        quoting.map(|result| (result.message, result.sample) = Default::default()).count() > 0
    }
}

impl Quoting for RunRecord {
    fn redact(&mut self) -> bool {
        self.checks.redact() | (self.warnings.drain(..).count() + self.errors.drain(..).count() > 0)
    }
}

impl Quoting for Standing {
    fn redact(&mut self) -> bool {
        self.checks.redact() | self.last_run.as_mut().is_some_and(Quoting::redact)
    }
}

#[derive(Serialize, Deserialize)]
struct Entry<T> {
    has_details: bool,
    record: T,
}

impl RunRecord {
    pub fn has_failed(&self) -> bool {
        self.status == "failed"
    }

    pub fn ended_at(&self) -> DateTime<Utc> {
        self.started_at + chrono::TimeDelta::microseconds((self.seconds * 1e6) as i64)
    }

    /// Among its subject's runs. Ids sort by time.
    pub fn id(&self) -> String {
        format!("{:017}", self.started_at.timestamp_micros())
    }
}

impl Standing {
    /// In place of those whose names start with `name`.
    pub fn set_signals(&mut self, name: &str, signals: impl IntoIterator<Item = CheckResult>) {
        self.signals.retain(|own| !own.name.starts_with(name));
        self.signals.extend(signals);
    }
}

pub struct Journal {
    runs: PathBuf,
    details: PathBuf,
}

impl Journal {
    pub fn of(lake: &Lake) -> Self {
        Self { runs: lake.zone(Zone::System).join("runs"), details: lake.details() }
    }

    fn save<T: Quoting>(&self, name: &Path, whole: &T) -> Result<()> {
        let mut record = whole.clone();
        let has_details = record.redact();
        if has_details {
            store::note_json(&self.details.join(name), whole)?;
        }
        store::note_json(&self.runs.join(name), &Entry { has_details, record })
    }

    /// They are only notes, so a damaged one is none.
    fn load<T: Quoting>(&self, name: &Path) -> Result<Option<T>> {
        let entry = store::read(&self.runs.join(name))?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let Some(Entry { has_details, record }) = entry else { return Ok(None) };
        let whole = has_details.then(|| store::read(&self.details.join(name))).transpose()?.flatten();
        Ok(Some(whole.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or(record)))
    }

    pub fn standing(&self, subject: &Subject) -> Result<Standing> {
        Ok(self.load(&Path::new(&subject.key()).join(STANDING))?.unwrap_or_default())
    }

    /// Records a run with its score. `update` brings the item's standing up to date first.
    pub fn record(
        catalog: Catalog,
        item: Item,
        mut run: RunRecord,
        update: impl FnOnce(&mut Standing) -> Result<()>,
    ) -> Result<RunRecord> {
        let (journal, folder) = (Self::of(catalog.lake), PathBuf::from(item.subject().key()));
        let mut standing = journal.standing(&item.subject())?;
        update(&mut standing)?;
        (run.subject, run.table) = (item.subject(), item.table());
        if run.command != "check" {
            standing.last_run = Some(run.clone());
        }
        run.score = Health::assess(item, &standing, run.slot.unwrap_or(run.started_at), catalog.project.timezone).score;
        // A model is looked at whenever anything has loaded.
        if !(matches!(item, Item::Model(_)) && run.status == "nothing_new") {
            journal.save(&folder.join(format!("{}.json", run.id())), &run)?;
        }
        journal.save(&folder.join(STANDING), &standing).map(|()| run)
    }

    /// The files of runs, relative to the journal.
    fn names(&self, subject: Option<&Subject>) -> Result<Vec<PathBuf>> {
        let folders =
            subject.map_or_else(|| store::list(&self.runs), |subject| Ok(vec![self.runs.join(subject.key())]))?;
        let files = concurrent_map(&folders, |folder| store::list(folder))?.into_iter().flatten();
        let is_run = |path: &PathBuf| {
            path.file_name()
                .and_then(|name| name.to_str()?.strip_suffix(".json"))
                .is_some_and(|id| id.parse::<u64>().is_ok())
        };
        Ok(files.filter(is_run).filter_map(|path| Some(path.strip_prefix(&self.runs).ok()?.to_owned())).collect())
    }

    /// Up to `most` runs whose ids are below `before`, the latest first.
    pub fn runs(&self, subject: Option<&Subject>, before: Option<&str>, most: usize) -> Result<Vec<RunRecord>> {
        let mut names = self.names(subject)?;
        names.retain(|name| before.is_none_or(|before| name.file_stem().is_some_and(|id| id < before)));
        names.sort_by_cached_key(|name| std::cmp::Reverse(name.file_name().map(ToOwned::to_owned)));
        names.truncate(most);
        Ok(concurrent_map(&names, |name| self.load(name))?.into_iter().flatten().collect())
    }

    /// Removes the records of the runs that started before `time`.
    pub fn expire(&self, time: DateTime<Utc>) -> Result<()> {
        let limit = RunRecord { started_at: time, ..RunRecord::default() }.id();
        let old = self.names(None)?.into_iter().filter(|name| name.file_stem().is_some_and(|id| id < limit.as_str()));
        let paths: Vec<PathBuf> = old.flat_map(|name| [self.details.join(&name), self.runs.join(name)]).collect();
        concurrent_map(&paths, |path| store::remove(path)).map(drop)
    }
}
