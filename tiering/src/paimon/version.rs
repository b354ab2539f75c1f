//! A table's files as of one snapshot, and the step from one snapshot to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, try_join};
use lough_common::clock::now_ms;
use lough_common::{Error, Offset, Result, SchemaId, SnapshotId, Table, limits};

use super::index_manifest::IndexManifest;
use super::manifest::{Entry, Manifest};
use super::snapshot::{SnapshotFile, properties};
use super::{
    CommitKind, DataFile, Draft, Folder, HiddenFile, IndexFile, Indexes, LakeBucket, Partition, Spread,
    Spreads, VectorFile,
};
use crate::PartitionFilter;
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
    /// Each bucket whose deletion vectors are replaced. Those of removed files go by themselves.
    pub vectors: BTreeMap<LakeBucket, VectorFile>,
    /// Whether all manifests are merged now, however few there are.
    pub merges_manifests: bool,
    /// All the files of hidden state, if they change.
    pub hidden: Option<Vec<HiddenFile>>,
}

impl Edit {
    /// The same without the files that it removes and adds again just as they were.
    pub fn without_unchanged(mut self) -> Self {
        for (bucket, added) in &mut self.added {
            let Some(removed) = self.removed.get_mut(bucket) else { continue };
            let before: HashMap<_, _> =
                removed.iter().map(|file| (file.name.clone(), file.clone())).collect();
            let same = added.extract_if(.., |file| before.get(&file.name) == Some(file));
            let same: HashSet<_> = same.map(|file| file.name.clone()).collect();
            removed.retain(|file| !same.contains(&file.name));
        }
        self.removed.retain(|_, files| !files.is_empty());
        self
    }
}

/// Leaves only the files of the partitions that are `wanted`.
pub(crate) fn retain_partitions(table: &Table, files: &mut Files, wanted: &PartitionFilter) -> Result<()> {
    let partitions: BTreeSet<_> = files.keys().map(|bucket| bucket.partition.clone()).collect();
    let verdicts = wanted(&Partition::to_rows(table, &partitions)?)?;
    if verdicts.len() != partitions.len() {
        return Err(Error::invalid("a partition filter has to answer for each row"));
    }
    let kept = partitions.into_iter().zip(&verdicts).filter(|(_, verdict)| *verdict == Some(true));
    let kept: BTreeSet<_> = kept.map(|(partition, _)| partition).collect();
    files.retain(|bucket, _| kept.contains(&bucket.partition));
    Ok(())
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
    pub schema: SchemaId,
    pub manifests: Vec<Manifest>,
    time_ms: i64,
    index_manifest: (Option<String>, Arc<IndexManifest>),
}

impl Version {
    /// Reads a snapshot. Without one, the lake is empty. Any version of the table will do.
    pub async fn load(folder: &Folder, table: &Table, id: Option<SnapshotId>) -> Result<Self> {
        let Some(id) = id else { return Ok(Self::default()) };
        let (warehouse, path) = (&folder.warehouse, folder.snapshot(id));
        let snapshot = folder.read_snapshot(table.id, id).await?;
        let located = |error: Error| error.context(warehouse.locate(&path));
        let offsets = snapshot.offsets(table).map_err(located)?;
        let hidden = snapshot.hidden_files().map_err(located)?;
        let (base, delta, index_manifest) = try_join!(
            Manifest::read_list(folder, &snapshot.base_manifest_list),
            Manifest::read_list(folder, &snapshot.delta_manifest_list),
            IndexManifest::read(folder, snapshot.index_manifest.as_deref()),
        )?;
        let (manifests, indexes) = ([base, delta].concat(), index_manifest.hashes.clone());
        let mut files = replay(folder, &manifests).await?;
        for (bucket, files) in &mut files {
            let Some(marks) = index_manifest.vectors.get(&(bucket.partition.clone(), bucket.number)) else {
                continue;
            };
            for (deletions, file) in
                files.iter_mut().filter_map(|file| Some((marks.vectors.get(&file.name)?, file)))
            {
                Arc::make_mut(file).deletions = Some(deletions.clone());
            }
        }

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
            time_ms: snapshot.time_millis,
            index_manifest: (snapshot.index_manifest, index_manifest),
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
            if !edit.merges_manifests
                && self.manifest_count() < file_count / ENTRIES_PER_MANIFEST + SPARE_MANIFESTS
            {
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
            // Time travel searches by it, and workers' clocks differ.
            time_millis: now_ms().max(self.time_ms),
            total_record_count: row_count(&self.files) + delta_record_count,
            delta_record_count,
            changelog_record_count: (!edit.changelog.is_empty()).then(|| row_count(&edit.changelog)),
            properties: Some(properties(table, offsets, edit.hidden.as_ref().unwrap_or(&self.hidden))?),
        };
        serde_json::to_vec_pretty(&snapshot).map(Bytes::from).map_err(Error::internal)
    }

    /// The name of the index manifest after the edit.
    async fn next_indexes(&self, draft: &Draft, edit: &Edit) -> Result<Option<String>> {
        let (name, last) = &self.index_manifest;
        if edit.indexes.is_empty()
            && edit.vectors.is_empty()
            && (last.vectors.is_empty() || edit.removed.is_empty())
        {
            return Ok(name.clone());
        }
        let mut next = IndexManifest::clone(last);
        for (bucket, file) in &edit.indexes {
            match file {
                Some(file) => Arc::make_mut(&mut next.hashes).insert(bucket.clone(), file.clone()),
                None => Arc::make_mut(&mut next.hashes).remove(bucket),
            };
        }
        let place = |bucket: &LakeBucket| (bucket.partition.clone(), bucket.number);
        next.vectors.extend(edit.vectors.iter().map(|(bucket, file)| (place(bucket), file.clone())));
        for (bucket, removed) in &edit.removed {
            let Some(file) = next.vectors.get_mut(&place(bucket)) else { continue };
            let added: HashSet<_> =
                edit.added.get(bucket).into_iter().flatten().map(|file| &file.name).collect();
            removed
                .iter()
                .filter(|it| !added.contains(&it.name))
                .for_each(|it| _ = file.vectors.remove(&it.name));
        }
        next.vectors.retain(|_, file| !file.vectors.is_empty());
        next.write(draft).await
    }
}

/// The files that these manifests add, and do not remove again.
pub(crate) async fn replay(folder: &Folder, manifests: &[Manifest]) -> Result<Files> {
    let reads: Vec<_> = manifests.iter().map(|manifest| manifest.entries(folder)).collect();
    let entries: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
    compute(move || Ok(live_files(&entries))).await
}

/// A file's level is part of its identity.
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
