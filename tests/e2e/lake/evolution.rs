use std::time::Duration;

use lough_tiering::Tiering;

use super::{folder, offline, rows, run_service, union};
use crate::faulty_store::{Fault, FaultyStore};
use crate::fixture::{Fixture, eventually, files};
use crate::pairs::{KEYED, pairs};

const KEYS: [&str; 2] = ["", ", PRIMARY KEY (k) NOT ENFORCED"];

#[tokio::test(flavor = "multi_thread")]
async fn files_of_every_version_are_read_by_field_id() {
    for key in KEYS {
        let fixture = Fixture::start().await;
        let columns = "k INT, gone STRING, n INT, d DECIMAL(4, 1), at TIMESTAMP(3), r ROW<x INT>";
        let table = fixture.create("t", &format!("({columns}{key})")).await;
        fixture
            .sql(
                "INSERT INTO db.t VALUES (1, 'old', -7, 1.5, '2027-01-02 03:04:05.006', ROW(1)); CALL sys.tier('db.t');
                 ALTER TABLE db.t DROP COLUMN gone; ALTER TABLE db.t RENAME COLUMN k TO id;
                 ALTER TABLE db.t MODIFY n BIGINT; ALTER TABLE db.t MODIFY d DECIMAL(22, 2);
                 INSERT INTO db.t VALUES (2, 5000000000, 0.25, NULL, NULL); CALL sys.tier('db.t');
                 ALTER TABLE db.t ADD COLUMN gone STRING FIRST; ALTER TABLE db.t MODIFY at TIMESTAMP(6);
                 INSERT INTO db.t VALUES ('new', 3, 0, 0, '2027-01-02 03:04:05.000007', ROW(3))",
            )
            .await;
        let query = |table: &str| {
            format!("SELECT gone, id, n, d, date_part('microsecond', at), r.x FROM db.{table} ORDER BY id")
        };
        let expected = [",1,-7,1.50,5006000,1", ",2,5000000000,0.25,,", "new,3,0,0.00,5000007,3"];
        assert_eq!(fixture.sql(&query("t")).await, expected);
        for step in ["tier", "compact"] {
            assert_eq!(
                fixture.sql(&format!("CALL sys.{step}('db.t'); {}", query("\"t$lake\""))).await,
                expected
            );
            let newest = fixture.client.refresh(&table).await.unwrap();
            let lake = offline(&fixture, &table).await;
            assert_eq!(lake.schema().fields(), newest.schema.fields());
            assert_eq!(rows(&lake).await, rows(&union(&fixture, &newest).await).await);
        }
        assert_eq!(files(&folder(&fixture, &table).join("schema"), "").len(), 7);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_keeps_the_columns_of_the_table_that_it_has() {
    for key in KEYS {
        let fixture = Fixture::start().await;
        let old = fixture.create("t", &format!("(k INT, n INT, v STRING{key})")).await;
        fixture
            .sql(
                "ALTER TABLE db.t ADD COLUMN first STRING FIRST; ALTER TABLE db.t RENAME COLUMN v TO w;
                 ALTER TABLE db.t MODIFY n BIGINT;
                 INSERT INTO db.t VALUES ('x', 1, 10, 'lake'); CALL sys.tier('db.t');
                 INSERT INTO db.t VALUES ('x', 2, 20, 'log')",
            )
            .await;
        assert_eq!(rows(&union(&fixture, &old).await).await, ["1,10,lake", "2,20,log"]);

        fixture.sql("INSERT INTO db.t VALUES ('x', 3, 5000000000, ''); CALL sys.tier('db.t')").await;
        let error =
            futures::TryStreamExt::try_collect::<Vec<_>>(union(&fixture, &old).await.read(&[1])).await;
        assert!(error.unwrap_err().to_string().contains("column \"n\""));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_schema_is_published_without_a_round_and_its_options_take_effect() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{KEYED} WITH ('table.datalake.freshness' = '1h')")).await;
    let _service = run_service(&fixture);
    fixture.write(&table, &pairs(0..3, "v")).await;
    fixture.sql("ALTER TABLE db.t ADD COLUMN w INT").await;
    let schema = folder(&fixture, &table).join("schema/schema-1");
    eventually("the schema is in the lake", async || schema.exists()).await;
    assert_eq!(offline(&fixture, &table).await.schema().fields().len(), 3);
    assert_eq!(fixture.lake(&table).await, []);

    fixture.sql("ALTER TABLE db.t SET ('table.datalake.freshness' = '10ms')").await;
    eventually("the rows are tiered", async || fixture.lake(&table).await == pairs(0..3, "v")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schema_that_promises_changelog_files_waits_for_a_commit_that_has_none() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", KEYED).await;
    fixture.write(&table, &pairs(0..3, "v")).await;
    let (store, warehouse) = FaultyStore::over(&fixture.site.warehouse, Fault::Pause("manifest/"));
    let tiering = Tiering::new(fixture.client.clone(), warehouse);
    let schema = folder(&fixture, &table).join("schema/schema-1");

    let alteration = async {
        store.paused.notified().await;
        fixture.sql("ALTER TABLE db.t SET ('changelog-producer' = 'input')").await;
        let mut compaction = std::pin::pin!(tiering.compact(&table.name));
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut compaction).await.is_err());
        assert!(!schema.exists());
        store.resume.notify_one();
        compaction.await.unwrap();
    };
    tokio::join!(tiering.tier(&table.name), alteration).0.unwrap();
    assert!(schema.exists());
    assert_eq!(fixture.lake(&table).await, pairs(0..3, "v"));
}
