//! A table at one moment, as DataFusion scans it.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use futures::stream::BoxStream;
use lough_client::Client;
use lough_common::{DataType, Error, Field, Table};
use lough_tiering::{ChangeSplit, TableRead, Warehouse};
use tokio::sync::OnceCell;

use super::changelog::{Changelog, Form};
use super::exec::{ScanExec, Wanted};
use super::lookup::Lookup;
use super::{predicate, pruning};
use crate::failure::Failure;

pub type Rows = BoxStream<'static, lough_common::Result<RecordBatch>>;

/// Rows that can be read apart from the others. A call starts reading the columns at these positions,
/// and each gives the same rows.
pub type Part = Arc<dyn Fn(&[usize]) -> Rows + Send + Sync>;

/// Where a scan's rows are.
pub enum Origin {
    /// Lake and log, from the moment when they are first needed.
    Union(Warehouse, OnceCell<TableRead>),
    Lake(TableRead),
    /// A snapshot, with the columns that it had.
    Past(TableRead),
    Changes(Vec<ChangeSplit>),
    Log(Changelog),
}

pub struct Scan {
    client: Client,
    table: Arc<Table>,
    origin: Origin,
    /// Nothing else in the statement reads the table.
    is_only_read: AtomicBool,
}

/// Lets each table that an optimized plan reads only once be read by a lookup. A lookup has a moment of its
/// own, which a second read could not share.
pub fn allow_lookups(plan: &LogicalPlan) -> Result<()> {
    let mut reads = HashMap::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(read) = node
            && let Ok(provider) = source_as_provider(&read.source)
            && let Ok(scan) = (provider as Arc<dyn Any + Send + Sync>).downcast::<Scan>()
        {
            reads.entry(Arc::as_ptr(&scan)).or_insert((scan, 0)).1 += 1;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    reads.values().for_each(|(scan, count)| scan.is_only_read.store(*count == 1, Ordering::Relaxed));
    Ok(())
}

impl Scan {
    pub fn new(client: Client, table: Arc<Table>, origin: Origin) -> Self {
        Self { client, table, origin, is_only_read: AtomicBool::new(false) }
    }

    async fn plan(
        &self,
        session: &dyn Session,
        columns: &Arc<[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, Failure> {
        let Self { client, table, .. } = self;
        let mut counts = None;
        let mut splits = |read: &TableRead| -> Result<Vec<(u64, Part)>, Failure> {
            let (read, counted) = read.clone().counted();
            counts = Some(counted);
            let splits = pruning::prune(read, table, filters, session)?.splits().into_iter();
            Ok(splits
                .map(|split| {
                    (split.estimated_rows(), Arc::new(move |columns: &[usize]| split.read(columns)) as Part)
                })
                .collect())
        };
        let parts = match &self.origin {
            Origin::Union(warehouse, read) => {
                if self.is_only_read.load(Ordering::Relaxed)
                    && !read.initialized()
                    && let Some(lookup) = Lookup::attempt(client, table, columns, filters).await?
                {
                    return Ok(Arc::new(lookup));
                }
                splits(read.get_or_try_init(|| TableRead::union(client, warehouse, table)).await?)?
            }
            Origin::Lake(read) | Origin::Past(read) => splits(read)?,
            Origin::Log(log) => {
                log.parts(pruning::bucket_keys(table, filters)?)?.into_iter().map(|part| (0, part)).collect()
            }
            Origin::Changes(splits) => {
                splits.iter().map(|split| (0, changes(split.clone(), self.schema()))).collect()
            }
        };
        let wanted = Wanted {
            table: table.name.clone(),
            columns: columns.clone(),
            schema: Arc::new(self.schema().project(columns)?),
            limit,
        };
        Ok(Arc::new(ScanExec::new(wanted, parts, session.config().target_partitions(), counts)))
    }

    /// The statement was planned before its rows were fixed. Rows that were written in between lack a
    /// column that was dropped by then, and may not fit one that was widened.
    async fn check_unaltered(&self, columns: &[usize]) -> Result<(), Failure> {
        let stored = match self.origin {
            Origin::Past(_) | Origin::Changes(_) => return Ok(()),
            Origin::Log(_) => Changelog::stored(columns),
            _ => columns.to_vec(),
        };
        let (planned, now) = (&self.table, self.client.table(&self.table.name).await?);
        let is_kept = |old: &Field| {
            let same = |new: &Field| {
                (new.id, &new.data_type, new.nullable) == (old.id, &old.data_type, old.nullable)
            };
            now.schema.fields().iter().any(same)
        };
        let mut read = stored.iter().map(|&column| &planned.schema.fields()[column]);
        if now.id != planned.id || (now.schema.id() != planned.schema.id() && !read.all(is_kept)) {
            let name = &planned.name;
            return Err(
                Error::conflict(format!("{name} was altered as the statement began; run it again")).into()
            );
        }
        Ok(())
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        match &self.origin {
            Origin::Log(log) => log.schema.clone(),
            Origin::Changes(_) => {
                let fields =
                    [&[Field::new("_op", DataType::String).not_null()], self.table.schema.fields()].concat();
                Arc::new(Schema::new(Vec::from_iter(fields.iter().map(Field::to_arrow))))
            }
            _ => self.table.schema.all().arrow().clone(),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters here only skip what cannot pass. DataFusion applies each of them again to the merged rows.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let may_narrow = |filter: &Expr| match &self.origin {
            Origin::Changes(_) => false,
            Origin::Log(log) => log.form != Form::Binlog && pruning::may_narrow(&self.table, filter),
            _ => {
                pruning::may_narrow(&self.table, filter)
                    || !predicate::implied_by(filter, &self.table.schema).is_any()
            }
        };
        let support = |filter: &&Expr| match may_narrow(filter) {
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
        let columns = projection.map_or_else(|| (0..self.schema().fields().len()).collect(), Arc::from);
        let plan = self.plan(session, &columns, filters, limit).await;
        self.check_unaltered(&columns).await?;
        Ok(plan?)
    }
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scan of {}", self.table.name)
    }
}

/// Changes with `_op` before the table's columns.
fn changes(split: ChangeSplit, schema: SchemaRef) -> Part {
    Arc::new(move |columns| {
        let (schema, columns) = (schema.clone(), columns.to_vec());
        let rows = split.read().map(move |changes| {
            let changes = changes?;
            let all = [&[Arc::new(changes.symbols()) as ArrayRef], changes.rows().columns()].concat();
            Ok(RecordBatch::try_new(schema.clone(), all)?.project(&columns)?)
        });
        rows.boxed()
    })
}
