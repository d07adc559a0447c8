//! Turns a YAML file into a working lakehouse.
//!
//! ```no_run
//! let project = headwater::open(None, []).expect("a valid headwater.yaml");
//! let report = headwater::run(&project, &headwater::RunOptions::default(), &())?;
//! assert!(report.succeeded());
//! for batch in headwater::sql(&project, "select * from silver.customers")? {
//!     println!("{} rows", batch?.num_rows());
//! }
//! # Ok::<(), headwater::Error>(())
//! ```

mod discover;
mod init;
mod load;
mod rebuild;
mod report;
mod run;
mod selection;
mod status;

use std::path::Path;

pub use discover::{Discovered, DiscoveredEntity, discover};
pub use headwater_engine::{Format, Rows, write_rows};
pub use headwater_lake::manifest::Counts;
pub use headwater_spec::{Error, ErrorKind, Problems, Project, Result, json_schema, parse_time};
use headwater_spec::{SubstitutionKind, Variables};
pub use init::{Initialised, init};
pub use rebuild::{RebuildOptions, rebuild};
pub use report::{EntityReport, Observer, Outcome, RunReport};
pub use run::{RunOptions, run};
pub use status::{EntityStatus, HistoryEntry, history, status};

/// Loads and validates a project: `file`, or the nearest `headwater.yaml`. It touches no source.
pub fn open(file: Option<&Path>, variables: impl IntoIterator<Item = (String, String)>) -> Result<Project, Problems> {
    let file = headwater_spec::find_project_file(file).map_err(|problem| vec![problem])?;
    let check_expression = |kind, sql: &str| match kind {
        SubstitutionKind::Transform => headwater_engine::Expression::new(sql).map(drop),
        SubstitutionKind::Null => Ok(()),
    };
    headwater_spec::load(&file, Variables::new(variables), &check_expression)
}

/// Runs a read-only query over the project's lake.
pub fn sql(project: &Project, query: &str) -> Result<Rows> {
    headwater_engine::query(project, &headwater_lake::Lake::open(project)?, query)
}
