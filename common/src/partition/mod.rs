//! Partitions: which have been dropped, and how old each is.

mod clock;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::clock::PartitionClock;
use crate::Result;
use crate::row::Rows;

/// Partitions that were dropped together.
///
/// The log is left as it is. Every batch before the drop has a timestamp up to `at_ms` and every later
/// one a greater, so a row's timestamp says whether it still counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionDrop {
    /// When. It rises from each of a table's drops to the next.
    pub at_ms: i64,
    /// Each partition's values, as an encoded [row](crate::row).
    pub partitions: Vec<Bytes>,
}

/// Tells the rows that some drops have made void.
#[derive(Debug, Default)]
pub struct Dropped {
    at_ms: HashMap<Bytes, i64>,
    last_ms: Option<i64>,
}

impl Dropped {
    /// Takes drops, oldest first.
    pub fn new(drops: &[PartitionDrop]) -> Self {
        let each =
            drops.iter().flat_map(|drop| drop.partitions.iter().map(|values| (values.clone(), drop.at_ms)));
        Self { at_ms: each.collect(), last_ms: drops.last().map(|drop| drop.at_ms) }
    }

    /// Whether nothing is void.
    pub fn is_empty(&self) -> bool {
        self.last_ms.is_none()
    }

    /// Which rows still count, given their partition columns and when they were written.
    pub fn survivors(&self, partition_columns: &[ArrayRef], written_ms: i64) -> Result<BooleanArray> {
        let len = partition_columns.first().map_or(0, |column| column.len());
        if !self.reaches(written_ms) {
            return Ok(BooleanBuffer::new_set(len).into());
        }
        let rows = Rows::encode(partition_columns, len)?;
        Ok(BooleanBuffer::collect_bool(len, |row| !self.voids(rows.get(row), written_ms)).into())
    }

    /// Whether any drop came after this time.
    #[inline]
    pub(crate) fn reaches(&self, written_ms: i64) -> bool {
        self.last_ms >= Some(written_ms)
    }

    pub(crate) fn voids(&self, partition: &[u8], written_ms: i64) -> bool {
        self.at_ms.get(partition).is_some_and(|&at_ms| written_ms <= at_ms)
    }
}
