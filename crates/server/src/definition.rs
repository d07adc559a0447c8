//! The project as its files last described it without a fault.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use headwater::{
    Error, Invocation, Problems, Project,
    edit::{Edit, Edited},
};
use parking_lot::{Mutex, RwLock};

/// Opening may ask a store for secrets, so files that are broken are not tried at every look.
const RETRY: Duration = Duration::from_secs(3);

pub struct Definition {
    pub invocation: Invocation,
    /// With what is wrong in the files now.
    state: RwLock<(Arc<Project>, Problems)>,
    /// When the files last failed to open. It is held while they are read or written.
    failed_at: Mutex<Option<Instant>>,
}

impl Definition {
    pub fn open(file: Option<&Path>, invocation: Invocation) -> Result<Self, Problems> {
        let project = Arc::new(headwater::open(file, &invocation)?);
        Ok(Self { invocation, state: RwLock::new((project, Vec::new())), failed_at: Mutex::default() })
    }

    pub fn project(&self) -> Arc<Project> {
        self.state.read().0.clone()
    }

    pub fn problems(&self) -> Problems {
        self.state.read().1.clone()
    }

    /// Picks up edits, and logs what came of them.
    pub fn refresh(&self, log: fn(&str)) {
        let mut failed_at = self.failed_at.lock();
        if failed_at.is_none_or(|time| time.elapsed() >= RETRY) {
            self.reload(&mut failed_at, log);
        }
    }

    fn reload(&self, failed_at: &mut Option<Instant>, log: fn(&str)) {
        let project = self.project();
        if failed_at.is_none() && project.files.are_current() {
            return;
        }
        let opened = headwater::open(Some(&project.files.main), &self.invocation);
        *failed_at = opened.is_err().then(Instant::now);
        match opened {
            Ok(project) => {
                *self.state.write() = (Arc::new(project), Vec::new());
                log("the project was read again");
            }
            Err(problems) if problems != self.problems() => {
                problems.iter().for_each(|problem| log(&format!("error: {problem}")));
                log("the last good project keeps running");
                self.state.write().1 = problems;
            }
            Err(_) => {}
        }
    }

    pub fn edit(&self, edit: &Edit, dry_run: bool, log: fn(&str)) -> Result<Edited, Problems> {
        let mut failed_at = self.failed_at.lock();
        self.reload(&mut failed_at, log);
        if failed_at.is_some() {
            return Err([vec![Error::definition("the project's files must be mended first")], self.problems()].concat());
        }
        edit.apply(&self.project(), &self.invocation, dry_run).inspect(|_| self.reload(&mut failed_at, log))
    }
}
