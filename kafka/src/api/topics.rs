//! CreateTopics, DeleteTopics and CreatePartitions.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::*;
use lough_common::{Table, TableDefinition, TableId, TableName, kafka, limits};
use lough_log_server::broker::Topic;

use super::{Call, NODE, configs, topic_id};
use crate::offsets_topic;
use crate::refusal::{Answer, Outcome, Refusal};
use crate::wire::text;

/// Topics of one request that are created at a time.
const AT_ONCE: usize = 64;

/// The table of a new topic with this name.
pub(super) fn table_name(topic: &str) -> Answer<TableName> {
    let name = TableName::new(kafka::DATABASE, topic);
    name.check().map(|()| name).map_err(Refusal::of_topic(Code::InvalidTopicException))
}

pub(crate) fn definition(partitions: u32) -> TableDefinition {
    TableDefinition::new(kafka::fields()).option("bucket", partitions)
}

/// Kafka's clients cannot tell a typed table from a topic, and must not take its rows away by mistake.
pub(super) fn check_raw(topic: &Topic, remedy: &str) -> Answer<()> {
    let name = &topic.table().name;
    let refusal = || Refusal::new(Code::PolicyViolation, format!("{name} is a typed table; {remedy}"));
    name.is_topic().then_some(()).ok_or_else(refusal)
}

pub(super) async fn create(call: &Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut counts = HashMap::new();
    request.topics.iter().for_each(|topic| *counts.entry(topic.name.clone()).or_insert(0) += 1);
    let (counts, validate_only) = (&counts, request.validate_only);
    let result = move |topic: CreatableTopic| async move {
        let created = match counts[&topic.name] {
            1 => create_one(call, &topic, validate_only).await,
            _ => Err(Refusal::new(Code::InvalidRequest, "the request names the topic twice")),
        };
        let result = CreatableTopicResult::default().with_name(topic.name).with_error_code(created.code());
        let result = result.with_error_message(created.message());
        let Ok(table) = created else { return result };
        let config = |config: configs::Config| {
            let entry = CreatableTopicConfigs::default()
                .with_name(text(config.name))
                .with_value(Some(text(config.value)));
            entry.with_config_source(config.source)
        };
        result
            .with_topic_id(if validate_only { uuid::Uuid::nil() } else { topic_id(table.id) })
            .with_num_partitions(table.bucket_count as i32)
            .with_replication_factor(1)
            .with_configs(Some(configs::of_table(&table).into_iter().map(config).collect()))
    };
    let results = stream::iter(request.topics).map(result).buffered(AT_ONCE);
    CreateTopicsResponse::default().with_topics(results.collect().await)
}

async fn create_one(call: &Call, topic: &CreatableTopic, validate_only: bool) -> Answer<Arc<Table>> {
    let name = table_name(&topic.name)?;
    if name.table == offsets_topic::NAME && call.topic(&topic.name).is_err() {
        return Err(Refusal::new(Code::InvalidTopicException, "the node creates this topic by itself"));
    } else if call.topic(&topic.name).is_ok() {
        return Err(Refusal::new(
            Code::TopicAlreadyExists,
            format!("Topic '{}' already exists.", name.table),
        ));
    }
    let mut definition = definition(partition_count(call, topic)?);
    for config in &topic.configs {
        let (key, value) = configs::entry(&config.name, config.value.as_deref())?;
        configs::check_names([&key].into_iter())?;
        definition = definition.option(key, value);
    }
    let table = Table::new(TableId(0), name.clone(), definition.clone(), 0)
        .map_err(Refusal::of_topic(Code::InvalidConfig))?;
    if validate_only {
        return Ok(Arc::new(table));
    }
    call.peer
        .front
        .admin
        .create_table(&name, definition)
        .await
        .map_err(Refusal::of_topic(Code::InvalidTopicException))
}

fn partition_count(call: &Call, topic: &CreatableTopic) -> Answer<u32> {
    let mut assigned: Vec<i32> = topic.assignments.iter().map(|it| it.partition_index).collect();
    assigned.sort_unstable();
    match (topic.num_partitions, topic.replication_factor, assigned.len()) {
        (-1, -1 | 1, 0) => Ok(call.peer.front.config.partitions),
        (count, -1 | 1, 0) => checked_count(count),
        (_, factor, 0) => Err(Refusal::new(
            Code::InvalidReplicationFactor,
            format!("the cluster has one node, so the replication factor is 1, not {factor}"),
        )),
        (-1, -1, count) if assigned.into_iter().eq(0..count as i32) => {
            check_assigned(topic.assignments.iter().map(|it| &it.broker_ids)).and(checked_count(count as i32))
        }
        (-1, -1, _) => {
            Err(Refusal::new(Code::InvalidReplicaAssignment, "number the partitions from 0, without gaps"))
        }
        _ => Err(Refusal::new(Code::InvalidRequest, "give either counts or an assignment of replicas")),
    }
}

fn checked_count(count: i32) -> Answer<u32> {
    let refusal =
        || Refusal::new(Code::InvalidPartitions, format!("a topic has 1 to {} partitions", limits::BUCKETS));
    u32::try_from(count).ok().filter(|count| (1..=limits::BUCKETS).contains(count)).ok_or_else(refusal)
}

fn check_assigned<'a>(mut replicas: impl Iterator<Item = &'a Vec<BrokerId>>) -> Answer<()> {
    let refusal = || Refusal::new(Code::InvalidReplicaAssignment, format!("the only broker is {}", NODE.0));
    replicas.all(|replicas| *replicas == [NODE]).then_some(()).ok_or_else(refusal)
}

pub(super) async fn delete(call: &Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let named = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut results = Vec::new();
    for DeleteTopicState { mut name, topic_id: mut id, .. } in request.topics.into_iter().chain(named) {
        let deleted = async {
            let topic = call.topic_or_id(name.as_ref().map_or("", |name| name.as_str()), id)?;
            let table = topic.table();
            (name, id) = (Some(text(table.name.topic())), topic_id(table.id));
            check_raw(&topic, "remove it with DROP TABLE")?;
            call.peer
                .front
                .admin
                .drop_table(&table.name)
                .await
                .map_err(Refusal::of_topic(Code::InvalidRequest))
        };
        let deleted = deleted.await;
        let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
        results.push(result.with_error_code(deleted.code()).with_error_message(deleted.message()));
    }
    DeleteTopicsResponse::default().with_responses(results)
}

pub(super) async fn grow(call: &Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let mut results = Vec::new();
    for topic in request.topics {
        let grown = grow_one(call, &topic, request.validate_only).await;
        let result = CreatePartitionsTopicResult::default().with_name(topic.name);
        results.push(result.with_error_code(grown.code()).with_error_message(grown.message()));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow_one(call: &Call, wanted: &CreatePartitionsTopic, validate_only: bool) -> Answer<()> {
    let (table, count) = (call.topic(&wanted.name)?.table(), checked_count(wanted.count)?);
    if count <= table.bucket_count {
        let message = format!("the topic has {} partitions, and can only get more", table.bucket_count);
        return Err(Refusal::new(Code::InvalidPartitions, message));
    }
    if let Some(assignments) = wanted.assignments.as_ref().filter(|assignments| !assignments.is_empty()) {
        check_assigned(assignments.iter().map(|it| &it.broker_ids))?;
        if assignments.len() != (count - table.bucket_count) as usize {
            return Err(Refusal::new(
                Code::InvalidReplicaAssignment,
                "give one assignment for each new partition",
            ));
        }
    }
    if !validate_only {
        call.peer
            .front
            .admin
            .rescale(&table.name, count)
            .await
            .map_err(Refusal::of_topic(Code::InvalidPartitions))?;
    }
    Ok(())
}
