//! Fields of a `ROW` column, as in `address.city`.

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, Result, TableReference};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};

/// Takes a field's name in any letter case. DataFusion's error for the wrong case would not give the
/// right one, and it discards any error from here.
#[derive(Debug)]
pub struct RowFields;

impl ExprPlanner for RowFields {
    fn plan_compound_identifier(
        &self,
        column: &Field,
        table: Option<&TableReference>,
        path: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let (mut value, mut field) = (Expr::Column(Column::from((table, column))), column);
        for name in path {
            let Some(inner) = find(field.data_type(), name) else {
                return Ok(PlannerResult::Original(Vec::new()));
            };
            (value, field) = (get_field(value, inner.name().as_str()), inner);
        }
        Ok(PlannerResult::Planned(value))
    }
}

fn find<'a>(row: &'a DataType, name: &str) -> Option<&'a Field> {
    let DataType::Struct(fields) = row else { return None };
    let mut alike = fields.iter().filter(|field| field.name().to_lowercase() == name.to_lowercase());
    match (alike.next(), alike.next()) {
        (Some(only), None) => Some(only),
        _ => fields.find(name).map(|(_, exact)| exact.as_ref()),
    }
}
