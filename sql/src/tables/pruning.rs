//! Which buckets can hold the rows that a query's filters let through.

use arrow::array::RecordBatch;
use datafusion::logical_expr::Expr;
use lough_common::Table;

use super::keys;
use crate::failure::Result;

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
