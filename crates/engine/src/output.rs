//! A query's rows as a table for people, or as CSV, JSON lines, Parquet or Arrow.

use std::{
    io::{self, Write},
    sync::Arc,
};

use arrow::{
    array::{RecordBatch, StringArray},
    datatypes::SchemaRef,
    util::pretty::pretty_format_batches_with_schema,
};
use headwater_formats::{Lines, spell};
use headwater_rows::{Encoding, RowWriter};
use headwater_spec::{Context, Result};

const WRITE: &str = "write the result";
/// A table is laid out this many rows at a time.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Json,
    Parquet,
    Arrow,
}

pub fn write_rows(
    schema: SchemaRef,
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    format: Format,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let encoding = match format {
        Format::Table => return write_table(&schema, batches, out),
        Format::Arrow => {
            let mut writer = arrow::ipc::writer::StreamWriter::try_new_buffered(out, &schema).context(WRITE)?;
            batches.try_for_each(|batch| writer.write(&batch?).context(WRITE))?;
            return writer.finish().and_then(|()| writer.flush()).context(WRITE);
        }
        Format::Parquet => Encoding::PARQUET,
        Format::Csv | Format::Json => {
            let lines = Lines { delimiter: (format == Format::Csv).then_some(b','), end: "\n", has_sql_times: false };
            Encoding::Text { lines, has_header: true, codec: None }
        }
    };
    let mut writer = RowWriter::new(out, schema.fields().to_vec(), encoding)?;
    batches.try_for_each(|batch| writer.write(batch?))?;
    writer.finish(|out| out.flush().context(WRITE)).map(drop)
}

/// Control characters are escaped, so that a value cannot command the terminal.
fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

fn write_table(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: &mut dyn Write,
) -> Result<()> {
    let as_text = |batch: &RecordBatch| {
        let column = |(name, array)| {
            let texts = spell(&array, false)?;
            let shown = StringArray::from_iter_values(texts.iter().map(|text| printable(text.unwrap_or("NULL"))));
            Ok((printable(name), Arc::new(shown) as _))
        };
        headwater_rows::batch(batch.num_rows(), headwater_rows::columns(batch).map(column).collect::<Result<Vec<_>>>()?)
    };
    let header = as_text(&RecordBatch::new_empty(schema.clone()))?.schema();
    let mut print = |page: &[RecordBatch]| {
        pretty_format_batches_with_schema(header.clone(), page)
            .map_err(io::Error::other)
            .and_then(|table| writeln!(out, "{table}"))
            .and_then(|()| out.flush())
            .context(WRITE)
    };
    let mut page = Vec::new();
    for batch in batches {
        if page.iter().map(RecordBatch::num_rows).sum::<usize>() >= TABLE_ROWS {
            print(&std::mem::take(&mut page))?;
        }
        page.push(as_text(&batch?)?);
    }
    print(&page)
}
