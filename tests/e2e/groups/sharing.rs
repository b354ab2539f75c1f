//! Members that come and go, commits, restarts and resets.

use std::time::Duration;

use futures::channel::mpsc;
use futures::{FutureExt, StreamExt};
use lough_client::group::GroupState;
use lough_client::{BucketId, ErrorKind, Offset};
use lough_common::wire::Request;
use lough_common::wire::groups::{GroupRequest, GroupStart, Join};

use super::*;
use crate::pairs::{LOG, pairs, sorted};
use crate::switchboard::Switchboard;

#[tokio::test(flavor = "multi_thread")]
async fn members_share_the_buckets_and_each_group_gets_every_row() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, LOG, 4, "").await);
    fixture.write(&table, &pairs(0..1000, "v")).await;
    let open = async |name| member(client, &table).member_name(name).until_end(true).open().await.unwrap();
    let (mut first, mut second) = (open("first").await, open("second").await);
    shared_out(client, &table, &[("first", 2), ("second", 2)]).await;
    let shared = status(client, &table).await;
    assert_eq!((shared.state, shared.members, shared.idle), (GroupState::Active, 2, None));

    let mut all = Vec::new();
    for (name, consumer) in [("first", &mut first), ("second", &mut second)] {
        while let Some(records) = consumer.next().await.unwrap() {
            let bucket = &shared.buckets[records.position.unwrap().bucket.index()];
            assert!(bucket.member.as_ref().unwrap().starts_with(name));
            all.push(records);
        }
    }
    assert_eq!((rows_of(&all), lag(client, &table).await), (pairs(0..1000, "v"), 0));
    let other = client.group_consumer(&table, "other").until_end(true).open().await.unwrap();
    assert_eq!(rows_of(&drain(other).await), pairs(0..1000, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn members_that_join_and_close_repeat_nothing() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, LOG, 6, "").await);
    for start in (0..6000).step_by(60) {
        fixture.write(&table, &pairs(start..start + 60, "v")).await;
    }
    let shifts = async |worker: usize| {
        let mut rows = Vec::new();
        for shift in 0..15 {
            let mut consumer = member(client, &table).until_end(true).open().await.unwrap();
            for _ in 0..1 + (worker + shift) % 7 {
                let Some(records) = patiently(consumer.next()).await.unwrap() else { break };
                rows.extend(pairs::of(records.changes.rows()));
            }
            consumer.close().await.unwrap();
        }
        rows
    };
    let mut rows = futures::future::join_all((0..4).map(shifts)).await.concat();
    assert!(!rows.is_empty());
    rows.extend(rest(client, &table).await);
    assert_eq!(sorted(rows), pairs(0..6000, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_starts_where_its_first_member_says_and_resumes_at_what_was_finished() {
    let fixture = Fixture::start().await;
    let table = create(&fixture, LOG, 1, "").await;
    fixture.write(&table, &pairs(0..10, "v")).await;
    let mut consumer = member(&fixture.client, &table).start(Start::Latest).open().await.unwrap();
    for start in [10, 20, 30] {
        fixture.write(&table, &pairs(start..start + 10, "v")).await;
    }
    assert_eq!(take(&mut consumer, 20).await, pairs(10..30, "v"));
    consumer.abandon().await.unwrap();

    let fixture = fixture.restart().await;
    let idle = status(&fixture.client, &table).await;
    assert_eq!((idle.state, idle.buckets[0].offset, idle.buckets[0].lag), (GroupState::Idle, Offset(20), 20));
    assert_eq!(rest(&fixture.client, &table).await, pairs(20..40, "v"));
    assert_eq!(rest(&fixture.client, &table).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_is_cancelled_at_every_wait_loses_nothing() {
    let fixture = Fixture::start().await;
    let table = create(&fixture, pairs::KEYED, 3, "").await;
    fixture.write(&table, &pairs(0..100, "v")).await;
    let mut consumer = member(&fixture.client, &table).start(Start::Snapshot).open().await.unwrap();
    let mut all = Vec::new();
    for count in [100, 200] {
        eventually("the rows have come", async || {
            all.extend(consumer.next().now_or_never().map(|records| records.unwrap().unwrap()));
            rows_of(&all).len() >= count
        })
        .await;
        assert_eq!(rows_of(&all), pairs(0..count as i64, "v"));
        fixture.write(&table, &pairs(count as i64..count as i64 + 100, "v")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_commits_by_hand_is_woken_to_hand_over() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, LOG, 2, "").await);
    fixture.write(&table, &pairs(0..100, "v")).await;
    let mut first = member(client, &table).member_name("first").auto_commit(false).open().await.unwrap();
    take(&mut first, 100).await;
    assert!(!first.commit_is_due());

    let second = member(client, &table).until_end(true).open().await.unwrap();
    assert_eq!((next_rows(&mut first).await, first.commit_is_due()), (vec![], true));
    assert_eq!(lag(client, &table).await, 100);
    shared_out(client, &table, &[("first", 2)]).await;
    first.commit().await.unwrap();
    assert_eq!((rows_of(&drain(second).await), lag(client, &table).await), (vec![], 0));

    fixture.write(&table, &pairs(100..101, "v")).await;
    take(&mut first, 1).await;
    first.close().await.unwrap();
    assert_eq!(rest(client, &table).await, pairs(100..101, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_never_lets_go_is_put_out_and_cannot_commit() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, LOG, 2, "").await);
    fixture.write(&table, &pairs(0..100, "v")).await;
    let stuck = member(client, &table).member_name("stuck").auto_commit(false);
    let mut stuck = stuck.hand_over_timeout(Duration::from_millis(500)).open().await.unwrap();
    take(&mut stuck, 100).await;

    let mut heir = member(client, &table).member_name("heir").open().await.unwrap();
    assert_eq!(sorted(take(&mut heir, 100).await), pairs(0..100, "v"));
    let before = status(client, &table).await;
    let error = stuck.commit().await.unwrap_err();
    assert_eq!((error.kind(), before.members), (ErrorKind::Conflict, 1));
    assert!(error.to_string().contains("hand-over timeout"), "{error}");
    assert_ne!(lag(client, &table).await, 0);

    heir.close().await.unwrap();
    fixture.write(&table, &pairs(100..110, "v")).await;
    assert_eq!(sorted(take(&mut stuck, 10).await), pairs(100..110, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_joins_again_after_a_restart_and_after_a_lost_commit() {
    let fixture = Fixture::start().await;
    let (table, network) = (create(&fixture, LOG, 2, "").await, Switchboard::new(&fixture.session));
    let mut consumer = member(&network.client(), &table).open().await.unwrap();
    fixture.write(&table, &pairs(0..50, "v")).await;
    take(&mut consumer, 50).await;
    consumer.commit().await.unwrap();

    let fixture = fixture.restart().await;
    network.switch_to(&fixture.session);
    fixture.write(&table, &pairs(50..51, "v")).await;
    assert_eq!(take(&mut consumer, 1).await, pairs(50..51, "v"));

    network.lose_requests(|request| matches!(request, Request::Group(GroupRequest::Commit { .. })));
    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::Unavailable);
    network.lose_requests(|_| false);
    assert_eq!(take(&mut consumer, 1).await, pairs(50..51, "v"));
    consumer.close().await.unwrap();
    assert_eq!(lag(&fixture.client, &table).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_moves_live_members_and_a_delete_ends_them() {
    let fixture = Fixture::start().await;
    let (client, table) = (&fixture.client, create(&fixture, LOG, 1, "").await);
    fixture.write(&table, &pairs(0..10, "v")).await;
    let mut consumer = member(client, &table).open().await.unwrap();
    take(&mut consumer, 10).await;

    let reset = async |to| client.reset_consumer(&table, GROUP, to).await.map_err(|error| error.kind());
    assert_eq!(reset(Some(Start::Offsets(vec![Offset(11)]))).await, Err(ErrorKind::OutOfRange));
    assert_eq!(reset(Some(Start::Offsets(Vec::new()))).await, Err(ErrorKind::Invalid));
    assert_eq!(reset(Some(Start::Offsets(vec![Offset(4)]))).await, Ok(()));
    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(next_rows(&mut consumer).await, pairs(4..10, "v"));

    assert_eq!(reset(None).await, Ok(()));
    assert_eq!(patiently(consumer.next()).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!((client.consumers(&table).await, reset(None).await), (Ok(vec![]), Err(ErrorKind::NotFound)));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_node_refuses_commits_that_a_member_has_no_right_to() {
    let fixture = Fixture::start().await;
    let table = create(&fixture, LOG, 1, "").await;
    fixture.write(&table, &pairs(0..10, "v")).await;
    let commit = |bucket, offset| GroupRequest::Commit {
        offsets: vec![(BucketId(bucket), Offset(offset))],
        released: 0,
    };
    let join = GroupRequest::Join(Join {
        table: table.id,
        group: GROUP.into(),
        member: "raw".into(),
        start: Some(GroupStart::Offsets(vec![Offset(0)])),
        hand_over_timeout: Duration::from_secs(60),
    });
    let refusal = async |requests: &[GroupRequest]| {
        let (sender, receiver) = mpsc::unbounded();
        requests.iter().for_each(|it| sender.unbounded_send(Ok(Request::Group(it.clone()).into())).unwrap());
        let mut errors =
            fixture.session.converse(receiver.boxed()).filter_map(async |reply| reply.err()).boxed();
        patiently(errors.next()).await.unwrap().kind()
    };
    assert_eq!(refusal(&[commit(0, 1)]).await, ErrorKind::Invalid);
    for (request, kind) in [
        (commit(0, 11), ErrorKind::Invalid),
        (commit(u32::MAX, 0), ErrorKind::Invalid),
        (GroupRequest::BeginSnapshot { offsets: vec![Offset(0); 2] }, ErrorKind::Invalid),
        (GroupRequest::EndSnapshot, ErrorKind::Conflict),
        (join.clone(), ErrorKind::Invalid),
    ] {
        assert_eq!(refusal(&[join.clone(), request]).await, kind);
    }
    let _owner = member(&fixture.client, &table).open().await.unwrap();
    assert_eq!(refusal(&[join, commit(0, 5)]).await, ErrorKind::Invalid);
    assert_eq!(lag(&fixture.client, &table).await, 10);
}
