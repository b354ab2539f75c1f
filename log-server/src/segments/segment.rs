//! One file of a log, and the way to a batch inside it.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use lough_common::batch::{Batch, Header};
use lough_common::{Offset, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::SegmentFiles;
use crate::disk::record::damaged;

/// The most bytes of headers that a seek walks, once the segment has marks there.
const MARK_SPACING_BYTES: usize = 64 << 10;

/// What a segment holds. It is never empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub base: Offset,
    pub end: Offset,
    pub size_bytes: usize,
    /// What it may grow to, and so the size of its map.
    pub capacity_bytes: usize,
    pub first_ms: i64,
    pub last_ms: i64,
    /// The latest time that a Kafka consumer finds in it.
    pub newest_record_ms: Option<i64>,
    /// How often compaction has replaced the segment that begins here.
    pub generation: u32,
}

pub(super) struct Segment {
    pub path: Arc<Path>,
    /// A sparse index, by position. Appends and seeks both add to it. It is not stored: after a
    /// restart the first seek into a segment walks its headers.
    marks: Mutex<Vec<(usize, Header)>>,
}

impl Segment {
    pub fn new(path: Arc<Path>) -> Arc<Self> {
        Arc::new(Self { path, marks: Mutex::new(Vec::new()) })
    }

    pub fn mark(&self, position: usize, header: Header) {
        let mut marks = self.marks.lock();
        let after = marks.partition_point(|(marked, _)| *marked <= position);
        let previous = after.checked_sub(1).map_or(0, |index| marks[index].0);
        if position - previous >= MARK_SPACING_BYTES {
            marks.insert(after, (position, header));
        }
    }

    /// The first batch that is `wanted`, and its position. Every batch after it must be wanted too.
    pub fn find(
        &self,
        files: &SegmentFiles,
        extent: &Extent,
        wanted: impl Fn(&Header) -> bool,
    ) -> Result<(usize, Header)> {
        let start = {
            let marks = self.marks.lock();
            let before =
                marks.partition_point(|(position, header)| *position < extent.size_bytes && !wanted(header));
            before.checked_sub(1).map_or(0, |index| marks[index].0)
        };
        let mut rest = files.map(&self.path, extent.capacity_bytes)?.slice(start..extent.size_bytes);
        loop {
            let position = extent.size_bytes - rest.len();
            let header = self.parse(&mut rest, position)?.header;
            self.mark(position, header);
            if wanted(&header) {
                return Ok((position, header));
            }
        }
    }

    /// All its batches, of which only the headers are checked.
    pub fn headers(
        &self,
        files: &SegmentFiles,
        extent: &Extent,
    ) -> Result<impl Iterator<Item = Result<Batch>>> {
        let (mut rest, size_bytes) =
            (files.map(&self.path, extent.capacity_bytes)?.slice(0..extent.size_bytes), extent.size_bytes);
        Ok(std::iter::from_fn(move || {
            let position = size_bytes - rest.len();
            (position < size_bytes).then(|| self.parse(&mut rest, position))
        }))
    }

    /// All its batches, checked.
    pub fn batches(
        &self,
        files: &SegmentFiles,
        extent: &Extent,
    ) -> Result<impl Iterator<Item = Result<Batch>>> {
        let checked =
            |batch: Batch| batch.verify().map(|()| batch).map_err(|error| damaged(&self.path, error));
        Ok(self.headers(files, extent)?.map(move |batch| batch.and_then(checked)))
    }

    pub fn parse(&self, bytes: &mut Bytes, position: usize) -> Result<Batch> {
        Batch::parse(bytes).map_err(|error| self.damaged_at(position, error))
    }

    pub fn damaged_at(&self, position: usize, cause: impl std::fmt::Display) -> lough_common::Error {
        damaged(&self.path, format_args!("at byte {position}, {cause}"))
    }
}
