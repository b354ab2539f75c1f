//! The tables that this node stores: their buckets, and what their readers and writers share.

mod holds;
mod producers;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub(crate) use holds::{Hold, Holds};
use lough_common::wire::LogPosition;
use lough_common::{BucketId, Error, Offset, Projection, Result, Table, TableId};
use parking_lot::Mutex;
pub(crate) use producers::{Producers, Receipt};
use tokio::sync::Notify;

use crate::keys::{BucketKeys, KeyState};
use crate::measurements::{LOOKUP_KEYS, READ_BYTES, WRITTEN_BYTES, WRITTEN_ROWS};
use crate::segments::{Log, SegmentFiles};
use crate::shard::Append;

/// One bucket. Only its shard changes it.
pub(crate) struct Bucket {
    pub log: Log,
    /// `None` in a table without a primary key.
    pub keys: Option<BucketKeys>,
    pub producers: Mutex<Producers>,
    /// Appends that the leader has proposed and that are not applied yet, oldest first. Later
    /// writes merge over them. Readers and lookups never see them.
    pub proposed: Mutex<VecDeque<Arc<Append>>>,
}

pub(crate) struct Counters {
    pub written_rows: metrics::Counter,
    pub written_bytes: metrics::Counter,
    pub read_bytes: metrics::Counter,
    pub lookup_keys: metrics::Counter,
}

/// A table with one version of its schema, and the projections that every request needs.
pub(crate) struct Layout {
    pub table: Arc<Table>,
    pub columns: Projection,
    pub write_columns: Projection,
}

impl Layout {
    fn new(table: &Arc<Table>) -> Arc<Self> {
        Arc::new(Self {
            table: table.clone(),
            columns: table.schema.all(),
            write_columns: table.schema.for_writes(),
        })
    }
}

pub(crate) struct OpenTable {
    /// The table as it was opened, for all that never changes. Its columns are in [`OpenTable::layout`].
    pub table: Arc<Table>,
    layout: Mutex<Arc<Layout>>,
    pub buckets: Vec<Bucket>,
    pub key_columns: Projection,
    /// Wakes whoever waits for a bucket to grow or the backlog to shrink, also when the table is dropped.
    pub changed: Notify,
    /// Each write holds this shared until it is applied. An exclusive transaction holds it alone.
    pub writers: Arc<tokio::sync::RwLock<()>>,
    /// Held while a transaction is merged, and while [`OpenTable::position`] is read.
    pub merging: tokio::sync::Mutex<()>,
    pub holds: Mutex<Holds>,
    /// The sum of its logs' written bytes, for checks that cannot afford to add them up.
    pub written_bytes: AtomicU64,
    pub counters: Counters,
    dropped: AtomicBool,
}

impl OpenTable {
    /// The newest schema that the catalog or a shard has named. It can read the batches of any other.
    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().clone()
    }

    pub fn bucket(&self, bucket: BucketId) -> Result<&Bucket> {
        self.table.check_bucket(bucket)?;
        Ok(&self.buckets[bucket.index()])
    }

    /// Where the log ends, at a moment when no transaction is half merged.
    pub async fn position(&self) -> LogPosition {
        let _still = self.merging.lock().await;
        let (offsets, bytes): (_, Vec<u64>) = self.buckets.iter().map(|bucket| bucket.log.position()).unzip();
        LogPosition { offsets, written_bytes: bytes.iter().sum() }
    }

    /// The first offset of a bucket that a new reader may start from.
    pub fn earliest(&self, holds: &Holds, bucket: BucketId) -> Offset {
        self.buckets[bucket.index()].log.start().max(holds.floors[bucket.index()])
    }

    /// [`OpenTable::earliest`] of every bucket.
    pub fn earliest_offsets(&self, holds: &Holds) -> Vec<Offset> {
        self.table.buckets().map(|bucket| self.earliest(holds, bucket)).collect()
    }

    pub fn mark_dropped(&self) {
        self.dropped.store(true, Ordering::Release);
        self.changed.notify_waiters();
    }

    pub fn check_not_dropped(&self) -> Result<()> {
        if self.dropped.load(Ordering::Acquire) {
            return Err(Error::not_found(format!("the table {} has been dropped", self.table.name)));
        }
        Ok(())
    }
}

pub(crate) struct Tables {
    pub files: Arc<SegmentFiles>,
    pub keys: Arc<KeyState>,
    open: Mutex<HashMap<TableId, Arc<OpenTable>>>,
}

impl Tables {
    pub fn new(files: Arc<SegmentFiles>, keys: Arc<KeyState>) -> Arc<Self> {
        Arc::new(Self { files, keys, open: Mutex::default() })
    }

    /// A table, opened from its `definition` or brought up to that schema. The definition is fetched
    /// under the lock, so a table that has been dropped and closed cannot be opened again from an
    /// earlier look.
    pub fn get(&self, definition: impl FnOnce() -> Result<Arc<Table>>) -> Result<Arc<OpenTable>> {
        let mut all = self.open.lock();
        let table = definition()?;
        let open = all.entry(table.id).or_insert_with(|| Arc::new(self.build(table.clone())));
        let mut layout = open.layout.lock();
        if layout.table.schema.id() < table.schema.id() {
            *layout = Layout::new(&table);
        }
        Ok(open.clone())
    }

    pub fn all(&self) -> Vec<Arc<OpenTable>> {
        self.open.lock().values().cloned().collect()
    }

    pub fn close(&self, id: TableId) {
        self.open.lock().remove(&id);
    }

    /// The folder of a table's segments.
    pub fn folder(id: TableId) -> String {
        format!("{:016x}", id.0)
    }

    fn build(&self, table: Arc<Table>) -> OpenTable {
        let folder: Arc<str> = Self::folder(table.id).into();
        let bucket = |bucket: BucketId| Bucket {
            log: Log::new(self.files.clone(), folder.clone(), bucket.0),
            keys: table.is_keyed().then(|| self.keys.bucket(table.id, bucket)),
            producers: Mutex::default(),
            proposed: Mutex::default(),
        };
        let counter = |name: &'static str| metrics::counter!(name, "table" => table.name.to_string());
        OpenTable {
            buckets: table.buckets().map(bucket).collect(),
            layout: Mutex::new(Layout::new(&table)),
            key_columns: table.schema.key(),
            changed: Notify::new(),
            writers: Arc::default(),
            merging: Default::default(),
            holds: Mutex::new(Holds::new(table.bucket_count as usize)),
            written_bytes: AtomicU64::new(0),
            counters: Counters {
                written_rows: counter(WRITTEN_ROWS),
                written_bytes: counter(WRITTEN_BYTES),
                read_bytes: counter(READ_BYTES),
                lookup_keys: counter(LOOKUP_KEYS),
            },
            dropped: AtomicBool::new(false),
            table,
        }
    }
}
