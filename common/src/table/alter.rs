//! What `ALTER TABLE` does.

use serde::{Deserialize, Serialize};

use super::Table;
use crate::{DataType, Error, Field, Result, Schema, limits};

/// Where a column goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// After all the others.
    #[default]
    Last,
    /// Before all the others.
    First,
    /// Right after this one.
    After(String),
}

impl Place {
    /// How many columns come before it.
    fn gap(&self, schema: &Schema) -> Result<usize> {
        match self {
            Self::Last => Ok(schema.fields().len()),
            Self::First => Ok(0),
            Self::After(name) => Ok(schema.position(name)? + 1),
        }
    }
}

/// One change to a table. None rewrites any data. This is a stored format: add variants at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Alteration {
    /// Adds a nullable column, which is null in the rows that are there.
    AddColumn { field: Field, place: Place },
    /// Drops a column and its options. One that is later added under its name starts empty.
    DropColumn(String),
    /// Renames a column, also in the options that name it.
    RenameColumn { from: String, to: String },
    /// Gives a column another place.
    MoveColumn { column: String, place: Place },
    /// Gives a column a type that holds every value of the one that it has.
    SetType { column: String, data_type: DataType },
    /// Lets a column take nulls. The reverse is refused.
    SetNullable { column: String, nullable: bool },
    /// Sets or removes a column's description.
    SetComment { column: String, comment: Option<String> },
    /// Sets or removes the table's description.
    SetTableComment(Option<String>),
    /// Sets an option.
    SetOption { key: String, value: String },
    /// Returns an option to its default.
    ResetOption(String),
}

impl Alteration {
    /// Adds a column after the last.
    pub fn add(field: Field) -> Self {
        Self::AddColumn { field, place: Place::Last }
    }
}

impl Table {
    /// The table's next version, with all these changes made in order.
    pub fn altered(&self, alterations: &[Alteration]) -> Result<Self> {
        if alterations.is_empty() || alterations.len() > limits::ALTERATIONS {
            return Err(Error::invalid(format!("give 1 to {} changes at a time", limits::ALTERATIONS)));
        }
        if postcard::experimental::serialized_size(alterations).map_err(Error::internal)?
            > limits::METADATA_BYTES
        {
            return Err(Error::invalid("the changes of one statement may take at most 1 MiB"));
        }
        let partition_key = self.schema.names(&self.partition_key);
        let mut table = Self { schema: self.schema.next()?, ..self.clone() };
        alterations.iter().try_for_each(|alteration| table.alter(alteration, &partition_key))?;
        table.resolved(&partition_key)
    }

    fn alter(&mut self, alteration: &Alteration, partition_key: &[String]) -> Result<()> {
        let is_topic = self.is_topic();
        let Self { schema, options, comment: table_comment, .. } = self;
        let check_free = |schema: &Schema, name: &String, change: &str| {
            let position = schema.position(name)?;
            let role = match () {
                _ if schema.primary_key().contains(&position) => "primary key",
                _ if partition_key.contains(name) => "partition key",
                _ if options.bucket_key.contains(name) => "bucket key",
                _ => return Ok(position),
            };
            Err(Error::invalid(format!("column {name:?} is in the {role}, so it cannot {change}")))
        };
        match alteration {
            Alteration::AddColumn { field, .. } if !field.nullable => Err(Error::invalid(
                "a column that is added must allow nulls, since the table's rows have no value for it",
            )),
            Alteration::AddColumn { field, place } => schema.insert(place.gap(schema)?, field.clone()),
            Alteration::MoveColumn { column, place } => {
                let (from, gap) = (schema.position(column)?, place.gap(schema)?);
                schema.relocate(from, gap - usize::from(gap > from))
            }
            Alteration::DropColumn(name) => {
                schema.remove(check_free(schema, name, "be dropped")?)?;
                options.drop_column(name)
            }
            Alteration::RenameColumn { from, .. } if partition_key.contains(from) => Err(Error::invalid(
                format!("column {from:?} names the lake's partition folders, so it cannot be renamed"),
            )),
            Alteration::RenameColumn { from, to } => {
                schema.change(schema.position(from)?, |field| field.name = to.clone())?;
                options.rename_column(from, to)
            }
            Alteration::SetType { column, data_type } => {
                let current = &schema.fields()[schema.position(column)?].data_type;
                // By their spelling, since the fields of a `ROW` that is given have no ids yet.
                if current.to_string() == data_type.to_string() {
                    return Ok(());
                }
                if !current.widens_to(data_type) {
                    return Err(Error::invalid(format!(
                        "column {column:?} cannot change from {current} to {data_type}; a type can only widen, so add a new column"
                    )));
                }
                let position = check_free(schema, column, "change its type")?;
                schema.change(position, |field| field.data_type = data_type.clone())
            }
            Alteration::SetNullable { column, nullable } => {
                match (schema.fields()[schema.position(column)?].nullable, *nullable) {
                    (false, true) => schema
                        .change(check_free(schema, column, "allow nulls")?, |field| field.nullable = true),
                    (true, false) => Err(Error::invalid(format!(
                        "column {column:?} cannot become NOT NULL, since its rows may have nulls"
                    ))),
                    _ => Ok(()),
                }
            }
            Alteration::SetComment { column, comment } => {
                schema.change(schema.position(column)?, |field| field.comment = comment.clone())
            }
            Alteration::SetTableComment(comment) => {
                table_comment.clone_from(comment);
                Ok(())
            }
            Alteration::SetOption { key, value } => options.set(key, Some(value), is_topic),
            Alteration::ResetOption(key) => options.set(key, None, is_topic),
        }
    }
}

impl Table {
    /// The table with the columns that it had in an earlier version, for reading what it held then.
    pub fn as_of(&self, version: crate::SchemaId) -> Result<Self> {
        let schema = self.schema.version(version)?;
        let moved = |columns: &[usize]| {
            let positions = columns.iter().map(|&column| schema.position_of(self.schema.fields()[column].id));
            positions
                .collect::<Option<_>>()
                .ok_or_else(|| Error::internal("a version of a table lacks a key column"))
        };
        let (bucket_key, partition_key) = (moved(&self.bucket_key)?, moved(&self.partition_key)?);
        Ok(Self { schema, bucket_key, partition_key, ..self.clone() })
    }
}
