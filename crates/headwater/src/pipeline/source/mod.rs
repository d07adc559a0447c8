//! A pipeline's inputs, opened.

mod database;
mod files;
mod iceberg;
mod parquet;
mod text;
mod typed;

use std::{path::Path, sync::Arc};

use headwater_engine::Opened;
use headwater_spec::{
    Error, Result,
    pipeline::{FileFormat, FileInput, Input, Origin, Pipeline, Sink},
};

use self::{database::Query, files::Files, iceberg::Iceberg, parquet::Parquet, text::TextFiles, typed::Typed};
use super::remote::{Remote, iceberg_table};

#[derive(Default)]
pub struct Sources {
    opened: Vec<Opened>,
    /// Those whose types are told from their values.
    typed: Vec<Arc<Typed>>,
}

/// The format that is given, or else the one that the extension names.
pub fn format_of(given: Option<FileFormat>, path: &Path) -> Option<FileFormat> {
    given.or_else(|| Some(headwater_formats::file_type(path.to_str()?, &Default::default())?.into()))
}

/// Two spellings of one file count as the same.
pub fn is_same_database(a: &headwater_spec::DatabaseLink, b: &headwater_spec::DatabaseLink) -> bool {
    let file = |link: &'_ headwater_spec::DatabaseLink| link.connection.expose().rsplit('/').next().map(str::to_owned);
    a.kind() == b.kind() && file(a) == file(b)
}

pub fn is_delta(path: &Path, remote: Option<&Remote>) -> Result<bool> {
    match remote {
        Some(remote) => Ok(remote.folder.find(&remote.path.join("_delta_log"))?.is_some()),
        None => Ok(path.join("_delta_log").is_dir()),
    }
}

/// Read as files, a table's folder would also give the rows that it has deleted.
pub fn is_iceberg(format: Option<FileFormat>, path: &Path, remote: Option<&Remote>) -> Result<bool> {
    Ok(format == Some(FileFormat::Iceberg)
        || (format != Some(FileFormat::Json)
            && remote.is_none_or(|own| own.is_connected)
            && headwater_iceberg::is_table(path)?))
}

impl Sources {
    /// Reads just enough of an input to know its columns.
    pub fn open(&mut self, input: &Input, pipeline: &Pipeline) -> Result<()> {
        let root = &pipeline.origin.root;
        let sink =
            if let Some(Sink::File(sink)) = &pipeline.sink { Some(pipeline.origin.resolve(&sink.path)) } else { None };
        let opened = match input {
            Input::Table(table) => Opened::Lake(table.table.clone()),
            Input::Database(database) | Input::Adbc(database) => {
                let is_also_written = matches!(&pipeline.sink, Some(Sink::Database(sink)) if is_same_database(&sink.link, &database.link));
                self.add_typed(Typed::open(Box::new(Query::new(database, root, is_also_written)?))?)
            }
            Input::Iceberg(input) => {
                let scan = iceberg_table(&input.place, &pipeline.origin)?.scan(input.snapshot_id.as_deref())?;
                Opened::Stream(Arc::new(Iceberg::open(scan)?))
            }
            Input::File(file) => self.open_files(file, &pipeline.origin, sink.as_deref())?,
        };
        self.opened.push(opened);
        Ok(())
    }

    fn add_typed(&mut self, source: Arc<Typed>) -> Opened {
        self.typed.push(source.clone());
        Opened::Stream(source)
    }

    fn open_files(&mut self, input: &FileInput, origin: &Origin, sink: Option<&Path>) -> Result<Opened> {
        let (path, remote) =
            (origin.resolve(&input.path), Remote::connect(&input.path, &input.storage_options, origin)?);
        if is_delta(&path, remote.as_ref())? || input.format == Some(FileFormat::Delta) {
            return match remote.is_none_or(|remote| remote.is_connected) {
                true => Ok(Opened::Delta(path)),
                false => {
                    Err(Error::definition("a Delta table cannot be read over SFTP").remedy("copy it to a folder first"))
                }
            };
        }
        if is_iceberg(input.format, &path, remote.as_ref())? {
            let table = headwater_iceberg::Table::open(headwater_iceberg::Catalog::Folder(path))?;
            return Ok(Opened::Stream(Arc::new(Iceberg::open(table.scan(None)?)?)));
        }
        let given = input.format.or(input.options.read.file_type.map(FileFormat::from));
        let files = match remote {
            Some(remote) => Files::at_url(&path, remote, given, &input.options, sink)?,
            None => Files::find(&path, &input.options, sink)?,
        };
        Ok(match format_of(given, &files.paths[0]).unwrap_or(FileFormat::Parquet) {
            FileFormat::Parquet => Opened::Stream(Arc::new(Parquet::open(files)?)),
            format => self.add_typed(Typed::open(Box::new(TextFiles::new(files, format, &input.options)?))?),
        })
    }

    pub fn opened(&self) -> Vec<Opened> {
        self.opened.clone()
    }

    /// After a run: what there is to tell about the values, or `None` if it ran on the wrong types.
    pub fn confirm(&self) -> Result<Option<Vec<Error>>> {
        let notices = self.typed.iter().map(|source| source.confirm()).collect::<Result<Vec<_>>>()?;
        let notices = notices.into_iter().collect::<Option<Vec<_>>>().map(|notices| notices.concat());
        if notices.is_none() {
            self.restart();
        }
        Ok(notices)
    }

    /// After a failure: reads on to see whether the types were the cause. True if the run is worth trying again.
    /// If not, `notices` gets what there is to tell about the values, which may explain the failure.
    pub fn learn(&self, reads_all_columns: bool, notices: &mut Vec<Error>) -> Result<bool> {
        let changes = self.typed.iter().map(|source| source.learn(reads_all_columns)).collect::<Result<Vec<_>>>()?;
        notices.extend(self.typed.iter().filter(|_| !changes.contains(&true)).flat_map(|source| source.notices()));
        self.restart();
        Ok(changes.contains(&true))
    }

    pub fn restart(&self) {
        self.typed.iter().for_each(|source| source.restart());
    }
}
