//! Parquet, a column chunk at a time, so that bytes encoded once can serve several files.

mod column;
mod dictionary;
mod group;
mod packing;
#[cfg(test)]
mod properties;
mod read;
mod stats;
mod values;
mod write;

pub(crate) use self::{dictionary::Dictionary, values::Values};
pub use column::Chunk;
pub use group::{Group, GroupEncoder};
pub use read::{DataFile, GroupPlace, HeldRows, RowSet};
pub use write::{FileWriter, Written};
