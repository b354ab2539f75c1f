//! A Kafka client that sends exactly what a test says.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::RecordBatchDecoder;
use lough_common::clock::now_ms;
use lough_common::kafka::{BatchBuilder, Head, KafkaBatch, Record};
use lough_kafka::{KafkaConfig, KafkaServer};
use lough_log_server::Credentials;
use lough_log_server::disk::LocalDisk;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::Fixture;

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

/// Records written as `key=value`. Without `=` the value is null, and with nothing before it the key is.
pub fn batch_with(head: Head, records: &[&str]) -> KafkaBatch {
    let mut builder = BatchBuilder::new(Head { offset_count: records.len() as u32, ..head });
    for (delta, record) in (0..).zip(records) {
        let (key, value) =
            record.split_once('=').map_or((*record, None), |(key, value)| (key, Some(value.as_bytes())));
        let key = Some(key.as_bytes()).filter(|key| !key.is_empty());
        builder.push(&Record::new(delta, head.base_timestamp_ms + i64::from(delta), key, value));
    }
    builder.finish().unwrap()
}

pub fn batch(records: &[&str]) -> KafkaBatch {
    batch_with(Head::plain(1, now_ms()), records)
}

/// An idempotent or a transactional producer.
#[derive(Clone, Debug)]
pub struct Producer {
    pub transactional_id: Option<TransactionalId>,
    pub id: ProducerId,
    pub epoch: i16,
}

impl Producer {
    pub fn batch(&self, first_sequence: i32, records: &[&str]) -> KafkaBatch {
        let (producer, epoch, is_transactional) = (self.id.0, self.epoch, self.transactional_id.is_some());
        batch_with(
            Head { producer, epoch, first_sequence, is_transactional, ..Head::plain(1, now_ms()) },
            records,
        )
    }
}

pub struct Kafka {
    pub fixture: Fixture,
    pub server: KafkaServer,
    pub socket: TcpStream,
}

impl Kafka {
    pub async fn start() -> Self {
        Self::serve(Fixture::start().await).await
    }

    async fn serve(fixture: Fixture) -> Self {
        let credentials = Arc::new(Credentials::open(&LocalDisk, &fixture.site.data_dir()).unwrap());
        let config = KafkaConfig::new("127.0.0.1:0".parse().unwrap());
        let server = KafkaServer::bind(config, credentials, &fixture.node).await.unwrap();
        Self { socket: TcpStream::connect(server.address()).await.unwrap(), fixture, server }
    }

    pub async fn restart(self) -> Self {
        drop(self.server);
        Self::serve(self.fixture.restart().await).await
    }

    pub async fn reconnect(&mut self) {
        self.socket = TcpStream::connect(self.server.address()).await.unwrap();
    }

    pub fn frame<R: Request>(version: i16, request: &R) -> BytesMut {
        let (mut frame, header) = (BytesMut::new(), RequestHeader::default().with_request_api_key(R::KEY));
        header.with_request_api_version(version).encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        frame
    }

    pub async fn send(&mut self, frame: &[u8]) {
        let mut bytes = (frame.len() as u32).to_be_bytes().to_vec();
        bytes.put_slice(frame);
        self.socket.write_all(&bytes).await.unwrap();
    }

    pub async fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        let mut frame = vec![0; self.socket.read_u32().await.unwrap() as usize];
        self.socket.read_exact(&mut frame).await.unwrap();
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        let response = R::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        response
    }

    pub async fn ask<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.send(&Self::frame(version, &request)).await;
        self.receive(version).await
    }

    pub async fn try_create(
        &mut self,
        name: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Result<(), (Code, String)> {
        let config = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(partitions)
            .with_replication_factor(1);
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.with_configs(configs.iter().map(config).collect())]);
        let result = self.ask(7, request).await.topics.remove(0);
        checked(result.error_code).map_err(|code| (code, result.error_message.unwrap().to_string()))
    }

    pub async fn create(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) {
        self.try_create(name, partitions, configs).await.unwrap();
    }

    pub fn produce_request(topic: &str, partition: i32, records: Bytes) -> ProduceRequest {
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(records));
        let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
        ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
    }

    pub async fn produce_as(&mut self, version: i16, request: ProduceRequest) -> PartitionProduceResponse {
        let response = self.ask(version, request).await.responses.remove(0).partition_responses.remove(0);
        assert_eq!(response.error_code != 0, response.base_offset == -1, "a failure has the offset -1");
        response
    }

    /// Returns the first offset.
    pub async fn produce(&mut self, topic: &str, partition: i32, batch: KafkaBatch) -> Result<i64, Code> {
        let response =
            self.produce_as(12, Self::produce_request(topic, partition, batch.bytes().clone())).await;
        checked(response.error_code).map(|()| response.base_offset)
    }

    pub async fn produce_in(
        &mut self,
        producer: &Producer,
        topic: &str,
        first_sequence: i32,
        records: &[&str],
    ) -> Result<i64, Code> {
        let request =
            Self::produce_request(topic, 0, producer.batch(first_sequence, records).bytes().clone());
        let response =
            self.produce_as(12, request.with_transactional_id(producer.transactional_id.clone())).await;
        checked(response.error_code).map(|()| response.base_offset)
    }

    pub async fn init(&mut self, transactional_id: Option<&str>, timeout_ms: i32) -> Producer {
        let transactional_id = transactional_id.map(text);
        let request = InitProducerIdRequest::default().with_transactional_id(transactional_id.clone());
        let response = self.ask(5, request.with_transaction_timeout_ms(timeout_ms)).await;
        checked(response.error_code).unwrap();
        Producer { transactional_id, id: response.producer_id, epoch: response.producer_epoch }
    }

    /// Returns the producer in its next epoch.
    pub async fn end(&mut self, producer: &Producer, commit: bool) -> Result<Producer, Code> {
        let request =
            EndTxnRequest::default().with_transactional_id(producer.transactional_id.clone().unwrap());
        let request = request.with_producer_id(producer.id).with_producer_epoch(producer.epoch);
        let response = self.ask(5, request.with_committed(commit)).await;
        checked(response.error_code).map(|()| Producer {
            id: response.producer_id,
            epoch: response.producer_epoch,
            ..producer.clone()
        })
    }

    pub fn fetch_request(topic: &str, partition: i32, offset: i64) -> FetchRequest {
        let wanted = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
        let topic = FetchTopic::default().with_topic(text(topic));
        FetchRequest::default()
            .with_topics(vec![topic.with_partitions(vec![wanted.with_partition_max_bytes(1 << 20)])])
    }

    pub async fn fetch(&mut self, request: FetchRequest) -> PartitionData {
        self.ask(12, request).await.responses.remove(0).partitions.remove(0)
    }

    /// What a consumer finds from an offset to the end, as `offset key=value`.
    pub async fn read_from(
        &mut self,
        topic: &str,
        partition: i32,
        mut next: i64,
        committed: bool,
    ) -> Vec<String> {
        let mut found = Vec::new();
        loop {
            let data = self
                .fetch(Self::fetch_request(topic, partition, next).with_isolation_level(committed.into()))
                .await;
            checked(data.error_code).unwrap();
            if next >= if committed { data.last_stable_offset } else { data.high_watermark } {
                return found;
            }
            let (records, after) = decode(data.records.unwrap(), next);
            assert!(after > next, "a consumer would wait at offset {next} for ever");
            found.extend(records);
            next = after;
        }
    }

    pub async fn read(&mut self, topic: &str) -> Vec<String> {
        self.read_from(topic, 0, 0, true).await
    }
}

/// The records from an offset on, as another implementation decodes them, and the offset after the last batch.
pub fn decode(mut batches: Bytes, from: i64) -> (Vec<String>, i64) {
    let (mut found, mut next) = (Vec::new(), from);
    while !batches.is_empty() {
        let number = |range: std::ops::Range<usize>| {
            batches[range].iter().fold(0, |all, &byte| all << 8 | i64::from(byte))
        };
        next = number(0..8) + number(23..27) + 1;
        for record in RecordBatchDecoder::decode(&mut batches).unwrap().records {
            let show = |bytes: Option<Bytes>| bytes.map(|bytes| String::from_utf8(bytes.into()).unwrap());
            if !record.control && record.offset >= from {
                let value = show(record.value).map_or(String::new(), |value| format!("={value}"));
                found.push(format!("{} {}{value}", record.offset, show(record.key).unwrap_or_default()));
            }
        }
    }
    (found, next)
}

pub fn checked(code: i16) -> Result<(), Code> {
    Code::try_from_code(code).map_or(Ok(()), Err)
}
