//! Kafka's transactions, which span tables and outlive both connections and restarts.
//!
//! One entry of the catalog decides a transaction, with its groups' offsets. Then each topic's buckets get a
//! marker, and each typed table merges the rows that it has staged, as for any all-or-nothing write.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::try_join_all;
use lough_common::batch::{Batch, Header};
use lough_common::clock::{before, now_ms};
use lough_common::kafka::KafkaBatch;
use lough_common::{BucketId, Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use super::{Bookmark, Broker, GroupChange, Identity, Phase, Scope, TableBucket, Transactor};
use crate::catalog::CatalogCommand;
use crate::node::Core;
use crate::shard::{Decision, Sent, TransactionId, Work};
use crate::tables::{Act, OpenTable};

/// How often transactions are checked for their time-outs.
const TICK: Duration = Duration::from_millis(500);
/// How long an unused transactional id is remembered.
const ID_EXPIRY: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MOST_IDS: usize = 1_000_000;

/// The transaction that a write is in.
#[derive(Clone, Copy)]
pub struct Enlistment<'a> {
    /// The producer's transactional id.
    pub id: &'a str,
    /// Whether the write widens the transaction to itself, opening it if need be. If not, that has been done.
    pub widens: bool,
}

#[derive(Default)]
pub(in crate::node) struct Transactions {
    /// For each id that is in use. Writes share it, and whatever ends a transaction holds it alone.
    locks: Mutex<HashMap<String, Weak<RwLock<()>>>>,
    /// A share of [`OpenTable::routing`] for each table in which an open transaction has staged rows.
    routing: Mutex<HashMap<TransactionId, OwnedRwLockReadGuard<()>>>,
}

impl Transactions {
    fn lock(&self, id: &str) -> Arc<RwLock<()>> {
        let mut locks = self.locks.lock();
        locks.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            locks.insert(id.into(), Arc::downgrade(&lock));
            lock
        })
    }
}

/// Keeps a transaction open.
pub(super) struct Admission {
    id: String,
    _open: OwnedRwLockReadGuard<()>,
}

impl Admission {
    /// Under what the transaction stages a table's rows. The table is not rescaled until it has ended.
    pub async fn staging(&self, core: &Core, open: &OpenTable, patience: Duration) -> Result<TransactionId> {
        let staging = core.with_transactor(&self.id, |transactor| Ok(transactor.staging(open.id)))?;
        if !core.transactions.routing.lock().contains_key(&staging) {
            let routing = open.wait_for(open.routing.clone().read_owned(), patience).await?;
            core.transactions.routing.lock().insert(staging, routing);
        }
        Ok(staging)
    }
}

impl Broker {
    /// Gives a producer the transactional id, fencing whoever had it and aborting their transaction. `known` is
    /// who the producer has been so far.
    pub async fn start_producer(
        &self,
        id: &str,
        known: Option<Identity>,
        timeout_ms: i32,
    ) -> Result<Identity> {
        let alone = self.0.transactions.lock(id).write_owned().await;
        let next = {
            let transactors = &self.0.catalog.read().transactors;
            match transactors.get(id) {
                Some(transactor) => transactor.started(known, timeout_ms, now_ms())?,
                None if transactors.len() < MOST_IDS => {
                    Some(Transactor::new(Identity::draw(), timeout_ms, now_ms()))
                }
                None => {
                    return Err(Error::invalid(format!("the node has {MOST_IDS} transactional ids already")));
                }
            }
        };
        self.0.advance(id, next, alone).await
    }

    /// Opens a producer's transaction unless it is open, and widens it.
    pub async fn enlist(&self, id: &str, identity: Identity, scope: Scope) -> Result<()> {
        self.0.admit(Enlistment { id, widens: true }, identity, scope).await.map(drop)
    }

    /// Has a group's bookmarks move when a transaction commits.
    pub async fn commit_in(
        &self,
        transaction: Enlistment<'_>,
        identity: Identity,
        group: &str,
        bookmarks: Vec<(TableBucket, Bookmark)>,
    ) -> Result<()> {
        let scope = Scope { groups: [group.into()].into(), ..Scope::default() };
        let _open = self.0.admit(transaction, identity, scope).await?;
        self.change_group(group, GroupChange::Commit(bookmarks, Some(identity.producer))).await
    }

    /// Commits or aborts, and returns who the producer is from now on, which with `bumps` is a new epoch. A commit
    /// that a merge engine refuses fails with `Invalid`, and leaves the transaction open.
    pub async fn end_transaction(
        &self,
        id: &str,
        identity: Identity,
        commit: bool,
        bumps: bool,
    ) -> Result<Identity> {
        let alone = self.0.transactions.lock(id).write_owned().await;
        let next =
            self.0.with_transactor(id, |transactor| transactor.ended(identity, commit, bumps, now_ms()))?;
        self.0.advance(id, next, alone).await
    }

    /// Each transactional id, and its producer.
    pub fn transactors(&self) -> Vec<(String, Transactor)> {
        self.0.transactors(|_| true)
    }

    /// One id's producer.
    pub fn transactor(&self, id: &str) -> Option<Transactor> {
        self.0.catalog.read().transactors.get(id).cloned()
    }
}

impl Core {
    pub(super) async fn admit(
        &self,
        into: Enlistment<'_>,
        identity: Identity,
        scope: Scope,
    ) -> Result<Admission> {
        let _open = self.transactions.lock(into.id).read_owned().await;
        let is_covered = self.with_transactor(into.id, |transactor| {
            transactor
                .check(identity)
                .map(|()| transactor.phase == Phase::Open && transactor.scope.covers(&scope))
        })?;
        if !is_covered && !into.widens {
            return Err(Error::conflict("the producer has no open transaction that includes this"));
        } else if !is_covered {
            self.change_catalog(CatalogCommand::Enlist(into.id.into(), scope, rand::random(), now_ms()))
                .await?;
        }
        Ok(Admission { id: into.id.into(), _open })
    }

    /// After a restart, ends the transactions that were decided. Returns what the open ones have staged.
    pub(in crate::node) async fn resume_transactors(self: &Arc<Self>) -> Result<Vec<TransactionId>> {
        let mut open_stagings = Vec::new();
        for (id, transactor) in self.transactors(|it| matches!(it.phase, Phase::Open | Phase::Ending { .. }))
        {
            if transactor.phase != Phase::Open {
                self.conclude(id, &transactor).await?;
                continue;
            }
            for (open, staging) in self.staged_by(&transactor) {
                let routing = open.routing.clone().read_owned().await;
                self.transactions.routing.lock().insert(staging, routing);
                open_stagings.push(staging);
            }
        }
        Ok(open_stagings)
    }

    /// Aborts transactions that have timed out, and forgets ids that are long unused.
    pub(in crate::node) async fn keep_transactors(self: Arc<Self>) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            self.transactions.locks.lock().retain(|_, lock| lock.strong_count() > 0);
            let (now_ms, unused_ms) = (now_ms(), before(now_ms(), ID_EXPIRY));
            for (id, _) in self.transactors(|it| it.since_ms < unused_ms || it.timed_out(now_ms).is_some()) {
                let alone = self.transactions.lock(&id).write_owned().await;
                match self.with_transactor(&id, |it| Ok((it.timed_out(now_ms), it.since_ms < unused_ms)))? {
                    (Some(aborted), _) => {
                        tracing::info!("aborting the transaction of {id:?}, which has timed out");
                        self.advance(&id, Some(aborted), alone).await?;
                    }
                    (None, true) => {
                        self.change_catalog(CatalogCommand::SetTransactor(id, None, Vec::new())).await?
                    }
                    (None, false) => {}
                }
            }
        }
    }

    /// Makes a producer's next state durable, if it has one, and carries out the decision that may be in it.
    async fn advance(
        self: &Arc<Self>,
        id: &str,
        next: Option<Transactor>,
        alone: OwnedRwLockWriteGuard<()>,
    ) -> Result<Identity> {
        let Some(next) = next else { return self.with_transactor(id, |transactor| Ok(transactor.identity)) };
        let (mut decisions, mut locks) = (Vec::new(), Vec::new());
        if matches!(next.phase, Phase::Ending { commit: true, .. }) {
            for (open, staging) in self.staged_by(&next) {
                let (decision, lock) = self.prepare_merge(&open, staging).await?;
                decisions.push((staging, decision.at_ms));
                locks.push(lock);
            }
        }
        // From the decision on there is no way back, so the rest does not depend on the caller.
        let (core, id) = (self.clone(), id.to_owned());
        let decided = self.spawn(async move {
            let _locks = (alone, locks);
            core.change_catalog(CatalogCommand::SetTransactor(id.clone(), Some(next.clone()), decisions))
                .await?;
            core.conclude(id, &next).await.map(|()| next.identity)
        });
        decided.await.map_err(Error::internal)?.map_err(Error::unavailable)
    }

    /// Tells each table how a transaction was decided. Doing so again does no harm.
    async fn conclude(&self, id: String, transactor: &Transactor) -> Result<()> {
        let Phase::Ending { commit, marker } = transactor.phase else { return Ok(()) };
        let tell = async |table| {
            let (staging, open) = (transactor.staging(table), self.kept_table(table)?);
            let _merging = open.merging.write().await;
            let decided_ms = self.catalog.read().decided().get(&staging).copied();
            let told = match decided_ms {
                _ if open.name.is_topic() => self.mark(&open, &transactor.scope, marker, commit).await,
                Some(at_ms) => self.merge(&open, Decision { transaction: staging, at_ms }).await,
                None => self.discard(staging).await,
            };
            // The node has to have stopped before a view could see half of it.
            open.check_not_dropped().and_then(|()| self.health.vital(told))
        };
        let tables = transactor.scope.tables();
        let unless_dropped = async |table| match tell(table).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            told => told,
        };
        try_join_all(tables.iter().copied().map(unless_dropped)).await?;
        tables
            .iter()
            .for_each(|&table| _ = self.transactions.routing.lock().remove(&transactor.staging(table)));
        self.change_catalog(CatalogCommand::SetTransactor(id, Some(transactor.completed(commit)), Vec::new()))
            .await
    }

    async fn mark(&self, open: &Arc<OpenTable>, scope: &Scope, marker: Identity, commit: bool) -> Result<()> {
        let records = KafkaBatch::marker(marker.producer.0 as i64, marker.epoch, commit, now_ms())?;
        let buckets = scope.buckets.range((open.id, BucketId(0))..=(open.id, BucketId(u32::MAX)));
        let markers = buckets.map(|&(_, bucket)| {
            let batch = Some(Batch::of_records(Header { bucket, ..Header::default() }, &records));
            (bucket, Sent { bucket, batch, stamp: Some((marker, Act::Ended { commit })), stage: None })
        });
        let shares = self.by_shard(open.id, markers).into_iter();
        let outcomes =
            try_join_all(shares.map(|(shard, sent)| shard.perform(Work::Send(open.clone(), sent, None))));
        outcomes.await?.into_iter().flatten().try_for_each(|outcome| outcome.map(drop))
    }

    /// The typed tables of a transaction, in the order in which their locks are taken.
    fn staged_by(&self, transactor: &Transactor) -> Vec<(Arc<OpenTable>, TransactionId)> {
        let tables = transactor.scope.tables().into_iter().filter_map(|table| self.kept_table(table).ok());
        tables
            .filter(|open| !open.name.is_topic())
            .map(|open| (open.clone(), transactor.staging(open.id)))
            .collect()
    }

    fn transactors(&self, wanted: impl Fn(&Transactor) -> bool) -> Vec<(String, Transactor)> {
        let all = &self.catalog.read().transactors;
        all.iter().filter(|(_, it)| wanted(it)).map(|(id, it)| (id.clone(), it.clone())).collect()
    }

    fn with_transactor<T>(&self, id: &str, look: impl FnOnce(&Transactor) -> Result<T>) -> Result<T> {
        let unknown = || Error::not_found("the transactional id is unknown, or has expired");
        look(self.catalog.read().transactors.get(id).ok_or_else(unknown)?)
    }
}
