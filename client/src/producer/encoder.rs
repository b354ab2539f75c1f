//! From a program's rows to one batch per bucket.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use lough_common::batch::{Batch, Header};
use lough_common::merge::KeyUpdates;
use lough_common::{
    BucketId, Changes, Error, ProducerId, Projection, Result, Sequence, Table, conform, routing,
};

/// The uncompressed size of a write that goes to one bucket: large enough to hide the cost of a
/// request, and small enough to stay in the processor's cache while it is encoded.
const WRITE_BYTES: usize = 1 << 20;
/// A write that is spread over many buckets grows with them, up to this many times that.
const MOST_GROWTH: usize = 8;

/// A smaller write is encoded sooner than another thread would wake.
const IN_PLACE_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub(crate) struct Encoder {
    pub table: Arc<Table>,
    pub columns: Projection,
    /// The uncompressed size at which a write is full.
    pub write_bytes: usize,
    /// Where the last write of a table without a bucket key went.
    bucket: u32,
}

impl Encoder {
    pub fn new(table: Arc<Table>) -> Self {
        let spread = if table.bucket_key.is_empty() { 1 } else { table.bucket_count as usize };
        Self {
            columns: table.schema.for_writes(),
            write_bytes: WRITE_BYTES * (spread / 8).clamp(1, MOST_GROWTH),
            bucket: rand::random_range(0..table.bucket_count),
            table,
        }
    }

    /// Fits rows to the table, checks them as the node will, and cuts them into writes.
    pub fn prepare(&self, changes: Changes) -> Result<Vec<Changes>> {
        let rows = conform(changes.rows(), self.columns.arrow())?;
        let changes = changes.with_rows(rows);
        changes.check(&self.table)?;
        KeyUpdates::check_sizes(&self.table.schema, &changes)?;
        Ok(if changes.is_empty() { Vec::new() } else { changes.split(self.write_bytes) })
    }

    /// Starts encoding one write. A large one gets a thread, so that several run side by side and
    /// none holds up the connection.
    ///
    /// Rows go to the buckets of their keys. Without a bucket key, each write goes whole to the
    /// next bucket in turn.
    pub fn encode(
        &mut self,
        parts: Vec<Changes>,
        producer: ProducerId,
        sequence: Sequence,
    ) -> BoxFuture<'static, Result<Vec<Batch>>> {
        self.bucket = (self.bucket + 1) % self.table.bucket_count;
        let in_place = parts.iter().map(Changes::size_bytes).sum::<usize>() < IN_PLACE_BYTES;
        let Self { table, columns, bucket, .. } = self.clone();
        let job = move || {
            let changes = Changes::concat(&parts)?;
            let groups = if table.bucket_key.is_empty() {
                vec![(BucketId(bucket), changes)]
            } else {
                routing::partition(&table, &changes)?
            };
            let encode = |(bucket, rows): (BucketId, Changes)| {
                let header =
                    Header { bucket, schema: table.schema.id(), producer, sequence, ..Header::default() };
                Batch::encode(header, &rows, &columns, table.options.compression)
            };
            groups.into_iter().map(encode).collect()
        };
        if in_place {
            return Box::pin(std::future::ready(job()));
        }
        Box::pin(tokio::task::spawn_blocking(job).map(|joined| joined.map_err(Error::internal)?))
    }
}
