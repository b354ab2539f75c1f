//! A frame: the records of one group commit, padded to whole blocks.
//!
//! Frames are numbered without gaps, and each is written only after the one before it is durable.
//! So a frame that fails its checks is a torn tail if no later one exists, and damage if one does.

use std::ops::Range;

use bytes::{Buf, BufMut};

use crate::disk::BLOCK_BYTES;

pub(super) const HEADER_BYTES: usize = 32;
pub(super) const RECORD_HEADER_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub number: u64,
    pub content_bytes: usize,
    /// A checksum of the records' own headers. It ties them to this frame, since a reused file is
    /// full of older records that are valid by themselves.
    digest: u32,
}

/// The space that a frame takes in its file.
pub(super) fn padded_bytes(content_bytes: usize) -> usize {
    (HEADER_BYTES + content_bytes).next_multiple_of(BLOCK_BYTES)
}

impl Header {
    /// `salt` is the journal's secret. It keeps a user's bytes from passing for a header.
    pub fn parse(bytes: &[u8], salt: u64) -> Option<Self> {
        let mut fields = bytes.get(..HEADER_BYTES)?;
        let (salted, number, content_bytes) =
            (fields.get_u64_le() == salt, fields.get_u64_le(), fields.get_u64_le());
        let header = Self { number, content_bytes: content_bytes as usize, digest: fields.get_u32_le() };
        (salted && fields.get_u32_le() == crc32c::crc32c(&bytes[..HEADER_BYTES - 4])).then_some(header)
    }

    /// Where each record is in `frame`, header included, if the whole frame is intact.
    pub fn records(&self, frame: &[u8]) -> Option<Vec<Range<usize>>> {
        let frame = frame.get(..HEADER_BYTES.checked_add(self.content_bytes)?)?;
        let (mut records, mut start, mut digest) = (Vec::new(), HEADER_BYTES, 0);
        while start < frame.len() {
            let end = start + RECORD_HEADER_BYTES + record_content(&frame[start..])?.len();
            digest = crc32c::crc32c_append(digest, &frame[start..][..RECORD_HEADER_BYTES]);
            records.push(start..end);
            start = end;
        }
        (digest == self.digest).then_some(records)
    }
}

/// The content of the record at the start of `bytes`, if it passes its checksum.
pub(super) fn record_content(mut bytes: &[u8]) -> Option<&[u8]> {
    let (len, checksum) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
    bytes.get(..len as usize).filter(|content| crc32c::crc32c(content) == checksum)
}

/// Fills a buffer of exactly [`padded_bytes`].
pub(super) struct FrameWriter<'a> {
    frame: &'a mut [u8],
    end: usize,
    digest: u32,
}

impl<'a> FrameWriter<'a> {
    pub fn new(frame: &'a mut [u8]) -> Self {
        Self { frame, end: HEADER_BYTES, digest: 0 }
    }

    /// Serializes a record in place, and returns where it is.
    pub fn push(&mut self, record: &impl serde::Serialize) -> postcard::Result<Range<usize>> {
        let start = self.end;
        let (header, room) = self.frame[start..].split_at_mut(RECORD_HEADER_BYTES);
        let content = postcard::to_slice(record, room)?;
        let len = u32::try_from(content.len()).map_err(|_| postcard::Error::SerializeBufferFull)?;
        header[..4].copy_from_slice(&len.to_le_bytes());
        header[4..].copy_from_slice(&crc32c::crc32c(content).to_le_bytes());
        self.digest = crc32c::crc32c_append(self.digest, header);
        self.end += RECORD_HEADER_BYTES + content.len();
        Ok(start..self.end)
    }

    pub fn finish(self, number: u64, salt: u64) -> &'a [u8] {
        self.frame[self.end..].fill(0);
        let mut fields = &mut self.frame[..HEADER_BYTES];
        [salt, number, (self.end - HEADER_BYTES) as u64]
            .into_iter()
            .for_each(|field| fields.put_u64_le(field));
        fields.put_u32_le(self.digest);
        let checksum = crc32c::crc32c(&self.frame[..HEADER_BYTES - 4]);
        self.frame[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
        self.frame
    }
}

/// A reusable buffer that starts on a block boundary, as direct writes need.
#[derive(Default)]
pub(super) struct AlignedBuffer(Vec<u8>);

impl AlignedBuffer {
    /// What is kept between frames. Only a rare huge one needs more.
    const KEPT_BYTES: usize = 32 << 20;

    pub fn get(&mut self, len: usize) -> &mut [u8] {
        let needed = len + BLOCK_BYTES;
        if self.0.len() < needed || self.0.len() > needed.max(Self::KEPT_BYTES) {
            self.0 = vec![0; needed.next_power_of_two().min(needed.max(Self::KEPT_BYTES))];
        }
        let start = self.0.as_ptr().align_offset(BLOCK_BYTES);
        &mut self.0[start..][..len]
    }
}
