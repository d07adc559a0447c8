//! Operators whose meaning depends on their operands' types.

use arrow::datatypes::DataType;
use datafusion::{
    common::{DFSchema, Result, ScalarValue},
    functions::expr_fn::power,
    logical_expr::{
        Expr, ExprSchemable, Operator, binary_expr, cast, lit,
        planner::{ExprPlanner, PlannerResult, RawBinaryExpr},
    },
    sql::sqlparser::ast::BinaryOperator,
};
use headwater_spec::Error;

use super::{kernels, macros};
use crate::session::external;

#[derive(Debug)]
pub struct Operators {
    pub exact_decimals: bool,
}

/// A literal such as 1.25 as a decimal, so that it does not turn exact numbers into doubles.
fn as_decimal(operand: &Expr) -> Option<Expr> {
    let Expr::Literal(ScalarValue::Float64(Some(number)), _) = operand else { return None };
    let text = number.to_string();
    let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let value = text.replace('.', "").parse().ok().filter(|_| text.len() <= 20)?;
    Some(lit(ScalarValue::Decimal128(Some(value), text.len() as u8, scale as i8)))
}

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let (Ok(left_type), Ok(right_type)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        let RawBinaryExpr { op, mut left, mut right } = raw;
        let both = |is: fn(&DataType) -> bool| [&left_type, &right_type].iter().all(|side| is(side) || side.is_null());
        let has_decimal = left_type.is_decimal() || right_type.is_decimal();
        if has_decimal {
            (left, right) = (as_decimal(&left).unwrap_or(left), as_decimal(&right).unwrap_or(right));
        }
        let [whole, double] = [DataType::Int64, DataType::Float64].map(|target| move |side| cast(side, target.clone()));
        let is_text_column = |side: &Expr, data_type: &DataType| data_type.is_string() && side.any_column_refs();
        let planned = match op {
            Plus if both(DataType::is_integer) => kernels::ADD.call(vec![whole(left), whole(right)]),
            Minus if both(DataType::is_integer) => kernels::SUBTRACT.call(vec![whole(left), whole(right)]),
            Multiply if both(DataType::is_integer) => kernels::MULTIPLY.call(vec![whole(left), whole(right)]),
            DuckIntegerDivide if both(DataType::is_integer) => whole(left) / whole(right),
            Divide | DuckIntegerDivide if both(DataType::is_numeric) && !(has_decimal && self.exact_decimals) => {
                double(left) / double(right)
            }
            BitwiseXor if both(DataType::is_numeric) => power(double(left), double(right)),
            Plus | StringConcat
                if both(DataType::is_string) || (op == StringConcat && both(|side| !side.is_nested())) =>
            {
                binary_expr(macros::as_text(left), Operator::StringConcat, macros::as_text(right))
            }
            Eq | NotEq | Lt | LtEq | Gt | GtEq
                if (is_text_column(&left, &left_type) && right_type.is_numeric())
                    || (is_text_column(&right, &right_type) && left_type.is_numeric()) =>
            {
                let text = if left_type.is_string() { left } else { right };
                let problem =
                    Error::definition(format!("`{}` is text, and is compared with a number", text.human_display()));
                return Err(external(problem.remedy("put the number in quotes, or cast the text")));
            }
            Eq | NotEq | Lt | LtEq | Gt | GtEq
                if (left_type.is_temporal() && right_type.is_numeric())
                    || (right_type.is_temporal() && left_type.is_numeric()) =>
            {
                let moment = if left_type.is_temporal() { left } else { right };
                let problem = Error::definition(format!(
                    "`{}` is a date or a time, and is compared with a number",
                    moment.human_display()
                ));
                return Err(external(problem.remedy("write the date like '2024-01-02', or compare its year()")));
            }
            op => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        };
        Ok(PlannerResult::Planned(planned))
    }
}
