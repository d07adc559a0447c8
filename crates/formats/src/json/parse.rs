//! JSON text to tape. Values stay spans of the text, so numbers keep their digits and little is copied.

use headwater_spec::{Error, Result};
use wide::u8x16;

use crate::{
    cell::{Cell, Kind, trim},
    limits,
    tape::Tape,
};

/// Why parsing stopped at [`Parser::at`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Expected(&'static &'static str),
    TooDeep,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Expected(what) => Error::data(format!("invalid JSON: expected {what}"))
                .remedy("correct it; JSON has no comments and no comma after a last item"),
            Failure::TooDeep => limits::too_deep(),
        }
    }
}

/// Reads text that is known to be UTF-8.
#[derive(Clone, Copy)]
pub struct Parser<'a> {
    bytes: &'a [u8],
    pub at: usize,
    /// A value ends with its line.
    pub by_line: bool,
    /// Keys may lack quotes, as in `{a:1, b:2}`.
    bare_keys: bool,
    /// A position, and which of the 64 bytes from there are quotes, backslashes or control characters.
    stops: (usize, u64),
}

impl<'a> Parser<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, by_line: false, bare_keys: false, stops: (0, 0) }
    }

    /// Passes over white space, and gives the next byte.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b'\n' | b'\r' if self.by_line => return None,
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                control => return Some(control),
            }
        }
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Fails unless the text, or the line, ends here.
    pub fn end(&mut self) -> Result<(), Failure> {
        self.peek().map_or(Ok(()), |_| Err(Failure::Expected(&"nothing more after the value")))
    }

    /// Appends the next value.
    #[inline(always)]
    pub fn value(&mut self, key: Cell, tape: &mut Tape, depth: usize) -> Result<(), Failure> {
        let value = match self.peek() {
            Some(b'"') => self.string(tape)?,
            Some(open @ (b'{' | b'[')) => return self.on_copy(|copy| copy.container(open, key, tape, depth)),
            _ => self.literal(tape)?,
        };
        tape.scalar(key, value);
        Ok(())
    }

    /// Calls that are not inlined get a copy, so that the caller's position can stay in a register.
    #[inline(always)]
    fn on_copy<T>(&mut self, parse: impl FnOnce(&mut Self) -> T) -> T {
        let mut copy = *self;
        let parsed = parse(&mut copy);
        (self.at, self.stops) = (copy.at, copy.stops);
        parsed
    }

    fn container(&mut self, open: u8, key: Cell, tape: &mut Tape, depth: usize) -> Result<(), Failure> {
        self.on_copy(|copy| copy.members(open, key, tape, depth))
    }

    #[inline(always)]
    fn members(&mut self, open: u8, key: Cell, tape: &mut Tape, depth: usize) -> Result<(), Failure> {
        if depth >= limits::MAX_DEPTH {
            return Err(Failure::TooDeep);
        }
        self.at += 1;
        let (kind, close) = if open == b'{' { (Kind::Object, b'}') } else { (Kind::List, b']') };
        let token = tape.open(key);
        let mut members = 0;
        while self.has_member(close, members == 0)? {
            let key = if kind == Kind::Object { self.key(tape)? } else { Cell::NULL };
            self.value(key, tape, depth + 1)?;
            members += 1;
        }
        tape.close(token, kind, members);
        Ok(())
    }

    /// Moves to a container's next member, or past its end.
    #[inline(always)]
    pub fn has_member(&mut self, close: u8, is_first: bool) -> Result<bool, Failure> {
        if !is_first && self.eat(b',') {
            return Ok(true);
        }
        match self.eat(close) {
            false if !is_first => Err(Failure::Expected(if close == b'}' { &"`,` or `}`" } else { &"`,` or `]`" })),
            closed => Ok(!closed),
        }
    }

    /// A member's key, and the colon after it.
    #[inline(always)]
    pub fn key(&mut self, tape: &mut Tape) -> Result<Cell, Failure> {
        let key =
            if self.peek() == Some(b'"') { self.string(tape)? } else { self.on_copy(|copy| copy.bare_key(tape))? };
        if self.eat(b':') { Ok(key) } else { Err(Failure::Expected(&"`:`")) }
    }

    #[cold]
    fn bare_key(&mut self, tape: &mut Tape) -> Result<Cell, Failure> {
        let start = self.at;
        self.skip_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80);
        if self.at == start || !self.bare_keys {
            return Err(Failure::Expected(&"a key in double quotes"));
        }
        Ok(tape.store.put(Kind::Text, &self.bytes[start..self.at]))
    }

    /// The position of the first quote, backslash or control character from `from` on.
    #[inline(always)]
    fn string_stop(&mut self, mut from: usize) -> usize {
        let known = self.stops.1.unbounded_shr(from.wrapping_sub(self.stops.0) as u32);
        if known != 0 {
            return from + known.trailing_zeros() as usize;
        }
        while let Some(block) = self.bytes.get(from..).and_then(<[u8]>::first_chunk::<64>) {
            let mut stops = 0;
            for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
                let lane = u8x16::from(*lane);
                let controls = (lane & u8x16::splat(0xe0)).simd_eq(u8x16::splat(0));
                let hits = lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\')) | controls;
                stops |= u64::from(hits.to_bitmask()) << (16 * index);
            }
            if stops != 0 {
                self.stops = (from, stops);
                return from + stops.trailing_zeros() as usize;
            }
            from += 64;
        }
        (from..self.bytes.len()).find(|&at| matches!(self.bytes[at], b'"' | b'\\' | ..b' ')).unwrap_or(self.bytes.len())
    }

    #[inline(always)]
    fn string(&mut self, tape: &mut Tape) -> Result<Cell, Failure> {
        let open = self.at;
        self.at = self.string_stop(open + 1);
        if self.bytes.get(self.at) != Some(&b'"') {
            return self.on_copy(|copy| copy.escaped_string(open, tape));
        }
        self.at += 1;
        Ok(tape.store.put(Kind::Text, &self.bytes[open + 1..self.at - 1]))
    }

    fn escaped_string(&mut self, open: usize, tape: &mut Tape) -> Result<Cell, Failure> {
        while matches!(self.bytes.get(self.at..), Some([b'\\', b' '..=u8::MAX, ..])) {
            self.at = self.string_stop(self.at + 2);
        }
        if self.bytes.get(self.at) != Some(&b'"') {
            return Err(Failure::Expected(&"a closing quote"));
        }
        self.at += 1;
        let text: String = serde_json::from_slice(&self.bytes[open..self.at])
            .map_err(|_| Failure::Expected(&"a valid escape after `\\`"))?;
        Ok(tape.store.put(Kind::Text, text.as_bytes()))
    }

    /// Whether it passed over anything.
    #[inline(always)]
    fn skip_while(&mut self, accepts: impl Fn(u8) -> bool) -> bool {
        let length = self.bytes[self.at..].iter().take_while(|&&byte| accepts(byte)).count();
        self.at += length;
        length > 0
    }

    #[inline(always)]
    fn skip_one(&mut self, accepts: impl Fn(u8) -> bool) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|&byte| accepts(byte));
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn literal(&mut self, tape: &mut Tape) -> Result<Cell, Failure> {
        let start = self.at;
        let is_digit = |byte: u8| byte.is_ascii_digit();
        self.skip_one(|byte| byte == b'-');
        let is_valid = if self.skip_one(|byte| byte == b'0') || self.skip_while(is_digit) {
            (!self.skip_one(|byte| byte == b'.') || self.skip_while(is_digit))
                && (!self.skip_one(|byte| byte | 0x20 == b'e')
                    || (self.skip_one(|byte| matches!(byte, b'+' | b'-')), self.skip_while(is_digit)).1)
        } else {
            self.skip_while(|byte| byte.is_ascii_alphabetic());
            // Python writes the last three for floats that JSON has no spelling of.
            matches!(&self.bytes[start..self.at], b"null" | b"true" | b"false" | b"NaN" | b"Infinity" | b"-Infinity")
        };
        match &self.bytes[start..self.at] {
            _ if !is_valid => Err(Failure::Expected(&"a value")),
            b"null" => Ok(Cell::NULL),
            text => Ok(tape.store.put(Kind::Literal, text)),
        }
    }
}

/// The value that a `type: json` cell spells.
pub fn parse_cell(text: &[u8], tape: &mut Tape, null_values: &[String]) -> Result<Cell> {
    let text = trim(text);
    if text.is_empty() || null_values.iter().any(|null| null.as_bytes() == text) {
        return Ok(Cell::NULL);
    }
    let (mut parser, token) = (Parser { bare_keys: true, ..Parser::new(text) }, tape.tokens.len());
    parser.value(Cell::NULL, tape, 0).and_then(|()| parser.end())?;
    Ok(tape.tokens[token].value)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn accepts_and_reads_just_what_serde_json_does() {
        let document = r#"{"a": [1, -0.5e+3, 0, true, null, {}], "long key, past one block": "q\"\\\n\u00e5\ud83d\ude00", "": {"b": [[]]}}"#;
        let alphabet = b"{}[],:\"\\ \n\x01-+.0159eEutn";
        let mut random = fastrand::Rng::with_seed(1);
        let mut valid = 0;
        for _ in 0..20_000 {
            let mut text = document.as_bytes().to_vec();
            for _ in 0..random.usize(..3) {
                let (at, byte) = (random.usize(..text.len()), alphabet[random.usize(..alphabet.len())]);
                text.splice(at..at + random.usize(..2), random.bool().then_some(byte));
            }
            let (mut parser, mut tape, mut written) = (Parser::new(&text), Tape::default(), Vec::new());
            let parsed = parser.value(Cell::NULL, &mut tape, 0).and_then(|()| parser.end());
            parsed.iter().for_each(|()| tape.write_json(tape.tokens[0].value, &mut written));
            let expected = serde_json::from_slice::<Value>(&text);
            if !expected.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
                assert_eq!(parsed.is_ok(), expected.is_ok(), "{}", String::from_utf8_lossy(&text));
                assert_eq!(serde_json::from_slice::<Value>(&written).ok(), expected.ok());
            }
            valid += usize::from(parsed.is_ok());
        }
        assert!((5_000..18_000).contains(&valid), "{valid}");
    }
}
