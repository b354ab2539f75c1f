//! Follows a table's changes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use lough_common::batch::Batch;
use lough_common::wire::{BucketRange, Reply, Request, Seek};
use lough_common::{BucketId, Changes, Error, Offset, Projection, Result, Table};

use crate::conversation::{Conversation, expect_reply};
use crate::log::pruned_to;
use crate::retry::{DEFAULT_PATIENCE, Retry};
use crate::{Client, LogBatch, LogStream};

/// A read that has lasted this long has worked, whatever ends it.
const STEADY_AFTER: Duration = Duration::from_secs(2);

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
    /// One offset per bucket, such as an earlier consumer's [`Consumer::offsets`].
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

    /// How long to keep trying while the node cannot be reached. Two minutes by default.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Fixes the starting point. Every change acknowledged after this returns will be delivered.
    pub async fn open(self) -> Result<Consumer> {
        let schema = &self.table.schema;
        let columns: Vec<usize> = match &self.columns {
            Some(names) => names.iter().map(|name| schema.position(name)).collect::<Result<_>>()?,
            None => (0..schema.fields().len()).collect(),
        };
        let mut consumer = Consumer {
            projection: schema.project(&columns)?,
            columns,
            client: self.client,
            table: self.table,
            until_end: self.until_end,
            retry: Retry::new(self.patience),
            offsets: Vec::new(),
            ends: None,
            snapshot: None,
            log: None,
            opened: Instant::now(),
        };
        consumer.seek(self.start).await?;
        Ok(consumer)
    }
}

/// Delivers each change of a table once, in order within each bucket.
///
/// The node pushes changes as they are acknowledged, so there is no polling, and it keeps the log
/// that a connected consumer has yet to read. After a lost connection the consumer resumes by itself.
pub struct Consumer {
    client: Client,
    table: Arc<Table>,
    columns: Vec<usize>,
    projection: Projection,
    until_end: bool,
    retry: Retry,
    offsets: Vec<Offset>,
    ends: Option<Vec<Offset>>,
    snapshot: Option<(Conversation, VecDeque<Batch>)>,
    log: Option<LogStream>,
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
                Ok(batch) => return Ok(batch.map(|batch| self.deliver(batch))),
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
        let (client, table) = (&self.client, &*self.table);
        let mut snapshot = None;
        let offsets = match start {
            Start::Earliest => client.offsets(table, Seek::Earliest).await?,
            Start::Latest => client.offsets(table, Seek::Latest).await?,
            Start::Time(ms) => client.offsets(table, Seek::Time(ms)).await?,
            Start::Offsets(offsets) if offsets.len() == table.bucket_count as usize => offsets,
            Start::Offsets(_) => {
                return Err(Error::invalid(format!(
                    "give one offset for each of {} buckets",
                    table.bucket_count
                )));
            }
            Start::Snapshot => {
                let request =
                    Request::Snapshot { table: table.id, columns: pruned_to(table, &self.projection) };
                let (reply, conversation) = client.query(request).await?;
                snapshot = Some((conversation, VecDeque::new()));
                expect_reply!(reply.message, Reply::Offsets(offsets) => offsets)?
            }
        };
        let ends = if self.until_end { Some(client.offsets(table, Seek::Latest).await?) } else { None };
        let log = client.read_log(table, ranges(&offsets, &ends), &self.columns).await?;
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
        self.projection.arrow()
    }

    async fn next_of_snapshot(&mut self) -> Result<Option<Changes>> {
        while let Some((conversation, received)) = &mut self.snapshot {
            if let Some(batch) = received.pop_front() {
                return batch.decode(&self.projection).map(Some);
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

    async fn next_of_log(&mut self) -> Result<Option<LogBatch>> {
        let log = match &mut self.log {
            Some(log) => log,
            None => {
                let log = self
                    .client
                    .read_log(&self.table, ranges(&self.offsets, &self.ends), &self.columns)
                    .await?;
                self.opened = Instant::now();
                self.log.insert(log)
            }
        };
        log.try_next().await
    }

    fn deliver(&mut self, LogBatch { bucket, offset, timestamp_ms, changes }: LogBatch) -> Records {
        self.retry.succeeded();
        self.offsets[bucket.index()] = offset.plus(changes.len());
        Records { changes, position: Some(Position { bucket, offset, timestamp_ms }) }
    }
}

fn ranges(offsets: &[Offset], ends: &Option<Vec<Offset>>) -> Vec<BucketRange> {
    let end = |bucket: u32| ends.as_ref().and_then(|ends| ends.get(bucket as usize).copied());
    (0..)
        .zip(offsets)
        .map(|(bucket, &start)| BucketRange { bucket: BucketId(bucket), start, end: end(bucket) })
        .collect()
}
