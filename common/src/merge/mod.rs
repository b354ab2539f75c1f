//! Merges writes into a table with a primary key.
//!
//! This runs once, on the leader, before the log. What it produces is a changelog of whole rows, so
//! everything downstream only ever keeps a key's newest row. `docs/merging.md` has the rules.

mod aggregate;
mod changelog;
mod fold;
mod form;
mod hot_row;
mod number;
mod pass;
mod rules;
mod state;
mod step;
mod updates;
mod upgrade;

use self::changelog::Changelog;
pub use self::form::Form;
use self::pass::Pass;
use self::rules::Rules;
pub use self::state::Moment;
use self::state::{Standing, State, States};
use self::step::Step;
use self::updates::StateIndex;
pub use self::updates::{KeyHash, KeyUpdates};
use crate::batch::{Batch, BatchKind, Header};
use crate::{Changes, Projection, Result, RowKind, Table};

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
    columns: Projection,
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
    /// The length of the encoded rows that the merge has logged, and of the large ones that it has only read.
    pub fn size_bytes(&self) -> usize {
        self.changelog.size_bytes
    }
}

impl Merger {
    /// Fails if the table's options contradict each other or its columns.
    pub fn new(table: &Table) -> Result<Self> {
        Ok(Self { rules: Rules::new(table)?, states: States::new(table), columns: table.schema.for_writes() })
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
        Pass::new(self, writes, form, moment)?.run(prior, max_bytes)
    }

    /// The batches that the merge of `written` adds to the log, in order. They have its header, and no offsets yet.
    pub fn batches(&self, merged: &Merged, written: &Batch) -> Result<Vec<Batch>> {
        let (columns, compression) = (&self.columns, self.rules.options.compression);
        let whole =
            Some(written).filter(|batch| batch.lacking(columns).is_some_and(|lacking| lacking.is_empty()));
        let encode = |(kind, run): (BatchKind, Vec<_>)| {
            let header = Header { kind, schema: self.states.schema().id(), ..written.header };
            changelog::encode(header, &run, &merged.updates, whole, columns, compression)
        };
        merged.changelog.runs(&merged.updates, self.rules.size_bound).into_iter().map(encode).collect()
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

    #[inline]
    fn step<'a>(
        &'a self,
        form: &'a Form,
        kind: RowKind,
        row: &'a [u8],
        state: Option<State<'a>>,
    ) -> Step<'a> {
        Step { rules: &self.rules, form, kind, row, state }
    }
}
