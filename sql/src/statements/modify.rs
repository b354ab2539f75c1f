//! `UPDATE` and `DELETE`: a query for the rows, whose result is written back past the merge engine.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use lough_common::{Changes, RowKind, Table};

use super::assign::assign;
use super::moved_keys::MovedKeys;
use super::{Call, written_columns};
use crate::failure::{Failure, Result};
use crate::planning::Planner;
use crate::syntax::{Reads, Selection};

/// A column to write, and its new value if it gets one.
type Written = (usize, Option<ast::Expr>);

impl Call {
    pub(super) async fn update(
        &self,
        rows: Selection,
        assignments: Vec<(String, ast::Expr)>,
        reads: Reads,
    ) -> Result<String> {
        let table = self.keyed_table(&rows, "updated").await?;
        let mut columns: Vec<Written> =
            (0..table.schema.fields().len()).map(|column| (column, None)).collect();
        let positions = written_columns(&table, assignments.iter().map(|(name, _)| name))?;
        for (column, (_, value)) in positions.into_iter().zip(assignments) {
            columns[column].1 = Some(value);
        }
        let count = self.write_back(&table, rows, columns, RowKind::UpdateAfter, reads).await?;
        self.output.changed(count, "updated").await
    }

    pub(super) async fn delete(&self, rows: Selection, reads: Reads) -> Result<String> {
        let table = self.keyed_table(&rows, "deleted").await?;
        let key = table.schema.primary_key().iter().map(|&column| (column, None)).collect();
        let count = self.write_back(&table, rows, key, RowKind::Delete, reads).await?;
        self.output.changed(count, "deleted").await
    }

    async fn keyed_table(&self, rows: &Selection, verb: &str) -> Result<Arc<Table>> {
        let table = self.catalog.table(&self.catalog.name(&rows.table)?).await?;
        if !table.is_keyed() {
            return Err(Failure::invalid(format!(
                "{} has no primary key, so its rows are only appended and cannot be {verb}; use a table with a key",
                table.name
            )));
        }
        Ok(table)
    }

    /// Writes the selected rows as changes of one kind, and counts them.
    async fn write_back(
        &self,
        table: &Arc<Table>,
        rows: Selection,
        mut columns: Vec<Written>,
        kind: RowKind,
        reads: Reads,
    ) -> Result<usize> {
        // Other writers are held back before the table is read, or a write in between would be undone.
        let mut transaction = self.catalog.client.begin_exclusive(table).await?;
        let planner = self.planner(reads, Some(table)).await?;

        // Where the key is set, the query also gives each row's old key, after the columns to write.
        let (key, width) = (table.schema.primary_key(), columns.len());
        let sets_key = columns.iter().any(|(column, value)| value.is_some() && key.contains(column));
        let mut moved =
            sets_key.then(|| MovedKeys::new(table, &self.state.runtime_env().memory_pool)).transpose()?;
        if sets_key {
            columns.extend(key.iter().map(|&column| (column, None)));
        }

        let mut plan = planner.scan(rows.table)?;
        if let Some(alias) = rows.alias {
            plan = plan.alias(TableReference::bare(alias))?;
        }
        let schema = plan.schema().clone();
        if let Some(condition) = rows.condition {
            plan = plan.filter(planner.expression(*condition, &schema)?)?;
        }
        let fields = table.schema.fields();
        let targets: Vec<_> =
            columns[..width].iter().map(|(column, value)| (&fields[*column], value.is_some())).collect();
        let values = columns
            .into_iter()
            .map(|(column, value)| value_of(&planner, &schema, &fields[column].name, value));
        let values =
            (0..).zip(values).map(|(position, value)| Ok(value?.alias(format!("_written_{position}"))));
        let mut result = planner.run(plan.project(values.collect::<Result<Vec<_>>>()?)?.build()?).await?;

        // A column that is not set is written back bit for bit.
        let changes = |rows: &RecordBatch| -> Result<Changes> {
            let columns = rows.columns().iter().zip(&targets).map(|(column, &(field, is_set))| {
                Ok((&field.name, if is_set { assign(column, field)? } else { column.clone() }))
            });
            let rows = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?;
            let kinds = vec![kind; rows.num_rows()];
            Ok(Changes::new(rows, kinds)?)
        };
        // A value of the wrong type is an error even if no row is selected.
        changes(&RecordBatch::new_empty(result.schema()))?;
        let mut count = 0;
        while let Some(rows) = result.try_next().await? {
            count += rows.num_rows();
            let changes = changes(&rows)?;
            if let Some(moved) = &mut moved {
                moved.note(&rows.columns()[width..], changes.rows().project(key)?.columns())?;
            }
            transaction.overwrite(changes).await?;
        }
        if let Some(moved) = moved {
            moved.settle(&self.catalog.client, &mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(count)
    }
}

fn value_of(planner: &Planner, schema: &DFSchema, column: &str, value: Option<ast::Expr>) -> Result<Expr> {
    value
        .map_or_else(|| Ok(Column::new_unqualified(column).into()), |value| planner.expression(value, schema))
}
