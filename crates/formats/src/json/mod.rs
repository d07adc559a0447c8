//! JSON: lines, an array, or records inside a document.

mod message;
mod parse;
mod split;

use std::sync::Arc;

use headwater_spec::{Error, Normalization, Result};

use self::parse::{Failure, Parser};
pub use self::{
    message::{MessageLines, write_on_one_line},
    parse::parse_cell,
};
use crate::{
    Layout,
    block::{Emit, Typer},
    cell::{Cell, Kind, Store},
    layout::FileContext,
    reader::{Decode, Opening, Splitter},
    scanner::count_lines,
    shred::{DeclaredTypes, Shredder},
    tape::{Members, Tape},
    text_stream::{TextRun, TextStream, last_line_end},
};

/// How the records of a run are set apart.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// One on each line, so that a broken line harms no other.
    Lines,
    /// Objects one after another, over any number of lines.
    Documents,
    /// The items of a list.
    Items,
    /// The values of an object that is keyed by ids.
    Members,
}

pub struct JsonFile<'a> {
    stream: TextStream<'a>,
    file: Arc<FileContext>,
    chunk_bytes: usize,
    /// Absent between documents.
    framing: Option<Framing>,
    /// How many objects lie around the records.
    depth: usize,
    after_comma: bool,
}

impl<'a> JsonFile<'a> {
    pub fn open(stream: TextStream<'a>, opening: Opening) -> Result<Self> {
        let file = opening.layout.file_context(opening.index, opening.name, None);
        let mut json =
            Self { stream, file, chunk_bytes: opening.chunk_bytes, framing: None, depth: 0, after_comma: false };
        json.stream.skip_to(opening.resume_at)?;
        Ok(json)
    }

    /// Moves to the next records, if the file has more.
    fn find_records(&mut self, layout: &Layout) -> Result<Option<Framing>> {
        let stream = &mut self.stream;
        if split::peek(stream)?.is_none() {
            return Ok(None);
        }
        let path = layout
            .read
            .records
            .as_deref()
            .map(|path| path.trim_start_matches(['$', '.']).trim_end_matches(['[', '*', ']']));
        self.depth = split::descend(stream, path.unwrap_or(""))?;
        let framing = match split::peek(stream)? {
            Some(b'[') => Framing::Items,
            Some(b'{') if self.depth > 0 => Framing::Members,
            _ if self.depth == 0 && holds_lines(stream)? => return Ok(Some(Framing::Lines)),
            Some(b'{') => return Ok(Some(Framing::Documents)),
            _ => {
                return Err(Error::data("there are no records here: the JSON does not start with an object or a list")
                    .at_line(stream.line())
                    .remedy("a record is an object like {\"id\": 1}; remove any comment or other text before it, or check `records`"));
            }
        };
        stream.skip(1);
        Ok(Some(framing))
    }
}

/// Whether the first line is a whole object, or is broken while most of the next ones are whole.
fn holds_lines(stream: &mut TextStream) -> Result<bool> {
    while memchr::memchr2(b'\n', b'\r', stream.fill(64 << 10)?).is_none() && !stream.ended() {
        stream.grow()?;
    }
    let head = stream.buffer();
    let parse = |text| {
        let mut parser = Parser::new(text);
        (parser.value(Cell::NULL, &mut Tape::new(Store::new(text)), 0).and_then(|()| parser.end()), parser.at)
    };
    let lines =
        head.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let mut whole = lines.take(9).map(|line| line.starts_with(b"{") && parse(line).0.is_ok());
    if whole.next() == Some(true) {
        return Ok(true);
    }
    let (document, end) = parse(head);
    let opens_document = document.is_ok() || count_lines(head[..end].trim_ascii_end()) > 1;
    let (whole, broken): (Vec<bool>, Vec<bool>) = whole.partition(|whole| *whole);
    Ok(!opens_document && whole.len() > broken.len())
}

impl Splitter for JsonFile<'_> {
    fn next_chunk(&mut self, layout: &Layout) -> Result<Option<Box<dyn Decode>>> {
        if self.framing.is_none() {
            self.framing = self.find_records(layout)?;
            self.after_comma = false;
        }
        let Some(framing) = self.framing else { return Ok(None) };
        let run = match framing {
            Framing::Lines => self.stream.next_run(self.chunk_bytes, |bytes| last_line_end(bytes, 0..bytes.len()))?,
            Framing::Documents => self.stream.next_run(self.chunk_bytes, split::last_document_end)?,
            Framing::Items | Framing::Members => {
                let (mut run, closed) = split::next_members(&mut self.stream, self.chunk_bytes, false)?;
                if (self.after_comma || closed.is_none()) && run.bytes.trim_ascii().is_empty() {
                    return Err(Error::data("invalid JSON: a comma has no item after it")
                        .at_line(run.first_line)
                        .remedy("remove it"));
                }
                let [open, close] = if framing == Framing::Items { *b"[]" } else { *b"{}" };
                run.bytes.insert(0, open);
                run.bytes.push(closed.unwrap_or(close));
                self.after_comma = true;
                if closed.is_some() {
                    split::ascend(&mut self.stream, self.depth)?;
                    self.framing = None;
                }
                Some(run)
            }
        };
        Ok(run.map(|run| Box::new(JsonChunk { run, framing, file: self.file.clone() }) as _))
    }

    fn lines(&self) -> Option<crate::Lines> {
        let lines = crate::Lines { delimiter: None, end: "\n", has_sql_times: false };
        (self.framing == Some(Framing::Lines) && self.stream.is_utf8()).then_some(lines)
    }

    fn text_length(&self) -> Option<u64> {
        Some(self.stream.offset())
    }
}

struct JsonChunk {
    run: TextRun,
    framing: Framing,
    file: Arc<FileContext>,
}

impl Decode for JsonChunk {
    fn decode(self: Box<Self>, chunk: usize, layout: &Layout, emit: Emit) -> Result<()> {
        self.run.check_utf8()?;
        let undeclared = DeclaredTypes::new();
        let typer = Typer { layout, file: &self.file };
        let shredder = Shredder::new(typer, &undeclared, chunk, Tape::new(Store::new(&self.run.bytes)));
        let mut records =
            Records { shredder, emit, bytes: &self.run.bytes, counted: 0, line: self.run.first_line, seen: 0 };
        match self.framing {
            Framing::Lines => records.lines(layout.read.has_parse_errors)?,
            framing => records.framed(framing)?,
        }
        if chunk == 0
            && records.seen == 1
            && !layout.read.has_parse_errors
            && matches!(self.framing, Framing::Lines | Framing::Documents)
        {
            suggest_records(&records.shredder.tape, typer);
        }
        records.shredder.flush(records.emit)
    }
}

/// A lone document that holds a list of objects is most likely a wrapper around the records.
fn suggest_records(tape: &Tape, Typer { layout, file }: Typer) {
    let settings = &layout.rules.settings;
    let Some(record) = tape.tokens.first().filter(|record| record.value.kind() == Kind::Object) else { return };
    let mut members = Members::of(record.value);
    while let Some(member) =
        members.next(tape).filter(|_| settings.normalization == Normalization::Single && settings.split_on.is_none())
    {
        let list = tape.tokens[member];
        if list.value.kind() == Kind::List
            && list.value.len() > 0
            && tape.tokens[list.value.start()].value.kind() == Kind::Object
        {
            let key = String::from_utf8_lossy(tape.store.get(list.key));
            let notice = Error::data(format!("the document is read as one row, with the list `{key}` as JSON text"));
            return layout.notice(
                notice
                    .in_file(&file.name)
                    .remedy(format!("for a row from each item, set `records: {key}` under `read`")),
            );
        }
    }
}

struct Records<'a, 'e> {
    shredder: Shredder<'a>,
    emit: Emit<'e>,
    bytes: &'a [u8],
    /// `line` is the line at the offset `counted`.
    counted: usize,
    line: u64,
    seen: usize,
}

impl Records<'_, '_> {
    fn line_at(&mut self, offset: usize) -> u64 {
        let offset = offset.clamp(self.counted, self.bytes.len());
        self.line += count_lines(&self.bytes[self.counted..offset]);
        self.counted = offset;
        self.line
    }

    fn lines(&mut self, has_parse_errors: bool) -> Result<()> {
        let bytes = self.bytes;
        let mut parser = Parser::new(bytes);
        parser.by_line = true;
        while parser.at < bytes.len() {
            if parser.peek().is_some() {
                let start = parser.at;
                self.start_record()?;
                match parser.value(Cell::NULL, &mut self.shredder.tape, 0).and_then(|()| parser.end()) {
                    Ok(()) if has_parse_errors && bytes[start..].starts_with(message::MARK) => {
                        let line = &bytes[start..parser.at];
                        self.shredder.unparsed(line, message::parse_error(line).at_line(self.line));
                    }
                    Ok(()) => self.add(&bytes[start..parser.at], self.line)?,
                    Err(Failure::TooDeep) => return Err(Error::from(Failure::TooDeep).at_line(self.line)),
                    Err(failure) => {
                        parser.at =
                            memchr::memchr2(b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |length| start + length);
                        self.shredder.unparsed(&bytes[start..parser.at], Error::from(failure).at_line(self.line));
                    }
                }
            }
            parser.at += if bytes[parser.at..].starts_with(b"\r\n") { 2 } else { 1 };
            self.line += 1;
        }
        Ok(())
    }

    fn framed(&mut self, framing: Framing) -> Result<()> {
        let mut parser = Parser::new(self.bytes);
        parser.at = usize::from(framing != Framing::Documents);
        loop {
            let is_first = self.seen == 0;
            let more = match framing {
                Framing::Items => parser.has_member(b']', is_first),
                Framing::Members => parser.has_member(b'}', is_first),
                _ => Ok(parser.peek().is_some()),
            };
            if !more.map_err(|failure| Error::from(failure).at_line(self.line_at(parser.at)))? {
                return Ok(());
            }
            parser.peek();
            let (start, line) = (parser.at, self.line_at(parser.at));
            self.start_record()?;
            let parsed = Self::parse_record(&mut parser, framing, &mut self.shredder.tape);
            parsed.map_err(|failure| Error::from(failure).at_line(self.line_at(parser.at)))?;
            self.add(&self.bytes[start..parser.at], line)?;
        }
    }

    /// A record that is the member of an object gets its key as the field `__key`.
    fn parse_record(parser: &mut Parser, framing: Framing, tape: &mut Tape) -> Result<(), Failure> {
        let key = (framing == Framing::Members).then(|| parser.key(tape)).transpose()?;
        parser.value(Cell::NULL, tape, 0)?;
        if let Some(key) = key.filter(|_| tape.tokens[0].value.kind() == Kind::Object) {
            let name = tape.store.put(Kind::Text, b"__key");
            // The record's last member already points here as its next.
            tape.scalar(name, key);
            tape.close(0, Kind::Object, tape.tokens[0].value.len() + 1);
        }
        Ok(())
    }

    fn start_record(&mut self) -> Result<()> {
        if self.shredder.is_full() {
            self.shredder.flush(self.emit)?;
            self.shredder.tape.store.clear();
        }
        self.seen += 1;
        self.shredder.tape.tokens.clear();
        Ok(())
    }

    fn add(&mut self, text: &[u8], line: u64) -> Result<()> {
        if self.shredder.tape.tokens[0].value.kind() == Kind::Object {
            return self.shredder.record(0, line);
        }
        let error = Error::data("this JSON value is not a record, since it is not an object")
            .remedy("records look like {\"id\": 1}; if they lie deeper in the document, set `records` under `read`");
        self.shredder.unparsed(text, error.at_line(line));
        Ok(())
    }
}
