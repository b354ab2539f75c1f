//! Answers a scan whose filters list keys from the node's key state.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use lough_client::Client;
use lough_common::{Table, TableName};

use super::keys;
use crate::failure::Failure;

/// The rows that a lookup found. It is made while the query is planned, because only its answer tells
/// whether the table has to be scanned after all.
#[derive(Debug)]
pub struct Lookup {
    table: TableName,
    keys: RecordBatch,
    rows: RecordBatch,
    properties: Arc<PlanProperties>,
}

impl Lookup {
    /// `None` if the filters list no keys, or too many rows have them.
    pub async fn attempt(
        client: &Client,
        table: &Table,
        columns: &[usize],
        filters: &[Expr],
    ) -> Result<Option<Self>, Failure> {
        let key = table.schema.primary_key();
        let Some(keys) = keys::listed(table, key, filters)? else { return Ok(None) };
        // Whole partitions are read better from their files, a column at a time.
        let (prefix, rest) = key.split_at(keys.num_columns());
        if !rest.is_empty() && prefix.iter().all(|column| table.partition_key.contains(column)) {
            return Ok(None);
        }
        let rows = match keys.num_rows() {
            0 => Some(RecordBatch::new_empty(table.schema.all().arrow().clone())),
            _ => client.lookup_at_once(table, &keys).await?,
        };
        let Some(rows) = rows.map(|rows| rows.project(columns)).transpose()? else { return Ok(None) };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(rows.schema()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Some(Self { table: table.name.clone(), keys, rows, properties: Arc::new(properties) }))
    }
}

impl DisplayAs for Lookup {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let by: Vec<&str> =
            self.keys.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
        let (keys, rows) = (self.keys.num_rows(), self.rows.num_rows());
        write!(f, "{}: table={}, by=[{}], keys={keys}, rows={rows}", self.name(), self.table, by.join(", "))
    }
}

impl ExecutionPlan for Lookup {
    fn name(&self) -> &str {
        "LookupExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (rows, step) = (self.rows.clone(), context.session_config().batch_size());
        let batches = (0..rows.num_rows())
            .step_by(step)
            .map(move |start| Ok(rows.slice(start, step.min(rows.num_rows() - start))));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.rows.schema(), futures::stream::iter(batches))))
    }
}
