//! The newest state of each key: a write-back cache per bucket, over one store on disk.
//!
//! Only applied entries come here, so key state is never durable ahead of its changelog. Replaying
//! a changelog over a newer state does no harm, since its rows are whole.

mod bucket;
mod cache;
mod store;
mod sweep;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lough_common::row::Rows;
use lough_common::{BucketId, Error, Result, TableId};
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};

pub(crate) use self::bucket::{BucketKeys, KeyReader};
pub(crate) use self::cache::Cache;
use self::store::{Store, WriteEntry};
use crate::disk::{Disk, record};

type SharedCache = Arc<RwLock<Cache>>;

/// Which flushes the store has, against which it is known to have had.
struct Generation {
    /// Recorded beside the checkpoints, which rely on every flush up to this one.
    required: u64,
    /// The store was found behind and emptied. It claims no generation until it is whole again.
    rebuilding: bool,
}

pub(crate) struct KeyState {
    /// `None` once closed.
    store: RwLock<Option<Store>>,
    caches: Mutex<BTreeMap<(TableId, BucketId), SharedCache>>,
    size_bytes: AtomicUsize,
    budget_bytes: usize,
    disk: Arc<dyn Disk>,
    generation_path: PathBuf,
    /// Locked by whoever writes to the store.
    generation: Mutex<Generation>,
}

impl KeyState {
    pub fn create(disk: &dyn Disk, generation_path: &Path) -> Result<()> {
        record::write(disk, generation_path, &0_u64)
    }

    pub fn open(
        disk: Arc<dyn Disk>,
        folder: &Path,
        generation_path: PathBuf,
        memory_bytes: usize,
    ) -> Result<Arc<Self>> {
        let (required, block_cache_bytes) = (record::read(&*disk, &generation_path)?, memory_bytes / 4);
        let mut store = Store::open(folder, block_cache_bytes)?;
        let rebuilding = store.generation()? < required;
        if rebuilding {
            drop(store);
            std::fs::remove_dir_all(folder)
                .map_err(|error| Error::unavailable(format!("cannot empty {}: {error}", folder.display())))?;
            store = Store::open(folder, block_cache_bytes)?;
        }
        Ok(Arc::new(Self {
            store: RwLock::new(Some(store)),
            caches: Mutex::default(),
            size_bytes: AtomicUsize::new(0),
            budget_bytes: memory_bytes - block_cache_bytes,
            disk,
            generation_path,
            generation: Mutex::new(Generation { required, rebuilding }),
        }))
    }

    /// Whether every row has to be put back before the node may serve.
    pub fn needs_rebuild(&self) -> bool {
        self.generation.lock().rebuilding
    }

    /// Says that every row is back. Blocks.
    pub fn finish_rebuild(&self) -> Result<()> {
        self.flush()?;
        let mut generation = self.generation.lock();
        self.store()?.ingest(|_| Ok(()), Some(generation.required))?;
        generation.rebuilding = false;
        Ok(())
    }

    pub fn bucket(self: &Arc<Self>, table: TableId, bucket: BucketId) -> BucketKeys {
        let mut cache = Cache::default();
        cache.partial = self.store().map_or(true, |store| store.has_any(&store::prefix(table)));
        let cache =
            self.caches.lock().entry((table, bucket)).or_insert_with(|| Arc::new(RwLock::new(cache))).clone();
        BucketKeys { state: self.clone(), table, bucket, cache }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes.load(Ordering::Relaxed)
    }

    /// The cache's size as a share of its budget.
    pub fn fullness(&self) -> f64 {
        self.size_bytes() as f64 / self.budget_bytes as f64
    }

    /// Makes everything applied so far durable, then evicts until the cache has room. Blocks.
    pub fn flush(&self) -> Result<()> {
        let mut generation = self.generation.lock();
        let mut caches: Vec<_> =
            self.caches.lock().iter().map(|((table, _), cache)| (*table, cache.clone())).collect();
        if caches.iter().any(|(_, cache)| cache.read().has_dirty) {
            let next = (!generation.rebuilding).then_some(generation.required + 1);
            let mut tables = caches.chunk_by(|left, right| left.0 == right.0);
            self.store()?.ingest(|write| tables.try_for_each(|caches| write_dirty(caches, write)), next)?;
            if let Some(next) = next {
                record::write(&*self.disk, &self.generation_path, &next)?;
                generation.required = next;
            }
        }
        if self.fullness() > 0.75 {
            caches.sort_by_cached_key(|(_, cache)| std::cmp::Reverse(cache.read().size_bytes));
            caches
                .iter()
                .take_while(|_| self.fullness() > 0.5)
                .for_each(|(_, cache)| self.change(cache, Cache::evict));
        }
        Ok(())
    }

    /// Empties a table's caches into the store, so that its keys may fall to other buckets. Nothing may
    /// be applied to the table meanwhile. Blocks.
    pub fn release(&self, table: TableId) -> Result<()> {
        self.flush()?;
        let _no_flush = self.generation.lock();
        self.caches_of(table).iter().for_each(|cache| self.change(cache, Cache::evict));
        Ok(())
    }

    /// Closes the store, so that another node may open it. Blocks.
    pub fn close(&self) {
        self.store.write().take();
    }

    fn store(&self) -> Result<MappedRwLockReadGuard<'_, Store>> {
        RwLockReadGuard::try_map(self.store.read_recursive(), Option::as_ref)
            .map_err(|_| Error::unavailable("the node has stopped"))
    }

    fn caches_of(&self, table: TableId) -> Vec<SharedCache> {
        let buckets = (table, BucketId(0))..=(table, BucketId(u32::MAX));
        self.caches.lock().range(buckets).map(|(_, cache)| cache.clone()).collect()
    }

    fn change(&self, cache: &RwLock<Cache>, change: impl FnOnce(&mut Cache)) {
        let mut cache = cache.write();
        let before = cache.size_bytes;
        change(&mut cache);
        self.size_bytes.fetch_add(cache.size_bytes.wrapping_sub(before), Ordering::Relaxed);
    }
}

/// Takes all the caches of one table.
fn write_dirty(caches: &[(TableId, SharedCache)], write: &mut WriteEntry) -> Result<()> {
    let (mut keys, mut states) = (Rows::default(), Rows::default());
    for (_, cache) in caches.iter().filter(|(_, cache)| cache.read().has_dirty) {
        cache.write().take_dirty(&mut keys, &mut states);
    }
    // Most comparisons end at the first bytes, and so do not touch the keys.
    let head = |key: &[u8]| {
        key.iter().zip((0..8).rev()).fold(0, |head, (&byte, place)| head | u64::from(byte) << (8 * place))
    };
    let mut order: Vec<(u64, usize)> = keys.iter().map(head).zip(0..).collect();
    order.sort_unstable_by(|left, right| {
        left.0.cmp(&right.0).then_with(|| keys.get(left.1).cmp(keys.get(right.1)))
    });
    let mut whole_key = store::prefix(caches[0].0).to_vec();
    order.into_iter().try_for_each(|(_, index)| {
        whole_key.truncate(size_of::<store::Prefix>());
        whole_key.extend_from_slice(keys.get(index));
        write(&whole_key, states.get(index))
    })
}
