//! Folds many writes into one large row, in time that grows with their number and not with its square.
//!
//! A list, a map or a bitmap that has become large is set aside, and its column starts again from null. The
//! parts are joined at the end, or before a write that does not simply come after them.

use super::aggregate::Aggregate;
use super::rules::{Column, Role};
use super::state::{Standing, State};
use super::step::Outcome;
use super::{Form, Merger};
use crate::row::cell;
use crate::{Result, RowKind};

/// The size above which a row is not rebuilt and logged for each write to it.
pub(super) const LARGE_BYTES: usize = 4 << 10;

pub(super) struct HotRow<'a> {
    merger: &'a Merger,
    /// `None` while the key has no state.
    standing: Option<Standing>,
    cells: Vec<u8>,
    /// For each column, the values that come before the one in `cells`.
    aside: Vec<Vec<Vec<u8>>>,
}

impl<'a> HotRow<'a> {
    pub fn new(merger: &'a Merger, state: Option<State>) -> Self {
        let (standing, cells) = state.map(|state| (state.standing, state.cells.to_vec())).unzip();
        Self {
            merger,
            standing,
            cells: cells.unwrap_or_default(),
            aside: vec![Vec::new(); merger.rules.columns.len()],
        }
    }

    pub fn take(&mut self, form: &Form, kind: RowKind, row: &[u8]) -> Result<()> {
        if kind.is_retraction() || !self.is_in_order(row)? {
            self.join()?;
        } else if self.standing == Some(Standing::Visible) {
            self.set_aside()?;
        }
        let (state, mut built) = (self.standing.map(|standing| State::of(standing, &self.cells)), Vec::new());
        (self.standing, self.cells) = match self.merger.step(form, kind, row, state).take(&mut built)? {
            Outcome::Keep => return Ok(()),
            Outcome::Take => (Some(Standing::Visible), row.into()),
            Outcome::Remove => (None, Vec::new()),
            Outcome::Built(standing) => (Some(standing), built),
        };
        Ok(())
    }

    pub fn finish(mut self) -> Result<Option<(Standing, Vec<u8>)>> {
        self.join()?;
        Ok(self.standing.map(|standing| (standing, self.cells)))
    }

    fn is_in_order(&self, row: &[u8]) -> Result<bool> {
        let rules = &self.merger.rules;
        let (written, stored) =
            (cell::split(row, self.aside.len())?, cell::split(&self.cells, self.aside.len())?);
        let mut groups =
            rules.groups.iter().map(|group| &group.sequence).filter(|order| !order.is_null(&written));
        Ok(rules.sequence.is_current(&written, &stored)
            && groups.all(|order| order.is_current(&written, &stored)))
    }

    fn set_aside(&mut self) -> Result<()> {
        self.rewrite(|_, aside, value, out| match value {
            Some(large) if large.len() > LARGE_BYTES / 8 => {
                aside.push(large.into());
                cell::push(out, None);
                Ok(())
            }
            small => {
                cell::push(out, small);
                Ok(())
            }
        })
    }

    fn join(&mut self) -> Result<()> {
        if self.aside.iter().all(Vec::is_empty) {
            return Ok(());
        }
        self.rewrite(|aggregate, aside, value, out| {
            let parts = std::mem::take(aside);
            let all = Vec::from_iter(parts.iter().map(Vec::as_slice).chain(value));
            let joined = (!parts.is_empty()).then(|| aggregate.join(&all)).transpose()?;
            cell::push(out, joined.as_deref().or(value));
            Ok(())
        })
    }

    /// Has `write` give the cell of each column that grows.
    fn rewrite(
        &mut self,
        write: impl Fn(&Aggregate, &mut Vec<Vec<u8>>, cell::Cell, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (cells, mut out) =
            (cell::split(&self.cells, self.aside.len())?, Vec::with_capacity(self.cells.len()));
        for ((Column { role, .. }, aside), value) in
            self.merger.rules.columns.iter().zip(&mut self.aside).zip(cells)
        {
            match role {
                Role::Folded(aggregate) if aggregate.grows() => write(aggregate, aside, value, &mut out)?,
                _ => cell::push(&mut out, value),
            }
        }
        self.cells = out;
        Ok(())
    }
}
