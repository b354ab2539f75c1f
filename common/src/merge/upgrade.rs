//! Brings an encoded row from an earlier version of its table to a later one.

use crate::row::cell;
use crate::{DataType, Result, Schema};

pub(super) struct Upgrade {
    earlier_width: usize,
    /// For each column, where the earlier version has it and what becomes of its values.
    columns: Vec<Option<(usize, Widening)>>,
}

#[derive(PartialEq)]
enum Widening {
    None,
    FloatToDouble,
    IntegerToDouble,
    /// To a whole number of so many bytes, in units that are smaller by a factor.
    Integer {
        factor: i128,
        width: usize,
    },
}

impl Upgrade {
    /// `None` if the rows of the two are alike.
    pub fn between(earlier: &Schema, later: &Schema) -> Option<Self> {
        let columns = later.fields().iter().map(|field| {
            let position = earlier.position_of(field.id)?;
            Some((position, Widening::between(&earlier.fields()[position].data_type, &field.data_type)))
        });
        let upgrade = Self { earlier_width: earlier.fields().len(), columns: columns.collect() };
        let unchanged: Vec<_> =
            (0..upgrade.earlier_width).map(|column| Some((column, Widening::None))).collect();
        (upgrade.columns != unchanged).then_some(upgrade)
    }

    pub fn apply(&self, row: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let cells = cell::split(row, self.earlier_width)?;
        for column in &self.columns {
            match column.as_ref().and_then(|(position, widening)| Some((cells[*position]?, widening))) {
                None => cell::push(out, None),
                Some((value, Widening::None)) => cell::push(out, Some(value)),
                Some((value, Widening::FloatToDouble)) => {
                    cell::push(out, Some(&cell::float(value).to_le_bytes()))
                }
                Some((value, Widening::IntegerToDouble)) => {
                    cell::push(out, Some(&(cell::integer(value) as f64).to_le_bytes()));
                }
                Some((value, &Widening::Integer { factor, width })) => {
                    cell::push(out, Some(&cell::integer(value).wrapping_mul(factor).to_le_bytes()[..width]));
                }
            }
        }
        Ok(())
    }
}

impl Widening {
    fn between(from: &DataType, to: &DataType) -> Self {
        let digits_after_point = |data_type: &DataType| match *data_type {
            DataType::Decimal { scale, .. } => u32::from(scale),
            DataType::Timestamp(digits) | DataType::TimestampLtz(digits) => {
                u32::from(digits.max(1)).next_multiple_of(3)
            }
            _ => 0,
        };
        match (from, to, to.to_arrow().primitive_width()) {
            _ if from == to => Self::None,
            (DataType::Float, DataType::Double, _) => Self::FloatToDouble,
            (_, DataType::Double, _) => Self::IntegerToDouble,
            (.., Some(width)) => Self::Integer {
                factor: 10_i128.pow(digits_after_point(to) - digits_after_point(from)),
                width,
            },
            (.., None) => Self::None,
        }
    }
}
