//! A dropped table can be restored, until its space is freed.

use lough_client::Start;
use lough_tiering::TableRead;

use super::{folder, run_service};
use crate::fixture::{Fixture, eventually, files};
use crate::pairs::{self, KEYED, LOG, pairs};
use crate::tiering::paused_worker;

#[tokio::test(flavor = "multi_thread")]
async fn it_comes_back_with_lake_log_and_keys_after_a_successor_a_restart_and_lost_key_state() {
    let mut fixture = Fixture::start().await;
    let table = fixture.create("t", KEYED).await;
    fixture.write(&table, &pairs(0..50, "v")).await;
    fixture.sql("CALL sys.tier('db.t'); ALTER TABLE db.t SET ('owner' = 'sales')").await;
    fixture.write(&table, &pairs(50..60, "v")).await;
    fixture.sql("DROP DATABASE db CASCADE").await;
    assert!(pairs::write(&fixture.client, &table, pairs::batch(&pairs(0..1, "late"))).await.is_err());

    let successor = fixture.create("t", LOG).await;
    fixture.write(&successor, &pairs(0..5, "other")).await;
    fixture.tiering.tier(&successor.name).await.unwrap();
    assert_eq!(fixture.lake(&successor).await, pairs(0..5, "other"));
    let refused = fixture.client.sql("CALL sys.restore_table('db.t')").await.unwrap_err();
    assert!(refused.to_string().contains("already exists"), "{refused}");
    fixture.node.sweep().await.unwrap();
    fixture.node.shutdown().await.unwrap();
    std::fs::remove_dir_all(fixture.site.data_dir().join("keys")).unwrap();
    fixture = fixture.site.start().await;

    fixture.sql(&format!("DROP TABLE db.t; CALL sys.restore_table('db.t', '{}')", table.id)).await;
    assert_eq!(fixture.lake(&table).await, pairs(0..50, "v"));
    assert_eq!(fixture.sql("SELECT v FROM db.t WHERE k IN (7, 57) ORDER BY k").await, ["v7", "v57"]);
    assert_eq!(pairs::consume(&fixture.client, &table, Start::Earliest).await.unwrap().len(), 60);
    fixture.sql("CALL sys.purge_dropped_table('db.t'); CALL sys.tier('db.t')").await;
    let _service = run_service(&fixture);
    let is_gone = async || files(&folder(&fixture, &table), &format!("{}.parquet", successor.id)).is_empty();
    eventually("the successor's files are gone", is_gone).await;
    assert_eq!(fixture.lake(&table).await, pairs(0..60, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_leaves_the_warehouse_at_once_and_frees_its_space_when_its_time_is_up() {
    let fixture = Fixture::start().await;
    let kept = fixture.create("kept", LOG).await;
    let brief = fixture.create("brief", &format!("{LOG} WITH ('table.dropped.time-retained' = '1ms')")).await;
    for table in [&kept, &brief] {
        fixture.write(table, &pairs(0..50, "v")).await;
        fixture.sql(&format!("CALL sys.tier('{0}'); DROP TABLE {0}", table.name)).await;
    }
    let _service = run_service(&fixture);
    eventually("the lake is gone", async || files(&folder(&fixture, &brief), "").is_empty()).await;
    eventually("one log is left", async || files(&fixture.site.data_dir(), ".segment").len() == 1).await;
    eventually("no reader finds the other", async || {
        TableRead::offline(&fixture.site.warehouse, &kept.name).await.is_err()
    })
    .await;
    assert_eq!(files(&folder(&fixture, &kept), ".parquet").len(), 1);
    assert_eq!(fixture.sql("SELECT table_name FROM sys.dropped_tables").await, ["kept"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_worker_does_not_take_a_snapshot_that_the_restored_table_needs() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    fixture.write(&table, &pairs(0..50, "v")).await;
    let resume = paused_worker(&fixture, &table, "snapshot/snapshot-").await;
    fixture.sql("CALL sys.tier('db.t')").await;
    let mut consumer = fixture.client.consumer(&table).start(Start::Latest).open().await.unwrap();
    let (waiting, _) = tokio::join!(consumer.next(), fixture.sql("DROP TABLE db.t"));
    assert!(waiting.is_err() && resume().await.is_err());
    fixture.sql("CALL sys.restore_table('db.t')").await;
    assert_eq!(
        [fixture.lake(&table).await, fixture.union(&table).await],
        [pairs(0..50, "v"), pairs(0..50, "v")]
    );
}
