//! The snapshots that a table's lake still has.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::{Client, HeldLake};
use lough_common::{Error, ErrorKind, Result, SnapshotId, Table};

use super::{ChangeSplit, Node, TableRead, changes};
use crate::Warehouse;
use crate::paimon::{Folder, Manifest, SnapshotFile, Version};
use crate::tiering::check_tiered;

const CONCURRENT_SNAPSHOTS: usize = 16;

/// A point in a lake's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    /// This snapshot.
    Snapshot(SnapshotId),
    /// The last snapshot that was committed by this time, in milliseconds since the Unix epoch.
    Time(i64),
}

/// A table's lake over time. Its older snapshots may expire meanwhile, unless they are being read.
#[derive(Clone)]
pub struct History {
    client: Client,
    pub(super) folder: Folder,
    pub(super) table: Arc<Table>,
    newest: Arc<HeldLake>,
}

impl History {
    /// Up to the newest snapshot that the catalog knows of.
    pub async fn open(client: &Client, warehouse: &Warehouse, table: &Arc<Table>) -> Result<Self> {
        check_tiered(table)?;
        let newest = Arc::new(client.hold_snapshot(table.id, None).await?);
        // Fetched after the snapshot, so that it has every version that one names.
        let table = client.refresh(table).await?;
        Ok(Self { client: client.clone(), folder: Folder::new(warehouse, &table.name), table, newest })
    }

    /// The snapshots, which are none before the first commit.
    pub fn ids(&self) -> RangeInclusive<u64> {
        let state = &self.newest.state;
        state.earliest.0..=state.committed.as_ref().map_or(0, |newest| newest.id.0)
    }

    /// The table at a moment, with the columns that it then had.
    pub async fn read(&self, moment: Moment) -> Result<TableRead> {
        let (hold, version) = self.load(self.resolve(moment).await?).await?;
        let table = Arc::new(self.table.as_of(version.schema)?);
        Ok(TableRead::new(table, self.folder.clone(), version, Some(Node::new(&self.client, hold))))
    }

    /// What turns the table at one moment into the table at a later one, with the columns of `table`. Of a
    /// keyed table, that is one insert, update or delete for each key whose row differs, in each partition.
    ///
    /// Snapshot 0, or a time before the first snapshot, is the empty table while that first one is kept.
    pub async fn changes(&self, table: &Arc<Table>, from: Moment, to: Moment) -> Result<Vec<ChangeSplit>> {
        let from = match from {
            Moment::Snapshot(SnapshotId(0)) if *self.ids().start() == 1 => None,
            Moment::Time(time_ms) if *self.ids().start() == 1 => self.at(time_ms).await?,
            moment => Some(self.resolve(moment).await?),
        };
        let to = self.resolve(to).await?;
        if from > Some(to) {
            return Err(Error::invalid("the changes have to begin before they end; swap the two"));
        }
        changes::between(&Self { table: table.clone(), ..self.clone() }, from, to).await
    }

    /// A row for each of these snapshots that has not expired, under the names of Paimon's `$snapshots`.
    pub async fn snapshots(&self, ids: Vec<SnapshotId>) -> Result<RecordBatch> {
        let read = async |id| match self.folder.read_snapshot(self.table.id, id).await {
            Err(error)
                if error.kind() == ErrorKind::Damaged
                    && id < self.client.lake_state(self.table.id).await?.earliest =>
            {
                Ok(None)
            }
            found => found.map(Some),
        };
        let reads: Vec<_> = ids.into_iter().map(&read).collect();
        let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_SNAPSHOTS).try_collect().await?;
        let found: Vec<SnapshotFile> = found.into_iter().flatten().collect();
        let number = |value: fn(&SnapshotFile) -> Option<i64>| {
            Arc::new(found.iter().map(value).collect::<Int64Array>()) as ArrayRef
        };
        let text = |value: fn(&SnapshotFile) -> Option<String>| {
            Arc::new(found.iter().map(value).collect::<StringArray>()) as ArrayRef
        };
        let times = TimestampMillisecondArray::from_iter_values(found.iter().map(|it| it.time_millis));
        batch([
            ("snapshot_id", number(|it| Some(it.id.0 as i64))),
            ("schema_id", number(|it| Some(it.schema_id.0.into()))),
            ("commit_user", text(|it| Some(it.commit_user.clone()))),
            ("commit_identifier", number(|it| Some(it.commit_identifier))),
            ("commit_kind", text(|it| Some(format!("{:?}", it.commit_kind).to_uppercase()))),
            ("commit_time", Arc::new(times)),
            ("base_manifest_list", text(|it| Some(it.base_manifest_list.clone()))),
            ("delta_manifest_list", text(|it| Some(it.delta_manifest_list.clone()))),
            ("changelog_manifest_list", text(|it| it.changelog_manifest_list.clone())),
            ("total_record_count", number(|it| Some(it.total_record_count))),
            ("delta_record_count", number(|it| Some(it.delta_record_count))),
            ("changelog_record_count", number(|it| it.changelog_record_count)),
        ])
    }

    /// A row for each manifest of the newest snapshot, under the names of Paimon's `$manifests`.
    pub async fn manifests(&self) -> Result<RecordBatch> {
        let mut manifests = Vec::new();
        if let Some(newest) = &self.newest.state.committed {
            let snapshot = self.folder.read_snapshot(self.table.id, newest.id).await?;
            for list in [snapshot.base_manifest_list, snapshot.delta_manifest_list] {
                manifests.extend(Manifest::read_list(&self.folder, &list).await?);
            }
        }
        let number = |value: fn(&Manifest) -> i64| {
            Arc::new(manifests.iter().map(value).collect::<Int64Array>()) as ArrayRef
        };
        batch([
            (
                "file_name",
                Arc::new(StringArray::from_iter_values(manifests.iter().map(|it| &it.name))) as ArrayRef,
            ),
            ("file_size", number(|it| it.size_bytes)),
            ("num_added_files", number(|it| it.added)),
            ("num_deleted_files", number(|it| it.removed)),
            ("schema_id", number(|it| it.schema_id)),
        ])
    }

    /// The newest snapshot's file and what its data files add up to, as Paimon's REST catalog gives them.
    pub async fn newest_snapshot(&self) -> Result<Option<serde_json::Value>> {
        let Some(newest) = &self.newest.state.committed else { return Ok(None) };
        let (snapshot, version) = (
            self.folder.read_snapshot(self.table.id, newest.id).await?,
            Version::load(&self.folder, &self.table, Some(newest.id)).await?,
        );
        let files = || version.files.values().flatten();
        Ok(Some(serde_json::json!({
            "recordCount": snapshot.total_record_count,
            "fileSizeInBytes": files().map(|file| file.size_bytes).sum::<i64>(),
            "fileCount": files().count(),
            "lastFileCreationTime": files().filter_map(|file| file.created_ms).max().unwrap_or(snapshot.time_millis),
            "snapshot": snapshot,
        })))
    }

    pub(super) async fn load(&self, id: SnapshotId) -> Result<(HeldLake, Version)> {
        Ok((self.hold(id).await?, Version::load(&self.folder, &self.table, Some(id)).await?))
    }

    pub(super) async fn hold(&self, id: SnapshotId) -> Result<HeldLake> {
        self.client.hold_snapshot(self.table.id, Some(id)).await
    }

    async fn at(&self, time_ms: i64) -> Result<Option<SnapshotId>> {
        let ids = self.ids();
        self.folder
            .snapshot_at(self.table.id, SnapshotId(*ids.start())..=SnapshotId(*ids.end()), time_ms)
            .await
    }

    async fn resolve(&self, moment: Moment) -> Result<SnapshotId> {
        let name = &self.table.name;
        match moment {
            Moment::Snapshot(id) => Ok(id),
            Moment::Time(time_ms) => self.at(time_ms).await?.ok_or_else(|| {
                Error::out_of_range(format!(
                    "{name} has no snapshot from that time or before; its $snapshots has the times"
                ))
            }),
        }
    }
}

fn batch(columns: impl IntoIterator<Item = (&'static str, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )?)
}
