//! Which partitions, buckets and files can hold the rows that a query's filters let through.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use lough_common::Table;
use lough_tiering::{PartitionFilter, Predicate, TableRead};

use super::keys;
use super::predicate::implied_by;
use crate::failure::Result;
use crate::planning::needs_query;

/// Whether the filter reads a column that rows are found or placed by.
pub fn may_narrow(table: &Table, filter: &Expr) -> bool {
    let mut placing =
        [table.schema.primary_key(), &table.bucket_key, &table.partition_key].into_iter().flatten();
    let read = filter.column_refs();
    placing.any(|&column| read.iter().any(|read| read.name == table.schema.fields()[column].name))
}

/// The bucket keys of all rows that pass every filter, or `None` if the filters do not list them.
pub fn bucket_keys(table: &Table, filters: &[Expr]) -> Result<Option<RecordBatch>> {
    Ok(keys::listed(table, &table.bucket_key, filters)?
        .filter(|keys| keys.num_columns() == table.bucket_key.len()))
}

/// The same read, less the parts in which no row passes every filter.
pub fn prune(
    mut read: TableRead,
    table: &Table,
    filters: &[Expr],
    session: &dyn Session,
) -> Result<TableRead> {
    for keep in tests_of(table.schema.project(&table.partition_key)?.arrow(), filters, session)? {
        read = read.retain_partitions(keep)?;
    }
    if let Some(keys) = bucket_keys(table, filters)? {
        read = read.retain_bucket_keys(&keys)?;
    }
    Ok(read.retain_rows(Predicate::all(filters.iter().map(|filter| implied_by(filter, &table.schema))))?)
}

/// Tests of rows that have only these columns. Each is passed wherever every filter is.
pub fn tests_of(
    columns: &SchemaRef,
    filters: &[Expr],
    session: &dyn Session,
) -> Result<Vec<PartitionFilter>> {
    let columns = DFSchema::try_from(columns.clone())?;
    let test = |condition| -> Result<PartitionFilter> {
        let condition = session.create_physical_expr(condition, &columns)?;
        Ok(Arc::new(move |rows: &RecordBatch| {
            let count = rows.num_rows();
            let verdicts = condition.evaluate(rows).and_then(|verdicts| verdicts.into_array(count));
            // The condition may fail on values whose rows would never reach it. The rows decide then.
            let verdicts = verdicts.ok().and_then(|verdicts| verdicts.as_boolean_opt().cloned());
            Ok(verdicts.unwrap_or_else(|| BooleanArray::from(vec![true; count])))
        }))
    };
    filters.iter().filter_map(|filter| implied(filter, &columns)).map(test).collect()
}

/// A condition on these columns alone that holds wherever the filter does.
fn implied(filter: &Expr, columns: &DFSchema) -> Option<Expr> {
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            [left, right].into_iter().filter_map(|side| implied(side, columns)).reduce(Expr::and)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(implied(left, columns)?.or(implied(right, columns)?))
        }
        _ => {
            let read = filter.column_refs();
            let reads_only_these = !read.is_empty() && read.iter().all(|column| columns.has_column(column));
            let stands_alone = || {
                !filter.is_volatile() && !filter.contains_outer() && matches!(needs_query(filter), Ok(false))
            };
            (reads_only_these && stands_alone()).then(|| filter.clone())
        }
    }
}
