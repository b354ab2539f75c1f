//! A table at one moment, as DataFusion scans it.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lough_common::{BucketId, Table};
use lough_tiering::TableRead;

use super::pruning;
use crate::failure::Failure;

pub type Rows = BoxStream<'static, lough_common::Result<RecordBatch>>;

/// Starts reading the columns at these positions. It may be called again, and gives the same rows.
pub type Reader = Box<dyn Fn(&[usize]) -> Rows + Send + Sync>;

/// Rows that can be read apart from the others.
pub struct Part {
    /// Set if every row's bucket key hashes to this bucket.
    pub bucket: Option<BucketId>,
    pub read: Reader,
}

/// Rows that no later write changes.
pub trait Moment: Send + Sync + 'static {
    /// Has all the table's columns, by their names.
    fn schema(&self) -> SchemaRef;
    fn parts(&self) -> Vec<Part>;
}

impl Moment for TableRead {
    fn schema(&self) -> SchemaRef {
        TableRead::schema(self).all().arrow().clone()
    }

    fn parts(&self) -> Vec<Part> {
        let splits = self.splits().into_iter();
        splits
            .map(|split| Part { bucket: split.bucket(), read: Box::new(move |columns| split.read(columns)) })
            .collect()
    }
}

pub struct Scan {
    moment: Box<dyn Moment>,
    table: Arc<Table>,
}

impl Scan {
    pub fn new(moment: impl Moment, table: Arc<Table>) -> Self {
        Self { moment: Box::new(moment), table }
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        self.moment.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters here only rule out buckets. DataFusion applies each of them again to the merged rows,
    /// since one applied before the merge could uncover a row's older version.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match pruning::constrains_key(&self.table, filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = self.moment.schema();
        let columns: Arc<[usize]> = projection.map_or_else(|| (0..all.fields().len()).collect(), Arc::from);
        let schema = Arc::new(all.project(&columns)?);

        let mut parts = self.moment.parts();
        if let Some(buckets) = pruning::buckets(&self.table, filters)? {
            parts.retain(|part| part.bucket.is_none_or(|bucket| buckets.contains(&bucket)));
        }
        let count = parts.len().clamp(1, session.config().target_partitions());
        let empty = || Partition { parts: Vec::new(), columns: columns.clone(), schema: schema.clone() };
        let mut partitions: Vec<_> = std::iter::repeat_with(empty).take(count).collect();
        for (position, part) in parts.into_iter().enumerate() {
            partitions[position % count].parts.push(Arc::new(part));
        }
        let partitions = partitions.into_iter().map(|partition| Arc::new(partition) as _).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, limit)?))
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scan of {}", self.table.name)
    }
}

/// Parts that are read one after another, so that a scan's memory does not grow with their number.
struct Partition {
    parts: Vec<Arc<Part>>,
    columns: Arc<[usize]>,
    schema: SchemaRef,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let columns = self.columns.clone();
        let rows = stream::iter(self.parts.clone()).flat_map(move |part| (part.read)(&columns));
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            rows.map_err(|error| Failure(error).into()),
        ))
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Partition of {} parts", self.parts.len())
    }
}
