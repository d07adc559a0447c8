//! The project file: its types, variables and validation. Also the error type that every crate shares.

mod check;
mod data_type;
mod error;
mod load;
pub mod names;
mod project;
mod read_options;
mod rules;
mod schedule;
mod settings;
mod source;
mod time;
mod tokens;
mod variables;
mod yaml;

pub use data_type::DataType;
pub use error::{Context, Error, ErrorKind, Place, Result};
pub use load::{Problems, find_project_file, json_schema, load};
pub use project::{Entity, Project, Source, Zones};
pub use read_options::{CellRange, Character, FileType, ReadOptions};
pub use schedule::Schedule;
pub use settings::{
    Archive, ChildSettings, Compression, DefaultDatatype, Field, Mask, Normalization, OnBadRow, SchemaChange, Settings,
    SilverType, SortOrder, Substitution, SubstitutionKind,
};
pub use source::{Batching, Lookback, OutputFormat, SourceConfig, SourceKind, Watermark, watermark_comparisons};
pub use time::parse_time;
pub use tokens::Times;
pub use variables::Variables;
