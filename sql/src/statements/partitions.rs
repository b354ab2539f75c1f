//! Lists and drops the partitions that a statement names.

use std::borrow::Borrow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, Scalar};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{and, filter_record_batch, or};
use datafusion::common::TableReference;
use lough_common::{Error, Field, Table};
use lough_tiering::partition_names;

use super::assign::assign;
use super::{Call, counted, written_columns};
use crate::failure::{Failure, Result};
use crate::planning::Planner;
use crate::syntax::{PartitionSpec, Reads};

impl Call {
    pub(super) async fn show_partitions(
        &self,
        name: &TableReference,
        spec: PartitionSpec,
        reads: Reads,
    ) -> Result<()> {
        let table = self.catalog.table(&self.catalog.name(name)?).await?;
        let values = partition_values(&self.planner(reads, None).await?, &table, spec).await?;
        let partitions = self.catalog.partitions(&table).await?;
        let names = partition_names(&filter_record_batch(&partitions, &matching(&partitions, &values)?)?)?;
        let mut names: Vec<String> = names.iter().flatten().map(String::from).collect();
        names.sort();
        self.list("partition", names, None).await
    }

    /// Drops the partitions that match any of the specs, at once. Unless `if_present`, each must match some.
    pub(super) async fn drop_partitions(
        &self,
        planner: &Planner,
        table: &Arc<Table>,
        specs: Vec<PartitionSpec>,
        if_present: bool,
    ) -> Result<String> {
        let partitions = self.catalog.partitions(table).await?;
        let mut dropped = BooleanArray::from(vec![false; partitions.num_rows()]);
        for spec in specs {
            let written: Vec<_> = spec.iter().map(|(name, value)| format!("{name} = {value}")).collect();
            let matches = matching(&partitions, &partition_values(planner, table, spec).await?)?;
            if matches.true_count() == 0 && !if_present {
                return Err(Error::not_found(format!(
                    "{} has no partition ({}); see SHOW PARTITIONS, or write DROP IF EXISTS PARTITION",
                    table.name,
                    written.join(", ")
                ))
                .into());
            }
            dropped = or(&dropped, &matches)?;
        }
        let dropped = filter_record_batch(&partitions, &dropped)?;
        if dropped.num_rows() > 0 {
            self.catalog.client.drop_partitions(table, &dropped).await?;
        }
        Ok(format!("{} of {} dropped", counted(dropped.num_rows(), "partition"), table.name))
    }
}

/// The partition columns of these names.
pub fn partition_fields<'a, 'n>(
    table: &'a Table,
    names: impl IntoIterator<Item = &'n String>,
) -> Result<Vec<&'a Field>> {
    let fields = table.schema.fields();
    let field = |column: usize| {
        if table.partition_key.contains(&column) {
            return Ok(&fields[column]);
        }
        let key = table.schema.names(&table.partition_key);
        Err(Failure::invalid(match &key[..] {
            [] => format!("{} is not partitioned; leave out the partition", table.name),
            _ => format!(
                "`{}` is not a partition column of {}; name {}",
                fields[column].name,
                table.name,
                key.join(", ")
            ),
        }))
    };
    written_columns(table, names)?.into_iter().map(field).collect()
}

/// Each column of the spec, and its value as a write would store it, in an array of one.
pub async fn partition_values<'a>(
    planner: &Planner,
    table: &'a Table,
    spec: PartitionSpec,
) -> Result<Vec<(&'a Field, ArrayRef)>> {
    let fields = partition_fields(table, spec.iter().map(|(name, _)| name))?;
    let mut values = Vec::new();
    for (field, (_, value)) in fields.into_iter().zip(spec) {
        values.push((field, assign(&planner.value(value).await?.to_array()?, field)?));
    }
    Ok(values)
}

/// Which partitions have all these values. Here null equals null.
pub fn matching(partitions: &RecordBatch, values: &[(impl Borrow<Field>, ArrayRef)]) -> Result<BooleanArray> {
    let mut matches = BooleanArray::from(vec![true; partitions.num_rows()]);
    for (field, value) in values {
        let column = partitions.column(partitions.schema_ref().index_of(&field.borrow().name)?);
        matches = and(&matches, &not_distinct(column, &Scalar::new(value))?)?;
    }
    Ok(matches)
}
