//! What can be told about a pipeline's SQL and types before any source is opened.

use std::{ops::ControlFlow, sync::LazyLock};

use datafusion::sql::{
    parser::DFParser,
    sqlparser::ast::{Expr, FunctionArguments, visit_expressions},
};
use headwater_spec::{
    Check, Error, Model, Problems, Result, Rule, names,
    pipeline::{Input, Origin, Pipeline, Transform},
};

use crate::{
    Memory,
    check::contract,
    dialect,
    frame::{parse_alone, subject},
    parse_type,
    query::parsable,
    session::{failed, session},
};

pub(crate) fn check_expression(sql: &str) -> Result<()> {
    static FUNCTIONS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let Ok(state) = session(Memory::default()) else { return Vec::new() };
        let known = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        let known = known.chain(state.window_functions().keys()).chain(state.higher_order_functions().keys());
        known.cloned().chain(dialect::translated_names().map(str::to_owned)).collect()
    });
    let unknown = visit_expressions(&parse_alone(sql)?, |part| match part {
        Expr::Function(call) if call.args != FunctionArguments::None => {
            let name = call.name.to_string().to_lowercase();
            if FUNCTIONS.contains(&name) { ControlFlow::Continue(()) } else { ControlFlow::Break(name) }
        }
        _ => ControlFlow::Continue(()),
    });
    // `Amount (net) > 1` may be about a column of that name.
    let (subject, comparison) = subject(sql);
    let may_be_column = |name: &String| !comparison.is_empty() && subject.to_lowercase().contains(name);
    unknown.break_value().filter(|name| !may_be_column(name)).map_or(Ok(()), |name| {
        let error = Error::definition(format!("there is no function `{name}`"));
        let close = names::closest(&name, FUNCTIONS.iter().map(String::as_str));
        Err(close.into_iter().fold(error, |error, close| error.remedy(format!("did you mean `{close}`?"))))
    })
}

fn check_query(sql: &str) -> Result<()> {
    let parsed = parsable(sql).map(|sql| DFParser::parse_sql(&sql).map(drop).map_err(failed));
    dialect::check_length(sql).and(parsed.unwrap_or(Ok(())))
}

pub fn check_checks(checks: &[Check], origin: &Origin) -> Problems {
    let mut problems = Vec::new();
    for (position, check) in checks.iter().enumerate() {
        let at = position.to_string();
        match &check.rule {
            Rule::Expression { expr } => {
                problems.extend(
                    check_expression(expr).err().map(|problem| origin.locate(&["checks", &at, "expr"], problem)),
                );
            }
            Rule::Sql { query } => {
                problems
                    .extend(check_query(query).err().map(|problem| origin.locate(&["checks", &at, "query"], problem)));
            }
            Rule::Pattern { regex, .. } => {
                let problem = regex::Regex::new(regex)
                    .err()
                    .map(|cause| Error::definition(format!("`regex` is not valid: {cause}")));
                problems.extend(problem.map(|problem| origin.locate(&["checks", &at, "regex"], problem)));
            }
            Rule::Contract { contract_schema, .. } => {
                for (name, column) in &contract_schema.columns {
                    let rules = contract::terms(column).map(|(.., rules)| rules);
                    let checked = rules
                        .and_then(|rules| rules.iter().try_for_each(|rule| contract::condition(rule, name).map(drop)));
                    let path = ["checks", &at, "contract_schema", "columns", name];
                    problems.extend(checked.err().map(|problem| origin.locate(&path, problem)));
                }
            }
            _ => {}
        }
    }
    problems
}

/// Every problem of a pipeline that does not depend on its data.
pub fn check_pipeline(pipeline: &Pipeline) -> Problems {
    let mut problems = pipeline.problems();
    let mut report = |path: &[&str], checked: Result<()>| {
        problems.extend(checked.err().map(|problem| pipeline.origin.locate(path, problem)));
    };
    for (name, input) in pipeline.inputs() {
        let Input::File(file) = input else { continue };
        let path = if name.is_empty() { vec!["source", "options"] } else { vec!["sources", name, "options"] };
        let types = file.options.types.values().chain(file.options.columns.values());
        types.for_each(|name| report(&path, parse_type(name).map(drop)));
    }
    for (position, transform) in pipeline.transforms.iter().enumerate() {
        let at = position.to_string();
        match transform {
            Transform::Filter(step) => report(&["transforms", &at, "predicate"], check_expression(&step.predicate)),
            Transform::DeriveColumn(step) => report(&["transforms", &at, "expr"], check_expression(&step.expr)),
            Transform::Aggregate(step) => {
                step.aggs
                    .iter()
                    .for_each(|(name, sql)| report(&["transforms", &at, "aggs", name], check_expression(sql)));
            }
            Transform::Cast(step) => step.columns.iter().for_each(|(name, target)| {
                report(&["transforms", &at, "columns", name], parse_type(target).map(drop));
            }),
            Transform::Sql(step) => report(&["transforms", &at, "query"], check_query(&step.query)),
            _ => {}
        }
    }
    problems.extend(check_checks(&pipeline.checks, &pipeline.origin));
    problems
}

/// The problems of a model's SQL that do not depend on the columns of its sources.
pub fn check_model(model: &Model) -> Problems {
    let mut problems = Vec::new();
    for (position, mapping) in model.mappings.iter().enumerate() {
        let number = position.to_string();
        // What is no SQL may be a column's name, unless it has the marks of an expression.
        let may_be_name = |sql: &str| {
            !sql.contains(['<', '>', '=', '|', '\'', ','])
                && !sql.trim().is_empty()
                && (!sql.contains('(') || sql.contains(" ("))
        };
        for (path, sql) in mapping.expressions().filter(|(_, sql)| !may_be_name(sql)) {
            let problem = dialect::parse(sql).and_then(|_| check_expression(sql)).err();
            let path = [&["mappings", number.as_str()], &path[..]].concat();
            problems.extend(problem.map(|problem| model.origin.locate(&path, problem)));
        }
    }
    problems
}
