//! Checks a producer's batch before it goes to the node.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use lough_common::clock::{before, now_ms};
use lough_common::kafka::{BatchBuilder, Codec, Head, KafkaBatch, Unpacked};
use lough_common::{Changes, Error, ErrorKind, Table, limits};

use super::json;
use crate::refusal::Refusal;

/// Records that one refusal names.
const MOST_BLAMED: usize = 1000;
/// What a record has for a time if it has none.
const NO_TIMESTAMP: i64 = -1;

/// A batch as it is to be stored, and for a typed table its rows.
pub(super) type Checked = (KafkaBatch, Option<(Arc<Table>, Changes)>);

/// Why a batch is refused, and which of its records are at fault.
pub(super) struct Rejection {
    pub refusal: Refusal,
    pub records: Vec<(u32, Error)>,
}

impl<T: Into<Refusal>> From<T> for Rejection {
    fn from(refusal: T) -> Self {
        Self { refusal: refusal.into(), records: Vec::new() }
    }
}

impl Rejection {
    pub fn of_records(code: Code, records: Vec<(u32, Error)>) -> Self {
        let first = records.first().map(|(index, error)| format!("record {index} of the batch: {error}"));
        Self { refusal: Refusal::new(code, first.unwrap_or_default()), records }
    }

    pub fn of_batch(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Damaged => Code::CorruptMessage,
            ErrorKind::OutOfRange => Code::RecordListTooLarge,
            _ => Code::InvalidRecord,
        };
        Refusal::new(code, error).into()
    }
}

/// Checks all that needs no decompression.
pub(super) fn parse(bytes: Bytes, table: &Table, knows_zstd: bool) -> Result<KafkaBatch, Rejection> {
    let max_bytes = limits::BATCH_BYTES.min(table.options.max_message_bytes as usize);
    if bytes.len() > max_bytes {
        let message = format!(
            "a batch has {} bytes, and the topic takes {max_bytes}; see max.message.bytes",
            bytes.len()
        );
        return Err(Refusal::new(Code::MessageTooLarge, message).into());
    }
    let batch = KafkaBatch::parse(bytes).map_err(Rejection::of_batch)?;
    batch.verify().map_err(Rejection::of_batch)?;
    let head = batch.head();
    let (code, fault) = match () {
        _ if head.is_control => (Code::InvalidRecord, "only the broker writes control batches"),
        _ if head.record_count == 0 || head.record_count != head.offset_count => {
            (Code::InvalidRecord, "a batch needs a record at each of its offsets")
        }
        _ if head.producer >= 0 && (head.first_sequence < 0 || head.epoch < 0) => {
            (Code::InvalidRecord, "an idempotent producer's batch needs an epoch and a sequence")
        }
        _ if head.has_append_time => (Code::InvalidTimestamp, "only the broker sets LogAppendTime"),
        _ if head.codec == Codec::Zstd && !knows_zstd => {
            (Code::UnsupportedCompressionType, "zstd needs version 7 of Produce")
        }
        _ => return Ok(batch),
    };
    Err(Refusal::new(code, fault).into())
}

/// Checks each record. Fails with `RecordListTooLarge` if they take more than `max_bytes`.
pub(super) fn check(batch: KafkaBatch, table: Arc<Table>, max_bytes: usize) -> Result<Checked, Rejection> {
    let records = batch.unpack(max_bytes).map_err(Rejection::of_batch)?;
    if table.is_topic() {
        return Ok((for_topic(batch, &records, &table)?, None));
    }
    let rows = json::rows(&records, batch.head().record_count, &table, max_bytes)?;
    Ok((batch, Some((table, rows))))
}

/// The batch as it came, unless the topic wants another time or another codec.
fn for_topic(batch: KafkaBatch, records: &Unpacked, table: &Table) -> Result<KafkaBatch, Rejection> {
    let (options, now_ms) = (&table.options, now_ms());
    let times = before(now_ms, options.max_record_age)
        ..=now_ms.saturating_add(options.max_record_lead.as_millis() as i64);
    let (mut newest_ms, mut code, mut faults) = (i64::MIN, Code::InvalidRecord, Vec::new());
    let visited = records.each(|record| {
        newest_ms = newest_ms.max(record.timestamp_ms);
        let is_timely = times.contains(&record.timestamp_ms) || record.timestamp_ms == NO_TIMESTAMP;
        let fault = if options.cleanup.compacts && record.key.is_none() {
            "a compacted topic takes no record without a key"
        } else if !is_timely && !options.stamps_records {
            code = Code::InvalidTimestamp;
            "its time is further from the node's than message.timestamp.before.max.ms or .after.max.ms allows"
        } else {
            return Ok(());
        };
        faults.extend((faults.len() < MOST_BLAMED).then(|| (record.offset_delta, Error::invalid(fault))));
        Ok(())
    });
    visited.map_err(Rejection::of_batch)?;
    if !faults.is_empty() {
        return Err(Rejection::of_records(code, faults));
    }
    let batch = match options.topic_codec.filter(|codec| *codec != batch.head().codec) {
        Some(codec) => recompressed(records, Head { codec, ..*batch.head() }).map_err(Rejection::of_batch)?,
        None => batch,
    };
    // Some producers leave the latest time out of the head.
    let max_timestamp_ms = if options.stamps_records { now_ms } else { newest_ms };
    let head = Head { has_append_time: options.stamps_records, max_timestamp_ms, ..*batch.head() };
    Ok(if head == *batch.head() { batch } else { batch.with_head(head) })
}

fn recompressed(records: &Unpacked, head: Head) -> lough_common::Result<KafkaBatch> {
    let mut builder = BatchBuilder::new(head);
    records.each(|record| {
        builder.push(&record);
        Ok(())
    })?;
    let batch = builder.finish()?;
    let too_large = || Error::out_of_range("a batch is too large in the topic's compression.type");
    (batch.bytes().len() <= limits::BATCH_BYTES).then_some(batch).ok_or_else(too_large)
}
