//! Rows to columns.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, RecordBatch, StringArray,
    StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType as Arrow, Fields, SchemaRef};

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
    if let Some(width) = data_type.primitive_width() {
        let (values, nulls) = match width {
            1 => fixed(rows, u8::from_le_bytes),
            2 => fixed(rows, u16::from_le_bytes),
            4 => fixed(rows, u32::from_le_bytes),
            8 => fixed(rows, u64::from_le_bytes),
            _ => fixed(rows, i128::from_le_bytes),
        }?;
        return Ok(make_array(
            ArrayData::builder(data_type.clone()).len(len).nulls(nulls).add_buffer(values).build()?,
        ));
    }
    let (mut cells, mut nulls) = (vec![&[][..]; len], Nulls::new(len));
    for (index, (row, place)) in rows.iter_mut().zip(&mut cells).enumerate() {
        let cell = cell::take(row).ok_or_else(malformed)?;
        nulls.note(index, cell.is_none());
        *place = cell.unwrap_or_default();
    }
    let nulls = nulls.finish();
    Ok(match data_type {
        Arrow::Boolean => {
            Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(len, |row| cells[row] == [1]), nulls))
        }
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
        other => return Err(Error::invalid(format!("a row cannot hold {other}"))),
    })
}

fn fixed<T: ArrowNativeType, const WIDTH: usize>(
    rows: &mut [&[u8]],
    read: impl Fn([u8; WIDTH]) -> T,
) -> Result<(Buffer, Option<NullBuffer>)> {
    let (mut values, mut nulls) = (vec![T::default(); rows.len()], Nulls::new(rows.len()));
    for (index, (row, place)) in rows.iter_mut().zip(&mut values).enumerate() {
        match cell::take_fixed(row) {
            Some(value) => *place = read(value),
            None if cell::take(row) == Some(None) => nulls.note(index, true),
            None => return Err(malformed()),
        }
    }
    Ok((values.into(), nulls.finish()))
}

/// A bitmap in which every row starts out valid, so that a loop which meets no null never touches it.
struct Nulls(Vec<u8>, usize);

impl Nulls {
    fn new(len: usize) -> Self {
        Self(vec![0xff; len.div_ceil(8)], len)
    }

    #[inline]
    fn note(&mut self, row: usize, is_null: bool) {
        if is_null {
            self.0[row / 8] &= !(1 << (row % 8));
        }
    }

    fn finish(self) -> Option<NullBuffer> {
        let has_nulls = self.0.iter().any(|&bits| bits != 0xff);
        has_nulls.then(|| BooleanBuffer::new(self.0.into(), 0, self.1).into())
    }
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
