//! What a bucket remembers of Kafka's producers: their sequences, and their open and aborted transactions.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use lough_common::batch::Header;
use lough_common::{BucketId, Error, ErrorKind, Offset, ProducerId, Result, limits};
use serde::{Deserialize, Serialize};

use super::Receipt;

/// The batches that a Kafka producer may have in flight to one partition.
const REMEMBERED: usize = 5;

/// One life of a Kafka producer. A higher epoch fences the lower ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Positive as an `i64`.
    pub producer: ProducerId,
    /// From zero.
    pub epoch: i16,
}

impl Identity {
    /// A producer that there has never been.
    pub fn draw() -> Self {
        Self { producer: ProducerId(rand::random_range(1..1 << 62)), epoch: 0 }
    }
}

/// What an append is to a Kafka producer. This is a stored format: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Act {
    /// A batch in the partition that it was sent to. Sequences count records, and wrap at 2^31.
    Sent {
        first: i32,
        next: i32,
        opens_transaction: bool,
    },
    /// The rows of a batch that was sent to another partition, which has checked its sequence. A producer may
    /// reuse the sequence of a batch that was refused, so the checksum is part of its name.
    Forwarded {
        source: BucketId,
        first: i32,
        checksum: u32,
    },
    Ended {
        commit: bool,
    },
}

pub(crate) type Stamp = (Identity, Act);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sender {
    epoch: i16,
    /// The first and the next sequence of its last batches, and their offsets.
    sent: VecDeque<((i32, i32), Range<Offset>)>,
    last_ms: i64,
}

impl Sender {
    /// Recording an append again changes nothing.
    fn record(&mut self, (Identity { epoch, .. }, act): Stamp, receipt: &Receipt) {
        if epoch > self.epoch {
            *self = Self { epoch, ..Self::default() };
        }
        self.last_ms = receipt.timestamp_ms;
        match act {
            _ if epoch < self.epoch => {}
            Act::Sent { first, next, .. } if self.offsets_of(first, next).is_none() => {
                if self.sent.len() == REMEMBERED {
                    self.sent.pop_front();
                }
                self.sent.push_back(((first, next), receipt.offsets.clone()));
            }
            _ => {}
        }
    }

    fn offsets_of(&self, first: i32, next: i32) -> Option<Range<Offset>> {
        self.sent
            .iter()
            .find(|(sequences, _)| *sequences == (first, next))
            .map(|(_, offsets)| offsets.clone())
    }

    fn check(&self, (Identity { epoch, .. }, act): Stamp) -> Result<Option<Range<Offset>>> {
        let Act::Sent { first, next, .. } = act else { return Ok(None) };
        if epoch < self.epoch {
            return Err(Error::fenced("a newer producer with this id has written here"));
        }
        let is_current = epoch == self.epoch;
        let expected = self.sent.back().filter(|_| is_current).map_or(0, |((_, next), _)| *next);
        match self.offsets_of(first, next).filter(|_| is_current) {
            None if first != expected => Err(Error::new(
                ErrorKind::OutOfSequence,
                format!("the producer's next sequence is {expected}, not {first}"),
            )),
            offsets => Ok(offsets),
        }
    }
}

/// A batch whose rows have come from the partition that it was sent to.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Forward {
    epoch: i16,
    first: i32,
    checksum: u32,
}

impl Forward {
    fn of((Identity { producer, epoch }, act): Stamp) -> Option<((ProducerId, BucketId), Self)> {
        let Act::Forwarded { source, first, checksum } = act else { return None };
        Some(((producer, source), Self { epoch, first, checksum }))
    }

    /// Whether it is `last` again, or one that was whole before `last` was let through.
    fn is_covered_by(&self, last: &Self) -> bool {
        match (self.epoch.cmp(&last.epoch), last.first.wrapping_sub(self.first) & i32::MAX) {
            (Ordering::Equal, 0) => self.checksum == last.checksum,
            (Ordering::Equal, behind) => behind as usize <= 2 * REMEMBERED * limits::BATCH_ROWS,
            (order, _) => order.is_lt(),
        }
    }
}

/// The first offset of each aborted transaction, by its producer and the offset of its marker.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Aborted(Arc<BTreeMap<(ProducerId, Offset), Offset>>);

impl Aborted {
    /// Whether this batch is in one of them.
    pub fn has(&self, header: &Header) -> bool {
        let next = self.0.range((header.producer, header.end_offset())..).next();
        next.is_some_and(|((producer, _), first)| {
            *producer == header.producer && *first <= header.base_offset
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Senders {
    senders: BTreeMap<ProducerId, Sender>,
    /// Each producer's last batch from each other partition, and its time.
    forwards: BTreeMap<(ProducerId, BucketId), (Forward, i64)>,
    /// Where each open transaction began.
    open: BTreeMap<ProducerId, Offset>,
    pub aborted: Aborted,
}

impl Senders {
    pub fn record(&mut self, stamp @ (Identity { producer, .. }, act): Stamp, receipt: &Receipt) {
        match Forward::of(stamp) {
            Some((from, forward)) => _ = self.forwards.insert(from, (forward, receipt.timestamp_ms)),
            None => self.senders.entry(producer).or_default().record(stamp, receipt),
        }
        match act {
            Act::Sent { opens_transaction: true, .. } => {
                self.open.entry(producer).or_insert(receipt.offsets.start);
            }
            Act::Ended { commit } => {
                if let Some(first) = self.open.remove(&producer).filter(|_| !commit) {
                    Arc::make_mut(&mut self.aborted.0).insert((producer, receipt.offsets.start), first);
                }
            }
            _ => {}
        }
    }

    /// The offsets that an append has already been given, or `None` if it is new and next in turn.
    ///
    /// `proposed` are the bucket's appends that may not be recorded yet, oldest first. A producer that is unknown
    /// may start anywhere, which lets it go on after it has been forgotten.
    pub fn check<'a>(
        &self,
        proposed: impl Iterator<Item = (Stamp, &'a Receipt)>,
        stamp: Stamp,
    ) -> Result<Option<Range<Offset>>> {
        if let Some((from, forward)) = Forward::of(stamp) {
            let pending =
                proposed.filter_map(|(earlier, _)| Forward::of(earlier)).filter(|(other, _)| *other == from);
            let last = pending.last().map(|(_, last)| last).or_else(|| Some(self.forwards.get(&from)?.0));
            return Ok(last.is_some_and(|last| forward.is_covered_by(&last)).then(Range::default));
        }
        let mut sender = self.senders.get(&stamp.0.producer).cloned();
        let is_own =
            |earlier: &Stamp| earlier.0.producer == stamp.0.producer && Forward::of(*earlier).is_none();
        let mut is_open = self.open.contains_key(&stamp.0.producer);
        for (earlier, receipt) in proposed.filter(|(earlier, _)| is_own(earlier)) {
            sender.get_or_insert_default().record(earlier, receipt);
            is_open = matches!(earlier.1, Act::Sent { opens_transaction: true, .. });
        }
        // An abort hides all of the producer's batches since the transaction's first.
        if is_open && matches!(stamp.1, Act::Sent { opens_transaction: false, .. }) {
            return Err(Error::invalid(
                "the producer has a transaction open here, and this batch is not in it",
            ));
        }
        sender.map_or(Ok(None), |sender| sender.check(stamp))
    }

    /// Where the oldest open transaction began.
    pub fn first_open(&self) -> Option<Offset> {
        self.open.values().copied().min()
    }

    pub fn forget_idle(&mut self, before_ms: i64) {
        self.forwards.retain(|_, (_, last_ms)| *last_ms >= before_ms);
        self.senders
            .retain(|producer, sender| sender.last_ms >= before_ms || self.open.contains_key(producer));
    }

    /// The log has no aborted batch before this offset any more.
    pub fn forget_aborted(&mut self, before: Offset) {
        if self.aborted.0.keys().any(|(_, marker)| *marker < before) {
            Arc::make_mut(&mut self.aborted.0).retain(|(_, marker), _| *marker >= before);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(epoch: i16, act: Act) -> Stamp {
        (Identity { producer: ProducerId(7), epoch }, act)
    }

    fn sent(epoch: i16, first: i32, next: i32) -> Stamp {
        stamp(epoch, Act::Sent { first, next, opens_transaction: true })
    }

    fn at(offset: u64) -> Receipt {
        Receipt { offsets: Offset(offset)..Offset(offset + 1), ..Receipt::default() }
    }

    fn check(senders: &Senders, stamp: Stamp) -> Result<Option<u64>, ErrorKind> {
        let found = senders.check(std::iter::empty(), stamp).map_err(|error| error.kind())?;
        Ok(found.map(|offsets| offsets.start.0))
    }

    #[test]
    fn a_batch_is_next_in_turn_or_one_of_the_last_five() {
        let mut senders = Senders::default();
        (0..7).for_each(|first| senders.record(sent(0, first, first + 1), &at(10 + first as u64)));
        assert_eq!(check(&senders, sent(0, 2, 3)), Ok(Some(12)));
        assert_eq!(check(&senders, sent(0, 7, 9)), Ok(None));
        assert_eq!(check(&senders, sent(0, 1, 2)), Err(ErrorKind::OutOfSequence));
        assert_eq!(check(&senders, sent(0, 8, 9)), Err(ErrorKind::OutOfSequence));
        let (recorded, proposed) = (at(16), at(17));
        let proposed = [(sent(0, 6, 7), &recorded), (sent(0, 7, 8), &proposed)];
        assert_eq!(senders.check(proposed.into_iter(), sent(0, 3, 4)), Ok(Some(at(13).offsets)));
        assert_eq!(senders.check(proposed.into_iter(), sent(0, 8, 9)), Ok(None));
    }

    #[test]
    fn a_new_epoch_starts_from_zero_and_fences_the_old() {
        let mut senders = Senders::default();
        senders.record(sent(0, 0, 5), &at(0));
        assert_eq!(check(&senders, sent(1, 5, 6)), Err(ErrorKind::OutOfSequence));
        assert_eq!(check(&senders, sent(1, 0, 5)), Ok(None));
        senders.record(stamp(1, Act::Ended { commit: true }), &at(5));
        assert_eq!(check(&senders, sent(0, 5, 6)), Err(ErrorKind::Fenced));
    }

    #[test]
    fn forwarded_rows_go_in_once_also_where_sequences_wrap() {
        let from =
            |source, first, checksum| stamp(0, Act::Forwarded { source: BucketId(source), first, checksum });
        let mut senders = Senders::default();
        senders.record(from(1, i32::MAX - 1, 9), &at(0));
        assert_eq!(check(&senders, from(1, i32::MAX - 1, 9)), Ok(Some(0)));
        assert_eq!(check(&senders, from(1, i32::MAX - 50, 1)), Ok(Some(0)));
        for new in [from(1, 3, 9), from(1, 1 << 30, 9), from(1, i32::MAX - 1, 8), from(2, 0, 9)] {
            assert_eq!(check(&senders, new), Ok(None));
        }
    }

    #[test]
    fn only_the_batches_of_an_aborted_transaction_are_aborted() {
        let mut senders = Senders::default();
        for (first, commit) in [(0, false), (1, true), (2, false)] {
            senders.record(sent(0, first, first + 1), &at(2 * first as u64));
            assert_eq!(senders.first_open(), Some(Offset(2 * first as u64)));
            senders.record(stamp(0, Act::Ended { commit }), &at(2 * first as u64 + 1));
        }
        let header = |producer, offset| Header {
            producer: ProducerId(producer),
            base_offset: Offset(offset),
            offset_count: 1,
            ..Header::default()
        };
        let aborted: Vec<u64> = (0..7).filter(|&offset| senders.aborted.has(&header(7, offset))).collect();
        assert_eq!((aborted, senders.first_open()), (vec![0, 4], None));
        assert!(!senders.aborted.has(&header(6, 0)));
    }
}
