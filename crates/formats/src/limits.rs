//! The sizes past which input is refused.

use headwater_spec::Error;

pub const MAX_FIELD_BYTES: usize = 64 << 20;
pub const MAX_RECORD_BYTES: usize = 256 << 20;
pub const MAX_DEPTH: usize = 100;
pub const MAX_COLUMNS: usize = 10_000;
pub const MAX_CHILD_TABLES: usize = 500;
/// A packed file may always unpack to this much, and beyond it to [`MAX_UNPACK_RATIO`] times its size.
pub const FREE_UNPACKED_BYTES: u64 = 256 << 20;
pub const MAX_UNPACK_RATIO: u64 = 500;

pub fn field_too_large() -> Error {
    Error::data(format!("a field is larger than the limit of {} MiB", MAX_FIELD_BYTES >> 20))
        .remedy("look for a quote that is never closed, or `exclude` the field")
}

pub(crate) fn record_too_large() -> Error {
    Error::data(format!("a record is larger than the limit of {} MiB", MAX_RECORD_BYTES >> 20))
        .remedy("look for a quote that is never closed; in JSON or XML, point `records` at the list of records")
}

pub(crate) fn too_deep() -> Error {
    Error::data(format!("a record is nested deeper than the limit of {MAX_DEPTH} levels"))
        .remedy("ask the sender for a flatter file")
}

pub(crate) fn too_many_columns() -> Error {
    Error::data(format!("a table has more columns than the limit of {MAX_COLUMNS}")).remedy(
        "check the delimiter and line ends; if an object is keyed by ids, point `records` at it or `exclude` it",
    )
}

pub(crate) fn too_many_tables() -> Error {
    Error::data(format!("the records hold more child tables than the limit of {MAX_CHILD_TABLES}"))
        .remedy("if an object is keyed by ids, point `records` at it or `exclude` it")
}

pub(crate) fn check_unpacked(unpacked: u64, packed: u64) -> Result<(), Error> {
    if unpacked <= FREE_UNPACKED_BYTES.max(packed.saturating_mul(MAX_UNPACK_RATIO)) {
        return Ok(());
    }
    Err(Error::data(format!("the file unpacks to more than the limit of {MAX_UNPACK_RATIO} times its size"))
        .remedy("if it is sound, deliver it unpacked"))
}
