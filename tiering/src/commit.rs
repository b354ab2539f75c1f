//! The commit protocol: reserve in the catalog, put in the lake, confirm in the catalog.
//!
//! The reservation decides. It holds the snapshot file's bytes, so from then on any worker can
//! finish the commit, and all that try write the same file.

use std::collections::HashMap;
use std::sync::Arc;

use lough_client::Client;
use lough_common::wire::{LakeSnapshot, LakeState, LogPosition, Reservation};
use lough_common::{Error, ErrorKind, Result, SnapshotId, Table};

use crate::paimon::{CommitKind, Draft, Edit, Files, Folder, Indexes, Spreads, Version};

/// How often a commit is built again because another took its snapshot id.
const ATTEMPTS: usize = 32;

/// What an edit was made from. It can follow any snapshot that leaves this as it was, so tiering and
/// compaction run side by side.
pub(crate) struct Basis {
    pub kind: CommitKind,
    /// Where the lake has to stand in the log, and where it stands after the edit. Without it, the
    /// edit can follow any round.
    pub log: Option<(Option<LogPosition>, LogPosition)>,
    /// All the files that the rewritten buckets had.
    pub files: Files,
    /// How the edit takes partitions to be spread, if the lake has them.
    pub spreads: Spreads,
    /// For a round, the hash indexes that it has built on. They go when their partition is dropped.
    pub indexes: Option<Arc<Indexes>>,
}

impl Basis {
    /// For an edit that changes no row, and replaces some of these files.
    pub fn rewrite(files: Files) -> Self {
        Self { kind: CommitKind::Compact, log: None, files, spreads: Spreads::new(), indexes: None }
    }

    /// The log position after the edit, or `None` if other work has overtaken it.
    fn position_after(&self, committed: Option<LogPosition>, version: &Version) -> Option<LogPosition> {
        let keeps_files = self.files.iter().all(|(bucket, planned)| {
            let live = version.files.get(bucket).into_iter().flatten();
            let live: HashMap<_, _> = live.map(|file| (&file.name, file)).collect();
            planned.iter().all(|file| live.get(&file.name) == Some(&file))
        });
        let keeps_spreads = (self.spreads.iter()).all(|(partition, planned)| {
            version.spreads.get(partition).is_none_or(|spread| spread == planned)
        });
        let keeps_indexes = self.indexes.as_ref().is_none_or(|planned| *planned == version.indexes);
        let position = match &self.log {
            Some((from, to)) => (*from == committed).then(|| to.clone()),
            None => committed,
        };
        position.filter(|_| keeps_files && keeps_spreads && keeps_indexes)
    }
}

/// Commits to one table's lake.
pub(crate) struct Committer {
    pub client: Client,
    pub folder: Folder,
    pub table: Arc<Table>,
}

impl Committer {
    /// Commits an edit whose new files are in `draft`. Gives `None` if it has been overtaken.
    pub async fn commit(&self, draft: &Draft, edit: &Edit, basis: &Basis) -> Result<Option<SnapshotId>> {
        let mut refusal = Error::conflict("other commits keep coming first");
        for _ in 0..ATTEMPTS {
            let held = self.client.hold_snapshot(self.table.id, None).await?;
            let state = held.state.clone();
            if self.finish_pending(&state).await?.is_some() {
                continue;
            }
            let (id, is_first) = (state.next_snapshot, state.committed.is_none());
            let version = self.version(&state).await?;
            let Some(position) = basis.position_after(state.committed.map(|last| last.position), &version)
            else {
                return Ok(None);
            };
            let manifests = Draft::new(&self.folder, &draft.table);
            let reserved = async {
                let content = version.successor(&manifests, id, basis.kind, edit, &position.offsets).await?;
                let reservation = Reservation {
                    snapshot: LakeSnapshot { id, position },
                    content,
                    begun_ms: draft.begun_ms.min(manifests.begun_ms),
                };
                self.reserve(&reservation, [draft, &manifests]).await.map(|()| reservation)
            };
            let reserved = reserved.await;
            manifests.discard().await;
            match reserved {
                Ok(reservation) => {
                    self.finish(&reservation, is_first).await?;
                    self.remove_replaced_indexes(&version, edit).await;
                    return Ok(Some(id));
                }
                Err(error) if error.kind() == ErrorKind::Conflict => refusal = error,
                Err(error) => return Err(error),
            }
        }
        Err(refusal)
    }

    /// Finishes the commit that is under way, if there is one.
    pub async fn finish_pending(&self, state: &LakeState) -> Result<Option<SnapshotId>> {
        match &state.pending {
            Some(reservation) => self.finish(reservation, state.committed.is_none()).await.map(Some),
            None => Ok(None),
        }
    }

    /// The content of the newest confirmed snapshot.
    pub async fn version(&self, state: &LakeState) -> Result<Version> {
        Version::load(&self.folder, &self.table, state.committed.as_ref().map(|last| last.id)).await
    }

    /// Puts the schemas up to `table`'s in the lake. That has to come before any file that uses one.
    pub async fn publish_schemas(&self, table: &Table) -> Result<()> {
        let published = self.folder.publish_schemas(table).await;
        if table.schema.id().0 > 0 && self.is_dropped().await {
            self.folder.retract_schemas(table).await?;
        }
        published
    }

    /// Whether the catalog says that the table is gone.
    pub async fn is_dropped(&self) -> bool {
        self.client.lake_state(self.table.id).await.is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// The drafts keep their files only on a definite refusal. After a lost reply or a cancellation
    /// the reservation may stand, and then another worker will commit them.
    async fn reserve(&self, reservation: &Reservation, drafts: [&Draft; 2]) -> Result<()> {
        let paths = drafts.map(Draft::release);
        let result = self.client.reserve_snapshot(self.table.id, reservation.clone()).await;
        if let Err(error) = &result
            && matches!(
                error.kind(),
                ErrorKind::Conflict | ErrorKind::NotFound | ErrorKind::Invalid | ErrorKind::Denied
            )
        {
            drafts.into_iter().zip(paths).for_each(|(draft, paths)| draft.adopt(paths));
        }
        result
    }

    /// Most rounds replace whole hash indexes, which would soon take more room than the rows. No reader
    /// opens one, and a writer needs only the newest snapshot's.
    async fn remove_replaced_indexes(&self, before: &Version, edit: &Edit) {
        let replaced = edit.indexes.keys().filter_map(|bucket| before.indexes.get(bucket));
        let unused = Draft::new(&self.folder, &self.table);
        unused.adopt(replaced.map(|index| self.folder.index_file(&index.name)));
        unused.discard().await;
    }

    async fn finish(&self, reservation: &Reservation, is_first: bool) -> Result<SnapshotId> {
        let (id, content) = (reservation.snapshot.id, &reservation.content);
        let result = async {
            self.folder.check_owner(&self.table).await?;
            self.folder.publish(id, content, is_first).await?;
            self.client.confirm_snapshot(self.table.id, id).await
        };
        let result = result.await;
        if result.is_err() && self.is_dropped().await {
            // Another worker may have confirmed it, and then a restored table needs it.
            if self.client.is_kept(self.table.id).await? {
                self.folder.warehouse.write(&self.folder.shelved(self.table.id, id), content.clone()).await?;
            }
            self.folder.retract(id, content).await?;
        }
        result?;
        self.take_back_if_expired(id).await.map(|()| id)
    }

    /// A worker that wakes from a long pause may have put a snapshot again that has expired since.
    async fn take_back_if_expired(&self, id: SnapshotId) -> Result<()> {
        let state = self.client.lake_state(self.table.id).await?;
        let Some(newest) = state.committed.filter(|_| id < state.earliest) else { return Ok(()) };
        self.folder.hint_latest(newest.id).await?;
        self.folder.hint_earliest(state.earliest).await?;
        self.folder.shelve(self.table.id, id).await?;
        self.folder.warehouse.remove(&self.folder.snapshot(id)).await
    }
}
