//! The node's operations. Every protocol, and tiering and SQL too, calls these and nothing below.

pub mod broker;

mod admin;
mod alter;
mod append;
mod archive;
mod compaction;
mod folder;
mod groups;
mod lookup;
mod prefix;
mod read;
mod rebuild;
mod recovery;
mod retention;
mod scan;
mod session;
mod snapshot;
mod sweep;
mod transaction;
mod upkeep;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use lough_common::service::{Archive, Service, SnapshotReader, SqlEngine};
use lough_common::{BucketId, Error, Result, TableId};
pub use session::Principal;
use tokio_util::task::TaskTracker;

use self::broker::{Broker, Transactions};
use self::folder::DataFolder;
use self::groups::Groups;
use self::session::Session;
use self::upkeep::Upkeep;
use crate::catalog::{CatalogCommand, CatalogMachine};
use crate::consensus::{Command, Record, Replica};
use crate::disk::Disk;
use crate::health::Health;
use crate::journal::Journal;
use crate::shard::{Shard, shard_of};
use crate::tables::{OpenTable, Tables};
use crate::{NodeConfig, offload};

/// A running node. Clones are handles on the same one.
#[derive(Clone)]
pub struct Node(Arc<Core>);

struct Core {
    config: NodeConfig,
    folder: DataFolder,
    health: Health,
    journal: Arc<Journal<Record>>,
    catalog: Arc<CatalogMachine>,
    catalog_replica: Replica,
    shards: Vec<Shard>,
    tables: Arc<Tables>,
    snapshots: Arc<dyn SnapshotReader>,
    upkeep: Upkeep,
    groups: Groups,
    transactions: Transactions,
    /// Background work. All of it ends once `health` has stopped.
    tasks: TaskTracker,
}

impl Node {
    /// Locks a data folder, making it if need be, and recovers everything that was acknowledged.
    /// It needs a multi-threaded Tokio runtime.
    pub async fn open(
        folder: &Path,
        config: NodeConfig,
        disk: Arc<dyn Disk>,
        snapshots: Arc<dyn SnapshotReader>,
        archive: Arc<dyn Archive>,
    ) -> Result<Self> {
        let node = Self(recovery::restore(folder, config, disk, snapshots, archive).await?);
        if let Err(error) = recovery::resume(&node.0).await {
            let cause = node.0.health.check().err().unwrap_or(error);
            node.0.stop(cause.clone()).await;
            return Err(cause);
        }
        Ok(node)
    }

    /// The node's operations on behalf of `principal`. Without `sql`, statements are refused.
    pub fn session(&self, principal: Principal, sql: Option<Arc<dyn SqlEngine>>) -> Arc<dyn Service> {
        Arc::new(Session { core: self.0.clone(), principal, sql })
    }

    /// The further operations that Kafka's clients need.
    pub fn broker(&self) -> Broker {
        Broker(self.0.clone())
    }

    /// The node's settings.
    pub fn config(&self) -> &NodeConfig {
        &self.0.config
    }

    /// Fails with the cause if the node has stopped serving.
    pub fn check_health(&self) -> Result<()> {
        self.0.health.check()
    }

    /// Waits until the node stops serving, as it does when its disk fails, and returns the cause.
    pub async fn stopped(&self) -> Error {
        self.0.health.stopped().await
    }

    /// Syncs segments and key state, and frees the journal. The node does this by itself too.
    pub async fn checkpoint(&self) -> Result<()> {
        self.0.checkpoint().await
    }

    /// Removes the log that retention allows. The node does this by itself too.
    pub async fn enforce_retention(&self) -> Result<()> {
        self.0.enforce_retention().await
    }

    /// Compacts the topics that are due. The node does this by itself too.
    pub async fn compact_topics(&self) -> Result<()> {
        self.0.compact_topics().await
    }

    /// From now on, old segments move to the archive. Those that are there are read in any case.
    pub fn start_archiving(&self) {
        self.0.upkeep.archives.store(true, Ordering::Relaxed);
    }

    /// Fails unless the archive has every segment that has moved there.
    pub async fn check_archive(&self) -> Result<()> {
        self.0.check_archive().await
    }

    /// Moves old segments to the archive, and removes those there that no log has. The node does this by itself too.
    pub async fn archive_segments(&self) -> Result<()> {
        self.0.archive_segments().await.and(self.0.sweep_archive().await)
    }

    /// Frees the key state of dropped partitions and expired tombstones. The node does this by itself too.
    pub async fn sweep(&self) -> Result<()> {
        self.0.sweep_tables(&mut Default::default(), true).await
    }

    /// Takes a last checkpoint, ends every conversation and unlocks the data folder.
    pub async fn shutdown(&self) -> Result<()> {
        let checkpointed = self.checkpoint().await;
        self.0.stop(Error::unavailable("the node is shutting down")).await;
        checkpointed
    }
}

impl Core {
    /// A table that is in the catalog.
    fn table(&self, id: TableId) -> Result<Arc<OpenTable>> {
        let open = self.kept_table(id)?;
        self.check_exists(&open).map(|()| open)
    }

    /// The same, or a dropped one that can be restored. Work that has been decided goes on in either.
    fn kept_table(&self, id: TableId) -> Result<Arc<OpenTable>> {
        let open = self.tables.get(|| Ok(self.catalog.read().kept(id)?.table.clone()))?;
        open.check_not_dropped()?;
        Ok(open)
    }

    fn check_exists(&self, open: &OpenTable) -> Result<()> {
        self.catalog.read().get(open.id).map(drop).map_err(|_| open.dropped())
    }

    fn shard(&self, table: TableId, bucket: BucketId) -> &Shard {
        &self.shards[shard_of(table, bucket, self.shards.len())]
    }

    /// Sorts items into the shards of their buckets, keeping their order within each.
    fn by_shard<T>(
        &self,
        table: TableId,
        items: impl IntoIterator<Item = (BucketId, T)>,
    ) -> Vec<(&Shard, Vec<T>)> {
        let mut groups: Vec<(&Shard, Vec<T>)> = self.shards.iter().map(|shard| (shard, Vec::new())).collect();
        for (bucket, item) in items {
            groups[shard_of(table, bucket, self.shards.len())].1.push(item);
        }
        groups.retain(|(_, items)| !items.is_empty());
        groups
    }

    async fn change_catalog(&self, command: CatalogCommand) -> Result<()> {
        self.catalog_replica.propose(Command::Catalog(Arc::new(command))).await
    }

    fn replicas(&self) -> impl Iterator<Item = &Replica> {
        std::iter::once(&self.catalog_replica).chain(self.shards.iter().map(|shard| &shard.replica))
    }

    /// Runs work in the background until the node stops. If the work fails, that stops the node.
    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> tokio::task::JoinHandle<Result<T>> {
        let health = self.health.clone();
        self.tasks.spawn(async move {
            tokio::select! {
                cause = health.stopped() => Err(cause),
                result = work => health.vital(result),
            }
        })
    }

    async fn stop(self: &Arc<Self>, cause: Error) {
        self.health.stop(cause);
        self.tasks.close();
        self.tasks.wait().await;
        futures::future::join_all(self.replicas().map(Replica::shutdown)).await;
        let core = self.clone();
        let release = move || {
            core.upkeep.wait_for_disk_work();
            // Waits out an entry that is being applied. No other starts once the node has stopped.
            core.replicas().for_each(|replica| _ = replica.capture());
            core.journal.close();
            core.tables.keys.close();
            core.folder.unlock();
            Ok(())
        };
        _ = offload::blocking(release).await;
    }
}
