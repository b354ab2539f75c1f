//! The rows that most tests use: a `BIGINT` key `k` and a `STRING` value `v`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use lough_client::{Changes, Client, Result, RowKind, Start, Table};
use lough_tiering::TableRead;

pub type Pair = (i64, String);

pub const KEYED: &str = "(k BIGINT, v STRING, PRIMARY KEY (k) NOT ENFORCED)";
pub const LOG: &str = "(k BIGINT, v STRING)";

/// Each key with a value made from `tag` and the key.
pub fn pairs(keys: Range<i64>, tag: &str) -> Vec<Pair> {
    keys.map(|key| (key, format!("{tag}{key}"))).collect()
}

pub fn batch(pairs: &[Pair]) -> RecordBatch {
    let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(pairs.iter().map(|pair| pair.0)));
    let values: ArrayRef = Arc::new(StringArray::from_iter_values(pairs.iter().map(|pair| &pair.1)));
    RecordBatch::try_from_iter([("k", keys), ("v", values)]).unwrap()
}

pub fn deletes(keys: Range<i64>) -> Changes {
    Changes::new(batch(&pairs(keys.clone(), "")), keys.map(|_| RowKind::Delete).collect()).unwrap()
}

pub fn of(rows: &RecordBatch) -> Vec<Pair> {
    let keys = rows.column(0).as_primitive::<Int64Type>().values().iter().copied();
    keys.zip(rows.column(1).as_string::<i32>().iter().map(|value| value.unwrap().into())).collect()
}

pub async fn write(client: &Client, table: &Arc<Table>, changes: impl Into<Changes>) -> Result<()> {
    let mut producer = client.producer(table);
    producer.write(changes).await?;
    producer.flush().await
}

/// All the rows of a read, sorted.
pub async fn read(read: Result<TableRead>) -> Result<Vec<Pair>> {
    let batches: Vec<RecordBatch> = read?.read(&[0, 1]).try_collect().await?;
    Ok(sorted(batches.iter().flat_map(of).collect()))
}

/// The rows that a consumer gets until the log's end, in the order that it gets them.
pub async fn consume(client: &Client, table: &Arc<Table>, start: Start) -> Result<Vec<Pair>> {
    let (mut consumer, mut pairs) =
        (client.consumer(table).start(start).until_end(true).open().await?, Vec::new());
    while let Some(records) = consumer.next().await? {
        pairs.extend(of(records.changes.rows()));
    }
    Ok(pairs)
}

pub fn sorted(mut pairs: Vec<Pair>) -> Vec<Pair> {
    pairs.sort();
    pairs
}
