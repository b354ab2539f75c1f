//! Frees the space of a table's lake: expires snapshots, and removes files that none has ever named.
//!
//! The catalog first grants how far either may go, and from then on lets no reader or commit behind that.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use lough_common::clock::{before, now_ms};
use lough_common::options::TableOptions;
use lough_common::wire::{LakeState, Retained};
use lough_common::{Error, ErrorKind, Result, SnapshotId};
use object_store::path::Path;

use crate::commit::Committer;
use crate::paimon::{Paths, begun_ms, by_name, made_for};
use crate::turns::Turn;
use crate::worker::Worker;

/// What an expiry has done.
#[derive(Default)]
pub(crate) struct Expired {
    pub snapshots: usize,
    /// Whether readers have kept some expired snapshots' files from going.
    pub has_leftovers: bool,
}

/// The oldest snapshot that has to stay by the counts alone, and the oldest that may.
pub(crate) fn bounds(options: &TableOptions, state: &LakeState) -> (SnapshotId, SnapshotId) {
    let next = state.committed.as_ref().map_or(state.earliest.0, |newest| newest.id.0 + 1);
    let keeping = |count: u64| SnapshotId(next.saturating_sub(count)).max(state.earliest);
    (keeping(options.min_snapshots.min(options.max_snapshots)), keeping(options.max_snapshots))
}

impl Worker {
    /// Expires what `options` allow, of the snapshots that were replaced by `replaced_by_ms` or are too many.
    pub async fn expire_snapshots(
        &self,
        options: &TableOptions,
        replaced_by_ms: Option<i64>,
    ) -> Result<Expired> {
        let Committer { client, folder, table } = &self.committer;
        let _turn = self.tiering.turns.take(Turn::Cleanup(table.id)).await;
        self.prepare().await?;
        let state = client.lake_state(table.id).await?;
        if state.committed.is_none() {
            return Ok(Expired::default());
        }
        let (needed, allowed) = bounds(options, &state);
        let time_ms = replaced_by_ms.unwrap_or_else(|| before(now_ms(), options.snapshot_retention));
        let earliest = folder.snapshot_at(table.id, allowed..=needed, time_ms).await?.unwrap_or(allowed);
        let Retained { state: granted, held } = client.release(table.id, earliest, 0).await?;

        let (earliest, mut kept) = (granted.earliest, BTreeSet::from_iter(held));
        folder.unshelve(table.id, &granted).await?;
        let (mut in_place, mut shelved) = (folder.snapshot_ids().await?, folder.shelved_ids(table.id).await?);
        in_place.retain(|&id| id < earliest);
        shelved.retain(|id| *id < earliest && !kept.contains(id));
        let doomed: BTreeSet<_> = in_place.union(&shelved).filter(|id| !kept.contains(id)).copied().collect();
        let expired =
            Expired { snapshots: (earliest.0 - state.earliest.0) as usize, has_leftovers: !kept.is_empty() };
        if in_place.is_empty() && shelved.is_empty() {
            return Ok(expired);
        }
        for &id in in_place.intersection(&kept) {
            folder.shelve(table.id, id).await?;
        }

        let (mut unused, mut parts) = (Paths::new(), folder.references(table, &doomed));
        while let Some(part) = parts.next().await {
            match part {
                // A late worker has put it again, or another is removing it. Any files that it leaves are orphans.
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::debug!(%error, "an expired snapshot is not whole")
                }
                part => unused.extend(part?),
            }
        }
        // A file never comes back, so one that a later snapshot has too is in the earliest.
        kept.insert(earliest);
        self.spare(&mut unused, &kept).await?;

        // Snapshots go before their files, so that no reader finds one that is not whole.
        folder.check_owner(table).await?;
        folder.hint_earliest(earliest).await?;
        let snapshots = in_place.iter().map(|&id| folder.snapshot(id));
        let snapshots: Vec<_> =
            snapshots.chain(shelved.iter().map(|&id| folder.shelved(table.id, id))).collect();
        folder.warehouse.remove_all(snapshots).await?;
        unused.retain(|_, path| made_for(path) == Some(table.id));
        folder.warehouse.remove_all(unused.into_values()).await.map(|()| expired)
    }

    /// Removes the table's own files from before a time that no snapshot names, and gives their number.
    /// Those of a commit that is under way stay, whatever their age.
    pub async fn remove_orphans(&self, before_ms: i64, is_dry_run: bool) -> Result<usize> {
        let Committer { client, folder, table } = &self.committer;
        let _turn = self.tiering.turns.take(Turn::Cleanup(table.id)).await;
        let is_old = |path: &Path, before_ms| {
            made_for(path) == Some(table.id) && begun_ms(path).is_some_and(|ms| ms < before_ms)
        };
        let mut orphans = by_name(folder.warehouse.list(folder.root()).await?);
        orphans.retain(|_, path| is_old(path, before_ms));
        if orphans.is_empty() {
            return Ok(0);
        }
        let Retained { state, held } = client.release(table.id, SnapshotId(0), before_ms).await?;
        orphans.retain(|_, path| is_old(path, state.orphans_before_ms));
        if let Some(pending) = &state.pending {
            let snapshot = serde_json::from_slice(&pending.content).map_err(Error::damaged)?;
            folder.named_by(table, &snapshot, true).await?.keys().for_each(|name| _ = orphans.remove(name));
        }
        let retained = state.committed.iter().flat_map(|newest| state.earliest.0..=newest.id.0);
        self.spare(&mut orphans, &retained.map(SnapshotId).chain(held).collect()).await?;
        let count = orphans.len();
        if !is_dry_run {
            folder.warehouse.remove_all(orphans.into_values()).await?;
        }
        Ok(count)
    }

    /// Takes out of `paths` all that these snapshots name.
    async fn spare(&self, paths: &mut Paths, snapshots: &BTreeSet<SnapshotId>) -> Result<()> {
        let mut parts = self.committer.folder.references(&self.committer.table, snapshots);
        while let Some(part) = parts.try_next().await? {
            part.keys().for_each(|name| _ = paths.remove(name));
        }
        Ok(())
    }
}
