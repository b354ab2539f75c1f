//! How fast rows are found by key.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use hdrhistogram::Histogram;
use lough_client::{Client, Table, TableName};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;

use super::report::{self, Report, Stopwatch};

/// Look up random keys, and check that each one's row comes back
///
/// Each caller sends its next request when it has the answer to the last. The rate is of keys, and the latencies are of requests.
#[derive(clap::Args, Clone)]
pub struct Args {
    /// A table from `bench produce --keys KEYS --keep`
    #[arg(value_name = "DB.TABLE")]
    table: TableName,
    /// How many keys it has
    #[arg(long)]
    keys: NonZeroU64,
    /// Keys in a request
    #[arg(long, default_value = "100")]
    batch: NonZeroU32,
    /// Callers, and so requests under way at once
    #[arg(long, default_value = "16")]
    concurrency: NonZeroU16,
    /// How many requests to send
    #[arg(long, default_value = "100000")]
    requests: NonZeroU32,
}

impl Args {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let table = client.table(&self.table).await?;
        let stopwatch = Stopwatch::start();
        let mut callers: JoinSet<_> = (0..self.concurrency.get())
            .map(|caller| self.clone().call(client.clone(), table.clone(), caller))
            .collect();
        let mut micros = report::latencies()?;
        while let Some(joined) = callers.join_next().await {
            micros.add(joined??)?;
        }
        Ok(stopwatch.stop(micros.len() * u64::from(self.batch.get())).percentiles(&micros))
    }

    /// Sends one caller's share of the requests, and returns how long each took.
    async fn call(self, client: Client, table: Arc<Table>, caller: u16) -> Result<Histogram<u64>> {
        let (mut random, mut micros) = (SmallRng::seed_from_u64(caller.into()), report::latencies()?);
        let schema = table.schema.key().arrow().clone();
        ensure!(
            schema.fields().len() == 1 && schema.field(0) == table.schema.all().arrow().field(0),
            "{} is not from `bench produce --keys`, whose key is its first column",
            table.name
        );
        for _ in (u32::from(caller)..self.requests.get()).step_by(self.concurrency.get().into()) {
            let ids = (0..self.batch.get()).map(|_| random.random_range(0..self.keys.get()) as i64);
            let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
            let (keys, sent) = (RecordBatch::try_new(schema.clone(), vec![ids])?, Instant::now());
            let found = client.lookup(&table, &keys).await?;
            micros.saturating_record(sent.elapsed().as_micros() as u64);
            ensure!(
                found.rows.column(0) == keys.column(0),
                "{} did not give a row for each id below {}; give --keys as it was for `bench produce`",
                table.name,
                self.keys
            );
        }
        Ok(micros)
    }
}
