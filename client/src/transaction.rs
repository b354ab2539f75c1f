//! Writes that are all or nothing across a table's buckets.

use std::sync::Arc;

use lough_common::wire::{Frame, Reply, Request};
use lough_common::{Changes, Error, Result, Table};

use crate::Client;
use crate::conversation::{Conversation, expect_reply};
use crate::producer::Encoder;

/// Rows staged on the node, which no reader sees until [`Transaction::commit`]. Dropping it
/// discards them.
pub struct Transaction {
    conversation: Conversation,
    encoder: Encoder,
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
        let (_, conversation) =
            self.query(Request::Begin { table: table.id, schema: table.schema.id(), exclusive }).await?;
        Ok(Transaction { conversation, encoder: Encoder::new(table.clone()), broken: false })
    }
}

impl Transaction {
    /// Stages rows. Columns are matched as in [`Producer::write`](crate::Producer::write).
    pub async fn write(&mut self, changes: impl Into<Changes>) -> Result<()> {
        self.check_whole()?;
        let parts = self.encoder.prepare(changes.into())?;
        self.broken = true;
        for part in parts {
            let batches = self.encoder.encode(vec![part], Default::default(), Default::default()).await?;
            self.conversation.ask(Frame { message: Request::Stage, batches }).await?;
        }
        self.broken = false;
        Ok(())
    }

    fn check_whole(&self) -> Result<()> {
        if self.broken {
            return Err(Error::invalid("a write of this transaction failed or was cancelled; begin another"));
        }
        Ok(())
    }

    /// Makes every staged row visible at once. If this fails with `Unavailable`, the write may
    /// still have happened, whole.
    pub async fn commit(mut self) -> Result<()> {
        self.check_whole()?;
        expect_reply!(self.conversation.ask(Request::Commit).await?.message, Reply::Done => ())
    }
}
