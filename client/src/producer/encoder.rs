//! From a program's rows to one batch per bucket.

use std::sync::Arc;

use lough_common::batch::{Batch, Header};
use lough_common::merge::KeyUpdates;
use lough_common::{BucketId, Changes, ProducerId, Projection, Result, Sequence, Table, conform, routing};

/// The uncompressed size of a write that goes to one bucket: large enough to hide the cost of a
/// request, and small enough to stay in the processor's cache while it is encoded.
const WRITE_BYTES: usize = 1 << 20;
/// A write that is spread over many buckets grows with them, up to this many times that.
const MOST_GROWTH: usize = 8;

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

    /// Routes by the bucket key. Without one, each write goes whole to the next bucket in turn.
    pub fn encode(
        &mut self,
        changes: &Changes,
        producer: ProducerId,
        sequence: Sequence,
    ) -> Result<Vec<Batch>> {
        let table = &self.table;
        let encode = |bucket, rows: &Changes| {
            let header =
                Header { bucket, schema: table.schema.id(), producer, sequence, ..Header::default() };
            Batch::encode(header, rows, &self.columns, table.options.compression)
        };
        if table.bucket_key.is_empty() {
            self.bucket = (self.bucket + 1) % table.bucket_count;
            return Ok(vec![encode(BucketId(self.bucket), changes)?]);
        }
        routing::partition(table, changes)?.iter().map(|(bucket, rows)| encode(*bucket, rows)).collect()
    }
}
