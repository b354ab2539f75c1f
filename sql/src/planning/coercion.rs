//! Picks the common type of operands where DataFusion's choice cannot hold their values.
//!
//! It would make a float and a decimal both `DECIMAL(30, 15)`, so `reading > 0.5` would fail on a large
//! reading and take a tiny one for zero. It would compare a timestamp with text, a date or `now()` in
//! nanoseconds, which end in 2262, so the usual `valid_to` of 9999-12-31 would fail.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::{Case, InList, ScalarFunction};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawScalarExpr};
use datafusion::logical_expr::{
    Between, BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Union, cast,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::rewrite::Rewrite;
use crate::syntax::has_nanoseconds;

/// Functions that bring all their arguments to one type.
const UNIFYING: [&str; 6] = ["coalesce", "greatest", "least", "make_array", "nullif", "nvl"];

/// Settles the types of results while SQL is first planned, because `VALUES`, recursive queries and
/// references from subqueries keep the types that they see then.
#[derive(Debug)]
pub struct ResultTypes;

impl ExprPlanner for ResultTypes {
    fn plan_binary_op(
        &self,
        mut operation: RawBinaryExpr,
        columns: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Modulo, Multiply, NotEq, Plus};
        if matches!(
            operation.op,
            Plus | Minus | Multiply | Divide | Modulo | Eq | NotEq | Lt | LtEq | Gt | GtEq
        ) {
            unify(vec![&mut operation.left, &mut operation.right], columns);
        }
        Ok(PlannerResult::Original(operation))
    }

    fn plan_scalar(
        &self,
        mut call: RawScalarExpr,
        columns: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        if call.func.name() == "now" {
            let microseconds = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
            return Ok(PlannerResult::Planned(cast(call.func.call(call.args), microseconds)));
        }
        if UNIFYING.contains(&call.func.name()) {
            unify(call.args.iter_mut().collect(), columns);
        }
        Ok(PlannerResult::Original(call))
    }
}

/// Settles the rest, for which the SQL planner has no hook. It must run before DataFusion's own coercion.
pub const COMMON_TYPES: Rewrite = Rewrite { name: "common_types", node: in_union, part: in_expression };

fn in_expression(mut expression: Expr, columns: &DFSchema) -> Expr {
    // DataFusion takes an integer as seconds only in a cast to nanoseconds, and otherwise as the type's unit.
    if let Expr::Cast(Cast { expr: operand, field }) = &mut expression
        && let DataType::Timestamp(_, zone) = field.data_type()
        && operand.get_type(columns).is_ok_and(|data_type| data_type.is_integer())
    {
        **operand = cast(std::mem::take(&mut **operand), DataType::Timestamp(TimeUnit::Second, zone.clone()));
    }
    peers(&mut expression).into_iter().for_each(|peers| unify(peers, columns));
    expression
}

/// Casts decimals that meet a float, text and dates that meet a timestamp, and times that meet finer ones.
fn unify(peers: Vec<&mut Expr>, columns: &DFSchema) {
    let types: Vec<_> = peers.iter().map(|peer| peer.get_type(columns).unwrap_or(DataType::Null)).collect();
    let float = types.iter().filter(|peer| peer.is_floating()).max_by_key(|float| float.primitive_width());
    let timestamp = types.iter().find_map(|peer| match peer {
        DataType::Timestamp(_, zone) => Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())),
        _ => None,
    });
    let in_nanoseconds =
        types.iter().any(|peer| matches!(peer, DataType::Timestamp(TimeUnit::Nanosecond, _)));
    let fine_time = types.iter().find(|peer| matches!(peer, DataType::Time64(_)));
    for (peer, data_type) in peers.into_iter().zip(&types) {
        let target = match peer.as_literal() {
            // A literal takes the float's own width, so that it equals a value that was inserted as it.
            Some(_) if data_type.is_decimal() => float.cloned(),
            None if data_type.is_decimal() => float.and(Some(DataType::Float64)),
            Some(value) if value.try_as_str().flatten().is_some_and(|text| !has_nanoseconds(text)) => {
                timestamp.clone()
            }
            // Microseconds would drop digits that can decide the comparison.
            _ if *data_type == DataType::Date32 && !in_nanoseconds => timestamp.clone(),
            _ if matches!(data_type, DataType::Time32(_)) => fine_time.cloned(),
            _ => None,
        };
        if let Some(target) = target {
            *peer = cast(std::mem::take(peer), target);
        }
    }
}

/// The groups of operands that will be brought to one type.
fn peers(expression: &mut Expr) -> Vec<Vec<&mut Expr>> {
    match expression {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.is_numerical_operators() || is_comparison(*op) =>
        {
            vec![vec![left, right]]
        }
        Expr::Between(Between { expr, low, high, .. }) => vec![vec![expr, low, high]],
        Expr::InList(InList { expr, list, .. }) => vec![list.iter_mut().chain([&mut **expr]).collect()],
        Expr::Case(Case { expr, when_then_expr, else_expr }) => {
            let branches = when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then));
            let (mut tests, mut results): (Vec<_>, Vec<_>) = branches.unzip();
            tests.extend(expr.as_deref_mut());
            results.extend(else_expr.as_deref_mut());
            vec![tests, results]
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) if UNIFYING.contains(&func.name()) => {
            vec![args.iter_mut().collect()]
        }
        _ => Vec::new(),
    }
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn in_union(node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Union(Union { inputs, schema }) = node else { return Ok(node) };
    let has_float = |column: usize| {
        inputs.iter().any(|input| {
            input.schema().fields().get(column).is_some_and(|field| field.data_type().is_floating())
        })
    };
    let has_float: Vec<bool> = (0..schema.fields().len()).map(has_float).collect();
    let as_floats = |input: Arc<LogicalPlan>| {
        let columns = || input.schema().iter().zip(&has_float);
        if !columns().any(|((_, field), &has_float)| has_float && field.data_type().is_decimal()) {
            return Ok(input);
        }
        let values = columns().map(|((table, field), &has_float)| {
            let column = Expr::from((table, field));
            if has_float && field.data_type().is_decimal() {
                return cast(column, DataType::Float64).alias_qualified(table.cloned(), field.name());
            }
            column
        });
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(values.collect(), input.clone())?)))
    };
    let inputs = inputs.into_iter().map(as_floats).collect::<Result<_>>()?;
    if !has_float.contains(&true) {
        return Ok(LogicalPlan::Union(Union { inputs, schema }));
    }
    Union::try_new_with_loose_types(inputs).map(LogicalPlan::Union)
}
