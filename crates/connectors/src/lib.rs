//! The outside systems that Headwater reads.

pub mod folder;
