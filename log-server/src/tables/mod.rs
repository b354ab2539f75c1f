//! The tables that this node stores: their buckets, and what their readers and writers share.

mod holds;
mod layout;
mod producers;
mod senders;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

pub(crate) use holds::{Hold, Holds, LakeHold};
pub(crate) use layout::Layout;
use lough_common::partition::{Dropped, PartitionDrop};
use lough_common::wire::LogPosition;
use lough_common::{Error, Offset, Result, Table, TableId, TableName};
use parking_lot::Mutex;
pub(crate) use producers::{Producers, Receipt};
pub use senders::Identity;
pub(crate) use senders::{Aborted, Act, Senders, Stamp};
use tokio::sync::{Notify, RwLock};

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
    /// It has each append before the log does.
    pub senders: Mutex<Senders>,
    /// Appends that the leader has proposed and that are not applied yet, oldest first. Later
    /// writes merge over them. Readers and lookups never see them.
    pub proposed: Mutex<VecDeque<Arc<Append>>>,
}

impl Bucket {
    /// Where a new reader may start, as far as the log goes.
    pub fn earliest(&self) -> Offset {
        self.log.start().max(self.log.deleted_before())
    }

    /// Where the log ends for all but Kafka's `read_uncommitted`: before the oldest open transaction.
    pub fn stable_end(&self) -> Offset {
        let end = self.log.end();
        self.senders.lock().first_open().map_or(end, |first| first.min(end))
    }

    /// To be taken after [`Bucket::stable_end`], and before the log is read.
    pub fn aborted(&self) -> Aborted {
        self.senders.lock().aborted.clone()
    }
}

pub(crate) struct Counters {
    pub written_rows: metrics::Counter,
    pub written_bytes: metrics::Counter,
    pub read_bytes: metrics::Counter,
    pub lookup_keys: metrics::Counter,
}

pub(crate) struct OpenTable {
    pub id: TableId,
    pub name: TableName,
    layout: Mutex<Arc<Layout>>,
    /// Wakes whoever waits for a bucket to grow or the backlog to shrink, also when the table is altered or dropped.
    pub changed: Notify,
    /// Each transaction holds this shared from its beginning, since its rows are routed by then. A rescale
    /// holds it alone. The three locks are taken in this order.
    pub routing: Arc<RwLock<()>>,
    /// Each write holds this shared until it is applied. An exclusive transaction holds it alone, and so
    /// does any change to the table.
    pub writers: Arc<RwLock<()>>,
    /// Held alone while a transaction is merged or the table is changed, and shared by those who must see
    /// all or none of that.
    pub merging: Arc<RwLock<()>>,
    pub holds: Mutex<Holds>,
    /// The sum of its logs' written bytes, for checks that cannot afford to add them up.
    pub written_bytes: AtomicU64,
    /// What that was when a topic's tiering was turned on, if that has happened since the start.
    pub untiered_bytes: AtomicU64,
    /// Why each task on its lake last failed, for as long as it does.
    pub troubles: Mutex<BTreeMap<String, String>>,
    pub counters: Counters,
    dropped: AtomicBool,
}

impl OpenTable {
    /// The newest version that the catalog or a shard has named.
    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().clone()
    }

    /// Takes on what the catalog says of dropped partitions.
    pub fn set_drops(&self, drops: &[PartitionDrop], dropped_ms: i64) {
        let mut layout = self.layout.lock();
        let layout = Arc::make_mut(&mut layout);
        (layout.dropped, layout.dropped_ms) = (Arc::new(Dropped::new(drops)), dropped_ms);
    }

    /// Where the log ends. The caller holds [`OpenTable::merging`].
    pub fn position(&self) -> LogPosition {
        let layout = self.layout();
        let position = |bucket: &Arc<Bucket>| {
            let (end, written_bytes) = bucket.log.position();
            (end.min(bucket.stable_end()), written_bytes)
        };
        let (offsets, bytes): (_, Vec<u64>) = layout.buckets.iter().map(position).unzip();
        LogPosition { offsets, written_bytes: bytes.iter().sum(), dropped_ms: layout.dropped_ms }
    }

    /// The first offset of each bucket that a new reader may start from.
    pub fn earliest_offsets(&self, holds: &Holds) -> Vec<Offset> {
        let layout = self.layout();
        let buckets = layout.table.buckets().zip(&*layout.buckets);
        buckets.map(|(id, bucket)| bucket.earliest().min(bucket.stable_end()).max(holds.floor(id))).collect()
    }

    /// The earliest offsets, and a hold that keeps them so.
    pub fn hold_earliest(&self) -> (Vec<Offset>, Arc<Hold>) {
        let mut holds = self.holds.lock();
        let earliest = self.earliest_offsets(&holds);
        let hold = holds.hold_all(&earliest);
        (earliest, hold)
    }

    /// Waits for one of the table's locks, but not for ever.
    pub async fn wait_for<T>(&self, lock: impl Future<Output = T>, patience: Duration) -> Result<T> {
        let busy = |_| {
            Error::busy(format!(
                "a statement or a transaction is holding {}; try again when it has ended",
                self.name
            ))
        };
        tokio::time::timeout(patience, lock).await.map_err(busy)
    }

    /// The table is gone for good. One that can be restored is only out of the catalog.
    pub fn mark_dropped(&self) {
        self.dropped.store(true, Ordering::Release);
        self.changed.notify_waiters();
    }

    pub fn check_not_dropped(&self) -> Result<()> {
        if self.dropped.load(Ordering::Acquire) { Err(self.dropped()) } else { Ok(()) }
    }

    pub fn dropped(&self) -> Error {
        Error::not_found(format!("the table {} has been dropped", self.name))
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

    /// A table, opened from its `definition` or brought up to that version. The definition is fetched
    /// under the lock, so a table that has been dropped and closed cannot be opened again from an
    /// earlier look.
    pub fn get(&self, definition: impl FnOnce() -> Result<Arc<Table>>) -> Result<Arc<OpenTable>> {
        let mut all = self.open.lock();
        let table = definition()?;
        let Some(open) = all.get(&table.id) else {
            let open = Arc::new(self.build(table)?);
            all.insert(open.id, open.clone());
            return Ok(open);
        };
        let mut layout = open.layout.lock();
        if layout.table.schema.id() < table.schema.id() {
            if table.options.datalake_enabled && !layout.table.options.datalake_enabled {
                open.untiered_bytes.store(open.written_bytes.load(Ordering::Relaxed), Ordering::Relaxed);
            }
            let mut next = self.layout(table, &layout.buckets)?;
            (next.dropped, next.dropped_ms) = (layout.dropped.clone(), layout.dropped_ms);
            *layout = Arc::new(next);
            open.changed.notify_waiters();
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

    /// With the buckets that there are, and any that the table has beyond those.
    fn layout(&self, table: Arc<Table>, existing: &[Arc<Bucket>]) -> Result<Layout> {
        let folder: Arc<str> = Self::folder(table.id).into();
        let added = table.buckets().skip(existing.len()).map(|bucket| {
            Arc::new(Bucket {
                log: Log::new(self.files.clone(), folder.clone(), bucket.0),
                keys: table.is_keyed().then(|| self.keys.bucket(table.id, bucket)),
                producers: Mutex::default(),
                senders: Mutex::default(),
                proposed: Mutex::default(),
            })
        });
        Layout::new(table.clone(), existing.iter().cloned().chain(added).collect())
    }

    fn build(&self, table: Arc<Table>) -> Result<OpenTable> {
        let counter = |name: &'static str| metrics::counter!(name, "table" => table.name.to_string());
        Ok(OpenTable {
            id: table.id,
            name: table.name.clone(),
            changed: Notify::new(),
            routing: Arc::default(),
            writers: Arc::default(),
            merging: Arc::default(),
            holds: Mutex::default(),
            written_bytes: AtomicU64::new(0),
            untiered_bytes: AtomicU64::new(0),
            troubles: Mutex::default(),
            counters: Counters {
                written_rows: counter(WRITTEN_ROWS),
                written_bytes: counter(WRITTEN_BYTES),
                read_bytes: counter(READ_BYTES),
                lookup_keys: counter(LOOKUP_KEYS),
            },
            dropped: AtomicBool::new(false),
            layout: Mutex::new(Arc::new(self.layout(table, &[])?)),
        })
    }
}
