//! Batches whose body is one of Kafka's, which has a checksum of its own and so needs no directory.

use super::{Batch, BatchKind, Header};
use crate::kafka::KafkaBatch;
use crate::{Error, ProducerId, Result};

impl Batch {
    /// Wraps records without copying them. The header's kind, counts and producer are set from them.
    pub fn of_records(header: Header, records: &KafkaBatch) -> Self {
        let head = records.head();
        let header = Header {
            kind: if head.is_control { BatchKind::Marker } else { BatchKind::Kafka },
            offset_count: head.offset_count,
            row_count: head.record_count,
            producer: ProducerId(head.producer.max(0) as u64),
            ..header
        };
        Self { header, section_count: 0, body: records.bytes().clone() }
    }

    /// Whether its body is a Kafka batch.
    pub fn has_records(&self) -> bool {
        self.header.kind.is_kafkas() && !self.body.is_empty()
    }

    /// That Kafka batch.
    pub fn records(&self) -> Result<KafkaBatch> {
        KafkaBatch::parse(self.body.clone()).map_err(Error::damaged)
    }

    /// The latest time that a Kafka consumer finds in it.
    pub fn newest_record_ms(&self) -> Option<i64> {
        match self.header.kind {
            BatchKind::Arrow => Some(self.header.timestamp_ms),
            BatchKind::Kafka if self.has_records() => Some(self.records().ok()?.head().max_timestamp_ms),
            _ => None,
        }
    }
}
