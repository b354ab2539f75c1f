//! Finds, for each column of a text file, a type that holds all of its values without loss.

mod fractions;
mod numbers;
mod scalar;

use lough_common::{DataType, Error, Field, Result, RowKind, TableDefinition, limits};

use self::scalar::Scalars;
use crate::input::Sink;
use crate::json;
use crate::names::{Names, resolve_columns};
use crate::value::{Cell, Spelling, excerpt};

/// What the rows so far say about a table.
pub(crate) struct Inference {
    columns: Fields,
    context: Context,
    rows: u64,
    /// Positions of the columns in the file's order, where that is known.
    order: Vec<usize>,
    /// Columns that the current row has turned to text, and with what value.
    spoiled: Vec<(usize, String)>,
    notes: Vec<String>,
}

/// A table that holds an input's rows.
#[derive(Debug)]
pub struct Inferred {
    /// Its columns and keys.
    pub definition: TableDefinition,
    /// For the user: each value that made text of a column which had another type until then.
    pub notes: Vec<String>,
}

impl Inferred {
    pub(crate) fn new(
        fields: Vec<Field>,
        primary_key: &[String],
        partition_key: &[String],
        notes: Vec<String>,
    ) -> Result<Self> {
        let primary_key =
            resolve_columns(&fields, primary_key).map_err(|error| error.context("primary key"))?;
        let partition_key =
            resolve_columns(&fields, partition_key).map_err(|error| error.context("partition key"))?;
        let definition = TableDefinition::new(fields).primary_key(primary_key).partitioned_by(partition_key);
        Ok(Self { definition, notes })
    }
}

/// What all the columns share.
struct Context {
    spelling: Spelling,
    /// Fields so far, nested ones included.
    fields: usize,
}

#[derive(Default)]
struct Fields {
    names: Names,
    guesses: Vec<Guess>,
}

#[derive(Default)]
enum Guess {
    /// Only nulls so far.
    #[default]
    Unknown,
    Scalars(Scalars),
    Array(Box<Guess>),
    Row(Fields),
    /// Nothing else holds every value.
    Text,
}

impl Inference {
    pub fn new(spelling: Spelling) -> Self {
        let context = Context { spelling, fields: 0 };
        Self {
            columns: Fields::default(),
            context,
            rows: 0,
            order: Vec::new(),
            spoiled: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Columns of a key cannot be `DOUBLE`, so they get an exact type.
    pub fn finish(self, primary_key: &[String], partition_key: &[String]) -> Result<Inferred> {
        if self.rows == 0 {
            return Err(Error::invalid("there are no rows to infer a table from; make it with CREATE TABLE"));
        }
        let exact: Vec<usize> = primary_key
            .iter()
            .chain(partition_key)
            .filter_map(|name| self.columns.names.find(name))
            .collect();
        let mut fields: Vec<_> = self.columns.finish(&exact).into_iter().enumerate().collect();
        fields.sort_by_cached_key(|(position, _)| self.order.iter().position(|other| other == position));
        Inferred::new(
            fields.into_iter().map(|(_, field)| field).collect(),
            primary_key,
            partition_key,
            self.notes,
        )
    }
}

impl Sink for Inference {
    fn let_points_group(&mut self) {
        self.context.spelling.points_may_group = true;
    }

    fn position(&mut self, name: &str) -> Result<usize> {
        self.columns.position(name, &mut self.context)
    }

    fn set(&mut self, position: usize, cell: &Cell) -> Result<()> {
        let guess = &mut self.columns.guesses[position];
        let had_type = !matches!(guess, Guess::Unknown | Guess::Text);
        guess.observe(cell, 0, &mut self.context)?;
        if had_type && matches!(guess, Guess::Text) {
            self.spoiled.push((position, excerpt(cell.text().unwrap_or_default())));
        }
        Ok(())
    }

    fn end_row(&mut self, _: RowKind, line: u64) -> Result<()> {
        for (position, value) in self.spoiled.drain(..) {
            let name = self.columns.names.get(position);
            self.notes.push(format!("column {name:?} is STRING because of {value} on line {line}"));
        }
        self.rows += 1;
        Ok(())
    }

    fn arrange(&mut self, positions: Vec<usize>) {
        self.order = positions;
    }

    fn pause(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Fields {
    /// The field of this name, which is added if it is new.
    fn position(&mut self, name: &str, context: &mut Context) -> Result<usize> {
        let tidy = |name: &str| name.split_whitespace().collect::<Vec<_>>().join(" ");
        let is_same = |known: &str| known == name || known.to_lowercase() == tidy(name).to_lowercase();
        if let Some(position) = self.names.find(name).filter(|&position| is_same(self.names.get(position))) {
            return Ok(position);
        }
        context.fields += 1;
        if context.fields > limits::FIELDS {
            return Err(Error::invalid(format!(
                "a table may have at most {} fields; for objects whose keys vary, create it with a MAP column",
                limits::FIELDS
            )));
        }
        if name.len() > limits::NAME_BYTES {
            let (name, limit) = (excerpt(name), limits::NAME_BYTES);
            return Err(Error::invalid(format!("the column name {name} is longer than {limit} bytes")));
        }
        self.names.push(&tidy(name));
        self.guesses.push(Guess::Unknown);
        Ok(self.guesses.len() - 1)
    }

    fn finish(self, exact: &[usize]) -> Vec<Field> {
        let field = |(position, guess): (usize, Guess)| {
            Field::new(self.names.get(position), guess.finish(exact.contains(&position)))
        };
        self.guesses.into_iter().enumerate().map(field).collect()
    }
}

impl Guess {
    fn observe(&mut self, cell: &Cell, depth: usize, context: &mut Context) -> Result<()> {
        if matches!(self, Self::Text) {
            return Ok(());
        }
        let Some(text) = cell.content() else { return Ok(()) };
        let opens =
            |bracket| matches!(cell, Cell::Json(_)) && text.starts_with(bracket) && depth < limits::NESTING;
        match self {
            Self::Unknown => {
                *self = match Scalars::like(cell, text, context.spelling) {
                    _ if opens('[') => Self::Array(Box::default()),
                    _ if opens('{') => Self::Row(Fields::default()),
                    scalars => scalars.map_or(Self::Text, Self::Scalars),
                };
                return self.observe(cell, depth, context);
            }
            Self::Scalars(scalars) => {
                if scalars.observe(cell, text).is_none() {
                    *self = Self::Text;
                }
            }
            Self::Array(guess)
                if opens('[')
                    && let Some(elements) = json::elements(text) =>
            {
                for element in elements {
                    guess.observe(&Cell::from_json(element)?, depth + 1, context)?;
                }
            }
            Self::Row(fields)
                if opens('{')
                    && let Some(members) = json::members(text) =>
            {
                for (name, value) in members {
                    let position = fields.position(&name.0, context)?;
                    fields.guesses[position].observe(&Cell::from_json(value)?, depth + 1, context)?;
                }
            }
            _ => *self = Self::Text,
        }
        Ok(())
    }

    fn finish(self, exact: bool) -> DataType {
        match self {
            Self::Scalars(scalars) => scalars.finish(exact).unwrap_or(DataType::String),
            Self::Array(element) => DataType::Array(Box::new(element.finish(false))),
            Self::Row(fields) if !fields.guesses.is_empty() => DataType::Row(fields.finish(&[])),
            _ => DataType::String,
        }
    }
}
