//! Delimited text.

#[cfg(test)]
mod properties;
mod sample;
mod tokenizer;

use std::sync::Arc;

use headwater_spec::{Error, Result};

use self::{
    sample::Sample,
    tokenizer::{Dialect, Row, Tokenizer},
};
use crate::{
    Layout, Lines, Unparsed,
    block::{Emit, rows_per_block},
    cell::{Kind, Store, trim},
    grid::{Columns, Grid},
    header, limits,
    reader::{Decode, Opening, Splitter},
    text_stream::{TextRun, TextStream},
};

pub struct CsvFile<'a> {
    stream: TextStream<'a>,
    dialect: Dialect,
    columns: Arc<Columns>,
    chunk_bytes: usize,
    line_end: &'static str,
}

impl<'a> CsvFile<'a> {
    pub fn open(mut stream: TextStream<'a>, opening: Opening) -> Result<Self> {
        let layout = opening.layout;
        let sample = Sample::take(&mut stream, layout)?;
        let width = sample.width();
        if width > limits::MAX_COLUMNS {
            return Err(limits::too_many_columns().at_line(stream.line()));
        }
        let file = layout.file_context(opening.index, opening.name, Some(sample.dialect.delimiter));
        let mut keys = Vec::new();
        let mut body = sample.rows.len();
        if let Some(first) = sample.first {
            let names = (layout.read.header != Some(false)).then(|| sample.rows[first].as_slice());
            header::report(&sample.rows, first, sample.starts[first].1, layout, &file);
            keys = header::keys(names, width);
            body = first + usize::from(names.is_some());
        }
        let head = stream.take(sample.starts[body].0);
        head.check_utf8()?;
        stream.skip_to(opening.resume_at)?;
        Ok(Self {
            stream,
            line_end: if head.bytes.ends_with(b"\r\n") { "\r\n" } else { "\n" },
            dialect: sample.dialect,
            columns: Arc::new(Columns::bind(keys, file, layout)?),
            // Wide rows need longer chunks to fill a row group.
            chunk_bytes: opening.chunk_bytes * (width / 32).clamp(1, 4),
        })
    }
}

impl Splitter for CsvFile<'_> {
    fn next_chunk(&mut self, _: &Layout) -> Result<Option<Box<dyn Decode>>> {
        let dialect = self.dialect;
        let run = self.stream.next_run(self.chunk_bytes, |bytes| dialect.last_row_end(bytes))?;
        Ok(run.map(|run| Box::new(CsvChunk { run, dialect, columns: self.columns.clone() }) as _))
    }

    fn lines(&self) -> Option<Lines> {
        self.stream.is_utf8().then_some(Lines {
            delimiter: Some(self.dialect.delimiter),
            end: self.line_end,
            has_sql_times: false,
        })
    }

    fn text_length(&self) -> Option<u64> {
        Some(self.stream.offset())
    }
}

struct CsvChunk {
    run: TextRun,
    dialect: Dialect,
    columns: Arc<Columns>,
}

impl Decode for CsvChunk {
    fn decode(self: Box<Self>, chunk: usize, layout: &Layout, emit: Emit) -> Result<()> {
        self.run.check_utf8()?;
        let bytes = &self.run.bytes;
        let width = self.columns.width();
        let block_rows = rows_per_block(width);
        let mut tokenizer = Tokenizer::new(bytes, self.dialect, self.run.first_line);
        let mut grid = Grid { store: Store::new(bytes), ..Grid::default() };
        while let Some(row) = tokenizer.next_row(&mut grid.cells, &mut grid.store)? {
            let start = grid.lines.len() * width;
            let cells = &grid.cells[start..];
            let is_value = width == 1 && cells[0].kind() == Kind::Quoted;
            if !is_value && !row.stray_quote && cells.iter().all(|cell| trim(grid.store.get(*cell)).is_empty()) {
                grid.cells.truncate(start);
            } else if cells.len() == width && !row.stray_quote {
                grid.lines.push(row.line);
            } else {
                let error = malformed(&row, cells.len(), width).at_line(row.line);
                grid.unparsed.push(Unparsed { bytes: bytes[row.span].to_vec(), error });
                grid.cells.truncate(start);
            }
            if grid.lines.len() + grid.unparsed.len() >= block_rows {
                self.columns.flush(&mut grid, chunk, layout, emit)?;
            }
        }
        self.columns.flush(&mut grid, chunk, layout, emit)
    }
}

#[cold]
fn malformed(row: &Row, fields: usize, width: usize) -> Error {
    if row.stray_quote {
        return Error::data("a field has text after its closing quote")
            .remedy("double the quotes inside the field, or under `read` set `escape`, or `quote: \"\"` if quotes are plain text");
    }
    let noun = if fields == 1 { "field" } else { "fields" };
    Error::data(format!("the row has {fields} {noun}, but the header has {width}"))
        .remedy("put quotes around values that hold the delimiter; if the header is wrong, set `delimiter` or `skip_rows` under `read`")
}
