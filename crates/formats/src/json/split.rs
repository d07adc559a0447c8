//! Finds the records in a JSON file, and where runs of them end, without parsing them.

use headwater_spec::{Error, Result, names};

use super::parse::Parser;
use crate::{
    cell::{Cell, Store},
    scanner::{Scanner, count_lines},
    tape::Tape,
    text_stream::{TextRun, TextStream},
};

/// The structural characters outside strings.
struct Structure<'a> {
    bytes: &'a [u8],
    scanner: Scanner<'a, 7>,
}

impl<'a> Structure<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, scanner: Scanner::new(bytes, *b"\"\\{}[],", 0) }
    }
}

impl Iterator for Structure<'_> {
    type Item = (usize, u8);

    #[inline]
    fn next(&mut self) -> Option<(usize, u8)> {
        let mut in_string = false;
        loop {
            let at = self.scanner.next();
            match *self.bytes.get(at)? {
                b'"' => in_string = !in_string,
                b'\\' => self.scanner.skip_to(at + 2),
                byte if !in_string => return Some((at, byte)),
                _ => {}
            }
        }
    }
}

/// Where a run of a container's members stops.
enum Stop {
    Comma(usize),
    Close(usize),
}

/// The bracket that closes the container which `bytes` starts in, or else one of its commas: the first or the last.
fn find_stop(bytes: &[u8], first: bool) -> Option<Stop> {
    let (mut depth, mut comma) = (0usize, None);
    for (at, byte) in Structure::new(bytes) {
        match byte {
            b',' if depth == 0 && first => return Some(Stop::Comma(at)),
            b',' if depth == 0 => comma = Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 0 => return Some(Stop::Close(at)),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    comma.map(Stop::Comma)
}

/// Where the last whole document in `bytes` ends.
pub fn last_document_end(bytes: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    let ends = Structure::new(bytes).filter_map(|(at, byte)| {
        depth = if matches!(byte, b'{' | b'[') { depth + 1 } else { depth.saturating_sub(usize::from(byte != b',')) };
        (depth == 0).then_some(at + 1)
    });
    ends.last()
}

fn cut_short(stream: &TextStream) -> Error {
    Error::data("invalid JSON: the file ends inside a list or an object")
        .at_line(stream.line() + count_lines(stream.buffer().trim_ascii_end()))
        .remedy("it may be cut short, or lack a quote or a bracket; have it delivered again")
}

/// Passes over white space, and gives the next byte.
pub fn peek(stream: &mut TextStream) -> Result<Option<u8>> {
    loop {
        let buffer = stream.fill(4096)?;
        match buffer.iter().position(|byte| !byte.is_ascii_whitespace()) {
            Some(0) => return Ok(Some(buffer[0])),
            Some(spaces) => stream.skip(spaces),
            None if stream.ended() => return Ok(None),
            None => {
                // A CR stays with the LF that may follow it.
                let spaces = stream.buffer().len() - usize::from(stream.buffer().ends_with(b"\r"));
                stream.skip(spaces);
            }
        }
    }
}

/// The members up to a stop, and whether they were the container's last. The stop itself is consumed.
pub fn next_members(stream: &mut TextStream, length: usize, only_one: bool) -> Result<(TextRun, Option<u8>)> {
    // Many small documents would otherwise move the buffer once each.
    if stream.buffer().len() < length / 2 {
        stream.fill(length)?;
    }
    loop {
        match find_stop(stream.buffer(), only_one) {
            Some(Stop::Comma(at) | Stop::Close(at)) => {
                let stop = stream.buffer()[at];
                let mut run = stream.take(at + 1);
                run.bytes.pop();
                return Ok((run, (stop != b',').then_some(stop)));
            }
            None if stream.ended() => return Err(cut_short(stream)),
            None => stream.grow()?,
        }
    }
}

/// Checks the syntax of a member that is not loaded.
fn check_member(member: &TextRun) -> Result<()> {
    let (mut parser, mut tape) = (Parser::new(&member.bytes), Tape::new(Store::new(&member.bytes)));
    let parsed = parser.key(&mut tape).and_then(|_| parser.value(Cell::NULL, &mut tape, 0)).and_then(|()| parser.end());
    parsed.map_err(|failure| Error::from(failure).at_line(member.first_line + count_lines(&member.bytes[..parser.at])))
}

/// The key of the member at the start of the stream, and the length up to its value.
fn peek_key(stream: &mut TextStream) -> Result<Option<(String, usize)>> {
    if peek(stream)? == Some(b'}') {
        return Ok(None);
    }
    let (mut parser, mut tape) = (Parser::new(stream.buffer()), Tape::default());
    let key = parser.key(&mut tape).map_err(|failure| Error::from(failure).at_line(stream.line()))?;
    Ok(Some((String::from_utf8_lossy(tape.store.get(key)).into_owned(), parser.at)))
}

/// Moves from the start of a document to the value at `path`. The result is how many objects were entered.
pub fn descend(stream: &mut TextStream, path: &str) -> Result<usize> {
    let mut rest = names::reference(path);
    let mut depth = 0;
    while !rest.is_empty() {
        let not_found = |keys: &[String], rest: &str| {
            Error::data(format!("`records` is `{path}`, but the document has nothing there"))
                .remedy(names::suggest(rest, keys.iter().map(String::as_str)))
        };
        if peek(stream)? != Some(b'{') {
            return Err(not_found(&[], &rest)
                .at_line(stream.line())
                .remedy("give the keys that lead to the list of records, joined by dots"));
        }
        stream.skip(1);
        depth += 1;
        let mut keys = Vec::new();
        loop {
            let Some((key, length)) = peek_key(stream)? else { return Err(not_found(&keys, &rest)) };
            let folded = names::reference(&key);
            if names::is_within(&rest, &folded) {
                stream.skip(length);
                rest = rest[folded.len()..].strip_prefix(names::SEPARATOR).unwrap_or("").to_owned();
                break;
            }
            let (member, closed) = next_members(stream, 4096, true)?;
            check_member(&member)?;
            keys.push(key);
            if closed.is_some() {
                return Err(not_found(&keys, &rest));
            }
        }
    }
    Ok(depth)
}

/// Moves from the end of the records to the end of their document, `depth` objects out.
pub fn ascend(stream: &mut TextStream, depth: usize) -> Result<()> {
    for _ in 0..depth {
        let (mut member, mut closed) = next_members(stream, 4096, true)?;
        if !member.bytes.trim_ascii().is_empty() {
            return Err(Error::data("invalid JSON: expected `,` or `}`").at_line(member.first_line));
        }
        while closed.is_none() {
            (member, closed) = next_members(stream, 4096, true)?;
            check_member(&member)?;
        }
    }
    Ok(())
}
