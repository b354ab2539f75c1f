//! The forms that a write can take.

use std::sync::Arc;

use super::rules::Rules;
use crate::{Error, Result, RowKind, Table};

/// How a write's rows meet the rows that are there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// Every column goes through the merge engine.
    Whole,
    /// Only some do. The others stay as they are.
    Partial {
        /// For each column, whether it is one of those.
        named: Arc<[bool]>,
        /// Whether the writer also names a column that has been dropped since.
        names_dropped: bool,
    },
    /// Each row is set or deleted as it is, whatever the merge engine would say.
    Overwrite,
}

impl Form {
    /// A write that names the columns at these positions, and so has to name the primary key's.
    pub fn naming(table: &Table, columns: &[usize]) -> Result<Self> {
        let mut named = vec![false; table.schema.fields().len()];
        columns.iter().for_each(|&column| named[column] = true);
        if named.iter().all(|&named| named) {
            return Ok(Self::Whole);
        }
        let key = table.schema.primary_key();
        if key.is_empty() || !key.iter().all(|&column| named[column]) {
            return Err(Error::invalid(match table.schema.names(key).join(", ") {
                _ if key.is_empty() => {
                    format!("{} has no primary key, so it takes only whole rows", table.name)
                }
                key => {
                    format!("a write to some columns of {} has to name its primary key: {key}", table.name)
                }
            }));
        }
        Ok(Self::Partial { named: named.into(), names_dropped: false })
    }

    /// Whether the write has something to say about a column.
    pub fn names(&self, column: usize) -> bool {
        if let Self::Partial { named, .. } = self { named[column] } else { true }
    }

    pub(super) fn names_dropped_column(&self) -> bool {
        matches!(self, Self::Partial { names_dropped: true, .. })
    }

    /// Refuses a kind of row that the table never takes in this form, whatever it holds.
    pub fn check_kind(&self, table: &Table, kind: RowKind) -> Result<()> {
        if !table.is_keyed() && (kind != RowKind::Insert || *self == Self::Overwrite) {
            let name = &table.name;
            return Err(Error::invalid(format!(
                "{name} has no primary key, so it takes only inserts, not {kind} rows"
            )));
        }
        if !kind.is_retraction() || *self == Self::Overwrite {
            return Ok(());
        }
        Rules::new(table)?.check_retraction(kind, self).map_err(|error| error.context(&table.name))
    }
}
