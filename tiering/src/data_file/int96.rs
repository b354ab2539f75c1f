//! Writes nanosecond timestamps as INT96, the only form in which Paimon reads them.
//!
//! Parquet's Arrow writer has no INT96. But a plain-encoded page of INT96 is byte for byte a page of
//! 12-byte fixed-length values, so such a column is encoded as those, and its chunk is relabelled
//! before it goes into the file. That works at any depth of nesting.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, make_array};
use arrow::datatypes::{DataType as Arrow, FieldRef, TimeUnit, TimestampNanosecondType};
use parquet::basic::Type as Physical;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescPtr, Type, TypePtr};

const WIDTH: i32 = 12;
const NANOS_PER_DAY: i64 = 86_400_000_000_000;
const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

/// The schema with fixed-length values in place of INT96.
pub(super) fn disguise_schema(node: &TypePtr) -> Result<TypePtr> {
    Ok(match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(disguise_schema).collect::<Result<_>>()?;
            Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields })
        }
        Type::PrimitiveType { basic_info, physical_type: Physical::INT96, .. } => {
            let leaf = Type::primitive_type_builder(basic_info.name(), Physical::FIXED_LEN_BYTE_ARRAY);
            Arc::new(leaf.with_length(WIDTH).with_repetition(basic_info.repetition()).build()?)
        }
        Type::PrimitiveType { .. } => node.clone(),
    })
}

/// The field with fixed-length values in place of nanosecond timestamps.
pub(super) fn disguise_field(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(disguise_type(field.data_type())))
}

fn disguise_type(data_type: &Arrow) -> Arrow {
    match data_type {
        Arrow::Timestamp(TimeUnit::Nanosecond, _) => Arrow::FixedSizeBinary(WIDTH),
        Arrow::List(element) => Arrow::List(disguise_field(element)),
        Arrow::Map(entry, sorted) => Arrow::Map(disguise_field(entry), *sorted),
        Arrow::Struct(fields) => Arrow::Struct(fields.iter().map(disguise_field).collect()),
        other => other.clone(),
    }
}

/// The array with each nanosecond timestamp as its time of day followed by its Julian day.
pub(super) fn disguise_array(array: &ArrayRef) -> Result<ArrayRef> {
    let disguised = disguise_type(array.data_type());
    if disguised == *array.data_type() {
        return Ok(array.clone());
    }
    if let Some(timestamps) = array.as_primitive_opt::<TimestampNanosecondType>() {
        let mut values = Vec::with_capacity(timestamps.len() * WIDTH as usize);
        for nanos in timestamps.values() {
            let day = (nanos.div_euclid(NANOS_PER_DAY) + JULIAN_DAY_OF_EPOCH) as i32;
            values.extend(nanos.rem_euclid(NANOS_PER_DAY).to_le_bytes());
            values.extend(day.to_le_bytes());
        }
        return Ok(Arc::new(FixedSizeBinaryArray::try_new(WIDTH, values.into(), array.nulls().cloned())?));
    }
    let data = array.to_data();
    let children =
        data.child_data().iter().map(|child| Ok(disguise_array(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(disguised).child_data(children).build()?))
}

/// Declares a chunk of fixed-length values, written without a dictionary or statistics, to be `column`.
pub(super) fn relabel(chunk: &mut ColumnCloseResult, column: &ColumnDescPtr) -> Result<()> {
    let written = &chunk.metadata;
    chunk.metadata = ColumnChunkMetaData::builder(column.clone())
        .set_compression(written.compression())
        .set_encodings_mask(*written.encodings_mask())
        .set_num_values(written.num_values())
        .set_total_compressed_size(written.compressed_size())
        .set_total_uncompressed_size(written.uncompressed_size())
        .set_data_page_offset(written.data_page_offset())
        .build()?;
    Ok(())
}
