//! Turns a YAML file into a working lakehouse.
//!
//! ```no_run
//! let project = headwater::open(None, &Default::default()).expect("a valid headwater.yaml");
//! let report = headwater::run(&project, &headwater::RunOptions::default(), &())?;
//! assert!(report.succeeded());
//! for batch in headwater::sql(&project, "select * from silver.customers", Default::default())? {
//!     println!("{} rows", batch?.num_rows());
//! }
//! # Ok::<(), headwater::Error>(())
//! ```
//!
//! [`pipeline`] builds and runs pipelines without YAML.

pub mod browse;
mod discover;
mod draft;
pub mod edit;
mod files;
mod graph;
mod init;
mod intake;
mod load;
mod maintain;
mod models;
mod order;
pub mod pipeline;
mod publish;
mod quality;
mod rebuild;
mod report;
mod restore;
mod run;
mod slots;
mod status;
mod webhook;
pub mod workflow;

pub use discover::{Discovered, DiscoveredEntity, discover};
pub use draft::{DraftAttribute, DraftModel, draft_model};
pub use files::{open, open_pipeline, open_workflow, project_of};
pub use headwater_engine::{CheckResult, Format, Grid, Memory, Rows, Verdict, spell_duration, write_rows};
pub use headwater_lake::manifest::Counts;
pub use headwater_quality::{Health, Item, Kind, RunRecord, Subject, junit, lineage, project_score};
pub use headwater_rows::profile::{ColumnProfile, TableProfile};
pub use headwater_spec::{
    Entity, Error, ErrorKind, FileKind, Invocation, Period, Problems, Project, Result, Retention, SourceKind,
    Surroundings, Variables, edit::scalar as yaml_scalar, json_schema, parse_period, parse_time,
};
pub use headwater_store::{check_interrupt, interrupt};
pub use init::{Initialised, init};
pub use intake::uploads::{Uploaded, upload, upload_from};
pub use maintain::{MaintainOptions, Maintained, forget, maintain};
pub use models::{ModelReport, check_mappings};
pub use quality::{
    CheckOptions, CheckReport, Profiled, check, lineage, names_file, profile, recorded_lineage, suggest_checks,
};
pub use rebuild::{RebuildOptions, rebuild};
pub use report::{EntityReport, Observer, Outcome, RunReport};
pub use restore::restore;
pub use run::{RunOptions, chosen, run, workers};
pub use status::{EntityStatus, HistoryEntry, ModelStatus, Status, history, status};

/// Runs a read-only query over the project's lake.
pub fn sql(project: &Project, query: &str, memory: Memory) -> Result<Rows> {
    let catalog = headwater_engine::Catalog { project, lake: &headwater_lake::Lake::open(project)? };
    let system = |name: &str| headwater_quality::system::table(catalog, name, &|| recorded_lineage(project));
    headwater_engine::query(catalog, &system, query, memory)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/pipelines.md")]
struct PipelinesPage;
