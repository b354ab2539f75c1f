//! A `WHERE` clause on its own, for rows that do not come from a query.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use lough_common::Error;

use crate::failure::{Failure, Result};
use crate::planning::{self, Planner};
use crate::syntax;

static STATE: LazyLock<SessionState> = LazyLock::new(|| planning::state(Arc::default()));

/// A SQL condition on the columns of single rows.
#[derive(Clone, Debug)]
pub struct RowFilter {
    condition: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
}

impl RowFilter {
    /// A filter for rows that have exactly this schema's columns.
    pub fn new(expression: &str, schema: &SchemaRef) -> Result<Self, Error> {
        let (planner, columns, condition) = plan(expression, schema)?;
        Ok(Self { condition: planner.compile(condition, &columns)?, schema: schema.clone() })
    }

    /// The columns that the expression reads, in the schema's order.
    pub fn columns(expression: &str, schema: &SchemaRef) -> Result<Vec<String>, Error> {
        let (_, _, condition) = plan(expression, schema)?;
        let read = condition.column_refs();
        let names = schema.fields().iter().map(|field| field.name());
        Ok(names.filter(|&name| read.iter().any(|column| column.name == *name)).cloned().collect())
    }

    /// Whether each row matches. As in `WHERE`, a condition that is null does not; the result has no nulls.
    pub fn matches(&self, rows: &RecordBatch) -> Result<BooleanArray, Error> {
        let expected = self.schema.fields().iter().map(|field| field.data_type());
        if !expected.eq(rows.columns().iter().map(|column| column.data_type())) {
            return Err(Error::invalid("the rows do not have the columns that the filter was made for"));
        }
        let verdicts = self.condition.evaluate(rows).and_then(|value| value.into_array(rows.num_rows()));
        let verdicts = verdicts.map_err(Failure::from)?;
        let verdicts =
            verdicts.as_boolean_opt().ok_or_else(|| Error::internal("a filter gave no booleans"))?;
        Ok(if verdicts.null_count() > 0 { prep_null_mask_filter(verdicts) } else { verdicts.clone() })
    }
}

fn plan(expression: &str, schema: &SchemaRef) -> Result<(Planner, DFSchema, Expr)> {
    let (planner, columns) = (Planner::new(&STATE, Default::default()), DFSchema::try_from(schema.clone())?);
    let condition = planner.expression(syntax::parse_condition(expression)?, &columns)?;
    match condition.get_type(&columns)? {
        DataType::Boolean => Ok((planner, columns, condition)),
        _ => Err(Failure::invalid(format!("{expression:?} is not a condition; compare it with something"))),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};

    use super::*;

    fn rows() -> RecordBatch {
        let columns: [(&str, ArrayRef); 3] = [
            ("userId", Arc::new(Int64Array::from(vec![1, 2, i64::MAX]))),
            ("city", Arc::new(StringArray::from(vec![Some("Cork"), None, Some("Derry")]))),
            ("score", Arc::new(Float64Array::from(vec![0.1, 1e300, 0.9999999999999999]))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    }

    fn matching(expression: &str) -> Result<Vec<usize>, Error> {
        let verdicts = RowFilter::new(expression, &rows().schema())?.matches(&rows())?;
        assert_eq!(verdicts.null_count(), 0);
        Ok(verdicts.values().set_indices().collect())
    }

    #[test]
    fn matches_as_where_does() {
        assert_eq!(matching("UPPER(city) <> 'CORK'").unwrap(), [2]);
        assert_eq!(matching("userId IN (1, 2) AND COALESCE(city, '') = ''").unwrap(), [1]);
        assert_eq!(matching("now() > TIMESTAMP '2020-01-01 00:00:00'").unwrap(), [0, 1, 2]);
    }

    #[test]
    fn a_double_equals_the_literal_that_spells_it() {
        assert_eq!(matching("score = 0.1 OR score = 1e300").unwrap(), [0, 1]);
        assert_eq!(matching("score = 0.9999999999999999").unwrap(), [2]);
    }

    #[test]
    fn names_the_columns_that_it_reads() {
        let columns = RowFilter::columns("score > 1 OR `userId` = 2", &rows().schema()).unwrap();
        assert_eq!(columns, ["userId", "score"]);
    }

    #[test]
    fn says_what_is_wrong_with_a_condition() {
        for (expression, words) in [
            ("userid = 1", "write `userId`"),
            ("userId", "not a condition"),
            ("userId = 1; DROP TABLE t", "expected the end"),
            ("userId + 1 > 0", "wider type"),
            ("userId IN (SELECT 1)", "one row at a time"),
            ("sum(userId) > 1", "one row at a time"),
        ] {
            let error = matching(expression).unwrap_err().to_string();
            assert!(error.contains(words), "{expression}: {error}");
        }
    }

    #[test]
    fn the_deepest_conditions_fit_an_ordinary_stack() {
        let chain = (2..1200).map(|id| format!("userId = {id}")).collect::<Vec<_>>().join(" OR ");
        assert_eq!(matching(&chain).unwrap(), [1]);
        assert_eq!(matching(&format!("score{} > 1e299", " + 1".repeat(60))).unwrap(), [1]);
        assert!(
            matching(&format!("1{} > 0", "+1".repeat(2400))).unwrap_err().to_string().contains("at most")
        );
    }
}
