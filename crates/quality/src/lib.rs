//! What the lake knows about its own health: signals, scores, the journal of runs, and lineage.

pub mod batches;
mod health;
mod journal;
mod junit;
pub mod lineage;
pub mod signals;
mod subject;
pub mod system;
pub mod telemetry;

pub use health::{Health, health, project_score};
pub use journal::{Journal, RunRecord, Standing};
pub use junit::junit;
pub use subject::{Item, Kind, Subject};
