//! Changes to the catalog, and what it knows of each table's lake.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use lough_common::clock::now_ms;
use lough_common::wire::{LakeSnapshot, LakeTask, Reply, Reservation};
use lough_common::{Error, Result, SnapshotId, Table, TableDefinition, TableId, TableName};

use super::Core;
use crate::catalog::{CatalogCommand, CatalogTable};
use crate::tables::OpenTable;

impl Core {
    pub(super) async fn create_table(
        &self,
        name: TableName,
        definition: TableDefinition,
    ) -> Result<Arc<Table>> {
        let table = Arc::new(Table::new(TableId(rand::random()), name, definition, now_ms())?);
        self.change_catalog(CatalogCommand::CreateTable(table.clone())).await?;
        Ok(table)
    }

    /// Runs a command that drops tables. If the caller goes away half-way, upkeep does the rest.
    pub(super) async fn drop_tables(&self, command: CatalogCommand) -> Result<()> {
        self.change_catalog(command).await?;
        self.close_dropped_tables().await
    }

    pub(super) fn lake_tasks(&self) -> Reply {
        let (mut tasks, dropped): (Vec<LakeTask>, _) = {
            let catalog = self.catalog.read();
            let tiered = catalog.tables().filter(|entry| entry.table.options.datalake_enabled);
            let task = |entry: &CatalogTable| LakeTask {
                table: entry.table.id,
                name: entry.table.name.clone(),
                backlog_bytes: 0,
                schema: entry.table.schema.id(),
                has_drops: !entry.unapplied_drops().is_empty(),
            };
            (tiered.map(task).collect(), catalog.dropped_lakes().to_vec())
        };
        tasks.retain_mut(|task| {
            self.table(task.table).map(|open| task.backlog_bytes = self.backlog_bytes(&open)).is_ok()
        });
        Reply::LakeTasks(tasks, dropped)
    }

    pub(super) async fn reserve_snapshot(&self, table: TableId, reservation: Reservation) -> Result<()> {
        let (layout, position) = (self.table(table)?.layout(), &reservation.snapshot.position);
        let in_log =
            position.offsets.iter().zip(&*layout.buckets).all(|(offset, bucket)| *offset <= bucket.log.end());
        if !layout.table.has_had_buckets(position.offsets.len())
            || !in_log
            || position.dropped_ms > layout.dropped_ms
        {
            return Err(Error::invalid(format!(
                "a snapshot of {} claims offsets that its log does not have",
                layout.table.name
            )));
        }
        self.change_catalog(CatalogCommand::ReserveSnapshot(table, reservation)).await
    }

    pub(super) async fn confirm_snapshot(&self, table: TableId, snapshot: SnapshotId) -> Result<()> {
        self.change_catalog(CatalogCommand::ConfirmSnapshot(table, snapshot)).await?;
        self.table(table)?.changed.notify_waiters();
        Ok(())
    }

    /// The newest snapshot that is known to be in a table's lake.
    pub(super) fn committed(&self, table: TableId) -> Option<LakeSnapshot> {
        self.catalog.read().get(table).ok()?.lake.committed.clone()
    }

    /// The log that a table's lake lacks. Zero if it is not tiered.
    pub(super) fn backlog_bytes(&self, open: &OpenTable) -> u64 {
        let catalog = self.catalog.read();
        let Some(entry) = catalog.get(open.id).ok().filter(|entry| entry.table.options.datalake_enabled)
        else {
            return 0;
        };
        let tiered_bytes =
            entry.lake.committed.as_ref().map_or(0, |snapshot| snapshot.position.written_bytes);
        open.written_bytes.load(Ordering::Relaxed).saturating_sub(tiered_bytes)
    }
}
