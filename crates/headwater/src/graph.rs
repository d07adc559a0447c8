//! The run graph, which projects and workflows share.

use headwater_spec::{Error, Result, graph::Task};
use parking_lot::{Condvar, Mutex, MutexGuard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Changed,
    Unchanged,
    /// Or was skipped because of a failure.
    Failed,
}

/// What became of the tasks that one needs.
pub struct Upstream {
    /// One that failed.
    pub failed: Option<usize>,
    pub has_changed: bool,
}

/// Calls `work` for each task once those that it waits for have ended. The tasks must hold no cycle.
pub fn run<R: Send>(tasks: &[Task], workers: usize, work: impl Fn(usize, Upstream) -> (R, Ending) + Sync) -> Vec<R> {
    let waiting: Vec<usize> = (0..tasks.len()).collect();
    let ended: Vec<Option<(R, Ending)>> = tasks.iter().map(|_| None).collect();
    let (state, progress) = (Mutex::new((waiting, ended)), Condvar::new());
    let worker = || {
        let mut state = state.lock();
        while !state.0.is_empty() {
            let (waiting, ended) = &mut *state;
            let is_ready = |&task: &usize| tasks[task].waits_for().all(|other| ended[other].is_some());
            let Some(task) = waiting.iter().position(is_ready).map(|position| waiting.remove(position)) else {
                progress.wait(&mut state);
                continue;
            };
            let that = |ending| {
                tasks[task].needs.iter().copied().find(|&need| ended[need].as_ref().is_some_and(|end| end.1 == ending))
            };
            let upstream = Upstream { failed: that(Ending::Failed), has_changed: that(Ending::Changed).is_some() };
            state.1[task] = Some(MutexGuard::unlocked(&mut state, || work(task, upstream)));
            progress.notify_all();
        }
    };
    std::thread::scope(|scope| {
        (1..workers.min(tasks.len())).for_each(|_| drop(scope.spawn(worker)));
        worker();
    });
    state.into_inner().1.into_iter().flatten().map(|(result, _)| result).collect()
}

/// The default number of tasks that run at once.
pub fn default_workers() -> usize {
    (headwater_rows::threads() - 1).min(4)
}

/// A fault in Headwater or a driver must not stop the other tasks. The next run recovers as from a kill.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    headwater_store::check_interrupt()?;
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::system("Headwater met an internal fault").remedy("please report it, with the message above"))
    })
}
