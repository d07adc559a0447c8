//! Lets the engine read a source that is cut into jobs in order, and decoded on any thread.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use arrow::{
    array::{RecordBatch, RecordBatchOptions, UInt64Array},
    datatypes::{DataType, Field, FieldRef, Schema, SchemaRef},
};
use async_trait::async_trait;
use datafusion::{
    catalog::{Session, TableProvider},
    common::{Statistics, stats::Precision, tree_node::TreeNodeRecursion},
    datasource::TableType,
    error::Result as EngineResult,
    execution::{SendableRecordBatchStream, TaskContext},
    physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr, expressions::Column},
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
        execution_plan::{Boundedness, EmissionType},
        statistics::StatisticsArgs,
        stream::RecordBatchStreamAdapter,
    },
    prelude::Expr,
};
use futures::StreamExt;
use headwater_spec::{Error, Result};
use tokio::sync::{Mutex, mpsc};

use crate::session::external;

/// A row's number is its scan's, its job's, and its place in the job.
const JOB_SHIFT: u32 = 28;
const SCAN_SHIFT: u32 = 52;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
pub type Job = Box<dyn FnOnce() -> Result<Batches> + Send>;
pub type Jobs = Box<dyn Iterator<Item = Result<Job>> + Send>;

/// A guess, which chooses the size of batches and the side of a join that is held in memory.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub rows: usize,
    pub row_bytes: usize,
}

pub trait Readable: Send + Sync {
    fn fields(&self) -> Vec<FieldRef>;

    fn size(&self) -> Size;

    /// The Parquet files that hold just its rows and columns, as they are.
    fn parquet_files(&self) -> Option<Vec<std::path::PathBuf>> {
        None
    }

    /// Starts a read, whose batches have just `fields`. It is called on a thread of its own, and may block.
    fn open(self: Arc<Self>, fields: Vec<FieldRef>) -> Result<Jobs>;
}

/// A source as a table, whose last column numbers its rows in order.
#[derive(Clone)]
pub(crate) struct Numbered {
    source: Arc<dyn Readable>,
    fields: Vec<FieldRef>,
    /// The same columns under the names that the plan has for them.
    schema: SchemaRef,
    first_number: u64,
}

impl Numbered {
    /// `names` has one more than `fields`. The rows of a later `scan` come after those of an earlier one.
    pub fn new(source: Arc<dyn Readable>, fields: Vec<FieldRef>, names: &[String], scan: usize) -> Self {
        let types = fields.iter().map(|field| (field.data_type().clone(), true)).chain([(DataType::UInt64, false)]);
        let named = names.iter().zip(types).map(|(name, (data_type, nullable))| Field::new(name, data_type, nullable));
        let schema = Arc::new(Schema::new(named.collect::<Vec<_>>()));
        Self { source, fields, schema, first_number: (scan as u64) << SCAN_SHIFT }
    }
}

impl fmt::Debug for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Source")
    }
}

#[async_trait]
impl TableProvider for Numbered {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..=self.fields.len()).collect());
        let schema = Arc::new(self.schema.project(&columns)?);
        let numbers_at = columns.iter().position(|&column| column == self.fields.len());
        let order =
            |at| [PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(at).name(), at))).nulls_last()];
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(schema.clone(), numbers_at.map(order)),
            Partitioning::UnknownPartitioning(session.config().target_partitions()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let fields = columns.iter().filter_map(|&column| self.fields.get(column).cloned()).collect();
        let table = Self { fields, schema, ..self.clone() };
        Ok(Arc::new(Scan { table, numbers_at, properties: Arc::new(properties), jobs: OnceLock::new() }))
    }
}

/// Each job, with the number of its first row.
type Queue = Arc<Mutex<mpsc::Receiver<(Result<Job>, u64)>>>;

/// Each partition takes the next job when it is free, so its rows are in order.
#[derive(Debug)]
struct Scan {
    table: Numbered,
    numbers_at: Option<usize>,
    properties: Arc<PlanProperties>,
    jobs: OnceLock<Queue>,
}

/// A library's panic on a damaged file must not look like the end of the rows.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(Error::data("a source could not be decoded")))
}

impl Scan {
    fn start(&self) -> Queue {
        let (sender, receiver) = mpsc::channel(self.properties.partitioning.partition_count() * 2);
        let Numbered { source, fields, first_number, .. } = self.table.clone();
        std::thread::spawn(move || {
            let read = guarded(|| {
                for (job, number) in source.open(fields)?.zip((first_number..).step_by(1 << JOB_SHIFT)) {
                    if sender.blocking_send((Ok(job?), number)).is_err() {
                        break;
                    }
                }
                Ok(())
            });
            read.map_err(|error| sender.blocking_send((Err(error), 0)).ok()).ok();
        });
        Arc::new(Mutex::new(receiver))
    }
}

impl DisplayAs for Scan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Scan: {:?}", self.table.fields.iter().map(|field| field.name()).collect::<Vec<_>>())
    }
}

impl ExecutionPlan for Scan {
    fn name(&self) -> &str {
        "Scan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> EngineResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// A recursive query reads its input again for each round.
    fn reset_state(self: Arc<Self>) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let (table, properties) = (self.table.clone(), self.properties.clone());
        Ok(Arc::new(Self { table, numbers_at: self.numbers_at, properties, jobs: OnceLock::new() }))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> EngineResult<Arc<Statistics>> {
        let (rows, schema) = (self.table.source.size().rows, &self.table.schema);
        let width: usize = schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(24)).sum();
        let statistics = Statistics::new_unknown(schema).with_num_rows(Precision::Inexact(rows));
        Ok(Arc::new(statistics.with_total_byte_size(Precision::Inexact(rows.saturating_mul(width)))))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> EngineResult<SendableRecordBatchStream> {
        let (schema, numbers_at) = (self.table.schema.clone(), self.numbers_at);
        let jobs = futures::stream::unfold(self.jobs.get_or_init(|| self.start()).clone(), async |queue| {
            let job = queue.lock().await.recv().await;
            job.map(|job| (job, queue))
        });
        let batches = jobs.flat_map(move |(job, mut number)| {
            let mut batches = guarded(|| job?()).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
            let schema = schema.clone();
            let numbered = move |batch: Result<RecordBatch>| {
                let (_, mut arrays, rows) = batch.map_err(external)?.into_parts();
                let numbers = || Arc::new(UInt64Array::from_iter_values(number..number + rows as u64));
                numbers_at.into_iter().for_each(|at| arrays.insert(at, numbers()));
                number += rows as u64;
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?)
            };
            let next = move || guarded(|| batches.next().transpose()).transpose();
            futures::stream::iter(std::iter::from_fn(next).map(numbered))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.table.schema.clone(), batches)))
    }
}
