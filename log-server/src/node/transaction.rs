//! All-or-nothing writes across a table's buckets.
//!
//! Rows are checked and staged durably in their shards. One entry in the catalog then decides the
//! transaction, and only after that are they merged. No view is taken in between, and a restart
//! finishes the merge before it serves. Staged rows without a decision are discarded.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::try_join_all;
use lough_common::batch::Batch;
use lough_common::service::{Replies, Requests};
use lough_common::wire::{Reply, Request};
use lough_common::{Error, ErrorKind, Result, SchemaId, TableId};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use super::Core;
use super::append::{held_exclusively, writer_turn};
use crate::catalog::CatalogCommand;
use crate::offload;
use crate::shard::{Shard, Step, TransactionId, Work};
use crate::tables::OpenTable;

/// How long a transaction waits for its table.
const PATIENCE: Duration = Duration::from_secs(60);
/// Staged batches that are merged in one go.
const MERGE_BYTES: usize = 1 << 20;

/// Discards its staged rows when dropped, unless it has been decided.
struct Transaction {
    core: Arc<Core>,
    id: TransactionId,
    open: Arc<OpenTable>,
    exclusive: Option<OwnedRwLockWriteGuard<()>>,
    /// Some shard may have rows of this transaction that nothing will merge.
    undecided_rows: bool,
}

impl Core {
    /// Answers a conversation that began a transaction.
    pub(super) fn transact(
        self: Arc<Self>,
        table: TableId,
        schema: SchemaId,
        exclusive: bool,
        mut requests: Requests,
    ) -> Replies {
        Box::pin(async_stream::try_stream! {
            let mut transaction = Transaction::begin(self, table, schema, exclusive).await?;
            yield Reply::Done.into();
            while let Some(frame) = requests.try_next().await? {
                match frame.message {
                    Request::Stage => transaction.stage(frame.batches).await?,
                    Request::Commit => {
                        transaction.commit().await?;
                        yield Reply::Done.into();
                        break;
                    }
                    _ => Err(Error::invalid("a transaction takes only rows and a commit"))?,
                }
                yield Reply::Done.into();
            }
        })
    }

    /// After a restart, merges what was decided and discards the rest.
    pub(super) async fn finish_transactions(&self) -> Result<()> {
        let decided = self.catalog.read().decided().clone();
        let staged: BTreeSet<_> =
            self.shards.iter().flat_map(|shard| shard.machine.staging.transactions()).collect();
        for (id, table) in staged {
            match self.table(table) {
                Ok(open) if decided.contains(&id) => self.merge(&open, id).await?,
                _ => self.discard(id).await?,
            }
        }
        try_join_all(decided.into_iter().map(|id| self.change_catalog(CatalogCommand::Complete(id))))
            .await
            .map(drop)
    }

    async fn merge(&self, open: &Arc<OpenTable>, id: TransactionId) -> Result<()> {
        let merged = try_join_all(self.shards.iter().map(|shard| self.merge_in(shard, open, id))).await;
        // A drop takes the staged rows with it, and then there is nothing to finish.
        if self.catalog.read().get(open.table.id).is_err() { Ok(()) } else { merged.map(drop) }
    }

    async fn merge_in(&self, shard: &Shard, open: &Arc<OpenTable>, id: TransactionId) -> Result<()> {
        while shard.machine.staging.has(id) {
            let machine = shard.machine.clone();
            let writes = offload::blocking(move || machine.staging.next_writes(id, MERGE_BYTES)).await?;
            shard.perform(Work::Write(open.clone(), writes, None)).await?;
            self.wait_for_room().await;
        }
        Ok(())
    }

    async fn discard(&self, id: TransactionId) -> Result<()> {
        try_join_all(self.shards.iter().map(|shard| shard.perform(Work::Steps(vec![Step::Discard(id)]))))
            .await
            .map(drop)
    }
}

impl Transaction {
    async fn begin(core: Arc<Core>, table: TableId, schema: SchemaId, exclusive: bool) -> Result<Self> {
        let open = core.table(table)?;
        core.wait_for_tiering(&open, PATIENCE).await?;
        let alone = async || {
            tokio::time::timeout(PATIENCE, open.writers.clone().write_owned())
                .await
                .map_err(|_| held_exclusively(&open))
        };
        let exclusive = if exclusive { Some(alone().await?) } else { None };
        if exclusive.is_some() && core.table(table)?.layout().table.schema.id() != schema {
            return Err(Error::conflict(format!(
                "a column has just been added to {}; try again",
                open.table.name
            )));
        }
        Ok(Self { core, id: TransactionId(rand::random()), open, exclusive, undecided_rows: false })
    }

    async fn stage(&mut self, batches: Vec<Batch>) -> Result<()> {
        self.undecided_rows = true;
        self.core.wait_for_room().await;
        let groups = self
            .core
            .by_shard(self.open.table.id, batches.into_iter().map(|batch| (batch.header.bucket, batch)));
        let stage = groups
            .into_iter()
            .map(|(shard, batches)| shard.perform(Work::Stage(self.open.clone(), self.id, batches)));
        try_join_all(stage).await.map(drop)
    }

    async fn commit(self) -> Result<()> {
        let (core, open) = (self.core.clone(), self.open.clone());
        if self.undecided_rows {
            let turn =
                if self.exclusive.is_none() { Some(writer_turn(&open, PATIENCE).await?) } else { None };
            // From the decision on there is no way back, so the rest does not depend on the caller.
            let committing = core.spawn(self.decide_and_merge(turn));
            committing.await.map_err(Error::internal)?.map_err(Error::unavailable)?;
        }
        core.catalog.read().get(open.table.id).map(drop)
    }

    async fn decide_and_merge(mut self, _turn: Option<OwnedRwLockReadGuard<()>>) -> Result<()> {
        let (core, id) = (self.core.clone(), self.id);
        let _merging = self.open.merging.lock().await;
        self.undecided_rows = false;
        let committed = match core.change_catalog(CatalogCommand::Decide(self.open.table.id, id)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) => Err(error),
            Ok(()) => core.merge(&self.open, id).await,
        };
        // The node has to have stopped before a view could see a merge that failed half-way.
        core.health.vital(committed)?;
        self.core.spawn(async move { core.change_catalog(CatalogCommand::Complete(id)).await });
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.undecided_rows && tokio::runtime::Handle::try_current().is_ok() {
            let (core, id) = (self.core.clone(), self.id);
            self.core.spawn(async move { core.discard(id).await });
        }
    }
}
