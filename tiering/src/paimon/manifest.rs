//! Manifests, which add and remove data files, and the lists that name them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{SortOptions, sort_limit};
use bytes::Bytes;
use lough_common::{BucketId, Result};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::stored_row::EMPTY_ROW;
use super::{Deletions, Draft, Folder, LakeBucket, Partition, avro, encode_row};
use crate::offload::compute;

const FORMAT_VERSION: i32 = 2;
const CACHE_BYTES: u64 = 64 << 20;

/// What a manifest says of one data file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DataFile {
    #[serde(rename = "_FILE_NAME")]
    pub name: String,
    #[serde(rename = "_FILE_SIZE")]
    pub size_bytes: i64,
    #[serde(rename = "_ROW_COUNT")]
    pub row_count: i64,
    #[serde(rename = "_MIN_KEY")]
    pub min_key: Bytes,
    #[serde(rename = "_MAX_KEY")]
    pub max_key: Bytes,
    #[serde(rename = "_KEY_STATS")]
    pub key_statistics: Statistics,
    #[serde(rename = "_VALUE_STATS")]
    pub value_statistics: Statistics,
    #[serde(rename = "_MIN_SEQUENCE_NUMBER")]
    pub min_sequence: i64,
    #[serde(rename = "_MAX_SEQUENCE_NUMBER")]
    pub max_sequence: i64,
    #[serde(rename = "_SCHEMA_ID")]
    pub schema_id: i64,
    #[serde(rename = "_LEVEL")]
    pub level: i32,
    #[serde(rename = "_EXTRA_FILES")]
    pub extra_files: Vec<String>,
    #[serde(rename = "_CREATION_TIME")]
    pub created_ms: Option<i64>,
    #[serde(rename = "_DELETE_ROW_COUNT")]
    pub delete_count: Option<i64>,
    #[serde(rename = "_EMBEDDED_FILE_INDEX")]
    pub embedded_index: Option<Bytes>,
    #[serde(rename = "_FILE_SOURCE")]
    pub source: Option<i32>,
    /// `None` says that the value statistics cover every column.
    #[serde(rename = "_VALUE_STATS_COLS")]
    pub value_statistics_columns: Option<Vec<String>>,
    /// Where Paimon finds a file that is not in its bucket's folder.
    #[serde(rename = "_EXTERNAL_PATH", default)]
    pub external_path: Option<String>,
    /// Its deletion vector in the snapshot that it was read from. The index manifest has this.
    #[serde(skip)]
    pub deletions: Option<Deletions>,
}

impl DataFile {
    pub fn may_have_deletes(&self) -> bool {
        self.delete_count != Some(0)
    }

    /// Its rows that no deletion vector marks.
    pub fn live_rows(&self) -> i64 {
        self.row_count - self.deletions.as_ref().map_or(0, |deletions| deletions.count)
    }
}

/// Why a file was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Append,
    Compaction,
    /// It holds a round's changes in log order, and is no part of the table's rows.
    Changelog,
}

/// Bounds on some columns, as two stored rows in which null means unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Statistics {
    #[serde(rename = "_MIN_VALUES")]
    pub min: Bytes,
    #[serde(rename = "_MAX_VALUES")]
    pub max: Bytes,
    #[serde(rename = "_NULL_COUNTS")]
    pub null_counts: Option<Vec<Option<i64>>>,
}

impl Statistics {
    /// Exact bounds on columns that have at least one row.
    fn of(columns: &[ArrayRef]) -> Result<Self> {
        let bounds = |descending| {
            let order = Some(SortOptions { descending, nulls_first: false });
            let firsts = columns.iter().map(|column| sort_limit(column, order, Some(1)));
            encode_row(&firsts.collect::<Result<Vec<_>, _>>()?, 0)
        };
        let null_counts = columns.iter().map(|column| Some(column.null_count() as i64)).collect();
        Ok(Self { min: bounds(false)?, max: bounds(true)?, null_counts: Some(null_counts) })
    }
}

/// The statistics of no columns.
impl Default for Statistics {
    fn default() -> Self {
        Self { min: EMPTY_ROW, max: EMPTY_ROW, null_counts: Some(Vec::new()) }
    }
}

/// A manifest's record: one file joins or leaves a bucket.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(rename = "_VERSION")]
    version: i32,
    #[serde(rename = "_KIND")]
    kind: i32,
    #[serde(rename = "_PARTITION")]
    partition: Bytes,
    #[serde(rename = "_BUCKET")]
    bucket: i32,
    #[serde(rename = "_TOTAL_BUCKETS")]
    total_buckets: i32,
    #[serde(rename = "_FILE")]
    pub file: Arc<DataFile>,
}

impl Entry {
    pub const ADD: i32 = 0;
    pub const REMOVE: i32 = 1;

    pub fn new(kind: i32, bucket: &LakeBucket, file: Arc<DataFile>) -> Self {
        Self {
            version: FORMAT_VERSION,
            kind,
            partition: bucket.partition.0.clone(),
            bucket: bucket.number.0 as i32,
            total_buckets: bucket.total.map_or(-1, |total| total as i32),
            file,
        }
    }

    pub fn adds(&self) -> bool {
        self.kind == Self::ADD
    }

    pub fn bucket(&self) -> LakeBucket {
        LakeBucket {
            partition: Partition(self.partition.clone()),
            number: BucketId(self.bucket as u32),
            total: self.total_buckets.try_into().ok(),
        }
    }
}

/// A manifest list's record.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    #[serde(rename = "_VERSION")]
    version: i32,
    #[serde(rename = "_FILE_NAME")]
    pub name: String,
    #[serde(rename = "_FILE_SIZE")]
    pub size_bytes: i64,
    #[serde(rename = "_NUM_ADDED_FILES")]
    pub added: i64,
    #[serde(rename = "_NUM_DELETED_FILES")]
    pub removed: i64,
    #[serde(rename = "_PARTITION_STATS")]
    partition_statistics: Statistics,
    #[serde(rename = "_SCHEMA_ID")]
    pub schema_id: i64,
}

impl Manifest {
    pub(super) async fn write(draft: &Draft, entries: Vec<Entry>) -> Result<Self> {
        let added = entries.iter().filter(|entry| entry.adds()).count() as i64;
        let removed = entries.len() as i64 - added;
        let table = draft.table.clone();
        let (content, partition_statistics) = compute(move || {
            let partitions: BTreeSet<_> = entries.iter().map(|entry| entry.bucket().partition).collect();
            let statistics = Statistics::of(Partition::to_rows(&table, &partitions)?.columns())?;
            Ok((avro::encode(&avro::manifest_schema(), &entries)?, statistics))
        })
        .await?;
        Ok(Self {
            version: FORMAT_VERSION,
            size_bytes: content.len() as i64,
            name: draft.write_metadata("manifest", content).await?,
            added,
            removed,
            partition_statistics,
            schema_id: draft.table.schema.id().0.into(),
        })
    }

    pub(super) async fn entries(&self, folder: &Folder) -> Result<Arc<[Entry]>> {
        let cache = &folder.warehouse.manifests.0;
        if let Some(entries) = cache.get(&self.name) {
            return Ok(entries);
        }
        let entries: Arc<[Entry]> = read_records(folder, &self.name).await?.into();
        // Avro cannot tell a file that was cut between two blocks from a whole one.
        if entries.len() as i64 != self.added.saturating_add(self.removed) {
            return Err(folder.warehouse.damaged(&folder.manifest(&self.name), "entries are missing"));
        }
        cache.insert(self.name.clone(), entries.clone());
        Ok(entries)
    }

    /// Writes a manifest list and returns its name.
    pub async fn write_list(draft: &Draft, manifests: &[Self]) -> Result<String> {
        draft.write_metadata("manifest-list", avro::encode(&avro::manifest_list_schema(), manifests)?).await
    }

    pub async fn read_list(folder: &Folder, name: &str) -> Result<Vec<Self>> {
        read_records(folder, name).await
    }
}

pub(super) async fn read_records<T: DeserializeOwned + Send + 'static>(
    folder: &Folder,
    name: &str,
) -> Result<Vec<T>> {
    let path = folder.manifest(name);
    let content = folder.warehouse.read(&path).await?;
    compute(move || avro::decode(&content)).await.map_err(|error| folder.warehouse.damaged(&path, error))
}

/// Decoded manifests by name. A name is never used twice, so nothing here goes stale.
pub(crate) struct ManifestCache(Cache<String, Arc<[Entry]>, DecodedBytes>);

impl Default for ManifestCache {
    fn default() -> Self {
        Self(Cache::with_weighter(1024, CACHE_BYTES, DecodedBytes))
    }
}

#[derive(Clone)]
struct DecodedBytes;

impl Weighter<String, Arc<[Entry]>> for DecodedBytes {
    fn weight(&self, name: &String, entries: &Arc<[Entry]>) -> u64 {
        // Null counts take about as much as the two bounds, and keys as much as theirs.
        let variable = |file: &DataFile| 4 * (file.value_statistics.max.len() + file.max_key.len());
        let entry =
            |entry: &Entry| size_of::<(Entry, DataFile)>() + entry.partition.len() + variable(&entry.file);
        let entries = entries.iter().map(entry);
        (name.len() + entries.sum::<usize>()) as u64
    }
}
