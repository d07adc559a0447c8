use arrow::datatypes::DataType;
use datafusion::{
    common::ScalarValue,
    functions_aggregate::{average::avg_udaf, count::count_udaf, min_max, sum::sum_udaf},
    functions_window::{lead_lag, nth_value, rank, row_number::row_number_udwf},
    logical_expr::{
        Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, cast, expr, lit,
    },
};
use headwater_spec::{
    Result,
    pipeline::transform::{Window, WindowColumn, WindowFunction},
};

use super::Step;
use crate::{Frame, Planner, dialect::macros, frame::constant};

/// A window from the start of the partition to the current row, or with `is_whole` to its end.
pub(crate) fn over(
    function: impl Into<WindowFunctionDefinition>,
    arguments: Vec<Expr>,
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    is_whole: bool,
) -> Expr {
    let unbounded = || ScalarValue::UInt64(None);
    let end = if is_whole { WindowFrameBound::Following(unbounded()) } else { WindowFrameBound::CurrentRow };
    let mut window = expr::WindowFunction::new(function, arguments);
    window.params.window_frame =
        WindowFrame::new_bounds(WindowFrameUnits::Rows, WindowFrameBound::Preceding(unbounded()), end);
    (window.params.partition_by, window.params.order_by) = (partition_by, order_by);
    window.into()
}

fn value(entry: &WindowColumn, frame: &Frame) -> Result<Expr> {
    use WindowFunction::*;
    let column = entry.column.as_ref().map(|name| frame.column(name)).transpose()?;
    let input = column.map_or(lit(1), |column| column.value());
    let partition = frame.values(&entry.partition_by)?;
    let keys: Vec<SortExpr> = entry.order_by.iter().map(|key| frame.sort_key(key, false)).collect::<Result<_>>()?;
    let order = match entry.func {
        Count => Vec::new(),
        Rank | DenseRank => keys,
        _ => frame.order_after(keys),
    };
    let is_whole = matches!(entry.func, Count | First | Last);
    let window = |function: WindowFunctionDefinition, arguments| over(function, arguments, partition, order, is_whole);
    Ok(match entry.func {
        RowNumber => cast(window(row_number_udwf().into(), Vec::new()), DataType::Int64),
        Rank => cast(window(rank::rank_udwf().into(), Vec::new()), DataType::Int64),
        DenseRank => cast(window(rank::dense_rank_udwf().into(), Vec::new()), DataType::Int64),
        Lag | Lead => {
            let default = column.zip(entry.default.as_ref());
            let default =
                default.map(|(column, text)| constant(text, &column.name, &frame.type_of(column))).transpose()?;
            // The engine would cast the default to the column's type, and 0.5 to 0.
            let own = default.as_ref().and_then(Expr::as_literal).map(ScalarValue::data_type);
            let input = own.into_iter().fold(input, cast);
            let function = if entry.func == Lag { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() };
            window(
                function.into(),
                [input, lit(i64::from(entry.offset.unwrap_or(1)))].into_iter().chain(default).collect(),
            )
        }
        Sum => macros::call(macros::TOTAL, window(sum_udaf().into(), vec![macros::call(macros::TERM, input)])),
        Avg => window(avg_udaf().into(), vec![macros::call(macros::FRACTIONAL, input)]),
        Min => window(min_max::min_udaf().into(), vec![input]),
        Max => window(min_max::max_udaf().into(), vec![input]),
        Count => window(count_udaf().into(), vec![input]),
        First => window(nth_value::first_value_udwf().into(), vec![input]),
        Last => window(nth_value::last_value_udwf().into(), vec![input]),
    })
}

impl Step for Window {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let values = self.columns.iter().map(|entry| Ok((entry.name.clone(), value(entry, &frame)?)));
        let values = values.collect::<Result<_>>()?;
        planner.with_columns(frame, values)
    }
}
