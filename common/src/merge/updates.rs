//! The net effect of one batch on key state.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::row::Rows;
use crate::{Changes, Error, Result, Schema, limits};

/// A key's hash. It is computed once and serves every table that the key is looked up in. The seed
/// is this process's own, so the hash is never stored.
#[derive(Clone, Copy, Debug)]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// Hashes an encoded key.
    pub fn of(key: &[u8]) -> Self {
        static SEED: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);
        Self(SEED.hash_one(key))
    }
}

/// The last row, or the removal, of each key in a batch.
#[derive(Debug)]
pub struct KeyUpdates {
    keys: Rows,
    rows: Rows,
    removes: Vec<bool>,
    /// The position of each key's last change.
    latest: HashTable<(KeyHash, u32)>,
}

impl KeyUpdates {
    /// The effect of a changelog. Each of its rows is whole, so no prior state is needed.
    pub fn of_changelog(schema: &Schema, changelog: &Changes) -> Result<Self> {
        let mut updates = Self::unapplied(schema, changelog)?;
        (0..changelog.len()).for_each(|index| _ = updates.apply(index));
        Ok(updates)
    }

    /// Refuses a key or a row that is too large for key state.
    pub fn check_sizes(schema: &Schema, changes: &Changes) -> Result<()> {
        let keys = Changes::inserts(changes.rows().project(schema.primary_key())?);
        for (what, rows, limit) in
            [("primary key", &keys, limits::KEY_BYTES), ("row", changes, limits::ROW_BYTES)]
        {
            if rows.size_bytes() > limit
                && rows.clone().split(limit).iter().any(|part| part.size_bytes() > limit)
            {
                return Err(Error::invalid(format!("a {what} may take at most {} KiB", limit >> 10)));
            }
        }
        Ok(())
    }

    /// `None` if the batch leaves the key alone, and `Some(None)` if it removes it.
    pub fn get(&self, key: &[u8], hash: KeyHash) -> Option<Option<&[u8]>> {
        let found = self.latest.find(hash.0, |&(_, index)| self.key(index as usize) == key);
        found.map(|&(_, index)| self.row(index as usize))
    }

    /// Each key with its new row, or with `None` if it is removed.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], KeyHash, Option<&[u8]>)> {
        self.latest.iter().map(|&(hash, index)| (self.key(index as usize), hash, self.row(index as usize)))
    }

    pub(super) fn unapplied(schema: &Schema, changes: &Changes) -> Result<Self> {
        let (columns, len) = (changes.rows().columns(), changes.len());
        Ok(Self {
            keys: Rows::encode(schema.primary_key().iter().map(|&column| &columns[column]), len)?,
            rows: Rows::encode(columns, len)?,
            removes: (0..len).map(|index| changes.kind(index).is_retraction()).collect(),
            latest: HashTable::with_capacity(len),
        })
    }

    /// Makes a change its key's last, and returns the position of the one that it replaces.
    pub(super) fn apply(&mut self, index: usize) -> (KeyHash, Option<usize>) {
        let key = self.keys.get(index);
        let hash = KeyHash::of(key);
        let same_key = |&(_, other): &(KeyHash, u32)| self.keys.get(other as usize) == key;
        match self.latest.entry(hash.0, same_key, |(hash, _)| hash.0) {
            Entry::Occupied(mut entry) => {
                (hash, Some(std::mem::replace(&mut entry.get_mut().1, index as u32) as usize))
            }
            Entry::Vacant(entry) => {
                entry.insert((hash, index as u32));
                (hash, None)
            }
        }
    }

    pub(super) fn key(&self, index: usize) -> &[u8] {
        self.keys.get(index)
    }

    pub(super) fn row(&self, index: usize) -> Option<&[u8]> {
        (!self.removes[index]).then(|| self.rows.get(index))
    }
}
