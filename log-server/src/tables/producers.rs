//! What a bucket remembers of its producers, to write each of their batches once and in order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use lough_common::{Error, Offset, ProducerId, Result, Sequence, limits};
use serde::{Deserialize, Serialize};

/// A producer's batch, and the offsets that it got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub producer: ProducerId,
    pub sequence: Sequence,
    pub offsets: Range<Offset>,
    pub timestamp_ms: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Producers(BTreeMap<ProducerId, VecDeque<Receipt>>);

impl Producers {
    pub fn record(&mut self, receipt: &Receipt) {
        if receipt.producer != ProducerId::default() {
            let recent = self.0.entry(receipt.producer).or_default();
            if recent.len() == limits::WRITES_IN_FLIGHT {
                recent.pop_front();
            }
            recent.push_back(receipt.clone());
        }
    }

    pub fn forget_idle(&mut self, before_ms: i64) {
        self.0.retain(|_, recent| recent.back().is_some_and(|last| last.timestamp_ms >= before_ms));
    }

    /// The offsets that a batch has already been given, or `None` if it is new and next in turn.
    ///
    /// `proposed` are the bucket's batches that are not applied yet, oldest first. `follows` is the
    /// producer's previous batch here, if it has no acknowledgement for that. With none, any higher
    /// sequence is next, which lets a producer go on after it has been forgotten.
    pub fn check<'a>(
        &'a self,
        proposed: impl DoubleEndedIterator<Item = &'a Receipt>,
        producer: ProducerId,
        sequence: Sequence,
        follows: Option<Sequence>,
    ) -> Result<Option<Range<Offset>>> {
        if producer == ProducerId::default() {
            return Ok(None);
        }
        let known = self.0.get(&producer).into_iter().flatten().chain(proposed);
        let mut newest_first = known.filter(|receipt| receipt.producer == producer).rev().peekable();
        let last = newest_first.peek().map(|receipt| receipt.sequence);
        if last >= Some(sequence) {
            let receipt = newest_first.find(|receipt| receipt.sequence == sequence);
            let too_old = || {
                Error::conflict(format!(
                    "write {sequence} of this producer is older than any that it may resend"
                ))
            };
            return Ok(Some(receipt.ok_or_else(too_old)?.offsets.clone()));
        }
        match follows {
            Some(previous) if last != follows => Err(Error::conflict(format!(
                "write {sequence} of this producer cannot go in, since write {previous} did not"
            ))),
            _ => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCER: ProducerId = ProducerId(7);

    fn receipt(sequence: u64) -> Receipt {
        let offsets = Offset(sequence * 10)..Offset(sequence * 10 + 10);
        Receipt { producer: PRODUCER, sequence: Sequence(sequence), offsets, timestamp_ms: sequence as i64 }
    }

    fn check(
        producers: &Producers,
        proposed: &[Receipt],
        sequence: u64,
        follows: Option<u64>,
    ) -> Result<Option<Range<Offset>>> {
        producers.check(proposed.iter(), PRODUCER, Sequence(sequence), follows.map(Sequence))
    }

    #[test]
    fn a_resent_batch_gets_its_first_offsets_whether_applied_or_proposed() {
        let mut producers = Producers::default();
        (1..=20).for_each(|sequence| producers.record(&receipt(sequence)));
        assert_eq!(check(&producers, &[receipt(21)], 14, None), Ok(Some(receipt(14).offsets)));
        assert_eq!(check(&producers, &[receipt(21)], 21, Some(20)), Ok(Some(receipt(21).offsets)));
        assert_eq!(check(&producers, &[receipt(21)], 25, Some(21)), Ok(None));
        assert!(check(&producers, &[], 4, None).is_err());
    }

    #[test]
    fn a_batch_cannot_overtake_one_that_was_refused() {
        let mut producers = Producers::default();
        assert!(check(&producers, &[], 2, Some(1)).is_err());
        producers.record(&receipt(1));
        assert!(check(&producers, &[], 3, Some(2)).is_err());
    }

    #[test]
    fn a_forgotten_producer_can_go_on() {
        let mut producers = Producers::default();
        producers.record(&receipt(5));
        producers.forget_idle(6);
        assert!(producers.0.is_empty());
        assert_eq!(check(&producers, &[], 6, None), Ok(None));
    }
}
