//! The partitions that a statement names.

use arrow::array::ArrayRef;
use lough_common::{Field, Table};

use super::assign::assign;
use super::written_columns;
use crate::failure::{Failure, Result};
use crate::planning::Planner;
use crate::syntax::PartitionSpec;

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
        let key: Vec<&str> = table.partition_key.iter().map(|&column| &*fields[column].name).collect();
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
