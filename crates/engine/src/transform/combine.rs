//! Steps that bring in another source.

use arrow::datatypes::DataType;
use datafusion::{
    common::{Column, JoinType, ScalarValue},
    logical_expr::{Expr, cast, lit},
};
use headwater_formats::type_name;
use headwater_spec::{
    Error, Result,
    pipeline::transform::{Join, JoinKind, Right, Union},
};

use super::Step;
use crate::{
    Frame, Planner,
    frame::{Named, by_id, common_type},
};

/// The type in which a column of each frame can be compared or united.
fn shared_type((left, own): (&Frame, &Named), (right, other): (&Frame, &Named), source: &str) -> Result<DataType> {
    let types = (left.type_of(own), right.type_of(other));
    common_type(&types.0, &types.1).ok_or_else(|| {
        Error::definition(format!(
            "`{}` is {} here, but {} in {source}",
            own.name,
            type_name(&types.0),
            type_name(&types.1)
        ))
        .remedy("cast it first, or give both sources the same `types` under `options`")
    })
}

/// The other source's column of this name.
fn counterpart<'a>(other: &'a Frame, name: &str, source: &str) -> Result<&'a Named> {
    other.column(name).map_err(|error| Error { message: format!("{} in {source}", error.message), ..error })
}

impl Step for Join {
    fn apply(&self, left: Frame, planner: &mut Planner) -> Result<Frame> {
        let (right, source) = match &self.right {
            Right::Name(wanted) => (planner.input(|name, _| name == wanted)?, format!("`{wanted}`")),
            Right::Inline(wanted) => (planner.input(|_, input| std::ptr::eq(input, &**wanted))?, "`right`".to_owned()),
        };
        let (mut equalities, mut right_keys) = (Vec::new(), Vec::new());
        for name in &self.on {
            let (own, other) = (left.column(name)?, counterpart(&right, name, &source)?);
            let shared = Some(shared_type((&left, own), (&right, other), &source)?).filter(|shared| !shared.is_null());
            let shared = shared.unwrap_or(DataType::Utf8);
            equalities.push(left.value_as(own, &shared).eq(right.value_as(other, &shared)));
            right_keys.push(&other.id);
        }
        let kind = match self.how {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Right => JoinType::Right,
            JoinKind::Outer => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
        };
        let mut frame = left.build(|plan| plan.join_on(right.plan.clone(), kind, equalities))?.shuffled();
        if matches!(self.how, JoinKind::Semi | JoinKind::Anti) {
            return Ok(frame);
        }
        let added = right.columns.iter().filter(|column| kind != JoinType::Inner || !right_keys.contains(&&column.id));
        let added = added.map(|column| match frame.names().any(|name| name == column.name) {
            true => Named { name: format!("{}_right", column.name), id: column.id.clone() },
            false => column.clone(),
        });
        let columns = frame.columns.iter().cloned().chain(added).collect();
        frame.order.extend(right.order);
        frame.with_names(columns)
    }
}

impl Step for Union {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        self.sources.iter().try_fold(frame, |frame, wanted| {
            let other = planner.input(|name, _| name == wanted)?;
            unite(frame, other, &format!("`{wanted}`"), planner)
        })
    }
}

fn unite(mut frame: Frame, other: Frame, source: &str, planner: &mut Planner) -> Result<Frame> {
    if let Some(extra) = other.names().find(|name| frame.find(name).is_none()) {
        return Err(Error::definition(format!("{source} has the column `{extra}`, which the rows so far lack"))
            .remedy("add it with `derive_column` first, or unite them with `op: sql`"));
    }
    let (mut own_values, mut other_values, mut columns) = (Vec::new(), Vec::new(), Vec::new());
    let mut add = |own: Expr, other: Expr, id: &str| {
        own_values.push(own.alias(id));
        other_values.push(other.alias(id));
    };
    for own in &frame.columns {
        let theirs = counterpart(&other, &own.name, source)?;
        let (shared, column) = (shared_type((&frame, own), (&other, theirs), source)?, planner.named(&own.name));
        add(cast(own.value(), shared.clone()), cast(theirs.value(), shared), &column.id);
        columns.push(column);
    }
    // The added rows come last: by their later numbers where both sides have only those, and else by nulls.
    let type_of = |key: &Expr| {
        frame.type_of(&Named { name: String::new(), id: key.try_as_col().map(Column::name).unwrap_or("").to_owned() })
    };
    let mut order = frame.order.clone();
    let mut numbers = other.order.first().map(|key| key.expr.clone());
    let is_numbered = order.len() == 1
        && type_of(&order[0].expr) == DataType::UInt64
        && frame.promise != crate::frame::Promise::Sorted;
    let keeps_order = is_numbered && numbers.is_some();
    for key in &mut order {
        let id = planner.id("place");
        let theirs =
            numbers.take_if(|_| is_numbered).unwrap_or_else(|| cast(lit(ScalarValue::Null), type_of(&key.expr)));
        add(std::mem::replace(&mut key.expr, by_id(&id)), theirs, &id);
    }
    if let Some(numbers) = numbers {
        let id = planner.id("place");
        add(lit(0u64), numbers, &id);
        order.push(by_id(&id).sort(true, false));
    }
    let other = other.build(|plan| plan.project(other_values))?;
    frame = Frame { columns, order, ..frame.build(|plan| plan.project(own_values)?.union(other.plan))? };
    Ok(if keeps_order { frame } else { frame.shuffled() })
}
