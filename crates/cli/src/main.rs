//! The `headwater` command: a thin front on the library.

mod arguments;
mod display;
mod progress;
mod sql;

use std::{io::Write, path::Path, process::ExitCode};

use clap::Parser;
use headwater::{Error, ErrorKind, Problems, Project, RebuildOptions, RunOptions, RunReport};
use serde::Serialize;
use serde_json::json;

use crate::{
    arguments::{Arguments, Command, Format, ProjectArgument},
    display::printable,
    progress::Progress,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Why a command could not do its work.
struct Failure(Problems);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(vec![error])
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    execute(&arguments).unwrap_or_else(|Failure(errors)| {
        errors.iter().for_each(|error| eprintln!("error: {}", printable(&error.to_string())));
        if arguments.json && !matches!(arguments.command, Command::Sql { .. }) {
            print_json(&json!({"ok": false, "errors": errors}));
        }
        exit_code(&errors)
    })
}

fn exit_code<'a>(errors: impl IntoIterator<Item = &'a Error>) -> ExitCode {
    let codes = errors.into_iter().map(|error| if error.kind == ErrorKind::Definition { 2 } else { 1 });
    codes.min().unwrap_or(0).into()
}

/// A reader that has gone changes neither the work nor the exit code.
fn print(text: &str) {
    std::io::stdout().write_all(text.as_bytes()).ok();
}

fn print_json(value: &impl Serialize) {
    print(&format!("{:#}\n", json!(value)));
}

fn execute(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let open = |file: Option<&Path>| headwater::open(file, arguments.variables.clone()).map_err(Failure);
    let open_given = |project: &ProjectArgument| open(project.path.as_deref().or(project.file.as_deref()));
    let time = |text: &Option<String>, project: &Project| {
        text.as_ref().map(|text| headwater::parse_time(text, project.timezone)).transpose()
    };
    let show = |json: serde_json::Value, text: String| if arguments.json { print_json(&json) } else { print(&text) };
    match &arguments.command {
        Command::Init { dir } => {
            let done = headwater::init(dir)?;
            let files: String = done
                .written
                .iter()
                .map(|path| format!("wrote {}\n", path.strip_prefix(".").unwrap_or(path).display()))
                .collect();
            let enter = if dir == Path::new(".") { String::new() } else { format!("  cd {}\n", dir.display()) };
            let next = format!("\nNext:\n{enter}  headwater run\n  headwater sql \"select * from silver.customers\"\n");
            show(
                json!({"written": done.written}),
                files + if done.existed { "The project that is here was left as it is.\n" } else { &next },
            );
        }
        Command::Validate(project) => {
            let project = open_given(project)?;
            let count = project.entities.len();
            let text =
                format!("{} is valid: {count} {}\n", project.name, if count == 1 { "entity" } else { "entities" });
            show(json!({"ok": true, "project": project.name, "entities": count, "errors": []}), text);
        }
        Command::Run { project, only, at, due, full, dry_run, allow_deletes } => {
            let project = open_given(project)?;
            let options = RunOptions {
                only: only.clone(),
                at: time(at, &project)?,
                due: *due,
                full: *full,
                dry_run: *dry_run,
                allow_deletes: *allow_deletes,
            };
            return Ok(conclude(&headwater::run(&project, &options, &Progress::new())?, show));
        }
        Command::Rebuild { name, project, to, purge, restart } => {
            let project = open(project.file.as_deref())?;
            let options = RebuildOptions { to: time(to, &project)?, purge: *purge, restart: *restart };
            return Ok(conclude(&headwater::rebuild(&project, name, &options, &Progress::new())?, show));
        }
        Command::Sql { query, file, format, output } => {
            let (project, query) = match (query, file) {
                (None, Some(file)) => (
                    open(None)?,
                    std::fs::read_to_string(file).map_err(|cause| Error::definition(cause).in_file(file.display()))?,
                ),
                _ => (open(file.as_deref())?, query.clone().unwrap_or_default()),
            };
            sql::write(
                headwater::sql(&project, &query)?,
                format.or(arguments.json.then_some(Format::Json)),
                output.as_deref(),
            )?;
        }
        Command::Discover { source, project } => {
            let found = headwater::discover(&open(project.file.as_deref())?, source)?;
            eprintln!(
                "{source}: new entities: {}; already in the project: {}",
                found.entities.len(),
                found.already_defined
            );
            show(json!(found), found.to_yaml());
        }
        Command::Status(project) => {
            let project = open_given(project)?;
            let entities = headwater::status(&project)?;
            show(json!({"project": project.name, "entities": entities}), display::status(&entities, &project));
        }
        Command::History { name, project } => {
            let project = open(project.file.as_deref())?;
            let entries = headwater::history(&project, name)?;
            show(json!({"name": name, "batches": entries}), display::history(&entries, &project));
        }
        Command::Schema => print_json(&headwater::json_schema()),
    }
    Ok(ExitCode::SUCCESS)
}

fn conclude(report: &RunReport, show: impl Fn(serde_json::Value, String)) -> ExitCode {
    for entity in &report.entities {
        let messages = entity
            .warnings
            .iter()
            .map(|each| ("warning", each))
            .chain(entity.errors.iter().map(|each| ("error", each)));
        messages
            .for_each(|(level, message)| eprintln!("{level}: {}: {}", entity.name, printable(&message.to_string())));
    }
    let mut json = json!(report);
    json["ok"] = report.succeeded().into();
    show(json, display::run(report));
    exit_code(report.entities.iter().flat_map(|entity| &entity.errors))
}
