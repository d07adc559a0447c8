//! The parsers against the standard library's and chrono's, on seeded random text.

use arrow::{
    array::{Array, ArrayRef, AsArray},
    datatypes::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType},
};
use chrono::{DateTime, NaiveDate};
use fastrand::Rng;

use super::*;

fn pinned(text: &str, data_type: DataType) -> Option<ArrayRef> {
    constant_from_text(text, Some(data_type), Tz::UTC)
}

fn inferred(text: &str) -> ArrayRef {
    constant_from_text(text, None, Tz::UTC).unwrap()
}

/// Text that is a number more often than not.
fn numeric_text(random: &mut Rng) -> String {
    let digits = |random: &mut Rng| {
        (0..random.usize(..[4, 9, 22][random.clone().usize(..3)]))
            .map(|_| random.choice("00123456789".chars().collect::<Vec<_>>()).unwrap())
            .collect::<String>()
    };
    let mut text = ["", "", "", "-", "+"][random.usize(..5)].to_owned() + &digits(random);
    if random.bool() {
        text += &format!(".{}", digits(random));
    }
    if random.u8(..8) == 0 {
        text += &format!("{}{}", ["e", "E+", "e-"][random.usize(..3)], random.u32(..400));
    }
    if random.u8(..8) == 0 {
        text.insert(random.usize(..=text.len()), ['x', '.', '-', '/', ':', 'é'][random.usize(..6)]);
    }
    text
}

/// The sign, significant digits and exponent of a decimal number, worked out on its text alone.
fn exact_value(text: &str) -> (bool, String, i64) {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) =
        number.trim_start_matches(['-', '+']).split_once('.').unwrap_or((number.trim_start_matches(['-', '+']), ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_end_matches('0');
    match significant.trim_start_matches('0') {
        "" => (false, String::new(), 0),
        kept => (
            text.starts_with('-'),
            kept.to_owned(),
            exponent.parse::<i64>().unwrap() + whole.len() as i64 - significant.len() as i64,
        ),
    }
}

#[test]
fn inference_never_changes_a_number() {
    let mut random = Rng::with_seed(1);
    let mut counts = [0; 4];
    for _ in 0..20_000 {
        let text = numeric_text(&mut random);
        let array = inferred(&text);
        let (kind, printed) = match array.data_type() {
            _ if array.is_null(0) => continue,
            Arrow::Int64 => (0, array.as_primitive::<Int64Type>().value(0).to_string()),
            Arrow::Float64 => (1, zmij::Buffer::new().format(array.as_primitive::<Float64Type>().value(0)).to_owned()),
            Arrow::Decimal128(..) => (2, array.as_primitive::<Decimal128Type>().value_as_string(0)),
            _ => (3, array.as_string::<i32>().value(0).to_owned()),
        };
        counts[kind] += 1;
        if kind == 0 || kind == 3 {
            assert_eq!(printed, text);
        } else {
            assert_eq!(exact_value(&printed), exact_value(&text), "{text} became {printed}");
            let unsigned = text.trim_start_matches('-').as_bytes();
            assert!(!matches!(unsigned, [b'+', ..] | [b'0', b'0'..=b'9', ..]), "{text} lost its leading character");
        }
    }
    assert!(counts.iter().all(|&count| count > 1000), "{counts:?}");
}

#[test]
fn pinned_numbers_agree_with_the_standard_library() {
    let mut random = Rng::with_seed(2);
    for text in
        (0..20_000).map(|_| numeric_text(&mut random)).filter(|text| !text.is_empty() && text.matches('.').count() < 2)
    {
        let reference = text.parse::<f64>().ok();
        let in_range =
            reference.filter(|value| value.is_finite() && (*value != 0.0 || exact_value(&text).1.is_empty()));
        let double = pinned(&text, DataType::Double).map(|array| array.as_primitive::<Float64Type>().value(0));
        assert_eq!(double.map(f64::to_bits), in_range.map(f64::to_bits), "{text}");
        if let Ok(expected) = text.parse::<i64>() {
            assert_eq!(
                pinned(&text, DataType::Integer).unwrap().as_primitive::<Int64Type>().value(0),
                expected,
                "{text}"
            );
        }
        let fits = |(_, digits, exponent): (bool, String, i64)| exponent >= -3 && digits.len() as i64 + exponent <= 9;
        let decimal = pinned(&text, DataType::Decimal { precision: 12, scale: 3 });
        let decimal = decimal.map(|array| exact_value(&array.as_primitive::<Decimal128Type>().value_as_string(0)));
        assert_eq!(decimal, reference.map(|_| exact_value(&text)).filter(|value| fits(value.clone())), "{text}");
    }
}

#[test]
fn iso_dates_agree_with_chrono() {
    let mut random = Rng::with_seed(3);
    for _ in 0..20_000 {
        let year = [random.u32(..10_000), 100 * random.u32(..100)][random.usize(..2)];
        let (month, day) = [(random.u32(..14), random.u32(..33)), (2, 29)][random.usize(..2)];
        let text = format!("{year:04}-{month:02}-{day:02}");
        let expected =
            NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0).map(|date| date.to_epoch_days());
        assert_eq!(
            pinned(&text, DataType::Date).map(|array| array.as_primitive::<Date32Type>().value(0)),
            expected,
            "{text}"
        );
    }
}

#[test]
fn every_usual_spelling_of_a_moment_gives_the_same_value() {
    let mut random = Rng::with_seed(4);
    for _ in 0..500 {
        let offset = chrono::FixedOffset::east_opt(900 * random.i32(-48..=56)).unwrap();
        let moment = DateTime::from_timestamp_micros(random.i64(-(1 << 54)..1 << 56)).unwrap().with_timezone(&offset);
        let mut dates =
            vec!["%Y-%m-%d", "%Y/%m/%d", "%Y/%-m/%-d", "%Y.%m.%d", "%d %b %Y", "%-d-%b-%Y", "%B %-d, %Y", "%b %d %Y"];
        if chrono::Datelike::day(&moment) > 12 {
            dates.extend(["%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%d-%m-%Y"]);
        }
        for date in dates {
            let spelt = |time: &str| inferred(&moment.format(&format!("{date}{time}")).to_string());
            assert_eq!(spelt("").as_primitive::<Date32Type>().value(0), moment.date_naive().to_epoch_days(), "{date}");
            let micros = |time| spelt(time).as_primitive::<TimestampMicrosecondType>().value(0);
            for time in [" %H:%M:%S%.6f", "T%H:%M:%S%.9f", " %-I:%M:%S%.6f %p"] {
                assert_eq!(micros(time), moment.naive_local().and_utc().timestamp_micros(), "{date}{time}");
            }
            for time in ["T%H:%M:%S%.6f%:z", " %H:%M:%S%.6f %z"] {
                assert_eq!(micros(time), moment.timestamp_micros(), "{date}{time}");
            }
        }
    }
}

/// A cell in the middle of a chunk is read from a block of fixed length, and one at its end byte by byte.
#[test]
fn a_value_is_read_alike_wherever_it_lies() {
    let mut random = Rng::with_seed(5);
    let conventions = Conventions::new(&ReadOptions::default(), Tz::UTC, None);
    let types = [DataType::Integer, DataType::Double, DataType::Decimal { precision: 7, scale: 2 }, DataType::Date];
    let mut accepted = [0; 4];
    for _ in 0..40_000 {
        let which = random.usize(..types.len());
        let (text, spelling) = match (types[which], random.bool()) {
            (DataType::Date, _) => {
                let text = format!("{:04}-{:02}-{:02}", random.u32(..3000), random.u32(..14), random.u32(..33));
                (text, Spelling::DayFirst)
            }
            (_, true) => (numeric_text(&mut random), Spelling::DecimalPoint),
            (_, false) => (numeric_text(&mut random).replace('.', ","), Spelling::DecimalComma),
        };
        let trust = [Trust::Inferred, Trust::Stored, Trust::Pinned][random.usize(..3)];
        let kind = [Kind::Bare, Kind::Quoted, Kind::Text, Kind::Literal][random.usize(..4)];
        let read = |after: &str| {
            let chunk = format!("{text}{after}");
            let mut store = Store::new(chunk.as_bytes());
            let cell = [store.put(kind, &chunk.as_bytes()[..text.len()])];
            let reading = Reading { data_type: Some(types[which]), spelling, trust };
            let read =
                convert(Cells { store: &store, cells: &cell, stride: 1, rows: 1 }, reading, &conventions).unwrap();
            (read.array, read.refused, read.evidence)
        };
        let alone = read("");
        accepted[which] += usize::from(alone.1.is_empty());
        assert_eq!(
            read(["1234567890123456", ".5,5-0000000000000", ",.,.,.,.,.,.,.,.,"][random.usize(..3)]),
            alone,
            "{text}"
        );
    }
    assert!(accepted.iter().all(|&count| count > 500), "{accepted:?}");
}
