//! The work on one table's lake: claiming its folder, tiering rounds and compactions.

use std::sync::Arc;
use std::time::Instant;

use lough_client::HeldLake;
use lough_common::wire::{LakeState, LogPosition, TableView};
use lough_common::{Error, Result, SnapshotId, Table};

use crate::commit::{Basis, Committer};
use crate::compaction::respread::Respread;
use crate::compaction::{self, Extent};
use crate::log_rows::untiered;
use crate::offload::compute;
use crate::paimon::{CommitKind, DataFile, Draft, Edit, Files, LakeBucket, Version, retain_partitions};
use crate::turns::Turn;
use crate::{PartitionFilter, Tiering, round, telemetry};

const COMPACTION_ATTEMPTS: usize = 8;

/// The partitions to work on, if not all.
pub(crate) type Partitions = Option<PartitionFilter>;

pub(crate) struct Worker {
    pub tiering: Tiering,
    pub committer: Committer,
}

impl Worker {
    /// Makes the folder the table's, and finishes a commit that was cut short, whose id it returns.
    pub async fn prepare(&self) -> Result<Option<SnapshotId>> {
        let Committer { client, folder, table } = &self.committer;
        if folder.owner().await? != Some(table.id) {
            let (_, dropped) = client.lake_tasks().await?;
            for predecessor in
                dropped.iter().filter(|dropped| dropped.holds_folder && dropped.name == table.name)
            {
                self.tiering.remove(predecessor).await?;
            }
            let _turn = self.tiering.turns.take(Turn::Folder(table.name.clone())).await;
            let state = client.lake_state(table.id).await?;
            let claimed = folder.claim(table).await;
            // Its removal may have come and gone while the schema file was on its way.
            if self.committer.is_dropped().await {
                let is_restorable = client.is_kept(table.id).await?;
                if is_restorable {
                    folder.shelve_all(table.id).await
                } else {
                    folder.remove(table.id).await
                }?;
            }
            claimed?;
            self.publish_schemas(table).await?;
            folder.unshelve(table.id, &state).await?;
        }
        self.committer.finish_pending(&self.state().await?).await
    }

    /// Moves all that is acknowledged into the lake, and takes dropped partitions out.
    pub async fn append(&self) -> Result<Option<SnapshotId>> {
        let Committer { client, folder, table } = &self.committer;
        let _turn = self.tiering.turns.take(Turn::Append(table.id)).await;
        let mut last_commit = None;
        loop {
            last_commit = self.prepare().await?.or(last_commit);
            self.wait_for_overdue_compaction().await?;
            let _writing = client.hold_snapshot(table.id, None).await?;
            let (started, view) = (Instant::now(), client.view(table.id).await?);
            // A column that is added from here on is in none of this round's rows.
            self.publish_schemas(&view.table).await?;
            let has_rows = !untiered(&view).is_empty();
            if !has_rows && view.drops.is_empty() {
                return Ok(last_commit);
            }
            let version = Version::load(folder, table, view.lake.as_ref().map(|lake| lake.id)).await?;
            let (draft, from) =
                (Draft::new(folder, &view.table), view.lake.clone().map(|lake| lake.position));
            let removal = round::drop_partitions(&view, &version)?;
            let (work, is_last) = if removal.removed.is_empty() && removal.indexes.is_empty() {
                (self.round(&draft, &view, &version, from).await.map(Some), true)
            } else {
                // Paimon's readers expect a round to remove nothing, so this is a commit of its own.
                // Until the log is tiered too, the drop has to stay in view, for the rows that are there.
                let to = from.clone().filter(|_| has_rows).unwrap_or_else(|| view.end.clone());
                let (files, spreads) = (removal.removed.clone(), version.spreads.as_ref().clone());
                let basis = Basis {
                    kind: CommitKind::Overwrite,
                    log: Some((from, to)),
                    files,
                    spreads,
                    indexes: None,
                };
                (Ok(Some((removal, basis))), !has_rows)
            };
            match self.commit(&draft, work, started).await? {
                Some(id) if is_last => return Ok(Some(id)),
                Some(id) => last_commit = Some(id),
                None if self
                    .state()
                    .await?
                    .committed
                    .is_some_and(|last| holds(&last.position, &view.end)) =>
                {
                    return Ok(last_commit);
                }
                None => {}
            }
        }
    }

    /// Gives each partition the buckets that it should have. Then compacts until nothing is left to do,
    /// or until new rows have come in behind a compaction.
    pub async fn compact(&self, extent: Extent, partitions: &Partitions) -> Result<Option<SnapshotId>> {
        let (respread, Committer { folder, table, .. }) = (self.respread().await?, &self.committer);
        // A round would mark rows in the files that are being rewritten, and so undo the work.
        let _no_round = match table.options.deletion_vectors {
            true => Some(self.tiering.turns.take(Turn::Append(table.id)).await),
            false => None,
        };
        let _turn = self.tiering.turns.take(Turn::Compaction(table.id)).await;
        let (mut last_commit, mut overtaken) = (None, 0);
        loop {
            if overtaken == COMPACTION_ATTEMPTS {
                return Err(Error::conflict(format!(
                    "another tiering process keeps changing the files of {} first; stop it for this compaction",
                    table.name
                )));
            }
            let (started, (_held, version, table)) = (Instant::now(), self.newest().await?);
            if last_commit
                .as_ref()
                .is_some_and(|(_, offsets)| !extent.repeats() || *offsets != version.offsets)
            {
                break;
            }
            let (planned, mut files, extent) = (table.clone(), version.files, extent.clone());
            if let Some(wanted) = partitions {
                retain_partitions(&table, &mut files, wanted)?;
            }
            let (steps, mut files) = compute(move || {
                let mut steps = Vec::new();
                for (bucket, files) in &files {
                    let planned = compaction::plan(&planned, files, &extent)?;
                    steps.extend(planned.into_iter().map(|step| (bucket.clone(), step)));
                }
                Ok((steps, files))
            })
            .await?;
            if steps.is_empty() {
                break;
            }
            let removed = by_bucket(steps.iter().map(|(bucket, step)| (bucket.clone(), step.inputs())));
            files.retain(|bucket, _| removed.contains_key(bucket));
            let draft = &Draft::new(folder, &table);
            let added = self.tiering.slots.run(steps, |(bucket, step)| async move {
                step.run(draft, &bucket).await.map(|files| (bucket, files))
            });
            let edit = added.await.map(|added| {
                Edit { removed, added: by_bucket(added), ..Edit::default() }.without_unchanged()
            });
            if edit.as_ref().is_ok_and(|edit| edit.removed.is_empty()) {
                break;
            }
            if let Some(id) =
                self.commit(draft, edit.map(|edit| Some((edit, Basis::rewrite(files)))), started).await?
            {
                (last_commit, overtaken) = (Some((id, version.offsets)), 0);
            } else {
                overtaken += 1;
            }
        }
        Ok(last_commit.map(|(id, _)| id).or(respread))
    }

    /// Commits the files that there are in as few manifests as can hold them.
    pub async fn merge_manifests(&self) -> Result<Option<SnapshotId>> {
        let (started, (_held, version, table)) = (Instant::now(), self.newest().await?);
        let edit = Edit { merges_manifests: true, ..Edit::default() };
        let work = (version.manifest_count() > 1).then(|| (edit, Basis::rewrite(Files::new())));
        self.commit(&Draft::new(&self.committer.folder, &table), Ok(work), started).await
    }

    pub async fn publish_schemas(&self, table: &Table) -> Result<()> {
        let _turn = self.tiering.turns.take(Turn::Schema(table.id)).await;
        self.committer.publish_schemas(table).await
    }

    /// Says plainly that the table is gone, where that is why some work failed.
    pub async fn explain<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() && self.committer.is_dropped().await {
            return Err(Error::not_found(format!("{} has been dropped", self.committer.table.name)));
        }
        result
    }

    async fn round(
        &self,
        draft: &Draft,
        view: &TableView,
        version: &Version,
        from: Option<LogPosition>,
    ) -> Result<(Edit, Basis)> {
        let client = &self.committer.client;
        let (edit, spreads) = round::write(client, &self.tiering.slots, draft, view, version).await?;
        let (log, indexes) = (Some((from, view.end.clone())), Some(version.indexes.clone()));
        // With deletion vectors, a round also marks and merges the files that its buckets have.
        let built_on = version
            .files
            .iter()
            .filter(|(bucket, _)| draft.table.options.deletion_vectors && edit.added.contains_key(bucket));
        let files = built_on.map(|(bucket, files)| (bucket.clone(), files.clone())).collect();
        Ok((edit, Basis { kind: CommitKind::Append, log, files, spreads, indexes }))
    }

    /// No round may be under way, since it would write to the old buckets, and no compaction either.
    async fn respread(&self) -> Result<Option<SnapshotId>> {
        let (turns, id) = (&self.tiering.turns, self.committer.table.id);
        let mut last_commit = None;
        loop {
            let (_, version, table) = self.newest().await?;
            if Respread::plan(&table, &version).is_none() {
                return Ok(last_commit);
            }
            // Rounds go on while a compaction that is under way comes to its end.
            drop(turns.take(Turn::Compaction(id)).await);
            let _turns = (turns.take(Turn::Append(id)).await, turns.take(Turn::Compaction(id)).await);
            let (started, (held, version, table)) = (Instant::now(), self.newest().await?);
            let (Some(plan), Some(last)) = (Respread::plan(&table, &version), held.state.committed.clone())
            else {
                continue;
            };
            let draft = Draft::new(&self.committer.folder, &table);
            let edit = plan.run(&self.tiering.slots, &draft, &version.indexes).await;
            let log = Some((Some(last.position.clone()), last.position));
            let basis = Basis {
                kind: CommitKind::Compact,
                log,
                files: plan.files,
                spreads: plan.from,
                indexes: None,
            };
            last_commit =
                self.commit(&draft, edit.map(|edit| Some((edit, basis))), started).await?.or(last_commit);
        }
    }

    /// The lake as it is now, and the table to rewrite its files with.
    async fn newest(&self) -> Result<(HeldLake, Version, Arc<Table>)> {
        self.prepare().await?;
        let held = self.hold().await?;
        let version = self.committer.version(&held.state).await?;
        // Fetched after the version, so that no rewrite drops a column that a file has.
        let table = self.committer.client.refresh(&self.committer.table).await?;
        self.publish_schemas(&table).await?;
        Ok((held, version, table))
    }

    /// Commits the outcome of some work on `draft`. What is not committed is removed, and gives `None`.
    async fn commit(
        &self,
        draft: &Draft,
        work: Result<Option<(Edit, Basis)>>,
        started: Instant,
    ) -> Result<Option<SnapshotId>> {
        let result = async {
            let Some((edit, basis)) = work? else { return Ok(None) };
            // Once a schema promises changelog files, stream readers skip a snapshot that has none.
            let (table, mut _no_new_schema) = (&draft.table, None);
            if basis.kind == CommitKind::Append && table.is_keyed() && !table.options.changelog_files {
                _no_new_schema = Some(self.tiering.turns.take(Turn::Schema(table.id)).await);
                if self.committer.client.refresh(table).await?.options.changelog_files {
                    return Ok(None);
                }
            }
            let Some(snapshot) = self.committer.commit(draft, &edit, &basis).await? else { return Ok(None) };
            telemetry::committed(&draft.table, basis.kind, started.elapsed());
            tracing::debug!(table = %draft.table.name, %snapshot, kind = ?basis.kind, "committed");
            Ok(Some(snapshot))
        };
        let result = result.await;
        draft.discard().await;
        result
    }

    /// Holds a round back while a compaction is running that has fallen far behind. The log takes
    /// up the slack, and in the end slows the table's writers.
    async fn wait_for_overdue_compaction(&self) -> Result<()> {
        let (turns, turn) = (&self.tiering.turns, Turn::Compaction(self.committer.table.id));
        if turns.is_taken(&turn) {
            let version = self.committer.version(&self.hold().await?.state).await?;
            if version.files.values().any(|files| compaction::is_overdue(&self.committer.table, files)) {
                drop(turns.take(turn).await);
            }
        }
        Ok(())
    }

    pub async fn hold(&self) -> Result<HeldLake> {
        self.committer.client.hold_snapshot(self.committer.table.id, None).await
    }

    async fn state(&self) -> Result<LakeState> {
        self.committer.client.lake_state(self.committer.table.id).await
    }
}

fn by_bucket(parts: impl IntoIterator<Item = (LakeBucket, Vec<Arc<DataFile>>)>) -> Files {
    let mut files = Files::new();
    for (bucket, part) in parts {
        files.entry(bucket).or_default().extend(part);
    }
    files
}

/// Whether a lake at one position has all that came before the other.
fn holds(lake: &LogPosition, log: &LogPosition) -> bool {
    let tiered = lake.offsets.iter().copied().chain(std::iter::repeat(Default::default()));
    lake.dropped_ms >= log.dropped_ms && tiered.zip(&log.offsets).all(|(lake, log)| lake >= *log)
}
