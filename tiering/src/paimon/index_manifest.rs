//! The index manifest, which names each bucket's file of key hashes, and its file of deletion vectors.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use lough_common::{BucketId, Result};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::manifest::{Entry, read_records};
use super::{Draft, Folder, LakeBucket, Partition, avro};
use crate::offload::compute;

const FORMAT_VERSION: i32 = 1;
const HASH_INDEX: &str = "HASH";
const DELETION_VECTORS: &str = "DELETION_VECTORS";
const CACHE_ENTRIES: u64 = 200_000;

/// The distinct hashes of a bucket's keys, as big-endian 32-bit integers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IndexFile {
    pub name: String,
    pub hash_count: u64,
}

/// The index of each bucket that has had a key, and always of a partition's last bucket.
pub(crate) type Indexes = BTreeMap<LakeBucket, IndexFile>;

/// Where one data file's deletion vector is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Deletions {
    pub file: Arc<str>,
    pub offset: i32,
    /// Without the length before it and the checksum after it.
    pub length: i32,
    pub count: i64,
}

/// One bucket's deletion vectors, by the names of their data files.
#[derive(Clone, Debug)]
pub(crate) struct VectorFile {
    pub name: Arc<str>,
    pub size_bytes: i64,
    pub vectors: BTreeMap<String, Deletions>,
}

/// Without bucket counts, which an index manifest does not have.
#[derive(Clone, Default)]
pub(crate) struct IndexManifest {
    pub hashes: Arc<Indexes>,
    pub vectors: BTreeMap<(Partition, BucketId), VectorFile>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Range")]
struct VectorRange {
    #[serde(rename = "f0")]
    data_file: String,
    #[serde(rename = "f1")]
    offset: i32,
    #[serde(rename = "f2")]
    length: i32,
    #[serde(rename = "_CARDINALITY")]
    count: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct IndexEntry {
    #[serde(rename = "_VERSION")]
    version: i32,
    #[serde(rename = "_KIND")]
    kind: i32,
    #[serde(rename = "_PARTITION")]
    partition: Bytes,
    #[serde(rename = "_BUCKET")]
    bucket: i32,
    #[serde(rename = "_INDEX_TYPE")]
    index_type: String,
    #[serde(rename = "_FILE_NAME")]
    name: String,
    #[serde(rename = "_FILE_SIZE")]
    size_bytes: i64,
    #[serde(rename = "_ROW_COUNT")]
    count: i64,
    #[serde(rename = "_DELETIONS_VECTORS_RANGES")]
    deletion_vectors: Option<Vec<Option<VectorRange>>>,
}

impl IndexEntry {
    fn new(
        (partition, number): (Partition, BucketId),
        index_type: &str,
        name: &str,
        size_bytes: i64,
        count: i64,
    ) -> Self {
        let (index_type, name) = (index_type.into(), name.into());
        let (partition, bucket) = (partition.0, number.0 as i32);
        Self {
            version: FORMAT_VERSION,
            kind: Entry::ADD,
            partition,
            bucket,
            index_type,
            name,
            size_bytes,
            count,
            deletion_vectors: None,
        }
    }
}

impl IndexManifest {
    /// Writes it unless it is empty, and returns its name.
    pub(super) async fn write(self, draft: &Draft) -> Result<Option<String>> {
        if self.hashes.is_empty() && self.vectors.is_empty() {
            return Ok(None);
        }
        let content = compute(move || avro::encode(&avro::index_manifest_schema(), &self.entries())).await?;
        draft.write_metadata("index-manifest", content).await.map(Some)
    }

    pub(super) async fn read(folder: &Folder, name: Option<&str>) -> Result<Arc<Self>> {
        let (cache, Some(name)) = (&folder.warehouse.indexes.0, name) else { return Ok(Arc::default()) };
        if let Some(manifest) = cache.get(name) {
            return Ok(manifest);
        }
        let manifest = Self::of_entries(read_records(folder, name).await?).map(Arc::new);
        let manifest = manifest
            .ok_or_else(|| folder.warehouse.damaged(&folder.manifest(name), "an entry is out of range"))?;
        cache.insert(name.into(), manifest.clone());
        Ok(manifest)
    }

    /// The files in `index/` that it names.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        self.hashes.values().map(|file| &*file.name).chain(self.vectors.values().map(|file| &*file.name))
    }

    fn entries(self) -> Vec<IndexEntry> {
        let hashes = self.hashes.iter().map(|(bucket, file)| {
            let (place, count) = ((bucket.partition.clone(), bucket.number), file.hash_count as i64);
            IndexEntry::new(place, HASH_INDEX, &file.name, count * size_of::<i32>() as i64, count)
        });
        let vectors = self.vectors.into_iter().map(|(place, file)| {
            let entry = IndexEntry::new(
                place,
                DELETION_VECTORS,
                &file.name,
                file.size_bytes,
                file.vectors.len() as i64,
            );
            let range = |(data_file, Deletions { offset, length, count, .. })| {
                Some(VectorRange { data_file, offset, length, count: Some(count) })
            };
            IndexEntry { deletion_vectors: Some(file.vectors.into_iter().map(range).collect()), ..entry }
        });
        hashes.chain(vectors).collect()
    }

    fn of_entries(entries: Vec<IndexEntry>) -> Option<Self> {
        let (mut hashes, mut vectors) = (Indexes::new(), BTreeMap::new());
        for entry in entries {
            let (partition, number) = (Partition(entry.partition), BucketId(entry.bucket.try_into().ok()?));
            let Some(ranges) = entry.deletion_vectors else {
                let hash_count = u32::try_from(entry.count).ok()?.into();
                hashes.insert(
                    LakeBucket { partition, number, total: None },
                    IndexFile { name: entry.name, hash_count },
                );
                continue;
            };
            let name: Arc<str> = entry.name.into();
            let vector = |range: Option<VectorRange>| {
                let VectorRange { data_file, offset, length, count } = range?;
                let count = count.filter(|&count| count >= 0 && offset >= 0 && length >= 0)?;
                Some((data_file, Deletions { file: name.clone(), offset, length, count }))
            };
            let ranges = ranges.into_iter().map(vector).collect::<Option<_>>()?;
            vectors.insert(
                (partition, number),
                VectorFile { name, size_bytes: entry.size_bytes, vectors: ranges },
            );
        }
        Some(Self { hashes: Arc::new(hashes), vectors })
    }
}

/// Decoded index manifests by name. A name is never used twice, so nothing here goes stale.
pub(crate) struct IndexCache(Cache<String, Arc<IndexManifest>, EntryCount>);

impl Default for IndexCache {
    fn default() -> Self {
        Self(Cache::with_weighter(64, CACHE_ENTRIES, EntryCount))
    }
}

#[derive(Clone)]
struct EntryCount;

impl Weighter<String, Arc<IndexManifest>> for EntryCount {
    fn weight(&self, _: &String, manifest: &Arc<IndexManifest>) -> u64 {
        (1 + manifest.hashes.len() + manifest.vectors.values().map(|file| file.vectors.len()).sum::<usize>())
            as u64
    }
}
