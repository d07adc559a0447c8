//! Parquet, a column chunk at a time, so that bytes encoded once can serve several files.

mod encode;
mod read;
mod stats;
mod write;

pub use encode::{Chunk, Group, GroupEncoder};
pub use read::{DataFile, GroupPlace, RowSet};
pub use write::{FileWriter, Written};
