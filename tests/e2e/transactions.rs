//! All-or-nothing writes that are large, idle or cut short.

use futures::FutureExt;
use lough_client::{Offset, Seek, Value};

use crate::fixture::{Fixture, files};
use crate::pairs::{self, KEYED, LOG, pairs};

#[tokio::test(flavor = "multi_thread")]
async fn a_few_keys_that_delete_large_rows_are_merged_in_parts() {
    let fixture = Fixture::start().await;
    let table = fixture
        .create("t", &format!("{KEYED} WITH ('bucket' = '1', 'table.log.arrow.compression.type' = 'none')"))
        .await;
    fixture.write(&table, &pairs(0..41, &"x".repeat(1 << 20))).await;
    let mut transaction = fixture.client.begin(&table).await.unwrap();
    transaction.write(pairs::deletes(0..40)).await.unwrap();
    transaction.write(pairs::batch(&pairs(0..1, "again"))).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(fixture.client.offsets(&table, Seek::Latest).await.unwrap(), [Offset(41 + 40 + 1)]);
    assert_eq!(fixture.sql("SELECT k FROM db.t ORDER BY k").await, ["0", "40"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_are_mostly_wide_nulls_can_be_deleted() {
    let fixture = Fixture::start().await;
    let fields: Vec<String> = (0..100).map(|field| format!("f{field} DECIMAL(38, 0)")).collect();
    let columns = format!("(k BIGINT, v ARRAY<ROW<{}>>, PRIMARY KEY (k) NOT ENFORCED)", fields.join(", "));
    let table = fixture.create("t", &format!("{columns} WITH ('bucket' = '1')")).await;
    // Each row takes a kilobyte in key state, and over a mebibyte as Arrow.
    let mut producer = fixture.client.producer(&table);
    for key in 0..90 {
        producer.send(&[key.into(), Value::Array(&[Value::Null; 1000])]).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!(fixture.sql("DELETE FROM db.t; SELECT count(*) FROM db.t").await, ["0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_whose_write_was_cancelled_cannot_commit() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    let mut transaction = fixture.client.begin(&table).await.unwrap();
    assert!(transaction.write(pairs::batch(&pairs(0..100_000, "v"))).now_or_never().is_none());
    assert!(transaction.commit().await.unwrap_err().to_string().contains("cancelled"));
    assert_eq!(fixture.union(&table).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_transaction_does_not_keep_what_later_ones_staged() {
    let fixture = Fixture::start().await;
    let table =
        fixture.create("t", &format!("{LOG} WITH ('table.log.arrow.compression.type' = 'none')")).await;
    let mut idle = fixture.client.begin(&table).await.unwrap();
    idle.write(pairs::batch(&pairs(0..1, "idle"))).await.unwrap();
    let mut abandoned = fixture.client.begin(&table).await.unwrap();
    abandoned.write(pairs::batch(&pairs(0..70, &"x".repeat(1 << 20)))).await.unwrap();
    let staging = || files(&fixture.site.data_dir().join("log/staging"), ".segment").len();
    assert_eq!(staging(), 2);
    drop(abandoned);
    let is_freed = async || fixture.node.checkpoint().await.is_ok() && staging() == 1;
    crate::fixture::eventually("the later segment is gone", is_freed).await;

    idle.write(pairs::batch(&pairs(1..2, "idle"))).await.unwrap();
    idle.commit().await.unwrap();
    assert_eq!(fixture.union(&table).await, pairs(0..2, "idle"));
}
