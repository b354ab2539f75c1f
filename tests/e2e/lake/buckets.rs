use std::collections::BTreeMap;

use super::{bucket_counts, folder, offline, rows_in_order, run_service, union};
use crate::fixture::{Fixture, eventually, files};
use crate::pairs::{self, KEYED, LOG, pairs};
use crate::tiering::paused_worker;

#[tokio::test(flavor = "multi_thread")]
async fn the_service_rescales_an_idle_lake() {
    for definition in [KEYED, LOG] {
        let fixture = Fixture::start().await;
        let options = "'bucket' = '2', 'bucket-key' = 'k', 'table.datalake.freshness' = '1h'";
        let table = fixture.create("t", &format!("{definition} WITH ({options})")).await;
        fixture.write(&table, &pairs(0..500, "v")).await;
        fixture.tiering.tier(&table.name).await.unwrap();
        let _service = run_service(&fixture);
        fixture.client.rescale(&table.name, 37).await.unwrap();
        eventually("the lake has followed", async || bucket_counts(&fixture, &table).await[""] == 37).await;
        assert_eq!(fixture.lake(&table).await, pairs(0..500, "v"));
        assert_eq!(fixture.union(&table).await, pairs(0..500, "v"));
        assert_eq!(offline(&fixture, &table).await.offsets().len(), 37);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_round_that_a_rescale_of_the_lake_overtakes_is_done_again() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{KEYED} WITH ('bucket' = '2')")).await;
    fixture.write(&table, &pairs(0..100, "old")).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    fixture.write(&table, &pairs(0..100, "new")).await;
    let resume = paused_worker(&fixture, &table, "manifest/").await;
    fixture.client.rescale(&table.name, 3).await.unwrap();
    fixture.tiering.compact(&table.name).await.unwrap();
    assert_eq!(
        (fixture.lake(&table).await, bucket_counts(&fixture, &table).await[""]),
        (pairs(0..100, "old"), 3)
    );

    resume().await.unwrap();
    assert_eq!(
        (fixture.lake(&table).await, bucket_counts(&fixture, &table).await[""]),
        (pairs(0..100, "new"), 3)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_tables_key_keeps_its_order_over_several_rescales() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{LOG} WITH ('bucket' = '1', 'bucket-key' = 'k')")).await;
    for count in 2..7 {
        fixture.write(&table, &pairs(0..20, &format!("{count}-"))).await;
        if count == 3 {
            fixture.tiering.tier(&table.name).await.unwrap();
        }
        fixture.client.rescale(&table.name, count).await.unwrap();
    }
    let before = union(&fixture, &table).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    for read in [before, offline(&fixture, &table).await] {
        let rows = rows_in_order(&read).await;
        for key in 0..20 {
            let of_key = rows.iter().filter(|row| row.starts_with(&format!("{key},"))).cloned();
            assert!(of_key.eq((2..7).map(|count| format!("{key},{count}-{key}"))), "{rows:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_partition_grows_by_its_own_keys_up_to_the_limit() {
    let fixture = Fixture::start().await;
    let options = "'dynamic-bucket.target-row-num' = '100', 'dynamic-bucket.max-buckets' = '5'";
    let definition =
        format!("(k BIGINT, v STRING, PRIMARY KEY (k, v) NOT ENFORCED) PARTITIONED BY (v) WITH ({options})");
    let table = fixture.create("t", &definition).await;
    let sizes = [("a", 100), ("b", 101), ("c", 300), ("d", 2000)];
    let rows: Vec<_> =
        sizes.iter().flat_map(|&(v, keys)| (0..keys).map(move |k| (k, v.to_owned()))).collect();
    let counts = |counts: [usize; 4]| {
        BTreeMap::from_iter(["v=a", "v=b", "v=c", "v=d"].map(String::from).into_iter().zip(counts))
    };
    fixture.write(&table, &rows).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!(bucket_counts(&fixture, &table).await, counts([1, 2, 3, 5]));

    // Updates bring no keys, and so neither buckets nor index files.
    let index_files = || files(&folder(&fixture, &table).join("index"), "");
    let before = index_files();
    fixture.write(&table, &rows).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!((bucket_counts(&fixture, &table).await, index_files()), (counts([1, 2, 3, 5]), before));

    fixture.sql("ALTER TABLE db.t SET ('dynamic-bucket.max-buckets' = '3', 'dynamic-bucket.initial-buckets' = '2')").await;
    fixture.tiering.tier(&table.name).await.unwrap();
    assert_eq!(bucket_counts(&fixture, &table).await, counts([2, 2, 3, 3]));
    assert_eq!(fixture.lake(&table).await, pairs::sorted(rows));
    assert_eq!(fixture.client.refresh(&table).await.unwrap().bucket_count, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn buckets_without_keys_still_count() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{KEYED} WITH ('dynamic-bucket.initial-buckets' = '50')")).await;
    fixture.write(&table, &pairs(0..1, "v")).await;
    assert_eq!(fixture.tiering.tier(&table.name).await.unwrap().unwrap().0, 1, "nothing is rewritten");
    fixture.write(&table, &pairs(0..1000, "v")).await;
    assert_eq!(fixture.tiering.tier(&table.name).await.unwrap().unwrap().0, 2);
    assert_eq!(bucket_counts(&fixture, &table).await[""], 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bucket_has_one_hash_index_which_is_built_anew_if_it_is_lost() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", KEYED).await;
    for round in 1..4 {
        fixture.write(&table, &pairs(10 * round..10 * round + 10, "v")).await;
        fixture.tiering.tier(&table.name).await.unwrap();
        let [index] = &files(&folder(&fixture, &table).join("index"), "")[..] else {
            panic!("round {round}")
        };
        assert_eq!(index.metadata().unwrap().len(), 4 * 10 * round as u64);
        if round == 2 {
            std::fs::remove_file(index).unwrap();
        }
    }
}
