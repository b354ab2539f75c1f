//! System tables with a row for each of a range of ids, which build only the rows that a query can want.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use super::pruning::tests_of;
use crate::failure::Failure;

type Rows = BoxFuture<'static, Result<RecordBatch, Failure>>;

pub struct Numbered {
    ids: RangeInclusive<u64>,
    /// The id is its first column.
    schema: SchemaRef,
    rows: Box<dyn Fn(Vec<u64>) -> Rows + Send + Sync>,
}

impl Numbered {
    pub async fn open(
        ids: RangeInclusive<u64>,
        rows: impl Fn(Vec<u64>) -> Rows + Send + Sync + 'static,
    ) -> Result<Arc<dyn TableProvider>, Failure> {
        Ok(Arc::new(Self { ids, schema: rows(Vec::new()).await?.schema(), rows: Box::new(rows) }))
    }
}

#[async_trait]
impl TableProvider for Numbered {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = Int64Array::from_iter_values(self.ids.clone().map(|id| id as i64));
        let mut ids = RecordBatch::try_new(Arc::new(self.schema.project(&[0])?), vec![Arc::new(all)])?;
        for keep in tests_of(&ids.schema(), filters, session)? {
            ids = filter_record_batch(&ids, &keep(&ids).map_err(Failure)?)?;
        }
        let ids = ids.column(0).as_primitive::<Int64Type>().values().iter().take(limit.unwrap_or(usize::MAX));
        let rows = (self.rows)(ids.map(|&id| id as u64).collect()).await?;
        MemTable::try_new(rows.schema(), vec![vec![rows]])?.scan(session, projection, &[], limit).await
    }
}

impl fmt::Debug for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rows {:?}", self.ids)
    }
}
