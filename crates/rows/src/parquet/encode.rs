use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array},
    datatypes::{DataType, Field, FieldRef, Float64Type, Schema},
};
use bytes::Bytes;
use headwater_spec::{Context, Result};
use indexmap::IndexMap;
use parquet::{
    arrow::{
        ArrowWriter,
        arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowWriterOptions, compute_leaves},
    },
    basic::{Compression, Encoding},
    file::{
        metadata::ColumnChunkMetaData,
        properties::{EnabledStatistics, WriterProperties},
    },
};

const ENCODE: &str = "encode Parquet";
const GROUP_ROWS: usize = 256 << 10;
const GROUP_BYTES: usize = 64 << 20;

/// One column of one row group, encoded.
pub struct Chunk {
    pub field: FieldRef,
    pub(super) data: ChunkData,
}

pub(super) enum ChunkData {
    Fresh(Box<ArrowColumnChunk>),
    /// Its offsets count from the start of the bytes.
    Stored(Bytes, Box<ColumnChunkMetaData>),
}

impl Chunk {
    pub fn encode(name: &str, array: &ArrayRef) -> Result<Self> {
        let mut column = ColumnEncoder::new(name, array)?;
        column.write(array)?;
        column.finish()
    }

    /// The one value of `value`, `rows` times.
    pub fn constant(name: &str, value: &ArrayRef, rows: usize) -> Result<Self> {
        Self::encode(
            name,
            &arrow::compute::take(value, &arrow::array::UInt32Array::from_value(0, rows), None).context(ENCODE)?,
        )
    }

    pub fn nulls(field: &Field, rows: usize) -> Result<Self> {
        Self::encode(field.name(), &new_null_array(field.data_type(), rows))
    }
}

/// A row group. A column that it lacks is all null.
pub struct Group {
    pub rows: usize,
    pub chunks: Vec<Chunk>,
}

/// Encodes batches as they come. They need not all have the same columns.
#[derive(Default)]
pub struct GroupEncoder {
    rows: usize,
    bytes: usize,
    columns: IndexMap<String, ColumnEncoder, foldhash::fast::RandomState>,
}

impl GroupEncoder {
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (name, array) in crate::columns(batch).filter(|_| batch.num_rows() > 0) {
            if !self.columns.contains_key(name) {
                self.columns.insert(name.to_owned(), ColumnEncoder::new(name, &array)?);
            }
            let column = &mut self.columns[name];
            column.pad_to(self.rows)?;
            column.write(&array)?;
            self.bytes += array.get_buffer_memory_size();
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.rows >= GROUP_ROWS || self.bytes >= GROUP_BYTES
    }

    /// The rows so far, if there are any. The encoder then starts afresh.
    pub fn finish(&mut self) -> Result<Option<Group>> {
        let Self { rows, columns, .. } = std::mem::take(self);
        let chunks = columns.into_values().map(|mut column| column.pad_to(rows).and_then(|()| column.finish()));
        Ok(Some(Group { rows, chunks: chunks.collect::<Result<_>>()? }).filter(|_| rows > 0))
    }
}

struct ColumnEncoder {
    field: FieldRef,
    writer: ArrowColumnWriter,
    rows: usize,
    has_nan: bool,
}

impl ColumnEncoder {
    fn new(name: &str, sample: &ArrayRef) -> Result<Self> {
        let field = Arc::new(Field::new(name, sample.data_type().clone(), true));
        let options = ArrowWriterOptions::new().with_properties(properties(sample)).with_skip_arrow_metadata(true);
        let schema = Arc::new(Schema::new([field.clone()]));
        let (_, factory) = ArrowWriter::try_new_with_options(std::io::sink(), schema, options)
            .and_then(ArrowWriter::into_serialized_writer)
            .context(ENCODE)?;
        let writer = factory.create_column_writers(0).context(ENCODE)?.remove(0);
        Ok(Self { field, writer, rows: 0, has_nan: false })
    }

    fn write(&mut self, array: &ArrayRef) -> Result<()> {
        if array.data_type() != self.field.data_type() {
            return Err(format!("{} changed type", self.field.name())).context(ENCODE);
        }
        self.rows += array.len();
        self.has_nan |= array
            .as_primitive_opt::<Float64Type>()
            .is_some_and(|doubles| doubles.values().iter().fold(false, |any, value| any | value.is_nan()));
        compute_leaves(&self.field, array)
            .context(ENCODE)?
            .iter()
            .try_for_each(|leaf| self.writer.write(leaf))
            .context(ENCODE)
    }

    fn pad_to(&mut self, rows: usize) -> Result<()> {
        if self.rows < rows { self.write(&new_null_array(self.field.data_type(), rows - self.rows)) } else { Ok(()) }
    }

    fn finish(self) -> Result<Chunk> {
        let mut chunk = self.writer.close().context(ENCODE)?;
        if self.has_nan {
            let metadata = &mut chunk.close_mut().metadata;
            *metadata = metadata.clone().into_builder().clear_statistics().build().context(ENCODE)?;
        }
        Ok(Chunk { field: self.field, data: ChunkData::Fresh(Box::new(chunk)) })
    }
}

fn properties(sample: &ArrayRef) -> WriterProperties {
    let head = sample.slice(0, sample.len().min(2048));
    let mut hashes = crate::hash::rows([("", &head)], head.len());
    hashes.sort_unstable();
    hashes.dedup();
    let builder = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(usize::MAX);
    match sample.data_type() {
        DataType::Int64 | DataType::Date32 | DataType::Timestamp(..) | DataType::Decimal128(..=18, _) => {
            builder.set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BINARY_PACKED)
        }
        _ => builder
            .set_dictionary_enabled(hashes.len() * 10 < (head.len() - head.null_count()) * 9)
            .set_compression(Compression::SNAPPY),
    }
    .build()
}
