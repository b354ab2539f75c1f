//! What a filter implies of single columns, in the terms that the lake's statistics and indexes answer.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{InList, Like};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use lough_common::Schema;
use lough_tiering::{Predicate, Test};

/// A predicate that every row meets which passes the filter.
pub fn implied_by(filter: &Expr, schema: &Schema) -> Predicate {
    translate(filter, schema).unwrap_or_default()
}

fn translate(filter: &Expr, schema: &Schema) -> Option<Predicate> {
    let column = |value: &Expr| schema.position(&value.try_as_col()?.name).ok();
    let test = |value: &Expr, test| Predicate::test(column(value)?, test).ok();
    // Only constants of the column's own type, since a cast may change how they compare.
    let constants = |of: &Expr, values: &[ScalarValue]| -> Option<ArrayRef> {
        let data_type = &schema.fields()[column(of)?].data_type;
        let fits = |value: &ScalarValue| !value.is_null() && value.data_type() == data_type.to_arrow();
        (!data_type.is_nested() && values.iter().all(fits))
            .then(|| ScalarValue::iter_to_array(values.to_vec()).ok())?
    };
    let compare = |of: &Expr, value: ScalarValue, ways: &'static [Ordering]| {
        let value = constants(of, &[value])?;
        test(of, if ways == [Equal] { Test::In(value) } else { Test::Compares(value, ways) })
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (op, left.as_literal(), right.as_literal())
        {
            (Operator::And, ..) => Some(Predicate::all([left, right].map(|side| implied_by(side, schema)))),
            (Operator::Or, ..) => {
                Some(Predicate::either([left, right].map(|side| implied_by(side, schema)).into()))
            }
            (_, None, Some(value)) => compare(left, value.clone(), ways(*op)?),
            (_, Some(value), None) => compare(right, value.clone(), ways(op.swap()?)?),
            _ => None,
        },
        Expr::InList(InList { expr, list, negated: false }) => {
            let values: Option<Vec<_>> = list.iter().map(|value| value.as_literal().cloned()).collect();
            test(expr, Test::In(constants(expr, &values?)?))
        }
        Expr::Like(Like { expr, pattern, negated: false, escape_char: None, case_insensitive: false }) => {
            let start = pattern.as_literal()?.try_as_str()??.split(['%', '_', '\\']).next()?;
            let last = start.chars().next_back()?;
            let after = format!("{}{}", start.strip_suffix(last)?, char::from_u32(u32::from(last) + 1)?);
            Some(Predicate::all([
                compare(expr, start.into(), &[Equal, Greater])?,
                compare(expr, after.into(), &[Less])?,
            ]))
        }
        Expr::IsNull(value) => test(value, Test::Null(true)),
        Expr::IsNotNull(value) => test(value, Test::Null(false)),
        Expr::Column(_) => compare(filter, true.into(), &[Equal]),
        Expr::Not(value) => compare(value, false.into(), &[Equal]),
        _ => None,
    }
}

fn ways(operator: Operator) -> Option<&'static [Ordering]> {
    Some(match operator {
        Operator::Eq => &[Equal],
        Operator::NotEq => &[Less, Greater],
        Operator::Lt => &[Less],
        Operator::LtEq => &[Less, Equal],
        Operator::Gt => &[Greater],
        Operator::GtEq => &[Equal, Greater],
        _ => return None,
    })
}
