//! SQL: queries over the lake, and the expressions of substitutions.

mod catalog;
mod expression;
mod feed;
mod lexer;
mod output;
mod query;

pub use expression::Expression;
pub use output::{Format, Lines, write_rows};
pub use query::{Rows, query};
