//! Rewrites a topic's sealed segments with only each key's last record.
//!
//! Offsets stay as they are: a header without a body stands for each run of batches that has gone. This is no
//! entry of the log, since a replica that has not compacted gives a reader the same last records.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use lough_common::batch::{Batch, BatchKind, Header};
use lough_common::clock::before;
use lough_common::kafka::{BatchBuilder, Record};
use lough_common::options::TableOptions;
use lough_common::{Offset, Result, limits};
use serde::{Deserialize, Serialize};

use super::Log;
use super::rewrite::Rewrite;
use super::segment::{Extent, Segment};
use crate::tables::Aborted;

/// Memory for the keys of one pass. With more of them, a pass leaves the rest to the next.
const KEYS_BYTES: usize = 128 << 20;
/// What a key takes there, beside its own bytes.
const KEY_OVERHEAD_BYTES: usize = 64;
const MOST_PASSES: usize = 64;

type KeyOffsets = HashMap<Box<[u8]>, Offset>;

/// How far a log has been compacted, and when.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Passes {
    /// Where some passes ended, and their times, oldest first.
    ends: Vec<(Offset, i64)>,
    /// The first null value that the last pass kept.
    first_tombstone: Option<Offset>,
}

impl Passes {
    /// Where the last pass before this time ended.
    fn end_by(&self, time_ms: i64) -> Offset {
        self.ends.iter().rfind(|(_, at_ms)| *at_ms <= time_ms).map_or(Offset(0), |(end, _)| *end)
    }

    fn add(&mut self, end: Offset, now_ms: i64) {
        if end > self.end_by(i64::MAX) {
            self.ends.push((end, now_ms));
        }
        // Forgetting a pass delays its tombstones until the next, so it is the one that is closest to that.
        let gap_ms = |index: &usize| self.ends[index + 1].1 - self.ends[*index].1;
        if self.ends.len() > MOST_PASSES
            && let Some(closest) = (0..MOST_PASSES).min_by_key(gap_ms)
        {
            self.ends.remove(closest);
        }
    }
}

/// One pass over one log.
pub(crate) struct Compaction {
    segments: Vec<(Arc<Segment>, Extent)>,
    passes: Passes,
    /// Tombstones before this have been there for long enough.
    horizon: Offset,
    segment_bytes: usize,
    now_ms: i64,
}

impl Compaction {
    /// The pass that is due over the sealed segments that end by `limit`, if any is.
    pub fn due(log: &Log, limit: Offset, options: &TableOptions, now_ms: i64) -> Option<Self> {
        let (mut segments, passes) = log.sealed();
        let spared_from_ms = before(now_ms, options.min_compaction_lag);
        segments
            .truncate(segments.partition_point(|(_, it)| it.end <= limit && it.last_ms <= spared_from_ms));
        let (end, clean_end) = (segments.last()?.1.end, passes.end_by(i64::MAX));
        let horizon = passes.end_by(before(now_ms, options.delete_retention));

        let dirty = &segments[segments.partition_point(|(_, extent)| extent.end <= clean_end)..];
        let size =
            |segments: &[(_, Extent)]| segments.iter().map(|(_, it)| it.size_bytes as u128).sum::<u128>();
        let is_dirty = dirty.first().is_some_and(|(_, oldest)| {
            size(dirty) * 1_000_000 >= size(&segments) * u128::from(options.dirty_millionths)
                || oldest.first_ms <= before(now_ms, options.max_compaction_lag)
        });
        let is_due = is_dirty || passes.first_tombstone.is_some_and(|first| first < horizon);
        // A pass covers all that earlier ones did, or it would lose track of their tombstones.
        (is_due && end >= clean_end).then_some(Self {
            segments,
            passes,
            horizon,
            segment_bytes: options.segment_bytes as usize,
            now_ms,
        })
    }

    /// Returns the offset before which no aborted batch is left. The files that it has replaced are given to
    /// `retire`, and `go_on` can end it early. Blocks.
    pub fn run(
        mut self,
        log: &Log,
        aborted: &Aborted,
        go_on: impl Fn() -> Result<()>,
        mut retire: impl FnMut(Vec<PathBuf>),
    ) -> Result<Offset> {
        let (newest, end) = self.newest_offsets(log, aborted, &go_on)?;
        let (mut rewrite, mut first_tombstone) = (None::<Rewrite>, None);
        for (segment, extent) in self.segments.iter().take_while(|(_, extent)| extent.base < end) {
            if let Some(full) = rewrite.take_if(|it| it.size_bytes() + extent.size_bytes > self.segment_bytes)
            {
                retire(full.finish()?);
            }
            let mut next = rewrite.take().map_or_else(|| Rewrite::begin(log, extent), Ok)?;
            next.replaces(extent);
            for batch in segment.batches(&log.files, extent) {
                let batch = go_on().and(batch)?;
                let header = batch.header;
                let is_kept = |record: &Record| {
                    let (offset, Some(key)) = (offset_of(&header, record), record.key) else { return true };
                    let is_kept = newest.get(key).is_none_or(|newest| *newest <= offset)
                        && (record.value.is_some() || offset >= self.horizon);
                    if is_kept && record.value.is_none() {
                        first_tombstone.get_or_insert(offset);
                    }
                    is_kept
                };
                match has_live_records(&batch, aborted) {
                    true => next.push(header, filtered(batch, is_kept)?)?,
                    false => next.push(header, None)?,
                }
            }
            rewrite = Some(next);
        }
        rewrite.map(Rewrite::finish).transpose()?.into_iter().for_each(retire);
        self.passes.add(end, self.now_ms);
        log.set_passes(Passes { first_tombstone, ..self.passes });
        Ok(end)
    }

    /// The last offset of each key that has come since the last pass, up to the offset that is returned with them.
    fn newest_offsets(
        &self,
        log: &Log,
        aborted: &Aborted,
        go_on: impl Fn() -> Result<()>,
    ) -> Result<(KeyOffsets, Offset)> {
        let (mut newest, mut size_bytes, mut end) = (HashMap::new(), 0, self.passes.end_by(i64::MAX));
        for (segment, extent) in &self.segments[self.segments.partition_point(|(_, it)| it.end <= end)..] {
            for batch in segment.batches(&log.files, extent) {
                let batch = go_on().and(batch)?;
                if size_bytes > KEYS_BYTES {
                    return Ok((newest, end));
                } else if batch.header.end_offset() > end && has_live_records(&batch, aborted) {
                    batch.records()?.unpack(limits::DECODED_BATCH_BYTES)?.each(|record| {
                        let (offset, Some(key)) = (offset_of(&batch.header, &record), record.key) else {
                            return Ok(());
                        };
                        if let Some(last) = newest.get_mut(key) {
                            *last = offset;
                        } else {
                            size_bytes += key.len() + KEY_OVERHEAD_BYTES;
                            newest.insert(key.into(), offset);
                        }
                        Ok(())
                    })?;
                }
                end = end.max(batch.header.end_offset());
            }
        }
        Ok((newest, end))
    }
}

/// Markers go too: the node leaves out aborted batches itself, so no reader needs them.
fn has_live_records(batch: &Batch, aborted: &Aborted) -> bool {
    batch.header.kind == BatchKind::Kafka && batch.has_records() && !aborted.has(&batch.header)
}

fn offset_of(header: &Header, record: &Record) -> Offset {
    header.base_offset.plus(record.offset_delta as usize)
}

/// `None` if no record is kept.
fn filtered(batch: Batch, mut is_kept: impl FnMut(&Record) -> bool) -> Result<Option<Batch>> {
    let records = batch.records()?;
    let mut kept = BatchBuilder::new(*records.head());
    records.unpack(limits::DECODED_BATCH_BYTES)?.each(|record| {
        if is_kept(&record) {
            kept.push(&record);
        }
        Ok(())
    })?;
    Ok(match kept.head.record_count {
        0 => None,
        all if all == batch.header.row_count => Some(batch),
        _ => Some(Batch::of_records(batch.header, &kept.finish()?)),
    })
}
