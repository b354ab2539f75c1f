//! All-or-nothing writes across a table's buckets.
//!
//! Rows are checked and staged durably in their shards. If the merge engine could refuse some, their merge
//! is rehearsed. One entry in the catalog then decides the transaction, and only after that are they merged.
//! No view is taken in between, and a restart
//! finishes the merge before it serves. Staged rows without a decision are discarded.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::try_join_all;
use lough_common::batch::{Batch, BatchKind};
use lough_common::clock::now_ms;
use lough_common::merge::Form;
use lough_common::options::MergeEngine;
use lough_common::service::{Replies, Requests};
use lough_common::wire::{Reply, Request};
use lough_common::{Error, ErrorKind, Result, SchemaId, TableId};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use super::Core;
use crate::catalog::CatalogCommand;
use crate::offload;
use crate::shard::{self, Decision, Shard, Step, TransactionId, Work};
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
    _routing: OwnedRwLockReadGuard<()>,
    exclusive: Option<OwnedRwLockWriteGuard<()>>,
    /// The version of the table when it began. Its rows have been checked against no earlier one.
    version: SchemaId,
    /// Whether its merge may fail on what the table holds.
    may_fail: bool,
    /// Whether a later version of the table could refuse what this one has taken.
    may_be_outdated: bool,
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
            yield Reply::Begun(transaction.open.layout().table.bucket_count).into();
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

    /// After a restart, merges what was decided and discards the rest, but for Kafka's open transactions.
    pub(super) async fn finish_transactions(self: &Arc<Self>) -> Result<()> {
        let still_open = self.resume_transactors().await?;
        let decided = self.catalog.read().decided().clone();
        let staged: BTreeSet<_> =
            self.shards.iter().flat_map(|shard| shard.machine.staging.transactions()).collect();
        for (id, table) in staged.into_iter().filter(|(id, _)| !still_open.contains(id)) {
            match (self.kept_table(table), decided.get(&id)) {
                (Ok(open), Some(&at_ms)) => self.merge(&open, Decision { transaction: id, at_ms }).await?,
                _ => self.discard(id).await?,
            }
        }
        try_join_all(decided.into_keys().map(|id| self.change_catalog(CatalogCommand::Complete(id))))
            .await
            .map(drop)
    }

    /// Makes sure that the merge of rows which were staged under any version of the table cannot fail, for as
    /// long as the lock that comes with the decision is held.
    pub(super) async fn prepare_merge(
        self: &Arc<Self>,
        open: &OpenTable,
        transaction: TransactionId,
    ) -> Result<(Decision, Box<dyn Send>)> {
        let table = open.layout().table.clone();
        if table.merge_may_refuse() || table.options.merge_engine == MergeEngine::FirstRow {
            let alone = open.wait_for(open.writers.clone().write_owned(), PATIENCE).await?;
            return Ok((self.rehearse(open, transaction).await?, Box::new(alone)));
        }
        let turn = open.wait_for(open.writers.clone().read_owned(), PATIENCE).await?;
        Ok((Decision { transaction, at_ms: now_ms() }, Box::new(turn)))
    }

    /// No writer may be at work, so that the merge finds what the rehearsal did.
    async fn rehearse(self: &Arc<Self>, open: &OpenTable, transaction: TransactionId) -> Result<Decision> {
        let (layout, decision) = (open.layout(), Decision { transaction, at_ms: now_ms() });
        let rehearse_all = move |core: &Core| {
            let memory_bytes = core.config.key_cache_bytes;
            core.shards
                .iter()
                .try_for_each(|it| shard::rehearse(&layout, &it.machine.staging, decision, memory_bytes))
        };
        self.on_disk(rehearse_all).await.map(|()| decision)
    }

    pub(super) async fn merge(&self, open: &Arc<OpenTable>, decision: Decision) -> Result<()> {
        let merged = try_join_all(self.shards.iter().map(|shard| self.merge_in(shard, open, decision))).await;
        // A drop takes the staged rows with it, and then there is nothing to finish.
        if self.catalog.read().kept(open.id).is_err() { Ok(()) } else { merged.map(drop) }
    }

    async fn merge_in(&self, shard: &Shard, open: &Arc<OpenTable>, decision: Decision) -> Result<()> {
        while shard.machine.staging.has(decision.transaction) {
            let machine = shard.machine.clone();
            let batches =
                offload::blocking(move || machine.staging.batches(decision.transaction, 0, MERGE_BYTES))
                    .await?;
            shard.perform(Work::Merge(open.clone(), decision, batches)).await?;
            self.wait_for_room().await;
        }
        Ok(())
    }

    pub(super) async fn discard(&self, id: TransactionId) -> Result<()> {
        try_join_all(self.shards.iter().map(|shard| shard.perform(Work::Steps(vec![Step::Discard(id)]))))
            .await
            .map(drop)
    }
}

impl Transaction {
    async fn begin(core: Arc<Core>, table: TableId, schema: SchemaId, exclusive: bool) -> Result<Self> {
        let open = core.table(table)?;
        core.wait_for_tiering(&open, PATIENCE).await?;
        let _routing = open.wait_for(open.routing.clone().read_owned(), PATIENCE).await?;
        let exclusive = if exclusive {
            Some(open.wait_for(open.writers.clone().write_owned(), PATIENCE).await?)
        } else {
            None
        };
        let table = open.layout().table.clone();
        if exclusive.is_some() && table.schema.version(schema)?.fields() != table.schema.fields() {
            return Err(Error::conflict(format!(
                "the columns of {} have just changed; try again",
                open.name
            )));
        }
        let (id, version) = (TransactionId(rand::random()), table.schema.id());
        Ok(Self {
            core,
            id,
            open,
            _routing,
            exclusive,
            version,
            may_fail: false,
            may_be_outdated: false,
            undecided_rows: false,
        })
    }

    async fn stage(&mut self, batches: Vec<Batch>) -> Result<()> {
        let layout = self.open.layout();
        for batch in &batches {
            // A column may be added that the batch leaves out, or `ignore-delete` may be reset.
            self.may_be_outdated |= batch.header.kind == BatchKind::Partial
                || layout.table.options.merge_engine == MergeEngine::FirstRow;
            self.may_fail |= match layout.form_of(batch)? {
                Form::Whole => layout.table.merge_may_refuse(),
                Form::Partial { .. } => true,
                Form::Overwrite => false,
            };
        }
        self.undecided_rows = true;
        self.core.wait_for_room().await;
        let groups =
            self.core.by_shard(self.open.id, batches.into_iter().map(|batch| (batch.header.bucket, batch)));
        let stage = groups
            .into_iter()
            .map(|(shard, batches)| shard.perform(Work::Stage(self.open.clone(), self.id, batches)));
        try_join_all(stage).await.map(drop)
    }

    async fn commit(mut self) -> Result<()> {
        let (core, open) = (self.core.clone(), self.open.clone());
        if self.undecided_rows {
            let is_shared = self.exclusive.is_none() && !self.may_fail;
            let mut turn = if is_shared {
                Some(open.wait_for(open.writers.clone().read_owned(), PATIENCE).await?)
            } else {
                None
            };
            let table = open.layout().table.clone();
            let mut decision = Decision { transaction: self.id, at_ms: now_ms() };
            if self.may_fail || (self.may_be_outdated && table.schema.id() != self.version) {
                turn = None;
                decision = self.rehearse().await?;
            }
            // From the decision on there is no way back, so the rest does not depend on the caller.
            let committing = core.spawn(self.decide_and_merge(decision, turn));
            committing.await.map_err(Error::internal)?.map_err(Error::unavailable)?;
        }
        core.catalog.read().get(open.id).map(drop)
    }

    /// Takes the table for itself first.
    async fn rehearse(&mut self) -> Result<Decision> {
        if self.exclusive.is_none() {
            self.exclusive =
                Some(self.open.wait_for(self.open.writers.clone().write_owned(), PATIENCE).await?);
        }
        self.core.rehearse(&self.open, self.id).await
    }

    async fn decide_and_merge(
        mut self,
        decision: Decision,
        _turn: Option<OwnedRwLockReadGuard<()>>,
    ) -> Result<()> {
        let (core, id) = (self.core.clone(), self.id);
        let _merging = self.open.merging.write().await;
        self.undecided_rows = false;
        let committed =
            match core.change_catalog(CatalogCommand::Decide(self.open.id, id, decision.at_ms)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                Err(error) => Err(error),
                Ok(()) => core.merge(&self.open, decision).await,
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
