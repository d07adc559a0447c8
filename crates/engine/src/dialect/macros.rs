//! Functions that stand for other SQL. Which SQL may depend on the types of their arguments.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::{
    common::{
        DFSchema, Result, ScalarValue, internal_err,
        tree_node::{Transformed, TreeNode},
    },
    execution::SessionState,
    logical_expr::{
        ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
        Volatility, cast, col, lit,
        simplify::{ExprSimplifyResult, SimplifyContext},
    },
    optimizer::simplify_expressions::ExprSimplifier,
};
use headwater_formats::type_name;
use headwater_spec::Error;

use crate::session::{external, plain_builder};

/// These prepare a value for a cast.
pub const FOR_INTEGER: &str = "__for_integer";
pub const FOR_DATE: &str = "__for_date";
pub const FOR_TEXT: &str = "__for_text";
pub const FOR_TIMESTAMP: &str = "__for_timestamp";
/// Types a null for a function of dates.
pub const MOMENT: &str = "__moment";
/// A sum of integers is taken in 128 bits, since the engine's own wraps around.
pub const TERM: &str = "__term";
pub const TOTAL: &str = "__total";
pub const FRACTIONAL: &str = "__fractional";

/// The names of the arguments in a template.
const PARAMETERS: [&str; 4] = ["a", "b", "c", "d"];

/// The SQL for arguments of these types, if it takes them. The text is that of the first, if it is a literal.
type Choose = fn(&[DataType], Option<&str>) -> Option<String>;

/// Names, the number of arguments, and the SQL.
const FIXED: &[(&[&str], usize, &str)] = &[
    (&["year"], 1, "CAST(date_part('year', a) AS BIGINT)"),
    (&["quarter"], 1, "CAST(date_part('quarter', a) AS BIGINT)"),
    (&["month"], 1, "CAST(date_part('month', a) AS BIGINT)"),
    (&["week", "weekofyear"], 1, "CAST(date_part('week', a) AS BIGINT)"),
    (&["day", "dayofmonth"], 1, "CAST(date_part('day', a) AS BIGINT)"),
    (&["dayofweek", "weekday"], 1, "CAST(date_part('dow', a) AS BIGINT)"),
    (&["isodow"], 1, "(CAST(date_part('dow', a) AS BIGINT) + 6) % 7 + 1"),
    (&["dayofyear"], 1, "CAST(date_part('doy', a) AS BIGINT)"),
    (&["hour"], 1, "CAST(date_part('hour', a) AS BIGINT)"),
    (&["minute"], 1, "CAST(date_part('minute', a) AS BIGINT)"),
    (&["second"], 1, "CAST(date_part('second', a) AS BIGINT)"),
    (&["epoch"], 1, "date_part('epoch', a)"),
    (&["dayname"], 1, "to_char(CAST(a AS DATE), '%A')"),
    (&["monthname"], 1, "to_char(CAST(a AS DATE), '%B')"),
    (&["date"], 1, "CAST(a AS DATE)"),
    (
        &["last_day"],
        1,
        "CAST(date_trunc('month', CAST(a AS TIMESTAMP(6))) + INTERVAL '1 month' - INTERVAL '1 day' AS DATE)",
    ),
    (&["date_add"], 2, "a + b"),
    (&["strftime"], 2, "to_char(CAST(a AS TIMESTAMP(6)), replace(replace(b, '%f', '%6f'), '%g', '%3f'))"),
    (&["strlen"], 1, "CAST(octet_length(a) AS BIGINT)"),
    (&["lcase"], 1, "lower(a)"),
    (&["ucase"], 1, "upper(a)"),
    (&["prefix"], 2, "starts_with(a, b)"),
    (&["suffix"], 2, "ends_with(a, b)"),
    (&["string_split", "str_split", "split"], 2, "string_to_array(a, b)"),
    (&["regexp_matches"], 2, "regexp_like(a, b)"),
    (&["regexp_matches"], 3, "regexp_like(a, b, c)"),
    (&["regexp_full_match"], 2, "regexp_like(a, '^(?:' || b || ')$')"),
    (&["regexp_extract"], 2, "__regexp_group(a, b, 0)"),
    (&["regexp_extract"], 3, "__regexp_group(a, b, c)"),
    (&["json_extract"], 2, "__json_part(a, b, false)"),
    (&["json_extract_string", "json_value"], 2, "__json_part(a, b, true)"),
    (&["sha256"], 1, "encode(sha256(a), 'hex')"),
    (&["sign"], 1, "CASE WHEN isnan(CAST(a AS DOUBLE)) THEN 0 ELSE CAST(signum(a) AS BIGINT) END"),
    (&["ceiling"], 1, "ceil(a)"),
    (&["isinf"], 1, "abs(a) = CAST('inf' AS DOUBLE)"),
    (&["isfinite"], 1, "abs(a) < CAST('inf' AS DOUBLE)"),
];

const CHOSEN: &[(&[&str], Choose)] = &[
    (&[FOR_INTEGER], |types, _| {
        Some(match types {
            [fraction] if fraction.is_floating() || fraction.is_decimal() => "round(a)".into(),
            [text] if text.is_string() => "btrim(a)".into(),
            _ => "a".into(),
        })
    }),
    (&[FOR_DATE], |types, _| (!types[0].is_numeric()).then(|| "a".into())),
    (&[MOMENT], |types, _| Some(if types[0].is_null() { "CAST(a AS TIMESTAMP(6))" } else { "a" }.into())),
    (&["len"], |types, _| match types {
        [list] if list.is_nested() => Some("CAST(array_length(a) AS BIGINT)".into()),
        [_] => Some("CAST(character_length(a) AS BIGINT)".into()),
        _ => None,
    }),
    (&["__substring"], |types, _| {
        let start = "CASE WHEN b < 0 THEN character_length(a) + b + 1 ELSE b END";
        Some(if types.len() == 3 { format!("substr(a, {start}, c)") } else { format!("substr(a, {start})") })
    }),
    (&[FOR_TEXT], |types, _| {
        let is_respelt = types[0].is_floating() || types[0].is_nested() || matches!(types[0], DataType::Timestamp(..));
        Some(if is_respelt { "__spell(a)" } else { "a" }.into())
    }),
    (&[FOR_TIMESTAMP], |types, _| {
        Some(if types[0].is_numeric() { "CAST(round(CAST(a AS DOUBLE) * 1000000) AS BIGINT)" } else { "a" }.into())
    }),
    (&[TERM], |types, _| {
        Some(match types[0] {
            ref whole if whole.is_integer() || whole.is_null() => "CAST(CAST(a AS BIGINT) AS DECIMAL(20, 0))".into(),
            DataType::Boolean => "CAST(CAST(a AS BIGINT) AS DECIMAL(20, 0))".into(),
            DataType::Decimal128(20 | 30, 0) => "CAST(a AS DECIMAL(38, 0))".into(),
            _ => "a".into(),
        })
    }),
    (&[TOTAL], |types, _| Some(if types[0] == DataType::Decimal128(30, 0) { "CAST(a AS BIGINT)" } else { "a" }.into())),
    (&[FRACTIONAL], |types, _| {
        let is_converted = types[0].is_numeric() || matches!(types[0], DataType::Boolean | DataType::Null);
        Some(if is_converted { "CAST(a AS DOUBLE)" } else { "a" }.into())
    }),
    (&["epoch_ms"], |types, _| match types {
        [whole] if whole.is_integer() => Some("arrow_cast(a * 1000, 'Timestamp(Microsecond, None)')".into()),
        [_] => Some("CAST(CAST(a AS TIMESTAMP(6)) AS BIGINT) / 1000".into()),
        _ => None,
    }),
    (&["date_diff", "datediff"], |types, unit| date_diff(unit.filter(|_| types.len() == 3)?)),
];

/// The number of the unit's boundaries between `b` and `c`.
fn date_diff(unit: &str) -> Option<String> {
    let micros = "CAST(CAST(x AS TIMESTAMP(6)) AS BIGINT)";
    let count = match unit.to_lowercase().trim_end_matches('s') {
        "year" => "date_part('year', x)".to_owned(),
        "quarter" => "date_part('year', x) * 4 + date_part('quarter', x)".to_owned(),
        "month" => "date_part('year', x) * 12 + date_part('month', x)".to_owned(),
        "week" => return Some(format!("({}) / 7", date_diff("day")?)),
        "day" => format!("floor({micros} / 86400e6)"),
        "hour" => format!("floor({micros} / 3600e6)"),
        "minute" => format!("floor({micros} / 60e6)"),
        "second" => format!("floor({micros} / 1e6)"),
        "millisecond" => format!("floor({micros} / 1e3)"),
        _ => return None,
    };
    Some(format!("CAST(({}) - ({}) AS BIGINT)", count.replace('x', "c"), count.replace('x', "b")))
}

pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let names = FIXED.iter().flat_map(|(names, ..)| *names).chain(CHOSEN.iter().flat_map(|(names, _)| *names));
    names.map(|name| Arc::new(Macro(name).into()))
}

pub fn call(name: &'static str, argument: Expr) -> Expr {
    ScalarUDF::from(Macro(name)).call(vec![argument])
}

/// Any value as DuckDB would spell it.
pub fn as_text(value: Expr) -> Expr {
    cast(call(FOR_TEXT, value), DataType::Utf8)
}

/// A cast that rounds to integers, and takes numbers for seconds since 1970.
pub fn convert(value: Expr, target: DataType) -> Expr {
    match target {
        DataType::Utf8 => as_text(value),
        DataType::Timestamp(..) => cast(call(FOR_TIMESTAMP, value), target),
        DataType::Date32 => cast(call(FOR_DATE, value), target),
        _ if target.is_integer() => cast(call(FOR_INTEGER, value), target),
        _ => cast(value, target),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Macro(&'static str);

impl Macro {
    fn expand(&self, arguments: &[Expr], schema: &DFSchema) -> Result<Expr> {
        static PLAIN: LazyLock<SessionState> = LazyLock::new(|| {
            let mut builder = plain_builder();
            builder.scalar_functions().get_or_insert_default().extend(super::kernels::all());
            builder.build()
        });
        let types: Vec<DataType> = arguments.iter().map(|argument| argument.get_type(schema)).collect::<Result<_>>()?;
        let text = arguments.first().and_then(Expr::as_literal).and_then(ScalarValue::try_as_str).flatten();
        let fixed = FIXED.iter().find(|(names, count, _)| names.contains(&self.0) && *count == types.len());
        let chosen = || CHOSEN.iter().find(|(names, _)| names.contains(&self.0))?.1(&types, text);
        let refused = || {
            if self.0 == FOR_DATE {
                return external(
                    Error::definition("a number cannot be cast to a date")
                        .remedy("write for example strptime(n::varchar, '%Y%m%d')::date"),
                );
            }
            let types: Vec<String> = types.iter().map(type_name).collect();
            external(Error::definition(format!("{} does not take these arguments: {}", self.0, types.join(", "))))
        };
        let sql = fixed.map(|(.., sql)| (*sql).to_owned()).or_else(chosen).ok_or_else(refused)?;
        let is_untyped_date = sql.contains("date_part") && types.first().is_some_and(DataType::is_null);
        let sql = if is_untyped_date { sql.replace(", a)", ", CAST(a AS DATE))") } else { sql };
        if sql == "a" {
            return Ok(arguments[0].clone());
        }
        let template = PLAIN.create_logical_expr(&sql, &parameters(&types)?)?;
        let filled = template.transform_up(|part| {
            let position = part.try_as_col().and_then(|column| PARAMETERS.iter().position(|name| *name == column.name));
            Ok(position.map_or(Transformed::no(part), |position| Transformed::yes(arguments[position].clone())))
        })?;
        ExprSimplifier::new(SimplifyContext::default()).coerce(filled.data, schema).map_err(|_| refused())
    }

    /// Those that Headwater puts in are not shown in the names of results.
    fn shown(&self, arguments: &[Expr], show: impl Fn(&Expr) -> String) -> Result<String> {
        let arguments = arguments.iter().map(show).collect::<Vec<_>>().join(",");
        Ok(if self.0.starts_with("__") { arguments } else { format!("{}({arguments})", self.0) })
    }
}

fn parameters(types: &[DataType]) -> Result<DFSchema> {
    let fields = PARAMETERS.iter().zip(types).map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
    Schema::new(fields.collect::<Vec<_>>()).try_into()
}

impl ScalarUDFImpl for Macro {
    fn name(&self) -> &str {
        self.0
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        self.shown(arguments, |argument| argument.schema_name().to_string())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} has its type from its fields", self.0)
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<DataType> = given.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let argument = |(position, name): (usize, &&str)| match given.scalar_arguments.get(position) {
            Some(Some(value)) => lit((*value).clone()),
            _ => col(*name),
        };
        let arguments: Vec<Expr> = PARAMETERS.iter().take(types.len()).enumerate().map(argument).collect();
        let schema = parameters(&types)?;
        Ok(Arc::new(Field::new(self.0, self.expand(&arguments, &schema)?.get_type(&schema)?, true)))
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        self.expand(&arguments, context.schema()).map(ExprSimplifyResult::Simplified)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} is replaced before it is run", self.0)
    }
}
