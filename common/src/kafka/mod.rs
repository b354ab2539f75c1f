//! Kafka's records, and the tables that hold them as they came.

mod batch;
mod codec;
mod record;
mod rows;
#[cfg(test)]
mod tests;

pub use batch::{BatchBuilder, Head, KafkaBatch, PLACE_BYTES, Unpacked};
pub use codec::Codec;
pub use record::Record;
pub use rows::{fields, runs};

/// The database whose tables are topics of raw records.
pub const DATABASE: &str = "kafka";
