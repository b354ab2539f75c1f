//! Share groups (KIP-932), which read topics as queues. Every member may read every partition of its topics, and
//! each record is locked for one of them until it is acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Weak;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::share_group_describe_response::{self as described, DescribedGroup};
use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use lough_common::{BucketId, Offset, TableId};
use lough_log_server::broker::{Bookmark, GroupChange, TableBucket};
use serde::{Deserialize, Serialize};

use super::deliveries::{Deliveries, Holder, Run, Verdict};
use super::{ClientInfo, GroupConfig, Topics, Uptime};
use crate::api::topic_id;
use crate::refusal::{Answer, Refusal};
use crate::wire::text;

const MEMBERS: usize = 1000;
/// As a member's epoch or a session's.
const OPENING: i32 = 0;
const CLOSING: i32 = -1;

#[derive(Default)]
struct Member {
    rack_id: Option<String>,
    client: ClientInfo,
    names: BTreeSet<String>,
    /// Its topics and their partition counts, as it was last told them.
    told: Vec<(TableId, u32)>,
    /// The epoch that it last used, and the one that it was last told.
    epochs: (i32, i32),
    heard: Uptime,
}

/// A member's requests for records, which last no longer than its connection.
struct Session {
    holder: Holder,
    next_epoch: i32,
    buckets: BTreeSet<TableBucket>,
    connection: Weak<()>,
}

/// How far it has got is stored as its bookmarks. Members and sessions are not stored.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Shares {
    #[serde(skip)]
    epoch: i32,
    #[serde(skip)]
    members: BTreeMap<String, Member>,
    #[serde(skip)]
    sessions: BTreeMap<String, Session>,
    #[serde(skip)]
    last_holder: Holder,
    #[serde(skip)]
    partitions: BTreeMap<TableBucket, Deliveries>,
}

impl Shares {
    pub(super) fn restore(&mut self, bookmarks: &BTreeMap<TableBucket, Bookmark>) {
        self.partitions = bookmarks.iter().map(|(&bucket, it)| (bucket, Deliveries::restore(it))).collect();
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_empty() && self.sessions.is_empty()
    }

    pub fn state(&self) -> &'static str {
        if self.is_empty() { "Empty" } else { "Stable" }
    }

    /// Refuses a heartbeat that no group would take, before it makes one.
    pub fn check(request: &ShareGroupHeartbeatRequest) -> Answer<()> {
        let is_bare = request.member_id.is_empty() || request.subscribed_topic_names.is_none();
        if request.group_id.is_empty() {
            return Err(Refusal::new(Code::InvalidRequest, "the group's id is empty"));
        } else if request.member_epoch == OPENING && is_bare {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "a first heartbeat needs an id and a subscription",
            ));
        }
        let names = [&request.member_id].into_iter().chain(&request.rack_id);
        names.into_iter().try_for_each(|name| super::check_name(name, Code::InvalidRequest))
    }

    /// Whether these locks are still those of the member's session.
    pub fn is_current(&self, member: &str, holder: Holder) -> bool {
        self.sessions.get(member).is_some_and(|it| it.holder == holder && it.connection.strong_count() > 0)
    }

    pub fn heartbeat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        client: ClientInfo,
        topics: &impl Topics,
        (config, now): (&GroupConfig, Uptime),
    ) -> Answer<ShareGroupHeartbeatResponse> {
        let (name, epoch) = (request.member_id.as_str(), request.member_epoch);
        let response = ShareGroupHeartbeatResponse::default().with_member_id(Some(request.member_id.clone()));
        match epoch {
            OPENING if self.members.len() >= MEMBERS => return Err(Code::GroupMaxSizeReached.into()),
            OPENING => _ = self.members.insert(name.into(), Member { client, ..Member::default() }),
            CLOSING => {
                return Ok(self
                    .members
                    .remove(name)
                    .map(|_| response.with_member_epoch(epoch))
                    .ok_or(Code::UnknownMemberId)?);
            }
            _ => {}
        }
        let member = self.members.get_mut(name).ok_or(Code::UnknownMemberId)?;
        if !(member.epochs.0..=member.epochs.1).contains(&epoch) {
            return Err(Code::FencedMemberEpoch.into());
        }
        (member.epochs.0, member.heard) = (epoch, now);
        member.rack_id = request.rack_id.as_ref().map(ToString::to_string).or(member.rack_id.take());
        if let Some(names) = &request.subscribed_topic_names {
            member.names = names.iter().map(|name| name.to_string()).collect();
        }
        let assigned = topics.find(&member.names, None);
        if epoch == OPENING || assigned != member.told {
            self.epoch += 1;
            (member.told, member.epochs.1) = (assigned, self.epoch);
        }
        let topics = member.told.iter().map(|&(table, count)| {
            TopicPartitions::default()
                .with_topic_id(topic_id(table))
                .with_partitions((0..count as i32).collect())
        });
        let is_news = epoch != member.epochs.1 || request.subscribed_topic_names.is_some();
        Ok(response
            .with_member_epoch(member.epochs.1)
            .with_heartbeat_interval_ms(config.share_heartbeat.as_millis() as i32)
            .with_assignment(is_news.then(|| Assignment::default().with_topic_partitions(topics.collect()))))
    }

    /// Takes a member's next request for records or with verdicts, and returns whose locks it is about.
    pub fn step(
        &mut self,
        member: &str,
        epoch: i32,
        connection: Weak<()>,
        config: &GroupConfig,
    ) -> Answer<Holder> {
        if epoch == OPENING {
            self.close(member, config);
            if self.sessions.len() >= MEMBERS {
                return Err(Code::ShareSessionLimitReached.into());
            }
            self.last_holder += 1;
            let session =
                Session { holder: self.last_holder, next_epoch: epoch, buckets: BTreeSet::new(), connection };
            self.sessions.insert(member.into(), session);
        }
        let session = self.sessions.get_mut(member).ok_or(Code::ShareSessionNotFound)?;
        if epoch != CLOSING && epoch != session.next_epoch {
            return Err(Code::InvalidShareSessionEpoch.into());
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        Ok(session.holder)
    }

    /// Changes which partitions a session reads, and returns them all.
    pub fn follow(
        &mut self,
        member: &str,
        added: &[TableBucket],
        forgotten: &[TableBucket],
    ) -> Vec<TableBucket> {
        let Some(session) = self.sessions.get_mut(member) else { return Vec::new() };
        session.buckets.extend(added);
        forgotten.iter().for_each(|bucket| _ = session.buckets.remove(bucket));
        let mut buckets = Vec::from_iter(session.buckets.iter().copied());
        // Each request starts from another, so that a busy one starves none.
        let turn = (session.next_epoch as usize).checked_rem(buckets.len()).unwrap_or_default();
        buckets.rotate_left(turn);
        buckets
    }

    /// Ends a member's session, and frees its records.
    pub fn close(&mut self, member: &str, config: &GroupConfig) {
        if let Some(Session { holder, .. }) = self.sessions.remove(member) {
            self.partitions
                .values_mut()
                .for_each(|it| it.unlock(|lock| lock.0 == holder, config.delivery_limit));
        }
    }

    /// Where to read a partition from, whose log has these offsets. `None` while too much is unfinished.
    pub fn wanted(
        &mut self,
        bucket: TableBucket,
        log: Range<Offset>,
        config: &GroupConfig,
    ) -> Option<Offset> {
        let first = || Deliveries::starting_at(if config.share_from_earliest { log.start } else { log.end });
        self.partitions.entry(bucket).or_insert_with(first).wanted(log.start)
    }

    /// The same as [`Deliveries::acquire`], after passing over the offsets that were read and had no records.
    pub fn acquire(
        &mut self,
        bucket: TableBucket,
        (gap, offsets): (Range<Offset>, Range<Offset>),
        most: usize,
        lock: (Holder, Uptime),
        runs: &mut Vec<Run>,
    ) -> usize {
        self.partitions.get_mut(&bucket).map_or(0, |deliveries| {
            deliveries.pass_over(gap);
            deliveries.acquire(offsets, most, lock, runs)
        })
    }

    pub fn acknowledge(
        &mut self,
        bucket: TableBucket,
        stretches: &[(Range<Offset>, Vec<Verdict>)],
        holder: Holder,
        (config, now): (&GroupConfig, Uptime),
    ) -> Answer<()> {
        let deliveries = self.partitions.get_mut(&bucket).ok_or(Code::InvalidRecordState)?;
        deliveries.acknowledge(stretches, (holder, now + config.record_lock), config.delivery_limit)
    }

    /// Each partition's first offset that is not finished with.
    pub fn starts(&self) -> impl Iterator<Item = (TableBucket, Offset)> {
        self.partitions.iter().map(|(&bucket, deliveries)| (bucket, deliveries.start()))
    }

    pub fn lag(&self, bucket: TableBucket, end: Offset) -> Option<u64> {
        Some(self.partitions.get(&bucket)?.lag(end))
    }

    pub fn start_at(&mut self, bucket: TableBucket, offset: Offset) {
        self.partitions.insert(bucket, Deliveries::starting_at(offset));
    }

    /// Returns the buckets whose bookmarks are to be removed.
    pub fn forget(&mut self, table: TableId) -> Vec<TableBucket> {
        self.partitions.extract_if(.., |(other, _), _| *other == table).map(|(bucket, _)| bucket).collect()
    }

    pub fn describe(&self, named: impl Fn(Vec<TableBucket>) -> described::Assignment) -> DescribedGroup {
        let member = |(name, member): (&String, &Member)| {
            let buckets = member
                .told
                .iter()
                .flat_map(|&(table, count)| (0..count).map(move |it| (table, BucketId(it))));
            described::Member::default()
                .with_member_id(text(name))
                .with_rack_id(member.rack_id.as_ref().map(text))
                .with_member_epoch(member.epochs.1)
                .with_client_id(text(&member.client.id))
                .with_client_host(text(&member.client.host))
                .with_subscribed_topic_names(member.names.iter().map(text).collect())
                .with_assignment(named(buckets.collect()))
        };
        DescribedGroup::default()
            .with_group_state(text(self.state()))
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.epoch)
            .with_assignor_name(text("simple"))
            .with_members(self.members.iter().map(member).collect())
    }

    pub(super) fn tick(&mut self, config: &GroupConfig, now: Uptime) {
        self.members.retain(|_, member| member.heard + config.share_session > now);
        let cut_off = self.sessions.iter().filter(|(_, session)| session.connection.strong_count() == 0);
        Vec::from_iter(cut_off.map(|(member, _)| member.clone()))
            .iter()
            .for_each(|member| self.close(member, config));
        self.partitions.values_mut().for_each(|deliveries| deliveries.expire(now, config.delivery_limit));
    }

    pub(super) fn take_progress(&mut self) -> Option<GroupChange> {
        let changed = self.partitions.iter_mut().filter_map(|(&bucket, deliveries)| {
            std::mem::take(&mut deliveries.is_changed).then(|| (bucket, deliveries.bookmark()))
        });
        Some(Vec::from_iter(changed)).filter(|all| !all.is_empty()).map(|all| GroupChange::Commit(all, None))
    }

    pub(super) fn has_progress(&self) -> bool {
        self.partitions.values().any(|deliveries| deliveries.is_changed)
    }
}
