//! Functions of many rows, over groups and over windows.

use datafusion::{
    common::ScalarValue,
    logical_expr::{
        Aggregate, Expr, WindowFrameBound, WindowFrameUnits,
        expr::{NullTreatment, WindowFunction},
    },
};
use headwater_spec::Result;

use super::{
    expression::Scope,
    functions::{Spelling, both, each, spell},
    plan::{Relation, Renderer, clause},
};

const UNORDERED: &[Spelling] = &[
    both("count", 1, "count($1)"),
    both("sum", 1, "sum($1)"),
    both("min", 1, "min($1)"),
    both("max", 1, "max($1)"),
    both("avg", 1, "avg($1)"),
    both("median", 1, "median($1)"),
    both("stddev", 1, "stddev_samp($1)"),
    both("stddev_pop", 1, "stddev_pop($1)"),
    both("var", 1, "var_samp($1)"),
    both("var_pop", 1, "var_pop($1)"),
    both("bool_and", 1, "bool_and($1)"),
    both("bool_or", 1, "bool_or($1)"),
];
/// The last argument is the row's place in its group.
const ORDERED: &[Spelling] = &[
    each("first_value", 2, "first($1 ORDER BY $2)", "min_by($*)"),
    each("last_value", 2, "last($1 ORDER BY $2)", "max_by($*)"),
    each("string_agg", 3, "string_agg($1, $2 ORDER BY $3)", "listagg($1, $2) WITHIN GROUP (ORDER BY $3)"),
];
const WITHOUT_FRAME: [&str; 8] =
    ["row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead"];

impl Renderer {
    /// A first step computes the keys, and the places that ordered functions go by.
    pub fn aggregate(&mut self, step: &Aggregate) -> Result<Relation> {
        let (dialect, input) = (self.dialect, self.relation(&step.input)?);
        let scope = Scope::new(step.input.schema(), &input.columns);
        let (keys, mut places, mut calls) = (self.values(&step.group_expr, scope)?, Vec::new(), Vec::new());
        for value in &step.aggr_expr {
            let call = match value.clone().unalias_nested().data {
                Expr::AggregateFunction(call) if call.params.null_treatment != Some(NullTreatment::IgnoreNulls) => call,
                other => return dialect.refuse(format_args!("`{}`", other.human_display())),
            };
            let order = Some(self.order_by(&call.params.order_by, scope)?).filter(|order| !order.is_empty());
            places.push(order.map_or("0".to_owned(), |order| {
                format!("row_number() OVER ({} {order})", clause("PARTITION BY", &keys))
            }));
            calls.push((call, scope.type_of(value)?));
        }
        let prepared = self.step(&[&input.columns[..], &keys, &places].concat(), &format!("FROM {}", input.name));
        let (columns, added) = prepared.columns.split_at(input.columns.len());
        let (scope, (keys, places)) = (Scope::new(step.input.schema(), columns), added.split_at(keys.len()));
        let mut values = keys.to_vec();
        for ((call, data_type), place) in calls.iter().zip(places) {
            let (name, own) = (call.func.name(), &call.params);
            let mut arguments = self.values(&own.args, scope)?;
            arguments.iter_mut().take(usize::from(own.distinct)).for_each(|first| first.insert_str(0, "DISTINCT "));
            let ordered = || {
                spell(ORDERED, dialect, name, &[&arguments[..], std::slice::from_ref(place)].concat())
                    .filter(|_| !own.distinct)
            };
            let Some(sql) = spell(UNORDERED, dialect, name, &arguments).or_else(ordered) else {
                return dialect.refuse(format_args!("the function {name}"));
            };
            let filter = own.filter.as_ref().map(|filter| self.value(filter, scope)).transpose()?;
            values.push(
                dialect
                    .typed(&filter.map_or(sql.clone(), |filter| format!("{sql} FILTER (WHERE {filter})")), data_type)?,
            );
        }
        Ok(self.step(&values, &format!("FROM {} {}", prepared.name, clause("GROUP BY", keys))))
    }

    pub fn window(&mut self, call: &WindowFunction, scope: Scope) -> Result<String> {
        let (dialect, name, own) = (self.dialect, call.fun.name(), &call.params);
        let (arguments, has_frame) = (self.values(&own.args, scope)?, !WITHOUT_FRAME.contains(&name));
        // The offset must be a plain integer.
        let offset = own.args.get(usize::from(name != "ntile")).and_then(Expr::as_literal).map(ScalarValue::to_string);
        let arguments = Vec::from_iter(arguments.into_iter().enumerate().map(|(position, sql)| match &offset {
            Some(offset) if position == usize::from(name != "ntile") && offset.parse::<u32>().is_ok() => offset.clone(),
            _ => sql,
        }));
        let is_known = !has_frame || ["first_value", "last_value", "nth_value"].contains(&name);
        let sql = if is_known {
            Some(format!("{name}({})", arguments.join(", ")))
        } else {
            spell(UNORDERED, dialect, name, &arguments)
        };
        let is_plain = !own.distinct && own.filter.is_none() && own.null_treatment != Some(NullTreatment::IgnoreNulls);
        let Some(sql) = sql.filter(|_| is_plain) else { return dialect.refuse(format_args!("this window of {name}")) };
        let (frame, is_by_rows) = (&own.window_frame, own.window_frame.units == WindowFrameUnits::Rows);
        let bound = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(rows) | WindowFrameBound::Following(rows) if !rows.is_null() && !is_by_rows => {
                dialect.refuse("a window over a range of values")
            }
            _ if frame.units == WindowFrameUnits::Groups => dialect.refuse("a window over groups"),
            _ => Ok(bound.to_string()),
        };
        let frame = if has_frame {
            format!("{} BETWEEN {} AND {}", frame.units, bound(&frame.start_bound)?, bound(&frame.end_bound)?)
        } else {
            String::new()
        };
        // Spark wants an order even where the rows have none.
        let order = Some(self.order_by(&own.order_by, scope)?)
            .filter(|order| !order.is_empty())
            .unwrap_or("ORDER BY 0 + 0".to_owned());
        Ok(format!("{sql} OVER ({} {order} {frame})", clause("PARTITION BY", &self.values(&own.partition_by, scope)?)))
    }
}
