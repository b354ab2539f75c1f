//! Locks that are made on demand and forgotten when nobody holds or awaits them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use lough_common::{TableId, TableName};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// Work that one task at a time should do.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Turn {
    Append(TableId),
    Compaction(TableId),
    /// Expiring snapshots, or removing orphans.
    Cleanup(TableId),
    /// Publishing the table's schemas, or a commit that a newer schema must not get ahead of.
    Schema(TableId),
    /// Claiming or removing the folder that all tables of this name use.
    Folder(TableName),
}

#[derive(Default)]
pub(crate) struct Turns(parking_lot::Mutex<HashMap<Turn, Weak<Mutex<()>>>>);

impl Turns {
    /// Waits for the turn, which lasts until the guard is dropped.
    pub async fn take(&self, turn: Turn) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&turn).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(turn, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }

    pub fn is_taken(&self, turn: &Turn) -> bool {
        self.0.lock().get(turn).is_some_and(|lock| lock.strong_count() > 0)
    }
}
