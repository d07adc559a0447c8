//! Tells a project's `webhook` when something starts to fail, and when it recovers.

use headwater_connectors::Poster;
use headwater_lake::Lake;
use headwater_quality::{Item, Journal, Subject};
use headwater_spec::{Error, Project, Result};
use serde_json::json;

use crate::{RunReport, quality::record};

/// Those of `items` whose last run failed. They come from the journal, so a restart repeats no message.
pub fn failing(project: &Project, lake: &Lake, items: &[Item]) -> Result<Vec<Subject>> {
    let mut failing = Vec::new();
    for subject in items.iter().filter(|_| project.webhook.is_some()).map(|item| item.subject()) {
        failing.extend(
            Journal::of(lake).standing(&subject)?.last_run.is_some_and(|run| run.has_failed()).then_some(subject),
        );
    }
    Ok(failing)
}

pub fn notify(project: &Project, report: &RunReport, failing: &[Subject]) -> Result<()> {
    let Some(url) = project.webhook.as_ref().map(|url| url.expose()).filter(|url| !url.is_empty()) else {
        return Ok(());
    };
    let mut news =
        record::all(project, report).into_iter().filter(|run| run.has_failed() != failing.contains(&run.subject));
    let sent = news.try_for_each(|run| {
        let event = if run.has_failed() { "failed" } else { "recovered" };
        let cause = run.errors.first().map(|error| format!(": {}", error.summary())).unwrap_or_default();
        // Chat services read `<…>` in `text` as a link or a mention.
        let text = format!("{}: {} {event}{cause}", project.name, run.subject.name)
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        Poster::new(url, [])?.post(&json!({
            "event": event, "project": project.name, "kind": run.subject.kind, "name": run.subject.name,
            "slot": run.slot, "time": run.ended_at(), "errors": run.errors, "text": text,
        }))
    });
    // The URL's path is often its password.
    let path = url.splitn(4, '/').nth(3).filter(|path| !path.is_empty()).unwrap_or(url);
    sent.map_err(|error| Error::system(format!("the webhook was not told: {}", error.message.replace(path, "…"))))
}
