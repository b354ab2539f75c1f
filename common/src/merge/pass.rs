//! One pass over a batch of writes, from each key's prior state to its changes.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::util::display::array_value_to_string;

use super::changelog::Changelog;
use super::hot_row::{HotRow, LARGE_BYTES};
use super::state::{Standing, State};
use super::step::Outcome;
use super::updates::StateIndex;
use super::{EXPECTED_KEYS, Form, KeyUpdates, Merged, Merger, Moment, PriorStates};
use crate::{Changes, Error, Result, RowKind};

/// The changelog from which on every key that is written again counts as hot, however small its row.
const LONG_CHANGELOG_BYTES: usize = 32 << 20;

pub(super) struct Pass<'a> {
    merger: &'a Merger,
    writes: &'a Changes,
    form: &'a Form,
    moment: Moment<'a>,
    updates: KeyUpdates,
    changelog: Changelog,
    scratch: Vec<u8>,
    /// The writes that wait for each hot key, by the state that it has. They become one change at the end,
    /// since a change for each would log a large row over and over.
    waiting: BTreeMap<StateIndex, Vec<usize>>,
}

impl<'a> Pass<'a> {
    pub fn new(merger: &'a Merger, writes: &'a Changes, form: &'a Form, moment: Moment<'a>) -> Result<Self> {
        let head = merger.states.head(Standing::Visible, moment.written_ms);
        let updates = KeyUpdates::unapplied(merger.states.schema(), writes, head)?;
        let (changelog, scratch, waiting) = Default::default();
        Ok(Self { merger, writes, form, moment, updates, changelog, scratch, waiting })
    }

    pub fn run(mut self, prior: &mut impl PriorStates, max_bytes: usize) -> Result<Merged> {
        let (len, mut next, mut expected) = (self.writes.len(), 0, 0);
        while next < len && self.changelog.size_bytes < max_bytes {
            if next >= expected {
                expected = len.min(next + EXPECTED_KEYS);
                prior.expect(&self.updates.hashes()[next..expected]);
            }
            let change = next..next + 1 + usize::from(self.starts_pair(next));
            next = change.end;
            self.take(change, prior)?;
        }
        for (before, writes) in std::mem::take(&mut self.waiting) {
            let after = self.fold_hot(before, &writes)?;
            self.settle(writes[0], Some(before), after)?;
        }
        Ok(Merged { writes: next, updates: self.updates, changelog: self.changelog })
    }

    /// A `-U` and the add after it are one change, so no reader sees the row in between.
    #[inline]
    fn starts_pair(&self, write: usize) -> bool {
        self.writes.kind(write) == RowKind::UpdateBefore
            && write + 1 < self.writes.len()
            && !self.writes.kind(write + 1).is_retraction()
            && self.updates.key(write + 1) == self.updates.key(write)
    }

    #[inline]
    fn take(&mut self, change: Range<usize>, prior: &mut impl PriorStates) -> Result<()> {
        let (first, mut mark) = (change.start, self.updates.mark());
        let before = match self.updates.find(first) {
            Some(Some(state)) if self.is_hot(state) => {
                self.waiting.entry(state).or_default().extend(change);
                return Ok(());
            }
            Some(state) => state,
            None => self.fetch(first, prior)?,
        };
        let mut after = before;
        for write in change {
            self.scratch.clear();
            let step = self.merger.step(
                self.form,
                self.writes.kind(write),
                self.updates.written(write),
                self.updates.state(after),
            );
            after = match step.take(&mut self.scratch).map_err(|error| self.refusal(write, error))? {
                Outcome::Keep => after,
                Outcome::Take => Some(write as StateIndex),
                Outcome::Remove => None,
                Outcome::Built(standing) => Some(
                    self.updates
                        .push(self.merger.states.head(standing, self.moment.written_ms), &self.scratch),
                ),
            };
        }
        if !self.settle(first, before, after)? {
            // A large row is fetched only once, whether or not it changes.
            if let Some(fetched) = before.filter(|&state| state as usize == mark)
                && self.updates.cells(fetched).len() > LARGE_BYTES
            {
                self.changelog.size_bytes += self.updates.cells(fetched).len();
                self.updates.set(first, before);
                mark += 1;
            }
            self.updates.release(mark);
        }
        Ok(())
    }

    /// Logs a change to a write's key, and returns whether it is one.
    #[inline]
    fn settle(
        &mut self,
        write: usize,
        before: Option<StateIndex>,
        after: Option<StateIndex>,
    ) -> Result<bool> {
        let (rules, updates) = (&self.merger.rules, &self.updates);
        let is_same = |(old, new): (State, State)| old.standing == new.standing && old.cells == new.cells;
        if before == after
            || (rules.drops_equal_rows(self.form)
                && updates.state(before).zip(updates.state(after)).is_some_and(is_same))
        {
            return Ok(false);
        }
        // A row that is one of the writes has been checked as such.
        if after.is_some_and(|state| state as usize >= self.writes.len())
            && let Some(built) = updates.state(after)
        {
            rules.check_built(built).map_err(|error| self.refusal(write, error))?;
        }
        self.changelog.log(rules, updates, before, after)?;
        self.updates.set(write, after);
        Ok(true)
    }

    /// Copies a key's prior state among the updates, with the table's columns.
    #[inline]
    fn fetch(&mut self, write: usize, prior: &mut impl PriorStates) -> Result<Option<StateIndex>> {
        let (hash, reader) = (self.updates.hashes()[write], &self.merger.states);
        let (key, states) = self.updates.key_and_states(write);
        let index = states.len();
        prior.get(key, hash, |stored| {
            if let Some(state) = reader.read(stored, self.moment, &mut self.scratch)? {
                states.push_parts(&reader.head(state.standing, state.written_ms), state.cells);
            }
            Ok(())
        })?;
        Ok((states.len() > index).then_some(index as StateIndex))
    }

    /// Once this holds for a key's state, it does until the end of the pass.
    fn is_hot(&self, state: StateIndex) -> bool {
        (self.updates.cells(state).len() > LARGE_BYTES || self.changelog.size_bytes > LONG_CHANGELOG_BYTES)
            && self.merger.rules.builds_rows(self.form)
    }

    fn fold_hot(&mut self, before: StateIndex, writes: &[usize]) -> Result<Option<StateIndex>> {
        let mut row = HotRow::new(self.merger, self.updates.state(Some(before)));
        for &write in writes {
            let taken = row.take(self.form, self.writes.kind(write), self.updates.written(write));
            taken.map_err(|error| self.refusal(write, error))?;
        }
        let head = |standing| self.merger.states.head(standing, self.moment.written_ms);
        Ok(row.finish()?.map(|(standing, cells)| self.updates.push(head(standing), &cells)))
    }

    fn refusal(&self, write: usize, error: Error) -> Error {
        let value = |&column: &usize| array_value_to_string(self.writes.rows().column(column), write);
        let key: Vec<String> = self.merger.states.schema().primary_key().iter().flat_map(value).collect();
        error.context(format_args!("the write to key ({:.200}) is refused", key.join(", ")))
    }
}
