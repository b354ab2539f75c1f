//! `INSERT`.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr};
use futures::TryStreamExt;
use lough_client::Transaction;
use lough_common::{Field, Table};

use super::assign::assign;
use super::partitions::{partition_fields, partition_values};
use super::{Call, counted, written_columns};
use crate::failure::{Failure, Result};
use crate::planning::Planner;
use crate::syntax::{Insert, Reads};

/// Rows of `VALUES` that are evaluated between two chances to cancel the statement.
const VALUES_PER_WRITE: usize = 4096;
const VALUE_BYTES_PER_WRITE: usize = 16 << 20;

impl Call {
    pub(super) async fn insert(&self, insert: Insert, reads: Reads) -> Result<String> {
        let Insert { table, partition, columns, mut source } = insert;
        let table = self.catalog.table(&self.catalog.name(&table)?).await?;
        let mut planner = self.planner(reads, Some(&table)).await?;
        partition_fields(&table, partition.iter().map(|(name, _)| name))?;
        let fixed = partition.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let fixed = partition_values(&planner, &table, fixed).await?;

        let fields =
            given_fields(&table, &columns, &Vec::from_iter(fixed.iter().map(|(field, _)| &field.name)))?;
        let transaction = self.catalog.client.begin(&table).await?;
        let mut writer = Writer { transaction, fixed, count: 0 };
        if let Some(rows) = take_values(&mut source) {
            let runs = self.bindings.as_ref().map_or(1, RecordBatch::num_rows);
            let (mut part, mut bytes) = (Vec::new(), 0);
            for (run, rows) in std::iter::repeat_n(rows, runs).enumerate() {
                if let Some(bindings) = &self.bindings {
                    planner.bind(bindings, run)?;
                }
                for row in rows {
                    let values = evaluate(&planner, row, &fields).await?;
                    bytes += ScalarValue::size_of_vec(&values);
                    part.push(values);
                    if part.len() == VALUES_PER_WRITE || bytes > VALUE_BYTES_PER_WRITE {
                        bytes = 0;
                        writer.write(batch_of(std::mem::take(&mut part), &fields)?).await?;
                    }
                }
            }
            if !part.is_empty() {
                writer.write(batch_of(part, &fields)?).await?;
            }
        } else {
            let mut result = planner.run(planner.query(source)?.build()?).await?;
            // Columns of the wrong number or type are an error even if no row comes.
            writer.write(fit(&RecordBatch::new_empty(result.schema()), &fields)?).await?;
            while let Some(rows) = result.try_next().await? {
                writer.write(fit(&rows, &fields)?).await?;
            }
        }
        writer.transaction.commit().await?;
        self.output.changed(writer.count, "inserted").await
    }
}

/// Stages rows in the order that it gets them, which is the order in which they are merged. With a primary
/// key, the columns that they lack keep their values.
struct Writer<'a> {
    transaction: Transaction,
    /// The values that `PARTITION` gives every row.
    fixed: Vec<(&'a Field, ArrayRef)>,
    count: usize,
}

impl Writer<'_> {
    async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        let given = rows.schema_ref().fields().iter().map(|field| field.name());
        let mut columns: Vec<_> = given.zip(rows.columns().iter().cloned()).collect();
        for (field, value) in &self.fixed {
            columns.push((&field.name, take(value, &UInt32Array::from_value(0, rows.num_rows()), None)?));
        }
        let rows = RecordBatch::try_from_iter(columns)?;
        self.count += rows.num_rows();
        Ok(self.transaction.write_columns(rows).await?)
    }
}

/// The rows of a query that is `VALUES` and nothing more.
pub(super) fn take_values(query: &mut Query) -> Option<Vec<Vec<Expr>>> {
    let bare = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
    match &mut *query.body {
        SetExpr::Values(values) if bare => Some(values.rows.drain(..).map(|row| row.content).collect()),
        SetExpr::Query(query) if bare => take_values(query),
        _ => None,
    }
}

/// A query's columns, matched to the fields by position.
fn fit(rows: &RecordBatch, fields: &[&Field]) -> Result<RecordBatch> {
    check_width(rows.num_columns(), fields)?;
    named(fields, rows.columns().iter().zip(fields).map(|(column, field)| assign(column, field)))
}

/// The columns that each row gives a value for.
pub(super) fn given_fields<'a>(
    table: &'a Table,
    named: &[String],
    fixed: &[&String],
) -> Result<Vec<&'a Field>> {
    let all = table.schema.fields();
    if named.is_empty() {
        return Ok(all.iter().filter(|field| !fixed.contains(&&field.name)).collect());
    }
    let written = written_columns(table, named.iter().chain(fixed.iter().copied()))?;
    Ok(written[..named.len()].iter().map(|&column| &all[column]).collect())
}

async fn evaluate(planner: &Planner, row: Vec<Expr>, fields: &[&Field]) -> Result<Vec<ScalarValue>> {
    check_width(row.len(), fields)?;
    let mut values = Vec::with_capacity(row.len());
    for expression in row {
        if matches!(&expression, Expr::Identifier(word) if word.value.eq_ignore_ascii_case("DEFAULT")) {
            return Err(Failure::unsupported("DEFAULT", "write NULL"));
        }
        values.push(planner.value(expression).await?);
    }
    Ok(values)
}

/// Converts each value straight to its column's type. A plan for `VALUES` would first find one type
/// for all the rows, and could lose digits on the way.
fn batch_of(rows: Vec<Vec<ScalarValue>>, fields: &[&Field]) -> Result<RecordBatch> {
    let mut columns = vec![Vec::new(); fields.len()];
    rows.into_iter()
        .for_each(|row| columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value)));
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
