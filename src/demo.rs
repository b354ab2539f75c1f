//! `lough demo`: the main job from end to end, in a temporary folder.

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Result, ensure};
use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use lough_client::{Client, RowKind, Start, TableName, Value};
use lough_files::OutputFormat;
use lough_tiering::{TableRead, Warehouse};

use crate::server::{self, Server, Settings};
use crate::{output, sql};

const ORDERS: i64 = 1_000_000;
const CITIES: [&str; 4] = ["Cork", "Dublin", "Galway", "Limerick"];
const CREATE: &str =
    "CREATE TABLE shop.orders (id BIGINT, city STRING, amount DECIMAL(12,2), PRIMARY KEY (id) NOT ENFORCED)
    WITH ('bucket' = '4', 'table.datalake.freshness' = '1h')";
const BY_CITY: &str = "SELECT city, count(*) AS orders, sum(amount) AS total FROM";

/// See Lough work: stream rows in, update them, tier them, and query lake and log as one
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub async fn run(self) -> Result<()> {
        let folder = tempfile::Builder::new().prefix("lough-demo-").tempdir()?;
        server::start_logging(tracing::Level::WARN);
        let server =
            Server::start(Settings { data_dir: folder.path().into(), any_port: true, ..Settings::default() })
                .await?;
        say(format_args!(
            "A node is listening on {} (QUIC), with its data in {}.",
            server.profile.server,
            folder.path().display()
        ))?;
        let name = TableName::new("shop", "orders");
        let shown = show(&Client::connect(&server.profile).await?, &name).await;
        let warehouse = server.profile.warehouse.clone().unwrap_or_default();
        server.stop().await?;
        let expected = shown?;

        let lake = TableRead::offline(&Warehouse::open(&warehouse)?, &name).await?;
        let rows = lake.read(&[]).try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as i64)).await?;
        ensure!(rows == expected, "the lake has {rows} rows, and the table had {expected}");
        say(format_args!(
            "With the node stopped, shop.db/orders is an ordinary Apache Paimon table of {rows} rows."
        ))?;
        say("To run a node of your own: lough serve")
    }
}

/// Returns how many rows the table ends with.
async fn show(client: &Client, name: &TableName) -> Result<i64> {
    client.create_database(&name.database).await?;
    query(client, CREATE).await?;
    let orders = client.table(name).await?;

    let (started, mut producer) = (Instant::now(), client.producer(&orders));
    for id in 0..ORDERS {
        let cents = 500 + id * 7919 % 20_000;
        producer
            .send(&[id.into(), CITIES[id as usize % CITIES.len()].into(), Value::Decimal(cents.into(), 2)])
            .await?;
    }
    producer.flush().await?;
    say(format_args!(
        "Streamed {ORDERS} orders in {:.2?}, each synced to disk before it was acknowledged.",
        started.elapsed()
    ))?;
    query(client, "CALL sys.tier('shop.orders')").await?;

    let mut consumer = client.consumer(&orders).start(Start::Latest).open().await?;
    producer.send(&[7.into(), "Sligo".into(), Value::Decimal(9900, 2)]).await?;
    producer.send_change(RowKind::Delete, &[8.into(), Value::Null, Value::Null]).await?;
    producer.flush().await?;
    let mut changes = Vec::new();
    while changes.len() < 3
        && let Some(records) = consumer.next().await?
    {
        let ids = records.changes.rows().column(0).as_primitive::<Int64Type>().values();
        changes.extend(
            ids.iter().enumerate().map(|(row, id)| format!("{} order {id}", records.changes.kind(row))),
        );
    }
    say(format_args!("Moved order 7 to Sligo and deleted order 8. A consumer saw: {}.", changes.join(", ")))?;

    say("A lookup of order 7 has the change at once:")?;
    let mut table = output::stdout(OutputFormat::Table);
    client.get(&orders, &[7.into()]).await?.iter().try_for_each(|row| table.write(row))?;
    table.end_result()?;

    say("The lake alone does not have it yet:")?;
    query(client, &format!("{BY_CITY} shop.\"orders$lake\" GROUP BY city ORDER BY city")).await?;
    say("The table is the lake and the log together, so it does:")?;
    query(client, &format!("{BY_CITY} shop.orders GROUP BY city ORDER BY city")).await?;
    query(client, "CALL sys.tier('shop.orders')").await?;
    Ok(ORDERS - 1)
}

async fn query(client: &Client, statement: &str) -> Result<()> {
    say(format_args!("> {statement};"))?;
    sql::print(client.sql_stream(statement), &mut output::stdout(OutputFormat::Table)).await
}

fn say(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(stdout(), "\n{text}")?)
}
