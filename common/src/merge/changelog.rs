//! What a merge adds to the log: changes to rows, and to the state of keys that have no row.
//!
//! Hidden state is logged as rows too. Each one's kind says what its key is left with, and the last
//! for a key is the whole truth about it. A key that leaves hiding says so ahead of the changes, and one
//! that ends up hidden after them, so that replaying the three parts in order gives the merge's result.

use super::rules::Rules;
use super::state::{Standing, State};
use super::updates::{KeyUpdates, StateIndex};
use crate::batch::BatchKind;
use crate::row::{self, cell};
use crate::{Changes, Result, RowKind, Schema, limits};

const PENDING: RowKind = RowKind::Insert;
const REMOVED: RowKind = RowKind::Delete;
const NO_LONGER_HIDDEN: RowKind = RowKind::UpdateBefore;

/// What a logged row leaves its key with.
pub(super) fn standing_after(batch: BatchKind, kind: RowKind) -> Option<Standing> {
    match (batch, kind) {
        (BatchKind::Hidden, PENDING) => Some(Standing::Pending),
        (BatchKind::Hidden, REMOVED) => Some(Standing::Removed),
        _ => (!kind.is_retraction()).then_some(Standing::Visible),
    }
}

/// Its rows are states of the merge's [`KeyUpdates`].
#[derive(Default)]
pub(super) struct Changelog {
    no_longer_hidden: Vec<(RowKind, StateIndex)>,
    changes: Vec<(RowKind, StateIndex)>,
    hides: bool,
    pub size_bytes: usize,
}

impl Changelog {
    /// Notes that a key has gone from one state to another.
    #[inline]
    pub fn log(
        &mut self,
        rules: &Rules,
        updates: &KeyUpdates,
        before: Option<StateIndex>,
        after: Option<StateIndex>,
    ) -> Result<()> {
        let (old, new) = (updates.state(before), updates.state(after));
        self.size_bytes += [old, new].iter().flatten().map(|state| state.cells.len()).sum::<usize>();
        let is_hidden = |state: Option<State>| state.is_some_and(|state| !state.is_visible());
        self.hides |= is_hidden(new);
        if is_hidden(old) && !is_hidden(new) {
            self.no_longer_hidden.extend(before.map(|state| (NO_LONGER_HIDDEN, state)));
        }
        match (before.filter(|_| !is_hidden(old)), after.filter(|_| !is_hidden(new))) {
            (Some(before), Some(after))
                if !changes_partition(rules, updates.cells(before), updates.cells(after))? =>
            {
                self.changes.extend([(RowKind::UpdateBefore, before), (RowKind::UpdateAfter, after)]);
            }
            (before, after) => {
                self.changes.extend(before.map(|state| (RowKind::Delete, state)));
                self.changes.extend(after.map(|state| (RowKind::Insert, state)));
            }
        }
        Ok(())
    }

    pub fn entries(
        &self,
        schema: &Schema,
        updates: &KeyUpdates,
        max_bytes: usize,
    ) -> Result<Vec<(BatchKind, Changes)>> {
        let hidden = |index| match updates.state(Some(index))?.standing {
            Standing::Visible => None,
            Standing::Pending => Some((PENDING, index)),
            Standing::Removed => Some((REMOVED, index)),
        };
        let hidden = if self.hides { updates.last_states().filter_map(hidden).collect() } else { Vec::new() };

        let (columns, mut entries) = (schema.for_writes(), Vec::new());
        let parts = [
            (BatchKind::Hidden, &self.no_longer_hidden),
            (BatchKind::Arrow, &self.changes),
            (BatchKind::Hidden, &hidden),
        ];
        for (batch, part) in parts {
            let (mut start, mut bytes) = (0, 0);
            for (end, &(kind, state)) in (1..).zip(part) {
                bytes += updates.cells(state).len();
                let is_full = bytes >= max_bytes || end - start >= limits::BATCH_ROWS - 1;
                // A `-U` stays with its `+U`.
                if end == part.len()
                    || (is_full && (batch, kind) != (BatchKind::Arrow, RowKind::UpdateBefore))
                {
                    let (kinds, rows) =
                        part[start..end].iter().map(|&(kind, state)| (kind, updates.cells(state))).unzip();
                    entries.push((batch, Changes::new(row::decode(rows, columns.arrow())?, kinds)?));
                    (start, bytes) = (end, 0);
                }
            }
        }
        Ok(entries)
    }
}

fn changes_partition(rules: &Rules, before: &[u8], after: &[u8]) -> Result<bool> {
    if rules.movable_partition.is_empty() {
        return Ok(false);
    }
    let (before, after) =
        (cell::split(before, rules.columns.len())?, cell::split(after, rules.columns.len())?);
    Ok(rules.movable_partition.iter().any(|&column| before[column] != after[column]))
}
