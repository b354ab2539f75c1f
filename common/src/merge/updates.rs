//! The net effect of one batch on key state.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use hashbrown::HashTable;

use super::state::{Head, State};
use crate::row::Rows;
use crate::{Changes, Result, Schema};

/// A key's hash. It is computed once and serves every table that the key is looked up in. The seed
/// is this process's own, so the hash is never stored.
#[derive(Clone, Copy, Debug)]
pub struct KeyHash(pub u64);

impl KeyHash {
    /// Hashes an encoded key.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        static SEED: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);
        Self(SEED.hash_one(key))
    }
}

/// A place among the states of a [`KeyUpdates`].
pub(super) type StateIndex = u32;

/// The last state, or the removal, of each key in a batch.
#[derive(Debug)]
pub struct KeyUpdates {
    /// Each write's key.
    keys: Rows,
    hashes: Vec<KeyHash>,
    /// Each write's row as a state, and after those any other that the merge has read or made.
    states: Rows,
    latest: HashTable<Latest>,
}

#[derive(Debug)]
struct Latest {
    /// A write that has the key.
    write: u32,
    state: Option<StateIndex>,
}

impl KeyUpdates {
    /// The key's new state, which is empty if it has none. `None` if the batch leaves the key alone.
    #[inline]
    pub fn get(&self, key: &[u8], hash: KeyHash) -> Option<&[u8]> {
        self.latest(key, hash).map(|latest| self.stored(latest.state))
    }

    /// Each key with its new state, which is empty if it has none.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], KeyHash, &[u8])> {
        let update = |it: &Latest| {
            (self.key(it.write as usize), self.hashes[it.write as usize], self.stored(it.state))
        };
        self.latest.iter().map(update)
    }

    /// The hash of each write's key.
    #[inline]
    pub(super) fn hashes(&self) -> &[KeyHash] {
        &self.hashes
    }

    pub(super) fn unapplied(schema: &Schema, writes: &Changes, head: Head) -> Result<Self> {
        let (columns, len) = (writes.rows().columns(), writes.len());
        let keys = Rows::encode(schema.primary_key().iter().map(|&column| &columns[column]), len)?;
        Ok(Self {
            hashes: keys.iter().map(KeyHash::of).collect(),
            keys,
            states: Rows::encode_after(head, columns, len)?,
            latest: HashTable::with_capacity(len),
        })
    }

    #[inline]
    pub(super) fn key(&self, write: usize) -> &[u8] {
        self.keys.get(write)
    }

    /// A write's encoded row.
    #[inline]
    pub(super) fn written(&self, write: usize) -> &[u8] {
        self.cells(write as StateIndex)
    }

    #[inline]
    pub(super) fn cells(&self, state: StateIndex) -> &[u8] {
        &self.states.get(state as usize)[size_of::<Head>()..]
    }

    #[inline]
    pub(super) fn state(&self, index: Option<StateIndex>) -> Option<State<'_>> {
        State::parse(self.stored(index))
    }

    /// The state that an earlier write has left a write's key in.
    #[inline]
    pub(super) fn find(&self, write: usize) -> Option<Option<StateIndex>> {
        self.latest(self.key(write), self.hashes[write]).map(|latest| latest.state)
    }

    /// The last state of each key that has one.
    pub(super) fn last_states(&self) -> impl Iterator<Item = StateIndex> {
        self.latest.iter().filter_map(|latest| latest.state)
    }

    #[inline]
    pub(super) fn set(&mut self, write: usize, state: Option<StateIndex>) {
        let same_key = |other: &Latest| self.keys.get(other.write as usize) == self.keys.get(write);
        let entry = self.latest.entry(self.hashes[write].0, same_key, |it| self.hashes[it.write as usize].0);
        entry.insert(Latest { write: write as u32, state });
    }

    pub(super) fn push(&mut self, head: Head, cells: &[u8]) -> StateIndex {
        self.states.push_parts(&head, cells);
        self.states.len() as StateIndex - 1
    }

    #[inline]
    pub(super) fn key_and_states(&mut self, write: usize) -> (&[u8], &mut Rows) {
        (self.keys.get(write), &mut self.states)
    }

    /// A point for [`KeyUpdates::release`] to go back to.
    #[inline]
    pub(super) fn mark(&self) -> usize {
        self.states.len()
    }

    /// Forgets the states that were added since a mark. No key may have been set to one.
    pub(super) fn release(&mut self, mark: usize) {
        self.states.truncate(mark);
    }

    #[inline]
    fn latest(&self, key: &[u8], hash: KeyHash) -> Option<&Latest> {
        self.latest.find(hash.0, |latest| self.key(latest.write as usize) == key)
    }

    #[inline]
    fn stored(&self, index: Option<StateIndex>) -> &[u8] {
        index.map_or(&[], |index| self.states.get(index as usize))
    }
}
