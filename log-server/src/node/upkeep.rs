//! The work that a node does by itself: checkpoints, retention, and clearing up after drops.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use lough_common::{Result, TableId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::Core;
use crate::consensus::Replica;
use crate::measurements::{BACKLOG_BYTES, CHECKPOINT_SECONDS, KEY_CACHE_BYTES, LOG_BYTES};
use crate::offload;
use crate::shard::{Shard, Step, Work};
use crate::tables::Tables;

const TICK: Duration = Duration::from_secs(1);
/// How far past the point that calls for a checkpoint the journal may grow before writers wait.
const JOURNAL_SLACK: u64 = 3;
/// The same for the key cache.
const KEY_CACHE_SLACK: f64 = 1.1;

#[derive(Default)]
pub(super) struct Upkeep {
    wanted: Notify,
    checkpointed: Notify,
    checkpointing: tokio::sync::Mutex<()>,
    /// Shared by blocking work, which outlives a task that is cancelled.
    disk_work: RwLock<()>,
    pub compacting: tokio::sync::Mutex<()>,
    pub archives: AtomicBool,
    pub archiving: tokio::sync::Mutex<()>,
    pub sweep_wanted: Notify,
    /// Dropped tables whose folders are still there.
    dropped: Mutex<Vec<TableId>>,
}

impl Upkeep {
    /// Blocks until no upkeep touches the disk.
    pub fn wait_for_disk_work(&self) {
        drop(self.disk_work.write());
    }
}

impl Core {
    pub(super) async fn keep_up(self: Arc<Self>) -> Result<()> {
        tokio::try_join!(self.keep_checkpointing(), self.keep_trimming(), self.keep_groups()).map(drop)
    }

    /// Holds a writer back while the journal or the key cache is over its bound.
    pub(super) async fn wait_for_room(&self) {
        loop {
            let checkpointed = self.upkeep.checkpointed.notified();
            let (journal_bytes, fullness) = (self.journal.live_bytes(), self.tables.keys.fullness());
            // A checkpoint may have to write out the whole key cache, so a large one waits for more journal.
            let least_bytes = self.config.checkpoint_bytes;
            let due_bytes =
                (2 * self.tables.keys.size_bytes() as u64).clamp(least_bytes, least_bytes.saturating_mul(2));
            if journal_bytes >= due_bytes || fullness >= 1.0 {
                self.upkeep.wanted.notify_one();
            }
            if journal_bytes < JOURNAL_SLACK * self.config.checkpoint_bytes.max(1 << 20)
                && fullness < KEY_CACHE_SLACK
            {
                return;
            }
            checkpointed.await;
        }
    }

    pub(super) async fn checkpoint(self: &Arc<Self>) -> Result<()> {
        // Spawned, since a checkpoint that has been captured must be written or stop the node.
        let core = self.clone();
        self.spawn(async move { core.write_checkpoint().await })
            .await
            .map_err(lough_common::Error::internal)?
    }

    async fn write_checkpoint(self: &Arc<Self>) -> Result<()> {
        let _alone = self.upkeep.checkpointing.lock().await;
        // A shard is checkpointed only after an entry, and compaction makes none.
        self.touch_shards(|shard| shard.machine.has_obsolete()).await?;
        let (started, unsettled_frame) = (Instant::now(), self.journal.unsettled_frame());
        self.on_disk(|core| {
            let captured = core.replicas().map(Replica::capture).collect::<Result<Vec<_>>>()?;
            core.tables.keys.flush()?;
            captured.into_iter().flatten().try_for_each(|checkpoint| checkpoint.write(&*core.folder.disk))?;
            core.upkeep
                .dropped
                .lock()
                .retain(|&table| !core.tables.files.remove_folder(&Tables::folder(table)));
            Ok(())
        })
        .await?;
        let needed = try_join_all(self.replicas().map(Replica::purge)).await?;
        let oldest_frame = needed.into_iter().flatten().fold(unsettled_frame, u64::min);
        self.on_disk(move |core| core.journal.release_before(oldest_frame)).await?;
        metrics::histogram!(CHECKPOINT_SECONDS).record(started.elapsed());
        self.upkeep.checkpointed.notify_waiters();
        Ok(())
    }

    /// Gives some shards an entry that does nothing.
    pub(super) async fn touch_shards(&self, wanted: impl Fn(&&Shard) -> bool) -> Result<()> {
        let entries = self.shards.iter().filter(wanted).map(|shard| shard.perform(Work::Steps(Vec::new())));
        try_join_all(entries).await.map(drop)
    }

    /// Removes from the shards the tables that the catalog no longer has.
    pub(super) async fn close_dropped_tables(&self) -> Result<()> {
        for open in self.tables.all() {
            let id = open.id;
            let exists = self.check_exists(&open).is_ok();
            if !exists {
                open.changed.notify_waiters();
            }
            if self.catalog.read().named(&open.name).is_err() {
                for gauge in [LOG_BYTES, BACKLOG_BYTES] {
                    metrics::gauge!(gauge, "table" => open.name.to_string()).set(0);
                }
            }
            if exists || self.catalog.read().kept(id).is_ok() {
                continue;
            }
            open.mark_dropped();
            try_join_all(self.shards.iter().map(|shard| shard.perform(Work::Steps(vec![Step::Drop(id)]))))
                .await?;
            open.layout().all_keys().for_each(|keys| keys.discard());
            self.tables.close(id);
            self.upkeep.dropped.lock().push(id);
            self.upkeep.sweep_wanted.notify_one();
            self.upkeep.wanted.notify_one();
        }
        Ok(())
    }

    async fn keep_checkpointing(self: &Arc<Self>) -> Result<()> {
        loop {
            _ = tokio::time::timeout(self.config.checkpoint_interval, self.upkeep.wanted.notified()).await;
            self.write_checkpoint().await?;
            // Writers that asked while this one ran have had their answer. They ask again if not.
            if self.upkeep.dropped.lock().is_empty() {
                futures::FutureExt::now_or_never(self.upkeep.wanted.notified());
                self.upkeep.checkpointed.notify_waiters();
            }
        }
    }

    async fn keep_trimming(self: &Arc<Self>) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            self.on_disk(|core| core.journal.ensure_spare()).await?;
            self.purge_expired_tables().await?;
            self.close_dropped_tables().await?;
            self.enforce_retention().await?;
            metrics::gauge!(KEY_CACHE_BYTES).set(self.tables.keys.size_bytes() as f64);
            for open in self.tables.all().into_iter().filter(|open| self.check_exists(open).is_ok()) {
                let gauge = |name: &'static str| metrics::gauge!(name, "table" => open.name.to_string());
                gauge(LOG_BYTES)
                    .set(open.layout().buckets.iter().map(|bucket| bucket.log.size_bytes()).sum::<u64>()
                        as f64);
                gauge(BACKLOG_BYTES).set(self.backlog_bytes(&open) as f64);
            }
        }
    }

    pub(super) async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let core = self.clone();
        offload::blocking(move || {
            let _busy = core.upkeep.disk_work.read();
            core.health.check()?;
            work(&core)
        })
        .await
    }
}
