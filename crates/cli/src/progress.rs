use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use headwater::Observer;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

/// A shorter run shows no bar.
const QUIET_TIME: Duration = Duration::from_millis(300);

/// A bar on a terminal's standard error for each item that is running.
pub struct Progress {
    started: Instant,
    all: MultiProgress,
    bars: Mutex<HashMap<String, ProgressBar>>,
}

impl Progress {
    pub fn new() -> Self {
        Self { started: Instant::now(), all: MultiProgress::new(), bars: Mutex::default() }
    }

    /// Updates an item's bar, which shows `amount`.
    fn update(&self, name: &str, amount: &str, update: impl FnOnce(&ProgressBar)) {
        if self.started.elapsed() >= QUIET_TIME {
            update(self.bars.lock().entry(name.to_owned()).or_insert_with(|| self.add_bar(name, amount)));
        }
    }

    fn add_bar(&self, entity: &str, amount: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(&format!("{{spinner}} {{prefix}} {amount} {{elapsed}} {{msg}}"));
        let bar = self.all.add(
            ProgressBar::no_length()
                .with_style(style.expect("the template is valid").progress_chars("=> "))
                .with_prefix(entity.to_owned()),
        );
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }
}

impl Observer for Progress {
    fn progress(&self, entity: &str, done: u64, total: u64) {
        let amount = if total > 0 { "[{bar:30}] {decimal_bytes}/{decimal_total_bytes}" } else { "{decimal_bytes}" };
        self.update(entity, amount, |bar| {
            bar.set_length(total);
            bar.set_position(done);
            bar.set_message(if done >= total && total > 0 { "writing tables" } else { "reading" });
        });
    }

    fn rows(&self, name: &str, rows: u64) {
        self.update(name, "{human_pos} rows", |bar| bar.set_position(rows));
    }

    fn waiting(&self, entity: &str) {
        self.all.suspend(|| eprintln!("{entity}: waiting for another run to finish"));
    }

    fn finished(&self, name: &str) {
        if let Some(bar) = self.bars.lock().remove(name) {
            bar.finish_and_clear();
        }
    }
}
