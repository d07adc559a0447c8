//! The routes that read.

use axum::http::StatusCode;
use headwater::{
    Error, Item, Kind, SourceKind, Subject, browse, lineage::Lineage, pipeline::PipelineOptions, recorded_lineage,
};
use serde_json::{Value, json};

use super::{Call, Refusal, Reply, actions::MAX_ROWS, reply, reply_as};
use crate::{access::Role, query::Question};

pub fn status(call: Call) -> Reply {
    let mut status = json!(headwater::status(&call.project)?);
    status["problems"] = json!(call.server.definition.problems());
    reply(status)
}

pub fn project(Call { project, server, role, .. }: Call) -> Reply {
    let item = |item: Item| {
        let entity = if let Item::Entity(entity) = item { Some(entity) } else { None };
        json!({
            "kind": item.subject().kind,
            "name": item.name(),
            "table": item.table(),
            "source": entity.map(|entity| format!("{} ({})", entity.source, entity.kind)),
            "takes_uploads": entity.is_some_and(|entity| entity.kind == SourceKind::Manual),
        })
    };
    reply(json!({
        "name": project.name,
        "timezone": project.timezone.name(),
        "can_write": role == Role::Writer,
        "max_upload_bytes": server.options.max_upload_bytes,
        "problems": server.definition.problems(),
        "items": Value::from_iter(Item::all(&project).into_iter().map(item)),
    }))
}

pub fn health(call: Call) -> Reply {
    let items = browse::health(&call.project)?;
    reply(json!({"score": headwater::project_score(&items), "items": items}))
}

pub fn lineage(call: Call) -> Reply {
    let mut lineage = recorded_lineage(&call.project)?;
    if let Some(name) = call.parameters.get("name") {
        let (table, column) = lineage.find(name).map_err(Refusal::not_found)?;
        lineage = lineage.around(table, column);
    }
    if call.parameter("columns")? == Some(false) {
        lineage.tables.iter_mut().for_each(|table| table.columns.clear());
        lineage = Lineage { tables: lineage.tables, edges: Vec::new() };
    }
    reply(lineage)
}

pub fn coverage(call: Call) -> Reply {
    reply(std::collections::BTreeMap::from([("fields", recorded_lineage(&call.project)?.coverage(&call.project))]))
}

pub fn governance(call: Call) -> Reply {
    reply(recorded_lineage(&call.project)?.governance())
}

pub fn table(call: Call) -> Reply {
    let lineage = recorded_lineage(&call.project)?;
    let (table, _) = lineage.find(&call.name).map_err(Refusal::not_found)?;
    let readers = lineage.tables.iter().filter(|other| other.inputs.contains(&table.name)).map(|other| &other.name);
    let mut described = json!(table);
    described["readers"] = json!(Vec::from_iter(readers));
    described["health"] =
        json!(browse::health(&call.project)?.iter().find(|own| Some(&own.subject) == table.owner.as_ref()));
    reply(described)
}

fn grid(call: &Call, query: impl FnOnce(usize) -> headwater::Result<String>) -> Reply {
    let rows = call.limit(200, MAX_ROWS)?;
    let query = query(rows + 1).map_err(Refusal::not_found)?;
    reply_as("application/json", call.server.ask(&Question { query, rows, as_csv: false })?)
}

pub fn rows(call: Call) -> Reply {
    grid(&call, |most| browse::rows_query(&call.project, &call.name, most))
}

pub fn changes(call: Call) -> Reply {
    let (version, only) = (call.required("version")?, call.keyword("only")?);
    grid(&call, |most| browse::changes_query(&call.project, &call.name, version, only, most))
}

pub fn history(call: Call) -> Reply {
    let batches = headwater::history(&call.project, &call.name, call.limit(100, 10_000)? as u64);
    reply(json!({"batches": batches.map_err(Refusal::not_found)?}))
}

pub fn profiles(call: Call) -> Reply {
    let records = browse::profiles(&call.project, &call.name, call.limit(30, 1000)?).map_err(Refusal::not_found)?;
    let batches = records.iter().filter_map(|own| {
        let profile = own.profiles.first()?;
        Some(json!({"batch": own.batch, "slot": own.slot, "rows": profile.rows, "columns": profile.columns}))
    });
    reply(json!({"batches": Value::from_iter(batches)}))
}

pub fn profile(call: Call) -> Reply {
    let options = PipelineOptions { project: Some(&call.project), ..PipelineOptions::default() };
    reply(headwater::profile(&call.name, &options).map_err(Refusal::not_found)?.profile)
}

pub fn mappings(call: Call) -> Reply {
    reply(headwater::edit::mappings(&call.project, &call.name).map_err(Refusal::not_found)?)
}

pub fn fields(call: Call) -> Reply {
    reply(headwater::edit::fields(&call.project, &call.name).map_err(Refusal::not_found)?)
}

pub fn runs(call: Call) -> Reply {
    let kind: Kind = call.keyword("kind")?.unwrap_or_default();
    let subject = call.parameters.get("name").map(|name| Subject::new(kind, name));
    let before = call.parameter::<u64>("before")?.map(|id| format!("{id:017}"));
    let runs = browse::runs(&call.project, subject.as_ref(), before.as_deref(), call.limit(50, 1000)?)?;
    let with_id = |run: &headwater::RunRecord| {
        let mut record = json!(run);
        record["id"] = run.id().into();
        record
    };
    reply(json!({"runs": Value::from_iter(runs.iter().map(with_id))}))
}

pub fn jobs(call: Call) -> Reply {
    reply(json!({"jobs": call.server.jobs.list()}))
}

pub fn job(call: Call) -> Reply {
    let job = call.name.parse().ok().and_then(|id| call.server.jobs.get(id));
    let gone =
        || Error::definition("there is no such job").remedy("a restart forgets jobs; /api/runs has what they did");
    reply(job.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, gone()))?)
}
