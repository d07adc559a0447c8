//! Steps that choose and order rows, and leave the columns as they are.

use datafusion::{
    functions_aggregate::expr_fn::min,
    functions_window::row_number::row_number_udwf,
    logical_expr::{Expr, SortExpr, lit},
};
use headwater_spec::{
    Result,
    pipeline::transform::{Dedup, Filter, Keep, Limit, Sort},
};

use super::{Step, window::over};
use crate::{
    Frame, Planner,
    frame::{Named, Promise, by_id},
};

impl Planner<'_> {
    /// The rows for which `condition` is true. It may hold windows.
    pub(crate) fn keep(&mut self, mut frame: Frame, condition: Expr) -> Result<Frame> {
        let mut condition = [("a condition".to_owned(), condition)];
        for window in self.extract(&mut condition, |part| matches!(part, Expr::WindowFunction(_)))? {
            frame = frame.build(|plan| plan.window([window]))?.shuffled();
        }
        let [(_, condition)] = condition;
        frame.build(|plan| plan.filter(condition))
    }
}

impl Step for Filter {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let condition = planner.condition(&frame, &self.predicate)?;
        planner.keep(frame, condition)
    }
}

impl Step for Sort {
    fn apply(&self, frame: Frame, _: &mut Planner) -> Result<Frame> {
        let directions = self.descending.iter().cycle().chain(std::iter::repeat(&false));
        let keys = self.by.iter().zip(directions).map(|(key, descending)| frame.sort_key(key, *descending));
        Ok(Frame { order: frame.order_after(keys.collect::<Result<_>>()?), promise: Promise::Sorted, ..frame })
    }
}

impl Step for Limit {
    fn apply(&self, frame: Frame, _: &mut Planner) -> Result<Frame> {
        let order = frame.order.clone();
        frame.build(|plan| if order.is_empty() { Ok(plan) } else { plan.sort(order) }?.limit(0, Some(self.n)))
    }
}

impl Step for Dedup {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let keys = if self.columns.is_empty() { frame.columns.clone() } else { frame.all(&self.columns)? };
        let values: Vec<Expr> = keys.iter().map(Named::value).collect();
        if self.columns.is_empty()
            && self.keep == Keep::First
            && frame.order.iter().all(|key| key.asc)
            && frame.order.len() <= 1
        {
            // Grouping is faster than numbering, and whole rows that are alike differ only in their place.
            let place = frame.order.first().map(|key| (min(key.expr.clone()), planner.id("first place")));
            let order = place.iter().map(|(_, id)| by_id(id).sort(true, false)).collect();
            let frame = frame.build(|plan| plan.aggregate(values, place.map(|(first, id)| first.alias(id))))?;
            return Ok(Frame { order, ..frame }.shuffled());
        }
        let chosen: Vec<SortExpr> =
            self.order_by.iter().map(|key| frame.sort_key(key, false)).collect::<Result<_>>()?;
        let given = chosen.len();
        let mut order = frame.order_after(chosen);
        for (position, key) in order.iter_mut().enumerate().filter(|_| self.keep == Keep::Last) {
            // A row with no value in `order_by` loses from either end.
            (key.asc, key.nulls_first) = (!key.asc, position >= given);
        }
        let place = over(row_number_udwf(), Vec::new(), values, order, false);
        planner.keep(frame, place.eq(lit(1u64)))
    }
}
