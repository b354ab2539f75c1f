//! How far a member has got, and what it has to tell the node. No I/O and no clock.
//!
//! Rows are first *delivered* to the program, then *finished* by it, and then *committed*. Methods
//! that return a `bool` say whether anybody who waits on this state should look again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lough_common::wire::BucketRange;
use lough_common::wire::groups::{Assignment, GroupRequest, Share};
use lough_common::{BucketId, Error, Offset, Rescale, Table};

struct Place {
    delivered: Offset,
    finished: Offset,
    committed: Offset,
    /// The bucket is another member's as soon as all that was delivered is committed.
    revoked: bool,
}

#[derive(PartialEq, Eq)]
enum Snapshot {
    Due,
    /// Its rows wait until the node has recorded its moment.
    Taken(Vec<Offset>),
    Delivering,
    Delivered,
    Committed,
}

/// What there is to read.
pub(super) enum Work {
    Snapshot,
    Log(Vec<BucketRange>),
}

pub(super) struct Progress {
    /// Rises whenever a read that is under way may no longer be the right one.
    pub version: u64,
    /// Why the membership is over.
    pub ended: Option<Error>,
    pub leaving: bool,
    /// The newest that has been seen, for its rescales.
    table: Arc<Table>,
    assignment: Option<Assignment>,
    places: BTreeMap<BucketId, Place>,
    /// The buckets with rows that are delivered and not finished.
    unfinished: BTreeSet<BucketId>,
    snapshot: Option<Snapshot>,
    snapshot_unfinished: bool,
    /// The last epoch whose revoked buckets have been let go.
    released: u64,
    hurried: bool,
    unanswered: Option<GroupRequest>,
}

impl Progress {
    pub fn new(table: Arc<Table>) -> Self {
        Self {
            version: 0,
            ended: None,
            leaving: false,
            table,
            assignment: None,
            places: BTreeMap::new(),
            unfinished: BTreeSet::new(),
            snapshot: None,
            snapshot_unfinished: false,
            released: 0,
            hurried: false,
            unanswered: None,
        }
    }

    pub fn has_joined(&self) -> bool {
        self.assignment.is_some()
    }

    pub fn end(&mut self, cause: Error) {
        self.ended = Some(cause);
        self.version += 1;
    }

    /// Forgets a membership that has ended. Others may have read its buckets since, so the next
    /// starts from what the group has committed.
    pub fn restart(&mut self) {
        *self = Self { version: self.version + 1, ..Self::new(self.table.clone()) };
    }

    pub fn assign(&mut self, assignment: Assignment) {
        let gist = |assignment: &Assignment| {
            (assignment.epoch, assignment.bucket_count, assignment.share == Share::Snapshot)
        };
        self.version += u64::from(self.assignment.as_ref().map(gist) != Some(gist(&assignment)));
        match &assignment.share {
            Share::Snapshot => _ = self.snapshot.get_or_insert(Snapshot::Due),
            Share::Buckets(buckets) => {
                self.snapshot = None;
                self.places.values_mut().for_each(|place| place.revoked = true);
                for &(bucket, at) in buckets {
                    let new = Place { delivered: at, finished: at, committed: at, revoked: false };
                    self.places.entry(bucket).or_insert(new).revoked = false;
                }
            }
        }
        self.assignment = Some(assignment);
    }

    /// Takes note of the table as it has been altered.
    pub fn learn(&mut self, table: &Arc<Table>) -> bool {
        let rescaled = table.rescales.len() > self.table.rescales.len();
        if rescaled {
            (self.table, self.hurried) = (table.clone(), true);
            self.version += 1;
        }
        rescaled
    }

    /// The rescale that no member may pass until the group has committed up to it in every bucket.
    fn barrier(&self) -> Option<&Rescale> {
        let bucket_count = self.assignment.as_ref()?.bucket_count as usize;
        self.table.rescales.iter().find(|rescale| rescale.position.offsets.len() >= bucket_count)
    }

    /// What is left to deliver before `ends`, if there are any.
    pub fn work(&self, ends: Option<&[Offset]>) -> Option<Work> {
        if let Some(snapshot) = &self.snapshot {
            return (!matches!(snapshot, Snapshot::Delivered | Snapshot::Committed))
                .then_some(Work::Snapshot);
        }
        let barrier = self.barrier();
        let ranges = self.places.iter().filter(|(_, place)| !place.revoked).filter_map(|(&bucket, place)| {
            let end = ends.map(|ends| ends.get(bucket.index()).copied().unwrap_or_default());
            let end = end.into_iter().chain(barrier.map(|rescale| rescale.end(bucket))).min();
            end.is_none_or(|end| place.delivered < end).then_some(BucketRange {
                bucket,
                start: place.delivered,
                end,
            })
        });
        Some(ranges.collect::<Vec<_>>()).filter(|ranges| !ranges.is_empty()).map(Work::Log)
    }

    /// For a member with no work: whether no more can come to it before `ends`.
    pub fn has_reached(&self, ends: &[Offset]) -> bool {
        let is_last =
            |assignment: &Assignment| assignment.settled && assignment.bucket_count as usize >= ends.len();
        self.assignment.as_ref().is_some_and(is_last) && self.is_committed()
    }

    pub fn take_snapshot(&mut self, offsets: Vec<Offset>) -> bool {
        self.snapshot = Some(Snapshot::Taken(offsets));
        true
    }

    pub fn may_deliver_snapshot(&self) -> bool {
        self.snapshot == Some(Snapshot::Delivering)
    }

    pub fn deliver_snapshot_rows(&mut self) -> bool {
        self.snapshot_unfinished = true;
        false
    }

    pub fn end_snapshot(&mut self) -> bool {
        self.snapshot = Some(Snapshot::Delivered);
        true
    }

    pub fn deliver(&mut self, bucket: BucketId, next: Offset) -> bool {
        self.places.entry(bucket).and_modify(|place| place.delivered = next);
        self.unfinished.insert(bucket);
        false
    }

    /// Passes offsets that have no rows, and so leave the program nothing to finish.
    pub fn skip(&mut self, bucket: BucketId, next: Offset) -> bool {
        self.places.entry(bucket).and_modify(|place| place.delivered = next);
        !self.unfinished.contains(&bucket) && self.finish_bucket(bucket)
    }

    /// The program has finished with all that was delivered.
    pub fn finish(&mut self) -> bool {
        let mut awaited = std::mem::take(&mut self.snapshot_unfinished);
        while let Some(bucket) = self.unfinished.pop_first() {
            awaited |= self.finish_bucket(bucket);
        }
        awaited
    }

    fn finish_bucket(&mut self, bucket: BucketId) -> bool {
        self.places.entry(bucket).and_modify(|place| place.finished = place.delivered);
        self.is_awaited(bucket) && self.hurry()
    }

    fn is_awaited(&self, bucket: BucketId) -> bool {
        let at_barrier = |place: &Place| self.barrier().is_some_and(|at| place.delivered >= at.end(bucket));
        self.places.get(&bucket).is_some_and(|place| place.revoked || at_barrier(place))
    }

    /// Whether the group cannot go on until the program has finished with what it has.
    pub fn commit_is_due(&self) -> bool {
        (self.snapshot_unfinished && self.snapshot == Some(Snapshot::Delivered))
            || self.unfinished.iter().any(|&bucket| self.is_awaited(bucket))
    }

    /// Has what is finished committed now.
    pub fn hurry(&mut self) -> bool {
        self.hurried = true;
        true
    }

    /// Whether the node has recorded all that is finished.
    pub fn is_committed(&self) -> bool {
        let sending =
            matches!(&self.unanswered, Some(GroupRequest::Commit { offsets, .. }) if !offsets.is_empty());
        let behind = self.places.values().any(|place| place.finished > place.committed);
        !(sending || behind || self.has_finished_snapshot())
    }

    fn has_finished_snapshot(&self) -> bool {
        self.snapshot == Some(Snapshot::Delivered) && !self.snapshot_unfinished
    }

    /// What to send now. There is no other until it is answered.
    pub fn request(&mut self) -> Option<GroupRequest> {
        if self.unanswered.is_some() {
            return None;
        }
        self.unanswered = match &self.snapshot {
            Some(Snapshot::Taken(offsets)) if !self.leaving => {
                Some(GroupRequest::BeginSnapshot { offsets: offsets.clone() })
            }
            _ if self.has_finished_snapshot() => Some(GroupRequest::EndSnapshot),
            _ => self.commit().or(self.leaving.then_some(GroupRequest::Leave)),
        };
        self.unanswered.clone()
    }

    fn commit(&mut self) -> Option<GroupRequest> {
        let epoch = self.assignment.as_ref()?.epoch;
        // An epoch may have revoked a bucket that this member never heard of, so each is answered.
        let releases = epoch > self.released
            && self.places.values().all(|place| !place.revoked || place.finished == place.delivered);
        if !(std::mem::take(&mut self.hurried) || releases || self.leaving) {
            return None;
        }
        let ahead = self.places.iter().filter(|(_, place)| place.finished > place.committed);
        let offsets: Vec<_> = ahead.map(|(&bucket, place)| (bucket, place.finished)).collect();
        if releases {
            self.released = epoch;
            self.places.retain(|_, place| !place.revoked);
        }
        (releases || !offsets.is_empty()).then_some(GroupRequest::Commit { offsets, released: self.released })
    }

    /// The node has done as it was asked.
    pub fn confirm(&mut self) {
        match self.unanswered.take() {
            Some(GroupRequest::Commit { offsets, .. }) => {
                for (bucket, offset) in offsets {
                    self.places.entry(bucket).and_modify(|place| place.committed = offset);
                }
            }
            Some(GroupRequest::BeginSnapshot { .. }) => {
                self.snapshot = self.snapshot.take().map(|_| Snapshot::Delivering);
            }
            Some(GroupRequest::EndSnapshot) => {
                self.snapshot = self.snapshot.take().map(|_| Snapshot::Committed)
            }
            _ => {}
        }
    }
}
