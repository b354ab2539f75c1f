//! Creates a table, writes to it record by record and as an Arrow batch, and looks a row up.
//!
//! With a node running: `cargo run --example produce -- lough-data/client.toml`

use std::sync::Arc;

use lough_client::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lough_client::arrow::util::pretty::print_batches;
use lough_client::{Client, DataType, ErrorKind, Field, Profile, Result, RowKind, TableDefinition, Value};

#[tokio::main]
async fn main() -> Result<()> {
    let profile = std::env::args().nth(1).unwrap_or("lough-data/client.toml".into());
    let client = Client::connect(&Profile::load(profile)?).await?;

    let name = "example.orders".parse()?;
    let orders = match client.table(&name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            client.sql("CREATE DATABASE IF NOT EXISTS example").await?;
            let columns = [Field::new("id", DataType::BigInt), Field::new("city", DataType::String)];
            client.create_table(&name, TableDefinition::new(columns).primary_key(["id"])).await?
        }
        found => found?,
    };

    let mut producer = client.producer(&orders);
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3]));
    let cities: ArrayRef = Arc::new(StringArray::from(vec!["Cork", "Galway", "Sligo"]));
    producer.write(RecordBatch::try_from_iter([("id", ids), ("city", cities)])?).await?;
    producer.send(&[2.into(), "Limerick".into()]).await?;
    producer.send_change(RowKind::Delete, &[3.into(), Value::Null]).await?;
    // Only now is every row known to be on disk.
    producer.flush().await?;

    Ok(print_batches(client.get(&orders, &[2.into()]).await?.as_slice())?)
}
