//! Finds the values that a database would round to fit its column, which it does without a word.

use arrow::{
    array::{ArrayRef, AsArray},
    compute::cast,
    datatypes::{DataType as Arrow, Field, TimeUnit, TimestampMicrosecondType},
    util::display::array_value_to_string,
};
use headwater_formats::arrow_type;
use headwater_rows::convert::convert;
use headwater_spec::{DataType, Error, Result, SourceKind};

use crate::database::{Column, decimal_type, failed};

/// Text that is no number or time is left for the database to refuse.
pub fn check(values: &ArrayRef, stored: &Column, kind: SourceKind) -> Result<()> {
    let (own, read_as) = (values.data_type(), |wide: Arrow| cast(values, &wide).map_err(failed));
    let fits =
        |values: &ArrayRef, narrow| convert(values, &Field::new(&stored.name, arrow_type(narrow), true)).map(drop);
    match stored.declared {
        // SQLite keeps what it is given, and so does a decimal without a size.
        _ if kind == SourceKind::Sqlite => Ok(()),
        Some(any) if any == decimal_type(None) && kind != SourceKind::Duckdb => Ok(()),
        Some(exact @ (DataType::Integer | DataType::Decimal { .. })) if own.is_string() => {
            fits(&read_as(Arrow::Decimal128(38, 18))?, exact)
        }
        Some(exact @ DataType::Decimal { .. }) if own.is_numeric() => fits(values, exact),
        Some(day @ DataType::Date) if own.is_string() => fits(&read_as(arrow_type(DataType::TimestampNtz))?, day),
        Some(DataType::Timestamp | DataType::TimestampNtz)
            if own.is_string() || matches!(own, Arrow::Timestamp(..)) =>
        {
            let Some(digits @ ..6) = stored.second_digits else { return Ok(()) };
            let (moments, step) =
                (read_as(Arrow::Timestamp(TimeUnit::Microsecond, None))?, 10i64.pow(6 - u32::from(digits)));
            let mut micros = moments.as_primitive::<TimestampMicrosecondType>().iter();
            let Some(row) = micros.position(|micros| micros.is_some_and(|micros| micros % step != 0)) else {
                return Ok(());
            };
            let shown = array_value_to_string(values, row).unwrap_or_default();
            Err(Error::data(format!("`{shown}` does not fit the stored type, which has {digits} decimals of a second"))
                .in_column(&stored.name)
                .remedy("cut it with date_trunc in the pipeline, or replace what is stored"))
        }
        _ => Ok(()),
    }
}
