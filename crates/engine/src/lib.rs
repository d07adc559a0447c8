//! SQL: queries over the lake, the expressions of substitutions, and the plans of transforms and checks.

mod catalog;
mod check;
mod dialect;
mod external;
mod feed;
mod formula;
mod frame;
mod grid;
mod lexer;
mod lineage;
mod output;
mod query;
mod rows;
mod scan;
mod session;
mod sort;
mod substitution;
mod transform;
mod validate;

pub use catalog::{Catalog, is_sensitive, no_project, same_name};
pub use check::{CheckResult, Checks, Circumstances, Stored, Verdict, check_stored, judge, spell_duration};
pub use external::{Dialect, Transport};
pub use formula::{Formula, Formulas, column_names};
pub use frame::{Frame, Opened, Planner, common_type, parse_type};
pub use grid::Grid;
pub use lineage::Origins;
pub use output::{Format, write_rows};
pub use query::{names_lake_tables, query, tables_in};
pub use rows::Rows;
pub use scan::{Batches, Job, Jobs, Readable, Size};
pub use session::{Memory, is_out_of_memory};
pub use substitution::Expression;
pub use validate::{check_checks, check_model, check_pipeline};
