//! A new file that takes the place of neighbouring segments.
//!
//! It has a name of its own, and they stay until a checkpoint names it. So a crash finds one or the other whole.

use std::path::PathBuf;
use std::sync::Arc;

use lough_common::Result;
use lough_common::batch::{Batch, BatchKind, Header};

use super::Log;
use super::segment::{Extent, Segment};

const BUFFER_BYTES: usize = 1 << 20;

/// Removes its file when dropped, unless it has been finished.
pub(super) struct Rewrite<'a> {
    log: &'a Log,
    segment: Arc<Segment>,
    extent: Extent,
    replaced: Vec<Extent>,
    buffer: Vec<u8>,
    /// The offsets since the last batch that was kept.
    gap: Option<Header>,
    is_in_log: bool,
}

impl<'a> Rewrite<'a> {
    pub fn begin(log: &'a Log, first: &Extent) -> Result<Self> {
        let extent =
            Extent { generation: first.generation + 1, size_bytes: 0, newest_record_ms: None, ..*first };
        let segment = Segment::new(log.path(&extent));
        log.files.create(&segment.path)?;
        Ok(Self {
            log,
            segment,
            extent,
            replaced: Vec::new(),
            buffer: Vec::new(),
            gap: None,
            is_in_log: false,
        })
    }

    pub fn size_bytes(&self) -> usize {
        self.extent.size_bytes
    }

    /// The batches of this segment come next.
    pub fn replaces(&mut self, extent: &Extent) {
        (self.extent.end, self.extent.last_ms) = (extent.end, extent.last_ms);
        self.replaced.push(*extent);
    }

    /// Takes what is kept of the batch that had this header.
    pub fn push(&mut self, header: Header, kept: Option<Batch>) -> Result<()> {
        let Header { bucket, base_offset, offset_count, timestamp_ms, .. } = header;
        // Kafka's clients count a batch's offsets in an `i32`.
        if kept.is_some() || self.gap.is_some_and(|gap| gap.offset_count + offset_count > i32::MAX as u32) {
            self.close_gap()?;
        }
        let Some(batch) = kept else {
            let gap = Header { kind: BatchKind::Kafka, bucket, base_offset, ..Header::default() };
            let gap = self.gap.get_or_insert(gap);
            (gap.offset_count, gap.timestamp_ms) = (gap.offset_count + offset_count, timestamp_ms);
            return Ok(());
        };
        self.write(&batch)
    }

    /// Syncs the file and puts it in the log. Returns the files that it has replaced, and fails with
    /// `Conflict` if retention has got to one of them first.
    pub fn finish(mut self) -> Result<Vec<PathBuf>> {
        self.close_gap()?;
        self.flush()?;
        let (files, path) = (&self.log.files, &self.segment.path);
        files.file(path)?.sync()?;
        files.close(path);
        files.disk.sync_folder(&path.with_file_name(""))?;
        let extent = Extent { capacity_bytes: self.extent.size_bytes, ..self.extent };
        let obsolete = self.log.replace(&self.replaced, self.segment.clone(), extent)?;
        self.is_in_log = true;
        Ok(obsolete)
    }

    fn close_gap(&mut self) -> Result<()> {
        self.gap.take().map_or(Ok(()), |gap| self.write(&Batch::empty(gap)))
    }

    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.segment.mark(self.extent.size_bytes, batch.header);
        self.extent.size_bytes += batch.size_bytes();
        self.extent.newest_record_ms = self.extent.newest_record_ms.max(batch.newest_record_ms());
        self.buffer.extend_from_slice(&batch.header_bytes());
        self.buffer.extend_from_slice(batch.body());
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let position = (self.extent.size_bytes - self.buffer.len()) as u64;
        self.log.files.file(&self.segment.path)?.write_at(position, &[&self.buffer])?;
        self.buffer.clear();
        Ok(())
    }
}

impl Drop for Rewrite<'_> {
    fn drop(&mut self) {
        if !self.is_in_log {
            self.log.files.forget(&self.segment.path);
            // Failing that, the next start removes it.
            _ = self.log.files.disk.remove(&self.segment.path);
        }
    }
}
