use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, UInt32Array},
    compute::{CastOptions, cast_with_options, filter, is_not_null, take},
    datatypes::{DataType, Field, Schema},
};
use datafusion::{
    common::{
        DFSchema,
        tree_node::{Transformed, TreeNode},
    },
    error::DataFusionError,
    logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast},
    physical_expr::PhysicalExpr,
    prelude::SessionContext,
};
use headwater_formats::{arrow_type, data_type_of};
use headwater_rows::preprocess::Transform;
use headwater_spec::{Error, Result};
use parking_lot::Mutex;

use crate::{
    lexer::tokens,
    query::{failed, session},
};

/// A SQL expression over `value`. It can reach no table, file or process.
pub struct Expression {
    sql: String,
    session: SessionContext,
    /// Planned once for each type of `value`.
    planned: Mutex<HashMap<DataType, Arc<dyn PhysicalExpr>>>,
}

impl Expression {
    /// Fails on bad syntax, and on unknown functions and names. Types are checked once the column's is known.
    pub fn new(sql: &str) -> Result<Self> {
        let lowered = tokens(sql).into_iter().map(
            |token| if token.is_name() { token.written.to_lowercase() } else { token.written.to_owned() } + token.after,
        );
        let expression = Self { sql: lowered.collect(), session: session(), planned: Mutex::default() };
        let parse = |data_type| expression.session.parse_sql_expr(&expression.sql, &schema(data_type)?);
        let parsed = parse(DataType::Utf8)
            .or_else(|cause| parse(DataType::Int64).or_else(|_| parse(DataType::Date32)).or(Err(cause)));
        parsed.map_err(|cause| {
            Error::definition(failed(cause).message)
                .remedy("write a SQL expression over `value`, with text in single quotes")
        })?;
        Ok(expression)
    }

    fn evaluate(&self, values: &ArrayRef) -> Result<ArrayRef, DataFusionError> {
        let schema = schema(values.data_type().clone())?;
        let known = self.planned.lock().get(values.data_type()).cloned();
        let planned = match known {
            Some(planned) => planned,
            None => {
                let mut state = self.session.state();
                // `value * 1.25` must not turn an exact number into a double.
                state.config_mut().options_mut().sql_parser.parse_float_as_decimal = values.data_type().is_decimal();
                let context = datafusion::logical_expr::simplify::SimplifyContext::builder()
                    .with_schema(Arc::new(schema.clone()))
                    .with_current_time()
                    .build();
                let simplifier = datafusion::optimizer::simplify_expressions::ExprSimplifier::new(context);
                let written = with_true_division(state.create_logical_expr(&self.sql, &schema)?, &schema)?;
                let logical = simplifier.simplify(simplifier.coerce(written, &schema)?)?;
                let planned = state.create_physical_expr(logical, &schema)?;
                self.planned.lock().entry(values.data_type().clone()).or_insert(planned).clone()
            }
        };
        let present = filter(values, &is_not_null(values)?)?;
        let result = planned
            .evaluate(&arrow::array::RecordBatch::try_new(schema.inner().clone(), vec![present.clone()])?)?
            .into_array(present.len())?;
        let result = cast_with_options(
            &result,
            &arrow_type(data_type_of(result.data_type())),
            &CastOptions { safe: false, ..Default::default() },
        )?;
        if present.len() == values.len() {
            return Ok(result);
        }
        let mut next = 0..;
        let places: UInt32Array =
            (0..values.len()).map(|row| values.is_valid(row).then(|| next.next()).flatten()).collect();
        Ok(take(&result, &places, None)?)
    }
}

/// Makes 1999 / 100 give 19.99, so that a result does not depend on whether its column has held a fraction yet.
fn with_true_division(expression: Expr, schema: &DFSchema) -> Result<Expr, DataFusionError> {
    let is_whole = |side: &Expr| side.get_type(schema).is_ok_and(|data_type| data_type.is_integer());
    let rewritten = expression.transform_up(|part| match part {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) if is_whole(&left) && is_whole(&right) => {
            Ok(Transformed::yes(cast(*left, DataType::Float64) / *right))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}

fn schema(data_type: DataType) -> Result<DFSchema, DataFusionError> {
    DFSchema::try_from(Schema::new(vec![Field::new("value", data_type, true)]))
}

impl Transform for Expression {
    fn apply(&self, values: &ArrayRef) -> Result<ArrayRef> {
        self.evaluate(values).map_err(|cause| {
            Error::data(format!("the substitution `{}` failed: {}", self.sql, failed(cause).message))
                .remedy("correct its `replace`, or set the field's `type`; try_cast gives null where cast fails")
        })
    }
}
