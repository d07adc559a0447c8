//! The `headwater` command: a thin front on the library.

mod arguments;
mod definition;
mod display;
mod lineage;
mod progress;
mod quality;
mod serve;
mod signals;
mod sql;
mod upkeep;

use std::{io::Write, path::Path, process::ExitCode};

use clap::{CommandFactory, Parser};
use headwater::{
    Error, ErrorKind, FileKind, Problems, RebuildOptions,
    workflow::{GenerateOptions, Scheduler},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    arguments::{Arguments, Command, Format, SchemaKind, Target, WorkflowCommand},
    definition::{Definition, conclude},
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

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Self {
        Self(problems)
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    #[cfg(unix)]
    return_memory_promptly(arguments.memory_limit);
    if arguments.command.writes() {
        signals::stop_cleanly();
    }
    let code = execute(&arguments).unwrap_or_else(|Failure(errors)| {
        errors.iter().for_each(|error| eprintln!("error: {}", printable(&error.to_string())));
        if arguments.json && !matches!(arguments.command, Command::Sql { .. }) {
            print_json(&json!({"ok": false, "errors": errors}));
        }
        exit_code(&errors)
    });
    if code != ExitCode::SUCCESS && headwater::check_interrupt().is_err() { signals::INTERRUPTED.into() } else { code }
}

/// The allocator keeps what was freed in the last second, which a low limit has no room for. It reads its settings
/// before `main`, so the program starts again.
#[cfg(unix)]
fn return_memory_promptly(limit: headwater::Memory) {
    use std::{env, os::unix::process::CommandExt, process::Command};
    const DELAY: &str = "MIMALLOC_PURGE_DELAY";
    if limit.bytes < 1_000_000_000
        && env::var_os(DELAY).is_none()
        && let Ok(program) = env::current_exe()
    {
        let milliseconds = limit.bytes / 25_000_000;
        drop(Command::new(program).args(env::args_os().skip(1)).env(DELAY, milliseconds.to_string()).exec());
    }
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

/// Prints `text`, or writes it to a file.
fn emit(text: &str, output: Option<&Path>) -> Result<(), Error> {
    let Some(path) = output else {
        print(text);
        return Ok(());
    };
    let written = std::fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| std::fs::write(path, text));
    written.map_err(|cause| Error::system(format!("cannot write {}: {cause}", path.display())))
}

impl Arguments {
    fn show(&self, json: serde_json::Value, text: String) {
        if self.json { print_json(&json) } else { print(&text) }
    }
}

fn execute(arguments: &Arguments) -> Result<ExitCode, Failure> {
    let invocation = arguments.invocation();
    let open = |file: Option<&Path>| headwater::open(file, &invocation);
    let kind = matches!(arguments.command, Command::Workflow(_)).then_some(FileKind::Workflow);
    let show = |json, text| arguments.show(json, text);
    match &arguments.command {
        Command::Init { dir } => {
            let done = headwater::init(dir)?;
            let files: String = done
                .written
                .iter()
                .map(|path| format!("wrote {}\n", path.strip_prefix(".").unwrap_or(path).display()))
                .collect();
            let enter = if dir == Path::new(".") { String::new() } else { format!("  cd {}\n", dir.display()) };
            let next = format!("\nNext:\n{enter}  headwater run\n  headwater sql \"select * from core.customer\"\n");
            show(
                json!({"written": done.written}),
                files + if done.existed { "The project that is here was left as it is.\n" } else { &next },
            );
        }
        Command::Validate(validate) | Command::Workflow(WorkflowCommand::Validate(validate)) => {
            let definition = Definition::open(validate.file.path(), kind, &invocation, &[])?;
            if let Definition::Project(project) = &definition {
                headwater::check_mappings(project)?;
            }
            definition.describe(validate.verbose, arguments);
        }
        Command::Run(run) | Command::Backfill { run, .. } | Command::Workflow(WorkflowCommand::Run(run)) => {
            // A stage's name may hold a comma.
            let parts = |names: &'_ String| {
                names.split(|c| c == ',' && !names.contains('/')).map(str::to_owned).collect::<Vec<_>>()
            };
            let only: Vec<String> = run.only.iter().flat_map(parts).collect();
            return Definition::open(run.file.path(), kind, &invocation, &only)?.run(run, only, arguments);
        }
        Command::Rebuild { name, project, to, purge, restart } => {
            let project = open(project.file.as_deref())?;
            let to = to.as_ref().map(|text| headwater::parse_time(text, project.timezone)).transpose()?;
            let options = RebuildOptions { to, purge: *purge, restart: *restart, memory: arguments.memory_limit };
            return Ok(conclude(&headwater::rebuild(&project, name, &options, &Progress::new())?, false, arguments));
        }
        Command::Restore { name, to, project } => {
            let report = headwater::restore(
                &open(project.file.as_deref())?,
                name,
                *to,
                arguments.memory_limit,
                &Progress::new(),
            )?;
            return Ok(conclude(&report, false, arguments));
        }
        Command::Maintain(maintain) => return upkeep::maintain(&open(maintain.file.path())?, maintain, arguments),
        Command::Workflow(WorkflowCommand::Info { file }) => {
            let (workflow, _) = headwater::open_workflow(file, &invocation)?;
            let steps = workflow.steps().into_iter().map(|step| json!({"id": step.id, "path": workflow.entry(&step).path, "needs": step.task.needs, "after": step.task.after}));
            let json = json!({"name": workflow.name, "variables": Vec::from_iter(workflow.variables.keys()), "steps": Vec::from_iter(steps)});
            show(json, printable(&format!("{}\n{}", workflow.name, display::stages(&workflow))));
        }
        Command::Workflow(WorkflowCommand::Generate { file, target, output, dag_id, schedule }) => {
            let target = if matches!(target, Target::Airflow) { Scheduler::Airflow } else { Scheduler::Prefect };
            let options = GenerateOptions { target, dag_id: dag_id.clone(), schedule: schedule.clone() };
            let (workflow, _) = headwater::open_workflow(file, &invocation)?;
            emit(&headwater::workflow::generate(&workflow, file, &invocation, &options)?, output.as_deref())?;
        }
        Command::Info { config: Some(file), .. } => {
            Definition::open(Some(file), None, &invocation, &[])?.describe(true, arguments)
        }
        Command::Info { config: None, .. } => {
            let (json, text) = display::build();
            show(json, text);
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
                headwater::sql(&project, &query, arguments.memory_limit)?,
                format.or(arguments.json.then_some(Format::Json)),
                output.as_deref(),
            )?;
        }
        Command::Discover { name: source, model, project } => {
            let project = open(project.file.as_deref())?;
            let is_source = project.sources.iter().any(|each| each.name.to_lowercase() == source.to_lowercase());
            let entity =
                source.trim_start_matches("silver.").split(['.']).next().and_then(|name| name.split("__").next());
            if *model
                || (!is_source
                    && [Some(source.as_str()), entity].iter().flatten().any(|name| project.entity(name).is_ok()))
            {
                let draft = headwater::draft_model(&project, source)?;
                show(json!(draft), draft.to_yaml());
                return Ok(ExitCode::SUCCESS);
            }
            let found = headwater::discover(&project, source)?;
            eprintln!(
                "{source}: new entities: {}; already in the project: {}",
                found.entities.len(),
                found.already_defined
            );
            show(json!(found), found.to_yaml());
        }
        Command::Upload { entity, files, discard, project } => {
            let done = headwater::upload(&open(project.file.as_deref())?, entity, files, *discard)?;
            show(json!(done), display::uploaded(&done));
        }
        Command::Status(project) => {
            let project = open(project.path())?;
            let status = headwater::status(&project)?;
            show(json!(status), display::status(&status, &project));
        }
        Command::Check(check) => return quality::check(&open(check.file.path())?, check, arguments),
        Command::Profile { name, suggest, project } => {
            let project = (!headwater::names_file(name)).then(|| open(project.file.as_deref())).transpose()?;
            quality::profile(name, project.as_ref(), *suggest, arguments)?;
        }
        Command::Lineage(given) => lineage::lineage(&open(given.project.file.as_deref())?, given, arguments)?,
        Command::History { name, project } => {
            let project = open(project.file.as_deref())?;
            let entries = headwater::history(&project, name, u64::MAX)?;
            show(json!({"name": name, "batches": entries}), display::history(&entries, &project));
        }
        Command::Serve(given) => serve::serve(given, arguments)?,
        Command::Completions { shell } => {
            clap_complete::generate(*shell, &mut Arguments::command(), "headwater", &mut sql::Stdout)
        }
        Command::ServeQuery => headwater_server::answer_query(),
        Command::Schema { kind, output, indent } => {
            let schema = headwater::json_schema(match kind {
                SchemaKind::Project => FileKind::Project,
                SchemaKind::Pipeline => FileKind::Pipeline,
                SchemaKind::Workflow => FileKind::Workflow,
            });
            let (mut text, spaces) = (Vec::new(), vec![b' '; usize::from(*indent)]);
            let mut writer = serde_json::Serializer::with_formatter(
                &mut text,
                serde_json::ser::PrettyFormatter::with_indent(&spaces),
            );
            schema.serialize(&mut writer).map_err(Error::system)?;
            emit(&(String::from_utf8_lossy(&text) + "\n"), output.as_deref())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
