//! From the type of a mapping's expression to that of its attribute, without changing a value.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, StringArray},
    compute::cast,
    datatypes::{DataType, Field, Float64Type, TimeUnit, TimestampMicrosecondType},
    util::display::array_value_to_string,
};
use chrono::DateTime;
use chrono_tz::Tz;
use headwater_formats::type_name;
use headwater_rows::convert::convert;
use headwater_spec::{Context, Error, Result, instant_of};

/// How far arithmetic on doubles may be from the decimal that it means.
const DOUBLE_NOISE: f64 = 1e-13;

fn moment(zone: Option<&str>) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zone.map(Arc::from))
}

fn is_moment(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// Whether values of one type can be of the other. Text is another type's only if nothing has typed it.
pub fn may_fit(from: &DataType, to: &DataType, is_untyped: bool) -> bool {
    from == to
        || from.is_null()
        || to.is_string()
        || (from.is_string() && is_untyped)
        || (from.is_numeric() && to.is_numeric())
        || (is_moment(from) && is_moment(to))
}

/// Times that name no zone are in `zone`.
pub fn coerce(values: &ArrayRef, field: &Field, zone: Tz) -> Result<ArrayRef> {
    let (from, to) = (values.data_type(), field.data_type());
    let unfit = |row: usize| {
        let value = array_value_to_string(values, row).unwrap_or_default();
        Error::data(format!("{} is no {}", headwater_formats::quoted(value.as_bytes()), type_name(to)))
    };
    let to_type = |to: &DataType| {
        let converted = cast(values, to).map_err(|_| unfit(0))?;
        let lost = (0..values.len()).find(|&row| converted.is_null(row) && values.is_valid(row));
        lost.map_or(Ok(converted), |row| Err(unfit(row)))
    };
    match (from, to) {
        (DataType::Float64, DataType::Utf8) => Ok(without_zero_fraction(&convert(values, field)?)),
        _ if from == to || from.is_null() || to.is_string() => convert(values, field),
        // A cast from text would round a fraction or drop a time of day, so the text is first read as it is.
        (DataType::Utf8, DataType::Decimal128(..)) => coerce(&to_type(&DataType::Decimal256(76, 38))?, field, zone),
        (DataType::Utf8, _) if is_moment(to) => coerce(&to_type(&moment(Some(zone.name())))?, field, zone),
        (DataType::Utf8, _) => to_type(to),
        (_, DataType::Decimal128(..)) if from.is_floating() => {
            let (decimals, exact) = (to_type(to)?, to_type(&DataType::Float64)?);
            let rounded = cast(&decimals, &DataType::Float64).context("compare numbers")?;
            let mut pairs = exact.as_primitive::<Float64Type>().iter().zip(rounded.as_primitive::<Float64Type>());
            let is_far = |(a, b): (f64, f64)| (a - b).abs() > DOUBLE_NOISE * a.abs().max(1000.0);
            pairs.position(|(a, b)| a.zip(b).is_some_and(is_far)).map_or(Ok(decimals), |row| Err(unfit(row)))
        }
        (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, Some(_))) => to_type(to),
        (DataType::Timestamp(_, Some(_)), _) => {
            let local = |time: DateTime<chrono::Utc>| Some(time.with_timezone(&zone).naive_local().and_utc());
            convert(&shift(&to_type(&moment(Some("UTC")))?, local, None), field)
        }
        (_, DataType::Timestamp(_, Some(_))) => {
            let instant = |time: DateTime<chrono::Utc>| Some(instant_of(time.naive_utc(), zone)?.to_utc());
            Ok(shift(&to_type(&moment(None))?, instant, Some("UTC")))
        }
        _ => convert(values, field),
    }
}

/// A column of whole numbers is widened when one has a fraction. As text, and so as keys, the others must not change.
pub fn without_zero_fraction(numbers: &ArrayRef) -> ArrayRef {
    let whole = |text: &'_ str| {
        text.split_once('.')
            .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
            .map_or(text.len(), |(whole, _)| whole.len())
    };
    Arc::new(
        numbers.as_string::<i32>().iter().map(|text| text.map(|text| &text[..whole(text)])).collect::<StringArray>(),
    )
}

fn shift(
    times: &ArrayRef,
    map: impl Fn(DateTime<chrono::Utc>) -> Option<DateTime<chrono::Utc>>,
    zone: Option<&str>,
) -> ArrayRef {
    let shifted =
        |micros| DateTime::from_timestamp_micros(micros).and_then(&map).map_or(micros, |time| time.timestamp_micros());
    Arc::new(
        times
            .as_primitive::<TimestampMicrosecondType>()
            .unary::<_, TimestampMicrosecondType>(shifted)
            .with_timezone_opt(zone),
    )
}
