//! Reads stretches of a table's log. The consumer, tiering and union reads all stand on this.

use std::collections::HashMap;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::stream::{self, BoxStream};
use lough_common::batch::{Batch, BatchKind, Header};
use lough_common::wire::{BucketRange, Content, Reply, Request, Seek};
use lough_common::{BucketId, Changes, Error, FieldId, Offset, Projection, Result, Table, kafka};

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

/// What a reader of the log meets.
#[derive(Clone, Debug)]
pub enum LogEvent {
    /// Rows.
    Rows(LogBatch),
    /// Offsets that have no rows.
    Skipped {
        /// Their bucket.
        bucket: BucketId,
        /// The offset after them.
        next: Offset,
    },
    /// The table has a newer version. This comes ahead of anything that was written under it.
    Altered(Arc<Table>),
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
        let rows = async |event| Ok(if let LogEvent::Rows(rows) = event { Some(rows) } else { None });
        Ok(Box::pin(self.follow_log(table, ranges, columns).await?.try_filter_map(rows)))
    }

    /// Like [`Client::read_log`], with all else that a reader may have to know. Rows have the columns
    /// of `table`, whichever version they were written under.
    pub async fn follow_log(
        &self,
        table: &Table,
        ranges: Vec<BucketRange>,
        columns: &[usize],
    ) -> Result<BoxStream<'static, Result<LogEvent>>> {
        let projection = table.schema.project(columns)?;
        let content = pruned_to(table, &projection).map_or(Content::Rows, Content::Columns);
        let events = move |piece| match piece {
            Piece::Table(table) => Ok(vec![LogEvent::Altered(table)]),
            Piece::Batch(batch, wanted) if batch.header.kind == BatchKind::Kafka && batch.has_records() => {
                topic_events(&batch, wanted, &projection)
            }
            Piece::Batch(batch, wanted) => event(&batch, wanted, &projection).map(|event| vec![event]),
        };
        let events = self.pieces(table, ranges, content).await?.and_then(move |piece| ready(events(piece)));
        Ok(Box::pin(events.map_ok(|events| stream::iter(events.into_iter().map(Ok))).try_flatten()))
    }

    /// Like [`Client::read_log`], without the `-U` rows, for ranges that begin and end between batches. A
    /// batch's `offset` is then that of the first row that it had.
    pub async fn read_new_rows(
        &self,
        table: &Table,
        ranges: Vec<BucketRange>,
        columns: &[usize],
    ) -> Result<LogStream> {
        if table.is_topic() {
            return self.read_log(table, ranges, columns).await;
        }
        let projection = table.schema.project(columns)?;
        let content = Content::NewRows(projection.ids().to_vec());
        let rows = move |piece| {
            let Piece::Batch(batch, wanted) = piece else { return Ok(None) };
            let Header { kind, bucket, base_offset: offset, timestamp_ms, .. } = batch.header;
            if wanted != (offset..batch.header.end_offset()) {
                return Err(Error::invalid("a read of new rows begins or ends inside a batch"));
            }
            let changes = (kind == BatchKind::Arrow).then(|| batch.decode(&projection)).transpose()?;
            Ok(changes.map(|changes| LogBatch { bucket, offset, timestamp_ms, changes }))
        };
        Ok(Box::pin(
            self.pieces(table, ranges, content).await?.try_filter_map(move |piece| ready(rows(piece))),
        ))
    }

    /// The batches of hidden merge state in these ranges, as they are stored.
    pub async fn read_hidden(
        &self,
        table: &Table,
        ranges: Vec<BucketRange>,
    ) -> Result<BoxStream<'static, Result<Batch>>> {
        let hidden = async |piece| match piece {
            Piece::Batch(batch, _) if batch.header.kind == BatchKind::Hidden => Ok(Some(batch)),
            _ => Ok(None),
        };
        Ok(Box::pin(self.pieces(table, ranges, Content::Hidden).await?.try_filter_map(hidden)))
    }

    async fn pieces(
        &self,
        table: &Table,
        ranges: Vec<BucketRange>,
        content: Content,
    ) -> Result<BoxStream<'static, Result<Piece>>> {
        let bounds = |range: &BucketRange| (range.bucket, range.start..range.end.unwrap_or(Offset(u64::MAX)));
        let mut unread: HashMap<BucketId, Range<Offset>> = ranges.iter().map(bounds).collect();
        let request = Request::Read { table: table.id, schema: table.schema.id(), ranges, content };
        let (_, mut conversation) = self.query(request).await?;
        Ok(Box::pin(async_stream::try_stream! {
            while let Some(frame) = conversation.next().await? {
                if let Reply::Table(table) = frame.message {
                    yield Piece::Table(table);
                }
                for batch in frame.batches {
                    let header = batch.header;
                    let range = unread.get_mut(&header.bucket).ok_or_else(|| Error::internal("a batch is of no range"))?;
                    let wanted = range.start.max(header.base_offset)..range.end.min(header.end_offset());
                    range.start = range.start.max(header.end_offset());
                    if !wanted.is_empty() {
                        yield Piece::Batch(batch, wanted);
                    }
                }
            }
            if unread.values().any(|range| !range.is_empty()) {
                Err(Error::unavailable("the node ended a read early"))?;
            }
        }))
    }
}

/// What a read brings, before any of it is decoded.
enum Piece {
    Table(Arc<Table>),
    /// With those of its offsets that were asked for.
    Batch(Batch, Range<Offset>),
}

/// The columns to ask the node for, or `None` if they are all of them.
pub(crate) fn pruned_to(table: &Table, projection: &Projection) -> Option<Vec<FieldId>> {
    let all = table.schema.fields().iter().map(|field| &field.id);
    (!all.eq(projection.ids())).then(|| projection.ids().to_vec())
}

/// Compaction leaves gaps between a topic's records, and after them.
fn topic_events(batch: &Batch, wanted: Range<Offset>, columns: &Projection) -> Result<Vec<LogEvent>> {
    let Header { bucket, timestamp_ms, .. } = batch.header;
    let runs = kafka::runs(batch, wanted.clone(), columns)?;
    let is_covered = runs.last().is_some_and(|(offset, rows)| offset.plus(rows.len()) == wanted.end);
    let rows = |(offset, changes)| LogEvent::Rows(LogBatch { bucket, offset, timestamp_ms, changes });
    let rest = (!is_covered).then_some(LogEvent::Skipped { bucket, next: wanted.end });
    Ok(runs.into_iter().map(rows).chain(rest).collect())
}

fn event(batch: &Batch, wanted: Range<Offset>, columns: &Projection) -> Result<LogEvent> {
    let Header { kind, bucket, base_offset, offset_count, row_count, timestamp_ms, .. } = batch.header;
    if kind != BatchKind::Arrow {
        return Ok(LogEvent::Skipped { bucket, next: wanted.end });
    } else if row_count != offset_count {
        return Err(Error::damaged("a batch does not have a row for each of its offsets"));
    }
    let (mut changes, len) = (batch.decode(columns)?, (wanted.end.0 - wanted.start.0) as usize);
    if len < changes.len() {
        changes = changes.slice((wanted.start.0 - base_offset.0) as usize, len);
    }
    Ok(LogEvent::Rows(LogBatch { bucket, offset: wanted.start, timestamp_ms, changes }))
}
