//! Snapshots expire and orphans go, and nothing that is needed goes with them.

use std::collections::BTreeSet;

use lough_common::{ErrorKind, SnapshotId};

use super::{folder, run_service, union};
use crate::fixture::{Fixture, eventually, files};
use crate::pairs::{self, KEYED, LOG, pairs};
use crate::tiering::paused_worker;

const FOR_GOOD: &str = "'snapshot.num-retained.max' = '1'";
const ORPHANS: &str = "CALL sys.remove_orphan_files('db.t', TIMESTAMP '2999-01-01 00:00:00')";

#[tokio::test(flavor = "multi_thread")]
async fn expiry_frees_replaced_files_but_not_those_of_a_running_query() {
    let fixture = Fixture::start().await;
    let table = fixture
        .create("t", &format!("{KEYED} WITH ('bucket' = '1', 'changelog-producer' = 'input', {FOR_GOOD})"))
        .await;
    let rewrite = async |tag| {
        fixture.write(&table, &pairs(0..100, tag)).await;
        fixture
            .sql("CALL sys.tier('db.t'); CALL sys.compact('db.t'); CALL sys.expire_snapshots('db.t')")
            .await;
        files(&folder(&fixture, &table), ".parquet").len()
    };
    assert_eq!(rewrite("a").await, 1);
    let slow = union(&fixture, &table).await;
    assert_eq!([rewrite("b").await, rewrite("c").await], [2, 2]);
    fixture.sql(ORPHANS).await;
    assert_eq!(fixture.sql("SELECT snapshot_id FROM db.`t$snapshots`").await, ["6"]);
    assert_eq!(pairs::read(Ok(slow)).await.unwrap(), pairs(0..100, "a"));

    assert_eq!(rewrite("d").await, 1);
    assert_eq!(fixture.tiering.remove_orphans(&table.name, Some(i64::MAX), true).await.unwrap(), 0);
    assert_eq!(std::fs::read_to_string(folder(&fixture, &table).join("snapshot/EARLIEST")).unwrap(), "8");
    let refused = fixture.client.sql("SELECT * FROM db.t VERSION AS OF 6").await.unwrap_err();
    assert!(refused.to_string().contains("it has 8 to 8"), "{refused}");
    assert_eq!(fixture.lake(&table).await, pairs(0..100, "d"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_service_expires_snapshots_by_their_age_and_keeps_the_least_number() {
    let fixture = Fixture::start().await;
    let options = "'snapshot.time-retained' = '1ms', 'snapshot.num-retained.min' = '2'";
    let table = fixture.create("t", &format!("{LOG} WITH ({options})")).await;
    let usual = fixture.create("usual", LOG).await;
    for table in [&table, &usual] {
        for start in 0..4 {
            fixture.write(table, &pairs(start..start + 1, "v")).await;
            fixture.tiering.tier(&table.name).await.unwrap();
        }
    }
    let _service = run_service(&fixture);
    let ids =
        async |name| fixture.sql(&format!("SELECT snapshot_id FROM db.`{name}$snapshots` ORDER BY 1")).await;
    eventually("two snapshots are left", async || ids("t").await == ["3", "4"]).await;
    assert_eq!(ids("usual").await.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn orphan_removal_takes_only_its_own_files_and_spares_a_commit_under_way() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    fixture.write(&table, &pairs(0..10, "v")).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    let bucket = folder(&fixture, &table).join("bucket-0");
    let named =
        |table| bucket.join(format!("data-01800000-0000-7000-8000-000000000000-lough{table}.parquet"));
    let (orphan, others) = (named(table.id.0), [named(table.id.0 + 1), bucket.join("notes.parquet")]);
    others.iter().chain([&orphan]).for_each(|path| std::fs::write(path, "x").unwrap());

    for (start, before) in [(10, "manifest/"), (20, "snapshot/snapshot-")] {
        fixture.write(&table, &pairs(start..start + 10, "v")).await;
        let resume = paused_worker(&fixture, &table, before).await;
        fixture.sql(ORPHANS).await;
        resume().await.unwrap();
    }
    assert!(!orphan.exists() && others.iter().all(|path| path.exists()));
    assert_eq!(fixture.lake(&table).await, pairs(0..30, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_wakes_after_its_snapshot_has_expired_leaves_no_trace_of_it() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{LOG} WITH ({FOR_GOOD})")).await;
    fixture.write(&table, &pairs(0..10, "v")).await;
    let resume = paused_worker(&fixture, &table, "snapshot/snapshot-").await;
    for start in [10, 20] {
        fixture.write(&table, &pairs(start..start + 10, "v")).await;
        fixture.sql("CALL sys.tier('db.t'); CALL sys.expire_snapshots('db.t')").await;
    }
    resume().await.unwrap();
    let snapshots = folder(&fixture, &table).join("snapshot");
    let names: BTreeSet<_> =
        files(&snapshots, "").iter().map(|path| path.file_name().unwrap().to_owned()).collect();
    assert_eq!(Vec::from_iter(names), ["EARLIEST", "LATEST", "snapshot-3"]);
    assert_eq!(
        ["EARLIEST", "LATEST"].map(|hint| std::fs::read_to_string(snapshots.join(hint)).unwrap()),
        ["3", "3"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_commit_shows_in_the_status_until_it_is_removed() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{LOG} WITH ('table.datalake.freshness' = '100ms')")).await;
    fixture.write(&table, &pairs(0..10, "v")).await;
    assert_eq!(fixture.tiering.tier(&table.name).await.unwrap(), Some(SnapshotId(1)));
    let foreign = folder(&fixture, &table).join("snapshot/snapshot-2");
    std::fs::write(&foreign, "{}").unwrap();
    fixture.write(&table, &pairs(10..20, "v")).await;
    let _service = run_service(&fixture);
    let status = async || {
        fixture
            .sql(
                "SELECT tiering, tiering_error LIKE '%another program committed%snapshot-2%' FROM sys.tables",
            )
            .await
    };
    eventually("the status says why", async || status().await == ["failing,true"]).await;
    assert_eq!(fixture.tiering.tier(&table.name).await.unwrap_err().kind(), ErrorKind::Conflict);
    fixture.sql(ORPHANS).await;
    assert_eq!(fixture.union(&table).await, pairs(0..20, "v"));

    std::fs::remove_file(foreign).unwrap();
    eventually("tiering goes on", async || status().await == ["ok,"]).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!(fixture.lake(&table).await, pairs(0..20, "v"));
}
