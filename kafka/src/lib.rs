//! The Kafka front end: it speaks Kafka's protocol to clients, and calls the node's operations.
//!
//! A [`KafkaServer`] accepts connections. Each `connection` passes its requests to `api`, which has one module for
//! each family of them. Who is in a consumer group is Kafka's own business, so `groups` keeps that; all that is
//! durable is the node's.

mod api;
mod chunks;
mod connection;
mod groups;
mod listener;
mod offsets_topic;
mod refusal;
mod sasl;
mod server;
mod wire;

pub use listener::{KafkaConfig, Security};
pub use server::KafkaServer;
