use std::{
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
};

use arrow::{
    array::{ArrayRef, RecordBatch, UInt32Array, new_empty_array, new_null_array},
    compute::{CastOptions, cast_with_options, concat_batches, take},
    datatypes::{Field, FieldRef},
};
use headwater_formats::ParquetSource;
use headwater_spec::{Context, Result};
use headwater_store::SharedFile;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{
            ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
            RowSelection, RowSelectionPolicy,
        },
    },
    file::reader::ChunkReader,
};

use super::{Chunk, column::describe};
use crate::parallel_map;

/// A table's Parquet file. It is opened for each read, so that a table may have any number of them.
pub struct DataFile {
    pub path: PathBuf,
    length: u64,
    metadata: ArrowReaderMetadata,
    positions: HashMap<String, usize>,
}

/// The end of a file that is fetched in the hope that it holds all of the footer.
const FOOTER_BYTES: u64 = 128 << 10;

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = SharedFile::open(path, None)
            .and_then(|file| file.fetching(Some(file.length().saturating_sub(FOOTER_BYTES)..file.length())));
        let (file, options) = (
            file.context(format_args!("open {}", path.display()))?,
            ArrowReaderOptions::new().with_skip_arrow_metadata(true),
        );
        let length = file.length();
        let metadata = ArrowReaderMetadata::load(&ParquetSource(file), options)
            .context(format_args!("read {}", path.display()))?;
        let positions = metadata
            .schema()
            .fields()
            .iter()
            .enumerate()
            .map(|(position, field)| (field.name().clone(), position))
            .collect();
        Ok(Self { path: path.to_owned(), length, metadata, positions })
    }

    pub fn fields(&self) -> &[FieldRef] {
        self.metadata.schema().fields()
    }

    pub fn rows(&self) -> usize {
        self.metadata.metadata().file_metadata().num_rows() as usize
    }

    /// About how much a decoded row takes.
    pub fn row_bytes(&self) -> usize {
        self.row_bytes_of(self.fields())
    }

    pub fn row_bytes_of(&self, fields: &[FieldRef]) -> usize {
        let names: std::collections::HashSet<&String> = fields.iter().map(|field| field.name()).collect();
        let chunks = self.metadata.metadata().row_groups().iter().flat_map(|group| group.columns());
        let bytes: i64 = chunks
            .filter(|chunk| chunk.column_path().parts().first().is_some_and(|name| names.contains(name)))
            .map(|chunk| chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()))
            .sum();
        bytes as usize / self.rows().max(1) + 8 * fields.len()
    }

    pub fn groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    /// A group's rows a few thousand at a time, with those of `fields` that the file has.
    pub fn stream(&self, group: usize, fields: &[FieldRef]) -> Result<ParquetRecordBatchReader> {
        let positions = fields.iter().filter_map(|field| self.positions.get(field.name()).copied());
        self.reader(group, positions)?
            .with_batch_size(((2 << 20) / self.row_bytes().max(1)).clamp(16, 8192))
            .build()
            .context(format_args!("read {}", self.path.display()))
    }

    /// The file, ready for reading these columns of a group.
    fn source(&self, group: usize, columns: &ProjectionMask) -> Result<ParquetSource> {
        let all = self.metadata.metadata().row_group(group).columns().iter().enumerate();
        let ranges = all.filter(|(leaf, _)| columns.leaf_included(*leaf)).map(|(_, column)| column.byte_range());
        let file = SharedFile::open(&self.path, Some(self.length))
            .and_then(|file| file.fetching(ranges.map(|(start, length)| start..start + length)));
        file.map(ParquetSource).context(format_args!("open {}", self.path.display()))
    }

    fn reader(
        &self,
        group: usize,
        positions: impl Iterator<Item = usize>,
    ) -> Result<ParquetRecordBatchReaderBuilder<ParquetSource>> {
        let columns = ProjectionMask::roots(self.metadata.parquet_schema(), positions);
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.source(group, &columns)?, self.metadata.clone());
        Ok(builder.with_projection(columns).with_row_groups(vec![group]))
    }

    pub fn has(&self, field: &Field) -> bool {
        self.positions.contains_key(field.name())
    }

    /// Whether the file holds the column under another type.
    pub fn differs_in(&self, field: &Field) -> bool {
        self.positions
            .get(field.name())
            .is_some_and(|&position| self.metadata.schema().field(position).data_type() != field.data_type())
    }

    /// Some rows of a group, or all, as `fields`. A column that the file lacks is null, and one of another type is cast.
    fn read(
        &self,
        group: usize,
        fields: &[FieldRef],
        rows: Option<impl Iterator<Item = usize>>,
    ) -> Result<RecordBatch> {
        let failed = format!("read {}", self.path.display());
        let total = self.metadata.metadata().row_group(group).num_rows() as usize;
        let selection = rows.map(|rows| RowSelection::from_consecutive_ranges(rows.map(|row| row..row + 1), total));
        let length = selection.as_ref().map_or(total, RowSelection::row_count);
        let mut positions: Vec<usize> =
            fields.iter().filter_map(|field| self.positions.get(field.name()).copied()).collect();
        positions.sort_unstable();
        positions.dedup();
        // Skipping numbers is slower than decoding them, unless the gaps are long. Texts are better skipped.
        let is_number = |position: &usize| self.metadata.schema().field(*position).data_type().is_primitive();
        let (numbers, others): (Vec<usize>, Vec<usize>) = positions.into_iter().partition(is_number);
        let mut stored = HashMap::new();
        for (positions, threshold) in [(numbers, 256), (others, 16)] {
            if length == 0 || positions.is_empty() {
                continue;
            }
            let mut builder = self
                .reader(group, positions.iter().copied())?
                .with_row_selection_policy(RowSelectionPolicy::Auto { threshold })
                .with_batch_size(length);
            if let Some(selection) = &selection {
                builder = builder.with_row_selection(selection.clone());
            }
            let mut reader = builder.build().context(&failed)?;
            let schema = arrow::array::RecordBatchReader::schema(&reader);
            let batches: Vec<RecordBatch> = reader.by_ref().collect::<Result<_, _>>().context(&failed)?;
            stored
                .extend(positions.into_iter().zip(concat_batches(&schema, &batches).context(&failed)?.into_parts().1));
        }
        let column = |field: &FieldRef| -> Result<ArrayRef> {
            match self.positions.get(field.name()).and_then(|position| stored.get(position)) {
                Some(values) => {
                    cast_with_options(values, field.data_type(), &CastOptions { safe: false, ..Default::default() })
                        .context(&failed)
                }
                None => Ok(new_null_array(field.data_type(), length)),
            }
        };
        crate::batch(
            length,
            fields.iter().map(|field| Ok((field.name().as_str(), column(field)?))).collect::<Result<Vec<_>>>()?,
        )
    }

    /// A column's encoded bytes, if they can stand in a file of ours as they are.
    fn splice(&self, source: &ParquetSource, group: usize, field: &FieldRef) -> parquet::errors::Result<Option<Chunk>> {
        let (plain, wanted) = describe(field.name(), field.data_type())?;
        let columns = self.metadata.metadata().row_group(group).columns();
        let Some(column) = self.positions.get(field.name()).and_then(|&position| columns.get(position)) else {
            return Ok(None);
        };
        if *column.column_descr() != *wanted {
            return Ok(None);
        }
        let (start, length) = column.byte_range();
        let rebased = column.clone().into_builder().set_data_page_offset(column.data_page_offset() - start as i64);
        let metadata = rebased.set_dictionary_page_offset(column.dictionary_page_offset().map(|_| 0)).build()?;
        Ok(Some(Chunk { field: plain, bytes: source.get_bytes(start, length as usize)?, metadata }))
    }
}

/// A row group of a [`RowSet`].
pub struct GroupPlace {
    pub file: usize,
    group: usize,
    pub rows: Range<u32>,
    pub bytes: u64,
    pub unpacked_bytes: u64,
}

/// Files whose rows are numbered straight through. Lists of row numbers are always in ascending order.
#[derive(Default)]
pub struct RowSet {
    pub files: Vec<DataFile>,
    pub groups: Vec<GroupPlace>,
    pub held: Option<HeldRows>,
}

/// Some of a [`RowSet`]'s rows, which are still in memory and need not be decoded.
pub struct HeldRows {
    pub rows: Vec<u32>,
    pub values: RecordBatch,
}

impl HeldRows {
    /// `None` unless it holds all of `rows` and `fields`.
    fn read(&self, fields: &[FieldRef], rows: &[u32]) -> Option<RecordBatch> {
        let position = |row| self.rows.binary_search(row).ok().map(|position| position as u32);
        let positions = UInt32Array::from(rows.iter().map(position).collect::<Option<Vec<u32>>>()?);
        let by_name: HashMap<&str, ArrayRef> = crate::columns(&self.values).collect();
        let column = |field: &FieldRef| {
            let values = by_name.get(field.name().as_str()).filter(|values| values.data_type() == field.data_type())?;
            Some((field.name().clone(), take(values, &positions, None).ok()?))
        };
        crate::batch(rows.len(), fields.iter().map(column).collect::<Option<Vec<_>>>()?).ok()
    }
}

impl RowSet {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        // Threads pay only where opening a file takes a request.
        let files: Vec<DataFile> = match paths.first().is_some_and(|path| headwater_store::is_remote(path)) {
            true => parallel_map(paths, |path| DataFile::open(path))?,
            false => paths.iter().map(|path| DataFile::open(path)).collect::<Result<_>>()?,
        };
        let mut groups = Vec::new();
        let mut start = 0u32;
        for (file, data) in files.iter().enumerate() {
            for (group, metadata) in data.metadata.metadata().row_groups().iter().enumerate() {
                let end = u32::try_from(i64::from(start) + metadata.num_rows()).ok().filter(|&end| end < u32::MAX);
                let end = end.ok_or("it has more rows than the limit of 4 billion").context("change the table")?;
                let (bytes, unpacked_bytes) = (metadata.compressed_size() as u64, metadata.total_byte_size() as u64);
                groups.push(GroupPlace { file, group, rows: start..end, bytes, unpacked_bytes });
                start = end;
            }
        }
        Ok(Self { files, groups, held: None })
    }

    pub fn rows(&self) -> usize {
        self.groups.last().map_or(0, |group| group.rows.end as usize)
    }

    /// The groups of one file.
    pub fn groups_of(&self, file: usize) -> &[GroupPlace] {
        &self.groups[self.groups.partition_point(|group| group.file < file)
            ..self.groups.partition_point(|group| group.file <= file)]
    }

    /// The rows of a group that are among `rows`, or all of it.
    pub fn read_group(&self, group: &GroupPlace, fields: &[FieldRef], rows: Option<&[u32]>) -> Result<RecordBatch> {
        let rows = rows.map(|rows| &rows[group.within(rows)]).filter(|rows| rows.len() < group.rows.len());
        if let Some(batch) = self.held.as_ref().zip(rows).and_then(|(held, rows)| held.read(fields, rows)) {
            return Ok(batch);
        }
        self.files[group.file].read(
            group.group,
            fields,
            rows.map(|rows| rows.iter().map(|row| (row - group.rows.start) as usize)),
        )
    }

    /// Reads `rows` a group at a time, in parallel, and maps each batch.
    pub fn map<R: Send>(
        &self,
        fields: &[FieldRef],
        rows: &[u32],
        map: impl Fn(RecordBatch) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let touched: Vec<&GroupPlace> = self.groups.iter().filter(|group| !group.within(rows).is_empty()).collect();
        parallel_map(&touched, |group| map(self.read_group(group, fields, Some(rows))?))
    }

    pub fn read(&self, fields: &[FieldRef], rows: &[u32]) -> Result<RecordBatch> {
        let none =
            crate::batch(0, fields.iter().map(|field| (field.name().as_str(), new_empty_array(field.data_type()))))?;
        concat_batches(none.schema_ref(), &self.map(fields, rows, Ok)?).context("gather rows")
    }

    /// A whole group's chunks for those of `fields` that its file has, encoded again only where their type has changed.
    pub fn chunks(&self, group: &GroupPlace, fields: &[FieldRef]) -> Result<Vec<Chunk>> {
        let file = &self.files[group.file];
        let source = file.source(group.group, &ProjectionMask::all())?;
        let chunk = |field: &FieldRef| match file
            .splice(&source, group.group, field)
            .context(format_args!("read {}", file.path.display()))?
        {
            Some(chunk) => Ok(chunk),
            None => Chunk::encode(field.name(), self.read_group(group, std::slice::from_ref(field), None)?.columns()),
        };
        fields.iter().filter(|field| file.has(field)).map(chunk).collect()
    }
}

impl GroupPlace {
    /// The part of `rows` that lies in the group.
    pub fn within(&self, rows: &[u32]) -> Range<usize> {
        rows.partition_point(|&row| row < self.rows.start)..rows.partition_point(|&row| row < self.rows.end)
    }
}
