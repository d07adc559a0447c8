use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use headwater::{Invocation, Memory, pipeline::Engine};

/// Turns a YAML file into a working lakehouse.
#[derive(Parser)]
#[command(
    name = "headwater",
    version,
    disable_version_flag = true,
    after_help = "Exit codes: 0 all well, 1 something failed, 2 bad usage or definitions."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Sets a variable for ${NAME}
    #[arg(long = "var", value_name = "NAME=VALUE", global = true, value_parser = variable)]
    variables: Vec<(String, String)>,
    /// Uses one of the `environments`
    #[arg(long, value_name = "NAME", global = true)]
    env: Option<String>,
    /// Makes the keys of one of the `profiles` the variables PROFILE_<KEY>
    #[arg(short, long, value_name = "NAME", global = true)]
    profile: Option<String>,
    /// Runs the pipelines on this engine, whatever the files name
    #[arg(short, long, value_name = "NAME", global = true)]
    engine: Option<Engine>,
    /// Past this, work spills to the temporary folder
    #[arg(long, value_name = "SIZE", global = true, default_value = "2GB", value_parser = memory)]
    pub memory_limit: Memory,
    /// Prints the result as JSON
    #[arg(short, long, global = true)]
    pub json: bool,
    /// Prints the version
    #[arg(short = 'v', long, short_alias = 'V', action = ArgAction::Version)]
    version: (),
}

impl Arguments {
    pub fn invocation(&self) -> Invocation {
        let short = match &self.command {
            Command::Run(run) | Command::Backfill { run, .. } | Command::Workflow(WorkflowCommand::Run(run)) => {
                &run.short_variables[..]
            }
            _ => &[],
        };
        let Self { env, profile, engine, .. } = self;
        Invocation {
            variables: [&self.variables, short].concat(),
            env: env.clone(),
            profile: profile.clone(),
            engine: *engine,
            files: Default::default(),
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Writes a small working project, with sample data and a key
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Reports every problem in a project, pipeline or workflow, without touching a source
    Validate(ValidateArguments),
    /// Runs a project, a pipeline file or a workflow file
    Run(RunArguments),
    /// Queries the lake: silver.NAME, bronze.NAME, core.NAME, gold.NAME, table_changes('silver.NAME', 0)
    Sql {
        #[arg(required_unless_present = "file")]
        query: Option<String>,
        /// The project file; without a query, a file that holds one
        #[arg(short, long)]
        file: Option<PathBuf>,
        /// [default: by the extension of --output, else table]
        #[arg(long, ignore_case = true)]
        format: Option<Format>,
        /// Writes the result to a file
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Prints entities for a source's tables, or a model for an entity, ready to append to the project file
    Discover {
        /// A source, which is also tested; or an entity or child table
        name: String,
        /// Takes the name for an entity's even if a source has it too
        #[arg(long)]
        model: bool,
        #[command(flatten)]
        project: ProjectOption,
    },
    /// Delivers files to an entity of a manual source, for the next run to load
    Upload {
        entity: String,
        #[arg(value_name = "FILE", required_unless_present = "discard")]
        files: Vec<PathBuf>,
        /// First drops the entity's uploads that are still waiting
        #[arg(long)]
        discard: bool,
        #[command(flatten)]
        project: ProjectOption,
    },
    /// Shows the freshness and last result of each entity and model
    Status(ProjectArgument),
    /// Runs the checks on the lake as it stands, and lists the signals
    Check(CheckArguments),
    /// Describes each column of a table or a file
    Profile {
        /// A table, like orders or core.customer, or a path
        name: String,
        /// Instead prints checks that the data passes
        #[arg(long)]
        suggest: bool,
        #[command(flatten)]
        project: ProjectOption,
    },
    /// Shows where tables and columns come from, and where they go
    Lineage(LineageArguments),
    /// Lists every batch of an entity, a child table or a model's table, with its counts
    History {
        name: String,
        #[command(flatten)]
        project: ProjectOption,
    },
    /// Replays an entity's archive under today's settings, or builds a model afresh
    Rebuild {
        name: String,
        #[command(flatten)]
        project: ProjectOption,
        /// Leaves out the batches of later slots
        #[arg(long, value_name = "TIME", visible_alias = "until")]
        to: Option<String>,
        /// Also removes the old tables, and encrypts archived files that hold private fields
        #[arg(long)]
        purge: bool,
        /// Replays nothing: gives up the tables and their history, so that the next run loads the source afresh
        #[arg(long, conflicts_with = "to")]
        restart: bool,
    },
    /// Runs each missed slot, oldest first, and then the models and pipelines
    Backfill {
        #[arg(long, value_name = "TIME")]
        from: String,
        /// A date means all of that day [default: now]
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
        #[command(flatten)]
        run: RunArguments,
    },
    /// Returns a table of silver or gold to an earlier version, as a new commit
    Restore {
        name: String,
        #[arg(long, value_name = "VERSION")]
        to: u64,
        #[command(flatten)]
        project: ProjectOption,
    },
    /// Joins small files, writes checkpoints, and removes what is past the retention
    Maintain(MaintainArguments),
    /// Runs the schedules, and serves the HTTP API and the web console
    Serve(ServeArguments),
    #[command(hide = true)]
    ServeQuery,
    /// Runs, checks, describes or translates a workflow file
    #[command(subcommand)]
    Workflow(WorkflowCommand),
    /// Prints the JSON Schema of a kind of file
    Schema {
        #[arg(default_value = "project")]
        kind: SchemaKind,
        /// Writes it to a file
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[arg(short, long, value_name = "SPACES", default_value = "2")]
        indent: u8,
    },
    /// Prints a script that makes a shell complete commands and options
    Completions { shell: clap_complete::Shell },
    /// Lists the engines, sources and formats of this build
    Info {
        /// Describes a pipeline, workflow or project instead
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[arg(short, long, hide = true, short_alias = 'c', alias = "check", action = ArgAction::Count)]
        backends: u8,
    },
}

impl Command {
    /// Whether it may change the lake or a sink.
    pub fn writes(&self) -> bool {
        use Command::{Backfill, Maintain, Rebuild, Restore, Run, Upload, Workflow};
        matches!(
            self,
            Run(_)
                | Backfill { .. }
                | Rebuild { .. }
                | Restore { .. }
                | Upload { .. }
                | Maintain(_)
                | Workflow(WorkflowCommand::Run(_))
        )
    }
}

#[derive(Subcommand)]
pub enum WorkflowCommand {
    /// Runs its stages in order
    Run(RunArguments),
    /// Reports every problem in it and in its pipelines
    Validate(ValidateArguments),
    /// Prints its stages in the order that they run
    Info { file: PathBuf },
    /// Writes it as an Airflow DAG or a Prefect flow
    Generate {
        file: PathBuf,
        #[arg(short, long, default_value = "airflow", ignore_case = true)]
        target: Target,
        /// Writes the code to a file
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// The name of the DAG or the flow [default: the workflow's]
        #[arg(long, value_name = "NAME")]
        dag_id: Option<String>,
        /// A cron expression
        #[arg(short, long, value_name = "CRON")]
        schedule: Option<String>,
    },
}

#[derive(Args)]
pub struct MaintainArguments {
    #[command(flatten)]
    pub file: ProjectArgument,
    /// Works only on these entities, models or gold tables
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub only: Vec<String>,
    /// How long old versions and changes are kept, like "30 days" [default: the project's `retention`]
    #[arg(long, value_name = "TIME")]
    pub retention: Option<headwater::Retention>,
    /// Instead reads every file, and reconciles raw, bronze and silver
    #[arg(long, conflicts_with_all = ["retention", "dry_run"])]
    pub verify: bool,
    /// Instead erases one key from every zone and from history
    #[arg(long, value_names = ["ENTITY", "COLUMN=VALUE"], num_args = 2.., conflicts_with_all = ["only", "retention", "verify", "dry_run"])]
    pub forget: Vec<String>,
    /// Prints what would change, and changes nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
#[command(after_help = "HEADWATER_TOKEN and HEADWATER_READ_TOKEN set the tokens. Without them, new ones are printed.")]
pub struct ServeArguments {
    #[command(flatten)]
    pub file: ProjectArgument,
    /// The address and the port; 0 takes a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4350")]
    pub listen: String,
    /// A name that browsers reach it by, besides localhost and IP addresses
    #[arg(long, value_name = "NAME")]
    pub host: Vec<String>,
    /// The largest file that may be uploaded
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = size)]
    pub max_upload: usize,
    /// How long a query may take
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    pub query_seconds: u32,
}

#[derive(Args)]
pub struct CheckArguments {
    #[command(flatten)]
    pub file: ProjectArgument,
    /// Checks only these entities, models or pipelines
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub only: Vec<String>,
    /// The time that freshness is judged at [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Also writes the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
}

#[derive(Args)]
pub struct LineageArguments {
    #[arg(value_name = "NAME[.COLUMN]")]
    pub name: Option<String>,
    #[arg(long, default_value = "tree", ignore_case = true)]
    pub format: LineageFormat,
    /// Instead lists the fields that reach no model, and the attributes that have no source
    #[arg(long)]
    pub coverage: bool,
    /// Instead lists the fields by domain, and every place that a sensitive one reaches
    #[arg(long, conflicts_with = "coverage")]
    pub governance: bool,
    #[command(flatten)]
    pub project: ProjectOption,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LineageFormat {
    Tree,
    Mermaid,
    Json,
}

#[derive(Args)]
pub struct ValidateArguments {
    #[command(flatten)]
    pub file: ProjectArgument,
    /// Also lists what the file holds
    #[arg(short = 'V', long, short_alias = 'v')]
    pub verbose: bool,
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub file: ProjectArgument,
    /// Runs only these entities, models, pipelines or stages
    #[arg(long, value_name = "NAME", num_args = 1..)]
    pub only: Vec<String>,
    /// The slot to load, such as 2026-08-13T02:00 [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Runs the entities that have a schedule, each at its latest slot, and what reads those that loaded
    #[arg(long)]
    pub due: bool,
    /// Ignores watermarks once: reads everything, and deletes what has gone
    #[arg(long)]
    pub full: bool,
    /// Prints what would change, and changes nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Accepts an empty snapshot, or one that deletes over max_delete_percent
    #[arg(long)]
    pub allow_deletes: bool,
    /// Pipelines write even if a check fails
    #[arg(long, overrides_with = "fail_on_checks")]
    pub no_fail_on_checks: bool,
    #[arg(long, hide = true)]
    fail_on_checks: bool,
    /// How many entities, models or pipelines run at once
    #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub workers: Option<u16>,
    /// Also lists each step, check and table, and with --dry-run the SQL of models
    #[arg(short = 'V', long)]
    pub verbose: bool,
    /// The same as --var
    #[arg(short = 'v', value_name = "NAME=VALUE", value_parser = variable)]
    short_variables: Vec<(String, String)>,
}

#[derive(Args)]
pub struct ProjectArgument {
    /// [default: the nearest headwater.yaml]
    #[arg(value_name = "FILE", conflicts_with = "file")]
    path: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    file: Option<PathBuf>,
}

impl ProjectArgument {
    pub fn path(&self) -> Option<&std::path::Path> {
        self.path.as_deref().or(self.file.as_deref())
    }
}

#[derive(Args)]
pub struct ProjectOption {
    /// The project file [default: the nearest headwater.yaml]
    #[arg(short, long)]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// One object on each line
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
    Parquet,
    /// An IPC stream
    Arrow,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaKind {
    Project,
    Pipeline,
    Workflow,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Target {
    Airflow,
    Prefect,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}

fn size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let (prefix, base) =
        unit.strip_suffix("ib").map_or((unit.trim_end_matches('b'), 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
    bytes.map(|bytes| bytes as usize).ok_or("write it like 512MB or 4GB".to_owned())
}

fn memory(text: &str) -> Result<Memory, String> {
    match size(text)? {
        bytes @ Memory::SMALLEST.. => Ok(Memory::new(bytes)),
        _ => Err(format!("the least is {}MB", Memory::SMALLEST / 1_000_000)),
    }
}
