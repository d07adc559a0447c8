//! Random batch sequences against a model kept in memory: silver equals the model after every batch,
//! and replaying the feed reproduces every version.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::project::Project;

/// Rows as CSV lines, each with the number of times that it is there.
type Bag = BTreeMap<String, i64>;

fn bag(rows: impl IntoIterator<Item = String>) -> Bag {
    let mut bag = Bag::new();
    rows.into_iter().for_each(|row| *bag.entry(row).or_default() += 1);
    bag
}

#[derive(Clone, PartialEq)]
struct Record {
    stamp: u8,
    text: &'static str,
    items: Vec<u8>,
}

/// The second part of a key may be null.
type Key = (u8, Option<char>);

fn line((id, part): &Key, record: &Record) -> String {
    format!("{id},{},{},{}", part.map(String::from).unwrap_or_default(), record.stamp, record.text)
}

fn json((id, part): &Key, record: &Record) -> String {
    let text = Some(record.text).filter(|text| !text.is_empty());
    serde_json::json!({"id": id, "part": part, "stamp": record.stamp, "text": text, "items": record.items}).to_string()
}

struct Scenario {
    silver_type: &'static str,
    ordered: bool,
    nested: bool,
}

impl Scenario {
    fn has_keys(&self) -> bool {
        !matches!(self.silver_type, "append" | "replace")
    }

    fn random_batch(&self, random: &mut Rng, previous: &[(Key, Record)]) -> Vec<(Key, Record)> {
        let keep = [0.0, 0.8, 1.0][random.usize(..3)];
        let mut batch: Vec<(Key, Record)> = previous.iter().filter(|_| random.f64() < keep).cloned().collect();
        for _ in 0..if batch.is_empty() { 12 } else { random.usize(..5) } {
            let key = (random.u8(..8), [None, Some('a'), Some('b')][random.usize(..3)]);
            let items = (0..if self.nested { random.usize(..4) } else { 0 }).map(|_| random.u8(..3)).collect();
            let record = Record { stamp: random.u8(..4), text: ["", "x", "y"][random.usize(..3)], items };
            // A key may repeat only as the same record, or under `valid_from` with another stamp.
            batch.retain(|(other, rival)| {
                !self.has_keys() || *other != key || (self.ordered && rival.stamp != record.stamp)
            });
            batch.extend(vec![(key, record); random.usize(1..=2)]);
        }
        random.shuffle(&mut batch);
        batch
    }

    fn apply(&self, state: &mut Vec<(Key, Record)>, batch: &[(Key, Record)]) {
        match self.silver_type {
            "append" => return state.extend_from_slice(batch),
            "replace" => return *state = batch.to_vec(),
            "upsert" => {}
            _ => state.retain(|(key, _)| batch.iter().any(|(other, _)| other == key)),
        }
        for (key, record) in batch {
            match state.iter_mut().find(|(other, _)| other == key) {
                Some((_, stored)) if self.ordered && stored.stamp > record.stamp => {}
                Some((_, stored)) => *stored = record.clone(),
                None => state.push((*key, record.clone())),
            }
        }
    }

    fn check(&self, seed: u64) {
        let keys = if self.has_keys() || self.nested { "keys: [id, part], " } else { "" };
        let options = [(self.ordered, "valid_from: stamp, "), (self.nested, "normalization: lists, ")]
            .map(|(set, option)| if set { option } else { "" });
        let project = Project::new(&format!("{{{keys}{}silver_type: {}}}", options.concat(), self.silver_type));
        let current = if self.silver_type == "scd2" { "where __valid_to is null" } else { "" };
        let mut random = Rng::with_seed(seed);
        let (mut state, mut batch, mut delivered) = (Vec::new(), Vec::new(), Vec::new());
        let mut versions: Vec<Bag> = Vec::new();
        for number in 0..8 {
            batch = self.random_batch(&mut random, &batch);
            let name = if matches!(self.silver_type, "upsert" | "append") {
                format!("staging/e/{number}")
            } else {
                "staging/e/all".to_owned()
            };
            let lines: Vec<String> = batch
                .iter()
                .map(|(key, record)| if self.nested { json(key, record) } else { line(key, record) })
                .collect();
            let (extension, header) = if self.nested { ("jsonl", "") } else { ("csv", "id,part,stamp,text\n") };
            project.write(&format!("{name}.{extension}"), format!("{header}{}\n", lines.join("\n")));
            if random.u8(..4) == 0 {
                std::fs::remove_dir_all(project.path("lake/system/entities/e/state/index")).ok();
            }
            let report = project.run();
            let before = bag(state.iter().map(|(key, record)| line(key, record)));
            self.apply(&mut state, &batch);
            delivered.extend(batch.iter().map(|(key, record)| line(key, record)));

            let expected = bag(state.iter().map(|(key, record)| line(key, record)));
            let context = format!("seed {seed}, batch {number}");
            assert_eq!(
                bag(project.rows(&format!("select id, part, stamp, text from silver.e {current}"))),
                expected,
                "{context}"
            );
            assert_eq!(
                report["version"].is_null(),
                expected == before,
                "a commit without a change, or the reverse: {context}"
            );
            versions.extend(report["version"].as_u64().map(|_| expected));
            if self.nested {
                let items = state.iter().flat_map(|((id, part), record)| {
                    record.items.iter().enumerate().map(move |(index, item)| {
                        format!("{id},{},{index},{item}", part.map(String::from).unwrap_or_default())
                    })
                });
                assert_eq!(
                    bag(project.rows(&format!("select id, part, __index, value from silver.e__items {current}"))),
                    bag(items),
                    "{context}"
                );
            }
        }
        assert_eq!(bag(project.rows("select id, part, stamp, text from bronze.e")), bag(delivered), "seed {seed}");
        check_feed(&project, &versions, current);
    }
}

fn check_feed(project: &Project, versions: &[Bag], current: &str) {
    let feed = project.rows(&format!(
        "select _commit_version, _change_type, id, part, stamp, text from table_changes('silver.e', 0) {current}"
    ));
    let mut replayed = Bag::new();
    for (version, expected) in versions.iter().enumerate() {
        let mut signs: BTreeMap<&str, i64> = BTreeMap::new();
        for (change, row) in feed.iter().filter_map(|line| line.strip_prefix(&format!("{version},"))?.split_once(',')) {
            let sign = if matches!(change, "insert" | "update_postimage") { 1 } else { -1 };
            assert_eq!(*signs.entry(row).or_insert(sign), sign, "version {version} both adds and removes {row}");
            *replayed.entry(row.to_owned()).or_default() += sign;
        }
        replayed.retain(|_, count| *count != 0);
        assert_eq!(replayed, *expected, "the feed up to version {version}");
        assert_eq!(
            bag(project.rows(&format!("select id, part, stamp, text from silver.e version as of {version} {current}"))),
            *expected
        );
    }
}

fn check(silver_type: &'static str, variants: &[(bool, bool)]) {
    let seeds = std::env::var("HEADWATER_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for (position, &(ordered, nested)) in variants.iter().enumerate() {
        (0..seeds).for_each(|seed| Scenario { silver_type, ordered, nested }.check(10 * seed + position as u64));
    }
}

#[test]
fn snapshots_follow_the_model() {
    check("snapshot", &[(false, false), (true, false), (true, true)]);
}

#[test]
fn upserts_follow_the_model() {
    check("upsert", &[(false, false), (true, false), (true, true)]);
}

#[test]
fn scd2_follows_the_model() {
    check("scd2", &[(false, false), (true, true)]);
}

#[test]
fn append_and_replace_follow_the_model() {
    check("append", &[(false, false), (false, true)]);
    check("replace", &[(false, false)]);
}
