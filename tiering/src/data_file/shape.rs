//! Which of a data file's columns a batch has.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int8Array, Int64Array, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int8Type, SchemaRef};
use lough_client::LogBatch;
use lough_common::{Changes, Result, RowKind, Schema};

use super::layout::{arrow_schema, file_fields};

/// The columns of the batches in one read or rewrite, in the file's order: perhaps the sequence
/// number, perhaps the row kind, then some of the table's own. Rows from the log take the same shape,
/// so that nothing downstream knows where a row came from.
#[derive(Debug)]
pub(crate) struct Shape {
    arrow: SchemaRef,
    pub(super) file_schema: SchemaRef,
    pub(super) file_columns: Vec<usize>,
    table_columns: Vec<usize>,
    /// How many columns come before the table's: none, the kind, or the sequence number and the kind.
    system_count: usize,
    /// Where the primary key's columns are in a batch, if it has a kind.
    key: Vec<usize>,
}

impl Shape {
    /// Just these columns of the table, which must exist.
    pub fn plain(schema: &Schema, columns: &[usize]) -> Arc<Self> {
        Self::new(schema, 0, columns.to_vec())
    }

    /// These columns of a keyed table, and what it takes to merge its rows.
    pub fn mergeable(schema: &Schema, columns: &[usize]) -> Arc<Self> {
        Self::new(schema, 1, [columns, schema.primary_key()].concat())
    }

    /// All that it takes to write a file.
    pub fn whole(schema: &Schema) -> Arc<Self> {
        let system_count = if schema.primary_key().is_empty() { 0 } else { 2 };
        Self::new(schema, system_count, (0..schema.fields().len()).collect())
    }

    fn new(schema: &Schema, system_count: usize, mut table_columns: Vec<usize>) -> Arc<Self> {
        table_columns.sort_unstable();
        table_columns.dedup();
        let fields = file_fields(schema);
        let first_value = fields.len() - schema.fields().len();
        let values = table_columns.iter().map(|column| first_value + column);
        let file_columns: Vec<usize> = (first_value - system_count..first_value).chain(values).collect();
        let mut shape = Self {
            arrow: arrow_schema(
                &file_columns.iter().map(|&column| fields[column].clone()).collect::<Vec<_>>(),
            ),
            file_schema: arrow_schema(&fields),
            file_columns,
            table_columns,
            system_count,
            key: Vec::new(),
        };
        if system_count > 0 {
            shape.key = shape.positions(schema.primary_key());
        }
        Arc::new(shape)
    }

    /// The table's columns that a batch has.
    pub fn table_columns(&self) -> &[usize] {
        &self.table_columns
    }

    /// Where some of those columns are in a batch.
    pub fn positions(&self, columns: &[usize]) -> Vec<usize> {
        let position =
            |column| self.system_count + self.table_columns.partition_point(|other| other < column);
        columns.iter().map(position).collect()
    }

    pub fn key(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.key.iter().map(|&position| rows.column(position).clone()).collect()
    }

    pub(super) fn sequences<'a>(&self, rows: &'a RecordBatch) -> Option<&'a ArrayRef> {
        (self.system_count == 2).then(|| rows.column(0))
    }

    pub(super) fn values<'a>(&self, rows: &'a RecordBatch) -> &'a [ArrayRef] {
        &rows.columns()[self.system_count..]
    }

    /// Which rows are not retractions, if the batch has kinds.
    pub(super) fn live(&self, rows: &RecordBatch) -> Option<BooleanArray> {
        self.test_kinds(rows, |kind| kind == RowKind::Insert as i8 || kind == RowKind::UpdateAfter as i8)
    }

    pub fn without_deletes(&self, rows: RecordBatch) -> Result<RecordBatch> {
        keep(self.live(&rows), rows)
    }

    /// Joins batches that were read with [`Shape::table_columns`]. A `-U` is left out, since the
    /// log always has the key's `+U` right after it.
    pub fn log_rows(&self, batches: Vec<LogBatch>) -> Result<RecordBatch> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        if self.system_count == 2 {
            let offsets =
                |batch: &LogBatch| batch.offset.0 as i64..batch.offset.plus(batch.changes.len()).0 as i64;
            columns.push(Arc::new(Int64Array::from(batches.iter().flat_map(offsets).collect::<Vec<_>>())));
        }
        let changes = Changes::concat(&batches.into_iter().map(|batch| batch.changes).collect::<Vec<_>>())?;
        if self.system_count > 0 {
            columns.push(Arc::new(Int8Array::from_iter_values(
                (0..changes.len()).map(|row| changes.kind(row) as i8),
            )));
        }
        columns.extend_from_slice(changes.rows().columns());
        let rows = self.batch(columns, changes.len())?;
        keep(self.test_kinds(&rows, |kind| kind != RowKind::UpdateBefore as i8), rows)
    }

    /// Completes a file's rows with nulls for the columns that were added after it was written.
    pub(super) fn with_added_columns(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let added = self.arrow.fields().iter().skip(rows.num_columns());
        let nulls = added.map(|field| new_null_array(field.data_type(), rows.num_rows()));
        self.batch(rows.columns().iter().cloned().chain(nulls).collect(), rows.num_rows())
    }

    pub(super) fn batch(&self, columns: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        Ok(RecordBatch::try_new_with_options(self.arrow.clone(), columns, &options)?)
    }

    fn test_kinds(&self, rows: &RecordBatch, test: impl Fn(i8) -> bool) -> Option<BooleanArray> {
        let kinds = rows.column(self.system_count.checked_sub(1)?);
        Some(BooleanArray::from_unary(kinds.as_primitive::<Int8Type>(), test))
    }
}

fn keep(wanted: Option<BooleanArray>, rows: RecordBatch) -> Result<RecordBatch> {
    match wanted {
        Some(wanted) if wanted.false_count() > 0 => Ok(filter_record_batch(&rows, &wanted)?),
        _ => Ok(rows),
    }
}
