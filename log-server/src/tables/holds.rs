//! What readers keep retention and expiry from removing.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use lough_common::{BucketId, Offset, SnapshotId};

/// A reader's claim on a table's log, from an offset in each bucket on. Dropping it lets go.
pub(crate) struct Hold {
    offsets: Vec<(BucketId, AtomicU64)>,
    /// How many buckets the table had. The reader may go on to any that a rescale adds, so those are held whole.
    bucket_count: usize,
}

impl Hold {
    /// Lets go of what is before `offset` in the hold's `index`th bucket.
    pub fn advance(&self, index: usize, offset: Offset) {
        self.offsets[index].1.store(offset.0, Ordering::Release);
    }
}

/// A claim on a table's lake. Dropping it lets go.
pub(crate) struct LakeHold {
    pub snapshot: Option<SnapshotId>,
    /// If the holder may be writing files, no file from this time on is an orphan.
    pub writing_since_ms: Option<i64>,
}

/// Readers and retention both work under the lock around this, so each sees the other's decision.
#[derive(Default)]
pub(crate) struct Holds {
    floors: HashMap<BucketId, Offset>,
    holds: Vec<Weak<Hold>>,
    lake: Vec<Weak<LakeHold>>,
}

impl Holds {
    /// The offset before which retention has decided to remove a bucket's log.
    pub fn floor(&self, bucket: BucketId) -> Offset {
        self.floors.get(&bucket).copied().unwrap_or_default()
    }

    pub fn raise_floor(&mut self, bucket: BucketId, offset: Offset) {
        self.floors.insert(bucket, offset.max(self.floor(bucket)));
    }

    /// Holds every bucket, from one offset each.
    pub fn hold_all(&mut self, starts: &[Offset]) -> Arc<Hold> {
        self.hold((0..).map(BucketId).zip(starts.iter().copied()), starts.len())
    }

    pub fn hold(
        &mut self,
        starts: impl Iterator<Item = (BucketId, Offset)>,
        bucket_count: usize,
    ) -> Arc<Hold> {
        if self.holds.len() == self.holds.capacity() {
            self.holds.retain(|hold| hold.strong_count() > 0);
        }
        let offsets = starts.map(|(bucket, start)| (bucket, AtomicU64::new(start.0))).collect();
        let hold = Arc::new(Hold { offsets, bucket_count });
        self.holds.push(Arc::downgrade(&hold));
        hold
    }

    pub fn hold_lake(
        &mut self,
        snapshot: Option<SnapshotId>,
        writing_since_ms: Option<i64>,
    ) -> Arc<LakeHold> {
        if self.lake.len() == self.lake.capacity() {
            self.lake.retain(|hold| hold.strong_count() > 0);
        }
        let hold = Arc::new(LakeHold { snapshot, writing_since_ms });
        self.lake.push(Arc::downgrade(&hold));
        hold
    }

    pub fn of_lake(&self) -> impl Iterator<Item = Arc<LakeHold>> {
        self.lake.iter().filter_map(Weak::upgrade)
    }

    /// Lowers each bucket's limit to the first offset that is held there.
    pub fn restrict(&self, limits: &mut [Offset]) {
        for hold in self.holds.iter().filter_map(Weak::upgrade) {
            limits.iter_mut().skip(hold.bucket_count).for_each(|limit| *limit = Offset(0));
            for (bucket, held) in &hold.offsets {
                if let Some(limit) = limits.get_mut(bucket.index()) {
                    *limit = Offset(limit.0.min(held.load(Ordering::Acquire)));
                }
            }
        }
    }
}
