//! Reading a table as a topic.

use std::sync::Arc;

use lough_common::batch::{Batch, BatchKind};
use lough_common::clock::now_ms;
use lough_common::wire::Content;
use lough_common::{BucketId, Error, Offset, Result, Table, TableId, limits};
use tokio::sync::futures::Notified;

use crate::node::Core;
use crate::segments::Cursor;
use crate::shard::{Step, Work};
use crate::tables::{Aborted, Bucket, OpenTable};

/// A table, for as long as one request takes.
#[derive(Clone)]
pub struct Topic {
    pub(super) core: Arc<Core>,
    pub(super) open: Arc<OpenTable>,
}

/// The offsets of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The first that may be read.
    pub start: Offset,
    /// The first of the oldest open transaction, or else the end.
    pub stable: Offset,
    /// The next to be written.
    pub end: Offset,
}

impl Bounds {
    /// The end for a reader that may want only what is committed.
    pub fn end_for(&self, committed: bool) -> Offset {
        if committed { self.stable } else { self.end }
    }
}

impl Topic {
    /// Its table's id.
    pub fn id(&self) -> TableId {
        self.open.id
    }

    /// Its table's newest version.
    pub fn table(&self) -> Arc<Table> {
        self.open.layout().table.clone()
    }

    /// Completes when any partition grows after this call, or the table is changed or dropped.
    pub fn changed(&self) -> Notified<'_> {
        self.open.changed.notified()
    }

    /// A partition's offsets.
    pub fn bounds(&self, partition: BucketId) -> Result<Bounds> {
        let bucket = self.bucket(partition)?;
        let start = bucket.earliest().max(self.open.holds.lock().floor(partition));
        Ok(Bounds { start, stable: bucket.stable_end().max(start), end: bucket.log.end() })
    }

    /// The size of a partition's segments.
    pub fn size_bytes(&self, partition: BucketId) -> Result<u64> {
        Ok(self.bucket(partition)?.log.size_bytes())
    }

    /// About how much work it is to read a partition from here to its end.
    pub fn weight_bytes(&self, partition: BucketId, from: Offset) -> usize {
        self.bucket(partition).map_or(0, |bucket| bucket.log.warm_bytes(from, now_ms()).unwrap_or(usize::MAX))
    }

    /// At least one batch from `from`, which is before `until`, and about `max_bytes` of them. With `committed`,
    /// a batch that was aborted has only its header, and `until` may not pass [`Bounds::stable`]. May block.
    pub fn read(
        &self,
        partition: BucketId,
        (from, until): (Offset, Offset),
        committed: bool,
        mut max_bytes: usize,
    ) -> Result<Vec<Batch>> {
        let (bucket, mut batches) = (self.bucket(partition)?, Vec::new());
        let aborted = if committed { bucket.aborted() } else { Aborted::default() };
        max_bytes = max_bytes.max(1);
        Cursor::at(from).read(&bucket.log, until, &Content::Rows, &aborted, &mut max_bytes, &mut batches)?;
        self.open.counters.read_bytes.increment(batches.iter().map(|batch| batch.size_bytes() as u64).sum());
        Ok(batches)
    }

    /// The offset and the time of a partition's first record at or after a time. Without one, that is the latest
    /// time that any has. Blocks.
    pub fn seek(&self, partition: BucketId, time_ms: Option<i64>) -> Result<Option<(Offset, i64)>> {
        let (bucket, mut from) = (self.bucket(partition)?, self.bounds(partition)?.start);
        let Some(time_ms) = time_ms.or_else(|| bucket.log.newest_record_ms()) else { return Ok(None) };
        while let Some(batch) = bucket.log.first_with_record_since(time_ms, from)? {
            let (header, mut found) = (batch.header, None);
            if header.kind == BatchKind::Arrow {
                return Ok(Some((header.base_offset.max(from), header.timestamp_ms)));
            }
            batch.records()?.unpack(limits::DECODED_BATCH_BYTES)?.each(|record| {
                let offset = header.base_offset.plus(record.offset_delta as usize);
                if offset >= from && record.timestamp_ms >= time_ms {
                    found.get_or_insert((offset, record.timestamp_ms));
                }
                Ok(())
            })?;
            if found.is_some() {
                return Ok(found);
            }
            from = header.end_offset();
        }
        Ok(None)
    }

    /// Moves a partition's start up to an offset. Its segments go once nothing else needs them.
    pub async fn delete_before(&self, partition: BucketId, offset: Offset) -> Result<()> {
        let end = self.bounds(partition)?.end;
        if offset > end {
            return Err(Error::out_of_range(format!("the partition ends at offset {end}")));
        }
        let step = Step::DeleteBefore(self.id(), partition, offset);
        self.core.shard(self.id(), partition).perform(Work::Steps(vec![step])).await.map(drop)
    }

    pub(super) fn bucket(&self, partition: BucketId) -> Result<Arc<Bucket>> {
        self.core.check_exists(&self.open)?;
        let missing = || Error::not_found(format!("{} has no partition {partition}", self.open.name.topic()));
        self.open.layout().buckets.get(partition.index()).cloned().ok_or_else(missing)
    }
}
