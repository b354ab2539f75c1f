//! Fits the Arrow data that a program has to the types that a table declares, losing nothing.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    new_null_array,
};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType as Arrow, Fields, SchemaRef};
use arrow::util::display::array_value_to_string;

use crate::{Error, Result};

/// Matches columns by name and casts them with [`cast_exactly`]. A column that `rows` lacks is null;
/// one that `target` lacks is an error.
pub fn conform(rows: &RecordBatch, target: &SchemaRef) -> Result<RecordBatch> {
    let columns = by_name(rows.schema_ref().fields(), rows.columns(), rows.num_rows(), target.fields())?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(target.clone(), columns, &options)?)
}

/// Casts to the Arrow form of a [`DataType`](crate::DataType), and fails on a value that the cast
/// would change. Only a cast between floating-point types may round.
pub fn cast_exactly(array: &ArrayRef, target: &Arrow) -> Result<ArrayRef> {
    let source = array.data_type();
    match (source, target) {
        _ if source == target => Ok(array.clone()),
        (Arrow::Dictionary(_, values), _) => cast_exactly(&cast(array, values)?, target),
        (Arrow::LargeList(element) | Arrow::FixedSizeList(element, _), Arrow::List(_)) => {
            cast_exactly(&cast(array, &Arrow::List(element.clone()))?, target)
        }
        (Arrow::List(_), Arrow::List(element)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = cast_exactly(&values, element.data_type())?;
            Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?))
        }
        (Arrow::Map(..), Arrow::Map(entry, _)) if let Arrow::Struct(pair) = entry.data_type() => {
            let map = array.as_map();
            let keys = cast_exactly(map.keys(), pair[0].data_type())?;
            let values = cast_exactly(map.values(), pair[1].data_type())?;
            let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
            Ok(Arc::new(MapArray::try_new(
                entry.clone(),
                map.offsets().clone(),
                entries,
                map.nulls().cloned(),
                false,
            )?))
        }
        (Arrow::Struct(from), Arrow::Struct(to)) => {
            let fields = by_name(from, array.as_struct().columns(), array.len(), to)?;
            Ok(Arc::new(StructArray::try_new(to.clone(), fields, array.nulls().cloned())?))
        }
        _ => {
            let result =
                cast_with_options(array, target, &CastOptions { safe: false, ..Default::default() })?;
            if source.is_primitive() && !(source.is_floating() && target.is_floating()) && !target.is_string()
            {
                let changed = distinct(array, &cast(&result, source)?)?;
                if let Some(row) = changed.values().set_indices().next() {
                    let value = array_value_to_string(array, row)?;
                    return Err(Error::invalid(format!("{value} does not fit {target} without loss")));
                }
            }
            Ok(result)
        }
    }
}

fn by_name(from: &Fields, columns: &[ArrayRef], len: usize, to: &Fields) -> Result<Vec<ArrayRef>> {
    let mut result: Vec<Option<ArrayRef>> = vec![None; to.len()];
    for (position, (field, column)) in from.iter().zip(columns).enumerate() {
        let name = field.name();
        let in_place =
            to.get(position).filter(|target| target.name() == name).map(|target| (position, target));
        let Some((slot, target)) = in_place.or_else(|| to.find(name)) else {
            let names: Vec<&str> = to.iter().map(|field| field.name().as_str()).collect();
            return Err(Error::invalid(format!(
                "there is no column {name:?}; the columns are {}",
                names.join(", ")
            )));
        };
        let cast = cast_exactly(column, target.data_type())
            .map_err(|e| e.context(format_args!("column {name:?}")))?;
        if result[slot].replace(cast).is_some() {
            return Err(Error::invalid(format!("column {name:?} is given twice")));
        }
    }
    Ok(result
        .into_iter()
        .zip(to)
        .map(|(column, field)| column.unwrap_or_else(|| new_null_array(field.data_type(), len)))
        .collect())
}
