//! Shares buckets evenly among members, and moves as few as that allows.

use std::collections::{BTreeMap, BTreeSet};

use lough_common::{BucketId, TableId};

use super::TableBucket;

/// How a group's buckets are shared out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Evenly over all tables, moving as few as possible.
    #[default]
    Uniform,
    /// Each table in runs, so that a member has the same buckets of tables that have as many.
    Range,
}

/// The tables that a member reads, and the buckets of them that it is meant to have.
#[derive(Default)]
pub(super) struct Target {
    pub tables: BTreeSet<TableId>,
    pub buckets: BTreeSet<TableBucket>,
}

impl Target {
    fn last_of(&self, table: TableId) -> Option<TableBucket> {
        self.buckets.range((table, BucketId(0))..=(table, BucketId(u32::MAX))).next_back().copied()
    }
}

/// Gives each bucket to one reader of its table. Afterwards no member has a bucket that could go to
/// a member with two fewer.
pub(super) fn assign(bucket_counts: &BTreeMap<TableId, u32>, targets: &mut [&mut Target]) {
    let mut taken = BTreeSet::new();
    for target in targets.iter_mut() {
        target.buckets.retain(|(table, bucket)| bucket_counts.get(table).is_some_and(|&n| bucket.0 < n));
        taken.extend(target.buckets.iter().copied());
    }
    for (&table, &count) in bucket_counts {
        for bucket in (0..count).map(|id| (table, BucketId(id))).filter(|bucket| !taken.contains(bucket)) {
            if let Some(taker) = lightest(targets, table) {
                targets[taker].buckets.insert(bucket);
            }
        }
    }
    // Each move lowers the sum of the squares of the members' loads, so this ends.
    while let Some((giver, taker, bucket)) = bucket_counts.keys().find_map(|&table| next_move(targets, table))
    {
        targets[giver].buckets.remove(&bucket);
        targets[taker].buckets.insert(bucket);
    }
}

pub(super) fn assign_ranges(bucket_counts: &BTreeMap<TableId, u32>, targets: &mut [&mut Target]) {
    targets.iter_mut().for_each(|target| target.buckets.clear());
    for (&table, &count) in bucket_counts {
        let mut readers: Vec<_> =
            targets.iter_mut().filter(|target| target.tables.contains(&table)).collect();
        let (mut buckets, mut left) = ((0..count).map(|id| (table, BucketId(id))), readers.len());
        for reader in &mut readers {
            let share = buckets.len().div_ceil(left);
            reader.buckets.extend(buckets.by_ref().take(share));
            left -= 1;
        }
    }
}

fn lightest(targets: &[&mut Target], table: TableId) -> Option<usize> {
    let readers = (0..targets.len()).filter(|&member| targets[member].tables.contains(&table));
    readers.min_by_key(|&member| targets[member].buckets.len())
}

fn next_move(targets: &[&mut Target], table: TableId) -> Option<(usize, usize, TableBucket)> {
    let load = |member: usize| targets[member].buckets.len();
    let holders = (0..targets.len()).filter_map(|member| Some((member, targets[member].last_of(table)?)));
    let (giver, bucket) = holders.max_by_key(|&(member, _)| load(member))?;
    let taker = lightest(targets, table)?;
    (load(giver) > load(taker) + 1).then_some((giver, taker, bucket))
}
