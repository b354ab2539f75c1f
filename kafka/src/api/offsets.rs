//! ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::*;
use lough_common::{BucketId, Offset};
use lough_log_server::broker::{self, Bounds, Topic};

use super::{Call, LEADER_EPOCH, partition, topics};
use crate::refusal::{Answer, Outcome, Refusal};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;

pub(super) async fn list(call: &Call, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut topics = Vec::new();
    for wanted in request.topics {
        let (topic, mut partitions) = (call.topic(&wanted.name), Vec::new());
        for wanted in wanted.partitions {
            let found = find(&topic, &wanted, request.isolation_level == 1).await;
            let response =
                ListOffsetsPartitionResponse::default().with_partition_index(wanted.partition_index);
            partitions.push(match found {
                Ok(Some((offset, time_ms))) => response
                    .with_offset(offset.0 as i64)
                    .with_timestamp(time_ms)
                    .with_leader_epoch(if call.version() >= 4 { LEADER_EPOCH } else { -1 }),
                nothing => response.with_error_code(nothing.code()),
            });
        }
        topics.push(ListOffsetsTopicResponse::default().with_name(wanted.name).with_partitions(partitions));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn find(
    topic: &Answer<Topic>,
    wanted: &ListOffsetsPartition,
    committed: bool,
) -> Answer<Option<(Offset, i64)>> {
    let (topic, bucket, bounds) = locate(topic, wanted.partition_index, wanted.current_leader_epoch)?;
    let time_ms = match wanted.timestamp {
        LATEST => return Ok(Some((bounds.end_for(committed), -1))),
        EARLIEST | EARLIEST_LOCAL => return Ok(Some((bounds.start, -1))),
        MAX_TIMESTAMP => None,
        // The others ask about Kafka's remote storage, which has nothing.
        ..0 => return Ok(None),
        time_ms => Some(time_ms),
    };
    let topic = topic.clone();
    let found = broker::blocking(move || topic.seek(bucket, time_ms)).await;
    Ok(found
        .map_err(Refusal::of_topic(Code::InvalidRequest))?
        .filter(|(offset, _)| *offset < bounds.end_for(committed)))
}

pub(super) async fn for_leader_epoch(
    call: &Call,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let result = |wanted: OffsetForLeaderTopic| {
        let topic = call.topic(&wanted.topic);
        let end = |wanted: &OffsetForLeaderPartition| {
            let end = EpochEndOffset::default().with_partition(wanted.partition);
            match locate(&topic, wanted.partition, wanted.current_leader_epoch) {
                Ok((.., bounds)) if wanted.leader_epoch >= LEADER_EPOCH => {
                    end.with_leader_epoch(LEADER_EPOCH).with_end_offset(bounds.end.0 as i64)
                }
                unknown => end.with_error_code(unknown.code()),
            }
        };
        OffsetForLeaderTopicResult::default()
            .with_partitions(wanted.partitions.iter().map(end).collect())
            .with_topic(wanted.topic)
    };
    OffsetForLeaderEpochResponse::default().with_topics(request.topics.into_iter().map(result).collect())
}

pub(super) async fn delete_records(call: &Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut topics = Vec::new();
    for wanted in request.topics {
        let (topic, mut partitions) = (call.topic(&wanted.name), Vec::new());
        for wanted in wanted.partitions {
            let start = delete(&topic, &wanted).await;
            let result = DeleteRecordsPartitionResult::default().with_partition_index(wanted.partition_index);
            partitions.push(
                result.with_error_code(start.code()).with_low_watermark(start.map_or(-1, |it| it.0 as i64)),
            );
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(wanted.name).with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

/// Returns where the partition starts afterwards.
async fn delete(topic: &Answer<Topic>, wanted: &DeleteRecordsPartition) -> Answer<Offset> {
    let (topic, bucket, bounds) = locate(topic, wanted.partition_index, LEADER_EPOCH)?;
    topics::check_raw(topic, "use DELETE")?;
    let cleanup = topic.table().options.cleanup;
    let offset = if wanted.offset == LATEST { bounds.end } else { Offset(wanted.offset as u64) };
    if cleanup.compacts && !cleanup.deletes {
        return Err(Code::PolicyViolation.into());
    } else if offset > bounds.start {
        topic.delete_before(bucket, offset).await.map_err(Refusal::of_topic(Code::InvalidRequest))?;
    }
    Ok(offset.max(bounds.start))
}

fn locate(topic: &Answer<Topic>, index: i32, leader_epoch: i32) -> Answer<(&Topic, BucketId, Bounds)> {
    let (topic, bucket) = partition(topic, index)?;
    if leader_epoch > LEADER_EPOCH {
        return Err(Code::UnknownLeaderEpoch.into());
    }
    Ok((topic, bucket, topic.bounds(bucket).map_err(Refusal::of_topic(Code::InvalidRequest))?))
}
