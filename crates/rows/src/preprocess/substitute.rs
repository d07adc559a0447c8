use std::sync::Arc;

use arrow::{
    array::{ArrayRef, BooleanArray, Scalar, new_null_array},
    compute::{is_null, kernels::zip::zip, nullif},
};
use chrono_tz::Tz;
use headwater_formats::{ColumnInfo, TablePiece, constant_from_text, data_type_of};
use headwater_spec::{Context, Error, Field, Result, Settings, Substitution, names};

/// A SQL expression over `value`.
pub trait Transform: Send + Sync {
    /// The result for each value, in one of the types that tables hold. Nulls stay null.
    fn apply(&self, values: &ArrayRef) -> Result<ArrayRef>;
}

/// A substitution that is ready to run.
pub struct Step {
    pub definition: Substitution,
    /// Absent for a default for nulls.
    pub transform: Option<Box<dyn Transform>>,
}

impl Step {
    /// Gives the rows that it fails on, and does nothing if the column is not in this table.
    pub fn apply(&self, table: &mut TablePiece, settings: &Settings, zone: Tz) -> Result<Vec<(usize, Error)>> {
        let Some(position) = super::find(table, &names::reference(&self.definition.column)) else {
            return Ok(Vec::new());
        };
        let ((source, values), mut failures) = (table.columns[position].clone(), Vec::new());
        let described = |error: Error| match source.private && self.transform.is_some() {
            true => Error::data("the substitution failed on a value, which is private and not shown")
                .remedy("check its `replace`")
                .in_column(&source.name),
            false => error.in_column(&source.name),
        };
        let result = match &self.transform {
            Some(transform) => {
                values.map(|values| apply_to_good_rows(&**transform, &values, &mut failures)).transpose()
            }
            None => self.fill_nulls(values, table.rows, zone).map(Some),
        };
        let result = result.map_err(described)?;
        let failures = failures.into_iter().map(|(row, error)| (row, described(error))).collect();
        let Some(alias) = &self.definition.alias else {
            table.columns[position].1 = result;
            return Ok(failures);
        };
        let reference = super::join(&table.table.path, &names::reference(alias));
        let own = settings
            .fields
            .iter()
            .find(|(name, _)| names::reference(name) == reference)
            .map(|(_, field)| field.clone());
        let field: Field = own.unwrap_or_default();
        // What is derived from a masked value is masked too.
        let derived = ColumnInfo {
            name: names::clean(alias),
            reference,
            mask: field.mask.or(source.mask),
            private: source.private || field.is_private(),
            tracked: field.track_changes.unwrap_or(source.tracked),
            field,
            ..(*source).clone()
        };
        table.columns.retain(|(info, _)| info.reference != derived.reference);
        table.columns.push((Arc::new(derived), result));
        Ok(failures)
    }

    fn fill_nulls(&self, values: Option<ArrayRef>, rows: usize, zone: Tz) -> Result<ArrayRef> {
        let text = &self.definition.replace;
        let data_type = values.as_ref().map(|values| data_type_of(values.data_type()));
        let default = constant_from_text(text, data_type, zone).ok_or_else(|| {
            Error::data(format!(
                "the default `{text}` does not fit the type {}",
                data_type.unwrap_or(headwater_spec::DataType::String)
            ))
            .remedy("change the substitution's `replace`, or set the field's `type`")
        })?;
        let values = values.unwrap_or_else(|| new_null_array(default.data_type(), rows));
        is_null(&values).and_then(|missing| zip(&missing, &Scalar::new(default), &values)).context("fill in a default")
    }
}

/// The rows that fail are found by halving, and become null.
fn apply_to_good_rows(
    transform: &dyn Transform,
    values: &ArrayRef,
    failures: &mut Vec<(usize, Error)>,
) -> Result<ArrayRef> {
    transform.apply(values).or_else(|_| {
        // What fails on no rows is a fault of the expression.
        transform.apply(&values.slice(0, 0))?;
        let (mut open, mut is_bad) = (vec![(0, values.len())], vec![false; values.len()]);
        while let Some((start, length)) = open.pop() {
            match transform.apply(&values.slice(start, length)) {
                Err(error) if length == 1 => {
                    is_bad[start] = true;
                    failures.push((start, error));
                }
                Err(_) => open.extend([(start + length / 2, length - length / 2), (start, length / 2)]),
                Ok(_) => {}
            }
        }
        transform.apply(&nullif(values, &BooleanArray::from(is_bad)).context("set bad rows aside")?)
    })
}
