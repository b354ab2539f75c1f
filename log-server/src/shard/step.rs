//! What a shard's entries are made of. This is a stored format: add variants at the end.

use std::sync::Arc;

use lough_common::batch::Batch;
use lough_common::merge::KeyUpdates;
use lough_common::{BucketId, Offset, Table, TableId};
use serde::{Deserialize, Serialize};

use crate::offload::KEYED_ROW_BYTES;
use crate::tables::{Receipt, Stamp};

/// An all-or-nothing write. Drawn at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TransactionId(pub u64);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Comes before a table's first append with each schema, so that a shard's log can be applied
    /// without the catalog.
    Define(Arc<Table>),
    Append(Arc<Append>),
    /// Removes a bucket's segments that end by an offset.
    Trim(TableId, BucketId, Offset),
    /// Removes this shard's buckets of a table.
    Drop(TableId),
    /// Keeps a transaction's batch, unmerged and unseen.
    Stage(TransactionId, TableId, Batch),
    /// Forgets what a transaction has staged.
    Discard(TransactionId),
    /// Hides a bucket's log before an offset from new readers.
    DeleteBefore(TableId, BucketId, Offset),
}

/// One write to one bucket, already merged and given its offsets.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub table: TableId,
    pub bucket: BucketId,
    /// Its offsets start at its predecessor's end. If the bucket ends elsewhere, it is refused.
    pub receipt: Receipt,
    /// None if the write changed nothing.
    pub batches: Vec<Batch>,
    /// Set if this is the outcome of a transaction's oldest staged batch, or of a part of it.
    pub staged: Option<MergedPart>,
    /// Set if it is of an idempotent Kafka producer.
    pub stamp: Option<Stamp>,
    /// What the batches do to key state. The leader has this from the merge; others work it out.
    #[serde(skip)]
    pub updates: Option<KeyUpdates>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct MergedPart {
    pub transaction: TransactionId,
    /// The first of the batch's rows that is still to be merged, unless that is none.
    pub resume_at: Option<usize>,
}

impl Step {
    /// About how much work it is to apply.
    pub fn weight_bytes(&self) -> usize {
        match self {
            Self::Append(append) => {
                let row_bytes = if append.updates.is_some() { KEYED_ROW_BYTES } else { 0 };
                append
                    .batches
                    .iter()
                    .map(|batch| batch.size_bytes() + row_bytes * batch.header.row_count as usize)
                    .sum()
            }
            Self::Stage(_, _, batch) => batch.size_bytes(),
            _ => 0,
        }
    }
}
