//! A table's data files as of one snapshot, and the step from one snapshot to the next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::try_join;
use lough_common::clock::now_ms;
use lough_common::{BucketId, Error, Offset, Result, SchemaId, SnapshotId, Table};

use super::manifest::{Entry, Manifest};
use super::snapshot::{SnapshotFile, properties};
use super::{CommitKind, DataFile, Draft, Folder};
use crate::offload::compute;

const ENTRIES_PER_MANIFEST: usize = 8192;
/// How many more manifests than its files need a snapshot may have before they are merged.
const SPARE_MANIFESTS: usize = 30;

/// Data files by lake bucket.
pub(crate) type Files = BTreeMap<BucketId, Vec<Arc<DataFile>>>;

/// What a commit does to the data files. A file that changes level is in both parts.
#[derive(Default)]
pub(crate) struct Edit {
    pub removed: Files,
    pub added: Files,
}

/// The content of one snapshot.
pub(crate) struct Version {
    /// Each bucket's files, by rising first sequence number. For a log table that is log order.
    pub files: Files,
    /// Where the snapshot ends in each bucket's log.
    pub offsets: Vec<Offset>,
    manifests: Vec<Manifest>,
}

impl Version {
    /// Reads a snapshot. Without one, the lake is empty.
    pub async fn load(folder: &Folder, table: &Table, id: Option<SnapshotId>) -> Result<Self> {
        let Some(id) = id else {
            let offsets = table.buckets().map(|_| Offset(0)).collect();
            return Ok(Self { files: Files::new(), offsets, manifests: Vec::new() });
        };
        let (warehouse, path) = (&folder.warehouse, folder.snapshot(id));
        let snapshot: SnapshotFile = serde_json::from_slice(&warehouse.read(&path).await?)
            .map_err(|error| warehouse.damaged(&path, error))?;
        let offsets = snapshot.offsets(table).map_err(|error| error.context(warehouse.locate(&path)))?;
        let (base, delta) = try_join!(
            Manifest::read_list(folder, &snapshot.base_manifest_list),
            Manifest::read_list(folder, &snapshot.delta_manifest_list)
        )?;
        let manifests = [base, delta].concat();
        let entries = try_join_all(manifests.iter().map(|manifest| manifest.entries(folder))).await?;
        let files = compute(move || Ok(live_files(&entries))).await?;

        let plausible = |file: &Arc<DataFile>| file.size_bytes > 0 && file.row_count > 0;
        if files.keys().any(|bucket| bucket.0 >= table.bucket_count)
            || !files.values().flatten().all(plausible)
            || row_count(&files) != snapshot.total_record_count
        {
            return Err(warehouse.damaged(&path, "its manifests do not add up to it"));
        }
        Ok(Self { files, offsets, manifests })
    }

    pub fn manifest_count(&self) -> usize {
        self.manifests.len()
    }

    /// Writes the manifests of the snapshot that follows this one, and returns its file's content.
    pub async fn successor(
        &self,
        draft: &Draft,
        id: SnapshotId,
        kind: CommitKind,
        edit: &Edit,
        offsets: &[Offset],
    ) -> Result<Bytes> {
        let table = &draft.table;
        let base = async {
            let file_count: usize = self.files.values().map(Vec::len).sum();
            if self.manifest_count() < file_count / ENTRIES_PER_MANIFEST + SPARE_MANIFESTS {
                return Manifest::write_list(draft, &self.manifests).await;
            }
            write_manifests(draft, entries(table, Entry::ADD, &self.files).collect()).await
        };
        let delta =
            entries(table, Entry::REMOVE, &edit.removed).chain(entries(table, Entry::ADD, &edit.added));
        let (base, delta) = futures::join!(base, write_manifests(draft, delta.collect()));
        let delta_record_count = row_count(&edit.added) - row_count(&edit.removed);
        // A compaction may commit after rows with columns that it was planned without.
        let file_schemas = self.files.values().flatten().map(|file| SchemaId(file.schema_id as u32));
        let schema_id = file_schemas.fold(table.schema.id(), SchemaId::max);
        let snapshot = SnapshotFile {
            version: 3,
            id,
            schema_id,
            base_manifest_list: base?,
            delta_manifest_list: delta?,
            commit_user: "lough".into(),
            commit_identifier: id.0 as i64,
            commit_kind: kind,
            time_millis: now_ms(),
            total_record_count: row_count(&self.files) + delta_record_count,
            delta_record_count,
            properties: Some(properties(table, offsets)),
        };
        serde_json::to_vec_pretty(&snapshot).map(Bytes::from).map_err(Error::internal)
    }
}

/// Replays manifests. A file's level is part of its identity.
fn live_files(manifests: &[Arc<[Entry]>]) -> Files {
    let mut live = HashMap::new();
    for entry in manifests.iter().flat_map(|entries| entries.iter()) {
        let identity = (entry.bucket(), entry.file.level, entry.file.name.as_str());
        if entry.adds() {
            live.insert(identity, &entry.file);
        } else {
            live.remove(&identity);
        }
    }
    let mut files = Files::new();
    for ((bucket, ..), file) in live {
        files.entry(bucket).or_default().push(file.clone());
    }
    files.values_mut().for_each(|files| files.sort_by_key(|file| file.min_sequence));
    files
}

fn entries(table: &Table, kind: i32, files: &Files) -> impl Iterator<Item = Entry> {
    let files =
        files.iter().flat_map(|(&bucket, files)| files.iter().map(move |file| (bucket, file.clone())));
    files.map(move |(bucket, file)| Entry::new(table, kind, bucket, file))
}

/// Writes manifests and a list of them, and returns the list's name.
async fn write_manifests(draft: &Draft, entries: Vec<Entry>) -> Result<String> {
    let mut manifests = Vec::new();
    for entries in entries.chunks(ENTRIES_PER_MANIFEST) {
        manifests.push(Manifest::write(draft, entries.to_vec()).await?);
    }
    Manifest::write_list(draft, &manifests).await
}

fn row_count(files: &Files) -> i64 {
    files.values().flatten().fold(0, |rows, file| rows.saturating_add(file.row_count))
}
