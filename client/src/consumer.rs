//! Follows a table's changes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use futures::stream::BoxStream;
use lough_common::batch::Batch;
use lough_common::wire::{BucketRange, Reply, Seek};
use lough_common::{BucketId, Changes, Error, Offset, Result, Table};

use crate::columns::Columns;
use crate::conversation::{Conversation, expect_reply};
use crate::retry::{DEFAULT_PATIENCE, Retry, STEADY_AFTER};
use crate::{Client, LogBatch, LogEvent};

/// Where a consumer starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    /// The table's rows as they are now, each as an insert, and then every later change.
    Snapshot,
    /// The first change that the log still has.
    Earliest,
    /// The next change to be written.
    Latest,
    /// The first change appended at or after this time, in milliseconds since the Unix epoch.
    Time(i64),
    /// One offset per bucket, such as an earlier consumer's [`Consumer::offsets`]. Buckets that a
    /// rescale has added since start from their beginning.
    Offsets(Vec<Offset>),
}

/// Where in the log some rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Their bucket.
    pub bucket: BucketId,
    /// The first row's offset. The other rows follow without a gap.
    pub offset: Offset,
    /// When the node appended them, in milliseconds since the Unix epoch.
    pub timestamp_ms: i64,
}

/// Some rows, and where they came from.
#[derive(Clone, Debug)]
pub struct Records {
    /// The rows and their kinds.
    pub changes: Changes,
    /// `None` for the rows of a snapshot, which are the table's state and not a place in its log.
    pub position: Option<Position>,
}

/// The settings of a [`Consumer`] that is not open yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    table: Arc<Table>,
    start: Start,
    columns: Option<Vec<String>>,
    until_end: bool,
    follows_schema: bool,
    patience: Duration,
}

impl Client {
    /// A consumer of all of a table's buckets. By default it starts from a snapshot and never ends.
    pub fn consumer(&self, table: &Arc<Table>) -> ConsumerBuilder {
        let (client, table) = (self.clone(), table.clone());
        ConsumerBuilder {
            client,
            table,
            start: Start::Snapshot,
            columns: None,
            until_end: false,
            follows_schema: false,
            patience: DEFAULT_PATIENCE,
        }
    }
}

impl ConsumerBuilder {
    /// Where to start.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Only these columns, in this order. The others never leave the node.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Whether to stop at where the log ends when the consumer is opened or seeks.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }

    /// Whether rows arrive with the table's newest columns, so that [`Consumer::schema`] can change.
    ///
    /// By default a consumer keeps the columns that it opened with. One that is dropped is then null, and
    /// a value that needs a widened column's new type is an error.
    pub fn follow_schema(self, follows_schema: bool) -> Self {
        Self { follows_schema, ..self }
    }

    /// How long to keep trying while the node cannot be reached. Two minutes by default.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Fixes the starting point. Every change acknowledged after this returns will be delivered.
    pub async fn open(self) -> Result<Consumer> {
        let mut consumer = Consumer {
            columns: Columns::new(self.table, self.columns.as_deref())?,
            follows_schema: self.follows_schema,
            client: self.client,
            until_end: self.until_end,
            retry: Retry::new(self.patience),
            offsets: Vec::new(),
            ends: None,
            snapshot: None,
            log: None,
            is_outdated: false,
            opened: Instant::now(),
        };
        consumer.seek(self.start).await?;
        Ok(consumer)
    }
}

/// Delivers each change of a table once, in order within each bucket, and for each key also across
/// a rescale.
///
/// The node pushes changes as they are acknowledged, so there is no polling, and it keeps the log
/// that a connected consumer has yet to read. After a lost connection the consumer resumes by itself.
pub struct Consumer {
    client: Client,
    columns: Columns,
    follows_schema: bool,
    until_end: bool,
    retry: Retry,
    offsets: Vec<Offset>,
    ends: Option<Vec<Offset>>,
    snapshot: Option<(Conversation, VecDeque<Batch>)>,
    log: Option<BoxStream<'static, Result<LogEvent>>>,
    /// `log` lacks buckets or columns, and stays only to hold the log until it is replaced.
    is_outdated: bool,
    /// When `log` was last opened after a failure.
    opened: Instant,
}

impl Consumer {
    /// The next rows, or `None` at the end of a consumer that has one. Safe to cancel.
    ///
    /// A snapshot cannot be resumed: if the connection breaks during one, this fails until the next seek.
    pub async fn next(&mut self) -> Result<Option<Records>> {
        if let Some(changes) = self.next_of_snapshot().await? {
            return Ok(Some(Records { changes, position: None }));
        }
        loop {
            match self.next_of_log().await {
                Ok(None) => return Ok(None),
                Ok(Some(LogEvent::Rows(batch))) => return Ok(Some(self.deliver(batch))),
                Ok(Some(LogEvent::Skipped { bucket, next })) => self.offsets[bucket.index()] = next,
                Ok(Some(LogEvent::Altered(table))) => self.follow(table)?,
                Err(error) => {
                    // A quiet table gives no other sign that the last attempt worked.
                    if self.log.take().is_some() && self.opened.elapsed() > STEADY_AFTER {
                        self.retry.succeeded();
                    }
                    self.retry.after(error).await?;
                }
            }
        }
    }

    /// Starts again from somewhere else.
    pub async fn seek(&mut self, start: Start) -> Result<()> {
        if self.follows_schema {
            self.follow(self.client.refresh(&self.columns.table).await?)?;
        }
        let (client, table) = (&self.client, &*self.columns.table);
        let mut snapshot = None;
        let mut offsets = match start {
            Start::Earliest => client.offsets(table, Seek::Earliest).await?,
            Start::Latest => client.offsets(table, Seek::Latest).await?,
            Start::Time(ms) => client.offsets(table, Seek::Time(ms)).await?,
            Start::Offsets(offsets)
                if offsets.len() >= table.bucket_count as usize || table.has_had_buckets(offsets.len()) =>
            {
                offsets
            }
            Start::Offsets(_) => {
                return Err(Error::invalid(format!(
                    "give one offset for each of {} buckets",
                    table.bucket_count
                )));
            }
            Start::Snapshot => {
                let (reply, conversation) = client.query(self.columns.snapshot_request()).await?;
                snapshot = Some((conversation, VecDeque::new()));
                expect_reply!(reply.message, Reply::Offsets(offsets) => offsets)?
            }
        };
        let ends = if self.until_end { Some(client.offsets(table, Seek::Latest).await?) } else { None };
        offsets.resize(offsets.len().max(table.bucket_count as usize), Offset(0));
        let log = client.follow_log(table, ranges(&offsets, &ends), &self.columns.positions).await?;
        self.is_outdated = false;
        (self.offsets, self.ends, self.snapshot, self.log) = (offsets, ends, snapshot, Some(log));
        Ok(())
    }

    /// Each bucket's next offset, to resume from with [`Start::Offsets`]. `None` while a snapshot's
    /// rows are still being delivered.
    pub fn offsets(&self) -> Option<&[Offset]> {
        self.snapshot.is_none().then_some(&self.offsets)
    }

    /// The schema of the rows that it delivers.
    pub fn schema(&self) -> &arrow::datatypes::SchemaRef {
        self.columns.projection.arrow()
    }

    async fn next_of_snapshot(&mut self) -> Result<Option<Changes>> {
        while let Some((conversation, received)) = &mut self.snapshot {
            if let Some(batch) = received.pop_front() {
                return batch.decode(&self.columns.projection).map(Some);
            }
            let frame =
                conversation.reply().await.map_err(|error| error.context("the snapshot was cut short"))?;
            match frame.message {
                Reply::Done => self.snapshot = None,
                _ => received.extend(frame.batches),
            }
        }
        Ok(None)
    }

    async fn next_of_log(&mut self) -> Result<Option<LogEvent>> {
        let log = match &mut self.log {
            Some(log) if !self.is_outdated => log,
            log => {
                let ranges = ranges(&self.offsets, &self.ends);
                let reopened =
                    self.client.follow_log(&self.columns.table, ranges, &self.columns.positions).await?;
                (self.opened, self.is_outdated) = (Instant::now(), false);
                log.insert(reopened)
            }
        };
        log.try_next().await
    }

    /// Takes on a newer version's buckets, and if asked to its columns.
    fn follow(&mut self, table: Arc<Table>) -> Result<()> {
        if table.bucket_count as usize > self.offsets.len() {
            self.offsets.resize(table.bucket_count as usize, Offset(0));
            self.is_outdated = true;
        }
        if self.follows_schema {
            (self.columns, self.is_outdated) = (self.columns.under(table)?, true);
        }
        Ok(())
    }

    fn deliver(&mut self, LogBatch { bucket, offset, timestamp_ms, changes }: LogBatch) -> Records {
        self.retry.succeeded();
        self.offsets[bucket.index()] = offset.plus(changes.len());
        Records { changes, position: Some(Position { bucket, offset, timestamp_ms }) }
    }
}

fn ranges(offsets: &[Offset], ends: &Option<Vec<Offset>>) -> Vec<BucketRange> {
    let end = |bucket: u32| ends.as_ref().map(|ends| ends.get(bucket as usize).copied().unwrap_or_default());
    (0..)
        .zip(offsets)
        .map(|(bucket, &start)| BucketRange { bucket: BucketId(bucket), start, end: end(bucket) })
        .collect()
}
