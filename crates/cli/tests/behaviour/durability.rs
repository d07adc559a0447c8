//! Kills, races and damage.

use std::time::Instant;

use crate::project::Project;

fn deliver(project: &Project, day: u32) {
    let rows: String = (day..day + 200).map(|id| format!("{id},{}\n", id * day % 7)).collect();
    project.write("staging/e/all.csv", format!("id,value\n{rows}"));
}

fn tables(project: &Project) -> Vec<String> {
    project.rows(
        "select 'bronze', count(*), sum(id * value) from bronze.e union all select 'silver', count(*), sum(id * value) from silver.e
         union all select _change_type, count(*), sum(id * value * _commit_version) from table_changes('silver.e', 0) group by 1 order by 1",
    )
}

#[test]
fn a_run_killed_at_any_instant_is_finished_or_discarded_by_the_next() {
    let (steady, killed) = (Project::new("{keys: [id]}"), Project::new("{keys: [id]}"));
    let mut random = fastrand::Rng::with_seed(1);
    // More days than lie between two checkpoints of the log.
    for day in 1..=25 {
        let arguments = ["run", "--at", &format!("2026-01-{day:02}")];
        deliver(&steady, day);
        deliver(&killed, day);
        let started = Instant::now();
        steady.succeed(&arguments);
        let usual = started.elapsed();
        for _ in 0..2 {
            let mut child = killed.command(&arguments).spawn().unwrap();
            std::thread::sleep(usual.mul_f64(0.3 + 0.7 * random.f64()));
            child.kill().unwrap();
            child.wait().unwrap();
        }
        killed.succeed(&arguments);
    }
    assert_eq!(tables(&killed), tables(&steady));
    let count = |project: &Project, folder: &str| {
        project.files(folder).iter().filter(|file| !file.contains("_delta_log")).count()
    };
    for folder in ["lake/raw", "lake/bronze", "lake/silver", "lake/landing"] {
        assert_eq!(count(&killed, folder), count(&steady, folder), "{folder}");
    }
}

#[test]
fn a_batch_whose_manifest_exists_is_rolled_forward() {
    let project = Project::new("{keys: [id]}");
    for day in 1..=2 {
        deliver(&project, day);
        project.succeed(&["run", "--at", &format!("2026-01-0{day}")]);
    }
    let complete = tables(&project);
    for zones in [&["silver"][..], &["bronze"], &["bronze", "silver"]] {
        zones.iter().for_each(|zone| project.remove(&format!("lake/{zone}/e/_delta_log/{:020}.json", 1)));
        assert_ne!(tables(&project), complete);
        assert!(project.succeed(&["run", "--at", "2026-01-02"]).contains("nothing to do"));
        assert_eq!(tables(&project), complete);
    }
}

#[test]
fn runs_at_once_load_a_slot_once() {
    let project = Project::new("{keys: [id]}");
    deliver(&project, 1);
    let children: Vec<_> = (0..4).map(|_| project.command(&["run", "--at", "2026-01-01"]).spawn().unwrap()).collect();
    assert!(children.into_iter().all(|child| child.wait_with_output().unwrap().status.success()));
    assert_eq!(project.rows("select count(*) from bronze.e"), ["200"]);
}

#[test]
fn a_damaged_index_is_built_again() {
    let project = Project::new("{keys: [id]}");
    deliver(&project, 1);
    project.run();
    for file in project.files("lake/system/entities/e/state/index") {
        let mut bytes = project.read(&file);
        bytes[20] ^= 1;
        project.write(&file, bytes);
    }
    let report = project.run();
    assert_eq!([&report["read"], &report["inserted"], &report["updated"], &report["deleted"]], [200, 0, 0, 0]);
}

#[test]
fn rebuild_refuses_an_archived_file_that_has_changed() {
    let project = Project::new("{keys: [id]}");
    deliver(&project, 1);
    project.run();
    let before = tables(&project);
    let copy = project.files("lake/raw").into_iter().find(|file| file.ends_with("all.csv")).unwrap();
    for content in ["id,value\n1,2\n", "id,value\n1,2,3,4\n"] {
        project.write(&copy, content);
        project.fail(&["rebuild", "e"], "does not match the checksum");
        assert_eq!(tables(&project), before);
    }
    assert!(project.files("lake/landing").is_empty());
}

#[test]
fn a_dry_run_leaves_every_byte_of_the_lake_alone() {
    let project = Project::new("{keys: [id]}");
    deliver(&project, 1);
    project.succeed(&["run", "--dry-run"]);
    assert!(project.files("lake").is_empty());
    project.run();
    deliver(&project, 2);
    let contents = || project.files("lake").into_iter().map(|file| (project.read(&file), file)).collect::<Vec<_>>();
    let before = contents();
    let counts = |output: String| output.split(" rejected").next().unwrap().to_owned();
    let predicted = counts(project.succeed(&["run", "--dry-run"]));
    assert!(contents() == before);
    assert_eq!(counts(project.succeed(&["run"])), predicted);
}

#[test]
fn writers_that_race_with_their_own_slots_lose_and_double_nothing() {
    let project = Project::new("{silver_type: append}");
    project.write(
        "headwater.yaml",
        "name: t
sources: [{name: in, type: staging}]
entities: [{name: e, source: {name: in, config: {path: '[__SCHEDULEDTIME_AS_DATE__]'}}, settings: {silver_type: append}}]
models: [{name: m, business_key: id, attributes: {id: integer}, mappings: [{entity: e, attributes: {id: id}}]}]
pipelines: [{name: p, source: {type: file, path: one.csv}, sink: {type: table, table: gold.g, mode: append}}]",
    );
    project.write("one.csv", "id\n1\n");
    (1..=4).for_each(|day| project.write(&format!("staging/2026-01-0{day}/a.csv"), format!("id\n{day}\n")));
    let start = |day| project.command(&["run", "--at", &format!("2026-01-0{day}")]).spawn().unwrap();
    for child in [1, 2, 3, 4, 1, 2].map(start) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    for table in ["bronze.e", "silver.e", "core.m"] {
        assert_eq!(project.rows(&format!("select id from {table} order by id")), ["1", "2", "3", "4"]);
    }
    assert_eq!(project.rows("select count(*) from gold.g"), ["4"]);
}

#[test]
fn a_lake_of_a_newer_format_is_refused_by_name() {
    let project = Project::new("{keys: [id]}");
    deliver(&project, 1);
    project.run();
    project.write("lake/system/format.json", r#"{"format": 2}"#);
    for command in [&["run"][..], &["status"], &["maintain"], &["rebuild", "e"], &["sql", "from e"]] {
        project.fail(command, "the lake has format 2");
    }
}

#[test]
fn a_batch_whose_hashes_do_not_fit_in_memory_gives_the_same_tables() {
    let feed_within = |limit: &str| {
        let project = Project::new("{keys: [id], valid_from: value}");
        for day in 0..2 {
            let value = |id: u32| id % 1000 + u32::from(id.is_multiple_of(50)) * day;
            let rows: String = (day * 100..700_000 + day * 50).map(|id| format!("{id},{}\n", value(id))).collect();
            project.write("staging/e/all.csv", format!("id,value\n500,0\n{rows}777,2000\n"));
            project.succeed(&["run", "--memory-limit", limit]);
        }
        tables(&project)
    };
    let spilled = feed_within("200MB");
    assert!(spilled.iter().any(|row| row.starts_with("update_postimage,13998,")), "{spilled:?}");
    assert_eq!(spilled, feed_within("2GB"));
}
