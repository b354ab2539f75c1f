//! A table's files as of one snapshot, and the step from one snapshot to the next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, try_join};
use lough_common::clock::now_ms;
use lough_common::{Error, Offset, Result, SchemaId, SnapshotId, Table, limits};

use super::manifest::{Entry, Manifest};
use super::snapshot::{SnapshotFile, properties};
use super::{
    CommitKind, DataFile, Draft, Folder, HiddenFile, IndexFile, Indexes, LakeBucket, Spread, Spreads,
    index_manifest,
};
use crate::offload::compute;

const ENTRIES_PER_MANIFEST: usize = 8192;
/// How many more manifests than its files need a snapshot may have before they are merged.
const SPARE_MANIFESTS: usize = 30;
const CONCURRENT_READS: usize = 16;

/// Data files by lake bucket.
pub(crate) type Files = BTreeMap<LakeBucket, Vec<Arc<DataFile>>>;

/// What a commit does. A data file that changes level is both removed and added.
#[derive(Default)]
pub(crate) struct Edit {
    pub removed: Files,
    pub added: Files,
    pub changelog: Files,
    /// Each bucket whose hash index is replaced, or removed.
    pub indexes: BTreeMap<LakeBucket, Option<IndexFile>>,
    /// All the files of hidden state, if they change.
    pub hidden: Option<Vec<HiddenFile>>,
}

/// The content of one snapshot.
#[derive(Default)]
pub(crate) struct Version {
    /// Each bucket's files, by rising first sequence number. For a log table that is log order.
    pub files: Files,
    pub spreads: Arc<Spreads>,
    pub indexes: Arc<Indexes>,
    pub hidden: Vec<HiddenFile>,
    /// Where the snapshot ends in the log. Buckets that a later rescale added are not there.
    pub offsets: Vec<Offset>,
    schema: SchemaId,
    manifests: Vec<Manifest>,
    index_manifest: Option<String>,
}

impl Version {
    /// Reads a snapshot. Without one, the lake is empty. Any version of the table will do.
    pub async fn load(folder: &Folder, table: &Table, id: Option<SnapshotId>) -> Result<Self> {
        let Some(id) = id else { return Ok(Self::default()) };
        let (warehouse, path) = (&folder.warehouse, folder.snapshot(id));
        let snapshot: SnapshotFile = serde_json::from_slice(&warehouse.read(&path).await?)
            .map_err(|error| warehouse.damaged(&path, error))?;
        let located = |error: Error| error.context(warehouse.locate(&path));
        let offsets = snapshot.offsets(table).map_err(located)?;
        let hidden = snapshot.hidden_files().map_err(located)?;
        let (base, delta) = try_join!(
            Manifest::read_list(folder, &snapshot.base_manifest_list),
            Manifest::read_list(folder, &snapshot.delta_manifest_list)
        )?;
        let manifests = [base, delta].concat();
        let reads: Vec<_> = manifests.iter().map(|manifest| manifest.entries(folder)).collect();
        let entries: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
        let files = compute(move || Ok(live_files(&entries))).await?;
        let indexes = match &snapshot.index_manifest {
            Some(name) => index_manifest::read(folder, name).await?,
            None => Arc::default(),
        };

        let plausible = |file: &Arc<DataFile>| file.size_bytes > 0 && file.row_count > 0;
        let adds_up =
            files.values().flatten().all(plausible) && row_count(&files) == snapshot.total_record_count;
        let spreads = spreads(&files, &indexes).filter(|_| adds_up);
        let spreads = spreads.ok_or_else(|| warehouse.damaged(&path, "its manifests do not add up to it"))?;
        Ok(Self {
            files,
            spreads: Arc::new(spreads),
            indexes,
            hidden,
            offsets,
            schema: snapshot.schema_id,
            manifests,
            index_manifest: snapshot.index_manifest,
        })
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
            write_manifests(draft, entries(Entry::ADD, &self.files).collect()).await
        };
        let delta = entries(Entry::REMOVE, &edit.removed).chain(entries(Entry::ADD, &edit.added)).collect();
        let changelog = async {
            if edit.changelog.is_empty() {
                return Ok(None);
            }
            write_manifests(draft, entries(Entry::ADD, &edit.changelog).collect()).await.map(Some)
        };
        let (base, delta, changelog, index_manifest) =
            futures::join!(base, write_manifests(draft, delta), changelog, self.next_indexes(draft, edit));
        let delta_record_count = row_count(&edit.added) - row_count(&edit.removed);
        let snapshot = SnapshotFile {
            version: 3,
            id,
            // A compaction may commit after rows with columns that it was planned without.
            schema_id: self.schema.max(table.schema.id()),
            base_manifest_list: base?,
            delta_manifest_list: delta?,
            changelog_manifest_list: changelog?,
            index_manifest: index_manifest?,
            commit_user: "lough".into(),
            commit_identifier: id.0 as i64,
            commit_kind: kind,
            time_millis: now_ms(),
            total_record_count: row_count(&self.files) + delta_record_count,
            delta_record_count,
            changelog_record_count: (!edit.changelog.is_empty()).then(|| row_count(&edit.changelog)),
            properties: Some(properties(table, offsets, edit.hidden.as_ref().unwrap_or(&self.hidden))?),
        };
        serde_json::to_vec_pretty(&snapshot).map(Bytes::from).map_err(Error::internal)
    }

    /// The name of the index manifest after the edit.
    async fn next_indexes(&self, draft: &Draft, edit: &Edit) -> Result<Option<String>> {
        if edit.indexes.is_empty() {
            return Ok(self.index_manifest.clone());
        }
        let mut indexes = Indexes::clone(&self.indexes);
        for (bucket, file) in &edit.indexes {
            match file {
                Some(file) => indexes.insert(bucket.clone(), file.clone()),
                None => indexes.remove(bucket),
            };
        }
        if indexes.is_empty() { Ok(None) } else { index_manifest::write(draft, indexes).await.map(Some) }
    }
}

/// Replays manifests. A file's level is part of its identity.
fn live_files(manifests: &[Arc<[Entry]>]) -> Files {
    let mut live = HashMap::new();
    for entry in manifests.iter().flat_map(|entries| entries.iter()) {
        let identity = (entry.file.level, entry.file.name.as_str());
        if entry.adds() {
            live.insert(identity, entry);
        } else {
            live.remove(&identity);
        }
    }
    let mut files = Files::new();
    for entry in live.into_values() {
        files.entry(entry.bucket()).or_default().push(entry.file.clone());
    }
    files.values_mut().for_each(|files| files.sort_by_key(|file| file.min_sequence));
    files
}

/// Each partition's spread, or `None` if its buckets fit none.
fn spreads(files: &Files, indexes: &Indexes) -> Option<Spreads> {
    // In order, so that each partition's last bucket has the last word.
    let growing = |bucket: &LakeBucket| (bucket.partition.clone(), Spread::Growing(bucket.number.0 + 1));
    let mut spreads = Spreads::new();
    spreads.extend(indexes.keys().map(growing));
    for bucket in files.keys() {
        let fixed = bucket.total.map_or(Spread::Single, Spread::Fixed);
        let spread = *spreads.entry(bucket.partition.clone()).or_insert(fixed);
        if bucket.number.0 >= spread.count() || spread.bucket(&bucket.partition, bucket.number) != *bucket {
            return None;
        }
    }
    spreads.values().all(|spread| spread.count() <= 2 * limits::BUCKETS).then_some(spreads)
}

fn entries(kind: i32, files: &Files) -> impl Iterator<Item = Entry> {
    files
        .iter()
        .flat_map(move |(bucket, files)| files.iter().map(move |file| Entry::new(kind, bucket, file.clone())))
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
