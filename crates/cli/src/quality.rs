//! The `check` and `profile` commands.

use std::process::ExitCode;

use headwater::{CheckOptions, ColumnProfile, Health, Project, TableProfile, Verdict, pipeline::PipelineOptions};
use serde_json::{Value, json};

use crate::{
    Failure,
    arguments::{Arguments, CheckArguments},
    display::{aligned, count, or_dash, printable},
    emit,
    progress::Progress,
};

const BAR_WIDTH: u64 = 20;
const SHOWN_VALUES: usize = 5;
const SHOWN_CHARACTERS: usize = 40;

pub fn check(project: &Project, given: &CheckArguments, arguments: &Arguments) -> Result<ExitCode, Failure> {
    let at = given.at.as_ref().map(|text| headwater::parse_time(text, project.timezone)).transpose()?;
    let report =
        headwater::check(project, &CheckOptions { only: given.only.clone(), at, memory: arguments.memory_limit })?;
    if let Some(path) = &given.junit {
        emit(&headwater::junit(&report.project, &report.tables), Some(path))?;
    }
    let results = || report.tables.iter().flat_map(|table| &table.checks);
    let [passed, failed] =
        [|own: &&headwater::CheckResult| own.passed, |own: &&headwater::CheckResult| own.stops_the_write()]
            .map(|is| results().filter(is).count());
    let warnings = count((results().count() - passed - failed) as u64, "warnings");
    let total = format!("{passed} passed, {failed} failed, {warnings}. Quality score: {}\n", or_dash(report.score));
    arguments.show(json!(report), findings(&report.tables, true) + &total);
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A line for each result, or only for those that did not pass.
pub fn findings(tables: &[Health], shows_all: bool) -> String {
    let mut lines = Vec::new();
    for Health { table, checks, .. } in tables {
        // `status` prints a failed run's errors in full.
        for result in checks.iter().filter(|result| shows_all || (!result.passed && result.name != "failed_run")) {
            let outcome = if result.outcome == Verdict::Fail {
                "FAIL".to_owned()
            } else {
                format!("{:?}", result.outcome).to_lowercase()
            };
            lines.push(vec![outcome, table.clone(), result.name.clone(), result.message.clone()]);
            let rows = result.sample.iter().filter(|_| shows_all && !result.passed);
            lines.extend(rows.map(|row| vec![String::new(), String::new(), String::new(), row.to_string()]));
        }
    }
    aligned(&lines)
}

pub fn profile(name: &str, project: Option<&Project>, suggests: bool, arguments: &Arguments) -> Result<(), Failure> {
    let progress = Progress::new();
    let options =
        PipelineOptions { project, memory: arguments.memory_limit, observer: &progress, ..Default::default() };
    let profiled = headwater::profile(name, &options)?;
    if suggests {
        let checks = headwater::suggest_checks(&profiled, &options)?;
        let lines: String = checks.iter().map(|check| format!("  - {}\n", flow(check))).collect();
        arguments.show(
            json!({"checks": checks}),
            printable(&format!("checks:{}\n{lines}", if lines.is_empty() { " []" } else { "" })),
        );
    } else {
        arguments.show(json!(profiled.profile), described(&profiled.profile));
    }
    Ok(())
}

/// YAML on one line.
fn flow(value: &Value) -> String {
    match value {
        Value::Object(keys) => {
            format!("{{{}}}", Vec::from_iter(keys.iter().map(|(key, own)| format!("{key}: {}", flow(own)))).join(", "))
        }
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::String(text) if text != "0" => headwater::yaml_scalar(text),
        other => other.to_string().replace('"', ""),
    }
}

fn short(text: &str) -> String {
    let text = text.replace('\n', "\\n");
    if text.chars().count() > SHOWN_CHARACTERS {
        text.chars().take(SHOWN_CHARACTERS - 1).chain(['…']).collect()
    } else {
        text
    }
}

fn sparkline(bins: &[(String, u64)]) -> String {
    let most = bins.iter().map(|(_, count)| *count).max().unwrap_or(1);
    bins.iter()
        .map(|(_, count)| [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(count * 8).div_ceil(most) as usize])
        .collect()
}

fn column(own: &ColumnProfile, rows: u64) -> String {
    let share = |count: u64| format!("{:.1}%", 100.0 * count as f64 / rows.max(1) as f64);
    let rounded = |mean: f64| {
        if (1e-3..1e15).contains(&mean.abs()) {
            ((mean * 1e4).round() / 1e4).to_string()
        } else {
            format!("{mean:.4e}")
        }
    };
    let about = if own.is_exact { "" } else { "about " };
    let nulls = if own.nulls == 0 {
        "no nulls".to_owned()
    } else {
        format!("{} ({})", count(own.nulls, "nulls"), share(own.nulls))
    };
    let mut lines = Vec::new();
    let mut add = |label: &str, text: Option<String>| lines.extend(text.map(|text| vec![format!("  {label}"), text]));
    add("values", own.is_private.then(|| "not shown: it is masked or sensitive".to_owned()));
    add("range", own.min.as_ref().zip(own.max.as_ref()).map(|(min, max)| format!("{} to {}", short(min), short(max))));
    add("mean", own.mean.map(|mean| if mean == 0.0 { "0".to_owned() } else { rounded(mean) }));
    let lengths = own.min_length.zip(own.max_length).zip(own.mean_length);
    add("length", lengths.map(|((min, max), mean)| format!("{min} to {max}, mean {mean:.1}")));
    let spread = (own.histogram.len() > 1 && own.distinct > SHOWN_VALUES as u64)
        .then(|| format!("▕{}▏", sparkline(&own.histogram)));
    add(if lengths.is_some() { "lengths" } else { "histogram" }, spread);
    let frequent = own.frequent.iter().take(SHOWN_VALUES).filter(|_| own.frequent[0].1 > 1).map(|(value, count)| {
        let bar = "█".repeat((count * BAR_WIDTH).div_ceil(own.frequent[0].1) as usize);
        vec![format!("  {}", short(value)), format!("{bar:<20} {count} ({})", share(*count))]
    });
    let heading = printable(&format!("\n{}  {}, {nulls}, {about}{} distinct\n", own.name, own.data_type, own.distinct));
    heading + &aligned(&lines.into_iter().chain(frequent).collect::<Vec<_>>())
}

fn described(TableProfile { table, rows, columns }: &TableProfile) -> String {
    printable(&format!("{table}: {}, {}\n", count(*rows, "rows"), count(columns.len() as u64, "columns")))
        + &columns.iter().map(|own| column(own, *rows)).collect::<String>()
}
