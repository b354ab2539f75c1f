//! Options that belong to a column, `fields.<column>.<name>`, and how options follow their columns.

use super::values::parse_names;
use super::{Declaration, TableOptions, file_indexes};
use crate::{Error, Result};

pub(crate) const FUNCTION: &str = "aggregate-function";
pub(crate) const IGNORE_RETRACT: &str = "ignore-retract";
pub(crate) const DELIMITER: &str = "list-agg-delimiter";
pub(crate) const DISTINCT: &str = "distinct";
pub(crate) const GROUP: &str = "sequence-group";

/// The options whose value is a list of columns.
const LISTS: [&str; 5] = [
    "file-index.bloom-filter.columns",
    "file-index.bitmap.columns",
    "bucket-key",
    "sequence.field",
    "partial-update.remove-record-on-sequence-group",
];

/// Every option of a column that Lough honours.
pub const COLUMN_DECLARATIONS: &[Declaration] = &[
    Declaration::of_column("fields.<column>.aggregate-function", "", "The function that folds this column."),
    Declaration::of_column(
        "fields.<column>.ignore-retract",
        "false",
        "Whether `-U` and `-D` leave this column's aggregate alone.",
    ),
    Declaration::of_column("fields.<column>.list-agg-delimiter", ",", "What `listagg` puts between values."),
    Declaration::of_column(
        "fields.<column>.distinct",
        "false",
        "Whether `listagg` and `collect` drop repeats.",
    ),
    Declaration::of_column(
        "fields.<columns>.sequence-group",
        "",
        "In `partial-update`, the columns whose writes these columns put in order.",
    ),
];

/// The columns in an option's key, and the option's name after them.
pub(super) fn parts(key: &str) -> Option<(&str, &str)> {
    let parts = key.strip_prefix("fields.")?.rsplit_once('.');
    parts.filter(|(_, name)| [FUNCTION, IGNORE_RETRACT, DELIMITER, DISTINCT, GROUP].contains(name))
}

impl TableOptions {
    /// Each option of a column: the column or columns, the option's name, and its value.
    pub(crate) fn of_columns(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.given
            .iter()
            .filter_map(|(key, value)| parts(key).map(|(columns, name)| (columns, name, &**value)))
    }

    pub(crate) fn rename_column(&mut self, from: &str, to: &str) -> Result<()> {
        self.rewrite(|name| Some(if name == from { to.into() } else { name }))
    }

    pub(crate) fn drop_column(&mut self, column: &str) -> Result<()> {
        let groups = self.of_columns().filter(|(_, name, _)| *name == GROUP);
        let orders = groups.flat_map(|(columns, ..)| parse_names(columns));
        if orders.chain(self.sequence_field.clone()).any(|name| name == column) {
            return Err(Error::invalid(format!(
                "column {column:?} puts writes in order, so it cannot be dropped"
            )));
        }
        self.rewrite(|name| (name != column).then_some(name))
    }

    /// Gives each column that an option names its new name, or leaves it out.
    fn rewrite(&mut self, renamed: impl Fn(String) -> Option<String>) -> Result<()> {
        let list =
            |names: &str| Vec::from_iter(parse_names(names).into_iter().filter_map(&renamed)).join(",");
        let rewrite = |(key, value): (&String, &String)| match parts(key) {
            Some((columns, GROUP)) => Some((format!("fields.{}.{GROUP}", list(columns)), list(value))),
            Some((column, name)) => {
                Some((format!("fields.{}.{name}", renamed(column.into())?), value.clone()))
            }
            None if let Some(column) = file_indexes::column(key) => {
                Some((file_indexes::of_column(key, &renamed(column.into())?), value.clone()))
            }
            None if LISTS.contains(&key.as_str()) => Some((key.clone(), list(value))),
            None => Some((key.clone(), value.clone())),
        };
        *self = Self::parse(self.given.iter().filter_map(rewrite).collect())?;
        Ok(())
    }
}
