//! The Rust client of Lough.
//!
//! A [`Client`] is a cheap handle on one QUIC connection, which it reopens when it breaks. From it
//! come a [`Producer`], a [`Consumer`], lookups by key, all-or-nothing writes, SQL and administration.
//!
//! ```no_run
//! use lough_client::{Client, DataType, Field, Profile, Start, TableDefinition};
//!
//! # async fn example() -> lough_client::Result<()> {
//! let client = Client::connect(&Profile::load("lough-data/client.toml")?).await?;
//! client.create_database("shop").await?;
//! let columns = [Field::new("id", DataType::BigInt), Field::new("city", DataType::String)];
//! let orders = client.create_table(&"shop.orders".parse()?, TableDefinition::new(columns).primary_key(["id"])).await?;
//!
//! let mut producer = client.producer(&orders);
//! producer.send(&[1.into(), "Cork".into()]).await?;
//! producer.flush().await?;
//!
//! let row = client.get(&orders, &[1.into()]).await?;
//! let mut consumer = client.consumer(&orders).start(Start::Earliest).open().await?;
//! while let Some(records) = consumer.next().await? {
//!     println!("{} changes", records.changes.len());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! This crate depends on `lough-common` alone.

pub mod group;
pub mod transport;

mod admin;
mod client;
mod columns;
mod consumer;
mod conversation;
mod lake;
mod log;
mod lookup;
mod producer;
mod profile;
mod record;
mod retry;
mod sql;
mod transaction;
mod value;

pub use arrow;
pub use client::Client;
pub use consumer::{Consumer, ConsumerBuilder, Position, Records, Start};
pub use lake::{HeldLake, HeldView};
pub use log::{LogBatch, LogEvent, LogStream};
pub use lookup::Found;
pub use lough_common::service::SqlOutput;
pub use lough_common::wire::Seek;
pub use lough_common::{
    Alteration, BucketId, Changes, DataType, Error, ErrorKind, Field, Offset, Place, Result, RowKind, Table,
    TableDefinition, TableName,
};
pub use producer::{Delivery, Producer, ProducerOptions, Receipts};
pub use profile::Profile;
pub use transaction::Transaction;
pub use value::Value;
