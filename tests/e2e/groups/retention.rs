//! The log that a group holds, and how it lets go.

use std::time::Duration;

use lough_client::group::GroupState;
use lough_client::{ErrorKind, Seek};

use super::*;
use crate::pairs::{LOG, pairs};

async fn untiered(fixture: &Fixture, expiration: &str) -> Arc<Table> {
    let options = format!(
        "{SHORT_LOG}, 'table.datalake.enabled' = 'false', 'consumer.expiration-time' = '{expiration}'"
    );
    create(fixture, LOG, 1, &options).await
}

/// Ten writes of a hundred rows, each too large to share a segment with another.
async fn fill(fixture: &Fixture, table: &Arc<Table>) {
    for start in (0..1000).step_by(100) {
        fixture.write(table, &pairs(start..start + 100, "v")).await;
    }
}

async fn start_after_retention(fixture: &Fixture, table: &Table) -> u64 {
    fixture.node.enforce_retention().await.unwrap();
    fixture.client.offsets(table, Seek::Earliest).await.unwrap()[0].0
}

/// Makes a group that nobody joins, and waits until it has expired.
async fn let_expire(fixture: &Fixture, table: &Table, group: &str) {
    fixture.client.reset_consumer(table, group, Some(Start::Latest)).await.unwrap();
    eventually("a group has expired", async || {
        let groups = fixture.client.consumers(table).await.unwrap();
        groups.iter().any(|status| status.group == group && status.state == GroupState::Expired)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_holds_what_it_has_not_read_from_its_first_join_on() {
    let fixture = Fixture::start().await;
    let table = untiered(&fixture, "7d").await;
    member(&fixture.client, &table).start(Start::Latest).open().await.unwrap().close().await.unwrap();
    fill(&fixture, &table).await;
    let fixture = fixture.restart().await;
    assert_eq!(start_after_retention(&fixture, &table).await, 0);

    let mut consumer = member(&fixture.client, &table).open().await.unwrap();
    assert_eq!(take(&mut consumer, 400).await, pairs(0..400, "v"));
    consumer.close().await.unwrap();
    assert_eq!(start_after_retention(&fixture, &table).await, 400);
    fixture.client.reset_consumer(&table, GROUP, None).await.unwrap();
    assert_eq!(start_after_retention(&fixture, &table).await, 900);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_group_expires_and_is_told_so_until_it_is_reset() {
    let mut fixture = Fixture::start().await;
    let table = untiered(&fixture, "2s").await;
    let consumer = member(&fixture.client, &table).open().await.unwrap();
    fill(&fixture, &table).await;
    let_expire(&fixture, &table, "clock").await;
    assert_eq!(status(&fixture.client, &table).await.state, GroupState::Active);
    assert_eq!(start_after_retention(&fixture, &table).await, 0);

    consumer.close().await.unwrap();
    eventually("the log is let go", async || start_after_retention(&fixture, &table).await == 900).await;
    for _ in 0..2 {
        let expired = status(&fixture.client, &table).await;
        assert_eq!(expired.state, GroupState::Expired);
        assert!(expired.idle >= Some(Duration::from_secs(2)), "{expired:?}");
        let error = member(&fixture.client, &table).open().await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::OutOfRange);
        assert!(error.to_string().contains("CALL sys.reset_consumer('db.t', 'g', "), "{error}");
        fixture = fixture.restart().await;
    }
    fixture.client.reset_consumer(&table, GROUP, Some(Start::Earliest)).await.unwrap();
    assert_eq!(rest(&fixture.client, &table).await, pairs(900..1000, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn time_while_the_node_is_down_is_not_idle_time() {
    let (fixture, clock) = (Fixture::start().await, Fixture::start().await);
    let (table, clock_table) = (untiered(&fixture, "1h").await, untiered(&clock, "3s").await);
    fixture.client.reset_consumer(&table, GROUP, Some(Start::Earliest)).await.unwrap();
    let idle = async |fixture: &Fixture| status(&fixture.client, &table).await.idle.unwrap();
    let before = idle(&fixture).await;
    fixture.node.shutdown().await.unwrap();

    let_expire(&clock, &clock_table, "clock").await;
    let started = std::time::Instant::now();
    let after = idle(&fixture.site.start().await).await;
    assert!(after <= before + started.elapsed(), "{before:?}, and then {after:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_table_ends_its_members_and_forgets_its_groups() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, LOG, 1, "").await);
    let (mut owner, mut spare) =
        (member(client, &table).open().await.unwrap(), member(client, &table).open().await.unwrap());
    client.drop_table(&table.name).await.unwrap();
    for consumer in [&mut owner, &mut spare] {
        assert_eq!(patiently(consumer.next()).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
    let again = create(&fixture, LOG, 1, "").await;
    assert_eq!(client.consumers(&again).await.unwrap(), []);
    fixture.write(&again, &pairs(0..5, "v")).await;
    assert_eq!(rest(client, &again).await, pairs(0..5, "v"));
}
