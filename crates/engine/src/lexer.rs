//! Just enough of SQL's lexical rules to find names, whatever their letter case and first character.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, a name or a number.
    Word,
    QuotedName,
    Text,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub written: &'a str,
    /// The white space and comments after it.
    pub after: &'a str,
}

impl Token<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.written.eq_ignore_ascii_case(word)
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedName)
    }

    /// Its content, without quotes.
    pub fn value(&self) -> String {
        if !matches!(self.kind, Kind::QuotedName | Kind::Text) {
            return self.written.to_owned();
        }
        let (quote, rest) = self.written.split_at(1);
        rest.strip_suffix(quote).unwrap_or(rest).replace(&quote.repeat(2), quote)
    }
}

/// The length of the white space and comments at the start of `text`.
fn blank_length(text: &str) -> usize {
    let mut rest = text.trim_start();
    while let Some(end) =
        [("--", "\n"), ("/*", "*/")].iter().find_map(|(start, end)| rest.starts_with(start).then_some(end))
    {
        rest = rest[2..].split_once(end).map_or("", |(_, rest)| rest.trim_start());
    }
    text.len() - rest.len()
}

/// The position of each `from` that starts a query with no `select`, and so means `select * from`.
pub fn bare_froms(tokens: &[Token]) -> Vec<usize> {
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| token.is(word));
    // For each open bracket: whether a `from` needs no `select` put before it, and the one that does so far.
    let (mut levels, mut bare) = (vec![(false, None)], Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        let follows = |words: &[&str]| at > 0 && is_any(&tokens[at - 1], words);
        let Some(level) = levels.last_mut() else { break };
        match () {
            _ if token.is("(") => levels.push((follows(&["extract", "trim", "substring", "substr", "overlay"]), None)),
            _ if token.is(")") => bare.extend(levels.pop().and_then(|level| level.1)),
            _ if is_any(token, &["union", "except", "intersect"]) && !follows(&["*"]) => {
                bare.extend(std::mem::take(level).1)
            }
            _ if is_any(token, &["select", "delete", "show"]) => *level = (true, None),
            _ if token.is("from") && !level.0 && !follows(&["distinct"]) => *level = (true, Some(at)),
            _ => {}
        }
    }
    bare.into_iter().chain(levels.into_iter().filter_map(|level| level.1)).collect()
}

pub fn tokens(sql: &str) -> Vec<Token<'_>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    let mut rest = &sql[blank_length(sql)..];
    while let Some(first) = rest.chars().next() {
        let (kind, length) = match first {
            '\'' | '"' | '`' => {
                let mut length = 0;
                // A doubled quote reads as one quoted part straight after another.
                while rest[length..].starts_with(first) {
                    length = rest[length + 1..].find(first).map_or(rest.len(), |end| length + end + 2);
                }
                (if first == '\'' { Kind::Text } else { Kind::QuotedName }, length)
            }
            _ if is_word(first) => (Kind::Word, rest.find(|c| !is_word(c)).unwrap_or(rest.len())),
            _ => (Kind::Symbol, first.len_utf8()),
        };
        let (written, tail) = rest.split_at(length);
        let (after, tail) = tail.split_at(blank_length(tail));
        tokens.push(Token { kind, written, after });
        rest = tail;
    }
    tokens
}
