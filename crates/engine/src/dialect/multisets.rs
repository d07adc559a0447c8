//! `EXCEPT ALL` and `INTERSECT ALL`. The engine plans them as joins that do not count how often a row occurs.

use std::sync::Arc;

use datafusion::{
    common::{JoinType, NullEquality, Result, tree_node::Transformed},
    functions_window::row_number::row_number_udwf,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident},
};

use crate::transform::over;

/// Numbers the repeats of each row on both sides, and matches those too. The plan must not be optimized yet.
pub fn count_repeats(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        let is_set_operation = matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
            && join.null_equality == NullEquality::NullEqualsNull;
        if !is_set_operation || matches!(*join.left, LogicalPlan::Distinct(_)) {
            return Ok(Transformed::no(node));
        }
        let (left, right) = (numbered(&join.left, "left repeat")?, numbered(&join.right, "right repeat")?);
        let keys = (left.schema().columns(), right.schema().columns());
        let joined = left.join_detailed(right.build()?, join.join_type, keys, None, join.null_equality)?;
        joined.project(columns(&node))?.build().map(Transformed::yes)
    });
    Ok(rewritten?.data)
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn numbered(side: &Arc<LogicalPlan>, name: &str) -> Result<LogicalPlanBuilder> {
    let repeat = over(row_number_udwf(), Vec::new(), columns(side), Vec::new(), false).alias(name);
    LogicalPlanBuilder::from(side.clone()).window([repeat])?.project(columns(side).into_iter().chain([ident(name)]))
}
