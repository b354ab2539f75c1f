//! The classic protocol: all members join, the leader among them assigns, and all sync.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::*;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot::{self, Receiver, Sender};

use super::{ClientInfo, Committer, Uptime, check_name, millis};
use crate::refusal::Answer;
use crate::wire::{self, text};

/// How long an empty group waits after each member that joins, so that those who start together rebalance once.
const GATHERING: Duration = Duration::from_millis(100);
const SESSIONS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30 * 60);
const MEMBERS: usize = 10_000;
const PROTOCOLS: usize = 64;
/// What all members say as they join, and again what they are assigned. Both are stored.
const ROSTER_BYTES: usize = 16 << 20;

/// A wait for the response to a join or a sync.
pub(crate) type Awaited<T> = Receiver<Answer<T>>;

/// This is a stored format. Only an empty and a stable group are ever stored.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Empty,
    Stable,
    Joining {
        not_before: Uptime,
        deadline: Uptime,
    },
    Syncing {
        deadline: Uptime,
    },
}

#[derive(Default, Serialize, Deserialize)]
struct Member {
    instance_id: Option<String>,
    client: ClientInfo,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    /// With what it says under each, best first.
    protocols: Vec<(String, Bytes)>,
    assignment: Bytes,
    #[serde(skip)]
    heard: Uptime,
    #[serde(skip)]
    joining: Option<Sender<Answer<JoinGroupResponse>>>,
    #[serde(skip)]
    syncing: Option<Sender<Answer<SyncGroupResponse>>>,
}

impl Member {
    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    /// Tells it why what it waits for will not come.
    fn turn_away(&mut self, code: Code) {
        self.joining.take().into_iter().for_each(|waiting| _ = waiting.send(Err(code.into())));
        self.syncing.take().into_iter().for_each(|waiting| _ = waiting.send(Err(code.into())));
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Classic {
    phase: Phase,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
    /// Ids that have been handed out for a second join, and until when they are waited for.
    #[serde(skip)]
    promised: BTreeMap<String, Uptime>,
    /// Whether it has to be stored, which comes before the `replies`.
    #[serde(skip)]
    pub(super) is_changed: bool,
    #[serde(skip)]
    pub(super) replies: Vec<Box<dyn FnOnce() + Send>>,
}

impl Classic {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_empty() && self.promised.is_empty()
    }

    pub fn join(
        &mut self,
        request: JoinGroupRequest,
        version: i16,
        client: ClientInfo,
        now: Uptime,
    ) -> Answer<Awaited<JoinGroupResponse>> {
        let names = [Some(&request.protocol_type), request.group_instance_id.as_ref()].into_iter().flatten();
        (names.chain(request.protocols.iter().map(|it| &it.name)))
            .try_for_each(|name| check_name(name, Code::InvalidRequest))?;
        let (sender, awaited) = oneshot::channel();
        let protocols =
            request.protocols.iter().map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)));
        let mut member = Member {
            instance_id: request.group_instance_id.as_ref().map(ToString::to_string),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(if version == 0 {
                request.session_timeout_ms
            } else {
                request.rebalance_timeout_ms
            }),
            protocols: protocols.collect(),
            heard: now,
            client,
            ..Member::default()
        };
        let mut id = request.member_id.to_string();
        let old_id =
            if id.is_empty() { self.id_of(member.instance_id.as_deref()).cloned() } else { Some(id.clone()) };
        self.check_newcomer(&member, &request.protocol_type, old_id.as_ref())?;
        if id.is_empty() {
            id = format!(
                "{}-{}",
                member.instance_id.as_ref().unwrap_or(&member.client.id),
                uuid::Uuid::new_v4()
            );
            // A client that gives up on its join and tries again would otherwise leave a member behind each time.
            if version >= 4 && member.instance_id.is_none() {
                let response = JoinGroupResponse::default().with_error_code(Code::MemberIdRequired.code());
                _ = sender.send(Ok(response.with_member_id(text(&id))));
                self.promised.insert(id, now + member.session_timeout);
                return Ok(awaited);
            }
        } else if self.promised.remove(&id).is_none() {
            self.check_member(&id, member.instance_id.as_deref())?;
        }

        let (is_restart, mut is_same) = (old_id.as_ref().is_some_and(|old| *old != id), None);
        if let Some(mut old) = old_id.as_ref().and_then(|old| self.members.remove(old)) {
            old.turn_away(if is_restart { Code::FencedInstanceId } else { Code::RebalanceInProgress });
            (is_same, member.assignment) = (Some(old.protocols == member.protocols), old.assignment);
        }
        self.protocol_type = request.protocol_type.to_string();
        self.members.insert(id.clone(), member);
        let was_leader = old_id.as_ref() == Some(&self.leader);
        if was_leader {
            self.leader.clone_from(&id);
        }
        let stays = match self.phase {
            // A static member takes its predecessor's place.
            Phase::Stable if is_restart => self.vote() == self.protocol,
            // The leader joins again when its topics have changed.
            Phase::Stable => is_same == Some(true) && !was_leader,
            Phase::Syncing { .. } => is_same == Some(true) && !is_restart,
            Phase::Empty | Phase::Joining { .. } => false,
        };
        if stays {
            let response = match (self.joined(&id), old_id) {
                (response, _) if !is_restart || !was_leader => response,
                (response, _) if version >= 9 => response.with_skip_assignment(true),
                // An older client has to think that another leads, or it would assign.
                (response, old_id) => {
                    response.with_leader(text(old_id.unwrap_or_default())).with_members(Vec::new())
                }
            };
            self.is_changed |= is_restart;
            self.reply(sender, response);
        } else {
            self.members.entry(id).and_modify(|member| member.joining = Some(sender));
            self.rebalance(now);
        }
        Ok(awaited)
    }

    pub fn sync(&mut self, request: SyncGroupRequest, now: Uptime) -> Answer<Awaited<SyncGroupResponse>> {
        let ((sender, awaited), id) = (oneshot::channel(), request.member_id.as_str());
        let differs = |said: &Option<_>, known: &str| {
            said.as_ref().is_some_and(|said: &kafka_protocol::protocol::StrBytes| said != known)
        };
        let (phase, is_confused) = (
            self.phase,
            differs(&request.protocol_type, &self.protocol_type)
                || differs(&request.protocol_name, &self.protocol),
        );
        let member = self.hear(id, request.group_instance_id.as_deref(), request.generation_id, now)?;
        match phase {
            _ if is_confused => return Err(Code::InconsistentGroupProtocol.into()),
            Phase::Empty | Phase::Joining { .. } => return Err(Code::RebalanceInProgress.into()),
            _ if request.assignments.iter().map(|it| it.assignment.len()).sum::<usize>() > ROSTER_BYTES => {
                return Err(Code::GroupMaxSizeReached.into());
            }
            Phase::Stable | Phase::Syncing { .. } => member.syncing = Some(sender),
        }
        if self.phase != Phase::Stable && id == self.leader {
            self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
            for assigned in &request.assignments {
                if let Some(member) = self.members.get_mut(assigned.member_id.as_str()) {
                    member.assignment = Bytes::copy_from_slice(&assigned.assignment);
                }
            }
            (self.phase, self.is_changed) = (Phase::Stable, true);
        }
        if self.phase == Phase::Stable {
            let response = SyncGroupResponse::default()
                .with_protocol_type(Some(text(&self.protocol_type)))
                .with_protocol_name(Some(text(&self.protocol)));
            let waiting = self.members.values_mut().filter_map(|member| {
                let waiting = member.syncing.take()?;
                member.heard = now;
                Some((waiting, response.clone().with_assignment(member.assignment.clone())))
            });
            Vec::from_iter(waiting).into_iter().for_each(|(waiting, response)| self.reply(waiting, response));
        }
        Ok(awaited)
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, now: Uptime) -> Answer<()> {
        self.hear(&request.member_id, request.group_instance_id.as_deref(), request.generation_id, now)?;
        if matches!(self.phase, Phase::Joining { .. }) {
            Err(Code::RebalanceInProgress.into())
        } else {
            Ok(())
        }
    }

    /// An administrator may name a static member by its instance alone.
    pub fn leave(&mut self, id: &str, instance_id: Option<&str>, now: Uptime) -> Answer<()> {
        let id = self.id_of(instance_id).filter(|_| id.is_empty()).map_or(id, String::as_str).to_owned();
        if self.promised.remove(&id).is_none() {
            self.check_member(&id, instance_id)?;
            self.expel(|other, _| *other == id, now);
        }
        self.complete_join(now);
        Ok(())
    }

    pub(super) fn check_commit(&mut self, by: &Committer, now: Uptime) -> Answer<()> {
        self.hear(by.member_id, by.instance_id, by.generation, now)?;
        let is_early = matches!(self.phase, Phase::Syncing { .. }) && !by.is_transactional;
        if is_early { Err(Code::RebalanceInProgress.into()) } else { Ok(()) }
    }

    pub(super) fn tick(&mut self, now: Uptime) {
        self.promised.retain(|_, deadline| *deadline > now);
        let is_sync_late = matches!(self.phase, Phase::Syncing { deadline } if deadline <= now);
        let is_gone = |_: &String, member: &Member| {
            let is_waiting = member.joining.is_some() || member.syncing.is_some();
            !is_waiting && (is_sync_late || member.heard + member.session_timeout <= now)
        };
        self.expel(is_gone, now);
        self.complete_join(now);
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Stable => "Stable",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
        }
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn describe(&self) -> DescribedGroup {
        let is_stable = self.phase == Phase::Stable;
        let member = |(id, member): (&String, &Member)| {
            let shown = |bytes: Option<&Bytes>| bytes.filter(|_| is_stable).cloned().unwrap_or_default();
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_ref().map(text))
                .with_client_id(text(&member.client.id))
                .with_client_host(text(&member.client.host))
                .with_member_metadata(shown(member.metadata(&self.protocol)))
                .with_member_assignment(shown(Some(&member.assignment)))
        };
        DescribedGroup::default()
            .with_group_state(text(self.state()))
            .with_protocol_type(text(&self.protocol_type))
            .with_protocol_data(text(if is_stable { &self.protocol } else { "" }))
            .with_members(self.members.iter().map(member).collect())
    }

    /// Whether a member may be reading this topic. Fails unless the members are consumers.
    pub fn reads(&self, topic: &str) -> Answer<bool> {
        if !self.is_empty() && self.protocol_type != "consumer" {
            return Err(Code::NonEmptyGroup.into());
        }
        // Every version of a subscription begins as the first does, behind its number.
        let may_read = |(_, said): &(String, Bytes)| {
            let subscription =
                wire::decode::<ConsumerProtocolSubscription>(said.slice(said.len().min(2)..), 0);
            subscription.map_or(true, |it| it.topics.iter().any(|name| name == topic))
        };
        Ok(self.members.values().flat_map(|member| member.protocols.first()).any(may_read))
    }

    fn check_newcomer(&self, member: &Member, protocol_type: &str, replaces: Option<&String>) -> Answer<()> {
        let others = || self.members.iter().filter(|(id, _)| Some(*id) != replaces).map(|(_, other)| other);
        let is_shared = |(name, _): &(String, Bytes)| others().all(|other| other.metadata(name).is_some());
        let said = others().chain([member]).flat_map(|it| &it.protocols);
        let said_bytes: usize = said.map(|(name, metadata)| name.len() + metadata.len()).sum();
        let is_alien = protocol_type.is_empty() || (!self.is_empty() && protocol_type != self.protocol_type);
        match () {
            _ if !SESSIONS.contains(&member.session_timeout) => Err(Code::InvalidSessionTimeout.into()),
            _ if is_alien
                || member.protocols.len() > PROTOCOLS
                || !member.protocols.iter().any(is_shared) =>
            {
                Err(Code::InconsistentGroupProtocol.into())
            }
            _ if said_bytes > ROSTER_BYTES => Err(Code::GroupMaxSizeReached.into()),
            _ if replaces.is_none() && self.members.len() + self.promised.len() >= MEMBERS => {
                Err(Code::GroupMaxSizeReached.into())
            }
            _ => Ok(()),
        }
    }

    fn id_of(&self, instance_id: Option<&str>) -> Option<&String> {
        let instance_id = Some(instance_id?);
        self.members.iter().find(|(_, member)| member.instance_id.as_deref() == instance_id).map(|(id, _)| id)
    }

    fn check_member(&self, id: &str, instance_id: Option<&str>) -> Answer<()> {
        match self.members.get(id) {
            Some(member) if instance_id.is_none() || member.instance_id.as_deref() == instance_id => Ok(()),
            _ if self.id_of(instance_id).is_some() => Err(Code::FencedInstanceId.into()),
            _ => Err(Code::UnknownMemberId.into()),
        }
    }

    /// A member of this generation has shown that it is alive.
    fn hear(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
        now: Uptime,
    ) -> Answer<&mut Member> {
        self.check_member(id, instance_id)?;
        let member = self
            .members
            .get_mut(id)
            .filter(|_| generation == self.generation)
            .ok_or(Code::IllegalGeneration)?;
        member.heard = now;
        Ok(member)
    }

    fn expel(&mut self, is_out: impl Fn(&String, &Member) -> bool, now: Uptime) {
        let expelled = self.members.extract_if(.., |id, member| is_out(id, member));
        if expelled.map(|(_, mut member)| member.turn_away(Code::UnknownMemberId)).count() > 0 {
            self.rebalance(now);
        }
    }

    /// Has all members join again, unless they are doing so.
    fn rebalance(&mut self, now: Uptime) {
        let deadline = now + self.rebalance_timeout();
        self.phase = match self.phase {
            Phase::Empty => Phase::Joining { not_before: now + GATHERING, deadline },
            Phase::Joining { not_before, deadline } if not_before > now => {
                Phase::Joining { not_before: now + GATHERING, deadline }
            }
            joining @ Phase::Joining { .. } => joining,
            Phase::Stable | Phase::Syncing { .. } => {
                let waiting = self.members.values_mut().filter(|member| member.syncing.is_some());
                waiting.for_each(|member| {
                    member.heard = now;
                    member.turn_away(Code::RebalanceInProgress);
                });
                Phase::Joining { not_before: now, deadline }
            }
        };
        self.complete_join(now);
    }

    /// Starts the next generation, if all have joined or the time is up.
    fn complete_join(&mut self, now: Uptime) {
        let Phase::Joining { not_before, deadline } = self.phase else { return };
        let all_are_in =
            self.promised.is_empty() && self.members.values().all(|member| member.joining.is_some());
        if now < deadline && !self.is_empty() && !(all_are_in && now >= not_before) {
            return;
        }
        // A static member keeps its place until its session ends.
        self.members.retain(|_, member| member.joining.is_some() || member.instance_id.is_some());
        let joined: Vec<_> =
            self.members.iter_mut().filter_map(|(id, it)| Some((id.clone(), it.joining.take()?))).collect();
        if self.is_empty() {
            (self.phase, self.generation, self.is_changed) = (Phase::Empty, self.generation + 1, true);
        } else if let Some((first, _)) = joined.first() {
            if !joined.iter().any(|(id, _)| *id == self.leader) {
                self.leader.clone_from(first);
            }
            (self.generation, self.protocol) = (self.generation + 1, self.vote());
            self.phase = Phase::Syncing { deadline: now + self.rebalance_timeout() };
        }
        for (id, waiting) in joined {
            self.reply(waiting, self.joined(&id));
            self.members.entry(id).and_modify(|member| member.heard = now);
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    /// Of the protocols that all members have, the one that most like best.
    fn vote(&self) -> String {
        let first = self.members.values().next().into_iter().flat_map(|member| &member.protocols);
        let shared: Vec<_> = first
            .map(|(name, _)| name)
            .filter(|name| self.members.values().all(|it| it.metadata(name).is_some()))
            .collect();
        let favourite = |member: &'_ Member, name: &String| {
            member.protocols.iter().map(|(name, _)| name).find(|it| shared.contains(it)) == Some(name)
        };
        let votes = |name: &&String| self.members.values().filter(|member| favourite(member, name)).count();
        shared.iter().copied().rev().max_by_key(votes).cloned().unwrap_or_default()
    }

    fn joined(&self, id: &str) -> JoinGroupResponse {
        let members = self.members.iter().take_while(|_| id == self.leader).map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_ref().map(text))
                .with_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(&self.protocol)))
            .with_leader(text(&self.leader))
            .with_member_id(text(id))
            .with_members(members.collect())
    }

    fn reply<T: Send + 'static>(&mut self, waiting: Sender<Answer<T>>, response: T) {
        self.replies.push(Box::new(move || _ = waiting.send(Ok(response))));
    }
}
