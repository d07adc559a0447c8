use std::{
    collections::VecDeque,
    sync::{
        LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::JoinHandle,
};

use headwater_spec::Result;

pub const REQUESTS_AT_ONCE: usize = 16;

/// How many threads share a load: one more than the cores, since one is often waiting for the disk.
/// The cap bounds memory, as each thread holds a chunk.
pub fn threads() -> usize {
    static THREADS: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(16) + 1);
    *THREADS
}

/// Maps `items` on all threads, keeping their order. The first failure stops the rest.
pub fn parallel_map<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    map_on(threads(), items, map)
}

/// As [`parallel_map`], for work that mostly waits for a server.
pub fn concurrent_map<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    map_on(REQUESTS_AT_ONCE, items, map)
}

fn map_on<T: Sync, R: Send>(threads: usize, items: &[T], map: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index).filter(|_| !failed.load(Relaxed)) else { return done };
            done.push((index, map(item).inspect_err(|_| failed.store(true, Relaxed))));
        }
    };
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads.min(items.len())).map(|_| scope.spawn(work)).collect();
        let mut results = work();
        results.extend(
            helpers
                .into_iter()
                .flat_map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Jobs that run in the background, a few at a time, and whose results come in order.
pub struct Ordered<T> {
    running: VecDeque<JoinHandle<Result<T>>>,
}

impl<T> Default for Ordered<T> {
    fn default() -> Self {
        Self { running: VecDeque::new() }
    }
}

impl<T: Send + 'static> Ordered<T> {
    /// Starts a job. If all threads are taken, it first waits for the oldest, and gives its result.
    pub fn push(&mut self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Option<T>> {
        let oldest = if self.running.len() + 1 >= threads() { self.pop()? } else { None };
        self.running.push_back(std::thread::spawn(job));
        Ok(oldest)
    }

    /// The oldest job's result. `None` once all have been given.
    pub fn pop(&mut self) -> Result<Option<T>> {
        let join = |job: JoinHandle<_>| job.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.running.pop_front().map(join).transpose()
    }
}
