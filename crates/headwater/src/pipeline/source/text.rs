//! CSV, JSON, XML and xlsx files.

use std::{collections::HashSet, fs::File, path::PathBuf, sync::Arc};

use headwater_engine::parse_type;
use headwater_formats::{Input, Layout, Memory, Reader, data_type_of, is_packed};
use headwater_spec::{
    Context, DefaultDatatype, Field, FileType, ReadOptions, Result, Settings,
    pipeline::{FileFormat, FileOptions},
};

use super::{
    files::Files,
    typed::{Chunks, Delivery},
};

const HEAD_BYTES: usize = 256 << 10;
/// Small enough to be still in the processor's cache when it is typed.
const CHUNK_BYTES: usize = 1 << 20;

pub struct TextFiles {
    files: Files,
    read: ReadOptions,
    settings: Settings,
    /// The names of the first columns, in place of any header.
    names: Vec<String>,
    skips_bad_rows: bool,
}

impl TextFiles {
    pub fn new(files: Files, format: FileFormat, options: &FileOptions) -> Result<Self> {
        let file_type = match format {
            FileFormat::Json => FileType::Json,
            FileFormat::Xml => FileType::Xml,
            FileFormat::Xlsx => FileType::Xlsx,
            _ => FileType::Csv,
        };
        let mut read = ReadOptions { file_type: Some(file_type), ..options.read.clone() };
        let has_grid = matches!(file_type, FileType::Csv | FileType::Xlsx);
        let names: Vec<String> = options.columns.keys().chain(&options.names).filter(|_| has_grid).cloned().collect();
        if !names.is_empty() && read.header.replace(false) != Some(false) {
            read.skip_rows = Some(read.skip_rows.unwrap_or(0) + 1);
        }
        let mut settings = Settings { trim: Some(false), ..Settings::default() };
        settings.select.extend(options.columns.keys().filter(|_| !has_grid).cloned());
        if options.all_varchar {
            settings.default_datatype = DefaultDatatype::String;
        }
        for (name, type_name) in options.columns.iter().chain(&options.types) {
            let numbered = name
                .strip_prefix("column")
                .and_then(|number| number.parse::<usize>().ok())
                .filter(|_| read.header == Some(false));
            let position = names.iter().position(|own| own == name).or(numbered);
            let field = Field { data_type: Some(data_type_of(&parse_type(type_name)?)), ..Field::default() };
            settings.fields.insert(position.map_or(name.clone(), |position| format!("column_{}", position + 1)), field);
        }
        Ok(Self { files, read, settings, names, skips_bad_rows: options.ignore_errors })
    }

    fn read(&self, layout: &Arc<Layout>, chunk_bytes: usize) -> Chunks {
        let layout = layout.clone();
        let of_file = move |(index, (name, path)): (usize, (PathBuf, PathBuf))| {
            let (name, layout) = (name.display().to_string(), layout.clone());
            let opened = File::open(&path)
                .and_then(|file| Ok((file.metadata()?.len(), file)))
                .context(format_args!("open {name}"));
            let mut reader = opened.and_then(|(size, file)| {
                Reader::open(
                    Input { name, bytes: Box::new(file), size, file: None, resume_at: 0, chunk_bytes },
                    index,
                    &layout,
                )
            });
            std::iter::from_fn(move || {
                let chunk =
                    reader.as_mut().map_err(|error| error.clone()).and_then(|reader| reader.next_chunk(&layout));
                Some(chunk.transpose()?.map(|chunk| (index, chunk)))
            })
        };
        Box::new(self.files.paths.clone().into_iter().zip(self.files.places().to_vec()).enumerate().flat_map(of_file))
    }
}

impl Delivery for TextFiles {
    fn layout(&self) -> Result<Layout> {
        Layout::new(&self.settings, &self.read, chrono_tz::UTC, &Memory::default())
    }

    fn head(&self, layout: &Arc<Layout>) -> Result<(Chunks, f64)> {
        let size = |path: &PathBuf| {
            path.metadata().map_or(0, |file| file.len()) * if is_packed(&path.to_string_lossy()) { 5 } else { 1 }
        };
        let (first, total) = (
            size(&self.files.places()[0]).clamp(1, HEAD_BYTES as u64),
            self.files.places().iter().map(size).sum::<u64>(),
        );
        Ok((Box::new(self.read(layout, HEAD_BYTES).take(1)), total as f64 / first as f64))
    }

    fn chunks(&self, layout: &Arc<Layout>, _: Option<HashSet<String>>) -> Result<Chunks> {
        Ok(self.read(layout, CHUNK_BYTES))
    }

    fn files(&self) -> &Files {
        &self.files
    }

    /// Without a header, the columns are numbered as DuckDB numbers them.
    fn name(&self, position: usize, count: usize) -> Option<String> {
        let numbered = || format!("column{position:0width$}", width = (count - 1).to_string().len());
        let has_no_header = self.read.header == Some(false) && self.read.file_type != Some(FileType::Json);
        self.names.get(position).cloned().or_else(|| has_no_header.then(numbered))
    }

    fn skips_bad_rows(&self) -> bool {
        self.skips_bad_rows
    }
}
