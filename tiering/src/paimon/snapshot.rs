//! The files `snapshot/snapshot-N`, and the hints beside them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use bytes::Bytes;
use lough_common::wire::LakeState;
use lough_common::{Error, Offset, Result, SchemaId, SnapshotId, Table, TableId};
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::Folder;
use super::folder::snapshot_id;
use super::schema::TABLE_ID;

/// The version of what Lough keeps in a snapshot's properties.
const FORMAT: (&str, &str) = ("lough.format-version", "1");
/// Each bucket's first offset that the snapshot does not hold, separated by commas.
const OFFSETS: &str = "lough.offsets";
/// The side files of hidden merge state, oldest first, as JSON. Absent if there are none.
const HIDDEN_STATE: &str = "lough.hidden-state";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum CommitKind {
    Append,
    Compact,
    /// Removes partitions.
    Overwrite,
    /// Only other writers make these.
    #[serde(other)]
    Other,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SnapshotFile {
    pub version: u32,
    pub id: SnapshotId,
    pub schema_id: SchemaId,
    pub base_manifest_list: String,
    pub delta_manifest_list: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changelog_manifest_list: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_manifest: Option<String>,
    pub commit_user: String,
    pub commit_identifier: i64,
    pub commit_kind: CommitKind,
    pub time_millis: i64,
    pub total_record_count: i64,
    pub delta_record_count: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changelog_record_count: Option<i64>,
    pub properties: Option<BTreeMap<String, String>>,
}

/// Hidden batches, one after another, each behind its length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HiddenFile {
    pub name: String,
    pub size_bytes: u64,
    /// When the last of its batches was logged.
    pub newest_ms: i64,
}

/// The properties of a snapshot that holds the table's log up to `offsets`.
pub(super) fn properties(
    table: &Table,
    offsets: &[Offset],
    hidden: &[HiddenFile],
) -> Result<BTreeMap<String, String>> {
    let offsets: Vec<String> = offsets.iter().map(Offset::to_string).collect();
    let mut properties =
        vec![(FORMAT.0, FORMAT.1.into()), (TABLE_ID, table.id.to_string()), (OFFSETS, offsets.join(","))];
    if !hidden.is_empty() {
        properties.push((HIDDEN_STATE, serde_json::to_string(hidden).map_err(Error::internal)?));
    }
    Ok(properties.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

impl SnapshotFile {
    /// The table that Lough wrote a snapshot file for, if it did.
    pub fn owner_of(content: &[u8]) -> Option<TableId> {
        serde_json::from_slice::<Self>(content).ok()?.property(TABLE_ID)?.parse().ok().map(TableId)
    }

    /// Where the snapshot ends in each bucket that the log then had. Fails if it was not made for
    /// this table.
    pub fn offsets(&self, table: &Table) -> Result<Vec<Offset>> {
        let property = |key| self.property(key).unwrap_or_default();
        if property(TABLE_ID) != table.id.to_string() {
            return Err(Error::conflict(format!("Lough did not commit it for this {}", table.name)));
        }
        if property(FORMAT.0) != FORMAT.1 {
            return Err(Error::invalid("a newer version of Lough wrote it; upgrade"));
        }
        let offsets: Option<Vec<_>> =
            property(OFFSETS).split(',').map(|text| text.parse().ok().map(Offset)).collect();
        offsets.ok_or_else(|| Error::damaged("its offsets cannot be read"))
    }

    pub fn hidden_files(&self) -> Result<Vec<HiddenFile>> {
        serde_json::from_str(self.property(HIDDEN_STATE).unwrap_or("[]"))
            .map_err(|_| Error::damaged("its list of hidden state cannot be read"))
    }

    fn property(&self, key: &str) -> Option<&str> {
        self.properties.as_ref()?.get(key).map(String::as_str)
    }
}

impl Folder {
    /// One of the table's snapshots, from its place or from the shelf.
    pub async fn read_snapshot(&self, table: TableId, id: SnapshotId) -> Result<SnapshotFile> {
        let path = self.snapshot(id);
        let content = match self.own_snapshot(table, id).await? {
            Some(content) => content,
            None => match self.warehouse.find(&self.shelved(table, id)).await? {
                Some(content) => content,
                // It has been put back meanwhile, or this tells what is wrong.
                None => self.warehouse.read(&path).await?,
            },
        };
        serde_json::from_slice(&content).map_err(|error| self.warehouse.damaged(&path, error))
    }

    /// The last of these snapshots that was committed by a time.
    pub async fn snapshot_at(
        &self,
        table: TableId,
        ids: RangeInclusive<SnapshotId>,
        time_ms: i64,
    ) -> Result<Option<SnapshotId>> {
        let (mut low, mut high) = (ids.start().0, ids.end().0 + 1);
        while low < high {
            let middle = low.midpoint(high);
            if self.read_snapshot(table, SnapshotId(middle)).await?.time_millis <= time_ms {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok((low > ids.start().0).then(|| SnapshotId(low - 1)))
    }

    /// The ids in `snapshot/`, whoever wrote them.
    pub async fn snapshot_ids(&self) -> Result<BTreeSet<SnapshotId>> {
        Ok(self.warehouse.list(&self.snapshots()).await?.iter().filter_map(snapshot_id).collect())
    }

    pub async fn shelved_ids(&self, table: TableId) -> Result<BTreeSet<SnapshotId>> {
        let suffix = format!("-lough{table}");
        let id = |path: &Path| snapshot_id(&path.filename()?.strip_suffix(&suffix)?.into());
        Ok(self.warehouse.list(&self.shelf()).await?.iter().filter_map(id).collect())
    }

    /// Copies a snapshot to the shelf, if it is the table's.
    pub async fn shelve(&self, table: TableId, id: SnapshotId) -> Result<()> {
        match self.own_snapshot(table, id).await? {
            Some(content) => self.warehouse.write(&self.shelved(table, id), content).await,
            None => Ok(()),
        }
    }

    /// Puts those of a restored table's snapshots back that are missing. The shelf keeps them until they
    /// expire, since a worker that is late with the drop may yet remove them again.
    pub async fn unshelve(&self, table: TableId, state: &LakeState) -> Result<()> {
        let (shelved, Some(newest)) = (self.shelved_ids(table).await?, &state.committed) else {
            return Ok(());
        };
        let shelved: BTreeSet<_> = shelved.range(state.earliest..=newest.id).copied().collect();
        let in_place = if shelved.is_empty() { BTreeSet::new() } else { self.snapshot_ids().await? };
        for &id in shelved.difference(&in_place) {
            let Some(content) = self.warehouse.find(&self.shelved(table, id)).await? else { continue };
            self.publish(id, &content, id == state.earliest).await?;
        }
        Ok(())
    }

    pub async fn own_snapshot(&self, table: TableId, id: SnapshotId) -> Result<Option<Bytes>> {
        let content = self.warehouse.find(&self.snapshot(id)).await?;
        Ok(content.filter(|content| SnapshotFile::owner_of(content) == Some(table)))
    }

    pub async fn hint_earliest(&self, id: SnapshotId) -> Result<()> {
        self.warehouse.write(&self.earliest(), hint(id)).await
    }

    /// The highest snapshot in the folder, whatever the hint says.
    pub async fn newest_snapshot(&self) -> Result<Option<SnapshotId>> {
        Ok(self.snapshot_ids().await?.pop_last())
    }

    /// Puts a snapshot in the lake, if it is not there yet, and points the hints at it.
    pub async fn publish(&self, id: SnapshotId, content: &Bytes, is_first: bool) -> Result<()> {
        let path = self.snapshot(id);
        if self.warehouse.create(&path, content.clone()).await? != content {
            return Err(Error::conflict(format!(
                "another program committed {}, so tiering has stopped and new rows stay in the log; \
                 stop that program, and remove its snapshots",
                self.warehouse.locate(&path)
            )));
        }
        if is_first {
            self.warehouse.create(&self.earliest(), hint(id)).await?;
        }
        self.hint_latest(id).await
    }

    /// Some readers trust the hint, so a worker that comes late must not leave it pointing back.
    pub async fn hint_latest(&self, mut latest: SnapshotId) -> Result<()> {
        loop {
            self.warehouse.write(&self.latest(), hint(latest)).await?;
            latest = SnapshotId(latest.0 + 1);
            if self.warehouse.find(&self.snapshot(latest)).await?.is_none() {
                return Ok(());
            }
        }
    }

    /// Undoes [`Folder::publish`] for a table that was dropped meanwhile. A successor may by now have
    /// the folder, and loses nothing with a hint: without one, readers list the snapshots.
    pub async fn retract(&self, id: SnapshotId, content: &Bytes) -> Result<()> {
        for (path, written) in
            [(self.latest(), &hint(id)), (self.earliest(), &hint(id)), (self.snapshot(id), content)]
        {
            if self.warehouse.find(&path).await?.as_ref() == Some(written) {
                self.warehouse.remove(&path).await?;
            }
        }
        Ok(())
    }
}

fn hint(id: SnapshotId) -> Bytes {
    id.to_string().into()
}
