//! Gathers rows into batches, and checks each as the node will.

use arrow::array::RecordBatch;
use lough_common::merge::Form;
use lough_common::{Changes, Error, Projection, Result, RowKind, Table, limits};

use super::Sink;
use crate::column::{Doubt, Row};
use crate::value::Cell;

/// Bounds a batch whose rows are mostly null, and so take far more memory than text.
const BATCH_CELLS: usize = 1 << 19;

pub(super) struct Batches<'a> {
    table: &'a Table,
    form: &'a Form,
    pub schema: Projection,
    pub columns: &'a mut Row,
    pub doubt: &'a mut Doubt,
    write: &'a mut dyn FnMut(Changes) -> Result<()>,
    /// How many rows fill a batch.
    pub batch_rows: usize,
    /// The kind and the line of each waiting row.
    kinds: Vec<RowKind>,
    lines: Vec<u64>,
    /// For each column, whether the input has named it.
    given: Vec<bool>,
}

impl<'a> Batches<'a> {
    pub fn new(
        table: &'a Table,
        form: &'a Form,
        columns: &'a mut Row,
        doubt: &'a mut Doubt,
        write: &'a mut dyn FnMut(Changes) -> Result<()>,
    ) -> Self {
        let fields = table.schema.highest_field_id().0 as usize + 1;
        let (schema, batch_rows) = (table.schema.for_writes(), BATCH_CELLS / fields);
        let (kinds, lines, given) = (Vec::new(), Vec::new(), vec![false; table.schema.fields().len()]);
        Self { table, form, schema, columns, doubt, write, batch_rows, kinds, lines, given }
    }

    /// Refuses rows that the table would refuse.
    pub fn check(&self, changes: &Changes) -> Result<()> {
        changes.check_as(self.table, self.form)?;
        changes.check_sizes(self.table).map_err(|error| match self.largest_column(changes) {
            Some((bytes, name)) => Error::invalid(format!(
                "{error}; its largest column is {name:?}, with {} KiB",
                bytes.div_ceil(1 << 10)
            )),
            None => error,
        })
    }

    /// Refuses an input that lacks a column which it was chosen to change, and so would set it to null.
    pub fn check_given(&self) -> Result<()> {
        let is_missing = |column: &usize| self.form.names(*column) && !self.given[*column];
        match (0..self.given.len())
            .find(is_missing)
            .filter(|_| *self.form != Form::Whole && self.given.contains(&true))
        {
            Some(column) => Err(Error::invalid(format!(
                "column {:?} is to be written, and the file does not have it",
                self.table.schema.fields()[column].name
            ))),
            None => Ok(()),
        }
    }

    /// The size and name of the largest column of the key, if that is too large, or else of the row.
    /// It is meant for one row, to which [`blame`] narrows a batch.
    fn largest_column<'c>(&self, changes: &'c Changes) -> Option<(usize, &'c String)> {
        let (rows, key) = (changes.rows(), self.table.schema.primary_key());
        let bytes =
            |columns: &[usize]| rows.project(columns).map_or(0, |rows| Changes::inserts(rows).size_bytes());
        let blames_key = bytes(key) > limits::KEY_BYTES;
        let columns = (0..rows.num_columns()).filter(|column| !blames_key || key.contains(column));
        columns.map(|column| (bytes(&[column]), rows.schema_ref().field(column).name())).max()
    }

    pub fn write(&mut self, changes: Changes) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let written: Vec<usize> =
            (0..changes.rows().num_columns()).filter(|&column| self.form.names(column)).collect();
        let rows = changes.rows().project(&written)?;
        (self.write)(changes.with_rows(rows))
    }
}

impl Sink for Batches<'_> {
    fn let_points_group(&mut self) {
        self.columns.let_points_group();
    }

    fn position(&mut self, name: &str) -> Result<usize> {
        self.columns.names.position(name).inspect(|&column| self.given[column] = true)
    }

    fn set(&mut self, position: usize, cell: &Cell) -> Result<()> {
        self.columns.set(position, cell, self.doubt)
    }

    fn end_row(&mut self, kind: RowKind, line: u64) -> Result<()> {
        self.columns.end();
        self.kinds.push(kind);
        self.lines.push(line);
        if self.lines.len() >= self.batch_rows { self.pause() } else { Ok(()) }
    }

    fn pause(&mut self) -> Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let (kinds, lines) = (std::mem::take(&mut self.kinds), std::mem::take(&mut self.lines));
        let rows = RecordBatch::try_new(self.schema.arrow().clone(), self.columns.finish(lines.len())?)?;
        let changes = Changes::new(rows, kinds)?;
        let Err(error) = self.check(&changes) else { return self.write(changes) };
        let (row, error) = blame(error, changes.len(), |row| self.check(&changes.slice(row, 1)));
        self.write(changes.slice(0, row))?;
        Err(error.context(format_args!("line {}", lines[row])))
    }
}

/// Finds which of the rows of a failed batch is the first to fail on its own, and how.
pub(super) fn blame<T>(
    error: Error,
    rows: usize,
    mut attempt: impl FnMut(usize) -> Result<T>,
) -> (usize, Error) {
    (0..rows).find_map(|row| Some((row, attempt(row).err()?))).unwrap_or((0, error))
}
