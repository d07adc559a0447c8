//! Runs as OpenLineage events and as an OpenTelemetry trace. They carry names and counts, and never a message or a value.

use chrono::{DateTime, Utc};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::{
    RunRecord,
    lineage::{Direction, Lineage, Table},
    signals::SIGNAL,
};

const PRODUCER: &str = concat!("urn:headwater:", env!("CARGO_PKG_VERSION"));
const SPECIFICATION: &str = "https://openlineage.io/spec";

fn facet(version: &str, name: &str, mut content: Value) -> Value {
    content["_producer"] = PRODUCER.into();
    content["_schemaURL"] = format!("{SPECIFICATION}/facets/{version}/{name}.json#/$defs/{name}").into();
    content
}

/// A START event and a COMPLETE or a FAIL for each run.
pub fn open_lineage(namespace: &str, runs: &[RunRecord], lineage: &Lineage) -> Vec<Value> {
    let links = lineage.links(Direction::Upstream);
    let dataset = |name: &String| json!({"namespace": namespace, "name": name});
    let output = |table: &Table, run: &RunRecord| {
        let fields = Value::from_iter(
            table.columns.iter().map(|own| json!({"name": own.name, "type": own.data_type.as_deref().unwrap_or("")})),
        );
        let origins = |place| {
            let inputs = links
                .from(&place)
                .iter()
                .map(|(from, _)| json!({"namespace": namespace, "name": from.table, "field": from.column}));
            (place.column.clone(), json!({"inputFields": Value::from_iter(inputs)}))
        };
        let mut output = dataset(&table.name);
        output["facets"] = json!({
            "schema": facet("1-1-1", "SchemaDatasetFacet", json!({"fields": fields})),
            "columnLineage": facet("1-2-0", "ColumnLineageDatasetFacet", json!({"fields": Map::from_iter(table.places().map(origins))})),
        });
        if table.name == run.table && !run.has_failed() {
            let rows = json!({"rowCount": run.rows.inserted + run.rows.updated});
            output["outputFacets"] =
                json!({"outputStatistics": facet("1-0-2", "OutputStatisticsOutputDatasetFacet", rows)});
            let checks = run.checks.iter().filter(|own| own.kind != SIGNAL);
            let assertions = Value::from_iter(checks.map(|own| json!({"assertion": own.name, "success": own.passed})));
            output["facets"]["dataQualityAssertions"] =
                facet("1-0-1", "DataQualityAssertionsDatasetFacet", json!({"assertions": assertions}));
        }
        output
    };
    let events = |run: &RunRecord| {
        let is_made = |table: &&Table| table.owner.as_ref() == Some(&run.subject) || table.name == run.table;
        let made = || lineage.tables.iter().filter(is_made);
        let inputs: std::collections::BTreeSet<&String> = made().flat_map(|table| &table.inputs).collect();
        let (id, job) =
            (Uuid::new_v4().to_string(), format!("{:?}.{}", run.subject.kind, run.subject.name).to_lowercase());
        [("START", run.started_at), (if run.has_failed() { "FAIL" } else { "COMPLETE" }, run.ended_at())].map(|(kind, time)| {
            json!({
                "eventType": kind,
                "eventTime": time,
                "producer": PRODUCER,
                "schemaURL": format!("{SPECIFICATION}/2-0-2/OpenLineage.json#/$defs/RunEvent"),
                "run": {"runId": id},
                "job": {"namespace": namespace, "name": job},
                "inputs": Value::from_iter(inputs.iter().map(|name| dataset(name))),
                "outputs": Value::from_iter(made().map(|table| if kind == "START" { dataset(&table.name) } else { output(table, run) })),
            })
        })
    };
    runs.iter().flat_map(events).collect()
}

fn attributes(values: Value) -> Value {
    let typed = |value: &Value| {
        if value.is_u64() { json!({"intValue": value.to_string()}) } else { json!({"stringValue": value}) }
    };
    let present = values.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    present.map(|(key, value)| json!({"key": key, "value": typed(value)})).collect()
}

/// The body of an OTLP/HTTP request in JSON: a span for the whole run, and one in it for each item.
pub fn trace(service: &str, project: &str, runs: &[RunRecord]) -> Value {
    let id = |digits: usize| Uuid::new_v4().simple().to_string()[32 - digits..].to_owned();
    let (trace, root) = (id(32), id(16));
    let span = |name: &str, id: &str, times: [Option<DateTime<Utc>>; 2], has_failed: bool, notes: Value| {
        let [start, end] = times.map(|time| time.and_then(|time| time.timestamp_nanos_opt()).unwrap_or(0).to_string());
        json!({
            "traceId": trace,
            "spanId": id,
            "parentSpanId": if id == root { "" } else { &root },
            "name": name,
            "kind": 1,
            "startTimeUnixNano": start,
            "endTimeUnixNano": end,
            "attributes": attributes(notes),
            "status": {"code": if has_failed { 2 } else { 1 }},
        })
    };
    let of_run = |run: &RunRecord| {
        let rows = run.rows;
        let notes = json!({"headwater.table": run.table, "headwater.status": run.status, "headwater.rows.read": rows.read,
            "headwater.rows.inserted": rows.inserted, "headwater.rows.updated": rows.updated, "headwater.rows.deleted": rows.deleted,
            "headwater.rows.rejected": rows.rejected});
        span(&run.subject.name, &id(16), [Some(run.started_at), Some(run.ended_at())], run.has_failed(), notes)
    };
    let times = [runs.iter().map(|run| run.started_at).min(), runs.iter().map(RunRecord::ended_at).max()];
    let whole = span(
        &format!("run {project}"),
        &root,
        times,
        runs.iter().any(RunRecord::has_failed),
        json!({"headwater.project": project}),
    );
    json!({"resourceSpans": [{
        "resource": {"attributes": attributes(json!({"service.name": service}))},
        "scopeSpans": [{
            "scope": {"name": "headwater", "version": env!("CARGO_PKG_VERSION")},
            "spans": Value::from_iter([whole].into_iter().chain(runs.iter().map(of_run))),
        }],
    }]})
}
