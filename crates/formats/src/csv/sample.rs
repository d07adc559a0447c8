//! Works out a CSV file's delimiter, header and width from its first rows.

use std::collections::HashMap;

use headwater_spec::{Error, Result, names};

use super::tokenizer::{Dialect, Tokenizer};
use crate::{
    cell::Store,
    header::{self, SampleRow, filled},
    layout::Layout,
    limits,
    text_stream::TextStream,
};

const SAMPLE_ROWS: usize = 200;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The first rows of a file under one dialect.
pub struct Sample {
    pub dialect: Dialect,
    pub rows: Vec<SampleRow>,
    /// The offset and the line at which each row starts, and one more offset for what follows.
    pub starts: Vec<(usize, u64)>,
    /// The position of the table's first row.
    pub first: Option<usize>,
    stray_quotes: usize,
}

impl Sample {
    /// Reads the head of the stream, and consumes nothing but a `sep=` line.
    pub fn take(stream: &mut TextStream, layout: &Layout) -> Result<Self> {
        let read = &layout.read;
        let head = stream.fill(64 << 10)?;
        if head.len() > 1 && head[..2].contains(&0) {
            return Err(Error::data("the file does not start with text")
                .remedy("set `charset` (such as UTF-16LE) or `file_type` under `read`"));
        }
        let announced = announced_delimiter(head);
        if let Some((_, length)) = announced {
            stream.skip(length);
        }
        let given = read.delimiter.and_then(|given| given.0).or(announced.map(|(delimiter, _)| delimiter));
        let quote = read.quote.map_or(Some(b'"'), |quote| quote.0);
        let escape = read.escape.and_then(|escape| escape.0).filter(|&escape| Some(escape) != quote);
        let dialects = given.map_or(DELIMITERS.to_vec(), |given| vec![given]).into_iter().map(|delimiter| Dialect {
            delimiter,
            quote,
            escape,
        });
        let dialects: Vec<Dialect> = dialects.collect();
        loop {
            // Those whose delimiter is absent all read alike.
            let mut has_absent = false;
            let distinct = dialects.iter().filter(|dialect| {
                memchr::memchr(dialect.delimiter, stream.buffer()).is_some()
                    || !std::mem::replace(&mut has_absent, true)
            });
            let samples: Vec<Self> = distinct.map(|&dialect| Self::under(dialect, stream, layout)).collect();
            let body_rows = |sample: &Self| sample.first.map_or(0, |first| sample.rows.len() - first);
            let wanted = if stream.buffer().len() < 4 << 20 { 40 } else { 1 };
            if stream.ended() || samples.iter().all(|sample| body_rows(sample) >= wanted) {
                return Self::choose(samples, layout);
            }
            stream.grow()?;
        }
    }

    fn under(dialect: Dialect, stream: &TextStream, layout: &Layout) -> Self {
        let buffer = stream.buffer();
        let bytes = if stream.ended() { buffer } else { &buffer[..dialect.last_row_end(buffer).unwrap_or(0)] };
        let mut sample = Self { dialect, rows: Vec::new(), starts: Vec::new(), first: None, stray_quotes: 0 };
        let (mut tokenizer, mut store, mut cells) =
            (Tokenizer::new(bytes, dialect, stream.line()), Store::new(bytes), Vec::new());
        let wanted = SAMPLE_ROWS + layout.read.skip_rows.unwrap_or(0) as usize;
        let mut end = 0;
        // A quote that is never closed ends the sample; it is reported when the rows are read.
        while let Ok(Some(row)) = tokenizer.next_row(&mut cells, &mut store) {
            let text = |cell| String::from_utf8_lossy(store.get(cell)).trim().to_owned();
            sample.rows.push(cells.drain(..).take(limits::MAX_COLUMNS + 2).map(text).collect());
            sample.starts.push((row.span.start, row.line));
            sample.stray_quotes += usize::from(row.stray_quote);
            end = tokenizer.position().min(bytes.len());
            if sample.rows.len() >= wanted && sample.rows.last().is_some_and(|row| filled(row) > 0) {
                break;
            }
        }
        sample.starts.push((end, 0));
        sample.first = header::find(&sample.rows, layout);
        sample
    }

    fn table(&self) -> impl Iterator<Item = &SampleRow> {
        self.rows.iter().skip(self.first.unwrap_or(usize::MAX)).filter(|row| filled(row) > 0)
    }

    /// The number of fields in a row. It is the header's, unless a delimiter ends only the header or only the data.
    pub fn width(&self) -> usize {
        let Some(header) = self.table().next() else { return 0 };
        let mut body = self.table().skip(1).peekable();
        let Some(other) = body.peek().map(|row| row.len()).filter(|&other| other.abs_diff(header.len()) == 1) else {
            return header.len();
        };
        let longer = other.max(header.len());
        let is_padding = |row: &SampleRow| row.len() < longer || row[longer - 1].is_empty();
        if is_padding(header) && body.all(|row| row.len() == other && is_padding(row)) { other } else { header.len() }
    }

    /// How well the dialect fits, compared field by field.
    fn score(&self, layout: &Layout) -> (bool, bool, usize, usize) {
        let width = self.width();
        let expected = layout.expected_names();
        let header = self.table().next().filter(|_| layout.read.header != Some(false));
        let has_expected =
            header.is_some_and(|names| names.iter().any(|name| expected.contains(&names::reference(name))));
        let (rows, fitting) = (self.table().count(), self.table().filter(|row| row.len() == width).count());
        let percent = 100 * fitting.saturating_sub(self.stray_quotes) / rows.max(1);
        (width > 1, has_expected, percent, usize::MAX - self.first.unwrap_or(usize::MAX))
    }

    fn choose(samples: Vec<Self>, layout: &Layout) -> Result<Self> {
        let mut by_score: HashMap<_, Vec<Self>> = HashMap::new();
        samples.into_iter().for_each(|sample| by_score.entry(sample.score(layout)).or_default().push(sample));
        let (score, mut best) =
            by_score.into_iter().max_by_key(|(score, _)| *score).expect("at least one dialect is tried");
        if score.0 && best.len() > 1 {
            // Tabs are rare inside values, and a delimiter that splits more of the header is the likelier.
            best.sort_by_key(|sample| std::cmp::Reverse((sample.dialect.delimiter == b'\t', sample.width())));
            let [first, second] = [&best[0], &best[1]].map(|sample| char::from(sample.dialect.delimiter));
            if first != '\t' && (best[0].width() == best[1].width() || layout.read.header == Some(false)) {
                return Err(Error::data(format!("the fields could be separated by {first:?} or by {second:?}"))
                    .remedy("set `delimiter` under `read`"));
            }
        }
        Ok(best.swap_remove(0))
    }
}

/// The delimiter in Excel's first line `sep=;`, and that line's length.
fn announced_delimiter(head: &[u8]) -> Option<(u8, usize)> {
    let (prefix, rest) = head.split_at_checked(4)?;
    match rest {
        _ if !prefix.eq_ignore_ascii_case(b"sep=") => None,
        [delimiter, b'\r', b'\n', ..] => Some((*delimiter, 7)),
        [delimiter, b'\n' | b'\r', ..] => Some((*delimiter, 6)),
        _ => None,
    }
}
