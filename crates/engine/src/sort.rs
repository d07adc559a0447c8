//! A sort that stays within its memory. The engine's own merges thousands of small runs even when all rows fit,
//! and fails when its merges need memory that its runs have taken.

use std::{
    fmt,
    io::{BufReader, BufWriter, Seek},
    sync::Arc,
};

use arrow::{
    array::RecordBatch,
    compute::{cast, concat_batches, interleave_record_batch},
    datatypes::{Field, Schema, SchemaRef},
    ipc::{reader::StreamReader, writer::StreamWriter},
    row::{RowConverter, Rows, SortField},
};
use datafusion::{
    common::tree_node::TreeNodeRecursion,
    error::Result,
    execution::{
        SendableRecordBatchStream as Stream, TaskContext,
        memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool},
    },
    physical_expr::{LexOrdering, PhysicalExpr},
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties,
        metrics::{BaselineMetrics, ExecutionPlanMetricsSet},
        sorts::{sort::SortExec, streaming_merge::StreamingMergeBuilder},
        stream::RecordBatchStreamAdapter,
    },
};
use futures::{TryStreamExt, stream};
use headwater_rows::{
    size_of_rows,
    sort::{MAX_BLOCK_ROWS, MAX_BLOCKS, SortedRows},
};

/// How many runs are merged at once. Each has a few batches in memory.
const FAN_IN: usize = 64;

#[derive(Clone, Debug)]
pub struct ExternalSort {
    input: Arc<dyn ExecutionPlan>,
    order: LexOrdering,
    properties: Arc<PlanProperties>,
    /// For each partition.
    memory_bytes: usize,
}

impl ExternalSort {
    pub fn in_place_of(sort: &SortExec, memory_bytes: usize) -> Self {
        Self {
            input: sort.input().clone(),
            order: sort.expr().clone(),
            properties: sort.properties().clone(),
            memory_bytes,
        }
    }
}

impl DisplayAs for ExternalSort {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ExternalSort: {}", self.order)
    }
}

impl ExecutionPlan for ExternalSort {
    fn name(&self) -> &str {
        "ExternalSort"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children[0].clone(), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<Stream> {
        let sorter = Sorter::new(self.clone(), context.session_config().batch_size())?;
        let sorted = stream::once(sorter.sort(self.input.execute(partition, context)?)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), sorted)))
    }
}

fn retyped(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let arrays = batch.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
    Ok(RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_, _>>()?)?)
}

fn as_stream(schema: SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Stream {
    Box::pin(RecordBatchStreamAdapter::new(schema, stream::iter(batches)))
}

struct Sorter {
    plan: ExternalSort,
    /// The columns as they are held. A view would keep all of the buffers that it points into.
    held_schema: SchemaRef,
    converter: RowConverter,
    batch_rows: usize,
    /// Small batches are joined into blocks, since gathering takes time for each source.
    loose: Vec<RecordBatch>,
    blocks: Vec<RecordBatch>,
    keys: Vec<Rows>,
    held_bytes: usize,
    /// The sorted runs on disk, with how many merges each has been through.
    runs: Vec<(Stream, usize)>,
}

impl Sorter {
    fn new(plan: ExternalSort, batch_rows: usize) -> Result<Self> {
        let schema = plan.schema();
        let held = schema
            .fields()
            .iter()
            .map(|field| Field::clone(field).with_data_type(crate::rows::plain(field.data_type())));
        let key = |key: &datafusion::physical_expr::PhysicalSortExpr| {
            Ok(SortField::new_with_options(key.expr.data_type(&schema)?, key.options))
        };
        let converter = RowConverter::new(plan.order.iter().map(key).collect::<Result<_>>()?)?;
        let (held_schema, (loose, blocks, keys, runs)) =
            (Arc::new(Schema::new(held.collect::<Vec<_>>())), Default::default());
        Ok(Self { plan, held_schema, converter, batch_rows, loose, blocks, keys, held_bytes: 0, runs })
    }

    async fn sort(mut self, mut input: Stream) -> Result<Stream> {
        let (block_bytes, mut loose_bytes, mut loose_rows) = ((self.plan.memory_bytes / 16).min(8 << 20), 0, 0);
        while let Some(batch) = input.try_next().await? {
            for start in (0..batch.num_rows()).step_by(MAX_BLOCK_ROWS / 2) {
                let part = retyped(
                    &batch.slice(start, (batch.num_rows() - start).min(MAX_BLOCK_ROWS / 2)),
                    &self.held_schema,
                )?;
                (loose_bytes, loose_rows) = (loose_bytes + size_of_rows(&part), loose_rows + part.num_rows());
                self.loose.push(part);
                if loose_bytes >= block_bytes || loose_rows >= MAX_BLOCK_ROWS / 2 {
                    (loose_bytes, loose_rows) = (0, 0);
                    self.end_block()?;
                }
                if self.held_bytes >= self.plan.memory_bytes || self.blocks.len() + 1 >= MAX_BLOCKS {
                    self.spill().await?;
                }
            }
        }
        drop(input);
        self.end_block()?;
        if self.runs.is_empty() {
            return Ok(self.sorted_run(self.batch_rows));
        }
        self.spill().await?;
        self.merge(0, self.batch_rows)
    }

    fn end_block(&mut self) -> Result<()> {
        if self.loose.is_empty() {
            return Ok(());
        }
        let block = concat_batches(&self.held_schema, &std::mem::take(&mut self.loose))?;
        let original = retyped(&block, &self.plan.schema())?;
        let keys = self.plan.order.iter().map(|key| key.expr.evaluate(&original)?.into_array(block.num_rows()));
        let keys = self.converter.convert_columns(&keys.collect::<Result<Vec<_>>>()?)?;
        self.held_bytes += block.get_array_memory_size() + keys.size() + block.num_rows() * size_of::<u128>();
        self.blocks.push(block);
        self.keys.push(keys);
        Ok(())
    }

    /// Takes the blocks.
    fn sorted_run(&mut self, batch_rows: usize) -> Stream {
        let (order, blocks, schema) =
            (SortedRows::new(&std::mem::take(&mut self.keys)), std::mem::take(&mut self.blocks), self.plan.schema());
        self.held_bytes = 0;
        let gather =
            move |places: Vec<_>| retyped(&interleave_record_batch(&Vec::from_iter(&blocks), &places)?, &schema);
        as_stream(self.plan.schema(), order.into_places(batch_rows).map(gather))
    }

    async fn spill(&mut self) -> Result<()> {
        let rows: usize = self.blocks.iter().map(RecordBatch::num_rows).sum();
        let row_bytes = self.held_bytes.div_ceil(rows.max(1)).max(1);
        let batch_rows = (self.plan.memory_bytes / (3 * FAN_IN) / row_bytes).clamp(1, self.batch_rows);
        let (mut sorted, mut level) = (self.sorted_run(batch_rows), 0);
        loop {
            let mut file =
                StreamWriter::try_new(BufWriter::with_capacity(256 << 10, tempfile::tempfile()?), &self.held_schema)?;
            while let Some(batch) = sorted.try_next().await? {
                file.write(&retyped(&batch, &self.held_schema)?)?;
            }
            drop(sorted);
            let mut file = file.into_inner()?.into_inner().map_err(|cause| cause.into_error())?;
            file.rewind()?;
            let (batches, schema) = (StreamReader::try_new(BufReader::new(file), None)?, self.plan.schema());
            self.runs.push((as_stream(self.plan.schema(), batches.map(move |batch| retyped(&batch?, &schema))), level));
            match self.runs.len().checked_sub(FAN_IN).filter(|&first| self.runs[first].1 == level) {
                Some(first) => (sorted, level) = (self.merge(first, batch_rows)?, level + 1),
                None => return Ok(()),
            }
        }
    }

    /// Takes the runs from `first` on.
    fn merge(&mut self, first: usize, batch_rows: usize) -> Result<Stream> {
        let unlimited: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        StreamingMergeBuilder::new()
            .with_streams(self.runs.drain(first..).map(|(run, _)| run).collect())
            .with_schema(self.plan.schema())
            .with_expressions(&self.plan.order)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(batch_rows)
            .with_reservation(MemoryConsumer::new("merge").register(&unlimited))
            .build()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, StringViewArray};
    use datafusion::{
        datasource::memory::MemorySourceConfig,
        physical_expr::{PhysicalSortExpr, expressions::Column},
        physical_plan::collect,
    };

    use super::*;

    #[test]
    fn sorts_in_memory_in_one_merge_and_in_several() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<Option<String>> =
            (0..6000).map(|_| (random.u8(..) > 9).then(|| format!("{:020}", random.u16(..)))).collect();
        let batch = |part: &[Option<String>]| {
            headwater_rows::batch(part.len(), [("a", Arc::new(StringViewArray::from_iter(part.iter().cloned())) as _)])
                .unwrap()
        };
        let batches: Vec<RecordBatch> = values.chunks(20).map(batch).collect();
        let input =
            MemorySourceConfig::try_new_exec(std::slice::from_ref(&batches), batches[0].schema(), None).unwrap();
        let sort = SortExec::new([PhysicalSortExpr::new_default(Arc::new(Column::new("a", 0)))].into(), input);
        values.sort();
        for memory in [1 << 30, 100_000, 1000] {
            let sorted =
                headwater_store::block_on(collect(Arc::new(ExternalSort::in_place_of(&sort, memory)), Arc::default()))
                    .unwrap();
            let found = sorted.iter().flat_map(|batch| batch.column(0).as_string_view());
            assert!(found.eq(values.iter().map(Option::as_deref)), "{memory}");
        }
    }
}
