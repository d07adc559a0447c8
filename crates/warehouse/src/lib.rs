//! Builds a model's stage, base and core tables from silver's change feed.
//!
//! The changed rows of each source, and all that base holds of their keys, are dealt into partitions by key. Each key's
//! observations are then replayed, which gives its new rows in base and its whole history in core.

mod build;
mod doubts;
mod integrate;
mod key;
mod layout;
mod references;
mod rows;
mod source;
mod sql;
mod stage;
mod survivorship;
mod tables;
mod trail;
mod typing;

pub use build::{BuildOptions, Built, build};
pub use references::{count_unresolved, known_unresolved};
pub use source::problems;
pub use sql::Step;
