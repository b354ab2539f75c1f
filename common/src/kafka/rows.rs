//! A topic's records as rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, StringArray, StructArray,
    TimestampMillisecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType as Arrow;

use super::Record;
use crate::batch::Batch;
use crate::{Changes, DataType, Error, Field, Offset, Projection, Result, limits};

/// From the Unix epoch to the end of the year 9999. A record with any other time has none as a row.
const TIMES_MS: Range<i64> = 0..253_402_300_800_000;

/// The columns of every topic.
pub fn fields() -> Vec<Field> {
    let header = vec![Field::new("key", DataType::String), Field::new("value", DataType::Bytes)];
    vec![
        Field::new("key", DataType::Bytes),
        Field::new("value", DataType::Bytes),
        Field::new("headers", DataType::Array(Box::new(DataType::Row(header)))),
        Field::new("timestamp", DataType::TimestampLtz(3)),
        Field::new("partition", DataType::Int),
        Field::new("offset", DataType::BigInt),
    ]
}

/// The records of a batch that have `wanted` offsets, in runs that have no gaps, each with its first offset.
pub fn runs(batch: &Batch, wanted: Range<Offset>, columns: &Projection) -> Result<Vec<(Offset, Changes)>> {
    let offset = |record: &Record| batch.header.base_offset.plus(record.offset_delta as usize);
    let (unpacked, mut records) = (batch.records()?.unpack(limits::DECODED_BATCH_BYTES)?, Vec::new());
    unpacked.each(|record| {
        records.extend(wanted.contains(&offset(&record)).then_some(record));
        Ok(())
    })?;
    let time = |record: &Record| Some(record.timestamp_ms).filter(|ms| TIMES_MS.contains(ms));
    let column = |name: &str, data_type: &Arrow| -> Result<ArrayRef> {
        Ok(match name {
            "key" => Arc::new(BinaryArray::from_iter(records.iter().map(|record| record.key))),
            "value" => Arc::new(BinaryArray::from_iter(records.iter().map(|record| record.value))),
            "headers" => headers(&records, data_type)?,
            "timestamp" => {
                Arc::new(TimestampMillisecondArray::from_iter(records.iter().map(time)).with_timezone("UTC"))
            }
            "partition" => Arc::new(Int32Array::from_value(batch.header.bucket.0 as i32, records.len())),
            _ => Arc::new(Int64Array::from_iter_values(records.iter().map(|record| offset(record).0 as i64))),
        })
    };
    let arrays =
        columns.arrow().fields().iter().map(|field| column(field.name(), field.data_type()).map(Some));
    let (rows, mut start) = (Changes::inserts(columns.assemble(arrays, records.len())?), 0);
    let runs = records.chunk_by(|left, right| left.offset_delta + 1 == right.offset_delta).map(|run| {
        start += run.len();
        (offset(&run[0]), rows.slice(start - run.len(), run.len()))
    });
    Ok(runs.collect())
}

fn headers(records: &[Record], data_type: &Arrow) -> Result<ArrayRef> {
    let misfit = || Error::internal("a topic's headers are not a list of rows");
    let Arrow::List(element) = data_type else { return Err(misfit()) };
    let Arrow::Struct(fields) = element.data_type() else { return Err(misfit()) };
    let all = || records.iter().flat_map(Record::headers);
    let keys = StringArray::from_iter(all().map(|(key, _)| Some(String::from_utf8_lossy(key))));
    let values = BinaryArray::from_iter(all().map(|(_, value)| value));
    let headers = StructArray::try_new(fields.clone(), vec![Arc::new(keys), Arc::new(values)], None)?;
    let ends = OffsetBuffer::from_lengths(records.iter().map(|record| record.headers().count()));
    Ok(Arc::new(ListArray::try_new(element.clone(), ends, Arc::new(headers), None)?))
}
