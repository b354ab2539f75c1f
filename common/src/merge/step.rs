//! What one written row does to one key.

use super::Form;
use super::fold::Fold;
use super::rules::{Role, Rules};
use super::state::{Standing, State};
use crate::options::MergeEngine;
use crate::row::cell::{self, Cell};
use crate::{Result, RowKind};

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub rules: &'a Rules,
    pub form: &'a Form,
    pub kind: RowKind,
    /// The written row, encoded.
    pub row: &'a [u8],
    pub state: Option<State<'a>>,
}

pub(super) enum Outcome {
    /// The key stays as it was.
    Keep,
    /// The written row becomes the key's, as it is.
    Take,
    /// The key has no state left.
    Remove,
    /// The key's state is the row that the step has built.
    Built(Standing),
}

impl Step<'_> {
    /// Works out the key's next state, building its row in `out` if need be.
    #[inline]
    pub fn take(self, out: &mut Vec<u8>) -> Result<Outcome> {
        let Self { rules, form, kind, state, .. } = self;
        let (engine, adds) = (rules.options.merge_engine, !kind.is_retraction());
        // The cases that need not look inside a row, and with them nearly all rows of most tables.
        Ok(match (form, engine) {
            (Form::Overwrite, _) if adds => Outcome::Take,
            (Form::Overwrite, _) => self.build(out)?,
            _ if rules.ignores(kind) => Outcome::Keep,
            (_, MergeEngine::FirstRow) if adds && state.is_some() => Outcome::Keep,
            (Form::Whole, MergeEngine::FirstRow) if adds => Outcome::Take,
            (Form::Whole, MergeEngine::Deduplicate) if rules.options.sequence_field.is_empty() => {
                if adds {
                    Outcome::Take
                } else {
                    Outcome::Remove
                }
            }
            _ => self.build(out)?,
        })
    }

    fn build(self, out: &mut Vec<u8>) -> Result<Outcome> {
        let Self { rules, form, kind, row, state } = self;
        let width = rules.columns.len();
        let (written, stored) =
            (cell::split(row, width)?, cell::split(state.map_or(&[], |it| it.cells), width)?);
        // A write that says nothing of the sequence is taken in the order of its arrival.
        let is_current = rules.sequence.is_current(&written, &stored)
            || !rules.sequence.columns().any(|column| form.names(column));
        if kind.is_retraction() && *form != Form::Overwrite {
            rules.check_retraction(kind, form)?;
        }
        let outcome = match form {
            Form::Overwrite if self.is_visible() => self.tombstone(&stored, out),
            Form::Overwrite => Outcome::Keep,
            _ if rules.options.merge_engine.folds() && !rules.removes(kind) => {
                Fold::new(self, &written, &stored, is_current).run(out)?
            }
            _ if !is_current => Outcome::Keep,
            Form::Whole if !kind.is_retraction() => Outcome::Take,
            _ => self.replace(&written, &stored, out),
        };
        Ok(match outcome {
            Outcome::Built(standing) if standing != Standing::Visible && self.is_bare(out) => Outcome::Remove,
            outcome => outcome,
        })
    }

    /// Sets or clears the columns that the write names, and removes a row that this leaves empty.
    fn replace(self, written: &[Cell], stored: &[Cell], out: &mut Vec<u8>) -> Outcome {
        let Self { rules, form, kind, .. } = self;
        let is_value = |column: &usize| !matches!(rules.columns[*column].role, Role::Key | Role::Sequence);
        let value = |column: usize| match () {
            _ if !form.names(column) => stored[column],
            _ if kind.is_retraction() && is_value(&column) => None,
            _ => written[column],
        };
        let cells: Vec<Cell> = (0..written.len()).map(value).collect();
        let values = || (0..cells.len()).filter(is_value);
        // A delete that names only the key is a delete of the row.
        let keeps_row = !kind.is_retraction()
            || (!rules.removes(kind)
                && (form.names_dropped_column() || values().any(|column| form.names(column)))
                && values().any(|column| cells[column].is_some()));
        if keeps_row {
            cells.into_iter().for_each(|value| cell::push(out, value));
            return Outcome::Built(Standing::Visible);
        }
        let sequence = |column| if form.names(column) { written[column] } else { stored[column] };
        self.tombstone(&Vec::from_iter((0..written.len()).map(sequence)), out)
    }

    /// What stays of a deleted row: its key, and the sequences that a later write has to reach.
    pub fn tombstone(self, row: &[Cell], out: &mut Vec<u8>) -> Outcome {
        let rules = self.rules;
        for (position, column) in rules.columns.iter().enumerate() {
            let stays = match (&column.role, column.group) {
                (Role::Key, _) => true,
                (Role::Sequence, Some(group)) if rules.groups[group].owns_row => true,
                _ => rules.sequence.columns().any(|sequence| sequence == position),
            };
            cell::push(out, row[position].filter(|_| stays));
        }
        Outcome::Built(Standing::Removed)
    }

    pub fn standing(self) -> Option<Standing> {
        self.state.map(|state| state.standing)
    }

    pub fn is_visible(self) -> bool {
        self.standing() == Some(Standing::Visible)
    }

    /// Hidden state that holds only its key says nothing.
    fn is_bare(self, row: &[u8]) -> bool {
        let mut cells = self.rules.columns.iter().zip(cell::elements(row));
        cells.all(|(column, value)| value.is_none() || matches!(column.role, Role::Key))
    }
}
