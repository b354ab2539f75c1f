//! Named columns that grow together: a table's, or the fields of a `ROW`.

use arrow::array::{Array, ArrayRef, StringArray};
use lough_common::{Error, Field, Result};
use serde_json::value::RawValue;

use super::{Column, Doubt, Values};
use crate::json;
use crate::names::Names;
use crate::value::{Cell, Spelling};

pub(crate) struct Row {
    pub names: Names,
    columns: Vec<Column>,
    /// Positions of the columns that are `NOT NULL`.
    required: Vec<usize>,
    /// How many rows have been ended.
    len: usize,
}

impl Row {
    pub fn new(fields: &[Field], spelling: Spelling) -> Self {
        Self {
            names: Names::of(fields),
            columns: fields.iter().map(|field| Column::new(&field.data_type, spelling)).collect(),
            required: (0..fields.len()).filter(|&position| !fields[position].nullable).collect(),
            len: 0,
        }
    }

    /// Leaves `1.234` open to both readings. Nested values are JSON, in which it has only one.
    pub fn let_points_group(&mut self) {
        for column in &mut self.columns {
            if let Values::Scalars(scalars) = &mut column.values {
                scalars.spelling.points_may_group = true;
            }
        }
    }

    /// Gives one column of the current row its value.
    #[inline]
    pub fn set(&mut self, position: usize, cell: &Cell, doubt: &mut Doubt) -> Result<()> {
        let column = &mut self.columns[position];
        let result = if column.len() > self.len {
            Err(Error::invalid("it is given twice"))
        } else {
            column.push(cell, doubt)
        };
        result.map_err(|error| error.context(format_args!("column {:?}", self.names.get(position))))
    }

    /// Whether a column of the current row has been given.
    pub fn is_set(&self, position: usize) -> bool {
        self.columns[position].len() > self.len
    }

    /// Ends the current row. Columns that were not set are null.
    pub fn end(&mut self) {
        self.len += 1;
        self.columns.iter_mut().filter(|column| column.len() < self.len).for_each(Column::push_null);
    }

    pub(super) fn push_object(
        &mut self,
        members: Vec<(json::Text, &RawValue)>,
        doubt: &mut Doubt,
    ) -> Result<()> {
        for (name, value) in members {
            self.set(self.names.position(&name.0)?, &Cell::from_json(value)?, doubt)?;
        }
        self.end();
        match self.required.iter().find(|&&position| self.columns[position].ends_with_null()) {
            Some(&position) => {
                Err(Error::invalid(format!("field {:?} cannot be null", self.names.get(position))))
            }
            None => Ok(()),
        }
    }

    /// Reads a whole column of text. No row may be under way.
    pub fn parse(&mut self, position: usize, texts: &StringArray, doubt: &mut Doubt) -> Result<ArrayRef> {
        let column = &mut self.columns[position];
        let pushed =
            texts.iter().try_for_each(|text| column.push(&text.map_or(Cell::Null, Cell::Text), doubt));
        let values = column.finish(if pushed.is_ok() { texts.len() } else { 0 });
        pushed.and(values)
    }

    /// Takes the first `len` rows.
    pub fn finish(&mut self, len: usize) -> Result<Vec<ArrayRef>> {
        self.len = 0;
        self.columns.iter_mut().map(|column| column.finish(len)).collect()
    }
}
