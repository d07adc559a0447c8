//! Steps that turn values into columns, and columns into values.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::{
    common::{Column, ScalarValue, UnnestOptions},
    datasource::MemTable,
    functions::expr_fn::coalesce,
    functions_aggregate::first_last::first_value_udaf,
    functions_nested::expr_fn::make_array,
    logical_expr::{Expr, ExprFunctionExt, cast, lit},
};
use headwater_formats::limits::MAX_COLUMNS;
use headwater_spec::{
    Error, Result,
    pipeline::transform::{Pivot, Unpivot},
};

use super::Step;
use crate::{
    Frame, Planner,
    dialect::macros,
    frame::{Named, by_id},
    session::failed,
};

impl Step for Pivot {
    /// The columns depend on the data. The cells are computed here, once, and held in memory.
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let function = self.aggfunc.first().map_or("first".to_owned(), |name| name.trim().to_lowercase());
        if !function.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Error::definition(format!("`{function}` is not the name of a function"))
                .remedy("write for example sum"));
        }
        if self.aggfunc.len() > 1 {
            planner.warn(Error::definition("only the first of `aggfunc` is used").remedy("pivot once for each"));
        }
        let cell = format!("{function}(`{}`)", frame.column(&self.values)?.name.replace('`', "``"));
        let (cell, heading) =
            (planner.expression(&frame, &cell)?, macros::as_text(frame.column(&self.columns)?.value()));
        let index = frame.all(&self.index)?;
        let (frame, heading) = planner.compute(frame, vec![(planner_name(&index, "heading"), heading)])?;
        let cells =
            planner.group(frame, [&index[..], &heading].concat(), vec![(planner_name(&index, "cell"), cell)])?;

        let rows = planner.run(Frame { order: Vec::new(), ..cells })?;
        let schema = rows.schema();
        let (mut batches, mut headings) = (Vec::new(), std::collections::BTreeSet::new());
        for batch in rows {
            let batch = batch?;
            headings.extend(batch.column(index.len()).as_string::<i32>().iter().map(|text| text.map(str::to_owned)));
            if headings.len() > MAX_COLUMNS {
                let message = format!("`{}` has more values than the limit of {MAX_COLUMNS} columns", self.columns);
                return Err(Error::data(message).remedy("filter it first, or pivot on another column"));
            }
            batches.push(batch);
        }
        let cells = planner.table(Arc::new(MemTable::try_new(schema, vec![batches]).map_err(failed)?))?;
        let (index, [heading, cell]) = cells
            .columns
            .split_last_chunk()
            .map(|(index, last)| (index.to_vec(), last))
            .expect("they were added above");
        let column = |text: Option<String>| {
            let is_own = text.as_ref().map_or(heading.value().is_null(), |text| heading.value().eq(lit(text)));
            let value = first_value_udaf().call(vec![cell.value()]).filter(is_own).build().map_err(failed)?;
            let counts = ["count", "count_distinct", "nunique"].contains(&function.as_str());
            Ok((text.unwrap_or("null".to_owned()), if counts { coalesce(vec![value, lit(0i64)]) } else { value }))
        };
        let values = headings.into_iter().map(column).collect::<Result<_>>()?;
        planner.group(cells.clone(), index, values)
    }
}

/// A name for a helper column that none of `taken` has.
fn planner_name(taken: &[Named], name: &str) -> String {
    headwater_spec::names::unique(name, |name| taken.iter().any(|column| column.name == name))
}

impl Step for Unpivot {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let (kept, melted) = (frame.all(&self.id_vars)?, frame.all(&self.value_vars)?);
        let shared = frame.shared_type(&melted)?;
        let list = |item: &dyn Fn((usize, &Named)) -> Expr| make_array(melted.iter().enumerate().map(item).collect());
        let lists = vec![
            (self.var_name.clone().unwrap_or("variable".to_owned()), list(&|(_, column)| lit(&column.name))),
            (
                self.value_name.clone().unwrap_or("value".to_owned()),
                list(&|(_, column)| cast(column.value(), shared.clone())),
            ),
            ("place".to_owned(), list(&|(place, _)| lit(ScalarValue::UInt32(Some(place as u32))))),
        ];
        let (frame, mut added) = planner.compute(Frame { columns: kept.clone(), ..frame }, lists)?;
        let ids = added.iter().map(|column| Column::new_unqualified(&column.id)).collect();
        let mut frame = frame.build(|plan| plan.unnest_columns_with_options(ids, UnnestOptions::new()))?;
        // Rows that stream as they were read are in this order already.
        let place = added.pop().filter(|_| frame.promise != crate::frame::Promise::AsRead || planner.engine.is_some());
        frame.order.extend(place.map(|place| by_id(&place.id).sort(true, false)));
        frame.with_names([kept, added].concat())
    }
}
