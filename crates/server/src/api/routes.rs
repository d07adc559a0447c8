//! Every route. The router and the OpenAPI document are both made from this list.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::Value;

use super::{Call, Reply, actions, openapi, reply_as, views};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Get,
    /// A POST that changes nothing.
    Ask,
    /// A POST that the read-only token may not make.
    Change,
}

pub enum Input {
    Nothing,
    Json(fn() -> Value),
    File,
}

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// Each with what it means.
    pub parameters: &'static [(&'static str, &'static str)],
    pub input: Input,
    pub(super) handle: fn(Call) -> Reply,
}

const fn get(path: &'static str, handle: fn(Call) -> Reply, summary: &'static str) -> Route {
    Route { method: Method::Get, path, summary, parameters: &[], input: Input::Nothing, handle }
}

impl Route {
    const fn with(self, parameters: &'static [(&'static str, &'static str)]) -> Self {
        Self { parameters, ..self }
    }

    const fn posting(self, method: Method, input: Input) -> Self {
        Self { method, input, ..self }
    }
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|own| (own.inline_subschemas, own.meta_schema) = (true, None));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

const LIMIT: (&str, &str) = ("limit", "How many to give at most.");
const FILE: (&str, &str) = ("file", "The file's name, whose extension tells its format. Required.");

pub static ROUTES: &[Route] = &[
    get("/api/status", views::status, "What `status --json` prints, with the `problems` of the project's files"),
    get("/api/project", views::project, "The project's name and `items`, the `problems` of its files, and `can_write`"),
    get("/api/health", views::health, "The `score`, and `items` with their checks and last runs, from the journal"),
    get("/api/lineage", views::lineage, "The `tables` and the `edges` between their columns").with(&[
        ("name", "Only what leads to this TABLE or TABLE.COLUMN, or follows from it."),
        ("columns", "With false, tables come without columns and edges."),
    ]),
    get("/api/coverage", views::coverage, "For each of the `fields` and attributes, whether it is mapped"),
    get("/api/governance", views::governance, "Columns by domain, and every place that a sensitive one reaches"),
    get("/api/tables/{name}", views::table, "A table's columns, flags, inputs and `readers`, and its owner's `health`"),
    get("/api/tables/{name}/rows", views::rows, "A table's first rows, as /api/sql gives them").with(&[LIMIT]),
    get("/api/tables/{name}/history", views::history, "A table's latest `batches`, oldest first").with(&[LIMIT]),
    get("/api/tables/{name}/changes", views::changes, "The feed of one version, as /api/sql gives it").with(&[
        ("version", "Required."),
        ("only", "insert, update or delete."),
        LIMIT,
    ]),
    get("/api/tables/{name}/profiles", views::profiles, "The profiles of the latest `batches`, oldest first")
        .with(&[LIMIT]),
    get("/api/tables/{name}/profile", views::profile, "A profile of the whole table, made now"),
    get(
        "/api/models/{name}/mappings",
        views::mappings,
        "A model's `attributes`, and its `mappings` as they are written",
    ),
    get("/api/entities/{name}/fields", views::fields, "An entity's `fields` as they are written"),
    get("/api/runs", views::runs, "The `runs` in the journal, the latest first").with(&[
        ("name", "Only those of this item."),
        ("kind", "The item's: entity (the default), model or pipeline."),
        ("before", "Only those with a lower `id`."),
        LIMIT,
    ]),
    get(
        "/api/jobs",
        views::jobs,
        "The `jobs` that are running with their progress, and the latest that were requested",
    ),
    get("/api/jobs/{name}", views::job, "A job by its id. Once it has ended, its `report` is what `run --json` prints"),
    get("/api/runs", actions::run, "Starts a run or a backfill, and gives its job")
        .posting(Method::Change, Input::Json(schema::<actions::Run>)),
    get("/api/checks", actions::check, "Runs the checks, and gives what `check --json` prints")
        .posting(Method::Change, Input::Json(schema::<actions::Check>)),
    get("/api/sql", actions::sql, "Runs a read-only query, and gives `columns`, `rows` of text and `has_more`, or CSV")
        .posting(Method::Ask, Input::Json(schema::<actions::Sql>)),
    get("/api/edits", actions::edit, "Validates a change to a mapping or to fields, and saves it to the YAML")
        .posting(Method::Change, Input::Json(schema::<headwater::edit::Edit>))
        .with(&[("dry_run", "With true, nothing is saved.")]),
    get(
        "/api/entities/{name}/preview",
        actions::preview,
        "The counts, errors and first `changes` that a file would give",
    )
    .posting(Method::Change, Input::File)
    .with(&[FILE]),
    get("/api/entities/{name}/uploads", actions::upload, "Delivers a file to a manual source, for the next run")
        .posting(Method::Change, Input::File)
        .with(&[FILE]),
    get("/api/openapi.json", |_| super::reply(openapi::document()), "This document"),
    get(
        "/metrics",
        |call| reply_as("text/plain; version=0.0.4; charset=utf-8", crate::metrics::text(&call.server)?),
        "Gauges in Prometheus's text format",
    ),
];
