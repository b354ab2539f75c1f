//! One value of an encoded row.

use std::cmp::Ordering;

use crate::{DataType, Error, Result};

const NULL: u8 = 0;
const LONG: u8 = 255;

/// A value's bytes, or `None` for a null.
pub type Cell<'a> = Option<&'a [u8]>;

/// Takes the first cell off a row. An empty row gives nulls, and a malformed one `None`.
#[inline(always)]
pub fn take<'a>(row: &mut &'a [u8]) -> Option<Cell<'a>> {
    let len = match row.split_off_first().copied().unwrap_or(NULL) {
        NULL => return Some(None),
        LONG => u32::from_le_bytes(row.split_off(..4)?.try_into().ok()?) as usize,
        tag => usize::from(tag - 1),
    };
    row.split_off(..len).map(Some)
}

/// Takes the first cell off a row, if that is a value of so many bytes.
#[inline(always)]
pub fn take_fixed<const WIDTH: usize>(row: &mut &[u8]) -> Option<[u8; WIDTH]> {
    let (value, rest) = row.strip_prefix(&[WIDTH as u8 + 1])?.split_first_chunk()?;
    *row = rest;
    Some(*value)
}

/// The first `width` cells of a row.
pub fn split(mut row: &[u8], width: usize) -> Result<Vec<Cell<'_>>> {
    let mut cells = Vec::with_capacity(width);
    for _ in 0..width {
        cells.push(take(&mut row).ok_or_else(malformed)?);
    }
    Ok(cells)
}

/// The elements of an array, or the entries of a map.
pub fn elements(mut value: &[u8]) -> impl Iterator<Item = Cell<'_>> {
    std::iter::from_fn(move || if value.is_empty() { None } else { take(&mut value) })
}

pub fn malformed() -> Error {
    Error::damaged("a stored row is cut short")
}

/// The space that a cell takes in a row.
#[inline(always)]
pub fn encoded_len(cell: Cell) -> usize {
    cell.map_or(1, |value| if value.len() + 1 < usize::from(LONG) { 1 } else { 5 } + value.len())
}

/// Writes a cell over zeros, which are a null, and returns its length.
#[inline(always)]
pub fn write(cell: Cell, out: &mut [u8]) -> usize {
    let len = encoded_len(cell);
    if let Some(value) = cell {
        if len == value.len() + 1 {
            out[0] = len as u8;
        } else {
            out[0] = LONG;
            out[1..5].copy_from_slice(&(value.len() as u32).to_le_bytes());
        }
        out[len - value.len()..len].copy_from_slice(value);
    }
    len
}

/// Adds a cell to the end of a row.
#[inline]
pub fn push(row: &mut Vec<u8>, cell: Cell) {
    let start = row.len();
    row.resize(start + encoded_len(cell), NULL);
    write(cell, &mut row[start..]);
}

/// A value of any type that is held as a whole number: a decimal's digits, or a time's units.
pub fn integer(value: &[u8]) -> i128 {
    let mut wide = [if value.last().is_some_and(|&last| last >= 0x80) { 0xff } else { 0 }; 16];
    let len = value.len().min(16);
    wide[..len].copy_from_slice(&value[..len]);
    i128::from_le_bytes(wide)
}

/// A `FLOAT` or a `DOUBLE`.
pub fn float(value: &[u8]) -> f64 {
    let bits = integer(value);
    if value.len() == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
}

/// Orders two values of a type that is not nested. Strings go by their bytes, and NaN is the greatest.
pub fn compare(data_type: &DataType, left: &[u8], right: &[u8]) -> Ordering {
    match data_type {
        DataType::String | DataType::Bytes => left.cmp(right),
        DataType::Float | DataType::Double => {
            let [left, right] = [left, right].map(float).map(|it| if it.is_nan() { it.abs() } else { it });
            left.total_cmp(&right)
        }
        _ => integer(left).cmp(&integer(right)),
    }
}
