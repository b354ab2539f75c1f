//! The batch: the unit that producers send, segments store and consumers receive.
//!
//! A batch is a fixed header, a directory, and sections that the log never looks into. Each section
//! has its own checksum, so a node can leave columns out without decoding or rehashing the others.
//! `docs/formats.md` gives the layout.

mod buffer;
mod column;
mod images;
mod records;
mod rows;
mod stored_type;
#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use buffer::Compression;

use self::images::{APART_SECTION, BEFORE};
use crate::{BucketId, Error, FieldId, Offset, ProducerId, Result, SchemaId, Sequence};

/// The length of a batch's header.
pub const HEADER_BYTES: usize = 64;
const VERSION: u8 = 1;
const ENTRY_BYTES: usize = 12;
/// The section that holds the row kinds. It is absent when every row is an insert.
const KINDS_SECTION: u32 = u32::MAX;

/// How a batch's sections are to be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum BatchKind {
    /// One section of Arrow buffers per column.
    #[default]
    Arrow = 1,
    /// Laid out the same, but holds the state of keys that have no row. It covers one offset, and
    /// only the node reads it.
    Hidden = 2,
    /// Laid out the same, and is written past the merge engine. No log holds one.
    Overwrite = 3,
    /// Laid out the same, and changes only the columns that it has. No log holds one.
    Partial = 4,
    /// Kafka's records, as their producer sent them. Without a body, these are offsets that have none.
    Kafka = 5,
    /// The Kafka batch that ends a transaction.
    Marker = 6,
}

impl BatchKind {
    const ALL: [Self; 6] =
        [Self::Arrow, Self::Hidden, Self::Overwrite, Self::Partial, Self::Kafka, Self::Marker];

    /// Whether its body is Kafka's, and has no sections.
    pub fn is_kafkas(self) -> bool {
        matches!(self, Self::Kafka | Self::Marker)
    }
}

/// What the log knows about a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// How its sections are to be read.
    pub kind: BatchKind,
    /// The bucket that it belongs to.
    pub bucket: BucketId,
    /// The schema that it was written with.
    pub schema: SchemaId,
    /// The first offset that it covers. Set by the leader.
    pub base_offset: Offset,
    /// How many offsets it covers. Set by the leader.
    pub offset_count: u32,
    /// How many rows it holds.
    pub row_count: u32,
    /// When the leader appended it. Never falls within a bucket.
    pub timestamp_ms: i64,
    /// Who wrote it.
    pub producer: ProducerId,
    /// The producer's number for the write.
    pub sequence: Sequence,
    /// The term of the leader that appended it.
    pub leader_epoch: u32,
}

impl Header {
    /// The offset after the last one that the batch covers.
    pub fn end_offset(&self) -> Offset {
        self.base_offset.plus(self.offset_count as usize)
    }
}

/// A header, and a body that is shared rather than copied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// Free to change: its checksum is computed when the batch is written out.
    pub header: Header,
    section_count: u16,
    /// The directory, then the sections. Their lengths are known to add up.
    body: Bytes,
}

struct Section {
    id: u32,
    checksum: u32,
    range: std::ops::Range<usize>,
}

impl Batch {
    /// Takes one batch off the front of `bytes`, checking its header and directory.
    pub fn parse(bytes: &mut Bytes) -> Result<Self> {
        let header =
            bytes.first_chunk().copied().ok_or_else(|| Error::damaged("a batch header is cut short"))?;
        bytes.advance(HEADER_BYTES);
        Self::from_parts(&header, bytes)
    }

    /// The size that the batch at the start of these bytes claims, if its header is all there.
    pub fn claimed_bytes(bytes: &[u8]) -> Option<usize> {
        let mut body_len = &bytes.first_chunk::<HEADER_BYTES>()?[4..];
        Some(HEADER_BYTES + body_len.get_u32_le() as usize)
    }

    fn from_parts(head: &[u8; HEADER_BYTES], rest: &mut Bytes) -> Result<Self> {
        let mut fields = &head[..];
        let (version, kind) = (fields.get_u8(), fields.get_u8());
        let Some(kind) = BatchKind::ALL.into_iter().find(|&known| known as u8 == kind && version == VERSION)
        else {
            return Err(Error::damaged(format!("a batch has unknown version {version} or kind {kind}")));
        };
        let (section_count, body_len) = (fields.get_u16_le(), fields.get_u32_le() as usize);
        let header = Header {
            kind,
            bucket: BucketId(fields.get_u32_le()),
            schema: SchemaId(fields.get_u32_le()),
            base_offset: Offset(fields.get_u64_le()),
            offset_count: fields.get_u32_le(),
            row_count: fields.get_u32_le(),
            timestamp_ms: fields.get_i64_le(),
            producer: ProducerId(fields.get_u64_le()),
            sequence: Sequence(fields.get_u64_le()),
            leader_epoch: fields.get_u32_le(),
        };
        let directory_len = usize::from(section_count) * ENTRY_BYTES;
        if directory_len > body_len || body_len > rest.len() {
            return Err(Error::damaged("a batch is cut short"));
        }
        if fields.get_u32_le() != header_checksum(head, &rest[..directory_len]) {
            return Err(Error::damaged("a batch header fails its checksum"));
        }
        let batch = Self { header, section_count, body: rest.split_to(body_len) };
        if !kind.is_kafkas() && batch.sections().last().map_or(0, |section| section.range.end) != body_len {
            return Err(Error::damaged("a batch's sections do not fill it"));
        }
        Ok(batch)
    }

    /// The header as it is stored and sent. [`Batch::body`] follows it.
    pub fn header_bytes(&self) -> [u8; HEADER_BYTES] {
        let (header, mut head) = (&self.header, [0; HEADER_BYTES]);
        let mut fields = &mut head[..];
        fields.put_slice(&[VERSION, header.kind as u8]);
        fields.put_u16_le(self.section_count);
        fields.put_u32_le(self.body.len() as u32);
        fields.put_u32_le(header.bucket.0);
        fields.put_u32_le(header.schema.0);
        fields.put_u64_le(header.base_offset.0);
        fields.put_u32_le(header.offset_count);
        fields.put_u32_le(header.row_count);
        fields.put_i64_le(header.timestamp_ms);
        fields.put_u64_le(header.producer.0);
        fields.put_u64_le(header.sequence.0);
        fields.put_u32_le(header.leader_epoch);
        let checksum = header_checksum(&head, self.directory());
        head[HEADER_BYTES - 4..].copy_from_slice(&checksum.to_le_bytes());
        head
    }

    /// The directory and the sections.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The length of the header and the body.
    pub fn size_bytes(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    /// Checks every section against its checksum.
    pub fn verify(&self) -> Result<()> {
        if self.has_records() {
            return self.records()?.verify();
        }
        self.sections().try_for_each(|section| self.content(&section).map(drop))
    }

    /// The batch with only these columns, and its row kinds. The other columns' bytes are not touched.
    pub fn prune(&self, columns: &[FieldId]) -> Self {
        let wanted = |section: &Section| {
            section.id >= APART_SECTION || columns.contains(&FieldId(section.id & !BEFORE))
        };
        let kept: Vec<Section> = self.sections().filter(wanted).collect();
        let content_len = kept.iter().map(|section| section.range.len()).sum();
        let mut body = BodyWriter::new(kept.len(), content_len);
        kept.into_iter().for_each(|section| body.copy(self, section));
        body.finish(self.header)
    }

    /// Just the header, which tells a reader what offsets to pass over.
    pub fn emptied(&self) -> Self {
        Self::empty(self.header)
    }

    /// A batch without rows, which covers the header's offsets.
    pub fn empty(header: Header) -> Self {
        BodyWriter::new(0, 0).finish(Header { row_count: 0, ..header })
    }

    fn directory(&self) -> &[u8] {
        &self.body[..usize::from(self.section_count) * ENTRY_BYTES]
    }

    fn sections(&self) -> impl Iterator<Item = Section> {
        let mut end = self.directory().len();
        self.directory().chunks_exact(ENTRY_BYTES).map(move |mut entry| {
            let (id, len, checksum) = (entry.get_u32_le(), entry.get_u32_le() as usize, entry.get_u32_le());
            end += len;
            Section { id, checksum, range: end - len..end }
        })
    }

    fn content(&self, section: &Section) -> Result<&[u8]> {
        let content = &self.body[section.range.clone()];
        if crc32c::crc32c(content) != section.checksum {
            return Err(Error::damaged(format!(
                "the batch at offset {} fails its checksum",
                self.header.base_offset
            )));
        }
        Ok(content)
    }
}

fn header_checksum(head: &[u8; HEADER_BYTES], directory: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&head[..HEADER_BYTES - 4]), directory)
}

/// Builds a body: append a section's content to `bytes`, close it, and repeat.
struct BodyWriter {
    bytes: Vec<u8>,
    closed: usize,
    section_start: usize,
}

impl BodyWriter {
    fn new(sections: usize, content_len: usize) -> Self {
        let mut bytes = Vec::with_capacity(sections * ENTRY_BYTES + content_len);
        bytes.resize(sections * ENTRY_BYTES, 0);
        Self { section_start: bytes.len(), bytes, closed: 0 }
    }

    /// Adds another batch's section as it is.
    fn copy(&mut self, batch: &Batch, section: Section) {
        self.bytes.extend_from_slice(&batch.body[section.range]);
        self.close_section(section.id, Some(section.checksum));
    }

    fn close_section(&mut self, id: u32, known_checksum: Option<u32>) {
        let content = &self.bytes[self.section_start..];
        let (len, checksum) =
            (content.len() as u32, known_checksum.unwrap_or_else(|| crc32c::crc32c(content)));
        let mut entry = &mut self.bytes[self.closed * ENTRY_BYTES..];
        [id, len, checksum].into_iter().for_each(|field| entry.put_u32_le(field));
        self.closed += 1;
        self.section_start = self.bytes.len();
    }

    fn finish(self, header: Header) -> Batch {
        Batch { header, section_count: self.closed as u16, body: self.bytes.into() }
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (Bytes::copy_from_slice(&self.header_bytes()), &self.body).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        let (head, mut body) = <(&[u8], Bytes)>::deserialize(deserializer)?;
        Self::from_parts(head.try_into().map_err(D::Error::custom)?, &mut body).map_err(D::Error::custom)
    }
}
