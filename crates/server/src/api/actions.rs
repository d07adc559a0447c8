//! The routes that take a body.

use std::path::PathBuf;

use axum::{
    Json,
    http::{StatusCode, header},
    response::IntoResponse,
};
use headwater::{CheckOptions, Error, RunOptions, parse_period, parse_time};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Refusal, Reply, reply, reply_as};
use crate::{jobs::Trigger, query::Question};

pub const MAX_ROWS: usize = 10_000;
const DEFAULT_ROWS: usize = 1000;
const MAX_CSV_ROWS: usize = 1_000_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    /// Entities, models or pipelines. Default: all.
    only: Vec<String>,
    /// The slot. Default: now.
    at: Option<String>,
    /// Makes it a backfill from this time.
    from: Option<String>,
    /// Where the backfill ends. Default: now.
    to: Option<String>,
    /// Ignores watermarks once.
    full: bool,
    allow_deletes: bool,
    dry_run: bool,
}

pub fn run(mut call: Call) -> Reply {
    let (Run { only, at, from, to, full, allow_deletes, dry_run }, project) = (call.json()?, call.project);
    if (at.is_some() && from.is_some()) || (to.is_some() && from.is_none()) {
        return Err(Error::definition("give `at` for one slot, or `from` and perhaps `to` for a backfill").into());
    }
    headwater::chosen(&headwater::Item::all(&project), &only)?;
    let options = RunOptions {
        only,
        at: at.map(|text| parse_time(&text, project.timezone)).transpose()?,
        backfill: from.map(|from| parse_period(&from, to.as_deref(), project.timezone)).transpose()?,
        full,
        allow_deletes,
        dry_run,
        memory: call.server.options.memory,
        ..RunOptions::default()
    };
    let job = call.server.start(project, Trigger::Request, options, drop);
    Ok((StatusCode::ACCEPTED, Json(job.map_err(|error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error))?))
        .into_response())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Check {
    /// Entities, models or pipelines. Default: all.
    only: Vec<String>,
}

pub fn check(mut call: Call) -> Reply {
    let Check { only } = call.json()?;
    reply(headwater::check(&call.project, &CheckOptions { only, at: None, memory: call.server.options.memory })?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    query: String,
    /// For JSON. Default: 1,000; at most 10,000.
    limit: Option<usize>,
    format: Option<Format>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Csv,
}

pub fn sql(mut call: Call) -> Reply {
    let Sql { query, limit, format } = call.json()?;
    if format == Some(Format::Csv) {
        let csv = call.server.ask(&Question { query, rows: MAX_CSV_ROWS, as_csv: true })?;
        return reply_as(
            "text/csv; charset=utf-8",
            ([(header::CONTENT_DISPOSITION, "attachment; filename=\"result.csv\"")], csv),
        );
    }
    let rows = limit.unwrap_or(DEFAULT_ROWS).min(MAX_ROWS);
    reply_as("application/json", call.server.ask(&Question { query, rows, as_csv: false })?)
}

pub fn edit(mut call: Call) -> Reply {
    let (edit, dry_run) = (call.json()?, call.parameter("dry_run")?.unwrap_or(false));
    reply(call.server.definition.edit(&edit, dry_run, call.server.options.log)?)
}

pub fn preview(mut call: Call) -> Reply {
    let (file, options): (PathBuf, _) = (call.required("file")?, &call.server.options);
    reply(call.body.with_limit(options.max_upload_bytes, |body| {
        headwater::browse::preview(&call.project, &call.name, (file, body), options.memory)
    })?)
}

pub fn upload(mut call: Call) -> Reply {
    let file: PathBuf = call.required("file")?;
    reply(call.body.with_limit(call.server.options.max_upload_bytes, |body| {
        headwater::upload_from(&call.project, &call.name, vec![(file, body)], false)
    })?)
}
