use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Turns a YAML file into a working lakehouse.
#[derive(Parser)]
#[command(
    name = "headwater",
    version,
    after_help = "Exit codes: 0 all well, 1 something failed, 2 bad usage or definitions."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Sets a variable for ${NAME} in the project file
    #[arg(long = "var", value_name = "NAME=VALUE", global = true, value_parser = variable)]
    pub variables: Vec<(String, String)>,
    /// Prints the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Writes a small working project, with sample data and a key
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Reports every problem in a project, without touching a source
    Validate(ProjectArgument),
    /// Loads what is new for each entity
    Run {
        #[command(flatten)]
        project: ProjectArgument,
        /// Runs only these entities
        #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
        only: Vec<String>,
        /// The slot to load, such as 2026-08-13T02:00 [default: now]
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
        /// Runs the entities that have a schedule, each at its latest slot
        #[arg(long)]
        due: bool,
        /// Ignores watermarks once: reads everything, and deletes what has gone
        #[arg(long)]
        full: bool,
        /// Prints what would change, and changes nothing
        #[arg(long)]
        dry_run: bool,
        /// Accepts an empty snapshot, or one that deletes over max_delete_percent
        #[arg(long)]
        allow_deletes: bool,
    },
    /// Queries the lake: bronze.NAME, silver.NAME, quarantine.NAME, table_changes('silver.NAME', 0)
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
    /// Tests a source, and prints entities for its tables, ready to append to the project file
    Discover {
        source: String,
        #[command(flatten)]
        project: ProjectOption,
    },
    /// Shows each entity's freshness and last result
    Status(ProjectArgument),
    /// Lists every batch of an entity or child table, with its counts
    History {
        name: String,
        #[command(flatten)]
        project: ProjectOption,
    },
    /// Replays an entity's archive under today's settings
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
    /// Prints the JSON Schema of the project file
    Schema,
}

#[derive(Args)]
pub struct ProjectArgument {
    /// The project file [default: the nearest headwater.yaml]
    #[arg(value_name = "FILE", conflicts_with = "file")]
    pub path: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    pub file: Option<PathBuf>,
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
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
