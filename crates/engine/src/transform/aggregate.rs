use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, cast};
use headwater_spec::{Error, Result, pipeline::transform::Aggregate};

use super::Step;
use crate::{
    Frame, Planner,
    frame::{Named, Promise},
};

impl Planner<'_> {
    /// One row for each value of `keys`, in their order.
    pub(crate) fn group(
        &mut self,
        frame: Frame,
        mut keys: Vec<Named>,
        mut values: Vec<(String, Expr)>,
    ) -> Result<Frame> {
        let aggregates = self.extract(&mut values, |part| matches!(part, Expr::AggregateFunction(_)))?;
        for (name, value) in &values {
            let is_loose = |column: &&Named| {
                value.column_refs().iter().any(|used| used.name == column.id)
                    && keys.iter().all(|key| key.id != column.id)
            };
            if let Some(loose) = frame.columns.iter().find(is_loose) {
                return Err(Error::definition(format!("`{name}` uses `{}` outside an aggregate function", loose.name))
                    .remedy(format!("add it to `group_by`, or write for example sum({0}) or first({0})", loose.name)));
            }
        }
        // A view holds a short text in place, so that comparing keys need not look elsewhere.
        let is_text = |key: &Named| {
            frame.type_of(key) == DataType::Utf8
                && values.iter().all(|(_, value)| !value.column_refs().iter().any(|used| used.name == key.id))
        };
        let grouped = |key: &mut Named| match is_text(key) {
            true => cast(std::mem::replace(key, self.named(&key.name)).value(), DataType::Utf8View).alias(&key.id),
            false => key.value(),
        };
        let grouped: Vec<Expr> = keys.iter_mut().map(grouped).collect();
        let frame = frame.build(|plan| plan.aggregate(grouped, aggregates))?;
        let order = keys.iter().map(|key| key.value().sort(true, false)).collect();
        let frame = Frame { columns: keys.clone(), order, promise: Promise::None, ..frame };
        let (frame, computed) = self.compute(frame, values)?;
        frame.with_names([keys, computed].concat())
    }
}

impl Step for Aggregate {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let values = self.aggs.iter().map(|(name, sql)| Ok((name.clone(), planner.expression(&frame, sql)?)));
        let (values, keys) = (values.collect::<Result<_>>()?, frame.all(&self.group_by)?);
        planner.group(frame, keys, values)
    }
}
