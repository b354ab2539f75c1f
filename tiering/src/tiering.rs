//! The handle on tiering, and what its clones share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lough_client::Client;
use lough_common::clock::{before, now_ms};
use lough_common::wire::DroppedLake;
use lough_common::{Error, Result, SnapshotId, Table, TableName};
use tokio_util::sync::CancellationToken;

use crate::commit::Committer;
use crate::compaction::Extent;
use crate::paimon::Folder;
use crate::slots::Slots;
use crate::turns::{Turn, Turns};
use crate::worker::Worker;
use crate::{PartitionFilter, Warehouse, partition_expiry, service, telemetry};

/// The age at which a file that no snapshot names is removed.
pub(crate) const ORPHAN_AGE: Duration = Duration::from_secs(24 * 60 * 60);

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
    /// partitions and snapshots, and removes orphans and the lakes of dropped tables. Failures are logged and tried again. On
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
        Ok(worker.explain(worker.compact(Extent::Due, &None).await).await?.or(appended))
    }

    /// Compacts what is in the lake as far as it goes: each bucket of a keyed table to one sorted run
    /// without deletes, and a log table's small files to large ones. Gives `None` if it already is so.
    pub async fn compact(&self, table: &TableName) -> Result<Option<SnapshotId>> {
        self.rewrite(table, Extent::Full, None).await
    }

    /// Rewrites the files of all partitions, or of those that are wanted. Gives `None` if there was nothing to do.
    pub async fn rewrite(
        &self,
        table: &TableName,
        extent: Extent,
        partitions: Option<PartitionFilter>,
    ) -> Result<Option<SnapshotId>> {
        let worker = self.worker_for(table).await?;
        extent.check(&worker.committer.table)?;
        worker.explain(worker.compact(extent, &partitions).await).await
    }

    /// Merges the newest snapshot's manifests, which commits also do by themselves.
    pub async fn merge_manifests(&self, table: &TableName) -> Result<Option<SnapshotId>> {
        let worker = self.worker_for(table).await?;
        worker.explain(worker.merge_manifests().await).await
    }

    /// Expires snapshots by the table's options, some of which `overrides` replace for this call, and gives
    /// their number. A time stands in for `snapshot.time-retained`.
    pub async fn expire_snapshots(
        &self,
        table: &TableName,
        overrides: &BTreeMap<String, String>,
        older_than_ms: Option<i64>,
    ) -> Result<usize> {
        let worker = self.worker_for(table).await?;
        let options = &partition_expiry::overridden(&worker.committer.table, overrides)?.options;
        Ok(worker.explain(worker.expire_snapshots(options, older_than_ms).await).await?.snapshots)
    }

    /// Removes the files of commits that were begun before a time, by default a day ago, and never made.
    /// Gives their number, and in a dry run does only that.
    pub async fn remove_orphans(
        &self,
        table: &TableName,
        older_than_ms: Option<i64>,
        is_dry_run: bool,
    ) -> Result<usize> {
        let worker = self.worker_for(table).await?;
        let before_ms = older_than_ms.unwrap_or_else(|| before(now_ms(), ORPHAN_AGE));
        worker.explain(worker.remove_orphans(before_ms, is_dry_run).await).await
    }

    /// Brings a dropped table back, and its lake to where Paimon's readers find it.
    pub async fn restore(&self, table: &Table) -> Result<()> {
        let (_, dropped) = self.client.lake_tasks().await?;
        for lake in dropped.iter().filter(|lake| lake.holds_folder && lake.name == table.name) {
            self.remove(lake).await?;
        }
        self.client.restore_dropped(table.id).await?;
        if table.options.datalake_enabled {
            self.worker_for(&table.name).await?.prepare().await?;
        }
        Ok(())
    }

    /// Drops the partitions that have outlived `partition.expiration-time`, and gives their number.
    /// `overrides` replace options of the table for this call only.
    pub async fn expire_partitions(
        &self,
        table: &TableName,
        overrides: &BTreeMap<String, String>,
    ) -> Result<usize> {
        let table = partition_expiry::overridden(&*self.client.table(table).await?, overrides)?;
        partition_expiry::expire(&self.client, &self.warehouse, &table).await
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
        // Another has done it, and the table may be back by now.
        if !self.client.lake_tasks().await?.1.contains(dropped) {
            return Ok(());
        }
        let folder = Folder::new(&self.warehouse, &dropped.name);
        match dropped.is_restorable {
            true => folder.shelve_all(dropped.table).await?,
            false => folder.remove(dropped.table).await?,
        }
        self.client.forget_lake(dropped).await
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
