//! Rows to columns.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, NullBufferBuilder,
    RecordBatch, StringArray, StructArray, make_array,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType as Arrow, Fields, SchemaRef};

use super::cell::{self, malformed};
use crate::{Error, Result};

/// Decodes rows that were encoded from columns of this schema. An empty slice is a row of nulls.
pub fn decode(mut rows: Vec<&[u8]>, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = columns(&mut rows, schema.fields())?;
    RecordBatch::try_new(schema.clone(), columns).map_err(Error::damaged)
}

fn columns(rows: &mut [&[u8]], fields: &Fields) -> Result<Vec<ArrayRef>> {
    fields.iter().map(|field| column(rows, field.data_type())).collect()
}

/// Takes the first cell off each row.
fn column(rows: &mut [&[u8]], data_type: &Arrow) -> Result<ArrayRef> {
    let len = rows.len();
    let mut nulls = NullBufferBuilder::new(len);
    let mut cells = Vec::with_capacity(len);
    for row in rows {
        let cell = cell::take(row).ok_or_else(malformed)?;
        nulls.append(cell.is_some());
        cells.push(cell.unwrap_or_default());
    }
    let nulls = nulls.finish();
    Ok(match data_type {
        Arrow::Boolean => Arc::new(BooleanArray::new(cells.iter().map(|&cell| cell == [1]).collect(), nulls)),
        Arrow::Utf8 => {
            let offsets = offsets(cells.iter().map(|cell| cell.len()))?;
            Arc::new(StringArray::try_new(offsets, cells.concat().into(), nulls)?)
        }
        Arrow::Binary => {
            let offsets = offsets(cells.iter().map(|cell| cell.len()))?;
            Arc::new(BinaryArray::try_new(offsets, cells.concat().into(), nulls)?)
        }
        Arrow::List(element) => {
            let (offsets, values) = elements(&cells, element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        Arrow::Map(entry, sorted) => {
            let (offsets, entries) = elements(&cells, entry.data_type())?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries.as_struct().clone(), nulls, *sorted)?)
        }
        Arrow::Struct(fields) => {
            Arc::new(StructArray::try_new(fields.clone(), columns(&mut cells, fields)?, nulls)?)
        }
        other => {
            let values = match other.primitive_width() {
                Some(1) => fixed(&cells, u8::from_le_bytes),
                Some(2) => fixed(&cells, u16::from_le_bytes),
                Some(4) => fixed(&cells, u32::from_le_bytes),
                Some(8) => fixed(&cells, u64::from_le_bytes),
                Some(16) => fixed(&cells, i128::from_le_bytes),
                _ => return Err(Error::invalid(format!("a row cannot hold {other}"))),
            };
            make_array(ArrayData::builder(other.clone()).len(len).nulls(nulls).add_buffer(values).build()?)
        }
    })
}

fn fixed<T: arrow::datatypes::ArrowNativeType, const WIDTH: usize>(
    cells: &[&[u8]],
    read: impl Fn([u8; WIDTH]) -> T,
) -> Buffer {
    cells
        .iter()
        .map(|cell| read(cell.first_chunk().copied().unwrap_or([0; WIDTH])))
        .collect::<Vec<T>>()
        .into()
}

fn elements(cells: &[&[u8]], element: &Arrow) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let (mut counts, mut elements) = (Vec::with_capacity(cells.len()), Vec::new());
    for mut rest in cells.iter().copied() {
        let before = elements.len();
        while !rest.is_empty() {
            elements.push(rest);
            cell::take(&mut rest).ok_or_else(malformed)?;
        }
        counts.push(elements.len() - before);
    }
    Ok((offsets(counts.into_iter())?, column(&mut elements, element)?))
}

fn offsets(lengths: impl Iterator<Item = usize> + Clone) -> Result<OffsetBuffer<i32>> {
    if lengths.clone().sum::<usize>() > i32::MAX as usize {
        return Err(Error::invalid("these rows are too large for one batch; ask for fewer at a time"));
    }
    Ok(OffsetBuffer::from_lengths(lengths))
}
