//! Who is in each of Kafka's consumer groups.
//!
//! The rules of the two protocols, [`Classic`] and [`Consumers`], have no I/O and no clock. This module gives them
//! the time, and has the node store a group's roster before any member hears of a change to it.

mod classic;
mod consumers;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use classic::Classic;
pub(crate) use consumers::{Consumers, Topics, whole_match};
use kafka_protocol::ResponseError as Code;
use lough_common::clock::{before, now_ms};
use lough_common::{Error, Result};
use lough_log_server::broker::{Broker, GroupChange, TableBucket};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::refusal::{Answer, Refusal};

const TICK: Duration = Duration::from_millis(50);
const EXPIRY_CHECK: Duration = Duration::from_secs(10 * 60);
/// How long a group without members keeps its offsets after its last change, as in Kafka.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const NAME_BYTES: usize = 4 << 10;
const ROSTER_VERSION: u8 = 1;

/// A moment, as the time since the front end started.
pub(crate) type Uptime = Duration;

/// The program behind a member.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ClientInfo {
    pub id: String,
    pub host: String,
}

/// Who commits offsets, as they name themselves.
pub(crate) struct Committer<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// Or the member's epoch. Negative for a client that is no member.
    pub generation: i32,
    pub is_transactional: bool,
}

/// This is a stored format: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Membership {
    Classic(Classic),
    Consumers(Consumers),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Classic::default())
    }
}

impl Membership {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumers(group) => group.is_empty(),
        }
    }

    /// A group changes its protocol only while it has no members.
    pub fn classic(&mut self, may_convert: bool) -> Option<&mut Classic> {
        if may_convert && matches!(self, Self::Consumers(group) if group.is_empty()) {
            *self = Self::default();
        }
        if let Self::Classic(group) = self { Some(group) } else { None }
    }

    pub fn consumers(&mut self, may_convert: bool) -> Option<&mut Consumers> {
        if may_convert && matches!(self, Self::Classic(group) if group.is_empty()) {
            *self = Self::Consumers(Consumers::default());
        }
        if let Self::Consumers(group) = self { Some(group) } else { None }
    }

    pub fn leave(&mut self, member_id: &str, instance_id: Option<&str>, now: Uptime) -> Answer<()> {
        match self {
            Self::Classic(group) => group.leave(member_id, instance_id, now),
            Self::Consumers(group) => group.remove(member_id, instance_id, now),
        }
    }

    fn check_commit(&mut self, by: &Committer, buckets: &[TableBucket], now: Uptime) -> Answer<()> {
        // Before Kafka 2.5, a transaction did not say whose offsets it committed.
        let is_nameless = by.is_transactional && by.member_id.is_empty() && by.instance_id.is_none();
        match self {
            _ if by.generation < 0 && (is_nameless || self.is_empty()) => Ok(()),
            Self::Classic(group) => group.check_commit(by, now),
            Self::Consumers(group) => group.check_commit(by, buckets),
        }
    }

    fn tick(&mut self, now: Uptime) {
        match self {
            Self::Classic(group) => group.tick(now),
            Self::Consumers(group) => group.tick(now),
        }
    }

    fn take_changed(&mut self) -> bool {
        match self {
            Self::Classic(group) => std::mem::take(&mut group.is_changed),
            Self::Consumers(group) => group.take_changed(),
        }
    }
}

struct Slot {
    membership: tokio::sync::Mutex<Membership>,
    /// Shared by the commits that have been let in and are not durable yet.
    commits: Arc<RwLock<()>>,
}

pub(crate) struct Groups {
    broker: Broker,
    started: Instant,
    /// Those that have members or are in use.
    live: Mutex<HashMap<String, Arc<Slot>>>,
}

impl Groups {
    /// Members that the last run left have a whole session to come back in.
    pub fn open(broker: Broker) -> Result<Self> {
        let groups = Self { broker, started: Instant::now(), live: Mutex::default() };
        groups.names().iter().try_for_each(|name| groups.slot(name).map(drop))?;
        Ok(groups)
    }

    /// Of all groups, and maybe of some that are not there.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.live.lock().keys().cloned().collect();
        self.broker.with_groups(|stored| names.extend(stored.keys().cloned()));
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Does something to a group's members, who are none if it is new.
    pub async fn change<T>(
        &self,
        name: &str,
        change: impl FnOnce(&mut Membership, Uptime) -> Answer<T>,
    ) -> Answer<T> {
        let slot = self.checked_slot(name)?;
        let mut membership = slot.membership.lock().await;
        let outcome = change(&mut membership, self.started.elapsed());
        let mut stored = Ok(());
        if membership.take_changed() {
            let roster = postcard::to_stdvec(&(ROSTER_VERSION, &*membership))
                .map_err(|it| failed(Error::internal(it)))?;
            stored = self.broker.change_group(name, GroupChange::Roster(roster.into())).await.map_err(failed);
        }
        if let Membership::Classic(group) = &mut *membership {
            group.replies.drain(..).filter(|_| stored.is_ok()).for_each(|reply| reply());
        }
        stored.and(outcome)
    }

    /// Looks at a group that exists.
    pub async fn inspect<T>(&self, name: &str, look: impl FnOnce(&Membership) -> Answer<T>) -> Answer<T> {
        self.change(name, |membership, _| self.check_exists(name, membership).and_then(|()| look(membership)))
            .await
    }

    /// Lets a commit in, for as long as it holds what this returns.
    pub async fn admit(
        &self,
        name: &str,
        by: Committer<'_>,
        buckets: &[TableBucket],
    ) -> Answer<OwnedRwLockReadGuard<()>> {
        let slot = self.checked_slot(name)?;
        let mut membership = slot.membership.lock().await;
        membership.check_commit(&by, buckets, self.started.elapsed())?;
        Ok(slot.commits.clone().read_owned().await)
    }

    /// Waits for the commits that have been let in, so that a partition's new owner finds its last one's.
    pub async fn settle(&self, name: &str) {
        let slot = self.live.lock().get(name).cloned();
        if let Some(slot) = slot {
            drop(slot.commits.write().await);
        }
    }

    /// Removes a group that has no members and has not changed since a time.
    pub async fn delete(&self, name: &str, unchanged_since_ms: i64) -> Answer<()> {
        let slot = self.checked_slot(name)?;
        let (mut membership, _settled) = (slot.membership.lock().await, slot.commits.write().await);
        self.check_exists(name, &membership)?;
        let is_in_use =
            self.broker.with_groups(|all| all.get(name).is_some_and(|it| it.changed_ms > unchanged_since_ms));
        if is_in_use || !membership.is_empty() {
            return Err(Code::NonEmptyGroup.into());
        }
        *membership = Membership::default();
        self.broker.change_group(name, GroupChange::Delete).await.map_err(failed)
    }

    /// Ends rebalances and sessions whose time has come, and removes groups that have been empty for long.
    pub async fn keep_time(&self) {
        let mut last_check = Instant::now();
        loop {
            tokio::time::sleep(TICK).await;
            for name in self.due() {
                _ = self.change(&name, |_, _| Ok(())).await;
            }
            if last_check.elapsed() > EXPIRY_CHECK {
                last_check = Instant::now();
                let since_ms = before(now_ms(), RETENTION);
                let old: Vec<_> = self.broker.with_groups(|all| {
                    all.iter()
                        .filter(|(_, it)| it.changed_ms <= since_ms)
                        .map(|(name, _)| name.clone())
                        .collect()
                });
                for name in old {
                    _ = self.delete(&name, since_ms).await;
                }
            }
        }
    }

    /// Gives each live group the time, lets go of the empty ones, and names those that have something to tell.
    fn due(&self) -> Vec<String> {
        let (now, mut due) = (self.started.elapsed(), Vec::new());
        self.live.lock().retain(|name, slot| {
            let Ok(mut membership) = slot.membership.try_lock() else { return true };
            membership.tick(now);
            let (has_news, is_idle) = match &*membership {
                Membership::Classic(group) => {
                    (group.is_changed || !group.replies.is_empty(), group.is_idle())
                }
                Membership::Consumers(group) => (group.is_changed(), group.is_empty()),
            };
            due.extend(has_news.then(|| name.clone()));
            has_news || !is_idle || Arc::strong_count(slot) > 1 || Arc::strong_count(&slot.commits) > 1
        });
        due
    }

    fn check_exists(&self, name: &str, membership: &Membership) -> Answer<()> {
        let exists = !membership.is_empty() || self.broker.with_groups(|stored| stored.contains_key(name));
        exists
            .then_some(())
            .ok_or_else(|| Refusal::new(Code::GroupIdNotFound, format!("Group {name} not found.")))
    }

    fn checked_slot(&self, name: &str) -> Answer<Arc<Slot>> {
        if name.len() > NAME_BYTES {
            return Err(Code::InvalidGroupId.into());
        }
        self.slot(name).map_err(failed)
    }

    fn slot(&self, name: &str) -> Result<Arc<Slot>> {
        let mut live = self.live.lock();
        if let Some(slot) = live.get(name) {
            return Ok(slot.clone());
        }
        let roster = self
            .broker
            .with_groups(|stored| stored.get(name).map(|it| it.roster.clone()))
            .unwrap_or_default();
        let membership = match postcard::from_bytes(&roster) {
            _ if roster.is_empty() => Membership::default(),
            Ok((ROSTER_VERSION, membership)) => membership,
            _ => {
                return Err(Error::damaged(format!(
                    "the members of the Kafka group {name} are in an unknown format"
                )));
            }
        };
        let slot = Arc::new(Slot { membership: membership.into(), commits: Arc::default() });
        Ok(live.entry(name.into()).or_insert(slot).clone())
    }
}

fn failed(error: Error) -> Refusal {
    Refusal::of_coordinator(true)(error)
}

fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}
