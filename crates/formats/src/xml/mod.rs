//! XML. Attributes and child elements are fields, named without their namespace prefix.

mod rows;

use std::{
    io::{self, BufRead, Read},
    sync::Arc,
};

use encoding_rs::Encoding;
use headwater_spec::{Error, Result, names};
use quick_xml::{
    XmlVersion,
    events::{BytesStart, Event},
    name::QName,
};

use crate::{
    Layout,
    block::{Emit, Typer},
    cell::{Cell, Kind, trim},
    layout::{FileContext, TAG, join},
    limits,
    reader::{Decode, Opening, Splitter},
    scanner::count_lines,
    shred::{DeclaredTypes, Shredder},
    tape::Tape,
    text_stream::{TextRun, TextStream},
};

const HEAD_BYTES: usize = 1 << 20;

/// The encoding that the XML declaration names.
pub fn declared_charset(head: &[u8]) -> Option<&'static Encoding> {
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_reader(head).read_event() else { return None };
    // A declaration that reads as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label(declaration.encoding()?.ok()?.as_bytes()).map(Encoding::output_encoding)
}

/// Whether an attribute is the user's data rather than XML's own bookkeeping.
fn is_data(name: QName) -> bool {
    name.as_namespace_binding().is_none()
        && !matches!(name.0, "xsi:nil" | "xsi:schemaLocation" | "xsi:noNamespaceSchemaLocation")
}

/// The text, for the parser, with a count of the lines that it has consumed.
struct Lines<'a> {
    stream: TextStream<'a>,
    run: TextRun,
    consumed: usize,
    counted: usize,
}

impl Lines<'_> {
    fn line(&mut self) -> u64 {
        self.run.first_line += count_lines(&self.run.bytes[self.counted..self.consumed]);
        self.counted = self.consumed;
        self.run.first_line
    }
}

impl BufRead for Lines<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.run.bytes.len() {
            let run = self.stream.next_run(HEAD_BYTES, |bytes| memchr::memrchr(b'>', bytes).map(|at| at + 1));
            if let Some(run) = run.map_err(io::Error::other)? {
                run.check_utf8().map_err(io::Error::other)?;
                (self.run, self.consumed, self.counted) = (run, 0, 0);
            }
        }
        Ok(&self.run.bytes[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

/// An element or an attribute, by its place under the row element.
#[derive(Default)]
struct Place {
    name: String,
    key: String,
    path: String,
    elements: foldhash::HashMap<String, usize>,
    attributes: foldhash::HashMap<String, usize>,
    is_list: bool,
    /// The parent's appearance in which it was last seen, and its position among that parent's fields.
    seen_in: (u64, usize),
}

struct Element {
    place: usize,
    text: Cell,
    fields: Vec<Element>,
}

pub struct XmlFile<'a> {
    reader: quick_xml::Reader<Lines<'a>>,
    file: Arc<FileContext>,
    chunk_bytes: usize,
    /// The end of the row element's path, in lower case.
    row_path: String,
    /// What to say if no element has that path.
    if_absent: Option<Error>,
    outside: Vec<String>,
    places: Vec<Place>,
    appearances: u64,
    is_first_record: bool,
}

impl<'a> XmlFile<'a> {
    pub fn open(mut stream: TextStream<'a>, opening: Opening) -> Result<Self> {
        let layout = opening.layout;
        let head = stream.fill(HEAD_BYTES)?;
        if head.trim_ascii_start().first().is_some_and(|&byte| byte != b'<') {
            return Err(invalid("it does not start with `<`").at_line(1));
        }
        let given = layout.read.records.as_ref().map(|path| {
            let steps =
                path.split('/').filter(|step| !step.is_empty()).map(|step| step.rsplit(':').next().unwrap_or(step));
            steps.map(|step| format!("/{step}")).collect::<String>()
        });
        let row_path = match given.or_else(|| layout.row_element()) {
            Some(path) => Some(path),
            None => rows::find(head)?.inspect(|path| layout.remember_row_element(path)),
        };
        let if_absent = row_path.as_ref().filter(|_| rows::has_rows(head)).map(|path| {
            let found =
                rows::find(head).ok().flatten().map_or(String::new(), |found| format!(", such as `records: {found}`"));
            Error::data(format!("the file has no element {path}"))
                .remedy(format!("set `records` under `read` to the row element{found}"))
        });
        let lines = Lines { stream, run: TextRun { bytes: Vec::new(), first_line: 1 }, consumed: 0, counted: 0 };
        let mut reader = quick_xml::Reader::from_reader(lines);
        reader.config_mut().expand_empty_elements = true;
        Ok(Self {
            reader,
            file: layout.file_context(opening.index, opening.name, None),
            chunk_bytes: opening.chunk_bytes / 4,
            row_path: row_path.map_or("/".to_owned(), |path| path.to_lowercase().replace('.', "/")),
            if_absent,
            outside: vec![String::new()],
            places: vec![Place::default()],
            appearances: 0,
            is_first_record: opening.index == 0,
        })
    }

    fn event<'b>(&mut self, buffer: &'b mut Vec<u8>) -> Result<Event<'b>> {
        buffer.clear();
        self.reader.read_event_into(buffer).map_err(|cause| match &cause {
            quick_xml::Error::Io(cause) => match cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
                Some(error) => error.clone(),
                None => Error::system(cause),
            },
            _ => invalid(cause),
        })
    }

    fn next_record(&mut self, tape: &mut Tape, buffer: &mut Vec<u8>, layout: &Layout) -> Result<Option<u64>> {
        loop {
            match self.event(buffer)? {
                Event::Start(start) => {
                    let parent = self.outside.last().map_or("", String::as_str);
                    let path = format!("{parent}/{}", start.local_name().into_inner().to_lowercase().replace('.', "/"));
                    if !path.ends_with(&self.row_path) {
                        self.outside.push(path);
                        (self.outside.len() <= limits::MAX_DEPTH).then_some(()).ok_or_else(limits::too_deep)?;
                        continue;
                    }
                    let line = self.reader.get_mut().line();
                    self.places[0].name = start.local_name().into_inner().to_owned();
                    let mut record = self.start(0, &start, tape, layout)?;
                    self.fill(&mut record, tape, buffer, layout, (0, self.reader.buffer_position()))?;
                    self.write_object(Cell::NULL, record, tape, layout)?;
                    (self.if_absent, self.is_first_record) = (None, false);
                    return Ok(Some(line));
                }
                Event::End(_) => drop(self.outside.pop()),
                Event::Eof if self.outside.len() > 1 => return Err(cut_short()),
                Event::Eof => return self.if_absent.take().map_or(Ok(None), Err),
                _ => {}
            }
        }
    }

    fn start(&mut self, place: usize, start: &BytesStart, tape: &mut Tape, layout: &Layout) -> Result<Element> {
        let mut fields = Vec::new();
        for attribute in start.attributes() {
            let attribute = attribute.map_err(invalid)?;
            if is_data(attribute.key) {
                let text = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(invalid)?;
                let place = self.place(place, attribute.key, true, layout)?;
                fields.push(Element { place, text: tape.store.put(Kind::Bare, text.as_bytes()), fields: Vec::new() });
            }
        }
        Ok(Element { place, text: Cell::NULL, fields })
    }

    /// Reads an element's content. `start` is where its record starts in the file.
    fn fill(
        &mut self,
        element: &mut Element,
        tape: &mut Tape,
        buffer: &mut Vec<u8>,
        layout: &Layout,
        (depth, start): (usize, u64),
    ) -> Result<()> {
        let mut text = String::new();
        loop {
            if self.reader.buffer_position() - start > limits::MAX_RECORD_BYTES as u64 {
                return Err(limits::record_too_large());
            }
            match self.event(buffer)? {
                Event::Start(_) if depth >= limits::MAX_DEPTH => return Err(limits::too_deep()),
                Event::Start(tag) => {
                    let place = self.place(element.place, tag.name(), false, layout)?;
                    let mut child = self.start(place, &tag, tape, layout)?;
                    self.fill(&mut child, tape, buffer, layout, (depth + 1, start))?;
                    element.fields.push(child);
                }
                Event::Text(part) if text.is_empty() && part.trim_ascii().is_empty() => {}
                Event::Text(part) => text.push_str(&part.xml10_content()),
                Event::CData(part) => text.push_str(&part.xml10_content()),
                Event::GeneralRef(reference) => match reference.resolve_char_ref().map_err(invalid)? {
                    Some(character) => text.push(character),
                    None => {
                        text.push_str(quick_xml::escape::resolve_predefined_entity(&reference).ok_or_else(|| {
                            invalid("an entity other than &amp; &lt; &gt; &quot; &apos; is used")
                                .remedy("write the character itself; entities are never fetched or expanded")
                        })?)
                    }
                },
                Event::End(_) => break,
                Event::Eof => return Err(cut_short()),
                _ => {}
            }
        }
        if !trim(text.as_bytes()).is_empty() {
            element.text = tape.store.put(Kind::Bare, trim(text.as_bytes()));
        }
        Ok(())
    }

    fn place(&mut self, parent: usize, name: QName, is_attribute: bool, layout: &Layout) -> Result<usize> {
        let next = self.places.len();
        let Place { name: parent_name, path, elements, attributes, .. } = &mut self.places[parent];
        let known = if is_attribute { attributes } else { elements };
        if let Some(&place) = known.get(name.0) {
            return Ok(place);
        }
        known.insert(name.0.to_owned(), next);
        let (local, prefix) = name.decompose();
        let (local, prefix) = (local.into_inner(), prefix.map_or("", |prefix| prefix.into_inner()));
        let tag = format!("{}{prefix}", if is_attribute { "@" } else { "" });
        let path = join(path, &names::reference(local));
        let is_list = !is_attribute && layout.is_list(&path, rows::is_plural(parent_name, local), false)?;
        let key = if tag.is_empty() { local.to_owned() } else { format!("{local}{TAG}{tag}") };
        self.places.push(Place { name: local.to_owned(), key, path, is_list, ..Place::default() });
        Ok(next)
    }

    fn write(&mut self, key: Cell, element: Element, tape: &mut Tape, layout: &Layout) -> Result<()> {
        if element.fields.is_empty() {
            tape.scalar(key, element.text);
            return Ok(());
        }
        self.write_object(key, element, tape, layout)
    }

    fn write_object(&mut self, key: Cell, mut element: Element, tape: &mut Tape, layout: &Layout) -> Result<()> {
        let object = tape.open(key);
        let mut members = usize::from(element.text.kind() != Kind::Null);
        if members == 1 {
            tape.scalar(Cell::NULL, element.text);
        }
        // The repeats of an element need not be next to each other.
        self.appearances += 1;
        for (position, field) in element.fields.iter().enumerate() {
            let place = &mut self.places[field.place];
            if place.seen_in.0 != self.appearances {
                place.seen_in = (self.appearances, position);
            } else if !place.is_list {
                place.is_list = layout.is_list(
                    &place.path,
                    true,
                    !self.is_first_record || key.kind() != Kind::Null || element.place != 0,
                )?;
            }
        }
        element.fields.sort_by_key(|field| self.places[field.place].seen_in.1);
        let mut fields = element.fields.into_iter().peekable();
        while let Some(field) = fields.next() {
            members += 1;
            let place = field.place;
            let key = tape.store.put(Kind::Bare, self.places[place].key.as_bytes());
            if !self.places[place].is_list {
                self.write(key, field, tape, layout)?;
                continue;
            }
            let list = tape.open(key);
            let mut items = 0;
            for item in std::iter::once(field).chain(std::iter::from_fn(|| fields.next_if(|next| next.place == place)))
            {
                self.write(Cell::NULL, item, tape, layout)?;
                items += 1;
            }
            tape.close(list, Kind::List, items);
        }
        tape.close(object, Kind::Object, members);
        Ok(())
    }
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("invalid XML: {cause}")).remedy("correct the file, or have it delivered again")
}

fn cut_short() -> Error {
    invalid("the file ends inside an element")
}

impl Splitter for XmlFile<'_> {
    fn next_chunk(&mut self, layout: &Layout) -> Result<Option<Box<dyn Decode>>> {
        let mut chunk = XmlChunk { tape: Tape::default(), records: Vec::new(), file: self.file.clone() };
        let mut buffer = Vec::new();
        while chunk.tape.store.rewritten_bytes() + chunk.tape.tokens.len() <= self.chunk_bytes {
            let token = chunk.tape.tokens.len();
            match self.next_record(&mut chunk.tape, &mut buffer, layout) {
                Ok(Some(line)) => chunk.records.push((token, line)),
                Ok(None) => break,
                Err(error) => return Err(error.at_line(self.reader.get_mut().line())),
            }
        }
        Ok((!chunk.records.is_empty()).then(|| Box::new(chunk) as _))
    }
}

struct XmlChunk {
    tape: Tape<'static>,
    /// Each record's token and line.
    records: Vec<(usize, u64)>,
    file: Arc<FileContext>,
}

impl Decode for XmlChunk {
    fn decode(self: Box<Self>, chunk: usize, layout: &Layout, emit: Emit) -> Result<()> {
        let undeclared = DeclaredTypes::new();
        let mut shredder = Shredder::new(Typer { layout, file: &self.file }, &undeclared, chunk, self.tape);
        for (token, line) in self.records {
            shredder.record(token, line)?;
            if shredder.is_full() {
                shredder.flush(emit)?;
            }
        }
        shredder.flush(emit)
    }
}
