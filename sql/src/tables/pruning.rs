//! Which buckets can hold the rows that a query's filters let through.

use std::collections::HashSet;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use lough_common::{BucketId, Field, Table, routing};

use crate::failure::Result;

/// Past this many keys, hashing them costs more than it is likely to save.
const MOST_KEYS: usize = 65_536;

/// Whether the filter lists the values that some column of the bucket key may have.
pub fn constrains_key(table: &Table, filter: &Expr) -> bool {
    key_fields(table).any(|field| allowed_values(field, filter).is_some())
}

/// The buckets of all rows that pass every filter, or `None` if they could be in any.
pub fn buckets(table: &Table, filters: &[Expr]) -> Result<Option<HashSet<BucketId>>> {
    let fewest =
        |field| filters.iter().filter_map(|filter| allowed_values(field, filter)).min_by_key(Vec::len);
    let Some(choices) = key_fields(table).map(fewest).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let keys = choices.iter().fold(1, |keys: usize, values| keys.saturating_mul(values.len()));
    if choices.is_empty() || !(1..=MOST_KEYS).contains(&keys) {
        return Ok(None);
    }
    // Every combination: each column's value changes once the columns before it have been through theirs.
    let mut period = 1;
    let mut columns = Vec::new();
    for values in &choices {
        columns.push(ScalarValue::iter_to_array(
            (0..keys).map(|key| values[key / period % values.len()].clone()),
        )?);
        period *= values.len();
    }
    Ok(Some(routing::buckets_of(&columns, keys, table.bucket_count)?.into_iter().collect()))
}

fn key_fields(table: &Table) -> impl Iterator<Item = &Field> {
    table.bucket_key.iter().map(|&column| &table.schema.fields()[column])
}

/// The values in `field = 1`, `field IN (1, 2)`, or several of those joined by `OR`.
fn allowed_values<'a>(field: &Field, filter: &'a Expr) -> Option<Vec<&'a ScalarValue>> {
    let is_field = |side: &Expr| matches!(side, Expr::Column(column) if column.name == field.name);
    let mut operands = Vec::new();
    for alternative in split_binary(filter, Operator::Or) {
        match alternative {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_field(left) => {
                operands.push(&**right)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_field(right) => {
                operands.push(left)
            }
            Expr::InList(InList { expr, list, negated: false }) if is_field(expr) => operands.extend(list),
            _ => return None,
        }
    }
    // The hash depends on the type, so a value of another type says nothing.
    let data_type = field.data_type.to_arrow();
    operands
        .into_iter()
        .map(|operand| operand.as_literal().filter(|value| value.data_type() == data_type))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int32Array, StringArray};
    use datafusion::logical_expr::{col, lit};
    use lough_common::{DataType, TableDefinition, TableId, TableName};

    use super::*;

    fn pruned(filters: &[Expr]) -> Option<HashSet<BucketId>> {
        let fields = [Field::new("id", DataType::Int), Field::new("city", DataType::String)];
        let definition = TableDefinition::new(fields).primary_key(["city", "id"]).option("bucket", 1000);
        buckets(&Table::new(TableId(1), TableName::new("db", "t"), definition, 0).unwrap(), filters).unwrap()
    }

    #[test]
    fn keeps_the_bucket_of_every_combination_of_values() {
        let ids = col("id").in_list(vec![lit(1), lit(2)], false);
        let cities = col("city").eq(lit("Cork")).or(lit("Derry").eq(col("city")));
        let keys: [ArrayRef; 2] = [
            Arc::new(StringArray::from(vec!["Cork", "Cork", "Derry", "Derry"])),
            Arc::new(Int32Array::from(vec![1, 2, 1, 2])),
        ];
        let expected = routing::buckets_of(&keys, 4, 1000).unwrap();
        assert_eq!(pruned(&[ids, cities]), Some(expected.into_iter().collect()));
    }

    #[test]
    fn rules_nothing_out_unless_the_whole_key_is_listed() {
        let city = col("city").eq(lit("Cork"));
        for id in [
            lit(true),
            col("id").gt(lit(1)),
            col("id").eq(lit(1_i64)),
            col("id").in_list(vec![lit(1)], true),
            col("id").eq(lit(1)).or(city.clone()),
        ] {
            assert_eq!(pruned(&[city.clone(), id]), None);
        }
    }
}
