//! Stopping a run: on request, and in tests at each of its durable steps.

use std::{
    io,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use headwater_spec::{Error, Result};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes all work in the process give up, but for commits that are under way.
pub fn interrupt() {
    IS_INTERRUPTED.store(true, Relaxed);
}

pub fn check_interrupt() -> Result<()> {
    if IS_INTERRUPTED.load(Relaxed) { Err(Error::system("the run was interrupted")) } else { Ok(()) }
}

/// A failure point before a step that changes another system.
pub fn failure_point(step: &str) {
    before_step(step, Path::new(""));
}

pub(crate) fn before_write(step: &str, path: &Path) -> io::Result<()> {
    if before_step(step, path) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
}

/// A failure point, named after the step that follows it. With `HEADWATER_FAIL=kill:N` the process dies at the Nth,
/// and with `full:N` the disk is full from there on, which is what the result says.
#[cfg(debug_assertions)]
pub(crate) fn before_step(step: &str, path: &Path) -> bool {
    use std::sync::{LazyLock, atomic::AtomicUsize};
    static PASSED: AtomicUsize = AtomicUsize::new(0);
    static FAULT: LazyLock<Option<(bool, usize)>> = LazyLock::new(|| {
        let setting = std::env::var("HEADWATER_FAIL").ok()?;
        setting.split_once(':').and_then(|(fault, number)| Some((fault == "kill", number.parse().ok()?)))
    });
    let Some((kills, wanted)) = *FAULT else { return false };
    let number = PASSED.fetch_add(1, Relaxed) + 1;
    if number == wanted {
        eprintln!("failure point {number}: {step} {}", path.display());
    }
    if kills && number >= wanted {
        // It runs no destructor, so it leaves what a kill would.
        std::process::exit(137);
    }
    number >= wanted
}

#[cfg(not(debug_assertions))]
pub(crate) fn before_step(_: &str, _: &Path) -> bool {
    false
}
