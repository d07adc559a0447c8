//! Which columns of which tables each column of a plan is made from.

use std::{collections::BTreeSet, sync::Arc};

use datafusion::{
    catalog::TableProvider,
    common::{
        Column,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    datasource::source_as_provider,
    logical_expr::{Expr, LogicalPlan},
};

/// Pairs of a table and a column.
pub type Origins = BTreeSet<(String, String)>;

/// A table that has been scanned, with its name and those of its columns.
pub(crate) struct Label {
    pub provider: Arc<dyn TableProvider>,
    pub table: String,
    pub columns: Vec<String>,
    /// The Parquet files that hold just its rows, under those names.
    pub files: Option<Vec<std::path::PathBuf>>,
}

impl Label {
    pub fn new((provider, files): crate::catalog::Provided, table: String) -> Self {
        let columns = provider.schema().fields().iter().map(|field| field.name().clone()).collect();
        Self { provider, table, columns, files }
    }
}

/// A column that only chooses, joins or orders rows gives its values to none.
pub(crate) fn origins(plan: &LogicalPlan, labels: &[Label]) -> Vec<Origins> {
    let plans = plan.inputs();
    let inputs: Vec<Vec<Origins>> = plans.iter().map(|input| origins(input, labels)).collect();
    let of_column = |column: &Column| {
        plans.iter().zip(&inputs).find_map(|(plan, own)| own.get(plan.schema().maybe_index_of_column(column)?))
    };
    let of_value = |value: &Expr| {
        let mut found = Origins::new();
        _ = value.apply(|part| {
            match part {
                Expr::Column(column) => found.extend(of_column(column).into_iter().flatten().cloned()),
                Expr::ScalarSubquery(inner) => found.extend(origins(&inner.subquery, labels).into_iter().flatten()),
                Expr::AggregateFunction(call) if call.func.name() == "count" => return Ok(TreeNodeRecursion::Jump),
                // What a window or an aggregate is ordered, divided or filtered by is not in its value.
                Expr::AggregateFunction(call) => {
                    found.extend(
                        call.params.args.iter().flat_map(Expr::column_refs).filter_map(of_column).flatten().cloned(),
                    );
                    return Ok(TreeNodeRecursion::Jump);
                }
                Expr::WindowFunction(call) => {
                    found.extend(
                        call.params.args.iter().flat_map(Expr::column_refs).filter_map(of_column).flatten().cloned(),
                    );
                    return Ok(TreeNodeRecursion::Jump);
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        });
        found
    };
    let width = plan.schema().fields().len();
    match plan {
        LogicalPlan::TableScan(scan) => {
            let provider = source_as_provider(&scan.source).ok();
            let label =
                labels.iter().find(|label| provider.as_ref().is_some_and(|own| Arc::ptr_eq(own, &label.provider)));
            let all: Vec<Origins> = match (label, scan.source.get_logical_plan()) {
                (Some(label), _) => {
                    label.columns.iter().map(|column| [(label.table.clone(), column.clone())].into()).collect()
                }
                (None, view) => view.map(|view| origins(&view, labels)).unwrap_or_default(),
            };
            let position = |at: usize| scan.projection.as_ref().map_or(at, |projection| projection[at]);
            (0..width).map(|at| all.get(position(at)).cloned().unwrap_or_default()).collect()
        }
        LogicalPlan::Projection(projection) => projection.expr.iter().map(of_value).collect(),
        LogicalPlan::Window(window) => {
            inputs[0].iter().cloned().chain(window.window_expr.iter().map(of_value)).collect()
        }
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.len() + aggregate.aggr_expr.len() == width => {
            aggregate.group_expr.iter().chain(&aggregate.aggr_expr).map(of_value).collect()
        }
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) | LogicalPlan::SubqueryAlias(_) => {
            (0..width).map(|at| inputs.iter().filter_map(|input| input.get(at)).flatten().cloned().collect()).collect()
        }
        // A column that is not passed on as it is may be made from any.
        _ => {
            let any = || inputs.iter().flatten().flatten().cloned().collect();
            plan.schema().columns().iter().map(|column| of_column(column).cloned().unwrap_or_else(any)).collect()
        }
    }
}
