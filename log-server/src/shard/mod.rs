//! A shard: one consensus group, and the buckets of any table that fall to it.

mod machine;
mod proposer;
mod rehearsal;
mod sequencer;
mod staging;
mod step;

use std::sync::Arc;

use lough_common::{BucketId, Error, Result, TableId};
pub(crate) use machine::ShardMachine;
use parking_lot::Mutex;
pub(crate) use proposer::{Outcomes, Work};
pub(crate) use rehearsal::rehearse;
pub(crate) use sequencer::{Decision, Produced, Sent};
pub(crate) use step::{Append, Step, TransactionId};
use tokio::sync::{mpsc, oneshot};

use self::proposer::Job;
use crate::consensus::Replica;

const QUEUED_JOBS: usize = 1024;

/// Which shard this is, of how many.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub shard: u16,
    pub shard_count: u16,
}

impl Placement {
    fn owns(self, table: TableId, bucket: BucketId) -> bool {
        shard_of(table, bucket, self.shard_count.into()) == usize::from(self.shard)
    }
}

/// A table's buckets go round the shards, from a start that its random id picks.
pub(crate) fn shard_of(table: TableId, bucket: BucketId, shard_count: usize) -> usize {
    ((table.0 % shard_count as u64) as usize + bucket.index()) % shard_count
}

pub(crate) struct Shard {
    pub replica: Replica,
    pub machine: Arc<ShardMachine>,
    jobs: mpsc::Sender<Job>,
    queue: Mutex<Option<mpsc::Receiver<Job>>>,
}

impl Shard {
    pub fn new(replica: Replica, machine: Arc<ShardMachine>) -> Self {
        let (jobs, queue) = mpsc::channel(QUEUED_JOBS);
        Self { replica, machine, jobs, queue: Mutex::new(Some(queue)) }
    }

    /// The shard's proposer, for the caller to run once the replica leads.
    pub fn proposer(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (replica, machine, queue) =
            (self.replica.clone(), self.machine.clone(), self.queue.lock().take());
        async move {
            proposer::run(replica, machine, queue.ok_or_else(|| Error::internal("a shard has one proposer"))?)
                .await
        }
    }

    /// Queues work behind all that was submitted before it, and returns a wait for it to be applied.
    pub async fn submit(&self, work: Work) -> impl Future<Output = Result<Outcomes>> + use<> {
        let (reply, outcomes) = oneshot::channel();
        // If the proposer is gone, the reply is dropped with the job.
        _ = self.jobs.send(Job { work, reply }).await;
        async move { outcomes.await.map_err(|_| Error::unavailable("the node is stopping"))? }
    }

    /// Submits work and waits for it.
    pub async fn perform(&self, work: Work) -> Result<Outcomes> {
        self.submit(work).await.await
    }
}
