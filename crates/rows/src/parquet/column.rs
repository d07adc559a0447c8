//! Encodes one column of a row group.
//!
//! The library's writer goes a value at a time through any nesting, which takes longer than parsing did.
//! Tables here are flat, so the pages are filled directly, and the library writes their headers and the file.

use std::{cell::RefCell, ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, NullBufferBuilder, new_null_array},
    buffer::NullBuffer,
    datatypes::{DataType, Field, FieldRef, Schema},
};
use bytes::Bytes;
use headwater_formats::{arrow_type, data_type_of};
use headwater_spec::{Context, Result};
use parquet::{
    arrow::ArrowSchemaConverter,
    basic::{Compression, Encoding, ZstdLevel},
    column::page::{CompressedPage, Page, PageWriter},
    file::{
        metadata::ColumnChunkMetaData,
        statistics::Statistics,
        writer::{SerializedPageWriter, TrackedWrite},
    },
    schema::types::ColumnDescPtr,
};

use super::{dictionary::Dictionary, packing, values::Values};
use crate::profile::Profiler;

const PAGE_ROWS: usize = 64 << 10;
const PAGE_BYTES: usize = 1 << 20;
/// Integers whose differences take more bits than this are worth trying a dictionary for.
const WIDE_DELTA_BITS: usize = 20;

/// One column of one row group, encoded. The offsets in its metadata count from the start of its bytes.
#[derive(Clone)]
pub struct Chunk {
    pub field: FieldRef,
    pub(super) bytes: Bytes,
    pub(super) metadata: ColumnChunkMetaData,
}

/// How a column is described in our files.
pub(super) fn describe(name: &str, data_type: &DataType) -> parquet::errors::Result<(FieldRef, ColumnDescPtr)> {
    let field = Arc::new(Field::new(name, data_type.clone(), true));
    Ok((field.clone(), ArrowSchemaConverter::new().convert(&Schema::new([field]))?.column(0)))
}

impl Chunk {
    pub fn can_encode(data_type: &DataType) -> bool {
        *data_type == DataType::Int32 || arrow_type(data_type_of(data_type)) == *data_type
    }

    /// The arrays, of which there is at least one, must all have the same type.
    pub fn encode(name: &str, arrays: &[ArrayRef]) -> Result<Self> {
        Self::encode_profiling(name, arrays, None)
    }

    pub(crate) fn values(field: &Field, arrays: &[ArrayRef]) -> Result<Values> {
        let (_, column) = describe(field.name(), field.data_type()).context("profile a column")?;
        Ok(Values::gather(arrays, field.data_type(), &column))
    }

    pub(super) fn encode_profiling(name: &str, arrays: &[ArrayRef], profiler: Option<&Profiler>) -> Result<Self> {
        let encode = || {
            let (field, column) = describe(name, arrays[0].data_type())?;
            let values = Values::gather(arrays, field.data_type(), &column);
            let mut validity = NullBufferBuilder::new(0);
            for array in arrays {
                match array.nulls() {
                    Some(nulls) => validity.append_buffer(nulls),
                    None => validity.append_n_non_nulls(array.len()),
                }
            }
            let rows = Rows { count: validity.len(), nulls: validity.finish() };
            let observe = |dictionary: Option<&Dictionary>| {
                profiler.iter().for_each(|own| own.observe(name, &values, dictionary))
            };
            rows.encode(&values, &observe)?.into_chunk(field, column)
        };
        encode().context("encode Parquet")
    }

    /// The one value of `value`, which is not null, `rows` times.
    pub fn constant(name: &str, value: &ArrayRef, rows: usize) -> Result<Self> {
        let encode = || {
            let (field, column) = describe(name, value.data_type())?;
            let values = Values::gather(std::slice::from_ref(value), field.data_type(), &column);
            let mut pages = Pages::new(rows, values.statistics(0..1, 0), false);
            pages.add_dictionary(&values, &[0])?;
            pages.add_data(&Rows { count: rows, nulls: None }, 0..rows, Encoding::RLE_DICTIONARY, |out| {
                out.push(1);
                packing::repeated(0, rows, 1, out);
            })?;
            pages.into_chunk(field, column)
        };
        encode().context("encode Parquet")
    }

    pub fn nulls(field: &Field, rows: usize) -> Result<Self> {
        Self::encode(field.name(), &[new_null_array(field.data_type(), rows)])
    }
}

/// Which of a column's rows have a value.
struct Rows {
    count: usize,
    nulls: Option<NullBuffer>,
}

impl Rows {
    /// `observe` is called once, with the dictionary if one was made.
    fn encode(&self, values: &Values, observe: &dyn Fn(Option<&Dictionary>)) -> parquet::errors::Result<Pages> {
        let nulls = (self.count - values.len()) as u64;
        let of_all = || values.statistics(0..values.len(), nulls);
        let plain = || {
            self.fill(Pages::new(self.count, of_all(), true), values, Encoding::PLAIN, |range, out| {
                values.write_plain(range, out)
            })
        };
        let differences = |encoding, is_compressed| {
            self.fill(Pages::new(self.count, of_all(), is_compressed), values, encoding, |range, out| {
                values.write_delta(range, out)
            })
        };
        // Some readers cannot skip a page of differences that has no values.
        let has_empty_page = || self.pages(values).any(|(_, range)| range.is_empty());
        let deltas = match values {
            Values::Integers { .. } if has_empty_page() => {
                observe(None);
                return plain();
            }
            Values::Integers { .. } => differences(Encoding::DELTA_BINARY_PACKED, false)?,
            _ => {
                let dictionary = values.dictionary();
                observe(dictionary.as_ref());
                return match dictionary {
                    Some(dictionary) => self.encode_entries(values, &dictionary),
                    // With no lengths between them, texts are smaller, and faster to pack and to skip.
                    None if matches!(values, Values::Bytes { .. }) && !has_empty_page() => {
                        differences(Encoding::DELTA_LENGTH_BYTE_ARRAY, true)
                    }
                    None => plain(),
                };
            }
        };
        let is_wide = deltas.bytes() * 8 > values.len() * WIDE_DELTA_BITS + self.count;
        let dictionary = is_wide.then(|| values.dictionary()).flatten();
        observe(dictionary.as_ref());
        let entries = dictionary.map(|dictionary| self.encode_entries(values, &dictionary)).transpose()?;
        Ok(entries.filter(|entries| entries.bytes() < deltas.bytes()).unwrap_or(deltas))
    }

    fn encode_entries(&self, values: &Values, dictionary: &Dictionary) -> parquet::errors::Result<Pages> {
        let statistics = values
            .statistics(dictionary.firsts.iter().map(|&first| first as usize), (self.count - values.len()) as u64);
        let mut pages = Pages::new(self.count, statistics, true);
        pages.add_dictionary(values, &dictionary.firsts)?;
        let width = packing::bit_width(dictionary.firsts.len() as u64 - 1).max(1);
        self.fill(pages, values, Encoding::RLE_DICTIONARY, |range, out| {
            out.push(width as u8);
            packing::hybrid(&dictionary.entries[range], width, out);
        })
    }

    /// The rows and the values of each page.
    fn pages(&self, values: &Values) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let page_rows =
            (self.count / values.plain_bytes(0..values.len()).div_ceil(PAGE_BYTES).max(1)).clamp(1, PAGE_ROWS);
        let page_rows = self.count.div_ceil(self.count.div_ceil(page_rows).max(1)).max(1);
        (0..self.count).step_by(page_rows).scan(0, move |next_value, start| {
            let rows = start..self.count.min(start + page_rows);
            let present =
                rows.len() - self.nulls.as_ref().map_or(0, |nulls| nulls.slice(start, rows.len()).null_count());
            let first = std::mem::replace(next_value, *next_value + present);
            Some((rows, first..first + present))
        })
    }

    fn fill(
        &self,
        mut pages: Pages,
        values: &Values,
        encoding: Encoding,
        write: impl Fn(Range<usize>, &mut Vec<u8>),
    ) -> parquet::errors::Result<Pages> {
        for (rows, range) in self.pages(values) {
            pages.add_data(self, rows, encoding, |out| write(range, out))?;
        }
        Ok(pages)
    }

    /// The definition levels of some rows, after their length.
    fn write_levels(&self, rows: Range<usize>, out: &mut Vec<u8>) {
        out.extend([0; 4]);
        match self
            .nulls
            .as_ref()
            .map(|nulls| nulls.slice(rows.start, rows.len()))
            .filter(|nulls| nulls.null_count() > 0)
        {
            None => packing::repeated(1, rows.len(), 1, out),
            Some(nulls) if nulls.null_count() == rows.len() => packing::repeated(0, rows.len(), 1, out),
            Some(nulls) => packing::hybrid_bits(&nulls.inner().sliced()[..rows.len().div_ceil(8)], out),
        }
        let length = out.len() as u32 - 4;
        out[..4].copy_from_slice(&length.to_le_bytes());
    }
}

struct Pages {
    rows: usize,
    statistics: Statistics,
    compressed: bool,
    pages: Vec<CompressedPage>,
}

impl Pages {
    fn new(rows: usize, statistics: Statistics, compressed: bool) -> Self {
        Self { rows, statistics, compressed, pages: Vec::new() }
    }

    fn bytes(&self) -> usize {
        self.pages.iter().map(CompressedPage::compressed_size).sum()
    }

    fn add(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>),
        page: impl FnOnce(Bytes) -> Page,
    ) -> parquet::errors::Result<()> {
        thread_local! {
            static WORKSPACE: RefCell<(Vec<u8>, zstd::zstd_safe::CCtx<'static>)> = RefCell::default();
        }
        WORKSPACE.with_borrow_mut(|(plain, compressor)| {
            plain.clear();
            write(plain);
            let mut stored = Vec::with_capacity(zstd::zstd_safe::compress_bound(plain.len()));
            if self.compressed {
                compressor
                    .compress(&mut stored, plain, 1)
                    .map_err(|code| std::io::Error::other(zstd::zstd_safe::get_error_name(code)))?;
            } else {
                stored.extend_from_slice(plain);
            }
            self.pages.push(CompressedPage::new(page(stored.into()), plain.len()));
            Ok(())
        })
    }

    fn add_dictionary(&mut self, values: &Values, positions: &[u32]) -> parquet::errors::Result<()> {
        let write =
            |out: &mut Vec<u8>| positions.iter().for_each(|&at| values.write_plain(at as usize..at as usize + 1, out));
        self.add(write, |buf| Page::DictionaryPage {
            buf,
            num_values: positions.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })
    }

    fn add_data(
        &mut self,
        all: &Rows,
        rows: Range<usize>,
        encoding: Encoding,
        write_values: impl FnOnce(&mut Vec<u8>),
    ) -> parquet::errors::Result<()> {
        let num_values = rows.len() as u32;
        let write = |out: &mut Vec<u8>| {
            all.write_levels(rows, out);
            write_values(out);
        };
        self.add(write, |buf| Page::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    fn into_chunk(self, field: FieldRef, column: ColumnDescPtr) -> parquet::errors::Result<Chunk> {
        let mut sink = TrackedWrite::new(Vec::with_capacity(self.bytes() + 64 * self.pages.len()));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let encodings = self.pages.iter().map(CompressedPage::encoding).chain([Encoding::RLE]).collect();
        let (mut uncompressed, mut data_offset, mut dictionary_offset) = (0, None, None);
        for page in self.pages {
            let offset = if page.compressed_page().is_data_page() { &mut data_offset } else { &mut dictionary_offset };
            let written = writer.write_page(page)?;
            offset.get_or_insert(written.offset as i64);
            uncompressed += written.uncompressed_size;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_encodings(encodings)
            .set_compression(if self.compressed {
                Compression::ZSTD(ZstdLevel::default())
            } else {
                Compression::UNCOMPRESSED
            })
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_data_page_offset(data_offset.unwrap_or(0))
            .set_dictionary_page_offset(dictionary_offset)
            .set_statistics(self.statistics);
        Ok(Chunk { field, bytes, metadata: metadata.build()? })
    }
}
