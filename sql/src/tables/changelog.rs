//! `$changelog`, `$audit_log` and `$binlog`: the log that is still retained, with each change's kind and place.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, RecordBatchOptions, TimestampMillisecondArray,
};
use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::{Client, LogBatch, LogStream};
use lough_common::wire::{BucketRange, Seek};
use lough_common::{BucketId, DataType, Error, ErrorKind, Field, Offset, Result, Table, routing};

use super::binlog;
use super::scan::{Part, Rows};

/// How many columns come before the table's own.
const LEADING: usize = 4;

/// How changes are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Changelog,
    /// The same, with Paimon's name for the kind.
    AuditLog,
    /// An update is one row, and each column is an array of its value before and after.
    Binlog,
}

impl Form {
    pub fn fields(self, table: &Table) -> Vec<Field> {
        let leading: [_; LEADING] = [
            (if self == Self::Changelog { "_op" } else { "rowkind" }, DataType::String),
            ("_bucket", DataType::Int),
            ("_offset", DataType::BigInt),
            ("_timestamp", DataType::TimestampLtz(3)),
        ];
        let own = table.schema.fields().iter().cloned().map(|field| match self {
            Self::Binlog => {
                Field { data_type: DataType::Array(Box::new(field.data_type)), nullable: false, ..field }
            }
            _ => field,
        });
        leading
            .into_iter()
            .map(|(name, data_type)| Field::new(name, data_type).not_null())
            .chain(own)
            .collect()
    }
}

#[derive(Clone)]
pub struct Changelog {
    client: Client,
    table: Arc<Table>,
    pub form: Form,
    ends: Arc<[Offset]>,
    pub schema: SchemaRef,
}

impl Changelog {
    /// The log before `ends`, which has one offset for each bucket.
    pub fn new(client: Client, table: Arc<Table>, form: Form, ends: &[Offset]) -> Self {
        let fields: Vec<_> = form.fields(&table).iter().map(Field::to_arrow).collect();
        Self { client, table, form, ends: ends.into(), schema: Arc::new(Schema::new(fields)) }
    }

    /// Where the table has those of these columns that are its own.
    pub fn stored(columns: &[usize]) -> Vec<usize> {
        columns.iter().filter_map(|column| column.checked_sub(LEADING)).collect()
    }

    /// One for each bucket that has changes, and that any of the bucket keys has ever been routed to.
    pub fn parts(&self, bucket_keys: Option<RecordBatch>) -> Result<Vec<Part>> {
        // After a rescale that `table` does not know of, there may have been other counts too.
        let knows_counts = self.ends.len() == self.table.bucket_count as usize;
        let wanted = bucket_keys.filter(|_| knows_counts).map(|keys| self.buckets_of(&keys)).transpose()?;
        let part = |(bucket, &end)| -> Part {
            let changelog = self.clone();
            Arc::new(move |columns| changelog.read(bucket, end, columns))
        };
        let buckets = (0..).map(BucketId).zip(&*self.ends).filter(|(_, end)| end.0 > 0);
        Ok(buckets
            .filter(|(bucket, _)| wanted.as_ref().is_none_or(|wanted| wanted.contains(bucket)))
            .map(part)
            .collect())
    }

    fn buckets_of(&self, keys: &RecordBatch) -> Result<HashSet<BucketId>> {
        let earlier = self.table.rescales.iter().map(|rescale| rescale.position.offsets.len() as u32);
        let mut buckets = HashSet::new();
        for count in earlier.chain([self.table.bucket_count]) {
            buckets.extend(routing::buckets_of(keys.columns(), keys.num_rows(), count)?);
        }
        Ok(buckets)
    }

    fn read(&self, bucket: BucketId, end: Offset, columns: &[usize]) -> Rows {
        let (changelog, columns) = (self.clone(), columns.to_vec());
        let rows = async move {
            let (schema, form) = (Arc::new(changelog.schema.project(&columns)?), changelog.form);
            let mut batches = changelog.open(bucket, end, &Self::stored(&columns)).await?;
            if form == Form::Binlog {
                batches = binlog::keep_pairs_whole(batches);
            }
            Ok::<_, Error>(batches.map(move |batch| assemble(batch?, form, &columns, &schema)))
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

/// `batch` has the table's own columns among `columns`, in the same order.
fn assemble(batch: LogBatch, form: Form, columns: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
    let offsets = (0..batch.changes.len()).map(|row| batch.offset.plus(row));
    let (changes, offsets) = match form {
        Form::Binlog => binlog::pack(&batch)?,
        _ => (batch.changes, offsets.collect()),
    };
    let len = changes.len();
    let mut stored = changes.rows().columns().iter().cloned();
    let arrays = columns.iter().filter_map(|column| -> Option<ArrayRef> {
        Some(match column {
            0 => Arc::new(changes.symbols()),
            1 => Arc::new(Int32Array::from_value(batch.bucket.0 as i32, len)),
            2 => Arc::new(Int64Array::from_iter_values(offsets.iter().map(|offset| offset.0 as i64))),
            3 => {
                Arc::new(TimestampMillisecondArray::from_value(batch.timestamp_ms, len).with_timezone("UTC"))
            }
            _ => stored.next()?,
        })
    });
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect(), &options)?)
}
