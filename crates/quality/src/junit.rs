//! Results as JUnit XML, which CI systems show.

use headwater_engine::{CheckResult, Verdict};

use crate::Health;

/// XML has no way to write most control characters.
fn escaped(text: &str) -> String {
    quick_xml::escape::escape(text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " "))
        .into_owned()
}

fn case(table: &str, result: &CheckResult) -> String {
    let message = escaped(&result.message);
    let rows: String = result.sample.iter().map(|row| escaped(&row.to_string()) + "\n").collect();
    let inside = match result.outcome {
        Verdict::Pass => String::new(),
        Verdict::Fail => format!("<failure message=\"{message}\">{rows}</failure>"),
        Verdict::Error if result.stops_the_write() => format!("<error message=\"{message}\"/>"),
        _ => format!("<system-out>warning: {message}</system-out>"),
    };
    format!("    <testcase classname=\"{}\" name=\"{}\">{inside}</testcase>\n", escaped(table), escaped(&result.name))
}

fn counts<'a>(results: impl Iterator<Item = &'a CheckResult> + Clone) -> String {
    let count = |outcome| results.clone().filter(|own| own.outcome == outcome && own.stops_the_write()).count();
    format!(
        "tests=\"{}\" failures=\"{}\" errors=\"{}\"",
        results.clone().count(),
        count(Verdict::Fail),
        count(Verdict::Error)
    )
}

pub fn junit(project: &str, tables: &[Health]) -> String {
    let suite = |Health { table, checks, .. }: &Health| {
        let cases: String = checks.iter().map(|result| case(table, result)).collect();
        format!("  <testsuite name=\"{}\" {}>\n{cases}  </testsuite>\n", escaped(table), counts(checks.iter()))
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"{}\" {}>\n{}</testsuites>\n",
        escaped(project),
        counts(tables.iter().flat_map(|table| &table.checks)),
        tables.iter().filter(|table| !table.checks.is_empty()).map(suite).collect::<String>()
    )
}
