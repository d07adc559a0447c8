//! Runs in the background, and how far they have come.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use chrono::{DateTime, Utc};
use headwater::{Error, Observer, Outcome, Project, Result, RunOptions, RunReport};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Server;

const KEPT: usize = 200;
/// Of those that the API starts.
const MAX_REQUESTED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Schedule,
    Request,
}

#[derive(Clone, Debug, Serialize)]
pub struct Job {
    pub id: u64,
    trigger: Trigger,
    /// Empty means the whole project.
    only: Vec<String>,
    /// `running`, `succeeded` or `failed`.
    state: &'static str,
    started_at: DateTime<Utc>,
    /// Of the items that are at work.
    progress: BTreeMap<String, Progress>,
    /// What `run --json` prints, once the job has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    report: Option<Value>,
}

#[derive(Clone, Debug, Default, Serialize)]
struct Progress {
    bytes: u64,
    /// 0 if it is not known.
    total_bytes: u64,
    rows: u64,
    /// For another run of the same item.
    is_waiting: bool,
}

#[derive(Default)]
pub struct Jobs(Mutex<State>);

#[derive(Default)]
struct State {
    started: u64,
    running: BTreeMap<u64, Job>,
    /// Those that were requested. The journal has the rest.
    ended: VecDeque<Job>,
    /// An entity has loaded.
    has_news: bool,
    is_closed: bool,
}

impl Jobs {
    /// The latest first, without their reports.
    pub fn list(&self) -> Vec<Job> {
        let state = self.0.lock();
        let brief = |job: &Job| Job { report: None, only: job.only.clone(), progress: job.progress.clone(), ..*job };
        state.running.values().rev().chain(&state.ended).map(brief).collect()
    }

    pub fn get(&self, id: u64) -> Option<Job> {
        let state = self.0.lock();
        state.running.get(&id).or(state.ended.iter().find(|job| job.id == id)).cloned()
    }

    pub fn running(&self) -> usize {
        self.0.lock().running.len()
    }

    pub fn are_running(&self) -> bool {
        self.running() > 0
    }

    pub fn take_news(&self) -> bool {
        std::mem::take(&mut self.0.lock().has_news)
    }

    /// No more are started.
    pub fn close(&self) {
        self.0.lock().is_closed = true;
    }

    fn add(&self, trigger: Trigger, only: &[String]) -> Result<Job> {
        let mut state = self.0.lock();
        if state.is_closed {
            return Err(Error::system("the server is stopping"));
        }
        let requested = state.running.values().filter(|job| job.trigger == Trigger::Request);
        if trigger == Trigger::Request && requested.count() >= MAX_REQUESTED {
            return Err(Error::data(format!("{MAX_REQUESTED} runs are under way")).remedy("wait for one to end"));
        }
        state.started += 1;
        let (id, only) = (state.started, only.to_vec());
        let job = Job {
            id,
            trigger,
            only,
            state: "running",
            started_at: Utc::now(),
            progress: BTreeMap::new(),
            report: None,
        };
        state.running.insert(id, job.clone());
        Ok(job)
    }

    fn end(&self, id: u64, result: &Result<RunReport>) {
        let (mut state, is_ok) = (self.0.lock(), result.as_ref().is_ok_and(RunReport::succeeded));
        state.has_news |= result.iter().flat_map(|report| &report.entities).any(|entity| entity.batches > 0);
        if let Some(job) = state.running.remove(&id).filter(|job| job.trigger == Trigger::Request) {
            let mut report = result.as_ref().map_or_else(|error| json!({"errors": [error]}), |report| json!(report));
            report["ok"] = is_ok.into();
            let ended = if is_ok { "succeeded" } else { "failed" };
            state.ended.push_front(Job { state: ended, progress: BTreeMap::new(), report: Some(report), ..job });
            state.ended.truncate(KEPT);
        }
    }
}

struct Watcher<'a>(&'a Jobs, u64);

impl Watcher<'_> {
    fn set(&self, name: &str, progress: Option<Progress>) {
        if let Some(job) = self.0.0.lock().running.get_mut(&self.1) {
            job.progress.remove(name);
            job.progress.extend(progress.map(|progress| (name.to_owned(), progress)));
        }
    }
}

impl Observer for Watcher<'_> {
    fn progress(&self, entity: &str, bytes: u64, total_bytes: u64) {
        self.set(entity, Some(Progress { bytes, total_bytes, ..Progress::default() }));
    }

    fn waiting(&self, entity: &str) {
        self.set(entity, Some(Progress { is_waiting: true, ..Progress::default() }));
    }

    fn rows(&self, name: &str, rows: u64) {
        self.set(name, Some(Progress { rows, ..Progress::default() }));
    }

    fn finished(&self, name: &str) {
        self.set(name, None);
    }
}

impl Server {
    /// Starts a run. `on_end` hears whether it succeeded.
    pub(crate) fn start(
        self: &Arc<Self>,
        project: Arc<Project>,
        trigger: Trigger,
        options: RunOptions,
        on_end: impl FnOnce(bool) + Send + 'static,
    ) -> Result<Job> {
        let (job, server) = (self.jobs.add(trigger, &options.only)?, self.clone());
        std::thread::spawn(move || {
            let run =
                std::panic::AssertUnwindSafe(|| headwater::run(&project, &options, &Watcher(&server.jobs, job.id)));
            let result =
                std::panic::catch_unwind(run).unwrap_or_else(|_| Err(Error::system("Headwater met an internal fault")));
            match &result {
                Ok(report) => server.log_report(report),
                Err(error) => server.log(format!("error: {error}")),
            }
            server.jobs.end(job.id, &result);
            on_end(result.is_ok_and(|report| report.succeeded()));
        });
        Ok(job)
    }

    fn log_report(&self, report: &RunReport) {
        let log = |name: &str, done: Option<String>, warnings: &[Error], errors: &[Error]| {
            done.iter().for_each(|done| self.log(format!("{name}: {done}")));
            warnings.iter().for_each(|warning| self.log(format!("warning: {name}: {warning}")));
            errors.iter().for_each(|error| self.log(format!("error: {name}: {error}")));
        };
        for own in report.entities.iter().chain(report.models.iter().map(|model| &model.run)) {
            let headwater::Counts { read, inserted, updated, deleted, rejected } = own.rows;
            let counts =
                format!("{read} read, {inserted} inserted, {updated} updated, {deleted} deleted, {rejected} rejected");
            log(&own.name, (own.status == Outcome::Loaded).then_some(counts), &own.warnings, &own.errors);
        }
        for own in &report.pipelines {
            let has_written = own.status == headwater::pipeline::Status::Success;
            log(
                &own.pipeline_name,
                has_written.then(|| format!("{} written", own.rows_written)),
                &own.warnings,
                &own.errors,
            );
        }
        log(&report.project, None, &report.warnings, &[]);
    }
}
