//! The index manifest, which names each dynamic bucket's file of key hashes.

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
const CACHE_ENTRIES: u64 = 200_000;

/// The distinct hashes of a bucket's keys, as big-endian 32-bit integers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IndexFile {
    pub name: String,
    pub hash_count: u64,
}

/// The index of each bucket that has had a key, and always of a partition's last bucket.
pub(crate) type Indexes = BTreeMap<LakeBucket, IndexFile>;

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
    hash_count: i64,
    #[serde(rename = "_DELETIONS_VECTORS_RANGES")]
    deletion_vectors: Option<()>,
}

/// Writes an index manifest and returns its name.
pub(super) async fn write(draft: &Draft, indexes: Indexes) -> Result<String> {
    let entry = |(bucket, file): (LakeBucket, IndexFile)| IndexEntry {
        version: FORMAT_VERSION,
        kind: Entry::ADD,
        partition: bucket.partition.0,
        bucket: bucket.number.0 as i32,
        index_type: HASH_INDEX.into(),
        name: file.name,
        size_bytes: file.hash_count as i64 * size_of::<i32>() as i64,
        hash_count: file.hash_count as i64,
        deletion_vectors: None,
    };
    let encode =
        move || avro::encode(&avro::index_manifest_schema(), &Vec::from_iter(indexes.into_iter().map(entry)));
    draft.write_metadata("index-manifest", compute(encode).await?).await
}

pub(super) async fn read(folder: &Folder, name: &str) -> Result<Arc<Indexes>> {
    let cache = &folder.warehouse.indexes.0;
    if let Some(indexes) = cache.get(name) {
        return Ok(indexes);
    }
    let index = |entry: IndexEntry| {
        let number = BucketId(entry.bucket.try_into().ok()?);
        let bucket = LakeBucket { partition: Partition(entry.partition), number, total: None };
        let hash_count = u32::try_from(entry.hash_count).ok()?.into();
        Some((bucket, IndexFile { name: entry.name, hash_count }))
    };
    let indexes = read_records(folder, name).await?.into_iter().map(index).collect::<Option<Indexes>>();
    let indexes = indexes.map(Arc::new);
    let indexes = indexes
        .ok_or_else(|| folder.warehouse.damaged(&folder.manifest(name), "an entry is out of range"))?;
    cache.insert(name.into(), indexes.clone());
    Ok(indexes)
}

/// Decoded index manifests by name. A name is never used twice, so nothing here goes stale.
pub(crate) struct IndexCache(Cache<String, Arc<Indexes>, EntryCount>);

impl Default for IndexCache {
    fn default() -> Self {
        Self(Cache::with_weighter(64, CACHE_ENTRIES, EntryCount))
    }
}

#[derive(Clone)]
struct EntryCount;

impl Weighter<String, Arc<Indexes>> for EntryCount {
    fn weight(&self, _: &String, indexes: &Arc<Indexes>) -> u64 {
        1 + indexes.len() as u64
    }
}
