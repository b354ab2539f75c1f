//! A table's bucket count over time.

use serde::{Deserialize, Serialize};

use super::Table;
use crate::wire::LogPosition;
use crate::{BucketId, Error, Offset, Result, SchemaId, limits};

/// A moment at which a table got more buckets, and keys moved between them.
///
/// A key's changes stay in order for a reader that delivers all that is before the moment, in every
/// bucket, ahead of anything after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rescale {
    /// The table's first version with the new count.
    pub schema: SchemaId,
    /// Where the log ended. It has an offset for each bucket that there was.
    pub position: LogPosition,
    /// Every batch before it has a timestamp up to this, and every later one a greater.
    pub at_ms: i64,
}

impl Rescale {
    /// A bucket's first offset after the rescale.
    pub fn end(&self, bucket: BucketId) -> Offset {
        self.position.offsets.get(bucket.index()).copied().unwrap_or_default()
    }
}

impl Table {
    /// The table's next version, with more buckets from `position` on.
    pub fn rescaled(&self, bucket_count: u32, position: LogPosition, at_ms: i64) -> Result<Self> {
        if bucket_count <= self.bucket_count || bucket_count > limits::BUCKETS {
            return Err(Error::invalid(format!(
                "{} has {} buckets, and a rescale raises that, to at most {}",
                self.name,
                self.bucket_count,
                limits::BUCKETS
            )));
        }
        let mut table = Self { schema: self.schema.next()?, bucket_count, ..self.clone() };
        table.rescales.push(Rescale { schema: table.schema.id(), position, at_ms });
        if !self.has_dynamic_buckets() {
            table.options.set_bucket_count(bucket_count)?;
        }
        table.resolved(&self.schema.names(&self.partition_key))
    }

    /// How many buckets the log had in this or an earlier version.
    pub fn bucket_count_at(&self, version: SchemaId) -> u32 {
        let next = self.rescales.iter().find(|rescale| rescale.schema > version);
        next.map_or(self.bucket_count, |rescale| rescale.position.offsets.len() as u32)
    }

    /// Whether the log has this many buckets, or once had.
    pub fn has_had_buckets(&self, count: usize) -> bool {
        count == self.bucket_count as usize
            || self.rescales.iter().any(|it| it.position.offsets.len() == count)
    }

    /// The first rescale that a reader has not reached in every bucket. It may not read past that one.
    pub fn rescale_ahead(&self, progress: impl Fn(BucketId) -> Offset) -> Option<&Rescale> {
        self.rescales.iter().find(|rescale| {
            (0..).zip(&rescale.position.offsets).any(|(bucket, &end)| progress(BucketId(bucket)) < end)
        })
    }
}
