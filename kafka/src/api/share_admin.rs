//! ShareGroupHeartbeat and ShareGroupDescribe, and the requests that describe, alter and delete a share group's
//! offsets.

use std::collections::BTreeMap;

use itertools::Itertools;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_share_group_offsets_response::*;
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::describe_share_group_offsets_response::*;
use kafka_protocol::messages::share_group_describe_response::{Assignment, DescribedGroup, TopicPartitions};
use kafka_protocol::messages::*;
use lough_common::Offset;
use lough_log_server::broker::{GroupChange, Topic};
use uuid::Uuid;

use super::group_admin::GROUP_OPERATIONS;
use super::{Call, LEADER_EPOCH, by_topic, operations, partition, topic_id};
use crate::groups::Shares;
use crate::refusal::{Answer, Outcome, Refusal};

pub(super) async fn heartbeat(
    call: &Call,
    request: ShareGroupHeartbeatRequest,
) -> ShareGroupHeartbeatResponse {
    let heard = call.groups().change(&request.group_id, |membership, now| {
        crate::groups::Shares::check(&request)?;
        match membership.shares(request.member_epoch == 0) {
            Ok(shares) => shares.heartbeat(
                &request,
                call.client(),
                call.broker(),
                (&call.groups().config(&request.group_id)?, now),
            ),
            Err(_) if request.member_epoch != 0 => Err(Code::UnknownMemberId.into()),
            Err(_) => Err(Refusal::new(Code::GroupIdNotFound, "the group is not a share group")),
        }
    });
    heard.await.unwrap_or_else(|Refusal { code, message }| {
        ShareGroupHeartbeatResponse::default().with_error_code(code.code()).with_error_message(message)
    })
}

pub(super) async fn describe(call: &Call, request: ShareGroupDescribeRequest) -> ShareGroupDescribeResponse {
    let (mut groups, allowed) =
        (Vec::new(), operations(request.include_authorized_operations, GROUP_OPERATIONS));
    let named = |buckets: Vec<_>| {
        let topics = by_topic(call.broker(), buckets.into_iter()).map(|(name, id, partitions)| {
            TopicPartitions::default().with_topic_name(name).with_topic_id(id).with_partitions(partitions)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    };
    for name in request.group_ids.into_iter().unique() {
        let described =
            call.groups().change(&name, |membership, _| Ok(membership.shares(false)?.describe(named))).await;
        let described = described
            .unwrap_or_else(|refusal| DescribedGroup::default().with_error_code(refusal.code.code()));
        groups.push(described.with_group_id(name).with_authorized_operations(allowed));
    }
    ShareGroupDescribeResponse::default().with_groups(groups)
}

pub(super) async fn describe_offsets(
    call: &Call,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let mut groups = Vec::new();
    for group in request.groups.into_iter().unique_by(|it| it.group_id.clone()) {
        let wanted = group
            .topics
            .map(|all| all.into_iter().map(|it| (it.topic_name, Uuid::nil(), it.partitions)).collect());
        let topics = call.groups().change(&group.group_id, |membership, _| {
            // As in Kafka, a group that is not there has no offsets.
            Ok(offsets(call, membership.shares(false).unwrap_or(&mut Shares::default()), wanted))
        });
        let topics = topics.await;
        let response = DescribeShareGroupOffsetsResponseGroup::default().with_error_code(topics.code());
        groups.push(response.with_group_id(group.group_id).with_topics(topics.unwrap_or_default()));
    }
    DescribeShareGroupOffsetsResponse::default().with_groups(groups)
}

fn offsets(
    call: &Call,
    shares: &Shares,
    wanted: Option<Vec<(TopicName, Uuid, Vec<i32>)>>,
) -> Vec<DescribeShareGroupOffsetsResponseTopic> {
    let starts: BTreeMap<_, _> = shares.starts().collect();
    let wanted = wanted.unwrap_or_else(|| by_topic(call.broker(), starts.keys().copied()).collect());
    let topics = wanted.into_iter().map(|(name, _, indexes)| {
        let topic = call.topic(&name);
        let partitions = indexes.into_iter().map(|index| {
            let found = partition(&topic, index).ok().and_then(|(topic, bucket)| {
                let lag = shares.lag((topic.id(), bucket), topic.bounds(bucket).ok()?.end)?;
                Some((starts.get(&(topic.id(), bucket))?.0 as i64, lag as i64))
            });
            let (start, lag) = found.unwrap_or((-1, -1));
            let response = DescribeShareGroupOffsetsResponsePartition::default().with_partition_index(index);
            response
                .with_start_offset(start)
                .with_leader_epoch(LEADER_EPOCH)
                .with_lag(if call.version() >= 1 { lag } else { -1 })
        });
        let response =
            DescribeShareGroupOffsetsResponseTopic::default().with_partitions(partitions.collect());
        response.with_topic_name(name).with_topic_id(id_of(&topic))
    });
    topics.collect()
}

pub(super) async fn alter_offsets(
    call: &Call,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let altered = while_empty(call, &request.group_id, true, |shares| {
        let topics = request.topics.into_iter().map(|wanted| {
            let topic = call.topic(&wanted.topic_name);
            let partitions = wanted.partitions.iter().map(|wanted| {
                let moved = partition(&topic, wanted.partition_index).and_then(|(topic, bucket)| {
                    let (start, end) = (
                        Offset(wanted.start_offset as u64),
                        topic.bounds(bucket).map_or(Offset(0), |it| it.end),
                    );
                    (start <= end)
                        .then(|| shares.start_at((topic.id(), bucket), start))
                        .ok_or(Code::OffsetOutOfRange.into())
                });
                AlterShareGroupOffsetsResponsePartition::default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(moved.code())
            });
            let response =
                AlterShareGroupOffsetsResponseTopic::default().with_partitions(partitions.collect());
            response.with_topic_name(wanted.topic_name).with_topic_id(id_of(&topic))
        });
        topics.collect()
    });
    let altered = altered.await;
    AlterShareGroupOffsetsResponse::default()
        .with_error_code(altered.code())
        .with_responses(altered.unwrap_or_default())
}

pub(super) async fn delete_offsets(
    call: &Call,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let topics: Vec<_> = request.topics.iter().map(|wanted| call.topic(&wanted.topic_name)).collect();
    let deleted = async {
        let forget = |shares: &mut Shares| {
            topics.iter().flatten().flat_map(|topic| shares.forget(topic.id())).collect()
        };
        let removal = GroupChange::Remove(while_empty(call, &request.group_id, false, forget).await?);
        call.broker().change_group(&request.group_id, removal).await.map_err(Refusal::of_coordinator(true))
    };
    let deleted = deleted.await;
    let responses =
        request.topics.into_iter().zip(&topics).filter(|_| deleted.is_ok()).map(|(wanted, topic)| {
            let response = DeleteShareGroupOffsetsResponseTopic::default().with_topic_name(wanted.topic_name);
            response.with_topic_id(id_of(topic)).with_error_code(topic.code())
        });
    DeleteShareGroupOffsetsResponse::default()
        .with_responses(responses.collect())
        .with_error_code(deleted.code())
}

async fn while_empty<T>(
    call: &Call,
    group: &str,
    may_create: bool,
    act: impl FnOnce(&mut Shares) -> T,
) -> Answer<T> {
    call.groups()
        .change(group, |membership, _| match membership.shares(may_create)? {
            shares if shares.is_empty() => Ok(act(shares)),
            _ => Err(Code::NonEmptyGroup.into()),
        })
        .await
}

fn id_of(topic: &Answer<Topic>) -> Uuid {
    topic.as_ref().map_or(Uuid::nil(), |topic| topic_id(topic.id()))
}
