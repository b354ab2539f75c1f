//! Writes the untiered part of a view as level-0 files.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lough_client::Client;
use lough_common::wire::{BucketRange, TableView};
use lough_common::{BucketId, Result, Table};

use crate::data_file::{Destination, Shape};
use crate::log_rows::{log_rows, untiered};
use crate::offload::read_ahead;
use crate::paimon::{DataFile, Draft, Source};
use crate::{Batches, lsm};

/// The sorted rows at which a keyed bucket's buffer is written out.
const RUN_BYTES: usize = if cfg!(test) { 2 << 10 } else { 48 << 20 };
/// The rows that justify one more writer, and so one more file, where buckets could share one.
const ROWS_PER_LANE: u64 = if cfg!(test) { 100 } else { 500_000 };

/// The log that one writer moves into one bucket of the lake.
pub(crate) struct Lane {
    ranges: Vec<BucketRange>,
    /// For a log table, the sequence number of the first row.
    sequence: u64,
}

/// Divides a view's untiered log into lanes, each with its lake bucket.
pub(crate) fn lanes(table: &Table, view: &TableView) -> Vec<(BucketId, Lane)> {
    let ranges = untiered(table, view);
    if !table.bucket_key.is_empty() {
        let lane = |range: BucketRange| (range.bucket, Lane { ranges: vec![range], sequence: range.start.0 });
        return ranges.into_iter().map(lane).collect();
    }
    // All buckets share the lake's bucket 0. The sum of their offsets numbers the rows there, so
    // that each round's files come after the last round's.
    let mut sequence = view.start.iter().map(|offset| offset.0).sum();
    let mut lanes: Vec<Lane> = Vec::new();
    for range in ranges {
        match lanes.last_mut() {
            Some(lane) if sequence - lane.sequence < ROWS_PER_LANE => lane.ranges.push(range),
            _ => lanes.push(Lane { ranges: vec![range], sequence }),
        }
        sequence += view.end.offsets[range.bucket.index()].0 - range.start.0;
    }
    lanes.into_iter().map(|lane| (BucketId(0), lane)).collect()
}

impl Lane {
    pub async fn write(self, client: &Client, draft: &Draft, bucket: BucketId) -> Result<Vec<Arc<DataFile>>> {
        let changes = log_rows(client, &draft.table, self.ranges, &Shape::whole(&draft.table.schema));
        write_level_zero(draft, bucket, read_ahead(changes), self.sequence).await
    }
}

/// Writes a stretch of the log, whose rows have [`Shape::whole`], in bounded memory.
pub(crate) async fn write_level_zero(
    draft: &Draft,
    bucket: BucketId,
    changes: Batches,
    sequence: u64,
) -> Result<Vec<Arc<DataFile>>> {
    let (destination, schema) =
        (Destination { draft, bucket, level: 0, source: Source::Append }, &draft.table.schema);
    if !draft.table.is_keyed() {
        return destination.write_in_order(changes, sequence as i64).await;
    }
    let (mut folded, mut files) = (lsm::fold(changes, Shape::whole(schema), RUN_BYTES), Vec::new());
    while let Some(run) = folded.try_next().await? {
        files.extend(destination.write_run(stream::iter(run).map(Ok).boxed()).await?);
    }
    // Readers merge all of a snapshot's runs at once, so a long round must not leave hundreds.
    Ok(lsm::narrow(destination, lsm::runs(lsm::spans(schema, &files)?)).await?.concat())
}
