//! DataFusion, set up for Lough, and one statement's use of it.

mod coercion;
mod context;
mod digits;
mod json;
mod numbers;
mod rewrite;
mod row_fields;
mod sums;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, ParamValues, ScalarValue};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion::optimizer::Analyzer;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::Error;

use crate::failure::{Failure, Result};
use crate::tables::{Sources, allow_lookups};
use coercion::{COMMON_TYPES, ResultTypes};
use numbers::EXACT_NUMBERS;
use row_fields::RowFields;

/// The functions, rules and settings that all statements share. Clones are cheap.
pub fn state(resources: Arc<RuntimeEnv>) -> SessionState {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.execution.time_zone = "UTC".parse().ok();
    // The pool leaves room for merges. Setting some aside for each sort would fail a query of many small ones.
    options.execution.sort_spill_reservation_bytes = 0;
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(COMMON_TYPES));
    rules.push(Arc::new(EXACT_NUMBERS));
    rules.push(Arc::new(sums::ExactSums));
    let mut state = SessionStateBuilder::new_with_default_features();
    state.scalar_functions().get_or_insert_default().extend(json::functions());
    let planners = state.expr_planners().get_or_insert_default();
    planners.insert(0, Arc::new(ResultTypes));
    planners.insert(0, Arc::new(RowFields));
    state.with_config(config).with_runtime_env(resources).with_analyzer_rules(rules).build()
}

/// Plans and runs the parts of one statement. They all see one `now()` and one moment of each table.
pub struct Planner {
    state: SessionState,
    pub sources: Sources,
    /// The values of `$1` and so on, if there are any.
    parameters: Option<ParamValues>,
    /// Knows their types.
    context: PlannerContext,
}

impl Planner {
    pub fn new(state: &SessionState, sources: Sources) -> Self {
        let mut state = state.clone();
        state.mark_start_execution();
        Self { state, sources, parameters: None, context: PlannerContext::new() }
    }

    /// Gives the parameters the values of one row.
    pub fn bind(&mut self, rows: &RecordBatch, row: usize) -> Result<()> {
        let values = rows.columns().iter().map(|column| ScalarValue::try_from_array(column, row));
        let values: Vec<_> = values.collect::<Result<_, _>>()?;
        let field = |value: &ScalarValue| Some(Arc::new(Field::new("", value.data_type(), true)));
        self.context =
            PlannerContext::new().with_prepare_param_data_types(values.iter().map(field).collect());
        self.parameters = (!values.is_empty()).then(|| values.into());
        Ok(())
    }

    pub fn query(&self, query: Box<ast::Query>) -> Result<LogicalPlanBuilder> {
        let query = ast::Statement::Query(query);
        let plan =
            SqlToRel::new(self).sql_statement_to_plan_with_context(query, &mut self.context.clone())?;
        Ok(match &self.parameters {
            Some(values) => plan.replace_params_with_values(values)?.into(),
            None => plan.into(),
        })
    }

    pub fn scan(&self, table: TableReference) -> Result<LogicalPlanBuilder> {
        let source = self.sources.get(&table)?;
        Ok(LogicalPlanBuilder::scan(table, source, None)?)
    }

    pub fn expression(&self, expression: ast::Expr, columns: &DFSchema) -> Result<Expr> {
        let expression = SqlToRel::new(self).sql_to_expr(expression, columns, &mut self.context.clone())?;
        let Some(values) = &self.parameters else {
            return Ok(expression);
        };
        // As a plan, since its subqueries may have parameters too.
        let input = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: false,
            schema: Arc::new(columns.clone()),
        });
        let bound = LogicalPlan::Projection(Projection::try_new(vec![expression], input.into())?);
        let bound = bound.replace_params_with_values(values)?;
        Ok(bound.expressions().remove(0).unalias())
    }

    /// Runs the statement's main query. Nothing may read its tables after this.
    pub async fn run(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        let plan = self.state.optimize(&plan)?;
        allow_lookups(&plan)?;
        let mut rows = execute(&self.state, &plan).await?;
        let first = rows.next().await;
        // A hash join cannot spill. One that sorts can, and nothing has been given out yet.
        if let Some(Err(error)) = &first
            && matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
        {
            drop(rows);
            let mut state = self.state.clone();
            state.config_mut().options_mut().optimizer.prefer_hash_join = false;
            return execute(&state, &plan).await;
        }
        let (schema, rest) = (rows.schema(), first.is_some().then_some(rows));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            stream::iter(first).chain(stream::iter(rest).flatten()),
        )))
    }

    /// The columns that a query gives.
    pub fn columns(&self, plan: LogicalPlan) -> Result<SchemaRef> {
        let analyzed =
            self.state.analyzer().execute_and_check(plan.clone(), self.state.config_options(), |_, _| {});
        // Until parameters have values, not every type can be worked out.
        Ok(analyzed.unwrap_or(plan).schema().inner().clone())
    }

    /// The value of an expression that reads no column. Only one that does not fold costs a query.
    pub async fn value(&self, expression: ast::Expr) -> Result<ScalarValue> {
        let no_columns = DFSchema::empty();
        let expression = self.expression(expression, &no_columns)?;
        if let Expr::Literal(value, _) = expression {
            return Ok(value);
        }
        if !needs_query(&expression)?
            && let Expr::Literal(value, _) = self.fold(expression.clone(), &no_columns)?
        {
            return Ok(value);
        }
        let plan = LogicalPlanBuilder::empty(true).project([expression])?.build()?;
        let mut result = execute(&self.state, &self.state.optimize(&plan)?).await?;
        while let Some(rows) = result.try_next().await? {
            if rows.num_rows() > 0 {
                return Ok(ScalarValue::try_from_array(rows.column(0), 0)?);
            }
        }
        Err(Error::invalid("an expression in VALUES gives no value").into())
    }

    /// An expression that is evaluated on rows outside any query.
    pub fn compile(&self, expression: Expr, columns: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        if needs_query(&expression)? {
            let reason = "a filter sees one row at a time";
            return Err(Failure::unsupported("a subquery, an aggregate or a window", reason));
        }
        Ok(self.state.create_physical_expr(self.fold(expression, columns)?, columns)?)
    }

    /// Does to a lone expression what the analyzer and the optimizer do to those of a plan.
    fn fold(&self, expression: Expr, columns: &DFSchema) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(columns.clone()))
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let coerced = simplifier.coerce(COMMON_TYPES.expression(expression, columns)?, columns)?;
        Ok(simplifier.simplify(EXACT_NUMBERS.expression(coerced, columns)?)?)
    }
}

async fn execute(state: &SessionState, optimized: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    let plan = state.query_planner().create_physical_plan(optimized, state).await?;
    // Only scans give way by themselves, and a join can make rows for hours out of one batch of theirs.
    let plan = plan.transform_up(|node| {
        Ok(match node.children().len() {
            0 | 1 => Transformed::no(node),
            _ => Transformed::yes(Arc::new(CooperativeExec::new(node)) as _),
        })
    })?;
    Ok(execute_stream(plan.data, state.task_ctx())?)
}

/// Whether the expression has a subquery, an aggregate or a window.
pub fn needs_query(expression: &Expr) -> Result<bool> {
    use Expr::{AggregateFunction, Exists, InSubquery, ScalarSubquery, SetComparison, WindowFunction};
    Ok(expression.exists(|part| {
        Ok(matches!(
            part,
            ScalarSubquery(_)
                | InSubquery(_)
                | Exists(_)
                | SetComparison(_)
                | AggregateFunction(_)
                | WindowFunction(_)
        ))
    })?)
}
