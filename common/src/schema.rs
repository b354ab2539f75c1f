//! A table's columns and primary key.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::{DataType, Error, Field, FieldId, Result, SchemaId, limits};

/// Names that Lough or Paimon add beside a table's own columns. Paimon also adds `_KEY_<column>`.
pub const RESERVED_COLUMNS: &[&str] = &[
    "_op",
    "_bucket",
    "_offset",
    "_timestamp",
    "_SEQUENCE_NUMBER",
    "_VALUE_KIND",
    "_LEVEL",
    "_ROW_ID",
    "rowkind",
];

/// A checked set of columns, with ids assigned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    fields: Vec<Field>,
    primary_key: Vec<usize>,
    highest_field_id: FieldId,
    /// How many columns each earlier version had. Columns are only ever added at the end.
    earlier_widths: Vec<usize>,
}

impl Schema {
    /// A table's first schema. Key columns become `NOT NULL`.
    pub fn new(mut fields: Vec<Field>, primary_key: &[String]) -> Result<Self> {
        let mut next_id = 0;
        number_fields(&mut fields, &mut next_id, 0)?;
        let reserved = |name: &str| RESERVED_COLUMNS.contains(&name) || name.starts_with("_KEY_");
        if let Some(field) = fields.iter().find(|field| reserved(&field.name)) {
            return Err(Error::invalid(format!(
                "the column name {:?} is reserved; choose another",
                field.name
            )));
        }
        let highest_field_id = FieldId(next_id - 1);
        let mut schema =
            Self { fields, primary_key: Vec::new(), highest_field_id, earlier_widths: Vec::new() };
        schema.primary_key = schema.key_columns("primary key", primary_key)?;
        for &column in &schema.primary_key {
            schema.fields[column].nullable = false;
        }
        Ok(schema)
    }

    /// The next version, with more columns at the end. They are null in the rows that are there.
    pub fn with_columns(&self, added: &[Field]) -> Result<Self> {
        if added.is_empty() || added.iter().any(|field| !field.nullable) {
            return Err(Error::invalid(
                "a column that is added must allow nulls, since the table's rows have no value for it",
            ));
        }
        let earlier_widths = [&self.earlier_widths[..], &[self.fields.len()]].concat();
        Ok(Self { earlier_widths, ..self.with_fields([&self.fields, added].concat())? })
    }

    /// This or an earlier version.
    pub fn version(&self, id: SchemaId) -> Result<Self> {
        let Some(&width) = self.earlier_widths.get(id.0 as usize) else { return Ok(self.clone()) };
        Ok(Self {
            earlier_widths: self.earlier_widths[..id.0 as usize].into(),
            ..self.with_fields(self.fields[..width].into())?
        })
    }

    /// Numbering is depth first, so a field has the same id in any list that starts with the same fields.
    fn with_fields(&self, fields: Vec<Field>) -> Result<Self> {
        let key: Vec<String> =
            self.primary_key.iter().map(|&column| self.fields[column].name.clone()).collect();
        Self::new(fields, &key)
    }

    /// This version's id.
    pub fn id(&self) -> SchemaId {
        SchemaId(self.earlier_widths.len() as u32)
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

    /// The given columns, in the given order.
    pub fn project(&self, columns: &[usize]) -> Result<Projection> {
        if let Some(column) = columns.iter().find(|&&column| column >= self.fields.len()) {
            return Err(Error::invalid(format!("there is no column number {column}")));
        }
        Ok(self.projection(columns.iter().copied(), false))
    }

    /// The columns with these ids, in the given order.
    pub fn positions_of(&self, ids: &[FieldId]) -> Result<Vec<usize>> {
        let position = |id: &FieldId| {
            let found = self.fields.iter().position(|field| field.id == *id);
            found.ok_or_else(|| Error::invalid(format!("there is no column with id {id}")))
        };
        ids.iter().map(position).collect()
    }

    /// Every column, as readers get them.
    pub fn all(&self) -> Projection {
        self.projection(0..self.fields.len(), false)
    }

    /// The primary key's columns.
    pub fn key(&self) -> Projection {
        self.projection(self.primary_key.iter().copied(), false)
    }

    /// Every column, as writers send them: all nullable, since a delete needs only its key.
    /// [`Changes::check`](crate::Changes::check) enforces `NOT NULL` on the other rows.
    pub fn for_writes(&self) -> Projection {
        self.projection(0..self.fields.len(), true)
    }

    fn projection(&self, columns: impl Iterator<Item = usize> + Clone, all_nullable: bool) -> Projection {
        let fields = columns.clone().map(|column| &self.fields[column]);
        let arrow: Vec<_> = fields
            .clone()
            .map(|field| field.to_arrow().with_nullable(field.nullable || all_nullable))
            .collect();
        let added_in =
            |column| SchemaId(self.earlier_widths.partition_point(|&width| width <= column) as u32);
        Projection {
            ids: fields.map(|field| field.id).collect(),
            added_in: columns.map(added_in).collect(),
            arrow: Arc::new(ArrowSchema::new(arrow)),
        }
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

/// Some columns of a schema: which stored columns to read, and the Arrow schema they arrive in.
#[derive(Clone, Debug)]
pub struct Projection {
    ids: Arc<[FieldId]>,
    /// The first version of the schema that has each column.
    pub(crate) added_in: Arc<[SchemaId]>,
    arrow: SchemaRef,
}

impl Projection {
    /// The columns' ids.
    pub fn ids(&self) -> &[FieldId] {
        &self.ids
    }

    /// The columns' Arrow schema.
    pub fn arrow(&self) -> &SchemaRef {
        &self.arrow
    }
}

/// Checks sibling fields and numbers them depth first, as Paimon does.
fn number_fields(fields: &mut [Field], next_id: &mut u32, depth: usize) -> Result<()> {
    if fields.is_empty() {
        return Err(Error::invalid("a table or a ROW needs at least one column"));
    }
    let mut seen = HashSet::new();
    for field in fields {
        let name = &field.name;
        if name.trim().is_empty() || name.len() > limits::NAME_BYTES || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "{name:?} is not a valid column name; use 1 to {} bytes of printable text",
                limits::NAME_BYTES
            )));
        }
        // Spark and Hive fold case, and could not tell such columns apart in the lake.
        if !seen.insert(name.to_lowercase()) {
            return Err(Error::invalid(format!("two columns are named {name:?}, letter case aside")));
        }
        if *next_id as usize == limits::FIELDS {
            return Err(Error::invalid(format!("a table may have at most {} fields", limits::FIELDS)));
        }
        field.id = FieldId(*next_id);
        *next_id += 1;
        check_type(&mut field.data_type, next_id, depth)
            .map_err(|error| error.context(format_args!("column {name:?}")))?;
    }
    Ok(())
}

fn check_type(data_type: &mut DataType, next_id: &mut u32, depth: usize) -> Result<()> {
    if depth > limits::NESTING {
        return Err(Error::invalid(format!("types may be nested at most {} deep", limits::NESTING)));
    }
    let rule = match data_type {
        DataType::Array(element) => return check_type(element, next_id, depth + 1),
        DataType::Map(key, value) => {
            check_type(key, next_id, depth + 1)?;
            return check_type(value, next_id, depth + 1);
        }
        DataType::Row(fields) => return number_fields(fields, next_id, depth + 1),
        DataType::Decimal { precision, scale } if !(1..=38).contains(&*precision) || *scale > *precision => {
            "the precision is 1 to 38, and the scale at most the precision"
        }
        DataType::Time(4..) => "Paimon keeps times to the millisecond, so the precision is 0 to 3",
        DataType::Timestamp(10..) | DataType::TimestampLtz(10..) => "the precision is 0 to 9",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{data_type} is not valid: {rule}")))
}
