//! Opens a file of any format and cuts it into chunks.

use std::{
    fs::File,
    io::{self, Read},
};

use bytes::Bytes;
use headwater_spec::{Error, FileType, ReadOptions, Result, pipeline::Codec};

use crate::{
    Layout, Lines,
    block::Emit,
    csv::CsvFile,
    json::JsonFile,
    limits,
    parquet_file::{ParquetFile, ParquetSource},
    text_stream::{TextStream, read_error},
    xlsx::XlsxFile,
    xml::{self, XmlFile},
};

/// One file of a batch.
pub struct Input<'a> {
    /// How messages name the file. Its extensions give the format and the packing.
    pub name: String,
    /// The file's bytes. An error made with `io::Error::other` from an [`Error`] is passed on as it is.
    pub bytes: Box<dyn Read + Send + 'a>,
    pub size: u64,
    /// The same bytes, if they can be read in any order. Parquet is otherwise held in memory.
    pub file: Option<File>,
    /// The offset in the text before which records were loaded earlier.
    pub resume_at: u64,
    /// About how much of the file makes one chunk.
    pub chunk_bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Opening<'a> {
    pub layout: &'a Layout,
    pub index: usize,
    pub name: &'a str,
    pub resume_at: u64,
    pub chunk_bytes: usize,
}

/// The part of reading a format that must happen in file order.
pub(crate) trait Splitter: Send {
    fn next_chunk(&mut self, layout: &Layout) -> Result<Option<Box<dyn Decode>>>;

    /// The length of the text so far, for formats that can grow at the end.
    fn text_length(&self) -> Option<u64> {
        None
    }

    fn lines(&self) -> Option<Lines> {
        None
    }
}

/// The part of reading a format that any thread can do.
pub(crate) trait Decode: Send {
    fn decode(self: Box<Self>, chunk: usize, layout: &Layout, emit: Emit) -> Result<()>;
}

/// The format of a file: the one in the options, or else the one that its extension names.
pub fn file_type(name: &str, read: &ReadOptions) -> Option<FileType> {
    read.file_type.or_else(|| packing(name).0.rsplit_once('.')?.1.parse().ok())
}

pub fn is_packed(name: &str) -> bool {
    packing_of(name).is_some()
}

/// The compression that a file's extension names.
pub fn packing_of(name: &str) -> Option<Codec> {
    packing(name).1
}

fn packing(name: &str) -> (&str, Option<Codec>) {
    match name.rsplit_once('.').map(|(stem, extension)| (stem, extension.to_lowercase())) {
        Some((stem, extension)) if extension == "gz" || extension == "gzip" => (stem, Some(Codec::Gzip)),
        Some((stem, extension)) if extension == "zst" || extension == "zstd" => (stem, Some(Codec::Zstd)),
        _ => (name, None),
    }
}

pub struct Reader<'a> {
    name: String,
    splitter: Box<dyn Splitter + 'a>,
    chunks: usize,
}

impl<'a> Reader<'a> {
    /// `index` is the file's position in its batch.
    pub fn open(input: Input<'a>, index: usize, layout: &Layout) -> Result<Self> {
        let name = input.name.clone();
        let splitter = Self::splitter(input, index, layout).map_err(|error| error.in_file(&name))?;
        Ok(Self { name, splitter, chunks: 0 })
    }

    fn splitter(input: Input<'a>, index: usize, layout: &Layout) -> Result<Box<dyn Splitter + 'a>> {
        let Input { name, bytes, size, file, resume_at, chunk_bytes } = input;
        let name = name.as_str();
        let opening = Opening { layout, index, name, resume_at, chunk_bytes };
        let packing = packing(name).1;
        let limited = |inner| Box::new(Unpacked { inner, packed: size, unpacked: 0 });
        let mut bytes: Box<dyn Read + Send> = match packing {
            None => bytes,
            Some(Codec::Gzip) => limited(Box::new(flate2::read::MultiGzDecoder::new(bytes))),
            Some(_) => limited(Box::new(zstd::Decoder::new(bytes).map_err(read_error)?)),
        };
        let charset = layout.read.charset.map(|charset| charset.0);
        let format = file_type(name, &layout.read).ok_or_else(|| {
            Error::data("the file's extension names no known format").remedy("set `file_type` under `read`")
        })?;
        Ok(match (format, file) {
            (FileType::Csv, _) => Box::new(CsvFile::open(TextStream::new(bytes, |_| charset)?, opening)?),
            (FileType::Json, _) => Box::new(JsonFile::open(TextStream::new(bytes, |_| charset)?, opening)?),
            (FileType::Xml, _) => Box::new(XmlFile::open(
                TextStream::new(bytes, |head| charset.or_else(|| xml::declared_charset(head)))?,
                opening,
            )?),
            (FileType::Xlsx, _) => Box::new(XlsxFile::open(in_memory(&mut bytes)?, opening)?),
            (FileType::Parquet, Some(file)) if packing.is_none() => Box::new(ParquetFile::open(
                ParquetSource(headwater_store::SharedFile::new(file).map_err(read_error)?),
                opening,
            )?),
            (FileType::Parquet, _) => Box::new(ParquetFile::open(in_memory(&mut bytes)?, opening)?),
        })
    }

    pub fn next_chunk(&mut self, layout: &Layout) -> Result<Option<Chunk>> {
        let decoder = self.splitter.next_chunk(layout).map_err(|error| error.in_file(&self.name))?;
        self.chunks += 1;
        Ok(decoder.map(|decoder| Chunk { decoder, index: self.chunks - 1, name: self.name.clone() }))
    }

    /// How more rows would be written, for a CSV file in UTF-8.
    pub fn lines(&self) -> Option<Lines> {
        self.splitter.lines()
    }

    /// After the last chunk: the value for [`Input::resume_at`] if the file later grows.
    pub fn text_length(&self) -> Option<u64> {
        self.splitter.text_length()
    }
}

/// Whole records of one file.
pub struct Chunk {
    pub(crate) decoder: Box<dyn Decode>,
    pub(crate) index: usize,
    pub(crate) name: String,
}

impl Chunk {
    pub fn decode(self, layout: &Layout, emit: Emit) -> Result<()> {
        let mut complete = |mut piece| {
            layout.complete(&mut piece);
            emit(piece)
        };
        self.decoder.decode(self.index, layout, &mut complete).map_err(|error| error.in_file(self.name))
    }
}

fn in_memory(source: &mut dyn Read) -> Result<Bytes> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map_err(read_error)?;
    Ok(bytes.into())
}

struct Unpacked<'a> {
    inner: Box<dyn Read + Send + 'a>,
    packed: u64,
    unpacked: u64,
}

impl Read for Unpacked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.unpacked += length as u64;
        limits::check_unpacked(self.unpacked, self.packed).map_err(io::Error::other)?;
        Ok(length)
    }
}
