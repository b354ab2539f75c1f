//! From one version of a schema to the next, and back.

use serde::{Deserialize, Serialize};

use super::{Schema, check, take_id};
use crate::{Error, Field, FieldId, Result, SchemaId, limits};

/// One change to the columns, as what it takes to undo it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Superseded {
    /// The version that made the change.
    by: SchemaId,
    position: usize,
    undo: Undo,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Undo {
    Remove,
    Insert(Field),
    Replace(Field),
    MoveTo(usize),
}

impl Schema {
    /// This or an earlier version.
    pub fn version(&self, id: SchemaId) -> Result<Self> {
        if id > self.id {
            return Err(Error::invalid(format!("there is no version {id} of the table yet")));
        }
        let mut schema = Self { id, ..self.clone() };
        while let Some(Superseded { position, undo, .. }) = schema.history.pop_if(|change| change.by > id) {
            match undo {
                Undo::Remove => schema.highest_field_id = FieldId(schema.take_out(position).id.0 - 1),
                Undo::Insert(field) => schema.put_in(position, field),
                Undo::MoveTo(earlier) => schema.shift(position, earlier),
                Undo::Replace(field) => schema.fields[position] = field,
            }
        }
        Ok(schema)
    }

    /// The next version, which has the same columns until they are changed.
    pub(crate) fn next(&self) -> Result<Self> {
        if self.id.0 >= limits::VERSIONS {
            return Err(Error::invalid(format!("a table may be changed at most {} times", limits::VERSIONS)));
        }
        Ok(Self { id: SchemaId(self.id.0 + 1), ..self.clone() })
    }

    /// Adds a column, under ids that no field has had.
    pub(crate) fn insert(&mut self, position: usize, mut field: Field) -> Result<()> {
        check::fields(std::slice::from_ref(&field))?;
        let mut next_id = self.highest_field_id.0 + 1;
        field.visit_mut(&mut |field| field.id = take_id(&mut next_id));
        if next_id > limits::FIELD_IDS {
            return Err(Error::invalid(format!("a table may have {} fields in its life", limits::FIELD_IDS)));
        }
        self.highest_field_id = FieldId(next_id - 1);
        self.put_in(position, field);
        self.record(position, Undo::Remove)
    }

    /// Drops a column, which must not be in the primary key.
    pub(crate) fn remove(&mut self, position: usize) -> Result<()> {
        let field = self.take_out(position);
        self.record(position, Undo::Insert(field))
    }

    pub(crate) fn change(&mut self, position: usize, change: impl FnOnce(&mut Field)) -> Result<()> {
        let before = self.fields[position].clone();
        change(&mut self.fields[position]);
        self.record(position, Undo::Replace(before))
    }

    /// Moves a column, so that it ends up at position `to`.
    pub(crate) fn relocate(&mut self, from: usize, to: usize) -> Result<()> {
        self.shift(from, to);
        self.record(to, Undo::MoveTo(from))
    }

    fn shift(&mut self, from: usize, to: usize) {
        let place_in_key = self.primary_key.iter().position(|&key| key == from);
        let field = self.take_out(from);
        self.put_in(to, field);
        place_in_key.into_iter().for_each(|place| self.primary_key[place] = to);
    }

    fn record(&mut self, position: usize, undo: Undo) -> Result<()> {
        self.history.push(Superseded { by: self.id, position, undo });
        check::fields(&self.fields)
    }

    fn put_in(&mut self, position: usize, field: Field) {
        self.primary_key.iter_mut().filter(|key| **key >= position).for_each(|key| *key += 1);
        self.fields.insert(position, field);
    }

    fn take_out(&mut self, position: usize) -> Field {
        self.primary_key.iter_mut().filter(|key| **key > position).for_each(|key| *key -= 1);
        self.fields.remove(position)
    }
}
