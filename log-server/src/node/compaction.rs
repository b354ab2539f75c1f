//! Compacts the topics that ask for it, one bucket at a time.

use std::sync::Arc;
use std::time::Duration;

use lough_common::clock::now_ms;
use lough_common::{BucketId, ErrorKind, Result};

use super::Core;
use crate::segments::Compaction;
use crate::tables::OpenTable;

const TICK: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

impl Core {
    /// A pass that fails has changed nothing that is needed, so it does not stop the node.
    pub(super) async fn keep_compacting(self: Arc<Self>) -> Result<()> {
        loop {
            let pause = if self.compact_topics().await.is_ok() { TICK } else { PAUSE_AFTER_FAILURE };
            tokio::time::sleep(pause).await;
        }
    }

    /// Goes on to the other buckets after a failure, and returns the last.
    pub(super) async fn compact_topics(self: &Arc<Self>) -> Result<()> {
        let (_alone, mut outcome) = (self.upkeep.compacting.lock().await, Ok(()));
        for open in self.tables.all().into_iter().filter(|open| open.layout().table.options.cleanup.compacts)
        {
            let layout = open.layout();
            let limits = self.removable_before(&layout, &open.holds.lock());
            for ((id, bucket), limit) in layout.table.buckets().zip(&*layout.buckets).zip(limits) {
                if let Some(pass) = Compaction::due(&bucket.log, limit, &layout.table.options, now_ms())
                    && let Err(error) = self.compact(open.clone(), id, pass).await
                    && open.check_not_dropped().is_ok()
                    && error.kind() != ErrorKind::Conflict
                {
                    tracing::error!("cannot compact partition {id} of {}: {error}", open.name);
                    outcome = Err(error);
                }
            }
        }
        outcome
    }

    async fn compact(self: &Arc<Self>, open: Arc<OpenTable>, id: BucketId, pass: Compaction) -> Result<()> {
        let (machine, delay) =
            (self.shard(open.id, id).machine.clone(), open.layout().table.options.file_delay);
        let run = move |core: &Core| {
            let bucket = open.layout().buckets[id.index()].clone();
            let go_on = || core.health.check().and_then(|()| open.check_not_dropped());
            let end =
                pass.run(&bucket.log, &bucket.aborted(), go_on, |files| machine.retire(files, delay))?;
            bucket.senders.lock().forget_aborted(end);
            Ok(())
        };
        self.on_disk(run).await
    }
}
