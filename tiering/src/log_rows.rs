//! Reads stretches of the log as batches of a useful size.

use std::mem::take;
use std::sync::Arc;

use futures::TryStreamExt;
use lough_client::Client;
use lough_common::Table;
use lough_common::wire::{BucketRange, TableView};

use crate::Batches;
use crate::data_file::{BATCH_BYTES, BATCH_ROWS, Shape};
use crate::offload::compute;

/// Each of a producer's batches costs memory of its own, however few rows it has.
const MAX_JOINED_BATCHES: usize = 1024;

/// The log that a view's lake snapshot does not hold, for each bucket that has some.
pub(crate) fn untiered(table: &Table, view: &TableView) -> Vec<BucketRange> {
    let bounds = table.buckets().zip(view.start.iter().zip(&view.end.offsets));
    let bounds = bounds.filter(|(_, (start, end))| start < end);
    bounds.map(|(bucket, (&start, &end))| BucketRange { bucket, start, end: Some(end) }).collect()
}

/// The rows in these ranges, in log order within each bucket.
pub(crate) fn log_rows(
    client: &Client,
    table: &Arc<Table>,
    ranges: Vec<BucketRange>,
    shape: &Arc<Shape>,
) -> Batches {
    let (client, table, shape) = (client.clone(), table.clone(), shape.clone());
    Box::pin(async_stream::try_stream! {
        let mut log = client.read_log(&table, ranges, shape.table_columns()).await?;
        let join = |batches| {
            let shape = shape.clone();
            compute(move || shape.log_rows(batches))
        };
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = log.try_next().await? {
            rows += batch.changes.len();
            bytes += batch.changes.size_bytes();
            batches.push(batch);
            if rows >= BATCH_ROWS / 2 || bytes >= BATCH_BYTES / 2 || batches.len() == MAX_JOINED_BATCHES {
                (rows, bytes) = (0, 0);
                yield join(take(&mut batches)).await?;
            }
        }
        if !batches.is_empty() {
            yield join(batches).await?;
        }
    })
}
