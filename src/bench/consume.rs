//! How fast a log is read.

use anyhow::Result;
use lough_client::{Client, Start, TableName};

use super::report::{Report, Stopwatch};

/// Read and decode a table's whole log
#[derive(clap::Args)]
pub struct Args {
    /// The table, such as one from `bench produce --keep`
    #[arg(value_name = "DB.TABLE")]
    table: TableName,
    /// Only these columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
}

impl Args {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let mut consumer =
            client.consumer(&client.table(&self.table).await?).start(Start::Earliest).until_end(true);
        if !self.columns.is_empty() {
            consumer = consumer.columns(self.columns);
        }
        let (stopwatch, mut rows) = (Stopwatch::start(), 0);
        let mut consumer = consumer.open().await?;
        while let Some(records) = consumer.next().await? {
            rows += records.changes.len() as u64;
        }
        Ok(stopwatch.stop(rows))
    }
}
