//! Makes `sum` of integers and decimals fail where DataFusion's would wrap.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::optimizer::AnalyzerRule;

/// The most digits that leave a 128-bit total room for ten billion terms of the largest size.
const ROOMY_DIGITS: u8 = DECIMAL128_MAX_PRECISION - 10;

/// Adds up in a type with room to spare, and casts the total back. It must run after type coercion.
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
            narrow => cast(column, narrow.clone()).alias_qualified(table.cloned(), field.name()),
        }
    });
    let narrowed: Vec<Expr> = narrowed.collect();
    Ok(Transformed::yes(LogicalPlanBuilder::from(node).project(narrowed)?.build()?))
}

fn widen(mut expression: Expr, columns: &DFSchema) -> Transformed<Expr> {
    let arguments = match &mut expression {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args[..],
        Expr::WindowFunction(call) if call.fun.name() == "sum" && takes_decimals(&call.params) => {
            &mut call.params.args[..]
        }
        _ => &mut [],
    };
    let [term] = arguments else { return Transformed::no(expression) };
    let wider = match term.get_type(columns) {
        Ok(integer) if integer.is_integer() => DataType::Decimal128(ROOMY_DIGITS, 0),
        // The cast back checks the digits only if the total's type has more of them than the result's.
        Ok(DataType::Decimal128(digits, scale)) if digits > ROOMY_DIGITS => {
            DataType::Decimal256(digits, scale)
        }
        _ => return Transformed::no(expression),
    };
    *term = cast(std::mem::take(term), wider);
    Transformed::yes(expression)
}

/// Over a frame that moves, DataFusion has `sum(DISTINCT ...)` for `BIGINT` alone.
fn takes_decimals(window: &WindowFunctionParams) -> bool {
    let frame = &window.window_frame;
    !window.distinct || (frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded())
}
