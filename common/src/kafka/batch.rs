//! Kafka's record batch, in version 2 of its format.

use bytes::{Buf, BufMut, Bytes};

use super::{Codec, Record};
use crate::{Error, Offset, Result, limits};

/// A batch's first offset, its length and its leader's epoch. They come first, and its checksum leaves them out.
pub const PLACE_BYTES: usize = 16;
const HEAD_BYTES: usize = 61;
/// The length counts from here.
const COUNTED_FROM: usize = 12;
const CHECKED_FROM: usize = 21;
const MAGIC: u8 = 2;

const CODEC: i16 = 0b111;
const APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

/// What a batch says of its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// How they are compressed.
    pub codec: Codec,
    /// Whether each has the time `max_timestamp_ms`, which the broker chose.
    pub has_append_time: bool,
    /// Whether they are part of a transaction.
    pub is_transactional: bool,
    /// Whether its one record ends a transaction.
    pub is_control: bool,
    /// How many offsets it covers. Compaction leaves some without a record.
    pub offset_count: u32,
    /// What their times are counted from.
    pub base_timestamp_ms: i64,
    /// The latest of their times.
    pub max_timestamp_ms: i64,
    /// Negative unless the producer is idempotent.
    pub producer: i64,
    /// The producer's epoch.
    pub epoch: i16,
    /// The producer's number for the first.
    pub first_sequence: i32,
    /// How many there are.
    pub record_count: u32,
}

impl Head {
    /// For a batch of no producer, whose records have about this time.
    pub fn plain(offset_count: u32, timestamp_ms: i64) -> Self {
        Self {
            codec: Codec::None,
            has_append_time: false,
            is_transactional: false,
            is_control: false,
            offset_count,
            base_timestamp_ms: timestamp_ms,
            max_timestamp_ms: timestamp_ms,
            producer: -1,
            epoch: -1,
            first_sequence: -1,
            record_count: 0,
        }
    }
}

/// One batch, whose bytes are shared rather than copied.
#[derive(Clone, Debug)]
pub struct KafkaBatch {
    head: Head,
    bytes: Bytes,
}

impl KafkaBatch {
    /// Reads the head of bytes that are exactly one batch.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        if bytes.get(PLACE_BYTES).is_some_and(|&magic| magic != MAGIC) {
            return Err(Error::invalid(
                "the records are in a format from before Kafka 0.11; upgrade the client",
            ));
        }
        let mut fields = bytes.get(8..HEAD_BYTES).ok_or_else(|| Error::invalid("a batch is cut short"))?;
        if fields.get_u32() as usize != bytes.len() - COUNTED_FROM {
            return Err(Error::invalid(
                "a partition's records must be exactly one batch, of the length it claims",
            ));
        }
        fields.advance(CHECKED_FROM - COUNTED_FROM);
        let attributes = fields.get_i16();
        let codec = Codec::ALL.get((attributes & CODEC) as usize);
        let head = Head {
            codec: *codec.ok_or_else(|| Error::invalid("a batch has an unknown codec"))?,
            has_append_time: attributes & APPEND_TIME != 0,
            is_transactional: attributes & TRANSACTIONAL != 0,
            is_control: attributes & CONTROL != 0,
            offset_count: fields.get_u32().wrapping_add(1),
            base_timestamp_ms: fields.get_i64(),
            max_timestamp_ms: fields.get_i64(),
            producer: fields.get_i64(),
            epoch: fields.get_i16(),
            first_sequence: fields.get_i32(),
            record_count: fields.get_u32(),
        };
        Ok(Self { head, bytes })
    }

    /// The batch that ends a producer's transaction in a partition.
    pub fn marker(producer: i64, epoch: i16, commit: bool, timestamp_ms: i64) -> Result<Self> {
        let plain = Head::plain(1, timestamp_ms);
        let mut batch =
            BatchBuilder::new(Head { is_transactional: true, is_control: true, producer, epoch, ..plain });
        // Each is a version of zero, and then the outcome or the coordinator's epoch.
        batch.push(&Record::new(0, timestamp_ms, Some(&[0, 0, 0, commit.into()]), Some(&[0; 6])));
        batch.finish()
    }

    /// Its head.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// All of it. A reader is to be given [`KafkaBatch::place`] instead of the first [`PLACE_BYTES`].
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// How it begins when its first offset is this one.
    pub fn place(&self, base: Offset) -> [u8; PLACE_BYTES] {
        let mut place = [0; PLACE_BYTES];
        place[..8].copy_from_slice(&base.0.to_be_bytes());
        place[8..COUNTED_FROM].copy_from_slice(&self.bytes[8..COUNTED_FROM]);
        place
    }

    /// The checksum that it carries.
    pub fn checksum(&self) -> u32 {
        (&self.bytes[CHECKED_FROM - 4..]).get_u32()
    }

    /// Checks it against that checksum.
    pub fn verify(&self) -> Result<()> {
        if crc32c::crc32c(&self.bytes[CHECKED_FROM..]) != self.checksum() {
            return Err(Error::damaged("a batch of records fails its checksum"));
        }
        Ok(())
    }

    /// Decompresses its records, or fails with `OutOfRange` if they take more than `max_bytes`.
    pub fn unpack(&self, max_bytes: usize) -> Result<Unpacked> {
        if self.head.record_count as usize > limits::BATCH_ROWS {
            return Err(Error::out_of_range(format!(
                "a batch may have at most {} records",
                limits::BATCH_ROWS
            )));
        }
        let records = match self.head.codec {
            Codec::None => self.bytes.slice(HEAD_BYTES..),
            codec => codec.decompress(&self.bytes[HEAD_BYTES..], max_bytes)?.into(),
        };
        Ok(Unpacked { head: self.head, records })
    }

    /// The same records under another head, which has the same codec.
    pub fn with_head(&self, head: Head) -> Self {
        Self::seal(head, self.bytes.to_vec())
    }

    /// Fills in the first [`HEAD_BYTES`].
    fn seal(head: Head, mut bytes: Vec<u8>) -> Self {
        let flags = [
            (head.has_append_time, APPEND_TIME),
            (head.is_transactional, TRANSACTIONAL),
            (head.is_control, CONTROL),
        ];
        let mut fields = &mut bytes[CHECKED_FROM..HEAD_BYTES];
        fields.put_i16(flags.iter().filter(|flag| flag.0).fold(head.codec as i16, |all, flag| all | flag.1));
        fields.put_u32(head.offset_count - 1);
        fields.put_i64(head.base_timestamp_ms);
        fields.put_i64(head.max_timestamp_ms);
        fields.put_i64(head.producer);
        fields.put_i16(head.epoch);
        fields.put_i32(head.first_sequence);
        fields.put_u32(head.record_count);
        let (len, checksum) = (bytes.len() - COUNTED_FROM, crc32c::crc32c(&bytes[CHECKED_FROM..]));
        let mut fields = &mut bytes[8..CHECKED_FROM];
        fields.put_u32(len as u32);
        fields.put_slice(&[0, 0, 0, 0, MAGIC]);
        fields.put_u32(checksum);
        Self { head, bytes: bytes.into() }
    }
}

/// A batch's records, decompressed.
pub struct Unpacked {
    head: Head,
    records: Bytes,
}

impl Unpacked {
    /// Visits each in order. Fails unless they are as many as the head says, at rising offsets within the batch.
    #[inline]
    pub fn each<'a>(&'a self, mut visit: impl FnMut(Record<'a>) -> Result<()>) -> Result<()> {
        let (head, mut rest, mut least_delta) = (&self.head, &self.records[..], 0);
        for index in 0..head.record_count {
            let mut record = Record::take(&mut rest, head.base_timestamp_ms)
                .filter(|record| (least_delta..head.offset_count).contains(&record.offset_delta))
                .ok_or_else(|| Error::invalid(format!("record {index} of a batch is malformed")))?;
            least_delta = record.offset_delta + 1;
            if head.has_append_time {
                record.timestamp_ms = head.max_timestamp_ms;
            }
            visit(record)?;
        }
        rest.is_empty().then_some(()).ok_or_else(|| Error::invalid("a batch has more records than it claims"))
    }
}

/// Makes a batch record by record.
pub struct BatchBuilder {
    /// Its count and its latest time follow the records.
    pub head: Head,
    /// Room for the head, and then the records.
    bytes: Vec<u8>,
}

impl BatchBuilder {
    /// A batch that has no records yet.
    pub fn new(head: Head) -> Self {
        Self { head: Head { record_count: 0, ..head }, bytes: vec![0; HEAD_BYTES] }
    }

    /// Adds a record, whose offset is after the last one's.
    pub fn push(&mut self, record: &Record) {
        let head = &mut self.head;
        if head.record_count == 0 || record.timestamp_ms > head.max_timestamp_ms {
            head.max_timestamp_ms = record.timestamp_ms;
        }
        head.record_count += 1;
        record.put(head.base_timestamp_ms, &mut self.bytes);
    }

    /// Its size so far, before compression.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Compresses the records, and computes the checksum.
    pub fn finish(mut self) -> Result<KafkaBatch> {
        if self.head.codec != Codec::None {
            let plain = std::mem::replace(&mut self.bytes, vec![0; HEAD_BYTES]);
            self.head.codec.compress(&plain[HEAD_BYTES..], &mut self.bytes).map_err(Error::internal)?;
        }
        Ok(KafkaBatch::seal(self.head, self.bytes))
    }
}
