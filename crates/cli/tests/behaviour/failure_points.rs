//! A kill, and a full disk, before each durable step of each command.

use std::collections::BTreeMap;

use crate::project::Project;

const KILLED: i32 = 137;

/// An entity with a child table and a quarantine, a model, and a pipeline for each way of writing gold.
const PROJECT: &str = "
name: t
sources: [{name: in, type: staging}]
entities:
  - name: e
    source: {name: in}
    settings: {keys: [id], normalization: lists, on_bad_row: quarantine, fields: {v: {type: integer}}}
models:
  - {name: m, business_key: id, attributes: {id: integer, v: integer}, mappings: [{entity: e, attributes: {id: id, v: v}}]}
pipelines:
  - {name: a, source: {type: table, table: e}, sink: {type: table, table: gold.a, mode: append}}
  - {name: o, source: {type: table, table: e}, sink: {type: table, table: gold.o}}
  - {name: u, source: {type: table, table: e}, sink: {type: table, table: gold.u, mode: upsert, upsert_keys: [id]}}
";

/// Each table, and what stands for a row of it.
const TABLES: [(&str, &str); 13] = [
    ("bronze.e", "id, v"),
    ("bronze.e__tags", "id, value"),
    ("quarantine.e", "1"),
    ("silver.e", "id, v"),
    ("silver.e__tags", "id, value"),
    ("table_changes('silver.e', 0)", "id, v, _change_type, _commit_version"),
    ("table_changes('silver.e__tags', 0)", "id, value, _change_type, _commit_version"),
    ("base.m", "id"),
    ("core.m", "id, v"),
    ("core.m_history", "id, v, __valid_from, __valid_to"),
    ("gold.a", "id, v"),
    ("gold.o", "id, v"),
    ("gold.u", "id, v"),
];

fn deliver(project: &Project, day: u32) {
    let row = |id| format!(r#"{{"id": {id}, "v": {}, "tags": ["t{}"]}}{}"#, id * day % 2, id * day % 3, "\n");
    project.write("staging/e/a.jsonl", (day..day + 6).map(row).collect::<String>() + r#"{"id": 99, "v": "bad"}"#);
}

/// Loaded for some days, with the next day's file waiting.
fn project(days: u32) -> Project {
    let project = Project::empty();
    project.write("headwater.yaml", PROJECT);
    for day in 1..=days {
        deliver(&project, day);
        project.succeed(&["run", "--at", &format!("2026-01-0{day}")]);
    }
    deliver(&project, days + 1);
    project
}

/// The rows of the tables whose names start with one of `names`, and the number of files in each zone.
fn contents(project: &Project, names: &[&str]) -> (BTreeMap<String, usize>, Vec<String>) {
    let select = |(table, row): &(&str, &str)| {
        format!("select concat_ws(' ', '{}', {row}) from {table}", table.replace('\'', ""))
    };
    let tables = TABLES.iter().filter(|(table, _)| names.iter().any(|name| table.starts_with(name)));
    let rows = project.rows(&(tables.map(select).collect::<Vec<_>>().join(" union all ") + " order by 1"));
    let mut counts = BTreeMap::new();
    // An overwrite that is run again makes another version, indexes and summaries may be made later, and hidden
    // drafts are for `maintain` to remove.
    let counted = |file: &&String| !["gold/", "system/", "checkpoint", "/."].iter().any(|part| file.contains(part));
    for file in project.files("lake").iter().filter(counted) {
        *counts.entry(file.split('/').nth(1).unwrap().to_owned()).or_default() += 1;
    }
    (counts, rows)
}

/// `HEADWATER_TEST_STRIDE=3` takes each third point only.
fn stops_nowhere_for_good(before: &Project, command: &str, names: &[&str]) {
    let arguments: Vec<&str> = command.split(' ').collect();
    let steady = before.copy();
    steady.succeed(&arguments);
    let expected = contents(&steady, names);
    let stride = std::env::var("HEADWATER_TEST_STRIDE").map_or(1, |text| text.parse().unwrap());
    for point in (1..).step_by(stride) {
        for fault in ["kill", "full"] {
            let project = before.copy();
            let failed =
                project.command(&arguments).env("HEADWATER_FAIL", format!("{fault}:{point}")).output().unwrap();
            let (code, message) = (failed.status.code().unwrap(), String::from_utf8(failed.stderr).unwrap());
            if !message.contains("failure point") {
                return assert!(point > 3 && code == 0, "{command} has {point} points: {message}");
            }
            let is_clear = code == 0 || code == 1 && message.contains("no storage space");
            assert!(if fault == "kill" { code == KILLED } else { is_clear }, "{fault}: exit {code}: {message}");
            let again = project.execute(&arguments);
            assert_eq!(again.code, 0, "{fault}: {message}{}", again.stderr);
            assert_eq!(contents(&project, names), expected, "{fault}: {message}");
        }
    }
}

const ENTITY: &[&str] = &["bronze", "quarantine", "silver", "table_changes"];
const MODEL: &[&str] = &["base", "core"];

#[test]
fn a_first_load() {
    stops_nowhere_for_good(&project(0), "run --only e --at 2026-01-01", ENTITY);
}

#[test]
fn a_later_load() {
    stops_nowhere_for_good(&project(1), "run --only e --at 2026-01-02", ENTITY);
}

/// With a load that only the entity has seen.
fn behind() -> Project {
    let project = project(1);
    project.succeed(&["run", "--only", "e", "--at", "2026-01-02"]);
    project
}

#[test]
fn a_model() {
    stops_nowhere_for_good(&behind(), "run --only m", MODEL);
}

#[test]
fn pipelines() {
    stops_nowhere_for_good(&behind(), "run --only a,o,u --at 2026-01-02", &["gold"]);
}

#[test]
fn a_rebuild() {
    let project = project(0);
    project.write("headwater.yaml", PROJECT.split("models:").next().unwrap());
    project.succeed(&["run", "--at", "2026-01-01"]);
    stops_nowhere_for_good(&project, "rebuild e", ENTITY);
}

#[test]
fn a_restore() {
    stops_nowhere_for_good(&project(2), "restore e --to 0", ENTITY);
}

#[test]
fn upkeep() {
    stops_nowhere_for_good(&project(2), "maintain --only e --retention 0s", &["bronze", "quarantine", "silver"]);
}

#[test]
fn an_erasure() {
    let project = project(0);
    project.write("headwater.yaml", PROJECT.split("models:").next().unwrap());
    project.succeed(&["run", "--at", "2026-01-01"]);
    stops_nowhere_for_good(&project, "maintain --forget e id=3", ENTITY);
}
