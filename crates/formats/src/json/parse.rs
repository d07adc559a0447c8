//! JSON text to tape.

use headwater_spec::{Error, Result};
use jiter::{Jiter, JiterError, Peek};

use crate::{
    cell::{Cell, Kind, trim},
    limits,
    tape::Tape,
};

pub enum Failure {
    Syntax(JiterError),
    TooDeep,
}

impl From<JiterError> for Failure {
    fn from(cause: JiterError) -> Self {
        Self::Syntax(cause)
    }
}

pub fn syntax_error(cause: &JiterError) -> Error {
    Error::data(format!("invalid JSON: {}", cause.error_type))
        .remedy("correct it; JSON has no comments and no comma after a last item")
}

/// Appends the next value. Numbers keep their digits exactly.
#[inline]
pub fn value(json: &mut Jiter, peek: Peek, key: Cell, tape: &mut Tape, depth: usize) -> Result<(), Failure> {
    let value = match peek {
        Peek::String => tape.store.put(Kind::Text, json.known_str()?.as_bytes()),
        Peek::Object | Peek::Array => return container(json, peek, key, tape, depth),
        Peek::Null => json.known_null().map(|()| Cell::NULL)?,
        Peek::True | Peek::False => {
            let start = json.current_index();
            json.known_bool(peek)?;
            tape.store.put(Kind::Literal, json.slice_to_current(start))
        }
        _ => tape.store.put(Kind::Literal, json.known_number_bytes(peek)?),
    };
    tape.scalar(key, value);
    Ok(())
}

fn container(json: &mut Jiter, peek: Peek, key: Cell, tape: &mut Tape, depth: usize) -> Result<(), Failure> {
    if depth >= limits::MAX_DEPTH {
        return Err(Failure::TooDeep);
    }
    let token = tape.open(key);
    let mut members = 0;
    if peek == Peek::Object {
        let mut next = json.known_object()?;
        while let Some(name) = next {
            let key = tape.store.put(Kind::Text, name.as_bytes());
            let peek = json.peek()?;
            value(json, peek, key, tape, depth + 1)?;
            members += 1;
            next = json.next_key()?;
        }
    } else {
        let mut next = json.known_array()?;
        while let Some(peek) = next {
            value(json, peek, Cell::NULL, tape, depth + 1)?;
            members += 1;
            next = json.array_step()?;
        }
    }
    tape.close(token, if peek == Peek::Object { Kind::Object } else { Kind::List }, members);
    Ok(())
}

/// The value that a `type: json` cell spells. Its keys may lack quotes, as in `{a:1, b:2}`.
pub fn parse_cell(text: &[u8], tape: &mut Tape, null_values: &[String]) -> Result<Cell> {
    let text = trim(text);
    if text.is_empty() || null_values.iter().any(|null| null.as_bytes() == text) {
        return Ok(Cell::NULL);
    }
    let mut whole = |text: &[u8]| {
        let (mut json, token) = (Jiter::new(text), tape.tokens.len());
        let peek = json.peek()?;
        value(&mut json, peek, Cell::NULL, tape, 0)?;
        json.finish()?;
        Ok(tape.tokens[token].value)
    };
    whole(text).or_else(|_: Failure| whole(&quote_bare_keys(text))).map_err(|failure| match failure {
        Failure::Syntax(cause) => syntax_error(&cause),
        Failure::TooDeep => limits::too_deep(),
    })
}

fn quote_bare_keys(mut text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() + 16);
    while let Some(&first) = text.first() {
        let word =
            text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80).count();
        let mut string = Jiter::new(text);
        let length = if first == b'"' {
            string.next_skip().map_or(text.len(), |()| string.current_index())
        } else {
            word.max(1)
        };
        let (token, rest) = text.split_at(length);
        let quote = (word > 0 && rest.trim_ascii_start().starts_with(b":")).then_some(b'"');
        out.extend(quote.iter().chain(token).chain(&quote));
        text = rest;
    }
    out
}
