//! Frees the space of keys that no longer count. Each call is one short step, and blocks.

use std::ops::Bound;

use lough_common::{Result, TableId};

use super::{KeyState, store};

/// Keys looked at in one step.
const STEP_KEYS: usize = 100_000;

impl KeyState {
    /// The first table, from this id on, that has keys on disk.
    pub fn next_table(&self, from: TableId) -> Result<Option<TableId>> {
        let first = self.store()?.entries(Bound::Included(&store::prefix(from))).next().transpose()?;
        Ok(first.and_then(|(key, _)| Some(TableId(u64::from_be_bytes(*key.first_chunk()?)))))
    }

    /// Removes those of a table's next keys after `last` whose states are void. Returns the last that it
    /// looked at, or `None` once it is through.
    pub fn sweep(
        &self,
        table: TableId,
        last: &[u8],
        is_void: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>> {
        // No flush comes between reading a state and removing it.
        let (_writing, store, prefix) = (self.generation.lock(), self.store()?, store::prefix(table));
        let (start, mut void, mut last) = ([&prefix, last].concat(), Vec::new(), None);
        for entry in store.entries(Bound::Excluded(&start)).take(STEP_KEYS) {
            let (key, state) = entry?;
            if !key.starts_with(&prefix) {
                break;
            }
            void.extend(is_void(&state).then(|| key.clone()));
            last = Some(key);
        }
        if !void.is_empty() {
            store.ingest(|write| void.iter().try_for_each(|key| write(key, &[])), None)?;
        }
        if last.is_none() {
            let unwanted = |state: &[u8]| state.is_empty() || is_void(state);
            self.caches_of(table).iter().for_each(|cache| self.change(cache, |cache| cache.forget(unwanted)));
        }
        Ok(last.map(|key| key[prefix.len()..].to_vec()))
    }
}
