//! The seams between Lough's parts. The binary wires them together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::batch::Batch;
use crate::wire::{Frame, Reply, Request, SqlCall};
use crate::{Offset, Result, Table};

/// A conversation's requests. An error, such as a broken connection, is the last item.
pub type Requests = BoxStream<'static, Result<Frame<Request>>>;
/// A conversation's replies. An error is the last item. Dropping them ends the conversation.
pub type Replies = BoxStream<'static, Result<Frame<Reply>>>;

/// A node's operations, on behalf of one principal.
///
/// The node implements this in process and the client implements it over QUIC, so tiering, SQL and
/// users' programs all call the same operations in the same way.
pub trait Service: Send + Sync + 'static {
    /// Starts a conversation. It advances only while its replies are polled.
    fn converse(&self, requests: Requests) -> Replies;
}

/// One piece of what SQL statements give back.
#[derive(Clone, Debug)]
pub enum SqlOutput {
    /// Part of a query's result. A query gives at least one, which may have no rows.
    Rows(RecordBatch),
    /// The rows that an `INSERT`, an `UPDATE` or a `DELETE` has written.
    Changed(u64),
    /// A statement has ended. For one that is not a query, this says what it did.
    End(Option<String>),
}

/// Runs SQL for a node.
pub trait SqlEngine: Send + Sync + 'static {
    /// Runs statements in order, through the caller's own `session`, until one fails.
    fn execute(&self, session: Arc<dyn Service>, call: SqlCall) -> BoxStream<'static, Result<SqlOutput>>;
}

/// A table's rows at one moment.
pub struct Snapshot {
    /// The moment: each bucket's next offset.
    pub offsets: Vec<Offset>,
    /// The rows. The log from `offsets` on is kept until this stream is dropped, also after its end.
    pub rows: BoxStream<'static, Result<RecordBatch>>,
}

/// Reads lake and log together for a node.
#[async_trait]
pub trait SnapshotReader: Send + Sync + 'static {
    /// Reads the columns at these positions, through the caller's own `session`.
    async fn read(
        &self,
        session: Arc<dyn Service>,
        table: Arc<Table>,
        columns: Vec<usize>,
    ) -> Result<Snapshot>;

    /// Every batch of hidden state that has not expired, in an order that keeps each key's.
    async fn hidden_state(
        &self,
        session: Arc<dyn Service>,
        table: Arc<Table>,
    ) -> Result<BoxStream<'static, Result<Batch>>>;
}

/// Keeps a node's old log segments off its disk. A name is a relative path, and its content never changes.
#[async_trait]
pub trait Archive: Send + Sync + 'static {
    /// Stores a segment durably.
    async fn put(&self, name: &str, content: Bytes) -> Result<()>;

    /// Exactly these bytes of a segment.
    async fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes>;

    /// The names under a folder.
    async fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Removes segments, if they are there.
    async fn remove(&self, names: Vec<String>) -> Result<()>;
}
