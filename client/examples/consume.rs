//! Prints one column of the changes that the `produce` example made, and where to resume from.
//!
//! `cargo run --example consume -- lough-data/client.toml`

use lough_client::arrow::array::AsArray;
use lough_client::{Client, Profile, Result, Start};

#[tokio::main]
async fn main() -> Result<()> {
    let profile = std::env::args().nth(1).unwrap_or("lough-data/client.toml".into());
    let client = Client::connect(&Profile::load(profile)?).await?;
    let orders = client.table(&"example.orders".parse()?).await?;

    // Without `until_end`, `next` waits for the next change.
    let mut consumer =
        client.consumer(&orders).start(Start::Earliest).columns(["city"]).until_end(true).open().await?;
    while let Some(records) = consumer.next().await? {
        for (row, city) in records.changes.rows().column(0).as_string::<i32>().iter().enumerate() {
            println!("{} {}", records.changes.kind(row), city.unwrap_or("null"));
        }
    }
    println!("resume with Start::Offsets({:?})", consumer.offsets().unwrap_or_default());
    Ok(())
}
