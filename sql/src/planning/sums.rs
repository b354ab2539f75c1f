//! Makes `sum` of integers fail where DataFusion's would wrap.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::optimizer::AnalyzerRule;

/// Adds integers up as 128-bit decimals, and casts the total back. It must run after type coercion.
#[derive(Debug)]
pub struct ExactSums;

impl AnalyzerRule for ExactSums {
    fn name(&self) -> &str {
        "exact_sums"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(in_node)?.data)
    }
}

fn in_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
        return Ok(Transformed::no(node));
    }
    let (declared, columns, names) =
        (node.schema().clone(), merge_schema(&node.inputs()), NamePreserver::new(&node));
    let widened = node.map_expressions(|expression| {
        let name = names.save(&expression);
        let widened = expression.transform_up(|part| Ok(widen(part, &columns)))?;
        Ok(if widened.transformed { widened.update_data(|sum| name.restore(sum)) } else { widened })
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let node = widened.data.recompute_schema()?;
    let narrowed = declared.iter().zip(node.schema().fields()).map(|((table, field), now)| {
        let column = Expr::Column(Column::from((table, field)));
        match field.data_type() {
            same if same == now.data_type() => column,
            integer => cast(column, integer.clone()).alias_qualified(table.cloned(), field.name()),
        }
    });
    let narrowed: Vec<Expr> = narrowed.collect();
    Ok(Transformed::yes(LogicalPlanBuilder::from(node).project(narrowed)?.build()?))
}

fn widen(mut expression: Expr, columns: &DFSchema) -> Transformed<Expr> {
    let arguments = match &mut expression {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args[..],
        Expr::WindowFunction(call) if call.fun.name() == "sum" && !call.params.distinct => {
            &mut call.params.args[..]
        }
        _ => &mut [],
    };
    match arguments {
        [term] if term.get_type(columns).is_ok_and(|data_type| data_type.is_integer()) => {
            *term = cast(std::mem::take(term), DataType::Decimal128(28, 0));
            Transformed::yes(expression)
        }
        _ => Transformed::no(expression),
    }
}
