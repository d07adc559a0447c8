//! Ctrl-C, and the order to stop that a service manager gives.

use std::time::Duration;

use headwater::{Error, Result};
use tokio::{
    runtime::Runtime,
    signal::unix::{Signal, SignalKind, signal},
};

pub const INTERRUPTED: u8 = 130;
/// Then the process ends as if it were killed, which the next run recovers from.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Stop(Signal, Signal);

impl Stop {
    pub async fn next(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
    }
}

/// From now on, signals do not end the process.
pub fn listen() -> Result<(Runtime, Stop)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::system)?;
    let stop = runtime.block_on(async {
        std::io::Result::Ok(Stop(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    });
    Ok((runtime, stop.map_err(Error::system)?))
}

/// From now on, a signal makes the work give up and clear away what it has begun.
pub fn stop_cleanly() {
    let Ok((runtime, mut stop)) = listen() else { return };
    std::thread::spawn(move || {
        runtime.block_on(stop.next());
        headwater::interrupt();
        runtime.block_on(async { tokio::time::timeout(PATIENCE, stop.next()).await.ok() });
        std::process::exit(INTERRUPTED.into());
    });
}
