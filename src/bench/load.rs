//! The table that a load test writes to, and the records that it sends.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use lough_client::{Client, ErrorKind, Field, Producer, Table, TableDefinition, TableName, Value};

use super::events::{self, Payload};
use crate::table_options::OptionArgs;

#[derive(clap::Args)]
pub struct RecordArgs {
    /// What a record looks like
    #[arg(long, value_enum, default_value = "events")]
    pub payload: Payload,
    /// The size of a record, unless it is an order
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
        let Some(name) = &self.keep else {
            return self.with_scratch_table(client, "bench", pool, keyed, test).await;
        };
        test(&self.create(client, name, pool, keyed).await?).await
    }

    /// Like [`Self::with_table`], on a table that is never kept.
    pub async fn with_scratch_table<T>(
        &self,
        client: &Client,
        database: &str,
        pool: &RecordBatch,
        keyed: bool,
        test: impl AsyncFnOnce(&Arc<Table>) -> Result<T>,
    ) -> Result<T> {
        let name = TableName::new(database, format!("load_{:08x}", rand::random::<u32>()));
        let outcome = test(&self.create(client, &name, pool, keyed).await?).await;
        client.purge_table(&name).await?;
        outcome
    }

    async fn create(
        &self,
        client: &Client,
        name: &TableName,
        pool: &RecordBatch,
        keyed: bool,
    ) -> Result<Arc<Table>> {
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
        Ok(client.create_table(name, definition).await?)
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
