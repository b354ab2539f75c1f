//! Arithmetic on cells. A result that its column cannot hold is an error.

use arrow::datatypes::i256;

use crate::row::cell;
use crate::{DataType, Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// Adds to `out` the result for two values of a numeric type. Integers divide toward zero, and
/// decimals round half away from it.
pub(super) fn push(
    operation: Operation,
    data_type: &DataType,
    left: &[u8],
    right: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    match data_type {
        // A double is wide enough that rounding twice gives what one operation on floats would.
        DataType::Float => cell::push(out, Some(&(float(operation, left, right) as f32).to_le_bytes())),
        DataType::Double => cell::push(out, Some(&float(operation, left, right).to_le_bytes())),
        _ => {
            let (width, left, right) = (left.len().min(16), cell::integer(left), cell::integer(right));
            if matches!(operation, Operation::Divide) && right == 0 {
                return Err(Error::invalid("a product cannot be retracted by zero"));
            }
            let fits = |value: &i128| match data_type {
                DataType::Decimal { precision, .. } => {
                    value.unsigned_abs() < 10_u128.pow((*precision).into())
                }
                _ => cell::integer(&value.to_le_bytes()[..width]) == *value,
            };
            let value = exact(operation, data_type, left, right).filter(fits).ok_or_else(|| {
                Error::invalid(format!("the result overflows {data_type}; widen the column with ALTER TABLE"))
            })?;
            cell::push(out, Some(&value.to_le_bytes()[..width]));
        }
    }
    Ok(())
}

fn float(operation: Operation, left: &[u8], right: &[u8]) -> f64 {
    let (left, right) = (cell::float(left), cell::float(right));
    match operation {
        Operation::Add => left + right,
        Operation::Subtract => left - right,
        Operation::Multiply => left * right,
        Operation::Divide => left / right,
    }
}

fn exact(operation: Operation, data_type: &DataType, left: i128, right: i128) -> Option<i128> {
    match (operation, data_type) {
        (Operation::Add, _) => left.checked_add(right),
        (Operation::Subtract, _) => left.checked_sub(right),
        (Operation::Multiply, DataType::Decimal { scale, .. }) => {
            rounded(left, right, 10_i128.pow((*scale).into()))
        }
        (Operation::Divide, DataType::Decimal { scale, .. }) => {
            rounded(left, 10_i128.pow((*scale).into()), right)
        }
        (Operation::Multiply, _) => left.checked_mul(right),
        (Operation::Divide, _) => left.checked_div(right),
    }
}

/// `left * right / divisor`, to the nearest whole number.
fn rounded(left: i128, right: i128, divisor: i128) -> Option<i128> {
    let [left, right, divisor] = [left, right, divisor].map(i256::from_i128);
    let product = left.checked_mul(right)?;
    let half = divisor.checked_abs()? >> 1_u8;
    let nudged = if product.is_negative() { product.checked_sub(half) } else { product.checked_add(half) };
    nudged?.checked_div(divisor)?.to_i128()
}
