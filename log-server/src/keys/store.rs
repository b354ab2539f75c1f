//! Key state on disk: one fjall keyspace, written only in sorted bulk.

use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fjall::compaction::Leveled;
use fjall::config::{BlockSizePolicy, CompressionPolicy, PartitioningPolicy, RestartIntervalPolicy};
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, Slice};
use lough_common::{Error, Result, TableId};

/// Sorts after every row, as an ingestion needs it to.
const GENERATION_KEY: [u8; 12] = [0xff; 12];

/// What comes before each of a table's keys. The bucket is no part of it, so a rescale moves nothing.
pub(super) type Prefix = [u8; 8];

/// Takes a whole key and its state.
pub(super) type WriteEntry<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;

pub(super) fn prefix(table: TableId) -> Prefix {
    table.0.to_be_bytes()
}

pub(super) struct Store {
    keyspace: Keyspace,
    _database: Database,
    folder: PathBuf,
}

impl Store {
    pub fn open(folder: &Path, cache_bytes: usize) -> Result<Self> {
        let open = || {
            let database = Database::builder(folder)
                .cache_size(cache_bytes as u64)
                .worker_threads(1)
                .max_cached_files(Some(128))
                .open()?;
            let keyspace = database.keyspace("rows", options)?;
            Ok(Self { keyspace, _database: database, folder: folder.into() })
        };
        open().map_err(|error| failure(folder, error))
    }

    /// How many flushes it has taken.
    pub fn generation(&self) -> Result<u64> {
        let stored = self.keyspace.get(GENERATION_KEY).map_err(|error| self.failed(error))?;
        Ok(stored.and_then(|bytes| Some(u64::from_le_bytes(*bytes.first_chunk()?))).unwrap_or(0))
    }

    pub fn get(&self, prefix: &Prefix, key: &[u8]) -> Result<Option<Slice>> {
        self.keyspace.get([prefix, key].concat()).map_err(|error| self.failed(error))
    }

    pub fn has_any(&self, prefix: &Prefix) -> bool {
        self.keyspace.prefix(prefix).next().is_some()
    }

    /// Writes all the entries or none, durably. They come in key order; an empty row removes its key.
    pub fn ingest(
        &self,
        fill: impl FnOnce(&mut WriteEntry) -> Result<()>,
        generation: Option<u64>,
    ) -> Result<()> {
        let mut ingestion = self.keyspace.start_ingestion().map_err(|error| self.failed(error))?;
        let mut write = |key: &[u8], row: &[u8]| {
            if row.is_empty() { ingestion.write_tombstone(key) } else { ingestion.write(key, row) }
                .map_err(|error| self.failed(error))
        };
        fill(&mut write)?;
        generation.map_or(Ok(()), |generation| write(&GENERATION_KEY, &generation.to_le_bytes()))?;
        ingestion.finish().map_err(|error| self.failed(error))
    }

    /// Whole keys and their states, in order from `start` on.
    pub fn entries(&self, start: Bound<&[u8]>) -> impl Iterator<Item = Result<(Slice, Slice)>> {
        let entries = self.keyspace.range::<&[u8], _>((start, Bound::Excluded(&GENERATION_KEY[..])));
        entries.map(|entry| entry.into_inner().map_err(|error| self.failed(error)))
    }

    fn failed(&self, error: fjall::Error) -> Error {
        failure(&self.folder, error)
    }
}

/// For reads of single keys. A filter or an index in one piece can be larger than the block cache will keep, and
/// is then read whole for every key.
fn options() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .filter_block_partitioning_policy(PartitioningPolicy::all(true))
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
        // Every flush spans all keys, so each run that waits for compaction costs every read a probe.
        .compaction_strategy(Arc::new(Leveled::default().with_l0_threshold(2)))
        .data_block_restart_interval_policy(RestartIntervalPolicy::all(4))
        .data_block_size_policy(BlockSizePolicy::all(2 << 10))
        .data_block_compression_policy(CompressionPolicy::all(CompressionType::None))
}

fn failure(folder: &Path, error: fjall::Error) -> Error {
    let folder = folder.display();
    match error {
        fjall::Error::Io(error) => {
            Error::unavailable(format!("cannot use the key state in {folder}: {error}"))
        }
        other => Error::damaged(format!(
            "the key state in {folder} is damaged: {other}; stop the node and remove that folder to have it rebuilt"
        )),
    }
}
