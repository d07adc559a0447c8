use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::{
    catalog::{Session, TableProvider},
    common::tree_node::{Transformed, TransformedResult, TreeNode},
    datasource::TableType,
    error::Result,
    physical_plan::{ExecutionPlan, ExecutionPlanProperties, empty::EmptyExec},
    prelude::Expr,
};
use deltalake_core::delta_datafusion::DeltaCdfTableProvider;

/// A table's change feed. The library's plan has a scan with no partitions for each kind of file that
/// the feed happens to lack, and the engine cannot sort such a scan.
#[derive(Debug)]
pub struct Feed(pub DeltaCdfTableProvider);

#[async_trait]
impl TableProvider for Feed {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.0.scan(session, projection, &[], limit).await?;
        let fill = |node: Arc<dyn ExecutionPlan>| match node.output_partitioning().partition_count() {
            0 => Ok(Transformed::yes(Arc::new(EmptyExec::new(node.schema())) as _)),
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(fill).data()
    }
}
