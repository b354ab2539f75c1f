//! Tables as topics, and topics as tables.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteTopicsRequest, IncrementalAlterConfigsRequest};

use super::wire::{Kafka, batch, checked, decode, text};

const KEYED: &str = "(id INT, city STRING, amount DECIMAL(6,2), PRIMARY KEY (id) NOT ENFORCED)";

pub async fn set_config(kafka: &mut Kafka, topic: &str, name: &str, value: &str) -> Result<(), Code> {
    let config = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(topic));
    let request =
        IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]);
    checked(kafka.ask(1, request).await.responses[0].error_code)
}

pub async fn delete_records(kafka: &mut Kafka, topic: &str, offset: i64) -> Result<i64, Code> {
    let topic = DeleteRecordsTopic::default().with_name(text(topic));
    let topic = topic.with_partitions(vec![DeleteRecordsPartition::default().with_offset(offset)]);
    let result = kafka
        .ask(2, DeleteRecordsRequest::default().with_topics(vec![topic]))
        .await
        .topics
        .remove(0)
        .partitions
        .remove(0);
    checked(result.error_code).map(|()| result.low_watermark)
}

#[tokio::test(flavor = "multi_thread")]
async fn json_is_merged_and_comes_back_as_upserts_and_tombstones() {
    let mut kafka = Kafka::start().await;
    kafka.fixture.create("t", &format!("{KEYED} WITH ('bucket' = '1')")).await;
    let records =
        [r#"={"id":1,"city":"Cork"}"#, r#"2={"amount":2.5}"#, r#"{"id":1}={"City":"Sligo"}"#, "2", "3"];
    kafka.produce("db.t", 0, batch(&records)).await.unwrap();
    assert_eq!(kafka.fixture.sql("SELECT * FROM db.t").await, ["1,Sligo,"]);
    let changes = [
        r#"0 {"id":1}={"id":1,"city":"Cork","amount":null}"#,
        r#"1 {"id":2}={"id":2,"city":null,"amount":2.50}"#,
        r#"3 {"id":1}={"id":1,"city":"Sligo","amount":null}"#,
        r#"4 {"id":2}"#,
    ];
    assert_eq!(kafka.read("db.t").await, changes);
    assert_eq!(kafka.read_from("db.t", 0, 2, false).await, changes[2..]);
    let one = kafka.fetch(Kafka::fetch_request("db.t", 0, 1).with_max_bytes(1)).await.records.unwrap();
    assert_eq!(decode(one, 1), (vec![changes[1].to_owned()], 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tombstone_that_could_not_delete_its_row_is_refused() {
    let mut kafka = Kafka::start().await;
    kafka.fixture.create("t", &format!("{KEYED} WITH ('sequence.field' = 'amount')")).await;
    kafka.produce("db.t", 0, batch(&[r#"1={"amount":2}"#])).await.unwrap();
    kafka.produce("db.t", 0, batch(&["1"])).await.unwrap_err();
    kafka.produce("db.t", 0, batch(&[r#"1={"amount":3,"_op":"-D"}"#])).await.unwrap();
    assert_eq!(kafka.fixture.sql("SELECT count(*) FROM db.t").await, ["0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_does_not_fit_is_named_with_its_reason() {
    let mut kafka = Kafka::start().await;
    kafka.fixture.create("t", KEYED).await;
    for (record, reason) in [
        ("=[1]", "not a JSON object"),
        (r#"={"id":1} x"#, "not a JSON object"),
        (r#"={"id":"one"}"#, "column \"id\""),
        (r#"={"id":1,"amount":12345.6}"#, "column \"amount\""),
        (r#"={"id":1,"town":"Cork"}"#, "no column \"town\""),
        (r#"={"city":"Cork"}"#, "cannot be null"),
        ("", "cannot be null"),
        ("one", "the key"),
    ] {
        let records = batch(&[r#"={"id":0}"#, record]).bytes().clone();
        let response = kafka.produce_as(12, Kafka::produce_request("db.t", 0, records)).await;
        assert_eq!(
            (checked(response.error_code), response.record_errors[0].batch_index),
            (Err(Code::InvalidRecord), 1)
        );
        assert!(response.error_message.as_ref().unwrap().contains(reason), "{response:?}");
    }
    assert_eq!(kafka.fixture.sql("SELECT count(*) FROM db.t").await, ["0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_reach_their_keys_buckets_once_whichever_partition_is_chosen() {
    let mut kafka = Kafka::start().await;
    let sum = "WITH ('merge-engine' = 'aggregation', 'fields.amount.aggregate-function' = 'sum')";
    kafka.fixture.create("t", &format!("{KEYED} {sum}")).await;
    let rows = (0..40).map(|id| format!(r#"={{"id":{id},"amount":1}}"#)).collect::<Vec<_>>();
    let (rows, producer) = (Vec::from_iter(rows.iter().map(String::as_str)), kafka.init(None, 0).await);
    for round in 0..2 {
        for (partition, sequence) in [(0, 0), (3, 0), (0, 40), (0, 0), (3, 40)] {
            kafka.produce("db.t", partition, producer.batch(sequence, &rows)).await.unwrap();
        }
        assert_eq!(
            kafka.produce("db.t", 0, producer.batch(99, &rows)).await,
            Err(Code::OutOfOrderSequenceNumber)
        );
        assert_eq!(kafka.fixture.sql("SELECT amount, count(*) FROM db.t GROUP BY 1").await, ["4.00,40"]);
        kafka.fixture.sql(&format!("CALL sys.rescale('db.t', {})", 5 + round)).await;
    }
    assert_eq!(kafka.fixture.sql("SELECT amount FROM db.t WHERE id = 17").await, ["4.00"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn kafkas_calls_take_no_rows_from_a_typed_table() {
    let mut kafka = Kafka::start().await;
    kafka.fixture.create("t", "(id INT)").await;
    kafka.produce("db.t", 0, batch(&[r#"={"id":1}"#])).await.unwrap();
    let deleted = kafka.ask(5, DeleteTopicsRequest::default().with_topic_names(vec![text("db.t")])).await;
    assert_eq!(checked(deleted.responses[0].error_code), Err(Code::PolicyViolation));
    assert_eq!(delete_records(&mut kafka, "db.t", 1).await, Err(Code::PolicyViolation));
    assert_eq!(set_config(&mut kafka, "db.t", "retention.bytes", "1").await, Err(Code::PolicyViolation));
    assert_eq!(kafka.produce("db.t", 0, batch(&["1"])).await, Err(Code::InvalidRecord));
    assert_eq!(kafka.read("db.t").await, [r#"0 ={"id":1}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_is_a_tables_or_a_topics_and_a_topic_keeps_its_form() {
    let mut kafka = Kafka::start().await;
    kafka.fixture.create("t", "(id INT)").await;
    assert_eq!(kafka.try_create("db.t", 1, &[]).await.unwrap_err().0, Code::TopicAlreadyExists);
    for name in ["", ".", "..", "a/b", "é", &"x".repeat(250)] {
        assert_eq!(kafka.try_create(name, 1, &[]).await.unwrap_err().0, Code::InvalidTopicException);
    }
    for config in
        [("retention.ms", "soon"), ("preallocate", "true"), ("table.log.ttl", "1d"), ("bucket", "2")]
    {
        let (code, message) = kafka.try_create("t", 1, &[config]).await.unwrap_err();
        assert!(code == Code::InvalidConfig && message.contains(config.0), "{message}");
    }
    kafka.create("db.u", 1, &[]).await;
    for (statement, reason) in [
        ("CREATE TABLE db.u (id INT)", "there is a topic db.u"),
        ("CREATE TABLE kafka.mine (id INT)", "are topics"),
        ("ALTER TABLE kafka.\"db.u\" ADD COLUMN note STRING", "are topics"),
        ("INSERT INTO kafka.\"db.u\" (offset) VALUES (1)", "with a Kafka client"),
        ("ALTER TABLE db.t SET ('cleanup.policy' = 'compact')", "not a topic"),
    ] {
        let error = kafka.fixture.client.sql(statement).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{statement}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_takes_a_topics_json_apart() {
    let mut kafka = Kafka::start().await;
    kafka.create("web.clicks-1", 2, &[]).await;
    let click = r#"a={"user":{"name":"Ann \"A\"","tags":[7,true,null]},"odd key":1.50}"#;
    kafka.produce("web.clicks-1", 1, batch(&[click, "b=not JSON", "c"])).await.unwrap();
    let query = r#"SELECT partition, json_value(value, '$.user.name'), CAST(JSON_VALUE(value, '$.user.tags[0]') AS INT) + 1,
        json_query(value, '$.user.tags'), json_value(value, '$.user'), json_value(value, '$["odd key"]'),
        json_exists(value, '$.user.tags[2]'), cardinality(headers), timestamp <= now() + INTERVAL '1' MINUTE
        FROM kafka."web.clicks-1" ORDER BY offset"#;
    let rows =
        [r#"1,"Ann ""A""",8,"[7,true,null]",,1.50,true,0,true"#, "1,,,,,,false,0,true", "1,,,,,,,0,true"];
    assert_eq!(kafka.fixture.sql(query).await, rows);
    let error = kafka.fixture.client.sql("SELECT json_value('{}', 'user')").await.unwrap_err();
    assert!(error.to_string().contains("is not a JSON path"), "{error}");
}
