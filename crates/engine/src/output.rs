//! Rows as a table for people, or as CSV, JSON lines or Parquet.

use std::io::{self, Write};

use arrow::{
    array::{Array, RecordBatch, StringArray},
    datatypes::{FieldRef, SchemaRef},
    error::ArrowError,
    json::writer::{EncoderOptions, make_encoder},
    util::{
        display::{ArrayFormatter, FormatOptions},
        pretty::pretty_format_batches_with_schema,
    },
};
use headwater_formats::write_json_string;
use headwater_spec::{Context, Result};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};

const WRITE: &str = "write the result";
/// A table is laid out this many rows at a time.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Json,
    Parquet,
}

pub fn write_rows(
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    format: Format,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    match format {
        Format::Table => write_table(&schema, batches, out)?,
        Format::Parquet => {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let mut writer = ArrowWriter::try_new(&mut *out, schema, Some(properties)).context(WRITE)?;
            for batch in batches {
                writer.write(&batch?).context(WRITE)?;
            }
            writer.close().context(WRITE)?;
        }
        Format::Csv | Format::Json => {
            let lines = Lines { delimiter: (format == Format::Csv).then_some(b','), end: "\n" };
            out.write_all(&lines.header(schema.fields())).context(WRITE)?;
            for batch in batches {
                out.write_all(&lines.rows(&batch?)?).context(WRITE)?;
            }
        }
    }
    out.flush().context(WRITE)
}

/// Each column's values as text.
fn spell(batch: &RecordBatch) -> Result<Vec<StringArray>, ArrowError> {
    let column = |array: &dyn Array| {
        let (formatter, nulls) =
            (ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?, array.logical_nulls());
        let mut texts = arrow::array::StringBuilder::new();
        for row in 0..array.len() {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                texts.append_null();
            } else {
                formatter.value(row).write(&mut texts)?;
                texts.append_value("");
            }
        }
        Ok(texts.finish())
    };
    batch.columns().iter().map(|array| column(array)).collect()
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
        let columns = spell(batch).context(WRITE)?.into_iter().map(|texts| {
            std::sync::Arc::new(StringArray::from_iter_values(
                texts.iter().map(|text| printable(text.unwrap_or("NULL"))),
            )) as _
        });
        headwater_rows::batch(
            batch.num_rows(),
            schema.fields().iter().map(|field| printable(field.name())).zip(columns),
        )
    };
    let header = as_text(&RecordBatch::new_empty(schema.clone()))?.schema();
    let mut print = |page: &[RecordBatch]| {
        pretty_format_batches_with_schema(header.clone(), page)
            .map_err(io::Error::other)
            .and_then(|table| writeln!(out, "{table}"))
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

/// Rows as lines of CSV or JSON.
#[derive(Clone, Copy)]
pub struct Lines {
    /// Absent for JSON.
    pub delimiter: Option<u8>,
    pub end: &'static str,
}

impl Lines {
    pub fn header(self, fields: &[FieldRef]) -> Vec<u8> {
        let mut out = Vec::new();
        self.delimiter.into_iter().for_each(|delimiter| {
            csv_line(fields.iter().map(|field| Some(field.name().as_str())), delimiter, self.end, &mut out)
        });
        out
    }

    pub fn rows(self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        let Some(delimiter) = self.delimiter else {
            return json_lines(batch, self.end, &mut out).context(WRITE).map(|()| out);
        };
        let columns = spell(batch).context(WRITE)?;
        for row in 0..batch.num_rows() {
            csv_line(
                columns.iter().map(|texts| texts.is_valid(row).then(|| texts.value(row))),
                delimiter,
                self.end,
                &mut out,
            );
        }
        Ok(out)
    }
}

/// Null is an empty field, and blank text is quoted, as Headwater reads them.
fn csv_line<'a>(fields: impl Iterator<Item = Option<&'a str>>, delimiter: u8, end: &str, out: &mut Vec<u8>) {
    for (position, field) in fields.enumerate() {
        out.extend((position > 0).then_some(delimiter));
        match field {
            Some(text) if text.trim().is_empty() || text.contains([char::from(delimiter), '"', '\n', '\r']) => {
                out.extend(format!("\"{}\"", text.replace('"', "\"\"")).as_bytes())
            }
            _ => out.extend(field.unwrap_or("").as_bytes()),
        }
    }
    out.extend(end.as_bytes());
}

fn json_lines(batch: &RecordBatch, end: &str, out: &mut Vec<u8>) -> Result<(), ArrowError> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let fields = batch.schema_ref().fields();
    let mut encoders = fields
        .iter()
        .zip(batch.columns())
        .map(|(field, array)| make_encoder(field, array, &options))
        .collect::<Result<Vec<_>, _>>()?;
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (position, (field, encoder)) in fields.iter().zip(&mut encoders).enumerate() {
            out.extend((position > 0).then_some(b','));
            write_json_string(field.name().as_bytes(), out);
            out.push(b':');
            let start = out.len();
            if encoder.is_null(row) {
                out.extend(b"null");
                continue;
            }
            encoder.encode(row, out);
            // JSON has no NaN or infinity, and the library would write null for them.
            if field.data_type().is_floating() && out[start..] == *b"null" {
                out.truncate(start);
                write_json_string(
                    arrow::util::display::array_value_to_string(batch.column(position), row)?.as_bytes(),
                    out,
                );
            }
        }
        out.push(b'}');
        out.extend(end.as_bytes());
    }
    Ok(())
}
