//! A source whose types are told from its values, by the reader that entities use.
//!
//! Its columns are first those of its head. A run checks every value that it reads, and if one needs another type,
//! the run fails or is not confirmed, and is tried again.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicIsize, Ordering::Relaxed},
    },
};

use arrow::{
    array::{BooleanArray, RecordBatch},
    compute::filter_record_batch,
    datatypes::{DataType, Field, FieldRef},
};
use headwater_engine::{Batches, Job, Jobs, Readable, Size};
use headwater_formats::{Chunk, ColumnInfo, Layout, Piece, arrow_type};
use headwater_rows::{parallel_map, threads};
use headwater_spec::{Context, Error, Result, names};
use parking_lot::Mutex;

use super::files::Files;

/// Each chunk, with the position of its file.
pub type Chunks = Box<dyn Iterator<Item = Result<(usize, Chunk)>> + Send>;

/// Where the values come from.
pub trait Delivery: Send + Sync {
    fn layout(&self) -> Result<Layout>;

    /// The first few rows, and how many times that the whole may be.
    fn head(&self, layout: &Arc<Layout>) -> Result<(Chunks, f64)>;

    /// `wanted` are the delivered names of the columns that must be there, if not all.
    fn chunks(&self, layout: &Arc<Layout>, wanted: Option<HashSet<String>>) -> Result<Chunks>;

    fn files(&self) -> &Files;

    /// The name of the column at `position` of `count`, where it is not the delivered one.
    fn name(&self, _position: usize, _count: usize) -> Option<String> {
        None
    }

    fn skips_bad_rows(&self) -> bool {
        false
    }

    /// Whether more rows could change the columns, even though no value has failed to fit.
    fn may_hold_surprises(&self) -> bool {
        true
    }

    /// Lets go of whatever it holds open.
    fn close(&self) {}
}

#[derive(Clone)]
struct Column {
    info: Arc<ColumnInfo>,
    field: FieldRef,
}

/// One try at reading. Threads of an earlier try may still be running, so each has its own.
struct Pass {
    layout: Arc<Layout>,
    columns: Vec<Column>,
    /// The names, in the layout, of the columns that scans have asked for.
    wanted: Mutex<HashSet<String>>,
    /// The scans and jobs that have begun and not ended.
    unfinished: AtomicIsize,
    /// The rows that were left out, by file and line.
    skipped: Mutex<BTreeMap<(usize, u64), Error>>,
}

pub struct Typed {
    delivery: Box<dyn Delivery>,
    layout: Mutex<Arc<Layout>>,
    pass: Mutex<Arc<Pass>>,
    size: Size,
}

/// The reader's remedies are written for entities.
fn for_pipelines(mut error: Error) -> Error {
    error.remedy = error.remedy.map(|remedy| match remedy.contains("field's `type`") || remedy.contains("rebuild") {
        true => "correct the value, or under `options` set `types`, `null_values` or `date_format`".to_owned(),
        false => remedy.replace("`read`", "`options`"),
    });
    error
}

fn changed() -> Error {
    Error::data("a source changed while it was being read").remedy("run again once it is complete")
}

impl Pass {
    fn new(delivery: &dyn Delivery, layout: Arc<Layout>) -> Arc<Self> {
        let (known, mut columns) = (layout.columns_so_far(), Vec::<Column>::new());
        let mut taken = HashSet::new();
        for (position, (info, data_type)) in known.iter().enumerate() {
            // A header is kept as it is written. Nested, blank and repeated ones have the names that tables give them.
            let is_plain = names::clean(&info.delivered_as) == info.name
                || info.name.starts_with(&format!("{}_", info.delivered_as));
            let written =
                Some(info.delivered_as.trim()).filter(|name| is_plain && !name.is_empty() && !taken.contains(*name));
            let name = delivery.name(position, known.len()).unwrap_or_else(|| written.unwrap_or(&info.name).to_owned());
            taken.insert(name.clone());
            columns.push(Column {
                info: info.clone(),
                field: Field::new(name, data_type.map_or(DataType::Null, arrow_type), true).into(),
            });
        }
        let (wanted, unfinished, skipped) = Default::default();
        Arc::new(Self { layout, columns, wanted, unfinished, skipped })
    }

    /// Whether a plan made on these columns is still right.
    fn holds(&self, delivery: &dyn Delivery, layout: &Arc<Layout>) -> bool {
        let now = Self::new(delivery, layout.clone());
        self.columns.iter().map(|column| &column.field).eq(now.columns.iter().map(|column| &column.field))
    }

    /// Fails on a bad row, or else gives the rows to keep if some are left out.
    fn good_rows(&self, delivery: &dyn Delivery, file: usize, piece: &mut Piece) -> Result<Option<BooleanArray>> {
        if piece.faults.is_empty() && piece.unparsed.is_empty() {
            return Ok(None);
        }
        let faults = piece.faults.iter().map(|fault| fault.error.clone().at_line(piece.lines[fault.row]));
        let errors = faults.chain(piece.unparsed.drain(..).map(|row| row.error));
        let mut errors: BTreeMap<_, _> = errors.map(|error| ((file, error.place.line.unwrap_or(0)), error)).collect();
        if let Some((_, first)) = errors.first_key_value().filter(|_| !delivery.skips_bad_rows()) {
            return Err(first.clone());
        }
        self.skipped.lock().append(&mut errors);
        let mut kept = vec![true; piece.tables[0].rows];
        piece.faults.iter().for_each(|fault| kept[fault.row] = false);
        Ok(Some(kept.into()))
    }

    fn decode(
        &self,
        delivery: &dyn Delivery,
        (file, chunk): (usize, Chunk),
        fields: &[FieldRef],
    ) -> Result<Vec<RecordBatch>> {
        let column_of = |field: &FieldRef| self.columns.iter().find(|column| column.field.name() == field.name());
        let columns: Vec<Option<&Column>> = fields.iter().map(column_of).collect();
        let mut batches = Vec::new();
        chunk.decode(&self.layout, &mut |mut piece| {
            let kept = self.good_rows(delivery, file, &mut piece)?;
            let table = &piece.tables[0];
            let delivered: foldhash::HashMap<&str, _> =
                table.columns.iter().map(|(info, array)| (info.name.as_str(), array)).collect();
            let array = |position: usize| (*delivered.get(columns[position]?.info.name.as_str())?).clone();
            let fits = |(position, field): (usize, &FieldRef)| {
                array(position).is_none_or(|array| array.data_type() == field.data_type())
            };
            if !fields.iter().enumerate().all(fits) || (self.layout.is_stale() && !fields.is_empty()) {
                return Err(changed());
            }
            let batch = delivery.files().batch(file, table.rows, fields, array)?;
            batches.push(
                kept.map_or(Ok(batch.clone()), |kept| filter_record_batch(&batch, &kept)).context("leave out rows")?,
            );
            Ok(())
        })?;
        Ok(batches)
    }

    fn delivered_names(&self) -> HashSet<String> {
        let wanted = self.wanted.lock();
        let columns = self.columns.iter().filter(|column| wanted.contains(&column.info.name));
        // Even counting rows takes a column.
        columns
            .chain(self.columns.first().filter(|_| wanted.is_empty()))
            .map(|column| column.info.delivered_as.clone())
            .collect()
    }
}

impl Typed {
    pub fn open(delivery: Box<dyn Delivery>) -> Result<Arc<Self>> {
        let layout = Arc::new(delivery.layout()?);
        let blank = Pass::new(&*delivery, layout.clone());
        let read_head = || {
            let (chunks, scale) = delivery.head(&layout)?;
            let (mut rows, mut bytes) = (0, 0);
            for chunk in chunks {
                let (file, chunk) = chunk?;
                chunk.decode(&layout, &mut |mut piece| {
                    blank.good_rows(&*delivery, file, &mut piece)?;
                    let arrays = piece.tables[0].columns.iter().filter_map(|(_, array)| array.as_ref());
                    bytes += arrays.map(|array| array.get_buffer_memory_size()).sum::<usize>();
                    rows += piece.tables[0].rows;
                    Ok(())
                })?;
            }
            Ok(Size { rows: (rows as f64 * scale) as usize, row_bytes: bytes / rows.max(1) })
        };
        let size = read_head().map_err(for_pipelines)?;
        let source = Self { delivery, layout: Mutex::new(layout), pass: Mutex::new(blank), size };
        if source.layout.lock().columns_so_far().is_empty() {
            source.learn(true)?;
        }
        source.restart();
        if source.pass().columns.is_empty() {
            let place =
                source.delivery.files().paths.first().map_or("the source".into(), |path| path.to_string_lossy());
            return Err(Error::data("it has no header and no records, so its columns are unknown").in_file(place));
        }
        Ok(Arc::new(source))
    }

    fn pass(&self) -> Arc<Pass> {
        self.pass.lock().clone()
    }

    /// Takes on the columns that are now known.
    pub fn restart(&self) {
        let layout = self.layout.lock().clone();
        let pass = Pass::new(&*self.delivery, layout.clone());
        layout.restart();
        *self.pass.lock() = pass;
    }

    pub fn confirm(&self) -> Result<Option<Vec<Error>>> {
        let (pass, layout) = (self.pass(), self.layout.lock().clone());
        self.delivery.close();
        // Rows that were never read could show that those which were mean something else.
        if pass.unfinished.load(Relaxed) > 0 && layout.has_doubts() && self.learn(false)? {
            return Ok(None);
        }
        let settled = layout.settle(1).map_err(for_pipelines)?.filter(|_| pass.holds(&*self.delivery, &layout));
        let skipped = pass.skipped.lock();
        let left_out = skipped.first_key_value().map(|((file, _), first)| {
            let message = format!("{}; {} such rows were left out", first.message, skipped.len());
            Error { message, remedy: None, ..first.clone() }.in_file(self.delivery.files().paths[*file].display())
        });
        Ok(settled.map(|settled| settled.notices.into_iter().map(for_pipelines).chain(left_out).collect()))
    }

    pub fn notices(&self) -> Vec<Error> {
        let settled = self.layout.lock().settle(1).ok().flatten();
        settled.into_iter().flat_map(|settled| settled.notices).map(for_pipelines).collect()
    }

    /// Reads every row for its types. True if a plan on the pass's columns was wrong.
    pub fn learn(&self, reads_all_columns: bool) -> Result<bool> {
        let (pass, layout) = (self.pass(), self.layout.lock().clone());
        let was_wrong = layout.is_stale() || !pass.holds(&*self.delivery, &layout);
        if !was_wrong && !self.delivery.may_hold_surprises() {
            return Ok(false);
        }
        let wanted = pass.wanted.lock().clone();
        layout.read_only(|name| reads_all_columns || wanted.contains(name));
        layout.restart();
        let chunks = self
            .delivery
            .chunks(&layout, (!reads_all_columns).then(|| pass.delivered_names()))
            .map_err(for_pipelines)?;
        let (chunks, first_error) = (Mutex::new(chunks.enumerate()), Mutex::new(BTreeMap::new()));
        parallel_map(&vec![(); threads()], |()| {
            while let Some((position, chunk)) =
                { first_error.lock().is_empty() }.then(|| chunks.lock().next()).flatten()
            {
                let failure = chunk.and_then(|chunk| pass.decode(&*self.delivery, chunk, &[])).err();
                first_error.lock().extend(failure.map(|error| (position, error)));
            }
            Ok(())
        })?;
        first_error.into_inner().into_values().next().map_or(Ok(()), |error| Err(for_pipelines(error)))?;
        let is_settled = layout.settle(1).map_err(for_pipelines)?.is_some();
        Ok(was_wrong || !is_settled || !pass.holds(&*self.delivery, &layout))
    }
}

impl Readable for Typed {
    fn fields(&self) -> Vec<FieldRef> {
        self.delivery.files().with_constants(self.pass().columns.iter().map(|column| column.field.clone()).collect())
    }

    fn size(&self) -> Size {
        self.size
    }

    fn open(self: Arc<Self>, fields: Vec<FieldRef>) -> Result<Jobs> {
        let pass = self.pass();
        pass.unfinished.fetch_add(1, Relaxed);
        let mut wanted = pass.wanted.lock();
        let asked = pass.columns.iter().filter(|column| fields.iter().any(|field| field.name() == column.field.name()));
        wanted.extend(asked.map(|column| column.info.name.clone()));
        pass.layout.read_only(|name| wanted.contains(name));
        drop(wanted);
        let mut chunks = self.delivery.chunks(&pass.layout, Some(pass.delivered_names())).map_err(for_pipelines)?;
        let fields = Arc::<[FieldRef]>::from(fields);
        Ok(Box::new(std::iter::from_fn(move || {
            let next = chunks.next();
            pass.unfinished.fetch_add(if next.is_some() { 1 } else { -1 }, Relaxed);
            let (source, pass, fields) = (self.clone(), pass.clone(), fields.clone());
            let job = move |chunk| {
                Box::new(move || {
                    let batches = pass.decode(&*source.delivery, chunk, &fields).map_err(for_pipelines)?;
                    pass.unfinished.fetch_sub(1, Relaxed);
                    Ok(Box::new(batches.into_iter().map(Ok)) as Batches)
                }) as Job
            };
            Some(next?.map(job).map_err(for_pipelines))
        })))
    }
}
