//! Rows as manifests hold them: a big-endian arity, then a `BinaryRow`.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BinaryArray, BooleanArray, StringArray, make_array, new_null_array};
use arrow::buffer::Buffer;
use bytes::Bytes;
use lough_common::binary_row::BinaryRows;
use lough_common::{DataType, Result, Schema};

pub(super) const EMPTY_ROW: Bytes = Bytes::from_static(&[0; 12]);

/// One row of some columns, none of them nested.
pub(crate) fn encode_row(columns: &[ArrayRef], row: usize) -> Result<Bytes> {
    Ok(with_arity(columns.len(), BinaryRows::new(columns)?.row(row)))
}

pub(super) fn with_arity(arity: usize, binary_row: &[u8]) -> Bytes {
    [&(arity as u32).to_be_bytes(), binary_row].concat().into()
}

/// A stored row as columns of one row, or `None` if the bytes are not a row of these columns.
pub(crate) fn decode_row(schema: &Schema, columns: &[usize], stored: &[u8]) -> Option<Vec<ArrayRef>> {
    let arity = u32::from_be_bytes(*stored.first_chunk()?) as usize;
    let values = columns.iter().enumerate().map(|(position, &column)| {
        let field = &schema.fields()[column];
        decode_value(&field.data_type, position, stored).filter(|value| field.nullable || value.is_valid(0))
    });
    values.collect::<Option<_>>().filter(|_| arity == columns.len())
}

/// One column of a stored row.
pub(crate) fn decode_value(data_type: &DataType, position: usize, stored: &[u8]) -> Option<ArrayRef> {
    let (arity, row) = stored.split_first_chunk()?;
    let arity = u32::from_be_bytes(*arity) as usize;
    let (header, rest) = row.split_at_checked((arity + 71) / 64 * 8)?;
    let slot = rest.as_chunks().0.get(..arity)?.get(position)?;
    match header[1 + position / 8] >> (position % 8) & 1 {
        0 => decode(data_type, slot, row),
        _ => Some(new_null_array(&data_type.to_arrow(), 1)),
    }
}

fn decode(data_type: &DataType, slot: &[u8; 8], row: &[u8]) -> Option<ArrayRef> {
    let word = i64::from_le_bytes(*slot);
    let (appended, low_half) = (row.get((word >> 32) as usize..), word as u32);
    let variable = || match slot[7] {
        marked @ 0x80.. => slot.get(..usize::from(marked & 0x7f)),
        _ => appended?.get(..low_half as usize),
    };
    let number: i128 = match *data_type {
        DataType::Boolean => return Some(Arc::new(BooleanArray::from(vec![slot[0] != 0]))),
        DataType::String => {
            return Some(Arc::new(StringArray::from(vec![str::from_utf8(variable()?).ok()?])));
        }
        DataType::Bytes => return Some(Arc::new(BinaryArray::from(vec![variable()?]))),
        DataType::Decimal { precision: 19.., .. } => {
            let (first, rest) = variable()?.split_first()?;
            rest.iter().fold(i128::from(*first as i8), |value, &byte| value << 8 | i128::from(byte))
        }
        DataType::Timestamp(precision @ 4..) | DataType::TimestampLtz(precision @ 4..) => {
            let millis = i64::from_le_bytes(*appended?.first_chunk()?);
            let nanos = i128::from(millis) * 1_000_000 + i128::from(low_half);
            if precision <= 6 { nanos / 1_000 } else { nanos }
        }
        _ => word.into(),
    };
    // Little-endian, so a narrower type finds its value in the first bytes.
    let values = Buffer::from_slice_ref([number]);
    ArrayData::builder(data_type.to_arrow()).len(1).add_buffer(values).build().ok().map(make_array)
}
