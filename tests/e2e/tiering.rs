//! Tiering and union reads, with workers and stores that fail at the worst moments.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lough_client::{ErrorKind, Offset, ProducerOptions, Seek, Table};
use lough_common::SnapshotId;
use lough_common::wire::Request;
use lough_tiering::Tiering;
use tokio_util::sync::CancellationToken;

use crate::faulty_store::{Fault, FaultyStore};
use crate::fixture::{Fixture, eventually, files};
use crate::pairs::{self, KEYED, LOG, pairs};
use crate::switchboard::Switchboard;

const SNAPSHOT_FILE: &str = "snapshot/snapshot-";

fn lake_files(fixture: &Fixture, extension: &str) -> usize {
    files(Path::new(fixture.site.warehouse.location()), extension).len()
}

async fn snapshot_of(fixture: &Fixture, table: &Table) -> Option<SnapshotId> {
    fixture.client.lake_state(table.id).await.unwrap().committed.map(|snapshot| snapshot.id)
}

/// Starts a worker of its own on the table, and waits until it is about to write such a path.
pub async fn paused_worker(
    fixture: &Fixture,
    table: &Arc<Table>,
    before: &'static str,
) -> impl AsyncFnOnce() -> lough_client::Result<Option<SnapshotId>> + use<> {
    let (store, warehouse) = FaultyStore::over(&fixture.site.warehouse, Fault::Pause(before));
    let (worker, name) = (Tiering::new(fixture.client.clone(), warehouse), table.name.clone());
    let round = tokio::spawn(async move { worker.tier(&name).await });
    store.paused.notified().await;
    async move || {
        store.resume.notify_one();
        round.await.unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_the_node_never_heard_of_counts_once() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    fixture.write(&table, &pairs(0..50, "v")).await;
    let switchboard = Switchboard::new(&fixture.session);
    switchboard.lose_requests(|request| matches!(request, Request::ConfirmSnapshot { .. }));
    assert!(
        Tiering::new(switchboard.client(), fixture.site.warehouse.clone()).tier(&table.name).await.is_err()
    );
    assert_eq!((fixture.lake(&table).await, snapshot_of(&fixture, &table).await), (pairs(0..50, "v"), None));

    let fixture = fixture.restart().await;
    assert_eq!(fixture.union(&table).await, pairs(0..50, "v"));
    fixture.write(&table, &pairs(50..60, "v")).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!(fixture.lake(&table).await, pairs(0..60, "v"));
    assert_eq!(fixture.union(&table).await, pairs(0..60, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_wakes_after_another_has_committed_adds_nothing() {
    for before in ["manifest/", SNAPSHOT_FILE] {
        let fixture = Fixture::start().await;
        let table = fixture.create("t", LOG).await;
        fixture.write(&table, &pairs(0..50, "v")).await;
        let resume = paused_worker(&fixture, &table, before).await;
        fixture.write(&table, &pairs(50..60, "v")).await;
        fixture.tiering.tier(&table.name).await.unwrap();
        let snapshot = snapshot_of(&fixture, &table).await;

        resume().await.unwrap();
        assert_eq!(snapshot_of(&fixture, &table).await, snapshot);
        assert_eq!(fixture.lake(&table).await, pairs(0..60, "v"));
        assert_eq!(
            lake_files(&fixture, ".parquet") as u64,
            snapshot.unwrap().0,
            "a refused worker leaves no files"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_that_the_store_took_while_answering_with_an_error_counts_once() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    fixture.write(&table, &pairs(0..50, "v")).await;
    let (store, warehouse) = FaultyStore::over(&fixture.site.warehouse, Fault::FalseFailure(SNAPSHOT_FILE));
    let worker = Tiering::new(fixture.client.clone(), warehouse);
    assert_eq!(worker.tier(&table.name).await.unwrap(), Some(SnapshotId(1)));
    assert_eq!(*store.fault.lock(), None);
    assert_eq!(worker.tier(&table.name).await.unwrap(), None);
    assert_eq!(fixture.lake(&table).await, pairs(0..50, "v"));
    assert_eq!(fixture.union(&table).await, pairs(0..50, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_outlive_their_retention_while_the_lake_is_unreachable() {
    let fixture = Fixture::start().await;
    let options = "'table.log.ttl' = '1ms', 'retention.bytes' = '1', 'segment.bytes' = '1kb', 'table.datalake.freshness' = '10ms'";
    let table = fixture.create("t", &format!("{LOG} WITH ({options})")).await;
    let (store, warehouse) = FaultyStore::over(&fixture.site.warehouse, Fault::Unreachable(""));
    let stop = CancellationToken::new();
    let service = tokio::spawn(Tiering::new(fixture.client.clone(), warehouse).run(stop.clone()));
    for start in (0..1000).step_by(100) {
        fixture.write(&table, &pairs(start..start + 100, "v")).await;
        fixture.node.enforce_retention().await.unwrap();
        fixture.node.checkpoint().await.unwrap();
    }
    assert_eq!(fixture.client.offsets(&table, Seek::Earliest).await.unwrap(), [Offset(0)]);

    store.fault.lock().take();
    let is_trimmed = async || fixture.client.offsets(&table, Seek::Earliest).await.unwrap() == [Offset(1000)];
    eventually("the log has been tiered and removed", is_trimmed).await;
    stop.cancel();
    service.await.unwrap();
    assert_eq!(fixture.lake(&table).await, pairs(0..1000, "v"));
    assert_eq!(fixture.union(&table).await, pairs(0..1000, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_made_again_during_a_commit_has_none_of_the_old_rows() {
    for (before, tier_new_first) in
        [("manifest/", true), ("manifest/", false), (SNAPSHOT_FILE, true), (SNAPSHOT_FILE, false)]
    {
        let fixture = Fixture::start().await;
        let old = fixture.create("t", LOG).await;
        fixture.write(&old, &pairs(0..50, "old")).await;
        let resume = paused_worker(&fixture, &old, before).await;
        fixture.client.purge_table(&old.name).await.unwrap();
        let new = fixture.create("t", LOG).await;
        fixture.write(&new, &pairs(0..5, "new")).await;
        if tier_new_first {
            fixture.tiering.tier(&new.name).await.unwrap();
        }

        assert_eq!(resume().await.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(fixture.union(&new).await, pairs(0..5, "new"));
        fixture.tiering.tier(&new.name).await.unwrap();
        assert_eq!(fixture.lake(&new).await, pairs(0..5, "new"));
        assert_eq!(lake_files(&fixture, ".parquet"), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_added_in_mid_round_reaches_the_lake() {
    for definition in [KEYED, LOG] {
        let fixture = Fixture::start().await;
        let table = fixture.create("t", definition).await;
        fixture.write(&table, &pairs(0..2, "v")).await;
        let resume = paused_worker(&fixture, &table, "manifest/").await;
        fixture
            .sql("ALTER TABLE db.t ADD COLUMN w ROW<n INT>; INSERT INTO db.t VALUES (2, 'v2', ROW(20))")
            .await;
        // A producer from before the change goes on working.
        fixture.write(&table, &pairs(3..4, "v")).await;
        resume().await.unwrap();

        let expected = ["0,v0,", "1,v1,", "2,v2,20", "3,v3,"];
        let query = |table: &str| format!("SELECT k, v, w.n FROM db.{table} ORDER BY k");
        assert_eq!(fixture.sql(&query("t")).await, expected);
        let fixture = fixture.restart().await;
        for step in ["tier", "compact"] {
            assert_eq!(
                fixture.sql(&format!("CALL sys.{step}('db.t'); {}", query("\"t$lake\""))).await,
                expected
            );
            assert_eq!(fixture.sql("SELECT count(w) FROM db.t").await, ["1"]);
        }
        assert_eq!(fixture.lake(&table).await, pairs(0..4, "v"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_deletes_keys_inside_the_lakes_range_and_adds_keys_beyond_it() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{KEYED} WITH ('bucket' = '2')")).await;
    fixture.write(&table, &pairs(0..20_000, "lake")).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    pairs::write(&fixture.client, &table, pairs::deletes(5000..15_000)).await.unwrap();
    fixture.write(&table, &[pairs(-10..1, "log"), pairs(19_999..20_010, "log")].concat()).await;

    let expected = [
        pairs(-10..1, "log"),
        pairs(1..5000, "lake"),
        pairs(15_000..19_999, "lake"),
        pairs(19_999..20_010, "log"),
    ]
    .concat();
    assert_eq!(fixture.union(&table).await, expected);
    assert_eq!(fixture.sql("SELECT count(*) FROM db.t").await, [expected.len().to_string()]);
    assert_eq!(fixture.lake(&table).await, pairs(0..20_000, "lake"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_finishes_when_only_some_buckets_have_lake_data() {
    for definition in [
        format!("{KEYED} WITH ('bucket' = '16')"),
        format!("{LOG} WITH ('bucket' = '16', 'bucket-key' = 'k')"),
    ] {
        let fixture = Fixture::start().await;
        let table = fixture.create("t", &definition).await;
        fixture.write(&table, &pairs(0..2, "v")).await;
        fixture.tiering.tier(&table.name).await.unwrap();
        fixture.write(&table, &pairs(2..6, "v")).await;
        assert_eq!(fixture.union(&table).await, pairs(0..6, "v"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_does_not_find_a_value_that_only_an_older_version_had() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", KEYED).await;
    fixture.write(&table, &pairs(0..3, "old")).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    fixture.write(&table, &pairs(1..2, "new")).await;
    for tiered in [false, true] {
        if tiered {
            fixture.tiering.tier(&table.name).await.unwrap();
        }
        assert_eq!(fixture.sql("SELECT k FROM db.t WHERE v = 'old1'").await, Vec::<String>::new());
        assert_eq!(fixture.sql("SELECT k FROM db.t WHERE v LIKE 'old%' ORDER BY k").await, ["0", "2"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_table_makes_no_commits() {
    let fixture = Fixture::start().await;
    let definition = format!("{KEYED} WITH ('table.datalake.freshness' = '1ms')");
    let (idle, busy) = (fixture.create("idle", &definition).await, fixture.create("busy", &definition).await);
    let _stop = {
        let stop = CancellationToken::new();
        tokio::spawn(fixture.tiering.clone().run(stop.clone()));
        stop.drop_guard()
    };
    fixture.write(&idle, &pairs(0..5, "v")).await;
    eventually("the rows are tiered", async || snapshot_of(&fixture, &idle).await.is_some()).await;
    // The busy table's commits show that the service has gone round several times more.
    for round in 0..3 {
        let before = snapshot_of(&fixture, &busy).await;
        fixture.write(&busy, &pairs(round..round + 1, "v")).await;
        eventually("the busy table is tiered", async || snapshot_of(&fixture, &busy).await > before).await;
    }
    assert_eq!(snapshot_of(&fixture, &idle).await, Some(SnapshotId(1)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_whose_tiering_stalls_holds_back_only_its_own_writers() {
    let fixture = Fixture::start().await;
    let definition = format!("{LOG} WITH ('table.datalake.max-backlog' = '1kb')");
    let (stalled, other) = (fixture.create("stalled", &definition).await, fixture.create("other", LOG).await);
    fixture.write(&stalled, &pairs(0..1000, "v")).await;
    let mut impatient = fixture
        .client
        .producer_with(&stalled, ProducerOptions { patience: Duration::ZERO, ..Default::default() });
    impatient.write(pairs::batch(&pairs(0..1, "refused"))).await.unwrap();
    let mut patient = fixture.client.producer(&stalled);
    patient.write(pairs::batch(&pairs(1000..1001, "v"))).await.unwrap();

    fixture.write(&other, &pairs(0..1000, "v")).await;
    assert_eq!(impatient.flush().await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(patient.receipts().delivery().written, 0);
    fixture.tiering.tier(&stalled.name).await.unwrap();
    patient.flush().await.unwrap();
    assert_eq!(fixture.union(&stalled).await, pairs(0..1001, "v"));
}
