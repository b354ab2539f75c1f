//! Consumer groups, on whole nodes.

mod alterations;
mod retention;
mod sharing;
mod snapshots;

use std::collections::BTreeMap;
use std::sync::Arc;

use lough_client::group::{GroupConsumer, GroupConsumerBuilder, GroupStatus};
use lough_client::{Client, Records, RowKind, Start, Table};

use crate::fixture::{Fixture, eventually};
use crate::pairs::{self, Pair};

/// The group of all these tests.
const GROUP: &str = "g";
/// Options under which all that is tiered and not held is removed, but for the last write.
const SHORT_LOG: &str = "'segment.bytes' = '1kb', 'retention.bytes' = '1'";

async fn create(fixture: &Fixture, columns: &str, buckets: u32, options: &str) -> Arc<Table> {
    let separator = if options.is_empty() { "" } else { "," };
    let options = format!("'bucket' = '{buckets}', 'bucket-key' = 'k'{separator} {options}");
    fixture.create("t", &format!("{columns} WITH ({options})")).await
}

fn member(client: &Client, table: &Arc<Table>) -> GroupConsumerBuilder {
    client.group_consumer(table, GROUP).start(Start::Earliest)
}

/// The next records, which must come.
async fn next(consumer: &mut GroupConsumer) -> Records {
    patiently(consumer.next()).await.unwrap().expect("the consumer ended early")
}

async fn next_rows(consumer: &mut GroupConsumer) -> Vec<Pair> {
    pairs::of(next(consumer).await.changes.rows())
}

/// At least this many rows, in the order that they come.
async fn take(consumer: &mut GroupConsumer, count: usize) -> Vec<Pair> {
    let mut rows = Vec::new();
    while rows.len() < count {
        rows.extend(next_rows(consumer).await);
    }
    rows
}

/// All records of a consumer that has an end. It is then closed.
async fn drain(mut consumer: GroupConsumer) -> Vec<Records> {
    let mut all = Vec::new();
    while let Some(records) = patiently(consumer.next()).await.unwrap() {
        all.push(records);
    }
    consumer.close().await.unwrap();
    all
}

fn rows_of(records: &[Records]) -> Vec<Pair> {
    pairs::sorted(records.iter().flat_map(|records| pairs::of(records.changes.rows())).collect())
}

/// What the group has yet to read, sorted, as a new member gets it.
async fn rest(client: &Client, table: &Arc<Table>) -> Vec<Pair> {
    rows_of(&drain(member(client, table).until_end(true).open().await.unwrap()).await)
}

/// The rows of a copy that has been kept up with these records.
fn replay(records: &[Records]) -> Vec<Pair> {
    let mut copy = BTreeMap::new();
    for Records { changes, .. } in records {
        for (row, (key, value)) in pairs::of(changes.rows()).into_iter().enumerate() {
            match changes.kind(row) {
                RowKind::Insert | RowKind::UpdateAfter => copy.insert(key, value),
                RowKind::UpdateBefore | RowKind::Delete => copy.remove(&key),
            };
        }
    }
    copy.into_iter().collect()
}

async fn status(client: &Client, table: &Table) -> GroupStatus {
    client.consumers(table).await.unwrap().into_iter().find(|status| status.group == GROUP).unwrap()
}

async fn lag(client: &Client, table: &Table) -> u64 {
    status(client, table).await.buckets.iter().map(|bucket| bucket.lag).sum()
}

/// Waits until the members with these names have so many buckets each.
async fn shared_out(client: &Client, table: &Table, shares: &[(&str, usize)]) {
    eventually("the buckets are shared out", async || {
        let owners: Vec<String> =
            status(client, table).await.buckets.into_iter().flat_map(|it| it.member).collect();
        shares
            .iter()
            .all(|(name, count)| owners.iter().filter(|owner| owner.starts_with(name)).count() == *count)
    })
    .await;
}

async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(std::time::Duration::from_secs(60), work).await.expect("gave up waiting")
}
