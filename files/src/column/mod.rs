//! Builds Arrow columns from cells.

mod row;
mod scalar;

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType as Arrow;
use lough_common::{DataType, Error, Result};

pub(crate) use self::row::Row;
use self::scalar::Scalars;
use crate::json;
use crate::value::{Cell, Fault, Spelling};

/// Reads one value as a quoted CSV cell is read, and returns it as an array of one.
pub fn parse_value(text: &str, data_type: &DataType) -> Result<ArrayRef> {
    let mut column = Column::new(data_type, Spelling::default());
    column.push(&Cell::Text(text), &mut Doubt::Refuse)?;
    column.finish(1)
}

/// What to do about a value that has two readings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doubt {
    Refuse,
    /// Put a placeholder, since a later value may settle it.
    Defer,
    /// As `Defer`, and that has happened: the rows are not fit to be written.
    Deferred,
}

/// A column under construction. Its [`Spelling`] carries over from one batch to the next.
pub(crate) struct Column {
    data_type: DataType,
    validity: NullBufferBuilder,
    values: Values,
}

enum Values {
    Scalars(Scalars),
    Array { lengths: Vec<usize>, elements: Box<Column> },
    Map { lengths: Vec<usize>, keys: Box<Column>, values: Box<Column> },
    Row(Box<Row>),
}

impl Column {
    pub fn new(data_type: &DataType, spelling: Spelling) -> Self {
        let child = |data_type| Box::new(Self::new(data_type, spelling));
        let values = match data_type {
            DataType::Array(element) => Values::Array { lengths: Vec::new(), elements: child(element) },
            DataType::Map(key, value) => {
                Values::Map { lengths: Vec::new(), keys: child(key), values: child(value) }
            }
            DataType::Row(fields) => Values::Row(Box::new(Row::new(fields, spelling))),
            _ => Values::Scalars(Scalars::new(data_type, spelling)),
        };
        Self { data_type: data_type.clone(), validity: NullBufferBuilder::new(0), values }
    }

    pub fn len(&self) -> usize {
        self.validity.len()
    }

    /// After an error, only [`Column::finish`] may be called.
    pub fn push(&mut self, cell: &Cell, doubt: &mut Doubt) -> Result<()> {
        let is_text = matches!(self.data_type, DataType::String | DataType::Bytes);
        let Some(text) = (if is_text { cell.text() } else { cell.content() }) else {
            self.push_null();
            return Ok(());
        };
        let malformed = || Fault::Malformed.explain(text, &self.data_type);
        match &mut self.values {
            Values::Scalars(scalars) => match scalars.push(cell, text, &self.data_type) {
                Ok(()) => {}
                Err(Fault::Ambiguous(_)) if *doubt != Doubt::Refuse => {
                    *doubt = Doubt::Deferred;
                    scalars.push_placeholder();
                }
                Err(fault) => return Err(fault.explain(text, &self.data_type)),
            },
            Values::Array { lengths, elements } => {
                let sources = json::elements(text).ok_or_else(malformed)?;
                lengths.push(sources.len());
                for source in sources {
                    elements.push(&Cell::from_json(source)?, doubt)?;
                }
            }
            Values::Map { lengths, keys, values } => {
                let members = json::members(text).ok_or_else(malformed)?;
                lengths.push(members.len());
                for (key, value) in members {
                    keys.push(&Cell::String(key.0), doubt)?;
                    if keys.ends_with_null() {
                        return Err(Error::invalid("the key of a map cannot be null"));
                    }
                    values.push(&Cell::from_json(value)?, doubt)?;
                }
            }
            Values::Row(row) => row.push_object(json::members(text).ok_or_else(malformed)?, doubt)?,
        }
        self.validity.append_non_null();
        Ok(())
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Scalars(scalars) => scalars.push_placeholder(),
            Values::Array { lengths, .. } | Values::Map { lengths, .. } => lengths.push(0),
            Values::Row(row) => row.end(),
        }
        self.validity.append_null();
    }

    fn ends_with_null(&self) -> bool {
        self.len().checked_sub(1).is_some_and(|last| !self.validity.is_valid(last))
    }

    /// Takes the first `len` values, and drops whatever a failed row left after them.
    pub fn finish(&mut self, len: usize) -> Result<ArrayRef> {
        self.validity.truncate(len);
        let nulls = self.validity.finish();
        let offsets = |lengths: &mut Vec<usize>| {
            let offsets = OffsetBuffer::<i32>::from_lengths(lengths.drain(..).take(len));
            (offsets[len] as usize, offsets)
        };
        Ok(match (&mut self.values, self.data_type.to_arrow()) {
            (Values::Scalars(scalars), arrow) => scalars.finish(len, arrow, nulls)?,
            (Values::Array { lengths, elements }, Arrow::List(element)) => {
                let (count, offsets) = offsets(lengths);
                Arc::new(ListArray::try_new(element, offsets, elements.finish(count)?, nulls)?)
            }
            (Values::Map { lengths, keys, values }, Arrow::Map(ref entry, sorted))
                if let Arrow::Struct(pair) = entry.data_type() =>
            {
                let (count, offsets) = offsets(lengths);
                let columns = vec![keys.finish(count)?, values.finish(count)?];
                let entries = StructArray::try_new(pair.clone(), columns, None)?;
                Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, sorted)?)
            }
            (Values::Row(row), Arrow::Struct(fields)) => {
                Arc::new(StructArray::try_new(fields, row.finish(len)?, nulls)?)
            }
            (_, arrow) => return Err(Error::internal(format!("a column was not built as {arrow}"))),
        })
    }
}
