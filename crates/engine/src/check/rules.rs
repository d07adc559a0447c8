//! What each kind of check measures.

use datafusion::logical_expr::Expr;
use headwater_spec::{Result, Rule};

use crate::{
    Frame, Planner,
    frame::{Named, constant},
};

pub enum Measure {
    /// The rows for which this is true.
    Rows(Expr),
    /// The rows that repeat an earlier one's values in these columns.
    Repeats(Vec<Named>),
}

#[derive(Default)]
pub struct Plan {
    /// Each with what is said of the rows that it counts.
    pub measures: Vec<(String, Measure)>,
    /// What is wrong with the columns themselves.
    pub problems: Vec<String>,
}

impl Plan {
    pub fn of(rule: &Rule, frame: &Frame, planner: &mut Planner) -> Result<Self> {
        let mut plan = Self::default();
        match rule {
            Rule::NotNull { columns } => frame.all(columns)?.iter().for_each(|column| plan.not_null(column)),
            Rule::Unique { columns } => plan.unique(frame.all(columns)?),
            Rule::RowCount { .. } => {}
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
}

pub fn row_count_problem(rule: &Rule, rows: u64) -> Option<String> {
    match *rule {
        Rule::RowCount { min: Some(min), .. } if rows < min => Some(format!("there are {rows} rows, fewer than {min}")),
        Rule::RowCount { max: Some(max), .. } if rows > max => Some(format!("there are {rows} rows, more than {max}")),
        _ => None,
    }
}
