//! What retention removes, and what it must not.

use std::sync::Arc;

use lough_client::{ErrorKind, Offset, Seek, Start, Table};
use lough_tiering::TableRead;

use crate::fixture::{Fixture, eventually, files};
use crate::pairs::{self, KEYED, LOG, pairs};

/// Ten writes of a hundred rows, each too large to share a segment with another.
async fn filled(fixture: &Fixture, columns: &str, options: &str) -> Arc<Table> {
    let table = fixture
        .create("t", &format!("{columns} WITH ('bucket' = '1', 'segment.bytes' = '1kb', {options})"))
        .await;
    for start in (0..1000).step_by(100) {
        fixture.write(&table, &pairs(start..start + 100, "v")).await;
    }
    table
}

async fn start_after_retention(fixture: &Fixture, table: &Table) -> u64 {
    fixture.node.enforce_retention().await.unwrap();
    fixture.client.offsets(table, Seek::Earliest).await.unwrap()[0].0
}

fn segments(fixture: &Fixture) -> usize {
    files(&fixture.site.data_dir(), ".segment").len()
}

#[tokio::test(flavor = "multi_thread")]
async fn size_retention_keeps_the_newest_segments_and_frees_the_rest() {
    let fixture = Fixture::start().await;
    let table = filled(&fixture, LOG, "'retention.bytes' = '1', 'table.datalake.enabled' = 'false'").await;
    assert_eq!(start_after_retention(&fixture, &table).await, 900);
    let fixture = fixture.restart().await;
    assert_eq!(segments(&fixture), 1);
    assert_eq!(
        pairs::consume(&fixture.client, &table, Start::Earliest).await.unwrap(),
        pairs(900..1000, "v")
    );
    let error = pairs::consume(&fixture.client, &table, Start::Offsets(vec![Offset(899)])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfRange);
}

#[tokio::test(flavor = "multi_thread")]
async fn time_retention_can_empty_a_log_whose_offsets_then_go_on() {
    let fixture = Fixture::start().await;
    let table = filled(&fixture, LOG, "'table.log.ttl' = '1ms'").await;
    assert_eq!(start_after_retention(&fixture, &table).await, 0);
    fixture.tiering.tier(&table.name).await.unwrap();
    eventually("the log has expired", async || start_after_retention(&fixture, &table).await == 1000).await;

    let fixture = fixture.restart().await;
    assert_eq!(segments(&fixture), 0);
    fixture.write(&table, &pairs(1000..1001, "v")).await;
    assert_eq!(fixture.client.offsets(&table, Seek::Latest).await.unwrap(), [Offset(1001)]);
    assert_eq!(pairs::consume(&fixture.client, &table, Start::Snapshot).await.unwrap(), pairs(0..1001, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_query_and_a_connected_consumer_keep_their_log() {
    let fixture = Fixture::start().await;
    let table = filled(&fixture, KEYED, "'retention.bytes' = '1'").await;
    let query = TableRead::union(&fixture.client, &fixture.site.warehouse, &table).await;
    let consumer =
        fixture.client.consumer(&table).start(Start::Offsets(vec![Offset(450)])).open().await.unwrap();
    fixture.tiering.tier(&table.name).await.unwrap();

    assert_eq!(start_after_retention(&fixture, &table).await, 0);
    assert_eq!(pairs::read(query).await.unwrap(), pairs(0..1000, "v"));
    assert_eq!(start_after_retention(&fixture, &table).await, 400);
    drop(consumer);
    assert_eq!(start_after_retention(&fixture, &table).await, 900);
}

#[tokio::test(flavor = "multi_thread")]
async fn purging_a_table_frees_its_log_and_ends_its_consumers() {
    let fixture = Fixture::start().await;
    let table = filled(&fixture, KEYED, "'owner' = 'nobody'").await;
    let mut consumer = fixture.client.consumer(&table).start(Start::Latest).open().await.unwrap();
    let (waiting, dropped) = tokio::join!(consumer.next(), fixture.client.purge_table(&table.name));
    assert_eq!((waiting.unwrap_err().kind(), dropped), (ErrorKind::NotFound, Ok(())));
    eventually("the segments are gone", async || segments(&fixture) == 0).await;

    let again = fixture.create("t", KEYED).await;
    assert_eq!(fixture.client.get(&again, &[1.into()]).await.unwrap(), None);
    assert_eq!(
        pairs::write(&fixture.client, &table, pairs::deletes(0..1)).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
}
