//! The node of Lough: its catalog, log and key state, and the QUIC front end.
//!
//! Data flows one way. A front end (`quic`, or Kafka's through [`broker`]) translates to the node's operations (`node`). A write
//! goes to its bucket's `shard`, whose leader checks and merges it and proposes it (`consensus`).
//! Once the `journal` has synced it, the shard applies it to `segments` and `keys`.
//!
//! ```no_run
//! # use std::sync::Arc;
//! # use lough_common::service::{Archive, SnapshotReader};
//! # use lough_log_server::{Node, NodeConfig, Principal, disk::LocalDisk};
//! # async fn example(snapshots: Arc<dyn SnapshotReader>, archive: Arc<dyn Archive>) -> lough_common::Result<()> {
//! let node = Node::open("lough-data".as_ref(), NodeConfig::default(), Arc::new(LocalDisk), snapshots, archive).await?;
//! let client = lough_client::Client::new(node.session(Principal::Admin, None));
//! client.create_database("shop").await?;
//! node.shutdown().await
//! # }
//! ```
//!
//! This crate knows the lake and SQL only through the traits in `lough_common::service`.

pub mod disk;

mod catalog;
mod config;
mod consensus;
mod groups;
mod health;
mod journal;
mod keys;
mod measurements;
mod node;
mod offload;
mod quic;
mod segments;
mod shard;
mod tables;

pub use config::NodeConfig;
pub use measurements::describe_metrics;
pub use node::{Node, Principal, broker};
pub use quic::{Credentials, QuicServer};
