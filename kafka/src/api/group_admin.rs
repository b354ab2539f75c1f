//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use itertools::Itertools;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_describe_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Call, by_topic, operations};
use crate::groups::Kind;
use crate::refusal::{Outcome, Refusal};
use crate::wire::text;

/// The numbers of all that can be done to a group.
pub(super) const GROUP_OPERATIONS: &[u8] = &[3, 6, 8, 10, 11];

pub(super) async fn list(call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes = |filter: &[StrBytes], it: &str| {
        filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(it))
    };
    let mut groups = Vec::new();
    for name in call.groups().names() {
        let listed = call.groups().inspect(&name, |membership| {
            let (kind, protocol_type, state) = match &membership.kind {
                Kind::Classic(group) => ("classic", group.protocol_type(), group.state()),
                Kind::Consumers(group) => ("consumer", "consumer", group.state()),
                Kind::Shares(group) => ("share", "share", group.state()),
            };
            let listed =
                ListedGroup::default().with_group_id(text(&name)).with_protocol_type(text(protocol_type));
            Ok(listed.with_group_type(text(kind)).with_group_state(text(state)))
        });
        groups.extend(listed.await);
    }
    groups.retain(|it| {
        passes(&request.states_filter, &it.group_state) && passes(&request.types_filter, &it.group_type)
    });
    ListGroupsResponse::default().with_groups(groups)
}

pub(super) async fn describe(call: &Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let (mut groups, allowed) =
        (Vec::new(), operations(request.include_authorized_operations, GROUP_OPERATIONS));
    for name in request.groups.into_iter().unique() {
        let described = call.groups().inspect(&name, |membership| match &membership.kind {
            Kind::Classic(group) => Ok(group.describe()),
            _ => Err(Refusal::new(Code::GroupIdNotFound, "The group is not a classic group.")),
        });
        let dead = describe_groups_response::DescribedGroup::default().with_group_state(text("Dead"));
        let described = match described.await {
            Ok(described) => described,
            // Before version 6, a group that is not there is no error.
            Err(_) if call.version() < 6 => dead,
            Err(Refusal { code, message }) => dead.with_error_code(code.code()).with_error_message(message),
        };
        groups.push(described.with_group_id(name).with_authorized_operations(allowed));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

pub(super) async fn describe_consumers(
    call: &Call,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let (mut groups, allowed) =
        (Vec::new(), operations(request.include_authorized_operations, GROUP_OPERATIONS));
    let named = |buckets: Vec<_>| {
        let topics = by_topic(call.broker(), buckets.into_iter()).map(|(name, id, partitions)| {
            TopicPartitions::default().with_topic_name(name).with_topic_id(id).with_partitions(partitions)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    };
    for name in request.group_ids.into_iter().unique() {
        let described = call.groups().inspect(&name, |membership| match &membership.kind {
            Kind::Consumers(group) => Ok(group.describe(named)),
            _ => Err(Refusal::new(Code::GroupIdNotFound, "The group is not a consumer group.")),
        });
        let described = described.await.unwrap_or_else(|Refusal { code, message }| {
            consumer_group_describe_response::DescribedGroup::default()
                .with_error_code(code.code())
                .with_error_message(message)
        });
        groups.push(described.with_group_id(name).with_authorized_operations(allowed));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

pub(super) async fn delete(call: &Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut results = Vec::new();
    for name in request.groups_names {
        let deleted = call.groups().delete(&name, i64::MAX).await;
        results.push(DeletableGroupResult::default().with_group_id(name).with_error_code(deleted.code()));
    }
    DeleteGroupsResponse::default().with_results(results)
}
