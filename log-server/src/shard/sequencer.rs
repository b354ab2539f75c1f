//! The leader's work on a batch before it enters the log: catch a duplicate, check every row,
//! merge, and give out offsets.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use lough_common::batch::{Batch, BatchKind, Header};
use lough_common::clock::now_ms;
use lough_common::merge::{Form, KeyHash, KeyUpdates, Merged, Moment, PriorStates};
use lough_common::{
    BucketId, Changes, Error, ErrorKind, Offset, ProducerId, Result, Sequence, limits, routing,
};

use super::step::MergedPart;
use super::{Append, TransactionId};
use crate::keys::KeyReader;
use crate::tables::{Bucket, Layout, Receipt, Stamp};

/// The changelog at which the merge of a staged batch stops, and leaves the rest for the next entry. Its
/// rehearsal stops at the same rows, and so makes the very same changes.
pub(super) const MERGE_STEP_BYTES: usize = 16 << 20;

/// A producer's batch.
pub(crate) struct Produced {
    pub batch: Batch,
    /// The producer's previous batch in the bucket, if that is unacknowledged.
    pub follows: Option<Sequence>,
    /// How many buckets the producer took the table to have.
    pub bucket_count: u32,
}

/// A Kafka producer's write to one bucket.
pub(crate) struct Sent {
    pub bucket: BucketId,
    /// Records or rows. There are none if all the rows belong in other buckets.
    pub batch: Option<Batch>,
    pub stamp: Option<Stamp>,
    /// The transaction that the rows wait for.
    pub stage: Option<TransactionId>,
}

/// A transaction, and the time as of which it is merged.
#[derive(Clone, Copy)]
pub(crate) struct Decision {
    pub transaction: TransactionId,
    pub at_ms: i64,
}

pub(super) enum Sequenced {
    /// With the rows and the bytes that it was made from.
    New(Arc<Append>, (u32, usize)),
    /// The append only records the producer's sequence.
    Staged(Arc<Append>, TransactionId, Batch),
    Duplicate(Range<Offset>),
}

/// The rows and the bytes that a batch counts as.
pub(super) fn size_of(batch: &Batch) -> (u32, usize) {
    (if batch.header.kind == BatchKind::Marker { 0 } else { batch.header.row_count }, batch.size_bytes())
}

/// A client's batch with the table's columns, and how it is to be merged.
pub(super) fn decode(layout: &Layout, batch: &Batch) -> Result<(Changes, Form)> {
    let form = layout.form_of(batch)?;
    Ok((batch.decode(&layout.write_columns).map_err(Error::invalid)?, form))
}

/// Decodes a client's batch, and refuses it unless every later reader will be able to take it.
pub(super) fn check(layout: &Layout, batch: &Batch) -> Result<(Changes, Form)> {
    let (table, header) = (&*layout.table, &batch.header);
    table.check_bucket(header.bucket)?;
    if header.row_count == 0 || batch.size_bytes() > limits::BATCH_BYTES {
        return Err(Error::invalid(format!(
            "a batch needs a row, and may take at most {} MiB",
            limits::BATCH_BYTES >> 20
        )));
    }
    if header.row_count as usize * layout.least_row_bytes > limits::PADDING_BYTES {
        return Err(Error::invalid(format!(
            "a batch has too many rows for the columns of {}; fetch the table again",
            table.name
        )));
    }
    let (changes, form) = decode(layout, batch)?;
    changes.check_as(table, &form)?;
    changes.check_sizes(table)?;
    if !table.bucket_key.is_empty()
        && routing::route(table, changes.rows())?.iter().any(|&bucket| bucket != header.bucket)
    {
        return Err(Error::invalid(format!(
            "a row does not belong in bucket {} of {}",
            header.bucket, table.name
        )));
    }
    Ok((changes, form))
}

/// Takes a table's batches in turn. Each new append joins its bucket's `proposed`, so the caller must
/// propose it or clear those.
pub(super) struct Sequencer<'a> {
    pub layout: &'a Layout,
    pub leader_epoch: u32,
    /// The changelog that may still be made.
    pub budget_bytes: usize,
}

impl Sequencer<'_> {
    pub fn produced(&mut self, Produced { batch, follows, bucket_count }: Produced) -> Result<Sequenced> {
        let (table, Header { bucket, producer, sequence, .. }) = (&self.layout.table, batch.header);
        let tail = Tail::of(self.layout, bucket)?;
        let receipts = tail.proposed.iter().map(|append| &append.receipt);
        let turn = tail.bucket.producers.lock().check(receipts, producer, sequence, follows);
        // A batch that went in before a rescale must not be routed again.
        if let Ok(Some(offsets)) = turn {
            return Ok(Sequenced::Duplicate(offsets));
        } else if bucket_count != table.bucket_count {
            let message = format!("{} has {} buckets, not {bucket_count}", table.name, table.bucket_count);
            return Err(Error::new(ErrorKind::Rescaled, message));
        }
        turn?;
        self.rows(&tail, batch, None)
    }

    pub fn sent(&mut self, Sent { bucket, batch, stamp, stage }: Sent) -> Result<Sequenced> {
        let tail = Tail::of(self.layout, bucket)?;
        let proposed = tail.proposed.iter().filter_map(|append| Some((append.stamp?, &append.receipt)));
        let turn = stamp.map(|stamp| tail.bucket.senders.lock().check(proposed, stamp));
        if let Some(offsets) = turn.transpose()?.flatten() {
            return Ok(Sequenced::Duplicate(offsets));
        }
        let nothing = Outcome { stamp, ..Outcome::default() };
        Ok(match (batch, stage) {
            (None, _) => Sequenced::New(self.append(&tail, nothing), (0, 0)),
            (Some(batch), Some(transaction)) => {
                check(self.layout, &batch)?;
                Sequenced::Staged(self.append(&tail, nothing), transaction, batch)
            }
            (Some(batch), None) if batch.has_records() => {
                let size = size_of(&batch);
                Sequenced::New(self.append(&tail, Outcome { batches: vec![batch], ..nothing }), size)
            }
            (Some(batch), None) => self.rows(&tail, batch, stamp)?,
        })
    }

    fn rows(&mut self, tail: &Tail, batch: Batch, stamp: Option<Stamp>) -> Result<Sequenced> {
        let (writes, form) = check(self.layout, &batch)?;
        let merged = self.merge(tail, &writes, &form, now_ms(), self.budget_bytes)?;
        if merged.as_ref().is_some_and(|merged| merged.writes < writes.len()) {
            let most = limits::REPLACED_BYTES >> 20;
            return Err(Error::invalid(format!(
                "one write replaces more than {most} MiB of rows; flush more often, or use a transaction"
            )));
        }
        let size = size_of(&batch);
        Ok(Sequenced::New(self.append(tail, Outcome { stamp, ..self.outcome(batch, merged)? }), size))
    }

    /// Takes a decided transaction's batch, of which `merged_rows` are in already. It was checked when it was
    /// staged, and cannot be refused now, so it may be merged in parts.
    pub fn staged(&mut self, batch: Batch, merged_rows: usize, decision: Decision) -> Result<Arc<Append>> {
        let (tail, mut merged) = (Tail::of(self.layout, batch.header.bucket)?, None);
        if tail.bucket.keys.is_some() {
            let (whole, form) = decode(self.layout, &batch)?;
            let rest = whole.slice(merged_rows, whole.len() - merged_rows);
            merged = self.merge(&tail, &rest, &form, decision.at_ms, MERGE_STEP_BYTES)?;
        }
        let resume_at = merged.as_ref().map(|merged| merged_rows + merged.writes);
        let resume_at = resume_at.filter(|&row| row < batch.header.row_count as usize);
        let staged = Some(MergedPart { transaction: decision.transaction, resume_at });
        Ok(self.append(&tail, Outcome { staged, ..self.outcome(batch, merged)? }))
    }

    /// `None` for a table without a primary key.
    fn merge(
        &mut self,
        tail: &Tail,
        writes: &Changes,
        form: &Form,
        now_ms: i64,
        max_bytes: usize,
    ) -> Result<Option<Merged>> {
        let Some(keys) = &tail.bucket.keys else { return Ok(None) };
        let newest_first: Vec<_> =
            tail.proposed.iter().rev().filter_map(|append| append.updates.as_ref()).collect();
        let overlay = |key: &[u8], hash| newest_first.iter().find_map(|updates| updates.get(key, hash));
        let moment = Moment { written_ms: tail.timestamp_ms, ..self.layout.moment(now_ms) };
        let mut prior = Prior { overlay, applied: keys.read() };
        let merged = self.layout.merger.merge(writes, form, moment, &mut prior, max_bytes)?;
        self.budget_bytes = self.budget_bytes.saturating_sub(merged.size_bytes());
        Ok(Some(merged))
    }

    fn outcome(&self, batch: Batch, merged: Option<Merged>) -> Result<Outcome> {
        let Header { producer, sequence, .. } = batch.header;
        let batches = match &merged {
            None => vec![batch],
            Some(merged) => self.layout.merger.batches(merged, &batch)?,
        };
        Ok(Outcome {
            batches,
            updates: merged.map(|it| it.updates),
            producer,
            sequence,
            ..Outcome::default()
        })
    }

    fn append(&self, tail: &Tail, outcome: Outcome) -> Arc<Append> {
        let Outcome { mut batches, updates, producer, sequence, stamp, staged } = outcome;
        let (mut end, timestamp_ms, leader_epoch) = (tail.end, tail.timestamp_ms, self.leader_epoch);
        for Batch { header, .. } in &mut batches {
            let offset_count = if header.kind == BatchKind::Hidden { 1 } else { header.row_count };
            *header = Header { base_offset: end, offset_count, timestamp_ms, leader_epoch, ..*header };
            end = header.end_offset();
        }
        let receipt = Receipt { producer, sequence, offsets: tail.end..end, timestamp_ms };
        let (table, bucket) = (self.layout.table.id, tail.id);
        let append = Arc::new(Append { table, bucket, receipt, batches, staged, stamp, updates });
        tail.bucket.proposed.lock().push_back(append.clone());
        append
    }
}

/// An [`Append`] that has no offsets yet.
#[derive(Default)]
struct Outcome {
    batches: Vec<Batch>,
    updates: Option<KeyUpdates>,
    producer: ProducerId,
    sequence: Sequence,
    stamp: Option<Stamp>,
    staged: Option<MergedPart>,
}

/// A bucket as it will be once everything proposed so far is applied.
struct Tail<'a> {
    id: BucketId,
    bucket: &'a Bucket,
    proposed: VecDeque<Arc<Append>>,
    end: Offset,
    /// For the next batch.
    timestamp_ms: i64,
}

impl<'a> Tail<'a> {
    fn of(layout: &'a Layout, id: BucketId) -> Result<Self> {
        let bucket = layout.bucket(id)?;
        // Taken before the applied state is read. An append leaves this list only once it is applied.
        let proposed = bucket.proposed.lock().clone();
        let (end, last_ms) = match proposed.back() {
            Some(append) => (append.receipt.offsets.end, append.receipt.timestamp_ms),
            None => (bucket.log.end(), bucket.log.last_ms()),
        };
        Ok(Self { id, bucket, proposed, end, timestamp_ms: now_ms().max(last_ms).max(layout.earliest_ms()) })
    }
}

/// A bucket's key state, under some newer states that are not applied to it.
pub(super) struct Prior<'a, F> {
    pub overlay: F,
    pub applied: KeyReader<'a>,
}

impl<'a, F: Fn(&[u8], KeyHash) -> Option<&'a [u8]>> PriorStates for Prior<'a, F> {
    fn expect(&mut self, hashes: &[KeyHash]) {
        self.applied.expect(hashes);
    }

    #[inline]
    fn get(&mut self, key: &[u8], hash: KeyHash, found: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        match (self.overlay)(key, hash) {
            Some([]) => Ok(()),
            Some(state) => found(state),
            None => self.applied.get(key, hash, found),
        }
    }
}
