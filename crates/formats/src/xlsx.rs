//! Excel workbooks.

use std::{
    io::{Cursor, Write},
    sync::{Arc, mpsc},
};

use bytes::Bytes;
use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use headwater_spec::{CellRange, Error, Result, names};

use crate::{
    Layout, Unparsed,
    block::{Emit, rows_per_block},
    cell::{Cell, Kind, Store, trim},
    grid::{Columns, Grid},
    header::{self, SampleRow},
    limits,
    reader::{Decode, Opening, Splitter},
};

const SAMPLE_ROWS: usize = 200;

/// Consecutive rows that have a value, each with its line and the column of each value.
#[derive(Default)]
struct Rows {
    store: Store<'static>,
    rows: Vec<(u64, Vec<(u32, Cell)>)>,
}

pub struct XlsxFile {
    first: Option<Rows>,
    rest: mpsc::Receiver<Result<Rows>>,
    columns: Arc<Columns>,
    left: u32,
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("the workbook cannot be read: {cause}")).remedy("save it again as .xlsx, without a password")
}

impl XlsxFile {
    pub fn open(bytes: Bytes, opening: Opening) -> Result<Self> {
        let layout = opening.layout;
        let unpacked = zip::ZipArchive::new(Cursor::new(&bytes)).map_err(unreadable)?.decompressed_size();
        limits::check_unpacked(unpacked.unwrap_or(0).try_into().unwrap_or(u64::MAX), bytes.len() as u64)?;
        let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
        let sheet = choose_sheet(&mut workbook, opening)?;
        let range = layout.read.range.clone().unwrap_or_default();
        let skipped = layout.read.skip_rows.unwrap_or(0) as usize;

        // The cell reader borrows the workbook, so both live on a thread of their own.
        let (sender, rest) = mpsc::sync_channel(1);
        let (cells, chunk_bytes) = (range.clone(), opening.chunk_bytes / 4);
        std::thread::spawn(move || {
            let send = |rows| sender.send(Ok(rows)).is_ok();
            if let Err(error) = read_sheet(&mut workbook, &sheet, &cells, (skipped + SAMPLE_ROWS, chunk_bytes), send) {
                sender.send(Err(error)).ok();
            }
        });
        let mut first: Rows = rest.recv().map_err(unreadable)??;

        let head = &first.rows[..first.rows.len().min(skipped + SAMPLE_ROWS)];
        let used = head.iter().flat_map(|(_, cells)| cells).map(|(column, _)| *column);
        let left = layout.read.range.as_ref().map_or(used.clone().min().unwrap_or(0), |range| *range.columns.start());
        let width = used.max().map_or(0, |right| (right + 1 - left) as usize);
        if width > limits::MAX_COLUMNS {
            return Err(limits::too_many_columns());
        }
        let top = u64::from(*range.rows.start()) + 1;
        let (sample, lines) = sample(head, &first.store, (top, skipped), left, width);
        let file = layout.file_context(opening.index, opening.name, None);
        let mut keys = Vec::new();
        let mut body = u64::MAX;
        if let Some(start) = header::find(&sample, layout) {
            let names = (layout.read.header != Some(false)).then(|| sample[start].as_slice());
            header::report(&sample, start, lines[start], layout, &file);
            keys = header::keys(names, width);
            body = lines[start] + u64::from(names.is_some());
        }
        first.rows.retain(|(line, _)| *line >= body);
        Ok(Self { first: Some(first), rest, columns: Arc::new(Columns::bind(keys, file, layout)?), left })
    }
}

/// The first rows as text, with their lines. Past the skipped rows, one empty row stands for each gap.
fn sample(
    head: &[(u64, Vec<(u32, Cell)>)],
    store: &Store,
    (top, skipped): (u64, usize),
    left: u32,
    width: usize,
) -> (Vec<SampleRow>, Vec<u64>) {
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    let mut next = top;
    for (line, cells) in head {
        let gap = line.saturating_sub(next) as usize;
        rows.resize(rows.len() + gap.min(skipped.saturating_sub(rows.len()) + 1), Vec::new());
        let mut row = vec![String::new(); width];
        for (column, cell) in cells {
            row[(column - left) as usize] = String::from_utf8_lossy(trim(store.get(*cell))).into_owned();
        }
        rows.push(row);
        lines.resize(rows.len(), *line);
        next = line + 1;
    }
    (rows, lines)
}

/// The most values that one of a sheet's first rows holds.
fn widest_row(workbook: &mut Xlsx<Cursor<Bytes>>, sheet: &str) -> Result<usize> {
    let mut widest = 0;
    read_sheet(workbook, sheet, &CellRange::default(), (SAMPLE_ROWS, 0), |first| {
        widest = first.rows.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0);
        false
    })?;
    Ok(widest)
}

fn choose_sheet(workbook: &mut Xlsx<Cursor<Bytes>>, opening: Opening) -> Result<String> {
    let sheets: Vec<_> = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).collect();
    if let Some(wanted) = &opening.layout.read.sheet {
        let by_name = sheets.iter().find(|sheet| sheet.name.trim().to_lowercase() == wanted.trim().to_lowercase());
        let by_number = || sheets.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
        return by_name.or_else(by_number).map(|sheet| sheet.name.clone()).ok_or_else(|| {
            Error::data(format!("the workbook has no sheet `{wanted}`"))
                .remedy(names::suggest(wanted, sheets.iter().map(|sheet| sheet.name.as_str())))
        });
    }
    let visible: Vec<String> =
        sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible).map(|sheet| sheet.name.clone()).collect();
    let unclear = |problem: String| Error::data(problem).in_file(opening.name).remedy("set `sheet` under `read`");
    let (mut tables, mut notes) = (Vec::new(), Vec::new());
    for sheet in visible.iter().filter(|_| visible.len() > 1) {
        match widest_row(workbook, sheet)? {
            0 => {}
            1 => notes.push(sheet.as_str()),
            _ => tables.push(sheet.as_str()),
        }
    }
    if tables.is_empty() {
        tables = std::mem::take(&mut notes);
    }
    match tables[..] {
        [] => visible.first().cloned().ok_or_else(|| unclear("the workbook has no visible sheet".to_owned())),
        [only] => {
            if !notes.is_empty() {
                opening.layout.notice(unclear(format!("the sheet `{only}` was read, and not: {}", notes.join(", "))));
            }
            Ok(only.to_owned())
        }
        _ => Err(unclear(format!("several sheets hold a table: {}", tables.join(", ")))),
    }
}

/// Sends the sheet's rows in runs of at least `min_rows` and `chunk_bytes`, until `send` fails.
fn read_sheet(
    workbook: &mut Xlsx<Cursor<Bytes>>,
    sheet: &str,
    range: &CellRange,
    (min_rows, chunk_bytes): (usize, usize),
    mut send: impl FnMut(Rows) -> bool,
) -> Result<()> {
    let mut reader = workbook.worksheet_cells_reader(sheet).map_err(unreadable)?;
    let mut run = Rows::default();
    while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(unreadable)? {
        let (row, column) = cell.pos;
        let (line, is_empty) = (u64::from(row) + 1, cell.value == DataRef::Empty);
        if !range.rows.contains(&row) || !range.columns.contains(&column) || (is_empty && cell.formula.is_none()) {
            continue;
        }
        if is_empty {
            return Err(Error::data(format!("the formula in column {} of `{sheet}` has no saved result", column + 1))
                .at_line(line)
                .remedy("open and save the workbook in a spreadsheet program, or leave the cell out with `range`"));
        }
        if run.rows.last().is_none_or(|(last, _)| *last != line) {
            if run.rows.len() >= min_rows
                && run.store.rewritten_bytes() >= chunk_bytes
                && !send(std::mem::take(&mut run))
            {
                return Ok(());
            }
            let width = run.rows.last().map_or(0, |(_, cells)| cells.len());
            run.rows.push((line, Vec::with_capacity(width)));
        }
        let value = to_cell(&cell.value, &mut run.store);
        if run.store.rewritten_bytes() > limits::MAX_RECORD_BYTES {
            return Err(limits::record_too_large().at_line(line));
        }
        if let Some((_, cells)) = run.rows.last_mut().filter(|_| !trim(run.store.get(value)).is_empty()) {
            cells.push((column, value));
        }
    }
    send(run);
    Ok(())
}

fn to_cell(value: &DataRef, store: &mut Store) -> Cell {
    let mut shown = |kind, value: &dyn std::fmt::Display| store.write(kind, |out| drop(write!(out, "{value}")));
    match value {
        DataRef::Empty => Cell::NULL,
        DataRef::Int(number) => shown(Kind::Literal, number),
        DataRef::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
            shown(Kind::Literal, &(*number as i64))
        }
        DataRef::Float(number) => store.put(Kind::Literal, zmij::Buffer::new().format(*number).as_bytes()),
        DataRef::Bool(truth) => shown(Kind::Literal, truth),
        DataRef::DateTime(moment) => shown(Kind::Literal, &spell_moment(moment)),
        DataRef::DateTimeIso(text) => shown(Kind::Literal, &text.strip_suffix("T00:00:00").unwrap_or(text)),
        DataRef::Error(error) => shown(Kind::Text, error),
        DataRef::String(text) | DataRef::DurationIso(text) => store.put(Kind::Text, text.as_bytes()),
        DataRef::SharedString(text) => store.put(Kind::Text, text.as_bytes()),
    }
}

/// A date, a timestamp, or for a duration or a time of day `H:MM:SS`.
fn spell_moment(moment: &ExcelDateTime) -> String {
    let clock = |hours: u64, minutes: u64, seconds: u64, millis: u64| match millis {
        0 => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        _ => format!("{hours:02}:{minutes:02}:{seconds:02}.{millis:03}"),
    };
    let days = moment.as_f64();
    // Excel shows no date past the year 9999.
    if moment.is_duration() || !(1.0..2_958_466.0).contains(&days) {
        let millis = (days.abs() * 86_400_000.0).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return format!("{sign}{}", clock(millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60, millis % 1000));
    }
    match moment.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, 0) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, milli) => {
            format!("{year:04}-{month:02}-{day:02} {}", clock(hour.into(), minute.into(), second.into(), milli.into()))
        }
    }
}

impl Splitter for XlsxFile {
    fn next_chunk(&mut self, _: &Layout) -> Result<Option<Box<dyn Decode>>> {
        let rows = self.first.take().map(Ok).or_else(|| self.rest.recv().ok()).transpose()?;
        Ok(rows.map(|rows| Box::new(XlsxChunk { rows, columns: self.columns.clone(), left: self.left }) as _))
    }
}

struct XlsxChunk {
    rows: Rows,
    columns: Arc<Columns>,
    left: u32,
}

impl Decode for XlsxChunk {
    fn decode(self: Box<Self>, chunk: usize, layout: &Layout, emit: Emit) -> Result<()> {
        let Rows { store, rows } = &self.rows;
        let width = self.columns.width();
        let inside = self.left..self.left + width as u32;
        let mut grid = Grid::default();
        for (line, cells) in rows.iter().filter(|(_, cells)| !cells.is_empty()) {
            if cells.iter().all(|(column, _)| inside.contains(column)) {
                let start = grid.cells.len();
                grid.cells.resize(start + width, Cell::NULL);
                for (column, cell) in cells {
                    grid.cells[start + (column - self.left) as usize] = grid.store.put(cell.kind(), store.get(*cell));
                }
                grid.lines.push(*line);
            } else {
                let error = Error::data("the row has a value outside the table's columns")
                    .remedy("remove it, or set `range` under `read`");
                let texts: Vec<&[u8]> = cells.iter().map(|(_, cell)| store.get(*cell)).collect();
                grid.unparsed.push(Unparsed { bytes: texts.join(&b'\t'), error: error.at_line(*line) });
            }
            if grid.lines.len() >= rows_per_block(width) {
                self.columns.flush(&mut grid, chunk, layout, emit)?;
            }
        }
        self.columns.flush(&mut grid, chunk, layout, emit)
    }
}
