//! The values of a column whose type is not nested.

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType as Arrow};
use lough_common::{DataType, Result};

use crate::value::{self, Cell, Clock, Fault, Number, Spelling};

pub(super) struct Scalars {
    pub spelling: Spelling,
    storage: Storage,
}

/// Values are held in the widest type of their family, and narrowed when a batch is finished.
enum Storage {
    /// Booleans, integers, dates and times.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals {
        values: Vec<i128>,
        scale: u8,
        bound: u128,
    },
    Variable {
        lengths: Vec<usize>,
        bytes: Vec<u8>,
    },
}

impl Scalars {
    pub fn new(data_type: &DataType, spelling: Spelling) -> Self {
        let storage = match *data_type {
            DataType::Float | DataType::Double => Storage::Floats(Vec::new()),
            DataType::Decimal { precision, scale } => Storage::Decimals {
                values: Vec::new(),
                scale,
                bound: 10_u128.saturating_pow(precision.into()),
            },
            DataType::String | DataType::Bytes => {
                Storage::Variable { lengths: Vec::new(), bytes: Vec::new() }
            }
            _ => Storage::Integers(Vec::new()),
        };
        Self { spelling, storage }
    }

    /// Reads `text`, the content of `cell`.
    #[inline]
    pub fn push(&mut self, cell: &Cell, text: &str, data_type: &DataType) -> Result<(), Fault> {
        let spelling = &mut self.spelling;
        match &mut self.storage {
            Storage::Integers(values) => values.push(match *data_type {
                DataType::Boolean => value::boolean(text)?.into(),
                DataType::TinyInt => integer::<i8>(spelling, cell, text)?,
                DataType::SmallInt => integer::<i16>(spelling, cell, text)?,
                DataType::Int => integer::<i32>(spelling, cell, text)?,
                DataType::Date => spelling.moment(text)?.date()?,
                DataType::Time(precision) => {
                    Clock::read(text).ok_or(Fault::Malformed)?.milliseconds(precision)?
                }
                DataType::Timestamp(precision) => spelling.moment(text)?.timestamp(precision, false)?,
                DataType::TimestampLtz(precision) => spelling.moment(text)?.timestamp(precision, true)?,
                _ => integer::<i64>(spelling, cell, text)?,
            }),
            Storage::Floats(values) => values.push(match spelling.number(cell, text) {
                Ok(number) if *data_type == DataType::Float => number.rounded::<f32>(text)?,
                Ok(number) => number.rounded::<f64>(text)?,
                Err(fault) => Number::non_finite(text).ok_or(fault)?,
            }),
            Storage::Decimals { values, scale, bound } => {
                let value = spelling.number(cell, text)?.scaled(*scale)?;
                if value.unsigned_abs() >= *bound {
                    return Err(Fault::OutOfRange);
                }
                values.push(value);
            }
            Storage::Variable { lengths, bytes } => {
                let start = bytes.len();
                match data_type {
                    DataType::Bytes => value::bytes(text.trim(), bytes)?,
                    _ => bytes.extend_from_slice(text.as_bytes()),
                }
                lengths.push(bytes.len() - start);
            }
        }
        Ok(())
    }

    pub fn push_placeholder(&mut self) {
        match &mut self.storage {
            Storage::Integers(values) => values.push(0),
            Storage::Floats(values) => values.push(0.0),
            Storage::Decimals { values, .. } => values.push(0),
            Storage::Variable { lengths, .. } => lengths.push(0),
        }
    }

    pub fn finish(&mut self, len: usize, arrow: Arrow, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let buffers = match (&mut self.storage, arrow.primitive_width()) {
            (Storage::Integers(values), None) => {
                vec![
                    values
                        .drain(..)
                        .take(len)
                        .map(|value| value != 0)
                        .collect::<BooleanBuffer>()
                        .into_inner(),
                ]
            }
            (Storage::Integers(values), Some(1)) => vec![drain(values, len, |value| value as i8)],
            (Storage::Integers(values), Some(2)) => vec![drain(values, len, |value| value as i16)],
            (Storage::Integers(values), Some(4)) => vec![drain(values, len, |value| value as i32)],
            (Storage::Integers(values), _) => vec![drain(values, len, |value| value)],
            (Storage::Floats(values), Some(4)) => vec![drain(values, len, |value| value as f32)],
            (Storage::Floats(values), _) => vec![drain(values, len, |value| value)],
            (Storage::Decimals { values, .. }, _) => vec![drain(values, len, |value| value)],
            (Storage::Variable { lengths, bytes }, _) => {
                let offsets = OffsetBuffer::<i32>::from_lengths(lengths.drain(..).take(len));
                let bytes = drain(bytes, offsets[len] as usize, |byte| byte);
                vec![offsets.into_inner().into_inner(), bytes]
            }
        };
        Ok(make_array(ArrayData::builder(arrow).len(len).nulls(nulls).buffers(buffers).build()?))
    }
}

fn integer<T>(spelling: &mut Spelling, cell: &Cell, text: &str) -> Result<i64, Fault>
where
    T: std::str::FromStr + TryFrom<i128> + Into<i64>,
{
    let value = match text.parse::<T>() {
        Ok(value) => value,
        Err(_) => spelling.number(cell, text)?.scaled(0)?.try_into().map_err(|_| Fault::OutOfRange)?,
    };
    Ok(value.into())
}

/// Copies out the first `len` values and empties the vector, which keeps its capacity.
fn drain<T: Copy, U: ArrowNativeType>(values: &mut Vec<T>, len: usize, narrow: impl Fn(T) -> U) -> Buffer {
    let narrowed: Vec<U> = values[..len].iter().copied().map(narrow).collect();
    values.clear();
    Buffer::from_vec(narrowed)
}
