//! The files `snapshot/snapshot-N`, and the hints beside them.

use std::collections::BTreeMap;

use bytes::Bytes;
use lough_common::{Error, Offset, Result, SchemaId, SnapshotId, Table};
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
pub(super) struct SnapshotFile {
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
    /// The highest snapshot in the folder, whatever the hint says.
    pub async fn newest_snapshot(&self) -> Result<Option<SnapshotId>> {
        let files = self.warehouse.list(&self.snapshots()).await?;
        Ok(files.iter().filter_map(snapshot_id).max())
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
        // Some readers trust the hint, so a worker that comes late must not leave it pointing back.
        let mut latest = id;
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
