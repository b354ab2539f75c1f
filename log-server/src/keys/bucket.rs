//! One bucket's share of key state.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use lough_common::merge::{KeyHash, KeyUpdates, PriorStates};
use lough_common::{BucketId, Result, TableId};
use parking_lot::RwLockReadGuard;

use super::{Cache, KeyState, SharedCache, store};

pub(crate) struct BucketKeys {
    pub(super) state: Arc<KeyState>,
    pub(super) table: TableId,
    pub(super) bucket: BucketId,
    pub(super) cache: SharedCache,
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
        self.state.caches.lock().remove(&(self.table, self.bucket));
        self.state.change(&self.cache, |cache| *cache = Cache::default());
    }

    /// The first `limit` keys from `start` on that begin with `prefix`, and that one of these buckets of a
    /// table may have a state for. Blocks.
    pub fn list(
        buckets: &[&Self],
        prefix: &[u8],
        start: Bound<&[u8]>,
        limit: usize,
    ) -> Result<BTreeSet<Vec<u8>>> {
        let (mut found, mut on_disk) = (BTreeSet::new(), None);
        let mut add = |key: &[u8]| {
            found.insert(key.to_vec());
            // Keys come in order, so once one is the surplus, those after it are too.
            found.len() <= limit || found.pop_last().is_some_and(|surplus| surplus != key)
        };
        // Memory first: a key that is not there when its cache is read is on disk by then.
        for keys in buckets {
            loop {
                let cache = keys.cache.read();
                if let Some(ordered) = cache.keys_from(start) {
                    ordered.take_while(|key| key.starts_with(prefix)).all(&mut add);
                    on_disk = on_disk.or(cache.partial.then_some(keys));
                    break;
                }
                drop(cache);
                keys.state.change(&keys.cache, Cache::order);
            }
        }
        if let Some(keys) = on_disk {
            let table = store::prefix(keys.table);
            let start = start.map(|key| [&table, key].concat());
            for entry in keys.state.store()?.entries(start.as_ref().map(Vec::as_slice)) {
                if !entry?.0.strip_prefix(&table).is_some_and(|key| key.starts_with(prefix) && add(key)) {
                    break;
                }
            }
        }
        Ok(found)
    }
}

pub(crate) struct KeyReader<'a> {
    keys: &'a BucketKeys,
    cache: RwLockReadGuard<'a, Cache>,
}

impl PriorStates for KeyReader<'_> {
    fn expect(&mut self, hashes: &[KeyHash]) {
        self.cache.expect(hashes.iter().copied());
    }

    #[inline]
    fn get(&mut self, key: &[u8], hash: KeyHash, found: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        match self.cache.get(key, hash) {
            Some([]) => Ok(()),
            Some(state) => found(state),
            None if self.cache.partial => {
                let stored = self.keys.state.store()?.get(&store::prefix(self.keys.table), key)?;
                stored.map_or(Ok(()), |state| found(&state))
            }
            None => Ok(()),
        }
    }
}
