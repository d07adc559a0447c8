//! The outside systems that Headwater reads.

pub mod database;
pub mod folder;
