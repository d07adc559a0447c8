//! The project, pipeline and workflow files: their types, variables and validation. Also the error type that every
//! crate shares.

mod checker;
mod checks;
mod data_type;
pub mod edit;
mod error;
mod files;
pub mod graph;
mod load;
pub mod model;
pub mod names;
mod odcs;
pub mod pipeline;
mod project;
mod read_options;
mod rules;
mod schedule;
mod settings;
mod source;
mod standalone;
mod surroundings;
mod time;
mod tokens;
mod variables;
pub mod workflow;
mod yaml;

pub use checks::{Age, Check, Contract, ContractColumn, Rule, Severity, Tolerance};
pub use data_type::DataType;
pub use error::{Context, Error, ErrorKind, Place, Result};
pub use files::{Files, find_project_file};
pub use load::{Problems, json_schema, load};
pub use model::Model;
pub use project::{Entity, Glob, Project, Source, Zones};
pub use read_options::{CellRange, Character, FileType, ReadOptions};
pub use schedule::{Cron, Schedule};
pub use settings::{
    Archive, ChildSettings, Compression, DefaultDatatype, Field, Mask, Normalization, OnBadRow, SchemaChange, Settings,
    SilverType, SortOrder, Substitution, SubstitutionKind, TargetFormat,
};
pub use source::{
    Auth, Batching, DatabaseLink, Family, FileTime, IcebergCatalog, KeyPlace, ListEnd, Lookback, Method, Oauth2,
    OutputFormat, Pagination, PagingKind, ParamPlace, Payload, Retention, Secret, SourceConfig, SourceKind, Watermark,
    Window, watermark_comparisons,
};
pub use standalone::FileKind;
pub use surroundings::{Invocation, SecretProvider, Secrets, Services, Surroundings};
pub use time::{Period, instant_of, parse_period, parse_time};
pub use tokens::{Times, WATERMARK};
pub use variables::Variables;
pub use workflow::Workflow;
