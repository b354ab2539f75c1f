//! Reads stretches of a table's log. The consumer, tiering and union reads all stand on this.

use futures::stream::BoxStream;
use lough_common::batch::Batch;
use lough_common::wire::{BucketRange, Reply, Request, Seek};
use lough_common::{BucketId, Changes, Error, FieldId, Offset, Projection, Result, Table};

use crate::Client;
use crate::conversation::expect_reply;

/// Consecutive rows of one bucket.
#[derive(Clone, Debug)]
pub struct LogBatch {
    /// The bucket.
    pub bucket: BucketId,
    /// The first row's offset.
    pub offset: Offset,
    /// When the node appended the rows, in milliseconds since the Unix epoch.
    pub timestamp_ms: i64,
    /// The rows.
    pub changes: Changes,
}

/// Batches in offset order within each bucket. None is empty.
pub type LogStream = BoxStream<'static, Result<LogBatch>>;

impl Client {
    /// One offset for each bucket of a table.
    pub async fn offsets(&self, table: &Table, seek: Seek) -> Result<Vec<Offset>> {
        expect_reply!(self.read(Request::Offsets { table: table.id, seek }).await?, Reply::Offsets(offsets) => offsets)
    }

    /// Reads exactly these ranges, at most one per bucket, and of them the columns at these
    /// positions. The node prunes the other columns. Unlike a [`Consumer`](crate::Consumer), the
    /// stream fails if the connection does.
    pub async fn read_log(
        &self,
        table: &Table,
        ranges: Vec<BucketRange>,
        columns: &[usize],
    ) -> Result<LogStream> {
        let projection = table.schema.project(columns)?;
        let mut unread = vec![Offset(0)..Offset(0); table.bucket_count as usize];
        for range in &ranges {
            table.check_bucket(range.bucket)?;
            unread[range.bucket.index()] = range.start..range.end.unwrap_or(Offset(u64::MAX));
        }
        let request = Request::Read { table: table.id, ranges, columns: pruned_to(table, &projection) };
        let (_, mut conversation) = self.query(request).await?;
        Ok(Box::pin(async_stream::try_stream! {
            while let Some(frame) = conversation.next().await? {
                for batch in frame.batches {
                    if let Some(batch) = unread_part(&batch, &projection, &mut unread)? {
                        yield batch;
                    }
                }
            }
            if unread.iter().any(|range| !range.is_empty()) {
                Err(Error::unavailable("the node ended a read early"))?;
            }
        }))
    }
}

/// The columns to ask the node for, or `None` if they are all of them.
pub(crate) fn pruned_to(table: &Table, projection: &Projection) -> Option<Vec<FieldId>> {
    let all = table.schema.fields().iter().map(|field| &field.id);
    (!all.eq(projection.ids())).then(|| projection.ids().to_vec())
}

fn unread_part(
    batch: &Batch,
    columns: &Projection,
    unread: &mut [std::ops::Range<Offset>],
) -> Result<Option<LogBatch>> {
    let header = &batch.header;
    let range =
        unread.get_mut(header.bucket.index()).ok_or_else(|| Error::internal("a batch is of no bucket"))?;
    let rows_end = header.base_offset.plus(header.row_count as usize);
    let (start, end) = (range.start.max(header.base_offset), range.end.min(rows_end));
    range.start = range.start.max(header.end_offset());
    if start >= end {
        return Ok(None);
    }
    let mut changes = batch.decode(columns)?;
    if (start, end) != (header.base_offset, rows_end) {
        changes = changes.slice((start.0 - header.base_offset.0) as usize, (end.0 - start.0) as usize);
    }
    Ok(Some(LogBatch { bucket: header.bucket, offset: start, timestamp_ms: header.timestamp_ms, changes }))
}
