//! An Iceberg table. Its files are read by the ids of their columns, whatever those were called when they were written.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use headwater_engine::{Batches, Job, Jobs, Readable, Size};
use headwater_iceberg::{Column, Scan};
use headwater_rows::{concurrent_map, convert::arrange, parquet::DataFile};
use headwater_spec::{Context, Error, Result};

pub struct Iceberg {
    scan: Scan,
    files: Vec<DataFile>,
}

impl Iceberg {
    pub fn open(scan: Scan) -> Result<Self> {
        Ok(Self { files: concurrent_map(&scan.files, |path| DataFile::open(path))?, scan })
    }

    /// The file's own column for one of the table's.
    fn stored(&self, file: &DataFile, wanted: &Field) -> Result<Option<FieldRef>> {
        let refused = |what: &str| Error::data(what).in_file(file.path.display()).in_column(wanted.name());
        let column =
            self.scan.columns.iter().find(|own| own.name == *wanted.name()).filter(|own| own.field().is_some());
        let column = column.ok_or_else(|| {
            refused("nested, uuid and fixed columns of Iceberg cannot be read").remedy("`select` the others")
        })?;
        let id = |field: &FieldRef| Column::id_of(field).or_else(|| self.scan.mapping.get(field.name()).copied());
        match file.fields().iter().find(|field| id(field) == Some(column.id)) {
            None if self.scan.partitioned_by.contains(&column.id)
                || file.fields().iter().all(|field| id(field).is_none()) =>
            {
                Err(refused("the file does not say which values this column has")
                    .remedy("rewrite the table's data files"))
            }
            found => Ok(found.cloned()),
        }
    }

    fn read(&self, file: &DataFile, group: usize, fields: Vec<FieldRef>) -> Result<Batches> {
        let stored = fields.iter().map(|field| self.stored(file, field)).collect::<Result<Vec<_>>>()?;
        let (batches, failed) = (
            file.stream(group, &Vec::from_iter(stored.iter().flatten().cloned()))?,
            format!("read {}", file.path.display()),
        );
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch.context(&failed)?;
            let place = |own: &FieldRef| {
                stored.iter().position(|each| each.as_ref().is_some_and(|each| each.name() == own.name()))
            };
            arrange(&batch, &Vec::from_iter(batch.schema().fields().iter().filter_map(place)), &fields)
        })))
    }
}

impl Readable for Iceberg {
    fn fields(&self) -> Vec<FieldRef> {
        let data_type = |column: &Column| column.field().map_or(DataType::Utf8, |field| field.data_type().clone());
        self.scan.columns.iter().map(|column| Field::new(&column.name, data_type(column), true).into()).collect()
    }

    fn size(&self) -> Size {
        Size {
            rows: self.files.iter().map(DataFile::rows).sum(),
            row_bytes: self.files.first().map_or(0, DataFile::row_bytes),
        }
    }

    fn open(self: Arc<Self>, fields: Vec<FieldRef>) -> Result<Jobs> {
        let groups =
            self.files.iter().enumerate().flat_map(|(file, own)| (0..own.groups()).map(move |group| (file, group)));
        Ok(Box::new(Vec::from_iter(groups).into_iter().map(move |(file, group)| {
            let (table, fields) = (self.clone(), fields.clone());
            Ok(Box::new(move || table.read(&table.files[file], group, fields)) as Job)
        })))
    }
}
