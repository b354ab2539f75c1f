//! Reads Parquet, whose values have types already. They are cast only where that loses nothing.

use std::fs::File;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::take_record_batch;
use arrow::datatypes::DataType as Arrow;
use lough_common::{Changes, DataType, Error, Field, Result, RowKind, cast_exactly};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Progress;
use super::batches::{Batches, blame};
use super::sink::{Slot, distinct_slots, row_kind};
use crate::value::Cell;

/// About how large a batch is, going by the sizes that the file declares.
const BATCH_BYTES: i64 = 4 << 20;
const BATCH_ROWS: i64 = 8192;

pub(super) fn fields(file: File) -> Result<Vec<Field>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable)?;
    let columns = reader.schema().fields().iter().filter(|field| Slot::reserved(field.name()).is_none());
    columns.map(|field| Field::from_arrow(field)).collect()
}

pub(super) fn read(file: File, progress: &Progress, batches: &mut Batches) -> Result<()> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable)?;
    let slots = distinct_slots(reader.schema().fields().iter().map(|field| field.name().as_str()), batches)?;
    let metadata = reader.metadata();
    let total = metadata.file_metadata().num_rows().unsigned_abs();
    let row_bytes =
        metadata.row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1));
    let batch_rows = (BATCH_BYTES / row_bytes.fold(1, i64::max)).clamp(1, BATCH_ROWS) as usize;

    let mut done = 0;
    for rows in reader.with_batch_size(batch_rows.min(batches.batch_rows)).build().map_err(unreadable)? {
        let rows = rows.map_err(unreadable)?;
        let changes = convert(&rows, &slots, batches).map_err(|error| {
            // A slice would share its nested values with the other rows, faults and all.
            let alone = |row| take_record_batch(&rows, &UInt64Array::from(vec![row as u64]));
            let (row, error) = blame(error, rows.num_rows(), |row| convert(&alone(row)?, &slots, batches));
            error.context(format_args!("row {}", done + row as u64 + 1))
        })?;
        batches.write(changes)?;
        done += rows.num_rows() as u64;
        progress(done, total);
    }
    Ok(())
}

fn convert(rows: &RecordBatch, slots: &[Slot], batches: &mut Batches) -> Result<Changes> {
    let schema = batches.schema.arrow().clone();
    let mut columns = vec![None; schema.fields().len()];
    let mut kinds = vec![RowKind::Insert; rows.num_rows()];
    for (slot, values) in slots.iter().zip(rows.columns()) {
        match *slot {
            Slot::Column(position) => {
                let field = schema.field(position);
                let column = fit(values, position, field.data_type(), batches);
                columns[position] =
                    Some(column.map_err(|error| error.context(format_args!("column {:?}", field.name())))?);
            }
            Slot::Kind => {
                let symbols = cast_exactly(values, &Arrow::Utf8)?;
                let cells = symbols.as_string::<i32>().iter().map(|text| text.map_or(Cell::Null, Cell::Text));
                kinds = cells.map(|cell| row_kind(&cell)).collect::<Result<_>>()?;
            }
            Slot::Origin => {}
        }
    }
    let columns = (columns.into_iter().zip(schema.fields()))
        .map(|(column, field)| column.unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows())))
        .collect();
    let changes = Changes::new(RecordBatch::try_new(schema, columns)?, kinds)?;
    batches.check(&changes)?;
    Ok(changes)
}

/// Strings that go to a column of another type are read as CSV cells are.
fn fit(values: &ArrayRef, position: usize, target: &Arrow, batches: &mut Batches) -> Result<ArrayRef> {
    if DataType::from_arrow(values.data_type()) != Ok(DataType::String)
        || matches!(target, Arrow::Utf8 | Arrow::Binary)
    {
        return cast_exactly(values, target).map_err(|error| match (values.data_type(), target) {
            (Arrow::Time64(_), Arrow::Time32(_)) => Error::invalid(format!(
                "{error}; a TIME holds milliseconds at most, so round the values, \
                 or make the table with CREATE TABLE and this column as STRING"
            )),
            _ => error,
        });
    }
    batches.columns.parse(position, cast_exactly(values, &Arrow::Utf8)?.as_string(), batches.doubt)
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the input cannot be read as Parquet: {error}"))
}
