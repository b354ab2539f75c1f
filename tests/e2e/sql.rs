//! SQL, as a client of a running node sees it.

mod alterations;
mod definitions;
mod engines;
mod lookups;
mod partitions;
mod queries;
mod system;
mod writes;

use std::sync::Arc;

use futures::TryStreamExt;
use lough_client::{Client, Error, SqlOutput, Table, TableName};

use crate::fixture::Fixture;

const ORDERS: &str = "
    CREATE TABLE orders (id BIGINT, city STRING, amount DECIMAL(12, 2), PRIMARY KEY (id) NOT ENFORCED)
      WITH ('bucket' = '4');
    INSERT INTO orders VALUES (1, 'Cork', 10), (2, 'Derry', 20), (3, 'Cork', 30)";

/// A node with the database `shop`, which is in use in every call.
struct Shop {
    client: Client,
    node: Fixture,
}

impl Shop {
    async fn open(statements: &str) -> Self {
        let node = Fixture::start().await;
        let shop = Self { client: node.client.clone(), node };
        shop.node.sql("CREATE DATABASE shop").await;
        shop.summaries(statements).await;
        shop
    }

    /// The rows of the queries, as lines of CSV.
    async fn rows(&self, statements: &str) -> Vec<String> {
        self.node.sql(&format!("USE shop; {statements}")).await
    }

    /// What the statements that are not queries say that they did.
    async fn summaries(&self, statements: &str) -> Vec<String> {
        let output = self.client.sql_stream(&format!("USE shop; {statements}")).try_collect::<Vec<_>>().await;
        let output = output.unwrap_or_else(|error| panic!("{statements}: {error}"));
        let summary = |piece| if let SqlOutput::End(summary) = piece { summary } else { None };
        output.into_iter().skip(1).filter_map(summary).collect()
    }

    async fn error(&self, statements: &str) -> Error {
        self.client.sql(&format!("USE shop; {statements}")).await.expect_err(statements)
    }

    async fn refuses(&self, statements: &str, reason: &str) {
        let error = self.error(statements).await;
        assert!(error.to_string().contains(reason), "{statements}: {error}");
    }

    async fn table(&self, name: &str) -> Arc<Table> {
        self.client.table(&TableName::new("shop", name)).await.unwrap()
    }
}
