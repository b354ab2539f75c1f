use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, RecordBatch};
use lough_client::{ErrorKind, Table};
use lough_tiering::partition_names;

use super::{bucket_counts, drop_partition, folder, offline, rows, run_service, union};
use crate::fixture::{Fixture, eventually, files};
use crate::tiering::paused_worker;

const LOG: &str = "(p STRING, k INT) PARTITIONED BY (p)";
const KEYED: &str = "(p STRING, k INT, PRIMARY KEY (p, k) NOT ENFORCED) PARTITIONED BY (p)";

async fn names(fixture: &Fixture, table: &Arc<Table>) -> Vec<String> {
    let partitions = union(fixture, table).await.partitions().await.unwrap();
    let mut names: Vec<_> =
        partition_names(&partitions).unwrap().iter().flatten().map(String::from).collect();
    names.sort();
    names
}

#[tokio::test(flavor = "multi_thread")]
async fn values_that_share_a_folder_or_can_have_none_are_partitions_of_their_own() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    let (long, longer) = ("x".repeat(300), "x".repeat(301));
    let texts = ["", " ", "__DEFAULT_PARTITION__", "..", "../..", "%2F", "/", "\u{a0}", &long, &longer];
    let values: Vec<_> = texts.into_iter().map(Some).chain([None]).collect();
    for (key, value) in values.iter().enumerate() {
        let value = value.map_or("NULL".into(), |text| format!("'{text}'"));
        fixture.sql(&format!("INSERT INTO db.t VALUES ({value}, {key})")).await;
    }
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!(bucket_counts(&fixture, &table).await.len(), values.len());
    assert_eq!(files(&folder(&fixture, &table), ".parquet").len(), values.len());

    for (dropped, value) in values.iter().enumerate() {
        drop_partition(&fixture, &table, *value).await;
        let left: Vec<_> = (dropped + 1..values.len()).map(|key| key.to_string()).collect();
        assert_eq!(fixture.sql("SELECT k FROM db.t ORDER BY k").await, left);
        assert_eq!(fixture.sql("CALL sys.tier('db.t'); SELECT k FROM db.\"t$lake\" ORDER BY k").await, left);
    }
    fixture.client.purge_table(&table.name).await.unwrap();
    let _service = run_service(&fixture);
    eventually("the lake is removed", async || !folder(&fixture, &table).exists()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_round_may_touch_thousands_of_partitions() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    let digits = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))";
    fixture
        .sql(&format!(
            "INSERT INTO db.t SELECT concat(a.column1, b.column1, c.column1, d.column1 % 2), d.column1
             FROM {digits} a, {digits} b, {digits} c, {digits} d; CALL sys.tier('db.t')"
        ))
        .await;
    assert_eq!(offline(&fixture, &table).await.files().unwrap().num_rows(), 2000);
    assert_eq!(fixture.sql("SELECT count(*), sum(k) FROM db.t WHERE p LIKE '99%'").await, ["100,450"]);
    assert_eq!(fixture.sql("SELECT count(*) FROM db.t").await, ["10000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pruned_read_opens_no_file_of_another_partition() {
    for definition in [LOG, KEYED] {
        let fixture = Fixture::start().await;
        let table = fixture.create("t", definition).await;
        fixture.sql("INSERT INTO db.t VALUES ('a', 1), ('b', 2); CALL sys.tier('db.t')").await;
        fixture.sql("INSERT INTO db.t VALUES ('a', 3), ('b', 4), ('c', 5)").await;
        std::fs::remove_dir_all(folder(&fixture, &table).join("p=b")).unwrap();
        let keep = |rows: &RecordBatch| {
            Ok(rows["p"]
                .as_string::<i32>()
                .iter()
                .map(|value| (value != Some("b")).then_some(true))
                .collect())
        };
        let read = union(&fixture, &table).await.retain_partitions(Arc::new(keep)).unwrap();
        assert_eq!(rows(&read).await, ["a,1", "a,3", "c,5"]);
        assert_eq!(read.partitions().await.unwrap().num_rows(), 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_is_dropped_in_mid_round_keeps_only_its_later_rows() {
    for definition in [LOG, KEYED] {
        let fixture = Fixture::start().await;
        let table = fixture.create("t", definition).await;
        fixture.sql("INSERT INTO db.t VALUES ('a', 1); CALL sys.tier('db.t')").await;
        fixture.sql("INSERT INTO db.t VALUES ('a', 2), ('b', 3)").await;
        let resume = paused_worker(&fixture, &table, "manifest/").await;
        drop_partition(&fixture, &table, Some("a")).await;
        fixture.sql("INSERT INTO db.t VALUES ('a', 4)").await;
        resume().await.unwrap();

        let fixture = fixture.restart().await;
        assert_eq!(rows(&union(&fixture, &table).await).await, ["a,4", "b,3"]);
        fixture.tiering.tier(&table.name).await.unwrap();
        assert_eq!(rows(&offline(&fixture, &table).await).await, ["a,4", "b,3"]);
        assert_eq!(fixture.tiering.tier(&table.name).await.unwrap(), None);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_service_expires_old_times_and_nothing_that_is_not_a_time() {
    let fixture = Fixture::start().await;
    let options = "'partition.expiration-time' = '7d', 'table.datalake.freshness' = '10ms'";
    let table = fixture.create("t", &format!("{LOG} WITH ({options})")).await;
    fixture.sql("INSERT INTO db.t VALUES ('2001-01-01', 1), ('9999-01-01', 2), ('soon', 3), (NULL, 4)").await;
    fixture.sql("CALL sys.tier('db.t'); INSERT INTO db.t VALUES ('2001-01-02', 5)").await;
    let _service = run_service(&fixture);
    fixture.sql("ALTER TABLE db.t SET ('partition.expiration-check-interval' = '10ms')").await;
    let query = "SELECT k FROM db.\"t$lake\" ORDER BY k";
    eventually("the old partitions are gone", async || fixture.sql(query).await == ["2", "3", "4"]).await;
    assert_eq!(names(&fixture, &table).await, ["p=9999-01-01", "p=__DEFAULT_PARTITION__", "p=soon"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn by_update_time_a_partition_expires_once_lake_and_log_are_both_old() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", KEYED).await;
    let expire = async |age: String| {
        let strategy = ("partition.expiration-strategy".into(), "update-time".into());
        let overrides = BTreeMap::from([strategy, ("partition.expiration-time".into(), age)]);
        fixture.tiering.expire_partitions(&table.name, &overrides).await.unwrap()
    };
    fixture.sql("INSERT INTO db.t VALUES ('lake', 1), ('busy', 2); CALL sys.tier('db.t')").await;
    fixture.sql("INSERT INTO db.t VALUES ('log', 3)").await;
    assert_eq!(expire("1h".into()).await, 0);

    // The limit falls in this pause, and moves on only by the time that the call takes.
    let pause = std::time::Duration::from_secs(2);
    let limit = std::time::Instant::now() + pause / 100;
    tokio::time::sleep(pause).await;
    fixture.sql("INSERT INTO db.t VALUES ('busy', 4)").await;
    assert_eq!(expire(format!("{}ms", limit.elapsed().as_millis())).await, 2);
    assert_eq!(rows(&union(&fixture, &table).await).await, ["busy,2", "busy,4"]);

    let unset = fixture.tiering.expire_partitions(&table.name, &BTreeMap::new()).await;
    assert_eq!(unset.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_date_beyond_the_calendar_keeps_no_other_partition_from_expiring() {
    let fixture = Fixture::start().await;
    let table = fixture
        .create("t", "(day DATE, v INT) PARTITIONED BY (day) WITH ('partition.expiration-time' = '1d')")
        .await;
    let days: ArrayRef = Arc::new(Date32Array::from(vec![1, 1_800_000_000]));
    crate::pairs::write(&fixture.client, &table, RecordBatch::try_from_iter([("day", days)]).unwrap())
        .await
        .unwrap();
    fixture.sql("CALL sys.expire_partitions('db.t')").await;
    assert_eq!(fixture.sql("SHOW PARTITIONS db.t").await, ["day=1800000000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_round_is_refused_if_the_dynamic_buckets_that_it_wrote_to_have_been_removed() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{KEYED} WITH ('dynamic-bucket.initial-buckets' = '2')")).await;
    let insert = "INSERT INTO db.t SELECT 'a', value FROM generate_series(1, 20)";
    fixture.sql(&format!("{insert}; CALL sys.tier('db.t'); {insert}")).await;
    let resume_stale = paused_worker(&fixture, &table, "data-").await;
    drop_partition(&fixture, &table, Some("a")).await;
    fixture.sql("INSERT INTO db.t VALUES ('b', 1)").await;
    // This one has committed the removal by the time that it writes a row.
    let resume_fresh = paused_worker(&fixture, &table, "data-").await;
    resume_stale().await.unwrap();
    resume_fresh().await.unwrap();
    assert_eq!(rows(&offline(&fixture, &table).await).await, ["b,1"]);
}
