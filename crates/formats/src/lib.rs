//! Files to typed Arrow batches.
//!
//! A [`Reader`] cuts a file into [`Chunk`]s, in order. Any thread can then decode a chunk into
//! [`Piece`]s: a few thousand typed rows each. All threads share one [`Layout`], which names the
//! columns and guesses their types. If a guess proves wrong after rows were built on it, the layout
//! turns stale, and the caller reads the batch again with what was learnt.

mod arrow_input;
mod block;
mod cell;
mod csv;
mod grid;
mod header;
mod json;
mod layout;
pub mod limits;
mod lines;
mod parquet_file;
mod reader;
mod scanner;
mod shred;
mod tape;
mod text_stream;
mod typing;
mod xlsx;
mod xml;

pub use arrow_input::ArrowReader;
pub use block::{Fault, Piece, TablePiece, Unparsed, quoted};
pub use json::{MessageLines, write_on_one_line};
pub use layout::{ColumnInfo, ColumnMemory, Layout, Memory, Settled, TableInfo, Written};
pub use lines::{Lines, Speller, spell};
pub use parquet_file::ParquetSource;
pub use reader::{Chunk, Input, Reader, file_type, is_packed, packing_of};
pub use tape::write_json_string;
pub use typing::{arrow_type, constant_from_text, data_type_of, is_widening, type_name};
