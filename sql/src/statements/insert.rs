//! `INSERT`.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::concat;
use datafusion::common::ScalarValue;
use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr};
use futures::TryStreamExt;
use lough_common::Field;

use super::assign::assign;
use super::{Call, counted, written_columns};
use crate::failure::{Failure, Result};
use crate::planning::Planner;
use crate::syntax::Insert;

/// Rows of `VALUES` that are evaluated between two chances to cancel the statement.
const VALUES_PER_WRITE: usize = 4096;

impl Call {
    pub(super) async fn insert(&self, mut insert: Insert, reads: Vec<TableReference>) -> Result<String> {
        let table = self.catalog.table(&self.catalog.name(&insert.table)?).await?;
        let all = table.schema.fields();
        let fields: Vec<&Field> = match &insert.columns[..] {
            [] => all.iter().collect(),
            names => written_columns(&table, names)?.into_iter().map(|column| &all[column]).collect(),
        };
        let planner = self.planner(reads).await;
        let mut transaction = self.catalog.client.begin(&table).await?;
        let mut count = 0;
        if let Some(rows) = take_values(&mut insert.source) {
            count = rows.len();
            let mut rows = rows.into_iter();
            while rows.len() > 0 {
                let part = rows.by_ref().take(VALUES_PER_WRITE).collect();
                transaction.write(evaluate(&planner, part, &fields).await?).await?;
            }
        } else {
            let mut result = planner.run(planner.query(insert.source)?.build()?).await?;
            // Columns of the wrong number or type are an error even if no row comes.
            fit(&RecordBatch::new_empty(result.schema()), &fields)?;
            while let Some(rows) = result.try_next().await? {
                count += rows.num_rows();
                transaction.write(fit(&rows, &fields)?).await?;
            }
        }
        transaction.commit().await?;
        Ok(format!("{} inserted", counted(count, "row")))
    }
}

/// The rows of a query that is `VALUES` and nothing more.
fn take_values(query: &mut Query) -> Option<Vec<Vec<Expr>>> {
    let bare = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
    match &mut *query.body {
        SetExpr::Values(values) if bare => Some(values.rows.drain(..).map(|row| row.content).collect()),
        _ => None,
    }
}

/// A query's columns, matched to the fields by position.
fn fit(rows: &RecordBatch, fields: &[&Field]) -> Result<RecordBatch> {
    check_width(rows.num_columns(), fields)?;
    named(fields, rows.columns().iter().zip(fields).map(|(column, field)| assign(column, field)))
}

/// Converts each value straight to its column's type. A plan for `VALUES` would first find one type
/// for all the rows, and could lose digits on the way.
async fn evaluate(planner: &Planner, rows: Vec<Vec<Expr>>, fields: &[&Field]) -> Result<RecordBatch> {
    let mut columns = vec![Vec::new(); fields.len()];
    for row in rows {
        check_width(row.len(), fields)?;
        for (column, expression) in columns.iter_mut().zip(row) {
            if matches!(&expression, Expr::Identifier(word) if word.value.eq_ignore_ascii_case("DEFAULT")) {
                return Err(Failure::unsupported("DEFAULT", "write NULL"));
            }
            column.push(planner.value(expression).await?);
        }
    }
    named(fields, columns.iter().zip(fields).map(|(values, field)| column_of(values, field)))
}

fn column_of(values: &[ScalarValue], field: &Field) -> Result<ArrayRef> {
    let runs = values.chunk_by(|left, right| left.data_type() == right.data_type());
    let runs = runs.map(|run| assign(&ScalarValue::iter_to_array(run.iter().cloned())?, field));
    let runs = runs.collect::<Result<Vec<_>>>()?;
    Ok(concat(&runs.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
}

fn named(fields: &[&Field], columns: impl Iterator<Item = Result<ArrayRef>>) -> Result<RecordBatch> {
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(RecordBatch::try_from_iter(fields.iter().map(|field| &field.name).zip(columns))?)
}

fn check_width(values: usize, fields: &[&Field]) -> Result<()> {
    if values != fields.len() {
        return Err(Failure::invalid(format!(
            "a row has {} for {}; give one for each, or list the columns after the table's name",
            counted(values, "value"),
            counted(fields.len(), "column")
        )));
    }
    Ok(())
}
