//! Fetch. Version 12 is the first flexible one, and 13 names topics by id. No session is ever opened, so each
//! request names all its partitions.
//!
//! The node leaves aborted batches out for `read_committed`, so no response lists aborted transactions.

use std::time::Duration;

use bytes::BufMut;
use futures::future::select_all;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use lough_common::batch::BatchKind;
use lough_common::kafka::{BatchBuilder, Codec, Head, KafkaBatch, PLACE_BYTES};
use lough_common::{BucketId, Offset, Result, limits};
use lough_log_server::broker::{self, Bounds, Topic};
use tokio::time::{Instant, timeout_at};

use super::{Call, LEADER_EPOCH, json, partition};
use crate::chunks::Chunks;
use crate::refusal::{Answer, Outcome, Refusal};

const LONGEST_WAIT_MS: i32 = 5 * 60 * 1000;
/// What a stored byte costs to print as JSON, in the bytes that [`broker::by_size`] counts.
const JSON_WEIGHT: usize = 32;

/// One partition of a fetch.
struct Part {
    source: Answer<(Topic, BucketId)>,
    next: Offset,
    max_bytes: usize,
    bounds: Option<Bounds>,
    records: Chunks,
}

/// What the partitions of a fetch share.
struct Reading {
    committed: bool,
    knows_zstd: bool,
    max_bytes: usize,
    size_bytes: usize,
    /// Whether something is there that has not been taken.
    has_more: bool,
}

pub(super) async fn fetch(call: &Call, request: FetchRequest) -> Result<Chunks> {
    if request.session_id != 0 && request.session_epoch > 0 {
        return encode(call, Some(Code::FetchSessionIdNotFound), &FetchRequest::default(), Vec::new());
    }
    let deadline =
        Instant::now() + Duration::from_millis(request.max_wait_ms.clamp(0, LONGEST_WAIT_MS) as u64);
    let topics: Vec<_> = request.topics.iter().map(|it| call.topic_or_id(&it.topic, it.topic_id)).collect();
    let mut parts = Vec::new();
    for (topic, wanted) in topics.iter().zip(&request.topics) {
        parts.extend(wanted.partitions.iter().map(|wanted| Part::new(topic, wanted)));
    }
    let mut reading = Reading {
        committed: request.isolation_level == 1,
        knows_zstd: call.version() >= 10,
        max_bytes: limits::FRAME_BYTES.min(request.max_bytes.max(0) as usize),
        size_bytes: 0,
        has_more: false,
    };
    loop {
        let changes: Vec<_> = topics.iter().flatten().map(|topic| Box::pin(topic.changed())).collect();
        let weight_bytes = parts.iter_mut().map(|part| part.look(&reading)).fold(0, usize::saturating_add);
        if weight_bytes > 0 {
            let read = move || {
                parts.iter_mut().for_each(|part| part.read(&mut reading));
                Ok((parts, reading))
            };
            (parts, reading) = broker::by_size(weight_bytes, read).await?;
        }
        let is_enough = reading.has_more || reading.size_bytes >= request.min_bytes.max(0) as usize;
        if is_enough
            || parts.is_empty()
            || parts.iter().any(|part| part.source.is_err())
            || timeout_at(deadline, select_all(changes)).await.is_err()
        {
            return encode(call, None, &request, parts);
        }
    }
}

impl Part {
    fn new(topic: &Answer<Topic>, wanted: &FetchPartition) -> Self {
        let source = partition(topic, wanted.partition).and_then(|(topic, bucket)| {
            let is_known = wanted.current_leader_epoch <= LEADER_EPOCH;
            is_known.then(|| (topic.clone(), bucket)).ok_or(Code::UnknownLeaderEpoch.into())
        });
        let (next, max_bytes) =
            (Offset(wanted.fetch_offset as u64), wanted.partition_max_bytes.max(0) as usize);
        Self { source, next, max_bytes, bounds: None, records: Chunks::default() }
    }

    /// Finds where the partition now ends, and returns about how much work it is to read up to there.
    fn look(&mut self, reading: &Reading) -> usize {
        let Ok((topic, bucket)) = &self.source else { return 0 };
        let bounds = topic.bounds(*bucket).map_err(Refusal::of_topic(Code::InvalidRequest));
        self.bounds = bounds.as_ref().ok().copied();
        match bounds {
            Ok(bounds) if (bounds.start..bounds.end_for(reading.committed)).contains(&self.next) => {
                let weight = if topic.table().is_topic() { 1 } else { JSON_WEIGHT };
                return topic.weight_bytes(*bucket, self.next).saturating_mul(weight).max(1);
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
            && self.records.len() == 0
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
            } else if !self.push(base, &records, reading) || self.next < end {
                break;
            }
        }
        Ok(())
    }

    fn room(&self, reading: &Reading) -> usize {
        self.max_bytes
            .saturating_sub(self.records.len())
            .min(reading.max_bytes.saturating_sub(reading.size_bytes))
    }

    /// Returns whether it fitted. The response's first batch always does, and a partition's first need only fit in
    /// the response.
    fn push(&mut self, base: Offset, records: &KafkaBatch, reading: &mut Reading) -> bool {
        let size_bytes = records.bytes().len();
        if reading.size_bytes > 0 && reading.size_bytes + size_bytes > reading.max_bytes {
            // Any other partition would be read for nothing.
            reading.max_bytes = 0;
            return false;
        } else if self.records.len() > 0 && size_bytes > self.room(reading) {
            return false;
        }
        self.records.tail.put_slice(&records.place(base));
        self.records.push(records.bytes().slice(PLACE_BYTES..));
        self.next = base.plus(records.head().offset_count as usize);
        reading.size_bytes += size_bytes;
        true
    }
}

/// By hand, since the library would copy the records.
fn encode(call: &Call, error: Option<Code>, request: &FetchRequest, parts: Vec<Part>) -> Result<Chunks> {
    let (mut out, version, mut parts) = (call.request.begin_response()?, call.version(), parts.into_iter());
    let is_flexible = version >= 12;
    let put_len = |out: &mut Chunks, len: usize, width: usize| {
        if !is_flexible {
            return out.tail.put_uint(len as u64, width);
        }
        let mut rest = len + 1;
        while rest >= 0x80 {
            out.tail.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.tail.put_u8(rest as u8);
    };
    let put_no_tags = |out: &mut Chunks| out.tail.put_bytes(0, is_flexible.into());
    let (throttle_ms, session_id, aborted_transactions, preferred_replica) = (0, 0, 0, -1);

    out.tail.put_i32(throttle_ms);
    if version >= 7 {
        out.tail.put_i16(error.map_or(0, |error| error.code()));
        out.tail.put_i32(session_id);
    }
    put_len(&mut out, request.topics.len(), 4);
    for topic in &request.topics {
        if version >= 13 {
            out.tail.put_slice(topic.topic_id.as_bytes());
        } else {
            put_len(&mut out, topic.topic.len(), 2);
            out.tail.put_slice(topic.topic.as_bytes());
        }
        put_len(&mut out, topic.partitions.len(), 4);
        for (wanted, part) in topic.partitions.iter().zip(&mut parts) {
            out.tail.put_i32(wanted.partition);
            out.tail.put_i16(part.source.code());
            let offsets =
                part.bounds.map_or([-1; 3], |it| [it.end, it.stable, it.start].map(|offset| offset.0 as i64));
            offsets[..if version >= 5 { 3 } else { 2 }].iter().for_each(|&offset| out.tail.put_i64(offset));
            put_len(&mut out, aborted_transactions, 4);
            if version >= 11 {
                out.tail.put_i32(preferred_replica);
            }
            put_len(&mut out, part.records.len(), 4);
            out.append(part.records);
            put_no_tags(&mut out);
        }
        put_no_tags(&mut out);
    }
    put_no_tags(&mut out);
    Ok(out)
}
