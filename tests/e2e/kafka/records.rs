//! Producing and fetching raw records.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use lough_common::clock::now_ms;
use lough_common::kafka::{Codec, Head};
use tokio::io::AsyncReadExt;

use super::wire::{Kafka, batch, batch_with, checked, decode, text};

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_or_unknown_partition_has_empty_records_and_not_null_ones() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    for (topic, partition, offset, outcome) in [
        ("t", 0, 0, Ok(())),
        ("t", 0, 1, Err(Code::OffsetOutOfRange)),
        ("t", 0, -2, Err(Code::OffsetOutOfRange)),
        ("t", 1, 0, Err(Code::UnknownTopicOrPartition)),
        ("t", -1, 0, Err(Code::UnknownTopicOrPartition)),
        ("other", 0, 0, Err(Code::UnknownTopicOrPartition)),
    ] {
        let data = kafka.fetch(Kafka::fetch_request(topic, partition, offset)).await;
        assert_eq!((checked(data.error_code), data.records), (outcome, Some("".into())));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_from_the_middle_of_a_batch_gets_that_batch_as_it_was_sent() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let sent = batch(&["c=3", "d", "=5"]);
    kafka.produce("t", 0, batch(&["a=1", "b=2"])).await.unwrap();
    assert_eq!(kafka.produce("t", 0, sent.clone()).await, Ok(2));
    let fetched = kafka.fetch(Kafka::fetch_request("t", 0, 3)).await.records.unwrap();
    assert_eq!(fetched[8..], sent.bytes()[8..]);
    assert_eq!(decode(fetched, 3).0, ["3 d", "4 =5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_keeps_to_its_size_but_always_gets_a_batch() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let sent = batch(&[&format!("={}", "x".repeat(5000))]);
    for _ in 0..5 {
        kafka.produce("t", 0, sent.clone()).await.unwrap();
    }
    for (max_bytes, batches) in [(0, 1), (11_000, 2), (1 << 20, 5)] {
        let data = kafka.fetch(Kafka::fetch_request("t", 0, 0).with_max_bytes(max_bytes)).await;
        assert_eq!(data.records.unwrap().len(), batches * sent.bytes().len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiting_fetch_returns_once_it_has_enough() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let request = Kafka::fetch_request("t", 0, 0).with_max_wait_ms(300_000).with_min_bytes(100);
    kafka.send(&Kafka::frame(12, &request)).await;
    let waiting = std::mem::replace(
        &mut kafka.socket,
        tokio::net::TcpStream::connect(kafka.server.address()).await.unwrap(),
    );
    kafka.produce("t", 0, batch(&["a=1"])).await.unwrap();
    kafka.produce("t", 0, batch(&["b=2"])).await.unwrap();
    kafka.socket = waiting;
    let mut response: kafka_protocol::messages::FetchResponse = kafka.receive(12).await;
    assert_eq!(decode(response.responses[0].partitions.remove(0).records.unwrap(), 0).0, ["0 a=1", "1 b=2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_batch_names_its_fault_and_leaves_nothing() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[("max.message.bytes", "200"), ("cleanup.policy", "compact")]).await;
    let (good, plain) = (batch(&["a=1"]).bytes().to_vec(), Head::plain(1, now_ms()));
    let changed = |position: usize, byte| [&good[..position], &[byte], &good[position + 1..]].concat();
    let bytes = |head, records: &[&str]| batch_with(head, records).bytes().to_vec();
    for (records, code) in [
        (changed(good.len() - 2, b'2'), Code::CorruptMessage),
        (changed(16, 1), Code::InvalidRecord),
        (good[..30].to_vec(), Code::InvalidRecord),
        ([&good[..], &good].concat(), Code::InvalidRecord),
        (Vec::new(), Code::InvalidRecord),
        (bytes(plain, &[&format!("a={}", "x".repeat(200))]), Code::MessageTooLarge),
        (bytes(plain, &["a=1", "=2"]), Code::InvalidRecord),
        (bytes(Head { is_control: true, ..plain }, &["a=1"]), Code::InvalidRecord),
        (bytes(Head::plain(1, now_ms() + 7_200_000), &["a=1"]), Code::InvalidTimestamp),
        (
            batch(&["a=1"]).with_head(Head { record_count: 2, offset_count: 2, ..plain }).bytes().to_vec(),
            Code::InvalidRecord,
        ),
    ] {
        let response = kafka.produce_as(12, Kafka::produce_request("t", 0, records.into())).await;
        assert_eq!(checked(response.error_code), Err(code));
        assert!(response.error_message.is_some());
    }
    assert_eq!(kafka.produce("t", 1, batch(&["a=1"])).await, Err(Code::UnknownTopicOrPartition));
    assert_eq!(kafka.produce("t", 0, batch(&["a=1"])).await, Ok(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_without_acknowledgements_is_cut_off_when_a_write_fails() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let write = |topic| {
        Kafka::frame(9, &Kafka::produce_request(topic, 0, batch(&["a=1"]).bytes().clone()).with_acks(0))
    };
    kafka.send(&write("t")).await;
    assert_eq!(kafka.read("t").await, ["0 a=1"]);
    kafka.send(&write("other")).await;
    assert!(kafka.socket.read_u8().await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn batches_whose_replies_were_lost_get_their_first_offsets_after_a_restart() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let producer = kafka.init(None, 0).await;
    for _ in 0..2 {
        for sequence in 0..5 {
            assert_eq!(
                kafka.produce_in(&producer, "t", 2 * sequence, &["a", "b"]).await,
                Ok(2 * i64::from(sequence))
            );
        }
        kafka = kafka.restart().await;
    }
    assert_eq!(kafka.produce_in(&producer, "t", 11, &["c"]).await, Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(kafka.read("t").await.len(), 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_can_have_its_own_codec() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[("compression.type", "uncompressed")]).await;
    kafka
        .produce("t", 0, batch_with(Head { codec: Codec::Zstd, ..Head::plain(1, 5) }, &["a=1", "b"]))
        .await
        .unwrap();
    assert_eq!(kafka.read("t").await, ["0 a=1", "1 b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_are_found_by_times_that_are_out_of_order() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[("segment.bytes", "1024")]).await;
    let long = format!("={}", "x".repeat(300));
    for time_ms in [500, 100, 900, 700] {
        // The head of this one understates its records' times, as some producers' do.
        let sent = batch_with(Head::plain(1, time_ms), &[&long, &long]);
        kafka.produce("t", 0, sent.with_head(Head { max_timestamp_ms: -1, ..*sent.head() })).await.unwrap();
    }
    for (time_ms, found) in
        [(0, (0, 500)), (501, (1, 501)), (502, (4, 900)), (902, (-1, -1)), (-3, (5, 901)), (-1, (8, -1))]
    {
        let topic = ListOffsetsTopic::default().with_name(text("t"));
        let topic = topic.with_partitions(vec![ListOffsetsPartition::default().with_timestamp(time_ms)]);
        let response = kafka.ask(7, ListOffsetsRequest::default().with_topics(vec![topic])).await;
        let partition = &response.topics[0].partitions[0];
        assert_eq!((partition.offset, partition.timestamp), found);
    }
}
