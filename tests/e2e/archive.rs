//! Old log segments in the warehouse.

use std::path::Path;

use futures::TryStreamExt;
use lough_client::Start;
use lough_common::Offset;
use lough_common::wire::BucketRange;

use crate::fixture::{Fixture, files};
use crate::pairs::{self, KEYED, LOG, pairs};

/// The segments on the node's disk and in the warehouse, once all that can move has.
async fn segments(fixture: &Fixture) -> [usize; 2] {
    fixture.node.start_archiving();
    fixture.node.enforce_retention().await.unwrap();
    fixture.node.archive_segments().await.unwrap();
    fixture.node.checkpoint().await.unwrap();
    [&fixture.site.data_dir(), Path::new(fixture.site.warehouse.location())]
        .map(|folder| files(folder, ".segment").len())
}

#[tokio::test(flavor = "multi_thread")]
async fn tiered_segments_leave_the_disk_and_are_read_as_before() {
    let mut fixture = Fixture::start().await;
    let options = "'segment.bytes' = '3mb', 'table.log.arrow.compression.type' = 'none'";
    let table = fixture.create("t", &format!("{LOG} WITH ({options})")).await;
    let (tag, mut all) = ("x".repeat(1000), Vec::new());
    // Batches of many sizes, some of them larger than what a read fetches at once.
    for count in [1, 700, 1500, 3, 40, 900].repeat(5) {
        let rows = pairs(all.len() as i64..all.len() as i64 + count, &tag);
        fixture.write(&table, &rows).await;
        all.extend(rows);
    }
    let [local, 0] = segments(&fixture).await else { panic!("untiered log has moved") };
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!(segments(&fixture).await, [2, local - 2]);
    for _ in 0..2 {
        assert!(pairs::consume(&fixture.client, &table, Start::Earliest).await.unwrap() == all);
        assert_eq!(pairs::consume(&fixture.client, &table, Start::Time(0)).await.unwrap().len(), all.len());
        let range = BucketRange { bucket: Default::default(), start: Offset(2210), end: Some(Offset(2211)) };
        let mut read = fixture.client.read_log(&table, vec![range], &[0, 1]).await.unwrap();
        assert_eq!(pairs::of(read.try_next().await.unwrap().unwrap().changes.rows()), all[2210..2211]);
        drop(read);
        fixture = fixture.restart().await;
    }

    fixture.sql("ALTER TABLE db.t SET ('table.log.ttl' = '1ms')").await;
    assert_eq!(segments(&fixture).await, [0, 0]);
    assert!(fixture.restart().await.union(&table).await == all);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_are_rebuilt_from_archived_log_and_a_purge_frees_it() {
    let fixture = Fixture::start().await;
    let options = "'bucket' = '1', 'segment.bytes' = '1kb', 'table.datalake.enabled' = 'false'";
    let table = fixture.create("t", &format!("{KEYED} WITH ({options})")).await;
    for start in (0..1000).step_by(100) {
        fixture.write(&table, &pairs(start..start + 100, "v")).await;
    }
    assert_eq!(segments(&fixture).await, [2, 8]);
    fixture.node.shutdown().await.unwrap();
    std::fs::remove_dir_all(fixture.site.data_dir().join("keys")).unwrap();
    let fixture = fixture.site.start().await;
    assert_eq!(fixture.sql("SELECT v FROM db.t WHERE k = 3").await, ["v3"]);

    fixture.node.check_archive().await.unwrap();
    let moved = files(Path::new(fixture.site.warehouse.location()), ".segment").remove(0);
    std::fs::rename(&moved, moved.with_extension("away")).unwrap();
    assert!(fixture.node.check_archive().await.is_err());
    std::fs::rename(moved.with_extension("away"), moved).unwrap();

    let foreign = Path::new(fixture.site.warehouse.location()).join(".lough/log/0000000000000001/table");
    std::fs::create_dir_all(&foreign).unwrap();
    std::fs::write(foreign.join("0-0.segment"), "another node's").unwrap();
    fixture.sql("DROP TABLE db.t").await;
    assert_eq!(segments(&fixture).await, [2, 9]);
    fixture.sql("CALL sys.purge_dropped_table('db.t')").await;
    assert_eq!(segments(&fixture).await, [0, 1]);
}
