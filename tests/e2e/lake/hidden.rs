use std::sync::Arc;

use futures::TryStreamExt;
use lough_client::{Changes, RowKind, Table};
use lough_common::batch::Batch;
use lough_common::service::SnapshotReader;
use lough_tiering::UnionSnapshots;

use super::folder;
use crate::fixture::{Fixture, eventually, files};
use crate::pairs::{self, KEYED, pairs};

async fn create(fixture: &Fixture) -> Arc<Table> {
    let log = "'table.log.ttl' = '1ms', 'segment.bytes' = '1kb'";
    fixture.create("t", &format!("{KEYED} WITH ('sequence.field' = 'v', 'bucket' = '1', {log})")).await
}

/// Leaves a tombstone whose sequence is above `a` and below `z`.
async fn delete(fixture: &Fixture, table: &Arc<Table>, key: i64) {
    let changes = Changes::new(pairs::batch(&pairs(key..key + 1, "m")), vec![RowKind::Delete]).unwrap();
    pairs::write(&fixture.client, table, changes).await.unwrap();
}

async fn hidden_state(fixture: &Fixture, table: &Table) -> lough_client::Result<Vec<Batch>> {
    let table = fixture.client.refresh(table).await?;
    let reader = UnionSnapshots::new(fixture.site.warehouse.clone());
    reader.hidden_state(fixture.session.clone(), table).await?.try_collect().await
}

/// The side files that the newest snapshot names.
async fn side_file_count(fixture: &Fixture, table: &Table) -> usize {
    let snapshot = fixture.client.lake_state(table.id).await.unwrap().committed.unwrap().id;
    let path = folder(fixture, table).join(format!("snapshot/snapshot-{snapshot}"));
    std::fs::read_to_string(path).unwrap().matches("newestMs").count()
}

#[tokio::test(flavor = "multi_thread")]
async fn tombstones_outlive_the_log_and_the_key_state_in_few_files() {
    let fixture = Fixture::start().await;
    let table = create(&fixture).await;
    for key in 0..30 {
        delete(&fixture, &table, key).await;
        let logged = hidden_state(&fixture, &table).await.unwrap();
        assert_eq!(logged.len() as i64, key + 1);
        fixture.tiering.tier(&table.name).await.unwrap();
        assert_eq!(hidden_state(&fixture, &table).await.unwrap(), logged);
        assert!(side_file_count(&fixture, &table).await < 8);
    }
    fixture.client.rescale(&table.name, 3).await.unwrap();
    delete(&fixture, &table, 30).await;
    fixture.node.enforce_retention().await.unwrap();
    fixture.node.shutdown().await.unwrap();
    std::fs::remove_dir_all(fixture.site.data_dir().join("keys")).unwrap();

    let fixture = fixture.site.start().await;
    fixture.write(&table, &[pairs(0..32, "a"), pairs(5..6, "z")].concat()).await;
    assert_eq!(fixture.union(&table).await, [pairs(5..6, "z"), pairs(31..32, "a")].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_side_file_is_let_go_once_it_has_expired() {
    let fixture = Fixture::start().await;
    let table = create(&fixture).await;
    delete(&fixture, &table, 0).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!(side_file_count(&fixture, &table).await, 1);

    fixture.sql("ALTER TABLE db.t SET ('tombstone.time-retained' = '1ms')").await;
    eventually("it expires", async || hidden_state(&fixture, &table).await.unwrap().is_empty()).await;
    fixture.write(&table, &pairs(1..2, "a")).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!(side_file_count(&fixture, &table).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_side_file_is_named_in_an_error() {
    let fixture = Fixture::start().await;
    let table = create(&fixture).await;
    delete(&fixture, &table, 0).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    let path = &files(&folder(&fixture, &table).join("hidden"), "")[0];
    let content = std::fs::read(path).unwrap();
    for place in 0..content.len() {
        let mut flipped = content.clone();
        flipped[place] ^= 1;
        for damaged in [&flipped, &content[..place]] {
            std::fs::write(path, damaged).unwrap();
            let error = hidden_state(&fixture, &table).await.unwrap_err();
            assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
        }
    }
}
