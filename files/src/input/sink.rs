//! Where the readers of text put what they find.

use std::collections::HashMap;

use lough_common::{Error, Result, RowKind};

use crate::value::{Cell, excerpt};

/// Takes rows cell by cell.
pub(crate) trait Sink {
    /// Says, before any row, that `1.234` may mean 1234 in this file.
    fn let_points_group(&mut self);

    /// The position of the column that a file calls `name`.
    fn position(&mut self, name: &str) -> Result<usize>;

    /// Gives a column of the current row its value. After an error only [`Sink::pause`] may follow.
    fn set(&mut self, position: usize, cell: &Cell) -> Result<()>;

    /// Ends the row that began on this line. An error names its own line, which may be an earlier one.
    fn end_row(&mut self, kind: RowKind, line: u64) -> Result<()>;

    /// Gives, after the last row, the positions of the columns in the file's order. A column without
    /// a name gets its position late, with its first value.
    fn arrange(&mut self, _positions: Vec<usize>) {}

    /// The next row may be long in coming.
    fn pause(&mut self) -> Result<()>;
}

/// What a name in a file stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Slot {
    Column(usize),
    Kind,
    /// Where a consumer found the row, which means nothing to the table that it goes to.
    Origin,
}

impl Slot {
    pub fn named(name: &str, sink: &mut impl Sink) -> Result<Self> {
        Self::reserved(name).map_or_else(|| sink.position(name).map(Self::Column), Ok)
    }

    pub fn reserved(name: &str) -> Option<Self> {
        match name.trim() {
            "_op" => Some(Self::Kind),
            "_bucket" | "_offset" => Some(Self::Origin),
            _ => None,
        }
    }

    /// Puts a cell where it belongs: in the sink's current row, or in that row's `kind`.
    pub fn fill(self, cell: &Cell, kind: &mut RowKind, sink: &mut impl Sink) -> Result<()> {
        match self {
            Self::Column(position) => sink.set(position, cell),
            Self::Kind => row_kind(cell).map(|given| *kind = given),
            Self::Origin => Ok(()),
        }
    }
}

/// A row that names no kind is an insert.
pub(crate) fn row_kind(cell: &Cell) -> Result<RowKind> {
    let Some(text) = cell.content() else { return Ok(RowKind::Insert) };
    text.parse()
        .map_err(|_| Error::invalid(format!("column \"_op\": {} is not +I, -U, +U or -D", excerpt(text))))
}

/// The slots of a header's names, no two of which may fill the same column.
pub(super) fn distinct_slots<'a>(
    names: impl Iterator<Item = &'a str>,
    sink: &mut impl Sink,
) -> Result<Vec<Slot>> {
    let mut seen = HashMap::new();
    let slot = |name| {
        let slot = Slot::named(name, sink)?;
        match seen.insert(slot, name).filter(|_| slot != Slot::Origin) {
            Some(other) => {
                let (other, name) = (excerpt(other), excerpt(name));
                Err(Error::invalid(format!("{other} and {name} name the same column; rename one")))
            }
            None => Ok(slot),
        }
    };
    names.map(slot).collect()
}
