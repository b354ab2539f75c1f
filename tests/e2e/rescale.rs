//! Tables that get more buckets while they are written and read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lough_client::{Consumer, Offset, RowKind, Start, Table};
use lough_common::wire::Reply;

use crate::fixture::Fixture;
use crate::pairs::{self, KEYED, LOG, pairs};
use crate::rows::{query, whole};
use crate::switchboard::Switchboard;

const KEYS: i64 = 50;

/// Reads rounds of [`pairs`] until each key has had all of them, in order.
async fn follow(mut consumer: Consumer, rounds: i64) {
    let (mut next, mut left) = (BTreeMap::new(), rounds * KEYS);
    while left > 0 {
        let changes = consumer.next().await.unwrap().unwrap().changes;
        for (row, (key, value)) in pairs::of(changes.rows()).into_iter().enumerate() {
            if changes.kind(row) != RowKind::UpdateBefore {
                let round = next.entry(key).or_insert(0);
                assert_eq!(value, format!("{round}-{key}"));
                (*round, left) = (*round + 1, left - 1);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_key_stays_in_order_for_live_and_late_consumers() {
    const ROUNDS: i64 = 300;
    for definition in
        [format!("{KEYED} WITH ('bucket' = '2')"), format!("{LOG} WITH ('bucket' = '2', 'bucket-key' = 'k')")]
    {
        let fixture = Fixture::start().await;
        let table = fixture.create("t", &definition).await;
        let consumer = async || fixture.client.consumer(&table).start(Start::Earliest).open().await.unwrap();
        let (live, idle, mut producer) =
            (consumer().await, consumer().await, fixture.client.producer(&table));
        let mut receipts = producer.receipts();
        let write = async {
            for round in 0..ROUNDS {
                producer.write(pairs::batch(&pairs(0..KEYS, &format!("{round}-")))).await.unwrap();
                producer.receipts().written((round - 3).max(0) as u64 * KEYS as u64).await.unwrap();
            }
            producer.flush().await.unwrap();
        };
        let rescale = async {
            for (round, bucket_count) in [(10, 4), (60, 7), (61, 9)] {
                receipts.written(round * KEYS as u64).await.unwrap();
                fixture.client.rescale(&table.name, bucket_count).await.unwrap();
            }
        };
        tokio::join!(write, rescale, follow(live, ROUNDS));
        follow(idle, ROUNDS).await;
        follow(consumer().await, ROUNDS).await;
        let before_any = fixture.client.consumer(&table).start(Start::Offsets(vec![Offset(0); 2]));
        follow(before_any.open().await.unwrap(), ROUNDS).await;
    }
}

async fn sums(fixture: &Fixture) -> Arc<Table> {
    let options = "'bucket' = '2', 'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum'";
    fixture.create("t", &format!("(k INT, n INT, PRIMARY KEY (k) NOT ENFORCED) WITH ({options})")).await
}

const ONE_EACH: &str = "+I 1,1; +I 2,1; +I 3,1; +I 4,1; +I 5,1; +I 6,1";

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_went_in_unanswered_before_a_rescale_is_not_routed_again() {
    let fixture = Fixture::start().await;
    let (table, switchboard, is_deaf) =
        (sums(&fixture).await, Switchboard::new(&fixture.session), Arc::new(AtomicBool::new(true)));
    let deaf = is_deaf.clone();
    switchboard.lose_replies(move |reply| matches!(reply, Reply::Appended(_)) && deaf.load(Ordering::SeqCst));
    let mut producer = switchboard.client().producer(&table);
    producer.write(whole(&table, ONE_EACH)).await.unwrap();
    crate::fixture::eventually("the write is in", async || {
        query(&fixture.client, "SELECT sum(n) FROM db.t").await == "6"
    })
    .await;

    fixture.client.rescale(&table.name, 5).await.unwrap();
    producer.write(whole(&table, ONE_EACH)).await.unwrap();
    is_deaf.store(false, Ordering::SeqCst);
    producer.flush().await.unwrap();
    assert_eq!(query(&fixture.client, "SELECT min(n), max(n), count(*) FROM db.t").await, "2,2,6");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rescale_waits_for_an_open_transaction_and_a_later_one_follows_it() {
    let fixture = Fixture::start().await;
    let table = sums(&fixture).await;
    let staged = async || {
        let mut transaction = fixture.client.begin(&table).await.unwrap();
        transaction.write(whole(&table, ONE_EACH)).await.unwrap();
        transaction
    };
    let (rescaled, committed) = tokio::join!(fixture.client.rescale(&table.name, 3), staged().await.commit());
    assert_eq!((rescaled.unwrap().bucket_count, committed), (3, Ok(())));
    staged().await.commit().await.unwrap();
    assert_eq!(query(&fixture.client, "SELECT min(n), max(n), count(*) FROM db.t").await, "2,2,6");
    assert!(fixture.client.rescale(&table.name, 3).await.unwrap_err().to_string().contains("raises"));
}
