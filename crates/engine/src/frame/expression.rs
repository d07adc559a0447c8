//! The expressions of transforms and checks: SQL, with the spellings that QuickETL gives a meaning.

use std::{ops::ControlFlow, sync::LazyLock};

use arrow::datatypes::DataType;
use datafusion::{
    common::tree_node::{Transformed, TreeNode},
    logical_expr::{Expr as Logical, ExprSchemable},
    sql::sqlparser::ast::{
        BinaryOperator, Expr, ExprWithAlias, FunctionArguments, Ident, Value, VisitMut, VisitorMut, visit_expressions,
    },
};
use headwater_formats::type_name;
use headwater_spec::{Error, Result, names};
use regex::{Captures, Regex};

use super::{Frame, Planner};
use crate::{
    dialect::{self, arguments, fill},
    session::failed,
};

/// Quotes a date or a time that has no quotes, which SQL would take for a subtraction, and spells `**` as `^`.
fn respell(sql: &str) -> String {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        let time = r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?Z?)?\b";
        Regex::new(&format!(r#"(?-u:({time})|(\*\*))|'[^']*'|"[^"]*"|`[^`]*`"#)).expect("the pattern is valid")
    });
    if !sql.contains(['-', '*'])
        || !sql.contains("**") && !sql.as_bytes().windows(4).any(|four| four.iter().all(u8::is_ascii_digit))
    {
        return sql.to_owned();
    }
    let replace = |part: &Captures| match (part.get(1), part.get(2)) {
        (Some(day), _) if day.len() == 10 => format!("DATE '{}'", day.as_str()),
        (Some(time), _) if time.len() == 16 => format!("'{}:00'", time.as_str()),
        (Some(time), _) => format!("'{}'", time.as_str()),
        (_, Some(_)) => "^".to_owned(),
        _ => part[0].to_owned(),
    };
    PARTS.replace_all(sql, replace).into_owned()
}

/// The text before the first comparison, which QuickETL takes for a column's name whatever it holds, and the rest.
pub fn subject(sql: &str) -> (&str, &str) {
    let (subject, rest) = sql.split_at(sql.find(['<', '>', '=', '!']).unwrap_or(sql.len()));
    (subject.trim(), rest)
}

/// Parses an expression whose columns are not known.
pub fn parse_alone(sql: &str) -> Result<Expr> {
    dialect::parse(&respell(sql)).or_else(|error| match subject(sql) {
        (name, rest)
            if name.ends_with(|c: char| c.is_alphanumeric() || c == ')')
                && !name.contains('\'')
                && !rest.is_empty() =>
        {
            dialect::parse(&respell(&format!("x {rest}"))).or(Err(error))
        }
        _ => Err(error),
    })
}

impl Planner<'_> {
    /// Aggregates that depend on the order of rows take the frame's.
    pub(crate) fn expression(&mut self, frame: &Frame, sql: &str) -> Result<Logical> {
        let (name, rest) = subject(sql);
        let is_odd_name =
            !name.chars().all(|c| c.is_alphanumeric() || c == '_') && frame.names().any(|own| own == name);
        let quoted = is_odd_name.then(|| format!("`{}` {rest}", name.replace('`', "``")));
        self.plan_expression(frame, dialect::parse(&respell(quoted.as_deref().unwrap_or(sql)))?, true)
    }

    pub(crate) fn plan_expression(&mut self, frame: &Frame, mut parsed: Expr, is_quicketl: bool) -> Result<Logical> {
        let mut resolver = Resolver { frame, warnings: &mut self.warnings, is_quicketl };
        resolver.take_as_text(&mut parsed);
        if let ControlFlow::Break(error) = parsed.visit(&mut resolver) {
            return Err(error);
        }
        dialect::translate(&mut parsed);
        let planned = self
            .state
            .create_logical_expr_from_sql_expr(ExprWithAlias { expr: parsed, alias: None }, frame.plan.schema());
        let ordered = planned.and_then(|planned| {
            planned.transform_up(|mut part| {
                if let Logical::AggregateFunction(call) = &mut part
                    && ["first_value", "last_value", "array_agg", "string_agg"].contains(&call.func.name())
                    && !call.params.distinct
                {
                    call.params.order_by = frame.order_after(std::mem::take(&mut call.params.order_by));
                }
                Ok(Transformed::yes(part))
            })
        });
        let ordered = ordered.map_err(failed)?.data;
        ordered.get_type(frame.plan.schema()).map(|_| ordered).map_err(failed)
    }

    /// An expression with one value for each row.
    pub(crate) fn row_expression(&mut self, frame: &Frame, sql: &str) -> Result<Logical> {
        let value = self.expression(frame, sql)?;
        match value.exists(|part| Ok(matches!(part, Logical::AggregateFunction(_)))).map_err(failed)? {
            true => Err(Error::definition(format!("`{sql}` aggregates, where a value for each row is needed"))
                .remedy("use `op: aggregate`, or a window such as sum(x) over ()")),
            false => Ok(value),
        }
    }

    pub(crate) fn condition(&mut self, frame: &Frame, sql: &str) -> Result<Logical> {
        let condition = self.row_expression(frame, sql)?;
        match condition.get_type(frame.plan.schema()).map_err(failed)? {
            DataType::Boolean => Ok(condition),
            DataType::Null => Ok(datafusion::logical_expr::cast(condition, DataType::Boolean)),
            other => Err(Error::definition(format!("`{sql}` is {}, not true or false", type_name(&other)))
                .remedy("compare it with something")),
        }
    }
}

/// Replaces names by the ids of their columns.
struct Resolver<'a> {
    frame: &'a Frame,
    warnings: &'a mut Vec<Error>,
    /// If not, it is plain SQL: double quotes always name a column, and functions mean what they do in a query.
    is_quicketl: bool,
}

fn is_bare(expression: &Expr) -> bool {
    matches!(expression, Expr::Identifier(name) if name.quote_style.is_none())
}

impl Resolver<'_> {
    /// Here QuickETL reads a word in double quotes as text, even if a column has that name.
    fn take_as_text(&mut self, expression: &mut Expr) {
        let Expr::Identifier(Ident { value, quote_style: Some('"'), .. }) = expression else { return };
        if self.is_quicketl && value.chars().all(|c| c.is_alphanumeric() || c == '_') {
            if self.frame.names().any(|name| name == value) {
                let warning = Error::definition(format!("\"{value}\" is read as text, although it is also a column"));
                self.warnings.push(warning.remedy(format!("write '{value}' for the text, or {value} for the column")));
            }
            *expression = Expr::value(Value::SingleQuotedString(value.clone()));
        }
    }

    fn resolve(&self, name: &str, quote: Option<char>) -> Result<Expr> {
        let quote = quote.filter(|_| self.is_quicketl);
        let is_named_exactly =
            |column: &&super::Named| quote != Some('"') || names::clean(name) == names::clean(&column.name);
        match (self.frame.find(name).filter(is_named_exactly), quote) {
            (Some(column), _) => Ok(Expr::Identifier(Ident::with_quote('"', &column.id))),
            (None, Some('"')) => Ok(Expr::value(Value::DoubleQuotedString(name.to_owned()))),
            (None, _) => Err(self.unknown(name)),
        }
    }

    fn unknown(&self, name: &str) -> Error {
        let columns = names::suggest(name, self.frame.names());
        let stop = if columns.ends_with('?') { "" } else { "." };
        Error::definition(format!("there is no column `{name}`")).remedy(format!(
            "{columns}{stop} If it is text, put it in quotes: '{name}', or if it is all of a YAML value \"'{name}'\""
        ))
    }

    /// An operation on no column, with double quotes in it, is more likely a misspelt column than a constant.
    fn check_has_column(&self, operation: &Expr) -> Result<()> {
        let mut quoted = None;
        let search = visit_expressions(operation, |part| {
            if let Expr::Value(value) = part
                && let Value::DoubleQuotedString(text) = &value.value
            {
                quoted = Some(text.clone());
            }
            if matches!(part, Expr::Identifier(_)) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        quoted.filter(|_| search.is_continue()).map_or(Ok(()), |name| Err(self.unknown(&name)))
    }

    fn finish(&self, expression: &mut Expr) -> Result<Option<Expr>> {
        match expression {
            Expr::Identifier(name) => return self.resolve(&name.value, name.quote_style).map(Some),
            Expr::CompoundIdentifier(parts) => {
                let path: Vec<&str> = parts.iter().map(|part| part.value.as_str()).collect();
                if let (None, Some(object)) = (self.frame.find(&path.join(".")), self.frame.find(path[0])) {
                    parts[0] = Ident::with_quote('"', &object.id);
                    return Ok(None);
                }
                return self.resolve(&path.join("."), None).map(Some);
            }
            Expr::Function(call) if call.args == FunctionArguments::None => {
                return Ok(self.resolve(&call.name.to_string(), None).ok());
            }
            Expr::Value(_) | Expr::Nested(_) => return Ok(None),
            _ if !self.is_quicketl => return Ok(None),
            _ => self.check_has_column(expression)?,
        }
        Ok(match expression {
            Expr::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
                Some(fill("btrim($1, ' \t\n\r\x0b\x0c')", &[(**expr).clone()]))
            }
            Expr::Function(call) => {
                let name = call.name.to_string().to_lowercase();
                let values: Vec<Expr> = arguments(call).into_iter().map(|value| value.clone()).collect();
                match (name.as_str(), &values[..]) {
                    ("concat", _) => values.into_iter().reduce(|left, right| fill("$1 || $2", &[left, right])),
                    ("round", [_]) => Some(fill("CAST(round($1) AS BIGINT)", &values)),
                    ("round", [_, digits]) if digits.to_string() == "0" => {
                        Some(fill("CAST(round($1) AS BIGINT)", &values))
                    }
                    _ => None,
                }
            }
            _ => None,
        })
    }
}

impl VisitorMut for Resolver<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let values: Vec<&mut Expr> = match expression {
            Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } if is_bare(left) => vec![right],
            Expr::Like { expr, pattern, .. } if is_bare(expr) => vec![pattern],
            Expr::InList { expr, list, .. } if is_bare(expr) => list.iter_mut().collect(),
            Expr::Function(call)
                if ["coalesce", "nullif", "concat"].contains(&&*call.name.to_string().to_lowercase()) =>
            {
                Some(arguments(call)).filter(|values| values.iter().any(|value| is_bare(value))).unwrap_or_default()
            }
            _ => Vec::new(),
        };
        values.into_iter().for_each(|value| self.take_as_text(value));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        match self.finish(expression) {
            Ok(Some(replacement)) => *expression = replacement,
            Ok(None) => {}
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}
