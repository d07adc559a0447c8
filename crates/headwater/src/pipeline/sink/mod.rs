//! Where a pipeline's rows go. Nothing is seen until the commit, and a sink that is dropped leaves no trace.

mod delta;
mod file;
mod folder;
mod iceberg;
mod parts;
mod remote;

use std::path::Path;

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, Field, FieldRef, SchemaRef},
};
use headwater_connectors::database::{Ingest, Load};
use headwater_engine::{Checks, Circumstances, Planner};
use headwater_formats::{Lines, packing_of};
use headwater_lake::{Lake, Zone};
use headwater_rows::{
    Encoding,
    convert::{arrange, match_columns},
};
use headwater_spec::{
    Error, Result, Rule, SourceKind, names,
    pipeline::{Codec, FileFormat, FileSink, Input, Mode, Pipeline, Sink},
};

pub use self::parts::NULL_PARTITION;
use self::{delta::DeltaTable, file::OneFile, folder::Folder, iceberg::IcebergTable, remote::Uploading};
use super::{
    PipelineOptions,
    remote::{Remote, connect_to, iceberg_table},
    source::{format_of, is_delta, is_iceberg, is_same_database},
};

trait Output {
    fn write(&mut self, batch: RecordBatch) -> Result<()>;

    fn commit(self: Box<Self>) -> Result<()>;
}

impl Output for Load {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        Load::write(self, batch)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        Load::commit(*self)
    }
}

impl Output for Ingest {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        Ingest::write(self, batch)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        Ingest::commit(*self)
    }
}

pub struct Writer {
    /// Absent in a dry run.
    output: Option<Box<dyn Output>>,
    /// A column that has held no value is text.
    fields: Vec<FieldRef>,
    /// An upsert cannot choose between two rows of one key.
    key_check: Option<Checks<'static>>,
    /// An earlier run has appended the rows of this slot.
    pub is_done: bool,
}

/// The positions in `fields` of the columns that a setting names.
fn positions(names: &[String], fields: &[FieldRef], setting: &str) -> Result<Vec<usize>> {
    let known: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    let position = |name: &String| {
        let found = match_columns(&[Field::new(name, DataType::Null, true).into()], &known);
        found.map(|found| found[0]).map_err(|_| {
            Error::definition(format!("`{name}` is in `{setting}`, but is not a column"))
                .remedy(names::suggest(name, known.iter().copied()))
        })
    };
    names.iter().map(position).collect()
}

impl Writer {
    pub fn open(
        pipeline: &Pipeline,
        options: &PipelineOptions,
        schema: &SchemaRef,
        planner: &mut Planner,
    ) -> Result<Self> {
        let typed = |field: &FieldRef| {
            if field.data_type().is_null() {
                Field::new(field.name(), DataType::Utf8, true).into()
            } else {
                field.clone()
            }
        };
        let fields: Vec<FieldRef> = schema.fields().iter().map(typed).collect();
        let Some(sink) = &pipeline.sink else {
            return Ok(Self { output: None, fields, key_check: None, is_done: false });
        };
        let (mode, root) = (sink.mode(), &pipeline.origin.root);
        for field in schema
            .fields()
            .iter()
            .filter(|field| field.data_type().is_null() && matches!(mode, Mode::Append | Mode::Upsert))
        {
            let warning =
                Error::data("the column has no values, so a new table or Parquet file gets it as text for good")
                    .in_column(field.name());
            planner.warnings.push(warning.remedy("if it is not text, cast it"));
        }
        let key_names = if mode == Mode::Upsert { sink.upsert_keys() } else { &[] };
        let keys = positions(key_names, &fields, "upsert_keys")?;
        let key_check = (!keys.is_empty()).then(|| {
            Checks::new(
                &[Rule::Unique { columns: key_names.to_vec() }.into()],
                schema,
                planner,
                Circumstances::new(None, options.memory),
            )
        });
        let partition_by = if let Sink::File(file) = sink {
            positions(&file.partition_by, &fields, "partition_by")?
        } else {
            Vec::new()
        };
        let held_bytes = options.memory.pool_bytes() / 4;
        let transaction =
            options.slot.filter(|_| mode == Mode::Append).map(|slot| format!("headwater/{}/{slot}", pipeline.name));
        let is_done = std::cell::Cell::new(false);
        let once = |mut table: DeltaTable| -> Result<Box<dyn Output>> {
            if let Some(transaction) = transaction.clone() {
                is_done.set(!table.claim(transaction)?);
            }
            Ok(Box::new(table))
        };
        let iceberg = |table, connect| -> Result<Box<dyn Output>> {
            if !partition_by.is_empty() {
                return Err(
                    Error::definition("an Iceberg table is written without partitions").remedy("remove `partition_by`")
                );
            }
            let table = IcebergTable::open(table, connect, mode, &fields, transaction.clone())?;
            is_done.set(table.is_done());
            Ok(Box::new(table))
        };
        let output: Option<Box<dyn Output>> = match sink {
            _ if options.dry_run => None,
            Sink::Database(sink) | Sink::Adbc(sink) if sink.link.kind()? == SourceKind::Adbc => {
                Some(Box::new(Ingest::begin(sink, mode, &fields, root)?))
            }
            Sink::Database(sink) | Sink::Adbc(sink) => {
                let is_same = |(_, input): &(&str, &Input)| matches!(input, Input::Database(source) if is_same_database(&source.link, &sink.link));
                Some(Box::new(Load::begin(sink, mode, &fields, &keys, root, pipeline.inputs().iter().any(is_same))?))
            }
            Sink::Iceberg(sink) => {
                let (place, origin) = (sink.place.clone(), pipeline.origin.clone());
                Some(iceberg(
                    iceberg_table(&place, &origin)?,
                    Box::new(move |folder: &Path| connect_to(folder, &place, &origin)),
                )?)
            }
            Sink::Table(table) => {
                let project = options.project.ok_or_else(headwater_engine::no_project)?;
                let lake = Lake::open(project)?.within(options.memory.pool_bytes());
                let home = lake.home_in(Zone::Gold, table.name())?;
                let folder = lake.zone(Zone::Gold).join(&home.entity);
                Some(once(DeltaTable::open(folder, Some(home), mode, &fields, &keys, &[], held_bytes)?)?)
            }
            Sink::File(file) => {
                let path = pipeline.origin.resolve(&file.path);
                let remote = Remote::connect(&file.path, &file.storage_options, &pipeline.origin)?;
                Some(match encoding(file, &path, is_delta(&path, remote.as_ref())?)? {
                    _ if is_iceberg(file.format, &path, remote.as_ref())? => iceberg(
                        headwater_iceberg::Table::open(headwater_iceberg::Catalog::Folder(path))?,
                        Box::new(|_: &Path| Ok(())),
                    )?,
                    None => once(DeltaTable::open(path, None, mode, &fields, &keys, &partition_by, held_bytes)?)?,
                    Some(written) => {
                        let extension = (!partition_by.is_empty()).then(|| written.1.clone());
                        let open = |path| -> Result<Box<dyn Output>> {
                            Ok(match partition_by.is_empty() {
                                true => Box::new(OneFile::open(path, mode, &fields, written.0)?),
                                false => {
                                    Box::new(Folder::open(path, mode, &fields, partition_by, written, held_bytes)?)
                                }
                            })
                        };
                        match remote {
                            Some(remote) => Box::new(Uploading::open(remote, mode, extension, open)?),
                            None => open(path)?,
                        }
                    }
                })
            }
        };
        Ok(Self { output, fields, key_check: key_check.transpose()?, is_done: is_done.get() })
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.key_check.iter_mut().try_for_each(|check| check.add(&batch))?;
        let Some(output) = &mut self.output else { return Ok(()) };
        output.write(arrange(&batch, &Vec::from_iter(0..self.fields.len()), &self.fields)?)
    }

    pub fn commit(self) -> Result<()> {
        let results = self.key_check.map(Checks::finish).transpose()?.unwrap_or_default();
        if let Some(repeated) = results.iter().find(|result| !result.passed) {
            return Err(Error::data(format!("an upsert needs one row for each key, but {}", repeated.message))
                .remedy("choose one with `op: dedup` first, or add a column to `upsert_keys`"));
        }
        self.output.map_or(Ok(()), Output::commit)
    }
}

/// How a sink's files are written, and their extension. `None` for a table.
fn encoding(sink: &FileSink, path: &Path, holds_delta: bool) -> Result<Option<(Encoding, String)>> {
    let (options, name) = (&sink.options, path.to_string_lossy().to_lowercase());
    let (delimiter, extension) = match format_of(sink.format, path).unwrap_or(FileFormat::Parquet) {
        _ if holds_delta && sink.format.is_none() => return Ok(None),
        FileFormat::Delta => return Ok(None),
        _ if holds_delta => {
            return Err(Error::definition(format!("{} is a Delta table", path.display())).remedy("set `format: delta`"));
        }
        FileFormat::Iceberg => return Ok(None),
        FileFormat::Parquet => {
            return Ok(Some((
                Encoding::Parquet { codec: options.compression, group_rows: options.row_group_size },
                "parquet".into(),
            )));
        }
        FileFormat::Csv => {
            let by_name = if name.ends_with(".tsv") { b'\t' } else { b',' };
            (Some(options.delimiter.and_then(|delimiter| delimiter.0).unwrap_or(by_name)), "csv")
        }
        FileFormat::Json => (None, "json"),
        _ => {
            return Err(
                Error::definition("this format can only be read").remedy("set `format` to parquet, csv, json or delta")
            );
        }
    };
    let codec = options.compression.or(packing_of(&name));
    let packing = match codec {
        Some(Codec::Gzip) => ".gz",
        Some(Codec::Zstd) => ".zst",
        None | Some(Codec::None | Codec::Uncompressed) => "",
        _ => return Err(Error::definition("CSV and JSON cannot have this `compression`").remedy("use gzip or zstd")),
    };
    let lines = Lines { delimiter, end: "\n", has_sql_times: true };
    Ok(Some((
        Encoding::Text { lines, has_header: options.header != Some(false), codec },
        format!("{extension}{packing}"),
    )))
}
