//! The requests that are served, in which versions, and by what.

mod cluster;
mod commits;
mod configs;
mod fetch;
mod group_admin;
mod json;
mod membership;
mod offsets;
mod produce;
mod reading;
mod records;
mod share_admin;
mod share_fetch;
mod topics;
mod transactions;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, BrokerId, SaslHandshakeResponse, TopicName};
use lough_common::{BucketId, Error, Result, TableId};
use lough_log_server::broker::{Broker, TableBucket, Topic};
use uuid::Uuid;

pub(crate) use self::topics::definition;
use crate::chunks::Chunks;
use crate::connection::Peer;
use crate::groups::{ClientInfo, Groups};
use crate::refusal::Answer;
use crate::wire::{Request, text};

const NODE: BrokerId = BrokerId(1);
/// Readers see only what is committed, so no new leader ever takes back what a client has seen.
const LEADER_EPOCH: i32 = 0;
/// The first half of every topic's id. The second is its table's.
const TOPIC_ID_PREFIX: u64 = u64::from_be_bytes(*b"Lough\0@\0");
/// What `kafka-features` shows. Clients go by the first to give each transaction an epoch (KIP-890).
const FEATURES: [(&str, i16); 3] = [("transaction.version", 2), ("group.version", 1), ("share.version", 1)];

/// A wait for a response. A producer that wants no acknowledgement gets none.
pub(crate) type Response = BoxFuture<'static, Result<Option<Chunks>>>;

pub(crate) struct Begun {
    pub response: Response,
    /// Whether the connection ends after it.
    pub is_last: bool,
}

/// One request, and whose it is.
struct Call {
    peer: Arc<Peer>,
    request: Request,
}

macro_rules! serve {
    ($($key:ident $versions:expr $(=> $answer:path)?;)*) => {
        const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[$((ApiKey::$key, $versions)),*];

        async fn answer(call: Call) -> Result<Chunks> {
            match call.request.key {
                $($(ApiKey::$key => call.request.respond(&$answer(&call, call.request.decode()?).boxed().await),)?)*
                ApiKey::Fetch => fetch::fetch(&call, call.request.decode()?).await,
                ApiKey::SaslHandshake => {
                    let refusal = SaslHandshakeResponse::default().with_error_code(Code::IllegalSaslState.code());
                    call.request.respond(&refusal)
                }
                key => Err(Error::invalid(format!("{key:?} is out of place here"))),
            }
        }
    };
}

serve! {
    // Versions before 3 have older record formats and are refused, but librdkafka compresses only if it sees 0.
    Produce 0..=13;
    Fetch 4..=18;
    ApiVersions 0..=4;
    SaslHandshake 0..=1;
    SaslAuthenticate 0..=2;
    Metadata 0..=13 => cluster::metadata;
    FindCoordinator 0..=6 => cluster::find_coordinator;
    DescribeCluster 0..=2 => cluster::describe;
    DescribeLogDirs 1..=3 => cluster::describe_log_dirs;
    ListPartitionReassignments 0..=0 => cluster::list_reassignments;
    ListOffsets 1..=11 => offsets::list;
    OffsetForLeaderEpoch 2..=4 => offsets::for_leader_epoch;
    DeleteRecords 0..=2 => offsets::delete_records;
    CreateTopics 2..=7 => topics::create;
    DeleteTopics 1..=6 => topics::delete;
    CreatePartitions 0..=3 => topics::grow;
    DescribeConfigs 1..=4 => configs::describe;
    AlterConfigs 0..=2 => configs::replace;
    IncrementalAlterConfigs 0..=1 => configs::alter;
    JoinGroup 0..=9 => membership::join;
    SyncGroup 0..=5 => membership::sync;
    Heartbeat 0..=4 => membership::heartbeat;
    LeaveGroup 0..=5 => membership::leave;
    ConsumerGroupHeartbeat 0..=1 => membership::consumer_heartbeat;
    OffsetCommit 2..=10 => commits::commit;
    OffsetFetch 1..=10 => commits::fetch;
    OffsetDelete 0..=0 => commits::delete;
    TxnOffsetCommit 0..=6 => commits::commit_in_transaction;
    ListGroups 0..=5 => group_admin::list;
    DescribeGroups 0..=6 => group_admin::describe;
    ConsumerGroupDescribe 0..=1 => group_admin::describe_consumers;
    DeleteGroups 0..=2 => group_admin::delete;
    ShareGroupHeartbeat 1..=1 => share_admin::heartbeat;
    ShareGroupDescribe 1..=1 => share_admin::describe;
    DescribeShareGroupOffsets 0..=1 => share_admin::describe_offsets;
    AlterShareGroupOffsets 0..=0 => share_admin::alter_offsets;
    DeleteShareGroupOffsets 0..=0 => share_admin::delete_offsets;
    ShareFetch 1..=2 => share_fetch::fetch;
    ShareAcknowledge 1..=2 => share_fetch::acknowledge;
    InitProducerId 0..=5 => transactions::init_producer;
    AddPartitionsToTxn 0..=3 => transactions::add_partitions;
    AddOffsetsToTxn 0..=4 => transactions::add_offsets;
    EndTxn 0..=5 => transactions::end;
    ListTransactions 0..=2 => transactions::list;
    DescribeTransactions 0..=0 => transactions::describe;
}

/// Starts on a request. Only a write does anything before those ahead of it have been answered.
pub(crate) async fn begin(peer: Arc<Peer>, request: Request) -> Result<Begun> {
    let response = match request.key {
        ApiKey::ApiVersions => std::future::ready(versions(&request).map(Some)).boxed(),
        key if !is_served(&request) => {
            return Err(Error::invalid(format!(
                "Lough does not serve {key:?} in version {}",
                request.version
            )));
        }
        ApiKey::Produce => return produce::produce(Call { peer, request }).await,
        _ => answer(Call { peer, request }).map(|response| response.map(Some)).boxed(),
    };
    Ok(Begun { response, is_last: false })
}

/// Answers `ApiVersions`. A client that is too new gets the list in version 0, and asks again.
pub(crate) fn versions(request: &Request) -> Result<Chunks> {
    let api = |(key, versions): &(ApiKey, RangeInclusive<i16>)| {
        let api = ApiVersion::default().with_api_key(*key as i16);
        api.with_min_version(*versions.start()).with_max_version(*versions.end())
    };
    let response = ApiVersionsResponse::default().with_api_keys(SERVED.iter().map(api).collect());
    if !is_served(request) {
        return request.in_version(0).respond(&response.with_error_code(Code::UnsupportedVersion.code()));
    } else if request.version < 3 {
        return request.respond(&response);
    }
    let supported = FEATURES.map(|(name, level)| {
        SupportedFeatureKey::default().with_name(text(name)).with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(text(name))
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    let response =
        response.with_supported_features(supported.into()).with_finalized_features(finalized.into());
    request.respond(&response.with_finalized_features_epoch(0))
}

fn is_served(request: &Request) -> bool {
    SERVED.iter().any(|(key, versions)| *key == request.key && versions.contains(&request.version))
}

impl Call {
    fn version(&self) -> i16 {
        self.request.version
    }

    fn broker(&self) -> &Broker {
        &self.peer.front.broker
    }

    fn groups(&self) -> &Groups {
        &self.peer.front.groups
    }

    fn client(&self) -> ClientInfo {
        ClientInfo { id: self.request.client_id.to_string(), host: format!("/{}", self.peer.address.ip()) }
    }

    fn topic(&self, name: &str) -> Answer<Topic> {
        self.broker().topic(name).ok_or(Code::UnknownTopicOrPartition.into())
    }

    /// For a request that names a topic by its id in newer versions.
    fn topic_or_id(&self, name: &str, id: Uuid) -> Answer<Topic> {
        match id.is_nil() {
            true => self.topic(name),
            false => {
                table_id(id).and_then(|id| self.broker().topic_by_id(id)).ok_or(Code::UnknownTopicId.into())
            }
        }
    }
}

pub(crate) fn topic_id(table: TableId) -> Uuid {
    Uuid::from_u64_pair(TOPIC_ID_PREFIX, table.0)
}

pub(crate) fn table_id(topic: Uuid) -> Option<TableId> {
    let (prefix, id) = topic.as_u64_pair();
    (prefix == TOPIC_ID_PREFIX).then_some(TableId(id))
}

/// A partition that exists, of a topic that does.
fn partition(topic: &Answer<Topic>, index: i32) -> Answer<(&Topic, BucketId)> {
    let (topic, bucket) = (topic.as_ref().map_err(Clone::clone)?, BucketId(index as u32));
    (bucket.0 < topic.table().bucket_count)
        .then_some((topic, bucket))
        .ok_or(Code::UnknownTopicOrPartition.into())
}

/// Kafka's bits for a set of operations, which a response has only if it was asked for them.
fn operations(is_asked: bool, operations: &[u8]) -> i32 {
    if is_asked { operations.iter().map(|operation| 1 << operation).sum() } else { i32::MIN }
}

/// The name, the id and the partitions of each topic that these buckets are in.
pub(crate) fn by_topic(
    broker: &Broker,
    buckets: impl Iterator<Item = TableBucket>,
) -> impl Iterator<Item = (TopicName, Uuid, Vec<i32>)> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    buckets.for_each(|(table, bucket)| tables.entry(table).or_default().push(bucket.0 as i32));
    tables.into_iter().filter_map(|(table, partitions)| {
        Some((text(broker.topic_by_id(table)?.table().name.topic()), topic_id(table), partitions))
    })
}
