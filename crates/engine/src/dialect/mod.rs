//! Headwater's SQL: DataFusion's, with DuckDB's everyday functions and its results where the two differ.

pub mod floats;
pub mod kernels;
pub mod macros;
pub mod multisets;
mod operators;

use std::{ops::ControlFlow, sync::Arc};

use datafusion::{
    execution::SessionStateBuilder,
    sql::sqlparser::{
        ast::{
            BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
            ObjectName, TimezoneInfo, Value, VisitMut, visit_expressions_mut,
        },
        dialect::GenericDialect,
        parser::Parser,
        tokenizer::Token,
    },
};
use headwater_spec::{Error, Result};

use crate::session::failed;

/// Planning takes time that grows faster than an expression's length.
const MAX_SQL_BYTES: usize = 1 << 20;

/// With `exact_decimals`, a quotient of decimals is a decimal and not a double.
pub fn install(mut builder: SessionStateBuilder, exact_decimals: bool) -> SessionStateBuilder {
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(operators::Operators { exact_decimals }));
    builder.scalar_functions().get_or_insert_default().extend(kernels::all().chain(macros::all()));
    builder
}

pub fn check_length(sql: &str) -> Result<()> {
    match sql.len() {
        ..=MAX_SQL_BYTES => Ok(()),
        _ => Err(Error::definition("the SQL is longer than the limit of 1 MiB").remedy("put long lists in a table")),
    }
}

/// Parses all of `sql` as one expression.
pub fn parse(sql: &str) -> Result<Expr> {
    check_length(sql)?;
    let parse = || {
        let mut parser = Parser::new(&GenericDialect).try_with_sql(sql)?;
        let expression = parser.parse_expr()?;
        match parser.next_token() {
            next if next.token == Token::EOF => Ok(expression),
            next => parser.expected("an operator or the end", next),
        }
    };
    parse().map_err(|cause| failed(cause.into()))
}

/// `template` with `$1`, `$2`, … replaced.
pub fn fill(template: &str, arguments: &[Expr]) -> Expr {
    let mut filled = parse(template).expect("templates are valid SQL");
    _ = visit_expressions_mut(&mut filled, |part| {
        if let Expr::Value(value) = part
            && let Value::Placeholder(name) = &value.value
            && let Ok(number) = name[1..].parse::<usize>()
        {
            *part = arguments[number - 1].clone();
        }
        ControlFlow::<()>::Continue(())
    });
    filled
}

/// A call's plain arguments.
pub fn arguments(function: &mut Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let plain = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    });
    plain.collect()
}

fn wrap(expression: &mut Expr, function: &str) {
    *expression = fill(&format!("{function}($1)"), std::slice::from_ref(expression));
}

/// Rewrites what the engine lacks, or would do differently.
pub fn translate(node: &mut impl VisitMut) {
    _ = visit_expressions_mut(node, |expression| {
        match expression {
            Expr::Function(function) => {
                if let Some(replacement) = call(function) {
                    *expression = replacement;
                }
            }
            // A negative start counts from the end.
            Expr::Substring { expr, substring_from: Some(start), substring_for: length, .. }
                if !matches!(**start, Expr::Value(_)) =>
            {
                let parts: Vec<Expr> =
                    [&*expr, &*start].into_iter().chain(&*length).map(|part| (**part).clone()).collect();
                *expression =
                    fill(if parts.len() == 3 { "__substring($1, $2, $3)" } else { "__substring($1, $2)" }, &parts);
            }
            Expr::BinaryOp { left, op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow), right } => {
                let function = if *op == BinaryOperator::Arrow { "json_extract" } else { "json_extract_string" };
                *expression = fill(&format!("{function}($1, $2)"), &[(**left).clone(), (**right).clone()]);
            }
            Expr::Cast { expr, data_type, .. } => cast(expr, data_type),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}

fn cast(value: &mut Expr, target: &mut DataType) {
    let name = target.to_string().to_lowercase();
    let preparation = match name.split(['(', ' ']).next().unwrap_or("") {
        "tinyint" | "smallint" | "int" | "integer" | "bigint" | "int2" | "int4" | "int8" => macros::FOR_INTEGER,
        "date" => macros::FOR_DATE,
        "varchar" | "text" | "string" | "char" => macros::FOR_TEXT,
        "timestamp" | "timestamptz" | "datetime" => {
            let has_zone = name.contains("tz") || name.contains("with time");
            *target = DataType::Timestamp(Some(6), if has_zone { TimezoneInfo::Tz } else { TimezoneInfo::None });
            macros::FOR_TIMESTAMP
        }
        _ => return,
    };
    wrap(value, preparation);
}

/// Calls that become other expressions, by name and number of arguments.
const REWRITES: &[(&[&str], usize, &str)] = &[
    (&["if", "iff", "iif"], 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    (&["count_distinct", "nunique"], 1, "count(DISTINCT $1)"),
    (&["count_if", "countif"], 1, "count(CASE WHEN $1 THEN 1 END)"),
    (&["first", "any", "arbitrary"], 1, "first_value($1) FILTER (WHERE ($1) IS NOT NULL)"),
    (&["last"], 1, "last_value($1) FILTER (WHERE ($1) IS NOT NULL)"),
    (&["collect", "collect_list"], 1, "array_agg($1) FILTER (WHERE ($1) IS NOT NULL)"),
    (&["arg_min", "min_by"], 2, "first_value($1 ORDER BY $2) FILTER (WHERE ($1) IS NOT NULL AND ($2) IS NOT NULL)"),
    (&["arg_max", "max_by"], 2, "last_value($1 ORDER BY $2) FILTER (WHERE ($1) IS NOT NULL AND ($2) IS NOT NULL)"),
    (&["string_agg", "group_concat", "listagg"], 1, "string_agg(CAST($1 AS VARCHAR), ',')"),
];

/// Other names of functions.
const SYNONYMS: &[(&str, &str)] = &[
    ("first", "first_value"),
    ("last", "last_value"),
    ("list", "array_agg"),
    ("length", "len"),
    ("std", "stddev"),
    ("variance", "var"),
    ("group_concat", "string_agg"),
    ("listagg", "string_agg"),
    ("approx_count_distinct", "approx_distinct"),
];

/// The names that [`translate`] knows and the engine does not.
pub fn translated_names() -> impl Iterator<Item = &'static str> {
    REWRITES.iter().flat_map(|(names, ..)| *names).chain(SYNONYMS.iter().map(|(name, _)| name)).copied()
}

fn call(function: &mut Function) -> Option<Expr> {
    let name = function.name.to_string().to_lowercase();
    let has_clauses = matches!(&function.args, FunctionArguments::List(list) if !list.clauses.is_empty() || list.duplicate_treatment.is_some());
    let is_plain = function.over.is_none() && function.filter.is_none() && !has_clauses;
    let mut arguments = arguments(function);
    let rewrite = REWRITES.iter().find(|(names, count, _)| names.contains(&&*name) && *count == arguments.len());
    if let Some((.., template)) = rewrite.filter(|_| is_plain) {
        return Some(fill(template, &arguments.iter().map(|argument| (**argument).clone()).collect::<Vec<_>>()));
    }
    let name = SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(&*name, |(_, own)| own);
    match (name, &mut arguments[..]) {
        ("date_trunc" | "date_part", [_, moment]) => wrap(moment, macros::MOMENT),
        // Groups are written \\1, so a dollar is just that.
        ("regexp_replace", [_, _, with, ..]) => **with = fill("replace($1, '$', '$$')", std::slice::from_ref(with)),
        _ => {}
    }
    match (name, arguments.first_mut()) {
        ("sum", Some(term)) => wrap(term, macros::TERM),
        ("avg" | "mean" | "median" | "stddev" | "var" | "quantile_cont", Some(term)) => wrap(term, macros::FRACTIONAL),
        _ => {}
    }
    function.name = ObjectName::from(vec![Ident::new(name)]);
    (name == "sum").then(|| fill(&format!("{}($1)", macros::TOTAL), &[Expr::Function(function.clone())]))
}
