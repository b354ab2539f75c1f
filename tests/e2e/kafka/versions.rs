//! Every version that is advertised gets an answer, about things that exist and things that do not.

use std::collections::BTreeMap;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::wire::{Kafka, batch, decode, text};

/// A message with these fields set.
macro_rules! make {
    ($type:ty $(, $field:ident = $value:expr)* $(,)?) => {{
        #[allow(unused_mut)]
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

struct Tour {
    kafka: Kafka,
    unvisited: BTreeMap<i16, std::ops::RangeInclusive<i16>>,
}

impl Tour {
    async fn visit<R: Request>(&mut self, request: impl Fn(i16, &str) -> R) -> Vec<R::Response> {
        let mut responses = Vec::new();
        // The library has no more of those versions that are advertised only for librdkafka's sake.
        for version in self.unvisited.remove(&R::KEY).unwrap().filter(|version| *version >= R::VERSIONS.min) {
            responses.push(self.kafka.ask(version, request(version, "known")).await);
            self.kafka.ask(version, request(version, "un known")).await;
        }
        responses
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_advertised_version_is_answered() {
    let mut kafka = Kafka::start().await;
    kafka.create("known", 1, &[]).await;
    let apis = kafka.ask(4, ApiVersionsRequest::default()).await.api_keys;
    let id = kafka.ask(12, make!(MetadataRequest, topics = None)).await.topics[0].topic_id;
    let id_from = |first: i16, version: i16| if version >= first { id } else { Default::default() };
    let mut tour = Tour {
        kafka,
        unvisited: apis.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect(),
    };

    tour.visit(|_, _| ApiVersionsRequest::default()).await;
    tour.visit(|_, name| {
        make!(
            MetadataRequest,
            topics = Some(vec![make!(metadata_request::MetadataRequestTopic, name = Some(text(name)))])
        )
    })
    .await;
    let produced = tour.visit(|version, name| {
        let mut request = Kafka::produce_request(name, 0, batch(&["a=1"]).bytes().clone());
        request.topic_data[0].topic_id = id_from(13, version);
        request
    });
    assert!(
        produced.await.iter().all(|response| response.responses[0].partition_responses[0].error_code == 0)
    );
    let fetched = tour.visit(|version, name| {
        let mut request = Kafka::fetch_request(name, 0, 0);
        request.topics[0].topic_id = id_from(13, version);
        request
    });
    for mut response in fetched.await {
        assert_eq!(decode(response.responses[0].partitions.remove(0).records.unwrap(), 0).0[0], "0 a=1");
    }

    macro_rules! about_topics {
        ($request:ty, $topic:ty, $name:ident) => {
            tour.visit(|_, name| {
                make!(
                    $request,
                    topics = vec![make!($topic, $name = text(name), partitions = vec![Default::default()])]
                )
            })
            .await
        };
    }
    about_topics!(ListOffsetsRequest, list_offsets_request::ListOffsetsTopic, name);
    about_topics!(OffsetForLeaderEpochRequest, offset_for_leader_epoch_request::OffsetForLeaderTopic, topic);
    about_topics!(DeleteRecordsRequest, delete_records_request::DeleteRecordsTopic, name);
    about_topics!(OffsetCommitRequest, offset_commit_request::OffsetCommitRequestTopic, name);
    about_topics!(TxnOffsetCommitRequest, txn_offset_commit_request::TxnOffsetCommitRequestTopic, name);
    about_topics!(OffsetDeleteRequest, offset_delete_request::OffsetDeleteRequestTopic, name);
    tour.visit(|version, _| match version {
        ..2 => make!(
            OffsetFetchRequest,
            topics = Some(vec![make!(
                offset_fetch_request::OffsetFetchRequestTopic,
                name = text("known"),
                partition_indexes = vec![0, 1]
            )])
        ),
        2..8 => make!(OffsetFetchRequest, topics = None),
        _ => make!(
            OffsetFetchRequest,
            groups = vec![make!(offset_fetch_request::OffsetFetchRequestGroup, topics = None)]
        ),
    })
    .await;

    tour.visit(|version, name| {
        make!(FindCoordinatorRequest, coordinator_keys = Vec::from_iter((version >= 4).then(|| text(name))))
    })
    .await;
    tour.visit(|_, _| DescribeClusterRequest::default()).await;
    tour.visit(|_, _| make!(DescribeLogDirsRequest, topics = None)).await;
    tour.visit(|_, _| ListPartitionReassignmentsRequest::default()).await;
    tour.visit(|_, _| SaslHandshakeRequest::default()).await;
    let resource = |name: &str| {
        make!(
            describe_configs_request::DescribeConfigsResource,
            resource_type = 2,
            resource_name = text(name)
        )
    };
    tour.visit(|_, name| {
        make!(DescribeConfigsRequest, resources = vec![resource(name)], include_synonyms = true)
    })
    .await;
    tour.visit(|_, _| make!(AlterConfigsRequest, resources = vec![Default::default()])).await;
    tour.visit(|_, _| make!(IncrementalAlterConfigsRequest, resources = vec![Default::default()])).await;

    let protocols = vec![make!(join_group_request::JoinGroupRequestProtocol, name = text("range"))];
    tour.visit(|version, name| {
        let instance_id = (version >= 5).then(|| text("instance"));
        let (group, kind) = (format!("{name}{version}"), if name == "known" { "consumer" } else { "" });
        make!(
            JoinGroupRequest,
            group_id = text(&group),
            session_timeout_ms = 60_000,
            group_instance_id = instance_id,
            protocol_type = text(kind),
            protocols = protocols.clone()
        )
    })
    .await;
    let group = |name: &str| text::<GroupId>(&format!("{name}9"));
    tour.visit(|_, name| make!(SyncGroupRequest, group_id = group(name))).await;
    tour.visit(|_, name| make!(HeartbeatRequest, group_id = group(name))).await;
    tour.visit(|version, name| {
        make!(
            LeaveGroupRequest,
            group_id = group(name),
            members = Vec::from_iter((version >= 3).then(Default::default))
        )
    })
    .await;
    tour.visit(|_, name| {
        make!(
            ConsumerGroupHeartbeatRequest,
            group_id = text(name),
            rebalance_timeout_ms = 60_000,
            subscribed_topic_names = Some(vec![text(name)])
        )
    })
    .await;
    tour.visit(|_, name| make!(ConsumerGroupDescribeRequest, group_ids = vec![text(name), group(name)]))
        .await;
    tour.visit(|_, name| make!(DescribeGroupsRequest, groups = vec![text(name), group(name)])).await;
    tour.visit(|_, _| ListGroupsRequest::default()).await;
    tour.visit(|_, name| make!(DeleteGroupsRequest, groups_names = vec![group(name)])).await;

    tour.visit(|_, _| {
        make!(InitProducerIdRequest, transactional_id = Some(text("known")), transaction_timeout_ms = 60_000)
    })
    .await;
    let topic = |name: &str| {
        make!(add_partitions_to_txn_request::AddPartitionsToTxnTopic, name = text(name), partitions = vec![0])
    };
    tour.visit(|_, name| make!(AddPartitionsToTxnRequest, v3_and_below_topics = vec![topic(name)])).await;
    tour.visit(|_, name| make!(AddOffsetsToTxnRequest, transactional_id = text(name))).await;
    tour.visit(|_, name| make!(EndTxnRequest, transactional_id = text(name))).await;
    tour.visit(|_, _| ListTransactionsRequest::default()).await;
    tour.visit(|_, name| make!(DescribeTransactionsRequest, transactional_ids = vec![text(name)])).await;

    tour.visit(|_, name| {
        make!(
            ShareGroupHeartbeatRequest,
            group_id = text("queue"),
            member_id = text(name),
            subscribed_topic_names = Some(vec![text(name)])
        )
    })
    .await;
    tour.visit(|_, _| make!(ShareGroupDescribeRequest, group_ids = vec![text("queue"), text("known")])).await;
    let wanted = make!(share_fetch_request::FetchTopic, topic_id = id, partitions = vec![Default::default()]);
    tour.visit(|_, _| {
        make!(
            ShareFetchRequest,
            group_id = Some(text("queue")),
            max_records = 1,
            topics = vec![wanted.clone()]
        )
    })
    .await;
    tour.visit(|_, _| {
        make!(ShareAcknowledgeRequest, group_id = Some(text("queue")), share_session_epoch = 1)
    })
    .await;
    let all = make!(
        describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup,
        group_id = text("queue"),
        topics = None
    );
    tour.visit(|_, _| make!(DescribeShareGroupOffsetsRequest, groups = vec![all.clone()])).await;
    tour.visit(|_, name| {
        make!(AlterShareGroupOffsetsRequest, group_id = text(name), topics = vec![Default::default()])
    })
    .await;
    tour.visit(|_, name| {
        make!(DeleteShareGroupOffsetsRequest, group_id = text(name), topics = vec![Default::default()])
    })
    .await;

    let new = |name: &str| {
        make!(
            create_topics_request::CreatableTopic,
            name = text(name),
            num_partitions = -1,
            replication_factor = -1
        )
    };
    tour.visit(|version, name| make!(CreateTopicsRequest, topics = vec![new(&format!("{name}{version}"))]))
        .await;
    let grown =
        |name: &str| make!(create_partitions_request::CreatePartitionsTopic, name = text(name), count = 2);
    tour.visit(|_, name| make!(CreatePartitionsRequest, topics = vec![grown(name)])).await;
    tour.visit(|version, name| match version {
        ..6 => make!(DeleteTopicsRequest, topic_names = vec![text(&format!("{name}{version}"))]),
        _ => make!(
            DeleteTopicsRequest,
            topics = vec![make!(delete_topics_request::DeleteTopicState, topic_id = id)]
        ),
    })
    .await;
    // That one is answered only while a client authenticates.
    assert_eq!(Vec::from_iter(tour.unvisited.into_keys()), [ApiKey::SaslAuthenticate as i16]);
}
