//! The engines that build a row from many writes: `partial-update` and `aggregation`.

use super::aggregate::Arrival;
use super::rules::{Column, Role};
use super::state::Standing;
use super::step::{Outcome, Step};
use crate::options::MergeEngine;
use crate::row::cell::{self, Cell};
use crate::{Result, RowKind};

pub(super) struct Fold<'a> {
    step: Step<'a>,
    written: &'a [Cell<'a>],
    stored: &'a [Cell<'a>],
    /// Whether the write is at least as new as the row, by `sequence.field`.
    is_current: bool,
    /// The same for each group, or `None` if the write has no sequence for it.
    groups: Vec<Option<bool>>,
}

impl<'a> Fold<'a> {
    pub fn new(step: Step<'a>, written: &'a [Cell<'a>], stored: &'a [Cell<'a>], is_current: bool) -> Self {
        let sequences = step.rules.groups.iter().map(|group| &group.sequence);
        let groups =
            sequences.map(|order| (!order.is_null(written)).then(|| order.is_current(written, stored)));
        Self { step, written, stored, is_current, groups: groups.collect() }
    }

    pub fn run(self, out: &mut Vec<u8>) -> Result<Outcome> {
        let Step { rules, kind, state, .. } = self.step;
        let is_removed = self.step.standing() == Some(Standing::Removed);
        if kind == RowKind::Delete && self.owner_is(true) {
            return Ok(self.remove(is_removed, out));
        }
        // What is older than the delete went with the row.
        if is_removed && (!self.is_current || (self.owner_is(false) && !self.owner_is(true))) {
            return Ok(Outcome::Keep);
        }
        for (position, column) in rules.columns.iter().enumerate() {
            let folded = self.column(position, column, out);
            folded.map_err(|error| error.context(format_args!("column {:?}", column.field.name)))?;
        }
        let by_other_group = is_removed && !rules.options.owning_sequences.is_empty() && !self.owner_is(true);
        Ok(match state {
            _ if kind.is_retraction() => Outcome::Built(self.step.standing().unwrap_or(Standing::Pending)),
            Some(state) if by_other_group && state.cells == &out[..] => Outcome::Keep,
            _ if by_other_group && !rules.options.revives_removed => Outcome::Built(Standing::Removed),
            _ => Outcome::Built(Standing::Visible),
        })
    }

    /// Whether the write has a current, or a stale, sequence for a group that can remove the row.
    fn owner_is(&self, current: bool) -> bool {
        self.step
            .rules
            .groups
            .iter()
            .zip(&self.groups)
            .any(|(group, age)| group.owns_row && *age == Some(current))
    }

    fn remove(&self, is_removed: bool, out: &mut Vec<u8>) -> Outcome {
        let value = |(position, column): (usize, &Column)| match column.group {
            Some(group) if self.groups[group] != Some(true) => self.stored[position].filter(|_| is_removed),
            _ => self.written[position],
        };
        self.step.tombstone(&Vec::from_iter(self.step.rules.columns.iter().enumerate().map(value)), out)
    }

    fn column(&self, position: usize, column: &Column, out: &mut Vec<u8>) -> Result<()> {
        let Step { rules, form, kind, .. } = self.step;
        let (written, stored, retracts) =
            (self.written[position], self.stored[position], kind.is_retraction());
        let is_current = match column.group {
            _ if !form.names(position) => None,
            Some(group) => self.groups[group],
            None if retracts && rules.options.merge_engine == MergeEngine::PartialUpdate => None,
            None => Some(self.is_current),
        };
        let value = match (&column.role, is_current) {
            (Role::Key, _) => written,
            (_, None) | (Role::Plain | Role::Sequence, Some(false)) => stored,
            (Role::Pinned, _) if retracts || self.step.is_visible() => stored,
            (Role::Plain, _) if retracts => None,
            (Role::Plain | Role::Sequence | Role::Pinned, _) => written,
            (Role::Folded(aggregate), Some(is_current)) if retracts => {
                column.check_retractable()?;
                let is_forgotten = stored.is_none() && self.step.standing() == Some(Standing::Removed);
                // `sequence.field` puts a late retraction before the write that set the last value.
                let is_superseded = !is_current && column.group.is_none() && aggregate.keeps_last();
                if !is_forgotten && !is_superseded {
                    return aggregate.retract(stored, written, out);
                }
                stored
            }
            (Role::Folded(aggregate), Some(is_current)) => {
                let is_new_group =
                    column.group.is_some_and(|group| rules.groups[group].sequence.is_null(self.stored));
                let arrival = match () {
                    _ if stored.is_none() && (is_new_group || !self.step.is_visible()) => Arrival::First,
                    _ if is_current => Arrival::InOrder,
                    _ => Arrival::Late,
                };
                return aggregate.add(stored, written, arrival, out);
            }
        };
        cell::push(out, value);
        Ok(())
    }
}
