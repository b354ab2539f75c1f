//! Input past the limits is refused, and the node goes on.

use bytes::BufMut;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiVersionsRequest, ApiVersionsResponse, ConsumerGroupHeartbeatRequest, DescribeAclsRequest,
    DescribeGroupsRequest, MetadataRequest,
};
use lough_common::kafka::{BatchBuilder, Codec, Head, Record};
use lough_common::limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::wire::{Kafka, batch, checked, text};

async fn assert_cut_off(kafka: &mut Kafka) {
    assert!(kafka.socket.read_u8().await.is_err());
    kafka.reconnect().await;
    assert_eq!(kafka.ask(3, ApiVersionsRequest::default()).await.error_code, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_frame_is_refused_by_its_length_alone() {
    let mut kafka = Kafka::start().await;
    for start in [(limits::FRAME_BYTES as u32 + 1).to_be_bytes(), [0xff; 4], *b"GET "] {
        kafka.socket.write_all(&start).await.unwrap();
        assert_cut_off(&mut kafka).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn false_lengths_and_unserved_requests_end_only_their_connection() {
    let mut kafka = Kafka::start().await;
    let metadata = Kafka::frame(1, &MetadataRequest::default());
    let claiming = |count: i32, rest: usize| {
        let mut frame = metadata[..metadata.len() - 4].to_vec();
        frame.put_i32(count);
        frame.put_bytes(0, rest);
        frame
    };
    let many = MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default(); 600_000]));
    for frame in [
        Vec::new(),
        vec![0x7f; 12],
        metadata[..7].to_vec(),
        claiming(i32::MAX, 0),
        claiming(-7, 0),
        claiming(4 << 20, 8 << 20),
        Kafka::frame(1, &many).to_vec(),
        Kafka::frame(1, &DescribeAclsRequest::default()).to_vec(),
        [&[0, 0, 0, 2], &metadata[4..]].concat(),
    ] {
        kafka.send(&frame).await;
        assert_cut_off(&mut kafka).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_is_too_new_is_told_the_versions() {
    let mut kafka = Kafka::start().await;
    let mut frame = Kafka::frame(3, &ApiVersionsRequest::default());
    frame[3] = 99;
    kafka.send(&frame).await;
    let response: ApiVersionsResponse = kafka.receive(0).await;
    assert_eq!(checked(response.error_code), Err(Code::UnsupportedVersion));
    assert_eq!(response.api_keys[0].min_version, 0, "librdkafka compresses only if Produce starts at 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_expands_past_the_limit_is_refused_and_one_within_it_is_not() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let zeros = vec![0; 1 << 20];
    for (mebibytes, outcome) in [(129, Err(Code::RecordListTooLarge)), (8, Ok(0))] {
        let mut builder = BatchBuilder::new(Head { codec: Codec::Zstd, ..Head::plain(mebibytes, 0) });
        (0..mebibytes).for_each(|delta| builder.push(&Record::new(delta, 0, None, Some(&zeros))));
        assert_eq!(kafka.produce("t", 0, builder.finish().unwrap()).await, outcome);
    }
    let claim = Head { record_count: i32::MAX as u32, offset_count: i32::MAX as u32, ..Head::plain(1, 0) };
    assert_eq!(kafka.produce("t", 0, batch(&["a"]).with_head(claim)).await, Err(Code::RecordListTooLarge));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_request_cannot_ask_for_a_huge_answer_or_a_huge_pattern() {
    let mut kafka = Kafka::start().await;
    let repeated = DescribeGroupsRequest::default().with_groups(vec![text("g"); 10_000]);
    assert_eq!(kafka.ask(5, repeated).await.groups.len(), 1);

    let joining = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("g"))
        .with_subscribed_topic_regex(Some(text(&r"\w".repeat(1 << 20))));
    assert_eq!(checked(kafka.ask(1, joining).await.error_code), Err(Code::InvalidRegularExpression));
}
