//! Ctrl-C, and the order to stop that a service manager gives.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

pub const INTERRUPTED: u8 = 130;
/// Then the process ends as if it were killed, which the next run recovers from.
const PATIENCE: Duration = Duration::from_secs(3);

/// From now on, a signal makes the work give up and clear away what it has begun.
pub fn stop_cleanly() {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else { return };
    let listen =
        async { signal(SignalKind::interrupt()).and_then(|first| Ok((first, signal(SignalKind::terminate())?))) };
    let Ok((mut interrupt, mut terminate)) = runtime.block_on(listen) else { return };
    std::thread::spawn(move || {
        let mut next = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        runtime.block_on(next());
        headwater::interrupt();
        runtime.block_on(async { tokio::time::timeout(PATIENCE, next()).await.ok() });
        std::process::exit(INTERRUPTED.into());
    });
}
