//! Runs the scripts in `tests/cases`. A script is a list of steps, each a `$` line and the lines below it.
//!
//! | Step | Lines below |
//! |---|---|
//! | `== title` | Starts a new, empty project |
//! | `$ entity` | `config:` and `settings:` of the entity `e` |
//! | `$ write PATH`, `$ append PATH` | The content, with `\r`, `\t`, `\xNN`, and a final `\` for no line end. A bare name is in `staging/e` |
//! | `$ remove PATH` | |
//! | `$ repeat COUNT ARGUMENTS` | |
//! | `$ show PATH` | The file's exact content |
//! | `$ pipe`, `$ [1] pipe` | The keys of a pipeline from `in.csv` to `out.csv`, which is run. Then `=>`, and the exact output file, or text that the errors have |
//! | `$ count FOLDER SUFFIX` | The number of such files |
//! | `$ sql QUERY` | The exact CSV, in any row order unless the query orders it |
//! | `$ types TABLE` | Each column's name and type |
//! | `$ ARGUMENTS`, `$ [1] ARGUMENTS` | Text that the output has, or after `!` lacks. The exit code is 0, or the one given |

use std::fs;

use crate::project::Project;

fn unescape(text: &str) -> Vec<u8> {
    let text = text.replace("\\\n", "").replace("\\r", "\r").replace("\\t", "\t");
    let mut parts = text.split("\\x");
    let first = parts.next().unwrap().bytes();
    first
        .chain(
            parts.flat_map(|part| [u8::from_str_radix(&part[..2], 16).unwrap()].into_iter().chain(part[2..].bytes())),
        )
        .collect()
}

fn compare(actual: &str, expected: &str, ordered: bool) -> Result<(), String> {
    let lines = |text: &str| {
        let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
        if !ordered && !lines.is_empty() {
            lines[1..].sort();
        }
        lines
    };
    if lines(actual) == lines(expected) { Ok(()) } else { Err(format!("expected:\n{expected}got:\n{actual}")) }
}

fn step(project: &Project, command: &str, body: &str) -> Result<(), String> {
    let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
    let path = if rest.contains('/') { rest.to_owned() } else { format!("staging/e/{rest}") };
    let query = |query: &str| {
        let output = project.execute(&["sql", "--format", "csv", query]);
        output.stdout + &output.stderr
    };
    match verb {
        "entity" => project.set_entity(body),
        "write" => project.write(&path, unescape(body)),
        "append" => project.write(&path, [project.read(&path), unescape(body)].concat()),
        "remove" => project.remove(&path),
        "show" => {
            return compare(&fs::read_to_string(project.path(rest)).map_err(|cause| cause.to_string())?, body, true);
        }
        _ if command.ends_with("pipe") => {
            let (keys, expected) = body.split_once("=>\n").unwrap_or((body, ""));
            let default = |key: &str, file| match keys.lines().any(|line| line.starts_with(key)) {
                true => String::new(),
                false => format!("{key}: {{type: file, path: {file}}}\n"),
            };
            project.write(
                "p.yml",
                format!("{keys}name: p\n{}{}", default("source", "in.csv"), default("sink", "out.csv")),
            );
            let has_output = command == "pipe" && !expected.is_empty();
            step(project, &command.replace("pipe", "run p.yml"), if has_output { "" } else { expected })?;
            return if has_output { step(project, "show out.csv", expected) } else { Ok(()) };
        }
        "repeat" => {
            let words: Vec<&str> = rest.split(' ').collect();
            (0..words[0].parse().unwrap()).for_each(|_| drop(project.execute(&words[1..])));
        }
        "count" => {
            let (folder, suffix) = rest.split_once(' ').unwrap_or((rest, ""));
            return compare(
                &format!("{}\n", project.files(folder).iter().filter(|file| file.ends_with(suffix)).count()),
                body,
                true,
            );
        }
        "sql" => return compare(&query(rest), body, rest.contains("order by")),
        "types" => {
            let described = query(&format!("describe {rest}")).replace('"', "");
            let columns: Vec<String> = described
                .lines()
                .skip(1)
                .map(|line| line.trim_end_matches(",YES").replacen(',', " ", 1).replace("Utf8View", "Utf8"))
                .collect();
            return compare(&(columns.join("; ") + "\n"), body, true);
        }
        _ => {
            let (code, command) =
                command.strip_prefix('[').map_or((0, command), |rest| (rest[..1].parse().unwrap(), &rest[3..]));
            let arguments: Vec<&str> = command
                .split('|')
                .enumerate()
                .flat_map(|(part, text)| if part % 2 == 1 { vec![text] } else { text.split_whitespace().collect() })
                .collect();
            let output = project.execute(&arguments);
            let text = output.stdout + &output.stderr;
            let unmet = body.lines().find(|line| {
                line.strip_prefix('!').map_or_else(|| !text.contains(line), |absent| text.contains(absent))
            });
            if output.code != code || unmet.is_some() {
                return Err(format!("exit {}, unmet: {}\n{text}", output.code, unmet.unwrap_or("exit code")));
            }
        }
    }
    Ok(())
}

fn run_script(name: &str) {
    let script = fs::read_to_string(format!("{}/tests/cases/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut failures = Vec::new();
    let cases: Vec<&str> = script.trim_start_matches("== ").split("\n\n== ").collect();
    for case in &cases {
        let project = Project::empty();
        let mut steps = case.trim_end().split("\n$ ");
        let title = steps.next().unwrap();
        let outcome = steps.try_for_each(|text| {
            let (command, body) =
                text.split_once('\n').map_or((text, String::new()), |(command, body)| (command, format!("{body}\n")));
            step(&project, command, &body).map_err(|problem| format!("== {title}\n$ {command}\n{problem}"))
        });
        failures.extend(outcome.err());
    }
    assert!(failures.is_empty(), "{} of {} cases failed:\n\n{}", failures.len(), cases.len(), failures.join("\n"));
}

macro_rules! scripts {
    ($($name:ident),*) => {
        $(#[test]
        fn $name() {
            run_script(stringify!($name));
        })*

        #[test]
        fn every_script_is_run() {
            let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases");
            assert_eq!(fs::read_dir(folder).unwrap().count(), [$(stringify!($name)),*].len());
        }
    };
}

scripts!(
    batches,
    contract,
    csv,
    exports,
    json,
    models,
    model_definitions,
    nesting,
    pipeline_faults,
    pipeline_files,
    pipeline_steps,
    pipelines_in_projects,
    privacy,
    project_file,
    rebuild,
    silver,
    sql,
    types,
    upkeep,
    quality,
    workflows,
    xml
);
