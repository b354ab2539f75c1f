//! Transactions, as consumers, SQL and the lake see them.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest, TxnOffsetCommitRequest};

use super::wire::{Kafka, Producer, batch, checked, text};
use crate::fixture::eventually;

const MINUTE_MS: i32 = 60_000;

async fn keys_in(kafka: &Kafka, table: &str) -> Vec<String> {
    kafka
        .fixture
        .sql(&format!("SELECT offset, CAST(key AS STRING) FROM kafka.\"{table}\" ORDER BY offset"))
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_committed_one_of_three_is_seen_across_segments_and_after_compaction() {
    let mut kafka = Kafka::start().await;
    let configs =
        [("segment.bytes", "1024"), ("cleanup.policy", "compact"), ("table.datalake.enabled", "true")];
    kafka.create("t", 1, &configs).await;
    let (mut producer, value) = (kafka.init(Some("p"), MINUTE_MS).await, "x".repeat(600));
    for commit in [false, true, false] {
        for (sequence, key) in [(0, "a"), (1, "b")] {
            kafka.produce_in(&producer, "t", sequence, &[&format!("{key}={value}")]).await.unwrap();
        }
        producer = kafka.end(&producer, commit).await.unwrap();
    }
    kafka.produce("t", 0, batch(&[&format!("z={value}")])).await.unwrap();
    let committed = ["3 a", "4 b", "9 z"].map(|record| format!("{record}={value}"));
    assert_eq!(kafka.read_from("t", 0, 0, false).await.len(), 7);
    for _ in 0..2 {
        assert_eq!(kafka.read("t").await, committed);
        assert_eq!(keys_in(&kafka, "t").await, ["3,a", "4,b", "9,z"]);
        kafka.fixture.sql("CALL sys.tier('kafka.t')").await;
        assert_eq!(keys_in(&kafka, "t$lake").await, ["3,a", "4,b", "9,z"]);
        kafka.fixture.node.compact_topics().await.unwrap();
        kafka = kafka.restart().await;
    }
    assert_eq!(kafka.read_from("t", 0, 0, false).await, committed);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_transaction_holds_back_what_follows_it_even_over_a_restart() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[("table.datalake.enabled", "true")]).await;
    let producer = kafka.init(Some("p"), MINUTE_MS).await;
    kafka.produce("t", 0, batch(&["before"])).await.unwrap();
    kafka.produce_in(&producer, "t", 0, &["open"]).await.unwrap();
    kafka.produce("t", 0, batch(&["after"])).await.unwrap();
    kafka = kafka.restart().await;
    kafka.fixture.sql("CALL sys.tier('kafka.t')").await;
    assert_eq!(kafka.read("t").await, ["0 before"]);
    assert_eq!(keys_in(&kafka, "t").await, ["0,before"]);
    kafka.end(&producer, true).await.unwrap();
    kafka.fixture.sql("CALL sys.tier('kafka.t')").await;
    assert_eq!(keys_in(&kafka, "t$lake").await, ["0,before", "1,open", "2,after"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_end_whose_reply_was_lost_succeeds_again_and_cannot_end_the_next() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let first = kafka.init(Some("p"), MINUTE_MS).await;
    kafka.produce_in(&first, "t", 0, &["one"]).await.unwrap();
    kafka.end(&first, true).await.unwrap();
    kafka = kafka.restart().await;
    let second = kafka.end(&first, true).await.unwrap();
    assert_eq!(kafka.read("t").await, ["0 one"]);

    kafka.produce_in(&second, "t", 0, &["two"]).await.unwrap();
    assert_eq!(kafka.end(&first, true).await.unwrap_err(), Code::ProducerFenced);
    assert_eq!(kafka.produce_in(&first, "t", 1, &["late"]).await, Err(Code::InvalidProducerEpoch));
    assert_eq!(kafka.read("t").await, ["0 one"]);
    kafka.end(&second, false).await.unwrap();
    assert_eq!(kafka.read("t").await, ["0 one"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_older_client_cannot_write_outside_its_transaction() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let producer = kafka.init(Some("p"), MINUTE_MS).await;
    let request = Kafka::produce_request("t", 0, producer.batch(0, &["a"]).bytes().clone());
    let response = kafka.produce_as(11, request.with_transactional_id(producer.transactional_id)).await;
    assert_eq!(checked(response.error_code), Err(Code::InvalidTxnState));
}

async fn commit_offset(kafka: &mut Kafka, producer: &Producer, offset: i64) {
    let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
    let request = TxnOffsetCommitRequest::default()
        .with_transactional_id(producer.transactional_id.clone().unwrap())
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch)
        .with_group_id(text("g"))
        .with_topics(vec![
            TxnOffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(vec![partition]),
        ]);
    checked(kafka.ask(5, request).await.topics[0].partitions[0].error_code).unwrap();
}

async fn committed_offset(kafka: &mut Kafka) -> Result<i64, Code> {
    let topic = OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default().with_group_id(text("g")).with_topics(Some(vec![topic]));
    let partition =
        kafka.ask(7, request.with_require_stable(true)).await.topics.remove(0).partitions.remove(0);
    checked(partition.error_code).map(|()| partition.committed_offset)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_times_out_takes_its_records_and_offsets_with_it() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let producer = kafka.init(Some("p"), MINUTE_MS).await;
    commit_offset(&mut kafka, &producer, 5).await;
    assert_eq!(committed_offset(&mut kafka).await, Err(Code::UnstableOffsetCommit));
    kafka.end(&producer, true).await.unwrap();

    let (writer, committer) = (kafka.init(Some("p"), 1).await, kafka.init(Some("q"), 1).await);
    kafka.produce_in(&writer, "t", 0, &["late"]).await.unwrap();
    commit_offset(&mut kafka, &committer, 9).await;
    kafka.produce("t", 0, batch(&["plain"])).await.unwrap();
    eventually("the offset is settled", async || committed_offset(&mut kafka).await == Ok(5)).await;
    eventually("the plain record is read", async || kafka.read("t").await.len() == 1).await;
    assert_eq!(kafka.end(&writer, true).await.unwrap_err(), Code::ProducerFenced);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_typed_table_takes_a_transactions_rows_at_its_commit_or_not_at_all() {
    let mut kafka = Kafka::start().await;
    let sum = "WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum')";
    kafka.fixture.create("t", &format!("(id INT, n TINYINT, PRIMARY KEY (id) NOT ENFORCED) {sum}")).await;
    let rows = (0..8).map(|id| format!(r#"={{"id":{id},"n":100}}"#)).collect::<Vec<_>>();
    let (rows, total) =
        (Vec::from_iter(rows.iter().map(String::as_str)), "SELECT count(*), sum(n) FROM db.t");
    let mut producer = kafka.init(Some("p"), MINUTE_MS).await;
    kafka.produce_in(&producer, "db.t", 0, &rows).await.unwrap();
    producer = kafka.end(&producer, false).await.unwrap();

    kafka.produce_in(&producer, "db.t", 0, &rows).await.unwrap();
    kafka = kafka.restart().await;
    kafka.produce_in(&producer, "db.t", 0, &rows).await.unwrap();
    assert_eq!(kafka.fixture.sql(total).await, ["0,"]);
    producer = kafka.end(&producer, true).await.unwrap();
    assert_eq!(kafka.fixture.sql(total).await, ["8,800"]);

    kafka.produce_in(&producer, "db.t", 0, &[r#"={"id":50,"n":1}"#, rows[0]]).await.unwrap();
    assert_eq!(kafka.end(&producer, true).await.unwrap_err(), Code::TransactionAbortable);
    kafka.end(&producer, false).await.unwrap();
    assert_eq!(kafka.fixture.sql(total).await, ["8,800"]);
    kafka.fixture.sql("CALL sys.rescale('db.t', 8)").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_written_beside_an_open_transaction_is_not_undone_by_its_end() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[]).await;
    let producer = kafka.init(Some("p"), MINUTE_MS).await;
    kafka.produce_in(&producer, "t", 0, &["inside"]).await.unwrap();
    let outside = Producer { transactional_id: None, ..producer.clone() };
    assert!(kafka.produce_in(&outside, "t", 1, &["outside"]).await.is_err());

    commit_offset(&mut kafka, &producer, 10).await;
    let later = OffsetCommitRequestPartition::default().with_committed_offset(20);
    let topic = OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(vec![later]);
    kafka.ask(8, OffsetCommitRequest::default().with_group_id(text("g")).with_topics(vec![topic])).await;
    kafka.end(&producer, true).await.unwrap();
    assert_eq!(committed_offset(&mut kafka).await, Ok(20));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_is_whole_in_a_table_that_was_dropped_meanwhile_and_restored() {
    let mut kafka = Kafka::start().await;
    kafka.fixture.create("t", "(id INT)").await;
    let producer = kafka.init(Some("p"), MINUTE_MS).await;
    kafka.produce_in(&producer, "db.t", 0, &[r#"={"id":1}"#]).await.unwrap();
    kafka.fixture.sql("DROP TABLE db.t").await;
    kafka = kafka.restart().await;
    kafka.end(&producer, true).await.unwrap();
    assert_eq!(kafka.fixture.sql("CALL sys.restore_table('db.t'); SELECT * FROM db.t").await, ["1"]);
}
