//! The Kafka front end, driven request by request.

mod limits;
mod records;
mod tables;
mod transactions;
mod upkeep;
mod versions;
pub mod wire;
