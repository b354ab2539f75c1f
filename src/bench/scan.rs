//! How fast a whole table is read, lake and log together.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::{Client, Profile, SqlOutput, TableName};
use lough_tiering::{TableRead, Warehouse};

use super::report::{Report, Stopwatch};

/// Read every column of a table by union read, here in the client
#[derive(clap::Args)]
pub struct Args {
    /// The table, such as one from `bench produce --keep`
    #[arg(value_name = "DB.TABLE")]
    table: TableName,
    /// Have the node read it with `SELECT *`, and send the rows
    #[arg(long)]
    sql: bool,
}

impl Args {
    pub async fn run(self, client: &Client, profile: &Profile) -> Result<Report> {
        let (table, stopwatch) = (client.table(&self.table).await?, Stopwatch::start());
        let rows = if self.sql {
            let query = format!("SELECT * FROM `{}`.`{}`", table.name.database, table.name.table);
            let add = async |total, piece| {
                Ok(total + if let SqlOutput::Rows(rows) = piece { rows.num_rows() } else { 0 })
            };
            client.sql_stream(&query).try_fold(0, add).await?
        } else {
            let warehouse =
                Warehouse::open(profile.warehouse.as_deref().context("the profile names no warehouse")?)?;
            let (read, columns) = (
                TableRead::union(client, &warehouse, &table).await?,
                Vec::from_iter(0..table.schema.fields().len()),
            );
            let splits = stream::iter(read.splits()).map(|split| split.read(&columns));
            let batches = splits.flatten_unordered(std::thread::available_parallelism()?.get());
            batches.try_fold(0, async |total, rows| Ok(total + rows.num_rows())).await?
        };
        Ok(stopwatch.stop(rows as u64))
    }
}
