//! Consumer groups: members that share a table's buckets, and whose progress the node keeps.
//!
//! ```no_run
//! # async fn example(client: lough_client::Client) -> lough_client::Result<()> {
//! let orders = client.table(&"shop.orders".parse()?).await?;
//! let mut consumer = client.group_consumer(&orders, "billing").until_end(true).open().await?;
//! while let Some(records) = consumer.next().await? {
//!     println!("{} changes", records.changes.len());
//! }
//! consumer.close().await
//! # }
//! ```

mod admin;
mod consumer;
mod membership;
mod progress;
mod reader;

pub use consumer::{GroupConsumer, GroupConsumerBuilder};
pub use lough_common::wire::groups::{BucketStatus, GroupState, GroupStatus};
