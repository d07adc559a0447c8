//! The project file: its types, variables and validation. Also the error type that every crate shares.

mod check;
mod data_type;
mod error;
mod load;
pub mod names;
mod project;
mod read_options;
mod rules;
mod settings;
mod time;
mod variables;
mod yaml;

pub use data_type::DataType;
pub use error::{Context, Error, ErrorKind, Place, Result};
pub use load::{Problems, find_project_file, json_schema, load};
pub use project::{Batching, Entity, FileConfig, Project, SourceKind, Zones};
pub use read_options::{CellRange, FileType, ReadOptions};
pub use settings::{
    Archive, ChildSettings, Compression, DefaultDatatype, Field, Mask, Normalization, OnBadRow, SchemaChange, Settings,
    SilverType, SortOrder, Substitution, SubstitutionKind,
};
pub use time::parse_time;
pub use variables::Variables;
