//! The functions of single values that other engines have, under the names that the plan has for them.

use arrow::datatypes::DataType;
use datafusion::{
    common::ScalarValue,
    logical_expr::{Expr, expr::ScalarFunction},
};
use headwater_spec::Result;

use super::{Dialect, expression::Scope, plan::Renderer};

/// In the SQL, `$1` is the first argument and `$*` all of them.
pub struct Spelling {
    pub name: &'static str,
    /// 0 for any number.
    pub arguments: usize,
    duckdb: &'static str,
    spark: &'static str,
}

pub const fn each(name: &'static str, arguments: usize, duckdb: &'static str, spark: &'static str) -> Spelling {
    Spelling { name, arguments, duckdb, spark }
}

pub const fn both(name: &'static str, arguments: usize, sql: &'static str) -> Spelling {
    each(name, arguments, sql, sql)
}

/// The SQL for a call, if `table` has it.
pub fn spell(table: &[Spelling], dialect: Dialect, name: &str, arguments: &[String]) -> Option<String> {
    let found = table.iter().find(|own| own.name == name && [0, arguments.len()].contains(&own.arguments))?;
    let mut parts = dialect.either(found.duckdb, found.spark).split('$');
    let first = parts.next()?.to_owned();
    Some(parts.fold(first, |sql, part| {
        let argument =
            part[..1].parse().map_or_else(|_| arguments.join(", "), |number: usize| arguments[number - 1].clone());
        sql + &argument + &part[1..]
    }))
}

const FUNCTIONS: &[Spelling] = &[
    both("+", 2, "$1 + $2"),
    both("-", 2, "$1 - $2"),
    both("*", 2, "$1 * $2"),
    both("abs", 1, "abs($1)"),
    both("signum", 1, "CASE WHEN isnan($1) THEN $1 ELSE sign($1) END"),
    both("isnan", 1, "CASE WHEN $1 IS NOT NULL THEN isnan($1) END"),
    both("power", 2, "power($1, $2)"),
    each("sqrt", 1, "sqrt($1)", "CASE WHEN $1 < 0 THEN raise_error('the root of a negative number') ELSE sqrt($1) END"),
    both("coalesce", 0, "coalesce($*)"),
    both("nullif", 2, "nullif($*)"),
    both("greatest", 0, "greatest($*, $1)"),
    both("least", 0, "least($*, $1)"),
    both("lower", 1, "lower($1)"),
    each("upper", 1, "upper(replace($1, 'ß', 'ss'))", "upper($1)"),
    each("btrim", 1, "trim($1, ' ')", "trim($1)"),
    each("ltrim", 1, "ltrim($1, ' ')", "ltrim($1)"),
    each("rtrim", 1, "rtrim($1, ' ')", "rtrim($1)"),
    each("btrim", 2, "trim($*)", "btrim($*)"),
    each("ltrim", 2, "ltrim($*)", "trim(LEADING $2 FROM $1)"),
    each("rtrim", 2, "rtrim($*)", "trim(TRAILING $2 FROM $1)"),
    both("character_length", 1, "length($1)"),
    each("octet_length", 1, "strlen($1)", "octet_length($1)"),
    both("replace", 3, "replace($*)"),
    both("repeat", 2, "repeat($*)"),
    both("make_date", 3, "make_date($*)"),
    both("contains", 2, "contains($*)"),
    both("strpos", 2, "instr($*)"),
    each("starts_with", 2, "starts_with($*)", "startswith($*)"),
    each("ends_with", 2, "ends_with($*)", "endswith($*)"),
    both("concat", 0, "concat_ws('', $*)"),
    both("concat_ws", 0, "concat_ws($*)"),
    // A start below 1 lies before the text, where these engines count from its end.
    both("substr", 2, "substr($1, CASE WHEN $2 < 1 THEN 1 ELSE $2 END)"),
    both(
        "substr",
        3,
        "CASE WHEN $2 >= 1 THEN substr($*) WHEN $2 < 1 THEN left($1, CASE WHEN $2 + $3 < 1 THEN 0 ELSE $2 + $3 - 1 END) END",
    ),
    each("left", 2, "left($*)", "left($1, CASE WHEN $2 < 0 THEN length($1) + $2 ELSE $2 END)"),
    each("right", 2, "right($*)", "right($1, CASE WHEN $2 < 0 THEN length($1) + $2 ELSE $2 END)"),
    both("md5", 1, "md5($1)"),
    both("sha1", 1, "sha1($1)"),
    each("sha256 as hex", 1, "sha256($1)", "sha2($1, 256)"),
    each("as bytes", 1, "encode($1)", "encode($1, 'UTF-8')"),
    both("year of", 1, "year($1)"),
    both("quarter of", 1, "quarter($1)"),
    both("month of", 1, "month($1)"),
    both("week of", 1, "weekofyear($1)"),
    both("day of", 1, "day($1)"),
    both("doy of", 1, "dayofyear($1)"),
    each("dow of", 1, "dayofweek($1)", "dayofweek($1) - 1"),
    both("hour of", 1, "hour($1)"),
    both("minute of", 1, "minute($1)"),
    both("second of", 1, "second($1)"),
];
const UNITS: [&str; 8] = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"];

impl Renderer {
    pub fn function(&mut self, call: &ScalarFunction, scope: Scope) -> Result<String> {
        let (dialect, name) = (self.dialect, call.name());
        let constant = |position: usize| call.args.get(position).and_then(Expr::as_literal);
        let text = |position| constant(position).and_then(ScalarValue::try_as_str).flatten();
        if let ("encode", Some("hex"), Expr::ScalarFunction(inner)) = (name, text(1), without_casts(&call.args[0]))
            && inner.name() == "sha256"
        {
            let hashed = self.value(without_casts(&inner.args[0]), scope)?;
            return self.called("sha256 as hex", &[hashed]);
        }
        let values = self.values(&call.args, scope)?;
        let (first, unit) = (
            call.args.first().map(|own| scope.type_of(own)).transpose()?,
            text(0).map(str::to_lowercase).unwrap_or_default(),
        );
        let digits =
            if values.len() == 1 { Some(0) } else { constant(1).and_then(|own| own.to_string().parse::<u8>().ok()) };
        Ok(match (name, first, digits) {
            ("date_part", ..) => spell(FUNCTIONS, dialect, &format!("{unit} of"), &values[1..])
                .map_or_else(|| dialect.refuse(format_args!("the {unit} of a time")), Ok)?,
            ("date_trunc", ..) if UNITS.contains(&&*unit) => format!("date_trunc('{unit}', {})", values[1]),
            ("round", Some(DataType::Float64), Some(digits @ ..=15)) => {
                format!("round({} * 1e{digits}) / 1e{digits}", values[0])
            }
            ("round", Some(exact), Some(digits)) if exact.is_decimal() || exact.is_integer() => {
                format!("round({}, {digits})", values[0])
            }
            ("round", _, None | Some(16..)) => return dialect.refuse("round to other than a fixed 0 to 15 digits"),
            // Spark's give a 64-bit integer, which has no negative zero.
            ("floor" | "ceil", Some(DataType::Float64), Some(0)) => {
                format!("CASE WHEN abs({0}) < 1e16 THEN sign({0}) * abs({name}({0})) ELSE {0} END", values[0])
            }
            ("floor" | "ceil", Some(exact), Some(0)) if !exact.is_floating() => format!("{name}({})", values[0]),
            ("__spell", Some(DataType::Float64), _) if dialect == Dialect::Duckdb => values[0].clone(),
            ("__spell", Some(DataType::Timestamp(_, zone)), _) => {
                format!("CAST({} AS STRING) || '{}'", values[0], if zone.is_some() { "+00" } else { "" })
            }
            ("__spell", Some(other), _) => {
                return dialect.refuse(format_args!("{} as text", headwater_formats::type_name(&other)));
            }
            ("__hash_key", ..) => self.hash_key(&unit, text(1).unwrap_or(""), &values[2..])?,
            _ => self.called(name, &values)?,
        })
    }

    fn called(&self, name: &str, arguments: &[String]) -> Result<String> {
        let refuse = || self.dialect.refuse(format_args!("the function {}", name.trim_start_matches('_')));
        spell(FUNCTIONS, self.dialect, name, arguments).map_or_else(refuse, Ok)
    }

    /// The same bytes are hashed as by [`HASH_KEY`](crate::dialect::kernels::HASH_KEY).
    fn hash_key(&self, algorithm: &str, separator: &str, parts: &[String]) -> Result<String> {
        let (joint, mut doubts, mut counted) = (self.dialect.text(separator), Vec::new(), Vec::new());
        for part in parts {
            let touches =
                format!("{part} <> '' AND (contains({joint}, left({part}, 1)) OR contains({joint}, right({part}, 1)))");
            doubts.push(format!("{part} IS NULL"));
            doubts.extend(
                (parts.len() > 1 && !separator.is_empty()).then(|| format!("contains({part}, {joint}) OR ({touches})")),
            );
            counted.push(format!(
                "coalesce(CAST({} AS STRING) || ':' || {part}, '-')",
                self.called("octet_length", std::slice::from_ref(part))?
            ));
        }
        let (plain, counted) = (
            self.called("as bytes", &[parts.join(&format!(" || {joint} || "))])?,
            self.called("as bytes", &[counted.join(" || ")])?,
        );
        let bytes = format!("CASE WHEN {} THEN unhex('FF') || {counted} ELSE {plain} END", doubts.join(" OR "));
        self.called(if algorithm == "sha256" { "sha256 as hex" } else { algorithm }, &[bytes])
    }
}

/// Without those between text and bytes.
fn without_casts(value: &Expr) -> &Expr {
    match value {
        Expr::Cast(cast) if cast.field.data_type().is_binary() => without_casts(&cast.expr),
        other => other,
    }
}
