//! Tests of the `headwater` binary, as a user runs it.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod cases;
mod durability;
#[cfg(debug_assertions)]
mod failure_points;
mod large;
mod model;
mod project;
mod warehouse;
