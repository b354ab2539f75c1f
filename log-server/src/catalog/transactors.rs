//! Kafka's transactional producers, and the rules by which their transactions begin and end.

use std::collections::{BTreeMap, BTreeSet};

use lough_common::{Error, Result, TableId};
use serde::{Deserialize, Serialize};

use crate::groups::TableBucket;
use crate::shard::TransactionId;
use crate::tables::Identity;

/// Where a producer's latest transaction stands. This is a stored format: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It has had none.
    Empty,
    /// It takes writes.
    Open,
    /// It is decided, and its buckets are being told.
    Ending {
        /// Whether it commits.
        commit: bool,
        /// Whom its markers name.
        marker: Identity,
    },
    /// Every bucket has been told.
    Ended {
        /// Whether it committed.
        commit: bool,
    },
}

/// What a transaction may write to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// The buckets, as its producer named them.
    pub buckets: BTreeSet<TableBucket>,
    /// The groups whose offsets it commits.
    pub groups: BTreeSet<String>,
}

impl Scope {
    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.buckets.is_subset(&self.buckets) && other.groups.is_subset(&self.groups)
    }

    pub(crate) fn tables(&self) -> BTreeSet<TableId> {
        self.buckets.iter().map(|(table, _)| *table).collect()
    }
}

/// The producer that holds one transactional id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transactor {
    /// Who may write under the id.
    pub identity: Identity,
    /// Who that was before, if it is the same program, which may not have heard of the change.
    previous: Option<Identity>,
    /// How long a transaction may stay open.
    pub timeout_ms: i32,
    /// Where its latest transaction stands.
    pub phase: Phase,
    /// Empty unless that is open or ending.
    pub scope: Scope,
    /// When the phase began.
    pub since_ms: i64,
    /// Drawn for each transaction.
    nonce: u64,
}

pub(crate) type Transactors = BTreeMap<String, Transactor>;

impl Transactor {
    pub(crate) fn new(identity: Identity, timeout_ms: i32, now_ms: i64) -> Self {
        let (phase, scope) = (Phase::Empty, Scope::default());
        Self { identity, previous: None, timeout_ms, phase, scope, since_ms: now_ms, nonce: 0 }
    }

    /// Under what the transaction's rows for a typed table are staged.
    pub(crate) fn staging(&self, table: TableId) -> TransactionId {
        TransactionId(self.nonce ^ table.0)
    }

    pub(crate) fn check(&self, identity: Identity) -> Result<()> {
        match identity {
            _ if identity == self.identity => Ok(()),
            _ if identity.producer == self.identity.producer || Some(identity) == self.previous => Err(
                Error::fenced("a newer producer has this transactional id, or the transaction has timed out"),
            ),
            _ => Err(Error::not_found("the transactional id belongs to another producer")),
        }
    }

    /// Opens a transaction unless one is open, and widens it.
    pub(crate) fn enlist(&mut self, scope: &Scope, nonce: u64, now_ms: i64) {
        if self.phase != Phase::Open {
            (self.phase, self.previous, self.nonce, self.since_ms) = (Phase::Open, None, nonce, now_ms);
        }
        self.scope.buckets.extend(&scope.buckets);
        self.scope.groups.extend(scope.groups.iter().cloned());
    }

    /// What follows when a producer starts, or starts again as `known`. `None` if it already has.
    pub(crate) fn started(
        &self,
        known: Option<Identity>,
        timeout_ms: i32,
        now_ms: i64,
    ) -> Result<Option<Self>> {
        if known.is_some() && known == self.previous {
            return Ok(None);
        }
        known.map_or(Ok(()), |known| self.check(known).map_err(Error::fenced))?;
        let mut next = Self { previous: known, timeout_ms, ..self.bumped(false, now_ms) };
        if self.phase != Phase::Open {
            next.phase = Phase::Empty;
        }
        Ok(Some(next))
    }

    /// What follows when a producer ends its transaction. `None` if it already has.
    ///
    /// With `bumps`, each transaction has an epoch of its own (KIP-890), so that nothing that is late for one
    /// is taken for a part of the next.
    pub(crate) fn ended(&self, by: Identity, commit: bool, bumps: bool, now_ms: i64) -> Result<Option<Self>> {
        let asker = if bumps { self.previous } else { Some(self.identity) };
        if self.phase == (Phase::Ended { commit }) && asker == Some(by) {
            return Ok(None);
        }
        self.check(by)?;
        match self.phase {
            Phase::Open if !bumps => Ok(Some(Self {
                phase: Phase::Ending { commit, marker: by },
                since_ms: now_ms,
                ..self.clone()
            })),
            // A producer cannot know whether a write that failed has opened a transaction.
            phase if bumps && (phase == Phase::Open || !commit) => Ok(Some(self.bumped(commit, now_ms))),
            _ => Err(Error::conflict("the producer has no open transaction")),
        }
    }

    /// What follows if its transaction has been open for too long.
    pub(crate) fn timed_out(&self, now_ms: i64) -> Option<Self> {
        let is_late = self.phase == Phase::Open && now_ms - self.since_ms > self.timeout_ms.into();
        is_late.then(|| self.bumped(false, now_ms))
    }

    /// Once every bucket has been told.
    pub(crate) fn completed(&self, commit: bool) -> Self {
        Self { phase: Phase::Ended { commit }, scope: Scope::default(), ..self.clone() }
    }

    fn bumped(&self, commit: bool, now_ms: i64) -> Self {
        let marker = Identity { epoch: self.identity.epoch + 1, ..self.identity };
        Self {
            identity: if marker.epoch == i16::MAX { Identity::draw() } else { marker },
            previous: Some(self.identity),
            phase: Phase::Ending { commit, marker },
            since_ms: now_ms,
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use lough_common::ErrorKind;

    use super::*;

    fn open(mut transactor: Transactor) -> Transactor {
        transactor.enlist(&Scope::default(), 1, 0);
        transactor
    }

    fn first() -> Transactor {
        open(Transactor::new(Identity::draw(), 1000, 0))
    }

    fn refusal(result: Result<Option<Transactor>>) -> ErrorKind {
        result.unwrap_err().kind()
    }

    #[test]
    fn an_end_may_be_repeated_and_does_not_end_the_next_transaction() {
        let (first, old) = (first(), |transactor: &Transactor| transactor.identity);
        let ended = first.ended(old(&first), true, true, 0).unwrap().unwrap().completed(true);
        assert_eq!(ended.ended(old(&first), true, true, 0), Ok(None));
        assert_eq!(refusal(ended.ended(old(&first), false, true, 0)), ErrorKind::Fenced);
        assert_eq!(refusal(open(ended).ended(old(&first), true, true, 0)), ErrorKind::Fenced);
    }

    #[test]
    fn without_bumps_the_outcome_cannot_be_changed() {
        let first = first();
        let ended = first.ended(first.identity, true, false, 0).unwrap().unwrap().completed(true);
        assert_eq!(ended.ended(first.identity, true, false, 0), Ok(None));
        assert_eq!(refusal(ended.ended(first.identity, false, false, 0)), ErrorKind::Conflict);
    }

    #[test]
    fn a_new_producer_aborts_the_transaction_of_the_old_for_good() {
        let first = first();
        let second = first.started(None, 1000, 0).unwrap().unwrap();
        assert!(matches!(second.phase, Phase::Ending { commit: false, .. }));
        let second = second.completed(false);
        assert_eq!(refusal(second.ended(first.identity, false, true, 0)), ErrorKind::Fenced);
        assert_eq!(refusal(second.started(Some(first.identity), 1000, 0)), ErrorKind::Fenced);
    }

    #[test]
    fn a_producer_that_has_timed_out_cannot_commit_and_may_start_again() {
        let first = first();
        assert_eq!(first.timed_out(1000), None);
        let late = first.timed_out(1001).unwrap().completed(false);
        assert_eq!(refusal(late.ended(first.identity, true, true, 0)), ErrorKind::Fenced);
        assert_eq!(late.started(Some(first.identity), 1000, 0), Ok(None));
    }

    #[test]
    fn the_last_epoch_hands_over_to_a_new_producer() {
        let mut first = first();
        first.identity.epoch = i16::MAX - 1;
        let next = first.ended(first.identity, true, true, 0).unwrap().unwrap();
        assert_eq!((next.identity.epoch, next.identity.producer == first.identity.producer), (0, false));
        assert_eq!(next.completed(true).ended(first.identity, true, true, 0), Ok(None));
    }
}
