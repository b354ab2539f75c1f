//! Producers' writes: atomic per bucket, and pipelined.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use lough_common::batch::Batch;
use lough_common::service::{Replies, Requests};
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{Error, Offset, Result, Sequence, TableId, limits};

use super::Core;
use crate::measurements::APPEND_SECONDS;
use crate::shard::{Outcomes, Produced, Work};
use crate::tables::OpenTable;

/// How long a write waits for its table before its producer is told to come back. That frees the
/// memory that it holds for other tables' writers.
const BUSY_AFTER: Duration = Duration::from_secs(1);

impl Core {
    /// Answers a conversation of appends, in order, taking the next while earlier ones commit.
    pub(super) fn appends(self: Arc<Self>, requests: Requests) -> Replies {
        let seconds = metrics::histogram!(APPEND_SECONDS);
        let submitted = requests.and_then(move |Frame { message, batches }| {
            let (core, seconds, started) = (self.clone(), seconds.clone(), Instant::now());
            async move {
                let Request::Append { table, bucket_count, follows } = message else {
                    return Err(Error::invalid("only appends may follow an append"));
                };
                let count = batches.len();
                let outcomes = core.submit(table, bucket_count, batches, follows).await;
                Ok(async move {
                    let outcomes = match outcomes {
                        Ok(outcomes) => outcomes.await,
                        Err(refusal) => vec![Err(refusal); count],
                    };
                    seconds.record(started.elapsed());
                    Ok(Reply::Appended(outcomes).into())
                })
            }
        });
        submitted.try_buffered(limits::WRITES_IN_FLIGHT).boxed()
    }

    /// Hands batches to their shards, and returns a wait for their outcomes.
    async fn submit(
        &self,
        table: TableId,
        bucket_count: u32,
        batches: Vec<Batch>,
        follows: Vec<Option<Sequence>>,
    ) -> Result<BoxFuture<'static, Outcomes>> {
        let buckets: HashSet<_> = batches.iter().map(|batch| batch.header.bucket).collect();
        if follows.len() != batches.len() || buckets.len() != batches.len() {
            return Err(Error::invalid(
                "an append takes at most one batch per bucket, and must say what each follows",
            ));
        }
        let open = self.table(table)?;
        self.wait_for_room().await;
        self.wait_for_tiering(&open, BUSY_AFTER).await?;
        let turn = Arc::new(open.wait_for(open.writers.clone().read_owned(), BUSY_AFTER).await?);

        let writes = batches.into_iter().zip(follows).enumerate().map(|(place, (batch, follows))| {
            (batch.header.bucket, (place, Produced { batch, follows, bucket_count }))
        });
        let (mut places, mut waits) = (Vec::new(), Vec::new());
        for (shard, group) in self.by_shard(table, writes) {
            let (group_places, writes): (Vec<usize>, Vec<Produced>) = group.into_iter().unzip();
            let count = writes.len();
            let wait = shard.submit(Work::Produce(open.clone(), writes, turn.clone())).await;
            waits.push(wait.map(move |outcomes| outcomes.unwrap_or_else(|error| vec![Err(error); count])));
            places.extend(group_places);
        }
        Ok(Box::pin(async move {
            let mut outcomes: Vec<_> =
                places.into_iter().zip(join_all(waits).await.into_iter().flatten()).collect();
            outcomes.sort_unstable_by_key(|(place, _)| *place);
            outcomes.into_iter().map(|(_, outcome)| outcome).collect()
        }))
    }

    fn is_over_budget(&self, open: &OpenTable) -> bool {
        let (layout, backlog_bytes) = (open.layout(), self.backlog_bytes(open));
        let budget_bytes = layout.table.options.max_backlog_bytes;
        if backlog_bytes < budget_bytes || !layout.table.is_topic() {
            return backlog_bytes >= budget_bytes;
        }
        // A topic's writers do not wait for what it held before it was tiered, or for what tiering cannot take: what
        // has been deleted, and what is behind an open transaction.
        let (spared_bytes, tiered) = match self.committed(open.id) {
            Some(snapshot) => (0, snapshot.position.offsets),
            None => (open.untiered_bytes.load(Ordering::Relaxed), open.earliest_offsets(&open.holds.lock())),
        };
        let starts = tiered.into_iter().chain(std::iter::repeat(Offset(0)));
        let ready = layout
            .buckets
            .iter()
            .zip(starts)
            .map(|(bucket, start)| bucket.log.size_bytes_of(start..bucket.stable_end()));
        backlog_bytes.saturating_sub(spared_bytes).min(ready.sum()) >= budget_bytes
    }

    /// Waits while a table's backlog is over its budget.
    pub(super) async fn wait_for_tiering(&self, open: &OpenTable, patience: Duration) -> Result<()> {
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let changed = open.changed.notified();
            if !self.is_over_budget(open) {
                return Ok(());
            }
            if tokio::time::timeout_at(deadline, changed).await.is_err() {
                return Err(Error::busy(format!(
                    "{} has more untiered log than 'table.datalake.max-backlog' allows; the node's log says why tiering is behind",
                    open.name
                )));
            }
        }
    }
}
