//! Groups that begin with a table's rows.

use std::time::Duration;

use lough_client::group::GroupState;
use lough_client::{ErrorKind, Seek};

use super::*;
use crate::pairs::{KEYED, LOG, pairs};

/// A thousand rows, most of which only the lake has.
async fn trimmed(fixture: &Fixture, columns: &str) -> Arc<Table> {
    let table = create(fixture, columns, 2, SHORT_LOG).await;
    for start in (0..1000).step_by(200) {
        fixture.write(&table, &pairs(start..start + 200, "v")).await;
    }
    trim(fixture, &table).await;
    assert!(fixture.client.offsets(&table, Seek::Earliest).await.unwrap().iter().all(|start| start.0 > 0));
    table
}

async fn trim(fixture: &Fixture, table: &Table) {
    fixture.tiering.tier(&table.name).await.unwrap();
    fixture.node.enforce_retention().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn one_member_gets_the_rows_of_a_trimmed_table_and_then_all_share_its_changes() {
    for columns in [KEYED, LOG] {
        let fixture = Fixture::start().await;
        let (client, table) = (&fixture.client, trimmed(&fixture, columns).await);
        let open = async |name| client.group_consumer(&table, GROUP).member_name(name).open().await.unwrap();
        let (mut first, mut second) = (open("first").await, open("second").await);
        assert_eq!(pairs::sorted(take(&mut first, 1000).await), pairs(0..1000, "v"));
        assert_eq!(status(client, &table).await.state, GroupState::Snapshot);

        fixture.write(&table, &pairs(1000..1100, "v")).await;
        let (ours, theirs) = tokio::join!(next(&mut first), next(&mut second));
        assert_ne!(ours.position.unwrap().bucket, theirs.position.unwrap().bucket);
        assert_eq!(rows_of(&[ours, theirs]), pairs(1000..1100, "v"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_that_is_cut_short_is_taken_again_and_no_delete_is_lost() {
    let fixture = Fixture::start().await;
    let table = trimmed(&fixture, KEYED).await;
    let mut doomed = fixture.client.group_consumer(&table, GROUP).open().await.unwrap();
    let mut all = vec![next(&mut doomed).await];
    let (delivered, _) = rows_of(&all)[0];
    let fixture = fixture.restart().await;
    drop(doomed);

    pairs::write(&fixture.client, &table, pairs::deletes(delivered..delivered + 1)).await.unwrap();
    for start in (1000..2000).step_by(200) {
        fixture.write(&table, &pairs(start..start + 200, "w")).await;
    }
    trim(&fixture, &table).await;
    all.extend(drain(member(&fixture.client, &table).until_end(true).open().await.unwrap()).await);
    assert_eq!(replay(&all), fixture.union(&table).await);
    assert_eq!((replay(&all).len(), rest(&fixture.client, &table).await), (1999, vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_read_nothing_leaves_the_snapshot_exact() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, trimmed(&fixture, KEYED).await);
    client.group_consumer(&table, GROUP).open().await.unwrap().close().await.unwrap();
    fixture.write(&table, &pairs(0..1000, "w")).await;
    assert_eq!(rest(client, &table).await, pairs(0..1000, "w"));
    assert_eq!(rest(client, &table).await, []);

    client.reset_consumer(&table, GROUP, Some(Start::Snapshot)).await.unwrap();
    assert_eq!(rest(client, &table).await, pairs(0..1000, "w"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_commits_by_hand_has_to_commit_the_snapshot() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, trimmed(&fixture, KEYED).await);
    let consumer = client.group_consumer(&table, GROUP).auto_commit(false).until_end(true);
    let mut consumer = consumer.hand_over_timeout(Duration::from_millis(50)).open().await.unwrap();
    take(&mut consumer, 1000).await;
    assert_eq!((next_rows(&mut consumer).await, consumer.commit_is_due()), (vec![], true));
    let error = patiently(consumer.next()).await.unwrap_err();
    assert_eq!(
        (error.kind(), status(client, &table).await.state),
        (ErrorKind::Conflict, GroupState::Snapshot)
    );

    consumer.commit().await.unwrap();
    assert_eq!((rows_of(&drain(consumer).await), lag(client, &table).await), (vec![], 0));
}
