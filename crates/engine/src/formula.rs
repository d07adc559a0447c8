//! SQL expressions that are evaluated on batches, outside any plan, and give the same value for a row every time.

use std::{ops::ControlFlow, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch},
    compute::cast,
    datatypes::{DataType, FieldRef},
};
use datafusion::{
    common::tree_node::{TreeNode, TreeNodeRecursion},
    logical_expr::{Expr, ExprSchemable, Volatility},
    physical_expr::{PhysicalExpr, expressions::Column},
    sql::sqlparser::ast::{self, Ident, visit_expressions},
};
use headwater_spec::{Context, Error, Result};

use crate::{
    Frame, Memory, Planner, dialect,
    frame::Named,
    rows::plain,
    session::{compile, failed},
};

/// Plans formulas over one table's columns.
pub struct Formulas {
    planner: Planner<'static>,
    frame: Frame,
}

pub struct Formula {
    planned: Arc<dyn PhysicalExpr>,
    /// It can stand in a query.
    pub sql: String,
    pub data_type: DataType,
    /// The columns that it reads.
    pub columns: Vec<String>,
    /// It is nothing but its one column.
    pub is_column: bool,
}

/// The names in an expression, if it is one.
pub fn column_names(sql: &str) -> Vec<String> {
    let mut names = Vec::new();
    _ = dialect::parse(sql).map(|parsed| {
        visit_expressions(&parsed, |part| {
            match part {
                ast::Expr::Identifier(name) => names.push(name.value.clone()),
                ast::Expr::CompoundIdentifier(path) => {
                    names.push(path.iter().map(|name| name.value.as_str()).collect::<Vec<_>>().join("."));
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        })
    });
    names
}

impl Formulas {
    pub fn new(fields: &[FieldRef]) -> Result<Self> {
        let mut planner = Planner::new(None, Memory::default())?;
        Ok(Self { frame: planner.empty(fields)?, planner })
    }

    /// A column's name needs no quotes if it is all of `sql`.
    pub fn plan(&mut self, sql: &str) -> Result<Formula> {
        let named = self.frame.find(sql);
        let sql = named.map_or(sql.trim().to_owned(), |column| Ident::with_quote('"', &column.name).to_string());
        let value = self.planner.plan_expression(&self.frame, dialect::parse(&sql)?, false)?;
        check_repeatable(&value)?;
        let is_read = |column: &&Named| value.column_refs().iter().any(|used| used.name == column.id);
        let columns: Vec<String> =
            self.frame.columns.iter().filter(is_read).map(|column| column.name.clone()).collect();
        let mut read = self.frame.plan.schema().as_arrow().fields().to_vec();
        read.retain(|field| value.column_refs().iter().any(|used| used.name == *field.name()));
        let schema = arrow::datatypes::Schema::new(read).try_into().map_err(failed)?;
        let data_type = plain(&value.get_type(&schema).map_err(failed)?);
        let planned =
            compile(&self.planner.state, value, &schema).map_err(|cause| Error::definition(failed(cause).message))?;
        Ok(Formula { is_column: planned.is::<Column>(), planned, sql, data_type, columns })
    }
}

fn check_repeatable(value: &Expr) -> Result<()> {
    let mut problem = None;
    let search = value.apply(|part| {
        problem = match part {
            Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
                let is_clock_or_dice = call.args.is_empty() || call.func.signature().volatility == Volatility::Volatile;
                is_clock_or_dice.then(|| format!("{}() would give other values in a rebuild", call.name()))
            }
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::ScalarSubquery(_) | Expr::Unnest(_) => {
                Some("a mapping sees one row at a time".to_owned())
            }
            _ => None,
        };
        Ok(if problem.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    search.map_err(failed)?;
    problem.map_or(Ok(()), |problem| Err(Error::definition(problem).remedy("do that in a pipeline that reads core")))
}

impl Formula {
    /// `rows` has its [columns](Self::columns), in the types that it was planned with.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let positions = self.columns.iter().map(|name| rows.schema_ref().index_of(name));
        let own =
            positions.collect::<Result<Vec<_>, _>>().and_then(|own| rows.project(&own)).context("read a column")?;
        let values = self.planned.evaluate(&own).and_then(|value| value.into_array(rows.num_rows()));
        let values = values.map_err(|cause| Error::data(failed(cause).message))?;
        cast(&values, &self.data_type).context("give a value")
    }
}
