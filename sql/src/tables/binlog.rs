//! Folds the two rows of each update into one.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use lough_client::{LogBatch, LogStream};
use lough_common::{Changes, Offset, Result, RowKind};

/// The same rows of one bucket, in batches that never end between a `-U` and its `+U`.
pub fn keep_pairs_whole(mut batches: LogStream) -> LogStream {
    Box::pin(async_stream::try_stream! {
        let mut waiting: Option<LogBatch> = None;
        while let Some(mut batch) = batches.try_next().await? {
            match waiting.take() {
                Some(before) if before.offset.plus(1) == batch.offset => {
                    batch.changes = Changes::concat(&[before.changes, batch.changes])?;
                    batch.offset = before.offset;
                }
                Some(before) => yield before,
                None => {}
            }
            let last = batch.changes.len() - 1;
            if batch.changes.kind(last) == RowKind::UpdateBefore {
                let changes = batch.changes.slice(last, 1);
                waiting = Some(LogBatch { offset: batch.offset.plus(last), changes, ..batch });
                batch.changes = batch.changes.slice(0, last);
            }
            if !batch.changes.is_empty() {
                yield batch;
            }
        }
        if let Some(before) = waiting {
            yield before;
        }
    })
}

/// One row for each change, whose columns are lists: of the value before and the value after in an update,
/// and otherwise of one value. Each comes with the offset of its last row in the log.
pub fn pack(batch: &LogBatch) -> Result<(Changes, Vec<Offset>)> {
    let (changes, len) = (&batch.changes, batch.changes.len());
    let starts_pair = |row: usize| {
        row + 1 < len
            && (changes.kind(row), changes.kind(row + 1)) == (RowKind::UpdateBefore, RowKind::UpdateAfter)
    };
    let lasts: Vec<usize> = (0..len).filter(|&row| !starts_pair(row)).collect();
    let bounds =
        OffsetBuffer::new([0].into_iter().chain(lasts.iter().map(|&last| last as i32 + 1)).collect());

    let (mut fields, mut columns) = (Vec::new(), Vec::<ArrayRef>::new());
    for (field, values) in changes.rows().schema_ref().fields().iter().zip(changes.rows().columns()) {
        let element = Arc::new(Field::new("element", field.data_type().clone(), true));
        columns.push(Arc::new(ListArray::try_new(element.clone(), bounds.clone(), values.clone(), None)?));
        fields.push(Field::new(field.name(), DataType::List(element), false));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(lasts.len()));
    let rows = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
    let kinds = lasts.iter().map(|&last| changes.kind(last)).collect();
    Ok((Changes::new(rows, kinds)?, lasts.iter().map(|&last| batch.offset.plus(last)).collect()))
}

#[cfg(test)]
mod tests {
    use arrow::array::Int32Array;
    use arrow::util::display::array_value_to_string;
    use futures::{StreamExt, stream};
    use lough_common::BucketId;
    use lough_common::RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};

    use super::*;

    #[tokio::test]
    async fn an_update_is_one_row_wherever_batches_end() {
        let kinds = [Insert, UpdateBefore, UpdateAfter, UpdateBefore, UpdateAfter, Delete];
        let values: ArrayRef = Arc::new(Int32Array::from(vec![1, 1, 2, 2, 3, 3]));
        let all = Changes::new(RecordBatch::try_from_iter([("n", values)]).unwrap(), kinds.into()).unwrap();
        for size in [1, 2, 3, 6] {
            let batch = |start| {
                let changes = all.slice(start, size);
                Ok(LogBatch { bucket: BucketId(0), offset: Offset(10).plus(start), timestamp_ms: 0, changes })
            };
            let batches: Vec<_> = (0..kinds.len()).step_by(size).map(batch).collect();
            let mut lines = Vec::new();
            for batch in keep_pairs_whole(stream::iter(batches).boxed()).collect::<Vec<_>>().await {
                let (changes, offsets) = pack(&batch.unwrap()).unwrap();
                let values = |row| array_value_to_string(changes.rows().column(0), row).unwrap();
                lines.extend(
                    (0..changes.len())
                        .map(|row| format!("{} {} {}", offsets[row], changes.kind(row), values(row))),
                );
            }
            assert_eq!(lines, ["10 +I [1]", "12 +U [1, 2]", "14 +U [2, 3]", "15 -D [3]"]);
        }
    }
}
