//! The offsets of Kafka's groups. Unlike those of the [`Ledger`](super::Ledger), they are any numbers that a
//! client likes, they may go back, and they hold nothing.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use lough_common::{Error, ProducerId, Result, TableId};
use serde::{Deserialize, Serialize};

use super::TableBucket;

/// Groups on a node.
const GROUPS: usize = 100_000;

/// A group's place in one bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The next offset to read.
    pub offset: i64,
    /// The leader's epoch at the record before it, or -1.
    pub leader_epoch: i32,
    /// The client's own note.
    pub metadata: Bytes,
}

/// What is kept of one group.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredGroup {
    /// What it has committed.
    pub bookmarks: BTreeMap<TableBucket, Bookmark>,
    /// What each open transaction will commit.
    pending: BTreeMap<ProducerId, BTreeMap<TableBucket, Bookmark>>,
    /// Its members, in the front end's own format.
    pub roster: Bytes,
    /// When any of that last changed.
    pub changed_ms: i64,
    /// Differs after each change.
    pub version: u64,
}

impl StoredGroup {
    /// The buckets in which an open transaction may yet move it.
    pub fn unsettled(&self) -> BTreeSet<TableBucket> {
        self.pending.values().flat_map(BTreeMap::keys).copied().collect()
    }
}

/// This is a stored format: add variants at the end.
#[derive(Debug, Serialize, Deserialize)]
pub enum GroupChange {
    /// Sets bookmarks, at once or when this producer's transaction commits.
    Commit(Vec<(TableBucket, Bookmark)>, Option<ProducerId>),
    /// Removes bookmarks.
    Remove(Vec<TableBucket>),
    /// Replaces the roster.
    Roster(Bytes),
    /// Removes the group.
    Delete,
    /// Replaces its configs, which it may have without being there.
    Configure(BTreeMap<String, String>),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Bookmarks {
    pub groups: BTreeMap<String, StoredGroup>,
    pub configs: BTreeMap<String, BTreeMap<String, String>>,
    /// Counts changes.
    pub version: u64,
}

impl Bookmarks {
    /// A refused change changes nothing.
    pub fn apply(
        &mut self,
        name: &str,
        change: &GroupChange,
        now_ms: i64,
        exists: impl Fn(TableId) -> bool,
    ) -> Result<()> {
        if self.groups.len() + self.configs.len() >= GROUPS
            && !self.groups.contains_key(name)
            && !self.configs.contains_key(name)
        {
            return Err(Error::invalid(format!(
                "the node has {GROUPS} groups, which is the most; delete some"
            )));
        }
        if let GroupChange::Configure(configs) = change {
            self.configs.remove(name);
            self.configs.extend((!configs.is_empty()).then(|| (name.into(), configs.clone())));
            return Ok(());
        }
        self.version += 1;
        let group = self.groups.entry(name.into()).or_default();
        (group.changed_ms, group.version) = (now_ms, self.version);
        match change {
            GroupChange::Commit(bookmarks, producer) => {
                // An open transaction's offset is older than this one, and must not replace it later.
                for pending in group.pending.values_mut().filter(|_| producer.is_none()) {
                    bookmarks.iter().for_each(|(bucket, _)| _ = pending.remove(bucket));
                }
                let all = producer.map_or(&mut group.bookmarks, |it| group.pending.entry(it).or_default());
                all.extend(bookmarks.iter().filter(|((table, _), _)| exists(*table)).cloned());
            }
            GroupChange::Remove(buckets) => {
                buckets.iter().for_each(|bucket| _ = group.bookmarks.remove(bucket))
            }
            GroupChange::Roster(roster) => group.roster = roster.clone(),
            GroupChange::Delete => _ = self.groups.remove(name),
            GroupChange::Configure(_) => {}
        }
        Ok(())
    }

    /// A producer's transaction has been decided.
    pub fn settle(&mut self, name: &str, producer: ProducerId, commit: bool) {
        if let Some(group) = self.groups.get_mut(name) {
            self.version += 1;
            group.version = self.version;
            group.bookmarks.extend(group.pending.remove(&producer).into_iter().flatten().filter(|_| commit));
        }
    }

    pub fn forget(&mut self, table: TableId) {
        self.version += 1;
        for group in self.groups.values_mut() {
            for bookmarks in group.pending.values_mut().chain([&mut group.bookmarks]) {
                if bookmarks.extract_if(.., |(other, _), _| *other == table).count() > 0 {
                    group.version = self.version;
                }
            }
        }
    }
}
