//! How long an acknowledged record takes to reach the lake.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use lough_client::{Client, Seek, Table};
use tokio::time::{sleep, sleep_until};

use super::load::LoadArgs;
use super::report::{self, Report, Stopwatch};
use super::series::Series;

/// How often the ends of the log and of the lake are looked at.
const SAMPLE: Duration = Duration::from_millis(5);

/// Write at a steady rate, and measure the time from an acknowledgement to the snapshot that has it
///
/// Set the table's own target with `--option table.datalake.freshness=1s`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    load: LoadArgs,
    /// Records a second
    #[arg(long, default_value = "100000")]
    rate: NonZeroU64,
    /// How long to write
    #[arg(long, default_value = "20")]
    seconds: NonZeroU64,
    /// Give the table a primary key, and spread the writes over this many keys
    #[arg(long)]
    keys: Option<NonZeroU64>,
}

impl Args {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let (pool, rate) = (self.load.records.pool()?, self.rate.get());
        let count = rate.saturating_mul(self.seconds.get());
        let test = async |table: &Arc<Table>| {
            anyhow::ensure!(table.options.datalake_enabled, "a table that is not tiered never gets fresher");
            let (mut producer, stopwatch, started) =
                (client.producer(table), Stopwatch::start(), Instant::now());
            let watch = tokio::spawn(watch(
                client.clone(),
                table.clone(),
                started + Duration::from_secs(self.seconds.get()),
            ));
            let mut sent = 0;
            for batch in Series::new(count, self.keys).batches(&pool) {
                let batch = batch?;
                sleep_until((started + Duration::from_secs_f64(sent as f64 / rate as f64)).into()).await;
                sent += batch.num_rows();
                producer.write(batch).await?;
            }
            producer.flush().await?;
            let report = stopwatch.stop(count);
            Ok(report.percentiles(&watch.await??))
        };
        self.load.with_table(client, &pool, self.keys.is_some(), test).await
    }
}

/// Notes each new end of the log until a time, and waits for the lake to pass it.
async fn watch(client: Client, table: Arc<Table>, until: Instant) -> Result<hdrhistogram::Histogram<u64>> {
    let (mut micros, mut waiting, mut last) = (report::latencies()?, VecDeque::new(), Vec::new());
    while Instant::now() < until || !waiting.is_empty() {
        // A new end was acknowledged after the look before, so this errs on the long side.
        let looked = Instant::now();
        sleep(SAMPLE).await;
        let ends = client.offsets(&table, Seek::Latest).await?;
        if looked < until && ends != last && ends.iter().any(|end| end.0 > 0) {
            waiting.push_back((looked, ends.clone()));
        }
        last = ends;
        let Some(lake) = client.lake_state(table.id).await?.committed else { continue };
        let is_tiered =
            |ends: &[_]| lake.position.offsets.iter().zip(ends).all(|(tiered, end)| tiered >= end);
        while let Some((acknowledged, _)) = waiting.pop_front_if(|(_, ends)| is_tiered(ends)) {
            micros.saturating_record(acknowledged.elapsed().as_micros() as u64);
        }
    }
    Ok(micros)
}
