//! The keys that a query's filters list.
//!
//! Every row that passes the filters has one of the keys, but a row with one of them need not pass.
//! The filters are therefore applied again to whatever is read.

use std::cmp::Reverse;
use std::collections::HashSet;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator};
use lough_common::Table;

use crate::failure::Result;

/// Past this many keys, listing them costs more than it is likely to save.
const MOST_KEYS: usize = 65_536;
const MOST_BYTES: usize = 32 << 20;

/// A value for some of the key's columns. The others may have any.
type Choice = Vec<Option<ScalarValue>>;

/// The distinct values of as many of the first of `columns` as the filters fix, or `None` if they do not
/// fix the very first.
pub fn listed(table: &Table, columns: &[usize], filters: &[Expr]) -> Result<Option<RecordBatch>> {
    let key = Key(table.schema.project(columns)?.arrow().as_ref().clone());
    let choices = filters.iter().fold(key.any(), |choices, filter| both(choices, key.choices(filter)));
    let width = prefix_width(&choices).min(columns.len());
    if width == 0 {
        return Ok(None);
    }
    let schema = key.0.project(&Vec::from_iter(0..width))?.into();
    let prefixes: HashSet<_> = choices.iter().map(|choice| &choice[..width]).collect();
    if prefixes.is_empty() {
        return Ok(Some(RecordBatch::new_empty(schema)));
    }
    let column = |column: usize| {
        ScalarValue::iter_to_array(prefixes.iter().filter_map(|prefix| prefix[column].clone()))
    };
    Ok(Some(RecordBatch::try_new(schema, (0..width).map(column).collect::<Result<_, _>>()?)?))
}

/// How many of the first columns have a value in every choice.
fn prefix_width(choices: &[Choice]) -> usize {
    let width = |choice: &Choice| choice.iter().take_while(|value| value.is_some()).count();
    choices.iter().map(width).min().unwrap_or(usize::MAX)
}

fn size_bytes(choice: &Choice) -> usize {
    choice.iter().flatten().map(ScalarValue::size).sum()
}

fn fixes_nothing(choice: &Choice) -> bool {
    choice.iter().all(Option::is_none)
}

/// The choices of two conditions that are joined by `AND`.
fn both(left: Vec<Choice>, right: Vec<Choice>) -> Vec<Choice> {
    if right.first().is_some_and(fixes_nothing) {
        return left;
    }
    let copied_bytes = |part: &[Choice], times: usize| times * part.iter().map(size_bytes).sum::<usize>();
    if left.len() * right.len() > MOST_KEYS
        || copied_bytes(&left, right.len()) + copied_bytes(&right, left.len()) > MOST_BYTES
    {
        return std::cmp::max_by_key(left, right, |choices| (prefix_width(choices), Reverse(choices.len())));
    }
    let join = |left: &Choice, right: &Choice| -> Option<Choice> {
        let value = |pair: (&Option<ScalarValue>, &Option<ScalarValue>)| match pair {
            (Some(left), Some(right)) if left != right => None,
            (left, right) => Some(left.as_ref().or(right.as_ref()).cloned()),
        };
        left.iter().zip(right).map(value).collect()
    };
    left.iter().flat_map(|left| right.iter().filter_map(move |right| join(left, right))).collect()
}

struct Key(Schema);

impl Key {
    fn any(&self) -> Vec<Choice> {
        vec![vec![None; self.0.fields().len()]]
    }

    fn choices(&self, condition: &Expr) -> Vec<Choice> {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                both(self.choices(left), self.choices(right))
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                self.either(split_binary(condition, Operator::Or).into_iter().map(|part| self.choices(part)))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if left.as_literal().is_some() => {
                self.equal(right, left)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => self.equal(left, right),
            Expr::InList(InList { expr, list, negated: false }) => {
                self.either(list.iter().map(|value| self.equal(expr, value)))
            }
            // These are what `= TRUE` and `= FALSE` are simplified to.
            Expr::Column(_) => self.column_is(condition, &true.into()),
            Expr::Not(operand) => self.column_is(operand, &false.into()),
            _ => self.any(),
        }
    }

    /// The choices of conditions that are joined by `OR`.
    fn either(&self, alternatives: impl Iterator<Item = Vec<Choice>>) -> Vec<Choice> {
        let (mut choices, mut bytes) = (Vec::new(), 0);
        for choice in alternatives.flatten() {
            bytes += size_bytes(&choice);
            if fixes_nothing(&choice) || choices.len() == MOST_KEYS || bytes > MOST_BYTES {
                return self.any();
            }
            choices.push(choice);
        }
        choices
    }

    fn equal(&self, operand: &Expr, value: &Expr) -> Vec<Choice> {
        let Some(value) = value.as_literal() else { return self.any() };
        // The value has the type that the operand is cast to.
        let operand = if let Expr::Cast(Cast { expr, .. }) = operand { expr } else { operand };
        match (operand, value) {
            _ if value.is_null() => Vec::new(),
            // As in `(a, b) IN ((1, 2), (3, 4))`. Rows are cast by name, and their nulls equal each other.
            (Expr::ScalarFunction(ScalarFunction { func, args }), ScalarValue::Struct(row))
                if func.name() == "struct" =>
            {
                let field = |(position, operand): (usize, &Expr)| {
                    let values = row
                        .column_by_name(&format!("c{position}"))
                        .filter(|values| values.logical_null_count() == 0)?;
                    Some(self.column_is(operand, &ScalarValue::try_from_array(values, 0).ok()?))
                };
                args.iter().enumerate().filter_map(field).fold(self.any(), both)
            }
            _ => self.column_is(operand, value),
        }
    }

    /// The choice, if there is one, in which a column equals the value once it is cast to the value's type.
    fn column_is(&self, operand: &Expr, value: &ScalarValue) -> Vec<Choice> {
        let column = operand.try_as_col().and_then(|column| self.0.column_with_name(&column.name));
        let column = column.filter(|(_, field)| is_reversible(field.data_type(), &value.data_type()));
        let Some((position, field)) = column else { return self.any() };
        // A value that is out of the column's range equals no key. One that is rounded finds a row that fails the filter.
        let Some(value) = value.cast_to(field.data_type()).ok().filter(|value| !value.is_null()) else {
            return Vec::new();
        };
        let mut choices = self.any();
        choices[0][position] = Some(value);
        choices
    }
}

/// Whether a cast back gives every value as it was. Otherwise many keys may equal one literal, as `'1'` and
/// `'01'` both equal the number 1.
fn is_reversible(from: &DataType, to: &DataType) -> bool {
    use DataType::{Decimal128, Time32, Time64, Timestamp};
    match (from, to) {
        _ if from == to => true,
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (_, Decimal128(_, scale)) => from.is_integer() && *scale >= 0,
        (Timestamp(from, from_zone), Timestamp(to, to_zone)) => from <= to && from_zone == to_zone,
        (Time32(_), Time64(_)) => true,
        _ => from.is_integer() && to.is_integer(),
    }
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;
    use datafusion::logical_expr::{cast, col, lit};
    use lough_common::{Field, TableDefinition, TableId, TableName};

    use super::*;

    fn keys(filters: &[Expr]) -> Option<Vec<String>> {
        let fields = [
            Field::new("id", lough_common::DataType::Int),
            Field::new("city", lough_common::DataType::String),
        ];
        let definition = TableDefinition::new(fields).primary_key(["city", "id"]);
        let table = Table::new(TableId(1), TableName::new("db", "t"), definition, 0).unwrap();
        let keys = listed(&table, table.schema.primary_key(), filters).unwrap()?;
        let key =
            |row| keys.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect();
        let mut keys: Vec<String> = (0..keys.num_rows()).map(key).collect();
        keys.sort();
        Some(keys)
    }

    fn city(name: &str) -> Expr {
        col("city").eq(lit(name))
    }

    #[test]
    fn lists_each_combination_that_can_pass_once() {
        let ids = col("id").in_list(vec![lit(1), lit(2), lit(1), lit(ScalarValue::Int32(None))], false);
        let cities = city("Cork").or(lit("Bray").eq(col("city")));
        assert_eq!(keys(&[ids, cities]).unwrap(), ["Bray1", "Bray2", "Cork1", "Cork2"]);
        let pairs = city("Cork").and(col("id").eq(lit(1))).or(city("Bray").and(col("id").eq(lit(2))));
        assert_eq!(keys(&[pairs]).unwrap(), ["Bray2", "Cork1"]);
        assert_eq!(keys(&[city("Cork"), city("Bray")]), Some(Vec::new()));
    }

    #[test]
    fn lists_prefixes_where_a_later_column_is_open() {
        for id in [
            col("id").gt(lit(1)),
            col("id").in_list(vec![lit(1)], true),
            col("id").eq(lit(1)).or(city("Cork")),
            cast(col("id"), DataType::Float32).eq(lit(16_777_216_f32)),
            col("id").in_list((0..70_000).map(lit).collect(), false),
        ] {
            assert_eq!(keys(&[city("Cork"), id.clone()]).unwrap(), ["Cork"]);
        }
        assert_eq!(keys(&[col("id").eq(lit(1))]), None);
        assert_eq!(keys(&[city("Cork").or(col("id").eq(lit(1)))]), None);
    }

    #[test]
    fn a_long_value_is_not_copied_for_each_of_many_keys() {
        let (long, ids) = ("x".repeat(1 << 20), col("id").in_list((0..100).map(lit).collect(), false));
        assert_eq!(keys(&[city(&long), ids]).unwrap(), [long]);
    }

    #[test]
    fn a_value_beyond_the_keys_type_lists_nothing() {
        let ids = cast(col("id"), DataType::Int64).in_list(vec![lit(7_i64), lit(1_i64 << 32)], false);
        assert_eq!(keys(&[city("Cork"), ids]).unwrap(), ["Cork7"]);
    }
}
