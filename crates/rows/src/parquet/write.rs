use std::{collections::HashMap, io::Write, sync::Arc};

use arrow::datatypes::{FieldRef, Schema};
use headwater_spec::{Context, Result};
use parquet::{
    arrow::ArrowSchemaConverter,
    column::writer::ColumnCloseResult,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
};

use super::{Chunk, Group};

const WRITE: &str = "write a Parquet file";

/// Puts encoded row groups together as a file.
pub struct FileWriter<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    fields: Vec<FieldRef>,
    positions: HashMap<String, usize>,
}

/// What a table's log records about a file.
pub struct Written {
    pub bytes: u64,
    pub rows: u64,
    /// Delta's statistics, as JSON.
    pub stats: String,
}

impl<W: Write + Send> FileWriter<W> {
    pub fn new(sink: W, fields: Vec<FieldRef>) -> Result<Self> {
        let schema = ArrowSchemaConverter::new().convert(&Schema::new(fields.clone())).context(WRITE)?;
        let properties = WriterProperties::builder()
            .set_created_by(concat!("headwater version ", env!("CARGO_PKG_VERSION")).to_owned());
        let writer =
            SerializedFileWriter::new(sink, schema.root_schema_ptr(), Arc::new(properties.build())).context(WRITE)?;
        let positions = fields.iter().enumerate().map(|(position, field)| (field.name().clone(), position)).collect();
        Ok(Self { writer, fields, positions })
    }

    pub fn fields(&self) -> &[FieldRef] {
        &self.fields
    }

    pub fn bytes(&self) -> usize {
        self.writer.bytes_written()
    }

    /// Whether the file has every column of `group`.
    pub fn accepts(&self, group: &Group) -> bool {
        group.chunks.iter().all(|chunk| self.positions.contains_key(chunk.field.name()))
    }

    /// Appends a group that the file [accepts](Self::accepts).
    pub fn append(&mut self, group: Group) -> Result<()> {
        let mut chunks: Vec<Option<Chunk>> = self.fields.iter().map(|_| None).collect();
        for chunk in group.chunks {
            let position = self.positions[chunk.field.name()];
            chunks[position] = Some(chunk);
        }
        let mut row_group = self.writer.next_row_group().context(WRITE)?;
        for (field, chunk) in self.fields.iter().zip(chunks) {
            let Chunk { bytes, metadata, .. } = chunk.map_or_else(|| Chunk::nulls(field, group.rows), Ok)?;
            let (bytes_written, rows_written) = (bytes.len() as u64, group.rows as u64);
            let closed = ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            row_group.append_column(&bytes, closed).context(WRITE)?;
        }
        row_group.close().map(drop).context(WRITE)
    }

    /// Writes the footer, and gives the sink to `close`.
    pub fn finish(mut self, close: impl FnOnce(&mut W) -> Result<()>) -> Result<Written> {
        let metadata = self.writer.finish().context(WRITE)?;
        close(self.writer.inner_mut())?;
        let rows = metadata.file_metadata().num_rows() as u64;
        Ok(Written { bytes: self.bytes() as u64, rows, stats: super::stats::delta_stats(&metadata, self.fields) })
    }
}
