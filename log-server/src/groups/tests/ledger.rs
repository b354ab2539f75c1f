use std::time::Duration;

use lough_common::{BucketId, ErrorKind, Offset, Result, TableId};

use crate::groups::ledger::GROUPS;
use crate::groups::{Generation, GroupKey, Ledger, LedgerCommand, MemberId, Stage};

const TABLE: TableId = TableId(1);

fn key(group: &str) -> GroupKey {
    GroupKey { table: TABLE, group: group.into() }
}

fn offsets(offsets: &[u64]) -> Vec<Offset> {
    offsets.iter().copied().map(Offset).collect()
}

fn apply(ledger: &mut Ledger, command: LedgerCommand) -> Result<(), ErrorKind> {
    ledger.apply(&command, |table| table == TABLE).map_err(|error| error.kind())
}

fn reset_of(key: GroupKey, at: &[u64], snapshot: bool) -> LedgerCommand {
    LedgerCommand::Reset { key, offsets: offsets(at), snapshot, now: Duration::ZERO }
}

fn reset(ledger: &mut Ledger, group: &str, at: &[u64], snapshot: bool) -> Generation {
    apply(ledger, reset_of(key(group), at, snapshot)).unwrap();
    ledger.account(&key(group)).unwrap().generation
}

fn commit(generation: Generation, bucket: u32, offset: u64) -> LedgerCommand {
    LedgerCommand::Commit { key: key("g"), generation, offsets: vec![(BucketId(bucket), Offset(offset))] }
}

/// What retention may remove of three buckets that end at 100.
fn limits(ledger: &Ledger) -> [u64; 3] {
    let mut limits = [Offset(100); 3];
    ledger.restrict(TABLE, &mut limits);
    limits.map(|limit| limit.0)
}

#[test]
fn the_slowest_group_holds_each_bucket_and_new_buckets_are_held_whole() {
    let mut ledger = Ledger::default();
    assert_eq!(limits(&ledger), [100, 100, 100]);
    let generation = reset(&mut ledger, "g", &[5, 50], false);
    reset(&mut ledger, "h", &[20, 30, 40], false);
    assert_eq!(limits(&ledger), [5, 30, 0]);
    apply(&mut ledger, commit(generation, 2, 7)).unwrap();
    apply(&mut ledger, commit(generation, 2, 3)).unwrap();
    assert_eq!(limits(&ledger), [5, 30, 7]);

    let now = Duration::from_secs(9);
    apply(&mut ledger, LedgerCommand::Age { now, idle: vec![key("gone")], expired: vec![key("g")] }).unwrap();
    assert_eq!((limits(&ledger), ledger.uptime()), ([20, 30, 40], now));
    assert_eq!(apply(&mut ledger, commit(generation, 0, 9)), Err(ErrorKind::Conflict));
    ledger.forget(TABLE);
    assert_eq!(limits(&ledger), [100, 100, 100]);
}

#[test]
fn a_commit_from_before_a_reset_or_a_delete_is_refused() {
    let mut ledger = Ledger::default();
    let first = reset(&mut ledger, "g", &[5, 5, 5], false);
    let second = reset(&mut ledger, "g", &[1, 1, 1], false);
    assert_eq!(apply(&mut ledger, commit(first, 0, 9)), Err(ErrorKind::Conflict));
    apply(&mut ledger, LedgerCommand::Delete(key("g"))).unwrap();
    assert_eq!(apply(&mut ledger, commit(second, 0, 9)), Err(ErrorKind::NotFound));
    reset(&mut ledger, "g", &[2, 2, 2], false);
    for generation in [first, second] {
        assert_eq!(apply(&mut ledger, commit(generation, 0, 9)), Err(ErrorKind::Conflict));
    }
    assert_eq!(limits(&ledger), [2, 2, 2]);
}

#[test]
fn a_keyed_table_goes_on_from_the_first_attempt_at_its_snapshot_and_a_log_table_from_the_last() {
    for (keyed, expected) in [(true, [10; 3]), (false, [20; 3])] {
        let mut ledger = Ledger::default();
        let generation = reset(&mut ledger, "g", &[0, 0, 0], true);
        let begin = |member, at| LedgerCommand::BeginSnapshot {
            key: key("g"),
            generation,
            member: MemberId(member),
            offsets: offsets(&[at; 3]),
            keyed,
        };
        let end = |member| LedgerCommand::EndSnapshot { key: key("g"), generation, member: MemberId(member) };
        apply(&mut ledger, begin(1, 10)).unwrap();
        apply(&mut ledger, begin(2, 20)).unwrap();
        assert_eq!(apply(&mut ledger, commit(generation, 0, 30)), Err(ErrorKind::Conflict));
        assert_eq!(apply(&mut ledger, end(1)), Err(ErrorKind::Conflict));
        apply(&mut ledger, end(2)).unwrap();
        assert_eq!(apply(&mut ledger, begin(1, 30)), Err(ErrorKind::Conflict));
        assert_eq!((limits(&ledger), ledger.account(&key("g")).unwrap().stage), (expected, Stage::Log));
    }
}

#[test]
fn groups_are_bounded_and_need_a_table() {
    let mut ledger = Ledger::default();
    let dropped = GroupKey { table: TableId(2), group: "g".into() };
    assert_eq!(apply(&mut ledger, reset_of(dropped, &[0], false)), Err(ErrorKind::NotFound));
    assert_eq!(GroupKey::new(TABLE, "x".repeat(251)).unwrap_err().kind(), ErrorKind::Invalid);
    (0..GROUPS).for_each(|group| _ = reset(&mut ledger, &group.to_string(), &[0], false));
    assert_eq!(apply(&mut ledger, reset_of(key("more"), &[0], false)), Err(ErrorKind::Invalid));
    assert_eq!(apply(&mut ledger, reset_of(key("7"), &[1], false)), Ok(()));
}
