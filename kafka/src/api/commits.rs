//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete. The newest versions name topics by id, and from
//! version 8 one fetch is for many groups.

use itertools::Itertools;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use lough_log_server::broker::{Bookmark, Enlistment, GroupChange, Identity, TableBucket};
use uuid::Uuid;

use super::{Call, by_topic, partition, transactions};
use crate::groups::{Committer, Kind, Membership};
use crate::refusal::{Answer, Outcome, Refusal};
use crate::wire::text;

const METADATA_BYTES: usize = 4 << 10;

type Entry = Answer<(TableBucket, Bookmark)>;

/// Answers either kind of commit, whose requests and responses have the same fields under other types.
macro_rules! commit {
    ($call:ident, $request:ident, $transaction:expr, $Response:ident, $Topic:ident, $Partition:ident) => {{
        let mut entries = Vec::new();
        for wanted in &$request.topics {
            let topic = $call.topic_or_id(&wanted.name, wanted.topic_id);
            entries.extend(wanted.partitions.iter().map(|it| {
                let (topic, bucket) = partition(&topic, it.partition_index)?;
                Ok((
                    (topic.id(), bucket),
                    bookmark(it.committed_offset, it.committed_leader_epoch, &it.committed_metadata)?,
                ))
            }));
        }
        let transaction = $transaction;
        let by = Committer {
            member_id: &$request.member_id,
            instance_id: $request.group_instance_id.as_deref(),
            generation: $request.generation_id_or_member_epoch,
            is_transactional: transaction.is_some(),
        };
        let (stored, mut entries) =
            (store($call, &$request.group_id, by, transaction, &entries).await, entries.into_iter());
        let topics = $request.topics.into_iter().map(|wanted| {
            let partitions = wanted.partitions.iter().zip(&mut entries).map(|(wanted, entry)| {
                let code = entry.and(stored.clone()).code();
                $Partition::default().with_partition_index(wanted.partition_index).with_error_code(code)
            });
            $Topic::default()
                .with_partitions(partitions.collect())
                .with_name(wanted.name)
                .with_topic_id(wanted.topic_id)
        });
        $Response::default().with_topics(topics.collect())
    }};
}

pub(super) async fn commit(call: &Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let none: Option<(Enlistment, Identity)> = None;
    commit!(
        call,
        request,
        none,
        OffsetCommitResponse,
        OffsetCommitResponseTopic,
        OffsetCommitResponsePartition
    )
}

pub(super) async fn commit_in_transaction(
    call: &Call,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let into = Enlistment { id: &request.transactional_id, widens: call.version() >= 5 };
    let transaction = Some((into, transactions::identity(request.producer_id, request.producer_epoch)));
    commit!(
        call,
        request,
        transaction,
        TxnOffsetCommitResponse,
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition
    )
}

fn bookmark(offset: i64, leader_epoch: i32, metadata: &Option<StrBytes>) -> Answer<Bookmark> {
    let metadata = Some(metadata.as_deref().unwrap_or_default()).filter(|it| it.len() <= METADATA_BYTES);
    Ok(Bookmark {
        offset,
        leader_epoch,
        metadata: metadata.ok_or(Code::OffsetMetadataTooLarge)?.to_owned().into(),
    })
}

async fn store(
    call: &Call,
    group: &str,
    by: Committer<'_>,
    transaction: Option<(Enlistment<'_>, Identity)>,
    entries: &[Entry],
) -> Answer<()> {
    let bookmarks: Vec<_> = entries.iter().flatten().cloned().collect();
    let _admitted =
        call.groups().admit(group, by, &Vec::from_iter(bookmarks.iter().map(|(bucket, _)| *bucket))).await?;
    let stored = match transaction {
        _ if bookmarks.is_empty() => Ok(()),
        Some((into, producer)) => call.broker().commit_in(into, producer, group, bookmarks).await,
        None => call.broker().change_group(group, GroupChange::Commit(bookmarks, None)).await,
    };
    stored.map_err(Refusal::of_coordinator(false))
}

pub(super) async fn fetch(call: &Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version() < 8 {
        let wanted = request
            .topics
            .map(|all| all.into_iter().map(|it| (it.name, Uuid::nil(), it.partition_indexes)).collect());
        let older = |it: OffsetFetchResponsePartitions| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_committed_offset(it.committed_offset)
                .with_committed_leader_epoch(it.committed_leader_epoch)
                .with_metadata(it.metadata)
                .with_error_code(it.error_code)
        };
        let topics =
            committed(call, &request.group_id, wanted, request.require_stable).await.into_iter().map(|it| {
                OffsetFetchResponseTopic::default()
                    .with_name(it.name)
                    .with_partitions(it.partitions.into_iter().map(older).collect())
            });
        return OffsetFetchResponse::default().with_topics(topics.collect());
    }
    let mut groups = Vec::new();
    for group in request.groups.into_iter().unique_by(|it| it.group_id.clone()) {
        let wanted = group
            .topics
            .map(|all| all.into_iter().map(|it| (it.name, it.topic_id, it.partition_indexes)).collect());
        let topics = committed(call, &group.group_id, wanted, request.require_stable).await;
        groups.push(OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_topics(topics));
    }
    OffsetFetchResponse::default().with_groups(groups)
}

/// A group's offsets in these partitions, or in all that it has any in.
async fn committed(
    call: &Call,
    group: &str,
    wanted: Option<Vec<(TopicName, Uuid, Vec<i32>)>>,
    require_stable: bool,
) -> Vec<OffsetFetchResponseTopics> {
    call.groups().settle(group).await;
    let (bookmarks, unsettled) = call.broker().with_groups(|all| {
        all.get(group)
            .filter(|it| !Membership::is_of_shares(it))
            .map(|it| (it.bookmarks.clone(), it.unsettled()))
            .unwrap_or_default()
    });
    let wanted = wanted.unwrap_or_else(|| by_topic(call.broker(), bookmarks.keys().copied()).collect());
    let mut seen = std::collections::HashSet::new();
    let topics = wanted.into_iter().map(|(name, id, mut indexes)| {
        let topic = call.topic_or_id(&name, id);
        // Each answer may have kilobytes of metadata, so none is given twice.
        indexes.retain(|&index| topic.as_ref().map_or(true, |topic| seen.insert((topic.id(), index))));
        let partitions = indexes.into_iter().map(|index| {
            let none = OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_committed_offset(-1);
            match partition(&topic, index).map(|(topic, bucket)| (topic.id(), bucket)) {
                Ok(bucket) if require_stable && unsettled.contains(&bucket) => {
                    none.with_error_code(Code::UnstableOffsetCommit.code())
                }
                Ok(bucket) if let Some(found) = bookmarks.get(&bucket) => none
                    .with_committed_offset(found.offset)
                    .with_committed_leader_epoch(found.leader_epoch)
                    .with_metadata(Some(text(String::from_utf8_lossy(&found.metadata)))),
                Err(Refusal { code: code @ Code::UnknownTopicId, .. }) => none.with_error_code(code.code()),
                _ => none,
            }
        });
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.collect())
            .with_name(name)
            .with_topic_id(id)
    });
    topics.collect()
}

pub(super) async fn delete(call: &Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let are_read = call.groups().inspect(&request.group_id, |membership| {
        let is_read = |topic: &offset_delete_request::OffsetDeleteRequestTopic| match &membership.kind {
            Kind::Classic(group) => group.reads(&topic.name),
            Kind::Consumers(group) => Ok(group.reads(&topic.name)),
            Kind::Shares(_) => Err(Code::GroupIdNotFound.into()),
        };
        request.topics.iter().map(is_read).collect::<Answer<Vec<_>>>()
    });
    let (are_read, mut buckets, mut topics) = (are_read.await, Vec::new(), Vec::new());
    for (wanted, &is_read) in request.topics.iter().zip(are_read.iter().flatten()) {
        let topic = call
            .topic(&wanted.name)
            .and_then(|it| if is_read { Err(Code::GroupSubscribedToTopic.into()) } else { Ok(it) });
        let partitions = wanted.partitions.iter().map(|wanted| {
            let found = partition(&topic, wanted.partition_index)
                .map(|(topic, bucket)| buckets.push((topic.id(), bucket)));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(found.code())
        });
        topics.push(
            OffsetDeleteResponseTopic::default()
                .with_name(wanted.name.clone())
                .with_partitions(partitions.collect()),
        );
    }
    let removed = match are_read {
        Ok(_) => call
            .broker()
            .change_group(&request.group_id, GroupChange::Remove(buckets))
            .await
            .map_err(Refusal::of_coordinator(false)),
        Err(refusal) => Err(refusal),
    };
    OffsetDeleteResponse::default().with_error_code(removed.code()).with_topics(topics)
}
