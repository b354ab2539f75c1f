//! One file of a log, and the way to a batch inside it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use lough_common::batch::{Batch, Header};
use lough_common::{Offset, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::SegmentFiles;
use crate::disk::record::damaged;

/// The most bytes of headers that a seek walks, once the segment has marks there.
const MARK_SPACING_BYTES: usize = 64 << 10;
/// What a walk fetches of an archived segment at a time.
const WALK_BYTES: usize = 1 << 20;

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
    /// The archive has it, and the file at `path` is gone or about to go.
    pub is_archived: AtomicBool,
    /// A sparse index, by position. Appends and seeks both add to it. It is not stored: after a
    /// restart the first seek into a segment walks its headers.
    marks: Mutex<Vec<(usize, Header)>>,
}

impl Segment {
    pub fn new(path: Arc<Path>) -> Arc<Self> {
        Arc::new(Self { path, is_archived: AtomicBool::new(false), marks: Mutex::new(Vec::new()) })
    }

    pub fn local_path(&self) -> Option<PathBuf> {
        (!self.is_archived.load(Ordering::Acquire)).then(|| self.path.to_path_buf())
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
        for batch in self.walk(files, *extent, start) {
            let (position, Batch { header, .. }) = batch?;
            self.mark(position, header);
            if wanted(&header) {
                return Ok((position, header));
            }
        }
        Err(self.damaged_at(extent.size_bytes, "it ends too soon"))
    }

    /// Whole batches from the start of `wanted` on, which reach about as far as its end or further. May block.
    pub fn read(
        &self,
        files: &SegmentFiles,
        extent: &Extent,
        wanted: Range<usize>,
        load: bool,
    ) -> Result<Bytes> {
        let local = || {
            let map = files.map(&self.path, extent.capacity_bytes)?;
            if load {
                map.load(wanted.clone())?;
            }
            Ok(map.slice(wanted.start..extent.size_bytes))
        };
        let is_archived = || self.is_archived.load(Ordering::Acquire);
        match (!is_archived()).then(local) {
            Some(read) if read.is_ok() || !is_archived() => read,
            _ => files.archive.batches(&self.path, extent.size_bytes, wanted),
        }
    }

    /// All its batches, of which only the headers are checked.
    pub fn headers(&self, files: &SegmentFiles, extent: &Extent) -> impl Iterator<Item = Result<Batch>> {
        self.walk(files, *extent, 0).map(|batch| Ok(batch?.1))
    }

    /// Its batches from a position on, and the position of each.
    fn walk(
        &self,
        files: &SegmentFiles,
        extent: Extent,
        mut position: usize,
    ) -> impl Iterator<Item = Result<(usize, Batch)>> {
        let mut rest = Bytes::new();
        let mut next = move |position: usize| {
            if rest.is_empty() {
                rest = self.read(files, &extent, position..position + WALK_BYTES, false)?;
            }
            self.parse(&mut rest, position)
        };
        std::iter::from_fn(move || {
            let (start, batch) = (position, (position < extent.size_bytes).then(|| next(position))?);
            position = batch.as_ref().map_or(extent.size_bytes, |batch| start + batch.size_bytes());
            Some(batch.map(|batch| (start, batch)))
        })
    }

    /// All its batches, checked.
    pub fn batches(&self, files: &SegmentFiles, extent: &Extent) -> impl Iterator<Item = Result<Batch>> {
        let checked =
            |batch: Batch| batch.verify().map(|()| batch).map_err(|error| damaged(&self.path, error));
        self.headers(files, extent).map(move |batch| batch.and_then(checked))
    }

    pub fn parse(&self, bytes: &mut Bytes, position: usize) -> Result<Batch> {
        Batch::parse(bytes).map_err(|error| self.damaged_at(position, error))
    }

    pub fn damaged_at(&self, position: usize, cause: impl std::fmt::Display) -> lough_common::Error {
        damaged(&self.path, format_args!("at byte {position}, {cause}"))
    }
}
