//! Parquet files.

use std::{
    io::{self, BufReader, Read},
    sync::Arc,
};

use bytes::Bytes;
use headwater_spec::{Error, Result};
use headwater_store::SharedFile;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    file::reader::{ChunkReader, Length},
};

use crate::{
    Layout,
    arrow_input::ArrowColumns,
    block::Emit,
    limits,
    reader::{Decode, Opening, Splitter},
};

/// A file as the Parquet library reads it. Its own reader for `File` shares one position between threads.
#[derive(Clone)]
pub struct ParquetSource(pub SharedFile);

pub struct Rest(SharedFile, u64);

impl Read for Rest {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.bytes(self.1, 0, buffer.len())?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.1 += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Length for ParquetSource {
    fn len(&self) -> u64 {
        self.0.length()
    }
}

impl ChunkReader for ParquetSource {
    type T = BufReader<Rest>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(1024, Rest(self.0.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.0.bytes(start, length, length)?)
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("the Parquet file cannot be read: {cause}"))
        .remedy("have it delivered again, or check `file_type`")
}

/// The row groups of a file that are still to be read.
#[derive(Clone)]
pub struct ParquetFile<R> {
    source: R,
    metadata: ArrowReaderMetadata,
    projection: ProjectionMask,
    columns: Arc<ArrowColumns>,
    groups: std::ops::Range<usize>,
    first_row: u64,
    chunk_bytes: usize,
}

impl<R: ChunkReader + Clone + 'static> ParquetFile<R> {
    pub fn open(source: R, opening: Opening) -> Result<Self> {
        let metadata = ArrowReaderMetadata::load(&source, ArrowReaderOptions::new().with_skip_arrow_metadata(true))
            .map_err(unreadable)?;
        if metadata.parquet_schema().num_columns() > limits::MAX_COLUMNS {
            return Err(limits::too_many_columns());
        }
        let file = opening.layout.file_context(opening.index, opening.name, None);
        let columns = ArrowColumns::bind(metadata.schema(), file, opening.layout)?;
        let projection = ProjectionMask::roots(metadata.parquet_schema(), columns.needed_fields());
        let groups = 0..metadata.metadata().num_row_groups();
        Ok(Self {
            source,
            metadata,
            projection,
            columns: Arc::new(columns),
            groups,
            first_row: 1,
            chunk_bytes: opening.chunk_bytes,
        })
    }
}

impl<R: ChunkReader + Clone + 'static> Splitter for ParquetFile<R> {
    fn next_chunk(&mut self, _: &Layout) -> Result<Option<Box<dyn Decode>>> {
        let mut chunk = self.clone();
        let mut bytes = 0;
        while bytes <= self.chunk_bytes / 4
            && let Some(index) = self.groups.next()
        {
            let group = self.metadata.metadata().row_group(index);
            bytes += group.total_byte_size().max(1) as usize;
            self.first_row += group.num_rows() as u64;
        }
        chunk.groups.end = self.groups.start;
        Ok((!chunk.groups.is_empty()).then(|| Box::new(chunk) as _))
    }
}

impl<R: ChunkReader + 'static> Decode for ParquetFile<R> {
    fn decode(self: Box<Self>, chunk: usize, layout: &Layout, emit: Emit) -> Result<()> {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.source, self.metadata);
        let builder =
            builder.with_row_groups(self.groups.collect()).with_projection(self.projection).with_batch_size(4096);
        let mut row = self.first_row;
        for batch in builder.build().map_err(unreadable)? {
            let batch = batch.map_err(unreadable)?;
            self.columns.decode(&batch, row, chunk, layout, emit)?;
            row += batch.num_rows() as u64;
        }
        Ok(())
    }
}
