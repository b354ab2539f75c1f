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
    /// The key, its state, and room for that to grow. A state is never empty, so an empty one marks a removed key.
    bytes: Box<[u8]>,
    len: u32,
    key_len: u16,
    /// Newer than what the store has.
    dirty: bool,
}

impl Slot {
    fn new(hash: KeyHash, key: &[u8], state: &[u8], spare_bytes: usize) -> Self {
        let len = key.len() + state.len();
        let mut bytes = Vec::with_capacity((len + spare_bytes).next_multiple_of(16));
        [key, state].into_iter().for_each(|part| bytes.extend_from_slice(part));
        bytes.resize(bytes.capacity(), 0);
        Self { hash, bytes: bytes.into(), len: len as u32, key_len: key.len() as u16, dirty: true }
    }

    #[inline]
    fn has(&self, key: &[u8], hash: KeyHash) -> bool {
        self.hash.0 == hash.0 && self.key() == key
    }

    #[inline]
    fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len.into()]
    }

    #[inline]
    fn state(&self) -> &[u8] {
        &self.bytes[self.key_len.into()..self.len as usize]
    }

    /// A state that has outgrown its place will probably change size again, so it gets more than it needs.
    fn set(&mut self, key: &[u8], state: &[u8]) {
        let len = key.len() + state.len();
        if !(self.bytes.len() / 2..=self.bytes.len()).contains(&len) {
            *self = Self::new(self.hash, key, state, state.len() / 3);
            return;
        }
        self.bytes[key.len()..len].copy_from_slice(state);
        (self.len, self.dirty) = (len as u32, true);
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
    #[inline]
    pub fn get(&self, key: &[u8], hash: KeyHash) -> Option<&[u8]> {
        self.slots.find(hash.0, |slot| slot.has(key, hash)).map(Slot::state)
    }

    /// Brings these keys' states into the processor's cache. Each takes three trips to memory, one after the
    /// other, but in a loop as bare as this the trips of many keys overlap.
    pub fn expect(&self, hashes: impl Iterator<Item = KeyHash>) {
        const LINE_BYTES: usize = 64;
        let slots = hashes.filter_map(|hash| self.slots.find(hash.0, |slot| slot.hash.0 == hash.0));
        let touch = |slot: &Slot| {
            let last = slot.len as usize - 1;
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
            match self.slots.entry(hash.0, |slot| slot.has(key, hash), |slot| slot.hash.0) {
                Entry::Vacant(entry) => {
                    self.size_bytes += entry.insert(Slot::new(hash, key, state, 0)).get().size_bytes();
                    if let Some(ordered) = &mut self.ordered {
                        ordered.insert(key.into());
                        self.size_bytes += key.len() + SLOT_OVERHEAD_BYTES;
                    }
                }
                Entry::Occupied(mut entry) => {
                    self.size_bytes -= entry.get().size_bytes();
                    entry.get_mut().set(key, state);
                    self.size_bytes += entry.get().size_bytes();
                }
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
