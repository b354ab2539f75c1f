//! A table's columns and primary key.

mod check;
mod history;
mod projection;

use serde::{Deserialize, Serialize};

pub use self::check::RESERVED_COLUMNS;
use self::history::Superseded;
pub use self::projection::Projection;
use crate::{DataType, Error, Field, FieldId, Result, SchemaId};

/// A checked set of columns, with ids assigned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    id: SchemaId,
    fields: Vec<Field>,
    primary_key: Vec<usize>,
    highest_field_id: FieldId,
    /// What each change to the columns replaced, oldest first.
    history: Vec<Superseded>,
}

impl Schema {
    /// A table's first schema. Key columns become `NOT NULL`.
    pub fn new(mut fields: Vec<Field>, primary_key: &[String]) -> Result<Self> {
        check::fields(&fields)?;
        let mut next_id = 0;
        fields.iter_mut().for_each(|field| field.visit_mut(&mut |field| field.id = take_id(&mut next_id)));
        Self::numbered(SchemaId(0), fields, primary_key)
    }

    /// A version whose fields have their ids already. It knows of no earlier one.
    pub(crate) fn numbered(id: SchemaId, mut fields: Vec<Field>, primary_key: &[String]) -> Result<Self> {
        check::fields(&fields)?;
        let mut highest_field_id = FieldId(0);
        for field in &mut fields {
            field.visit_mut(&mut |field| highest_field_id = highest_field_id.max(field.id));
        }
        let mut schema = Self { id, fields, primary_key: Vec::new(), highest_field_id, history: Vec::new() };
        schema.primary_key = schema.key_columns("primary key", primary_key)?;
        for &column in &schema.primary_key {
            schema.fields[column].nullable = false;
        }
        Ok(schema)
    }

    /// This version's id. Every change to the table makes a new one, even if the columns stay.
    pub fn id(&self) -> SchemaId {
        self.id
    }

    /// The columns, in order.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Positions of the primary key's columns, in key order. Empty for a log table.
    pub fn primary_key(&self) -> &[usize] {
        &self.primary_key
    }

    /// The highest id given to any field so far.
    pub fn highest_field_id(&self) -> FieldId {
        self.highest_field_id
    }

    /// The position of the column with exactly this name.
    pub fn position(&self, name: &str) -> Result<usize> {
        self.fields.iter().position(|field| field.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.fields.iter().map(|field| field.name.as_str()).collect();
            Error::invalid(format!("there is no column {name:?}; the columns are {}", names.join(", ")))
        })
    }

    /// The position of the column with this id, unless it has been dropped or is yet to be added.
    pub fn position_of(&self, id: FieldId) -> Option<usize> {
        self.fields.iter().position(|field| field.id == id)
    }

    /// The names of the columns at these positions.
    pub fn names(&self, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|&column| self.fields[column].name.clone()).collect()
    }

    /// The given columns, in the given order.
    pub fn project(&self, columns: &[usize]) -> Result<Projection> {
        if let Some(column) = columns.iter().find(|&&column| column >= self.fields.len()) {
            return Err(Error::invalid(format!("there is no column number {column}")));
        }
        Ok(Projection::new(columns.iter().map(|&column| &self.fields[column])))
    }

    /// Every column, as readers get them.
    pub fn all(&self) -> Projection {
        Projection::new(self.fields.iter())
    }

    /// The primary key's columns.
    pub fn key(&self) -> Projection {
        Projection::new(self.primary_key.iter().map(|&column| &self.fields[column]))
    }

    /// Every column, as writers send them: all nullable, since a delete needs only its key.
    /// [`Changes::check`](crate::Changes::check) enforces `NOT NULL` on the other rows.
    pub fn for_writes(&self) -> Projection {
        self.all().nullable()
    }

    /// Resolves columns that are hashed and compared.
    pub(crate) fn key_columns(&self, role: &str, names: &[String]) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for name in names {
            let column = self.position(name).map_err(|error| error.context(role))?;
            let data_type = &self.fields[column].data_type;
            if data_type.is_nested() || matches!(data_type, DataType::Float | DataType::Double) {
                return Err(Error::invalid(format!(
                    "the {role} cannot include {name:?}, which is {data_type}; use a column of an exact, simple type"
                )));
            }
            if columns.contains(&column) {
                return Err(Error::invalid(format!("the {role} names {name:?} twice")));
            }
            columns.push(column);
        }
        Ok(columns)
    }
}

fn take_id(next: &mut u32) -> FieldId {
    *next += 1;
    FieldId(*next - 1)
}
