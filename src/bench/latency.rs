//! How long a record takes from its producer to a consumer.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::Result;
use lough_client::{Client, Start};

use super::load::{Feed, LoadArgs};
use super::report::{self, Report, Stopwatch};
use super::verify;

/// Write at a steady rate, and measure the time until each record is read
///
/// Each record is timed from when it was due to be sent, so a stall counts against every record that it holds up.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    load: LoadArgs,
    /// Records a second
    #[arg(long, default_value = "10000")]
    rate: NonZeroU64,
    /// How long to measure
    #[arg(long, default_value = "10")]
    seconds: NonZeroU64,
    /// How long to write before measuring
    #[arg(long, value_name = "SECONDS", default_value_t = 1)]
    warm_up: u64,
}

impl Args {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let (pool, rate) = (self.load.records.pool()?, self.rate.get());
        let mut feed = Feed::new(&pool);
        let unmeasured = rate.saturating_mul(self.warm_up);
        let count = unmeasured.saturating_add(rate.saturating_mul(self.seconds.get()));
        let test = async |table: &_| {
            let consumer = client.consumer(table).start(Start::Earliest).open().await?;
            let (mut producer, stopwatch, started) =
                (client.producer(table), Stopwatch::start(), Instant::now());
            let due = move |id: u64| Duration::from_secs_f64(id as f64 / rate as f64);
            let reading = tokio::spawn(async move {
                let mut micros = report::latencies()?;
                let record = |ids: &[i64]| {
                    let now = started.elapsed();
                    for id in ids.iter().map(|&id| id as u64).filter(|&id| id >= unmeasured) {
                        micros.saturating_record(now.saturating_sub(due(id)).as_micros() as u64);
                    }
                };
                verify::read_ids(consumer, count, record).await?;
                anyhow::Ok(micros)
            });
            for id in 0..count {
                // This thread runs no other task, and the runtime's timers tick only once a millisecond.
                if let Some(early) = due(id).checked_sub(started.elapsed()) {
                    std::thread::sleep(early);
                }
                feed.send(&mut producer, id).await?;
            }
            producer.flush().await?;
            let micros = reading.await??;
            Ok(stopwatch.stop(count).percentiles(&micros))
        };
        self.load.with_table(client, &pool, false, test).await
    }
}
