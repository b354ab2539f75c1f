//! How fast records go in.

use std::num::NonZeroU64;
use std::sync::Arc;

use anyhow::Result;
use lough_client::{Client, Start, Table};

use super::load::{Feed, LoadArgs};
use super::report::{Report, Stopwatch};
use super::series::Series;
use super::verify;

/// Write records as fast as they are acknowledged, then check that they read back
///
/// With --keys, --option chooses the merge engine, as in `--option merge-engine=aggregation --option fields.price.aggregate-function=sum`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    load: LoadArgs,
    /// How many records to write
    #[arg(long = "records", default_value_t = 5_000_000)]
    count: u64,
    /// Give the table a primary key, and spread the writes over this many keys
    #[arg(long, conflicts_with = "tail")]
    keys: Option<NonZeroU64>,
    /// Hand the producer Arrow batches, and not one record at a time
    #[arg(long)]
    arrow: bool,
    /// Read while writing, and stop the clock when the last record has been read
    #[arg(long)]
    tail: bool,
    /// Stop the clock when the lake has committed every record
    #[arg(long, conflicts_with = "no_tiering")]
    tier: bool,
}

impl Args {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let pool = self.load.records.pool()?;
        let (mut feed, series) = (Feed::new(&pool), Series::new(self.count, self.keys));
        let test = async |table: &Arc<Table>| {
            let mut tail = None;
            if self.tail {
                let consumer = client.consumer(table).start(Start::Earliest).open().await?;
                tail = Some(tokio::spawn(verify::read_ids(consumer, self.count, |_| {})));
            }
            let (mut producer, stopwatch) = (client.producer(table), Stopwatch::start());
            if self.arrow {
                for batch in series.batches(&pool) {
                    producer.write(batch?).await?;
                }
            } else {
                for number in 0..self.count {
                    feed.send(&mut producer, series.id(number)).await?;
                }
            }
            producer.flush().await?;
            if let Some(tail) = tail {
                tail.await??;
            }
            let mut report = stopwatch.stop(self.count);
            if self.tier {
                let acknowledged = stopwatch.seconds();
                client.sql(&format!("CALL sys.tier('{}')", table.name)).await?;
                report = stopwatch.stop(self.count).measure("acknowledged_seconds", acknowledged);
            }
            verify::ids(client, table, series.ids()).await?;
            if table.is_keyed() {
                let check = async |twin: &_| verify::rows(client, table, twin, series, &pool).await;
                self.load.with_scratch_table(client, &table.name.database, &pool, true, check).await?;
            }
            Ok(report)
        };
        self.load.with_table(client, &pool, self.keys.is_some(), test).await
    }
}
