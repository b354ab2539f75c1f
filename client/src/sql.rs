//! SQL, run on the node.

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lough_common::Result;
use lough_common::service::SqlOutput;
use lough_common::wire::{Reply, Request, SqlCall, decode_ipc};

use crate::Client;
use crate::conversation::expect_reply;

impl Client {
    /// Runs statements in order, until one fails, and streams what they give back. Each is all or
    /// nothing. Dropping the stream cancels the one that is running.
    pub fn sql_stream(&self, statements: &str) -> BoxStream<'static, Result<SqlOutput>> {
        self.sql_stream_in(None, statements)
    }

    /// Like [`Client::sql_stream`], as if after a `USE` of `database`.
    pub fn sql_stream_in(
        &self,
        database: Option<&str>,
        statements: &str,
    ) -> BoxStream<'static, Result<SqlOutput>> {
        self.sql_call(SqlCall {
            database: database.map(String::from),
            statements: statements.into(),
            ..SqlCall::default()
        })
    }

    /// Like [`Client::sql_stream`], with parameters or only to describe a statement.
    pub fn sql_call(&self, call: SqlCall) -> BoxStream<'static, Result<SqlOutput>> {
        let mut conversation = self.converse();
        conversation.send(Request::Sql(call));
        Box::pin(async_stream::try_stream! {
            while let Some(frame) = conversation.next().await? {
                yield match frame.message {
                    Reply::Rows(stream) => SqlOutput::Rows(decode_ipc(&stream)?),
                    Reply::Changed(count) => SqlOutput::Changed(count),
                    other => expect_reply!(other, Reply::Statement(summary) => SqlOutput::End(summary))?,
                };
            }
        })
    }

    /// Runs statements to the end, and collects the rows that they give.
    pub async fn sql(&self, statements: &str) -> Result<Vec<RecordBatch>> {
        let rows = async |output| Ok(if let SqlOutput::Rows(rows) = output { Some(rows) } else { None });
        self.sql_stream(statements).try_filter_map(rows).try_collect().await
    }
}
