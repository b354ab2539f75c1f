//! The lake of Lough: Apache Paimon tables, the tiering service and the union reader.
//!
//! [`Tiering`] moves each table's log into a Paimon table in a [`Warehouse`], exactly once, and
//! compacts it there. [`TableRead`] reads a lake snapshot and the log after it as one table.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use lough_client::{Client, Profile};
//! use lough_tiering::{TableRead, Warehouse};
//!
//! # async fn example() -> lough_client::Result<()> {
//! let client = Client::connect(&Profile::load("lough-data/client.toml")?).await?;
//! let warehouse = Warehouse::open("lough-data/warehouse")?;
//! let orders = client.table(&"shop.orders".parse()?).await?;
//!
//! let read = TableRead::union(&client, &warehouse, &orders).await?;
//! let mut batches = read.read(&[read.schema().position("city")?]);
//! while let Some(batch) = batches.try_next().await? {
//!     println!("{} rows", batch.num_rows());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! This crate reaches a node only through `lough-client`, and the lake only through `object_store`.

mod cleanup;
mod commit;
mod compaction;
mod data_file;
mod deletion_vectors;
mod file_index;
mod hash_index;
mod hidden;
mod log_rows;
mod lsm;
mod offload;
mod paimon;
mod partition_expiry;
mod predicate;
mod read;
mod round;
mod scatter;
mod service;
mod settle;
mod slots;
mod superseded;
mod telemetry;
#[cfg(test)]
mod tests;
mod threads;
mod tiering;
mod turns;
mod warehouse;
mod worker;

pub use compaction::{Clustering, Curve, Extent};
pub use data_file::ScanCounts;
pub use log_rows::PartitionFilter;
pub use paimon::{DEFAULT_PARTITION, paimon_schema, partition_names};
pub use predicate::{Predicate, Test};
pub use read::{ChangeSplit, History, Moment, Split, TableRead, UnionSnapshots};
pub use threads::Threads;
pub use tiering::Tiering;
pub use warehouse::{StoreOptions, Warehouse};

type Batches = futures::stream::BoxStream<'static, lough_common::Result<arrow::array::RecordBatch>>;
