//! Lays one Arrow array out as a run of buffers: its nulls, then its values or its lengths, then
//! its children. Offsets are stored as lengths, which narrow well and need no rebasing on a slice.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, StringArray,
    StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType as Arrow;

use super::buffer::{BufferReader, BufferWriter};
use crate::{Error, Result};

pub(super) fn write(array: &dyn Array, out: &mut BufferWriter) -> Result<()> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    out.flag(nulls.is_some());
    if let Some(nulls) = nulls {
        write_bits(nulls.inner(), out);
    }
    match array.data_type() {
        Arrow::Boolean => write_bits(array.as_boolean().values(), out),
        Arrow::Utf8 => {
            let strings = array.as_string::<i32>();
            let (start, len) = write_lengths(strings.offsets(), out);
            out.bytes(&strings.values()[start..][..len]);
        }
        Arrow::Binary => {
            let strings = array.as_binary::<i32>();
            let (start, len) = write_lengths(strings.offsets(), out);
            out.bytes(&strings.values()[start..][..len]);
        }
        Arrow::List(_) => {
            let (start, len) = write_lengths(array.as_list::<i32>().offsets(), out);
            write(&array.as_list::<i32>().values().slice(start, len), out)?;
        }
        Arrow::Map(..) => {
            let (start, len) = write_lengths(array.as_map().offsets(), out);
            write(&array.as_map().entries().slice(start, len), out)?;
        }
        Arrow::Struct(_) => array.as_struct().columns().iter().try_for_each(|field| write(field, out))?,
        other => {
            let (width, data) = (width(other)?, array.to_data());
            let values = data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
            match width {
                _ if other.is_floating() => out.bytes(&values),
                4 => out.integers(values.typed_data::<i32>()),
                8 => out.integers(values.typed_data::<i64>()),
                16 => out.integers(values.typed_data::<i128>()),
                _ => out.bytes(&values),
            }
        }
    }
    Ok(())
}

pub(super) fn read(data_type: &Arrow, len: usize, input: &mut BufferReader) -> Result<ArrayRef> {
    let nulls = input.flag()?.then(|| read_bits(len, input)).transpose()?.map(NullBuffer::new);
    Ok(match data_type {
        Arrow::Boolean => Arc::new(BooleanArray::new(read_bits(len, input)?, nulls)),
        Arrow::Utf8 => {
            let (offsets, total) = read_lengths(len, input)?;
            Arc::new(StringArray::try_new(offsets, input.bytes(total)?, nulls)?)
        }
        Arrow::Binary => {
            let (offsets, total) = read_lengths(len, input)?;
            Arc::new(BinaryArray::try_new(offsets, input.bytes(total)?, nulls)?)
        }
        Arrow::List(element) => {
            let (offsets, total) = read_lengths(len, input)?;
            Arc::new(ListArray::try_new(
                element.clone(),
                offsets,
                read(element.data_type(), total, input)?,
                nulls,
            )?)
        }
        Arrow::Map(entry, sorted) => {
            let (offsets, total) = read_lengths(len, input)?;
            let entries = read(entry.data_type(), total, input)?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
        }
        Arrow::Struct(fields) => {
            let columns =
                fields.iter().map(|field| read(field.data_type(), len, input)).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
        }
        other => {
            let values: Buffer = match (width(other)?, other.is_floating()) {
                (4, true) => input.values::<f32>(len)?.into(),
                (8, true) => input.values::<f64>(len)?.into(),
                (4, false) => input.integers::<i32>(len)?.into(),
                (8, false) => input.integers::<i64>(len)?.into(),
                (16, _) => input.integers::<i128>(len)?.into(),
                (2, _) => input.values::<i16>(len)?.into(),
                _ => input.bytes(len)?,
            };
            make_array(ArrayData::builder(other.clone()).len(len).nulls(nulls).add_buffer(values).build()?)
        }
    })
}

fn width(data_type: &Arrow) -> Result<usize> {
    data_type.primitive_width().ok_or_else(|| Error::invalid(format!("a batch cannot hold {data_type}")))
}

fn write_bits(bits: &BooleanBuffer, out: &mut BufferWriter) {
    out.bytes(&bits.sliced()[..bits.len().div_ceil(8)]);
}

fn read_bits(len: usize, input: &mut BufferReader) -> Result<BooleanBuffer> {
    Ok(BooleanBuffer::new(input.bytes(len.div_ceil(8))?, 0, len))
}

/// Returns where the children start, and how many there are.
fn write_lengths(offsets: &OffsetBuffer<i32>, out: &mut BufferWriter) -> (usize, usize) {
    out.integers(&offsets.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>());
    (offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
}

/// Returns the offsets, and how many children there are.
fn read_lengths(len: usize, input: &mut BufferReader) -> Result<(OffsetBuffer<i32>, usize)> {
    let lengths = input.integers::<i32>(len)?;
    // Read as unsigned, a negative length is too large, and fails with the sum.
    let total: u64 = lengths.iter().map(|&length| u64::from(length as u32)).sum();
    if total > i32::MAX as u64 {
        return Err(Error::damaged("a column's lengths are out of range"));
    }
    let mut end = 0;
    let ends = lengths.iter().map(|length| {
        end += length;
        end
    });
    let offsets: Vec<i32> = std::iter::once(0).chain(ends).collect();
    Ok((OffsetBuffer::new(offsets.into()), total as usize))
}
