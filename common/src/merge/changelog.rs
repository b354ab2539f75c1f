//! What a merge adds to the log: changes to rows, and to the state of keys that have no row.
//!
//! Hidden state is logged as rows too. Each one's kind says what its key is left with, and the last
//! for a key is the whole truth about it. A key that leaves hiding says so ahead of the changes, and one
//! that ends up hidden after them, so that replaying the three parts in order gives the merge's result.

use super::rules::Rules;
use super::state::{Standing, State};
use super::updates::{KeyUpdates, StateIndex};
use crate::batch::{Batch, BatchKind, Compression, Header};
use crate::row::size::SizeBound;
use crate::row::{self, cell};
use crate::{Changes, Projection, Result, RowKind, limits};

/// Room for a producer's largest write and the rows that it replaces.
const RUN_BYTES: usize = 6 << 20;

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

/// A logged row, which is one of the states of the merge's [`KeyUpdates`].
type Entry = (RowKind, StateIndex);

#[derive(Default)]
pub(super) struct Changelog {
    no_longer_hidden: Vec<Entry>,
    changes: Vec<Entry>,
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

    /// The parts in the order that the log gets them, each cut into runs that fit a batch.
    pub fn runs(&self, updates: &KeyUpdates, bound: SizeBound) -> Vec<(BatchKind, Vec<Entry>)> {
        let hidden = |index| match updates.state(Some(index))?.standing {
            Standing::Visible => None,
            Standing::Pending => Some((PENDING, index)),
            Standing::Removed => Some((REMOVED, index)),
        };
        let hidden = if self.hides { updates.last_states().filter_map(hidden).collect() } else { Vec::new() };
        let parts = [
            (BatchKind::Hidden, &self.no_longer_hidden),
            (BatchKind::Arrow, &self.changes),
            (BatchKind::Hidden, &hidden),
        ];
        let mut runs = Vec::new();
        for (batch, part) in parts {
            let (mut start, mut bytes) = (0, 0);
            for (end, &(kind, state)) in (1..).zip(part) {
                bytes += bound.of(updates.cells(state));
                let is_full = bytes >= RUN_BYTES || end - start >= limits::BATCH_ROWS - 1;
                // A `-U` stays with its `+U`.
                if end == part.len()
                    || (is_full && (batch, kind) != (BatchKind::Arrow, RowKind::UpdateBefore))
                {
                    runs.push((batch, part[start..end].to_vec()));
                    (start, bytes) = (end, 0);
                }
            }
        }
        runs
    }
}

/// Encodes one run. `written` is the batch that was merged, if it has just the table's `columns`.
pub(super) fn encode(
    header: Header,
    run: &[Entry],
    updates: &KeyUpdates,
    written: Option<&Batch>,
    columns: &Projection,
    compression: Compression,
) -> Result<Batch> {
    let rows = |entries: &[Entry]| {
        row::decode(entries.iter().map(|&(_, state)| updates.cells(state)).collect(), columns.arrow())
    };
    let kinds = Vec::from_iter(run.iter().map(|(kind, _)| *kind));
    if header.kind == BatchKind::Hidden {
        return Batch::encode(header, &Changes::new(rows(run)?, kinds)?, columns, compression);
    }
    let (before, others): (Vec<Entry>, Vec<Entry>) =
        run.iter().partition(|(kind, _)| *kind == RowKind::UpdateBefore);
    let is_as_written =
        |written: &&Batch| others.iter().map(|(_, state)| *state).eq(0..written.header.row_count);
    let mut batch = match written.filter(is_as_written) {
        Some(written) => written.clone(),
        None => Batch::encode(header, &rows(&others)?.into(), columns, compression)?,
    };
    batch.header = header;
    batch.with_before_images(&kinds, &rows(&before)?, columns, compression)
}

#[inline]
fn changes_partition(rules: &Rules, before: &[u8], after: &[u8]) -> Result<bool> {
    if rules.movable_partition.is_empty() {
        return Ok(false);
    }
    let (before, after) =
        (cell::split(before, rules.columns.len())?, cell::split(after, rules.columns.len())?);
    Ok(rules.movable_partition.iter().any(|&column| before[column] != after[column]))
}
