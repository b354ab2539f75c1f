//! Two members of one group share the table that the `produce` example made. A second run prints
//! only what has been written since the first.
//!
//! `cargo run --example group -- lough-data/client.toml`

use lough_client::arrow::array::AsArray;
use lough_client::group::GroupConsumer;
use lough_client::{Client, Profile, Result, Start};

#[tokio::main]
async fn main() -> Result<()> {
    let profile = std::env::args().nth(1).unwrap_or("lough-data/client.toml".into());
    let client = Client::connect(&Profile::load(profile)?).await?;
    let orders = client.table(&"example.orders".parse()?).await?;

    // Members are usually processes of their own. Without `until_end`, `next` waits for the next change.
    let member =
        client.group_consumer(&orders, "example").start(Start::Earliest).columns(["city"]).until_end(true);
    let (first, second) = (member.clone().open().await?, member.open().await?);
    tokio::try_join!(print("first", first), print("second", second))?;

    for status in client.consumers(&orders).await? {
        let lag: u64 = status.buckets.iter().map(|bucket| bucket.lag).sum();
        println!("the group {} is {} with a lag of {lag}", status.group, status.state);
    }
    Ok(())
}

async fn print(name: &str, mut consumer: GroupConsumer) -> Result<()> {
    // Asking for more rows says that the last are dealt with, and the member commits them.
    while let Some(records) = consumer.next().await? {
        for (row, city) in records.changes.rows().column(0).as_string::<i32>().iter().enumerate() {
            println!("{name}: {} {}", records.changes.kind(row), city.unwrap_or("null"));
        }
    }
    consumer.close().await
}
