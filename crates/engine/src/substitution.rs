use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, UInt32Array},
    compute::{CastOptions, cast_with_options, filter, is_not_null, take},
    datatypes::{DataType, Field, Schema},
};
use datafusion::{
    common::DFSchema, error::DataFusionError, execution::SessionState, physical_expr::PhysicalExpr, prelude::Expr,
    sql::sqlparser::ast,
};
use headwater_formats::{arrow_type, data_type_of};
use headwater_rows::preprocess::Transform;
use headwater_spec::{Error, Result};
use parking_lot::Mutex;

use crate::{
    dialect,
    lexer::tokens,
    session::{compile, failed, plain_builder},
};

/// A SQL expression over `value`. It can reach no table, file or process.
pub struct Expression {
    sql: String,
    parsed: ast::Expr,
    state: SessionState,
    /// Planned once for each type of `value`.
    planned: Mutex<HashMap<DataType, Arc<dyn PhysicalExpr>>>,
}

impl Expression {
    /// Fails on bad syntax, and on unknown functions and names. Types are checked once the column's is known.
    pub fn new(sql: &str) -> Result<Self> {
        let lowered = tokens(sql).into_iter().map(
            |token| if token.is_name() { token.written.to_lowercase() } else { token.written.to_owned() } + token.after,
        );
        let sql: String = lowered.collect();
        let state = dialect::install(plain_builder(), true).build();
        let planned = dialect::parse(&sql).and_then(|mut parsed| {
            dialect::translate(&mut parsed);
            let expression = Self { sql, parsed, state, planned: Mutex::default() };
            let plan = |data_type| expression.plan(&schema(data_type)?);
            let planned = plan(DataType::Utf8)
                .or_else(|cause| plan(DataType::Int64).or_else(|_| plan(DataType::Date32)).or(Err(cause)));
            planned.map(|_| expression).map_err(failed)
        });
        planned.map_err(|error| {
            Error::definition(error.message).remedy("write a SQL expression over `value`, with text in single quotes")
        })
    }

    fn plan(&self, schema: &DFSchema) -> Result<Expr, DataFusionError> {
        let mut state = self.state.clone();
        // `value * 1.25` must not turn an exact number into a double.
        state.config_mut().options_mut().sql_parser.parse_float_as_decimal = schema.field(0).data_type().is_decimal();
        state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr: self.parsed.clone(), alias: None }, schema)
    }

    fn evaluate(&self, values: &ArrayRef) -> Result<ArrayRef, DataFusionError> {
        let schema = schema(values.data_type().clone())?;
        let known = self.planned.lock().get(values.data_type()).cloned();
        let planned = match known {
            Some(planned) => planned,
            None => {
                let planned = compile(&self.state, self.plan(&schema)?, &schema)?;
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
