use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use headwater::{EntityReport, Observer};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

/// A shorter run shows no bar.
const QUIET_TIME: Duration = Duration::from_millis(300);

/// A bar on a terminal's standard error for each entity that is loading.
pub struct Progress {
    started: Instant,
    all: MultiProgress,
    bars: Mutex<HashMap<String, ProgressBar>>,
}

impl Progress {
    pub fn new() -> Self {
        Self { started: Instant::now(), all: MultiProgress::new(), bars: Mutex::default() }
    }

    fn add_bar(&self, entity: &str, has_total: bool) -> ProgressBar {
        let amount = if has_total { "[{bar:30}] {decimal_bytes}/{decimal_total_bytes}" } else { "{decimal_bytes}" };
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
        if self.started.elapsed() >= QUIET_TIME {
            let mut bars = self.bars.lock();
            let bar = bars.entry(entity.to_owned()).or_insert_with(|| self.add_bar(entity, total > 0));
            bar.set_length(total);
            bar.set_position(done);
            bar.set_message(if done >= total && total > 0 { "writing tables" } else { "reading" });
        }
    }

    fn waiting(&self, entity: &str) {
        self.all.suspend(|| eprintln!("{entity}: waiting for another run to finish"));
    }

    fn finished(&self, report: &EntityReport) {
        if let Some(bar) = self.bars.lock().remove(&report.name) {
            bar.finish_and_clear();
        }
    }
}
