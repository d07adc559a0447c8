//! Prometheus's text format.

use headwater::{Health, Result};

use crate::Server;

type Gauge = (&'static str, &'static str, fn(&Health) -> Option<f64>);

const GAUGES: [Gauge; 7] = [
    ("last_run_success", "1 unless the last run failed", |own| {
        own.last_run.as_ref().map(|run| f64::from(!run.has_failed()))
    }),
    ("last_run_seconds", "How long the last run took", |own| own.last_run.as_ref().map(|run| run.seconds)),
    ("last_load_timestamp_seconds", "When rows last came", |own| own.loaded_at.map(|time| time.timestamp() as f64)),
    ("next_run_timestamp_seconds", "The schedule's next slot", |own| own.next_slot.map(|time| time.timestamp() as f64)),
    ("rows", "The rows of the main table", |own| own.rows.map(|rows| rows as f64)),
    ("quality_score", "From 0 to 100", |own| own.score.map(f64::from)),
    ("findings", "Checks and signals that did not pass", |own| {
        Some(own.checks.iter().filter(|own| !own.passed).count() as f64)
    }),
];

fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let samples: String =
        samples.into_iter().map(|(labels, value)| format!("headwater_{name}{labels} {value}\n")).collect();
    format!("# HELP headwater_{name} {help}.\n# TYPE headwater_{name} gauge\n{samples}")
}

pub fn text(server: &Server) -> Result<String> {
    let all = headwater::browse::health(&server.definition.project())?;
    let labels = |own: &Health| {
        let name = own.subject.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{{kind={},name=\"{name}\"}}", serde_json::json!(own.subject.kind))
    };
    let of_items = GAUGES
        .map(|(name, help, value)| family(name, help, all.iter().filter_map(|own| Some((labels(own), value(own)?)))));
    let own = [
        ("jobs_running", "Runs that are under way", server.jobs.running()),
        ("definition_problems", "What is wrong in the project's files now", server.definition.problems().len()),
    ];
    Ok(own.map(|(name, help, count)| family(name, help, [(String::new(), count as f64)])).concat() + &of_items.concat())
}
