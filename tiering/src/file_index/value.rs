//! A column's values as Paimon's indexes see them.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType as Arrow, Float32Type, Float64Type, Int64Type, TimeUnit};
use lough_common::Result;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    /// With the bytes that its type has.
    Number(i64, usize),
    Bytes(&'a [u8]),
}

/// The bytes of a number of this type. `None` for text and bytes.
pub(super) fn width(data_type: &Arrow) -> Option<usize> {
    if *data_type == Arrow::Boolean { Some(1) } else { data_type.primitive_width() }
}

pub(super) fn each(column: &ArrayRef, mut visit: impl FnMut(Option<Value>)) -> Result<()> {
    let Some(width) = width(column.data_type()) else {
        cast(column, &Arrow::Binary)?
            .as_binary::<i32>()
            .iter()
            .for_each(|bytes| visit(bytes.map(Value::Bytes)));
        return Ok(());
    };
    // Java has one NaN.
    let numbers = match column.data_type() {
        Arrow::Float32 => (column.as_primitive::<Float32Type>())
            .unary(|it| i64::from(if it.is_nan() { 0x7fc0_0000 } else { it.to_bits() as i32 })),
        Arrow::Float64 => (column.as_primitive::<Float64Type>())
            .unary(|it| if it.is_nan() { 0x7ff8 << 48 } else { it.to_bits() as i64 }),
        Arrow::Timestamp(TimeUnit::Nanosecond, _) => {
            cast(column, &Arrow::Int64)?.as_primitive::<Int64Type>().unary(|nanos| nanos.div_euclid(1000))
        }
        _ => cast(column, &Arrow::Int64)?.as_primitive::<Int64Type>().clone(),
    };
    numbers.iter().for_each(|number| visit(number.map(|number| Value::Number(number, width))));
    Ok(())
}
