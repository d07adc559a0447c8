//! Expressions. The plan has made every cast explicit, and each result is cast to the plan's type for it.

use arrow::datatypes::DataType;
use datafusion::{
    common::{DFSchema, ScalarValue},
    logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator},
};
use headwater_spec::Result;

use super::plan::Renderer;
use crate::session::failed;

/// The columns that an expression may use, with their names in the query.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    schema: &'a DFSchema,
    names: &'a [String],
}

impl<'a> Scope<'a> {
    pub fn new(schema: &'a DFSchema, names: &'a [String]) -> Self {
        Self { schema, names }
    }

    pub fn all(self) -> Vec<String> {
        self.names.to_vec()
    }

    pub fn type_of(self, value: &Expr) -> Result<DataType> {
        value.get_type(self.schema).map_err(failed)
    }
}

impl Renderer {
    /// It needs no brackets around it.
    pub fn value(&mut self, value: &Expr, scope: Scope) -> Result<String> {
        let dialect = self.dialect;
        let mut of = |inner: &Expr| self.value(inner, scope);
        let not = |is_negated: bool| if is_negated { "NOT " } else { "" };
        Ok(match value {
            Expr::Alias(alias) => of(&alias.expr)?,
            Expr::Column(column) => scope.names[scope.schema.index_of_column(column).map_err(failed)?].clone(),
            Expr::Literal(constant, _) => dialect.literal(constant)?,
            Expr::Not(inner) => format!("(NOT {})", of(inner)?),
            Expr::Negative(inner) => format!("(- {})", of(inner)?),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => format!("({} IS NULL)", of(inner)?),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => format!("({} IS NOT NULL)", of(inner)?),
            Expr::IsTrue(inner) => format!("({} IS TRUE)", of(inner)?),
            Expr::IsNotTrue(inner) => format!("({} IS NOT TRUE)", of(inner)?),
            Expr::IsFalse(inner) => format!("({} IS FALSE)", of(inner)?),
            Expr::IsNotFalse(inner) => format!("({} IS NOT FALSE)", of(inner)?),
            Expr::Between(own) => {
                format!("({} {}BETWEEN {} AND {})", of(&own.expr)?, not(own.negated), of(&own.low)?, of(&own.high)?)
            }
            Expr::InList(own) => {
                format!("({} {}IN ({}))", of(&own.expr)?, not(own.negated), self.values(&own.list, scope)?.join(", "))
            }
            Expr::Like(own) if own.escape_char.is_none_or(|escape| escape == '\\') => {
                let like = if own.case_insensitive { "ILIKE" } else { "LIKE" };
                format!(
                    "({} {}{like} {} ESCAPE {})",
                    of(&own.expr)?,
                    not(own.negated),
                    of(&own.pattern)?,
                    dialect.text("\\")
                )
            }
            Expr::Case(case) => {
                let mut sql = format!("CASE {}", case.expr.as_deref().map(&mut of).transpose()?.unwrap_or_default());
                for (when, then) in &case.when_then_expr {
                    sql += &format!(" WHEN {} THEN {}", of(when)?, of(then)?);
                }
                format!(
                    "{sql} ELSE {} END",
                    case.else_expr.as_deref().map(of).transpose()?.unwrap_or("NULL".to_owned())
                )
            }
            Expr::Cast(own) => {
                dialect.cast(&of(&own.expr)?, &scope.type_of(&own.expr)?, &scope.type_of(value)?, false)?
            }
            Expr::TryCast(own) => {
                dialect.cast(&of(&own.expr)?, &scope.type_of(&own.expr)?, &scope.type_of(value)?, true)?
            }
            Expr::BinaryExpr(own) => self.operation(own, &scope.type_of(value)?, scope)?,
            Expr::ScalarFunction(call) if call.name() == "make_array" && !call.args.is_empty() => {
                dialect.list(&self.values(&call.args, scope)?)
            }
            Expr::ScalarFunction(call) => dialect.typed(&self.function(call, scope)?, &scope.type_of(value)?)?,
            Expr::WindowFunction(call) => dialect.typed(&self.window(call, scope)?, &scope.type_of(value)?)?,
            Expr::ScalarSubquery(inner) if inner.outer_ref_columns.is_empty() => {
                let rows = self.relation(&inner.subquery)?;
                format!("(SELECT {} FROM {})", rows.columns[0], rows.name)
            }
            other => return dialect.refuse(format_args!("`{}`", other.human_display())),
        })
    }

    fn operation(
        &mut self,
        BinaryExpr { left, op, right }: &BinaryExpr,
        result: &DataType,
        scope: Scope,
    ) -> Result<String> {
        use Operator::*;
        let (dialect, a, types) =
            (self.dialect, self.value(left, scope)?, [scope.type_of(left)?, scope.type_of(right)?]);
        if let (Plus | Minus, Some(ScalarValue::IntervalMonthDayNano(Some(own)))) = (op, right.as_literal())
            && own.nanoseconds % 1_000_000_000 == 0
            && (own.nanoseconds % 86_400_000_000_000 == 0 || *result != DataType::Date32)
        {
            let seconds = own.nanoseconds / 1_000_000_000;
            let (months, days, seconds) = (own.months, i64::from(own.days) + seconds / 86_400, seconds % 86_400);
            let interval = dialect.either(
                format!("(to_months({months}) + to_days({days}) + to_seconds({seconds}))"),
                format!("make_interval(0, {months}, 0, {days}, 0, 0, {seconds})"),
            );
            return dialect.typed(&format!("{a} {op} {interval}"), result);
        }
        let b = self.value(right, scope)?;
        let unless_zero = |sql: String| {
            format!("CASE WHEN {b} = 0 AND {a} IS NOT NULL THEN {} ELSE {sql} END", dialect.error("'division by zero'"))
        };
        let computed = match (op, &types) {
            (Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | IsDistinctFrom | IsNotDistinctFrom | StringConcat, _) => {
                return Ok(format!("({a} {op} {b})"));
            }
            // DuckDB would keep to 18 digits.
            (Plus | Minus | Multiply, [DataType::Decimal128(_, scale), _]) => {
                format!("{} {op} {b}", dialect.either(format!("CAST({a} AS DECIMAL(38,{scale}))"), a.clone()))
            }
            (Plus | Minus | Multiply, _) if types.iter().all(DataType::is_numeric) => format!("{a} {op} {b}"),
            (Minus, [DataType::Date32, DataType::Date32]) if result.is_integer() => {
                dialect.either(format!("{a} - {b}"), format!("datediff({a}, {b})"))
            }
            (Divide, _) if result.is_floating() => {
                format!("CASE WHEN {b} = 0 THEN {a} * CAST('Infinity' AS DOUBLE) ELSE {a} / {b} END")
            }
            (Divide, _) if result.is_integer() => unless_zero(format!("{a} {} {b}", dialect.either("//", "div"))),
            (Modulo, _) if result.is_integer() => unless_zero(format!("{a} % {b}")),
            _ => return dialect.refuse(format_args!("`{op}` on {}", headwater_formats::type_name(&types[0]))),
        };
        dialect.typed(&computed, result)
    }
}
