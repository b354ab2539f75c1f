//! Lookups by the beginning of a key, and key state that is mostly on disk.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use futures::TryStreamExt;
use lough_client::Table;

use crate::fixture::{Fixture, Site};
use crate::pairs;
use crate::rows::{self, named};

const COLUMNS: &str = "(shop STRING, id INT, v INT, PRIMARY KEY (shop, id) NOT ENFORCED)";

fn orders(shop: &str, ids: std::ops::Range<i32>, value: i32) -> RecordBatch {
    RecordBatch::try_from_iter([
        ("shop", Arc::new(StringArray::from(vec![shop; ids.len()])) as ArrayRef),
        ("v", Arc::new(Int32Array::from(vec![value; ids.len()]))),
        ("id", Arc::new(Int32Array::from_iter_values(ids))),
    ])
    .unwrap()
}

async fn shop(fixture: &Fixture, table: &Table, name: &str) -> Vec<String> {
    rows::lines(&fixture.client.get_prefix(table, &[name.into()]).await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prefix_finds_every_acknowledged_row_wherever_it_is_kept() {
    for (options, cache_bytes) in [("", 64 << 20), ("", 64 << 10), (", 'bucket-key' = 'shop'", 64 << 10)] {
        let mut site = Site::new();
        site.config.key_cache_bytes = cache_bytes;
        let mut fixture = site.start().await;
        let table = fixture.create("t", &format!("{COLUMNS} WITH ('bucket' = '3'{options})")).await;
        for name in ["a", "ab", "b"] {
            pairs::write(&fixture.client, &table, orders(name, 0..5000, 0)).await.unwrap();
        }
        for round in 1..4 {
            pairs::write(&fixture.client, &table, orders("a", 4000..5000 + round, round)).await.unwrap();
            rows::write(&fixture.client, &table, &format!("-D a,{},_", round - 1)).await.unwrap();
            let expected =
                (round..5000 + round).map(|id| format!("a,{id},{}", if id < 4000 { 0 } else { round }));
            assert_eq!(shop(&fixture, &table, "a").await, Vec::from_iter(expected));
            if round == 2 {
                fixture = fixture.restart().await;
            }
        }
        assert!(shop(&fixture, &table, "").await.is_empty());
        let several = named(&["shop"], "+I b; +I none; +I ab; +I b");
        let found: Vec<_> = fixture.client.lookup_prefix(&table, several.rows()).try_collect().await.unwrap();
        assert_eq!(found.iter().map(RecordBatch::num_rows).sum::<usize>(), 10_000);
        assert!(fixture.client.lookup_at_once(&table, named(&["id"], "+I 1").rows()).await.is_err());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_at_once_sees_all_or_none_of_a_transaction() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{COLUMNS} WITH ('bucket' = '8')")).await;
    let write_rounds = async {
        for round in 0..40 {
            let mut transaction = fixture.client.begin(&table).await.unwrap();
            transaction.write(orders("a", 0..64, round)).await.unwrap();
            transaction.commit().await.unwrap();
        }
    };
    let read_forever = async {
        loop {
            let found = fixture
                .client
                .lookup_at_once(&table, named(&["shop"], "+I a").rows())
                .await
                .unwrap()
                .unwrap();
            let mut values = rows::lines(&found.project(&[2]).unwrap());
            values.dedup();
            assert!(matches!((found.num_rows(), values.len()), (0, 0) | (64, 1)), "{values:?}");
        }
    };
    tokio::select! {
        () = write_rounds => {}
        never = read_forever => never,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_partition_stays_gone_from_key_state_and_frees_it() {
    let mut fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("{COLUMNS} PARTITIONED BY (shop)")).await;
    for name in ["a", "b"] {
        pairs::write(&fixture.client, &table, orders(name, 0..100, 0)).await.unwrap();
    }
    fixture.client.drop_partitions(&table, named(&["shop"], "+I a").rows()).await.unwrap();
    rows::write(&fixture.client, &table, "+I a,1,1").await.unwrap();
    for is_swept in [false, true] {
        if is_swept {
            fixture.tiering.tier(&table.name).await.unwrap();
            fixture.node.sweep().await.unwrap();
        }
        // Once the drop is forgotten, nothing but the sweep keeps its rows away.
        fixture = fixture.restart().await;
        assert_eq!(shop(&fixture, &table, "a").await, ["a,1,1"]);
        assert_eq!(shop(&fixture, &table, "b").await.len(), 100);
    }
    assert!(rows::changelog(&fixture.client, &table).await.contains("+I a,1,1"));
}
