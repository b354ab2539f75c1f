//! Rows as the keys and values of messages, in JSON.

use std::io;

use arrow::array::RecordBatch;
use lough_common::options::{MergeEngine, TableOptions};
use lough_common::{Changes, Error, Result, RowKind, Table};

use crate::column::{Doubt, Row};
use crate::input::row_kind;
use crate::json;
use crate::output::Object;
use crate::value::{Cell, Spelling, excerpt};

/// Gathers messages as a table's rows. Values are read as those of a JSON file are.
pub struct MessageReader<'a> {
    table: &'a Table,
    columns: Row,
    kinds: Vec<RowKind>,
    /// The last message's names and their columns, since the next is likely to have the same.
    names: Vec<(String, Option<usize>)>,
}

impl<'a> MessageReader<'a> {
    /// A reader that has no rows yet.
    pub fn new(table: &'a Table) -> Self {
        let columns = Row::new(table.schema.fields(), Spelling::default());
        Self { table, columns, kinds: Vec::new(), names: Vec::new() }
    }

    /// Adds a row. The value is an object of its columns, and without one the key's row is deleted. The key gives
    /// the columns of the primary key that the value lacks. After an error nothing may follow.
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let kind = match value {
            Some(value) => self.set_value(text(value, "value")?)?,
            None if !self.table.is_keyed() => {
                return Err(Error::invalid("a null value deletes its key, and the table has no primary key"));
            }
            None if takes_bare_deletes(&self.table.options) => RowKind::Delete,
            None => {
                return Err(Error::invalid(
                    "a key alone cannot delete a row of this table; send the row with _op -D",
                ));
            }
        };
        let is_whole = self.table.schema.primary_key().iter().all(|&column| self.columns.is_set(column));
        if let Some(key) = key.filter(|_| !is_whole) {
            self.set_key(text(key, "key")?).map_err(|error| error.context("the key"))?;
        }
        self.columns.end();
        self.kinds.push(kind);
        Ok(())
    }

    /// The rows, which have yet to be checked against the table.
    pub fn finish(mut self) -> Result<Changes> {
        let columns = self.columns.finish(self.kinds.len())?;
        Changes::new(
            RecordBatch::try_new(self.table.schema.for_writes().arrow().clone(), columns)?,
            self.kinds,
        )
    }

    fn set_value(&mut self, value: &str) -> Result<RowKind> {
        let not_object = || Error::invalid(format!("the value is not a JSON object: {}", excerpt(value)));
        let mut kind = RowKind::Insert;
        for (place, (name, member)) in json::members(value).ok_or_else(not_object)?.into_iter().enumerate() {
            if self.names.get(place).is_none_or(|(known, _)| *known != name.0) {
                let column = (name.0 != "_op").then(|| self.columns.names.position(&name.0)).transpose()?;
                self.names.truncate(place);
                self.names.push((name.0.into(), column));
            }
            match (self.names[place].1, Cell::from_json(member)?) {
                (Some(column), cell) => self.columns.set(column, &cell, &mut Doubt::Refuse)?,
                (None, cell) => kind = row_kind(&cell)?,
            }
        }
        Ok(kind)
    }

    /// Takes an object of the key's columns, or the bare value of its only one.
    fn set_key(&mut self, key: &str) -> Result<()> {
        let primary_key = self.table.schema.primary_key();
        let cells = match (json::members(key), primary_key) {
            (Some(members), _) => {
                let cell = |(name, member): (json::Text, _)| {
                    Ok((self.columns.names.position(&name.0)?, Cell::from_json(member)?))
                };
                members.into_iter().map(cell).collect::<Result<_>>()?
            }
            (None, &[only]) => {
                let quoted = serde_json::from_str(key).map(|json::Text(content)| Cell::String(content));
                vec![(only, quoted.unwrap_or(Cell::String(key.into())))]
            }
            (None, _) => return Err(Error::invalid(format!("{} is not a JSON object", excerpt(key)))),
        };
        for (column, cell) in cells {
            if primary_key.contains(&column) && !self.columns.is_set(column) {
                self.columns.set(column, &cell, &mut Doubt::Refuse)?;
            }
        }
        Ok(())
    }
}

fn text<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|_| Error::invalid(format!("the {what} is not UTF-8 text; send JSON")))
}

/// Prints rows one at a time, as `jsonl` does.
pub struct JsonRows<'a>(Object<'a>);

impl<'a> JsonRows<'a> {
    /// A printer of these rows.
    pub fn new(rows: &'a RecordBatch) -> io::Result<Self> {
        Object::new(rows.schema_ref().fields(), rows.columns()).map(Self)
    }

    /// Replaces `out` with one row's object.
    pub fn print(&self, row: usize, out: &mut String) -> io::Result<()> {
        out.clear();
        self.0.json(row, out)
    }
}

/// Whether a delete that has only a key does all that the table's options ask of one.
fn takes_bare_deletes(options: &TableOptions) -> bool {
    let removes = options.merge_engine == MergeEngine::Deduplicate
        || options.partial_update_removes
        || options.aggregation_removes;
    options.ignore_delete || (removes && options.sequence_field.is_empty())
}
