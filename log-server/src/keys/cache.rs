//! One bucket's keys in memory.

use std::collections::BTreeSet;
use std::ops::Bound;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use lough_common::merge::{EXPECTED_KEYS, KeyHash, KeyUpdates};
use lough_common::row::Rows;

/// What a key costs beyond its bytes: its slot, the table's slack and the allocator's rounding.
const SLOT_OVERHEAD_BYTES: usize = 64;

struct Slot {
    hash: KeyHash,
    /// The key, then its state. A state is never empty, so an empty one marks a removed key.
    bytes: Box<[u8]>,
    key_len: u32,
    /// Newer than what the store has.
    dirty: bool,
}

impl Slot {
    fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len as usize]
    }

    fn state(&self) -> &[u8] {
        &self.bytes[self.key_len as usize..]
    }

    fn size_bytes(&self) -> usize {
        self.bytes.len() + SLOT_OVERHEAD_BYTES
    }
}

#[derive(Default)]
pub(crate) struct Cache {
    slots: HashTable<Slot>,
    /// The keys in order, once a lookup by prefix has needed that.
    ordered: Option<BTreeSet<Box<[u8]>>>,
    pub size_bytes: usize,
    pub has_dirty: bool,
    /// The store has keys that are not here, so a miss has to ask it.
    pub partial: bool,
}

impl Cache {
    /// The key's state, which is empty if it has been removed.
    pub fn get(&self, key: &[u8], hash: KeyHash) -> Option<&[u8]> {
        self.slots.find(hash.0, |slot| slot.key() == key).map(Slot::state)
    }

    /// Brings these keys' states into the processor's cache. Each takes three trips to memory, one after the
    /// other, but in a loop as bare as this the trips of many keys overlap.
    pub fn expect(&self, hashes: impl Iterator<Item = KeyHash>) {
        const LINE_BYTES: usize = 64;
        let slots = hashes.filter_map(|hash| self.slots.find(hash.0, |slot| slot.hash.0 == hash.0));
        let touch = |slot: &Slot| {
            let last = slot.bytes.len() - 1;
            (0..4).fold(0, |sum, line| sum ^ slot.bytes[last.min(line * LINE_BYTES)])
        };
        std::hint::black_box(Vec::from_iter(slots).into_iter().fold(0, |sum, slot| sum ^ touch(slot)));
    }

    pub fn apply(&mut self, updates: &KeyUpdates) {
        let mut ahead = updates.iter().map(|(_, hash, _)| hash);
        for (index, (key, hash, state)) in updates.iter().enumerate() {
            if index % EXPECTED_KEYS == 0 {
                self.expect(ahead.by_ref().take(EXPECTED_KEYS));
            }
            let fresh =
                || Slot { hash, bytes: [key, state].concat().into(), key_len: key.len() as u32, dirty: true };
            match self.slots.entry(hash.0, |slot| slot.key() == key, |slot| slot.hash.0) {
                Entry::Vacant(entry) => {
                    self.size_bytes += entry.insert(fresh()).get().size_bytes();
                    if let Some(ordered) = &mut self.ordered {
                        ordered.insert(key.into());
                        self.size_bytes += key.len() + SLOT_OVERHEAD_BYTES;
                    }
                }
                Entry::Occupied(mut entry) => match entry.get_mut() {
                    slot if slot.state().len() == state.len() => {
                        slot.bytes[key.len()..].copy_from_slice(state);
                        slot.dirty = true;
                    }
                    slot => {
                        self.size_bytes = self.size_bytes + state.len() - slot.state().len();
                        *slot = fresh();
                    }
                },
            }
            self.has_dirty = true;
        }
    }

    /// Adds the keys and states that the store lacks to these, and counts them as stored from now on.
    pub fn take_dirty(&mut self, keys: &mut Rows, states: &mut Rows) {
        for slot in self.slots.iter_mut().filter(|slot| slot.dirty) {
            slot.dirty = false;
            keys.push(slot.key());
            states.push(slot.state());
        }
        self.has_dirty = false;
    }

    /// Makes [`Cache::keys_from`] possible.
    pub fn order(&mut self) {
        if self.ordered.is_none() {
            self.ordered = Some(self.slots.iter().map(|slot| slot.key().into()).collect());
            self.size_bytes +=
                self.slots.iter().map(|slot| slot.key().len() + SLOT_OVERHEAD_BYTES).sum::<usize>();
        }
    }

    /// Its keys from `start` on, removed ones included, if it has been put in order.
    pub fn keys_from(&self, start: Bound<&[u8]>) -> Option<impl Iterator<Item = &[u8]>> {
        Some(self.ordered.as_ref()?.range::<[u8], _>((start, Bound::Unbounded)).map(|key| &**key))
    }

    /// Drops what the store has too.
    pub fn evict(&mut self) {
        self.forget(|_| true);
        self.partial = true;
    }

    /// Drops the states that are `unwanted`, unless the store lacks them.
    pub fn forget(&mut self, unwanted: impl Fn(&[u8]) -> bool) {
        self.slots.retain(|slot| slot.dirty || !unwanted(slot.state()));
        self.slots.shrink_to_fit(|slot| slot.hash.0);
        self.size_bytes = self.slots.iter().map(Slot::size_bytes).sum();
        self.ordered = None;
    }
}
