//! What readers keep retention from removing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use lough_common::{BucketId, Offset};

/// A reader's claim on a table's log, from an offset in each bucket on. Dropping it lets go.
pub(crate) struct Hold(Vec<(BucketId, AtomicU64)>);

impl Hold {
    /// Lets go of what is before `offset` in the hold's `index`th bucket.
    pub fn advance(&self, index: usize, offset: Offset) {
        self.0[index].1.store(offset.0, Ordering::Release);
    }
}

/// Readers and retention both work under the lock around this, so each sees the other's decision.
pub(crate) struct Holds {
    /// Per bucket, the offset before which retention has decided to remove the log.
    pub floors: Vec<Offset>,
    holds: Vec<Weak<Hold>>,
}

impl Holds {
    pub fn new(buckets: usize) -> Self {
        Self { floors: vec![Offset(0); buckets], holds: Vec::new() }
    }

    pub fn hold(&mut self, starts: impl Iterator<Item = (BucketId, Offset)>) -> Arc<Hold> {
        if self.holds.len() == self.holds.capacity() {
            self.holds.retain(|hold| hold.strong_count() > 0);
        }
        let hold = Arc::new(Hold(starts.map(|(bucket, start)| (bucket, AtomicU64::new(start.0))).collect()));
        self.holds.push(Arc::downgrade(&hold));
        hold
    }

    /// Lowers each bucket's limit to the first offset that is held there.
    pub fn restrict(&self, limits: &mut [Offset]) {
        for hold in self.holds.iter().filter_map(Weak::upgrade) {
            for (bucket, held) in &hold.0 {
                let limit = &mut limits[bucket.index()];
                *limit = Offset(limit.0.min(held.load(Ordering::Acquire)));
            }
        }
    }
}
