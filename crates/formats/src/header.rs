//! Finds the header row of a CSV file or a worksheet, below any title.

use std::collections::{BTreeSet, HashMap};

use headwater_spec::{Error, names};

use crate::layout::{FileContext, Layout, TAG, UNNAMED};

/// How far down a header is looked for.
const MAX_TITLE_ROWS: usize = 30;

/// The trimmed cells of one of a file's first rows.
pub type SampleRow = Vec<String>;

pub fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

/// Whether a cell is a number or a date rather than a name.
fn is_data(cell: &str) -> bool {
    cell.contains(|c: char| c.is_ascii_digit()) && cell.chars().all(|c| !c.is_alphabetic() || matches!(c, 'T' | 'Z'))
}

/// The position of the first row of the table: its header, or under `header: false` its first data row.
pub fn find(rows: &[SampleRow], layout: &Layout) -> Option<usize> {
    let skipped = layout.read.skip_rows.unwrap_or(0) as usize;
    let first = (skipped..rows.len()).find(|&row| filled(&rows[row]) > 0)?;
    if layout.read.skip_rows.is_some() || layout.read.header == Some(false) {
        return Some(first);
    }
    Some(below_title(rows, first, &layout.expected_names()).unwrap_or(first))
}

/// A row counts as the header only if the rows above it are clearly narrower and something more supports it:
/// it has the expected names, an empty row sets it apart, or it is all names while the rows below hold data.
fn below_title(rows: &[SampleRow], first: usize, expected: &BTreeSet<String>) -> Option<usize> {
    let known = |row: &SampleRow| row.iter().filter(|cell| expected.contains(&names::reference(cell))).count();
    let mut widest_above = filled(&rows[first]);
    let mut known_above = known(&rows[first]);
    for (index, row) in rows.iter().enumerate().skip(first + 1).take(MAX_TITLE_ROWS) {
        let (width, known_here) = (filled(row), known(row));
        let below = &rows[index + 1..];
        let all_names = || !row.iter().any(|cell| is_data(cell));
        let data_below = || below.iter().flatten().any(|cell| is_data(cell));
        let set_apart = filled(&rows[index - 1]) == 0;
        let much_wider = width >= 2 * widest_above;
        let spans_table = || below.iter().all(|other| filled(other) < 2 * width);
        let is_header = match (known_here, known_above) {
            (1.., 0) => width >= widest_above,
            (here, above @ 1..) => here > above && width > widest_above,
            (0, 0) => {
                width > widest_above && all_names() && spans_table() && (set_apart || (much_wider && data_below()))
            }
        };
        if is_header {
            return Some(index);
        }
        widest_above = widest_above.max(width);
        known_above = known_above.max(known_here);
    }
    None
}

/// Says what was assumed about the header, unless the user has said it.
pub fn report(rows: &[SampleRow], header: usize, line: u64, layout: &Layout, file: &FileContext) {
    let pattern = |row: &SampleRow| row.iter().map(|cell| is_data(cell)).collect::<Vec<_>>();
    let looks_like_data = pattern(&rows[header]).contains(&true)
        && rows.get(header + 1).is_none_or(|next| pattern(next) == pattern(&rows[header]));
    if layout.read.header.is_none() && looks_like_data {
        let notice = Error::data("this row was taken as the header, but it looks like data");
        layout.notice(
            notice
                .in_file(&file.name)
                .at_line(line)
                .remedy("set `header` under `read` to false, or to true if it is the header"),
        );
    }
    if layout.read.skip_rows.is_none() && rows[..header].iter().any(|row| filled(row) > 0) {
        let notice = Error::data("the header is here, so the rows above it were passed over as a title");
        layout
            .notice(notice.in_file(&file.name).at_line(line).remedy("set `skip_rows` under `read` to say where it is"));
    }
}

/// The keys of a table's columns. Blank headers are numbered, and repeated ones are told apart.
pub fn keys(header: Option<&[String]>, width: usize) -> Vec<String> {
    let mut counts = HashMap::new();
    let key = |column: usize| match header.map(|names| names.get(column).filter(|name| !name.is_empty())) {
        None => format!("column_{}", column + 1),
        Some(None) => format!("column_{}{UNNAMED}", column + 1),
        Some(Some(name)) => match *counts.entry(name).and_modify(|count| *count += 1).or_insert(1) {
            1 => name.clone(),
            count => format!("{name}{TAG}{count}"),
        },
    };
    (0..width).map(key).collect()
}
