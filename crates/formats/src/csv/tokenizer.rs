//! The CSV grammar. A quote opens a field only at its start, after any spaces; elsewhere it is text.

use headwater_spec::{Error, Result};

use crate::{
    cell::{Cell, Kind, Store},
    scanner::{Scanner, count_lines},
    text_stream::last_line_end,
};

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Inside quotes, makes a following quote or escape plain text.
    pub escape: Option<u8>,
}

/// The end of a quoted field.
struct Closing {
    at: usize,
    has_escapes: bool,
    has_line_ends: bool,
}

impl Dialect {
    /// Follows a quoted field to its closing quote.
    #[inline(always)]
    fn close<const N: usize>(self, bytes: &[u8], scanner: &mut Scanner<N>) -> Option<Closing> {
        let (mut has_escapes, mut has_line_ends) = (false, false);
        loop {
            let at = scanner.next();
            let (byte, next) = (Some(*bytes.get(at)?), bytes.get(at + 1).copied());
            if self.escapes(byte, next) {
                has_escapes = true;
                scanner.skip_to(at + 2);
            } else if byte == self.quote {
                return Some(Closing { at, has_escapes, has_line_ends });
            } else {
                has_line_ends |= matches!(byte, Some(b'\n' | b'\r'));
            }
        }
    }

    /// Whether `byte` makes `next` plain text.
    #[inline(always)]
    fn escapes(self, byte: Option<u8>, next: Option<u8>) -> bool {
        next.is_some()
            && ((byte == self.quote && next == byte) || (byte == self.escape && (next == byte || next == self.quote)))
    }

    fn unescape(self, mut text: &[u8], out: &mut Vec<u8>) {
        let quote = self.quote.unwrap_or(b'"');
        while let Some(at) = memchr::memchr2(quote, self.escape.unwrap_or(quote), text) {
            let escaped = usize::from(self.escapes(Some(text[at]), text.get(at + 1).copied()));
            out.extend_from_slice(&text[..at]);
            out.push(text[at + escaped]);
            text = &text[at + escaped + 1..];
        }
        out.extend_from_slice(text);
    }

    /// Where the last whole row in `bytes` ends. Only quotes are looked at, so it is much faster than tokenizing.
    pub fn last_row_end(self, bytes: &[u8]) -> Option<usize> {
        let Some(quote) = self.quote else { return last_line_end(bytes, 0..bytes.len()) };
        let mut scanner = Scanner::new(bytes, [quote, self.escape.unwrap_or(quote)], 0);
        // The stretches outside quotes.
        let mut gaps: Vec<(u32, u32)> = Vec::new();
        let mut gap_start = 0;
        loop {
            let at = scanner.next();
            if let Some(&byte) = bytes.get(at) {
                let before = bytes[..at].iter().rfind(|&&byte| byte != b' ' || byte == self.delimiter);
                if byte != quote || before.is_some_and(|&byte| byte != self.delimiter && !matches!(byte, b'\n' | b'\r'))
                {
                    continue;
                }
            }
            gaps.push((gap_start as u32, at as u32));
            match self.close(bytes, &mut scanner) {
                Some(closing) => gap_start = closing.at + 1,
                None => break,
            }
        }
        gaps.iter().rev().find_map(|&(start, end)| last_line_end(bytes, start as usize..end as usize))
    }
}

pub struct Row {
    pub line: u64,
    /// Its bytes, without the line end.
    pub span: std::ops::Range<usize>,
    /// A field has text after its closing quote.
    pub stray_quote: bool,
}

pub struct Tokenizer<'a> {
    bytes: &'a [u8],
    dialect: Dialect,
    scanner: Scanner<'a, 5>,
    position: usize,
    line: u64,
}

impl<'a> Tokenizer<'a> {
    pub fn new(bytes: &'a [u8], dialect: Dialect, line: u64) -> Self {
        let quote = dialect.quote.unwrap_or(b'\n');
        let needles = [dialect.delimiter, b'\n', b'\r', quote, dialect.escape.unwrap_or(quote)];
        Self { bytes, dialect, scanner: Scanner::new(bytes, needles, 0), position: 0, line }
    }

    /// Where the next row starts.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Appends the next row's cells. `store` must be over the same bytes.
    #[inline]
    pub fn next_row(&mut self, cells: &mut Vec<Cell>, store: &mut Store) -> Result<Option<Row>> {
        let bytes = self.bytes;
        if self.position >= bytes.len() {
            return Ok(None);
        }
        let mut row = Row { line: self.line, span: self.position..self.position, stray_quote: false };
        let mut start = self.position;
        let end = loop {
            let mut at = self.scanner.next();
            let mut byte = bytes.get(at).copied();
            if byte == Some(self.dialect.delimiter) {
                cells.push(Cell::new(Kind::Bare, start, at - start));
                start = at + 1;
                continue;
            }
            if self.ends_field(byte) {
                cells.push(Cell::new(Kind::Bare, start, at - start));
                break at;
            }
            if byte != self.dialect.quote || !is_spaces(&bytes[start..at]) {
                continue;
            }
            let (cell, closed) = self.quoted(at, store)?;
            cells.push(cell);
            loop {
                at = self.scanner.next();
                byte = bytes.get(at).copied();
                if self.ends_field(byte) {
                    break;
                }
            }
            row.stray_quote |= !bytes[closed + 1..at].iter().all(u8::is_ascii_whitespace);
            if byte != Some(self.dialect.delimiter) {
                break at;
            }
            start = at + 1;
        };
        row.span.end = end;
        self.position = end + 1;
        if bytes.get(end..end + 2) == Some(b"\r\n") {
            self.position += 1;
            self.scanner.skip_to(self.position);
        }
        self.line += 1;
        Ok(Some(row))
    }

    #[inline(always)]
    fn ends_field(&self, byte: Option<u8>) -> bool {
        byte == Some(self.dialect.delimiter) || matches!(byte, None | Some(b'\n' | b'\r'))
    }

    /// The field that opens at `open`, and the position of its closing quote.
    #[inline(always)]
    fn quoted(&mut self, open: usize, store: &mut Store) -> Result<(Cell, usize)> {
        let Some(closing) = self.dialect.close(self.bytes, &mut self.scanner) else {
            return Err(Error::data("a quote opens here and is never closed").at_line(self.line).remedy(
                "if the file is not cut short, set `escape`, or `quote: \"\"` if quotes are plain text in it",
            ));
        };
        let text = &self.bytes[open + 1..closing.at];
        if closing.has_line_ends {
            self.line += count_lines(text);
        }
        let cell = match closing.has_escapes {
            true => store.write(Kind::Quoted, |out| self.dialect.unescape(text, out)),
            false => Cell::new(Kind::Quoted, open + 1, text.len()),
        };
        Ok((cell, closing.at))
    }
}

#[inline(always)]
fn is_spaces(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == b' ')
}
