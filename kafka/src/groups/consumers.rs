//! The consumer protocol of KIP-848. The node's own coordinator shares the partitions out and hands them over, and
//! this translates heartbeats for it.
//!
//! Members are not stored. After a restart each is told that it is unknown, gives up its partitions and joins again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_describe_response::{self as described, DescribedGroup};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use lough_common::{BucketId, TableId};
use lough_log_server::broker::{Group, MemberId, Strategy, Subscription, TableBucket};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::{ClientInfo, Committer, GroupConfig, Uptime, millis};
use crate::api::{table_id, topic_id};
use crate::refusal::{Answer, Refusal};
use crate::wire::text;

/// For a member that does not say.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// A pattern as it is written. Two bytes of it can take kilobytes to parse.
const PATTERN_BYTES: usize = 8 << 10;
const COMPILED_PATTERN_BYTES: usize = 1 << 20;
const ASSIGNORS: [(&str, Strategy); 2] = [("uniform", Strategy::Uniform), ("range", Strategy::Range)];

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member says this when it means to come back.
const AWAY: i32 = -2;

/// The topics that there are.
pub(crate) trait Topics {
    /// Changes when any does.
    fn version(&self) -> u64;
    /// Those that have one of the names or match the pattern, with their partition counts.
    fn find(&self, names: &BTreeSet<String>, pattern: Option<&Regex>) -> Vec<(TableId, u32)>;
}

#[derive(Default)]
struct Member {
    id: MemberId,
    instance_id: Option<String>,
    rack_id: Option<String>,
    client: ClientInfo,
    names: BTreeSet<String>,
    /// As it was given, and compiled.
    pattern: Option<(String, Regex)>,
    strategy: Option<Strategy>,
    hand_over_timeout: Duration,
    /// The version of the topics that its subscription was last matched against.
    matched: Option<u64>,
    /// The epoch that it last used, and the one that it was last told.
    epochs: (i32, i32),
    /// What it was last told to read, each with the epoch since which it has.
    told: BTreeMap<TableBucket, i32>,
    /// What it has been told to give up and has not, likewise.
    revoking: BTreeMap<TableBucket, i32>,
    /// The group's epoch at its last heartbeat.
    seen: u64,
    heard: Uptime,
    is_away: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Consumers {
    #[serde(skip)]
    group: Group,
    #[serde(skip)]
    members: BTreeMap<String, Member>,
}

impl Consumers {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        client: ClientInfo,
        topics: &impl Topics,
        (config, now): (&GroupConfig, Uptime),
    ) -> Answer<ConsumerGroupHeartbeatResponse> {
        let names = [Some(&request.member_id), request.instance_id.as_ref(), request.rack_id.as_ref()];
        names.into_iter().flatten().try_for_each(|name| super::check_name(name, Code::InvalidRequest))?;
        let (mut name, epoch) = (request.member_id.to_string(), request.member_epoch);
        let strategy = request.server_assignor.as_deref().map(strategy).transpose()?;
        let pattern = request
            .subscribed_topic_regex
            .as_ref()
            .map(|it| whole_match(it).map(|regex| (it.to_string(), regex)));
        let pattern = pattern.transpose()?;
        if epoch == JOINING {
            name = self.admit(request, client, now)?;
        }
        let member = self.members.get_mut(&name).ok_or(Code::UnknownMemberId)?;
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(text(&name)));
        member.heard = now;
        match epoch {
            JOINING => {}
            AWAY if member.instance_id.is_some() => {
                (member.is_away, member.revoking) = (true, BTreeMap::new());
                return Ok(response.with_member_epoch(epoch));
            }
            LEAVING | AWAY => {
                self.expel(|other, _| *other == name, now);
                return Ok(response.with_member_epoch(epoch));
            }
            _ if member.is_away || !(member.epochs.0..=member.epochs.1).contains(&epoch) => {
                return Err(Code::FencedMemberEpoch.into());
            }
            _ => member.epochs.0 = epoch,
        }
        member.update(request, pattern, strategy);
        if let Err(refusal) = self.match_topics(topics, now) {
            self.members.remove(&name);
            return Err(refusal);
        }
        if strategy.is_some() {
            self.group.set_strategy(self.strategy(), now);
        }
        let member = self.members.get_mut(&name).ok_or(Code::UnknownMemberId)?;
        member.reconcile(request, &mut self.group, now);
        // A client sends everything again after an error, and may then have missed its assignment.
        let is_full = request.rebalance_timeout_ms >= 0 && request.topic_partitions.is_some();
        Ok(response
            .with_member_epoch(member.epochs.1)
            .with_heartbeat_interval_ms(config.consumer_heartbeat.as_millis() as i32)
            .with_assignment((is_full || epoch != member.epochs.1).then(|| member.assignment())))
    }

    /// An administrator takes a member out, by either of its names.
    pub(super) fn remove(&mut self, name: &str, instance_id: Option<&str>, now: Uptime) -> Answer<()> {
        let before = self.members.len();
        self.expel(
            |other, it| other == name || (instance_id.is_some() && it.instance_id.as_deref() == instance_id),
            now,
        );
        (self.members.len() < before).then_some(()).ok_or(Code::UnknownMemberId.into())
    }

    /// An older epoch will do for partitions that the member has had ever since.
    pub(super) fn check_commit(&self, by: &Committer, buckets: &[TableBucket]) -> Answer<()> {
        let member = self.members.get(by.member_id).ok_or(Code::UnknownMemberId)?;
        let is_kept = |bucket| {
            member
                .told
                .get(bucket)
                .or(member.revoking.get(bucket))
                .is_some_and(|since| *since <= by.generation)
        };
        match by.generation.cmp(&member.epochs.1) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Less if buckets.iter().all(is_kept) => Ok(()),
            _ if by.is_transactional => Err(Code::IllegalGeneration.into()),
            _ => Err(Code::StaleMemberEpoch.into()),
        }
    }

    pub(super) fn tick(&mut self, config: &GroupConfig, now: Uptime) {
        // One that is away has nothing in hand.
        for member in self.members.values().filter(|member| member.is_away) {
            self.group.release(member.id, u64::MAX, now);
        }
        let overdue: Vec<_> = self.group.overdue(now).collect();
        self.expel(
            |_, member| member.heard + config.consumer_session <= now || overdue.contains(&member.id),
            now,
        );
    }

    pub fn state(&self) -> &'static str {
        let is_settled = |member: &Member| {
            member.revoking.is_empty()
                && self.group.member(member.id).is_some_and(|it| member.told.keys().eq(it.target()))
        };
        match () {
            _ if self.is_empty() => "Empty",
            _ if self.members.values().all(is_settled) => "Stable",
            _ => "Reconciling",
        }
    }

    pub fn reads(&self, topic: &str) -> bool {
        let matches =
            |member: &Member| member.pattern.as_ref().is_some_and(|(_, regex)| regex.is_match(topic));
        self.members.values().any(|member| member.names.contains(topic) || matches(member))
    }

    pub fn describe(&self, named: impl Fn(Vec<TableBucket>) -> described::Assignment) -> DescribedGroup {
        const CONSUMER: i8 = 1;
        let member = |(name, member): (&String, &Member)| {
            described::Member::default()
                .with_member_id(text(name))
                .with_instance_id(member.instance_id.as_ref().map(text))
                .with_rack_id(member.rack_id.as_ref().map(text))
                .with_member_epoch(if member.is_away { AWAY } else { member.epochs.1 })
                .with_client_id(text(&member.client.id))
                .with_client_host(text(&member.client.host))
                .with_subscribed_topic_names(member.names.iter().map(text).collect())
                .with_subscribed_topic_regex(member.pattern.as_ref().map(|(source, _)| text(source)))
                .with_assignment(named(member.told.keys().copied().collect()))
                .with_target_assignment(named(
                    self.group.member(member.id).iter().flat_map(|it| it.target()).copied().collect(),
                ))
                .with_member_type(CONSUMER)
        };
        DescribedGroup::default()
            .with_group_state(text(self.state()))
            .with_group_epoch(self.group.epoch() as i32)
            .with_assignment_epoch(self.group.epoch() as i32)
            .with_assignor_name(text(ASSIGNORS[self.strategy() as usize].0))
            .with_members(self.members.iter().map(member).collect())
    }

    /// Returns the name of the member that is joining. One that is known has given up all that it had.
    fn admit(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        client: ClientInfo,
        now: Uptime,
    ) -> Answer<String> {
        let name = if request.member_id.is_empty() {
            uuid::Uuid::new_v4().to_string()
        } else {
            request.member_id.to_string()
        };
        let instance_id = request.instance_id.as_ref().map(ToString::to_string);
        let is_same = |(other, it): &(&String, &Member)| {
            **other == name || (instance_id.is_some() && it.instance_id == instance_id)
        };
        let old = match self.members.iter().find(is_same) {
            Some((other, old)) if *other != name && !old.is_away => {
                return Err(Code::UnreleasedInstanceId.into());
            }
            found => found.map(|(other, _)| other.clone()),
        };
        // Clients do not always say everything again when they rejoin.
        let new = || Member {
            id: MemberId(self.group.epoch()),
            hand_over_timeout: HAND_OVER_TIMEOUT,
            ..Member::default()
        };
        let old = old.and_then(|old| self.members.remove(&old)).unwrap_or_else(new);
        self.group.release(old.id, u64::MAX, now);
        let (told, revoking, epochs, matched) = Default::default();
        let member = Member { instance_id, client, told, revoking, epochs, matched, is_away: false, ..old };
        self.members.insert(name.clone(), member);
        Ok(name)
    }

    /// Brings all subscriptions up to date at once, so that a new topic does not go whole to the first to ask.
    /// Only a member that is joining can be refused.
    fn match_topics(&mut self, topics: &impl Topics, now: Uptime) -> Answer<()> {
        let (version, mut counts) = (Some(topics.version()), BTreeMap::new());
        for (name, member) in self.members.iter_mut().filter(|(_, member)| member.matched != version) {
            let found = topics.find(&member.names, member.pattern.as_ref().map(|(_, regex)| regex));
            let tables = found.iter().map(|(table, _)| *table).collect();
            let subscription =
                Subscription { name: name.clone(), tables, hand_over_timeout: member.hand_over_timeout };
            self.group
                .subscribe(member.id, subscription, now)
                .map_err(|it| Refusal::new(Code::GroupMaxSizeReached, it))?;
            counts.extend(found);
        }
        self.members.values_mut().for_each(|member| member.matched = version);
        self.group.resize(counts, now);
        Ok(())
    }

    fn expel(&mut self, is_out: impl Fn(&String, &Member) -> bool, now: Uptime) {
        let ids: Vec<_> =
            self.members.extract_if(.., |name, member| is_out(name, member)).map(|(_, it)| it.id).collect();
        if !ids.is_empty() {
            self.group.remove(&ids, now);
            self.group.set_strategy(self.strategy(), now);
        }
    }

    /// The one that most members have asked for.
    fn strategy(&self) -> Strategy {
        let votes =
            |strategy| self.members.values().filter(|member| member.strategy == Some(strategy)).count();
        if votes(Strategy::Range) > votes(Strategy::Uniform) { Strategy::Range } else { Strategy::Uniform }
    }
}

impl Member {
    /// A heartbeat has only what has changed.
    fn update(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        pattern: Option<(String, Regex)>,
        strategy: Option<Strategy>,
    ) {
        if let Some(names) = &request.subscribed_topic_names {
            (self.names, self.matched) = (names.iter().map(|name| name.to_string()).collect(), None);
        }
        if let Some(pattern) = pattern {
            (self.pattern, self.matched) = (Some(pattern).filter(|(source, _)| !source.is_empty()), None);
        }
        if request.rebalance_timeout_ms >= 0 {
            (self.hand_over_timeout, self.matched) = (millis(request.rebalance_timeout_ms), None);
        }
        self.rack_id = request.rack_id.as_ref().map(ToString::to_string).or(self.rack_id.take());
        self.strategy = strategy.or(self.strategy);
    }

    /// Releases what it has given up, and tells it what it has now.
    fn reconcile(&mut self, request: &ConsumerGroupHeartbeatRequest, group: &mut Group, now: Uptime) {
        if let Some(owned) =
            request.topic_partitions.as_ref().filter(|_| request.member_epoch == self.epochs.1)
        {
            let buckets =
                owned.iter().filter_map(|topic| Some((table_id(topic.topic_id)?, &topic.partitions)));
            let mut buckets =
                buckets.flat_map(|(table, all)| all.iter().map(move |&it| (table, BucketId(it as u32))));
            if !buckets.any(|bucket| self.revoking.contains_key(&bucket)) {
                self.revoking.clear();
            }
        }
        // What was revoked before it was ever told of it needs no acknowledgement.
        if self.revoking.is_empty() {
            group.release(self.id, self.seen, now);
        }
        let Some(assigned) = group.member(self.id).map(|member| &member.assigned) else { return };
        let (epoch, count) = ((group.epoch() as i32).max(self.epochs.1 + 1), self.told.len());
        self.revoking.extend(self.told.extract_if(.., |bucket, _| !assigned.contains(bucket)));
        let has_lost = self.told.len() < count;
        // It gets nothing new until it has given up the old, as clients expect.
        let gains = self.revoking.is_empty() && self.told.len() < assigned.len();
        if gains {
            assigned.iter().for_each(|&bucket| _ = self.told.entry(bucket).or_insert(epoch));
        }
        if has_lost || gains || self.epochs.1 == JOINING {
            self.epochs.1 = epoch;
        }
        self.seen = group.epoch();
    }

    fn assignment(&self) -> Assignment {
        let buckets: Vec<_> = self.told.keys().collect();
        let topics = buckets.chunk_by(|left, right| left.0 == right.0).map(|run| {
            let partitions = run.iter().map(|(_, bucket)| bucket.0 as i32).collect();
            TopicPartitions::default().with_topic_id(topic_id(run[0].0)).with_partitions(partitions)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    }
}

fn strategy(name: &str) -> Answer<Strategy> {
    let unknown = || {
        Refusal::new(Code::UnsupportedAssignor, format!("there is no assignor {name}; use uniform or range"))
    };
    ASSIGNORS.iter().find(|(known, _)| *known == name).map(|(_, strategy)| *strategy).ok_or_else(unknown)
}

/// Compiles a client's pattern, which has to match a whole name.
pub(crate) fn whole_match(pattern: &str) -> Answer<Regex> {
    if pattern.len() > PATTERN_BYTES {
        let reason = format!("a pattern may take at most {PATTERN_BYTES} bytes");
        return Err(Refusal::new(Code::InvalidRegularExpression, reason));
    }
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(COMPILED_PATTERN_BYTES).build();
    // Alone first, or a stray bracket could pair with those around it.
    compile(pattern)
        .and_then(|_| compile(&format!("^(?:{pattern})$")))
        .map_err(|error| Refusal::new(Code::InvalidRegularExpression, error))
}
