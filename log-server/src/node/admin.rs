//! Changes to the catalog, and what it knows of each table's lake.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use lough_common::clock::{before, now_ms};
use lough_common::wire::{DroppedTable, LakeSnapshot, LakeState, LakeTask, Reply, Reservation, Retained};
use lough_common::{Error, ErrorKind, Result, SnapshotId, Table, TableDefinition, TableId, TableName};

use super::Core;
use crate::catalog::{CatalogCommand, CatalogTable};
use crate::tables::{LakeHold, OpenTable};

/// The failing tasks that are remembered of one table.
const TROUBLES: usize = 8;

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
                snapshot: entry.lake.committed.as_ref().map(|newest| newest.id),
                trouble: None,
            };
            (tiered.map(task).collect(), catalog.dropped_lakes().to_vec())
        };
        tasks.retain_mut(|task| {
            let Ok(open) = self.table(task.table) else { return false };
            task.backlog_bytes = self.backlog_bytes(&open);
            task.trouble = open.troubles.lock().values().next().cloned();
            true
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

    pub(super) fn hold_snapshot(
        &self,
        table: TableId,
        wanted: Option<SnapshotId>,
    ) -> Result<(LakeState, Arc<LakeHold>)> {
        let open = self.table(table)?;
        let mut holds = open.holds.lock();
        let lake = self.catalog.read().get(table)?.lake.clone();
        let newest = lake.committed.as_ref().map(|newest| newest.id);
        if let Some(id) = wanted.filter(|&id| id < lake.earliest || Some(id) > newest) {
            let kept = newest.map_or("none yet".into(), |newest| format!("{} to {newest}", lake.earliest));
            return Err(Error::out_of_range(format!("{} has no snapshot {id}; it has {kept}", open.name)));
        }
        Ok((lake, holds.hold_lake(wanted.or(newest), Some(now_ms()))))
    }

    /// The catalog changes first. So a hold is either refused, or among those that the answer names.
    pub(super) async fn release(
        &self,
        table: TableId,
        earliest: SnapshotId,
        orphans_before_ms: i64,
    ) -> Result<Retained> {
        let open = self.table(table)?;
        let lake = || Ok::<_, Error>(self.catalog.read().get(table)?.lake.clone());
        let at_work = open.holds.lock().of_lake().filter_map(|hold| hold.writing_since_ms).min();
        let (before_ms, last) = (orphans_before_ms.min(at_work.unwrap_or_else(now_ms)), lake()?);
        if earliest > last.earliest || before_ms > last.orphans_before_ms {
            self.change_catalog(CatalogCommand::Release(table, earliest, before_ms)).await?;
        }
        let holds = open.holds.lock();
        let state = lake()?;
        let held: BTreeSet<_> = holds.of_lake().filter_map(|hold| hold.snapshot).collect();
        Ok(Retained { held: held.range(..state.earliest).copied().collect(), state })
    }

    pub(super) fn report_trouble(&self, table: TableId, task: String, trouble: Option<String>) -> Result<()> {
        let open = self.table(table)?;
        let mut troubles = open.troubles.lock();
        troubles.remove(&task);
        let has_room = troubles.len() < TROUBLES;
        troubles.extend(trouble.filter(|_| has_room).map(|trouble| (task, trouble)));
        Ok(())
    }

    /// Gives up the dropped tables that have been kept for as long as they ask.
    pub(super) async fn purge_expired_tables(&self) -> Result<()> {
        let dropped = self.catalog.read().restorable();
        for DroppedTable { table, dropped_ms } in dropped {
            if dropped_ms <= before(now_ms(), table.options.dropped_retention) {
                match self.change_catalog(CatalogCommand::PurgeTable(table.id)).await {
                    // It has been restored just now.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    purged => purged?,
                }
            }
        }
        Ok(())
    }

    /// The newest snapshot that is known to be in a table's lake.
    pub(super) fn committed(&self, table: TableId) -> Option<LakeSnapshot> {
        self.catalog.read().kept(table).ok()?.lake.committed.clone()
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
