//! The segments of one bucket. One thread appends and trims; any number read.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use lough_common::batch::Batch;
use lough_common::{Error, Offset, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::SegmentFiles;
use super::compaction::Passes;
use super::files::EXTENSION;
use super::segment::{Extent, Segment};
use crate::consensus::Capture;
use crate::disk::Mode;
use crate::disk::record::damaged;

/// Each stretch of this size starts for the device once it is full. Left to the checkpoint, all of
/// them would go at once, and the journal's next write would queue behind them.
const WRITE_BACK_BYTES: u64 = 1 << 20;

/// A batch this young is taken to be in the page cache still.
const WARM_MS: i64 = 5_000;

/// A log as a checkpoint has it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LogImage {
    /// With whether each is in the archive.
    extents: Vec<(Extent, bool)>,
    end: Offset,
    last_ms: i64,
    written_bytes: u64,
    deleted_before: Offset,
    passes: Passes,
}

#[derive(Default)]
struct State {
    segments: VecDeque<(Arc<Segment>, Extent)>,
    last_ms: i64,
    written_bytes: u64,
    /// What is before this has been deleted by a Kafka client, though tiering may still need it.
    deleted_before: Offset,
    passes: Passes,
    /// The log's end at the last capture. Segments that reach past it are not synced.
    captured: Offset,
}

/// A segment that takes no more batches.
pub(crate) struct Sealed(Arc<Segment>, Extent);

impl Sealed {
    /// Its name in the archive, and its bytes, which have passed their checks. Blocks.
    pub fn content(&self, files: &SegmentFiles) -> Result<(String, Bytes)> {
        let Self(segment, extent) = self;
        segment.batches(files, extent).try_for_each(|batch| batch.map(drop))?;
        Ok((files.archive.name(&segment.path), segment.read(files, extent, 0..extent.size_bytes, true)?))
    }
}

pub(crate) struct Log {
    pub(super) files: Arc<SegmentFiles>,
    folder: Arc<str>,
    number: u32,
    state: Mutex<State>,
    /// Changes only while `state` is locked. Readers poll it without the lock.
    end: AtomicU64,
}

impl Log {
    /// An empty log, whose files will be `<folder>/<number>-<first offset>.segment`.
    pub fn new(files: Arc<SegmentFiles>, folder: Arc<str>, number: u32) -> Self {
        Self { files, folder, number, state: Mutex::default(), end: AtomicU64::new(0) }
    }

    /// Takes on a checkpoint's state, cutting off what was written after it, and returns its files.
    pub fn restore(&self, image: LogImage) -> Result<Vec<PathBuf>> {
        let mut segments = VecDeque::new();
        for (extent, is_archived) in image.extents {
            let (path, segment) = (self.path(&extent), Segment::new(self.path(&extent)));
            segment.is_archived.store(is_archived, Ordering::Release);
            segments.push_back((segment, extent));
            if is_archived {
                continue;
            }
            let file = self.files.disk.open(&path, Mode::Existing).map_err(Error::damaged)?;
            let (found, expected) = (file.size_bytes()?, extent.size_bytes as u64);
            if found < expected {
                return Err(damaged(&path, format_args!("it has {found} bytes, and {expected} were synced")));
            } else if found > expected {
                file.truncate(expected)?;
            }
        }
        let paths = segments.iter().filter_map(|(segment, _)| segment.local_path()).collect();
        *self.state.lock() = State {
            segments,
            last_ms: image.last_ms,
            written_bytes: image.written_bytes,
            deleted_before: image.deleted_before,
            passes: image.passes,
            captured: image.end,
        };
        self.end.store(image.end.0, Ordering::Release);
        Ok(paths)
    }

    /// The log's state for a checkpoint. What must be synced first is added to `capture`.
    pub fn capture(&self, capture: &mut Capture) -> LogImage {
        let (mut state, end) = (self.state.lock(), self.end());
        for (segment, extent) in
            state.segments.iter().rev().take_while(|(_, extent)| extent.end > state.captured)
        {
            capture.unsynced.extend(segment.local_path());
            let folder = self.files.root.join(&*self.folder);
            if extent.base >= state.captured && !capture.unsynced_folders.contains(&folder) {
                capture.unsynced_folders.extend([folder, self.files.root.clone()]);
            }
        }
        state.captured = end;
        let extents =
            state.segments.iter().map(|(it, extent)| (*extent, it.local_path().is_none())).collect();
        let State { last_ms, written_bytes, deleted_before, .. } = *state;
        LogImage { extents, end, last_ms, written_bytes, deleted_before, passes: state.passes.clone() }
    }

    /// The first offset that it has, or its end if it has none.
    pub fn start(&self) -> Offset {
        self.state.lock().segments.front().map_or_else(|| self.end(), |(_, extent)| extent.base)
    }

    pub fn end(&self) -> Offset {
        Offset(self.end.load(Ordering::Acquire))
    }

    /// Its end, and the bytes ever written up to there.
    pub fn position(&self) -> (Offset, u64) {
        let state = self.state.lock();
        (self.end(), state.written_bytes)
    }

    /// The timestamp of its first batch, if it has any.
    pub fn first_ms(&self) -> Option<i64> {
        self.state.lock().segments.front().map(|(_, extent)| extent.first_ms)
    }

    /// The timestamp of its last batch.
    pub fn last_ms(&self) -> i64 {
        self.state.lock().last_ms
    }

    pub fn size_bytes(&self) -> u64 {
        self.state.lock().segments.iter().map(|(_, extent)| extent.size_bytes as u64).sum()
    }

    /// The size of the segments that have any of these offsets.
    pub fn size_bytes_of(&self, offsets: Range<Offset>) -> u64 {
        let has_any = |extent: &&Extent| extent.base.max(offsets.start) < extent.end.min(offsets.end);
        self.state
            .lock()
            .segments
            .iter()
            .map(|(_, extent)| extent)
            .filter(has_any)
            .map(|it| it.size_bytes as u64)
            .sum()
    }

    /// Appends batches that go on from its end. Readers see all of them or none.
    ///
    /// A new segment begins when the last would pass `segment_bytes`, or span more than `segment_ms`.
    pub fn append(&self, batches: &[Batch], segment_bytes: usize, segment_ms: i64) -> Result<()> {
        let (Some(first), Some(last)) = (batches.first(), batches.last()) else { return Ok(()) };
        let size_bytes: usize = batches.iter().map(Batch::size_bytes).sum();
        let (base, first_ms) = (first.header.base_offset, first.header.timestamp_ms);
        let has_room = |extent: &Extent| {
            extent.end == base
                && extent.size_bytes + size_bytes <= extent.capacity_bytes
                && first_ms - extent.first_ms <= segment_ms
        };
        let newest = self.state.lock().segments.back().cloned();
        let (segment, extent) = match newest {
            Some((segment, extent)) if has_room(&extent) => (segment, extent),
            full => {
                full.inspect(|(segment, _)| self.files.close(&segment.path));
                let capacity_bytes = segment_bytes.max(size_bytes);
                let extent = Extent { base, capacity_bytes, first_ms, ..Extent::default() };
                let segment = Segment::new(self.path(&extent));
                self.files.create(&segment.path)?;
                (segment, extent)
            }
        };

        let headers: Vec<_> = batches.iter().map(Batch::header_bytes).collect();
        let parts: Vec<&[u8]> =
            headers.iter().zip(batches).flat_map(|(header, batch)| [&header[..], batch.body()]).collect();
        let (file, position) = (self.files.file(&segment.path)?, extent.size_bytes as u64);
        file.write_at(position, &parts)?;
        let filled = [position, position + size_bytes as u64].map(|at| at - at % WRITE_BACK_BYTES);
        if filled[0] < filled[1] {
            file.write_back(filled[0]..filled[1]);
        }
        segment.mark(extent.size_bytes, first.header);

        let (end, last_ms) = (last.header.end_offset(), last.header.timestamp_ms);
        let newest_record_ms =
            batches.iter().map(Batch::newest_record_ms).fold(extent.newest_record_ms, Ord::max);
        let mut state = self.state.lock();
        if extent.size_bytes > 0 {
            state.segments.pop_back();
        }
        state.segments.push_back((
            segment,
            Extent { end, last_ms, newest_record_ms, size_bytes: extent.size_bytes + size_bytes, ..extent },
        ));
        state.last_ms = last_ms;
        state.written_bytes += size_bytes as u64;
        self.end.store(end.0, Ordering::Release);
        Ok(())
    }

    /// Where the log would start without the segments that end by `limit` and that are deleted, older than
    /// `before_ms` or beyond the newest `keep_bytes`. `None` if there are none.
    pub fn expired(&self, limit: Offset, before_ms: i64, keep_bytes: Option<u64>) -> Option<Offset> {
        let state = self.state.lock();
        let mut later_bytes: u64 = state.segments.iter().map(|(_, extent)| extent.size_bytes as u64).sum();
        let expired = state.segments.iter().map(|(_, extent)| extent).take_while(|extent| {
            later_bytes -= extent.size_bytes as u64;
            extent.end <= limit
                && (extent.end <= state.deleted_before
                    || extent.last_ms < before_ms
                    || keep_bytes.is_some_and(|keep| later_bytes >= keep))
        });
        expired.last().map(|extent| extent.end)
    }

    /// Forgets the segments whose offsets are `unwanted`. Returns their files.
    pub fn remove(&self, unwanted: impl Fn(Range<Offset>) -> bool) -> Vec<PathBuf> {
        let mut obsolete = Vec::new();
        self.state.lock().segments.retain(|(segment, extent)| {
            let keep = !unwanted(extent.base..extent.end);
            if !keep {
                self.files.forget(&segment.path);
                obsolete.extend(segment.local_path());
            }
            keep
        });
        obsolete
    }

    /// The offset of the first batch appended at or after a time, or the end. Blocks.
    pub fn offset_at(&self, time_ms: i64) -> Result<Offset> {
        let end = self.end();
        let Some((segment, extent)) = self.first_segment(|extent| extent.last_ms >= time_ms) else {
            return Ok(end);
        };
        Ok(segment.find(&self.files, &extent, |header| header.timestamp_ms >= time_ms)?.1.base_offset)
    }

    /// The first batch that ends after `from` and has a record of this time or later. Blocks.
    pub fn first_with_record_since(&self, time_ms: i64, mut from: Offset) -> Result<Option<Batch>> {
        while let Some((segment, extent)) = self.first_segment(|extent| extent.end > from) {
            if extent.newest_record_ms >= Some(time_ms) {
                let is_wanted = |batch: &Batch| {
                    batch.header.end_offset() > from && batch.newest_record_ms() >= Some(time_ms)
                };
                let mut batches = segment.headers(&self.files, &extent);
                if let Some(found) = batches.find(|batch| batch.as_ref().map_or(true, is_wanted)) {
                    return found.and_then(|batch| batch.verify().map(|()| Some(batch)));
                }
            }
            from = extent.end;
        }
        Ok(None)
    }

    pub fn newest_record_ms(&self) -> Option<i64> {
        self.state.lock().segments.iter().filter_map(|(_, extent)| extent.newest_record_ms).max()
    }

    /// About how many bytes there are from an offset on, if they are all recent enough to be in memory.
    pub fn warm_bytes(&self, from: Offset, now_ms: i64) -> Option<usize> {
        let (_, last) = *self.state.lock().segments.back()?;
        let share = last.end.0.saturating_sub(from.0) as f64 / (last.end.0 - last.base.0) as f64;
        (from >= last.base && now_ms - last.last_ms < WARM_MS)
            .then_some((share * last.size_bytes as f64) as usize)
    }

    pub fn deleted_before(&self) -> Offset {
        self.state.lock().deleted_before
    }

    pub fn delete_before(&self, offset: Offset) {
        let mut state = self.state.lock();
        state.deleted_before = state.deleted_before.max(offset);
    }

    /// The segments on disk that end by `limit`, but for the newest `kept`.
    pub fn due_for_archive(&self, limit: Offset, kept: usize) -> Vec<Sealed> {
        let state = self.state.lock();
        let old = state.segments.iter().take(state.segments.len().saturating_sub(kept.max(1)));
        let due = old.filter(|(segment, extent)| extent.end <= limit && segment.local_path().is_some());
        due.map(|(segment, extent)| Sealed(segment.clone(), *extent)).collect()
    }

    /// Reads a segment from the archive from now on, and returns its file unless the log has let go of that.
    pub fn mark_archived(&self, Sealed(segment, _): &Sealed) -> Option<PathBuf> {
        let state = self.state.lock();
        state.segments.iter().find(|(other, _)| Arc::ptr_eq(other, segment))?;
        segment.is_archived.store(true, Ordering::Release);
        self.files.forget(&segment.path);
        Some(segment.path.to_path_buf())
    }

    /// The names of its segments in the archive.
    pub fn archived(&self) -> Vec<String> {
        let state = self.state.lock();
        let archived = state.segments.iter().filter(|(segment, _)| segment.local_path().is_none());
        archived.map(|(segment, _)| self.files.archive.name(&segment.path)).collect()
    }

    /// All segments but the newest, and how far they have been compacted.
    pub(super) fn sealed(&self) -> (Vec<(Arc<Segment>, Extent)>, Passes) {
        let state = self.state.lock();
        (state.segments.iter().rev().skip(1).rev().cloned().collect(), state.passes.clone())
    }

    pub(super) fn set_passes(&self, passes: Passes) {
        self.state.lock().passes = passes;
    }

    /// Puts a synced segment in the place of others, and returns their files. Fails if any has gone.
    pub(super) fn replace(
        &self,
        old: &[Extent],
        segment: Arc<Segment>,
        extent: Extent,
    ) -> Result<Vec<PathBuf>> {
        let segments = &mut self.state.lock().segments;
        let first = segments.partition_point(|(_, other)| other.base < extent.base);
        if !segments.range(first..).map(|(_, extent)| extent).take(old.len()).eq(old) {
            return Err(Error::conflict("a segment has been removed while it was compacted"));
        }
        let replaced = segments.drain(first..first + old.len()).filter_map(|(segment, _)| {
            self.files.forget(&segment.path);
            segment.local_path()
        });
        let replaced = replaced.collect();
        segments.insert(first, (segment, extent));
        Ok(replaced)
    }

    /// The first segment that is `wanted`. Every segment after it must be wanted too.
    pub(super) fn first_segment(&self, wanted: impl Fn(&Extent) -> bool) -> Option<(Arc<Segment>, Extent)> {
        let state = self.state.lock();
        state.segments.get(state.segments.partition_point(|(_, extent)| !wanted(extent))).cloned()
    }

    pub(super) fn path(&self, extent: &Extent) -> Arc<Path> {
        let generation =
            if extent.generation == 0 { String::new() } else { format!("-{}", extent.generation) };
        let name = format!("{}-{:020}{generation}.{EXTENSION}", self.number, extent.base.0);
        self.files.root.join(&*self.folder).join(name).into()
    }
}
