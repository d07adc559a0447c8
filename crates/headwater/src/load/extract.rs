//! Extracts: a batch's rows as files in the archive.

use arrow::{array::RecordBatch, datatypes::FieldRef};
use chrono::DateTime;
use chrono_tz::Tz;
use headwater_formats::Lines;
use headwater_formats::data_type_of;
use headwater_lake::{
    archive::{Recorder, Shelf},
    manifest::{CdcMark, Extract, FileRecord, Steps},
};
use headwater_rows::parquet::{FileWriter, Group, GroupPlace, RowSet};
use headwater_spec::{Entity, Normalization, OutputFormat, Result};

use super::{Request, files::with_suffix, tables::BronzeRows};

const DEFAULT_SPLIT_MEGABYTES: u32 = 2000;

fn format(entity: &Entity) -> OutputFormat {
    let nested = (entity.settings.normalization != Normalization::Single).then_some(OutputFormat::Json);
    nested.or(entity.config.output_format).unwrap_or(OutputFormat::Parquet)
}

/// The name of an extract, or of its first file.
pub fn extract_name(entity: &Entity, slot: DateTime<Tz>) -> String {
    let extension = format!("{:?}", format(entity)).to_lowercase();
    let suffix = entity.config.suffix.clone().unwrap_or_else(|| slot.format("%Y%m%dT%H%M%S").to_string());
    with_suffix(&format!("{}.{extension}", entity.name), Some(&suffix))
}

/// The files of an extract, or of the rows in it that have one mark.
struct Parts<'a> {
    request: &'a Request,
    shelf: &'a Shelf<'a>,
    mark: Option<CdcMark>,
    done: Vec<FileRecord>,
}

impl Parts<'_> {
    fn is_full(&self, bytes: u64) -> bool {
        bytes >= u64::from(self.request.entity.config.split_megabytes.unwrap_or(DEFAULT_SPLIT_MEGABYTES)) * 1_000_000
    }

    fn start(&self) -> Result<Recorder> {
        let (stem, extension) = self.request.extract_name.rsplit_once('.').unwrap_or_default();
        let mark = self.mark.map_or(String::new(), |mark| format!("_{}", mark.name()));
        let part = if self.done.is_empty() { String::new() } else { format!("_part{}", self.done.len() + 1) };
        let name = format!("{stem}{mark}{part}.{extension}");
        Ok(Recorder::new(&name, Some(self.shelf.copy(&name)?)))
    }

    fn end(&mut self, file: Recorder) -> Result<()> {
        self.done.push(FileRecord { cdc: self.mark, ..file.finish()? });
        Ok(())
    }

    /// Copies the groups' encoded columns. There is at least one file, so that an empty extract keeps its schema.
    fn write_parquet(mut self, rows: &RowSet, groups: &[&GroupPlace], fields: &[FieldRef]) -> Result<Vec<FileRecord>> {
        let mut groups = groups.iter().peekable();
        while self.done.is_empty() || groups.peek().is_some() {
            let mut file = self.start()?;
            let mut writer = FileWriter::new(&mut file, fields.to_vec())?;
            while let Some(group) = groups.next_if(|_| !self.is_full(writer.bytes() as u64)) {
                writer.append(Group { rows: group.rows.len(), chunks: rows.chunks(group, fields)? })?;
            }
            writer.finish(|_| Ok(()))?;
            self.end(file)?;
        }
        Ok(self.done)
    }
}

/// An extract in CSV or JSON lines.
pub struct TextFiles<'a> {
    parts: Parts<'a>,
    lines: Lines,
    fields: Vec<FieldRef>,
    open: Option<Recorder>,
}

impl<'a> TextFiles<'a> {
    /// `fields` make a CSV file's header.
    pub fn new(request: &'a Request, shelf: &'a Shelf, fields: Vec<FieldRef>, mark: Option<CdcMark>) -> Self {
        let entity = &request.entity;
        let delimiter = (format(entity) == OutputFormat::Csv).then(|| delimiter(entity));
        let lines =
            Lines { delimiter, end: entity.config.line_delimiter.map_or("\n", |end| end.0), has_sql_times: false };
        Self { parts: Parts { request, shelf, mark, done: Vec::new() }, lines, fields, open: None }
    }

    fn open_file(&mut self) -> Result<Recorder> {
        if let Some(file) = self.open.take() {
            return Ok(file);
        }
        let mut file = self.parts.start()?;
        file.record(&self.lines.header(&self.fields)).map(|()| file)
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        const STEP: usize = 8192;
        for start in (0..rows.num_rows()).step_by(STEP) {
            let mut file = self.open_file()?;
            let mut text = Vec::new();
            self.lines.write(&rows.slice(start, STEP.min(rows.num_rows() - start)), &mut text)?;
            file.record(&text)?;
            if self.parts.is_full(file.size()) { self.parts.end(file)? } else { self.open = Some(file) }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<FileRecord>> {
        if self.open.is_some() || self.parts.done.is_empty() {
            let file = self.open_file()?;
            self.parts.end(file)?;
        }
        Ok(self.parts.done)
    }
}

fn delimiter(entity: &Entity) -> u8 {
    entity.config.column_delimiter.and_then(|delimiter| delimiter.0).unwrap_or(b',')
}

/// Writes bronze's new rows to the archive, without the columns that only bronze has.
pub(super) fn write(request: &Request, shelf: &Shelf, bronze: &BronzeRows, steps: Steps) -> Result<Extract> {
    let BronzeRows { rows, marks, .. } = bronze;
    // A column that was not delivered, or has had no value yet, must look the same when the extract is replayed.
    let has_values = |field: &FieldRef| rows.files.is_empty() || rows.files.iter().any(|file| file.has(field));
    let fields: Vec<FieldRef> = bronze
        .fields
        .iter()
        .filter(|field| !field.name().starts_with("__sdp_") && has_values(field))
        .cloned()
        .collect();
    let format = format(&request.entity);
    let mut kinds: Vec<Option<CdcMark>> = marks.iter().copied().map(Some).collect();
    kinds.dedup();
    let mut files = Vec::new();
    for mark in if kinds.is_empty() { vec![None] } else { kinds } {
        let groups: Vec<&GroupPlace> =
            rows.groups.iter().filter(|group| marks.get(group.file).copied() == mark).collect();
        if format == OutputFormat::Parquet {
            files.extend(Parts { request, shelf, mark, done: Vec::new() }.write_parquet(rows, &groups, &fields)?);
            continue;
        }
        let mut text = TextFiles::new(request, shelf, fields.clone(), mark);
        groups.iter().try_for_each(|group| text.write(&rows.read_group(group, &fields, None)?))?;
        files.extend(text.finish()?);
    }
    let types = fields.iter().map(|field| (field.name().clone(), data_type_of(field.data_type()))).collect();
    Ok(Extract { files, format, delimiter: delimiter(&request.entity).into(), types, steps: Some(steps) })
}
