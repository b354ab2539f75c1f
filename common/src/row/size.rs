//! How much an encoded row takes in Arrow, where a null has its type's whole width.

use super::cell::{self, Cell};
use crate::{DataType, Field};

const OFFSET_BYTES: usize = size_of::<i32>();

/// What a value takes, as [`Changes::size_bytes`](crate::Changes::size_bytes) counts.
pub fn decoded_bytes(data_type: &DataType, value: Cell) -> usize {
    let (content, nulls) = (value.unwrap_or_default(), std::iter::repeat(None));
    let parts = |value| cell::elements(value).chain(nulls.clone());
    match data_type {
        DataType::String | DataType::Bytes => OFFSET_BYTES + content.len(),
        DataType::Array(element) => {
            OFFSET_BYTES + cell::elements(content).map(|value| decoded_bytes(element, value)).sum::<usize>()
        }
        DataType::Map(key, value) => {
            let entries = cell::elements(content)
                .flat_map(|entry| [key, value].into_iter().zip(parts(entry.unwrap_or_default())));
            OFFSET_BYTES + entries.map(|(data_type, value)| decoded_bytes(data_type, value)).sum::<usize>()
        }
        DataType::Row(fields) => fields
            .iter()
            .zip(parts(content))
            .map(|(field, value)| decoded_bytes(&field.data_type, value))
            .sum(),
        fixed => value.map_or_else(|| fixed.to_arrow().primitive_width().unwrap_or(1), <[u8]>::len),
    }
}

/// A quick upper bound on what rows of some columns take.
#[derive(Clone, Copy)]
pub struct SizeBound {
    row_bytes: usize,
    growth: usize,
}

impl SizeBound {
    pub fn new(fields: &[Field]) -> Self {
        let types = || fields.iter().map(|field| &field.data_type);
        let growth = types().filter(|data_type| data_type.is_nested()).map(widest_null_bytes).max();
        Self { row_bytes: types().map(DataType::least_bytes).sum(), growth: growth.unwrap_or(1) }
    }

    #[inline]
    pub fn of(self, row: &[u8]) -> usize {
        self.row_bytes + row.len() * self.growth
    }
}

/// No less than what a null of this type, or of any type inside it, takes. So no encoded byte of it becomes more.
fn widest_null_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::Array(element) => widest_null_bytes(element),
        DataType::Map(key, value) => widest_null_bytes(key) + widest_null_bytes(value),
        DataType::Row(fields) => fields.iter().map(|field| widest_null_bytes(&field.data_type)).sum(),
        DataType::Decimal { .. } => size_of::<i128>(),
        _ => size_of::<i64>(),
    }
}
