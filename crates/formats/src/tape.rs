//! A nested record as a flat list of tokens. JSON, XML and nested Parquet all become this.

use crate::cell::{Cell, Kind, Store};

#[derive(Clone, Copy)]
pub struct Token {
    /// Null for a list's items, and for an XML element's own text.
    pub key: Cell,
    /// For an object or a list, the first member's token and the number of members.
    pub value: Cell,
    /// The next member of the same parent.
    next: u32,
}

#[derive(Default)]
pub struct Tape<'a> {
    pub store: Store<'a>,
    pub tokens: Vec<Token>,
}

/// The tokens of an object's or a list's members. It borrows nothing, so the tape may grow meanwhile.
pub struct Members {
    next: usize,
    left: usize,
}

impl Members {
    #[inline]
    pub fn of(value: Cell) -> Self {
        Self { next: value.start(), left: value.len() }
    }

    #[inline]
    pub fn next(&mut self, tape: &Tape) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let index = self.next;
        self.next = tape.tokens[index].next as usize;
        Some(index)
    }
}

impl<'a> Tape<'a> {
    pub fn new(store: Store<'a>) -> Self {
        Self { store, tokens: Vec::new() }
    }

    #[inline]
    pub fn scalar(&mut self, key: Cell, value: Cell) {
        self.tokens.push(Token { key, value, next: self.tokens.len() as u32 + 1 });
    }

    /// Starts an object or a list, to be ended by [`Tape::close`] after its members.
    #[inline]
    pub fn open(&mut self, key: Cell) -> usize {
        self.scalar(key, Cell::NULL);
        self.tokens.len() - 1
    }

    #[inline]
    pub fn close(&mut self, token: usize, kind: Kind, members: usize) {
        self.tokens[token].next = self.tokens.len() as u32;
        self.tokens[token].value = Cell::new(kind, token + 1, members);
    }

    /// Writes a value as compact JSON.
    pub fn write_json(&self, value: Cell, out: &mut Vec<u8>) {
        let kind = value.kind();
        match kind {
            Kind::Null => out.extend_from_slice(b"null"),
            Kind::Literal if is_json_literal(self.store.get(value)) => out.extend_from_slice(self.store.get(value)),
            Kind::Literal | Kind::Bare | Kind::Quoted | Kind::Text => write_json_string(self.store.get(value), out),
            Kind::Object | Kind::List => {
                out.push(if kind == Kind::Object { b'{' } else { b'[' });
                let mut members = Members::of(value);
                let start = out.len();
                while let Some(member) = members.next(self) {
                    let Token { key, value, .. } = self.tokens[member];
                    out.extend((out.len() > start).then_some(b','));
                    if kind == Kind::Object {
                        write_json_string(self.shown_key(key), out);
                        out.push(b':');
                    }
                    self.write_json(value, out);
                }
                out.push(if kind == Kind::Object { b'}' } else { b']' });
            }
        }
    }

    fn shown_key(&self, key: Cell) -> &[u8] {
        match key.kind() {
            Kind::Null => b"value",
            Kind::Text => self.store.get(key),
            _ => self.store.get(key).split(|&byte| byte == crate::layout::TAG as u8).next().unwrap_or_default(),
        }
    }
}

/// Dates and NaN are literals to a typed source, but JSON spells them as strings.
fn is_json_literal(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let is_number = digits.first().is_some_and(u8::is_ascii_digit)
        && digits
            .windows(2)
            .all(|pair| matches!(pair, [_, b'0'..=b'9' | b'.' | b'e' | b'E'] | [b'e' | b'E', b'+' | b'-']));
    is_number || matches!(text, b"true" | b"false")
}

/// Writes text as a JSON string. Bytes that are not UTF-8 are written in hexadecimal.
pub fn write_json_string(text: &[u8], out: &mut Vec<u8>) {
    let written = match simdutf8::basic::from_utf8(text) {
        Ok(text) => serde_json::to_writer(out, text),
        Err(_) => serde_json::to_writer(out, &text.iter().map(|byte| format!("{byte:02x}")).collect::<String>()),
    };
    written.expect("writing a string to memory cannot fail");
}
