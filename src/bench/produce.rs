//! How fast records go in.

use std::num::NonZeroU64;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Int64Array, RecordBatch};
use lough_client::{Client, Producer, Start};

use super::load::{self, Feed, LoadArgs};
use super::report::{Report, Stopwatch};

/// Write records as fast as they are acknowledged, then check that they read back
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
}

impl Args {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let pool = self.load.records.pool()?;
        let mut feed = Feed::new(&pool);
        let test = async |table: &_| {
            let mut tail = None;
            if self.tail {
                let consumer = client.consumer(table).start(Start::Earliest).open().await?;
                tail = Some(tokio::spawn(load::read_ids(consumer, self.count, |_| {})));
            }
            let (mut producer, stopwatch) = (client.producer(table), Stopwatch::start());
            if self.arrow {
                self.write_batches(&mut producer, &pool).await?;
            } else {
                for number in 0..self.count {
                    feed.send(&mut producer, self.id(number)).await?;
                }
            }
            producer.flush().await?;
            if let Some(tail) = tail {
                tail.await??;
            }
            let report = stopwatch.stop(self.count);
            load::verify(client, table, self.count.min(self.keys.map_or(u64::MAX, u64::from))).await?;
            Ok(report)
        };
        self.load.with_table(client, &pool, self.keys.is_some(), test).await
    }

    /// Each key is first written in order. After that, keys come in no order.
    fn id(&self, number: u64) -> u64 {
        match self.keys {
            Some(keys) if number >= keys.get() => (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16) % keys,
            _ => number,
        }
    }

    async fn write_batches(&self, producer: &mut Producer, pool: &RecordBatch) -> Result<()> {
        for start in (0..self.count).step_by(pool.num_rows()) {
            let numbers = start..self.count.min(start + pool.num_rows() as u64);
            let mut columns = pool.slice(0, (numbers.end - start) as usize).columns().to_vec();
            columns[0] = Arc::new(Int64Array::from_iter_values(numbers.map(|number| self.id(number) as i64)));
            producer.write(RecordBatch::try_new(pool.schema(), columns)?).await?;
        }
        Ok(())
    }
}
