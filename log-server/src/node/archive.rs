//! Moves old segments to the archive, and removes them there when their logs have let go.
//!
//! Like compaction, this is no entry of the log. A file stays on disk until a checkpoint says that it has moved.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use lough_common::{BucketId, Error, Offset, Result};

use super::Core;
use crate::tables::OpenTable;

const TICK: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5 * 60);

impl Core {
    /// While the archive fails, segments stay on disk, so that does not stop the node.
    pub(super) async fn keep_archiving(self: Arc<Self>) -> Result<()> {
        let mut swept = Instant::now();
        loop {
            tokio::time::sleep(TICK).await;
            let mut outcome = self.archive_segments().await;
            if swept.elapsed() >= SWEEP_INTERVAL {
                (swept, outcome) = (Instant::now(), outcome.and(self.sweep_archive().await));
            }
            if let Err(error) = outcome {
                tracing::warn!(%error, "old log segments stay where they are for now");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    /// Goes on to the other buckets after a failure, and returns the last.
    pub(super) async fn archive_segments(self: &Arc<Self>) -> Result<()> {
        let (_alone, mut outcome) = (self.upkeep.archiving.lock().await, Ok(()));
        for open in self.tables.all().into_iter().filter(|_| self.upkeep.archives.load(Ordering::Relaxed)) {
            let table = open.layout().table.clone();
            // Tiering and union reads would fetch untiered log back at once.
            let limits = match table.options.datalake_enabled {
                true => self.committed(table.id).map(|lake| lake.position.offsets).unwrap_or_default(),
                false => vec![Offset(u64::MAX); table.bucket_count as usize],
            };
            for (bucket, limit) in table.buckets().zip(limits) {
                outcome = self.archive_bucket(&open, bucket, limit).await.and(outcome);
            }
        }
        outcome
    }

    async fn archive_bucket(self: &Arc<Self>, open: &OpenTable, id: BucketId, limit: Offset) -> Result<()> {
        let layout = open.layout();
        let log = &layout.bucket(id)?.log;
        for segment in log.due_for_archive(limit, layout.table.options.local_segments as usize) {
            let read = self.on_disk(move |core| Ok((segment.content(&core.tables.files)?, segment)));
            let ((name, content), segment) = read.await?;
            self.tables.files.archive.store.put(&name, content).await?;
            self.shard(open.id, id)
                .machine
                .retire(log.mark_archived(&segment).into_iter().collect(), Duration::ZERO);
        }
        Ok(())
    }

    pub(super) async fn check_archive(&self) -> Result<()> {
        let archive = &self.tables.files.archive;
        let found: HashSet<_> = archive.store.list(&archive.folder).await?.into_iter().collect();
        let missing = self.archived().find(|name| !found.contains(name));
        missing.map_or(Ok(()), |name| Err(Error::damaged(format!("the log segment {name} is missing"))))
    }

    fn archived(&self) -> impl Iterator<Item = String> {
        let buckets = self.tables.all().into_iter().flat_map(|open| open.layout().buckets.to_vec());
        buckets.flat_map(|bucket| bucket.log.archived())
    }

    pub(super) async fn sweep_archive(self: &Arc<Self>) -> Result<()> {
        let (_alone, archive) = (self.upkeep.archiving.lock().await, &self.tables.files.archive);
        let mut unused: HashSet<_> = archive.store.list(&archive.folder).await?.into_iter().collect();
        self.archived().for_each(|name| _ = unused.remove(&name));
        if unused.is_empty() {
            return Ok(());
        }
        // The last checkpoint may still name them, and a shard takes a new one only after an entry.
        self.touch_shards(|_| true).await?;
        self.checkpoint().await?;
        archive.store.remove(unused.into_iter().collect()).await
    }
}
