//! The operator that reads a table's parts.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::TableName;
use lough_tiering::ScanCounts;

use super::scan::Part;
use crate::failure::Failure;

/// What a query takes from a table.
pub struct Wanted {
    pub table: TableName,
    pub columns: Arc<[usize]>,
    pub schema: SchemaRef,
    pub limit: Option<usize>,
}

pub struct ScanExec {
    wanted: Wanted,
    /// Each thread's parts, and about how many rows they have. It reads one after another, so that a
    /// scan's memory does not grow with their number.
    lanes: Vec<(u64, Vec<Part>)>,
    /// Only a read of a lake has these, and estimates of its rows.
    counts: Option<Arc<ScanCounts>>,
    metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub fn new(
        wanted: Wanted,
        parts: Vec<(u64, Part)>,
        threads: usize,
        counts: Option<Arc<ScanCounts>>,
    ) -> Self {
        let mut lanes = vec![(0, Vec::new()); parts.len().clamp(1, threads)];
        for (rows, part) in parts {
            if let Some((total, parts)) = lanes.iter_mut().min_by_key(|(total, parts)| (*total, parts.len()))
            {
                *total += rows;
                parts.push(part);
            }
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(wanted.schema.clone()),
            Partitioning::UnknownPartitioning(lanes.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            wanted,
            lanes,
            counts,
            metrics: ExecutionPlanMetricsSet::new(),
            properties: Arc::new(properties),
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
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

    fn execute(&self, lane: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let columns = self.wanted.columns.clone();
        let rows = stream::iter(self.lanes[lane].1.clone()).flat_map(move |part| part(&columns));
        let rows = RecordBatchStreamAdapter::new(
            self.wanted.schema.clone(),
            rows.map_err(|error| Failure(error).into()),
        );
        Ok(Box::pin(LimitStream::new(
            Box::pin(rows),
            0,
            self.wanted.limit,
            BaselineMetrics::new(&self.metrics, lane),
        )))
    }

    /// The planner builds each join's table from the side that these say is smaller.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let lanes = args.partition().map_or(&self.lanes[..], |lane| &self.lanes[lane..=lane]);
        let rows = lanes.iter().map(|(rows, _)| *rows as usize).sum();
        let rows = if self.counts.is_some() { Precision::Inexact(rows) } else { Precision::Absent };
        Ok(Arc::new(Statistics::new_unknown(&self.wanted.schema).with_num_rows(rows)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let (mut all, own) = (self.metrics.clone_inner(), ExecutionPlanMetricsSet::new());
        for (name, count) in
            self.counts.iter().flat_map(|counts| counts.named()).filter(|(_, count)| *count > 0)
        {
            MetricBuilder::new(&own).global_counter(name).add(count as usize);
        }
        own.clone_inner().iter().for_each(|metric| all.push(metric.clone()));
        Some(all)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Wanted { table, schema, limit, .. } = &self.wanted;
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let parts: usize = self.lanes.iter().map(|(_, parts)| parts.len()).sum();
        write!(f, "ScanExec: table={table}, columns=[{}], parts={parts}", names.join(", "))?;
        limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))
    }
}
