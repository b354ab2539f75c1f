//! The three bytes that begin a column. They name its type if that is one that can widen, so that a
//! reader needs no version of the schema but its own.

use arrow::datatypes::{DataType as Arrow, TimeUnit};
use bytes::{Buf, Bytes};

use crate::{Error, Result};

const NUMBERS: [Arrow; 6] =
    [Arrow::Int8, Arrow::Int16, Arrow::Int32, Arrow::Int64, Arrow::Float32, Arrow::Float64];
const UNITS: [TimeUnit; 3] = [TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

const UNCHANGING: u8 = 0;
const NUMBER: u8 = 1;
const DECIMAL: u8 = 2;
const TIMESTAMP: u8 = 3;

pub(super) fn of(data_type: &Arrow) -> [u8; 3] {
    match data_type {
        Arrow::Decimal128(precision, scale) => [DECIMAL, *precision, *scale as u8],
        Arrow::Timestamp(unit, _) if let Some(index) = UNITS.iter().position(|it| it == unit) => {
            [TIMESTAMP, index as u8, 0]
        }
        _ if let Some(index) = NUMBERS.iter().position(|it| it == data_type) => [NUMBER, index as u8, 0],
        _ => [UNCHANGING, 0, 0],
    }
}

/// Takes the type off the front of a column that its reader knows as `declared`.
pub(super) fn take(column: &mut Bytes, declared: &Arrow) -> Result<Arrow> {
    let mut stored = [0; 3];
    let read = column.try_copy_to_slice(&mut stored).ok();
    let data_type = read.and_then(|()| match (stored, declared) {
        _ if stored == of(declared) => Some(declared.clone()),
        ([NUMBER, index, 0], _) if declared.is_numeric() => NUMBERS.get(usize::from(index)).cloned(),
        ([DECIMAL, precision @ 1..=38, scale], _) if declared.is_numeric() && scale <= precision => {
            Some(Arrow::Decimal128(precision, scale as i8))
        }
        ([TIMESTAMP, index, 0], Arrow::Timestamp(_, zone)) => {
            Some(Arrow::Timestamp(*UNITS.get(usize::from(index))?, zone.clone()))
        }
        _ => None,
    });
    data_type.ok_or_else(|| Error::damaged("it is stored as a type that it cannot have had"))
}
