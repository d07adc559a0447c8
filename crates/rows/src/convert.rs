//! Changes of type that change no value.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, RecordBatch, new_null_array},
    compute::{cast, kernels::cmp::distinct},
    datatypes::{DataType, Field, FieldRef},
    util::display::array_value_to_string,
};
use headwater_formats::{spell, type_name};
use headwater_spec::{Error, Result, names};

/// `array` as the type of `field`. It fails if a value would not survive the way back.
pub fn convert(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), field.data_type());
    if from == to {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    if *to == DataType::Utf8 {
        return Ok(Arc::new(spell(array, true)?));
    }
    let refused = |what: String| {
        Error::data(format!("{what} does not fit the stored type {}", type_name(to)))
            .in_column(field.name())
            .remedy("cast or round the column in the pipeline, or replace what is stored")
    };
    let converted = cast(array, to).map_err(|_| refused(type_name(from)))?;
    if to.is_nested() && converted.null_count() == array.null_count() && from.equals_datatype(to) {
        return Ok(converted);
    }
    let differs =
        cast(&converted, from).and_then(|back| distinct(array, &back)).map_err(|_| refused(type_name(from)))?;
    match differs.values().set_indices().next() {
        Some(row) => Err(refused(format!("`{}`", array_value_to_string(array, row).unwrap_or_default()))),
        None => Ok(converted),
    }
}

/// The position in `stored` of each of `columns`, which it must all have, in any letter case.
pub fn match_columns(columns: &[FieldRef], stored: &[&str]) -> Result<Vec<usize>> {
    let find = |field: &FieldRef| {
        let exact = stored.iter().position(|name| name == field.name());
        exact.or_else(|| stored.iter().position(|name| names::fold(name) == names::fold(field.name()))).ok_or_else(
            || {
                let unused = stored.iter().copied().filter(|name| columns.iter().all(|own| own.name() != name));
                let remedy = match names::closest(field.name(), unused) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => "add the column there, leave it out with `select`, or use `mode: replace`".to_owned(),
                };
                Error::data(format!("the sink has no column `{}`", field.name())).remedy(remedy)
            },
        )
    };
    let positions: Vec<usize> = columns.iter().map(find).collect::<Result<_>>()?;
    match (0..positions.len()).find(|&column| positions[..column].contains(&positions[column])) {
        Some(twice) => Err(Error::data(format!("two columns would go to the sink's `{}`", stored[positions[twice]]))),
        None => Ok(positions),
    }
}

/// `batch` as `fields`, with its columns at `positions` and nulls in the others.
pub fn arrange(batch: &RecordBatch, positions: &[usize], fields: &[FieldRef]) -> Result<RecordBatch> {
    let mut arrays: Vec<Option<&ArrayRef>> = vec![None; fields.len()];
    positions.iter().zip(batch.columns()).for_each(|(&position, array)| arrays[position] = Some(array));
    let column = |(field, array): (&FieldRef, Option<&ArrayRef>)| {
        let nulls = || Ok(new_null_array(field.data_type(), batch.num_rows()));
        let array = array.map_or_else(nulls, |array| convert(array, field))?;
        if !field.is_nullable() && array.null_count() > 0 {
            return Err(Error::data("the sink allows no nulls here").in_column(field.name()));
        }
        Ok((field.name().clone(), array))
    };
    crate::batch(batch.num_rows(), fields.iter().zip(arrays).map(column).collect::<Result<Vec<_>>>()?)
}
