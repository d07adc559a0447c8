//! Rows spread over files, one in a folder `column=value` for each partition.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use arrow::{
    array::{Array, RecordBatch, UInt32Array},
    compute::take_record_batch,
    datatypes::FieldRef,
    row::{RowConverter, SortField},
};
use headwater_formats::spell;
use headwater_rows::{Encoding, RowWriter, parallel_map};
use headwater_spec::{Context, Error, Result};
use headwater_store as store;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_PARTITIONS: usize = 100_000;
const SPLIT: &str = "split the rows into partitions";
/// What Hive escapes in a folder's name.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'[')
    .add(b']')
    .add(b'^')
    .add(b'{');

/// A file that is open only while it is written to, so that there may be any number.
pub struct Reopened(PathBuf);

impl Write for Reopened {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        File::options().create(true).append(true).open(&self.0)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Part {
    written: Written,
    writer: RowWriter<BufWriter<Reopened>>,
}

pub struct Written {
    /// Relative to the root.
    pub folder: PathBuf,
    /// Each partition column's name, and its value as text.
    pub values: HashMap<String, Option<String>>,
    pub stats: String,
}

pub struct Parts {
    /// The files are `root/column=value/name`.
    root: PathBuf,
    name: String,
    fields: Vec<FieldRef>,
    partition_by: Vec<usize>,
    /// The other columns, which the files hold.
    stored: Vec<usize>,
    encoding: Encoding,
    keys: RowConverter,
    positions: HashMap<Vec<u8>, usize>,
    parts: Vec<Mutex<Part>>,
    held_bytes: usize,
    most_held_bytes: usize,
}

impl Parts {
    pub fn new(
        (root, name): (PathBuf, String),
        fields: Vec<FieldRef>,
        partition_by: Vec<usize>,
        encoding: Encoding,
        most_held_bytes: usize,
    ) -> Result<Self> {
        let stored: Vec<usize> = (0..fields.len()).filter(|column| !partition_by.contains(column)).collect();
        if stored.is_empty() {
            return Err(Error::definition("`partition_by` leaves no column for the files"));
        }
        let keys = RowConverter::new(
            partition_by.iter().map(|&column| SortField::new(fields[column].data_type().clone())).collect(),
        )
        .context(SPLIT)?;
        let (positions, parts) = Default::default();
        Ok(Self {
            root,
            name,
            fields,
            partition_by,
            stored,
            encoding,
            keys,
            positions,
            parts,
            held_bytes: 0,
            most_held_bytes,
        })
    }

    /// Starts the partition that a row belongs to.
    fn add(&mut self, batch: &RecordBatch, row: usize) -> Result<()> {
        if self.parts.len() == MAX_PARTITIONS {
            return Err(Error::data(format!("there are more partitions than the limit of {MAX_PARTITIONS}"))
                .remedy("partition by a column with fewer values"));
        }
        let (mut folder, mut values) = (PathBuf::new(), HashMap::new());
        for &column in &self.partition_by {
            let (name, text) = (self.fields[column].name(), spell(&batch.column(column).slice(row, 1), true)?);
            let value = text.is_valid(0).then(|| text.value(0).to_owned());
            let escaped = value
                .as_ref()
                .map_or(NULL_PARTITION.to_owned(), |value| utf8_percent_encode(value, ESCAPED).to_string());
            folder.push(format!("{}={escaped}", utf8_percent_encode(name, ESCAPED)));
            values.insert(name.clone(), value);
        }
        store::create_folder(&self.root.join(&folder))
            .context(format_args!("create the folder {}", folder.display()))?;
        let file = BufWriter::new(Reopened(self.root.join(&folder).join(&self.name)));
        let writer = RowWriter::new(
            file,
            self.stored.iter().map(|&column| self.fields[column].clone()).collect(),
            self.encoding,
        )?;
        self.parts.push(Mutex::new(Part { written: Written { folder, values, stats: String::new() }, writer }));
        Ok(())
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if self.partition_by.is_empty() {
            self.parts.is_empty().then(|| self.add(&batch, 0)).transpose()?;
            return self.parts[0].get_mut().writer.write(batch);
        }
        let keys =
            self.keys.convert_columns(batch.project(&self.partition_by).context(SPLIT)?.columns()).context(SPLIT)?;
        let mut rows = Vec::with_capacity(batch.num_rows());
        for (row, key) in keys.iter().enumerate() {
            if !self.positions.contains_key(key.data()) {
                self.positions.insert(key.data().to_vec(), self.parts.len());
                self.add(&batch, row)?;
            }
            rows.push((self.positions[key.data()], row as u32));
        }
        rows.sort_unstable();
        let order = UInt32Array::from_iter_values(rows.iter().map(|(_, row)| *row));
        let sorted =
            batch.project(&self.stored).and_then(|stored| take_record_batch(&stored, &order)).context(SPLIT)?;
        let mut start = 0;
        for run in rows.chunk_by(|a, b| a.0 == b.0) {
            self.parts[run[0].0].get_mut().writer.write(sorted.slice(start, run.len()))?;
            start += run.len();
            self.held_bytes += 200 * sorted.num_columns();
        }
        self.held_bytes += sorted.get_array_memory_size();
        if self.held_bytes > self.most_held_bytes {
            self.held_bytes = 0;
            parallel_map(&self.parts, |part| part.lock().writer.flush())?;
        }
        Ok(())
    }

    /// Ends and syncs the files.
    pub fn finish(&mut self) -> Result<Vec<Written>> {
        let parts: Vec<_> = self.parts.drain(..).map(|part| Mutex::new(Some(part.into_inner()))).collect();
        let finish = |Part { written, writer }| {
            let path = self.root.join(&written.folder).join(&self.name);
            let sync = |file: &mut BufWriter<Reopened>| {
                let synced = file.flush().and_then(|()| File::open(&path)?.sync_all());
                synced
                    .and_then(|()| store::sync_folder(&self.root.join(&written.folder)))
                    .context(format_args!("write {}", path.display()))
            };
            Ok(Written { stats: writer.finish(sync)?, ..written })
        };
        Ok(parallel_map(&parts, |part| part.lock().take().map(finish).transpose())?.into_iter().flatten().collect())
    }
}
