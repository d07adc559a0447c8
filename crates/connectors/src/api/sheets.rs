//! The `teams` and `google_sheets` sources. Their cells become CSV, so headers and types are found as in a file.

use std::path::Path;

use chrono::{Datelike, NaiveDate, NaiveTime, TimeDelta};
use headwater_spec::{Error, Result, names};
use serde_json::Value;
use url::Url;

use crate::{
    Content, Fetch, Spool,
    files::{Folder, id_in, sharepoint::Drive},
    http::{Client, Request, Vendor, below},
};

pub fn from_google(fetch: Fetch) -> Result<Content> {
    let (connection, config) = (fetch.connection, fetch.connection.config);
    let vendor = Vendor::google("https://www.googleapis.com/auth/spreadsheets.readonly");
    let client = Client::of(connection, connection.url().unwrap_or("https://sheets.googleapis.com"), vendor)?;
    let url = match &config.spreadsheet {
        None => client.url(fetch.path)?,
        Some(spreadsheet) => {
            let version = (!client.base.path().trim_end_matches('/').ends_with("/v4")).then_some("v4");
            let book = below(&client.base, version.into_iter().chain(["spreadsheets", id_in(spreadsheet)]));
            let range = match (&config.sheet, &config.range) {
                (None, Some(range)) if range.contains('!') => range.clone(),
                (sheet, range) => {
                    let sheet = chosen(sheet, || {
                        let described =
                            client.json(&Request::get(book.clone()).param("fields", "sheets.properties"))?;
                        let sheets = list(&described["sheets"]).iter().map(|sheet| &sheet["properties"]);
                        Ok(sheets.filter(|sheet| sheet["hidden"] != true).map(|sheet| sheet["title"].clone()).collect())
                    })?;
                    format!(
                        "'{}'{}",
                        sheet.replace('\'', "''"),
                        range.as_ref().map_or(String::new(), |range| format!("!{range}"))
                    )
                }
            };
            below(&book, ["values", &range])
        }
    };
    // Numbers come with all their digits, and dates as the sheet shows them rather than as counts of days.
    let request = Request::get(url)
        .param("valueRenderOption", "UNFORMATTED_VALUE")
        .param("dateTimeRenderOption", "FORMATTED_STRING");
    as_csv(fetch, &client.json(&request)?)
}

pub fn from_teams(fetch: Fetch) -> Result<Content> {
    let (connection, config) = (fetch.connection, fetch.connection.config);
    if config.site.is_none() && config.drive.is_none() {
        let client = Drive::client(connection)?;
        return as_csv(fetch, &client.json(&Request::get(client.url(fetch.path)?))?);
    }
    let (drive, path) = (Drive::connect(connection)?, Path::new(fetch.path));
    let workbook = drive
        .find(path)?
        .ok_or_else(|| Error::system(format!("{} does not exist", drive.show(path))).remedy("check `path`"))?;
    let get = |url: Url| drive.client.json(&Request::get(url));
    let sheet = chosen(&config.sheet, || {
        let sheets = get(drive.item(&workbook, ["workbook", "worksheets"]))?;
        let visible = list(&sheets["value"])
            .iter()
            .filter(|sheet| sheet["visibility"].as_str().is_none_or(|own| own == "Visible"));
        Ok(visible.map(|sheet| sheet["name"].clone()).collect())
    })?;
    let range = config.range.as_ref().map(|range| format!("range(address='{}')", range.replace('\'', "''")));
    let path =
        ["workbook", "worksheets", &sheet].into_iter().chain(range.as_deref()).chain(["usedRange(valuesOnly=true)"]);
    as_csv(fetch, &get(drive.item(&workbook, path))?)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn chosen(given: &Option<String>, visible: impl FnOnce() -> Result<Vec<Value>>) -> Result<String> {
    let all = given.as_ref().map_or_else(visible, |name| Ok(vec![name.as_str().into()]))?;
    match &all[..] {
        [Value::String(name)] => Ok(name.clone()),
        _ => Err(Error::definition("there are several sheets, and `sheet` names none")
            .remedy(names::suggest("", all.iter().filter_map(Value::as_str)))),
    }
}

/// Rows lack their trailing blanks, so each is padded to the longest.
fn as_csv(fetch: Fetch, range: &Value) -> Result<Content> {
    // Google names the range even where it is empty.
    if range.get("values").is_none() && range.get("range").is_none() {
        return Err(Error::system("the answer has no `values`").remedy("check `path`, or use a rest source"));
    }
    let mark = char::from(fetch.connection.config.read.decimal_separator.and_then(|mark| mark.0).unwrap_or(b'.'));
    let (rows, mut out) = (list(&range["values"]), Spool::new()?.writer());
    let width = rows.iter().map(|row| list(row).len()).max().unwrap_or(0);
    for (row, cells) in rows.iter().enumerate() {
        let spelt = |column: usize| match &cells[column] {
            Value::Null => String::new(),
            Value::String(text) if text.is_empty() => String::new(),
            Value::String(text) => format!("\"{}\"", text.replace('"', "\"\"")),
            other => {
                let [format, shown] =
                    ["numberFormat", "text"].map(|key| range[key][row][column].as_str().unwrap_or(""));
                let moment = other.as_f64().and_then(|days| as_moment(days, format, shown));
                moment.unwrap_or_else(|| format!("\"{}\"", other.to_string().replace('.', &mark.to_string())))
            }
        };
        out.add(((0..width).map(spelt).collect::<Vec<_>>().join(",") + "\n").as_bytes())?;
    }
    out.finish()
}

/// A workbook's count of days as a date or a time, if the cell is formatted as one.
fn as_moment(days: f64, format: &str, shown: &str) -> Option<String> {
    let outside_quotes: String = format.split('"').step_by(2).collect::<String>().to_lowercase();
    let is_duration = ["[h", "[m]", "[mm]", "[s"].iter().any(|elapsed| outside_quotes.contains(elapsed));
    let letters: String = outside_quotes
        .split(['[', ']'])
        .step_by(2)
        .flat_map(|part| part.split('\\').enumerate())
        .flat_map(|(position, part)| part.chars().skip(position.min(1)))
        .collect();
    let (has_date, has_time) = (letters.contains(['y', 'd']), letters.contains(['h', 's']));
    if is_duration || !(has_date || has_time) || !(0.0..3e6).contains(&days) {
        return None;
    }
    let since = |year, month, day| {
        NaiveDate::from_ymd_opt(year, month, day)?
            .and_time(NaiveTime::MIN)
            .checked_add_signed(TimeDelta::milliseconds((days * 86_400_000.0).round() as i64))
    };
    // The answer does not say which epoch the workbook has, but the year that the cell shows does.
    let moment =
        since(1904, 1, 1).filter(|moment| shown.contains(&moment.year().to_string())).or(since(1899, 12, 30))?;
    Some(match () {
        _ if days < 1.0 && !has_date => moment.time().to_string(),
        _ if moment.time() == NaiveTime::MIN && !has_time => moment.date().to_string(),
        _ => moment.to_string(),
    })
}
