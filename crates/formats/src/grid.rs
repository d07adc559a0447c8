//! Rows of cells under a header: what CSV files and worksheets have in common.

use std::sync::Arc;

use headwater_spec::{Error, Result};

use crate::{
    Piece, TablePiece, Unparsed,
    block::{Emit, Typer},
    cell::{Cell, Cells, Kind, Store},
    layout::{FileContext, Layout, Slot},
    shred::{DeclaredTypes, Shredder},
    tape::Tape,
};

/// A file's columns.
pub struct Columns {
    pub file: Arc<FileContext>,
    keys: Vec<String>,
    /// Absent if some cells hold JSON: the rows are then nested records.
    slots: Option<Vec<Option<Slot>>>,
}

/// Rows that each have a cell for every column.
#[derive(Default)]
pub struct Grid<'a> {
    pub store: Store<'a>,
    pub cells: Vec<Cell>,
    pub lines: Vec<u64>,
    pub unparsed: Vec<Unparsed>,
}

impl Columns {
    pub fn bind(keys: Vec<String>, file: Arc<FileContext>, layout: &Layout) -> Result<Self> {
        let origins: Vec<_> = keys.iter().enumerate().map(|(column, key)| (vec![key.clone()], (0, column))).collect();
        let bind = || layout.bind(&layout.root(), &file, &origins, |_| None);
        let slots = (!layout.rules.has_json_cells()).then(bind).transpose()?;
        Ok(Self { file, keys, slots })
    }

    pub fn width(&self) -> usize {
        self.keys.len()
    }

    /// Types the rows of `grid`, hands them on, and empties it.
    pub fn flush(&self, grid: &mut Grid, chunk: usize, layout: &Layout, emit: Emit) -> Result<()> {
        let typer = Typer { layout, file: &self.file };
        self.report_totals(grid, layout);
        match &self.slots {
            Some(slots) => self.flat(grid, slots, typer, emit)?,
            None => self.nested(grid, chunk, typer, emit)?,
        }
        grid.cells.clear();
        grid.lines.clear();
        grid.store.clear();
        Ok(())
    }

    fn flat(&self, grid: &mut Grid, slots: &[Option<Slot>], typer: Typer, emit: Emit) -> Result<()> {
        let rows = grid.lines.len();
        let tables = vec![TablePiece { rows, ..TablePiece::new(typer.layout.root()) }];
        let mut piece = Piece {
            tables,
            lines: grid.lines.clone(),
            faults: Vec::new(),
            unparsed: std::mem::take(&mut grid.unparsed),
        };
        for (column, slot) in slots.iter().enumerate().filter(|_| rows > 0) {
            if let Some(slot) = slot {
                let cells = Cells { store: &grid.store, cells: &grid.cells[column..], stride: self.width(), rows };
                typer.add_column(&mut piece, slot, cells)?;
            }
        }
        emit(piece)
    }

    fn nested(&self, grid: &mut Grid, chunk: usize, typer: Typer, emit: Emit) -> Result<()> {
        let undeclared = DeclaredTypes::new();
        let mut shredder = Shredder::new(typer, &undeclared, chunk, Tape::new(grid.store.clone()));
        let keys: Vec<Cell> = self.keys.iter().map(|key| shredder.tape.store.put(Kind::Bare, key.as_bytes())).collect();
        for (cells, &line) in grid.cells.chunks(self.width()).zip(&grid.lines) {
            let tape = &mut shredder.tape;
            tape.tokens.clear();
            let record = tape.open(Cell::NULL);
            keys.iter().zip(cells).for_each(|(key, cell)| tape.scalar(*key, *cell));
            tape.close(record, Kind::Object, cells.len());
            shredder.record(record, line)?;
        }
        grid.unparsed.drain(..).for_each(|row| shredder.unparsed(&row.bytes, row.error));
        shredder.flush(emit)
    }

    /// A row of totals cannot be told from data for sure, so it is loaded and pointed out.
    fn report_totals(&self, grid: &Grid, layout: &Layout) {
        let (Some(row), Some(&line)) = (grid.cells.rchunks(self.width()).next(), grid.lines.last()) else { return };
        let mut texts = row.iter().map(|cell| crate::cell::trim(grid.store.get(*cell))).filter(|text| !text.is_empty());
        let label = texts.next().map(|text| text.strip_suffix(b":").unwrap_or(text)).unwrap_or_default();
        let is_label =
            ["total", "totals", "grand total", "sum"].iter().any(|word| label.eq_ignore_ascii_case(word.as_bytes()));
        if is_label && texts.all(|text| !text.iter().any(u8::is_ascii_alphabetic)) {
            let notice = Error::data("this looks like a row of totals, and was read as data").in_file(&self.file.name);
            layout.notice(
                notice.at_line(line).remedy("if it is one, remove it from the file, or in a workbook set `range`"),
            );
        }
    }
}
