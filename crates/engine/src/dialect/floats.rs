//! In SQL, the two zeros are one number, and NaN is one value above all others. The engine orders floats by their
//! bits, which puts the NaN of `0 / 0` below everything, and its grouped `min` and `max` go wrong at a NaN.

use std::sync::{Arc, LazyLock};

use arrow::{
    array::{ArrayRef, ArrowNativeTypeOp, AsArray},
    datatypes::{ArrowPrimitiveType, DataType, FieldRef, Float32Type, Float64Type},
};
use datafusion::{
    common::{
        DFSchema, Result,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{
        Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ExprSchemable, GroupsAccumulator,
        LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
        function::AccumulatorArgs, utils::merge_schema,
    },
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

const COMPARING: [&str; 5] = ["min", "max", "nullif", "greatest", "least"];

/// For a plan that has been optimized, so that its scans have taken their filters as they were written.
pub fn in_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|mut node| {
        if node.inputs().is_empty() {
            return Ok(Transformed::no(node));
        }
        let schema = merge_schema(&node.inputs());
        if let LogicalPlan::Sort(sort) = &mut node {
            sort.expr.iter_mut().for_each(|key| _ = make_comparable(&mut key.expr, &schema));
        }
        node.map_expressions(|value| in_expression(value, &schema).map(Transformed::yes))
    });
    Ok(rewritten?.data)
}

pub fn in_expression(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let rewritten = value.transform_up(|mut part| {
        let mut has_floats = false;
        compared(&mut part).into_iter().for_each(|operand| has_floats |= make_comparable(operand, schema));
        if let (Expr::AggregateFunction(call), true) = (&mut part, has_floats)
            && COMPARING.contains(&call.func.name())
            && call.params.order_by.is_empty()
        {
            call.func = Arc::new(Extreme(call.func.clone()).into());
        }
        Ok(Transformed::yes(part))
    });
    Ok(rewritten?.data)
}

/// The operands that an expression compares or orders.
fn compared(value: &mut Expr) -> Vec<&mut Expr> {
    use Operator::*;
    let compares = |name: &str| COMPARING.contains(&name);
    match value {
        Expr::BinaryExpr(own)
            if matches!(own.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            vec![&mut own.left, &mut own.right]
        }
        Expr::Between(own) => vec![&mut own.expr, &mut own.low, &mut own.high],
        Expr::InList(own) => own.list.iter_mut().chain([&mut *own.expr]).collect(),
        Expr::Case(own) => own.expr.as_deref_mut().into_iter().collect(),
        Expr::ScalarFunction(call) if compares(call.name()) => call.args.iter_mut().collect(),
        Expr::AggregateFunction(call) => {
            let values = call.params.args.iter_mut().filter(|_| compares(call.func.name()));
            values.chain(call.params.order_by.iter_mut().map(|key| &mut key.expr)).collect()
        }
        Expr::WindowFunction(call) => {
            let (is_extreme, own) = (compares(call.fun.name()), &mut call.params);
            let keys = own.partition_by.iter_mut().chain(own.order_by.iter_mut().map(|key| &mut key.expr));
            keys.chain(own.args.iter_mut().filter(|_| is_extreme)).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether it is a float.
fn make_comparable(value: &mut Expr, schema: &DFSchema) -> bool {
    let is_float = matches!(value.get_type(schema), Ok(DataType::Float32 | DataType::Float64));
    let is_ordinary = value.as_literal().is_some_and(|own| !matches!(&*own.to_string(), "NaN" | "-0"));
    if is_float && !is_ordinary {
        *value = ScalarUDF::from(Comparable).call(vec![std::mem::take(value)]);
    }
    is_float
}

/// Takes the sign off zeros and NaNs. It has the name of its argument, so that the plan's columns keep theirs.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Comparable;

impl ScalarUDFImpl for Comparable {
    fn name(&self) -> &str {
        "__comparable"
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(arguments[0].schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        static ONE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Immutable));
        &ONE
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(given.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = given.args[0].to_array(given.number_rows)?;
        let plain: ArrayRef = match values.as_primitive_opt::<Float64Type>() {
            Some(doubles) => Arc::new(doubles.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 })),
            None => {
                let singles = values.as_primitive::<Float32Type>();
                Arc::new(singles.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }))
            }
        };
        Ok(ColumnarValue::Array(plain))
    }
}

/// The engine's `min` or `max`, with one order for groups and for whole tables.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme(Arc<AggregateUDF>);

impl Extreme {
    fn of_groups<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let is_max = self.name() == "max";
        let keep = move |best: &mut T::Native, next: T::Native| {
            *best = if next.is_gt(*best) == is_max { next } else { *best };
        };
        let start = if is_max { T::Native::MIN_TOTAL_ORDER } else { T::Native::MAX_TOTAL_ORDER };
        Box::new(PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep).with_starting_value(start))
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn accumulator(&self, given: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(given)
    }

    fn groups_accumulator_supported(&self, given: AccumulatorArgs) -> bool {
        matches!(given.return_type(), DataType::Float32 | DataType::Float64)
    }

    fn create_groups_accumulator(&self, given: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match given.return_type() {
            DataType::Float32 => self.of_groups::<Float32Type>(),
            _ => self.of_groups::<Float64Type>(),
        })
    }
}
