//! A share group's way through one partition, record by record.

use std::collections::BTreeMap;
use std::ops::Range;

use kafka_protocol::ResponseError as Code;
use lough_common::Offset;
use lough_log_server::broker::Bookmark;

use super::Uptime;
use crate::refusal::{Answer, Refusal};

/// Records that are delivered and not finished with. At this many, only those are delivered again.
const MOST_UNFINISHED: usize = 10_000;

/// One of a group's sessions. No two share a number.
pub(crate) type Holder = u64;

/// What a member says of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It has accepted or rejected it, or the offset has no record.
    Finished,
    Released,
    /// It needs more time.
    Renewed,
}

#[derive(Clone, Copy, Default)]
struct Delivery {
    count: u32,
    /// Who has it, and until when.
    lock: Option<(Holder, Uptime)>,
}

/// Consecutive offsets that have each been delivered as often.
pub(crate) type Run = (Range<Offset>, u32);

#[derive(Default)]
pub(super) struct Deliveries {
    /// The first offset that has never been delivered.
    next: Offset,
    /// All others before it are finished with.
    unfinished: BTreeMap<Offset, Delivery>,
    /// No lock ends before this.
    first_expiry: Uptime,
    pub is_changed: bool,
}

impl Deliveries {
    pub fn starting_at(next: Offset) -> Self {
        Self { next, is_changed: true, ..Self::default() }
    }

    /// Locks are not stored, so after a restart what was in hand is delivered again.
    pub fn restore(bookmark: &Bookmark) -> Self {
        let start = Offset(bookmark.offset as u64);
        let (next, runs): (_, Vec<Run>) =
            postcard::from_bytes(&bookmark.metadata).unwrap_or((start, Vec::new()));
        let each = |(offsets, count): Run| {
            (offsets.start.0..offsets.end.0).map(move |it| (Offset(it), Delivery { count, lock: None }))
        };
        Self { next, unfinished: runs.into_iter().flat_map(each).collect(), ..Self::default() }
    }

    pub fn bookmark(&self) -> Bookmark {
        let mut runs = Vec::new();
        self.unfinished.iter().for_each(|(&offset, delivery)| extend(&mut runs, offset, delivery.count));
        let metadata = postcard::to_stdvec(&(self.next, runs)).unwrap_or_default().into();
        Bookmark { offset: self.start().0 as i64, leader_epoch: -1, metadata }
    }

    /// All before this is finished with.
    pub fn start(&self) -> Offset {
        self.unfinished.keys().next().copied().unwrap_or(self.next)
    }

    /// How many offsets before `end` are not finished with.
    pub fn lag(&self, end: Offset) -> u64 {
        end.0.saturating_sub(self.next.0) + self.unfinished.len() as u64
    }

    /// Where to read from for something to deliver, in a log that now starts here.
    pub fn wanted(&mut self, log_start: Offset) -> Option<Offset> {
        if self.start() < log_start {
            (self.next, self.unfinished) = (self.next.max(log_start), self.unfinished.split_off(&log_start));
        }
        let again =
            self.unfinished.iter().find(|(_, delivery)| delivery.lock.is_none()).map(|(&offset, _)| offset);
        again.or((self.unfinished.len() < MOST_UNFINISHED).then_some(self.next))
    }

    /// The log has nothing to deliver at these offsets.
    pub fn pass_over(&mut self, offsets: Range<Offset>) {
        self.unfinished.extract_if(offsets.clone(), |_, delivery| delivery.lock.is_none()).for_each(drop);
        if offsets.contains(&self.next) {
            self.next = offsets.end;
        }
    }

    /// Locks up to `most` of those offsets that are free, adds them to `runs`, and returns how many they are.
    pub fn acquire(
        &mut self,
        offsets: Range<Offset>,
        most: usize,
        lock: (Holder, Uptime),
        runs: &mut Vec<Run>,
    ) -> usize {
        let is_free = |(_, delivery): &(&Offset, &mut Delivery)| delivery.lock.is_none();
        let free = self.unfinished.range_mut(offsets.clone()).filter(is_free).take(most).count();
        let room = (most - free).min(MOST_UNFINISHED.saturating_sub(self.unfinished.len()));
        if offsets.contains(&self.next) {
            let end = offsets.end.min(self.next.plus(room));
            self.unfinished.extend((self.next.0..end.0).map(|offset| (Offset(offset), Delivery::default())));
            self.next = end;
        }
        self.first_expiry = self.first_expiry.min(lock.1);
        let acquired =
            self.unfinished.range_mut(offsets).filter(is_free).take(most).map(|(&offset, delivery)| {
                *delivery = Delivery { count: delivery.count + 1, lock: Some(lock) };
                extend(runs, offset, delivery.count);
            });
        acquired.count()
    }

    /// Takes all the verdicts or none. Each stretch has one, or one for each offset.
    pub fn acknowledge(
        &mut self,
        stretches: &[(Range<Offset>, Vec<Verdict>)],
        renewed: (Holder, Uptime),
        limit: u32,
    ) -> Answer<()> {
        let start = self.start();
        for (offsets, _) in stretches.iter().filter(|(offsets, _)| offsets.end > start) {
            let offsets = offsets.start.max(start)..offsets.end;
            let held = self
                .unfinished
                .range(offsets.clone())
                .filter(|(_, it)| it.lock.is_some_and(|lock| lock.0 == renewed.0));
            if held.count() as u64 != offsets.end.0 - offsets.start.0 {
                return Err(Refusal::new(
                    Code::InvalidRecordState,
                    "the member does not have one of the records; its lock may have ended",
                ));
            }
        }
        for (offsets, verdicts) in stretches {
            let is_done = |offset: &Offset, delivery: &mut Delivery| {
                let verdict = verdicts[((offset.0 - offsets.start.0) as usize).min(verdicts.len() - 1)];
                delivery.lock = (verdict == Verdict::Renewed).then_some(renewed);
                verdict == Verdict::Finished || (verdict == Verdict::Released && delivery.count >= limit)
            };
            self.unfinished.extract_if(offsets.clone(), is_done).for_each(drop);
            self.is_changed = true;
        }
        Ok(())
    }

    /// Frees what has been held for too long.
    pub fn expire(&mut self, now: Uptime, limit: u32) {
        if now >= self.first_expiry {
            self.unlock(|(_, until)| until <= now, limit);
        }
    }

    pub fn unlock(&mut self, is_over: impl Fn((Holder, Uptime)) -> bool, limit: u32) {
        self.unfinished.retain(|_, delivery| {
            let is_freed = delivery.lock.take_if(|lock| is_over(*lock)).is_some();
            self.is_changed |= is_freed;
            !is_freed || delivery.count < limit
        });
        let expiries = self.unfinished.values().filter_map(|delivery| Some(delivery.lock?.1));
        self.first_expiry = expiries.min().unwrap_or(Uptime::MAX);
    }
}

fn extend(runs: &mut Vec<Run>, offset: Offset, count: u32) {
    match runs.last_mut() {
        Some((last, last_count)) if last.end == offset && *last_count == count => last.end = offset.plus(1),
        _ => runs.push((offset..offset.plus(1), count)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u32 = 2;

    fn lock(holder: Holder, until_s: u64) -> (Holder, Uptime) {
        (holder, Uptime::from_secs(until_s))
    }

    fn acquire(deliveries: &mut Deliveries, most: usize, lock: (Holder, Uptime)) -> Vec<(Range<u64>, u32)> {
        let mut runs = Vec::new();
        deliveries.acquire(Offset(0)..Offset(10), most, lock, &mut runs);
        runs.into_iter().map(|(offsets, count)| (offsets.start.0..offsets.end.0, count)).collect()
    }

    fn acknowledge(
        deliveries: &mut Deliveries,
        holder: Holder,
        offsets: Range<u64>,
        verdicts: &[Verdict],
    ) -> bool {
        deliveries
            .acknowledge(
                &[(Offset(offsets.start)..Offset(offsets.end), verdicts.into())],
                lock(holder, 99),
                LIMIT,
            )
            .is_ok()
    }

    #[test]
    fn a_record_has_one_holder_and_comes_again_until_its_limit() {
        let mut deliveries = Deliveries::starting_at(Offset(2));
        assert_eq!(acquire(&mut deliveries, 3, lock(1, 10)), [(2..5, 1)]);
        assert_eq!(acquire(&mut deliveries, 2, lock(2, 20)), [(5..7, 1)]);
        assert!(!acknowledge(&mut deliveries, 1, 4..6, &[Verdict::Finished]));
        assert!(acknowledge(
            &mut deliveries,
            1,
            2..5,
            &[Verdict::Released, Verdict::Finished, Verdict::Renewed]
        ));
        deliveries.expire(Uptime::from_secs(20), LIMIT);
        assert_eq!(acquire(&mut deliveries, 4, lock(3, 30)), [(2..3, 2), (5..7, 2), (7..8, 1)]);
        deliveries.unlock(|(holder, _)| holder == 3, LIMIT);
        assert_eq!((deliveries.start(), deliveries.lag(Offset(10))), (Offset(4), 4));
    }

    #[test]
    fn what_is_finished_stays_so_over_a_restart_and_the_rest_is_free() {
        let mut deliveries = Deliveries::starting_at(Offset(0));
        acquire(&mut deliveries, 6, lock(1, 10));
        assert!(acknowledge(&mut deliveries, 1, 1..4, &[Verdict::Finished]));
        let mut restored = Deliveries::restore(&deliveries.bookmark());
        assert_eq!(restored.wanted(Offset(0)), Some(Offset(0)));
        assert_eq!(acquire(&mut restored, 99, lock(1, 10)), [(0..1, 2), (4..6, 2), (6..10, 1)]);
    }
}
