//! The table that a load test writes to, and the records that it sends.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use lough_client::{
    Client, Consumer, ErrorKind, Field, Producer, Start, Table, TableDefinition, TableName, Value,
};

use super::events::{self, Payload};
use crate::table_options::OptionArgs;

#[derive(clap::Args)]
pub struct RecordArgs {
    /// What a record looks like
    #[arg(long, value_enum, default_value = "events")]
    pub payload: Payload,
    /// The size of a record
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=8 << 20))]
    pub record_size: u32,
}

impl RecordArgs {
    pub fn pool(&self) -> Result<RecordBatch> {
        events::pool(self.payload, self.record_size as usize)
    }
}

#[derive(clap::Args)]
pub struct LoadArgs {
    #[command(flatten)]
    pub records: RecordArgs,
    /// Buckets in the table
    #[arg(long, default_value_t = 16)]
    buckets: u32,
    /// The table's codec
    #[arg(long, value_name = "lz4|zstd|none", default_value = "lz4")]
    compression: String,
    /// Do not tier the table
    #[arg(long)]
    no_tiering: bool,
    #[command(flatten)]
    options: OptionArgs,
    /// Create the table under this name, and keep it [default: a new table in `bench`, dropped afterwards]
    #[arg(long, value_name = "DB.TABLE")]
    keep: Option<TableName>,
}

impl LoadArgs {
    /// Runs a test on a new table, so that no table that was there is ever written to or dropped.
    pub async fn with_table<T>(
        &self,
        client: &Client,
        pool: &RecordBatch,
        keyed: bool,
        test: impl AsyncFnOnce(&Arc<Table>) -> Result<T>,
    ) -> Result<T> {
        let name = self
            .keep
            .clone()
            .unwrap_or_else(|| TableName::new("bench", format!("load_{:08x}", rand::random::<u32>())));
        let fields = pool.schema_ref().fields().iter().map(|field| Field::from_arrow(field));
        let mut definition = TableDefinition::new(fields.collect::<Result<Vec<_>, _>>()?)
            .primary_key(keyed.then_some("id"))
            .option("bucket", self.buckets)
            .option("table.log.arrow.compression.type", &self.compression)
            .option("table.datalake.enabled", !self.no_tiering);
        definition.options.extend(self.options.to_map());
        match client.create_database(&name.database).await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let table = client.create_table(&name, definition).await?;
        let outcome = test(&table).await;
        if self.keep.is_none() {
            client.drop_table(&name).await?;
        }
        outcome
    }
}

/// Sends the pool's records one at a time, round and round.
pub struct Feed<'a> {
    values: Vec<Value<'a>>,
    width: usize,
    next: usize,
}

impl<'a> Feed<'a> {
    pub fn new(pool: &'a RecordBatch) -> Self {
        Self { values: events::values(pool), width: pool.num_columns(), next: 0 }
    }

    pub async fn send(&mut self, producer: &mut Producer, id: u64) -> lough_client::Result<()> {
        let start = self.next;
        self.next = Some(start + self.width).filter(|&next| next < self.values.len()).unwrap_or(0);
        let record = &mut self.values[start..][..self.width];
        record[0] = Value::Integer(id as i64);
        producer.send(record).await
    }
}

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
pub async fn verify(client: &Client, table: &Arc<Table>, count: u64) -> Result<()> {
    let consumer =
        client.consumer(table).start(Start::Snapshot).columns(["id"]).until_end(true).open().await?;
    read_ids(consumer, count, |_| {}).await
}
