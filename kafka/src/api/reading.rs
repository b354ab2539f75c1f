//! Reads partitions for a response of bounded size.
//!
//! The node leaves aborted batches out for `read_committed`, so no client has to.

use std::time::Duration;

use futures::future::select_all;
use kafka_protocol::ResponseError as Code;
use lough_common::batch::BatchKind;
use lough_common::kafka::{BatchBuilder, Codec, Head, KafkaBatch};
use lough_common::{BucketId, Offset, Result, limits};
use lough_log_server::broker::{self, Bounds, Topic};
use tokio::time::Instant;

use super::json;
use crate::refusal::{Answer, Refusal};

const LONGEST_WAIT_MS: i32 = 5 * 60 * 1000;
/// What a stored byte costs to print as JSON, in the bytes that [`broker::by_size`] counts.
const JSON_WEIGHT: usize = 32;

pub(super) fn deadline(max_wait_ms: i32) -> Instant {
    Instant::now() + Duration::from_millis(max_wait_ms.clamp(0, LONGEST_WAIT_MS) as u64)
}

/// Completes when any of the topics changes after this call.
pub(super) fn any_change<'a>(topics: impl Iterator<Item = &'a Topic>) -> impl Future<Output = ()> {
    let changes: Vec<_> = topics.map(|topic| Box::pin(topic.changed())).collect();
    async move {
        match changes.is_empty() {
            true => std::future::pending().await,
            false => drop(select_all(changes).await),
        }
    }
}

/// One partition that is being read.
pub(super) struct Part {
    pub source: Answer<(Topic, BucketId)>,
    pub bounds: Option<Bounds>,
    /// Each with its first offset.
    pub batches: Vec<(Offset, KafkaBatch)>,
    pub size_bytes: usize,
    next: Offset,
    max_bytes: usize,
}

/// What the partitions of one response share.
pub(super) struct Reading {
    committed: bool,
    knows_zstd: bool,
    max_bytes: usize,
    pub size_bytes: usize,
    /// Whether something is there that has not been taken.
    pub has_more: bool,
}

impl Reading {
    pub fn new(committed: bool, knows_zstd: bool, max_bytes: i32) -> Self {
        let max_bytes = limits::FRAME_BYTES.min(max_bytes.max(0) as usize);
        Self { committed, knows_zstd, max_bytes, size_bytes: 0, has_more: false }
    }

    /// Adds to each part what there is, as far as it fits.
    pub async fn fill(mut self, mut parts: Vec<Part>) -> Result<(Self, Vec<Part>)> {
        let weight_bytes = parts.iter_mut().map(|part| part.look(&self)).fold(0, usize::saturating_add);
        let read = move || {
            parts.iter_mut().for_each(|part| part.read(&mut self));
            Ok((self, parts))
        };
        broker::by_size(weight_bytes, read).await
    }
}

impl Part {
    pub fn new(source: Answer<(Topic, BucketId)>, from: Offset, max_bytes: usize) -> Self {
        Self { source, bounds: None, batches: Vec::new(), size_bytes: 0, next: from, max_bytes }
    }

    /// Finds where the partition now ends, and returns about how much work it is to read up to there.
    fn look(&mut self, reading: &Reading) -> usize {
        let Ok((topic, bucket)) = &self.source else { return 0 };
        let bounds = topic.bounds(*bucket).map_err(Refusal::of_topic(Code::InvalidRequest));
        self.bounds = bounds.as_ref().ok().copied();
        match bounds {
            Ok(bounds) if (bounds.start..bounds.end_for(reading.committed)).contains(&self.next) => {
                let weight = if topic.table().is_topic() { 1 } else { JSON_WEIGHT };
                return topic.weight_bytes(*bucket, self.next).saturating_mul(weight);
            }
            Ok(bounds) if (bounds.start..=bounds.end).contains(&self.next) => {}
            Ok(_) => self.source = Err(Code::OffsetOutOfRange.into()),
            Err(refusal) => self.source = Err(refusal),
        }
        0
    }

    fn read(&mut self, reading: &mut Reading) {
        let (Ok((topic, bucket)), Some(bounds)) = (self.source.clone(), self.bounds) else { return };
        let until = bounds.end_for(reading.committed);
        let has_room = reading.size_bytes == 0 || reading.size_bytes < reading.max_bytes;
        // What has been read goes out, and the next fetch meets the error again.
        if self.next < until
            && has_room
            && let Err(refusal) = self.take(&topic, bucket, until, reading)
            && self.batches.is_empty()
        {
            if refusal.code == Code::KafkaStorageError {
                tracing::error!(
                    "cannot read {}: {}",
                    topic.table().name,
                    refusal.message.as_deref().unwrap_or_default()
                );
            }
            self.source = Err(refusal);
        }
        reading.has_more |= self.next < until;
    }

    fn take(&mut self, topic: &Topic, bucket: BucketId, until: Offset, reading: &mut Reading) -> Answer<()> {
        let failed = Refusal::of_topic(Code::InvalidRequest);
        let batches =
            topic.read(bucket, (self.next, until), reading.committed, self.room(reading)).map_err(&failed)?;
        let (table, count) = (topic.table(), batches.len());
        for (index, batch) in batches.into_iter().enumerate() {
            let (start, end) = (batch.header.base_offset.max(self.next), batch.header.end_offset());
            let (base, records) = match batch.header.kind {
                _ if batch.has_records() => (batch.header.base_offset, batch.records()),
                BatchKind::Arrow => (start, json::records(&batch, start, &table, self.room(reading))),
                _ if index + 1 < count => continue,
                // Offsets without records need no word, unless the consumer would wait at them.
                _ => {
                    let head = Head::plain((end.0 - start.0) as u32, batch.header.timestamp_ms);
                    (start, BatchBuilder::new(head).finish())
                }
            };
            let records = records.map_err(&failed)?;
            if records.head().codec == Codec::Zstd && !reading.knows_zstd {
                return Err(Code::UnsupportedCompressionType.into());
            } else if !self.push(base, records, reading) || self.next < end {
                break;
            }
        }
        Ok(())
    }

    fn room(&self, reading: &Reading) -> usize {
        self.max_bytes
            .saturating_sub(self.size_bytes)
            .min(reading.max_bytes.saturating_sub(reading.size_bytes))
    }

    /// Returns whether it fitted. The response's first batch always does, and a partition's first need only fit in
    /// the response.
    fn push(&mut self, base: Offset, records: KafkaBatch, reading: &mut Reading) -> bool {
        let size_bytes = records.bytes().len();
        if reading.size_bytes > 0 && reading.size_bytes + size_bytes > reading.max_bytes {
            // Any other partition would be read for nothing.
            reading.max_bytes = 0;
            return false;
        } else if !self.batches.is_empty() && size_bytes > self.room(reading) {
            return false;
        }
        self.next = base.plus(records.head().offset_count as usize);
        self.batches.push((base, records));
        self.size_bytes += size_bytes;
        reading.size_bytes += size_bytes;
        true
    }
}
