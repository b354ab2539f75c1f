//! Writes that are all or nothing across a table's buckets.

use std::sync::Arc;

use lough_common::merge::Form;
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{Changes, Error, Result, Table};

use crate::Client;
use crate::conversation::{Conversation, expect_reply};
use crate::producer::Encoder;

/// Rows staged on the node, which no reader sees until [`Transaction::commit`]. Dropping it
/// discards them.
pub struct Transaction {
    conversation: Conversation,
    /// With the bucket count that the node has given.
    table: Arc<Table>,
    /// Where the last write of a table without a bucket key went.
    bucket: u32,
    /// A write failed or was cancelled, so only some of its rows may be staged.
    broken: bool,
}

impl Client {
    /// Starts a write of any size that queries and the lake see whole or not at all.
    pub async fn begin(&self, table: &Arc<Table>) -> Result<Transaction> {
        self.begin_with(table, false).await
    }

    /// Like [`Client::begin`], but the table's other writers wait until the transaction ends. What
    /// it reads in the meantime is therefore still true when it commits.
    pub async fn begin_exclusive(&self, table: &Arc<Table>) -> Result<Transaction> {
        self.begin_with(table, true).await
    }

    async fn begin_with(&self, table: &Arc<Table>, exclusive: bool) -> Result<Transaction> {
        let (reply, conversation) =
            self.query(Request::Begin { table: table.id, schema: table.schema.id(), exclusive }).await?;
        let mut encoder = Encoder::new(table.clone(), Form::Whole);
        encoder.route_over(expect_reply!(reply.message, Reply::Begun(bucket_count) => bucket_count)?);
        Ok(Transaction { conversation, table: encoder.table, bucket: encoder.bucket, broken: false })
    }
}

impl Transaction {
    /// Stages rows. Columns are matched as in [`Producer::write`](crate::Producer::write).
    pub async fn write(&mut self, changes: impl Into<Changes>) -> Result<()> {
        self.stage(Encoder::new(self.table.clone(), Form::Whole), changes.into()).await
    }

    /// Stages rows that change only the columns that they have, which must include the primary key.
    /// On a table without one, the other columns are null.
    pub async fn write_columns(&mut self, changes: impl Into<Changes>) -> Result<()> {
        let changes = changes.into();
        if !self.table.is_keyed() {
            return self.write(changes).await;
        }
        let columns = changes.rows().schema();
        let encoder =
            Encoder::naming(self.table.clone(), columns.fields().iter().map(|field| field.name().as_str()))?;
        self.stage(encoder, changes).await
    }

    /// Stages rows that are set or deleted as they are, past the table's merge engine.
    pub async fn overwrite(&mut self, changes: impl Into<Changes>) -> Result<()> {
        self.stage(Encoder::new(self.table.clone(), Form::Overwrite), changes.into()).await
    }

    async fn stage(&mut self, mut encoder: Encoder, changes: Changes) -> Result<()> {
        self.check_whole()?;
        let parts = encoder.prepare(changes)?;
        self.broken = true;
        encoder.bucket = self.bucket;
        for part in parts {
            let batches = encoder.encode(vec![part], Default::default(), Default::default()).await?;
            self.conversation.ask(Frame { message: Request::Stage, batches }).await?;
        }
        (self.broken, self.bucket) = (false, encoder.bucket);
        Ok(())
    }

    fn check_whole(&self) -> Result<()> {
        if self.broken {
            return Err(Error::invalid("a write of this transaction failed or was cancelled; begin another"));
        }
        Ok(())
    }

    /// Makes every staged row visible at once, or none if the merge engine refuses any. If this fails with `Unavailable`, the write may
    /// still have happened, whole.
    pub async fn commit(mut self) -> Result<()> {
        self.check_whole()?;
        expect_reply!(self.conversation.ask(Request::Commit).await?.message, Reply::Done => ())
    }
}
