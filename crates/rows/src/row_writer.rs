//! A stream of batches as one file, encoded on all cores.

use std::{io::Write, path::Path};

use arrow::{
    array::RecordBatch,
    datatypes::{FieldRef, Schema},
};
use headwater_formats::Lines;
use headwater_spec::{Context, Result, pipeline::Codec};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};

use crate::{
    Ordered,
    parquet::{Chunk, FileWriter, Group, RowSet},
};

const WRITE: &str = "write the rows";
const GROUP_ROWS: usize = 128 << 10;
const GROUP_BYTES: usize = 12 << 20;
const TEXT_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    /// The default codec is zstd.
    Parquet {
        codec: Option<Codec>,
        group_rows: Option<usize>,
    },
    Text {
        lines: Lines,
        has_header: bool,
        codec: Option<Codec>,
    },
}

impl Encoding {
    pub const PARQUET: Self = Self::Parquet { codec: None, group_rows: None };
}

enum Output<W: Write + Send> {
    Text(W),
    Flat(Box<FileWriter<W>>),
    /// For the types and codecs that our own encoder lacks.
    General(Box<ArrowWriter<W>>),
}

enum Encoded {
    Text(Vec<u8>),
    Group(Group),
    Batches(Vec<RecordBatch>),
}

pub struct RowWriter<W: Write + Send> {
    fields: Vec<FieldRef>,
    encoding: Encoding,
    output: Output<W>,
    pending: Vec<RecordBatch>,
    pending_rows: usize,
    pending_bytes: usize,
    jobs: Ordered<Encoded>,
    rows: u64,
}

/// The size of a batch's own rows, which may be a part of larger buffers.
pub fn size_of_rows(batch: &RecordBatch) -> usize {
    let size = |array: &arrow::array::ArrayRef| array.to_data().get_slice_memory_size().unwrap_or(0);
    batch.columns().iter().map(size).sum()
}

/// Each part is packed by itself, since packed streams may follow each other in one file.
fn pack(text: Vec<u8>, codec: Option<Codec>) -> Result<Vec<u8>> {
    match codec {
        Some(Codec::Gzip) => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(&text).and_then(|()| encoder.finish()).context(WRITE)
        }
        Some(Codec::Zstd) => zstd::bulk::compress(&text, 0).context(WRITE),
        _ => Ok(text),
    }
}

impl<W: Write + Send> RowWriter<W> {
    pub fn new(mut sink: W, fields: Vec<FieldRef>, encoding: Encoding) -> Result<Self> {
        let output = match encoding {
            Encoding::Text { lines, has_header, codec } => {
                let header = if has_header { lines.header(&fields) } else { Vec::new() };
                sink.write_all(&pack(header, codec)?).context(WRITE)?;
                Output::Text(sink)
            }
            Encoding::Parquet { codec: None | Some(Codec::Zstd), .. }
                if fields.iter().all(|field| Chunk::can_encode(field.data_type())) =>
            {
                Output::Flat(Box::new(FileWriter::new(sink, fields.clone())?))
            }
            Encoding::Parquet { codec, .. } => {
                let compression = match codec.unwrap_or(Codec::Zstd) {
                    Codec::Zstd => Compression::ZSTD(Default::default()),
                    Codec::Snappy => Compression::SNAPPY,
                    Codec::Gzip => Compression::GZIP(Default::default()),
                    Codec::Lz4 => Compression::LZ4_RAW,
                    Codec::None | Codec::Uncompressed => Compression::UNCOMPRESSED,
                };
                let properties = WriterProperties::builder().set_compression(compression).build();
                let writer = ArrowWriter::try_new(sink, Schema::new(fields.clone()).into(), Some(properties));
                Output::General(Box::new(writer.context(WRITE)?))
            }
        };
        let (pending, jobs) = Default::default();
        Ok(Self { fields, encoding, output, pending, pending_rows: 0, pending_bytes: 0, jobs, rows: 0 })
    }

    /// Adds the rows of a Parquet file with the same columns, without decoding them if it can.
    pub fn copy_parquet(&mut self, path: &Path) -> Result<()> {
        let old = RowSet::open(&[path.to_owned()])?;
        for group in old.groups.iter().filter(|group| !group.rows.is_empty()) {
            self.emit(match self.output {
                Output::Flat(_) => {
                    Encoded::Group(Group { rows: group.rows.len(), chunks: old.chunks(group, &self.fields)? })
                }
                _ => Encoded::Batches(vec![old.read_group(group, &self.fields, None)?]),
            })?;
        }
        Ok(())
    }

    pub fn write(&mut self, mut batch: RecordBatch) -> Result<()> {
        let (most_rows, most_bytes) = match self.encoding {
            Encoding::Parquet { group_rows: Some(rows), .. } => (rows, 8 * GROUP_BYTES),
            Encoding::Parquet { .. } => (GROUP_ROWS, GROUP_BYTES),
            Encoding::Text { .. } => (GROUP_ROWS, TEXT_BYTES),
        };
        while batch.num_rows() > 0 {
            let length = batch.num_rows().min(most_rows - self.pending_rows);
            self.pending.push(batch.slice(0, length));
            self.pending_bytes += self.pending.last().map_or(0, size_of_rows);
            self.pending_rows += length;
            self.rows += length as u64;
            batch = batch.slice(length, batch.num_rows() - length);
            if self.pending_rows == most_rows || self.pending_bytes >= most_bytes {
                let job = self.take_pending();
                self.jobs.push(job)?.map_or(Ok(()), |encoded| self.emit(encoded))?;
            }
        }
        Ok(())
    }

    fn take_pending(&mut self) -> Box<dyn FnOnce() -> Result<Encoded> + Send> {
        let (batches, rows) = (std::mem::take(&mut self.pending), std::mem::take(&mut self.pending_rows));
        let (fields, encoding, is_flat) = (self.fields.clone(), self.encoding, matches!(self.output, Output::Flat(_)));
        self.pending_bytes = 0;
        Box::new(move || match encoding {
            Encoding::Text { lines, codec, .. } => {
                let mut text = Vec::new();
                batches.iter().try_for_each(|batch| lines.write(batch, &mut text))?;
                pack(text, codec).map(Encoded::Text)
            }
            Encoding::Parquet { .. } if is_flat => {
                let chunk = |(column, field): (usize, &FieldRef)| {
                    Chunk::encode(
                        field.name(),
                        &batches.iter().map(|batch| batch.column(column).clone()).collect::<Vec<_>>(),
                    )
                };
                Ok(Encoded::Group(Group { rows, chunks: fields.iter().enumerate().map(chunk).collect::<Result<_>>()? }))
            }
            Encoding::Parquet { .. } => Ok(Encoded::Batches(batches)),
        })
    }

    fn emit(&mut self, encoded: Encoded) -> Result<()> {
        match (&mut self.output, encoded) {
            (Output::Text(sink), Encoded::Text(text)) => sink.write_all(&text).context(WRITE),
            (Output::Flat(writer), Encoded::Group(group)) => writer.append(group),
            (Output::General(writer), Encoded::Batches(batches)) => {
                batches.iter().try_for_each(|batch| writer.write(batch)).and_then(|()| writer.flush()).context(WRITE)
            }
            _ => unreachable!("rows are encoded for their own output"),
        }
    }

    /// Writes all rows so far, so that none are held in memory.
    pub fn flush(&mut self) -> Result<()> {
        let last = (self.pending_rows > 0).then(|| self.take_pending()()).transpose()?;
        while let Some(encoded) = self.jobs.pop()? {
            self.emit(encoded)?;
        }
        last.map_or(Ok(()), |encoded| self.emit(encoded))
    }

    /// Ends the file and gives its sink to `close`. The result is its statistics, as Delta records them.
    pub fn finish(mut self, close: impl FnOnce(&mut W) -> Result<()>) -> Result<String> {
        self.flush()?;
        match self.output {
            Output::Flat(writer) => return Ok(writer.finish(close)?.stats),
            Output::Text(mut sink) => close(&mut sink)?,
            Output::General(writer) => close(&mut writer.into_inner().context(WRITE)?)?,
        }
        Ok(serde_json::json!({"numRecords": self.rows}).to_string())
    }
}
