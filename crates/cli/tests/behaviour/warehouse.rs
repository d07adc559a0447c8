//! Random histories of four sources. A model that follows them run by run must equal one that is rebuilt, one that got
//! the same versions in another order, the SQL that it prints, and a naive model that looks at every hour in turn.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::project::Project;

const KEYS: u32 = 9;
const DAYS: i64 = 10;
const SOURCES: [&str; 4] = ["plain", "timed", "log", "many"];

/// `plain` is a snapshot. `timed` is one with business times, which may go back. `log` gets versions in any order.
/// In `many`, several rows give one key, a row can move to another key, and a filter hides some.
const PROJECT: &str = "
name: test
sources: [{name: in, type: staging}]
settings: {fields: {k: {type: integer}, a: {type: string}, b: {type: string}, c: {type: string}}}
entities:
  - {name: plain, source: {name: in}, settings: {keys: [id]}}
  - {name: timed, source: {name: in}, settings: {keys: [id]}}
  - {name: log, source: {name: in}, settings: {silver_type: append}}
  - {name: many, source: {name: in}, settings: {keys: [id]}}
models:
  - name: m
    business_key: [k]
    attributes: {k: integer, a: string, b: {type: string, prefer: [many, log]}, c: {type: string, prefer: latest}}
    relationships: {r: {model: other, attributes: [b]}, pair: {model: pair, attributes: [a, b], namespace: n}}
    mappings:
      - {entity: plain, attributes: {k: k, a: a, b: b, c: c}}
      - {entity: timed, valid_from: at, attributes: {k: k, a: a, b: b, c: c}}
      - {entity: log, valid_from: at, attributes: {k: k, a: a, b: b, c: c}}
      - {entity: many, where: k > 0, attributes: {k: k, a: a, b: b, c: c}}
  - name: pair
    business_key: [a, b]
    attributes: {a: string, b: string}
    mappings: [{entity: log, namespace: n, where: a <> b, attributes: {a: a, b: b}}]
  - name: other
    business_key: [b]
    attributes: {b: string}
    mappings: [{entity: plain, where: b is not null, attributes: {b: b}}]
";

/// Times are hours, and a day's slot is its midnight.
#[derive(Clone, Debug, PartialEq)]
struct Row {
    key: u32,
    values: [String; 3],
    at: i64,
    /// The day on which it arrived.
    day: i64,
}

/// Each source's rows by id, after each day.
type Days = Vec<[BTreeMap<u32, Row>; 4]>;

fn time(hour: i64) -> String {
    format!("2026-01-{:02}T{:02}:00:00Z", 1 + hour / 24, hour % 24)
}

fn invent(random: &mut Rng) -> Days {
    let (mut days, mut serial): (Days, u32) = (Vec::new(), 100);
    for day in 1..=DAYS {
        let mut sources = days.last().cloned().unwrap_or_default();
        let row = |random: &mut Rng, key| {
            let values = [(); 3].map(|()| ["", "x", "y"][random.usize(..3)].to_owned());
            Row { key, values, at: random.i64((24 * day - 90).max(0)..24 * day), day }
        };
        for key in 1..=KEYS {
            for source in &mut sources[..2] {
                match random.u8(..10) {
                    0..3 => drop(source.insert(key, row(random, key))),
                    3..5 => drop(source.remove(&key)),
                    _ => {}
                }
            }
            for _ in 0..random.u8(..3) * u8::from(key % 3 == 0) {
                let version = row(random, key);
                if !sources[2].values().any(|old| (old.key, old.at) == (key, version.at)) {
                    serial += 1;
                    sources[2].insert(serial, version);
                }
            }
        }
        for key in 0..5 {
            let (id, mut new) = (random.u32(..10), row(random, key));
            // Rows of one key that are alike could not be told apart.
            new.values[0] = format!("{day}-{key}");
            match random.u8(..4) {
                0 => drop(sources[3].remove(&id)),
                1 => {}
                _ => drop(sources[3].insert(id, new)),
            }
        }
        // A delivery that repeats what is mapped of a row does not change it.
        for (position, (source, before)) in
            sources.iter_mut().zip(days.last().into_iter().flatten()).take(2).enumerate()
        {
            for (row, old) in source.iter_mut().filter_map(|(id, row)| Some((row, before.get(id)?))) {
                if row.values == old.values && (row.at == old.at || SOURCES[position] == "plain") {
                    row.day = old.day;
                }
            }
        }
        days.push(sources);
    }
    days
}

/// The business time and the values that a source held of a key at an hour.
fn held(days: &Days, source: usize, key: u32, hour: i64) -> Option<(i64, [String; 3])> {
    let rows_on = |day: i64| {
        days.get((day.min(DAYS) - 1) as usize)
            .into_iter()
            .flat_map(|all| all[source].values())
            .filter(|row| row.key == key)
    };
    if ["plain", "many"].contains(&SOURCES[source]) {
        return rows_on(hour / 24).max_by_key(|row| row.day).map(|row| (24 * row.day, row.values.clone()));
    }
    let deletions = || (2..=DAYS).filter(|&day| rows_on(day - 1).count() > 0 && rows_on(day).count() == 0);
    let is_hidden = |row: &Row| {
        let hides = |day: i64| if day > row.day { true } else { row.at <= 24 * day && hour < 24 * row.day };
        deletions().any(|day| 24 * day <= hour && hides(day))
    };
    let versions = (1..=DAYS).flat_map(rows_on).filter(|row| row.at <= hour && !is_hidden(row));
    versions.max_by_key(|row| (row.at, row.day)).map(|row| (row.at, row.values.clone()))
}

/// The history, and the sources of the current values.
fn naive(days: &Days) -> (Vec<String>, Vec<String>) {
    let (mut history, mut winners) = (Vec::<String>::new(), Vec::new());
    for key in 1..=KEYS {
        let (mut current, mut won) = (None, None);
        for hour in 0..=24 * DAYS {
            let live: Vec<_> = (0..4).filter_map(|source| Some((source, held(days, source, key, hour)?))).collect();
            let first = |attribute: usize, rank: &dyn Fn(usize, i64) -> (i64, usize)| {
                let offers = live.iter().filter(|(_, (_, values))| !values[attribute].is_empty());
                let best = offers.min_by_key(|(source, (at, _))| rank(*source, *at));
                best.map_or(("", ""), |(source, (_, values))| (SOURCES[*source], values[attribute].as_str()))
            };
            let picks = [
                first(0, &|source, _| (0, source)),
                first(1, &|source, _| ([2, 2, 1, 0][source], source)),
                first(2, &|source, at| (-at, source)),
            ];
            let state = (!live.is_empty()).then(|| picks.map(|(_, value)| value).join(","));
            won = state.as_ref().map(|_| format!("{key},{}", picks.map(|(source, _)| source).join(",")));
            if state != current {
                history.last_mut().filter(|_| current.is_some()).into_iter().for_each(|last| *last += &time(hour));
                history.extend(state.as_ref().map(|values| format!("{key},{values},{},", time(hour))));
                current = state;
            }
        }
        winners.extend(won);
    }
    (history, winners)
}

/// `log_day` says on which day a row of the log is delivered.
fn load(days: &Days, random: &mut Rng, log_day: impl Fn(u32, &Row) -> i64) -> Project {
    let project = Project::empty();
    project.write("headwater.yaml", PROJECT);
    for (day, sources) in (1..).zip(days) {
        for (position, name) in SOURCES.iter().enumerate() {
            let is_log = *name == "log";
            let rows = if is_log { &days[days.len() - 1][position] } else { &sources[position] };
            let rows = rows.iter().filter(|(id, row)| !is_log || log_day(**id, row) == day);
            let lines = rows.map(|(id, row)| format!("{id},{},{},{}\n", row.key, row.values.join(","), time(row.at)));
            let file = if is_log { format!("{day:02}.csv") } else { "all.csv".to_owned() };
            project.write(&format!("staging/{name}/{file}"), format!("id,k,a,b,c,at\n{}", lines.collect::<String>()));
        }
        let slot = time(24 * day);
        let only: &[&str] = if day < DAYS && random.u8(..3) == 0 { &["--only", "plain,timed,log,many"] } else { &[] };
        project.succeed(&[&["run", "--allow-deletes", "--at", &slot], only].concat());
    }
    project
}

fn sorted_rows(project: &Project, query: &str) -> Vec<String> {
    let mut rows = project.rows(query);
    rows.sort();
    rows
}

#[test]
fn incremental_runs_equal_a_rebuild_another_order_the_printed_sql_and_a_naive_model() {
    for seed in 0..std::env::var("HEADWATER_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap()) {
        let mut random = Rng::with_seed(seed);
        let days = invent(&mut random);
        let project = load(&days, &mut random, |_, row| row.day);
        let (history, winners) = naive(&days);
        assert!(history.len() > 40, "seed {seed}");
        assert_eq!(
            project.rows("select k, a, b, c, __valid_from, __valid_to from core.m_history order by k, __valid_from"),
            history,
            "seed {seed}"
        );
        assert_eq!(project.rows("select k, a, b, c from core.m_sources order by k"), winners, "seed {seed}");
        let overlaps = "select k from core.m_history a join core.m_history b using (k)
            where a.__valid_from < b.__valid_from and coalesce(a.__valid_to > b.__valid_from, true) or a.__valid_to <= a.__valid_from";
        assert_eq!(project.rows(overlaps), [""; 0], "seed {seed}");

        let report: serde_json::Value =
            serde_json::from_str(&project.succeed(&["run", "--dry-run", "--json", "--only", "m"])).unwrap();
        let steps = report["models"][0]["steps"].as_array().unwrap().iter();
        let steps: Vec<_> =
            steps.map(|step| (step["table"].as_str().unwrap(), step["sql"].as_str().unwrap())).collect();
        let tables =
            |project| steps.iter().map(|(table, _)| sorted_rows(project, &format!("from {table}"))).collect::<Vec<_>>();
        let incremental = tables(&project);
        for ((table, sql), rows) in steps.iter().zip(&incremental).skip(2 * SOURCES.len()) {
            assert_eq!(&sorted_rows(&project, sql), rows, "seed {seed}: {table}");
        }
        project.succeed(&["rebuild", "m"]);
        assert_eq!(tables(&project), incremental, "seed {seed}");

        let shuffled = load(&days, &mut random, |id, _| 1 + i64::from(id * 7 + seed as u32) % DAYS);
        for table in ["core.m", "core.m_history", "core.m_sources"] {
            let query = format!("from {table}");
            assert_eq!(sorted_rows(&shuffled, &query), sorted_rows(&project, &query), "seed {seed}: {table}");
        }
    }
}
