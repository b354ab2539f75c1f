//! The writes of Kafka's producers.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, ready, try_join_all};
use futures::{FutureExt, TryFutureExt};
use lough_common::batch::{Batch, Header};
use lough_common::kafka::KafkaBatch;
use lough_common::{BucketId, Changes, Error, Offset, ProducerId, Result, Table, routing};
use tokio::sync::OwnedRwLockReadGuard;

use super::transactions::Admission;
use super::{Enlistment, Identity, Scope, Topic};
use crate::offload;
use crate::shard::{Sent, Work};
use crate::tables::{Act, Stamp};

/// One batch of a Kafka producer, which has been checked.
pub struct Sending<'a> {
    /// The partition that it was sent to.
    pub partition: BucketId,
    /// The batch.
    pub records: KafkaBatch,
    /// For a typed table, the rows that its records stand for, and the version of the table that they fit.
    pub rows: Option<(Arc<Table>, Changes)>,
    /// Its producer's transactional id, if it is in a transaction.
    pub transaction: Option<Enlistment<'a>>,
    /// How long it may wait for its table.
    pub patience: Duration,
}

/// A wait for a write's first offset.
type Written = BoxFuture<'static, Result<Offset>>;

impl Topic {
    /// Returns once the batch is ahead of any that is sent later, with a wait for its first offset.
    pub async fn send(&self, sending: Sending<'_>) -> Result<Written> {
        let Sending { partition, records, rows, transaction, patience } = sending;
        let (core, open, head) = (&self.core, &self.open, records.head());
        let bucket = self.bucket(partition)?;
        let identity = (head.producer > 0)
            .then_some(Identity { producer: ProducerId(head.producer as u64), epoch: head.epoch });
        core.wait_for_room().await;
        core.wait_for_tiering(open, patience).await?;
        // Until the batch is in its shards' queues, its transaction cannot end.
        let admission = match (transaction, identity) {
            (Some(transaction), Some(identity)) => {
                let scope = Scope { buckets: [(open.id, partition)].into(), ..Scope::default() };
                Some(core.admit(transaction, identity, scope).await?)
            }
            (Some(_), None) => return Err(Error::invalid("a transactional batch has no producer id")),
            (None, _) => None,
        };
        let stage = match &admission {
            Some(admission) if rows.is_some() => {
                Some(Admission::staging(admission, core, open, patience).await?)
            }
            _ => None,
        };
        let turn = Arc::new(open.wait_for(open.writers.clone().read_owned(), patience).await?);

        let first = head.first_sequence;
        let next = first.wrapping_add(head.record_count as i32) & i32::MAX;
        let opens_transaction = admission.is_some() && rows.is_none();
        let stamp = identity.map(|identity| (identity, Act::Sent { first, next, opens_transaction }));
        let Some((table, rows)) = rows else {
            let batch = Some(Batch::of_records(Header { bucket: partition, ..Header::default() }, &records));
            return Ok(self.submit(Sent { bucket: partition, batch, stamp, stage }, &turn).await);
        };

        let bucket_count = open.layout().table.bucket_count;
        let encoding = move |rows| encode(table, bucket_count, partition, rows);
        let mut others = offload::by_size(rows.size_bytes(), move || encoding(rows)).await?;
        let own = others.extract_if(.., |batch| batch.header.bucket == partition).next();
        if !others.is_empty() {
            // The chosen partition moves on only once all the others have their rows. So it answers a batch that
            // is whole, and lets through one that a crash has cut short, of which they drop what they have.
            let known = stamp.map(|stamp| bucket.senders.lock().check(std::iter::empty(), stamp));
            if let Some(offsets) = known.transpose()?.flatten() {
                return Ok(ready(Ok(offsets.start)).boxed());
            }
            let act = Act::Forwarded { source: partition, first, checksum: records.checksum() };
            let stamp: Option<Stamp> = identity.map(|identity| (identity, act));
            let forward =
                |batch: Batch| Sent { bucket: batch.header.bucket, batch: Some(batch), stamp, stage };
            try_join_all(others.into_iter().map(|batch| self.submit(forward(batch), &turn).flatten()))
                .await?;
        }
        let written = self.submit(Sent { bucket: partition, batch: own, stamp, stage }, &turn).await;
        // A hashed table's next batch is checked against what has been applied, and a commit merges only that.
        Ok(if open.layout().table.bucket_key.is_empty() && stage.is_none() {
            written
        } else {
            ready(written.await).boxed()
        })
    }

    async fn submit(&self, sent: Sent, turn: &Arc<OwnedRwLockReadGuard<()>>) -> Written {
        let shard = self.core.shard(self.open.id, sent.bucket);
        let outcomes = shard.submit(Work::Send(self.open.clone(), vec![sent], Some(turn.clone()))).await;
        let only =
            |mut outcomes: Vec<_>| outcomes.pop().ok_or_else(|| Error::internal("a write has no outcome"))?;
        outcomes
            .and_then(move |outcomes| ready(only(outcomes)))
            .map_ok(|it: std::ops::Range<_>| it.start)
            .boxed()
    }
}

/// One batch for each bucket that the rows belong in. Without a bucket key, that is the chosen partition.
fn encode(
    mut table: Arc<Table>,
    bucket_count: u32,
    partition: BucketId,
    rows: Changes,
) -> Result<Vec<Batch>> {
    if table.bucket_count != bucket_count {
        Arc::make_mut(&mut table).bucket_count = bucket_count;
    }
    let shares = if table.bucket_key.is_empty() {
        vec![(partition, rows)]
    } else {
        routing::partition(&table, &rows)?
    };
    let columns = table.schema.for_writes();
    let encode = |(bucket, rows)| {
        let header = Header { bucket, schema: table.schema.id(), ..Header::default() };
        Batch::encode(header, &rows, &columns, table.options.compression)
    };
    shares.into_iter().map(encode).collect()
}
