//! What each kind of check measures.

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, TimeDelta};
use datafusion::{
    functions::regex::expr_fn::regexp_like,
    logical_expr::{Expr, cast, lit},
};
use headwater_formats::type_name;
use headwater_spec::{Check, Error, Result, Rule, Tolerance, instant_of};

use super::Circumstances;
use crate::{
    Frame, Planner,
    frame::{Named, constant},
};

const DEFAULT_VOLUME_PERCENT: f64 = 25.0;

pub enum Measure {
    /// The rows for which this is true.
    Rows(Expr),
    /// The rows that repeat an earlier one's values in these columns.
    Repeats(Vec<Named>),
    /// The highest of these times.
    Latest(Expr),
}

/// A query that gives the rows that fail.
pub struct RowQuery {
    pub fault: String,
    pub sql: String,
    /// If it gives checked rows whole, the columns that they fail by, in lower case.
    pub key: Vec<String>,
}

#[derive(Default)]
pub struct Plan {
    /// Each with what is said of the rows that it counts.
    pub measures: Vec<(String, Measure)>,
    pub query: Option<RowQuery>,
    /// What is wrong with the columns themselves.
    pub problems: Vec<String>,
}

impl Plan {
    pub fn of(rule: &Rule, frame: &Frame, planner: &mut Planner) -> Result<Self> {
        let mut plan = Self::default();
        match rule {
            Rule::NotNull { columns } => frame.all(columns)?.iter().for_each(|column| plan.not_null(column)),
            Rule::Unique { columns } => plan.unique(frame.all(columns)?),
            Rule::RowCount { .. } | Rule::Volume {} | Rule::Freshness { column: None, .. } => {}
            Rule::AcceptedValues { column, values } => {
                let column = frame.column(column)?;
                let accepted = values.iter().flatten().map(|text| constant(text, &column.name, &frame.type_of(column)));
                let is_other = column.value().in_list(accepted.collect::<Result<_>>()?, true);
                plan.fails(
                    format!("`{}` is not an accepted value", column.name),
                    column.value().is_not_null().and(is_other),
                );
            }
            Rule::Expression { expr } => plan.fails(format!("`{expr}` is false"), !planner.condition(frame, expr)?),
            Rule::Contract { contract_schema, strict } => plan.contract(contract_schema, *strict, frame, planner)?,
            Rule::Range { column, min, max } => plan.range(frame, frame.column(column)?, [min, max], planner)?,
            Rule::Pattern { column, regex } => {
                let column = frame.column(column)?;
                let matches = regexp_like(frame.value_as(column, &DataType::Utf8), lit(format!("^(?:{regex})$")), None);
                plan.fails(format!("`{}` does not match {regex}", column.name), !matches);
            }
            Rule::References { columns, table, to } => plan.query = Some(references(&frame.all(columns)?, table, to)),
            Rule::Freshness { column: Some(column), .. } => {
                plan.measures.push((String::new(), latest(frame, frame.column(column)?)?))
            }
            Rule::Sql { query } => {
                plan.query =
                    Some(RowQuery { fault: "the query finds a fault".to_owned(), sql: query.clone(), key: Vec::new() });
            }
        }
        Ok(plan)
    }

    pub fn fails(&mut self, fault: String, condition: Expr) {
        self.measures.push((fault, Measure::Rows(condition)));
    }

    pub fn not_null(&mut self, column: &Named) {
        self.fails(format!("`{}` is null", column.name), column.value().is_null());
    }

    pub fn unique(&mut self, columns: Vec<Named>) {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        self.measures.push((format!("`{}` is repeated", names.join(", ")), Measure::Repeats(columns)));
    }

    fn range(
        &mut self,
        frame: &Frame,
        column: &Named,
        ends: [&Option<String>; 2],
        planner: &mut Planner,
    ) -> Result<()> {
        let data_type = frame.type_of(column);
        let is_number = |end: &String| end.trim().parse::<f64>().is_ok_and(f64::is_finite);
        let mut outside = lit(false);
        for (end, sign) in ends.into_iter().zip(["<", ">"]).filter_map(|(end, sign)| Some((end.as_ref()?, sign))) {
            // As text, 10 would lie below 9. A column with no value yet is text too, and must pass.
            let own = if data_type.is_string() {
                format!("cast({} as double)", quoted(&column.name))
            } else {
                quoted(&column.name)
            };
            outside = outside.or(match is_number(end) && (data_type.is_numeric() || data_type.is_string()) {
                true => planner.condition(frame, &format!("{own} {sign} {end}"))?,
                false if sign == "<" => column.value().lt(constant(end, &column.name, &data_type)?),
                false => column.value().gt(constant(end, &column.name, &data_type)?),
            });
        }
        let [min, max] = ends.map(|end| end.as_deref().unwrap_or(""));
        self.fails(format!("`{}` is outside {min}..{max}", column.name), outside);
        Ok(())
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn references(columns: &[Named], table: &str, to: &[String]) -> RowQuery {
    let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
    let targets = to.iter().map(String::as_str).chain(names.iter().copied());
    let equal = names.iter().zip(targets).map(|(own, other)| format!("target.{} = own.{}", quoted(other), quoted(own)));
    let present: String = names.iter().map(|name| format!("own.{} is not null and ", quoted(name))).collect();
    let (zone, name) = table.split_once('.').unwrap_or(("silver", table));
    let found = format!(
        "select 1 from {}.{} as target where {}",
        quoted(zone),
        quoted(name),
        equal.collect::<Vec<_>>().join(" and ")
    );
    RowQuery {
        fault: format!("`{}` is not in {table}", names.join(", ")),
        sql: format!("select * from input as own where {present}not exists ({found})"),
        key: names.iter().map(|name| name.to_lowercase()).collect(),
    }
}

fn latest(frame: &Frame, column: &Named) -> Result<Measure> {
    let time = |zone| cast(column.value(), DataType::Timestamp(TimeUnit::Microsecond, zone));
    Ok(Measure::Latest(match frame.type_of(column) {
        DataType::Timestamp(_, zone) => time(zone),
        // A date is fresh until its day has ended.
        DataType::Date32 => cast(
            cast(time(None), DataType::Int64) + lit(86_399_999_999i64),
            DataType::Timestamp(TimeUnit::Microsecond, None),
        ),
        other => {
            return Err(Error::definition(format!(
                "`{}` is {}, not a date or a timestamp",
                column.name,
                type_name(&other)
            )));
        }
    }))
}

/// What is wrong with the rows as a whole.
pub fn table_problem(
    check: &Check,
    rows: u64,
    latest: Option<(i64, bool)>,
    circumstances: &Circumstances,
) -> Option<String> {
    match &check.rule {
        Rule::RowCount { min: Some(min), .. } if rows < *min => {
            Some(format!("there are {rows} rows, fewer than {min}"))
        }
        Rule::RowCount { max: Some(max), .. } if rows > *max => Some(format!("there are {rows} rows, more than {max}")),
        Rule::Freshness { column: Some(column), .. } if latest.is_none() => Some(format!("no row has a `{column}`")),
        Rule::Freshness { column, max_age } => {
            let zone = circumstances.catalog.map_or(chrono_tz::UTC, |catalog| catalog.project.timezone);
            let of_rows = latest.and_then(|(micros, is_local)| {
                let time = DateTime::from_timestamp_micros(micros)?;
                if is_local { instant_of(time.naive_utc(), zone).map(|time| time.to_utc()) } else { Some(time) }
            });
            let age = circumstances.now - of_rows.unwrap_or(circumstances.loaded_at);
            let what = column.as_ref().map_or("the last load".to_owned(), |column| format!("the latest `{column}`"));
            (age > max_age.0).then(|| {
                format!("{what} is {} old, over the limit of {}", spell_duration(age), spell_duration(max_age.0))
            })
        }
        Rule::Volume {} => {
            let (rows, mut history) = (circumstances.volume.unwrap_or(rows), circumstances.history.clone());
            history.sort_unstable();
            let usual = *history.get(history.len() / 2)?;
            let allowed = match check.tolerance.unwrap_or(Tolerance::Percent(DEFAULT_VOLUME_PERCENT)) {
                Tolerance::Rows(rows) => rows as f64,
                Tolerance::Percent(percent) => usual as f64 * percent / 100.0,
            };
            (rows.abs_diff(usual) as f64 > allowed).then(|| format!("there are {rows} rows, where {usual} are usual"))
        }
        _ => None,
    }
}

pub fn spell_duration(time: TimeDelta) -> String {
    match time.num_seconds().max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
