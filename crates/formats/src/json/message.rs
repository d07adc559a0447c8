//! Messages as JSON lines. One that is not a record gets a line that says why, and holds its body.

use headwater_spec::Error;

use super::parse::Parser;
use crate::{
    cell::{Cell, Kind, Store},
    tape::{Tape, Token, write_json_string},
};

pub(super) const MARK: &[u8] = b"{\"__parseError\":";

/// Adds valid JSON and a line end. A line end within it can only be white space.
pub fn write_on_one_line(json: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(json);
    memchr::memchr2_iter(b'\n', b'\r', json).for_each(|at| out[start + at] = b' ');
    out.push(b'\n');
}

#[derive(Default)]
pub struct MessageLines {
    pub text: Vec<u8>,
    tokens: Vec<Token>,
}

impl MessageLines {
    pub fn add(&mut self, body: &[u8]) {
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
        let Err(reason) = self.check(json) else { return write_on_one_line(json, &mut self.text) };
        self.text.extend_from_slice(MARK);
        write_json_string(reason.as_bytes(), &mut self.text);
        self.text.extend_from_slice(b",\"__rawBody\":");
        write_json_string(body, &mut self.text);
        self.text.extend_from_slice(b"}\n");
    }

    fn check(&mut self, json: &[u8]) -> Result<(), String> {
        simdutf8::basic::from_utf8(json).map_err(|_| "the message is not UTF-8, so its body is kept in hexadecimal")?;
        let (mut parser, mut tape) = (Parser::new(json), Tape::new(Store::new(json)));
        self.tokens.clear();
        std::mem::swap(&mut tape.tokens, &mut self.tokens);
        let parsed = parser.value(Cell::NULL, &mut tape, 0).and_then(|()| parser.end());
        self.tokens = tape.tokens;
        parsed.map_err(|failure| Error::from(failure).message)?;
        let record = self.tokens[0].value;
        if record.kind() == Kind::Object && record.len() > crate::limits::MAX_COLUMNS / 2 {
            return Err(format!("the message has over {} fields", crate::limits::MAX_COLUMNS / 2));
        }
        let is_record = record.kind() == Kind::Object && record.len() > 0;
        is_record.then_some(()).ok_or_else(|| "the message is not a JSON object with fields".to_owned())
    }
}

pub(super) fn parse_error(line: &[u8]) -> Error {
    let reason = serde_json::from_slice::<serde_json::Value>(line).unwrap_or_default();
    Error::data(reason["__parseError"].as_str().unwrap_or("the message could not be parsed"))
        .remedy("have it sent again as an object like {\"id\": 1}")
}
