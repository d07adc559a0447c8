//! A file as UTF-8 text, handed out in runs of whole records.

use std::io::{self, Read};

use encoding_rs::{DecoderResult, Encoding, UTF_8};
use headwater_spec::{Error, Result};

use crate::{limits, scanner::count_lines};

/// The error inside an I/O error, or else a report that the file's bytes are damaged.
pub fn read_error(cause: io::Error) -> Error {
    cause.downcast::<Error>().unwrap_or_else(|cause| {
        Error::data(format!("the file is damaged or cut short: {cause}")).remedy("have it delivered again")
    })
}

fn wrong_charset(encoding: &'static Encoding) -> Error {
    Error::data(format!("the text is not valid {}", encoding.name()))
        .remedy("set `charset` under `read` to the file's encoding; Excel on Windows saves Windows-1252")
}

/// Whole records of a text file.
pub struct TextRun {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

impl TextRun {
    pub fn check_utf8(&self) -> Result<()> {
        simdutf8::compat::from_utf8(&self.bytes).map(drop).map_err(|cause| {
            wrong_charset(UTF_8).at_line(self.first_line + count_lines(&self.bytes[..cause.valid_up_to()]))
        })
    }
}

pub struct TextStream<'a> {
    source: Box<dyn Read + Send + 'a>,
    /// Absent for UTF-8, which is checked later and in parallel.
    decoder: Option<encoding_rs::Decoder>,
    /// The buffer is what follows `start`.
    held: Vec<u8>,
    start: usize,
    ended: bool,
    /// The line and the offset in the text at which `buffer` starts.
    line: u64,
    offset: u64,
}

impl<'a> TextStream<'a> {
    /// A byte-order mark overrides `charset`, which is given the first bytes of the file.
    pub fn new(
        mut source: Box<dyn Read + Send + 'a>,
        charset: impl FnOnce(&[u8]) -> Option<&'static Encoding>,
    ) -> Result<Self> {
        let mut head = Vec::new();
        source.by_ref().take(256).read_to_end(&mut head).map_err(read_error)?;
        let encoding = Encoding::for_bom(&head).map(|(encoding, _)| encoding).or_else(|| charset(&head));
        let decoder = encoding.filter(|&encoding| encoding != UTF_8).map(Encoding::new_decoder_without_bom_handling);
        let source = Box::new(io::Cursor::new(head).chain(source));
        let mut stream = Self { source, decoder, held: Vec::new(), start: 0, ended: false, line: 1, offset: 0 };
        while stream.fill(3)?.starts_with("\u{feff}".as_bytes()) {
            stream.skip(3);
        }
        Ok(stream)
    }

    pub fn buffer(&self) -> &[u8] {
        &self.held[self.start..]
    }

    /// Whether the buffer holds all that is left of the file.
    pub fn ended(&self) -> bool {
        self.ended
    }

    pub fn is_utf8(&self) -> bool {
        self.decoder.is_none()
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// How many bytes of text have been taken or skipped.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Reads until the buffer holds `length` bytes or the file ends.
    pub fn fill(&mut self, length: usize) -> Result<&[u8]> {
        while !self.ended && self.buffer().len() < length {
            self.held.drain(..std::mem::take(&mut self.start));
            let wanted = length - self.held.len();
            let mut source = self.source.by_ref().take(wanted as u64);
            let Some(decoder) = &mut self.decoder else {
                self.held.reserve_exact(wanted);
                self.ended = source.read_to_end(&mut self.held).map_err(read_error)? < wanted;
                continue;
            };
            let mut raw = Vec::new();
            self.ended = source.read_to_end(&mut raw).map_err(read_error)? < wanted;
            let start = self.held.len();
            let room = decoder.max_utf8_buffer_length_without_replacement(raw.len()).unwrap_or(0);
            self.held.resize(start + room, 0);
            let (result, _, written) =
                decoder.decode_to_utf8_without_replacement(&raw, &mut self.held[start..], self.ended);
            self.held.truncate(start + written);
            if result != DecoderResult::InputEmpty {
                return Err(wrong_charset(decoder.encoding()).at_line(self.line + count_lines(&self.held)));
            }
        }
        Ok(self.buffer())
    }

    /// Doubles the buffer, for a record that does not fit.
    pub fn grow(&mut self) -> Result<()> {
        if self.buffer().len() >= limits::MAX_RECORD_BYTES {
            return Err(limits::record_too_large().at_line(self.line));
        }
        self.fill((self.buffer().len() * 2).clamp(16, limits::MAX_RECORD_BYTES)).map(drop)
    }

    pub fn take(&mut self, length: usize) -> TextRun {
        let (first_line, start) = (self.line, self.start);
        self.skip(length);
        // The shorter part is the one that is copied.
        if length < self.buffer().len() {
            return TextRun { bytes: self.held[start..self.start].to_vec(), first_line };
        }
        let rest = self.held.split_off(std::mem::take(&mut self.start));
        let mut bytes = std::mem::replace(&mut self.held, rest);
        bytes.drain(..start);
        TextRun { bytes, first_line }
    }

    pub fn skip(&mut self, length: usize) {
        self.line += count_lines(&self.buffer()[..length]);
        self.offset += length as u64;
        self.start += length;
    }

    /// Passes over the text before `offset`.
    pub fn skip_to(&mut self, offset: u64) -> Result<()> {
        while let Some(left @ 1..) = offset.checked_sub(self.offset) {
            let wanted = left.min(1 << 20) as usize;
            let buffer = self.fill(wanted + 1)?;
            let splits_line_end = buffer.get(wanted - 1..=wanted) == Some(b"\r\n");
            match (wanted + usize::from(splits_line_end)).min(buffer.len()) {
                0 => break,
                length => self.skip(length),
            }
        }
        Ok(())
    }

    /// The next run of about `length` bytes. `last_end` finds where the last whole record of some bytes ends.
    pub fn next_run(&mut self, length: usize, last_end: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<TextRun>> {
        self.fill(length)?;
        loop {
            match if self.ended { Some(self.buffer().len()) } else { last_end(self.buffer()) } {
                Some(0) => return Ok(None),
                Some(end) => return Ok(Some(self.take(end))),
                None => self.grow()?,
            }
        }
    }
}

/// The position after the last line end in `bytes[range]`. A final CR does not count: an LF may follow.
pub fn last_line_end(bytes: &[u8], range: std::ops::Range<usize>) -> Option<usize> {
    let end = range.end.min(bytes.len() - usize::from(bytes.ends_with(b"\r")));
    memchr::memrchr2(b'\n', b'\r', bytes.get(range.start..end)?).map(|at| range.start + at + 1)
}
