//! Who is in each group, and which buckets each member has.
//!
//! Every change of members or buckets gives the group a new target. Members move toward it one by
//! one, as in Kafka's KIP-848: a bucket is revoked from its owner, and goes to the next only once the
//! owner has let go or gone. Buckets that stay put are read throughout.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lough_common::{Error, Result, TableId};

use super::assignor::{self, Strategy, Target};
use super::{MemberId, TableBucket, Uptime, check_name};

/// Members in one group.
pub(super) const MEMBERS: usize = 1000;
const LONGEST_HAND_OVER: Duration = Duration::from_secs(60 * 60);

/// What a member asks for.
pub struct Subscription {
    /// For people. It need not be unique.
    pub name: String,
    /// What it reads.
    pub tables: BTreeSet<TableId>,
    /// How long it may keep a bucket that has been revoked.
    pub hand_over_timeout: Duration,
}

impl Subscription {
    pub(crate) fn check(&self) -> Result<()> {
        if self.hand_over_timeout.is_zero() || self.hand_over_timeout > LONGEST_HAND_OVER {
            return Err(Error::invalid("give a hand-over timeout of more than zero and at most an hour"));
        }
        check_name("member", &self.name)
    }
}

struct Revocation {
    epoch: u64,
    deadline: Uptime,
}

/// A member, and its share.
#[derive(Default)]
pub struct Member {
    /// For people.
    pub name: String,
    /// The group's epoch when `assigned` last changed.
    pub epoch: u64,
    /// The buckets that it may read.
    pub assigned: BTreeSet<TableBucket>,
    /// Buckets that it has to let go of. One stays here even if the target gives it back, since the
    /// member may have stopped reading it.
    revoked: BTreeMap<TableBucket, Revocation>,
    target: Target,
    hand_over_timeout: Duration,
}

impl Member {
    /// The buckets that it may commit, and that no other member can get.
    pub fn owned(&self) -> impl Iterator<Item = TableBucket> {
        self.assigned.iter().chain(self.revoked.keys()).copied()
    }

    /// Whether this is one of them.
    pub fn owns(&self, bucket: TableBucket) -> bool {
        self.assigned.contains(&bucket) || self.revoked.contains_key(&bucket)
    }

    /// The buckets that it is meant to have.
    pub fn target(&self) -> &BTreeSet<TableBucket> {
        &self.target.buckets
    }

    /// Whether it has all that it is meant to have.
    pub fn is_settled(&self) -> bool {
        self.assigned.len() == self.target.buckets.len()
    }
}

/// One group's members, and which buckets each has.
#[derive(Default)]
pub struct Group {
    epoch: u64,
    strategy: Strategy,
    members: BTreeMap<MemberId, Member>,
    bucket_counts: BTreeMap<TableId, u32>,
}

impl Group {
    /// Rises with each change.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// `None` unless it is in the group.
    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.get(&id)
    }

    /// Adds a member under an id that no other has, or changes what that member asks for.
    pub fn subscribe(&mut self, id: MemberId, subscription: Subscription, now: Uptime) -> Result<()> {
        let is_new = !self.members.contains_key(&id);
        if is_new && self.members.len() >= MEMBERS {
            return Err(Error::invalid(format!(
                "the group has {MEMBERS} members, which is the most; stop one first"
            )));
        }
        let (Subscription { name, tables, hand_over_timeout }, member) =
            (subscription, self.members.entry(id).or_default());
        (member.name, member.hand_over_timeout) = (name, hand_over_timeout);
        if is_new || member.target.tables != tables {
            member.target.buckets.retain(|(table, _)| tables.contains(table));
            member.target.tables = tables;
            self.rebalance(now);
        }
        Ok(())
    }

    /// Takes members out, and frees their buckets at once.
    pub fn remove(&mut self, members: &[MemberId], now: Uptime) {
        self.members.retain(|id, _| !members.contains(id));
        self.rebalance(now);
    }

    /// Sets how many buckets some of the members' tables have, and returns whether that is news.
    pub fn resize(&mut self, counts: impl IntoIterator<Item = (TableId, u32)>, now: Uptime) -> bool {
        let news = counts
            .into_iter()
            .filter(|&(table, count)| self.bucket_counts.insert(table, count) != Some(count));
        let changed = news.count() > 0;
        if changed {
            self.rebalance(now);
        }
        changed
    }

    /// Shares the buckets out in this way from now on.
    pub fn set_strategy(&mut self, strategy: Strategy, now: Uptime) {
        if std::mem::replace(&mut self.strategy, strategy) != strategy {
            self.rebalance(now);
        }
    }

    /// Hears that a member has let go of all that was revoked up to an epoch. Returns whether that
    /// has freed anything.
    pub fn release(&mut self, member: MemberId, epoch: u64, now: Uptime) -> bool {
        let Some(Member { revoked, .. }) = self.members.get_mut(&member) else { return false };
        let freed = revoked.extract_if(.., |_, revocation| revocation.epoch <= epoch).count() > 0;
        if freed {
            self.reconcile(now);
        }
        freed
    }

    /// The members that have kept a revoked bucket for too long.
    pub fn overdue(&self, now: Uptime) -> impl Iterator<Item = MemberId> {
        let late =
            move |member: &Member| member.revoked.values().any(|revocation| revocation.deadline <= now);
        self.members.iter().filter(move |(_, member)| late(member)).map(|(&id, _)| id)
    }

    fn rebalance(&mut self, now: Uptime) {
        let mut targets: Vec<_> = self.members.values_mut().map(|member| &mut member.target).collect();
        self.bucket_counts.retain(|table, _| targets.iter().any(|target| target.tables.contains(table)));
        match self.strategy {
            Strategy::Uniform => assignor::assign(&self.bucket_counts, &mut targets),
            Strategy::Range => assignor::assign_ranges(&self.bucket_counts, &mut targets),
        }
        self.reconcile(now);
    }

    /// Moves each member as far toward its target as the others allow.
    fn reconcile(&mut self, now: Uptime) {
        self.epoch += 1;
        let owned: BTreeSet<TableBucket> = self.members.values().flat_map(Member::owned).collect();
        for member in self.members.values_mut() {
            let lost: Vec<_> = member.assigned.difference(&member.target.buckets).copied().collect();
            let gained: Vec<_> = member.target.buckets.difference(&owned).copied().collect();
            if !lost.is_empty() || !gained.is_empty() {
                member.epoch = self.epoch;
            }
            for bucket in lost {
                let deadline = now.saturating_add(member.hand_over_timeout);
                member.assigned.remove(&bucket);
                member.revoked.insert(bucket, Revocation { epoch: self.epoch, deadline });
            }
            member.assigned.extend(gained);
        }
    }
}

/// The groups that have members, by name. A group may read any number of tables.
#[derive(Default)]
pub(crate) struct Coordinator {
    groups: BTreeMap<String, Group>,
    last_member: u64,
}

impl Coordinator {
    /// Adds a member. A table has no buckets to share until [`Coordinator::resize`] says so.
    pub fn join(&mut self, group: &str, subscription: Subscription, now: Uptime) -> Result<MemberId> {
        check_name("group", group)?;
        subscription.check()?;
        self.last_member += 1;
        let id = MemberId(self.last_member);
        self.groups.entry(group.into()).or_default().subscribe(id, subscription, now).map(|()| id)
    }

    pub fn remove(&mut self, name: &str, members: &[MemberId], now: Uptime) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.remove(members, now);
        if group.members.is_empty() {
            self.groups.remove(name);
        }
    }

    /// Sets how many of a table's buckets a group shares out, and returns whether that is news.
    pub fn resize(&mut self, group: &str, table: TableId, bucket_count: u32, now: Uptime) -> bool {
        let is_read = self.readers(group, table).next().is_some();
        is_read && self.groups.get_mut(group).is_some_and(|group| group.resize([(table, bucket_count)], now))
    }

    pub fn release(&mut self, group: &str, member: MemberId, epoch: u64, now: Uptime) -> bool {
        self.groups.get_mut(group).is_some_and(|group| group.release(member, epoch, now))
    }

    /// The members that have kept a revoked bucket for too long, with their groups.
    pub fn overdue(&self, now: Uptime) -> Vec<(String, MemberId)> {
        self.groups.iter().flat_map(|(name, group)| group.overdue(now).map(|id| (name.clone(), id))).collect()
    }

    /// `None` once it has left or been removed. Its id is never used again.
    pub fn member(&self, group: &str, member: MemberId) -> Option<&Member> {
        self.groups.get(group)?.member(member)
    }

    pub fn members(&self, group: &str) -> impl Iterator<Item = (MemberId, &Member)> + use<'_> {
        self.groups.get(group).into_iter().flat_map(|group| &group.members).map(|(&id, member)| (id, member))
    }

    /// The members of a group that read a table.
    pub fn readers(
        &self,
        group: &str,
        table: TableId,
    ) -> impl Iterator<Item = (MemberId, &Member)> + use<'_> {
        self.members(group).filter(move |(_, member)| member.target.tables.contains(&table))
    }
}
