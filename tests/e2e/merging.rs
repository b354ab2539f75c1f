//! What the merge engines do where Paimon has several answers or none, and what they refuse.

mod functions;
mod settled;

use std::sync::Arc;
use std::time::Duration;

use lough_client::{Delivery, ErrorKind, ProducerOptions, RowKind, Seek, Table};
use lough_common::wire::Reply;

use crate::fixture::{Fixture, eventually};
use crate::rows::{self, changelog, named, query, whole};
use crate::switchboard::Switchboard;

/// A table `db.t` of one bucket, whose key is `k`.
async fn table(columns: &str, options: &str) -> (Fixture, Arc<Table>) {
    let fixture = Fixture::start().await;
    let definition =
        format!("(k INT, {columns}, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket' = '1', {options})");
    let table = fixture.create("t", &definition).await;
    (fixture, table)
}

const SUMS: &str = "'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum'";

#[tokio::test(flavor = "multi_thread")]
async fn the_changelog_has_whole_rows_and_one_change_for_each_pair() {
    let (fixture, table) = table("n INT, note STRING", SUMS).await;
    rows::write(&fixture.client, &table, "+I 1,5,a; +I 1,2,_; -U 1,2,_; +U 1,4,_; +I 1,0,a; -D 2,1,_")
        .await
        .unwrap();
    assert_eq!(changelog(&fixture.client, &table).await, "+I 1,5,a; -U 1,5,a; +U 1,7,a; -U 1,7,a; +U 1,9,a");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_equal_row_is_logged_unless_the_table_says_otherwise() {
    for (option, logged) in [("false", "+I 1,a; -U 1,a; +U 1,a"), ("true", "+I 1,a")] {
        let (fixture, table) =
            table("v STRING", &format!("'changelog-producer.row-deduplicate' = '{option}'")).await;
        rows::write(&fixture.client, &table, "+I 1,a; +I 1,a").await.unwrap();
        assert_eq!(changelog(&fixture.client, &table).await, logged);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_update_before_is_a_delete_in_every_view_unless_it_is_ignored() {
    for (option, left, logged) in [("false", "", "+I 1,a; -D 1,a"), ("true", "1,a", "+I 1,a")] {
        let (fixture, table) = table("v STRING", &format!("'ignore-update-before' = '{option}'")).await;
        for write in ["+I 1,a", "-U 1,a"] {
            rows::write(&fixture.client, &table, write).await.unwrap();
            fixture.tiering.tier(&table.name).await.unwrap();
        }
        let found = fixture.client.get(&table, &[1.into()]).await.unwrap();
        assert_eq!(found.iter().flat_map(rows::lines).collect::<String>(), left);
        assert_eq!(query(&fixture.client, r#"SELECT * FROM db."t$lake""#).await, left);
        assert_eq!(changelog(&fixture.client, &table).await, logged);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_a_group_has_removed_is_absent_whichever_columns_are_read() {
    let options = "'merge-engine' = 'partial-update', 'fields.at.sequence-group' = 'a',
                   'partial-update.remove-record-on-sequence-group' = 'at'";
    let (fixture, table) = table("a STRING, at INT, other STRING", options).await;
    for write in ["+I 1,x,1,kept; +I 2,y,1,gone", "-D 2,_,2,_"] {
        fixture.tiering.tier(&table.name).await.unwrap();
        rows::write(&fixture.client, &table, write).await.unwrap();
    }
    for _ in 0..2 {
        assert_eq!(
            query(&fixture.client, "SELECT other FROM db.t; SELECT count(*) FROM db.t").await,
            "1; kept"
        );
        fixture.tiering.tier(&table.name).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tombstone_expires_and_is_then_swept_without_harm() {
    let (fixture, table) =
        table("at INT", "'sequence.field' = 'at', 'tombstone.time-retained' = '300ms'").await;
    rows::write(&fixture.client, &table, "+I 2,9; -D 1,9; +I 1,1").await.unwrap();
    assert_eq!(query(&fixture.client, "SELECT * FROM db.t").await, "2,9");
    eventually("an old write is taken", async || {
        rows::write(&fixture.client, &table, "+I 1,1; +I 2,1").await.unwrap();
        fixture.node.sweep().await.unwrap();
        query(&fixture.client, "SELECT * FROM db.t").await == "1,1; 2,9"
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_whose_reply_is_lost_is_summed_once() {
    let (fixture, table) = table("n BIGINT", SUMS).await;
    let (switchboard, mut replies) = (Switchboard::new(&fixture.session), 0);
    switchboard.lose_replies(move |reply| {
        replies += usize::from(matches!(reply, Reply::Appended(_)));
        replies % 3 != 0
    });
    let mut producer = switchboard.client().producer(&table);
    for _ in 0..10 {
        producer.write(whole(&table, "+I 1,1; -D 2,1")).await.unwrap();
        producer.flush().await.unwrap();
    }
    rows::write(&fixture.client, &table, "+I 2,0").await.unwrap();
    assert_eq!(query(&fixture.client, "SELECT * FROM db.t").await, "1,10; 2,-10");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_impossible_write_fails_its_sender_and_changes_nothing() {
    let (fixture, table) =
        table("n INT, top INT", &format!("{SUMS}, 'fields.top.aggregate-function' = 'max'")).await;
    let client = &fixture.client;
    rows::write(client, &table, "+I 1,2147483000,1").await.unwrap();
    let before = client.offsets(&table, Seek::Latest).await.unwrap();

    let mut producer = client.producer(&table);
    let refusal =
        producer.send_change(RowKind::Delete, &[1.into(), 1.into(), None::<i32>.into()]).await.unwrap_err();
    assert!(refusal.to_string().contains("'fields.top.ignore-retract'"), "{refusal}");
    producer.write(whole(&table, "+I 2,1,1; +I 1,1000,9")).await.unwrap();
    let refusal = producer.flush().await.unwrap_err();
    assert!(
        refusal.to_string().contains(r#"key (1) is refused: column "n": the result overflows INT"#),
        "{refusal}"
    );
    assert!(matches!(producer.receipts().delivery(), Delivery { written: 0, unconfirmed: 0, .. }));

    let mut transaction = client.begin(&table).await.unwrap();
    for write in ["+I 2,1,1; +I 1,600,9", "+I 1,600,9"] {
        transaction.write(whole(&table, write)).await.unwrap();
    }
    assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(client.offsets(&table, Seek::Latest).await.unwrap(), before);

    let fixture = fixture.restart().await;
    rows::write(&fixture.client, &table, "+I 1,1,_").await.unwrap();
    assert_eq!(query(&fixture.client, "SELECT * FROM db.t").await, "1,2147483001,1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_names_some_columns_changes_only_those() {
    let (fixture, table) = table("a STRING, b STRING", "'merge-engine' = 'deduplicate'").await;
    let options = ProducerOptions { linger: Duration::from_secs(60), ..Default::default() };
    let mut left = fixture.client.partial_producer(&table, &["a", "k"], options).unwrap();
    let mut right = fixture.client.partial_producer(&table, &["k", "b"], options).unwrap();
    left.send(&["x".into(), 1.into()]).await.unwrap();
    left.flush().await.unwrap();
    for write in ["+I 1,y; +I 2,z", "+I 1,_", "+I 1,w; -D 1,_; -D 2,_"] {
        right.write(named(&["k", "b"], write)).await.unwrap();
        right.flush().await.unwrap();
    }
    assert_eq!(
        changelog(&fixture.client, &table).await,
        "+I 1,x,_; -U 1,x,_; +U 1,x,y; +I 2,_,z; -U 1,x,y; +U 1,x,_; -U 1,x,_; +U 1,x,w; -U 1,x,w; +U 1,x,_; -D 2,_,z"
    );
    assert!(right.write(whole(&table, "+I 1,a,b")).await.is_err());
    assert!(fixture.client.partial_producer(&table, &["a"], options).is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_is_not_null_may_be_left_out_only_of_a_row_that_has_it() {
    let (fixture, table) = table("a STRING NOT NULL, b STRING", "'merge-engine' = 'deduplicate'").await;
    rows::write(&fixture.client, &table, "+I 1,x,_").await.unwrap();
    for (write, is_taken) in [("+I 1,y", true), ("+I 1,z; +I 2,z", false)] {
        let mut transaction = fixture.client.begin(&table).await.unwrap();
        transaction.write_columns(named(&["k", "b"], write)).await.unwrap();
        assert_eq!(transaction.commit().await.is_ok(), is_taken);
    }
    assert_eq!(query(&fixture.client, "SELECT * FROM db.t").await, "1,x,y");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_may_pass_through_null_in_a_column_that_is_not_null() {
    let (fixture, table) = table("n INT, name STRING NOT NULL", SUMS).await;
    rows::write(&fixture.client, &table, "+I 1,5,a; -U 1,5,a; +U 1,6,b").await.unwrap();
    assert!(rows::write(&fixture.client, &table, "-U 1,6,b").await.is_err());
    assert_eq!(query(&fixture.client, "SELECT * FROM db.t").await, "1,6,b");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_writes_to_a_growing_row_log_it_few_times_and_keep_their_order() {
    let options = "'merge-engine' = 'aggregation', 'sequence.field' = 'at', 'fields.trail.aggregate-function' = 'listagg'";
    let (fixture, table) = table("trail STRING, at INT", options).await;
    let is_late = |n: &i32| n % 7000 == 6999;
    let writes = (0..20_000).map(|n| format!("+I {},w{n},{}", n % 2, if is_late(&n) { 0 } else { n }));
    rows::write(&fixture.client, &table, &Vec::from_iter(writes).join(";")).await.unwrap();

    let odd = || (1..20_000).step_by(2);
    let order =
        odd().filter(is_late).collect::<Vec<_>>().into_iter().rev().chain(odd().filter(|n| !is_late(n)));
    let expected = Vec::from_iter(order.map(|n| format!("w{n}"))).join(",");
    assert_eq!(query(&fixture.client, "SELECT trail FROM db.t WHERE k = 1").await, expected);
    assert!(fixture.client.offsets(&table, Seek::Latest).await.unwrap()[0].0 < 4000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_may_not_grow_past_what_a_batch_holds_even_by_nulls() {
    let options = "'merge-engine' = 'aggregation', 'fields.all.aggregate-function' = 'collect'";
    let (fixture, _) = table("`all` ARRAY<DECIMAL(10,2)>", options).await;
    let insert = "INSERT INTO db.t SELECT 1, array_repeat(CAST(NULL AS DECIMAL(10,2)), 600000)";
    fixture.sql(insert).await;
    assert!(fixture.client.sql(insert).await.unwrap_err().to_string().contains("its row would take more"));
    assert_eq!(query(&fixture.client, "SELECT array_length(`all`) FROM db.t").await, "600000");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_changes_partition_leaves_the_old_one_unless_it_is_folded() {
    let fixture = Fixture::start().await;
    for (name, logged) in [("deduplicate", "-D 1,a,1; +I 1,b,2"), ("partial-update", "-U 1,a,1; +U 1,a,2")] {
        let definition = format!(
            "(k INT, p STRING, v INT, PRIMARY KEY (k) NOT ENFORCED) PARTITIONED BY (p) WITH ('merge-engine' = '{name}')"
        );
        let table = fixture.create(&name.replace('-', "_"), &definition).await;
        for write in ["+I 1,a,1", "+I 1,b,2"] {
            rows::write(&fixture.client, &table, write).await.unwrap();
            fixture.tiering.tier(&table.name).await.unwrap();
        }
        assert_eq!(changelog(&fixture.client, &table).await, format!("+I 1,a,1; {logged}"));
        assert!(logged.ends_with(&format!(
            " {}",
            query(&fixture.client, &format!("SELECT * FROM {}", table.name)).await
        )));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn options_that_contradict_each_other_or_would_do_nothing_are_refused() {
    const PARTIAL: &str = "'merge-engine' = 'partial-update'";
    const AGGREGATION: &str = "'merge-engine' = 'aggregation'";
    let fixture = Fixture::start().await;
    fixture.sql("CREATE DATABASE db").await;
    for (engine, options, cause) in [
        (AGGREGATION, "'fields.s.aggregate-function' = 'sum'", "sum needs a number, not STRING"),
        (AGGREGATION, "'fields.a.aggregate-function' = 'avg'", "no aggregate function 'avg'"),
        (AGGREGATION, "'fields.nope.aggregate-function' = 'sum'", r#"no column "nope""#),
        (AGGREGATION, "'fields.k.aggregate-function' = 'sum'", "key or a sequence"),
        (AGGREGATION, "'fields.a.aggregate-function' = 'sum', 'sequence.field' = 'a'", "key or a sequence"),
        (AGGREGATION, "'fields.a.distinct' = 'true'", "no effect on last_non_null_value"),
        (AGGREGATION, "'fields.a.aggregate-funktion' = 'sum'", "does not support"),
        (AGGREGATION, "'fields.a.sequence-group' = 'b'", "'partial-update'"),
        (
            AGGREGATION,
            "'fields.a.ignore-retract' = 'true', 'aggregation.remove-record-on-delete' = 'true'",
            "combined",
        ),
        (AGGREGATION, "'partial-update.remove-record-on-delete' = 'true'", "no effect on the merge engine"),
        (PARTIAL, "'fields.a.sequence-group' = 'k'", "key column"),
        (PARTIAL, "'fields.a.sequence-group' = 's', 'fields.b.sequence-group' = 's'", "in a group already"),
        (
            PARTIAL,
            "'fields.a.sequence-group' = 's', 'partial-update.remove-record-on-sequence-group' = 's'",
            "not the sequence",
        ),
        (PARTIAL, "'fields.default-aggregate-function' = 'max'", "needs a sequence group"),
        (PARTIAL, "'sequence.field' = 'l'", "has no order"),
        ("'bucket' = '1'", "'tombstone.time-retained' = '1d'", "nothing to remember"),
        ("'bucket' = '1'", "'dynamic-bucket.max-buckets' = '4'", "no effect"),
    ] {
        let columns = "k INT, a INT, b INT, s STRING, l ARRAY<INT>, PRIMARY KEY (k) NOT ENFORCED";
        let refusal = fixture
            .client
            .sql(&format!("CREATE TABLE db.t ({columns}) WITH ({engine}, {options})"))
            .await
            .unwrap_err();
        assert!(refusal.to_string().contains(cause), "{options}: {refusal}");
    }
}
