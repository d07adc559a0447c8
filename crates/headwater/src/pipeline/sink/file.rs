//! One file, written beside its place and then renamed into it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Field, FieldRef},
};
use headwater_formats::{Input, Layout, Lines, Memory, Reader};

use headwater_rows::{
    Encoding, RowWriter,
    convert::{arrange, match_columns},
    parquet::DataFile,
};
use headwater_spec::{Context, Error, FileType, ReadOptions, Result, Settings, pipeline::Mode};
use headwater_store::{self as store, Draft};

use super::Output;

/// The name of a file that is not yet in its place. With no extension, it matches no reader's glob.
pub const DRAFT: &str = "part";

pub struct OneFile {
    path: PathBuf,
    draft: Draft,
    writer: RowWriter<File>,
    fields: Vec<FieldRef>,
    positions: Vec<usize>,
    /// The file that is appended to, locked so that no other run appends meanwhile.
    old: Option<File>,
    appends: bool,
}

/// The file at `path`, once no other run holds it.
fn lock(path: &Path) -> io::Result<Option<File>> {
    while path.exists() {
        let file = File::open(path)?;
        file.lock()?;
        if path.metadata()?.ino() == file.metadata()?.ino() {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// A CSV file's column names, and its way of writing lines.
fn csv_layout(path: &Path, lines: Lines) -> Result<(Vec<String>, Lines)> {
    let (name, read) = (
        path.display().to_string(),
        ReadOptions { file_type: Some(FileType::Csv), skip_rows: Some(0), ..ReadOptions::default() },
    );
    let layout = Layout::new(&Settings::default(), &read, chrono_tz::UTC, &Memory::default())?;
    let (size, file) =
        File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))).context(format_args!("open {name}"))?;
    let reader = Reader::open(
        Input { name: name.clone(), bytes: Box::new(file), size, file: None, resume_at: 0, chunk_bytes: 1 },
        0,
        &layout,
    )?;
    let names: Vec<String> = layout.columns_so_far().iter().map(|(info, _)| info.delivered_as.clone()).collect();
    let own = reader
        .lines()
        .ok_or_else(|| Error::data("rows cannot be appended to it, since it is not UTF-8").in_file(&name))?;
    Ok((
        names.clone(),
        Lines {
            has_sql_times: lines.has_sql_times,
            delimiter: own.delimiter.filter(|_| names.len() > 1).or(lines.delimiter),
            ..own
        },
    ))
}

/// The positions of `fields` among the columns of a file, which must have no others.
pub fn match_all(fields: &[FieldRef], stored: &[FieldRef], path: &Path) -> Result<Vec<usize>> {
    let names: Vec<&str> = stored.iter().map(|field| field.name().as_str()).collect();
    let positions = match_columns(fields, &names).map_err(|error| error.in_file(path.display()))?;
    match (0..names.len()).find(|position| !positions.contains(position)) {
        Some(lacking) => Err(Error::data(format!("the new rows lack its column `{}`", names[lacking]))
            .in_file(path.display())
            .remedy("add it with `derive_column`, or write to another file")),
        None => Ok(positions),
    }
}

/// The columns of a file that rows are to follow, and how they are to be encoded.
pub fn stored_fields(path: &Path, fields: &[FieldRef], encoding: Encoding) -> Result<(Vec<FieldRef>, Encoding)> {
    Ok(match encoding {
        Encoding::Parquet { .. } => (
            DataFile::open(path)?.fields().iter().map(|field| Field::clone(field).with_nullable(true).into()).collect(),
            encoding,
        ),
        Encoding::Text { lines, has_header: true, codec } if lines.delimiter.is_some() => {
            let (names, lines) = csv_layout(path, lines)?;
            let mut stored: Vec<FieldRef> =
                names.iter().map(|name| Field::new(name, DataType::Null, true).into()).collect();
            for (field, position) in fields.iter().zip(match_all(fields, &stored, path)?) {
                stored[position] = Field::clone(field).with_name(&names[position]).into();
            }
            (stored, Encoding::Text { lines, has_header: true, codec })
        }
        Encoding::Text { .. } => (fields.to_vec(), encoding),
    })
}

impl OneFile {
    pub fn open(path: PathBuf, mode: Mode, own: &[FieldRef], encoding: Encoding) -> Result<Self> {
        // A link keeps pointing at the file.
        let path = if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path };
        let failed = format!("write {}", path.display());
        if path.is_dir() || path.to_string_lossy().ends_with('/') || (path.exists() && !path.is_file()) {
            return Err(Error::definition(format!("{} is not a file", path.display()))
                .remedy("name a file, or set `partition_by`"));
        }
        let old = if mode == Mode::Append { lock(&path).context(&failed)? } else { None };
        let size = old.as_ref().map_or(Ok(0), |old| old.metadata().map(|file| file.len())).context(&failed)?;
        let (fields, mut encoding) =
            if size > 0 { stored_fields(&path, own, encoding)? } else { (own.to_vec(), encoding) };
        let positions = match_all(own, &fields, &path)?;
        let draft = Draft::near(&path)?;
        let mut file = File::create_new(draft.path().join(DRAFT)).context(&failed)?;
        if let Ok(existing) = path.metadata() {
            file.set_permissions(existing.permissions()).context(&failed)?;
        }
        if let (Encoding::Text { lines, has_header, codec }, Some(mut old)) =
            (&mut encoding, old.as_ref().filter(|_| size > 0))
        {
            let (mut first, mut last) = ([0], [0]);
            old.read_exact_at(&mut first, 0).and(old.read_exact_at(&mut last, size - 1)).context(&failed)?;
            if lines.delimiter.is_none() && first == *b"[" {
                return Err(
                    Error::data("it holds a JSON array, and only lines can be appended").in_file(path.display())
                );
            }
            let is_ended = codec.is_some() || matches!(last[0], b'\n' | b'\r');
            io::copy(&mut old, &mut file)
                .and_then(|_| file.write_all(if is_ended { &[] } else { lines.end.as_bytes() }))
                .context(&failed)?;
            *has_header = false;
        }
        let mut writer = RowWriter::new(file, fields.clone(), encoding)?;
        if size > 0 && matches!(encoding, Encoding::Parquet { .. }) {
            writer.copy_parquet(&path)?;
        }
        Ok(Self { path, draft, writer, fields, positions, old, appends: mode == Mode::Append })
    }
}

impl Output for OneFile {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.writer
            .write(arrange(&batch, &self.positions, &self.fields).map_err(|error| error.in_file(self.path.display()))?)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        let failed = format!("write {}", self.path.display());
        self.writer.finish(|file| file.sync_all().context(&failed))?;
        if !self.appends || self.old.is_some() {
            return store::rename(&self.draft.path().join(DRAFT), &self.path);
        }
        // Another run may have made the file meanwhile, and its rows must not be lost.
        let folder = Path::new(".").join(self.path.parent().unwrap_or(&self.path));
        let placed =
            store::create_folder(&folder).and_then(|()| fs::hard_link(self.draft.path().join(DRAFT), &self.path));
        placed.and_then(|()| store::sync_folder(&folder)).context(&failed).map_err(|error| error.remedy("run again"))
    }
}
