//! `table$changelog`: the log that is still retained, with each change's kind and place.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, RecordBatchOptions, TimestampMillisecondArray,
};
use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::{Client, LogBatch, LogStream};
use lough_common::wire::{BucketRange, Seek};
use lough_common::{BucketId, DataType, Error, ErrorKind, Field, Offset, Result, Table};

use super::scan::{Moment, Part, Rows};

const LEADING: usize = 4;

/// The columns that come before the table's own.
pub fn leading_fields() -> [Field; LEADING] {
    [
        ("_op", DataType::String),
        ("_bucket", DataType::Int),
        ("_offset", DataType::BigInt),
        ("_timestamp", DataType::TimestampLtz(3)),
    ]
    .map(|(name, data_type)| Field::new(name, data_type).not_null())
}

#[derive(Clone)]
pub struct Changelog {
    client: Client,
    table: Arc<Table>,
    ends: Arc<[Offset]>,
    schema: SchemaRef,
}

impl Changelog {
    /// The log before `ends`, which has one offset for each bucket.
    pub fn new(client: Client, table: Arc<Table>, ends: Vec<Offset>) -> Self {
        let leading = leading_fields();
        let fields: Vec<_> = leading.iter().chain(table.schema.fields()).map(Field::to_arrow).collect();
        Self { client, table, ends: ends.into(), schema: Arc::new(Schema::new(fields)) }
    }

    fn read(&self, bucket: BucketId, end: Offset, columns: &[usize]) -> Rows {
        let (changelog, columns) = (self.clone(), columns.to_vec());
        let rows = async move {
            let schema = Arc::new(changelog.schema.project(&columns)?);
            let stored: Vec<usize> =
                columns.iter().filter_map(|column| column.checked_sub(LEADING)).collect();
            let batches = changelog.open(bucket, end, &stored).await?;
            Ok::<_, Error>(batches.map(move |batch| assemble(&batch?, &columns, &schema)))
        };
        stream::once(rows).try_flatten().boxed()
    }

    /// Nothing holds the start of the log until it is being read, so retention may get there first.
    async fn open(&self, bucket: BucketId, end: Offset, columns: &[usize]) -> Result<LogStream> {
        let mut tried = None;
        loop {
            let earliest = self.client.offsets(&self.table, Seek::Earliest).await?;
            let Some(&start) = earliest.get(bucket.index()).filter(|&&start| start < end) else {
                return Ok(stream::empty().boxed());
            };
            let range = BucketRange { bucket, start, end: Some(end) };
            match self.client.read_log(&self.table, vec![range], columns).await {
                Err(error) if error.kind() == ErrorKind::OutOfRange && tried != Some(start) => {
                    tried = Some(start)
                }
                result => return result,
            }
        }
    }
}

impl Moment for Changelog {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn parts(&self) -> Vec<Part> {
        let part = |(bucket, &end)| {
            let changelog = self.clone();
            Part { bucket: Some(bucket), read: Box::new(move |columns| changelog.read(bucket, end, columns)) }
        };
        self.table.buckets().zip(&*self.ends).filter(|(_, end)| end.0 > 0).map(part).collect()
    }
}

/// `batch` has the table's own columns among `columns`, in the same order.
fn assemble(batch: &LogBatch, columns: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
    let len = batch.changes.len();
    let mut stored = batch.changes.rows().columns().iter().cloned();
    let arrays = columns.iter().filter_map(|column| -> Option<ArrayRef> {
        Some(match column {
            0 => Arc::new(batch.changes.symbols()),
            1 => Arc::new(Int32Array::from_value(batch.bucket.0 as i32, len)),
            2 => Arc::new(Int64Array::from_iter_values((0..len).map(|row| batch.offset.plus(row).0 as i64))),
            3 => {
                Arc::new(TimestampMillisecondArray::from_value(batch.timestamp_ms, len).with_timezone("UTC"))
            }
            _ => stored.next()?,
        })
    });
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect(), &options)?)
}
