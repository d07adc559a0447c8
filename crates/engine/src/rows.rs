//! A running plan's result.

use std::sync::Arc;

use arrow::{
    array::{AsArray, RecordBatch},
    compute::cast,
    datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type},
};
use datafusion::{
    execution::{SendableRecordBatchStream, SessionState},
    logical_expr::LogicalPlan,
    physical_plan::{
        common::spawn_buffered, execute_stream, execute_stream_partitioned,
        sorts::sort_preserving_merge::SortPreservingMergeExec, stream::RecordBatchStreamAdapter,
    },
};
use futures::StreamExt;
use headwater_spec::{Context, Result};
use headwater_store::block_on;

use crate::{
    Memory,
    session::{failed, physical, within},
};

/// How many batches a partition may work ahead of their reader.
const AHEAD: usize = 8;

/// A result, computed as it is iterated.
pub struct Rows {
    schema: SchemaRef,
    /// If there are several, they are merged by the row numbers in their last column.
    parts: Vec<Part>,
}

struct Part {
    stream: SendableRecordBatchStream,
    /// Rows that have been taken from the stream and not passed on.
    head: Option<RecordBatch>,
}

/// The one form that results have of each kind of value.
pub(crate) fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => plain(values),
        other => other.clone(),
    }
}

impl Rows {
    /// Runs `plan`, whose first columns get `names`. If `is_numbered`, it is sorted by its last column alone, which
    /// holds the numbers of scanned rows.
    pub(crate) fn run(
        state: &SessionState,
        memory: Memory,
        plan: &LogicalPlan,
        names: &[String],
        is_numbered: bool,
    ) -> Result<Self> {
        let (types, streams) = block_on(async {
            let (plan, context) = within(memory, physical(state, plan).await?, state)?;
            // The engine would merge row by row and copy every value, where whole runs can be passed on.
            let merge =
                plan.downcast_ref::<SortPreservingMergeExec>().filter(|_| is_numbered && plan.fetch().is_none());
            let streams = match merge {
                Some(merge) => execute_stream_partitioned(merge.input().clone(), context)?,
                None => vec![execute_stream(plan.clone(), context)?],
            };
            Ok((plan.schema(), streams.into_iter().map(|stream| spawn_buffered(stream, AHEAD)).collect::<Vec<_>>()))
        })
        .map_err(failed)?;
        let fields =
            names.iter().zip(types.fields()).map(|(name, field)| Field::new(name, plain(field.data_type()), true));
        let parts = streams.into_iter().map(|stream| Part { stream, head: None }).collect();
        Ok(Self { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), parts })
    }

    pub(crate) fn of(schema: SchemaRef, batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        let batches = futures::stream::iter(batches.map(|batch| batch.map_err(crate::session::external)));
        Self {
            parts: vec![Part { stream: Box::pin(RecordBatchStreamAdapter::new(schema.clone(), batches)), head: None }],
            schema,
        }
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Waits until every part has rows or has ended.
    pub(crate) fn fill(&mut self) -> Result<()> {
        let mut position = 0;
        while let Some(part) = self.parts.get_mut(position) {
            if part.head.as_ref().is_some_and(|head| head.num_rows() > 0) {
                position += 1;
            } else if let Some(batch) = block_on(part.stream.next()) {
                part.head = Some(batch.map_err(failed)?);
            } else {
                self.parts.swap_remove(position);
            }
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        fn numbers(batch: &RecordBatch) -> &[u64] {
            batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values()
        }
        headwater_store::check_interrupt()?;
        self.fill()?;
        let mut heads: Vec<&mut RecordBatch> = self.parts.iter_mut().filter_map(|part| part.head.as_mut()).collect();
        heads.sort_by_key(|head| numbers(head)[0]);
        let (head, length) = match &mut heads[..] {
            [] => return Ok(None),
            [only] => (only.clone(), only.num_rows()),
            [first, second, ..] => (first.clone(), numbers(first).partition_point(|&row| row <= numbers(second)[0])),
        };
        *heads[0] = head.slice(length, head.num_rows() - length);
        let arrays = head.columns().iter().zip(self.schema.fields());
        let arrays = arrays.map(|(array, field)| cast(&array.slice(0, length), field.data_type()));
        let batch = arrays.collect::<Result<_, _>>().and_then(|arrays| RecordBatch::try_new(self.schema(), arrays));
        batch.map(Some).context("give the result")
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
