//! Retention, deletion, compaction and tiering of topics.

use kafka_protocol::ResponseError as Code;

use super::tables::{delete_records, set_config};
use super::wire::{Kafka, batch, checked};
use crate::fixture::{eventually, files};

/// Each batch gets a segment of its own.
const SMALL: (&str, &str) = ("segment.bytes", "1024");

async fn write(kafka: &mut Kafka, records: &[&str]) {
    let filler = format!("filler={}", "x".repeat(600));
    kafka.produce("t", 0, batch(&[records, &[&filler]].concat())).await.unwrap();
}

async fn kept(kafka: &mut Kafka) -> Vec<String> {
    let start = kafka.fetch(Kafka::fetch_request("t", 0, 0)).await.log_start_offset;
    let mut records = kafka.read_from("t", 0, start, true).await;
    records.retain(|record| !record.contains("filler"));
    let query = "SELECT concat(_offset, ' ', CAST(key AS STRING), '=' || CAST(value AS STRING)) FROM kafka.\"t$changelog\"
        WHERE CAST(key AS STRING) <> 'filler' ORDER BY offset";
    assert_eq!(kafka.fixture.sql(query).await, records);
    records
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_keeps_each_keys_last_record_and_its_tombstone_for_a_while() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[SMALL, ("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")]).await;
    for records in [&["a=1", "b=1", "c=1"][..], &["a=2"], &["b", "d=1", "a=3"], &["c=2"]] {
        write(&mut kafka, records).await;
    }
    kafka.fixture.node.compact_topics().await.unwrap();
    kafka = kafka.restart().await;
    assert_eq!(kept(&mut kafka).await, ["2 c=1", "6 b", "7 d=1", "8 a=3", "10 c=2"]);

    set_config(&mut kafka, "t", "delete.retention.ms", "0").await.unwrap();
    kafka.fixture.node.compact_topics().await.unwrap();
    assert_eq!(kept(&mut kafka).await, ["2 c=1", "7 d=1", "8 a=3", "10 c=2"]);
    kafka.fixture.node.checkpoint().await.unwrap();
    assert!(files(&kafka.fixture.site.data_dir(), ".segment").len() <= 3);
    assert_eq!(delete_records(&mut kafka, "t", 3).await, Err(Code::PolicyViolation));
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_spares_what_is_young_or_untiered() {
    for spared_by in [("min.compaction.lag.ms", "3600000"), ("table.datalake.enabled", "true")] {
        let mut kafka = Kafka::start().await;
        kafka.create("t", 1, &[SMALL, ("cleanup.policy", "compact"), spared_by]).await;
        for record in ["a=1", "a=2", "a=3"] {
            write(&mut kafka, &[record]).await;
        }
        kafka.fixture.node.compact_topics().await.unwrap();
        assert_eq!(kept(&mut kafka).await.len(), 3);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_goes_by_size_and_by_age() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[SMALL, ("retention.bytes", "1000")]).await;
    for record in ["a", "b", "c", "d"] {
        write(&mut kafka, &[record]).await;
    }
    kafka.fixture.node.enforce_retention().await.unwrap();
    assert_eq!(kept(&mut kafka).await, ["4 c", "6 d"]);
    set_config(&mut kafka, "t", "retention.ms", "1").await.unwrap();
    let start = async |kafka: &mut Kafka| kafka.fetch(Kafka::fetch_request("t", 0, 0)).await.log_start_offset;
    eventually("all has expired", async || start(&mut kafka).await == 8).await;
    assert_eq!(kafka.produce("t", 0, batch(&["e"])).await, Ok(8));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_tiers_from_when_it_is_told_to_and_then_loses_nothing_to_a_deletion() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[SMALL]).await;
    write(&mut kafka, &["a", "b"]).await;
    assert_eq!(delete_records(&mut kafka, "t", 1).await, Ok(1));
    set_config(&mut kafka, "t", "table.datalake.enabled", "true").await.unwrap();
    assert_eq!(
        set_config(&mut kafka, "t", "table.datalake.enabled", "false").await,
        Err(Code::InvalidConfig)
    );
    kafka.fixture.sql("CALL sys.tier('kafka.t')").await;

    write(&mut kafka, &["c"]).await;
    write(&mut kafka, &["d"]).await;
    assert_eq!(delete_records(&mut kafka, "t", 99).await, Err(Code::OffsetOutOfRange));
    assert_eq!(delete_records(&mut kafka, "t", -1).await, Ok(7));
    kafka.fixture.node.enforce_retention().await.unwrap();
    kafka = kafka.restart().await;
    assert_eq!(
        checked(kafka.fetch(Kafka::fetch_request("t", 0, 6)).await.error_code),
        Err(Code::OffsetOutOfRange)
    );
    kafka.fixture.sql("CALL sys.tier('kafka.t')").await;
    let query = "SELECT CAST(key AS STRING) FROM kafka.\"t$lake\" WHERE value IS NULL ORDER BY offset";
    assert_eq!(kafka.fixture.sql(query).await, ["b", "c", "d"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_do_not_wait_for_log_that_tiering_cannot_take() {
    let mut kafka = Kafka::start().await;
    kafka.create("t", 1, &[SMALL]).await;
    for _ in 0..4 {
        write(&mut kafka, &[]).await;
    }
    kafka.fixture.sql("ALTER TABLE kafka.t SET ('table.datalake.enabled' = 'true', 'table.datalake.max-backlog' = '2kb')").await;
    let producer = kafka.init(Some("p"), 60_000).await;
    kafka.produce_in(&producer, "t", 0, &["open"]).await.unwrap();
    kafka.fixture.sql("CALL sys.tier('kafka.t')").await;
    for _ in 0..4 {
        write(&mut kafka, &[]).await;
    }
    kafka.end(&producer, true).await.unwrap();
    let request = Kafka::produce_request("t", 0, batch(&["late"]).bytes().clone()).with_timeout_ms(0);
    assert_eq!(checked(kafka.produce_as(12, request).await.error_code), Err(Code::RequestTimedOut));
}
