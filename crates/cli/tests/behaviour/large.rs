//! Inputs that span several chunks, packed inputs, and those past the limits.

use std::io::Write;

use crate::project::Project;

/// Enough rows, of about 100 bytes, for three chunks.
const ROWS: usize = 100_000;

fn lines(header: &str, row: impl Fn(usize) -> String) -> String {
    (0..ROWS).fold(header.to_owned(), |text, number| text + &row(number) + "\n")
}

fn padding() -> String {
    "x".repeat(80)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn values_in_the_last_row_decide_the_types_of_all() {
    let project = Project::new("{keys: [id]}");
    let body = lines("id,amount,code,day,late,pad\n", |id| format!("{id},{id},{id},01/02/2024,,\"{}\n\"", padding()));
    project.write("staging/e/a.csv", format!("{body}-1,1.5,007,01/13/2024,5,x\n"));
    assert_eq!(project.run()["inserted"], ROWS + 1);
    let query =
        "select sum(amount), min(code), min(day), sum(late), count(*) filter (where pad like 'xx%x') from silver.e";
    assert_eq!(project.rows(query), ["4999950001.5,0,2024-01-02,5,100000"]);
    assert_eq!(project.files("lake/raw").len(), 2);
    assert_eq!(project.run()["version"], serde_json::Value::Null);

    project.write("staging/e/a.csv", format!("{body}5,1,1,01/13/2024,5,x\n"));
    project.fail(&["run"], &format!("line {}: the key id = 5 is repeated: line 12 has it too", 2 * ROWS + 2));
}

#[test]
fn json_fields_seen_late_and_colliding_names_do_not_depend_on_threads() {
    let project = Project::new("{keys: [id], substitutions: [{column: late, replace: none, type: null}]}");
    let name = |id| if id < ROWS / 3 { "Name" } else { "name" };
    let items = lines("[", |id| format!("{{\"id\": {id}, \"{}\": \"{}\"}},", name(id), padding()));
    project.write("staging/e/a.json", format!("{items}{{\"id\": -1, \"late\": \"here\"}}]"));
    project.run();
    assert_eq!(
        project.rows("select count(name), count(name_2), count(late), min(late) from silver.e"),
        ["33333,66667,100001,here"]
    );
    assert_eq!(project.rows("select max(id) from silver.e where name is not null"), ["33332"]);
}

#[test]
fn each_way_of_writing_silver_gives_the_same_rows_and_feed() {
    let snapshot = |changed: &dyn Fn(usize) -> bool, gone: &dyn Fn(usize) -> bool| {
        lines("id,value,pad\n", |id| {
            if gone(id) { String::new() } else { format!("{id},{},{id}{}", usize::from(changed(id)), padding()) }
        })
    };
    let counts = "select _change_type, count(*), sum(value) from table_changes('silver.e', 1) group by 1 order by 1";
    for (settings, stored) in
        [("", 99_000), (", silver_type: upsert", 100_000), (", fields: {pad: {track_changes: false}}", 99_000)]
    {
        let project = Project::new(&format!("{{keys: [id]{settings}}}"));
        project.write("staging/e/a.csv", snapshot(&|_| false, &|_| false));
        project.run();
        project.write("staging/e/a.csv", snapshot(&|id| id % 50 == 1, &|id| id % 100 == 0));
        project.run();
        let deletes = (stored < ROWS).then_some("delete,1000,0");
        assert_eq!(
            project.rows(counts),
            deletes.into_iter().chain(["update_postimage,2000,2000", "update_preimage,2000,0"]).collect::<Vec<_>>()
        );
        assert_eq!(
            project.rows(
                "select count(distinct id), sum(value), count(*) filter (where pad like id || 'x%') from silver.e"
            ),
            [format!("{stored},2000,{stored}")]
        );
        // The index that was written with those files must find nothing to do.
        project.write("staging/e/a.csv", snapshot(&|id| id % 50 == 1, &|id| id % 100 == 0) + "\n");
        assert_eq!(project.run()["version"], serde_json::Value::Null, "{settings}");
    }
}

#[test]
fn children_keep_their_parents_across_chunks() {
    let project = Project::new("{keys: [id], valid_from: stamp, normalization: lists}");
    let record = |number: usize| {
        format!(
            "{{\"id\": {}, \"stamp\": {number}, \"pad\": \"{}\", \"items\": [{number}]}}",
            number % 60_000,
            padding()
        )
    };
    project.write("staging/e/a.jsonl", lines("", record));
    project.run();
    assert_eq!(
        project.rows(
            "select count(*), count(*) filter (where value = stamp) from silver.e join silver.e__items using (id)"
        ),
        ["60000,60000"]
    );
}

#[test]
fn an_extract_is_split_into_parts_that_hold_every_row() {
    let mut random = fastrand::Rng::with_seed(1);
    let pads: Vec<String> = (0..ROWS).map(|_| (0..80).map(|_| random.alphabetic()).collect()).collect();
    for format in ["parquet", "json"] {
        let project = Project::empty();
        project.set_entity(&format!("config: {{output_format: {format}, split_megabytes: 2}}"));
        project.write("staging/e/a.csv", lines("id,pad\n", |id| format!("{id},{}", pads[id])));
        project.run();
        assert!(project.files("lake/raw").iter().any(|file| file.ends_with(&format!("_part2.{format}"))), "{format}");
        project.succeed(&["rebuild", "e"]);
        assert_eq!(project.rows("select count(*), count(distinct pad) from silver.e"), [format!("{ROWS},{ROWS}")]);
    }
}

#[test]
fn packed_files_are_unpacked_and_damage_is_refused() {
    let project = Project::new("{keys: [id], silver_type: upsert}");
    project.write("staging/e/a.csv.gz", [gzip(b"id,v\n1,a\n"), gzip(b"2,b\n")].concat());
    project.write("staging/e/b.JSONL.ZST", zstd::encode_all(&b"{\"id\": 3, \"v\": \"c\"}"[..], 1).unwrap());
    project.run();
    assert_eq!(project.rows("select * from silver.e order by id"), ["1,a", "2,b", "3,c"]);
    let whole = gzip(b"id,v\n4,d\n5,e\n");
    project.write("staging/e/c.csv.gz", &whole[..whole.len() - 6]);
    project.fail(&["run"], "c.csv.gz: the file is damaged or cut short");
}

#[test]
fn input_past_a_limit_is_refused() {
    let columns: Vec<String> = (0..10_001).map(|column| format!("c{column}")).collect();
    let blank_megabyte = zstd::encode_all(&[b' '; 1 << 20][..], 1).unwrap();
    let cases = [
        ("a.csv", format!("{0}\n{0}\n", columns.join(",")).into_bytes(), "more columns than the limit of 10000"),
        (
            "a.json",
            format!("{{\"{}\": 1}}", columns.join("\": 1, \"")).into_bytes(),
            "more columns than the limit of 10000",
        ),
        (
            "a.json",
            format!("{}1{}", "{\"a\":".repeat(101), "}".repeat(101)).into_bytes(),
            "deeper than the limit of 100",
        ),
        ("a.xml", format!("<rows><row>{}", "<a>".repeat(100_000)).into_bytes(), "deeper than the limit of 100"),
        (
            "a.jsonl",
            format!("{{\"a\": \"{}\"}}", "x".repeat(65 << 20)).into_bytes(),
            "line 1, column a: a field is larger than the limit of 64 MiB",
        ),
        ("a.json.zst", blank_megabyte.repeat(300), "unpacks to more than the limit"),
    ];
    for (name, content, expected) in cases {
        let project = Project::new("{}");
        project.write(&format!("staging/e/{name}"), content);
        project.fail(&["run"], expected);
    }
}
