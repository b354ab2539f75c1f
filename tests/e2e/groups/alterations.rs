//! Groups on tables that are rescaled or altered, or whose offsets have gaps.

use std::collections::HashMap;

use lough_client::{Alteration, DataType, ErrorKind, Field, Place, Seek};

use parking_lot::Mutex;

use super::*;
use crate::fixture::lines;
use crate::pairs::{KEYED, pairs};

const KEYS: i64 = 64;

#[tokio::test(flavor = "multi_thread")]
async fn each_key_keeps_its_order_across_members_while_a_table_is_rescaled_under_writers() {
    const ROUNDS: usize = 60;
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, KEYED, 2, "").await);
    let seen: Mutex<HashMap<i64, Vec<String>>> = Mutex::default();
    let read = async |name, is_slow: bool| {
        let mut consumer = member(client, &table).member_name(name).open().await.unwrap();
        loop {
            let Records { changes, .. } = consumer.next().await.unwrap().unwrap();
            // One member lags, so that the others would overtake it if they could.
            if is_slow {
                fixture.node.checkpoint().await.unwrap();
            }
            for (row, (key, value)) in pairs::of(changes.rows()).into_iter().enumerate() {
                if changes.kind(row) != RowKind::UpdateBefore {
                    seen.lock().entry(key).or_default().push(value);
                }
            }
        }
    };
    let write = async {
        let mut producer = client.producer(&table);
        for round in 0..ROUNDS {
            producer.write(pairs::batch(&pairs(0..KEYS, &format!("{round}:")))).await.unwrap();
            match round {
                20 => _ = client.rescale(&table.name, 3).await.unwrap(),
                40 => _ = client.rescale(&table.name, 6).await.unwrap(),
                _ => producer.flush().await.unwrap(),
            }
        }
        shared_out(client, &table, &[("slow", 2), ("second", 2), ("third", 2)]).await;
        eventually("the group has caught up", async || lag(client, &table).await == 0).await;
    };
    tokio::select! {
        _ = futures::future::join3(read("slow", true), read("second", false), read("third", false)) => unreachable!(),
        () = write => {}
    }
    for key in 0..KEYS {
        let written: Vec<String> = (0..ROUNDS).map(|round| format!("{round}:{key}")).collect();
        assert_eq!(seen.lock()[&key], written);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_past_a_rescale_is_delivered_until_every_bucket_is_committed_up_to_it() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, KEYED, 2, "").await);
    let open = async |name| member(client, &table).member_name(name).open().await.unwrap();
    let (mut slow, mut fast) = (open("slow").await, open("fast").await);
    shared_out(client, &table, &[("slow", 1), ("fast", 1)]).await;
    fixture.write(&table, &pairs(0..KEYS, "old")).await;
    let rescaled = client.rescale(&table.name, 4).await.unwrap();
    fixture.write(&rescaled, &pairs(KEYS..2 * KEYS, "new")).await;

    let (_unfinished, read) = (next(&mut slow).await, next(&mut fast).await);
    let (bucket, end) = (read.position.unwrap().bucket, read.changes.len() as u64);
    let committed = async || status(client, &table).await.buckets[bucket.index()].offset.0 == end;
    tokio::select! {
        biased;
        early = fast.next() => panic!("{early:?}"),
        () = eventually("the fast member has committed", committed) => {}
    }
    assert_eq!(status(client, &table).await.buckets[2].member, None);

    slow.close().await.unwrap();
    assert_eq!(pairs::sorted(take(&mut fast, KEYS as usize).await), pairs(KEYS..2 * KEYS, "new"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_that_was_away_reads_through_rescales_to_the_end() {
    let fixture = Fixture::start().await;
    let table = create(&fixture, KEYED, 1, SHORT_LOG).await;
    fixture.client.reset_consumer(&table, GROUP, Some(Start::Earliest)).await.unwrap();
    for buckets in [2, 5, 6] {
        let rescaled = fixture.client.rescale(&table.name, buckets).await.unwrap();
        for round in 0..3 {
            fixture.write(&rescaled, &pairs(0..500, &format!("{buckets}:{round}:"))).await;
        }
    }
    fixture.tiering.tier(&table.name).await.unwrap();
    fixture.node.enforce_retention().await.unwrap();
    let all = drain(member(&fixture.client, &table).until_end(true).open().await.unwrap()).await;
    assert_eq!((replay(&all), rows_of(&all).len()), (pairs(0..500, "6:2:"), 500 + 8 * 1000));
    assert_eq!(lag(&fixture.client, &table).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_keeps_its_columns_or_follows_the_schema() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, KEYED, 1, "").await);
    let group = |name| client.group_consumer(&table, name).start(Start::Earliest);
    let mut consumers = [
        group("keeps").open().await.unwrap(),
        group("follows").follow_schema(true).open().await.unwrap(),
        group("chosen").follow_schema(true).columns(["v"]).open().await.unwrap(),
    ];
    fixture.write(&table, &pairs(0..1, "v")).await;
    for consumer in &mut consumers {
        assert_eq!(next(consumer).await.changes.len(), 1);
    }
    let alterations = vec![
        Alteration::AddColumn { field: Field::new("n", DataType::Int), place: Place::First },
        Alteration::RenameColumn { from: "v".into(), to: "w".into() },
    ];
    client.alter_table(&table.name, alterations).await.unwrap();
    fixture.sql("INSERT INTO db.t VALUES (7, 1, 'one')").await;

    for (consumer, expected) in
        consumers.iter_mut().zip([("k,v", "1,one"), ("n,k,w", "7,1,one"), ("w", "one")])
    {
        let rows = lines(&[next(consumer).await.changes.rows().clone()]);
        let names: Vec<&str> = consumer.schema().fields().iter().map(|field| &**field.name()).collect();
        assert_eq!((&*names.join(","), &*rows.concat()), expected);
    }

    fixture.sql("ALTER TABLE db.t ADD COLUMN m INT").await;
    client.reset_consumer(&table, "follows", Some(Start::Snapshot)).await.unwrap();
    assert_eq!(consumers[1].commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    let rows = next(&mut consumers[1]).await;
    assert_eq!((rows.position, rows.changes.rows().num_columns()), (None, 4));
}

#[tokio::test(flavor = "multi_thread")]
async fn lag_reaches_zero_over_offsets_that_have_no_rows() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, KEYED, 1, "'sequence.field' = 'v'").await);
    let mut consumer = member(client, &table).auto_commit(false).open().await.unwrap();
    pairs::write(client, &table, pairs::deletes(0..5)).await.unwrap();
    assert_ne!(client.offsets(&table, Seek::Latest).await.unwrap()[0].0, 0);
    tokio::select! {
        rows = consumer.next() => panic!("{rows:?}"),
        () = eventually("the lag is gone", async || lag(client, &table).await == 0) => {}
    }
    consumer.close().await.unwrap();

    pairs::write(client, &table, pairs::deletes(5..10)).await.unwrap();
    assert_ne!(lag(client, &table).await, 0);
    assert_eq!((rest(client, &table).await, lag(client, &table).await), (vec![], 0));
}
