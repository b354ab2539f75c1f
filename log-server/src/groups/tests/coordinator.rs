use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lough_common::{BucketId, ErrorKind, TableId};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::groups::coordinator::MEMBERS;
use crate::groups::{Coordinator, MemberId, Subscription, TableBucket};

const GROUP: &str = "g";
const TABLE: TableId = TableId(1);
const TIMEOUT: Duration = Duration::from_secs(10);

fn subscription(tables: &[TableId]) -> Subscription {
    Subscription { name: "m".into(), tables: tables.iter().copied().collect(), hand_over_timeout: TIMEOUT }
}

#[derive(Default)]
struct Scene {
    coordinator: Coordinator,
    now: Duration,
}

impl Scene {
    /// One member that has all of a table.
    fn with_owner(bucket_count: u32) -> (Self, MemberId) {
        let mut scene = Self::default();
        let owner = scene.join(&[TABLE]);
        scene.resize(TABLE, bucket_count);
        (scene, owner)
    }

    fn join(&mut self, tables: &[TableId]) -> MemberId {
        self.coordinator.join(GROUP, subscription(tables), self.now).unwrap()
    }

    fn leave(&mut self, member: MemberId) {
        self.coordinator.remove(GROUP, &[member], self.now);
    }

    fn resize(&mut self, table: TableId, bucket_count: u32) {
        self.coordinator.resize(GROUP, table, bucket_count, self.now);
    }

    fn epoch(&self, member: MemberId) -> u64 {
        self.coordinator.member(GROUP, member).unwrap().epoch
    }

    fn release(&mut self, member: MemberId) {
        self.coordinator.release(GROUP, member, self.epoch(member), self.now);
    }

    fn members(&self) -> Vec<MemberId> {
        self.coordinator.members(GROUP).map(|(id, _)| id).collect()
    }

    fn settle(&mut self) {
        self.members().into_iter().for_each(|member| self.release(member));
        assert!(self.coordinator.members(GROUP).all(|(_, member)| member.is_settled()));
    }

    fn assigned(&self, member: MemberId) -> Vec<u32> {
        self.coordinator.member(GROUP, member).unwrap().assigned.iter().map(|(_, bucket)| bucket.0).collect()
    }

    /// Fails if two members own one bucket.
    fn owners(&self) -> BTreeMap<TableBucket, MemberId> {
        let mut owners = BTreeMap::new();
        for (id, member) in self.coordinator.members(GROUP) {
            member.owned().for_each(|bucket| assert_eq!(owners.insert(bucket, id), None, "{bucket:?}"));
        }
        owners
    }

    fn moved_since(&self, before: &BTreeMap<TableBucket, MemberId>) -> usize {
        let owners = self.owners();
        before.iter().filter(|&(bucket, owner)| owners[bucket] != *owner).count()
    }
}

#[test]
fn a_bucket_changes_hands_only_after_its_owner_has_let_go() {
    let (mut scene, first) = Scene::with_owner(4);
    let before = scene.epoch(first);
    let second = scene.join(&[TABLE]);
    assert_eq!((scene.assigned(first), scene.assigned(second)), (vec![0, 1], vec![]));
    assert!(scene.coordinator.member(GROUP, first).unwrap().owns((TABLE, BucketId(3))));
    assert!(!scene.coordinator.member(GROUP, second).unwrap().is_settled());

    assert!(!scene.coordinator.release(GROUP, first, before, scene.now));
    assert_eq!(scene.assigned(second), [0_u32; 0]);
    scene.release(first);
    assert_eq!(scene.assigned(second), [2, 3]);
    assert!(!scene.coordinator.member(GROUP, first).unwrap().owns((TABLE, BucketId(3))));
}

#[test]
fn a_revoked_bucket_comes_back_only_after_it_has_been_let_go() {
    let (mut scene, first) = Scene::with_owner(2);
    let second = scene.join(&[TABLE]);
    scene.leave(second);
    assert_eq!(scene.assigned(first), [0]);
    scene.release(first);
    assert_eq!(scene.assigned(first), [0, 1]);
}

#[test]
fn a_member_that_never_lets_go_is_overdue_whatever_else_happens() {
    let (mut scene, stuck) = Scene::with_owner(6);
    scene.now = 100 * TIMEOUT;
    assert_eq!(scene.coordinator.overdue(scene.now), []);
    let (deadline, second) = (scene.now + TIMEOUT, scene.join(&[TABLE]));
    scene.now += TIMEOUT / 2;
    let third = scene.join(&[TABLE]);
    assert_eq!(scene.coordinator.overdue(deadline - Duration::from_millis(1)), []);
    assert_eq!(scene.coordinator.overdue(deadline), [(GROUP.into(), stuck)]);

    scene.leave(stuck);
    assert!(scene.coordinator.member(GROUP, stuck).is_none());
    assert_eq!((scene.assigned(second).len(), scene.assigned(third).len()), (3, 3));
}

#[test]
fn only_as_many_buckets_move_as_balance_needs() {
    let (mut scene, _) = Scene::with_owner(60);
    for members in 2..=6 {
        let before = scene.owners();
        scene.join(&[TABLE]);
        scene.settle();
        assert_eq!(scene.moved_since(&before), 60 / members);
    }
    let before = scene.owners();
    scene.leave(scene.members()[2]);
    assert_eq!(scene.moved_since(&before), 10);

    let before = scene.owners();
    scene.resize(TABLE, 100);
    assert_eq!(scene.moved_since(&before), 0);
    assert!(scene.members().into_iter().all(|member| scene.assigned(member).len() == 20));
}

#[test]
fn a_group_is_balanced_over_all_its_tables() {
    let (mut scene, tables) = (Scene::default(), [1, 2, 3, 4].map(TableId));
    let first = scene.join(&tables);
    tables.into_iter().for_each(|table| scene.resize(table, 1));
    let (second, narrow) = (scene.join(&tables), scene.join(&tables[..1]));
    scene.settle();
    assert_eq!(scene.owners()[&(tables[0], BucketId(0))], narrow);
    assert_eq!(scene.assigned(first).len().abs_diff(scene.assigned(second).len()), 1);
}

#[test]
fn members_that_all_die_in_mid_hand_over_leave_nothing_behind() {
    let (mut scene, first) = Scene::with_owner(4);
    let gone = [first, scene.join(&[TABLE]), scene.join(&[TABLE])];
    gone.into_iter().for_each(|member| scene.leave(member));
    assert_eq!((scene.members(), scene.coordinator.overdue(Duration::MAX)), (vec![], vec![]));
    let next = scene.join(&[TABLE]);
    scene.resize(TABLE, 4);
    assert!(!gone.contains(&next));
    assert_eq!(scene.assigned(next), [0, 1, 2, 3]);
}

#[test]
fn names_timeouts_and_members_are_bounded() {
    let mut scene = Scene::default();
    let mut refusal =
        |group: &str, asked| scene.coordinator.join(group, asked, Duration::ZERO).unwrap_err().kind();
    for name in ["", "a\nb", &"x".repeat(251)] {
        assert_eq!(refusal(name, subscription(&[TABLE])), ErrorKind::Invalid);
        assert_eq!(
            refusal(GROUP, Subscription { name: name.into(), ..subscription(&[]) }),
            ErrorKind::Invalid
        );
    }
    for hand_over_timeout in [Duration::ZERO, Duration::MAX] {
        assert_eq!(
            refusal(GROUP, Subscription { hand_over_timeout, ..subscription(&[]) }),
            ErrorKind::Invalid
        );
    }
    (0..MEMBERS).for_each(|_| _ = scene.join(&[]));
    let error = scene.coordinator.join(GROUP, subscription(&[]), scene.now).unwrap_err();
    assert!(error.to_string().contains("1000 members"), "{error}");
}

#[test]
fn no_history_gives_a_bucket_two_owners_and_every_one_settles_evenly() {
    let tables = [TableId(1), TableId(2)];
    for seed in 0..200 {
        let (mut scene, mut random) = (Scene::default(), StdRng::seed_from_u64(seed));
        for _ in 0..40 {
            let (members, before) = (scene.members(), scene.owners());
            let actor = members.get(random.random_range(0..=members.len())).copied();
            let mut lets_go = None;
            match (actor, random.random_range(0..4)) {
                (None, _) | (_, 0) => _ = scene.join(&tables),
                (_, 1) => scene.resize(tables[random.random_range(0..2)], random.random_range(1..12)),
                (Some(member), 2) => scene.leave(*lets_go.insert(member)),
                (Some(member), _) => scene.release(*lets_go.insert(member)),
            }
            let after = scene.owners();
            let kept = |(bucket, owner): (&_, &MemberId)| {
                after.get(bucket) == Some(owner) || Some(*owner) == lets_go
            };
            assert!(before.iter().all(kept), "seed {seed}");
        }
        scene.join(&tables);
        scene.resize(tables[0], 7);
        scene.resize(tables[1], 4);
        scene.settle();
        let loads: BTreeSet<usize> = scene.members().into_iter().map(|id| scene.assigned(id).len()).collect();
        assert_eq!(scene.owners().len(), 11, "seed {seed}");
        assert!(loads.last().unwrap() - loads.first().unwrap() <= 1, "seed {seed}: {loads:?}");
    }
}
