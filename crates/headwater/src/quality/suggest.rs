//! Drafts checks from a profile.

use headwater_rows::profile::ColumnProfile;
use headwater_spec::{Check, Error, Result, pipeline::Pipeline};
use serde_json::{Value, json};

use super::Profiled;
use crate::pipeline::{PipelineOptions, Run};

const MOST_ACCEPTED_VALUES: u64 = 10;
/// Each accepted value has at least this many rows on average, or a new one would be no surprise.
const ROWS_FOR_EACH_VALUE: u64 = 5;

fn of_column(column: &ColumnProfile, rows: u64) -> Vec<Value> {
    let (name, values, kind) = (&column.name, rows - column.nulls, column.data_type.as_str());
    let may_be_key =
        matches!(kind, "integer" | "string") && column.nulls == 0 && rows > 1 && column.distinct * 50 >= rows * 49;
    let is_listed =
        column.frequent.len() as u64 == column.distinct && column.frequent.iter().all(|(value, _)| value.len() < 60);
    let is_category = kind == "string"
        && column.is_exact
        && (1..=MOST_ACCEPTED_VALUES).contains(&column.distinct)
        && values >= column.distinct * ROWS_FOR_EACH_VALUE;
    let is_amount = column.mean.is_some() && column.min.as_ref().is_some_and(|min| !min.starts_with('-'));
    let accepted = Vec::from_iter(column.frequent.iter().map(|(value, _)| value));
    let drafts = [
        may_be_key.then(|| json!({"type": "unique", "columns": [name]})),
        (is_category && is_listed).then(|| json!({"type": "accepted_values", "column": name, "values": accepted})),
        (is_amount && !may_be_key).then(|| json!({"type": "range", "column": name, "min": "0"})),
    ];
    drafts.into_iter().flatten().collect()
}

/// Each has been run on the profiled rows, and passes.
pub fn suggest_checks(Profiled { profile, input }: &Profiled, options: &PipelineOptions) -> Result<Vec<Value>> {
    let columns = || profile.columns.iter().filter(|column| !column.name.starts_with("__") && profile.rows > 0);
    let filled = Vec::from_iter(columns().filter(|column| column.nulls == 0).map(|column| &column.name));
    let whole = [
        (profile.rows > 0).then(|| json!({"type": "row_count", "min": profile.rows.div_ceil(2)})),
        (!filled.is_empty()).then(|| json!({"type": "not_null", "columns": filled})),
    ];
    let drafts: Vec<Value> =
        whole.into_iter().flatten().chain(columns().flat_map(|column| of_column(column, profile.rows))).collect();
    let checks = drafts.iter().map(|draft| serde_json::from_value::<Check>(draft.clone()).map_err(Error::system));
    let trial = Pipeline { checks: checks.collect::<Result<_>>()?, ..Pipeline::new(&profile.table, input.clone()) };
    let report =
        trial.run_with(&PipelineOptions { dry_run: true, ignores_failed_checks: true, ..*options }).into_result()?;
    let results = report.check_results.into_iter().flat_map(|checks| checks.results);
    Ok(drafts.into_iter().zip(results).filter_map(|(draft, result)| result.passed.then_some(draft)).collect())
}
