//! Types a block of rows, column by column.

use std::sync::Arc;

use arrow::array::ArrayRef;
use headwater_spec::{DataType, Error, Result};

use crate::{
    cell::{Cells, Kind},
    layout::{ColumnInfo, FileContext, Layout, Slot, TableInfo},
    typing::{Guess, Reading, Spelling, Trust, convert},
};

const NOT_DATA: &str = "if that is not data, list it in `null_values` under `read`, or set the field's `type` and `on_bad_row: quarantine`";

/// A block of records, typed.
#[derive(Default)]
pub struct Piece {
    /// The entity's own table first, and parents before their children.
    pub tables: Vec<TablePiece>,
    /// The line on which each row of the first table starts.
    pub lines: Vec<u64>,
    pub faults: Vec<Fault>,
    pub unparsed: Vec<Unparsed>,
}

pub struct TablePiece {
    pub table: Arc<TableInfo>,
    pub rows: usize,
    /// A column has no array while it has held no value, and no entry if this block has no cell of it.
    pub columns: Vec<(Arc<ColumnInfo>, Option<ArrayRef>)>,
    /// For a child table: each row's row in the parent's piece, and its place in its list.
    pub parent_rows: Vec<u32>,
    pub indexes: Vec<i64>,
}

impl TablePiece {
    pub(crate) fn new(table: Arc<TableInfo>) -> Self {
        Self { table, rows: 0, columns: Vec::new(), parent_rows: Vec::new(), indexes: Vec::new() }
    }
}

/// A value that cannot be loaded. It is null in the piece.
pub struct Fault {
    /// The position of its table in the piece.
    pub table: usize,
    pub row: usize,
    /// Absent if the field is private.
    pub value: Option<String>,
    pub error: Error,
}

/// A record that could not be split into fields.
pub struct Unparsed {
    pub bytes: Vec<u8>,
    pub error: Error,
}

/// Receives a chunk's pieces in order.
pub type Emit<'a> = &'a mut dyn FnMut(Piece) -> Result<()>;

/// How many rows of `width` cells are typed at a time: few enough to stay in the processor's cache.
pub(crate) fn rows_per_block(width: usize) -> usize {
    (32_768 / width.max(1)).clamp(256, 8192)
}

/// A value as messages show it.
pub fn quoted(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    let text = String::from_utf8_lossy(&text[..text.len().min(4 * SHOWN + 4)]);
    let mut shown: String = text
        .chars()
        .take(SHOWN)
        .flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] })
        .collect();
    if text.chars().nth(SHOWN).is_some() {
        shown.push('…');
    }
    format!("`{shown}`")
}

#[derive(Clone, Copy)]
pub(crate) struct Typer<'a> {
    pub layout: &'a Layout,
    pub file: &'a FileContext,
}

impl Typer<'_> {
    /// Types `cells` and adds them to the last table of `piece`.
    pub fn add_column(self, piece: &mut Piece, slot: &Slot, cells: Cells) -> Result<()> {
        let table = piece.tables.len() - 1;
        // The refused row that last moved the guess on.
        let mut cause = None;
        let (reading, converted) = loop {
            let reading = self.layout.reading(slot);
            let converted = convert(cells, reading, &self.file.conventions).map_err(|error| {
                let longest = (0..cells.rows).max_by_key(|&row| cells.untrimmed(row).len()).unwrap_or(0);
                error.at_line(piece.line_of(table, longest)).in_column(&slot.info.name)
            })?;
            match converted.refused.iter().find(|&&row| self.layout.make_room(slot, reading, cells, row, self.file)) {
                Some(&row) => cause = Some((row, reading)),
                None => break (reading, converted),
            }
        };
        self.layout.report(slot, reading, converted.evidence);
        match cause.filter(|_| reading.data_type == Some(DataType::String)) {
            Some((row, declared)) if declared.trust == Trust::Stored => {
                let why = refusal(Some(cells.get(row).1).filter(|_| !slot.info.private), declared, slot).message;
                let notice = Error::data(format!("becomes text, because {why}"))
                    .in_file(&self.file.name)
                    .at_line(piece.line_of(table, row));
                self.layout.explain_text(slot, notice.in_column(&slot.info.name).remedy(NOT_DATA));
            }
            Some(_) => self.explain_text(piece, slot, cells),
            None => {}
        }
        for row in converted.refused {
            let text = Some(cells.get(row).1).filter(|_| !slot.info.private);
            let value = text.map(|text| String::from_utf8_lossy(text).into_owned());
            piece.faults.push(Fault { table, row, value, error: refusal(text, reading, slot) });
        }
        piece.tables[table].columns.push((slot.info.clone(), converted.array));
        Ok(())
    }

    /// If at least half of a column that has just become text is numbers or dates, names a value that is not.
    fn explain_text(self, piece: &Piece, slot: &Slot, cells: Cells) {
        let conventions = &self.file.conventions;
        let filled: Vec<usize> = (0..cells.rows).filter(|&row| !cells.get(row).1.is_empty()).collect();
        for &sample in [filled.first(), filled.get(filled.len() / 2), filled.last()].into_iter().flatten() {
            let mut guess = Guess::inferred(conventions);
            guess.make_room_for(cells, sample, conventions);
            let mut reading = guess.reading();
            let what = match reading.data_type {
                Some(DataType::Integer | DataType::Double) => ("a number", DataType::Double),
                Some(DataType::Date | DataType::TimestampNtz) => ("a date", DataType::TimestampNtz),
                _ => continue,
            };
            reading.data_type = Some(what.1);
            let refused = convert(cells, reading, conventions).map(|converted| converted.refused).unwrap_or_default();
            let is_code =
                |row: &&usize| cells.get(**row).0 == Kind::Text || cells.get(**row).1.iter().all(u8::is_ascii_digit);
            if let Some(&row) = refused.iter().find(|row| !is_code(row) || cells.get(sample).0 == Kind::Literal)
                && refused.len() * 2 <= filled.len()
            {
                let value = if slot.info.private { "its value here".to_owned() } else { quoted(cells.get(row).1) };
                let notice = Error::data(format!("stays text, because {value} is not {}", what.0)).remedy(NOT_DATA);
                let line = piece.line_of(piece.tables.len() - 1, row);
                return self
                    .layout
                    .explain_text(slot, notice.in_file(&self.file.name).at_line(line).in_column(&slot.info.name));
            }
        }
    }
}

fn refusal(text: Option<&[u8]>, reading: Reading, slot: &Slot) -> Error {
    let value = text.map_or("the value".to_owned(), quoted);
    let data_type = reading.data_type.unwrap_or(DataType::String);
    let spelling = match reading.spelling {
        Spelling::DayFirst if text.is_some_and(|text| text.contains(&b'/')) => " with the day first",
        Spelling::MonthFirst => " with the month first",
        _ => "",
    };
    let remedy = match (reading.trust, data_type) {
        (Trust::Pinned, DataType::Timestamp) => {
            "correct the value, or set `timestamp_format` under `read`; a time that the clocks skip or repeat needs an offset, or the type timestamp_ntz".to_owned()
        }
        (_, DataType::Date | DataType::Timestamp | DataType::TimestampNtz) => {
            "correct the value, set `date_format` or `timestamp_format` under `read`, or set the field's `type` and run `headwater rebuild`".to_owned()
        }
        (Trust::Pinned, _) => "correct the value, list it in `null_values`, or change the field's `type` and run `headwater rebuild`".to_owned(),
        _ => format!("correct the value, or set `fields: {{{}: {{type: string}}}}` and run `headwater rebuild`", slot.info.path),
    };
    Error::data(format!("{value} does not fit the type {data_type}{spelling}"))
        .in_column(&slot.info.name)
        .remedy(remedy)
}

impl Piece {
    /// The position in the piece of a table's parent.
    pub fn parent_of(&self, table: usize) -> Option<usize> {
        let parent = self.tables[table].table.parent.as_ref()?;
        self.tables.iter().position(|each| each.table.id == parent.id)
    }

    /// The row of the first table that a row belongs to.
    pub fn root_row(&self, table: usize, row: usize) -> usize {
        match self.parent_of(table) {
            Some(parent) => self.root_row(parent, self.tables[table].parent_rows[row] as usize),
            None => row,
        }
    }

    pub fn line_of(&self, table: usize, row: usize) -> u64 {
        self.lines[self.root_row(table, row)]
    }
}
