//! Paimon's Parquet data files.

mod encoder;
mod int96;
mod layout;
mod reader;
mod shape;
mod sieve;
mod statistics;
mod writer;

use arrow::array::RecordBatch;
use lough_common::Changes;

pub(crate) use reader::{BucketReader, read_files};
pub(crate) use shape::Shape;
pub use sieve::ScanCounts;
pub(crate) use sieve::{Sieve, count, may_match};
pub(crate) use writer::{Destination, FileWriter, is_small};

/// The most rows in a batch that is read or merged.
pub(crate) const BATCH_ROWS: usize = 16 << 10;
/// The size that a batch of wide rows is held to.
pub(crate) const BATCH_BYTES: usize = 4 << 20;

/// About how many bytes the rows take in memory.
pub(crate) fn size_bytes(rows: &RecordBatch) -> usize {
    Changes::inserts(rows.clone()).size_bytes()
}

/// How many rows make a batch, where `rows` of them take `bytes`.
pub(crate) fn batch_rows(rows: usize, bytes: usize) -> usize {
    (rows.saturating_mul(BATCH_BYTES) / bytes.max(1)).clamp(1, BATCH_ROWS)
}
