//! Changes to a table that is in use: its definition, its bucket count and its partitions.
//!
//! Each is one entry of the catalog, made while the table's writers wait. So every write is merged wholly
//! before it or wholly after it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use lough_common::batch::Batch;
use lough_common::partition::PartitionDrop;
use lough_common::row::Rows;
use lough_common::wire::{BucketRange, Content};
use lough_common::{Alteration, BucketId, Error, Offset, Projection, Result, Table, TableId, TableName};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use super::Core;
use crate::catalog::CatalogCommand;
use crate::tables::OpenTable;

/// How long a change waits for transactions. Those that queue behind it wait twice as long.
const PATIENCE: Duration = Duration::from_secs(30);

impl Core {
    pub(super) async fn alter_table(
        self: &Arc<Self>,
        name: &TableName,
        alterations: Vec<Alteration>,
    ) -> Result<Arc<Table>> {
        let open = self.table_named(name)?;
        // A change that is refused stops no writer.
        open.layout().table.altered(&alterations)?;
        let writers = alone(&open.writers, &open).await?;
        self.change_table(&open, CatalogCommand::AlterTable(open.id, alterations), writers).await
    }

    pub(super) async fn rescale(self: &Arc<Self>, name: &TableName, bucket_count: u32) -> Result<Arc<Table>> {
        let open = self.table_named(name)?;
        open.layout().table.rescaled(bucket_count, open.position(), 0)?;
        // This one leaves the next, for which writers wait, little to do.
        self.checkpoint().await?;
        let locks = (alone(&open.routing, &open).await?, alone(&open.writers, &open).await?);
        // Keys are about to change buckets, and so shards. Shards replay the journal in no common order,
        // so none of it may be left to replay. And no bucket may keep a key in memory that it loses.
        self.checkpoint().await?;
        let id = open.id;
        self.on_disk(move |core| core.health.vital(core.tables.keys.release(id))).await?;
        let rescale = CatalogCommand::Rescale(id, bucket_count, open.position(), open.layout().latest_ms());
        self.change_table(&open, rescale, locks).await
    }

    pub(super) async fn drop_partitions(
        self: &Arc<Self>,
        table: TableId,
        unless_written_from: Option<Vec<Offset>>,
        batches: Vec<Batch>,
    ) -> Result<()> {
        let open = self.table(table)?;
        let table = open.layout().table.clone();
        let ([batch], false) = (&batches[..], table.partition_key.is_empty()) else {
            return Err(Error::invalid(format!(
                "{} is not partitioned, or no partitions are given",
                table.name
            )));
        };
        let columns = table.schema.project(&table.partition_key)?.nullable();
        if batch.lacking(&columns) != Some(Vec::new()) {
            return Err(Error::invalid(format!(
                "a batch does not have the partition columns of {}",
                table.name
            )));
        }
        let values = encoded(batch, &columns)?;
        if values.size_bytes() > 16 << 20 {
            return Err(Error::invalid(
                "the partitions of one drop may take at most 16 MiB; drop fewer at a time",
            ));
        }
        let mut partitions: BTreeSet<&[u8]> = values.iter().collect();

        let writers = alone(&open.writers, &open).await?;
        if let Some(starts) = unless_written_from {
            let ends = open.layout().table.buckets().zip(open.position().offsets);
            let start = |bucket: BucketId| starts.get(bucket.index()).copied().unwrap_or_default();
            let ranges = ends
                .map(|(bucket, end)| BucketRange { bucket, start: start(bucket), end: Some(end) })
                .collect();
            let mut written = self.read(
                open.clone(),
                table.schema.id(),
                ranges,
                Content::Columns(columns.ids().into()),
                true,
            )?;
            while let Some(frame) = written.try_next().await? {
                for batch in &frame.batches {
                    encoded(batch, &columns)?.iter().for_each(|partition| _ = partitions.remove(partition));
                }
            }
        }
        if !partitions.is_empty() {
            let partitions = partitions.into_iter().map(Bytes::copy_from_slice).collect();
            let drop = PartitionDrop { at_ms: open.layout().latest_ms(), partitions };
            self.change_table(&open, CatalogCommand::DropPartitions(open.id, drop), writers).await?;
        }
        Ok(())
    }

    /// Changes the catalog, and brings the open table up to it before `locks` are released.
    pub(super) async fn change_table(
        self: &Arc<Self>,
        open: &Arc<OpenTable>,
        command: CatalogCommand,
        locks: impl Send + 'static,
    ) -> Result<Arc<Table>> {
        let (core, open) = (self.clone(), open.clone());
        let change = async move {
            let _still = (locks, open.merging.write().await);
            core.change_catalog(command).await?;
            core.follow_catalog(open.id)
        };
        // Spawned, so that it does not depend on the caller. A refusal is no reason to stop the node.
        self.spawn(async move { Ok(change.await) }).await.map_err(Error::internal)??
    }

    /// Gives an open table the catalog's version of it, and its drops.
    pub(super) fn follow_catalog(&self, table: TableId) -> Result<Arc<Table>> {
        let (open, catalog) = (self.kept_table(table)?, self.catalog.read());
        let entry = catalog.kept(table)?;
        open.set_drops(&entry.drops, entry.dropped_ms);
        Ok(entry.table.clone())
    }

    fn table_named(&self, name: &TableName) -> Result<Arc<OpenTable>> {
        let id = self.catalog.read().named(name)?.table.id;
        self.table(id)
    }
}

fn encoded(batch: &Batch, partition_columns: &Projection) -> Result<Rows> {
    let values = batch.decode(partition_columns).map_err(Error::invalid)?;
    Rows::encode(values.rows().columns(), values.len())
}

async fn alone(lock: &Arc<RwLock<()>>, open: &OpenTable) -> Result<OwnedRwLockWriteGuard<()>> {
    open.wait_for(lock.clone().write_owned(), PATIENCE).await
}
