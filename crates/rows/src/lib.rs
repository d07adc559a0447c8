//! Work on Arrow batches that needs no lake: preprocess, mask, hash, match and encode.

pub mod convert;
pub mod hash;
mod key_table;
mod parallel;
pub mod parquet;
mod partitions;
pub mod preprocess;
mod prints;
pub mod profile;
mod row_writer;
pub mod sort;
mod stored_hashes;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch, RecordBatchOptions},
    datatypes::{Field, FieldRef, Schema},
};
use headwater_spec::{Context, Result};
pub use key_table::KeyTable;
pub use parallel::{Ordered, REQUESTS_AT_ONCE, concurrent_map, parallel_map, threads};
pub use partitions::{Partitions, keys_of};
pub use prints::{PRINT_BYTES, Prints};
pub use row_writer::{Encoding, RowWriter, size_of_rows};
pub use stored_hashes::StoredHashes;

/// A batch of nullable columns. There may be none.
pub fn batch<N: Into<String>>(rows: usize, columns: impl IntoIterator<Item = (N, ArrayRef)>) -> Result<RecordBatch> {
    let field = |(name, array): (N, ArrayRef)| (Arc::new(Field::new(name, array.data_type().clone(), true)), array);
    let (fields, arrays): (Vec<FieldRef>, Vec<ArrayRef>) = columns.into_iter().map(field).unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options).context("assemble a batch")
}

/// A batch's columns with their names.
pub fn columns(batch: &RecordBatch) -> impl Iterator<Item = (&str, ArrayRef)> {
    batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(batch.columns().iter().cloned())
}
