//! The newest row of each key: a write-back cache per bucket, over one store on disk.
//!
//! Only applied entries come here, so key state is never durable ahead of its changelog. Replaying
//! a changelog over a newer state does no harm, since its rows are whole.

mod cache;
mod store;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lough_common::merge::{KeyHash, KeyUpdates, PriorRows};
use lough_common::{BucketId, Error, Result, TableId};
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};

use self::cache::Cache;
use self::store::{Prefix, Store, WriteEntry};
use crate::disk::{Disk, record};

/// Keys removed in one step of a sweep.
const SWEEP_KEYS: usize = 100_000;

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
    caches: Mutex<BTreeMap<Prefix, Arc<RwLock<Cache>>>>,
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
        let (required, block_cache_bytes) = (record::read(&*disk, &generation_path)?, memory_bytes / 8);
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
        let prefix = store::prefix(table, bucket);
        let mut cache = Cache::default();
        cache.partial = self.store().map_or(true, |store| store.has_any(&prefix));
        let cache = self.caches.lock().entry(prefix).or_insert_with(|| Arc::new(RwLock::new(cache))).clone();
        BucketKeys { state: self.clone(), prefix, cache }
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
            self.caches.lock().iter().map(|(prefix, cache)| (*prefix, cache.clone())).collect();
        if caches.iter().any(|(_, cache)| cache.read().has_dirty) {
            let next = (!generation.rebuilding).then_some(generation.required + 1);
            self.store()?.ingest(
                |write| caches.iter().try_for_each(|(prefix, cache)| write_dirty(prefix, cache, write)),
                next,
            )?;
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

    /// Removes some of the stored keys, from `start` on, whose tables are not `live`. Returns where
    /// to go on from, or `None` at the end. Blocks.
    pub fn sweep(&self, start: Vec<u8>, live: impl Fn(TableId) -> bool) -> Result<Option<Vec<u8>>> {
        let (_writing, store) = (self.generation.lock(), self.store()?);
        let Some(table) = store.keys_from(&start, 1)?.first().and_then(|key| key.first_chunk().copied())
        else {
            return Ok(None);
        };
        let id = u64::from_be_bytes(table);
        if live(TableId(id)) {
            return Ok(id.checked_add(1).map(|next| next.to_be_bytes().into()));
        }
        let mut keys = store.keys_from(&start, SWEEP_KEYS)?;
        keys.retain(|key| key.starts_with(&table));
        store.ingest(|write| keys.iter().try_for_each(|key| write(key, &[])), None)?;
        Ok(keys.last().map(|key| key.to_vec()))
    }

    /// Closes the store, so that another node may open it. Blocks.
    pub fn close(&self) {
        self.store.write().take();
    }

    fn store(&self) -> Result<MappedRwLockReadGuard<'_, Store>> {
        RwLockReadGuard::try_map(self.store.read_recursive(), Option::as_ref)
            .map_err(|_| Error::unavailable("the node has stopped"))
    }

    fn change(&self, cache: &RwLock<Cache>, change: impl FnOnce(&mut Cache)) {
        let mut cache = cache.write();
        let before = cache.size_bytes;
        change(&mut cache);
        self.size_bytes.fetch_add(cache.size_bytes.wrapping_sub(before), Ordering::Relaxed);
    }
}

fn write_dirty(prefix: &Prefix, cache: &RwLock<Cache>, write: &mut WriteEntry) -> Result<()> {
    let (keys, rows) = match cache.write() {
        mut cache if cache.has_dirty => cache.take_dirty(),
        _ => return Ok(()),
    };
    let mut sorted: Vec<_> = keys.iter().zip(rows.iter()).collect();
    sorted.sort_unstable_by_key(|(key, _)| *key);
    sorted.into_iter().try_for_each(|(key, row)| write(&[prefix, key].concat(), row))
}

/// One bucket's share of key state.
pub(crate) struct BucketKeys {
    state: Arc<KeyState>,
    prefix: Prefix,
    cache: Arc<RwLock<Cache>>,
}

impl BucketKeys {
    pub fn apply(&self, updates: &KeyUpdates) {
        self.state.change(&self.cache, |cache| cache.apply(updates));
    }

    /// Holds the bucket still for a run of lookups.
    pub fn read(&self) -> KeyReader<'_> {
        KeyReader { keys: self, cache: self.cache.read() }
    }

    /// Whether a lookup may have to read from disk.
    pub fn may_block(&self) -> bool {
        self.cache.read().partial
    }

    /// Frees the memory of a dropped table's bucket. [`KeyState::sweep`] frees the disk.
    pub fn discard(&self) {
        self.state.caches.lock().remove(&self.prefix);
        self.state.change(&self.cache, |cache| *cache = Cache::default());
    }
}

pub(crate) struct KeyReader<'a> {
    keys: &'a BucketKeys,
    cache: RwLockReadGuard<'a, Cache>,
}

impl PriorRows for KeyReader<'_> {
    fn get(&mut self, key: &[u8], hash: KeyHash, found: impl FnOnce(&[u8])) -> Result<()> {
        match self.cache.get(key, hash) {
            Some([]) => {}
            Some(row) => found(row),
            None if self.cache.partial => {
                _ = self.keys.state.store()?.get(&self.keys.prefix, key)?.map(|row| found(&row))
            }
            None => {}
        }
        Ok(())
    }
}
