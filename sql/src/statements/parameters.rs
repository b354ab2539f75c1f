//! Statements with `?` or `$1`: what they take and give, and running them with values.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::sql::sqlparser::ast::{Expr, Value, ValueWithSpan};
use lough_common::service::SqlOutput;

use super::insert::{given_fields, take_values};
use super::{Call, counted};
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::syntax::{self, Parsed, Selection, Statement, When};

/// The type of each parameter whose place tells it, by its name.
type Types = HashMap<String, DataType>;

impl Call {
    /// Runs the one statement for each row of values.
    pub(super) async fn run_with(&mut self, text: &str, values: &RecordBatch) -> Result<()> {
        let count = syntax::parameter_count(text)?;
        if count != values.num_columns() {
            let (wanted, given) = (counted(count, "parameter"), counted(values.num_columns(), "value"));
            return Err(Failure::invalid(format!("the statement has {wanted}, and is given {given}")));
        }
        let Parsed { statement, reads } = only(text)?;
        // Tables are opened once for a write, so one that travels in time has to run for each row.
        let is_one_write = match statement {
            Statement::Insert(mut insert) if reads.iter().all(|read| matches!(read.when, When::Now)) => {
                insert.partition.is_empty() && take_values(&mut insert.source).is_some()
            }
            _ => false,
        };
        let step = if is_one_write { values.num_rows().max(1) } else { 1 };
        for row in (0..values.num_rows()).step_by(step) {
            self.bindings = Some(values.slice(row, step));
            let summary = self.run_statement(only(text)?).await?;
            self.output.end(summary).await?;
        }
        Ok(())
    }

    /// Sends the one statement's columns, and then its parameters. One whose type nothing tells is text.
    pub(super) async fn describe_statement(&mut self, text: &str) -> Result<()> {
        let (parsed, count) = (only(text)?, syntax::parameter_count(text)?);
        let (mut columns, mut types) = (Fields::empty(), Types::new());
        match parsed.statement {
            Statement::Query { query, explain } => {
                let planner = self.planner(parsed.reads, None).await?;
                let mut plan = planner.query(query)?;
                types = types_in(&plan)?;
                if let Some(explain) = explain {
                    plan = plan.explain(explain.verbose, explain.analyze)?;
                }
                columns = planner.columns(plan.build()?)?.fields().clone();
            }
            Statement::ShowDatabases { .. }
            | Statement::ShowTables { .. }
            | Statement::ShowCreateTable { .. }
            | Statement::ShowPartitions { .. }
            | Statement::Describe { .. } => columns = self.columns_of(parsed).await?,
            Statement::Use { .. } => {
                return Err(Failure::unsupported(
                    "USE by itself",
                    "send the `database` header with each call",
                ));
            }
            _ if count > 0 => types = self.types_of_change(parsed).await?,
            _ => {}
        }
        let parameter = |number| {
            let name = format!("${number}");
            Field::new(&name, types.get(&name).cloned().unwrap_or(DataType::Utf8), true)
        };
        self.output.columns(&columns).await?;
        self.output.columns(&(1..=count).map(parameter).collect()).await?;
        self.output.end(None).await
    }

    /// Of a statement that only lists something, by running it aside.
    async fn columns_of(&mut self, parsed: Parsed) -> Result<Fields> {
        let (aside, mut pieces) = Output::channel();
        let output = std::mem::replace(&mut self.output, aside);
        let run = async {
            let outcome = self.run_statement(parsed).await;
            self.output = output;
            outcome
        };
        let mut columns = Fields::empty();
        let watch = async {
            while let Some(SqlOutput::Rows(rows)) = pieces.recv().await {
                columns = rows.schema().fields().clone();
            }
        };
        tokio::join!(run, watch).0.map(|_| columns)
    }

    async fn types_of_change(&self, Parsed { statement, reads }: Parsed) -> Result<Types> {
        let (planner, mut types) = (self.planner(reads, None).await?, Types::new());
        let (Selection { table, alias, condition }, assignments) = match statement {
            Statement::Insert(mut insert) => {
                let Some(rows) = take_values(&mut insert.source) else {
                    return types_in(&planner.query(insert.source)?);
                };
                let table = self.catalog.table(&self.catalog.name(&insert.table)?).await?;
                let fixed = insert.partition.iter().filter_map(|(name, value)| value.as_ref().map(|_| name));
                let fields = given_fields(&table, &insert.columns, &Vec::from_iter(fixed))?;
                let values = rows.iter().flat_map(|row| row.iter().zip(&fields));
                return Ok(values
                    .filter_map(|(value, field)| Some((placeholder(value)?, field.data_type.to_arrow())))
                    .collect());
            }
            Statement::Update { rows, assignments } => (rows, assignments),
            Statement::Delete { rows } => (rows, Vec::new()),
            _ => return Ok(types),
        };
        let mut plan = planner.scan(table)?;
        if let Some(alias) = alias {
            plan = plan.alias(TableReference::bare(alias))?;
        }
        let schema = plan.schema().clone();
        for (column, value) in &assignments {
            types.extend(
                placeholder(value)
                    .zip(schema.field_with_unqualified_name(column).ok().map(|it| it.data_type().clone())),
            );
        }
        if let Some(condition) = condition {
            types.extend(types_in(&plan.filter(planner.expression(*condition, &schema)?)?)?);
        }
        Ok(types)
    }
}

fn only(text: &str) -> Result<Parsed> {
    let [parsed] = syntax::parse_statements(text)?
        .try_into()
        .map_err(|_| Failure::invalid("send one statement at a time"))?;
    Ok(parsed)
}

fn types_in(plan: &LogicalPlanBuilder) -> Result<Types> {
    Ok(plan
        .plan()
        .get_parameter_types()?
        .into_iter()
        .filter_map(|(name, data_type)| Some((name, data_type?)))
        .collect())
}

fn placeholder(value: &Expr) -> Option<String> {
    if let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = value {
        Some(name.clone())
    } else {
        None
    }
}
