//! Whether what a test wrote reads back.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use lough_client::{Client, Consumer, Start, Table};

use super::series::Series;

/// About how many keys have their whole rows checked.
const SAMPLE_KEYS: u64 = 1000;

/// Reads until it has seen the ids `0..count`, and gives each batch of them to `seen`.
pub async fn read_ids(mut consumer: Consumer, count: u64, mut seen: impl FnMut(&[i64])) -> Result<()> {
    let (mut rows, mut sum) = (0, 0_u128);
    while rows < count
        && let Some(records) = consumer.next().await?
    {
        let ids = records.changes.rows().column(0).as_primitive::<Int64Type>().values();
        seen(ids);
        rows += ids.len() as u64;
        sum += ids.iter().map(|&id| id as u128).sum::<u128>();
    }
    let expected = u128::from(count) * u128::from(count.saturating_sub(1)) / 2;
    ensure!(
        (rows, sum) == (count, expected),
        "{count} records were written, and {rows} others were read back"
    );
    Ok(())
}

/// Checks that the table has exactly the ids `0..count`.
pub async fn ids(client: &Client, table: &Arc<Table>, count: u64) -> Result<()> {
    let consumer =
        client.consumer(table).start(Start::Snapshot).columns(["id"]).until_end(true).open().await?;
    read_ids(consumer, count, |_| {}).await
}

/// Writes the records of a sample of keys to `twin`, an empty table like `table`, and checks that
/// both then have the same rows. Whatever the merge engine, that shows a write that was lost,
/// doubled or reordered under load.
pub async fn rows(
    client: &Client,
    table: &Arc<Table>,
    twin: &Arc<Table>,
    series: Series,
    pool: &RecordBatch,
) -> Result<()> {
    let step = (series.ids() / SAMPLE_KEYS).max(1) as i64;
    let mut producer = client.producer(twin);
    for batch in series.batches(pool) {
        let batch = batch?;
        let sampled =
            BooleanArray::from_unary(batch.column(0).as_primitive::<Int64Type>(), |id| id % step == 0);
        producer.write(filter_record_batch(&batch, &sampled)?).await?;
        producer.flush().await?;
    }
    for id in (0..series.ids() as i64).step_by(step as usize) {
        let key = [id.into()];
        let (found, expected) = tokio::try_join!(client.get(table, &key), client.get(twin, &key))?;
        ensure!(
            found.zip(expected).is_some_and(|(found, expected)| found.columns() == expected.columns()),
            "the row of id {id} in {} is not what its writes add up to",
            table.name
        );
    }
    Ok(())
}
