//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, and ConsumerGroupHeartbeat, which stands for all four in KIP-848.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use lough_common::TableId;
use lough_log_server::broker::Broker;
use regex::Regex;
use tokio::sync::oneshot;

use super::Call;
use crate::groups::{Classic, Topics, Uptime};
use crate::refusal::{Answer, Outcome, Refusal};

pub(super) async fn join(call: &Call, request: JoinGroupRequest) -> JoinGroupResponse {
    let (name, member_id) = (request.group_id.clone(), request.member_id.clone());
    let joining = call.groups().change(&name, |membership, now| {
        if name.is_empty() {
            return Err(Code::InvalidGroupId.into());
        }
        membership.classic(true).ok_or(Code::InconsistentGroupProtocol)?.join(
            request,
            call.version(),
            call.client(),
            now,
        )
    });
    let refused = |refusal: Refusal| {
        JoinGroupResponse::default().with_error_code(refusal.code.code()).with_member_id(member_id)
    };
    awaited(joining.await).await.unwrap_or_else(refused)
}

pub(super) async fn sync(call: &Call, request: SyncGroupRequest) -> SyncGroupResponse {
    let syncing = as_member(call, &request.group_id.clone(), |group, now| group.sync(request, now)).await;
    awaited(syncing)
        .await
        .unwrap_or_else(|refusal| SyncGroupResponse::default().with_error_code(refusal.code.code()))
}

pub(super) async fn heartbeat(call: &Call, request: HeartbeatRequest) -> HeartbeatResponse {
    let heard = as_member(call, &request.group_id, |group, now| group.heartbeat(&request, now)).await;
    HeartbeatResponse::default().with_error_code(heard.code())
}

pub(super) async fn leave(call: &Call, request: LeaveGroupRequest) -> LeaveGroupResponse {
    // From version 3 several may leave at once.
    if call.version() < 3 {
        let left =
            as_member(call, &request.group_id, |group, now| group.leave(&request.member_id, None, now)).await;
        return LeaveGroupResponse::default().with_error_code(left.code());
    }
    let left = call.groups().change(&request.group_id, |membership, now| {
        let leave = |MemberIdentity { member_id, group_instance_id, .. }| {
            let left = membership.leave(&member_id, group_instance_id.as_deref(), now);
            let response = MemberResponse::default().with_error_code(left.code());
            response.with_member_id(member_id).with_group_instance_id(group_instance_id)
        };
        Ok(request.members.into_iter().map(leave).collect())
    });
    let left = left.await;
    LeaveGroupResponse::default().with_error_code(left.code()).with_members(left.unwrap_or_default())
}

pub(super) async fn consumer_heartbeat(
    call: &Call,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let heard = call.groups().change(&request.group_id, |membership, now| {
        match membership.consumers(request.member_epoch == 0) {
            _ if request.group_id.is_empty() => {
                Err(Refusal::new(Code::InvalidRequest, "the group's id is empty"))
            }
            Some(group) => group.heartbeat(
                &request,
                call.client(),
                call.broker(),
                (&call.groups().config(&request.group_id)?, now),
            ),
            None if request.member_epoch != 0 => Err(Code::UnknownMemberId.into()),
            None => Err(Refusal::new(
                Code::GroupIdNotFound,
                "the group is a share group, or has members on the classic protocol",
            )),
        }
    });
    heard.await.unwrap_or_else(|Refusal { code, message }| {
        ConsumerGroupHeartbeatResponse::default().with_error_code(code.code()).with_error_message(message)
    })
}

async fn as_member<T>(
    call: &Call,
    group: &str,
    act: impl FnOnce(&mut Classic, Uptime) -> Answer<T>,
) -> Answer<T> {
    call.groups()
        .change(group, |membership, now| act(membership.classic(false).ok_or(Code::UnknownMemberId)?, now))
        .await
}

async fn awaited<T>(response: Answer<oneshot::Receiver<Answer<T>>>) -> Answer<T> {
    response?.await.map_err(|_| Code::CoordinatorNotAvailable)?
}

impl Topics for Broker {
    fn version(&self) -> u64 {
        self.tables_version()
    }

    fn find(&self, names: &BTreeSet<String>, pattern: Option<&Regex>) -> Vec<(TableId, u32)> {
        let mut tables: Vec<_> = names.iter().filter_map(|name| Some(self.topic(name)?.table())).collect();
        if let Some(pattern) = pattern {
            tables.extend(self.tables().into_iter().filter(|table| pattern.is_match(&table.name.topic())));
        }
        tables.iter().map(|table| (table.id, table.bucket_count)).collect()
    }
}
