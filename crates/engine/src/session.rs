//! The engine's settings, and its errors as ours.

use std::sync::Arc;

use datafusion::{
    common::{
        DFSchema,
        tree_node::{
            Transformed, TreeNode,
            TreeNodeRecursion::{Continue, Stop},
        },
    },
    error::DataFusionError,
    execution::{
        SessionState, SessionStateBuilder, TaskContext, disk_manager::DiskManagerBuilder, memory_pool::FairSpillPool,
        runtime_env::RuntimeEnvBuilder,
    },
    logical_expr::{LogicalPlan, UNNAMED_TABLE, simplify::SimplifyContext},
    optimizer::simplify_expressions::ExprSimplifier,
    physical_expr::PhysicalExpr,
    physical_plan::{
        ExecutionPlan, ExecutionPlanProperties, aggregates::AggregateExec, joins::HashJoinExec, sorts::sort::SortExec,
    },
    prelude::{Expr, SessionConfig},
};
use deltalake_core::delta_datafusion::planner::DeltaPlanner;
use headwater_spec::{Error, Result};

use crate::{dialect, sort::ExternalSort};

const OUT_OF_MEMORY: &str = "the work does not fit in the memory limit";
/// What the program, its readers and its writers take outside the engine's accounts.
const OVERHEAD_BYTES: usize = 100 << 20;

/// How much memory a run may take. Past it, work spills to the temporary folder.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub bytes: usize,
    /// Joins by sorting, which can spill, and not by hashing, which is faster.
    pub is_frugal: bool,
}

impl Memory {
    pub const SMALLEST: usize = 200_000_000;

    pub fn new(bytes: usize) -> Self {
        Self { bytes: bytes.max(Self::SMALLEST), is_frugal: false }
    }

    pub fn frugal(self) -> Self {
        Self { is_frugal: true, ..self }
    }

    /// The part for each of `workers` that run at once.
    pub fn shared_by(self, workers: usize) -> Self {
        Self { bytes: OVERHEAD_BYTES + self.bytes.saturating_sub(OVERHEAD_BYTES) / workers.max(1), ..self }
    }

    /// What the engine may hold. It does not count all that it takes, and freed memory is not returned at once.
    pub fn pool_bytes(self) -> usize {
        (self.bytes.saturating_sub(OVERHEAD_BYTES) / 2).max(24 << 20)
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new(2_000_000_000)
    }
}

pub fn is_out_of_memory(error: &Error) -> bool {
    error.message == OUT_OF_MEMORY
}

/// A query that cannot be planned is the user's to correct; one that fails while running is not.
pub(crate) fn failed(cause: DataFusionError) -> Error {
    let cause = cause.find_root();
    let message = cause.strip_backtrace();
    let message = ["\nThis issue was likely", "\n\tCandidate functions", " You might need to add explicit"]
        .iter()
        .fold(message.as_str(), |message, end| message.split(end).next().unwrap_or(message));
    let message = ["Error during planning: ", "Arrow error: ", "Execution error: ", "Schema error: ", "Cast error: "]
        .iter()
        .fold(message, |message, start| message.strip_prefix(start).unwrap_or(message));
    // The rest lists each signature that was tried.
    let unmatched =
        message.split_once("Function '").and_then(|(_, rest)| rest.split_once("' failed to match any signature"));
    let short = unmatched.map(|(name, _)| format!("{name}() does not take values of that type"));
    let message = short.as_deref().unwrap_or(message);
    let error = match cause {
        DataFusionError::External(ours) if ours.is::<Error>() => {
            ours.downcast_ref().cloned().unwrap_or(Error::data(message))
        }
        DataFusionError::SQL(cause, _) => {
            Error::definition(format!("invalid SQL: {}", cause.to_string().trim_start_matches("sql parser error: ")))
        }
        DataFusionError::Plan(_) | DataFusionError::SchemaError(..) | DataFusionError::NotImplemented(_) => {
            Error::definition(message)
        }
        DataFusionError::ResourcesExhausted(_) => Error::system(OUT_OF_MEMORY).remedy("raise --memory-limit"),
        DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => Error::system(message),
        _ => Error::data(message),
    };
    Error { message: error.message.replace(&format!("{UNNAMED_TABLE}."), ""), ..error }
}

/// One of our errors, to be passed through the engine.
pub(crate) fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// With the engine's own functions and operators.
pub(crate) fn plain_builder() -> SessionStateBuilder {
    let mut config = SessionConfig::new().with_default_catalog_and_schema("lake", "silver");
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.default_null_ordering = "nulls_last".to_owned();
    options.execution.time_zone = Some("UTC".to_owned());
    // Scans are parallel already, and dealing their batches out again would lose their order.
    options.optimizer.enable_round_robin_repartition = false;
    SessionStateBuilder::new().with_config(config).with_default_features()
}

pub(crate) fn session(memory: Memory) -> Result<SessionState> {
    let mut builder = dialect::install(plain_builder(), false);
    if let Some(options) = builder.config().as_mut().map(SessionConfig::options_mut) {
        options.optimizer.prefer_hash_join = !memory.is_frugal;
        // One table for all partitions spares dealing out the other side, and can be an array if its keys are dense.
        options.optimizer.hash_join_single_partition_threshold =
            if memory.is_frugal { 0 } else { memory.pool_bytes() / 8 };
        // The pool is divided between partitions, and each needs room to merge what it has spilled.
        let execution = &mut options.execution;
        execution.target_partitions = execution.target_partitions.min(memory.pool_bytes() / (32 << 20)).max(2);
        // Keeps a core busy while a join's table is being built.
        execution.hash_join_buffering_capacity = if memory.pool_bytes() > 256 << 20 { 4 << 20 } else { 0 };
        // With many groups, grouping in each partition first only does the work twice.
        execution.skip_partial_aggregation_probe_ratio_threshold = 0.5;
    }
    let mut state = builder.with_query_planner(DeltaPlanner::new()).build();
    state.mark_start_execution();
    Ok(state)
}

pub(crate) async fn physical(
    state: &SessionState,
    plan: &LogicalPlan,
) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
    let planned = async {
        let optimized = dialect::floats::in_plan(state.optimize(plan)?)?;
        state.query_planner().create_physical_plan(&optimized, state).await
    };
    planned.await.map_err(|cause| {
        let is_subquery = |node: &LogicalPlan| matches!(node, LogicalPlan::Subquery(_));
        let found = |node: &LogicalPlan| Ok(if is_subquery(node) { Stop } else { Continue });
        // The query's own names have been resolved by now.
        let is_ours = matches!(cause.find_root(), DataFusionError::SchemaError(..) | DataFusionError::NotImplemented(_));
        if !is_ours || !matches!(plan.apply_with_subqueries(found), Ok(Stop)) {
            return cause;
        }
        let remedy = "write it as a join or a window; IN and EXISTS work in WHERE, and a single value may be tied to the outer row by =";
        external(Error::definition("a subquery of this form cannot be run").remedy(remedy))
    })
}

/// The plan with our sort in it, and the context in which it keeps to `memory`.
pub(crate) fn within(
    memory: Memory,
    plan: Arc<dyn ExecutionPlan>,
    state: &SessionState,
) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>), DataFusionError> {
    fn whole_sort(node: &Arc<dyn ExecutionPlan>) -> Option<&SortExec> {
        node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none())
    }
    let (mut sorters, mut hashes) = (0, false);
    plan.apply(|node| {
        sorters += whole_sort(node).map_or(0, |_| node.output_partitioning().partition_count());
        hashes |= node.is::<HashJoinExec>() || node.is::<AggregateExec>();
        Ok(Continue)
    })?;
    let pool = memory.pool_bytes();
    let for_sorts = if sorters == 0 {
        0
    } else if hashes {
        pool / 2
    } else {
        pool / 8 * 7
    };
    let plan = plan.transform_up(|node| {
        let own = whole_sort(&node).map(|sort| Arc::new(ExternalSort::in_place_of(sort, for_sorts / sorters)) as _);
        Ok(own.map_or(Transformed::no(node), Transformed::yes))
    })?;
    let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env())
        .with_memory_pool(Arc::new(FairSpillPool::new(pool - for_sorts)));
    let runtime =
        runtime.with_disk_manager_builder(DiskManagerBuilder::default().with_max_temp_directory_size(u64::MAX));
    Ok((plan.data, Arc::new(TaskContext::from(state).with_runtime(runtime.build_arc()?))))
}

/// An expression that can be evaluated on batches of `schema`, outside any plan.
pub(crate) fn compile(
    state: &SessionState,
    expression: Expr,
    schema: &DFSchema,
) -> Result<Arc<dyn PhysicalExpr>, DataFusionError> {
    let context = SimplifyContext::builder().with_schema(Arc::new(schema.clone())).with_current_time().build();
    let simplifier = ExprSimplifier::new(context);
    let simplified = simplifier.simplify(simplifier.coerce(expression, schema)?)?;
    state.create_physical_expr(dialect::floats::in_expression(simplified, schema)?, schema)
}
