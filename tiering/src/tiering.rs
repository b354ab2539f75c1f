//! The handle on tiering, and what its clones share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use lough_client::Client;
use lough_common::wire::DroppedLake;
use lough_common::{Error, Result, SnapshotId, Table, TableName};
use tokio_util::sync::CancellationToken;

use crate::commit::Committer;
use crate::compaction::Extent;
use crate::paimon::Folder;
use crate::slots::Slots;
use crate::turns::{Turn, Turns};
use crate::worker::Worker;
use crate::{Warehouse, expiry, service, telemetry};

/// Moves tables' logs into their lakes, and compacts the lakes.
///
/// Any number of these may work on the same tables, since the catalog decides every commit. Clones
/// also take turns with each other, which saves them from doing the same work twice.
#[derive(Clone)]
pub struct Tiering {
    pub(crate) client: Client,
    pub(crate) slots: Arc<Slots>,
    pub(crate) turns: Arc<Turns>,
    pub(crate) warehouse: Warehouse,
}

impl Tiering {
    /// Tiers the tables of the node behind `client` into `warehouse`.
    pub fn new(client: Client, warehouse: Warehouse) -> Self {
        telemetry::describe();
        Self { client, slots: Arc::new(Slots::new()), warehouse, turns: Arc::default() }
    }

    /// The background service: keeps every lake as fresh as its table asks, compacts it, expires
    /// partitions, and removes the lakes of dropped tables. Failures are logged and tried again. On
    /// `shutdown` it abandons the work under way, which loses nothing, and returns.
    pub async fn run(self, shutdown: CancellationToken) {
        service::run(self, shutdown).await;
    }

    /// Returns when all that was acknowledged before the call is in the lake, in the buckets that
    /// the table now has, and has been compacted if that is due. Gives the last snapshot that this took,
    /// or `None` if it took none.
    ///
    /// It is safe to cancel, and to call while [`Tiering::run`] is running.
    pub async fn tier(&self, table: &TableName) -> Result<Option<SnapshotId>> {
        let worker = self.worker_for(table).await?;
        let appended = worker.explain(worker.append().await).await?;
        Ok(worker.explain(worker.compact(Extent::Due).await).await?.or(appended))
    }

    /// Compacts what is in the lake as far as it goes: each bucket of a keyed table to one sorted run
    /// without deletes, and a log table's small files to large ones. Gives `None` if it already is so.
    pub async fn compact(&self, table: &TableName) -> Result<Option<SnapshotId>> {
        let worker = self.worker_for(table).await?;
        worker.explain(worker.compact(Extent::Full).await).await
    }

    /// Drops the partitions that have outlived `partition.expiration-time`, and gives their number.
    /// `overrides` replace options of the table for this call only.
    pub async fn expire_partitions(
        &self,
        table: &TableName,
        overrides: &BTreeMap<String, String>,
    ) -> Result<usize> {
        let table = expiry::overridden(&*self.client.table(table).await?, overrides)?;
        expiry::expire(&self.client, &self.warehouse, &table).await
    }

    pub(crate) fn worker(&self, table: Arc<Table>) -> Worker {
        let folder = Folder::new(&self.warehouse, &table.name);
        Worker { tiering: self.clone(), committer: Committer { client: self.client.clone(), folder, table } }
    }

    async fn worker_for(&self, name: &TableName) -> Result<Worker> {
        let table = self.client.table(name).await?;
        check_tiered(&table)?;
        Ok(self.worker(table))
    }

    /// Removes a dropped table's lake, and so frees its name in the warehouse.
    pub(crate) async fn remove(&self, dropped: &DroppedLake) -> Result<()> {
        let _turn = self.turns.take(Turn::Folder(dropped.name.clone())).await;
        Folder::new(&self.warehouse, &dropped.name).remove(dropped.table).await?;
        self.client.forget_lake(dropped.table).await
    }
}

/// Refuses a table that has no lake.
pub(crate) fn check_tiered(table: &Table) -> Result<()> {
    if table.options.datalake_enabled {
        return Ok(());
    }
    Err(Error::invalid(format!("{} has no lake, since 'table.datalake.enabled' is false", table.name)))
}

impl fmt::Debug for Tiering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tiering").field("warehouse", &self.warehouse).finish_non_exhaustive()
    }
}
