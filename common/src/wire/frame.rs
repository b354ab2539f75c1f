//! A frame on the wire: its length, a message in postcard, and then batches as they are stored.

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::Batch;
use crate::{Error, Result, limits};

/// The length of the little-endian number in front of a frame.
pub const FRAME_PREFIX_BYTES: usize = 4;
/// A smaller body is cheaper to copy than to track as a chunk of its own.
const SHARED_BODY_BYTES: usize = 8 << 10;

/// A message and the batches that go with it.
#[derive(Clone, Debug)]
pub struct Frame<M> {
    /// The message.
    pub message: M,
    /// Its batches. Most messages have none.
    pub batches: Vec<Batch>,
}

impl<M> From<M> for Frame<M> {
    fn from(message: M) -> Self {
        Self { message, batches: Vec::new() }
    }
}

/// The length that a prefix announces, if it is within `limit_bytes`.
pub fn frame_len(prefix: [u8; FRAME_PREFIX_BYTES], limit_bytes: usize) -> Result<usize> {
    check_len(u32::from_le_bytes(prefix) as usize, limit_bytes)
}

fn check_len(len: usize, limit_bytes: usize) -> Result<usize> {
    if len > limit_bytes {
        return Err(Error::invalid(format!("a message of {len} bytes is over the limit of {limit_bytes}")));
    }
    Ok(len)
}

impl<M: Serialize> Frame<M> {
    /// The frame's bytes, prefix included. Large batches are shared, not copied.
    pub fn encode(&self) -> Result<Vec<Bytes>> {
        let mut pending =
            postcard::to_extend(&self.message, vec![0; FRAME_PREFIX_BYTES]).map_err(Error::internal)?;
        let len =
            pending.len() - FRAME_PREFIX_BYTES + self.batches.iter().map(Batch::size_bytes).sum::<usize>();
        check_len(len, limits::FRAME_BYTES)?;
        pending[..FRAME_PREFIX_BYTES].copy_from_slice(&(len as u32).to_le_bytes());
        let mut chunks = Vec::new();
        for batch in &self.batches {
            pending.extend_from_slice(&batch.header_bytes());
            if batch.body().len() < SHARED_BODY_BYTES {
                pending.extend_from_slice(batch.body());
            } else {
                chunks.extend([std::mem::take(&mut pending).into(), batch.body().clone()]);
            }
        }
        chunks.extend((!pending.is_empty()).then(|| pending.into()));
        Ok(chunks)
    }
}

impl<M: DeserializeOwned> Frame<M> {
    /// Parses what follows a prefix. The batches share `bytes`.
    pub fn decode(mut bytes: Bytes) -> Result<Self> {
        let (message, rest) = postcard::take_from_bytes(&bytes)
            .map_err(|error| Error::invalid(format!("a message is malformed: {error}")))?;
        bytes.advance(bytes.len() - rest.len());
        let mut batches = Vec::new();
        while !bytes.is_empty() {
            batches.push(Batch::parse(&mut bytes).map_err(Error::invalid)?);
        }
        Ok(Self { message, batches })
    }
}
