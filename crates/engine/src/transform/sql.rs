use std::sync::Arc;

use datafusion::{
    error::DataFusionError,
    logical_expr::{Expr, Limit, LogicalPlan, LogicalPlanBuilder, Sort, SortExpr},
};
use headwater_spec::{Result, names, pipeline::transform::Sql};

use super::Step;
use crate::{
    Frame, Planner,
    frame::{Promise, by_id},
    lexer::tokens,
    query::Query,
    session::failed,
};

/// What a query may call the rows so far, unless a source has that name.
const OWN_NAMES: [&str; 4] = ["input", "this", "self", "df"];

impl Step for Sql {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let (mut query, tokens) = (Query::new(planner.catalog, planner.memory)?, tokens(&self.query));
        let is_used =
            |name: &&str| tokens.iter().any(|token| token.is_name() && token.value().eq_ignore_ascii_case(name));
        let sources = planner.input_names();
        for name in sources.iter().copied().filter(is_used) {
            query.add_frame(name, planner.input(|own, _| own == name)?)?;
        }
        for name in OWN_NAMES.into_iter().filter(|name| is_used(name) && !sources.contains(name)) {
            query.add_frame(name, frame.clone())?;
        }
        let (plan, written) = query.plan(&self.query)?;
        planner.is_private |= query.is_private;
        planner.labels.append(&mut query.labels);
        let mut names: Vec<String> = Vec::new();
        for name in &written {
            names.push(names::unique(name, |name| names.iter().any(|taken| names::fold(taken) == name)));
        }
        let (plan, order) = with_sort_keys(&plan).map_err(failed)?;
        names.extend(order.iter().map(|_| "sort key".to_owned()));
        let mut frame = planner.adopt(plan, &names)?;
        let keys = frame.columns.split_off(written.len());
        frame.order = order.iter().zip(keys).map(|(key, column)| key.with_expr(column.value())).collect();
        Ok(Frame { promise: if order.is_empty() { Promise::None } else { Promise::Sorted }, ..frame })
    }
}

/// The plan with the keys of its ORDER BY as further columns, so that later steps can go by them.
fn with_sort_keys(plan: &LogicalPlan) -> Result<(LogicalPlan, Vec<SortExpr>), DataFusionError> {
    Ok(match plan {
        LogicalPlan::Sort(Sort { expr, input, fetch: None }) => {
            let id = |position: usize| format!("sort key {position}");
            let keys = expr.iter().enumerate().map(|(position, key)| key.expr.clone().alias(id(position)));
            let values = input.schema().columns().into_iter().map(Expr::Column).chain(keys);
            let order: Vec<_> =
                expr.iter().enumerate().map(|(position, key)| key.with_expr(by_id(&id(position)))).collect();
            (LogicalPlanBuilder::from(input.clone()).project(values)?.sort(order.clone())?.build()?, order)
        }
        LogicalPlan::Limit(limit) => {
            let (input, order) = with_sort_keys(&limit.input)?;
            (LogicalPlan::Limit(Limit { input: Arc::new(input), ..limit.clone() }), order)
        }
        LogicalPlan::Projection(projection) => {
            let (input, order) = with_sort_keys(&projection.input)?;
            let values = projection.expr.iter().cloned().chain(order.iter().map(|key| key.expr.clone()));
            (LogicalPlanBuilder::from(input).project(values)?.build()?, order)
        }
        other => (other.clone(), Vec::new()),
    })
}
