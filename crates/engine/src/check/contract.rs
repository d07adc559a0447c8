//! A contract: the columns that a result must have, with their types and the rules of each.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Value};
use headwater_formats::type_name;
use headwater_spec::{Contract, ContractColumn, Error, Result, names};

use super::rules::Plan;
use crate::{
    Frame, Planner,
    dialect::{self, arguments, fill},
    parse_type,
};

/// A rule's name, its number of arguments, and its condition, in which `$1` is the column.
const RULES: [(&str, usize, &str); 10] = [
    ("ge", 1, "$1 >= $2"),
    ("le", 1, "$1 <= $2"),
    ("gt", 1, "$1 > $2"),
    ("lt", 1, "$1 < $2"),
    ("eq", 1, "$1 = $2"),
    ("ne", 1, "$1 <> $2"),
    ("between", 2, "$1 BETWEEN $2 AND $3"),
    ("str_matches", 1, "regexp_like($1, '^(?:' || $2 || ')')"),
    ("str_length", 2, "length($1) BETWEEN $2 AND $3"),
    ("isin", 1, "$1"),
];

/// A rule such as `ge(0)` as a SQL condition on `column`.
pub fn condition(rule: &str, column: &str) -> Result<String> {
    let (name, rest) = rule.split_once('(').unwrap_or((rule, ""));
    let unknown = || {
        Error::definition(format!("`{rule}` is not a rule of contracts")).remedy(format!(
            "{}. Write it like ge(0), between(1, 5) or isin(['a', 'b'])",
            names::suggest(name, RULES.map(|(name, ..)| name))
        ))
    };
    let Ok(Expr::Function(mut call)) = dialect::parse(&format!("f({rest}")) else { return Err(unknown()) };
    let constant = |value: &Expr| match value {
        Expr::Identifier(text) if text.quote_style.is_some() => {
            Expr::value(Value::SingleQuotedString(text.value.clone()))
        }
        other => other.clone(),
    };
    let mut values = vec![Expr::Identifier(Ident::with_quote('`', column))];
    values.extend(arguments(&mut call).into_iter().map(|value| constant(value)));
    let known = RULES.iter().find(|(own, count, _)| *own == name.trim() && *count + 1 == values.len());
    let condition = match (known.ok_or_else(unknown)?, &values[1]) {
        (("isin", ..), Expr::Array(items)) => Expr::InList {
            expr: Box::new(values[0].clone()),
            list: items.elem.iter().map(constant).collect(),
            negated: false,
        },
        (("isin", ..), _) => return Err(unknown()),
        ((.., template), _) => fill(template, &values),
    };
    Ok(condition.to_string())
}

/// A column's type, whether it may be null, whether it is unique, and its rules.
pub fn terms(column: &ContractColumn) -> Result<(DataType, bool, bool, &[String])> {
    Ok(match column {
        ContractColumn::Type(name) => (parse_type(name)?, false, false, &[]),
        ContractColumn::Detailed { dtype, nullable, unique, checks, .. } => {
            (parse_type(dtype.as_deref().unwrap_or("string"))?, *nullable != Some(false), *unique, checks)
        }
    })
}

impl Plan {
    pub fn contract(
        &mut self,
        contract: &Contract,
        is_strict: bool,
        frame: &Frame,
        planner: &mut Planner,
    ) -> Result<()> {
        for (name, column) in &contract.columns {
            let (wanted, is_nullable, is_unique, rules) = terms(column)?;
            let Some(column) = frame.find(name) else {
                self.problems.push(format!("the column `{name}` is missing"));
                continue;
            };
            let found = frame.type_of(column);
            let are_moments = matches!((&found, &wanted), (DataType::Timestamp(..), DataType::Timestamp(..)));
            if !(found.equals_datatype(&wanted) || are_moments || found.is_null()) {
                self.problems.push(format!("`{name}` is {}, not {}", type_name(&found), type_name(&wanted)));
                continue;
            }
            if !is_nullable {
                self.not_null(column);
            }
            if is_unique {
                self.unique(vec![column.clone()]);
            }
            for rule in rules.iter().filter(|_| !found.is_null()) {
                self.fails(
                    format!("`{name}` breaks {rule}"),
                    !planner.condition(frame, &condition(rule, &column.name)?)?,
                );
            }
        }
        let is_extra = |name: &&str| {
            !contract.columns.keys().any(|own| frame.find(own).is_some_and(|column| column.name == *name))
        };
        let extra = frame.names().filter(is_extra).filter(|_| contract.strict.unwrap_or(is_strict));
        self.problems.extend(extra.map(|name| format!("the column `{name}` is not in the contract")));
        Ok(())
    }
}
