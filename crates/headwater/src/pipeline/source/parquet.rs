//! Parquet files, whose columns keep the types that they have.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use headwater_engine::{Batches, Job, Jobs, Readable, Size, common_type};
use headwater_formats::type_name;
use headwater_rows::{parallel_map, parquet::DataFile};
use headwater_spec::{Context, Error, Result};

use super::files::Files;

pub struct Parquet {
    files: Files,
    opened: Vec<DataFile>,
    fields: Vec<FieldRef>,
}

fn find<'a>(fields: &'a [FieldRef], name: &str) -> Option<(usize, &'a FieldRef)> {
    let all = || fields.iter().enumerate();
    all()
        .find(|(_, field)| field.name() == name)
        .or_else(|| all().find(|(_, field)| field.name().eq_ignore_ascii_case(name)))
}

impl Parquet {
    /// The files are united by column name.
    pub fn open(files: Files) -> Result<Self> {
        let not_parquet = |error: Error| Error::data(error.message).remedy("if it is not Parquet, set `format`");
        let opened = parallel_map(files.places(), |path| DataFile::open(path).map_err(not_parquet))?;
        let mut fields = opened[0].fields().to_vec();
        for (file, own) in opened[1..].iter().flat_map(|file| file.fields().iter().map(move |own| (file, own))) {
            let Some((position, known)) = find(&fields, own.name()) else {
                fields.push(own.clone());
                continue;
            };
            let shared = common_type(known.data_type(), own.data_type()).ok_or_else(|| {
                let message = format!(
                    "it is {} here, but {} in earlier files",
                    type_name(own.data_type()),
                    type_name(known.data_type())
                );
                Error::data(message)
                    .in_file(file.path.display())
                    .in_column(own.name())
                    .remedy("read the files apart, cast, and unite them")
            })?;
            fields[position] = Field::new(known.name(), shared, true).into();
        }
        Ok(Self { fields: files.with_constants(fields), files, opened })
    }

    fn read(self: Arc<Self>, file: usize, group: usize, fields: Arc<[FieldRef]>) -> Result<Batches> {
        let stored = self.opened[file].fields();
        let own: Vec<Option<FieldRef>> =
            fields.iter().map(|field| find(stored, field.name()).map(|(_, own)| own.clone())).collect();
        let batches = self.opened[file].stream(group, &own.iter().flatten().cloned().collect::<Vec<_>>())?;
        Ok(Box::new(batches.map(move |batch| {
            let path = self.files.paths[file].display();
            let batch = batch.context(format_args!("read {path}"))?;
            let array = |position: usize| batch.column_by_name(own[position].as_ref()?.name()).cloned();
            self.files.batch(file, batch.num_rows(), &fields, array).map_err(|error| error.in_file(path))
        })))
    }
}

impl Readable for Parquet {
    fn fields(&self) -> Vec<FieldRef> {
        self.fields.clone()
    }

    fn size(&self) -> Size {
        Size { rows: self.opened.iter().map(DataFile::rows).sum(), row_bytes: self.opened[0].row_bytes() }
    }

    fn parquet_files(&self) -> Option<Vec<std::path::PathBuf>> {
        self.opened.iter().all(|file| file.fields() == self.fields).then(|| self.files.places().to_vec())
    }

    fn open(self: Arc<Self>, fields: Vec<FieldRef>) -> Result<Jobs> {
        let groups =
            self.opened.iter().enumerate().flat_map(|(file, data)| (0..data.groups()).map(move |group| (file, group)));
        let (groups, fields) = (groups.collect::<Vec<_>>(), Arc::<[FieldRef]>::from(fields));
        Ok(Box::new(groups.into_iter().map(move |(file, group)| {
            let (source, fields) = (self.clone(), fields.clone());
            Ok(Box::new(move || source.read(file, group, fields)) as Job)
        })))
    }
}
