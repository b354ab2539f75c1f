//! Making, moving and describing a table's groups, and what they keep from retention.

use std::collections::HashMap;
use std::sync::Arc;

use lough_common::wire::Seek;
use lough_common::wire::groups::{BucketStatus, GroupStart, GroupState, GroupStatus};
use lough_common::{BucketId, Error, Offset, Result, TableId};

use crate::groups::{GroupKey, LedgerCommand, Stage};
use crate::node::Core;
use crate::tables::{Hold, OpenTable};

/// Where a group is about to start. The log there is held until the ledger holds it.
pub(super) struct Origin {
    open: Arc<OpenTable>,
    offsets: Vec<Offset>,
    snapshot: bool,
    hold: Arc<Hold>,
}

impl Core {
    /// Lowers each bucket's limit for retention to what the table's groups still need.
    pub(in crate::node) fn hold_for_groups(&self, table: TableId, limits: &mut [Offset]) {
        self.catalog.read().groups.restrict(table, limits);
    }

    pub(super) async fn locate(&self, table: TableId, start: GroupStart) -> Result<Origin> {
        let open = self.table(table)?;
        let (earliest, hold) = open.hold_earliest();
        let snapshot = start == GroupStart::Snapshot;
        let offsets = match start {
            GroupStart::Snapshot => earliest,
            GroupStart::Seek(seek) => self.offsets(table, seek).await?,
            GroupStart::Offsets(mut offsets) => {
                let (name, ends) = (&open.name, self.offsets(table, Seek::Latest).await?);
                if !open.layout().table.has_had_buckets(offsets.len()) {
                    return Err(Error::invalid(format!(
                        "give one offset for each of {} buckets",
                        ends.len()
                    )));
                }
                offsets.resize(ends.len(), Offset(0));
                let earliest = earliest.into_iter().chain(std::iter::repeat(Offset(0)));
                for (bucket, ((offset, first), end)) in offsets.iter().zip(earliest).zip(ends).enumerate() {
                    if !(first..=end).contains(offset) {
                        return Err(Error::out_of_range(format!(
                            "offset {offset} is not in bucket {bucket} of {name}, whose log runs from {first} to {end}; give one that is"
                        )));
                    }
                }
                offsets
            }
        };
        Ok(Origin { open, offsets, snapshot, hold })
    }

    pub(super) async fn open_account(&self, key: GroupKey, origin: Origin) -> Result<()> {
        let Origin { open, offsets, snapshot, hold } = origin;
        self.change_ledger(LedgerCommand::Reset { key, offsets, snapshot, now: self.uptime() }).await?;
        // Retention looks at the holds and the ledger under this lock, so it cannot miss both.
        let _holds = open.holds.lock();
        drop(hold);
        Ok(())
    }

    /// Puts the group's members out. They cannot commit over the new offsets, and join again at them.
    pub(super) async fn reset_group(self: &Arc<Self>, key: GroupKey, to: Option<GroupStart>) -> Result<()> {
        let name = self.table(key.table)?.name.clone();
        let action = if to.is_some() { "reset" } else { "deleted" };
        let origin = match to {
            Some(start) => Some(self.locate(key.table, start).await?),
            None => None,
        };
        let core = self.clone();
        self.change_groups(async move {
            match origin {
                Some(origin) => core.open_account(key.clone(), origin).await?,
                None => core.change_ledger(LedgerCommand::Delete(key.clone())).await?,
            }
            tracing::info!("{action} the group {} of {name}", key.group);
            let (now, mut live) = (core.uptime(), core.groups.live.lock());
            let readers: Vec<_> = live.coordinator.readers(&key.group, key.table).map(|(id, _)| id).collect();
            live.remove(&key.group, &readers, now);
            Ok(())
        })
        .await
    }

    /// Looks at each group only when its turn comes, since a table's may be large together.
    pub(super) fn describe_groups(
        self: Arc<Self>,
        table: TableId,
    ) -> Result<impl Iterator<Item = GroupStatus> + use<>> {
        let open = self.table(table)?;
        let names: Vec<_> =
            self.catalog.read().groups.accounts(table).map(|(name, _)| name.clone()).collect();
        Ok(names.into_iter().filter_map(move |group| self.describe_group(&open, GroupKey { table, group })))
    }

    fn describe_group(&self, open: &OpenTable, key: GroupKey) -> Option<GroupStatus> {
        let account = self.catalog.read().groups.account(&key)?.clone();
        let (now, live) = (self.uptime(), self.groups.live.lock());
        let (mut owners, mut members) = (HashMap::new(), 0);
        for (id, member) in live.coordinator.readers(&key.group, key.table) {
            let buckets = member.owned().filter(|(table, _)| *table == key.table);
            owners.extend(buckets.map(|(_, bucket)| (bucket, format!("{}#{}", member.name, id.0))));
            members += 1;
        }
        drop(live);
        let layout = open.layout();
        let status = |bucket: BucketId| {
            let (offset, end) = (account.offset(bucket), layout.buckets[bucket.index()].log.end());
            // The member that has the first bucket reads the snapshot of them all.
            let member = owners.get(if account.wants_snapshot() { &BucketId(0) } else { &bucket }).cloned();
            BucketStatus { bucket, offset, lag: end.0.saturating_sub(offset.0), member }
        };
        let state = match account.stage {
            Stage::Expired => GroupState::Expired,
            Stage::SnapshotDue | Stage::SnapshotBegun(_) => GroupState::Snapshot,
            Stage::Log if members > 0 => GroupState::Active,
            Stage::Log => GroupState::Idle,
        };
        Some(GroupStatus {
            group: key.group,
            state,
            members,
            idle: (members == 0).then(|| now.saturating_sub(account.idle_since.unwrap_or(now))),
            buckets: layout.table.buckets().map(status).collect(),
        })
    }
}
