//! Results as text for people.

use chrono::{DateTime, Utc};
use headwater::{
    Counts, EntityReport, EntityStatus, Health, HistoryEntry, Kind, ModelReport, ModelStatus, Outcome, Project,
    RunReport,
    pipeline::{Input, Pipeline, PipelineReport, Sink, Status},
    workflow::{Workflow, WorkflowReport},
};
use serde_json::{Value, json};

/// Escapes control characters but the line end, so that a file's text cannot command the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|c| if c.is_control() && c != '\n' { c.escape_default().collect() } else { vec![c] })
        .collect()
}

/// Lines of cells in aligned columns.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter(|row| column + 1 < row.len()).map(|row| row[column].chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    printable(&rows.iter().map(line).collect::<String>())
}

fn counts(rows: &Counts) -> String {
    let Counts { read, inserted, updated, deleted, rejected } = rows;
    format!("{read} read, {inserted} inserted, {updated} updated, {deleted} deleted, {rejected} rejected")
}

fn summary(entity: &EntityReport) -> String {
    let batches = if entity.batches > 1 { format!(" in {} batches", entity.batches) } else { String::new() };
    let loaded = format!("{}{batches}, {:.2} s", counts(&entity.rows), entity.seconds);
    match entity.status {
        Outcome::Loaded => loaded,
        Outcome::Restored => {
            let changes =
                if entity.rows == Counts::default() { String::new() } else { format!(": {}", counts(&entity.rows)) };
            entity.version.map_or("restored: it had those rows already".to_owned(), |version| {
                format!("restored as version {version}{changes}")
            })
        }
        Outcome::Erased if entity.rows.deleted == 0 => "bronze has no row of that key".to_owned(),
        Outcome::Erased => format!(
            "{} erased from bronze, and the key from the archive and all history",
            count(entity.rows.deleted, "rows")
        ),
        Outcome::Skipped => format!("skipped: {}", entity.reason.as_deref().unwrap_or("")),
        Outcome::Failed if entity.batches > 0 => format!("failed in part: {loaded}"),
        Outcome::Failed => "failed".to_owned(),
        Outcome::AlreadyLoaded => "nothing to do: this slot has been loaded".to_owned(),
        Outcome::NothingNew => {
            entity.reason.as_ref().map_or("nothing new".to_owned(), |reason| format!("nothing new: {reason}"))
        }
    }
}

fn unresolved(counts: &std::collections::BTreeMap<String, u64>) -> impl Iterator<Item = String> {
    counts
        .iter()
        .filter(|(_, rows)| **rows > 0)
        .map(|(name, rows)| format!("{} whose {name} is not there", count(*rows, "rows")))
}

fn model_lines(model: &ModelReport, is_verbose: bool) -> Vec<Vec<String>> {
    let run = &model.run;
    let afresh =
        run.reason.iter().filter(|_| run.status == Outcome::Loaded).map(|reason| format!("built afresh: {reason}"));
    let notes = afresh.chain(unresolved(&model.unresolved)).map(|note| vec![String::new(), note]);
    let tables = run.children.iter().filter(|_| is_verbose).map(|(name, rows)| vec![name.clone(), counts(rows)]);
    [vec![format!("core.{}", run.name), summary(run)]].into_iter().chain(notes).chain(tables).collect()
}

fn entity_lines(entity: &EntityReport) -> Vec<Vec<String>> {
    let children = entity.children.iter().map(|(name, rows)| vec![name.clone(), counts(rows)]);
    let changes = entity.schema_changes.iter().map(|change| vec![String::new(), change.clone()]);
    [vec![entity.name.clone(), summary(entity)]].into_iter().chain(children).chain(changes).collect()
}

/// `what` is in the plural.
pub fn count(count: u64, what: &str) -> String {
    let singular =
        what.strip_suffix("ies").map_or_else(|| what.trim_end_matches('s').to_owned(), |stem| format!("{stem}y"));
    format!("{count} {}", if count == 1 { &singular } else { what })
}

fn pipeline_lines(name: String, report: &PipelineReport, is_verbose: bool) -> Vec<Vec<String>> {
    let checks = report.check_results.as_ref();
    let parts = [
        Some(count(report.rows_processed, "rows") + if report.metadata.dry_run { "" } else { " written" }),
        checks.map(|checks| format!("{} of {} passed", checks.passed, count(checks.total as u64, "checks"))),
        Some(format!("{:.2} s", report.timing.duration_ms / 1000.0)),
        report.metadata.requested_engine.as_ref().map(|engine| format!("on the built-in engine in place of {engine}")),
        Some(format!("on {}", report.metadata.engine))
            .filter(|_| report.metadata.engine != headwater::pipeline::Engine::BUILT_IN.to_string()),
    ];
    let summary = match report.status {
        Status::Failed => "failed".to_owned(),
        Status::Skipped => format!("skipped: {}", report.reason.as_deref().unwrap_or("")),
        _ => parts.into_iter().flatten().collect::<Vec<_>>().join(", "),
    };
    let steps = report
        .step_results
        .iter()
        .map(|step| format!("{}: {}, {:.1} ms", step.step_name, word(step.status), step.duration_ms));
    let checks =
        checks.into_iter().flat_map(|checks| &checks.results).map(|check| format!("{}: {}", check.kind, check.message));
    let details = steps.chain(checks).filter(|_| is_verbose).map(|detail| vec![String::new(), detail]);
    [vec![name, summary]].into_iter().chain(details).collect()
}

fn word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

pub fn dry_run_note(is_dry_run: bool) -> &'static str {
    if is_dry_run { "Dry run: nothing was changed.\n" } else { "" }
}

pub fn run(report: &RunReport, is_verbose: bool) -> String {
    let pipelines =
        report.pipelines.iter().flat_map(|each| pipeline_lines(each.pipeline_name.clone(), each, is_verbose));
    let models = report.models.iter().flat_map(|model| model_lines(model, is_verbose));
    let steps = report.models.iter().flat_map(|model| &model.steps).filter(|_| is_verbose);
    printable(&steps.map(|step| format!("-- {}: {}\n{};\n\n", step.table, step.action, step.sql)).collect::<String>())
        + &aligned(&report.entities.iter().flat_map(entity_lines).chain(models).chain(pipelines).collect::<Vec<_>>())
        + dry_run_note(report.dry_run)
}

pub fn pipeline(report: &PipelineReport, is_verbose: bool) -> String {
    aligned(&pipeline_lines(report.pipeline_name.clone(), report, is_verbose))
}

pub fn workflow(report: &WorkflowReport, is_verbose: bool) -> String {
    let pipelines =
        report.stage_results.iter().flat_map(|stage| stage.pipeline_results.iter().map(move |each| (stage, each)));
    let lines = pipelines.flat_map(|(stage, each)| {
        pipeline_lines(format!("{}/{}", stage.stage_name, each.pipeline_name), each, is_verbose)
    });
    let WorkflowReport { workflow_name, pipelines_succeeded, pipelines_failed, pipelines_skipped, .. } = report;
    let total = format!(
        "{workflow_name}: {}; {pipelines_succeeded} succeeded, {pipelines_failed} failed, {pipelines_skipped} skipped\n",
        word(report.status)
    );
    aligned(&lines.collect::<Vec<_>>()) + &printable(&total)
}

/// What a pipeline does. Connections and queries are left out, since they may hold secrets.
pub fn outline(pipeline: &Pipeline) -> String {
    let sources = pipeline.inputs().into_iter().map(|(name, input)| {
        let place = match input {
            Input::File(file) => &file.path,
            Input::Iceberg(input) => &input.place.table,
            Input::Database(database) | Input::Adbc(database) => {
                database.table.as_deref().filter(|_| database.query.is_none()).unwrap_or("(a query)")
            }
            Input::Table(table) => &table.table,
        };
        [format!("source {name}"), format!("{} {place}", input.kind())]
    });
    let sink = pipeline.sink.iter().map(|sink| {
        let place = match sink {
            Sink::File(file) => &file.path,
            Sink::Iceberg(sink) => &sink.place.table,
            Sink::Database(database) | Sink::Adbc(database) => &database.table,
            Sink::Table(table) => &table.table,
        };
        ["sink".to_owned(), format!("{} {place}, {}", sink.kind(), word(sink.mode()))]
    });
    let transforms = pipeline.transforms.iter().map(|step| ["transform".to_owned(), step.op().to_owned()]);
    let checks = pipeline.checks.iter().map(|check| ["check".to_owned(), check.rule.kind().to_owned()]);
    let lines =
        sources.chain(transforms).chain(checks).chain(sink).map(|[what, which]| vec![String::new(), what, which]);
    pipeline.origin.scrub(headwater::Error::data(aligned(&lines.collect::<Vec<_>>()))).message
}

/// A workflow's stages as they run. Its variables' values are left out, since they may be secrets.
pub fn stages(workflow: &Workflow) -> String {
    let mut lines = Vec::new();
    for (number, steps) in (1..).zip(workflow.steps().chunk_by(|a, b| a.stage == b.stage)) {
        let stage = &workflow.stages[steps[0].stage];
        let notes = [
            stage.parallel.then(|| "parallel".to_owned()),
            (!stage.depends_on.is_empty()).then(|| format!("depends on {}", stage.depends_on.join(", "))),
            stage.continue_on_failure.then(|| "continues on failure".to_owned()),
        ];
        lines.push(vec![
            format!("{number}. {}", stage.name),
            notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]);
        lines.extend(stage.pipelines.iter().map(|entry| vec![format!("     {}", entry.name()), entry.path.clone()]));
    }
    let variables: Vec<&str> = workflow.variables.keys().map(String::as_str).collect();
    lines.extend((!variables.is_empty()).then(|| vec!["variables".to_owned(), variables.join(", ")]));
    aligned(&lines)
}

/// What this build can do, as JSON and as text.
pub fn build() -> (Value, String) {
    let schema = headwater::json_schema(headwater::FileKind::Project);
    let kinds = &schema["properties"]["sources"]["items"]["properties"]["type"]["oneOf"];
    let names = |choice: &'_ Value| choice["enum"].as_array().cloned().unwrap_or(vec![choice["const"].clone()]);
    let sources: Vec<Value> = kinds.as_array().into_iter().flatten().flat_map(names).collect();
    let json = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "engines": headwater::pipeline::available_engines(),
        "sources": sources,
        "formats": ["csv", "json", "xml", "xlsx", "parquet", "delta", "iceberg"],
    });
    let line = |(key, value): (&String, &Value)| {
        vec![key.clone(), value.to_string().replace(['"', '[', ']'], "").replace(',', ", ")]
    };
    let text = aligned(&json.as_object().into_iter().flatten().map(line).collect::<Vec<_>>());
    (json, text)
}

pub fn uploaded(done: &headwater::Uploaded) -> String {
    let lines = [("discarded", &done.discarded), ("uploaded", &done.files)]
        .map(|(verb, names)| names.iter().map(|name| format!("{verb} {name}\n")).collect::<String>());
    let next = if done.files.is_empty() {
        String::new()
    } else {
        format!("\nNext:\n  headwater run --only {}\n", done.entity)
    };
    printable(&(lines.concat() + &next))
}

fn time(time: DateTime<Utc>, project: &Project) -> String {
    time.with_timezone(&project.timezone).format("%Y-%m-%d %H:%M:%S").to_string()
}

fn age(time: DateTime<Utc>) -> String {
    format!("{} ago", headwater::spell_duration(Utc::now() - time))
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    aligned(&[header.map(str::to_owned)].into_iter().chain(rows).map(Vec::from).collect::<Vec<_>>())
}

fn model_status(models: &[ModelStatus]) -> String {
    let lines = |ModelStatus { state, tables, .. }: &ModelStatus| {
        let own = format!("core.{}", state.name);
        let others = tables.iter().filter(|(name, _)| **name != own).map(|(name, rows)| {
            [
                format!("  {name}"),
                String::new(),
                String::new(),
                String::new(),
                String::new(),
                rows.to_string(),
                String::new(),
            ]
        });
        let first = [
            state.name.clone(),
            state.status.replace('_', " "),
            or_dash(state.last_loaded_at.map(age)),
            state.batches.to_string(),
            or_dash(state.version),
            or_dash(state.rows),
            or_dash(state.score),
        ];
        [first].into_iter().chain(others).collect::<Vec<_>>()
    };
    let header = ["model", "last run", "built", "batches", "version", "rows", "score"];
    if models.is_empty() { String::new() } else { format!("\n{}", table(header, models.iter().flat_map(lines))) }
}

fn pipeline_status(quality: &[Health]) -> String {
    let row = |health: &Health| {
        let result = health.last_run.as_ref().map_or("never run", |run| if run.has_failed() { "failed" } else { "ok" });
        [
            health.subject.name.clone(),
            result.to_owned(),
            or_dash(health.loaded_at.map(age)),
            or_dash(health.rows),
            or_dash(health.score),
        ]
    };
    let rows: Vec<_> = quality.iter().filter(|health| health.subject.kind == Kind::Pipeline).map(row).collect();
    let header = ["pipeline", "last run", "written", "rows", "score"];
    if rows.is_empty() { String::new() } else { format!("\n{}", table(header, rows.into_iter())) }
}

pub fn status(
    headwater::Status { entities, models, quality, score, .. }: &headwater::Status,
    project: &Project,
) -> String {
    let row = |entity: &EntityStatus| {
        [
            entity.name.clone(),
            entity.status.replace('_', " "),
            or_dash(entity.last_loaded_at.map(age)),
            or_dash(entity.last_slot.map(|slot| time(slot, project))),
            entity.batches.to_string(),
            or_dash(entity.version),
            or_dash(entity.rows),
            entity.quarantined.to_string(),
            or_dash(entity.score),
            or_dash(entity.watermark.as_ref()),
            or_dash(entity.next_slot.map(|slot| time(slot, project))),
        ]
    };
    let failed = quality.iter().filter_map(|health| health.last_run.as_ref());
    let errors =
        failed.flat_map(|run| run.errors.iter().map(|error| printable(&format!("\n{}: {error}\n", run.subject.name))));
    let findings = Some(crate::quality::findings(quality, false)).filter(|text| !text.is_empty());
    table(
        [
            "entity",
            "last run",
            "loaded",
            "slot",
            "batches",
            "version",
            "rows",
            "quarantined",
            "score",
            "watermark",
            "next slot",
        ],
        entities.iter().map(row),
    ) + &model_status(models)
        + &pipeline_status(quality)
        + &findings.map_or(String::new(), |findings| format!("\n{findings}"))
        + &score.map_or(String::new(), |score| format!("\nQuality score: {score}\n"))
        + &errors.collect::<String>()
}

pub fn history(entries: &[HistoryEntry], project: &Project) -> String {
    let row = |entry: &HistoryEntry| {
        let Counts { read, inserted, updated, deleted, rejected } = entry.rows;
        let [read, inserted, updated, deleted, rejected] = [read, inserted, updated, deleted, rejected]
            .map(|count| or_dash(matches!(entry.status, "loaded" | "restored").then_some(count)));
        let files = match (&entry.error, &entry.files[..]) {
            (Some(error), _) => error.summary(),
            (None, [first, _, _, ..]) => format!("{first} and {} more", entry.files.len() - 1),
            (None, files) => files.join(", "),
        };
        [
            or_dash(entry.batch),
            entry.status.replace('_', " "),
            time(entry.slot, project),
            or_dash(entry.version),
            read,
            inserted,
            updated,
            deleted,
            rejected,
            files,
        ]
    };
    table(
        ["batch", "status", "slot", "version", "read", "inserted", "updated", "deleted", "rejected", "files"],
        entries.iter().map(row),
    )
}
