//! The seams between Lough's parts. The binary wires them together.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::batch::Batch;
use crate::wire::{Frame, Reply, Request};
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
    /// A statement has ended. For one that is not a query, this says what it did.
    End(Option<String>),
}

/// Runs SQL for a node.
pub trait SqlEngine: Send + Sync + 'static {
    /// Runs statements in order, through the caller's own `session`, until one fails. A table
    /// that is named without a database is in `database`.
    fn execute(
        &self,
        session: Arc<dyn Service>,
        database: Option<String>,
        statements: String,
    ) -> BoxStream<'static, Result<SqlOutput>>;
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
