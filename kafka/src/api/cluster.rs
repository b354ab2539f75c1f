//! Metadata, FindCoordinator, DescribeCluster, DescribeLogDirs and ListPartitionReassignments. The one node leads
//! and coordinates everything.

use std::collections::BTreeMap;

use itertools::Itertools;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use lough_common::{BucketId, Table};

use super::{Call, LEADER_EPOCH, NODE, operations, topic_id, topics};
use crate::offsets_topic;
use crate::refusal::{Answer, Outcome};
use crate::wire::text;

/// Every client may do everything. These are the numbers of all that can be done to a topic, and to the cluster.
const TOPIC_OPERATIONS: &[u8] = &[3, 4, 5, 6, 7, 8, 10, 11];
const CLUSTER_OPERATIONS: &[u8] = &[5, 7, 8, 9, 10, 11, 12];

pub(super) async fn metadata(call: &Call, request: MetadataRequest) -> MetadataResponse {
    let mut topics = Vec::new();
    // In version 0, an empty list asks for all.
    match request.topics.filter(|wanted| call.version() > 0 || !wanted.is_empty()) {
        None => topics.extend(call.broker().tables().iter().map(|table| describe_topic(table))),
        Some(wanted) => {
            // An id decides, whatever name comes with it.
            let identity =
                |it: &MetadataRequestTopic| (it.topic_id, it.name.clone().filter(|_| it.topic_id.is_nil()));
            for topic in wanted.into_iter().unique_by(identity) {
                let found = find_or_create(call, &topic, request.allow_auto_topic_creation).await;
                let missing = MetadataResponseTopic::default().with_error_code(found.code());
                topics.push(
                    found.unwrap_or_else(|_| missing.with_name(topic.name).with_topic_id(topic.topic_id)),
                );
            }
        }
    }
    let allowed = operations(request.include_topic_authorized_operations, TOPIC_OPERATIONS);
    topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = allowed);
    let (host, port) = endpoint(call);
    MetadataResponse::default()
        .with_brokers(vec![
            MetadataResponseBroker::default().with_node_id(NODE).with_host(host).with_port(port),
        ])
        .with_cluster_id(Some(call.peer.front.cluster_id.clone()))
        .with_controller_id(NODE)
        .with_topics(topics)
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}

async fn find_or_create(
    call: &Call,
    wanted: &MetadataRequestTopic,
    may_create: bool,
) -> Answer<MetadataResponseTopic> {
    let (name, config) = (wanted.name.as_ref().map_or("", |name| name.as_str()), &call.peer.front.config);
    if wanted.topic_id.is_nil() && call.topic(name).is_err() {
        let table = topics::table_name(name)?;
        if name == offsets_topic::NAME {
            offsets_topic::ensure(&call.peer.front).await;
        } else if may_create && config.creates_topics {
            let created =
                call.peer.front.admin.create_table(&table, topics::definition(config.partitions)).await;
            // Another client may have been quicker.
            if created.is_err_and(|error| !error.is_retryable()) && call.topic(name).is_err() {
                return Err(Code::InvalidTopicException.into());
            }
        }
    }
    Ok(describe_topic(&call.topic_or_id(name, wanted.topic_id)?.table()))
}

fn describe_topic(table: &Table) -> MetadataResponseTopic {
    let partition = |bucket: BucketId| {
        MetadataResponsePartition::default()
            .with_partition_index(bucket.0 as i32)
            .with_leader_id(NODE)
            .with_leader_epoch(LEADER_EPOCH)
            .with_replica_nodes(vec![NODE])
            .with_isr_nodes(vec![NODE])
    };
    MetadataResponseTopic::default()
        .with_name(Some(text(table.name.topic())))
        .with_topic_id(topic_id(table.id))
        .with_is_internal(table.is_topic() && table.name.table == offsets_topic::NAME)
        .with_partitions(table.buckets().map(partition).collect())
}

pub(super) async fn find_coordinator(
    call: &Call,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    // The first two kinds are groups and transactions.
    if request.key_type == 0 {
        offsets_topic::ensure(&call.peer.front).await;
    }
    let code = if matches!(request.key_type, 0 | 1) { 0 } else { Code::InvalidRequest.code() };
    let ((host, port), response) =
        (endpoint(call), FindCoordinatorResponse::default().with_error_message(None));
    if call.version() < 4 {
        return response.with_error_code(code).with_node_id(NODE).with_host(host).with_port(port);
    }
    let this =
        Coordinator::default().with_node_id(NODE).with_host(host).with_port(port).with_error_code(code);
    let coordinator = |key| this.clone().with_key(key).with_error_message(None);
    response.with_coordinators(request.coordinator_keys.into_iter().map(coordinator).collect())
}

pub(super) async fn describe(call: &Call, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let ((host, port), response) = (endpoint(call), DescribeClusterResponse::default());
    if request.endpoint_type != response.endpoint_type {
        return response.with_error_code(Code::MismatchedEndpointType.code());
    }
    response
        .with_cluster_id(call.peer.front.cluster_id.clone())
        .with_controller_id(NODE)
        .with_brokers(vec![
            DescribeClusterBroker::default().with_broker_id(NODE).with_host(host).with_port(port),
        ])
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}

pub(super) async fn describe_log_dirs(
    call: &Call,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let all = |table: &Table| (text(table.name.topic()), (0..table.bucket_count as i32).collect());
    let wanted: BTreeMap<TopicName, Vec<i32>> = match request.topics {
        Some(topics) => topics.into_iter().map(|topic| (topic.topic, topic.partitions)).collect(),
        None => call.broker().tables().iter().map(|table| all(table)).collect(),
    };
    let topics = wanted.into_iter().filter_map(|(name, indexes)| {
        let topic = call.topic(&name).ok()?;
        let partitions = indexes.into_iter().filter_map(|index| {
            let size_bytes = topic.size_bytes(BucketId(index as u32)).ok()?;
            Some(
                DescribeLogDirsPartition::default()
                    .with_partition_index(index)
                    .with_partition_size(size_bytes as i64),
            )
        });
        Some(DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions.collect()))
    });
    let folder =
        DescribeLogDirsResult::default().with_log_dir(text(call.broker().log_folder().to_string_lossy()));
    DescribeLogDirsResponse::default().with_results(vec![folder.with_topics(topics.collect())])
}

/// No partition ever moves between nodes. Kafka's tool asks whenever it describes a topic.
pub(super) async fn list_reassignments(
    _: &Call,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    ListPartitionReassignmentsResponse::default().with_error_message(None)
}

fn endpoint(call: &Call) -> (StrBytes, i32) {
    let (host, port) = &call.peer.advertised;
    (text(host), (*port).into())
}
