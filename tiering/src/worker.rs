//! The work on one table's lake: claiming its folder, tiering rounds and compactions.

use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use lough_common::wire::LakeState;
use lough_common::{BucketId, Error, Result, SnapshotId};

use crate::commit::{Basis, Committer};
use crate::compaction::{self, Extent};
use crate::offload::compute;
use crate::paimon::{DataFile, Draft, Edit, Files};
use crate::turns::Turn;
use crate::{Tiering, round, telemetry};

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
            for predecessor in dropped.iter().filter(|dropped| dropped.name == table.name) {
                self.tiering.remove(predecessor).await?;
            }
            let _turn = self.tiering.turns.take(Turn::Folder(table.name.clone())).await;
            client.lake_state(table.id).await?;
            let claimed = folder.claim(table).await;
            // Its removal may have come and gone while the schema file was on its way.
            if self.committer.is_dropped().await {
                folder.remove(table.id).await?;
            }
            claimed?;
        }
        self.committer.finish_pending(&self.state().await?).await
    }

    /// Moves all that is acknowledged into the lake.
    pub async fn append(&self) -> Result<Option<SnapshotId>> {
        let Committer { client, folder, table } = &self.committer;
        let _turn = self.tiering.turns.take(Turn::Append(table.id)).await;
        loop {
            let finished = self.prepare().await?;
            self.wait_for_overdue_compaction().await?;
            let (started, view) = (Instant::now(), client.view(table.id).await?);
            // A column that is added from here on is in none of this round's rows.
            let table = &view.table;
            self.committer.publish_schemas(table).await?;
            let lanes = round::lanes(table, &view);
            if lanes.is_empty() {
                return Ok(finished);
            }
            let draft = Draft::new(folder, table);
            let jobs = lanes.into_iter().map(|(bucket, lane)| (bucket, lane.write(client, &draft, bucket)));
            let from = view.lake.as_ref().map(|lake| lake.position.clone());
            let basis = Basis::Log { from, to: view.end.clone() };
            if let Some(id) = self.carry_out(&draft, jobs.collect(), Files::new(), basis, started).await? {
                return Ok(Some(id));
            }
            let tiered = self.state().await?.committed.map(|last| last.position.offsets);
            if tiered
                .is_some_and(|tiered| tiered.iter().zip(&view.end.offsets).all(|(lake, log)| lake >= log))
            {
                return Ok(None);
            }
        }
    }

    /// Compacts until nothing is left to do, or until new rows have come in behind a compaction.
    pub async fn compact(&self, extent: Extent) -> Result<Option<SnapshotId>> {
        let Committer { client, folder, table } = &self.committer;
        let _turn = self.tiering.turns.take(Turn::Compaction(table.id)).await;
        let mut last_commit = None;
        loop {
            self.prepare().await?;
            let (started, version) = (Instant::now(), self.committer.version(&self.state().await?).await?);
            if last_commit.as_ref().is_some_and(|(_, offsets)| *offsets != version.offsets) {
                break;
            }
            // Fetched after the version, so that no rewrite drops a column that a file has.
            let table = &client.view(table.id).await?.table.clone();
            self.committer.publish_schemas(table).await?;
            let (planned, files) = (table.clone(), version.files);
            let (steps, mut files) = compute(move || {
                let mut steps = Vec::new();
                for (&bucket, files) in &files {
                    steps.extend(
                        compaction::plan(&planned, files, extent)?.into_iter().map(|step| (bucket, step)),
                    );
                }
                Ok((steps, files))
            })
            .await?;
            if steps.is_empty() {
                break;
            }
            let removed = by_bucket(steps.iter().map(|(bucket, step)| (*bucket, step.inputs())));
            files.retain(|bucket, _| removed.contains_key(bucket));
            let draft = Draft::new(folder, table);
            let jobs = steps.into_iter().map(|(bucket, step)| (bucket, step.run(&draft, bucket)));
            if let Some(id) =
                self.carry_out(&draft, jobs.collect(), removed, Basis::Files(files), started).await?
            {
                last_commit = Some((id, version.offsets));
            }
        }
        Ok(last_commit.map(|(id, _)| id))
    }

    /// Says plainly that the table is gone, where that is why some work failed.
    pub async fn explain<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() && self.committer.is_dropped().await {
            return Err(Error::not_found(format!("{} has been dropped", self.committer.table.name)));
        }
        result
    }

    /// Runs jobs that write files, and commits the files. What is not committed is removed.
    async fn carry_out(
        &self,
        draft: &Draft,
        jobs: Vec<(BucketId, impl Future<Output = Result<Vec<Arc<DataFile>>>>)>,
        removed: Files,
        basis: Basis,
        started: Instant,
    ) -> Result<Option<SnapshotId>> {
        let slots = &self.tiering.slots;
        let mut limited = Vec::new();
        for (bucket, job) in jobs {
            limited.push(async move {
                let _slot = slots.all.acquire().await.map_err(Error::internal)?;
                Ok::<_, Error>((bucket, Box::pin(job).await?))
            });
        }
        let result = async {
            let added: Vec<_> =
                stream::iter(limited).buffer_unordered(slots.per_commit).try_collect().await?;
            self.committer.commit(draft, &Edit { removed, added: by_bucket(added) }, &basis).await
        };
        let result = result.await;
        draft.discard().await;
        if let Ok(Some(snapshot)) = result {
            telemetry::committed(&draft.table, basis.kind(), started.elapsed());
            tracing::debug!(table = %draft.table.name, %snapshot, kind = ?basis.kind(), "committed");
        }
        result
    }

    /// Holds a round back while a compaction is running that has fallen far behind. The log takes
    /// up the slack, and in the end slows the table's writers.
    async fn wait_for_overdue_compaction(&self) -> Result<()> {
        let (turns, turn) = (&self.tiering.turns, Turn::Compaction(self.committer.table.id));
        if turns.is_taken(&turn) {
            let version = self.committer.version(&self.state().await?).await?;
            if version.files.values().any(|files| compaction::is_overdue(&self.committer.table, files)) {
                drop(turns.take(turn).await);
            }
        }
        Ok(())
    }

    async fn state(&self) -> Result<LakeState> {
        self.committer.client.lake_state(self.committer.table.id).await
    }
}

fn by_bucket(parts: impl IntoIterator<Item = (BucketId, Vec<Arc<DataFile>>)>) -> Files {
    let mut files = Files::new();
    for (bucket, part) in parts {
        files.entry(bucket).or_default().extend(part);
    }
    files
}
