use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use lough_common::{BucketId, TableId};

use super::classic::Awaited;
use super::*;
use crate::api::topic_id;
use crate::wire::text;

const SESSION_MS: i32 = 10_000;

#[derive(Default)]
struct Clocked<G> {
    group: G,
    now: Uptime,
}

impl Clocked<Classic> {
    fn join(&mut self, member_id: &str, instance_id: Option<&str>) -> Awaited<JoinGroupResponse> {
        let request = JoinGroupRequest::default()
            .with_member_id(text(member_id))
            .with_group_instance_id(instance_id.map(text))
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(6 * SESSION_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("range"))]);
        self.group
            .join(request, if instance_id.is_some() { 9 } else { 3 }, ClientInfo::default(), self.now)
            .unwrap()
    }

    /// The leader gives each member its own id.
    fn sync(&mut self, joined: &JoinGroupResponse) -> Awaited<SyncGroupResponse> {
        let assignments = joined.members.iter().map(|member| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone());
            assignment.with_assignment(member.member_id.clone().into())
        });
        let request = SyncGroupRequest::default().with_member_id(joined.member_id.clone());
        let request =
            request.with_generation_id(joined.generation_id).with_assignments(assignments.collect());
        self.group.sync(request, self.now).unwrap()
    }

    fn heartbeat(&mut self, joined: &JoinGroupResponse, instance_id: Option<&str>) -> Result<(), Code> {
        let request = HeartbeatRequest::default().with_member_id(joined.member_id.clone());
        let request =
            request.with_generation_id(joined.generation_id).with_group_instance_id(instance_id.map(text));
        self.group.heartbeat(&request, self.now).map_err(|refusal| refusal.code)
    }

    fn pass(&mut self, ms: i32) {
        self.now += millis(ms);
        self.group.tick(self.now);
    }

    fn answer<T>(&mut self, mut awaited: Awaited<T>) -> T {
        self.group.replies.drain(..).for_each(|reply| reply());
        awaited.try_recv().unwrap().unwrap()
    }

    fn settle(&mut self, joins: Vec<Awaited<JoinGroupResponse>>) -> Vec<JoinGroupResponse> {
        self.pass(500);
        let joined = Vec::from_iter(joins.into_iter().map(|awaited| self.answer(awaited)));
        let syncs = Vec::from_iter(joined.iter().map(|joined| self.sync(joined)));
        for (joined, sync) in joined.iter().zip(syncs) {
            assert_eq!(self.answer(sync).assignment, joined.member_id.as_bytes());
        }
        assert_eq!(self.group.state(), "Stable");
        joined
    }
}

#[test]
fn three_members_that_join_at_once_settle_in_one_generation() {
    let mut group = Clocked::<Classic>::default();
    let joins = Vec::from_iter((0..3).map(|_| group.join("", None)));
    let joined = group.settle(joins);
    assert!(joined.iter().all(|it| it.generation_id == 1));
    assert_eq!(joined.iter().map(|it| it.members.len()).sum::<usize>(), 3);
}

#[test]
fn a_group_whose_members_all_die_in_mid_join_empties() {
    let mut group = Clocked::<Classic>::default();
    (0..3).for_each(|_| drop(group.join("", None)));
    group.pass(500);
    assert_eq!(group.group.state(), "CompletingRebalance");
    group.pass(SESSION_MS);
    assert!(group.group.is_idle() && group.group.state() == "Empty");
}

#[test]
fn a_member_that_lives_and_does_not_join_again_is_left_behind() {
    let mut group = Clocked::<Classic>::default();
    let join = group.join("", None);
    let stuck = group.settle(vec![join]).remove(0);
    let join = group.join("", None);
    for _ in 0..12 {
        assert_eq!(group.heartbeat(&stuck, None), Err(Code::RebalanceInProgress));
        group.pass(SESSION_MS / 2);
    }
    assert_eq!(group.settle(vec![join])[0].members.len(), 1);
    assert_eq!(group.heartbeat(&stuck, None), Err(Code::UnknownMemberId));
}

#[test]
fn a_static_member_takes_its_predecessors_place_even_from_a_stored_roster() {
    let mut group = Clocked::<Classic>::default();
    let join = group.join("", Some("a"));
    let old = group.settle(vec![join]).remove(0);
    group = Clocked {
        group: postcard::from_bytes(&postcard::to_stdvec(&group.group).unwrap()).unwrap(),
        now: Duration::ZERO,
    };
    assert_eq!(group.heartbeat(&old, Some("a")), Ok(()));
    let join = group.join("", Some("a"));
    let new = group.answer(join);
    assert!(new.skip_assignment && new.generation_id == old.generation_id);
    let sync = group.sync(&new);
    assert_eq!(group.answer(sync).assignment, old.member_id.as_bytes());
    assert_eq!(group.heartbeat(&old, Some("a")), Err(Code::FencedInstanceId));
}

fn config() -> GroupConfig {
    GroupConfig::parse(&Default::default()).unwrap()
}

const TABLE: TableId = TableId(9);

/// One topic of two partitions.
struct OneTopic;

impl Topics for OneTopic {
    fn version(&self) -> u64 {
        0
    }

    fn find(&self, _: &BTreeSet<String>, _: Option<&regex::Regex>) -> Vec<(TableId, u32)> {
        vec![(TABLE, 2)]
    }
}

impl Clocked<Consumers> {
    /// Returns the member's epoch, and its partitions if it is told them.
    fn beat(
        &mut self,
        member: &str,
        epoch: i32,
        owned: Option<&[i32]>,
    ) -> Result<(i32, Option<Vec<i32>>), Code> {
        let owned = owned.map(|owned| {
            vec![TopicPartitions::default().with_topic_id(topic_id(TABLE)).with_partitions(owned.into())]
        });
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_member_id(text(member))
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(if epoch == 0 { SESSION_MS } else { -1 })
            .with_subscribed_topic_names((epoch == 0).then(Vec::new))
            .with_topic_partitions(owned);
        let response = self
            .group
            .heartbeat(&request, ClientInfo::default(), &OneTopic, (&config(), self.now))
            .map_err(|it| it.code)?;
        let partitions = |it: consumer_group_heartbeat_response::Assignment| {
            it.topic_partitions.into_iter().flat_map(|it| it.partitions)
        };
        Ok((response.member_epoch, response.assignment.map(|it| partitions(it).collect())))
    }

    fn may_commit(&self, member_id: &str, generation: i32, partition: u32) -> bool {
        let by = Committer { member_id, instance_id: None, generation, is_transactional: false };
        self.group.check_commit(&by, &[(TABLE, BucketId(partition))]).is_ok()
    }
}

#[test]
fn a_partition_goes_to_its_next_owner_only_once_the_last_has_given_it_up() {
    let mut group = Clocked::<Consumers>::default();
    let (first, all) = group.beat("a", 0, Some(&[])).unwrap();
    let (b, none) = group.beat("b", 0, Some(&[])).unwrap();
    assert_eq!((all, none), (Some(vec![0, 1]), Some(vec![])));
    let (second, kept) = group.beat("a", first, Some(&[0, 1])).unwrap();
    assert_eq!(kept, Some(vec![0]));
    // The response may have been lost.
    assert_eq!(group.beat("a", first, None), Ok((second, Some(vec![0]))));
    assert_eq!(group.beat("a", second, None), Ok((second, None)));
    assert_eq!(group.beat("b", b, None), Ok((b, None)));
    assert!(group.may_commit("a", first, 1));

    group.beat("a", second, Some(&[0])).unwrap();
    assert_eq!(group.beat("b", b, None).unwrap().1, Some(vec![1]));
    assert!(group.may_commit("a", first, 0) && !group.may_commit("a", first, 1));
    assert_eq!(group.beat("a", first, None), Err(Code::FencedMemberEpoch));
    assert_eq!(group.group.state(), "Stable");
}

#[test]
fn a_member_that_keeps_a_revoked_partition_for_too_long_is_put_out() {
    let mut group = Clocked::<Consumers>::default();
    let (a, _) = group.beat("a", 0, Some(&[])).unwrap();
    let (b, _) = group.beat("b", 0, Some(&[])).unwrap();
    group.now += millis(SESSION_MS);
    group.group.tick(&config(), group.now);
    assert_eq!(group.beat("a", a, None), Err(Code::UnknownMemberId));
    assert_eq!(group.beat("b", b, None).unwrap().1, Some(vec![0, 1]));
}
