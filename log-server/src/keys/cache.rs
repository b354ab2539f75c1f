//! One bucket's keys in memory.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use lough_common::merge::{KeyHash, KeyUpdates};
use lough_common::row::Rows;

/// What a key costs beyond its bytes: its slot, the table's slack and the allocator's rounding.
const SLOT_OVERHEAD_BYTES: usize = 64;

struct Slot {
    hash: KeyHash,
    /// The key, then its row. A row is never empty, so an empty one marks a removed key.
    bytes: Box<[u8]>,
    key_len: u32,
    /// Newer than what the store has.
    dirty: bool,
}

impl Slot {
    fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len as usize]
    }

    fn row(&self) -> &[u8] {
        &self.bytes[self.key_len as usize..]
    }

    fn size_bytes(&self) -> usize {
        self.bytes.len() + SLOT_OVERHEAD_BYTES
    }
}

#[derive(Default)]
pub(super) struct Cache {
    slots: HashTable<Slot>,
    pub size_bytes: usize,
    pub has_dirty: bool,
    /// The store has keys that are not here, so a miss has to ask it.
    pub partial: bool,
}

impl Cache {
    /// The key's row, which is empty if it has been removed.
    pub fn get(&self, key: &[u8], hash: KeyHash) -> Option<&[u8]> {
        self.slots.find(hash.0, |slot| slot.key() == key).map(Slot::row)
    }

    pub fn apply(&mut self, updates: &KeyUpdates) {
        for (key, hash, row) in updates.iter() {
            let row = row.unwrap_or_default();
            let fresh =
                || Slot { hash, bytes: [key, row].concat().into(), key_len: key.len() as u32, dirty: true };
            match self.slots.entry(hash.0, |slot| slot.key() == key, |slot| slot.hash.0) {
                Entry::Vacant(entry) => self.size_bytes += entry.insert(fresh()).get().size_bytes(),
                Entry::Occupied(mut entry) => match entry.get_mut() {
                    slot if slot.row().len() == row.len() => {
                        slot.bytes[key.len()..].copy_from_slice(row);
                        slot.dirty = true;
                    }
                    slot => {
                        self.size_bytes = self.size_bytes + row.len() - slot.row().len();
                        *slot = fresh();
                    }
                },
            }
            self.has_dirty = true;
        }
    }

    /// Copies out the keys and rows that the store lacks, and counts them as stored from now on.
    pub fn take_dirty(&mut self) -> (Rows, Rows) {
        let (mut keys, mut rows) = (Rows::default(), Rows::default());
        for slot in self.slots.iter_mut().filter(|slot| slot.dirty) {
            slot.dirty = false;
            keys.push(slot.key());
            rows.push(slot.row());
        }
        self.has_dirty = false;
        (keys, rows)
    }

    /// Drops what the store has too.
    pub fn evict(&mut self) {
        self.slots.retain(|slot| slot.dirty);
        self.slots.shrink_to_fit(|slot| slot.hash.0);
        self.size_bytes = self.slots.iter().map(Slot::size_bytes).sum();
        self.partial = true;
    }
}
