//! Finds the rows of one key in archived files, by reading them as a load would, and copies the files without them.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar, StringArray},
    compute::{and, filter_record_batch, kernels::cmp::not_distinct, not, or},
    datatypes::FieldRef,
};
use headwater_formats::{Input, Layout, Reader, constant_from_text, data_type_of, file_type};
use headwater_lake::{Key, Ledger, Table, archive, manifest::Archived};
use headwater_rows::{
    Encoding, RowWriter,
    parquet::RowSet,
    preprocess::{Preprocessor, Record, mask},
};
use headwater_spec::{
    Context, Error, FileType, Mask, OnBadRow, Result,
    names::{self, reference},
};

use super::{Delivered, Loader, MAX_PASSES, Replay, recipe};
use crate::EntityReport;

const ERASE: &str = "erase rows";

pub enum Erasure {
    Needless,
    Copied(Archived),
    Impossible,
}

pub struct Eraser<'a> {
    loader: &'a Loader<'a>,
    ledger: &'a Ledger,
    pub fields: Vec<FieldRef>,
    /// For each field, the value as it was given, and then any mask of it.
    values: Vec<Vec<String>>,
}

/// What reading a file has shown.
#[derive(Default)]
struct Found {
    /// The line on which each record starts, and whether it is to go.
    records: Vec<(u64, bool)>,
    /// The lines of the rejected rows that go only because they mention the key.
    doubtful: Vec<u64>,
    /// Each record has lines of its own.
    has_lines: bool,
    is_parquet: bool,
}

impl<'a> Eraser<'a> {
    pub fn new(loader: &'a Loader, ledger: &'a Ledger, bronze: &Table, key: &[String]) -> Result<Self> {
        let (known, keys) =
            (bronze.layout().ok_or_else(|| Error::data("nothing has been loaded"))?.0, &loader.entity.settings.keys);
        let mut eraser = Self { loader, ledger, fields: Vec::new(), values: Vec::new() };
        for (position, part) in key.iter().enumerate() {
            let of_key =
                keys.get(position).filter(|_| keys.len() == key.len()).map(|name| (name.as_str(), part.as_str()));
            let (name, value) =
                part.split_once('=').or(of_key).ok_or_else(|| Error::definition("name the key as COLUMN=VALUE"))?;
            let field = known.iter().find(|field| reference(field.name()) == reference(name)).ok_or_else(|| {
                Error::definition(format!("there is no column `{name}`"))
                    .remedy(names::suggest(name, known.iter().map(|field| field.name().as_str())))
            })?;
            let mut values = vec![value.to_owned()];
            match field.metadata().get("headwater.mask").map(|mask| mask.contains("hash")) {
                Some(true) => {
                    let clear: ArrayRef = Arc::new(StringArray::from(values.clone()));
                    let masked = mask(Mask::Hash, &clear, loader.key.as_ref().map(Key::mask_key).as_ref())?;
                    values.push(masked.as_string::<i32>().value(0).to_owned());
                }
                Some(false) => {
                    return Err(Error::definition(format!("`{name}` is masked, so it identifies no row"))
                        .remedy("name the key"));
                }
                None if constant_from_text(value, Some(data_type_of(field.data_type())), loader.project.timezone)
                    .is_none() =>
                {
                    return Err(Error::definition(format!(
                        "the value for `{name}` is no {}",
                        data_type_of(field.data_type())
                    )));
                }
                None => {}
            }
            eraser.fields.push(field.clone());
            eraser.values.push(values);
        }
        Ok(eraser)
    }

    pub fn matches(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        let every = |is_set| BooleanArray::from(vec![is_set; rows.num_rows()]);
        let mut all = every(true);
        for (field, values) in self.fields.iter().zip(&self.values) {
            let Some(column) = rows.column_by_name(field.name()) else { return Ok(every(false)) };
            let typed = values.iter().filter_map(|text| {
                constant_from_text(text, Some(data_type_of(column.data_type())), self.loader.project.timezone)
            });
            let any = typed
                .into_iter()
                .try_fold(every(false), |any, value| or(&any, &not_distinct(column, &Scalar::new(value))?));
            all = any.and_then(|any| and(&all, &any)).context(ERASE)?;
        }
        Ok(all)
    }

    /// A rejected row may not have been split into columns, so it counts as the key's if it has the values as words.
    fn is_mentioned(&self, text: &str) -> bool {
        let has_word = |word: &String| {
            let is_apart = |c: Option<char>| c.is_none_or(|c| !c.is_alphanumeric());
            text.match_indices(word.as_str()).any(|(at, _)| {
                is_apart(text[..at].chars().next_back()) && is_apart(text[at + word.len()..].chars().next())
            })
        };
        self.values.iter().all(|values| values.iter().any(has_word))
    }

    /// `None` unless the rejected record, a JSON object, has each of the key's fields.
    fn is_key_of(&self, record: &str) -> Option<bool> {
        let record: serde_json::Map<String, serde_json::Value> = serde_json::from_str(record).ok()?;
        let zone = self.loader.project.timezone;
        let is_equal = |(field, values): (&FieldRef, &Vec<String>)| {
            let (_, own) = record.iter().find(|(name, _)| reference(name) == reference(field.name()))?;
            let own = own.as_str().map_or(own.to_string(), |text| text.trim().to_owned());
            let typed = |text: &str| constant_from_text(text, Some(data_type_of(field.data_type())), zone);
            Some(values.iter().any(|value| *value == own || typed(&own).is_some_and(|own| typed(value) == Some(own))))
        };
        self.fields.iter().zip(&self.values).map(is_equal).try_fold(true, |all, equal| Some(all & equal?))
    }

    pub fn is_value(&self, text: &str) -> bool {
        self.values.iter().flatten().any(|value| value == text)
    }

    fn search(&self, file: &Delivered, replay: Option<&Replay>) -> Result<Found> {
        let (loader, memory) = (self.loader, &self.ledger.memory);
        let (layout, mut steps) = match replay.map(|replay| replay.prepare(loader, memory)).transpose()?.flatten() {
            Some(both) => both,
            None => {
                let layout =
                    Layout::new(&loader.entity.settings, &loader.entity.config.read, loader.project.timezone, memory)?;
                (layout, recipe(loader.entity, loader.project, loader.key.as_ref())?)
            }
        };
        steps.settings.on_bad_row = OnBadRow::Quarantine;
        for _ in 0..MAX_PASSES {
            match self.read(file, &layout, &Preprocessor::new(&steps, 0)) {
                _ if layout.is_stale() => layout.restart(),
                found => return found,
            }
        }
        Err(Error::data("the columns' types do not settle").in_file(&file.record.path))
    }

    fn read(&self, file: &Delivered, layout: &Layout, preprocessor: &Preprocessor) -> Result<Found> {
        let ((tee, seekable), name) = (file.open(self.loader, None, None)?, file.record.path.clone());
        let is_parquet = file_type(&name, &layout.read) == Some(FileType::Parquet);
        let input = Input {
            name,
            bytes: Box::new(tee),
            size: file.record.size,
            file: seekable,
            resume_at: 0,
            chunk_bytes: 4 << 20,
        };
        let (mut reader, mut records, mut doubtful) = (Reader::open(input, 0, layout)?, Vec::new(), Vec::new());
        while let Some(chunk) = reader.next_chunk(layout)? {
            chunk.decode(layout, &mut |piece| {
                let prepared = preprocessor.prepare(piece)?;
                let matches = prepared.tables.first().map(|own| self.matches(&own.batch)).transpose()?;
                records.extend(prepared.lines.into_iter().zip(matches.iter().flat_map(BooleanArray::values)));
                records.extend(prepared.rejected.iter().filter_map(|row| {
                    let (text, is_sure) = match &row.record {
                        Record::Fields(text) => (text.into(), self.is_key_of(text)),
                        Record::Unparsed(bytes) => (String::from_utf8_lossy(bytes), None),
                    };
                    let (line, goes) = (row.error.place.line?, is_sure.unwrap_or_else(|| self.is_mentioned(&text)));
                    doubtful.extend((goes && is_sure.is_none()).then_some(line));
                    Some((line, goes))
                }));
                Ok(())
            })?;
        }
        records.sort_unstable();
        records.dedup();
        let shares_lines = records.windows(2).any(|pair| pair[0].0 == pair[1].0);
        Ok(Found {
            records,
            doubtful,
            has_lines: reader.lines().is_some() && !shares_lines,
            is_parquet: is_parquet && !shares_lines,
        })
    }

    /// For a file that was rejected, and so may not be readable.
    pub fn may_hold(&self, file: &Delivered) -> bool {
        self.search(file, None).ok().is_none_or(|found| found.records.iter().any(|(_, goes)| *goes))
    }

    pub fn erase(&self, file: &Delivered, replay: &Replay, report: &mut EntityReport) -> Result<Erasure> {
        // The copy gets a checksum of its own, which must not hide damage to the old one.
        file.finish(file.open(self.loader, None, None)?.0, None)?;
        let found = self.search(file, Some(replay))?;
        if !found.records.iter().any(|(_, goes)| *goes) {
            return Ok(Erasure::Needless);
        }
        report.warn(found.doubtful.iter().map(|line| {
            Error::data(format!(
                "the rejected row of line {line} was erased too: its key is unknown, and it holds the value"
            ))
            .in_file(&file.record.path)
        }));
        if !found.has_lines && !found.is_parquet {
            return Ok(Erasure::Impossible);
        }
        let copied = archive::rewrite(self.loader.lake, &file.record, self.loader.key.as_ref(), |input, output| {
            match found.is_parquet {
                true => without_rows(input, output, &found).map(|()| 0),
                false => without_lines(input, output, &found, file.resume_at()).context(ERASE),
            }
        });
        copied.map(Erasure::Copied)
    }

    /// `None` if no row is left.
    pub fn copy_bronze(&self, from: &Path, to: PathBuf) -> Result<Option<PathBuf>> {
        let kept =
            copy_parquet(from, File::create(&to).context(ERASE)?, |rows, _| not(&self.matches(rows)?).context(ERASE))?;
        Ok((kept > 0).then_some(to))
    }
}

impl Found {
    fn goes(&self, line: u64) -> bool {
        self.records[..self.records.partition_point(|(start, _)| *start <= line)].last().is_some_and(|(_, goes)| *goes)
    }
}

/// The result is where `offset` has moved to.
fn without_lines(input: &mut dyn Read, output: &mut dyn Write, found: &Found, offset: u64) -> std::io::Result<u64> {
    let (mut input, mut text) = (BufReader::new(input), Vec::new());
    let (mut line, mut read, mut moved) = (1, 0, 0);
    while input.read_until(b'\n', &mut text)? > 0 {
        // A return ends a line too, unless a line feed follows it.
        for own in text.chunk_by(|a, b| *a != b'\r' || *b == b'\n') {
            if !found.goes(line) {
                output.write_all(own)?;
                moved += (own.len() as u64).min(offset.saturating_sub(read));
            }
            (line, read) = (line + 1, read + own.len() as u64);
        }
        text.clear();
    }
    Ok(moved)
}

fn without_rows(input: &mut dyn Read, output: &mut (dyn Write + Send), found: &Found) -> Result<()> {
    let mut whole = tempfile::NamedTempFile::new().context(ERASE)?;
    std::io::copy(input, &mut whole).context(ERASE)?;
    let keep = |rows: &RecordBatch, first: u64| {
        Ok((first + 1..=first + rows.num_rows() as u64).map(|row| Some(!found.goes(row))).collect())
    };
    copy_parquet(whole.path(), output, keep).map(drop)
}

/// `keep` is given some rows, and how many went before them. The result is how many were kept.
fn copy_parquet(
    from: &Path,
    output: impl Write + Send,
    keep: impl Fn(&RecordBatch, u64) -> Result<BooleanArray>,
) -> Result<u64> {
    let rows = RowSet::open(&[from.to_owned()])?;
    let fields = rows.files[0].fields().to_vec();
    let (mut writer, mut kept) = (RowWriter::new(output, fields.clone(), Encoding::PARQUET)?, 0);
    for group in &rows.groups {
        let all = rows.read_group(group, &fields, None)?;
        let some = filter_record_batch(&all, &keep(&all, group.rows.start.into())?).context(ERASE)?;
        kept += some.num_rows() as u64;
        writer.write(some)?;
    }
    writer.finish(|_| Ok(())).map(|_| kept)
}
