//! Bytes on their way to a socket, of which the large stretches are shared rather than copied.

use std::io::{self, IoSlice};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// Fewer bytes than this are copied sooner than the kernel steps to another slice.
const LEAST_SHARED_BYTES: usize = 2 << 10;

#[derive(Default)]
pub(crate) struct Chunks {
    closed: Vec<Bytes>,
    closed_bytes: usize,
    /// What comes last. Small things are written here.
    pub tail: BytesMut,
}

impl Chunks {
    pub fn len(&self) -> usize {
        self.closed_bytes + self.tail.len()
    }

    pub fn push(&mut self, bytes: Bytes) {
        if bytes.len() < LEAST_SHARED_BYTES {
            return self.tail.extend_from_slice(&bytes);
        }
        self.closed_bytes = self.len() + bytes.len();
        self.closed.extend([self.tail.split().freeze(), bytes]);
    }

    /// Writes them behind their length.
    pub async fn write_frame(&self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let len = (self.len() as u32).to_be_bytes();
        let chunks =
            [&len[..]].into_iter().chain(self.closed.iter().map(|it| &it[..])).chain([&self.tail[..]]);
        let mut slices: Vec<_> = chunks.filter(|chunk| !chunk.is_empty()).map(IoSlice::new).collect();
        let mut unwritten = &mut slices[..];
        while !unwritten.is_empty() {
            match socket.write_vectored(unwritten).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut unwritten, written),
            }
        }
        socket.flush().await
    }
}

impl From<Bytes> for Chunks {
    fn from(bytes: Bytes) -> Self {
        Self { tail: bytes.into(), ..Self::default() }
    }
}
