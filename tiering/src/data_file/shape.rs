//! Which of a data file's columns a batch has.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int8Array, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int8Type, SchemaRef};
use lough_common::binary_row::BinaryRows;
use lough_common::{Changes, FieldId, Result, RowKind, Table};

use super::layout::{arrow_schema, file_fields};

/// The columns of the batches in one read or rewrite, in the file's order: perhaps the sequence
/// number, perhaps the row kind, then some of the table's own. Rows from the log take the same shape,
/// so that nothing downstream knows where a row came from.
#[derive(Debug)]
pub(crate) struct Shape {
    pub(super) arrow: SchemaRef,
    /// The Parquet field id of each column.
    pub(super) ids: Vec<FieldId>,
    /// All the columns of a file that is written now.
    pub(super) file_schema: SchemaRef,
    table_columns: Vec<usize>,
    /// How many columns come before the table's: none, the kind, or the sequence number and the kind.
    system_count: usize,
    /// These three are positions in the table. A batch has them if its shape was made with them.
    key: Vec<usize>,
    partition_key: Vec<usize>,
    bucket_key: Vec<usize>,
}

impl Shape {
    /// Just these columns of the table, which must exist.
    pub fn plain(table: &Table, columns: &[usize]) -> Arc<Self> {
        Self::new(table, 0, columns.to_vec())
    }

    /// These columns of a keyed table, and what it takes to merge the rows of one partition.
    pub fn mergeable(table: &Table, columns: &[usize]) -> Arc<Self> {
        Self::new(table, 1, [columns, &table.lake_key()].concat())
    }

    /// All that it takes to write a file.
    pub fn whole(table: &Table) -> Arc<Self> {
        Self::new(table, if table.is_keyed() { 2 } else { 0 }, (0..table.schema.fields().len()).collect())
    }

    fn new(table: &Table, system_count: usize, mut table_columns: Vec<usize>) -> Arc<Self> {
        table_columns.sort_unstable();
        table_columns.dedup();
        let all = file_fields(table);
        let first_value = all.len() - table.schema.fields().len();
        let values = table_columns.iter().map(|column| first_value + column);
        let fields: Vec<_> = (first_value - system_count..first_value)
            .chain(values)
            .map(|column| all[column].clone())
            .collect();
        Arc::new(Self {
            arrow: arrow_schema(&fields),
            ids: fields.iter().map(|field| field.id).collect(),
            file_schema: arrow_schema(&all),
            table_columns,
            system_count,
            key: table.lake_key(),
            partition_key: table.partition_key.clone(),
            bucket_key: table.bucket_key.clone(),
        })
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

    /// Where a column of the table is in a batch, if it is there.
    pub fn place(&self, column: usize) -> Option<usize> {
        self.table_columns.binary_search(&column).ok().map(|index| self.system_count + index)
    }

    /// The primary key less the partition columns.
    pub fn key(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.columns(rows, &self.key)
    }

    pub fn partition(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.columns(rows, &self.partition_key)
    }

    /// Paimon's hash of each row's bucket key.
    pub fn hashes(&self, rows: &RecordBatch) -> Result<Vec<i32>> {
        let mut keys = BinaryRows::new(&self.columns(rows, &self.bucket_key))?;
        Ok((0..rows.num_rows()).map(|row| keys.hash(row)).collect())
    }

    /// The rows in a shape that has the same system columns and fewer of the table's.
    pub fn narrow(&self, rows: &RecordBatch, to: &Self) -> Result<RecordBatch> {
        let system = rows.columns()[..self.system_count].to_vec();
        to.batch([system, self.columns(rows, &to.table_columns)].concat(), rows.num_rows())
    }

    pub fn columns(&self, rows: &RecordBatch, columns: &[usize]) -> Vec<ArrayRef> {
        self.positions(columns).into_iter().map(|position| rows.column(position).clone()).collect()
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

    /// Leaves out each `-U`, which a merge has no use for: the log has the key's `+U` right after it.
    pub fn without_before_images(&self, rows: RecordBatch) -> Result<RecordBatch> {
        keep(self.test_kinds(&rows, |kind| kind != RowKind::UpdateBefore as i8), rows)
    }

    /// Changes that have [`Shape::table_columns`], numbered from `sequence`.
    pub fn of_changes(&self, changes: &Changes, sequence: i64) -> Result<RecordBatch> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        if self.system_count == 2 {
            columns.push(Arc::new(Int64Array::from_iter_values(sequence..sequence + changes.len() as i64)));
        }
        if self.system_count > 0 {
            columns.push(Arc::new(Int8Array::from_iter_values(
                (0..changes.len()).map(|row| changes.kind(row) as i8),
            )));
        }
        columns.extend_from_slice(changes.rows().columns());
        self.batch(columns, changes.len())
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
