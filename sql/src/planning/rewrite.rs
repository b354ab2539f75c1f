//! Applies a rule for single expressions to all those of a plan.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

/// A rule that may change the types of a plan's columns, and keeps their names.
#[derive(Debug)]
pub struct Rewrite {
    pub name: &'static str,
    /// Gets each node of a plan, once its inputs are rewritten.
    pub node: fn(LogicalPlan) -> Result<LogicalPlan>,
    /// Gets each part of an expression, once its operands are rewritten.
    pub part: fn(Expr, &DFSchema) -> Expr,
}

impl Rewrite {
    pub fn expression(&self, expression: Expr, columns: &DFSchema) -> Result<Expr> {
        Ok(expression.transform_up(|part| Ok(Transformed::yes((self.part)(part, columns))))?.data)
    }
}

impl AnalyzerRule for Rewrite {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let (columns, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
            let keeping_name = |expression: Expr| {
                let name = names.save(&expression);
                Ok(Transformed::yes(name.restore(self.expression(expression, &columns)?)))
            };
            let node = (self.node)(node)?.map_expressions(|expression| match expression {
                // Each of these is a column of its own.
                Expr::GroupingSet(_) => expression.map_children(keeping_name),
                _ => keeping_name(expression),
            })?;
            node.map_data(LogicalPlan::recompute_schema)
        });
        Ok(rewritten?.data)
    }
}
