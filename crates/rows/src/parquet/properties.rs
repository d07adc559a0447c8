//! The library's reader must get back what the encoder was given, and the statistics must bound it.

use std::sync::Arc;

use arrow::{
    array::*,
    compute::{concat, kernels::cmp},
    datatypes::Schema,
};
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, statistics::StatisticsConverter};

use super::*;

fn random_array(random: &mut Rng, kind: usize, rows: usize) -> ArrayRef {
    let (bits, distinct) = (random.u32(1..=64), [1, 3, 700, usize::MAX][random.usize(..4)]);
    let null_share = [0.0, 0.0, 0.1, 0.99, 1.0][random.usize(..5)];
    let seeds: Vec<Option<u64>> =
        (0..rows).map(|_| (random.f64() >= null_share).then(|| random.usize(..distinct) as u64)).collect();
    let numbers = seeds.iter().map(|seed| seed.map(|seed| Rng::with_seed(seed).i64(..) >> (64 - bits)));
    let text = |number: i64| {
        let mut random = Rng::with_seed(number as u64);
        (0..random.usize(..bits as usize + 1))
            .map(|_| ['a', 'b', '\0', 'é', '\u{d7ff}', char::MAX][random.usize(..6)])
            .collect::<String>()
    };
    let decimal = |precision: u8| {
        let scaled = numbers.clone().map(|number| {
            number.map(|number| i128::from(number) * i128::from(number | 1).abs() % 10i128.pow(precision.into()))
        });
        Arc::new(scaled.collect::<Decimal128Array>().with_precision_and_scale(precision, 1).unwrap())
    };
    match kind {
        0 => Arc::new(numbers.collect::<Int64Array>()),
        1 => Arc::new(numbers.map(|number| number.map(|number| number as i32)).collect::<Date32Array>()),
        2 => Arc::new(numbers.collect::<TimestampMicrosecondArray>().with_timezone("UTC")),
        3 => Arc::new(
            numbers
                .map(|number| number.map(|number| f64::from_bits((number as u64).rotate_right(12))))
                .collect::<Float64Array>(),
        ),
        4 => Arc::new(numbers.map(|number| number.map(|number| number & 1 == 0)).collect::<BooleanArray>()),
        5 => Arc::new(numbers.map(|number| number.map(text)).collect::<StringArray>()),
        6 => Arc::new(numbers.map(|number| number.map(text)).collect::<BinaryArray>()),
        _ => decimal([1, 9, 18, 19, 38][kind - 7]),
    }
}

#[test]
fn columns_round_trip_within_their_statistics() {
    for seed in 0..360 {
        let mut random = Rng::with_seed(seed);
        let kind = seed as usize % 12;
        let part = |random: &mut Rng| {
            let rows = if seed < 12 { 40_000 } else { [1, 2, 33, 129, 505, 1500][random.usize(..6)] };
            random_array(random, kind, rows + 3).slice(3, rows)
        };
        let parts: Vec<ArrayRef> = (0..random.usize(1..4)).map(|_| part(&mut random)).collect();
        let expected = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap();
        let chunk = Chunk::encode("c", &parts).unwrap();
        let (mut file, field) = (Vec::new(), chunk.field.clone());
        let mut writer = FileWriter::new(&mut file, vec![field.clone()]).unwrap();
        writer.append(Group { rows: expected.len(), chunks: vec![chunk] }).unwrap();
        writer.finish(|_| Ok(())).unwrap();

        let builder = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file)).unwrap();
        let (metadata, schema) = (builder.metadata().clone(), Schema::new([field]));
        let read = builder.with_batch_size(expected.len()).build().unwrap().next().unwrap().unwrap();
        assert!(read.column(0) == &expected, "seed {seed}");

        let statistics = StatisticsConverter::try_new("c", &schema, metadata.file_metadata().schema_descr()).unwrap();
        let (low, high) = (
            statistics.row_group_mins(metadata.row_groups()).unwrap(),
            statistics.row_group_maxes(metadata.row_groups()).unwrap(),
        );
        assert!(low.is_valid(0) || matches!(kind, 3 | 5 | 6) || expected.null_count() == expected.len(), "seed {seed}");
        assert_eq!(cmp::lt(&expected, &Scalar::new(low)).unwrap().true_count(), 0, "seed {seed}");
        assert_eq!(cmp::gt(&expected, &Scalar::new(high)).unwrap().true_count(), 0, "seed {seed}");
        assert_eq!(
            statistics.row_group_null_counts(metadata.row_groups()).unwrap().value(0),
            expected.null_count() as u64
        );
    }
}
