//! Who is in each of Kafka's groups.
//!
//! The rules of the three kinds, [`Classic`], [`Consumers`] and [`Shares`], have no I/O and no clock. This module gives them
//! the time, and has the node store a group's roster before any member hears of a change to it.

mod classic;
mod config;
mod consumers;
mod deliveries;
mod membership;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use classic::Classic;
pub(crate) use config::GroupConfig;
pub(crate) use consumers::{Consumers, Topics, whole_match};
pub(crate) use deliveries::{Holder, Verdict};
use kafka_protocol::ResponseError as Code;
use lough_common::clock::{before, now_ms};
use lough_common::{Error, Result};
use lough_log_server::broker::{Broker, GroupChange, TableBucket};
pub(crate) use membership::{Committer, Kind, Membership};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub(crate) use shares::Shares;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::refusal::{Answer, Refusal};

const TICK: Duration = Duration::from_millis(50);
const EXPIRY_CHECK: Duration = Duration::from_secs(10 * 60);
/// How long a group without members keeps its offsets after its last change, as in Kafka.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const NAME_BYTES: usize = 4 << 10;

/// A moment, as the time since the front end started.
pub(crate) type Uptime = Duration;

/// The program behind a member.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ClientInfo {
    pub id: String,
    pub host: String,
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

    pub fn config(&self, name: &str) -> Answer<GroupConfig> {
        GroupConfig::parse(&self.broker.group_configs(name))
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
        for change in membership.take_changes().map_err(failed)? {
            stored = stored.and(self.broker.change_group(name, change).await.map_err(failed));
        }
        membership.reply(stored.is_ok());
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
        membership.tick(&self.config(name)?, self.started.elapsed());
        let stored_ms = self.broker.with_groups(|all| all.get(name).map(|it| it.changed_ms));
        // Its last member may have gone just now.
        let changed_ms = if membership.has_news() { Some(now_ms()) } else { stored_ms };
        if changed_ms > Some(unchanged_since_ms) || !membership.is_empty() {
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
            self.config(name).into_iter().for_each(|config| membership.tick(&config, now));
            let (has_news, is_idle) = (membership.has_news(), membership.is_idle());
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
        check_name(name, Code::InvalidGroupId)?;
        self.slot(name).map_err(failed)
    }

    fn slot(&self, name: &str) -> Result<Arc<Slot>> {
        let mut live = self.live.lock();
        if let Some(slot) = live.get(name) {
            return Ok(slot.clone());
        }
        let stored = self.broker.with_groups(|stored| stored.get(name).map(Membership::restore));
        let membership = stored.transpose().map_err(|error| error.context(name))?.unwrap_or_default();
        let slot = Arc::new(Slot { membership: membership.into(), commits: Arc::default() });
        Ok(live.entry(name.into()).or_insert(slot).clone())
    }
}

/// Refuses a name of a group or a member that is too long to keep.
pub(crate) fn check_name(name: &str, code: Code) -> Answer<()> {
    let too_long = || Refusal::new(code, format!("a name may take at most {NAME_BYTES} bytes"));
    (name.len() <= NAME_BYTES).then_some(()).ok_or_else(too_long)
}

fn failed(error: Error) -> Refusal {
    Refusal::of_coordinator(true)(error)
}

fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}
