//! Prints a table's lake with the server stopped, or lake and log together when given a profile.
//!
//! ```sh
//! cargo run --example read_lake -- lough-data/warehouse shop.orders
//! cargo run --example read_lake -- lough-data/warehouse shop.orders lough-data/client.toml
//! ```

use arrow::util::pretty::print_batches;
use futures::TryStreamExt;
use lough_client::{Client, Error, Profile, Result};
use lough_tiering::{TableRead, Warehouse};

const SHOWN_ROWS: usize = 10;

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (Some(warehouse), Some(name)) = (arguments.next(), arguments.next()) else {
        return Err(Error::invalid("usage: read_lake WAREHOUSE DATABASE.TABLE [PROFILE]"));
    };
    let (warehouse, name) = (Warehouse::open(&warehouse)?, name.parse()?);
    let read = match arguments.next() {
        None => TableRead::offline(&warehouse, &name).await?,
        Some(profile) => {
            let client = Client::connect(&Profile::load(profile)?).await?;
            TableRead::union(&client, &warehouse, &client.table(&name).await?).await?
        }
    };

    let columns: Vec<usize> = (0..read.schema().fields().len()).collect();
    let mut batches = read.read(&columns);
    let (mut shown, mut rows) = (Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        if rows < SHOWN_ROWS {
            shown.push(batch.slice(0, batch.num_rows().min(SHOWN_ROWS - rows)));
        }
        rows += batch.num_rows();
    }
    print_batches(&shown)?;
    let offsets: Vec<String> = read.offsets().iter().map(ToString::to_string).collect();
    println!("{rows} rows, up to the log offsets {}", offsets.join(", "));
    Ok(())
}
