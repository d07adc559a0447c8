use std::{fmt, str::FromStr};

use chrono::format::{Item, StrftimeItems};
use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Error, checker::text_type, names};

/// How a file is read. Every option is worked out from the file when it is not given.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReadOptions {
    /// csv, json, xml, xlsx or parquet. Default: by the file's extension.
    pub file_type: Option<FileType>,
    /// The character between CSV fields. Default: comma, semicolon, tab or pipe, whichever the file uses.
    #[schemars(extend("x-aliases" = ["delim", "sep"]))]
    pub delimiter: Option<Character>,
    /// The character around CSV fields, or "" for none. Default: the double quote.
    pub quote: Option<Character>,
    /// The character before a quote inside a quoted field. Default: the quote is doubled.
    pub escape: Option<Character>,
    /// Whether the first row names the columns. Default: true.
    #[schemars(extend("x-aliases" = ["has_header"]))]
    pub header: Option<bool>,
    /// The number of rows above the header. Default: title rows are recognised.
    #[schemars(extend("x-aliases" = ["skip"]))]
    pub skip_rows: Option<u32>,
    /// The text encoding, such as UTF-8, UTF-16 or Windows-1252. Default: UTF-8, or what a byte-order mark says.
    #[schemars(extend("x-aliases" = ["encoding"]))]
    pub charset: Option<Charset>,
    /// Texts that mean null, beside the unquoted empty cell.
    #[schemars(extend("x-aliases" = ["nullstr"]))]
    pub null_values: Vec<String>,
    /// "." or ",". Default: whichever the column's values prove.
    pub decimal_separator: Option<Character>,
    /// How dates are spelt, like dd/MM/yyyy or %d/%m/%Y.
    #[schemars(extend("x-aliases" = ["dateformat"]))]
    pub date_format: Option<TimeFormat>,
    /// How timestamps are spelt, like dd/MM/yyyy HH:mm or %d/%m/%Y %H:%M.
    #[schemars(extend("x-aliases" = ["timestampformat"]))]
    pub timestamp_format: Option<TimeFormat>,
    /// The worksheet's name, or its number from 1. Default: the one visible sheet that holds a table.
    pub sheet: Option<String>,
    /// The cells to read, header included, like B3:F200, B3:F or B3.
    pub range: Option<CellRange>,
    /// The dotted path to the records in JSON, or the row element in XML.
    pub records: Option<String>,
    /// A line that starts with `__parseError` stands for a message that could not be parsed.
    #[serde(skip)]
    pub has_parse_errors: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    Csv,
    Json,
    Xml,
    Xlsx,
    Parquet,
}

impl FromStr for FileType {
    type Err = Error;

    /// Accepts the types' names and their usual file extensions.
    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_lowercase().as_str() {
            "csv" | "tsv" | "psv" | "tab" | "txt" => Ok(Self::Csv),
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            "xml" => Ok(Self::Xml),
            "xlsx" | "xlsm" | "excel" => Ok(Self::Xlsx),
            "parquet" | "pq" => Ok(Self::Parquet),
            _ => Err(Error::definition(format!("unknown file type `{text}`"))
                .remedy(names::suggest(text, ["csv", "json", "xml", "xlsx", "parquet"]))),
        }
    }
}
text_type!(FileType, "file-type");

/// One ASCII character, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Character(pub Option<u8>);

impl FromStr for Character {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.as_bytes() {
            [] => Ok(Self(None)),
            [byte] if !matches!(byte, b'\n' | b'\r') => Ok(Self(Some(*byte))),
            _ if text == "\\t" || text.eq_ignore_ascii_case("tab") => Ok(Self(Some(b'\t'))),
            _ => Err(Error::definition(format!("`{}` is not a single ASCII character", text.escape_debug()))
                .remedy("write one character in quotes, such as \";\" or \"\\t\"")),
        }
    }
}
text_type!(Character, "character");

#[derive(Clone, Copy, Debug)]
pub struct Charset(pub &'static Encoding);

impl FromStr for Charset {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let label = text.to_lowercase().replace('_', "-").replace("latin-", "latin").replace("-sig", "");
        let known = [text, &label].into_iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
        known.map(Self).ok_or_else(|| {
            Error::definition(format!("unknown charset `{text}`"))
                .remedy(names::suggest(text, ["UTF-8", "UTF-16", "Windows-1252", "ISO-8859-1", "Shift_JIS", "GBK"]))
        })
    }
}
text_type!(Charset, "charset");

/// A date or timestamp pattern, held in strftime form.
#[derive(Clone, Debug)]
pub struct TimeFormat(pub String);

impl TimeFormat {
    fn from_letters(pattern: &str) -> Option<String> {
        let mut format = String::new();
        let mut rest = pattern;
        while let Some(first) = rest.chars().next() {
            if first == '\'' {
                let (literal, tail) = rest[1..].split_once('\'')?;
                format.push_str(literal);
                rest = tail;
                continue;
            }
            let tail = rest.trim_start_matches(first);
            let run = &rest[..rest.len() - tail.len()];
            let directive = match run {
                "yyyy" | "YYYY" | "uuuu" => "%Y",
                "yy" | "YY" => "%y",
                "MMMM" => "%B",
                "MMM" => "%b",
                "MM" | "M" => "%m",
                // People write dd/mm/yyyy: `mm` is minutes only after an hour.
                "mm" | "m" if !format.contains("%H") && !format.contains("%I") => "%m",
                "mm" | "m" => "%M",
                "dd" | "d" | "DD" | "D" => "%d",
                "EEE" | "EEEE" => "%A",
                "HH" | "H" => "%H",
                "hh" | "h" if pattern.contains('a') => "%I",
                "hh" | "h" => "%H",
                "ss" | "s" => "%S",
                "a" => "%p",
                _ if first == 'S' => format.pop().filter(|&point| point == '.').map(|_| "%.f")?,
                _ if matches!(first, 'X' | 'Z' | 'x') => "%#z",
                _ if first.is_ascii_alphabetic() && first != 'T' => return None,
                _ => run,
            };
            format += directive;
            rest = tail;
        }
        Some(format)
    }
}

impl FromStr for TimeFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let format = if text.contains('%') { Some(text.to_owned()) } else { Self::from_letters(text) };
        let valid =
            |format: &String| format.contains('%') && StrftimeItems::new(format).all(|item| item != Item::Error);
        format.filter(valid).map(Self).ok_or_else(|| {
            Error::definition(format!("`{text}` is not a date pattern"))
                .remedy("write it like dd/MM/yyyy HH:mm:ss or \"%d/%m/%Y %H:%M:%S\"")
        })
    }
}
text_type!(TimeFormat, "time-format");

/// A rectangle of worksheet cells, counted from 0, with both ends included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CellRange {
    pub rows: std::ops::RangeInclusive<u32>,
    pub columns: std::ops::RangeInclusive<u32>,
}

impl Default for CellRange {
    fn default() -> Self {
        Self { rows: 0..=u32::MAX, columns: 0..=u32::MAX }
    }
}

impl CellRange {
    /// The column and row of a reference such as `B3` or `B`.
    fn corner(text: &str) -> Option<(u32, Option<u32>)> {
        let text = text.trim().replace('$', "").to_uppercase();
        let (letters, digits) = text.split_at(text.bytes().take_while(u8::is_ascii_uppercase).count());
        let column = letters.bytes().take(4).fold(0, |number, letter| number * 26 + u32::from(letter - b'A') + 1);
        let row = if digits.is_empty() { None } else { Some(digits.parse::<u32>().ok()?.checked_sub(1)?) };
        (1..=3).contains(&letters.len()).then(|| (column - 1, row))
    }

    fn parse(text: &str) -> Option<Self> {
        let ((left, top), (right, bottom)) = match text.split_once(':') {
            Some((first, last)) => (Self::corner(first)?, Self::corner(last)?),
            None => (Self::corner(text)?, (u32::MAX, None)),
        };
        let range = Self { rows: top.unwrap_or(0)..=bottom.unwrap_or(u32::MAX), columns: left..=right };
        (!range.rows.is_empty() && !range.columns.is_empty()).then_some(range)
    }
}

impl FromStr for CellRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| {
            Error::definition(format!("`{text}` is not a range of cells")).remedy("write it like B3:F200, B3:F or B3")
        })
    }
}
text_type!(CellRange, "cell-range");

impl fmt::Display for FileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_patterns_become_strftime() {
        let strftime = |text: &str| text.parse::<TimeFormat>().unwrap().0;
        assert_eq!(strftime("dd/mm/yyyy HH:mm"), "%d/%m/%Y %H:%M");
        assert_eq!(strftime("yyyy-MM-dd'T'HH:mm:ss.SSSXXX"), "%Y-%m-%dT%H:%M:%S%.f%#z");
        assert_eq!(strftime("M/d/yy h:mm a"), "%m/%d/%y %I:%M %p");
        assert!("day first".parse::<TimeFormat>().is_err());
    }

    #[test]
    fn ranges_may_be_open_ended() {
        assert_eq!("B3:AA".parse::<CellRange>().unwrap(), CellRange { rows: 2..=u32::MAX, columns: 1..=26 });
        assert!("C3:A1".parse::<CellRange>().is_err());
    }
}
