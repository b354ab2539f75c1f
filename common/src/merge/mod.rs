//! Merges writes into a table with a primary key.
//!
//! This runs once, on the leader, before the log. What it produces is a changelog of whole rows, so
//! everything downstream only ever keeps a key's newest row. `docs/merging.md` has the rules.

mod aggregate;
mod changelog;
mod fold;
mod form;
mod number;
mod rules;
mod state;
mod step;
mod updates;
mod upgrade;

use arrow::util::display::array_value_to_string;

use self::changelog::Changelog;
pub use self::form::Form;
use self::rules::Rules;
pub use self::state::Moment;
use self::state::{Standing, State, States};
use self::step::{Outcome, Step};
use self::updates::StateIndex;
pub use self::updates::{KeyHash, KeyUpdates};
use crate::batch::BatchKind;
use crate::{Changes, Error, Result, RowKind, Table};

/// How many keys are announced to [`PriorStates::expect`] at a time. Their states should fit the processor's cache.
pub const EXPECTED_KEYS: usize = 128;

/// Where a merge finds the state that keys had before it.
pub trait PriorStates {
    /// Says that keys with these hashes are about to be asked for.
    fn expect(&mut self, hashes: &[KeyHash]);

    /// Calls `found` with the key's state, if it has any.
    fn get(&mut self, key: &[u8], hash: KeyHash, found: impl FnOnce(&[u8]) -> Result<()>) -> Result<()>;
}

/// The merge engine of one version of a table.
pub struct Merger {
    rules: Rules,
    states: States,
}

/// What came of a merge.
pub struct Merged {
    /// How many of the writes, from the first on, the rest is the outcome of.
    pub writes: usize,
    /// The state that they lead to.
    pub updates: KeyUpdates,
    changelog: Changelog,
}

impl Merged {
    /// The length of the encoded rows that the merge has logged.
    pub fn size_bytes(&self) -> usize {
        self.changelog.size_bytes
    }
}

impl Merger {
    /// Fails if the table's options contradict each other or its columns.
    pub fn new(table: &Table) -> Result<Self> {
        Ok(Self { rules: Rules::new(table)?, states: States::new(table) })
    }

    /// Merges `writes`, which have the table's columns and have been checked, over `prior`. It stops
    /// early once the changelog has `max_bytes`, since a small write can replace a large row.
    pub fn merge(
        &self,
        writes: &Changes,
        form: &Form,
        moment: Moment,
        prior: &mut impl PriorStates,
        max_bytes: usize,
    ) -> Result<Merged> {
        let head = |standing| self.states.head(standing, moment.written_ms);
        let mut updates = KeyUpdates::unapplied(self.states.schema(), writes, head(Standing::Visible))?;
        let (mut changelog, mut cells, mut next) = (Changelog::default(), Vec::new(), 0);
        let mut expected = 0;
        while next < writes.len() && changelog.size_bytes < max_bytes {
            if next >= expected {
                expected = writes.len().min(next + EXPECTED_KEYS);
                prior.expect(&updates.hashes()[next..expected]);
            }
            // A `-U` and the `+U` after it are one change, so no reader sees the row in between.
            let is_pair = writes.kind(next) == RowKind::UpdateBefore
                && next + 1 < writes.len()
                && !writes.kind(next + 1).is_retraction()
                && updates.key(next + 1) == updates.key(next);
            let (first, mark) = (next, updates.mark());
            next += 1 + usize::from(is_pair);

            let before = match updates.find(first) {
                Some(state) => state,
                None => self.fetch(&mut updates, first, moment, prior, &mut cells)?,
            };
            let mut after = before;
            for write in first..next {
                let (state, row) = (updates.state(after), updates.written(write));
                cells.clear();
                let step = Step { rules: &self.rules, form, kind: writes.kind(write), row, state };
                after = match step.take(&mut cells).map_err(|error| self.at_key(error, writes, write))? {
                    Outcome::Keep => after,
                    Outcome::Take => Some(write as StateIndex),
                    Outcome::Remove => None,
                    Outcome::Built(standing) => Some(updates.push(head(standing), &cells)),
                };
            }
            if after == before || self.is_no_change(form, updates.state(before), updates.state(after)) {
                updates.release(mark);
                continue;
            }
            changelog.log(&self.rules, &updates, before, after)?;
            updates.set(first, after);
        }
        Ok(Merged { writes: next, updates, changelog })
    }

    /// The batches that a merge adds to the log, in order, each of about `max_bytes`.
    pub fn log_entries(&self, merged: &Merged, max_bytes: usize) -> Result<Vec<(BatchKind, Changes)>> {
        merged.changelog.entries(self.states.schema(), &merged.updates, max_bytes)
    }

    /// What rows of the log, from a batch of this kind and time, do to key state. They are whole, so no
    /// prior state is needed.
    pub fn restore(&self, kind: BatchKind, changes: &Changes, written_ms: i64) -> Result<KeyUpdates> {
        let head = |standing| self.states.head(standing, written_ms);
        let mut updates = KeyUpdates::unapplied(self.states.schema(), changes, head(Standing::Visible))?;
        for write in 0..changes.len() {
            let state = changelog::standing_after(kind, changes.kind(write)).map(|standing| match standing {
                Standing::Visible => write as StateIndex,
                hidden => updates.push(head(hidden), &Vec::from(updates.written(write))),
            });
            updates.set(write, state);
        }
        Ok(updates)
    }

    /// The encoded row, with the table's columns, of a key that has this state. `scratch` may be used.
    pub fn row<'a>(
        &self,
        state: &'a [u8],
        moment: Moment,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>> {
        let state = self.states.read(state, moment, scratch)?;
        Ok(state.filter(State::is_visible).map(|state| state.cells))
    }

    /// Whether a key with this state is as one without any.
    pub fn is_void(&self, state: &[u8], moment: Moment) -> bool {
        matches!(self.states.read(state, moment, &mut Vec::new()), Ok(None))
    }

    /// Copies a key's prior state into `updates`, with the table's columns.
    fn fetch(
        &self,
        updates: &mut KeyUpdates,
        write: usize,
        moment: Moment,
        prior: &mut impl PriorStates,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<StateIndex>> {
        let hash = updates.hashes()[write];
        let (key, states) = updates.key_and_states(write);
        let index = states.len();
        prior.get(key, hash, |stored| {
            if let Some(state) = self.states.read(stored, moment, scratch)? {
                states.push_parts(&self.states.head(state.standing, state.written_ms), state.cells);
            }
            Ok(())
        })?;
        Ok((states.len() > index).then_some(index as StateIndex))
    }

    fn is_no_change(&self, form: &Form, before: Option<State>, after: Option<State>) -> bool {
        let same = |(before, after): (State, State)| {
            before.standing == after.standing && before.cells == after.cells
        };
        self.rules.drops_equal_rows(form) && before.zip(after).is_some_and(same)
    }

    fn at_key(&self, error: Error, writes: &Changes, write: usize) -> Error {
        let value = |&column: &usize| array_value_to_string(writes.rows().column(column), write);
        let key: Vec<String> = self.states.schema().primary_key().iter().flat_map(value).collect();
        error.context(format_args!("the write to key ({:.200}) is refused", key.join(", ")))
    }
}
