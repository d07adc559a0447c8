//! Sends a run to the OpenLineage and OpenTelemetry endpoints that the usual variables name.

use headwater_connectors::Poster;
use headwater_quality::telemetry;
use headwater_spec::{Error, Project, Result};

use super::record;
use crate::RunReport;

/// An endpoint that cannot be reached gives a warning, and fails nothing.
pub fn send(project: &Project, report: &RunReport) -> Vec<Error> {
    let get = |name: &str| project.variables.get(name).filter(|value| !value.is_empty());
    let below = |url: String, path: &str| format!("{}/{}", url.trim_end_matches('/'), path.trim_start_matches('/'));
    let lineage_url =
        get("OPENLINEAGE_URL").map(|url| below(url, &get("OPENLINEAGE_ENDPOINT").unwrap_or("api/v1/lineage".into())));
    let traces_url = get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .or(get("OTEL_EXPORTER_OTLP_ENDPOINT").map(|url| below(url, "v1/traces")));
    let runs = if lineage_url.is_some() || traces_url.is_some() { record::all(project, report) } else { Vec::new() };
    let send_events = |url: String| -> Result<()> {
        let key = get("OPENLINEAGE_API_KEY").map(|key| ("authorization".to_owned(), format!("Bearer {key}")));
        let (poster, namespace) =
            (Poster::new(&url, key)?, get("OPENLINEAGE_NAMESPACE").unwrap_or(project.name.clone()));
        telemetry::open_lineage(&namespace, &runs, &super::recorded_lineage(project)?)
            .iter()
            .try_for_each(|event| poster.post(event))
    };
    let send_trace = |url: String| -> Result<()> {
        let listed = get("OTEL_EXPORTER_OTLP_HEADERS").unwrap_or_default();
        let decoded = |text: &str| percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let headers = listed
            .split(',')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (decoded(name), decoded(value)));
        let service = get("OTEL_SERVICE_NAME").unwrap_or("headwater".to_owned());
        Poster::new(&url, headers)?.post(&telemetry::trace(&service, &project.name, &runs))
    };
    let failures = [
        ("OpenLineage", lineage_url.filter(|_| !runs.is_empty()).and_then(|url| send_events(url).err())),
        ("OpenTelemetry", traces_url.filter(|_| !runs.is_empty()).and_then(|url| send_trace(url).err())),
    ];
    let warning = |(name, failure): (&str, Option<Error>)| {
        Some(Error::system(format!("nothing more was sent to {name}: {}", failure?.message)))
    };
    failures.into_iter().filter_map(warning).collect()
}
