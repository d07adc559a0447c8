//! Chunked reading against the `csv` crate, on seeded random files.

use arrow::array::AsArray;
use fastrand::Rng;
use headwater_spec::{DefaultDatatype, ReadOptions, Settings};

use crate::{Input, Layout, Memory, Reader};

const WIDTH: usize = 3;

fn random_field(random: &mut Rng, delimiter: char, escape: char) -> String {
    let pieces =
        ["a", "bc", "é", " ", ",", ";", "\"", "\\", "\n", "\r\n", "\r", "0123456789012345678901234567890123456789"];
    let text: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
    if !text.contains([delimiter, '\n', '\r']) && !text.trim_start().starts_with('"') && random.bool() {
        return text;
    }
    let escaped = text.chars().flat_map(|c| (c == '"' || c == escape).then_some(escape).into_iter().chain([c]));
    format!("\"{}\"", escaped.collect::<String>())
}

/// Each row's line and trimmed fields.
fn read_in_chunks(text: &str, read: &ReadOptions, chunk_bytes: usize) -> Vec<(u64, Vec<String>)> {
    let settings = Settings { default_datatype: DefaultDatatype::String, ..Settings::default() };
    let layout = Layout::new(&settings, read, chrono_tz::UTC, &Memory::default()).unwrap();
    let input = Input {
        name: "a.csv".into(),
        bytes: Box::new(text.as_bytes()),
        size: 0,
        file: None,
        resume_at: 0,
        chunk_bytes,
    };
    let mut reader = Reader::open(input, 0, &layout).unwrap();
    let mut rows = Vec::new();
    while let Some(chunk) = reader.next_chunk(&layout).unwrap() {
        let mut collect = |piece: crate::Piece| {
            assert!(piece.unparsed.is_empty() && piece.faults.is_empty());
            let field = |row: usize, column: usize| {
                piece.tables[0].columns[column].1.as_ref().unwrap().as_string::<i32>().value(row).to_owned()
            };
            rows.extend(
                piece
                    .lines
                    .iter()
                    .enumerate()
                    .map(|(row, &line)| (line, (0..WIDTH).map(|column| field(row, column)).collect())),
            );
            Ok(())
        };
        chunk.decode(&layout, &mut collect).unwrap();
    }
    rows
}

#[test]
fn any_chunk_size_gives_the_rows_of_a_plain_reader() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let (delimiter, escape) = ([',', ';'][seed as usize % 2], ['"', '"', '\\'][seed as usize % 3]);
        let mut text = format!("a{delimiter}b{delimiter}c");
        let (mut line, mut lines) = (1, Vec::new());
        // Long enough to reach past the head, which is always read whole.
        while text.len() < 100_000 {
            let row = [
                format!("r{line}"),
                random_field(&mut random, delimiter, escape),
                random_field(&mut random, delimiter, escape),
            ];
            let addition =
                ["\n", "\r\n", "\r", "\n\n"][random.usize(..4)].to_owned() + &row.join(&delimiter.to_string());
            let count = |text: &str| text.replace("\r\n", "\n").matches(['\n', '\r']).count() as u64;
            lines.push(line + count(&addition[..addition.find('r').unwrap()]));
            line += count(&addition);
            text += &addition;
        }
        let mut reference = csv::ReaderBuilder::new();
        reference.delimiter(delimiter as u8).escape((escape != '"').then_some(escape as u8));
        let records = reference.from_reader(text.as_bytes()).into_records();
        let fields = records.map(|record| record.unwrap().iter().map(|field| field.trim().to_owned()).collect());
        let expected: Vec<(u64, Vec<String>)> = lines.into_iter().zip(fields).collect();

        let read = ReadOptions { escape: Some(escape.to_string().parse().unwrap()), ..ReadOptions::default() };
        for chunk_bytes in [1, random.usize(2..300), 1 << 20] {
            assert!(read_in_chunks(&text, &read, chunk_bytes) == expected, "seed {seed}, chunks of {chunk_bytes}");
        }
    }
}
