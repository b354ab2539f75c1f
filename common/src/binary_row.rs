//! Paimon's `BinaryRow`, which its bucket hash and its manifests are defined over.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{DataType as Arrow, TimeUnit};

use crate::{Error, Result};

/// Writes rows of some columns as `BinaryRow`s, without the arity that manifests put in front.
pub struct BinaryRows {
    columns: Vec<(Option<NullBuffer>, Values)>,
    row: Vec<u8>,
}

enum Values {
    Boolean(BooleanArray),
    /// Values of this width, which go into their slot as they are.
    Inline(Buffer, usize),
    Text(BinaryArray),
    /// Up to 18 digits.
    ShortDecimal(Buffer),
    LongDecimal(Buffer),
    /// Finer than milliseconds, with this many units in one.
    FineTimestamp(Buffer, i64),
}

impl BinaryRows {
    /// Takes columns of any of Lough's types that is not nested.
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Self> {
        let prepare = |array: &ArrayRef| {
            let values = match array.data_type() {
                Arrow::Boolean => Values::Boolean(array.as_boolean().clone()),
                Arrow::Utf8 => Values::Text(array.as_string::<i32>().clone().into()),
                Arrow::Binary => Values::Text(array.as_binary().clone()),
                other => {
                    let unsupported = || Error::invalid(format!("{other} cannot be part of a key"));
                    let (width, data) = (other.primitive_width().ok_or_else(unsupported)?, array.to_data());
                    let buffer =
                        data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
                    match other {
                        Arrow::Decimal128(..=18, _) => Values::ShortDecimal(buffer),
                        Arrow::Decimal128(..) => Values::LongDecimal(buffer),
                        Arrow::Timestamp(TimeUnit::Microsecond, _) => Values::FineTimestamp(buffer, 1_000),
                        Arrow::Timestamp(TimeUnit::Nanosecond, _) => Values::FineTimestamp(buffer, 1_000_000),
                        _ => Values::Inline(buffer, width),
                    }
                }
            };
            Ok((array.nulls().cloned(), values))
        };
        Ok(Self { columns: columns.into_iter().map(prepare).collect::<Result<_>>()?, row: Vec::new() })
    }

    /// The bytes of one row. Their length is a multiple of eight.
    pub fn row(&mut self, index: usize) -> &[u8] {
        let header_len = (self.columns.len() + 71) / 64 * 8;
        let row = &mut self.row;
        row.clear();
        row.resize(header_len + 8 * self.columns.len(), 0);
        for (position, (nulls, values)) in self.columns.iter().enumerate() {
            let slot = if nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
                row[1 + position / 8] |= 1 << (position % 8);
                match values {
                    Values::LongDecimal(_) => append(row, &[], 16, 0),
                    Values::FineTimestamp(..) => append(row, &[], 8, 0),
                    _ => 0,
                }
            } else {
                values.slot(index, row)
            };
            row[header_len + 8 * position..][..8].copy_from_slice(&slot.to_le_bytes());
        }
        row
    }

    /// Paimon's hash of one row: MurmurHash3, 32 bits, with seed 42.
    pub fn hash(&mut self, index: usize) -> i32 {
        let row = self.row(index);
        let mut hash = row.as_chunks().0.iter().fold(42_u32, |hash, &word| {
            let mixed =
                u32::from_le_bytes(word).wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
            (hash ^ mixed).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
        });
        hash ^= row.len() as u32;
        hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
        hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
        (hash ^ hash >> 16) as i32
    }
}

impl Values {
    /// The value's slot. What does not fit there is appended to `row`.
    fn slot(&self, index: usize, row: &mut Vec<u8>) -> u64 {
        match self {
            Self::Boolean(values) => values.value(index).into(),
            Self::Inline(values, 8) => values.typed_data::<u64>()[index],
            Self::Inline(values, 4) => values.typed_data::<u32>()[index].into(),
            Self::Inline(values, width) => little_endian(&values[index * width..][..*width]),
            Self::Text(values) => match values.value(index) {
                text if text.len() < 8 => little_endian(text) | (0x80 | text.len() as u64) << 56,
                text => append(row, text, text.len().next_multiple_of(8), text.len() as u64),
            },
            Self::ShortDecimal(values) => values.typed_data::<i128>()[index] as u64,
            Self::LongDecimal(values) => {
                // Java's `BigInteger.toByteArray`: big-endian, in the fewest bytes that keep the sign.
                let value = values.typed_data::<i128>()[index];
                let len = (128 - (value ^ value >> 127).leading_zeros() as usize) / 8 + 1;
                append(row, &value.to_be_bytes()[16 - len..], 16, len as u64)
            }
            Self::FineTimestamp(values, per_ms) => {
                let value = values.typed_data::<i64>()[index];
                let nanos = value.rem_euclid(*per_ms) * (1_000_000 / per_ms);
                append(row, &value.div_euclid(*per_ms).to_le_bytes(), 8, nanos as u64)
            }
        }
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Appends `bytes`, padded to `reserved`, and returns the slot that points at them.
fn append(row: &mut Vec<u8>, bytes: &[u8], reserved: usize, low_half: u64) -> u64 {
    let start = row.len();
    row.extend_from_slice(bytes);
    row.resize(start + reserved, 0);
    (start as u64) << 32 | low_half
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int32Array, Int64Array, StringArray};

    use super::*;

    fn hash(column: impl Array + 'static) -> i32 {
        BinaryRows::new([&(Arc::new(column) as ArrayRef)]).unwrap().hash(0)
    }

    #[test]
    fn hashes_as_paimon_does() {
        assert_eq!(hash(Int64Array::from(vec![1])), 1_465_514_398);
        assert_eq!(hash(Int32Array::from(vec![-1])), 1_133_687_267);
        assert_eq!(hash(StringArray::from(vec!["abc"])), -101_922_419);
        assert_eq!(hash(StringArray::from(vec!["abcdefgh"])), -843_760_178);
    }
}
